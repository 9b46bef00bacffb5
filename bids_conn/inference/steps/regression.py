"""Regress confounds out of edges, with a fit that has seen training participants only."""

import copy
from dataclasses import replace
from typing import Self

import numpy as np

from bids_conn.inference.batches import Arrays
from bids_conn.inference.design import Confounds
from bids_conn.inference.features import Features
from bids_conn.inference.steps.base import Step, prefixed, under
from bids_conn.models.common.linear import column_blocks, extrapolation_weights

_COLLINEAR = 1e-10


class Regression(Step):
    """A least-squares fit of every column on the covariates and on one indicator a site.

    A NaN (no connection) is left out of its column's fit. A site that training never saw is not
    corrected for, and someone far outside the training set's covariates only in part.
    """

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
        slopes = np.empty((len(scale), values.shape[1]))
        self.explained = np.empty(values.shape[1], dtype=bool)
        for part in column_blocks(values.shape[1], len(values)):
            slopes[:, part], self.explained[part] = _regress(values[train, part], terms)
        self.slopes, self.n_covariates = slopes / scale[:, None], np.array(len(spread))
        inverse = np.linalg.pinv(terms.T @ terms, rcond=_COLLINEAR, hermitian=True)
        self.precision = inverse / np.outer(scale, scale)

    def fitted(self, confounds: Confounds) -> np.ndarray:
        """Return anyone's (n, columns) departures from the training means that the fit expects."""
        terms, first_site = confounds.terms - self.centre, int(self.n_covariates)
        unseen = ~confounds.sites[:, self.centre[first_site:] > 0].any(axis=1)
        terms[unseen, first_site:] = 0
        if self.precision is not None:
            terms *= extrapolation_weights(np.vecdot(terms @ self.precision, terms))[:, None]
        return terms @ self.slopes

    def apply(self, features: Features, confounds: Confounds) -> Features:
        adjusted = self.fitted(confounds)
        np.subtract(features.values, adjusted, out=adjusted)
        adjusted[:, self.explained] *= 0  # keeps NaN
        return replace(features, values=adjusted)

    def anonymised(self, features: Features, confounds: Confounds, train: np.ndarray) -> Self:
        """Leave uncorrected a column that just one person of some category has: it is theirs."""
        present, members = ~np.isnan(features.values[train]), confounds.terms[train] == 1
        lone = (members.T.astype(float) @ present == 1).any(axis=0) & ~present.all(axis=0)
        step = copy.copy(self)
        step.slopes = np.where(lone, 0.0, self.slopes)
        return step

    def arrays(self) -> Arrays:
        return prefixed("confounds", vars(self))

    @classmethod
    def restore(cls, arrays: Arrays) -> Self | None:
        step = cls()
        vars(step).update(under("confounds", arrays))
        return step if vars(step) else None


def _regress(values: np.ndarray, terms: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the slopes on centred terms, and which columns they explain entirely."""
    present = ~np.isnan(values)
    filled = np.where(present, values, 0.0)
    counts = present.sum(axis=0)
    centred = np.where(present, filled - filled.sum(axis=0) / np.maximum(counts, 1), 0.0)
    products = terms.T @ centred
    slopes = np.linalg.pinv(terms.T @ terms, rcond=_COLLINEAR, hermitian=True) @ products
    gappy = counts < len(values)
    if gappy.any():
        slopes[:, gappy] = _slopes_with_gaps(present[:, gappy], products[:, gappy], terms)
    fitted = np.where(present, terms @ slopes, 0.0)
    fitted -= present * (fitted.sum(axis=0) / np.maximum(counts, 1))
    left = np.sum((centred - fitted) ** 2, axis=0)
    return slopes, left <= 1e-20 * np.sum(filled**2, axis=0)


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
