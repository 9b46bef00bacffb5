"""The forest as a method: rank the columns once, then grow a forest for each training set."""

import math
from functools import partial
from numbers import Integral
from typing import NamedTuple

import numpy as np

from bids_conn.errors import DataError, UsageError
from bids_conn.kernels.vectors import LANES, aligned_zeros
from bids_conn.models.base import Batch, Data, Method, Outcome, Probabilities, Solver
from bids_conn.models.forest.networks import networks_up_to
from bids_conn.models.forest.split import MOST_PARTICIPANTS, Search
from bids_conn.models.forest.tree import Growth, Nodes, Tally, count_votes, grow_forest

#: Columns are ranked in blocks of about this many entries, to bound memory.
_BLOCK_ENTRIES = 2**17


class RankedColumns(NamedTuple):
    """All that a forest keeps of the matrix: five or six bytes an entry."""

    values: np.ndarray  #: (p, n) float32
    ranks: np.ndarray  #: (p, n) uint8 or uint16; equal values have equal ranks


class RandomForest(Probabilities, Method):
    """A random forest with class-balanced bootstraps and out-of-bag permutation importance.

    Trees try ⌊√edges⌋ columns at a node, split by Gini impurity and are grown out. The score is
    the share of votes for the positive class, minus one half, and :meth:`predict_proba` gives that
    share.

    Parameters
    ----------
    trees : int, default=500
        The number of trees.
    random_state : int, RandomState or None
        Draws the bootstrap samples and the candidate edges in :meth:`fit`.

    Attributes
    ----------
    feature_importances_ : (edges,) array
        The mean over trees of the balanced out-of-bag accuracy that is lost when the edge is
        permuted. It is not scaled, and may be negative.
    oob_votes_ : (participants, 2) array
        Votes for each class, from the trees that did not train on the participant.
    roots_, node_column_, node_threshold_, node_left_ : arrays
        The trees. Nodes are numbered from their tree's root.
    """

    batch_size = 10

    def __init__(
        self, trees: int = 500, random_state: int | np.random.RandomState | None = None
    ) -> None:
        self.trees = trees
        self.random_state = random_state

    @property
    def effort(self) -> float:
        return self.trees / 500

    def _probability(self, scores: np.ndarray) -> np.ndarray:
        return scores + 0.5

    def bind(self, data: Data) -> Solver:
        self._check_parameters()
        return partial(_solve_batch, rank_columns(data.values), self.trees)

    def summarise(self, values: np.ndarray, labels: np.ndarray) -> dict[str, float]:
        """Return the accuracy of the out-of-bag votes, among participants who have any.

        Parameters
        ----------
        values : (participants, edges) array
        labels : (participants,) array of 0 and 1
        """
        right = (self.oob_votes_.argmax(axis=1) == labels)[self.oob_votes_.any(axis=1)]
        return {"oob_accuracy": float(right.mean()) if len(right) else math.nan}

    def _check_parameters(self) -> None:
        if not isinstance(self.trees, Integral) or self.trees < 1:
            raise UsageError(f"The number of trees must be 1 or more, not {self.trees}.")

    def _fit(
        self, values: np.ndarray, labels: np.ndarray, families: np.ndarray, rng: np.random.Generator
    ) -> None:
        self._check_parameters()
        everyone, seed = np.ones(len(labels), dtype=bool), rng.integers(2**63, dtype=np.uint64)
        tally, self.roots_, nodes = _forest(
            rank_columns(values), self.trees, labels, everyone, seed, keep=True
        )
        self.node_column_, self.node_threshold_, self.node_left_ = nodes
        # Someone whose relative is in the bag is not truly out of it.
        has_relatives = np.bincount(families).max() > 1
        self.oob_votes_ = np.zeros_like(tally.votes) if has_relatives else tally.votes
        self.feature_importances_ = tally.importance / self.trees

    def anonymise(self, values: np.ndarray) -> None:
        """Drop each person's votes, and round the thresholds, which lie midway between two people.

        The step is a power of two, so it gives away no spread, and at most an eighth of the edge's.

        Parameters
        ----------
        values : (participants, edges) array
        """
        del self.oob_votes_
        spread = values.std(axis=0)[np.maximum(self.node_column_, 0)]
        step = np.exp2(np.floor(np.log2(np.where(spread > 0, spread, 1) / 8)))
        self.node_threshold_ = (np.round(self.node_threshold_ / step) * step).astype(np.float32)

    def _score(self, values: np.ndarray) -> np.ndarray:
        nodes = Nodes(self.node_column_, self.node_threshold_, self.node_left_)
        votes = np.zeros(len(values))
        count_votes(_single_columns(values), nodes, self.roots_, votes)
        return votes / len(self.roots_) - 0.5


def _single_columns(values: np.ndarray) -> np.ndarray:
    """Transpose to float32, in which trees compare values."""
    largest = np.finfo(np.float32).max
    columns = np.empty(values.shape[::-1], dtype=np.float32)
    return np.clip(values.T, -largest, largest, out=columns)


def rank_columns(matrix: np.ndarray) -> RankedColumns:
    """Rank each column of an (n, p) matrix, into the smallest type that fits."""
    n, p = matrix.shape
    if n > MOST_PARTICIPANTS:
        raise DataError(f"The forest takes at most {MOST_PARTICIPANTS} participants, not {n}.")
    values = _single_columns(matrix)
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


def _solve_batch(columns: RankedColumns, trees: int, batch: Batch) -> Outcome:
    scores = np.empty(batch.train.shape)
    importance = np.zeros((len(batch.labels), len(columns.values)))
    for fit in np.ndindex(batch.seeds.shape):
        tally = _forest(columns, trees, batch.labels[fit[0]], batch.train[fit], batch.seeds[fit])[0]
        scores[fit] = tally.votes[:, 1] / trees - 0.5
        importance[fit[0]] += tally.importance / trees
    return Outcome(scores, importance, {})


def _forest(
    columns: RankedColumns,
    trees: int,
    labels: np.ndarray,
    train: np.ndarray,
    seed: np.uint64 | np.ndarray,
    keep: bool = False,
) -> tuple[Tally, np.ndarray, Nodes]:
    """Grow one forest. Return its sums and, if they are to be kept, its roots and nodes."""
    p, n = columns.values.shape
    networks = networks_up_to(n)
    search = Search(
        columns.ranks,
        math.isqrt(p),
        networks,
        np.arange(p, dtype=np.uint32),
        aligned_zeros(networks.length[-1], LANES, dtype=np.int32),
        aligned_zeros(LANES, dtype=np.int32),
    )
    growth = Growth(
        np.zeros(n, dtype=np.int32),
        np.zeros((3, n + 1), dtype=np.uint32),
        np.zeros((2 * n, 3, 2), dtype=np.int64),
        np.zeros(2 * n, dtype=np.int64),
        np.zeros(n, dtype=np.int8),
        np.zeros(n, dtype=np.uint32),
    )
    room = 2 * n * (trees if keep else 1)
    nodes = Nodes(*(np.empty(room, dtype=kind) for kind in (np.int32, np.float32, np.int32)))
    roots, tally = np.empty(trees, dtype=np.int64), Tally(np.zeros((n, 2), np.int64), np.zeros(p))
    negatives, positives, held_out = (
        np.flatnonzero(mask).astype(np.uint32)
        for mask in (train & (labels == 0), train & (labels == 1), ~train)
    )
    size = grow_forest(
        columns.values,
        labels.astype(np.int8),
        (negatives, positives),
        held_out,
        search,
        growth,
        nodes,
        roots,
        tally,
        np.array([seed], dtype=np.uint64),
        keep,
    )
    return tally, roots, Nodes(*(field[:size].copy() for field in nodes))
