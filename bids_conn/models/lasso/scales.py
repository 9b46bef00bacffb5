"""The spread that the confounds leave of every column, in each of many training sets.

A set's loadings are those of everyone, which all sets share, less those of the few whom it holds
out. That is a quarter of the work of summing over the set itself.
"""

from typing import Any, NamedTuple

import numpy as np

from bids_conn.kernels.jit import borrowing_kernel, inner_kernel
from bids_conn.kernels.vectors import LANES, aligned_zeros, floats, load, root, store, where

#: Loadings that are summed together in the registers.
_AT_ONCE = 6
#: A variance below this share of the mean square has lost digits in float32.
_CANCELLED = 0.05
#: So has one below this share of what was subtracted for the held-out.
_OUTWEIGHED = 1e-3
#: Stands for such a column's scale.
DOUBTFUL = -1.0


class _Sums(NamedTuple):
    """How S sets' loadings come from a tile: n participants' rows, and then r rows of totals."""

    span: np.ndarray  #: (r, n) what makes the totals
    train: np.ndarray  #: (S, n) uint32: each set's members come first
    sizes: np.ndarray  #: (S,)
    rows: np.ndarray  #: (S, k) uint32
    weights: np.ndarray  #: (S, q / _AT_ONCE, k, _AT_ONCE)
    outweighed: np.ndarray  #: (S,)


def column_scales(
    columns: np.ndarray, train: np.ndarray, axes: np.ndarray, span: np.ndarray
) -> np.ndarray:
    """Return (S, p): 1/sd of what is left of each column, 0 if nothing is, or ``DOUBTFUL``.

    Parameters
    ----------
    columns : (p, n) float32 array, padded with zeros
    train : (S, n) bool array
    axes : (S, q, n) array
        What each set takes out. Its rows are orthonormal on the set, or zero.
    span : (n, r) array
        Orthonormal columns that span all the axes.
    """
    (count, q, n), sizes = axes.shape, train.sum(axis=1)
    order = np.argsort(~train, axis=1, kind="stable")
    last = order[:, sizes.min() :]
    sets = np.arange(count)[:, None]
    of_last = axes[sets, :, last].mT * ~train[sets, last][:, None]
    of_totals = (axes.reshape(-1, n) @ span).reshape(count, q, -1)
    totals = np.broadcast_to(n + np.arange(span.shape[1]), (count, span.shape[1]))
    rows = np.hstack([totals, last]).astype(np.uint32)
    weights = np.zeros((count, q + -q % _AT_ONCE, rows.shape[1]), dtype=np.float32)
    weights[:, :q] = np.concatenate([of_totals, -of_last], axis=2)
    sums = _Sums(
        np.ascontiguousarray(span.T, dtype=np.float32),
        order.astype(np.uint32),
        sizes,
        rows,
        np.ascontiguousarray(weights.reshape(count, -1, _AT_ONCE, rows.shape[1]).mT),
        (_OUTWEIGHED * np.linalg.norm(weights, axis=2).max(axis=1)).astype(np.float32),
    )
    scales = aligned_zeros(count, len(columns))
    _fill_scales(columns, sums, aligned_zeros(n + span.shape[1], LANES), scales)
    return scales


@inner_kernel
def _fill_tile(columns: np.ndarray, span: np.ndarray, tile: np.ndarray) -> Any:
    """Put ``LANES`` columns side by side, above their totals. Return their sums of squares."""
    n, squares = span.shape[1], floats(0)
    for person in range(n):
        for lane in range(LANES):
            tile[person, lane] = columns[lane, person]
    for person in range(n):
        squares += load(tile, (person, 0)) * load(tile, (person, 0))
    for row in range(len(span)):
        total = floats(0)
        for person in range(n):
            total += load(tile, (person, 0)) * span[row, person]
        store(tile, (n + row, 0), total)
    return squares


@inner_kernel
def _squares(tile: np.ndarray, rows: np.ndarray) -> Any:
    a = b = c = d = floats(0)
    whole = len(rows) - len(rows) % 4
    for i in range(0, whole, 4):
        w, x = load(tile, (rows[i], 0)), load(tile, (rows[i + 1], 0))
        y, z = load(tile, (rows[i + 2], 0)), load(tile, (rows[i + 3], 0))
        a, b, c, d = a + w * w, b + x * x, c + y * y, d + z * z
    for row in rows[whole:]:
        a += load(tile, (row, 0)) * load(tile, (row, 0))
    return a + b + c + d


@inner_kernel
def _squared_loadings(tile: np.ndarray, rows: np.ndarray, weights: np.ndarray) -> Any:
    a = b = c = d = e = f = floats(0)
    for i in range(np.uint64(len(rows))):
        x = load(tile, (rows[i], 0))
        a, b, c = a + x * weights[i, 0], b + x * weights[i, 1], c + x * weights[i, 2]
        d, e, f = d + x * weights[i, 3], e + x * weights[i, 4], f + x * weights[i, 5]
    return a * a + b * b + c * c + d * d + e * e + f * f


@borrowing_kernel
def _fill_scales(columns: np.ndarray, sums: _Sums, tile: np.ndarray, scales: np.ndarray) -> None:
    for at in range(0, len(columns), LANES):
        of_everyone = _fill_tile(columns[at : at + LANES], sums.span, tile)
        for own in range(len(scales)):
            left = squares = _squares(tile, sums.train[own, : sums.sizes[own]])
            for block in range(sums.weights.shape[1]):
                left = left - _squared_loadings(tile, sums.rows[own], sums.weights[own, block])
            subtracted = root(squares * of_everyone) * sums.outweighed[own]
            is_sound = (left > squares * _CANCELLED) & (left > subtracted)
            scale = where(is_sound, root(floats(sums.sizes[own]) / left), floats(DOUBTFUL))
            store(scales, (own, at), where(squares > 0, scale, floats(0)))
