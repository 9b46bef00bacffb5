"""Remove confounds by regression, and sites by that or by ComBat."""

import copy
from dataclasses import replace
from typing import Self

import numpy as np

from bids_conn.data.design import Confounds
from bids_conn.data.features import Features
from bids_conn.models.common.linear import column_blocks, extrapolation_weights
from bids_conn.models.common.views import AdjustedMatrix
from bids_conn.prediction.steps.base import Step
from bids_conn.runtime.limits import FEWEST_DESCRIBED

_COLLINEAR = 1e-10
_TOLERANCE, _MOST_STEPS = 1e-8, 200
#: A variance under this share of its scale is rounding.
_ROUNDING = 1e-20
#: Under this share, a difference of two sums of squares says little.
_DOUBTFUL = 1e-4


class Regression(Step):
    """A least-squares fit of every column on the covariates and on one indicator a site.

    A NaN (no connection) is left out of its column's fit. A site that training never saw is not
    corrected for, and someone far outside the training set's covariates only in part.
    """

    prefix = "confounds"
    #: (q,) the training means of the confounds.
    centre: np.ndarray
    #: (q, columns).
    slopes: np.ndarray
    #: (columns,) bool: nothing but rounding is left of these, which must not pass for signal.
    explained: np.ndarray
    #: How many of the confounds are covariates; the sites follow them.
    n_covariates: np.ndarray
    #: (q, q) the inverse of the centred terms' products. Models before format version 3 have none.
    precision: np.ndarray | None = None

    def is_needed(self, features: Features, confounds: Confounds) -> bool:
        return bool(confounds.terms.size)

    def fit(self, features: Features, confounds: Confounds, train: np.ndarray, cores: int) -> None:
        values, covariates = features.values, confounds.covariates[train]
        self.centre = confounds.terms[train].mean(axis=0)
        # Scaled, so that what counts as collinear does not depend on units.
        spread = np.where(np.ptp(covariates, axis=0) > 0, covariates.std(axis=0), np.inf)
        scale = np.concatenate([spread, np.ones(confounds.sites.shape[1])])
        terms = (confounds.terms[train] - self.centre) / scale
        inverse = np.linalg.pinv(terms.T @ terms, rcond=_COLLINEAR, hermitian=True)
        self.slopes = np.empty((len(scale), values.shape[1]))
        self.explained = np.empty(values.shape[1], dtype=bool)
        for part in column_blocks(values.shape[1], len(values)):
            known = values[train, part].astype(np.float64, copy=False)
            slopes, self.explained[part] = _regress(known, terms, inverse)
            self.slopes[:, part] = slopes / scale[:, None]
        self.n_covariates, self.precision = np.array(len(spread)), inverse / np.outer(scale, scale)

    def fitted(self, confounds: Confounds) -> np.ndarray:
        """Return anyone's (n, columns) departures from the training means that the fit expects."""
        return self._terms(confounds) @ self.slopes

    def _terms(self, confounds: Confounds) -> np.ndarray:
        terms, first_site = confounds.terms - self.centre, int(self.n_covariates)
        unseen = ~confounds.sites[:, self.centre[first_site:] > 0].any(axis=1)
        terms[unseen, first_site:] = 0
        if self.precision is not None:
            terms *= extrapolation_weights(np.vecdot(terms @ self.precision, terms))[:, None]
        return terms

    def view(self, values: np.ndarray, confounds: Confounds) -> AdjustedMatrix:
        """Return what :meth:`apply` would make of anyone's values, without making it."""
        return AdjustedMatrix(values, self._terms(confounds), self.slopes, self.explained)

    def apply(self, features: Features, confounds: Confounds) -> Features:
        return replace(features, values=self.view(features.values, confounds)[:, :])

    def anonymised(self, features: Features, confounds: Confounds, train: np.ndarray) -> Self:
        """Leave uncorrected a column that just one person of some category has: it is theirs."""
        gappy = np.flatnonzero(np.isnan(features.values.sum(axis=0)))
        present, members = ~np.isnan(features.values[:, gappy][train]), confounds.terms[train] == 1
        lone = (members.T.astype(float) @ present == 1).any(axis=0) & ~present.all(axis=0)
        step = copy.copy(self)
        step.slopes = self.slopes.copy()
        step.slopes[:, gappy[lone]] = 0
        return step


def _regress(
    values: np.ndarray, terms: np.ndarray, inverse: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the slopes on centred terms, and which columns they explain entirely."""
    sums, products = np.split(np.column_stack([np.ones(len(terms)), terms]).T @ values, [1])
    # The terms' own sums are zero only to rounding, which a large mean would magnify.
    products -= np.outer(terms.mean(axis=0), sums)
    slopes, squares = inverse @ products, np.einsum("ij,ij->j", values, values)
    left = squares - sums[0] ** 2 / len(values) - np.einsum("qj,qj->j", slopes, products)
    # Columns with gaps, and those of which little is left, need their residuals themselves.
    doubtful, explained = ~(left > _DOUBTFUL * squares), np.zeros(len(left), dtype=bool)
    if doubtful.any():
        slopes[:, doubtful], explained[doubtful] = _with_care(values[:, doubtful], terms, inverse)
    return slopes, explained


def _with_care(
    values: np.ndarray, terms: np.ndarray, inverse: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    present = ~np.isnan(values)
    filled = np.where(present, values, 0.0)
    counts = present.sum(axis=0)
    centred = np.where(present, filled - filled.sum(axis=0) / np.maximum(counts, 1), 0.0)
    products = terms.T @ centred
    slopes = inverse @ products
    gappy = counts < len(values)
    if gappy.any():
        slopes[:, gappy] = _slopes_with_gaps(present[:, gappy], products[:, gappy], terms)
    fitted = np.where(present, terms @ slopes, 0.0)
    fitted -= present * (fitted.sum(axis=0) / np.maximum(counts, 1))
    left = np.sum((centred - fitted) ** 2, axis=0)
    return slopes, left <= _ROUNDING * np.sum(filled**2, axis=0)


def _slopes_with_gaps(present: np.ndarray, products: np.ndarray, terms: np.ndarray) -> np.ndarray:
    """Solve each column's own normal equations, over the rows in which it is present."""
    q = terms.shape[1]
    weights, counts = present.T.astype(float), np.maximum(present.sum(axis=0), 1)
    sums = weights @ terms
    gram = (weights @ (terms[:, :, None] * terms[:, None, :]).reshape(-1, q * q)).reshape(-1, q, q)
    gram -= sums[:, :, None] * sums[:, None, :] / counts[:, None, None]
    spectrum, axes = np.linalg.eigh(gram)
    kept = spectrum > _COLLINEAR * len(terms)
    along = np.einsum("cqk,qc->ck", axes, products) / np.where(kept, spectrum, np.inf)
    # With under two rows a parameter the fit would mostly remove noise, so nothing is removed.
    enough = counts >= 2 * (kept.sum(axis=1) + 1)
    return np.einsum("cqk,ck->qc", axes, along) * enough


class ComBat(Step):
    """Parametric ComBat, which keeps the covariates' effects and never sees the target.

    A value is its mean, plus the covariates' part, plus its site's shift, plus noise in its site's
    scale. A site's shifts and scales are shrunk towards those of its other edges in that modality.
    A NaN is left out of the fit. A site with under two training values at an edge is not corrected.
    """

    prefix, defines_edges = "combat", True
    #: (columns,) at covariates of zero, and (q, columns).
    intercepts: np.ndarray
    slopes: np.ndarray
    #: (sites, columns) each.
    shifts: np.ndarray
    scales: np.ndarray

    def is_needed(self, features: Features, confounds: Confounds) -> bool:
        return bool(confounds.sites.size)

    def fit(self, features: Features, confounds: Confounds, train: np.ndarray, cores: int) -> None:
        regression = Regression()
        regression.fit(features, confounds, train, cores)
        self.slopes = regression.slopes[: confounds.covariates.shape[1]]
        left = features.values[train] - confounds.covariates[train] @ self.slopes
        self.intercepts = _moments(left)[1]
        moments = [_moments(left[own]) for own in confounds.sites[train].T == 1]
        counts, means, squares = map(np.array, zip(*moments, strict=True))
        pooled = squares.sum(axis=0) / np.maximum(counts.sum(axis=0), 1)
        varies = ~regression.explained & (pooled > _ROUNDING * self.intercepts**2)
        modality = np.arange(len(pooled)) // features.n_edges
        self.shifts, self.scales = np.zeros_like(means), np.ones_like(means)
        for site, part in np.ndindex(len(means), features.modalities):
            if (own := varies & (counts[site] > 1) & (modality == part)).any():
                unit = np.sqrt(pooled[own])
                offsets = (means[site, own] - self.intercepts[own]) / unit
                shift, variance = _shrunk(counts[site, own], offsets, squares[site, own] / unit**2)
                self.shifts[site, own] = shift * unit
                self.scales[site, own] = np.sqrt(np.where(variance > _ROUNDING, variance, 1))

    def apply(self, features: Features, confounds: Confounds) -> Features:
        values = features.values.copy()
        for own, shift, scale in zip(confounds.sites.T == 1, self.shifts, self.scales, strict=True):
            expected = self.intercepts + confounds.covariates[own] @ self.slopes
            # As a correction, so that a value that needs none stays exactly as it is.
            values[own] += (values[own] - expected) * (1 / scale - 1) - shift / scale
        return replace(features, values=values)

    def anonymised(self, features: Features, confounds: Confounds, train: np.ndarray) -> Self:
        """Leave uncorrected a connection that only a few people of a site have."""
        present, members = ~np.isnan(features.values[train]), confounds.sites[train].T == 1
        few = members.astype(float) @ present < FEWEST_DESCRIBED
        step, gappy = copy.copy(self), ~present.all(axis=0)
        step.shifts, step.scales = np.where(few, 0.0, self.shifts), np.where(few, 1.0, self.scales)
        # The regression that follows removes the covariates' part, and guards its own slopes.
        step.slopes = np.where(gappy, 0.0, self.slopes)
        means = self.intercepts + confounds.covariates[train].mean(axis=0) @ self.slopes
        step.intercepts = np.where(gappy, means, self.intercepts) * ~few.all(axis=0)
        return step


def _moments(values: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each column's count, mean and sum of squares about it, leaving out NaN."""
    counts = np.sum(~np.isnan(values), axis=0)
    means = np.nansum(values, axis=0) / np.maximum(counts, 1)
    return counts, means, np.nansum((values - means) ** 2, axis=0)


def _shrunk(n: np.ndarray, means: np.ndarray, squares: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return one site's posterior means and variances, given those of its standardised edges.

    The priors, a normal and an inverse gamma, have the mean and the variance of the edges' own.
    """
    variances, ddof = squares / (n - 1), min(1, len(n) - 1)
    centre, width = means.mean(), max(means.var(ddof=ddof), _ROUNDING)
    shape = 2 + variances.mean() ** 2 / max(variances.var(ddof=ddof), _ROUNDING)
    rate = variances.mean() * (shape - 1)
    for _ in range(_MOST_STEPS):
        shifts = (width * n * means + variances * centre) / (width * n + variances)
        earlier = variances
        variances = ((squares + n * (means - shifts) ** 2) / 2 + rate) / (n / 2 + shape - 1)
        if np.abs(variances - earlier).max() < _TOLERANCE:
            break
    return shifts, variances
