"""Find a node's best split, for 16 candidate columns at a time.

Each candidate has a SIMD lane. A participant's key holds their rank in the high half, and their
bootstrap count, negative for class 0, in the low half. Sorting the keys puts the counts in order.
They are sorted in blocks of four, and a sorting network then merges two blocks where it would
compare two items. A merge stays in registers, which halves the writes to memory.

With W the sum of counts, D their signed sum, and w and d the same on the left of a cut, the Gini
impurity falls in proportion to (dW − Dw)² / (w(W − w)). That is W² − D² if both sides are pure.

For a score, or for the indicators of three or more classes, the low half holds the participant, by
whom their count and their value in each of these outputs are looked up. With d the left sum of an
output about the node's mean, its squared error falls in proportion to d² / (w(W − w)). Summed over
the indicators, that is Gini's gain again.
"""

from functools import cache
from typing import Any, NamedTuple

import numpy as np

from bids_conn.kernels.jit import inner_kernel
from bids_conn.kernels.vectors import (
    LANES,
    bits,
    floats,
    greatest,
    integers,
    larger,
    load,
    look_up,
    mask_of,
    prefetch,
    smaller,
    store,
    where,
)
from bids_conn.models.forest.bins import Histogram, best_binned_cut, fill_histogram
from bids_conn.models.forest.tiles import Tiles, fill_tile, lanes_from, next_lane

BLOCK = 4
_LAST_KEY = 2**31 - 1
#: A participant's number must fit in the low half of a key.
MOST_PARTICIPANTS = 2**15 - 1
#: How many entries of a column are fetched ahead. The processor foresees longer runs itself.
PREFETCHED = 256
#: The low bits of an entry that hold a bootstrap count. The rest hold an output's whole number.
COUNT_BITS = 8
#: So many rows of a tile share a line of the cache.
_ROWS_A_LINE = 4


@inner_kernel
def draw_below(state: np.ndarray, bound: int) -> np.int64:
    """Return an integer from 0 to ``bound`` − 1, and advance the (1,) uint64 state."""
    state[0] += np.uint64(0x9E3779B97F4A7C15)
    mixed = (state[0] ^ (state[0] >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    mixed = (mixed ^ (mixed >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    mixed ^= mixed >> np.uint64(31)
    # 40 random bits leave 24 for the bound.
    return np.int64(((mixed >> np.uint64(24)) * np.uint64(bound)) >> np.uint64(40))


@inner_kernel
def draw_unused(state: np.ndarray, pool: np.ndarray, used: int, size: int) -> int:
    """Draw from ``pool[used:size]``, and move the draw to position ``used``."""
    place, front = np.uint64(used + draw_below(state, size - used)), np.uint64(used)
    pool[front], pool[place] = pool[place], pool[front]
    return pool[front]


class Networks(NamedTuple):
    """A network for every number of items. Large numbers share one that is a little too long."""

    length: np.ndarray  #: (most + 1,) how many items the network sorts
    start: np.ndarray  #: (most + 1,) its first comparison
    stop: np.ndarray  #: (most + 1,) the end of its comparisons
    pairs: np.ndarray  #: (comparisons, 2) uint16 starts of blocks; the first gets the smaller items


def merge_exchange(length: int) -> np.ndarray:
    """Return the (comparisons, 2) positions of Batcher's merge exchange sort."""
    positions, top = np.arange(length), (length - 1).bit_length()
    rounds = [np.empty((0, 2), dtype=np.int64)]
    for level in reversed(range(top)):
        bit = 1 << level
        merges = [((1 << upper) - bit, bit) for upper in range(top - 1, level, -1)]
        for distance, wanted in [(bit, 0), *merges]:
            low = positions[(positions & bit == wanted) & (positions + distance < length)]
            rounds.append(np.column_stack([low, low + distance]))
    return np.concatenate(rounds).astype(np.uint16)


@cache
def networks_up_to(most: int) -> Networks:
    """Return networks for up to ``most`` items, in lengths that grow by a thirty-second."""
    blocks = [1]
    while blocks[-1] * BLOCK < most:
        blocks.append(blocks[-1] + 1 + blocks[-1] // 32)
    pairs = [merge_exchange(count) * BLOCK for count in blocks]
    lengths, bounds = np.array(blocks) * BLOCK, np.cumsum([0, *map(len, pairs)], dtype=np.uint64)
    which = np.searchsorted(lengths, np.arange(most + 1))
    return Networks(lengths[which], bounds[which], bounds[which + 1], np.concatenate(pairs))


@inner_kernel
def _ordered(a: Any, b: Any) -> tuple[Any, Any]:
    return smaller(a, b), larger(a, b)


@inner_kernel
def _load_block(keys: np.ndarray, row: int) -> tuple[Any, Any, Any, Any]:
    a, b = load(keys, (row, 0)), load(keys, (row + 1, 0))
    return a, b, load(keys, (row + 2, 0)), load(keys, (row + 3, 0))


@inner_kernel
def _store_block(keys: np.ndarray, row: int, a: Any, b: Any, c: Any, d: Any) -> None:
    store(keys, (row, 0), a)
    store(keys, (row + 1, 0), b)
    store(keys, (row + 2, 0), c)
    store(keys, (row + 3, 0), d)


@inner_kernel
def sort_lanes(keys: np.ndarray, size: int, networks: Networks) -> None:
    """Sort each lane of the first ``size`` rows of int32 keys. Some later rows are overwritten."""
    for row in range(size, networks.length[size]):
        store(keys, (row, 0), _LAST_KEY)
    for row in range(0, size, BLOCK):
        a, b, c, d = _load_block(keys, row)
        (a, b), (c, d) = _ordered(a, b), _ordered(c, d)
        (a, c), (b, d) = _ordered(a, c), _ordered(b, d)
        b, c = _ordered(b, c)
        _store_block(keys, row, a, b, c, d)
    for pair in range(networks.start[size], networks.stop[size]):
        low, high = np.int64(networks.pairs[pair, 0]), np.int64(networks.pairs[pair, 1])
        (a, b, c, d), (e, f, g, h) = _load_block(keys, low), _load_block(keys, high)
        (a, e), (b, f) = _ordered(a, e), _ordered(b, f)
        (c, g), (d, h) = _ordered(c, g), _ordered(d, h)
        (c, e), (d, f) = _ordered(c, e), _ordered(d, f)
        (b, c), (d, e), (f, g) = _ordered(b, c), _ordered(d, e), _ordered(f, g)
        _store_block(keys, low, a, b, c, d)
        _store_block(keys, high, e, f, g, h)


class Search(NamedTuple):
    """What the search for a split reads, and its buffers."""

    ranks: np.ndarray  #: (p, n) uint8; equal values have equal ranks
    most_sorted: int  #: a node of more participants is split between bins
    candidates: int  #: how many columns a node tries
    networks: Networks
    pool: np.ndarray  #: uint32 all columns, or all of several tiles, in any order
    tiles: Tiles
    keys: np.ndarray  #: (longest network, LANES) int32
    cuts: np.ndarray  #: (LANES,) int32
    histogram: Histogram


class Outputs(NamedTuple):
    """The d outputs of one tree. Two classes have none."""

    entries: np.ndarray  #: (d, n) int32: each participant's value and count
    means: np.ndarray  #: (d,) float32, in the node that is being split
    people: np.ndarray  #: (n,) int32: 0, 1, 2, ...
    squares: np.ndarray  #: (n, LANES) float32: room for the sum of d² at each cut


@inner_kernel
def _gather_keys(
    ranks: np.ndarray,
    columns: np.ndarray,
    members: np.ndarray,
    counts: np.ndarray,
    keys: np.ndarray,
) -> None:
    """Fill a lane for each column. Spare lanes are constant or repeat the last: they never win."""
    last = len(columns) - 1
    if last < LANES - 1:
        for i in range(len(members)):
            store(keys, (i, 0), 0)
    for lane in range(0, len(columns), 4):
        a, b = ranks[columns[lane]], ranks[columns[min(lane + 1, last)]]
        c, d = ranks[columns[min(lane + 2, last)]], ranks[columns[min(lane + 3, last)]]
        at = np.uint64(lane)
        for i in range(len(members)):
            person, four = members[i], keys[i, at:]
            four[0], four[1], four[2], four[3] = a[person], b[person], c[person], d[person]
    for i in range(len(members)):
        store(keys, (i, 0), load(keys, (i, 0)) << 16 | counts[members[i]] & 0xFFFF)


@inner_kernel
def _load_keys(
    tile: np.ndarray, lanes: int, members: np.ndarray, counts: np.ndarray, keys: np.ndarray
) -> None:
    """Do the same from some lanes of a tile."""
    for i in range(len(members)):
        ranks = where(mask_of(~lanes), 0, integers(load(tile, (members[i], 0))))
        store(keys, (i, 0), ranks << 16 | counts[members[i]] & 0xFFFF)


@inner_kernel
def _draw_columns(search: Search, start: int, stop: int, state: np.ndarray) -> None:
    """Draw candidates into those places of the pool."""
    for used in range(start, stop):
        drawn = draw_unused(state, search.pool, used, len(search.pool))
        for at in range(0, min(search.ranks.shape[1], PREFETCHED), 64):
            prefetch(search.ranks, (drawn, at))


@inner_kernel
def _draw_tiles(search: Search, members: np.ndarray, state: np.ndarray) -> np.int64:
    """Draw a node's tiles, if there are any, to the front of the pool. Return their first lane.

    Which lane is first decides between equal gains, and which are left out of the last tile.
    """
    if len(search.tiles.ranks) == 1:
        return np.int64(0)
    for used in range(-(-search.candidates // LANES)):
        tile = search.tiles.ranks[draw_unused(state, search.pool, used, len(search.pool))]
        if len(members) < len(tile) // _ROWS_A_LINE:
            for person in members:
                prefetch(tile, (person, 0))
        else:
            for person in range(0, len(tile), _ROWS_A_LINE):
                prefetch(tile, (person, 0))
    return draw_below(state, np.int64(LANES))


@inner_kernel
def _best_cut(
    keys: np.ndarray, size: int, weight: int, balance: int, cuts: np.ndarray
) -> tuple[float, int]:
    """Return the best gain, or -1, and its lanes. ``cuts`` gets each lane's last left position."""
    left_weight = left_balance = floats(0)
    best, cut, key = floats(-1), load(cuts, 0), load(keys, (0, 0))
    for i in range(size - 1):
        count = floats(key << 16 >> 16)
        left_balance += count
        left_weight += larger(count, count * -1)
        contrast = left_balance * weight - left_weight * balance
        gain = contrast * contrast / (left_weight * (floats(weight) - left_weight))
        following = load(keys, (i + 1, 0))
        better = (gain > best) & (following > key | 0xFFFF)
        best, cut, key = where(better, gain, best), where(better, i, cut), following
    store(cuts, 0, cut)
    top = greatest(best)
    return top, bits(best >= top)


@inner_kernel
def _best_cut_of_outputs(
    keys: np.ndarray, size: int, weight: int, outputs: Outputs, cuts: np.ndarray
) -> tuple[float, int]:
    """As :func:`_best_cut`. The last output's pass adds the others' squares, and chooses."""
    last = len(outputs.entries) - 1
    best, cut = floats(-1), load(cuts, 0)
    for output in range(last + 1):
        entries, mean = outputs.entries[output], outputs.means[output]
        left_weight = left_sum = floats(0)
        key = load(keys, (0, 0))
        for i in range(size - 1):
            entry, following = look_up(entries, key & 0xFFFF), load(keys, (i + 1, 0))
            count = floats(entry & ((1 << COUNT_BITS) - 1))
            left_weight += count
            left_sum += (floats(entry >> COUNT_BITS) - mean) * count
            square = left_sum * left_sum
            if output > 0:
                square += load(outputs.squares, (i, 0))
            if output < last:
                store(outputs.squares, (i, 0), square)
            else:
                gain = square / (left_weight * (floats(weight) - left_weight))
                better = (gain > best) & (following > key | 0xFFFF)
                best, cut = where(better, gain, best), where(better, i, cut)
            key = following
    store(cuts, 0, cut)
    top = greatest(best)
    return top, bits(best >= top)


@inner_kernel
def find_split(
    search: Search,
    members: np.ndarray,
    counts: np.ndarray,
    weight: int,
    balance: int,
    outputs: Outputs,
    state: np.ndarray,
) -> tuple[int, int]:
    """Return the best column and the last rank on the left of its cut; -1 if none can be cut.

    Of equally good columns the first drawn wins, so for two classes a perfect one ends the search.
    """
    keys, pool, size = search.keys, search.pool, len(members)
    best, column, below = np.float32(-1), -1, 0
    is_binary = len(outputs.entries) == 0
    perfect = (weight * weight - balance * balance) * (1 - 1e-6) if is_binary else np.inf
    low_halves = counts if is_binary else outputs.people
    tiles, tile, first = search.tiles, np.int64(0), _draw_tiles(search, members, state)
    for start in range(0, search.candidates, LANES):
        stop = min(start + LANES, search.candidates)
        if len(tiles.ranks) > 1:
            tile, lanes = np.int64(pool[start // LANES]), lanes_from(first, stop - start)
            _load_keys(tiles.ranks[tile], lanes, members, low_halves, keys)
        else:
            _draw_columns(search, start, stop, state)
            _gather_keys(search.ranks, pool[start:stop], members, low_halves, keys)
        sort_lanes(keys, size, search.networks)
        if is_binary:
            gain, lanes = _best_cut(keys, size, weight, balance, search.cuts)
        else:
            gain, lanes = _best_cut_of_outputs(keys, size, weight, outputs, search.cuts)
        if gain > best:
            lane = next_lane(lanes, first)
            column = tiles.columns[tile, lane] if len(tiles.ranks) > 1 else pool[start + lane]
            best, below = gain, keys[search.cuts[lane], lane] >> 16
            if gain >= perfect:
                break
    return column, below


@inner_kernel
def find_binned_split(
    search: Search,
    members: np.ndarray,
    entries: int,
    weight: int,
    is_score: bool,
    state: np.ndarray,
) -> tuple[int, int]:
    """As :func:`find_split`, among the cuts between bins, for entries that are listed."""
    tiles, histogram = search.tiles, search.histogram
    best, column, cut = np.float32(-1), -1, 0
    tile, first = np.int64(0), _draw_tiles(search, members, state)
    for start in range(0, search.candidates, LANES):
        stop = min(start + LANES, search.candidates)
        if len(tiles.ranks) > 1:
            tile = np.int64(search.pool[start // LANES])
        else:
            _draw_columns(search, start, stop, state)
            for lane in range(LANES):
                tiles.columns[0, lane] = search.pool[min(start + lane, stop - 1)]
            fill_tile(search.ranks, tiles.columns[0], members, tiles.ranks[0])
        fill_histogram(histogram, tiles.ranks[tile], len(members), entries)
        lanes = lanes_from(first, stop - start)
        gain, lanes = best_binned_cut(histogram, lanes, weight, is_score, search.cuts)
        if gain > best:
            lane = next_lane(lanes, first)
            best, column, cut = gain, tiles.columns[tile, lane], search.cuts[lane]
    return column, cut
