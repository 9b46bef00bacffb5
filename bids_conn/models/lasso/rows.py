"""Products with chosen rows of a float32 matrix, four rows at a time.

Rows and vectors are padded with zeros to whole SIMD vectors. ``chosen`` holds valid row numbers,
and outputs have room, up to the next multiple of four past ``count``.
"""

import numpy as np

from bids_conn.kernels.jit import inner_kernel
from bids_conn.kernels.vectors import LANES, floats, load, store, store_totals, total


@inner_kernel
def dot(left: np.ndarray, right: np.ndarray, width: int) -> float:
    """Return the inner product of the first ``width`` entries."""
    sums = floats(0)
    for at in range(0, width, LANES):
        sums += load(left, at) * load(right, at)
    return total(sums)


@inner_kernel
def multiply_rows(
    rows: np.ndarray, chosen: np.ndarray, count: int, width: int, by: np.ndarray, out: np.ndarray
) -> None:
    """Set ``out[i] = rows[chosen[i]] @ by`` for i below ``count``; pad with zeros to four."""
    for i in range(0, count, 4):
        a, b, c, d = chosen[i], chosen[i + 1], chosen[i + 2], chosen[i + 3]
        sum_a = sum_b = sum_c = sum_d = floats(0)
        for at in range(0, width, LANES):
            part = load(by, at)
            sum_a += load(rows, (a, at)) * part
            sum_b += load(rows, (b, at)) * part
            sum_c += load(rows, (c, at)) * part
            sum_d += load(rows, (d, at)) * part
        store_totals(out, i, sum_a, sum_b, sum_c, sum_d)
    store(out, count, 0)


@inner_kernel
def multiply_block(
    rows: np.ndarray, chosen: np.ndarray, count: int, by: np.ndarray, number: int, out: np.ndarray
) -> None:
    """Set ``out[j, i] = rows[chosen[i]] @ by[j]`` for j below ``number``, rounded up to even."""
    for i in range(0, count, 4):
        a, b, c, d = chosen[i], chosen[i + 1], chosen[i + 2], chosen[i + 3]
        for j in range(0, number, 2):
            a0 = b0 = c0 = d0 = a1 = b1 = c1 = d1 = floats(0)
            for at in range(0, by.shape[1], LANES):
                first, second = load(by, (j, at)), load(by, (j + 1, at))
                part = load(rows, (a, at))
                a0, a1 = a0 + part * first, a1 + part * second
                part = load(rows, (b, at))
                b0, b1 = b0 + part * first, b1 + part * second
                part = load(rows, (c, at))
                c0, c1 = c0 + part * first, c1 + part * second
                part = load(rows, (d, at))
                d0, d1 = d0 + part * first, d1 + part * second
            store_totals(out, (j, i), a0, b0, c0, d0)
            store_totals(out, (j + 1, i), a1, b1, c1, d1)


@inner_kernel
def subtract_rows(
    rows: np.ndarray, chosen: np.ndarray, count: int, width: int, by: np.ndarray, out: np.ndarray
) -> None:
    """Subtract ``by[i] * rows[chosen[i]]`` from ``out``. ``by`` is zero from ``count`` on."""
    for i in range(0, count, 4):
        a, b, c, d = chosen[i], chosen[i + 1], chosen[i + 2], chosen[i + 3]
        by_a, by_b, by_c, by_d = by[i], by[i + 1], by[i + 2], by[i + 3]
        for at in range(0, width, LANES):
            first = load(rows, (a, at)) * by_a + load(rows, (b, at)) * by_b
            second = load(rows, (c, at)) * by_c + load(rows, (d, at)) * by_d
            store(out, at, load(out, at) - (first + second))


@inner_kernel
def clear(vector: np.ndarray, width: int) -> None:
    """Set the first ``width`` entries to zero."""
    for at in range(0, width, LANES):
        store(vector, at, 0)


@inner_kernel
def copy(source: np.ndarray, target: np.ndarray) -> None:
    """Copy a whole vector."""
    for at in range(0, len(source), LANES):
        store(target, at, load(source, at))


@inner_kernel
def distance(left: np.ndarray, right: np.ndarray) -> float:
    """Return the Euclidean distance between two whole vectors."""
    squares = floats(0)
    for at in range(0, len(left), LANES):
        difference = load(left, at) - load(right, at)
        squares += difference * difference
    return np.sqrt(total(squares))
