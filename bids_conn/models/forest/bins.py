"""Find a large node's best split among the quantiles of each column, without sorting.

Each candidate column has a SIMD lane in a histogram of the node. That has a plane of ``BINS`` rows
for each class, or two for a score: the draws in each bin, and their sum about the node's mean. One
pass down the rows then gives the gain of every cut, as in :mod:`.split`.
"""

from typing import NamedTuple

import numpy as np

from bids_conn.kernels.jit import inner_kernel, kernel
from bids_conn.kernels.vectors import (
    LANES,
    bits,
    floats,
    greatest,
    load,
    lowest_bit,
    store,
    where,
)

#: A column's values are told apart in so many quantiles, and a large node's in fewer bins.
LEVELS, BINS = 256, 32
_STEP = LEVELS // BINS


class Histogram(NamedTuple):
    """The buffers of a node's histogram."""

    cells: np.ndarray  #: (planes × BINS × LANES,) int32, zero between searches
    #: For each entry of the node: whose it is, where its plane starts, and what it adds.
    people: np.ndarray
    planes: np.ndarray
    amounts: np.ndarray
    shares: np.ndarray  #: (planes,) float32 each class's share of the node; 0 for a score
    left: np.ndarray  #: (planes, LANES) float32, zero between searches
    cuts: np.ndarray  #: (LANES,) int32


@kernel
def quantile_ranks(ranks: np.ndarray, train: np.ndarray) -> np.ndarray:
    """Return (p, n) uint8 quantiles among the training set. No one else has a say, or a rank.

    Equal values get the quantile of their middle, so a sparse column's zeros stay apart from the
    rest. Up to ``LEVELS`` participants, all unequal values do.
    """
    levels = np.zeros(ranks.shape, dtype=np.uint8)
    counts, of_rank = np.zeros(ranks.shape[1], np.uint32), np.zeros(ranks.shape[1], np.uint8)
    scale = np.uint64((LEVELS << 32) // (2 * len(train)))
    for column in range(len(ranks)):
        own, below = ranks[column], np.uint64(0)
        for person in train:
            counts[own[person]] += 1
        for rank in range(len(counts)):
            count, counts[rank] = np.uint64(counts[rank]), 0
            of_rank[rank] = (below + below + count) * scale >> np.uint64(32)
            below += count
        for person in train:
            levels[column, person] = of_rank[own[person]]
    return levels


@inner_kernel
def list_entries(
    histogram: Histogram,
    members: np.ndarray,
    counts: np.ndarray,
    labels: np.ndarray,
    values: np.ndarray,
    means: np.ndarray,
    weight: int,
    balance: int,
) -> int:
    """Note what each member adds to which plane, and return the number of entries.

    ``values`` has a row for each output, and ``means`` their means in the node.
    """
    size = len(members)
    for i in range(size):
        person = members[i]
        histogram.people[i], histogram.amounts[i] = person, abs(counts[person])
        histogram.planes[i] = labels[person] * (BINS * LANES)
    if len(values) != 1:
        histogram.shares[1] = (weight + balance) / (2 * weight)
        for plane in range(len(means)):
            histogram.shares[plane] = means[plane]
        return size
    # Values have 24 bits, and the sum of all must fit in 31.
    scale = np.float32(min(1.0, 64 / weight))
    for i in range(size):
        person = members[i]
        histogram.people[size + i], histogram.planes[size + i] = person, BINS * LANES
        histogram.amounts[size + i] = np.rint(
            (values[0, person] - means[0]) * counts[person] * scale
        )
    return 2 * size


@inner_kernel
def _fill(histogram: Histogram, ranks: np.ndarray, columns: np.ndarray, entries: int) -> None:
    """Fill a lane for each column. Spare lanes are empty or repeat the last: they never win."""
    last, stride, coarse = len(columns) - 1, np.uint64(LANES // _STEP), np.uint64(LEVELS - _STEP)
    for lane in range(0, len(columns), 4):
        a, b = ranks[columns[lane]], ranks[columns[min(lane + 1, last)]]
        c, d = ranks[columns[min(lane + 2, last)]], ranks[columns[min(lane + 3, last)]]
        for i in range(entries):
            person, amount = histogram.people[i], histogram.amounts[i]
            cells, at = histogram.cells, np.uint64(lane) + np.uint64(histogram.planes[i])
            first, second = a[person] & coarse, b[person] & coarse
            third, fourth = c[person] & coarse, d[person] & coarse
            cells[at + first * stride] += amount
            cells[at + second * stride + np.uint64(1)] += amount
            cells[at + third * stride + np.uint64(2)] += amount
            cells[at + fourth * stride + np.uint64(3)] += amount


@inner_kernel
def best_binned_cut(
    histogram: Histogram,
    ranks: np.ndarray,
    columns: np.ndarray,
    entries: int,
    weight: int,
    is_score: bool,
) -> tuple[float, int, int]:
    """Return the best gain, or -1, its lane, and the last rank on its left."""
    _fill(histogram, ranks, columns, entries)
    cells, left, planes = histogram.cells, histogram.left, len(histogram.shares)
    best, cut = floats(-1), load(histogram.cuts, 0)
    first = second = floats(0)
    share = histogram.shares[1]
    for row in range(BINS):
        at = row * LANES
        first += floats(load(cells, at))
        second += floats(load(cells, at + BINS * LANES))
        left_weight = first if is_score else first + second
        for plane in range(2, planes):
            added = floats(load(cells, at + plane * BINS * LANES))
            store(left, (plane, 0), load(left, (plane, 0)) + added)
            left_weight += load(left, (plane, 0))
        # The classes' departures from their shares sum to zero, which gives the first one's.
        departure = second - left_weight * share
        square, others = departure * departure, departure
        for plane in range(2, planes):
            departure = load(left, (plane, 0)) - left_weight * histogram.shares[plane]
            square, others = square + departure * departure, others + departure
        sides = left_weight * (floats(weight) - left_weight)
        gain = (square + others * others) / sides
        better = (gain > best) & (sides > 0)
        best, cut = where(better, gain, best), where(better, (row + 1) * _STEP - 1, cut)
    for at in range(0, len(cells), LANES):
        store(cells, at, 0)
    for plane in range(2, planes):
        store(left, (plane, 0), 0)
    store(histogram.cuts, 0, cut)
    top = greatest(best)
    lane = lowest_bit(bits(best >= top))
    return top, lane, histogram.cuts[lane]
