"""Tune and fit logistic regressions, for all the label vectors of a fold at once."""

import numpy as np

from bids_conn.models.base import (
    Batch,
    Data,
    Method,
    Outcome,
    Probabilities,
    Seed,
    Solver,
    batch_of_everyone,
)
from bids_conn.models.common.linear import haufe_contrast, reciprocal
from bids_conn.models.common.logistic_solver import (
    FINAL_TOLERANCE,
    TUNING_TOLERANCE,
    solve_logistic,
)
from bids_conn.models.common.standardised import ActivationPatterns
from bids_conn.models.common.views import column_means
from bids_conn.models.logistic.folds import Fold, prepare_fold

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
    An edge's score is its absolute Haufe pattern. Of several classes, each is fitted against the
    rest, and the attributes have a last axis of classes.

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
    takes_several_groups = True
    reads_blocks, bytes_a_value = True, 0

    def __init__(self, random_state: Seed = None) -> None:
        self.random_state = random_state

    def bind(self, data: Data) -> Solver:
        """Return a solver for one outer fold, which it prepares at its first batch.

        Parameters
        ----------
        data : Data
            The (participants, edges) matrix.
        """
        prepared: tuple[Fold, ActivationPatterns] | None = None

        def solve(batch: Batch) -> Outcome:
            nonlocal prepared
            if prepared is None:
                fold = prepare_fold(data, batch.train[0, 0], batch.inner[0, 0])
                prepared = fold, ActivationPatterns(data, fold.train, fold.spread)
            return _evaluate(*prepared, batch.labels)

        return solve

    def _fit(
        self,
        values: np.ndarray,
        labels: np.ndarray,
        families: np.ndarray,
        rng: np.random.Generator,
        removed: np.ndarray | None = None,
    ) -> None:
        data, batch = Data(values, removed=removed), batch_of_everyone(labels, families, rng)
        fold = prepare_fold(data, batch.train[0, 0], batch.inner[0, 0])
        solutions, costs, separations = _tune_and_fit(fold, batch.labels)
        solution, cost = (rows if len(rows) > 1 else rows[0] for rows in (solutions, costs))
        self.coef_ = fold.weights(values, solution)
        self.intercept_ = solution[..., 0] - column_means(values) @ self.coef_
        self.cost_ = cost / fold.varying
        self.separation_ = max(float(separations.mean()), _LEAST_SEPARATION)

    def _probability(self, scores: np.ndarray) -> np.ndarray:
        # The score of a model of format version 1 is a log-odds already.
        return super()._probability(scores * getattr(self, "separation_", 1.0))

    def _score(self, values: np.ndarray) -> np.ndarray:
        return values @ self.coef_ + self.intercept_


def _binary_labels(labels: np.ndarray) -> np.ndarray:
    """Return (L × problems, m) labels of 0 and 1: the two classes, or each against the rest."""
    classes = np.arange(labels.max() + 1)[:, None] if labels.max() > 1 else 1
    return (labels[:, None] == classes).astype(np.int8).reshape(-1, labels.shape[1])


def _evaluate(fold: Fold, patterns_of: ActivationPatterns, labels: np.ndarray) -> Outcome:
    known = labels[:, fold.train]
    solution = _tune_and_fit(fold, known)[0]
    scores: np.ndarray = np.zeros((len(solution), len(fold.train)))
    scores[:, ~fold.train] = solution @ fold.basis.others.T
    fitted = solution[:, 1:] @ fold.basis.train[:, 1:].T
    patterns = patterns_of(haufe_contrast(fitted, _binary_labels(known)))
    if len(solution) > len(labels):
        scores = scores.reshape(len(labels), -1, len(fold.train)).swapaxes(1, 2)
        patterns = patterns.reshape(len(labels), -1, patterns.shape[1]).mean(axis=1)
    return Outcome(scores[:, None], patterns, {})


def _tune_and_fit(fold: Fold, classes: np.ndarray) -> tuple[np.ndarray, ...]:
    """Return each binary problem's (k,) solution, chosen cost and d′, for (L, m) classes.

    Log-loss would choose the heaviest penalty wherever a class is small, since a few confident
    misses outweigh all else. d′ ignores the scores' size and offset, which are set afterwards.
    """
    labels = _binary_labels(classes)
    # The intercept is fitted, but scores leave it out. With more edges than people it favours the
    # class that the training set has most of, which the held-out have least of: pooled over folds,
    # pure noise then has an AUC of 0.44.
    midway, gap, spread = _separation(_inner_scores(fold, labels), labels)
    d_prime = gap * reciprocal(spread)
    chosen = np.arange(len(labels)), d_prime.argmax(axis=1)
    costs = COSTS[chosen[1]]
    solution = solve_logistic(fold.basis, labels, costs, FINAL_TOLERANCE)
    solution[:, 0] = -midway[chosen]
    return (
        solution / np.where(spread[chosen] > 0, spread[chosen], 1)[:, None],
        costs,
        d_prime[chosen],
    )


def _inner_scores(fold: Fold, labels: np.ndarray) -> np.ndarray:
    """Return (L, costs, m) held-out log-odds less the intercept; NaN where a fold lacks a class."""
    scores = np.full((len(labels), len(COSTS), labels.shape[1]), np.nan)
    for out, basis in fold.inner:
        rows = np.flatnonzero(np.ptp(labels[:, ~out], axis=1))
        known = labels[rows][:, ~out]
        solution = previous = np.zeros((len(rows), basis.train.shape[1]))
        for index, cost in enumerate(COSTS):
            # Solutions move about evenly along the path, so the last move is repeated.
            costs, start = np.full(len(rows), cost), 2 * solution - previous
            previous = solution
            solution = solve_logistic(basis, known, costs, TUNING_TOLERANCE, start)
            held_out = solution[:, 1:] @ basis.others[:, 1:].T
            scores[rows[:, None], index, np.flatnonzero(out)] = held_out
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
