"""Rank the columns once, then grow a forest for each training set."""

import math
from typing import NamedTuple

import numpy as np

from bids_conn.errors import DataError
from bids_conn.kernels.vectors import LANES, aligned_zeros
from bids_conn.models.forest.bins import BINS, LEVELS, Histogram, quantile_ranks
from bids_conn.models.forest.networks import networks_up_to
from bids_conn.models.forest.split import COUNT_BITS, MOST_PARTICIPANTS, Outputs, Search
from bids_conn.models.forest.tree import Growth, Nodes, Tally, Truth, grow_forest

#: With more training participants than levels, a node of more than this is split between bins.
_MOST_SORTED = 64
#: Trees take a score as whole numbers up to this size, which is as fine as float32.
_LARGEST_VALUE = 2 ** (31 - COUNT_BITS) - 1
#: Columns are ranked in blocks of about this many entries, to bound memory.
_BLOCK_ENTRIES = 2**17


class RankedColumns(NamedTuple):
    """All that a forest keeps of the matrix: five or six bytes an entry."""

    values: np.ndarray  #: (p, n) float32
    ranks: np.ndarray  #: (p, n) uint8 or uint16; equal values have equal ranks


def single_columns(values: np.ndarray) -> np.ndarray:
    """Transpose to float32, in which trees compare values."""
    largest = np.finfo(np.float32).max
    columns = np.empty(values.shape[::-1], dtype=np.float32)
    return np.clip(values.T, -largest, largest, out=columns)


def rank_columns(matrix: np.ndarray) -> RankedColumns:
    """Rank each column of an (n, p) matrix, into the smallest type that fits."""
    n, p = matrix.shape
    if n > MOST_PARTICIPANTS:
        raise DataError(f"The forest takes at most {MOST_PARTICIPANTS} participants, not {n}.")
    values = single_columns(matrix)
    ranks = np.empty((p, n), dtype=np.min_scalar_type(n - 1))
    width = _BLOCK_ENTRIES // n
    for start in range(0, p, width):
        block = values[start : start + width]
        order = block.argsort(axis=1)
        ordered = np.take_along_axis(block, order, axis=1)
        steps = np.zeros(block.shape, dtype=ranks.dtype)
        np.cumsum(ordered[:, 1:] > ordered[:, :-1], axis=1, out=steps[:, 1:])
        np.put_along_axis(ranks[start : start + width], order, steps, axis=1)
    return RankedColumns(values, ranks)


def truth_of_classes(labels: np.ndarray, train: np.ndarray) -> Truth:
    """Return what a forest learns of (n,) class codes, all of which are in the training set."""
    labels = np.where(train, labels, 0).astype(np.int8)
    sizes, people = np.bincount(labels[train]), np.flatnonzero(train).astype(np.uint32)
    indicators = labels == np.arange(len(sizes) if len(sizes) > 2 else 0)[:, None]
    people = people[np.argsort(labels[train], kind="stable")]
    return Truth(labels, people, np.cumsum([0, *sizes]), indicators.astype(np.int32))


def truth_of_score(score: np.ndarray, train: np.ndarray) -> tuple[Truth, float]:
    """Return what a forest learns of an (n,) centred score, and the unit of its whole numbers."""
    # A power of two, or a saved unit would give away the most extreme score.
    unit = math.ldexp(1, math.frexp(np.abs(score[train]).max() / _LARGEST_VALUE)[1])
    values = np.rint(np.where(train, score, 0) / unit).astype(np.int32)
    return truth_of_classes(np.zeros(len(score)), train)._replace(values=values[None]), unit


def grow(
    columns: RankedColumns, trees: int, truth: Truth, seed: np.uint64, keep: bool = False
) -> tuple[Tally, np.ndarray, Nodes]:
    """Grow one forest. Return its sums and, if they are to be kept, its roots and nodes."""
    (p, n), classes = columns.values.shape, len(truth.starts) - 1
    networks = networks_up_to(n)
    search = Search(
        columns.ranks if n <= LEVELS else quantile_ranks(columns.ranks, truth.people),
        n if len(truth.people) <= LEVELS else _MOST_SORTED,
        math.isqrt(p),
        networks,
        np.arange(p, dtype=np.uint32),
        aligned_zeros(networks.length[-1], LANES, dtype=np.int32),
        aligned_zeros(LANES, dtype=np.int32),
        empty_histogram(classes, n),
    )
    growth = Growth(
        np.zeros(n, dtype=np.int32),
        np.zeros((3, n + 1), dtype=np.uint32),
        np.zeros((2 * n, 3, 2), dtype=np.int64),
        np.zeros(2 * n, dtype=np.int64),
        np.zeros(n, dtype=np.int64),
        np.zeros(n, dtype=np.uint32),
        np.zeros(2 * n, dtype=np.int8),
        np.zeros((n, 3), dtype=np.uint32),
        np.zeros((2, classes)),
        empty_outputs(*truth.values.shape),
    )
    room = 2 * n * (trees if keep else 1)
    nodes = Nodes(*(np.empty(room, dtype=kind) for kind in (np.int32, np.float32, np.int32)))
    roots, tally = np.empty(trees, dtype=np.int64), Tally(np.zeros((n, classes)), np.zeros(p))
    held_out = np.delete(np.arange(n, dtype=np.uint32), truth.people)
    state = np.array([seed], dtype=np.uint64)
    size = grow_forest(
        columns.values, truth, held_out, search, growth, nodes, roots, tally, state, keep
    )
    return tally, roots, Nodes(*(field[:size].copy() for field in nodes))


def empty_histogram(classes: int, n: int) -> Histogram:
    """Allocate room for a node of n participants. A score has one class."""
    planes = max(classes, 2)
    return Histogram(
        aligned_zeros(planes * BINS * LANES, dtype=np.int32),
        np.zeros(2 * n, dtype=np.uint32),
        np.zeros(2 * n, dtype=np.uint32),
        np.zeros(2 * n, dtype=np.int32),
        np.zeros(planes, dtype=np.float32),
        aligned_zeros(planes, LANES),
        aligned_zeros(LANES, dtype=np.int32),
    )


def empty_outputs(count: int, n: int) -> Outputs:
    """Allocate room for so many outputs of n participants."""
    return Outputs(
        np.zeros((count, n), dtype=np.int32),
        np.zeros(count, dtype=np.float32),
        np.arange(n, dtype=np.int32),
        aligned_zeros(n, LANES),
    )
