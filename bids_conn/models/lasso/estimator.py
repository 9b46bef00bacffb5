"""Subsample, tune and refit a lasso in every training set."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from numbers import Integral

import numpy as np

from bids_conn.errors import UsageError
from bids_conn.models.base import Batch, Data, Method, Outcome, Solver
from bids_conn.models.common.splitting import INNER_FOLDS, deal_folds
from bids_conn.models.lasso.native import NativeSolver
from bids_conn.models.lasso.problems import (
    Fits,
    Problems,
    ScaledMatrix,
    TrainingSets,
    largest_penalties,
    scale_matrix,
)
from bids_conn.models.lasso.reference import GlmnetSolver
from bids_conn.models.lasso.subsample import balanced_subsamples
from bids_conn.models.lasso.training_sets import prepare

#: The default penalties, as shares of λ_max.
RELATIVE_PENALTIES = np.geomspace(1, 0.2, 6)
#: Training sets that are prepared together, and a bound on the entries of their scales.
_MOST_SETS = 100
_MOST_SCALES = 2**25
#: An inner score below this is zero to within the solvers' accuracy: the negative class.
_TIED = 1e-5

PathSolver = Callable[[TrainingSets, np.ndarray, Problems], Fits]
_SOLVERS: dict[str, Callable[[ScaledMatrix], PathSolver]] = {
    "native": NativeSolver,
    "glmnet": GlmnetSolver,
}


class LassoEnsemble(Method):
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

    batch_size = 5
    absorbs_confounds = True

    def __init__(
        self,
        ensemble_size: int = 20,
        subsample: float = 1.0,
        lambdas: Sequence[float] | None = None,
        solver: str = "native",
        random_state: int | np.random.RandomState | None = None,
    ) -> None:
        self.ensemble_size = ensemble_size
        self.subsample = subsample
        self.lambdas = lambdas
        self.solver = solver
        self.random_state = random_state

    @property
    def members(self) -> int:
        return self.ensemble_size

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
        solve, p = _SOLVERS[self.solver](matrix), len(matrix.units)
        scores = np.empty(batch.train.shape)
        selections, coefficients = np.zeros((2, len(batch.labels), p))
        for row, some, own, sets in _groups(matrix, batch.train):
            scores[row, some], fits = self._tune_and_refit(
                own,
                solve if own is matrix else _SOLVERS[self.solver](own),
                sets,
                batch.labels[row],
                batch.inner[row, some],
                batch.seeds[row, some],
            )
            weights = fits.value * sets.scales[fits.path, fits.column] / own.units[fits.column]
            selections[row] += np.bincount(fits.column, minlength=p)
            coefficients[row] += np.bincount(fits.column, weights, minlength=p)
        details = {"mean_coefficient": coefficients} if batch.detailed else {}
        return Outcome(scores, selections, details)

    def _tune_and_refit(
        self,
        matrix: ScaledMatrix,
        solve: PathSolver,
        sets: TrainingSets,
        labels: np.ndarray,
        inner: np.ndarray,
        seeds: np.ndarray,
    ) -> tuple[np.ndarray, Fits]:
        """Return each training set's (S, n) scores and model."""
        targets, every = 2.0 * labels - 1, np.arange(len(seeds))
        members = balanced_subsamples(labels, inner, seeds, self.subsample)
        if self.lambdas is None:
            penalties = np.outer(
                largest_penalties(matrix, sets, targets, members), RELATIVE_PENALTIES
            )
        else:
            penalties = np.tile(np.unique(self.lambdas)[::-1].astype(float), (len(seeds), 1))
        best = _choose_penalties(solve, sets, targets, members, inner, penalties)
        fits = solve(sets, targets, Problems(every, members, penalties, best + 1))
        # An empty model of a balanced subsample scores zero, whatever the rounding.
        selects = np.isin(every, fits.path)[:, None]
        return np.where(selects, fits.scores[every, best], 0.0), fits

    def _fit(
        self, values: np.ndarray, labels: np.ndarray, families: np.ndarray, rng: np.random.Generator
    ) -> None:
        solver = self.bind(Data(values))
        everyone = np.ones((self.members, len(labels)), dtype=bool)
        outer = deal_folds(everyone, self.default_folds, labels, families, rng)
        train = (outer[:, None] != np.arange(self.default_folds)[:, None]).reshape(-1, len(labels))
        # A class that is all in one fold cannot be held out.
        train[~(train @ (labels == 0) & train @ (labels == 1))] = True
        inner = deal_folds(train, INNER_FOLDS, labels, families, rng)
        seeds = rng.integers(2**63, size=len(train), dtype=np.uint64)
        outcome = solver(Batch(labels[None], train[None], inner[None], seeds[None], detailed=True))
        self.coef_ = outcome.details["mean_coefficient"][0] / len(train)
        self.intercept_ = float(outcome.scores.mean() - values.mean(axis=0) @ self.coef_)

    def _score(self, values: np.ndarray) -> np.ndarray:
        return values @ self.coef_ + self.intercept_


def _groups(
    matrix: ScaledMatrix, train: np.ndarray
) -> Iterator[tuple[int, np.ndarray, ScaledMatrix, TrainingSets]]:
    """Yield a label vector's row, some of its training sets, their matrix and label-free fits."""
    width = int(np.clip(_MOST_SCALES // len(matrix.units), 1, _MOST_SETS))
    for row, masks in enumerate(train):
        for start in range(0, len(masks), width):
            for some, own, sets in prepare(matrix, masks[start : start + width]):
                yield row, start + some, own, sets


def _choose_penalties(
    solve: PathSolver,
    sets: TrainingSets,
    targets: np.ndarray,
    members: np.ndarray,
    inner: np.ndarray,
    penalties: np.ndarray,
) -> np.ndarray:
    """Return the step at which each set's inner folds get most right; of equals, the first."""
    in_fold = inner[:, None] == np.arange(INNER_FOLDS)[:, None]
    tested, trained = members[:, None] & in_fold, members[:, None] & ~in_fold
    own, fold = np.nonzero(tested.any(axis=2) & trained.any(axis=2))
    correct = np.zeros(penalties.shape, dtype=np.int64)
    if len(own) and penalties.shape[1] > 1:
        stop = np.full(len(own), penalties.shape[1])
        fits = solve(sets, targets, Problems(own, trained[own, fold], penalties[own], stop))
        right = (fits.scores >= _TIED) == (targets > 0)
        np.add.at(correct, own, (right & tested[own, fold, None]).sum(axis=2))
    return correct.argmax(axis=1)
