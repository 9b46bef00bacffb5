"""Scans that are not independent, of one person or one family, and algebra within their blocks."""

from collections.abc import Callable
from functools import cached_property

import numpy as np
from scipy import sparse

#: An eigenvalue under this share of the largest is rounding.
_ROUNDING = 1e-10


class Clusters:
    """Takes the (n,) number of each scan's cluster, counted from 0."""

    def __init__(self, numbers: np.ndarray) -> None:
        self.numbers, self.sizes = numbers, np.bincount(numbers)

    def sums(self, rows: np.ndarray) -> np.ndarray:
        """Add (n, columns) values up, cluster by cluster."""
        return np.asarray(self._members @ rows)

    def whiten(self, rows: np.ndarray, correlation: float) -> np.ndarray:
        """Return (n, columns) values that would be uncorrelated, had each cluster this correlation.

        Least squares on them is generalised least squares with exchangeable errors.
        """
        if not correlation:
            return rows
        theta = 1 - np.sqrt((1 - correlation) / (1 + (self.sizes - 1) * correlation))
        return rows - (self.sums(rows) * (theta / self.sizes)[:, None])[self.numbers]

    def products(self, rows: np.ndarray) -> sparse.csr_array:
        """Return the clusters' blocks of ``rows @ rows.T``."""
        return self._block_diagonal(lambda members: (own := rows[members]) @ own.mT)

    def leverage_correction(self, basis: np.ndarray) -> sparse.csr_array:
        """Return each cluster's (I − H)^−½, given an orthonormal (n, rank) basis of the model.

        Times the residuals, it gives back the variance that the fit took (Bell and McCaffrey 2002).
        """

        def block(members: np.ndarray) -> np.ndarray:
            own = basis[members]
            return matrix_power(np.eye(members.shape[1]) - own @ own.mT, -0.5, scale=1)

        return self._block_diagonal(block)

    @cached_property
    def _members(self) -> sparse.csr_array:
        n = len(self.numbers)
        return sparse.csr_array((np.ones(n), (self.numbers, np.arange(n))))

    @cached_property
    def _by_size(self) -> list[np.ndarray]:
        """The (clusters, size) rows of all the clusters of each size."""
        order = np.argsort(self.numbers, kind="stable")
        sizes = self.sizes[self.numbers[order]]
        return [order[sizes == size].reshape(-1, size) for size in np.unique(sizes)]

    def _block_diagonal(self, blocks_of: Callable[[np.ndarray], np.ndarray]) -> sparse.csr_array:
        entries = [
            np.broadcast_arrays(blocks_of(members), members[:, :, None], members[:, None])
            for members in self._by_size
        ]
        values, rows, columns = (
            np.concatenate(part, axis=None) for part in zip(*entries, strict=True)
        )
        return sparse.csr_array((values, (rows, columns)))


def matrix_power(symmetric: np.ndarray, power: float, scale: float | None = None) -> np.ndarray:
    """Raise (..., k, k) positive semi-definite matrices to a power, within their range.

    Eigenvalues count as zero beside ``scale``, or else beside each matrix's largest.
    """
    spectrum, axes = np.linalg.eigh(symmetric)
    is_kept = spectrum > _ROUNDING * (scale or spectrum[..., -1:])
    powers = np.where(is_kept, spectrum, 1) ** power * is_kept
    return (axes * powers[..., None, :]) @ axes.mT
