"""The matrices of CONN and AFNI, each in a format of its own, and GIFTI tables, as micapipe's."""

import math
import re
from pathlib import Path
from typing import Any
from xml.parsers import expat

import nibabel as nib
import numpy as np

from bids_conn.errors import DataError, UsageError, listed, suggest
from bids_conn.io.atlases.nodes import describe_nodes
from bids_conn.io.files import open_bytes, open_text, read_bytes
from bids_conn.io.images import reading_image
from bids_conn.io.imports.source import Source
from bids_conn.io.imports.variables import as_texts
from bids_conn.io.matching import NODE, match_names
from bids_conn.io.tables.numeric import Numbers, parse_cells
from bids_conn.runtime.limits import check_node_count

#: The first line of AFNI's matrices.
SIGNATURE = rb"#\s*(\d+)\s*#\s*Number of network ROI"


def is_conn(variables: dict[str, Any]) -> bool:
    """Tell whether these are the variables of a ``resultsROI`` file."""
    return {"Z", "names", "names2"} <= variables.keys()


def read_conn(path: Path, variables: dict[str, Any]) -> Numbers:
    """Return Fisher's z between the sources: (nodes, nodes), or that by people.

    The columns are the targets. They include the sources, and may add such as ``Grey Matter``.
    """
    sources, targets = (as_texts(variables[name]) or [] for name in ("names", "names2"))
    values = np.asarray(variables["Z"])
    if len(sources) < 2 or values.shape[:2] != (len(sources), len(targets)):
        raise DataError(
            f"{path} is CONN's, but has no matrix of several sources by their targets. Run a "
            "ROI-to-ROI analysis with all regions as sources."
        )
    matches = match_names(sources, targets, NODE, path)
    if absent := [name for name in sources if name not in matches]:
        raise DataError(f"{path} has no column for {listed(absent, 4)}. Run CONN's analysis again.")
    columns = [targets.index(matches[name]) for name in sources]
    nodes = describe_nodes(sources)
    if len(centres := variables.get("xyz", ())) == len(targets):
        known = [centres[c] if np.shape(centres[c]) == (3,) else [np.nan] * 3 for c in columns]
        nodes[[*"xyz"]] = np.array(known, dtype=float).round(2)
    return Numbers(values[:, columns], sources, nodes=nodes, is_fisher_z=True)


def running_number(path: Path, label: str) -> int | None:
    """Return CONN's number for the subject of a file, if the label that it got is only that."""
    match = re.fullmatch(r"resultsROI_Subject(\d+)_Condition\d+\.mat", path.name)
    is_number = match and label.removeprefix("Subject").lstrip("0") == match[1].lstrip("0")
    return int(match[1]) if match and is_number else None


def read_afni_matrix(source: Source) -> Numbers:
    """Return AFNI's matrix that the source names, else the correlations or the only one.

    A row of names, if any, and one of label values come first. Each matrix follows its title.
    """
    head: list[list[str]] = []
    blocks: dict[str, list[list[str]]] = {}
    with open_text(source.path) as lines:
        count = int(re.findall(r"\d+", next(lines))[0])
        check_node_count(count, source.path)
        rows = head
        for line in filter(None, map(str.strip, lines)):
            if not line.startswith("#"):
                rows.append([cell.strip() for cell in line.split("\t" if "\t" in line else None)])
            elif head:
                rows = blocks.setdefault(line.lstrip("# "), [])
    title = source.variable or ("CC" if len(blocks) != 1 else next(iter(blocks)))
    if blocks and title not in blocks:
        raise UsageError(
            f"{source.path} has no matrix {title}. Name one after the template, as in "
            f"'FILE{source.path.suffix}:{min(blocks)}'. {suggest(title, blocks)}"
        )
    block = blocks.get(title, [])
    if len(head) > 2 or {len(block), *map(len, head + block)} != {count}:
        raise DataError(
            f"{source.path} does not hold a whole matrix of its {count} regions. Copy it again."
        )
    values = parse_cells(source.path, block)
    return Numbers(values, head[0], labels=head[-1], is_fisher_z=title == "FZ")


def stated_shape(path: Path) -> tuple[int, ...]:
    """Return the shape of a GIFTI file's table, without unpacking any of it."""
    shapes = []

    def note(tag: str, attributes: dict[str, str]) -> None:
        if tag == "DataArray":
            sides = [text for key, text in attributes.items() if re.fullmatch(r"Dim\d", key)]
            shapes.append(tuple(int(side) for side in sides if side.isdecimal() and side != "1"))

    parser = expat.ParserCreate()
    parser.StartElementHandler = note
    with open_bytes(path) as stream, reading_image(path):
        parser.ParseFile(stream)
    shape = shapes[0] if len(shapes) == 1 else (len(shapes), *max(shapes, default=()))
    if len(set(shapes)) != 1 or len(shape) != 2 or not math.prod(shape):
        raise DataError(
            f"{path} holds a surface or a map on one, and no table of regions. Give a file with "
            "one matrix, or with regional series."
        )
    return shape


def read_gifti(path: Path) -> Numbers:
    """Return a GIFTI file's only array, or its arrays as rows."""
    content = read_bytes(path)
    with reading_image(path):
        try:
            arrays = nib.GiftiImage.from_bytes(content).darrays
        except (ValueError, KeyError) as error:
            raise expat.ExpatError(error) from error
    names = [array.meta.get("Name", "") for array in arrays]
    values = np.squeeze([array.data for array in arrays])
    return Numbers(values, rows=names if len(set(names)) == len(values) else None)
