"""Models as weights on the training points, which needs no decomposition of a large study.

With X the centred points, the slopes are X'α and the log-odds Kα, for K = XX'. A step of the solver
is then one product with K, whatever the number of edges. Only K's leading axes are found, to
precondition: the rest of its spectrum is nearly flat.
"""

from typing import NamedTuple

import numpy as np

_LEADING_AXES = 96
#: An axis with less than this share of the largest one's variance is left with the rest.
_FAINT = 1e-4


class DualBasis(NamedTuple):
    """Products of points with m training points, behind a first column of ones."""

    train: np.ndarray
    others: np.ndarray
    #: (m, k): the weights that make the orthonormal leading axes, and the points on those.
    axes: np.ndarray
    scores: np.ndarray
    #: (k,) each axis's sum of squares, and the mean of the others'.
    energy: np.ndarray
    rest: float

    def gradient(self, pulls: np.ndarray) -> np.ndarray:
        return np.column_stack([pulls.sum(axis=1), pulls])

    def precondition(
        self, descent: np.ndarray, curvature: np.ndarray, penalty: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        curvature, penalty = curvature[:, None], penalty[:, -1:]
        flat = 1 / (curvature * self.rest + penalty)
        along = (descent[:, 1:] @ self.scores) * (1 / (curvature * self.energy + penalty) - flat)
        scaled = descent * flat
        scaled[:, 1:] += along @ self.axes.T
        scaled[:, 0] = 0
        products = scaled @ self.train.T
        scaled[:, :1] = intercept = descent[:, :1] / (curvature * len(self.train))
        return scaled, np.hstack([intercept, products]), products + intercept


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
