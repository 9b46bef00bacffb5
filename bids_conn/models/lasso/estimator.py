"""The lasso ensemble for groups, and that for a score."""

import numpy as np

from bids_conn.models.base import Batch, Data, Method
from bids_conn.models.common.splitting import INNER_FOLDS, deal_folds, score_strata
from bids_conn.models.lasso.ensemble import Ensemble
from bids_conn.models.lasso.problems import balanced_subsamples, plain_subsamples
from bids_conn.models.regressor import LinearRegressor

#: An inner score below this is zero to within the solvers' accuracy: the negative class.
_TIED = 1e-5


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

    def _targets(self, batch: Batch, row: int, some: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return np.tile(2.0 * batch.labels[row] - 1, (len(some), 1)), np.ones((len(some), 1))

    def _subsamples(self, batch: Batch, row: int, some: np.ndarray) -> np.ndarray:
        inner, seeds = batch.inner[row, some], batch.seeds[row, some]
        return balanced_subsamples(batch.labels[row], inner, seeds, self.subsample)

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

    def _targets(self, batch: Batch, row: int, some: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        scores, sizes = batch.labels[row, some], batch.train[row, some].sum(axis=1, keepdims=True)
        spread = np.linalg.norm(scores, axis=1, keepdims=True) / np.sqrt(sizes)
        units = np.where(spread > 0, spread, 1)
        return scores / units, units

    def _subsamples(self, batch: Batch, row: int, some: np.ndarray) -> np.ndarray:
        return plain_subsamples(batch.inner[row, some], batch.seeds[row, some], self.subsample)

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
