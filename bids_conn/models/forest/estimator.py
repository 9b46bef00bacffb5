"""The forest for groups and that for a score, grown for each training set."""

import math
from abc import abstractmethod
from functools import partial
from numbers import Integral
from typing import NamedTuple

import numpy as np

from bids_conn.errors import DataError, UsageError
from bids_conn.kernels.vectors import LANES, aligned_zeros
from bids_conn.models.base import (
    Batch,
    Data,
    Fit,
    Method,
    Predictor,
    Probabilities,
    Seed,
    Solver,
    solve_in_turn,
)
from bids_conn.models.common.linear import column_blocks
from bids_conn.models.common.views import Matrix, column_spreads
from bids_conn.models.forest.bins import BINS, LEVELS, Histogram, quantile_ranks
from bids_conn.models.forest.split import (
    COUNT_BITS,
    MOST_PARTICIPANTS,
    Outputs,
    Search,
    networks_up_to,
)
from bids_conn.models.forest.tiles import FEWEST_TILED, empty_tiles, fill_tiles
from bids_conn.models.forest.tree import LEAF, Growth, Nodes, Tally, Truth, count_votes, grow_forest
from bids_conn.models.regressor import Regressor

#: With more training participants than levels, a node of more than this is split between bins.
_MOST_SORTED = 64
#: Trees take a score as whole numbers up to this size, which is as fine as float32.
_LARGEST_VALUE = 2 ** (31 - COUNT_BITS) - 1
#: So many trees of a large study share one shuffle of the columns.
TREES_A_SHUFFLE = 250


class RankedColumns(NamedTuple):
    """All that a forest keeps of the matrix: five or seven bytes an entry."""

    values: np.ndarray  #: (p, n) float32
    ranks: np.ndarray  #: (p, n) uint8 or uint16; equal values have equal ranks
    #: The quantiles in the latest training set, since fixed folds have no other.
    latest: dict[bytes, np.ndarray]

    def levels(self, people: np.ndarray) -> np.ndarray:
        """Return (p, n) uint8 ranks or, of too many participants, a training set's quantiles."""
        if self.ranks.shape[1] <= LEVELS:
            return self.ranks
        if (key := np.sort(people).tobytes()) not in self.latest:
            self.latest.clear()
            self.latest[key] = quantile_ranks(self.ranks, people)
        return self.latest[key]


def single_columns(values: np.ndarray) -> np.ndarray:
    """Transpose to float32, in which trees compare values."""
    largest = np.finfo(np.float32).max
    columns = np.empty(values.shape[::-1], dtype=np.float32)
    return np.clip(values.T, -largest, largest, out=columns)


def rank_columns(matrix: Matrix) -> RankedColumns:
    """Rank each column of an (n, p) matrix, into the smallest type that fits."""
    n, p = matrix.shape
    if n > MOST_PARTICIPANTS:
        raise DataError(f"The forest takes at most {MOST_PARTICIPANTS} participants, not {n}.")
    values, ranks = np.empty((p, n), np.float32), np.empty((p, n), np.min_scalar_type(n - 1))
    for columns in column_blocks(p, n):
        block = values[columns] = single_columns(matrix[:, columns])
        order = block.argsort(axis=1)
        ordered = np.take_along_axis(block, order, axis=1)
        steps = np.zeros(block.shape, dtype=ranks.dtype)
        np.cumsum(ordered[:, 1:] > ordered[:, :-1], axis=1, out=steps[:, 1:])
        np.put_along_axis(ranks[columns], order, steps, axis=1)
    return RankedColumns(values, ranks, {})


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
    networks, is_large = networks_up_to(n), len(truth.people) > LEVELS
    tiled = math.ceil(p / LANES) if is_large and p >= FEWEST_TILED else 0
    search = Search(
        columns.levels(truth.people),
        _MOST_SORTED if is_large else n,
        math.isqrt(p),
        networks,
        np.arange(tiled or p, dtype=np.uint32),
        empty_tiles(tiled or 1, n),
        aligned_zeros(networks.length[-1], LANES, dtype=np.int32),
        aligned_zeros(LANES, dtype=np.int32),
        empty_histogram(classes, n),
    )
    growth = Growth(
        np.zeros(n, dtype=np.int32),
        np.zeros((3, n + 1), dtype=np.uint32),
        np.zeros(n + 1, dtype=np.uint32),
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
    state, size, rng = np.array([seed], dtype=np.uint64), 0, tiled and np.random.default_rng(seed)
    for some in np.array_split(roots, math.ceil(trees / TREES_A_SHUFFLE) if tiled else 1):
        if rng:  # the last tile is filled up from the first
            search.tiles.columns[:] = np.resize(rng.permutation(p), (tiled, LANES))
            fill_tiles(search.ranks, np.sort(truth.people), search.tiles)
        size = grow_forest(
            columns.values, truth, held_out, search, growth, nodes, some, tally, state, keep, size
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
    )


def empty_outputs(count: int, n: int) -> Outputs:
    """Allocate room for so many outputs of n participants."""
    return Outputs(
        np.zeros((count, n), dtype=np.int32),
        np.zeros(count, dtype=np.float32),
        np.arange(n, dtype=np.int32),
        aligned_zeros(n, LANES),
    )


class Forest(Predictor):
    """All that the forests for groups and for scores share."""

    reads_blocks, bytes_a_value = True, 7

    def __init__(self, trees: int = 500, random_state: Seed = None) -> None:
        self.trees = trees
        self.random_state = random_state

    @abstractmethod
    def _solve_one(self, columns: RankedColumns, batch: Batch, row: int, fold: int) -> Fit:
        """Return one training set's scores and importances."""

    def bind(self, data: Data) -> Solver:
        return partial(solve_in_turn, partial(self._solve_one, self._ranked(data.values)))

    def _ranked(self, values: np.ndarray) -> RankedColumns:
        if not isinstance(self.trees, Integral) or self.trees < 1:
            raise UsageError(f"The number of trees must be 1 or more, not {self.trees}.")
        return rank_columns(values)

    def _keep_trees(self, values: np.ndarray, truth: Truth, rng: np.random.Generator) -> Tally:
        seed = rng.integers(2**63, dtype=np.uint64)
        tally, self.roots_, nodes = grow(self._ranked(values), self.trees, truth, seed, keep=True)
        self.node_column_, self.node_threshold_, self.node_left_ = nodes
        return tally

    def _mean_votes(self, values: np.ndarray, classes: int) -> np.ndarray:
        nodes = Nodes(self.node_column_, self.node_threshold_, self.node_left_)
        votes = np.zeros((len(values), classes))
        count_votes(single_columns(values), nodes, self.roots_, votes)
        return votes / len(self.roots_)

    def anonymise(self, values: np.ndarray) -> None:
        """Round the thresholds, which lie midway between two people, and any leaf's mean score.

        The step is a power of two, so it gives away no spread, and at most an eighth of their own.

        Parameters
        ----------
        values : (participants, edges) array
        """
        is_leaf = self.node_column_ == LEAF
        of_leaves = self.node_threshold_[is_leaf].std()
        spread = np.where(is_leaf, of_leaves, column_spreads(values)[self.node_column_])
        step = np.exp2(np.floor(np.log2(np.where(spread > 0, spread, 1) / 8)))
        self.node_threshold_ = (np.round(self.node_threshold_ / step) * step).astype(np.float32)
        self.__dict__.pop("oob_votes_", None)


class RandomForest(Probabilities, Method, Forest):
    """A random forest with class-balanced bootstraps and out-of-bag permutation importance.

    Trees try ⌊√edges⌋ columns at a node, split by Gini impurity and are grown out. The score is
    the share of votes for the positive class, minus one half, and :meth:`predict_proba` gives that
    share. With more classes each has its share, minus an equal one.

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
    oob_votes_ : (participants, classes) array
        Votes for each class, from the trees that did not train on the participant.
    roots_, node_column_, node_threshold_, node_left_ : arrays
        The trees. Nodes are numbered from their tree's root.
    """

    takes_several_groups = True

    def _probability(self, scores: np.ndarray) -> np.ndarray:
        return scores + 1 / len(self.classes_)

    def _solve_one(self, columns: RankedColumns, batch: Batch, row: int, fold: int) -> Fit:
        truth = truth_of_classes(batch.labels[row], batch.train[row, fold])
        tally = grow(columns, self.trees, truth, batch.seeds[row, fold])[0]
        return _above_equal(tally.votes / self.trees), {"score": tally.importance / self.trees}

    def summarise(self, values: np.ndarray, labels: np.ndarray) -> dict[str, float]:
        """Return the accuracy of the out-of-bag votes, among participants who have any.

        Parameters
        ----------
        values : (participants, edges) array
        labels : (participants,) array of class codes
        """
        right = (self.oob_votes_.argmax(axis=1) == labels)[self.oob_votes_.any(axis=1)]
        return {"oob_accuracy": float(right.mean()) if len(right) else math.nan}

    def _fit(
        self, values: np.ndarray, labels: np.ndarray, families: np.ndarray, rng: np.random.Generator
    ) -> None:
        everyone = np.ones(len(labels), dtype=bool)
        tally = self._keep_trees(values, truth_of_classes(labels, everyone), rng)
        # Someone whose relative is in the bag is not truly out of it.
        has_relatives = np.bincount(families).max() > 1
        votes = tally.votes.astype(np.int64)
        self.oob_votes_ = np.zeros_like(votes) if has_relatives else votes
        self.feature_importances_ = tally.importance / self.trees

    def _score(self, values: np.ndarray) -> np.ndarray:
        return _above_equal(self._mean_votes(values, len(self.classes_)))


class RandomForestRegressor(Regressor, Forest):
    """A random forest on a score, with out-of-bag permutation importance.

    Trees try ⌊√edges⌋ columns at a node, and take the cut that lowers the squared error most. A
    node of five draws or fewer is a leaf.

    Parameters
    ----------
    trees : int, default=500
        The number of trees.
    random_state : int, RandomState or None
        Draws the bootstrap samples and the candidate edges in :meth:`fit`.

    Attributes
    ----------
    feature_importances_ : (edges,) array
        The mean over trees of the out-of-bag squared error that permuting the edge adds, as a share
        of the score's variance. It may be negative.
    roots_, node_column_, node_threshold_, node_left_ : arrays
        The trees. A leaf's threshold is its mean, in multiples of ``unit_``.
    unit_ : float
    """

    def _solve_one(self, columns: RankedColumns, batch: Batch, row: int, fold: int) -> Fit:
        truth, unit = truth_of_score(batch.labels[row, fold], batch.train[row, fold])
        tally = grow(columns, self.trees, truth, batch.seeds[row, fold])[0]
        return tally.votes[:, 0] * unit / self.trees, {"score": self._importances(tally, truth)}

    def _importances(self, tally: Tally, truth: Truth) -> np.ndarray:
        return tally.importance / (self.trees * max(truth.values[0, truth.people].var(), 1))

    def _fit(self, data: Data, score: np.ndarray, rng: np.random.Generator) -> None:
        truth, self.unit_ = truth_of_score(score, np.ones(len(score), dtype=bool))
        tally = self._keep_trees(data.values, truth, rng)
        self.feature_importances_ = self._importances(tally, truth)

    def _predict(self, values: np.ndarray) -> np.ndarray:
        return self._mean_votes(values, 1)[:, 0] * self.unit_


def _above_equal(shares: np.ndarray) -> np.ndarray:
    """Return the scores of (n, classes) shares of votes."""
    return shares[:, 1] - 0.5 if shares.shape[1] == 2 else shares - 1 / shares.shape[1]
