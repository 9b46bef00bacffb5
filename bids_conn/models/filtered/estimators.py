"""The comparators of Chen and Herskovits (2015): three classifiers behind one filter of edges."""

from collections.abc import Callable, Sequence

import numpy as np
from scipy.linalg import solve_triangular
from scipy.special import expit

from bids_conn.errors import DataError, UsageError
from bids_conn.models.base import Probabilities, Seed
from bids_conn.models.common.fisher import fisher_passes
from bids_conn.models.common.linear import (
    balanced_weights,
    haufe_contrast,
    principal_components,
)
from bids_conn.models.common.logistic_solver import (
    FINAL_TOLERANCE,
    TUNING_TOLERANCE,
    solve_logistic,
    with_intercept,
)
from bids_conn.models.common.moments import Moments, class_moments, paired_passes, welch_passes
from bids_conn.models.common.selecting import (
    Coding,
    Examples,
    Parameters,
    SelectingMethod,
    SelectingSvm,
    Selection,
    Split,
    Trained,
    standardising,
)
from bids_conn.models.common.views import column_weights


class FilteredMethod(SelectingMethod):
    """A classifier on the edges that pass a test of group difference in the training set.

    If none passes, everyone scores 0. An edge's score is its absolute Haufe pattern, or 0 if it
    did not pass. Pairs of rows that mirror each other are one person's scans, and get the paired t.

    Parameters
    ----------
    categorical : bool
        False: edges are values, filtered by Welch's t-test and standardised. True: edges are
        colours numbered from 0, filtered by Fisher's exact test and coded as indicators.
    filter_p : float
        An edge passes if its p is below this.
    random_state : int, RandomState or None
        Draws the inner folds in :meth:`fit`.
    """

    batch_size = 25

    def __init__(
        self, categorical: bool = False, filter_p: float = 0.01, random_state: Seed = None
    ) -> None:
        self.categorical = categorical
        self.filter_p = filter_p
        self.random_state = random_state

    def _selector(self, values: np.ndarray) -> Callable[[Split], Selection]:
        if not 0 < self.filter_p <= 1:
            raise UsageError(f"filter_p is {self.filter_p}. Give a number above 0 and up to 1.")
        if not self.categorical:
            test = paired_passes if _is_mirrored(values) else welch_passes
            return lambda split: _filter_values(values, split, test, self.filter_p)
        colours = values.clip(0, 127).astype(np.int8)
        if not np.array_equal(colours, values):
            raise DataError(
                "With categorical=True every value must be a colour: a whole number from 0 to 127. "
                "Use categorical=False for edge values."
            )
        return lambda split: _filter_colours(colours, split, self.filter_p)

    def _judge_edges(self, trained: Trained, scores: np.ndarray, split: Split) -> Parameters:
        train = split.train[0]
        features = trained.features[train]
        squares = (haufe_contrast(scores[train], split.labels[train]) @ features) ** 2
        if self.categorical:
            # Summed over an edge's colours, this gives a correlation ratio for a correlation.
            squares /= features.mean(axis=0)
        total = np.bincount(trained.coding.edges, squares, len(trained.statistics["passed"]))
        return {"score": np.sqrt(total), "selected_share": trained.statistics["passed"]}


def _is_mirrored(values: np.ndarray) -> bool:
    """Tell whether the rows are pairs of scans, each less the mean of the two."""
    if len(values) % 2:
        return False
    return bool(np.abs(values[::2] + values[1::2]).max() <= 1e-6 * np.abs(values[::2]).max())


def _filter_values(
    values: np.ndarray, split: Split, test: Callable[[Moments, float], np.ndarray], level: float
) -> Selection:
    moments = class_moments(values, split.labels, split.folds, split.sets)
    passed = test(moments, level)
    codings = [[standardising(moments, k, np.flatnonzero(row))] for k, row in enumerate(passed)]
    return Selection(codings, {"passed": passed[0]})


def _filter_colours(colours: np.ndarray, split: Split, level: float) -> Selection:
    passed = [fisher_passes(colours[train], split.labels[train], level) for train in split.train]
    codings = [
        [_indicators(colours, train, np.flatnonzero(row))]
        for train, row in zip(split.train, passed, strict=True)
    ]
    return Selection(codings, {"passed": passed[0]})


def _indicators(colours: np.ndarray, train: np.ndarray, edges: np.ndarray) -> Coding:
    """Return one feature for each colour that an edge shows in the training set."""
    known = colours.take(edges, axis=1)[train]
    seen = np.zeros((len(edges), int(known.max(initial=0)) + 1), dtype=bool)
    seen[np.arange(len(edges)), known] = True
    position, colour = seen.nonzero()
    return Coding(edges[position], colour.astype(np.float64), np.zeros(len(colour)))


class LinearSvm(FilteredMethod, SelectingSvm):
    """A class-balanced linear SVM on filtered edges.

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
    coef_ : (features,) array
    intercept_ : float
    """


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
