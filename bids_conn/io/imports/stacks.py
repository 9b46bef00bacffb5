"""One file that holds everyone: along which axis they lie, and what its edges say."""

import math
import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from bids_conn.connectomes.matrices import is_symmetric, is_triangular
from bids_conn.errors import DataError
from bids_conn.io.imports.source import Source
from bids_conn.io.imports.stack_ids import INDEX
from bids_conn.io.imports.variables import Values, as_texts, shape_of
from bids_conn.io.tables.numeric import Numbers

_PEOPLE_SAMPLED = 5
#: The name of an edge from a node to itself.
_LOOP = re.compile(r"(.+)[\W_]+(?:(?:to|x|vs)[\W_]+)?\1")


def with_lists(table: Numbers, people: int) -> Numbers:
    """Return a table of flattened matrices with its ids and its nodes' names among its lists."""
    values, ids, edges = table.values, table.rows, table.columns
    if people in (values.shape[1], values.shape[1] - 1) and people != len(values):
        values, ids, edges = values.T, edges, ids
    if not ids and not _side(values.shape[1]) and (ids := as_texts(values[:, 0])):
        values, edges = values[:, 1:], edges and edges[1:]
    side = _side(len(edges or ()))
    loops = [_LOOP.fullmatch(edge) for edge in (edges or [])[:: side + 1]] if side else []
    names = [loop[1] for loop in loops if loop]
    lists = ({INDEX: ids} if ids else {}) | ({"names": names} if 0 < side == len(names) else {})
    return replace(table, values=values, columns=None, rows=None, lists=lists)


def may_be_a_stack(values: Values, *, of_matrices: bool) -> int:
    """Rank a variable: 2 for several tables, 1 for rows that could be matrices, and else 0."""
    if isinstance(values, list) or values.ndim == 3:
        return 2
    return int(of_matrices and values.ndim == 2 and any(map(_side, values.shape)))


def split_stack(source: Source, values: Values, *, of_matrices: bool) -> Sequence[np.ndarray]:
    """Return each person's 2-D table, if the number of people and the shape leave one way to."""
    ways = _ways(values, of_matrices)
    fitting = [way for way in ways if len(way) == source.people]
    if len(fitting) > 1 and of_matrices:
        fitting = [way for way in fitting if _is_undirected(way)] or fitting
    # Rows of a triangle, or of anything else, may be as long as those of a whole matrix.
    if isinstance(values, np.ndarray) and values.ndim == 2:
        ways, fitting = (list(filter(_is_undirected, each)) for each in (ways, fitting))
    if len(fitting) == 1:
        return fitting[0]
    file = f"{source.path}{':' * bool(source.variable)}{source.variable} ({shape_of(values)})"
    if fitting:
        raise DataError(
            f"{file} has as many entries as --stack-ids along several axes, so who is who cannot "
            "be told. Save it as a cell array, or as one file for each person."
        )
    if ways:
        counts = " or ".join(map(str, dict.fromkeys(map(len, ways))))
        raise DataError(
            f"{file} holds {counts} people or scans, but --stack-ids lists {source.people}. List "
            "exactly those in the file, in its order, with no header or under participant_id."
        )
    if not of_matrices:
        raise DataError(f"{file} is no stack of series: that has three axes. Check the file.")
    raise DataError(
        f"{file} is neither a stack of square matrices nor rows of whole, symmetric ones. Programs "
        "order the edges of a triangle differently, so save the whole matrices."
    )


def _ways(values: Values, of_matrices: bool) -> list[Sequence[np.ndarray]]:
    if isinstance(values, list):
        return [values]
    if not isinstance(values, np.ndarray):  # one sparse matrix
        return []
    moved = [np.moveaxis(values, axis, 0) for axis in range(values.ndim)]
    if values.ndim == 3:
        return [list(each) for each in moved if not of_matrices or each.shape[1] == each.shape[2]]
    sides = [_side(each.shape[1]) if values.ndim == 2 and of_matrices else 0 for each in moved]
    return [list(each.reshape(-1, n, n)) for each, n in zip(moved, sides, strict=True) if n]


def _side(cells: int) -> int:
    """Return the side of a square with so many cells, or 0."""
    return side if (side := math.isqrt(cells)) ** 2 == cells and side > 1 else 0


def _is_undirected(way: Sequence[np.ndarray]) -> bool:
    sample = way[:: max(1, len(way) // _PEOPLE_SAMPLED)]
    return all(is_symmetric(each.astype(float)) or is_triangular(each) for each in sample)
