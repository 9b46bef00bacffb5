"""Naive Bayes on filtered edges."""

from collections.abc import Sequence

import numpy as np

from bids_conn.models.base import Probabilities
from bids_conn.models.common.filtering import FilteredMethod
from bids_conn.models.common.selecting import Examples, Parameters


class NaiveBayes(Probabilities, FilteredMethod):
    """Naive Bayes with equal priors on filtered edges.

    The setting is the smoothing: a count added to every colour or, divided by 10, a variance
    added to every standardised edge. The score is the log-odds.

    Parameters
    ----------
    categorical : bool, default=False
        False: edges are values, filtered by Welch's t-test and standardised. True: edges are
        colours numbered from 0, filtered by Fisher's exact test and coded as indicators.
    filter_p : float, default=0.01
        An edge passes if its p is below this.
    random_state : int, RandomState or None
        Draws the inner folds in :meth:`fit`.

    Attributes
    ----------
    coef_, quadratic_ : (features,) arrays
        The weights of the features and of their squares.
    intercept_ : float
    """

    batch_size = 50
    _settings = (10.0, 1.0, 0.1, 0.01)

    def _learn(self, examples: Examples, setting: float) -> Parameters:
        return self._smoothed(examples, [setting])[0]

    def _trial_scores(self, examples: Examples, others: np.ndarray) -> np.ndarray:
        fits = self._smoothed(examples, self._settings)
        return np.array([self._decide(parameters, others) for parameters in fits])

    def _decide(self, parameters: Parameters, features: np.ndarray) -> np.ndarray:
        return features**2 @ parameters["quadratic_"] + super()._decide(parameters, features)

    def _smoothed(self, examples: Examples, settings: Sequence[float]) -> list[Parameters]:
        """Return one model a setting, from one pass over the features."""
        member = np.array([1 - examples.labels, examples.labels], dtype=np.float64)
        sizes, sums = member.sum(axis=1, keepdims=True), member @ examples.features
        if self.categorical:
            colours = np.bincount(examples.edges)[examples.edges]
            return [_categorical((sums + s) / (sizes + s * colours)) for s in settings]
        means = sums / sizes
        variances = member @ examples.features**2 / sizes - means**2
        return [_gaussian(means, variances + s / 10) for s in settings]


def _categorical(chances: np.ndarray) -> Parameters:
    """Return the log-odds' terms, from each class's (2, features) chance of each colour."""
    weights = np.log(chances[1] / chances[0])
    return {"coef_": weights, "quadratic_": np.zeros(len(weights)), "intercept_": 0.0}


def _gaussian(means: np.ndarray, variances: np.ndarray) -> Parameters:
    """Return the log-odds' terms, from each class's (2, features) means and variances."""
    slopes = means / variances
    constants = (slopes * means + np.log(variances)).sum(axis=1)
    return {
        "coef_": slopes[1] - slopes[0],
        "quadratic_": (1 / variances[0] - 1 / variances[1]) / 2,
        "intercept_": float(constants[0] - constants[1]) / 2,
    }
