"""Edges as one training set standardises them: their products, and a model's activation pattern."""

from collections.abc import Iterator

import numpy as np

from bids_conn.models.base import Data
from bids_conn.models.common.linear import NEGLIGIBLE_SPREAD, column_blocks, reciprocal
from bids_conn.models.common.views import AdjustedMatrix, Matrix, column_spreads


def standardised_blocks(
    values: Matrix, train: np.ndarray, entries: int = 2**17
) -> Iterator[tuple[slice, np.ndarray, np.ndarray]]:
    """Yield some columns, everyone's values there with the training set first, and their spread.

    The training set has a mean of 0 and a standard deviation of 1. A constant column is 0.
    """
    order, size = np.argsort(~train, kind="stable"), int(train.sum())
    matrix = values if isinstance(values, AdjustedMatrix) else AdjustedMatrix.unadjusted(values)
    for block in column_blocks(values.shape[1], len(values), entries):
        points = matrix.read(order, block, matrix.precision)
        least = NEGLIGIBLE_SPREAD * np.abs(points[0])
        points -= points[0].copy()  # exact for a constant column, as its mean would not be
        points -= points[:size].mean(axis=0)
        spread = np.sqrt(np.einsum("ij,ij->j", points[:size], points[:size]) / size)
        spread *= spread > least
        points *= reciprocal(spread).astype(points.dtype)
        yield block, points, spread


def standardised_gram(values: Matrix, train: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the (n, n) products of those points, and each column's spread."""
    gram, spreads = np.zeros((len(values), len(values))), np.empty(values.shape[1])
    for block, points, spread in standardised_blocks(values, train, max(gram.size, 2**20)):
        gram += points @ points.T
        spreads[block] = spread
    return gram, spreads


def standardised_points(values: Matrix, train: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the points themselves, in the columns that vary, and each column's spread."""
    parts = [(own[:, spread > 0], spread) for _, own, spread in standardised_blocks(values, train)]
    points, spreads = map(np.hstack, zip(*parts, strict=True))
    return points.astype(np.float64, copy=False), spreads


class ActivationPatterns:
    """Gives the size of each edge's pattern in one training set (Haufe et al. 2014)."""

    def __init__(self, data: Data, train: np.ndarray, spread: np.ndarray) -> None:
        """Take the ``spread`` of the columns that the model was fitted on."""
        self.train, self.edges = train, data.values if data.edges is None else data.edges
        own = spread if data.edges is None else column_spreads(data.edges, train)
        self.precision = reciprocal(own)

    def __call__(self, contrasts: np.ndarray) -> np.ndarray:
        """Turn (L, m) vectors from :func:`~.linear.haufe_contrast` into (L, edges) sizes."""
        of_everyone = np.zeros((len(contrasts), len(self.train)))
        of_everyone[:, self.train] = contrasts
        patterns = of_everyone @ self.edges
        patterns *= self.precision
        return np.abs(patterns, out=patterns)
