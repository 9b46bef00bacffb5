"""Tune and fit logistic regressions, with one decomposition for all label vectors of a fold."""

from typing import NamedTuple

import numpy as np

from bids_conn.models.base import (
    Batch,
    Data,
    Method,
    Outcome,
    Probabilities,
    Solver,
    batch_of_everyone,
)
from bids_conn.models.common.linear import (
    Components,
    column_weights,
    haufe_contrast,
    principal_components,
    reciprocal,
    training_spread,
)
from bids_conn.models.common.logistic_solver import (
    FINAL_TOLERANCE,
    TUNING_TOLERANCE,
    Basis,
    solve_logistic,
    with_intercept,
)

#: Candidates for scikit-learn's C on standardised edges, times the number of edges that vary.
COSTS = np.array([0.01, 0.1, 0.3, 1.0, 3.0, 10.0, 30.0, 100.0, 1000.0])
#: Held-out log-odds that vary by less than this differ only by the rounding of single precision.
_LEAST_VARIANCE = 1e-12
#: Scores that told nothing apart give probabilities of about a half, in their own order.
_LEAST_SEPARATION = 1e-3


class Logistic(Probabilities, Method):
    """Class-balanced L2 logistic regression on standardised edges, with a free intercept.

    The penalty is the one whose held-out scores in the inner folds have the largest d′. The score
    is the log-odds, centred midway between those scores' class means and divided by their spread.
    An edge's score is its absolute Haufe pattern.

    Parameters
    ----------
    random_state : int, RandomState or None
        Draws the inner folds in :meth:`fit`.

    Attributes
    ----------
    coef_ : (edges,) array
        The score per unit of each edge, as given.
    intercept_ : float
    cost_ : float
        The chosen C, for standardised edges.
    separation_ : float
        The d′ of the inner folds. If the scores of both classes are normal, the score times this
        is the log-odds, which :meth:`predict_proba` uses.
    """

    batch_size = 100
    needs_fixed_folds = True

    def __init__(self, random_state: int | np.random.RandomState | None = None) -> None:
        self.random_state = random_state

    def bind(self, data: Data) -> Solver:
        """Return a solver for one outer fold, which it decomposes at its first batch.

        Parameters
        ----------
        data : Data
            The (participants, edges) matrix.
        """
        fold: _Fold | None = None

        def solve(batch: Batch) -> Outcome:
            nonlocal fold
            if fold is None:
                fold = _prepare(data.values, batch.train[0, 0], batch.inner[0, 0])
            return _evaluate(fold, data.values, batch.labels)

        return solve

    def _fit(
        self, values: np.ndarray, labels: np.ndarray, families: np.ndarray, rng: np.random.Generator
    ) -> None:
        batch = batch_of_everyone(labels, families, rng)
        fold = _prepare(values, batch.train[0, 0], batch.inner[0, 0])
        (solution,), (cost,), (separation,) = _tune_and_fit(fold, batch.labels)
        basis = fold.basis
        components = Components(basis.train[:, 1:], basis.others[:, 1:], basis.energy[1:])
        scale = fold.precision / np.sqrt(fold.varying)
        self.coef_ = scale * column_weights(values * scale, components, solution[1:])
        self.intercept_ = float(solution[0] - values.mean(axis=0) @ self.coef_)
        self.cost_ = float(cost / fold.varying)
        self.separation_ = max(float(separation), _LEAST_SEPARATION)

    def _probability(self, scores: np.ndarray) -> np.ndarray:
        # The score of a model of format version 1 is a log-odds already.
        return super()._probability(scores * getattr(self, "separation_", 1.0))

    def _score(self, values: np.ndarray) -> np.ndarray:
        return values @ self.coef_ + self.intercept_


class _Fold(NamedTuple):
    """All that labels do not change about one outer fold with m training participants."""

    #: (n,) bool.
    train: np.ndarray
    #: (edges,): 1 / standard deviation in the training set, or 0 for a constant edge.
    precision: np.ndarray
    #: How many edges are not constant, and at least 1.
    varying: int
    basis: Basis
    #: For each inner fold, who of the m it holds out, and the basis of the rest.
    inner: list[tuple[np.ndarray, Basis]]


def _prepare(values: np.ndarray, train: np.ndarray, inner: np.ndarray) -> _Fold:
    known = values[train].astype(np.float64, copy=False)
    precision = reciprocal(training_spread(known))
    varying = max(int(np.count_nonzero(precision)), 1)
    scale = precision / np.sqrt(varying)
    known *= scale
    outer = principal_components(known, values[~train] * scale)
    splits = [inner[train] == fold for fold in np.unique(inner[train])]
    # Tuning only compares losses, so single precision is enough: half the time and memory.
    bases = [
        (out, with_intercept(principal_components(outer.train[~out], outer.train[out]), np.float32))
        for out in splits
        if not out.all()
    ]
    return _Fold(train, precision, varying, with_intercept(outer, np.float64), bases)


def _evaluate(fold: _Fold, values: np.ndarray, labels: np.ndarray) -> Outcome:
    known = labels[:, fold.train]
    solution = _tune_and_fit(fold, known)[0]
    scores, contrast = np.zeros(labels.shape), np.zeros(labels.shape)
    scores[:, ~fold.train] = solution @ fold.basis.others.T
    contrast[:, fold.train] = haufe_contrast(solution[:, 1:] @ fold.basis.train[:, 1:].T, known)
    return Outcome(scores[:, None], np.abs(contrast @ values) * fold.precision, {})


def _tune_and_fit(fold: _Fold, labels: np.ndarray) -> tuple[np.ndarray, ...]:
    """Return the (L, k) solutions, and the (L,) chosen costs and their d′, for (L, m) labels.

    Log-loss would choose the heaviest penalty wherever a class is small, since a few confident
    misses outweigh all else. d′ ignores the scores' size and offset, which are set afterwards.
    """
    midway, gap, spread = _separation(_inner_scores(fold, labels), labels)
    d_prime = gap * reciprocal(spread)
    chosen = np.arange(len(labels)), d_prime.argmax(axis=1)
    costs = COSTS[chosen[1]]
    solution = solve_logistic(fold.basis, labels, costs, FINAL_TOLERANCE)
    solution[:, 0] -= midway[chosen]
    return (
        solution / np.where(spread[chosen] > 0, spread[chosen], 1)[:, None],
        costs,
        d_prime[chosen],
    )


def _inner_scores(fold: _Fold, labels: np.ndarray) -> np.ndarray:
    """Return (L, costs, m) held-out log-odds; NaN where an inner training set lacks a class."""
    scores = np.full((len(labels), len(COSTS), labels.shape[1]), np.nan)
    for out, basis in fold.inner:
        rows = np.flatnonzero(np.ptp(labels[:, ~out], axis=1))
        known = labels[rows][:, ~out]
        solution = previous = np.zeros((len(rows), len(basis.energy)))
        for index, cost in enumerate(COSTS):
            # Solutions move about evenly along the path, so the last move is repeated.
            costs, start = np.full(len(rows), cost), 2 * solution - previous
            previous = solution
            solution = solve_logistic(basis, known, costs, TUNING_TOLERANCE, start)
            scores[rows[:, None], index, np.flatnonzero(out)] = solution @ basis.others.T
    return scores


def _separation(scores: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, ...]:
    """Return the midpoint of the classes' means, their gap, and the spread about them.

    Each is (L, costs), and 0 where a class has no score.
    """
    members = (labels[:, None] == np.arange(2)[:, None]) & ~np.isnan(scores[:, :1])
    sizes = members.sum(axis=2, keepdims=True)
    shares = (members * reciprocal(sizes) * sizes.all(axis=1, keepdims=True)).swapaxes(1, 2)
    known = np.nan_to_num(scores)
    means = known @ shares
    variance = (known**2 @ shares - means**2).mean(axis=2)
    spread = np.sqrt(np.where(variance > _LEAST_VARIANCE, variance, 0))
    return means.mean(axis=2), means[..., 1] - means[..., 0], spread
