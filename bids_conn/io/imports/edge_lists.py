"""Matrices that were saved as one row an edge: its two nodes, and its value."""

import itertools
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from bids_conn.errors import DataError, UsageError, listed, suggest
from bids_conn.io.imports.node_rows import ABSENT, Naming, is_counter, unknown_nodes
from bids_conn.io.imports.source import Source
from bids_conn.io.matching import NODE, match_names
from bids_conn.io.tables.cells import is_number, parse_number
from bids_conn.io.tables.numeric import Numbers, parse_cells
from bids_conn.io.tables.sheets import Row, read_rows, require_width
from bids_conn.runtime.limits import check_node_count

#: A table with more columns is not looked at as a list.
WIDEST = 20
_COUNTER_HEADERS = ("", "index", "unnamed: 0")
_END_HEADERS = re.compile(r"(?i)source|target|from|to|[ij]|(node|roi|region)[ _.]?[12abij]")


@dataclass(frozen=True)
class EdgeList(Numbers):
    """The matrix of a list of edges."""

    #: How many pairs of the nodes that it mentions are not listed.
    unlisted: int = 0
    #: Whether it lists a value of 0 or less, and so not only the pairs that are connected.
    lists_unconnected: bool = False


def read_edge_list(source: Source, naming: Naming | None) -> EdgeList | None:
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
    count = len(names) if names else naming.count if naming else 0
    check_node_count(count, source.path)
    if (repeated := pd.DataFrame(positions).duplicated().to_numpy()).any():
        raise DataError(
            f"{source} lists the edge {' to '.join(ends[repeated][0])} more than once. Keep one "
            "row for each edge, and one file for each scan."
        )
    matrix = np.where(np.eye(count, dtype=bool), np.nan, 0.0)
    matrix[positions[:, 1], positions[:, 0]] = values
    matrix[positions[:, 0], positions[:, 1]] = values
    is_edge = positions[:, 0] != positions[:, 1]
    pairs = len(np.unique(np.sort(positions[is_edge]) @ [count, 1]))
    unlisted = math.comb(len(np.unique(positions)), 2) - pairs
    is_unconnected = bool((values[is_edge] <= 0).any())
    return EdgeList(matrix, names, unlisted=unlisted, lists_unconnected=is_unconnected)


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


def _nodes(
    source: Source, ends: np.ndarray, naming: Naming | None
) -> tuple[list[str] | None, np.ndarray]:
    """Return the nodes' names, and the (edges, 2) positions of the edges' ends.

    There are no names if the list only counts the nodes of ``naming``.
    """
    codes, cells = pd.factorize(ends.ravel())
    own = [str(int(parse_number(cell))) if _is_label(cell) else str(cell) for cell in cells]
    are_numbers, distinct = all(map(_is_label, own)), list(dict.fromkeys(own))
    first, second = ([own[code] for code in pd.unique(c)] for c in codes.reshape(-1, 2).T)
    if naming:
        place, names = dict[str, int](), list(naming.names)
        # Either column may spell a node in its own way, as R does after reshaping a matrix.
        for spelled in ([*dict.fromkeys(first)], [*dict.fromkeys(second)]):
            place.update(zip(spelled, naming.positions(spelled, str(source)), strict=True))
        if ABSENT in place.values() and are_numbers and naming.indices:
            numbering = _numbering(source, [*map(int, distinct)], naming)
            place = {str(label): position for position, label in enumerate(numbering)}
            names = [] if is_counter([*place]) else names
        elif ABSENT in place.values():
            raise unknown_nodes(str(source), [*place], [*place.values()], naming)
    elif are_numbers:
        names = sorted(distinct, key=int)
        place = {name: position for position, name in enumerate(names)}
    else:
        respelled = match_names(second, first, NODE, source)
        names = list(dict.fromkeys(respelled.get(name, name) for name in distinct))
        place = {name: names.index(respelled.get(name, name)) for name in distinct}
    return names or None, np.array([place[name] for name in own])[codes].reshape(-1, 2)


def _numbering(source: Source, labels: list[int], naming: Naming) -> Sequence[int]:
    """Return what the file calls each node: its label value, or its place from 1 or from 0."""
    counted = (tuple(range(first, first + naming.count)) for first in (0, 1))
    fitting = [way for way in {naming.indices, naming.codes, *counted} if set(labels) <= set(way)]
    if len(fitting) != 1:
        cause = "could count from 0 or from 1" if fitting else "do not fit"
        raise DataError(
            f"{source} numbers its nodes from {min(labels)} to {max(labels)}, which {cause} for "
            f"the {naming.count} of {naming.origin}. Use names, or list every edge, zeros too."
        )
    return fitting[0]
