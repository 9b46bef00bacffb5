"""Matrices of which no copy is made: some rows of another, and one without its confounds.

A fine atlas has half a million edges. A copy for every fold and check would fill a laptop.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from bids_conn.models.common.linear import BLOCK_ENTRIES, Components, column_blocks, training_spread


@dataclass(frozen=True, eq=False)
class SomeRows:
    """``source[rows]``. It can be indexed as ``[rows, columns]``, and read row by row."""

    source: np.ndarray
    rows: np.ndarray
    ndim = 2

    @property
    def shape(self) -> tuple[int, ...]:
        """(n, columns)."""
        return len(self.rows), self.source.shape[1]

    @property
    def dtype(self) -> np.dtype:
        """That of the source."""
        return self.source.dtype

    def __len__(self) -> int:
        return len(self.rows)

    def __iter__(self) -> Iterator[np.ndarray]:
        return (self.source[row] for row in self.rows)

    def __getitem__(self, index: tuple[Any, Any]) -> np.ndarray:
        return self.source[:, index[1]][self.rows[index[0]]]


@dataclass(frozen=True, eq=False)
class AdjustedMatrix:
    """``source - terms @ slopes``, as float64.

    It can be indexed as ``[rows, columns]``, multiplied from the left, and turned into an array.
    """

    #: (n, columns) float32 or float64.
    source: np.ndarray | SomeRows
    #: (n, q) and (q, columns).
    terms: np.ndarray
    slopes: np.ndarray
    #: (columns,) bool: nothing but rounding is left of these, so they read as zero.
    explained: np.ndarray
    #: That of its products. Single precision takes half the time.
    precision: type = np.float64

    #: Makes NumPy leave ``array @ self`` to this class.
    __array_ufunc__ = None

    @classmethod
    def unadjusted(cls, source: np.ndarray) -> Self:
        """Return a matrix as it is."""
        n, columns = source.shape
        return cls(source, np.empty((n, 0)), np.empty((0, columns)), np.zeros(columns, bool))

    @property
    def shape(self) -> tuple[int, ...]:
        """(n, columns)."""
        return self.source.shape

    def __len__(self) -> int:
        return len(self.source)

    def __getitem__(self, index: tuple[Any, Any]) -> np.ndarray:
        return self.read(*index, np.float64)

    def read(self, rows: Any, columns: Any, precision: type) -> np.ndarray:
        """Return some rows of some columns, worked out in that precision."""
        is_block = isinstance(columns, slice)
        given = self.source[rows, columns] if is_block else self.source[:, columns][rows]
        if not len(self.slopes):
            return given.astype(precision, copy=False)
        adjusted = np.matmul(self.terms[rows], self.slopes[:, columns], dtype=precision)
        np.subtract(given, adjusted, out=adjusted)
        adjusted[:, self.explained[columns]] *= 0  # keeps NaN
        return adjusted

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self[:, :], dtype, copy=copy or None)

    def __rmatmul__(self, weights: np.ndarray) -> np.ndarray:
        products = np.empty((*weights.shape[:-1], self.shape[1]))
        of_terms, weights = weights @ self.terms, weights.astype(self.precision)
        for block in column_blocks(self.shape[1], len(self), BLOCK_ENTRIES):
            fitted = of_terms @ self.slopes[:, block]
            np.subtract(weights @ self.source[:, block], fitted, out=products[..., block])
        products[..., self.explained] = 0
        return products


#: What a method that reads blocks of columns may be given.
Matrix = np.ndarray | AdjustedMatrix


def column_means(values: Matrix) -> np.ndarray:
    """Return the mean of each column."""
    return np.full(len(values), 1 / len(values)) @ values


def column_spreads(values: Matrix, rows: np.ndarray | slice = slice(None)) -> np.ndarray:
    """Return each column's :func:`~.linear.training_spread` among some rows."""
    blocks = column_blocks(values.shape[1], len(values))
    return np.concatenate([training_spread(values[rows, block]) for block in blocks])


def column_weights(train: Matrix, components: Components, slopes: np.ndarray) -> np.ndarray:
    """Turn (..., r) slopes on principal components into (..., d) weights on ``train``'s columns."""
    return weighted_sum(train, (slopes / components.energy) @ components.train.T)


def weighted_sum(points: Matrix, weights: np.ndarray) -> np.ndarray:
    """Return (..., d) sums of (m, d) points about their mean, for (..., m) weights."""
    parts = (points[:, block] for block in column_blocks(points.shape[1], len(points)))
    return np.concatenate([weights @ (part - part.mean(axis=0)) for part in parts], axis=-1)
