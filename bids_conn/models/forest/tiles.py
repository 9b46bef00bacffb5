"""A node's candidate columns, 16 at a time and side by side, so that each has a SIMD lane.

Gathering 16 columns' values one by one is most of a large forest's time. So a large study's columns
are shuffled and laid out in tiles beforehand, and a node draws whole tiles. Its candidates are
still a uniform sample. Only which columns meet is shared between trees, until the next shuffle.
"""

from typing import NamedTuple

import numpy as np

from bids_conn.kernels.jit import inner_kernel, kernel
from bids_conn.kernels.vectors import LANES, aligned_zeros, lowest_bit

#: With fewer columns, a tile would be too large a part of them.
FEWEST_TILED = 1024
_EVERY_LANE = (1 << LANES) - 1


class Tiles(NamedTuple):
    """Ranks in groups of ``LANES`` columns. Without shuffling there is one, which nodes fill."""

    ranks: np.ndarray  #: (tiles, n, LANES) uint8
    columns: np.ndarray  #: (tiles, LANES) uint32


def empty_tiles(count: int, n: int) -> Tiles:
    """Allocate so many tiles for n participants."""
    ranks = aligned_zeros(count, n, LANES, dtype=np.uint8)
    return Tiles(ranks, np.zeros((count, LANES), dtype=np.uint32))


@inner_kernel
def fill_tile(ranks: np.ndarray, columns: np.ndarray, people: np.ndarray, tile: np.ndarray) -> None:
    """Put some people's ranks in ``LANES`` columns side by side."""
    for lane in range(0, LANES, 4):
        a, b = ranks[columns[lane]], ranks[columns[lane + 1]]
        c, d = ranks[columns[lane + 2]], ranks[columns[lane + 3]]
        for person in people:
            four = tile[person, np.uint64(lane) :]
            four[0], four[1], four[2], four[3] = a[person], b[person], c[person], d[person]


@kernel
def fill_tiles(ranks: np.ndarray, people: np.ndarray, tiles: Tiles) -> None:
    """Lay out the columns that the tiles name."""
    for tile in range(len(tiles.columns)):
        fill_tile(ranks, tiles.columns[tile], people, tiles.ranks[tile])


@inner_kernel
def lanes_from(first: int, count: int) -> int:
    """Return the bits of so many lanes, going round from the first."""
    lanes = ((1 << count) - 1) << first
    return (lanes | lanes >> LANES) & _EVERY_LANE


@inner_kernel
def next_lane(lanes: int, first: int) -> int:
    """Return the lane whose bit comes soonest, going round from the first."""
    return (first + lowest_bit((lanes | lanes << LANES) >> first)) % LANES
