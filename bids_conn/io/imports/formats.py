"""Tell an imported file's format, and have its reader give one person's numbers."""

import re
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path

import nibabel as nib
import numpy as np

from bids_conn.errors import DataError, UnusableRunError, UsageError
from bids_conn.io.atlases.grayordinates import locate_parcels
from bids_conn.io.atlases.nodes import describe_nodes
from bids_conn.io.files import check_table_size, read_start
from bids_conn.io.images import load_image, reading_image
from bids_conn.io.imports import conn, edge_lists, stacks, variables
from bids_conn.io.imports.node_rows import Naming
from bids_conn.io.imports.source import Source
from bids_conn.io.tables import numeric
from bids_conn.io.tables.numeric import Numbers
from bids_conn.runtime.limits import MAX_NODES, check_node_count

_ACCEPTED = (
    "Give UTF-8 text, .xlsx, .npy, .npz, .mat, .ptseries.nii or .pconn.nii; text and .npy may be "
    "gzipped."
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
    rb".{128}DICM|.{344}n[+i]1\0|.{4}n\+2\0|mrtrix image|<\?xml.*<GIFTI": "a brain image",
    rb"mrtrix tracks|TRACK\0": "a tractogram, which goes to --tractogram",
}
_UTF_16 = (b"\xff\xfe", b"\xfe\xff")
_NODE_NAMES = r"(roi|node|region)?_?(name|label)s?|rois|nodes|regions"
_PEOPLE_NAMES = r"(participant|subject|subj|sub)_?(id|name|list)?s?|ids?"


def read_series(source: Source) -> Numbers:
    """Return a table of series. Its rows are volumes, as far as the format tells."""
    table = _read(source, of_matrices=False)
    table = numeric.as_series(replace(table, values=table.values.T) if source.is_turned else table)
    if source.path.name.startswith("ROISignals_"):  # DPABI's
        table = replace(table, time_axis="rows")
    return table.of_nodes(_chosen_nodes(source, table), square=False) if source.nodes else table


def read_square(source: Source, naming: Naming | None = None) -> Numbers:
    """Return a (nodes, nodes) matrix. An edge list needs ``naming`` for nodes without an edge."""
    is_listed = not source.people and _may_be_listed(source.path)
    table = edge_lists.read_edge_list(source, naming) if is_listed else None
    table = numeric.as_square(str(source), table or _read(source, of_matrices=True))
    return table.of_nodes(_chosen_nodes(source, table), square=True) if source.nodes else table


@cache
def read_stack(source: Source, of_matrices: bool) -> tuple[Numbers, Sequence[np.ndarray]]:
    """Return what a file of everyone says of its nodes and people, and each person's table.

    It is read once: workers inherit it from the process that planned their jobs.
    """
    table = _read_whole(source, of_matrices)
    return table, stacks.split_stack(source, table.values, of_matrices=of_matrices)


def checked_bytes(source: Source) -> int:
    """Return about how large a file's numbers are in memory, and refuse one scan's past the limits.

    Both are told from its headers, or from the count of its lines.
    """
    form, path = _format(source.path), source.path
    # A number takes about as much room as text as it does in memory; gzip leaves it a third.
    on_disk = path.stat().st_size
    size = on_disk * (3 if path.suffix == ".gz" else 1)
    stated = variables.stated_sizes(source) if form == "variables" else []
    # The headers do not say what is inside a structure or a cell array.
    size = max(size, sum(each for _, each in stated))
    if not source.people:
        check_table_size(path, on_disk if form == "table" else size)
    if not source.people and size > MAX_NODES**2:
        if form == "variables":
            shapes = [shape for shape, _ in stated]
        else:
            shapes = [load_image(path).shape if form == "cifti" else numeric.stated_shape(path)]
        # Series may lie either way, so only the shorter side is surely no more than the nodes.
        check_node_count(
            min((min(s) for s in shapes if len(s) == 2 and min(s) > 1), default=0), path
        )
    return size


def _read(source: Source, *, of_matrices: bool) -> Numbers:
    if source.people:
        table, people = read_stack(source.stack, of_matrices)
        values = people[source.position]
        table = replace(table, rows=None)
    else:
        table = _read_whole(source, of_matrices)
        values = table.values
    if isinstance(values, list) or values.ndim > 2:
        raise DataError(
            f"{source} holds several tables ({variables.shape_of(values)}). If they are "
            "everyone's, give its path without {subject}, and say who is who with --stack-ids."
        )
    if (source.people or table.is_fisher_z) and np.isnan(values).all():
        raise UnusableRunError(f"{source} has no value for this person.")
    # A header over flattened matrices names edges, and a variable may name something else.
    names = table.columns if len(table.columns or ()) in values.shape else None
    return replace(table, values=np.array(values, dtype=float), columns=names)


def _read_whole(source: Source, of_matrices: bool) -> Numbers:
    form = _format(source.path)
    checked_bytes(source)
    if form == "variables":
        return _read_variable(source, of_matrices)
    if source.variable:
        raise UsageError(f"{source.path} has no variables. Leave out ':{source.variable}'.")
    if form == "cifti":
        return _read_parcels(source.path, of_matrices)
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
        shape = np.shape(values)
        return 2 * (len(shape) == 2 and (not of_matrices or shape[0] == shape[1]))

    held = variables.read_variables(source)
    if conn.is_conn(held) and source.variable in ("", "Z"):
        if not of_matrices:
            raise UsageError(f"{source.path} holds CONN's matrices. Give it to --matrices.")
        return conn.read_conn(source.path, held)
    what = {True: "a square matrix", False: "a table of series"}[of_matrices]
    what += " for each person" if source.people else ""
    name = variables.choose_variable(source, held, fits, what)
    return Numbers(
        held[name],
        columns=variables.texts_called(held, _NODE_NAMES),
        rows=variables.texts_called(held, _PEOPLE_NAMES) if source.people else None,
        time_axis="rows" if name == "ROISignals" else "either",
    )


def _read_parcels(path: Path, of_matrices: bool) -> Numbers:
    image = load_image(path)
    axes = [image.header.get_axis(k) for k in range(image.ndim)]
    parcels = [k for k, axis in enumerate(axes) if isinstance(axis, nib.cifti2.ParcelsAxis)]
    if any(isinstance(axis, nib.cifti2.BrainModelAxis) for axis in axes) or not parcels:
        raise DataError(
            f"{path} is a dense CIFTI file, with a value for each vertex. {_ACCEPTED} "
            "wb_command -cifti-parcellate makes the last two."
        )
    if (len(parcels) > 1) != of_matrices:
        kind, option = ("series", "--timeseries") if of_matrices else ("a matrix", "--matrices")
        raise UsageError(f"{path} holds {kind}. Give it to {option}.")
    with reading_image(path):
        values = np.asarray(image.dataobj)
    rows, columns = ([*map(str, axes[k].name)] for k in (parcels[0], parcels[-1]))
    if sorted(rows) != sorted(columns):
        raise DataError(f"{path} has other parcels in its rows than in its columns. Make it again.")
    return Numbers(
        values.T if parcels == [0] else values,
        columns,
        rows if of_matrices and values.ndim == 2 else None,
        nodes=locate_parcels(describe_nodes(columns), axes[parcels[-1]]),
        time_axis="rows",
    )


def _chosen_nodes(source: Source, table: Numbers) -> slice:
    first, last = source.nodes or (1, table.values.shape[1])
    if last > table.values.shape[1]:
        raise DataError(
            f"{source} has {table.values.shape[1]} nodes, so :{first}-{last} goes past its end. "
            "Mend the range."
        )
    return slice(first - 1, last)
