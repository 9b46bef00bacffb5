"""The base classes of the methods for scores."""

from abc import abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import numpy as np
from sklearn.base import RegressorMixin

from bids_conn.models.base import Batch, Data, Outcome, Predictor, Solver, in_order_of
from bids_conn.models.common.linear import confound_basis


class Regressor(RegressorMixin, Predictor):
    """A regressor that the engine can test. A subclass has ``bind``, ``_fit`` and ``_predict``.

    It learns a score from which the mean, kept as ``mean_``, has been taken.
    """

    @abstractmethod
    def _fit(self, data: Data, score: np.ndarray, rng: np.random.Generator) -> None:
        """Set the fitted attributes from everyone.

        Parameters
        ----------
        data : Data
            With everyone's family.
        score : (participants,) float64 array with a mean of 0
        rng : numpy.random.Generator
        """

    @abstractmethod
    def _predict(self, values: np.ndarray) -> np.ndarray:
        """Return the fitted model's (participants,) predictions, less ``mean_``.

        Parameters
        ----------
        values : (participants, edges) float64 array
        """

    def fit(self, X: Any, y: Any, groups: Any = None, removed: np.ndarray | None = None) -> Self:
        """Fit the model.

        Parameters
        ----------
        X : (participants, edges) array or DataFrame
        y : (participants,) array or Series of numbers
            A Series is matched to a DataFrame by their index.
        groups : (participants,) array or Series, optional
            Family names. Relatives are held out together when the model is tuned.
        removed : (participants, q) array, optional
            Confounds that were regressed out of ``X`` and ``y``, and so cost degrees of freedom.
        """
        y, groups = in_order_of(X, y, "y"), in_order_of(X, groups, "groups")
        values, y = self._training_data(X, y, ensure_min_samples=2)
        score = y.astype(np.float64)
        self.mean_ = float(score.mean())
        families, rng = self._draws(groups, len(score))
        self._fit(Data(values, removed=removed, families=families), score - self.mean_, rng)
        return self

    def predict(self, X: Any) -> np.ndarray:
        """Predict participants' scores.

        Parameters
        ----------
        X : (participants, edges) array or DataFrame

        Returns
        -------
        (participants,) array
        """
        return self._predict(self._checked(X)) + self.mean_


class LinearRegressor(Regressor):
    """A regressor whose model is a weight for each edge, ``coef_``, and an ``offset_``."""

    coef_: np.ndarray
    offset_: float

    @property
    def intercept_(self) -> float:
        """The prediction where every edge is 0."""
        return self.mean_ + self.offset_

    def _predict(self, values: np.ndarray) -> np.ndarray:
        return values @ self.coef_ + self.offset_


class TrainingSet(NamedTuple):
    """The m participants of some data who train a fold."""

    data: Data
    #: (n,) bool.
    train: np.ndarray
    #: (m, rank): an orthonormal basis of the intercept and the confounds that were removed.
    basis: np.ndarray
    #: (m,) family numbers.
    families: np.ndarray


def training_set(data: Data, train: np.ndarray) -> TrainingSet:
    """Return the training set that an (n,) mask names."""
    size = int(train.sum())
    basis = confound_basis(np.empty((size, 0)) if data.removed is None else data.removed[train])
    families = np.arange(size) if data.families is None else data.families[train]
    return TrainingSet(data, train, basis, families)


#: From (L, m) training scores, and whether details are wanted, to an outcome whose scores and
#: variants are (L, others).
FoldSolver = Callable[[np.ndarray, bool], Outcome]


class OneFoldRegressor(LinearRegressor):
    """A linear regressor that solves many permutations of one training set at once."""

    batch_size = 200
    needs_fixed_folds = True
    reads_blocks = True

    @abstractmethod
    def _solver(self, fold: TrainingSet) -> FoldSolver:
        """Do the work that the score does not change."""

    def bind(self, data: Data) -> Solver:
        """Return a solver for one outer fold, which it prepares at its first batch.

        Parameters
        ----------
        data : Data
            The (participants, edges) matrix.
        """
        prepared: FoldSolver | None = None

        def solve(batch: Batch) -> Outcome:
            nonlocal prepared
            train = batch.train[0, 0]
            prepared = prepared or self._solver(training_set(data, train))
            found = prepared(batch.labels[:, 0, train], batch.detailed)

            def of_everyone(held_out: np.ndarray) -> np.ndarray:
                scores = np.zeros(batch.train.shape)
                scores[:, 0, ~train] = held_out
                return scores

            variants = {name: of_everyone(part) for name, part in (found.variants or {}).items()}
            return found._replace(scores=of_everyone(found.scores), variants=variants)

        return solve
