"""All that labels do not change about a training set and its inner folds.

With X the centred points, the slopes are X'α and the log-odds Kα, for K = XX'. A step of the solver
is then one product with K, whatever the number of edges. Only K's leading axes are found, to
precondition: the rest of its spectrum is nearly flat.
"""

from typing import NamedTuple

import numpy as np

from bids_conn.models.base import Data
from bids_conn.models.common.linear import (
    Components,
    components_of,
    principal_components,
    reciprocal,
    training_spread,
)
from bids_conn.models.common.logistic_solver import Basis, Coordinates, DualBasis, with_intercept
from bids_conn.models.common.standardised import standardised_gram, standardised_points
from bids_conn.models.common.views import weighted_sum

_LEADING_AXES = 96
#: An axis with less than this share of the largest one's variance is left with the rest.
_FAINT = 1e-4
#: Up to so many training participants, a decomposition costs less than it saves.
MOST_DECOMPOSED = 300


def dual_of(gram: np.ndarray, out: np.ndarray, terms: np.ndarray, precision: type) -> DualBasis:
    """Return the coordinates of some points, less their least-squares fit on some terms.

    Parameters
    ----------
    gram : (n, n) array
        The points' products.
    out : (n,) bool array
        Those who are held out, also from that fit.
    terms : (n, q) array
        With a column of ones.
    precision : numpy.float32 or numpy.float64
    """
    # The points become (I − T·F)X, so their products change by T·M + M'·T'.
    fit = np.zeros(terms.shape[::-1])
    fit[:, ~out] = np.linalg.pinv(terms[~out], rcond=1e-8)
    fitted = fit @ gram
    fitted -= (fitted @ fit.T) @ terms.T / 2
    left, right = np.hstack([terms, fitted.T]), np.vstack([fitted, terms.T])[:, ~out]
    columns = 1 + np.count_nonzero(~out)
    train: np.ndarray = np.ones((columns - 1, columns), precision)
    others: np.ndarray = np.ones((np.count_nonzero(out), columns), precision)
    for block, rows in ((train, np.flatnonzero(~out)), (others, np.flatnonzero(out))):
        for start in range(0, len(rows), 256):  # so that no second copy is made
            some = rows[start : start + 256]
            block[start : start + 256, 1:] = gram[some].compress(~out, axis=1) - left[some] @ right
    axes, scores, energy = _leading_axes(train[:, 1:])
    rest = (np.trace(train[:, 1:]) - energy.sum()) / (len(train) - len(energy))
    rest = max(float(rest), _FAINT * float(energy.max(initial=0)))
    return DualBasis(train, others, axes, scores, energy, rest)


def _leading_axes(gram: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Find about the leading principal axes, by subspace iteration from some of the points."""
    span = gram[:, :: max(1, len(gram) // _LEADING_AXES)][:, :_LEADING_AXES]
    span = np.linalg.qr(gram @ np.linalg.qr(span).Q).Q
    images = gram @ span
    lengths, turn = np.linalg.eigh(span.T @ images)
    kept = lengths > _FAINT * lengths.max()
    turn = turn[:, kept] / np.sqrt(lengths[kept])
    energy, second = np.linalg.eigh((images @ turn).T @ (images @ turn))
    return span @ (turn @ second), images @ (turn @ second), energy


class Fold(NamedTuple):
    """One outer fold with m training participants."""

    #: (n,) bool.
    train: np.ndarray
    #: (edges,): the standard deviation in the training set, exactly 0 for a constant edge.
    spread: np.ndarray
    #: How many edges are not constant, and at least 1.
    varying: int
    basis: Coordinates
    #: For each inner fold, who of the m it holds out, and the basis of the rest. Tuning only
    #: compares losses, so single precision is enough there: half the time and memory.
    inner: list[tuple[np.ndarray, Coordinates]]

    def weights(self, values: np.ndarray, models: np.ndarray) -> np.ndarray:
        """Turn (..., k) models of everyone into (edges, ...) weights, in the data's units."""
        slopes, basis = models[..., 1:], self.basis
        if isinstance(basis, Basis):
            slopes = (slopes / basis.energy[1:]) @ basis.train[:, 1:].T
        return (reciprocal(self.spread) ** 2 / self.varying * weighted_sum(values, slopes)).T


def prepare_fold(data: Data, train: np.ndarray, inner: np.ndarray) -> Fold:
    """Standardise by an (n,) training set, and find its coordinates and its inner folds'."""
    values, size = data.values, int(train.sum())
    removed = np.empty((size, 0)) if data.removed is None else data.removed[train]
    outs = [inner[train] == fold for fold in np.unique(inner[train])]
    splits = [(out, _terms(removed, out)) for out in outs if not out.all()]
    is_large = size > MOST_DECOMPOSED
    is_narrow = 2 * values.shape[1] <= size
    matrix, spread = (standardised_points if is_narrow else standardised_gram)(values, train)
    varying = max(int(np.count_nonzero(spread)), 1)
    matrix /= np.sqrt(varying) if is_narrow else varying
    if is_narrow:
        outer = principal_components(matrix[:size], matrix[size:])
    elif is_large:
        out, ones = np.arange(len(values)) >= size, np.ones((len(values), 1))
        dual = dual_of(matrix, out, ones, np.float64)
        del matrix
        duals = [(out, dual_of(dual.train[:, 1:], out, terms, np.float32)) for out, terms in splits]
        return Fold(train, spread, varying, dual, [*duals])
    else:
        outer = components_of(*np.split(matrix[:, :size], [size]))
    # With far more people than edges, the outer fold's components nearly are the inner folds'.
    rotate = _as_they_are if is_large else principal_components
    bases = [
        (out, with_intercept(rotate(*_split(outer.train, out, terms)), np.float32))
        for out, terms in splits
    ]
    return Fold(train, spread, varying, with_intercept(outer, np.float64), [*bases])


def _terms(removed: np.ndarray, out: np.ndarray) -> np.ndarray:
    """Return an intercept, and the confounds as standardised by an inner training set.

    They are removed anew in each. Removing them from it and those it holds out at once makes each
    side the mirror of the other in the confounds. Light penalties would then predict the held-out
    backwards, and never be chosen.
    """
    standard = (removed - removed[~out].mean(axis=0)) * reciprocal(training_spread(removed[~out]))
    return np.column_stack([np.ones(len(out)), standard])


def _split(rows: np.ndarray, out: np.ndarray, terms: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return an inner training set and those it holds out, less its fit on the terms."""
    rows = rows - terms @ (np.linalg.pinv(terms[~out], rcond=1e-8) @ rows[~out])
    return rows[~out], rows[out]


def _as_they_are(train: np.ndarray, others: np.ndarray) -> Components:
    return Components(train, others, np.square(train).sum(axis=0))
