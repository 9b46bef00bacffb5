"""The Gaussian process classifier on filtered edges."""

import numpy as np
from scipy.linalg import solve_triangular
from scipy.special import expit

from bids_conn.models.base import Probabilities
from bids_conn.models.common.filtering import FilteredMethod
from bids_conn.models.common.linear import balanced_weights, column_weights, principal_components
from bids_conn.models.common.logistic_solver import (
    FINAL_TOLERANCE,
    TUNING_TOLERANCE,
    solve_logistic,
    with_intercept,
)
from bids_conn.models.common.selecting import Examples, Parameters


class GaussianProcess(Probabilities, FilteredMethod):
    """A class-balanced Gaussian process classifier on filtered edges, by Laplace's method.

    The kernel is setting × x·x' / features, plus a constant with a flat prior, so the posterior's
    mode is that of logistic regression. The score is the predictive log-odds: the latent mean
    over √(1 + π·variance / 8).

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
    coef_, intercept_ : (features,) array, float
        The latent mean's weights, and its constant.
    pivot_, pivot_variance_, prior_variance_, explained_ : arrays and floats
        With u = x - ``pivot_``, the latent variance is ``pivot_variance_`` +
        ``prior_variance_``·|u|² - |u·``explained_``|².
    """

    batch_size = 10
    _settings = (0.1, 1.0, 10.0, 100.0)

    def _learn(self, examples: Examples, setting: float) -> Parameters:
        features, labels, _ = examples
        prior = setting / features.shape[1]
        components = principal_components(features, features[:0])
        basis = with_intercept(components, np.float64)
        (mode,) = solve_logistic(basis, labels[None], np.array([prior]), FINAL_TOLERANCE)
        weights = column_weights(features, components, mode[1:])
        latent = basis.train @ mode
        curvature = balanced_weights(labels) * expit(latent) * expit(-latent)
        # About this point the constant and the weights are independent in the posterior.
        pivot = curvature @ features / curvature.sum()
        return {
            "coef_": weights,
            "intercept_": float(mode[0] - features.mean(axis=0) @ weights),
            "pivot_": pivot,
            "pivot_variance_": float(1 / curvature.sum()),
            "prior_variance_": prior,
            "explained_": _explained(np.sqrt(curvature)[:, None] * (features - pivot), prior),
        }

    def anonymise(self, values: np.ndarray) -> None:
        """Drop the variance, which gives away the training rows. No score changes its sign.

        Parameters
        ----------
        values : (participants, edges) array
        """
        super().anonymise(values)
        features = len(self.edges_)
        self.pivot_, self.explained_ = np.zeros(features), np.zeros((features, 0))
        self.pivot_variance_ = self.prior_variance_ = 0.0

    def _decide(self, parameters: Parameters, features: np.ndarray) -> np.ndarray:
        offsets = features - parameters["pivot_"]
        explained = offsets @ parameters["explained_"]
        variance = (
            parameters["pivot_variance_"]
            + parameters["prior_variance_"] * np.vecdot(offsets, offsets)
            - np.vecdot(explained, explained)
        )
        return super()._decide(parameters, features) / np.sqrt(1 + np.pi / 8 * variance)

    def _trial_scores(self, examples: Examples, others: np.ndarray) -> np.ndarray:
        """Return latent means, whose signs are those of the scores."""
        basis = with_intercept(principal_components(examples.features, others), np.float32)
        priors = np.divide(self._settings, others.shape[1])
        labels = np.tile(examples.labels, (len(priors), 1))
        return solve_logistic(basis, labels, priors, TUNING_TOLERANCE) @ basis.others.T


def _explained(weighted: np.ndarray, prior: float) -> np.ndarray:
    """Return E with (I / prior + BᵀB)⁻¹ = prior·I - E·Eᵀ, for a (m, d) matrix B."""
    if len(weighted) > weighted.shape[1]:
        weighted = np.asarray(np.linalg.qr(weighted, mode="r"))
    factor = np.linalg.cholesky(np.eye(len(weighted)) + prior * (weighted @ weighted.T))
    return prior * solve_triangular(factor, weighted, lower=True).T
