"""Find a large node's best split among the quantiles of each column, without sorting.

Each candidate column has a SIMD lane in a histogram of the node. That has a plane of ``BINS`` rows
for each class, or two for a score: the draws in each bin, and their sum about the node's mean. One
pass down the rows then gives the gain of every cut, as in :mod:`.split`.
"""

from typing import Any, NamedTuple

import numpy as np

from bids_conn.kernels.jit import inner_kernel, kernel
from bids_conn.kernels.vectors import (
    LANES,
    bits,
    count_bytes,
    filled,
    floats,
    greatest,
    integers,
    load,
    mask_of,
    store,
    where,
)

#: A column's values are told apart in so many quantiles, and a large node's in fewer bins.
LEVELS, _STEP_BITS = 256, 3
_STEP, BINS = 1 << _STEP_BITS, LEVELS >> _STEP_BITS
#: Four bins are counted in the bytes of one int32.
_IN_EACH_BYTE, _FOUR_BINS, _FULL_BYTE = 0x01010101, 0x03020100, 255


class Histogram(NamedTuple):
    """The buffers of a node's histogram."""

    cells: np.ndarray  #: (planes × BINS × LANES,) int32, zero between searches
    #: For each entry of the node: whose it is, where its plane starts, and what it adds.
    #: The draws come first, and are counted fastest if they are class by class. Any score follows.
    people: np.ndarray
    planes: np.ndarray
    amounts: np.ndarray
    shares: np.ndarray  #: (planes,) float32 each class's share of the node; 0 for a score
    left: np.ndarray  #: (planes, LANES) float32, zero between searches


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
def _add_counters(cells: np.ndarray, at: int, counters: Any) -> None:
    for byte in range(4):
        cell = at + byte * LANES
        store(cells, cell, load(cells, cell) + (counters >> 8 * byte & _FULL_BYTE))


@inner_kernel
def _count_draws(histogram: Histogram, tile: np.ndarray, start: int, stop: int) -> None:
    """Add entries of one plane that fit in a byte. The registers hold half the bins at a time."""
    for half in range(0, BINS, BINS // 2):
        a = b = c = d = filled(np.int32(0))
        first, further = _FOUR_BINS + half * _IN_EACH_BYTE, 4 * _IN_EACH_BYTE
        for i in range(np.uint64(start), np.uint64(stop)):
            person, amounts = histogram.people[i], histogram.amounts[i] * _IN_EACH_BYTE
            bins = (integers(load(tile, (person, 0))) >> _STEP_BITS) * _IN_EACH_BYTE
            a = count_bytes(a, bins, first, amounts)
            b = count_bytes(b, bins, first + further, amounts)
            c = count_bytes(c, bins, first + 2 * further, amounts)
            d = count_bytes(d, bins, first + 3 * further, amounts)
        for quarter, counters in enumerate((a, b, c, d)):
            at = histogram.planes[start] + (half + 4 * quarter) * LANES
            _add_counters(histogram.cells, np.int64(at), counters)


@inner_kernel
def fill_histogram(histogram: Histogram, tile: np.ndarray, size: int, entries: int) -> None:
    """Fill a lane for each column of a tile."""
    start, weight = np.int64(0), 0
    for i in range(size):
        weight += histogram.amounts[i]
        if weight > _FULL_BYTE or histogram.planes[i] != histogram.planes[start]:
            _count_draws(histogram, tile, start, i)
            start, weight = np.int64(i), histogram.amounts[i]
    _count_draws(histogram, tile, start, size)
    for i in range(size, entries):
        ranks, amount = tile[histogram.people[i]], histogram.amounts[i]
        for lane in range(LANES):
            histogram.cells[np.uint64((BINS + (ranks[lane] >> _STEP_BITS)) * LANES + lane)] += (
                amount
            )


@inner_kernel
def best_binned_cut(
    histogram: Histogram, lanes: int, weight: int, is_score: bool, cuts: np.ndarray
) -> tuple[float, int]:
    """Return the best gain in some lanes, or -1, and those that have it. Empty the histogram.

    ``cuts`` gets each lane's last rank on the left.
    """
    cells, left, planes = histogram.cells, histogram.left, len(histogram.shares)
    best, cut = floats(-1), load(cuts, 0)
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
    store(cuts, 0, cut)
    best = where(mask_of(lanes), best, floats(-1))
    top = greatest(best)
    return top, bits(best >= top)
