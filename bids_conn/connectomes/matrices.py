"""Bring other programs' connectivity matrices into one form: full and symmetric."""

import numpy as np

# Of the largest value: text rounded to a few digits may differ across the diagonal by this.
_ROUNDING = 1e-3


def is_filled(matrix: np.ndarray) -> np.ndarray:
    """Tell which entries are neither zero nor missing."""
    return (matrix > 0) | (matrix < 0)


def is_triangular(matrix: np.ndarray) -> bool:
    """Tell whether one side of the diagonal is filled and the other is zero or missing."""
    filled = is_filled(matrix)
    return bool(np.tril(filled, -1).any() != np.triu(filled, 1).any())


def mirror(matrix: np.ndarray) -> np.ndarray:
    """Fill the empty side of a triangular matrix; the diagonal is not doubled."""
    upper = matrix if np.triu(np.nan_to_num(matrix), 1).any() else matrix.T
    return np.triu(upper) + np.triu(upper, 1).T


def is_symmetric(matrix: np.ndarray) -> bool:
    """Tell whether a matrix equals its transpose, up to rounding."""
    is_edge = np.isfinite(matrix) & ~np.eye(len(matrix), dtype=bool)
    largest = max(matrix.max(initial=0, where=is_edge), -matrix.min(initial=0, where=is_edge))
    with np.errstate(invalid="ignore"):
        gaps = matrix - matrix.T
    unclear = ~((gaps <= _ROUNDING * largest) & (gaps >= -_ROUNDING * largest))
    return np.array_equal(matrix[unclear], matrix.T[unclear], equal_nan=True)


def per_seed(matrix: np.ndarray, totals: np.ndarray) -> np.ndarray:
    """Divide each seed's row by its number of streamlines; a seed that kept none gives zeros."""
    return np.divide(matrix, totals[:, None], out=np.zeros_like(matrix), where=totals[:, None] > 0)
