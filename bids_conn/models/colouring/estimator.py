"""The transformer from edge values to colours."""

from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from numbers import Integral
from typing import Any, Self

import numpy as np
from joblib import effective_n_jobs
from scipy.stats import binomtest
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted, check_scalar, validate_data

from bids_conn.errors import DataError, UsageError, suggest
from bids_conn.models.base import restore_fitted
from bids_conn.models.colouring.em import best_mixture
from bids_conn.models.common.fisher import fisher_p
from bids_conn.models.description import TWO_GROUPS
from bids_conn.runtime.limits import FEWEST_DESCRIBED

_KINDS = ("mixture", "quantile")
#: Colours are int8, and one more is kept for "no connection".
MAX_COLOURS = 126
_CHUNK = 64
#: A modality whose range is below this share of its size differs only by rounding.
_CONSTANT = 1e-12


class EdgeColouring(TransformerMixin, BaseEstimator):
    """Replace each edge's values in several modalities by one colour (Chen and Herskovits 2015).

    The input is (participants, modalities × edges): one modality's edges after another. NaN means
    no connection. Whoever has one in any modality of an edge is left out of that edge's fit, and
    gets the colour ``n_components_[edge]``. Edges are fitted independently, and without labels.

    Parameters
    ----------
    modalities : int, default=1
        The number of connectomes that were joined.
    method : {"mixture", "quantile"}, default="mixture"
        The likeliest component of the Gaussian mixture with the best BIC, or the side of each
        modality's median.
    max_components : int, default=5
        The largest mixture that is tried.
    n_jobs : int, default=1
        Threads that share the edges. They do not change the result.

    Attributes
    ----------
    n_components_ : (edges,) int
        The number of colours, not counting "no connection".
    family_ : (edges,) int
        For mixtures: the place in ``covariance.FAMILIES``, or -1 if there was nothing to fit.
    bic_ : (edges,) float
        For mixtures: larger is better; 0 if there was nothing to fit.
    weights_ : (edges, max_components) float
    means_ : (edges, max_components, modalities) float
    covariances_ : (edges, max_components, modalities, modalities) float
        For mixtures: zero past an edge's last component. A constant modality has variance 0.
    thresholds_ : (edges, modalities) float
        For quantiles: a larger value is high. Infinite for a constant modality.
    """

    weights_: np.ndarray
    means_: np.ndarray
    covariances_: np.ndarray
    thresholds_: np.ndarray

    def __init__(
        self, modalities: int = 1, method: str = "mixture", max_components: int = 5, n_jobs: int = 1
    ) -> None:
        self.modalities = modalities
        self.method = method
        self.max_components = max_components
        self.n_jobs = n_jobs

    def fit(self, X: Any, y: Any = None) -> Self:
        """Find each edge's colours.

        Parameters
        ----------
        X : (participants, modalities × edges) array or DataFrame
        y : ignored
        """
        check_scalar(self.modalities, "modalities", Integral, min_val=1)
        check_scalar(
            self.max_components, "max_components", Integral, min_val=1, max_val=MAX_COLOURS
        )
        if self.method not in _KINDS:
            raise UsageError(f"Unknown colouring '{self.method}'. {suggest(self.method, _KINDS)}")
        values = self._by_edge(X, reset=True)
        if self.method == "quantile":
            self._fit_medians(values)
        else:
            self._fit_mixtures(values)
        return self

    def transform(self, X: Any) -> np.ndarray:
        """Give everyone a colour on each edge.

        Parameters
        ----------
        X : (participants, modalities × edges) array or DataFrame

        Returns
        -------
        (participants, edges) int8 array, numbered from 0
        """
        check_is_fitted(self)
        values = self._by_edge(X, reset=False)
        colours = np.empty((values.shape[2], len(values)), dtype=np.int8)
        colour = self._median_sides if self.method == "quantile" else self._likeliest_components
        for start in range(0, len(values), _CHUNK):
            edges = slice(start, start + _CHUNK)
            absent = np.isnan(values[edges]).any(axis=1)
            found = colour(np.ascontiguousarray(values[edges]), edges)
            colours[:, edges] = np.where(absent, self.n_components_[edges, None], found).T
        return colours

    def anonymise(self, X: Any) -> None:
        """Drop what describes only a few participants, after :meth:`fit` on ``X``.

        A mixture loses the components that so few belong to. A median, which is one person's
        value, moves into the gap above it.

        Parameters
        ----------
        X : (participants, modalities × edges) array or DataFrame
        """
        values = self._by_edge(X, reset=False)
        connected = ~np.isnan(values).any(axis=1)
        if self.method == "quantile":
            known = np.where(connected[:, None], values, np.nan)
            cuts = self.thresholds_[..., None]
            below = np.where(known <= cuts, known, -np.inf).max(axis=2)
            above = np.where(known > cuts, known, np.inf).min(axis=2)
            is_usable = np.isfinite(self.thresholds_)
            is_usable &= connected.sum(axis=1, keepdims=True) >= FEWEST_DESCRIBED
            self.thresholds_ = np.full(is_usable.shape, np.inf)
            self.thresholds_[is_usable] = (below[is_usable] + above[is_usable]) / 2
            self.n_components_ = 2 ** is_usable.sum(axis=1)
            return
        colours = np.where(connected, self.transform(X).T, -1)
        sizes = np.column_stack([(colours == k).sum(axis=1) for k in range(self.max_components)])
        kept = sizes >= FEWEST_DESCRIBED
        kept[kept.sum(axis=1) < 2] = False  # one colour needs no parameters
        self.weights_[~kept] = self.means_[~kept] = self.covariances_[~kept] = 0
        self.weights_[~kept.any(axis=1), 0] = 1

    def _by_edge(self, X: Any, reset: bool) -> np.ndarray:
        """Check the input, and view it as (edges, modalities, participants)."""
        values = validate_data(
            self, X, dtype=np.float64, ensure_all_finite="allow-nan", reset=reset
        )
        if values.shape[1] % self.modalities:
            raise DataError(
                f"{values.shape[1]} feature(s) cannot be shared among {self.modalities} "
                "modalities. Give every modality the same edges, one modality after another."
            )
        return values.reshape(len(values), self.modalities, -1).T

    def _fit_medians(self, values: np.ndarray) -> None:
        if 2**self.modalities > MAX_COLOURS:
            raise UsageError(
                f"Median splits of {self.modalities} modalities give more than {MAX_COLOURS} "
                "colours. Use fewer modalities, or the colouring 'mixture'."
            )
        self.thresholds_ = np.full(values.shape[:2], np.inf)
        for edge, edge_values in enumerate(values):
            present, varying = _usable(edge_values)
            for modality in varying:
                row = np.sort(present[modality])
                median = (row[(len(row) - 1) // 2] + row[len(row) // 2]) / 2
                # Where over half are tied at the top, split just below them.
                self.thresholds_[edge, modality] = min(median, np.nextafter(row[-1], -np.inf))
        self.n_components_ = 2 ** np.isfinite(self.thresholds_).sum(axis=1)

    def _median_sides(self, values: np.ndarray, edges: slice) -> np.ndarray:
        thresholds = self.thresholds_[edges, :, None]
        varying = np.isfinite(thresholds)
        return ((values > thresholds) << (varying.cumsum(axis=1) - varying)).sum(axis=1)

    def _fit_mixtures(self, values: np.ndarray) -> None:
        edges, most, d = len(values), self.max_components, self.modalities
        self.n_components_ = np.ones(edges, dtype=np.int64)
        self.family_ = np.full(edges, -1)
        self.bic_ = np.zeros(edges)
        self.weights_ = np.zeros((edges, most))
        self.weights_[:, 0] = 1
        self.means_ = np.zeros((edges, most, d))
        self.covariances_ = np.zeros((edges, most, d, d))

        def fit_chunk(start: int) -> None:
            for edge in range(start, min(start + _CHUNK, edges)):
                self._fit_mixture(edge, *_usable(values[edge]))

        threads = effective_n_jobs(self.n_jobs)
        with ThreadPoolExecutor(threads) as pool:
            list((pool.map if threads > 1 else map)(fit_chunk, range(0, edges, _CHUNK)))

    def _fit_mixture(self, edge: int, present: np.ndarray, varying: np.ndarray) -> None:
        mixture = best_mixture(present[varying], self.max_components) if len(varying) else None
        count = 1 if mixture is None else len(mixture.weights)
        if present.size:
            self.means_[edge, :count] = present.mean(axis=1)
        if mixture is not None:
            self.n_components_[edge] = count
            self.family_[edge], self.bic_[edge] = mixture.family, mixture.bic
            self.weights_[edge, :count] = mixture.weights
            self.means_[edge][:count, varying] = mixture.means
            self.covariances_[edge][:count, varying[:, None], varying] = mixture.covariances

    def _likeliest_components(self, values: np.ndarray, edges: slice) -> np.ndarray:
        covariances = self.covariances_[edges]
        varying = np.diagonal(covariances, axis1=2, axis2=3)[..., None] > 0
        factors = np.linalg.cholesky(covariances + np.eye(self.modalities) * ~varying)
        gaps = np.where(varying, values[:, None] - self.means_[edges, ..., None], 0)
        distances = np.square(np.linalg.inv(factors) @ gaps).sum(axis=2)
        volumes = np.log(np.diagonal(factors, axis1=2, axis2=3)).sum(axis=2)
        with np.errstate(divide="ignore"):
            heights = np.log(self.weights_[edges]) - volumes
        return (heights[..., None] - distances / 2).argmax(axis=1)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.transformer_tags.preserves_dtype = []
        return tags


def restore_colouring(arrays: Mapping[str, np.ndarray]) -> EdgeColouring:
    """Return the fitted colouring whose attributes are these arrays."""
    modalities = int(arrays["n_features_in_"]) // len(arrays["n_components_"])
    colouring = EdgeColouring(modalities, "quantile" if "thresholds_" in arrays else "mixture")
    restore_fitted(colouring, arrays)
    return colouring


def summarise_colouring(
    colouring: EdgeColouring, kind: str, labels: np.ndarray, scores: np.ndarray
) -> dict[str, float]:
    """Return the share of edges of one colour and, for two groups, the binomial p of accuracy.

    That p is descriptive: the held-out predictions are not independent.
    """
    figures = {"single_component_share": float(np.mean(colouring.n_components_ <= 1))}
    if kind == TWO_GROUPS:
        hits, majority = int(np.sum((scores > 0) == labels)), np.bincount(labels).max()
        # One-sided, or accuracy under the majority rate, which equal priors can give, looks good.
        test = binomtest(hits, len(labels), majority / len(labels), alternative="greater")
        figures["binomial_p"] = float(test.pvalue)
    return figures


def colour_columns(kind: str, labels: np.ndarray, colours: np.ndarray) -> dict[str, np.ndarray]:
    """Return, for two groups, the p of Fisher's exact test of each edge's colours."""
    return {"fisher_p": fisher_p(colours, labels)} if kind == TWO_GROUPS else {}


def _usable(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the (modalities, connected participants) values, and the modalities that vary."""
    present = np.ascontiguousarray(values[:, ~np.isnan(values).any(axis=0)])
    if not present.size:
        return present, np.arange(0)
    low, high = present.min(axis=1), present.max(axis=1)
    return present, np.flatnonzero(high - low > _CONSTANT * np.abs(high))
