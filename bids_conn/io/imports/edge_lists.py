"""Matrices that were saved as one row an edge: its two nodes, and its value."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from bids_conn.errors import DataError, UsageError, listed, suggest
from bids_conn.io.imports.node_rows import Naming
from bids_conn.io.imports.source import Source
from bids_conn.io.tables.cells import is_missing, is_number, parse_number
from bids_conn.io.tables.numeric import Numbers, parse_cells
from bids_conn.io.tables.sheets import Row, read_rows, require_width
from bids_conn.runtime.limits import check_node_count

#: A table with more columns is not looked at as a list.
WIDEST = 20
_COUNTER_HEADERS = ("", "index", "unnamed: 0")


def read_edge_list(source: Source, naming: Naming | None) -> Numbers | None:
    """Return the square matrix, or None if the file is no list of edges.

    A pair that is listed once goes both ways, and one that is not listed is 0.
    """
    rows = [row for row in read_rows(source.path) if not row[0].startswith("#") or _has_value(row)]
    start = next((k for k, row in enumerate(rows) if len(row) > 2 and _has_value(row)), len(rows))
    body = rows[start:]
    if not body or len(body) <= len(body[0]) + 1:
        return None
    header = rows[start - 1] if start and len(rows[start - 1]) >= len(body[0]) - 1 else []
    if header and (len(header) < len(body[0]) or header[0].lower() in _COUNTER_HEADERS):
        body = [row[1:] for row in body]
        header = header[-len(body[0]) :]
    ends = np.array([row[:2] for row in body if len(row) > 1])
    if len(body[0]) < 3 or not all(map(_may_name_a_node, pd.unique(ends.ravel()))):
        return None
    require_width(source.path, body, len(body[0]))
    column = _value_column(source, header, body[0])
    values = parse_cells(source.path, [[row[column]] for row in body])[:, 0]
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


def _has_value(row: Row) -> bool:
    return any(is_number(cell) or is_missing(cell) for cell in row[2:] if cell)


def _may_name_a_node(cell: str) -> bool:
    return bool(cell) and (not is_number(cell) or _is_label(cell))


def _is_label(cell: str) -> bool:
    return is_number(cell) and parse_number(cell) >= 0 and parse_number(cell).is_integer()


def _value_column(source: Source, header: Row, first: Row) -> int:
    if source.variable:
        folded = [name.casefold() for name in header]
        if source.variable.casefold() not in folded[2:]:
            raise UsageError(
                f"{source.path} has no column {source.variable}. "
                + suggest(source.variable, header[2:])
            )
        return folded.index(source.variable.casefold(), 2)
    columns = [c for c in range(2, len(first)) if is_number(first[c]) or is_missing(first[c])]
    if len(columns) > 1:
        named = [header[c] for c in columns] if header else ["weight"]
        raise UsageError(
            f"{source.path} has {len(columns)} columns of values for its edges. Name one by its "
            f"header after the template, as in '…{source.path.suffix}:{named[0]}'."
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
