"""The lasso ensembles for groups and for a score: subsample, tune and refit in each fold."""

from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from numbers import Integral

import numpy as np

from bids_conn.errors import UsageError
from bids_conn.models.base import Batch, Data, Method, Outcome, Predictor, Seed, Solver
from bids_conn.models.common.splitting import INNER_FOLDS, deal_folds, score_strata
from bids_conn.models.common.views import column_means
from bids_conn.models.lasso.problems import (
    Fits,
    Problems,
    ScaledMatrix,
    TrainingSets,
    balanced_subsamples,
    largest_penalties,
    plain_subsamples,
    prepare,
    scale_matrix,
)
from bids_conn.models.lasso.solvers import GlmnetSolver, NativeSolver
from bids_conn.models.regressor import LinearRegressor

#: The default penalties, as shares of λ_max.
RELATIVE_PENALTIES = np.geomspace(1, 0.2, 6)
#: In a smaller subsample the inner error is too noisy to stop by, and a whole path is cheap.
MOST_ON_WHOLE_PATH = 256
#: Training sets that are prepared together, and a bound on the entries of their scales.
_MOST_SETS = 100
_MOST_SCALES = 2**24
#: An inner score below this is zero to within the solvers' accuracy: the negative class.
_TIED = 1e-5

PathSolver = Callable[[TrainingSets, np.ndarray, Problems], Fits]
_SOLVERS: dict[str, Callable[[ScaledMatrix], PathSolver]] = {
    "native": NativeSolver,
    "glmnet": GlmnetSolver,
}


class Ensemble(Predictor):
    """All that the ensembles for groups and for scores share."""

    batch_size = 5
    absorbs_confounds = True
    reads_blocks, bytes_a_value = True, 6

    def __init__(
        self,
        ensemble_size: int = 20,
        subsample: float = 1.0,
        lambdas: Sequence[float] | None = None,
        solver: str = "native",
        random_state: Seed = None,
    ) -> None:
        self.ensemble_size = ensemble_size
        self.subsample = subsample
        self.lambdas = lambdas
        self.solver = solver
        self.random_state = random_state

    @property
    def members(self) -> int:
        return self.ensemble_size

    @abstractmethod
    def _examples(self, batch: Batch, row: int, some: np.ndarray) -> tuple[np.ndarray, ...]:
        """Return what some training sets learn from.

        That is their (S, n) targets of unit variance, the (S, 1) units of those, and their
        (S, n) bool subsamples.
        """

    @abstractmethod
    def _losses(self, scores: np.ndarray, targets: np.ndarray) -> np.ndarray:
        """Return what tuning sums over the participants of the inner folds."""

    def bind(self, data: Data) -> Solver:
        self._check_parameters()
        return partial(self._solve_batch, scale_matrix(data))

    def _check_parameters(self) -> None:
        if not isinstance(self.ensemble_size, Integral) or self.ensemble_size < 1:
            raise UsageError(f"The ensemble size must be 1 or more, not {self.ensemble_size}.")
        if not 0 < self.subsample <= 1:
            raise UsageError(f"The subsample must be above 0 and at most 1, not {self.subsample}.")
        if self.lambdas is not None and not (
            len(self.lambdas) and all(0 < value < np.inf for value in self.lambdas)
        ):
            raise UsageError(f"The lambdas must be numbers above 0, not {self.lambdas}.")
        if self.solver not in _SOLVERS:
            raise UsageError(f"The solver must be native or glmnet, not '{self.solver}'.")

    def _solve_batch(self, matrix: ScaledMatrix, batch: Batch) -> Outcome:
        shared, p = _SOLVERS[self.solver](matrix), len(matrix.units)
        scores = np.empty(batch.train.shape)
        selections, coefficients = np.zeros((2, len(batch.labels), p))
        for row, some, own, sets in _groups(matrix, batch.train):
            targets, units, members = self._examples(batch, row, some)
            solve = partial(shared if own is matrix else _SOLVERS[self.solver](own), sets, targets)
            if self.lambdas is None:
                largest = largest_penalties(own, sets, targets, members)
                penalties = np.outer(largest, RELATIVE_PENALTIES)
            else:
                penalties = np.unique(self.lambdas)[::-1] / units
            losses = self._inner_losses(solve, targets, members, batch.inner[row, some], penalties)
            # Of equally good penalties the first wins.
            best, every = losses.argmin(axis=1), np.arange(len(members))
            fits = solve(Problems(every, members, penalties, best + 1))
            # An empty model scores zero, whatever the rounding.
            selects = np.isin(every, fits.path)[:, None]
            scores[row, some] = np.where(selects, fits.scores[every, best], 0.0) * units
            weights = fits.value * sets.scales[fits.path, fits.column] / own.units[fits.column]
            weights *= units[fits.path, 0]
            selections[row] += np.bincount(fits.column, minlength=p)
            coefficients[row] += np.bincount(fits.column, weights, minlength=p)
        details = {"mean_coefficient": coefficients} if batch.detailed else {}
        return Outcome(scores, selections, details)

    def _inner_losses(
        self,
        solve: Callable[[Problems], Fits],
        targets: np.ndarray,
        members: np.ndarray,
        inner: np.ndarray,
        penalties: np.ndarray,
    ) -> np.ndarray:
        """Return each set's (S, steps) losses in its inner folds; infinite where it has stopped.

        A large set goes no further down the default penalties once its squared error has risen, and
        exceeds the empty model's. Without a signal that is at the second, and the smaller
        penalties, which cost the most, would only fit more noise.
        """
        in_fold = inner[:, None] == np.arange(INNER_FOLDS)[:, None]
        tested, trained = members[:, None] & in_fold, members[:, None] & ~in_fold
        own, fold = np.nonzero(tested.any(axis=2) & trained.any(axis=2))
        tested, trained, steps = tested[own, fold], trained[own, fold], penalties.shape[1]
        losses = np.full(penalties.shape, np.inf)
        means = np.vecdot(trained, targets[own]) / trained.sum(axis=1)
        empty = np.bincount(own, np.vecdot(tested, np.square(targets[own] - means[:, None])))
        going = np.arange(len(own))
        may_stop = (members.sum(axis=1) > MOST_ON_WHOLE_PATH) & (self.lambdas is None)
        # The few paths that go on are solved anew: each step costs more than all before it.
        for depth in range(2 if may_stop.any() else max(steps, 2), steps + 1):
            if not len(going):
                break
            sets, stop, these = own[going], np.full(len(going), depth), np.unique(own[going])
            scores = solve(Problems(sets, trained[going], penalties[sets, :depth], stop)).scores
            truth, of_set = targets[sets, None], np.equal.outer(these, sets)
            loss, error = (
                of_set @ np.vecdot(terms, tested[going, None].astype(float))
                for terms in (self._losses(scores, truth), np.square(scores - truth))
            )
            losses[these, :depth] = loss
            is_overfit = error[:, -1] > np.maximum(error[:, -2], empty[these])
            going = going[~(is_overfit & may_stop[these]) @ of_set]
        return losses

    def _outer_sets(
        self, strata: np.ndarray, families: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        """Return (members × folds, n) bool: the training sets of a fit on everyone."""
        self._check_parameters()
        everyone = np.ones((self.members, len(strata)), dtype=bool)
        outer = deal_folds(everyone, self.default_folds, strata, families, rng)
        return (outer[:, None] != np.arange(self.default_folds)[:, None]).reshape(-1, len(strata))

    def _mean_model(
        self,
        data: Data,
        labels: np.ndarray,
        train: np.ndarray,
        inner: np.ndarray,
        rng: np.random.Generator,
    ) -> tuple[np.ndarray, float]:
        """Return the weights and the intercept of the mean of the training sets' models."""
        seeds = rng.integers(2**63, size=len(train), dtype=np.uint64)
        batch = Batch(labels[None], train[None], inner[None], seeds[None], detailed=True)
        outcome = self.bind(data)(batch)
        weights = outcome.details["mean_coefficient"][0] / len(train)
        return weights, float(outcome.scores.mean() - column_means(data.values) @ weights)


def _groups(
    matrix: ScaledMatrix, train: np.ndarray
) -> Iterator[tuple[int, np.ndarray, ScaledMatrix, TrainingSets]]:
    """Yield a label vector's row, some of its training sets, their matrix and label-free fits."""
    width = int(np.clip(_MOST_SCALES // len(matrix.units), 1, _MOST_SETS))
    for row, masks in enumerate(train):
        for start in range(0, len(masks), width):
            for some, own, sets in prepare(matrix, masks[start : start + width]):
                yield row, start + some, own, sets


class LassoEnsemble(Method, Ensemble):
    """An ensemble of lasso regression classifiers (Casanova et al. 2012).

    Each member draws its own folds. In each training set it takes a class-balanced subsample,
    picks the penalty by the accuracy of inner folds, and regresses labels of ±1 on the edges.

    Parameters
    ----------
    ensemble_size : int, default=20
        The number of members.
    subsample : float, default=1
        The share of the smaller class in each subsample: above 0, at most 1.
    lambdas : sequence of float, optional
        Penalties on glmnet's scale. By default six, from each subsample's λ_max to a fifth of it.
    solver : {"native", "glmnet"}, default="native"
        ``glmnet`` solves the same problems slowly, and needs the extra of that name.
    random_state : int, RandomState or None
        Draws the folds and subsamples in :meth:`fit`.

    Attributes
    ----------
    coef_ : (edges,) array
        The mean of all members' models, in the units of the data.
    intercept_ : float
    """

    def _examples(self, batch: Batch, row: int, some: np.ndarray) -> tuple[np.ndarray, ...]:
        labels, inner, seeds = batch.labels[row], batch.inner[row, some], batch.seeds[row, some]
        members = balanced_subsamples(labels, inner, seeds, self.subsample)
        return np.tile(2.0 * labels - 1, (len(some), 1)), np.ones((len(some), 1)), members

    def _losses(self, scores: np.ndarray, targets: np.ndarray) -> np.ndarray:
        return (scores >= _TIED) != (targets > 0)

    def _fit(
        self, values: np.ndarray, labels: np.ndarray, families: np.ndarray, rng: np.random.Generator
    ) -> None:
        train = self._outer_sets(labels, families, rng)
        # A class that is all in one fold cannot be held out.
        train[~(train @ (labels == 0) & train @ (labels == 1))] = True
        inner = deal_folds(train, INNER_FOLDS, labels, families, rng)
        self.coef_, self.intercept_ = self._mean_model(Data(values), labels, train, inner, rng)

    def _score(self, values: np.ndarray) -> np.ndarray:
        return values @ self.coef_ + self.intercept_


class LassoEnsembleRegressor(LinearRegressor, Ensemble):
    """The lasso ensemble on a score.

    Each member draws its own folds. In each training set it picks the penalty by the squared error
    of inner folds.

    Parameters
    ----------
    ensemble_size : int, default=20
        The number of members.
    subsample : float, default=1
        The share of each training set that is fitted: above 0, at most 1.
    lambdas : sequence of float, optional
        Penalties on glmnet's scale, in the score's units. By default six, from each subsample's
        λ_max to a fifth of it.
    solver : {"native", "glmnet"}, default="native"
        ``glmnet`` solves the same problems slowly, and needs the extra of that name.
    random_state : int, RandomState or None
        Draws the folds and subsamples in :meth:`fit`.

    Attributes
    ----------
    coef_ : (edges,) array
        The mean of all members' models, in the units of the data.
    intercept_ : float
    """

    def _examples(self, batch: Batch, row: int, some: np.ndarray) -> tuple[np.ndarray, ...]:
        scores, sizes = batch.labels[row, some], batch.train[row, some].sum(axis=1, keepdims=True)
        spread = np.linalg.norm(scores, axis=1, keepdims=True) / np.sqrt(sizes)
        units = np.where(spread > 0, spread, 1)
        members = plain_subsamples(batch.inner[row, some], batch.seeds[row, some], self.subsample)
        return scores / units, units, members

    def _losses(self, scores: np.ndarray, targets: np.ndarray) -> np.ndarray:
        return np.square(scores - targets)

    def _fit(self, data: Data, score: np.ndarray, rng: np.random.Generator) -> None:
        assert data.families is not None
        strata = score_strata(score)
        train = self._outer_sets(strata, data.families, rng)
        train[~train.any(axis=1)] = True  # the only family cannot be held out
        inner = deal_folds(train, INNER_FOLDS, strata, data.families, rng)
        centred = train * (score - (train @ score / train.sum(axis=1))[:, None])
        self.coef_, self.offset_ = self._mean_model(data, centred, train, inner, rng)
