"""Tell an imported file's format, and have its reader give one person's numbers."""

import codecs
import math
import os
import re
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Literal

import nibabel as nib
import numpy as np

from bids_conn.errors import DataError, UnusableRunError, UsageError
from bids_conn.io.atlases.grayordinates import locate_parcels
from bids_conn.io.atlases.nodes import describe_nodes
from bids_conn.io.files import check_table_size, open_bytes, read_start
from bids_conn.io.images import load_image, reading_image
from bids_conn.io.imports import axes, edge_lists, programs, stacks, variables
from bids_conn.io.imports.node_rows import Naming
from bids_conn.io.imports.source import Source
from bids_conn.io.tables import numeric
from bids_conn.io.tables.cells import is_number
from bids_conn.io.tables.numeric import Numbers
from bids_conn.runtime import limits
from bids_conn.runtime.limits import MAX_NODES, check_node_count

_ACCEPTED = (
    "Give UTF-8 text, .xlsx, .npy, .npz, .mat, .gii, .ptseries.nii or .pconn.nii; text and .npy "
    "may be gzipped."
)
#: How files that cannot be imported begin.
_SIGNATURES = {
    rb"MATLAB \d.\d MAT-file": "a gzipped MATLAB file",
    rb"\x89HDF": "an HDF5 file",
    rb"PK\x03\x04": "a zip archive",
    rb"\xd0\xcf\x11\xe0": "a workbook of Excel before 2007",
    rb"\x80[\x02-\x05]": "a Python pickle",
    rb"RD[ABX]\d\n|[BX]\n\0": "a data file of R",
    rb"PAR1|ARROW1": "a Parquet or Feather table",
    rb"BZh\d1AY|\xfd7zXZ|\x28\xb5\x2f\xfd|7z\xbc\xaf": "compressed, and not with gzip",
    rb"%PDF-|\x89PNG|\xff\xd8\xff|II\*\0|MM\0\*": "a picture or a PDF",
    rb".{128}DICM|.{344}n[+i]1\0|.{4}n\+2\0|mrtrix image": "a brain image",
    rb"mrtrix tracks|TRACK\0": "a tractogram, which goes to --tractogram",
}
_UTF_16 = (b"\xff\xfe", b"\xfe\xff")
#: What a variable that names the nodes is called.
_NODE_NAMES = re.compile(
    r"(?i)(.*(roi|node|region|parcel|area|atlas)s?_?(name|label|id)s?|names?|labels?"
    r"|rois|nodes|regions|parcels)"
)
#: Gzip seldom leaves measured numbers less than this share.
_USUAL_PACKING = 0.25


def read_series(source: Source, naming: Naming | None = None) -> Numbers:
    """Return a table of series. Its rows are volumes, as far as its format and its names tell."""
    table = _read(source, naming, of_matrices=False)
    if source.path.name.startswith("ROISignals_"):  # DPABI's
        table = replace(table, time_axis="rows")
    return axes.as_series(source, table, naming)


def read_square(source: Source, naming: Naming | None = None) -> Numbers:
    """Return a (nodes, nodes) matrix. An edge list needs ``naming`` for nodes without an edge."""
    table = None
    if not source.people and _may_be_listed(source.path):
        checked_bytes(source)
        table = edge_lists.read_edge_list(source, naming)
    return axes.as_square(source, table or _read(source, naming, of_matrices=True), naming)


@cache
def read_stack(source: Source, of_matrices: bool) -> tuple[Numbers, Sequence[np.ndarray]]:
    """Return what a file of everyone says of its nodes and people, and each person's table.

    It is read once: workers inherit it from the process that planned their jobs.
    """
    table = _read_whole(source, of_matrices)
    if _format(source.path) == "table" and table.values.ndim == 2:
        table = stacks.with_lists(table, source.people)
    return table, stacks.split_stack(source, table.values, of_matrices=of_matrices)


def checked_bytes(source: Source) -> int:
    """Return about how large a file's numbers are in memory, and refuse one scan's past the limits.

    Both are told from its headers, or from the count of its lines.
    """
    form, path = _format(source.path), source.path
    if form == "variables":
        needed = variables.needed_variables(source)
        size, shapes = variables.bytes_of(needed, source), [variable.shape for variable in needed]
    elif form == "gifti":
        shapes = [programs.stated_shape(path)]
        size = 8 * math.prod(shapes[0])
    else:
        size, shapes = _unpacked_bytes(source), []
    if source.people:
        return size
    check_table_size(path, size)
    if size > MAX_NODES**2:
        if not shapes:
            shapes = [load_image(path).shape if form == "cifti" else numeric.stated_shape(path)]
        # Series may lie either way, so only the shorter side is surely no more than the nodes.
        sides = [min(shape) for shape in shapes if len(shape) == 2 and min(shape) > 1]
        check_node_count(min(sides, default=0), path)
    return size


def _unpacked_bytes(source: Source) -> int:
    """Return a file's length without gzip: a number takes about as much as text as in memory."""
    size = source.path.stat().st_size
    with source.path.open("rb") as file:
        if file.read(2) == b"\x1f\x8b" and size > 4:
            file.seek(-4, os.SEEK_END)
            packed, size = size, int.from_bytes(file.read(), "little")
            # The stated length is anything in a file that was cut, and starts again at 4 GiB.
            if not _USUAL_PACKING * size < packed < size:
                size = _counted_bytes(source)
    if source.people and b"\0" not in (start := read_start(source.path, 2**16)):
        cells = len(re.findall(rb"[^\s,;]+", start))
        return max(size, 8 * cells * size // max(1, len(start)))
    return size


def _counted_bytes(source: Source) -> int:
    size = 0
    with open_bytes(source.path) as stream:
        while (source.people or size <= limits.MAX_TABLE_BYTES) and (chunk := stream.read(2**20)):
            size += len(chunk)
    return size


def _read(source: Source, naming: Naming | None, *, of_matrices: bool) -> Numbers:
    if source.people:
        table, people = read_stack(source.stack, of_matrices)
        values = people[source.position]
    else:
        table = _read_whole(source, of_matrices)
        values = table.values
    if isinstance(values, list) or values.ndim > 2:
        raise DataError(
            f"{source} holds several tables ({variables.shape_of(values)}). If they are "
            "everyone's, give its path without {subject}, and say who is who with --stack-ids."
        )
    table = replace(table, values=variables.as_floats(values, source))
    if (source.people or table.is_fisher_z) and np.isnan(table.values).all():
        raise UnusableRunError(f"{source} has no value for this person.")
    return _named_by_lists(source, table, naming) if table.lists else table


def _named_by_lists(source: Source, table: Numbers, naming: Naming | None) -> Numbers:
    """Give one scan's table the names that lie beside it.

    A list that is called like names must be used. Any other counts only if it names the nodes.
    """
    lists = {
        name: own[source.position] if own and isinstance(own[0], list) else own
        for name, own in table.lists.items()
        if not own or not isinstance(own[0], list) or len(own) == source.people
    }
    called = [name for name in lists if _NODE_NAMES.fullmatch(name.rpartition(".")[2])]

    def fitting(length: int) -> list[str]:
        return [name for name, own in lists.items() if len(own) == length < 2 * len(set(own))]

    sides = [fitting(length) for length in table.values.shape[::-1]]
    fit = next((names for names in sides if set(names) & set(called)), sides[0] or sides[1])
    texts = [name for name in fit if not all(map(is_number, lists[name]))]
    names = [lists[name] for name in called if name in texts]
    labels = [lists[name] for name in called if name in fit and name not in texts]
    unread = [name for name in called if not lists[name]]
    if unread and naming and naming.indices and not names:
        raise variables.unreadable(source, unread[0])
    return replace(
        table,
        columns=next(iter(names + labels), table.columns),
        aliases=tuple(lists[name] for name in texts),
        labels=next(iter(labels), None),
        other_text=" ".join(text for name in called for text in lists[name]),
    )


def _read_whole(source: Source, of_matrices: bool) -> Numbers:
    form = _format(source.path)
    checked_bytes(source)
    if form == "variables":
        return _read_variable(source, of_matrices)
    if form == "afni":
        if not of_matrices:
            raise UsageError(f"{source.path} holds AFNI's matrices. Give it to --matrices.")
        return programs.read_afni_matrix(source)
    if source.variable:
        raise UsageError(f"{source.path} has no variables. Leave out ':{source.variable}'.")
    if form == "cifti":
        return _read_parcels(source.path, of_matrices)
    if form == "gifti":
        return programs.read_gifti(source.path)
    return numeric.read_numbers(source.path, of_everyone=bool(source.people))


def _format(path: Path) -> str:
    start, name = read_start(path), path.name.lower()
    is_binary = b"\0" in start and not start.startswith(_UTF_16)
    # MATLAB's first format has no signature, and FSL calls plain text .mat.
    is_matlab = name.endswith(".mat") or (start.startswith(b"MATLAB") and path.suffix != ".gz")
    if name.endswith(".npz") or (is_binary and is_matlab and not start.startswith(b"\x89HDF")):
        return "variables"
    if re.search(r"\.[dp]\w+\.nii$", name):
        return "cifti"
    if name.endswith((".gii", ".gii.gz")) or re.match(rb"(?s)<\?xml.*<GIFTI", start):
        return "gifti"
    if re.match(programs.SIGNATURE, start.removeprefix(codecs.BOM_UTF8)):
        return "afni"
    if name.endswith((".npy", ".npy.gz", ".xlsx")):
        return "table"
    kinds = (kind for mark, kind in _SIGNATURES.items() if re.match(mark, start, re.DOTALL))
    if kind := next(kinds, "a binary file of no known kind" if is_binary else None):
        raise DataError(f"{path} is {kind}. {_ACCEPTED}")
    return "table"


def _may_be_listed(path: Path) -> bool:
    """Tell a long, narrow table by its first lines, so that a large matrix is read only once."""
    if _format(path) != "table" or ".npy" in path.name.lower():
        return False
    lines = read_start(path, 2**14).splitlines()
    cells = re.split(rb"[\t,; ]+", lines[-2:][0] if lines else b"")
    return path.suffix.lower() == ".xlsx" or len(cells) <= 2 * edge_lists.WIDEST


def _read_variable(source: Source, of_matrices: bool) -> Numbers:
    def fits(values: variables.Values) -> int:
        rank = stacks.may_be_a_stack(values, of_matrices=of_matrices)
        if source.people:
            return rank
        if rank == 2:  # better to be told what it is than that there is nothing
            return 1
        shape = values.shape
        return 2 * (len(shape) == 2 and (not of_matrices or shape[0] == shape[1]))

    held = variables.read_variables(source)
    if programs.is_conn(held) and source.variable in ("", "Z"):
        if not of_matrices:
            raise UsageError(f"{source.path} holds CONN's matrices. Give it to --matrices.")
        return programs.read_conn(source.path, held)
    what = {True: "a square matrix", False: "a table of series"}[of_matrices]
    what += " for each person" if source.people else ""
    name = variables.choose_variable(source, held, fits, what)
    time_axis: Literal["rows", "either"] = "rows" if name == "ROISignals" else "either"
    return Numbers(held[name], lists=variables.lists_beside(held, name), time_axis=time_axis)


def _read_parcels(path: Path, of_matrices: bool) -> Numbers:
    image = load_image(path)
    described = [image.header.get_axis(k) for k in range(image.ndim)]
    parcels = [k for k, axis in enumerate(described) if isinstance(axis, nib.cifti2.ParcelsAxis)]
    if any(isinstance(axis, nib.cifti2.BrainModelAxis) for axis in described) or not parcels:
        raise DataError(
            f"{path} is a dense CIFTI file, with a value for each vertex. {_ACCEPTED} "
            "wb_command -cifti-parcellate makes the last two."
        )
    if (len(parcels) > 1) != of_matrices:
        kind, option = ("series", "--timeseries") if of_matrices else ("a matrix", "--matrices")
        raise UsageError(f"{path} holds {kind}. Give it to {option}.")
    with reading_image(path):
        values = np.asarray(image.dataobj)
    rows, columns = ([*map(str, described[k].name)] for k in (parcels[0], parcels[-1]))
    return Numbers(
        values.T if parcels == [0] else values,
        columns,
        rows if of_matrices and values.ndim == 2 else None,
        nodes=locate_parcels(describe_nodes(columns), described[parcels[-1]]),
        time_axis="rows",
    )
