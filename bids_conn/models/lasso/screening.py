"""Upper bounds on the gradients of all columns, from products of 16-bit integers.

A gradient over all columns only chooses a working set, and proves that the rest stay out. So a
bound will do, and a processor multiplies such integers two to four times as fast as floats.

Columns and residuals are scaled to the norm L and rounded, which moves each by at most √n / 2. By
Cauchy-Schwarz their product then moves by little more than L√n, a thousandth of its range.
"""

from typing import Any, NamedTuple

import numpy as np

from bids_conn.kernels.jit import borrowing_kernel, inner_kernel, kernel
from bids_conn.kernels.vectors import (
    LANES,
    add_pair_products,
    bits,
    filled,
    floats,
    greatest,
    larger,
    load,
    lowest_bit,
    prefetch,
    store,
)
from bids_conn.models.lasso.operators import dot

_NORM = 32_000
#: Residuals whose sums fit in the registers together, and how many share one pass over the matrix.
_AT_ONCE, _PASSES = 6, 4
GROUP = _PASSES * _AT_ONCE
#: So many pairs of values stay in the cache while a group meets them.
_CACHED_PAIRS = 2**15


class Rounded(NamedTuple):
    """Vectors as whole numbers. Two neighbours share an int32."""

    #: Columns are (p / LANES, n / 2, LANES), and residuals (GROUP, n / 2).
    pairs: np.ndarray
    units: np.ndarray


@inner_kernel
def _round(vector: np.ndarray, pairs: np.ndarray) -> float:
    """Fill ``pairs`` with a vector of twice its length or more, and return the unit."""
    squares = 0.0
    for value in vector:
        squares += np.float64(value) * value
    scale = _NORM / np.sqrt(squares) if squares > 0 else 0.0
    for i in range(len(pairs)):
        low, high = np.rint(vector[2 * i] * scale), np.rint(vector[2 * i + 1] * scale)
        pairs[i] = np.int32(high) << 16 | np.int32(low) & 0xFFFF
    return np.sqrt(squares) / _NORM


@kernel
def round_columns(columns: np.ndarray, rounded: Rounded) -> None:
    """Fill in the rounded form of (p, n) columns."""
    for column in range(len(columns)):
        pairs = rounded.pairs[column // LANES, :, column % LANES]
        rounded.units[column] = _round(columns[column], pairs)


@inner_kernel
def _sums(panel: np.ndarray, residuals: np.ndarray, coming: np.ndarray) -> tuple[Any, ...]:
    """Return the products of a panel's columns with the first ``_AT_ONCE`` residuals.

    Meanwhile it fetches its share of a ``coming`` panel.
    """
    a = b = c = d = e = f = filled(np.int32(0))
    for i in range(np.uint64(len(panel))):
        pairs = load(panel, (i, 0))
        prefetch(coming, (i // np.uint64(_PASSES), 0))
        a = add_pair_products(a, pairs, residuals[0, i])
        b = add_pair_products(b, pairs, residuals[1, i])
        c = add_pair_products(c, pairs, residuals[2, i])
        d = add_pair_products(d, pairs, residuals[3, i])
        e = add_pair_products(e, pairs, residuals[4, i])
        f = add_pair_products(f, pairs, residuals[5, i])
    return a, b, c, d, e, f


class Screen(NamedTuple):
    """Buffers for a group of residuals."""

    residuals: Rounded
    sets: np.ndarray  #: (GROUP,) the training set whose scales each takes
    bounds: np.ndarray  #: (GROUP, p) float32


@inner_kernel
def add_residual(screen: Screen, row: int, residual: np.ndarray, training_set: int) -> None:
    """Put a residual in a row of the group."""
    screen.residuals.units[row] = _round(residual, screen.residuals.pairs[row])
    screen.sets[row] = training_set


@inner_kernel
def bound_gradients(columns: Rounded, scales: np.ndarray, screen: Screen, count: int) -> None:
    """Fill the first ``count`` rows of the bounds, given the training sets' (S, p) scales."""
    (panels, half, _), residuals = columns.pairs.shape, screen.residuals
    error = np.float32(1.05 * _NORM * np.sqrt(2 * half))
    width = max(_CACHED_PAIRS // (half * LANES), 1)
    for start in range(0, panels, width):
        for first in range(0, count, _AT_ONCE):
            for panel in range(start, min(start + width, panels)):
                coming = columns.pairs[min(panel + width, panels - 1), first * half // GROUP :]
                sums = _sums(columns.pairs[panel], residuals.pairs[first:], coming)
                at = panel * LANES
                units = load(columns.units, at)
                for offset in range(_AT_ONCE):
                    row, product = first + offset, floats(sums[offset])
                    size = (larger(product, product * -1) + error) * residuals.units[row]
                    scale = units * load(scales, (screen.sets[row], at))
                    store(screen.bounds, (row, at), size * scale)


@inner_kernel
def _largest(
    columns: np.ndarray, scales: np.ndarray, residual: np.ndarray, bounds: np.ndarray
) -> np.float32:
    """Return the largest |gradient|, which few columns' bounds leave in doubt."""
    highest, largest = floats(0), np.float32(0)
    for at in range(0, len(bounds), LANES):
        highest = larger(highest, load(bounds, at))
    # The column with the highest bound goes first.
    for least in (greatest(highest), np.float32(0)):
        for at in range(0, len(bounds), LANES):
            found = bits((load(bounds, at) >= least) & (load(bounds, at) > largest))
            while found:
                column = at + lowest_bit(found)
                product = dot(columns[column], residual, len(residual))
                largest = max(largest, abs(product) * scales[column])
                found &= found - 1
    return largest


@borrowing_kernel
def largest_gradients(
    columns: np.ndarray,
    rounded: Rounded,
    scales: np.ndarray,
    residuals: np.ndarray,
    screen: Screen,
    out: np.ndarray,
) -> None:
    """Find each training set's largest |gradient|, given its row of (S, n) residuals."""
    for first in range(0, len(out), GROUP):
        count = min(GROUP, len(out) - first)
        screen.sets[:] = 0
        for row in range(count):
            add_residual(screen, row, residuals[first + row], first + row)
        bound_gradients(rounded, scales, screen, count)
        for row in range(count):
            own = first + row
            out[own] = _largest(columns, scales[own], residuals[own], screen.bounds[row])
