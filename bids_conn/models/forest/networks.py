"""Sorting networks: fixed lists of comparisons, which sort every SIMD lane at once.

Items are sorted in blocks of four, and the network then merges two blocks where it would compare
two items. A merge stays in registers, which halves the writes to memory.
"""

from functools import cache
from typing import Any, NamedTuple

import numpy as np

from bids_conn.kernels.jit import inner_kernel
from bids_conn.kernels.vectors import larger, load, smaller, store

BLOCK = 4
_LAST_KEY = 2**31 - 1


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
