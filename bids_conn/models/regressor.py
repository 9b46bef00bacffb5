"""What a method for scores is to scikit-learn."""

from abc import abstractmethod
from typing import Any, Self

import numpy as np
from sklearn.base import RegressorMixin
from sklearn.utils.validation import validate_data

from bids_conn.models.base import Data, Predictor
from bids_conn.models.common.alignment import in_order_of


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
        values, y = validate_data(
            self, X, y, dtype=np.float64, order="C", force_writeable=True, ensure_min_samples=2
        )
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
