"""Each edge's own test statistic, for many label vectors at once, by matrix products."""

from typing import NamedTuple, Self

import numpy as np

#: An edge of which the confounds leave less than this share is explained by them.
_ROUNDING = 1e-10


class RobustT(NamedTuple):
    """The t of the label in edge ~ label + confounds, with HC2 variance.

    Without confounds it is exactly Welch's t. With g the label and r an edge, both projected off
    the confounds: b = g·r / g·g, and var b = Σ g²(r − g b)² / (1 − leverage) / (g·g)². Expanding
    the square leaves products of vectors with r and r², which labels do not change.
    """

    #: (n, rank): an orthonormal basis of the intercept and the confounds.
    basis: np.ndarray
    #: (n, columns) with unit norm; zero where an edge is constant or the confounds explain it.
    residuals: np.ndarray
    squares: np.ndarray

    @classmethod
    def prepare(cls, values: np.ndarray, confounds: np.ndarray) -> Self:
        """Project (n, columns) values off (n, q) confounds."""
        basis = _orthonormal_basis(confounds)
        residuals = values - basis @ (basis.T @ values)
        norms = np.linalg.norm(residuals, axis=0)
        residuals /= np.where(norms > _ROUNDING * np.linalg.norm(values, axis=0), norms, np.inf)
        return cls(basis, residuals, residuals**2)

    def __call__(self, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return t and its Welch-Satterthwaite degrees of freedom, each (vectors, columns)."""
        g = labels - (labels @ self.basis) @ self.basis.T
        norms = np.linalg.norm(g, axis=1, keepdims=True)
        g /= np.where(norms > 1e-8, norms, np.inf)
        leverage = np.sum(self.basis**2, axis=1) + g**2
        weights = g**2 / np.maximum(1 - leverage, 1e-8)
        effect = g @ self.residuals
        variance, uncertainty = np.zeros_like(effect), np.zeros_like(effect)
        for group in np.unique(labels):
            w = weights * (labels == group)
            share = w @ self.squares
            share -= effect * (2 * ((w * g) @ self.residuals) - effect * _row_sums(w * g**2))
            np.maximum(share, 1e-15, out=share)  # groups without any spread get a large, finite t
            effective_n = _row_sums(w) ** 2 / np.maximum(_row_sums(w**2), 1e-300)
            variance += share
            uncertainty += share**2 / np.maximum(effective_n - 1, 1)
        return effect / np.sqrt(variance), variance**2 / uncertainty


def normal_score(t: np.ndarray, freedom: np.ndarray) -> np.ndarray:
    """Return the |z| with the tail probability of t, by Wallace's (1959) approximation.

    When the smaller group has the larger spread, the real labels give t fewer degrees of freedom
    than permuted ones do. Their largest |t| would then win too often; their largest |z| does not.
    """
    return np.asarray(
        np.sqrt(freedom * np.log1p(t**2 / freedom)) * (8 * freedom + 1) / (8 * freedom + 3)
    )


class ChiSquare(NamedTuple):
    """Pearson's chi-square of each edge's colouring against class, as a normal score.

    Edges differ in their number of colours; Wilson and Hilferty's cube root puts them on one scale.
    """

    #: (n, colours in use), float32 indicators, edge by edge.
    indicators: np.ndarray
    #: Where each edge's columns start.
    starts: np.ndarray

    @classmethod
    def prepare(cls, colours: np.ndarray) -> Self:
        """Code (n, edges) colours."""
        used = np.array([(colours == colour).any(axis=0) for colour in range(colours.max() + 1)])
        edge, colour = np.nonzero(used.T)
        starts = np.flatnonzero(np.diff(edge, prepend=-1))
        return cls((colours[:, edge] == colour).astype(np.float32), starts)

    def __call__(self, labels: np.ndarray) -> np.ndarray:
        """Return (vectors, edges), never negative; zero for an edge of one colour."""
        totals = self.indicators.sum(axis=0, dtype=np.float64)
        groups = np.unique(labels)
        cells = np.zeros((len(labels), len(totals)))
        for group in groups:
            member = labels == group
            expected = member.mean(axis=1, keepdims=True) * totals
            cells += (member.astype(np.float32) @ self.indicators - expected) ** 2 / expected
        n_colours = np.diff(self.starts, append=len(totals))
        freedom = np.maximum(n_colours - 1, 1) * (len(groups) - 1)
        root = np.cbrt(np.add.reduceat(cells, self.starts, axis=1) / freedom)
        return np.maximum((root - 1 + 2 / (9 * freedom)) * np.sqrt(4.5 * freedom), 0)


def adjusted_values(values: np.ndarray, confounds: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Remove the confounds' part of edge ~ label + confounds from (n, columns) values.

    The groups' means then differ by the label's coefficient, which is what is tested, and each
    group's spread is that of its residuals. The mean of everyone stays as it was.
    """
    if not confounds.size:
        return values
    basis = _orthonormal_basis(confounds)
    residuals, g = values - basis @ (basis.T @ values), labels - basis @ (basis.T @ labels)
    residuals[
        :, np.linalg.norm(residuals, axis=0) <= _ROUNDING * np.linalg.norm(values, axis=0)
    ] = 0
    if np.linalg.norm(g) > 1e-8:
        residuals += np.outer(labels - labels.mean() - g, g @ residuals / (g @ g))
    return residuals + values.mean(axis=0)


def leverage(confounds: np.ndarray) -> np.ndarray:
    """Return each participant's weight in their own fitted value, for (n, q) confounds."""
    return np.sum(_orthonormal_basis(confounds) ** 2, axis=1)


def _orthonormal_basis(confounds: np.ndarray) -> np.ndarray:
    """Return (n, rank) columns that span the intercept and the confounds."""
    varying = confounds[:, np.ptp(confounds, axis=0) > 0]
    standard = (varying - varying.mean(axis=0)) / varying.std(axis=0)
    terms = np.column_stack([np.ones(len(confounds)), standard])
    axes, sizes, _ = np.linalg.svd(terms, full_matrices=False)
    return axes[:, sizes > 1e-8 * sizes[0]]


def _row_sums(rows: np.ndarray) -> np.ndarray:
    return rows.sum(axis=1, keepdims=True)
