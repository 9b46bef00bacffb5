"""Matrices that were saved as one row an edge: its two nodes, and its value."""

import itertools
import re
from collections.abc import Sequence

import numpy as np
import pandas as pd

from bids_conn.errors import DataError, UsageError, listed, suggest
from bids_conn.io.imports.node_rows import Naming
from bids_conn.io.imports.source import Source
from bids_conn.io.tables.cells import is_number, parse_number
from bids_conn.io.tables.numeric import Numbers, parse_cells
from bids_conn.io.tables.sheets import Row, read_rows, require_width
from bids_conn.runtime.limits import check_node_count

#: A table with more columns is not looked at as a list.
WIDEST = 20
_COUNTER_HEADERS = ("", "index", "unnamed: 0")
_END_HEADERS = re.compile(r"(?i)source|target|from|to|[ij]|(node|roi|region)[ _.]?[12abij]")


def read_edge_list(source: Source, naming: Naming | None) -> Numbers | None:
    """Return the square matrix, or None if the file is no list of edges.

    A pair that is listed once goes both ways, and one that is not listed is 0.
    """
    header, body = _split_header(read_rows(source.path))
    if not body or len(body) <= len(body[0]) + 1:
        return None
    width = len(header or body[0])
    cells = np.array([row for row in body if len(row) == width], dtype=object).reshape(-1, width)
    filled = [c for c in range(width) if any(cells[:, c])]
    if header and header[0].lower() in _COUNTER_HEADERS and cells[:, 0].all():
        filled = filled[1:]
    # The ends are the first two columns of names or labels.
    pair = [c for c in filled if np.mean([*map(_may_name_a_node, cells[:100, c])]) > 0.8][:2]
    named = [c for c in filled if header and _END_HEADERS.fullmatch(header[c])]
    pair = named if len(named) == 2 else pair
    if len(filled) < 3 or len(pair) < 2 or (pair != filled[:2] and not header):
        return None
    require_width(source.path, body, width)
    ends = cells[:, pair]
    if bad := {cell for cell in pd.unique(ends.ravel()) if not _may_name_a_node(cell)}:
        odd = next(row for row in body if bad & {row[c] for c in pair})
        raise DataError(
            f"{source} lists edges, but this row names no two nodes: {listed(odd)}. Remove it."
        )
    column = _value_column(source, header, cells, [c for c in filled if c not in pair])
    values = parse_cells(source.path, cells[:, [column]].tolist())[:, 0]
    names, positions = _nodes(source, ends, naming)
    check_node_count(len(names), source.path)
    if (repeated := pd.DataFrame(positions).duplicated().to_numpy()).any():
        raise DataError(
            f"{source} lists the edge {' to '.join(ends[repeated][0])} more than once. Keep one "
            "row for each edge, and one file for each scan."
        )
    matrix = np.where(np.eye(len(names), dtype=bool), np.nan, 0.0)
    matrix[positions[:, 1], positions[:, 0]] = values
    matrix[positions[:, 0], positions[:, 1]] = values
    return Numbers(matrix, names)


def _split_header(rows: list[Row]) -> tuple[Row, list[Row]]:
    """Return the header, as wide as the rows, and the rows. Each has a number, or a known node."""
    rows = [row for row in rows if not row[0].startswith("#") or any(map(is_number, row[2:]))]
    numbered = [row for row in rows if len(row) > 2 and any(map(is_number, row))]
    known = {cell for row in numbered for cell in row if cell and not is_number(cell)}
    is_edge = (len(row) > 2 and any(is_number(c) or c in known for c in row) for row in rows)
    start = next(itertools.compress(itertools.count(), is_edge), len(rows))
    width = len(rows[start]) if start < len(rows) else 0
    headers = [
        row for row in rows[:start] if width - 1 <= len(row) <= width and sum(map(bool, row)) > 2
    ]
    # R leaves out the header of its row numbers.
    return ["", *headers[0]][-width:] if headers else [], rows[start:]


def _may_name_a_node(cell: str) -> bool:
    return bool(cell) and (not is_number(cell) or _is_label(cell))


def _is_label(cell: str) -> bool:
    return is_number(cell) and parse_number(cell) >= 0 and parse_number(cell).is_integer()


def _value_column(source: Source, header: Row, cells: np.ndarray, others: list[int]) -> int:
    if source.variable:
        named = {header[c].casefold(): c for c in others if header}
        if source.variable.casefold() not in named:
            raise UsageError(
                f"{source.path} has no column {source.variable}. {suggest(source.variable, named)}"
            )
        return named[source.variable.casefold()]
    columns = [c for c in others if any(map(is_number, cells[:, c]))] or others[:1]
    if len(columns) > 1:
        raise UsageError(
            f"{source.path} has {len(columns)} columns of values for its edges. Name one by its "
            f"header after the template, as in 'FILE{source.path.suffix}:"
            f"{header[columns[0]] if header else 'weight'}'."
        )
    return columns[0]


def _nodes(source: Source, ends: np.ndarray, naming: Naming | None) -> tuple[list[str], np.ndarray]:
    """Return the nodes' names, and the (edges, 2) positions of the edges' ends."""
    codes, cells = pd.factorize(ends.ravel())
    own, known = [str(cell) for cell in cells], list(naming.names if naming else ())
    folded = {name.casefold(): position for position, name in enumerate(known)}
    if all(name.casefold() in folded for name in own):
        names, places = known, [folded[name.casefold()] for name in own]
    elif all(map(_is_label, own)):
        labels = [int(parse_number(cell)) for cell in own]
        numbering = _numbering(source, labels, naming) if known and naming else sorted(set(labels))
        names = known or [*map(str, numbering)]
        places = [*map({label: k for k, label in enumerate(numbering)}.__getitem__, labels)]
    elif naming and known:
        raise DataError(
            f"{source} names {listed((n for n in own if n.casefold() not in folded), 4)}, which "
            f"{naming.origin} does not have. Give --nodes the names that these files use."
        )
    else:
        names, places = own, list(range(len(own)))
    return names, np.array(places)[codes].reshape(-1, 2)


def _numbering(source: Source, labels: list[int], naming: Naming) -> Sequence[int]:
    """Return what the file calls each node: its label value, or its place from 1 or from 0."""
    ways = {naming.indices, *(tuple(range(first, first + naming.count)) for first in (0, 1))}
    fitting = [way for way in ways if set(labels) <= set(way)]
    if len(fitting) != 1:
        cause = "could count from 0 or from 1" if fitting else "do not fit"
        raise DataError(
            f"{source} numbers its nodes from {min(labels)} to {max(labels)}, which {cause} for "
            f"the {naming.count} of {naming.origin}. Use names, or list every edge, zeros too."
        )
    return fitting[0]
