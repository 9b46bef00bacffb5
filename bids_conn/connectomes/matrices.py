"""Bring matrices into one form, and turn them into the edge values that are analysed."""

import numpy as np

# Of the largest value: text rounded to a few digits may differ across the diagonal by this.
_ROUNDING = 1e-3
# A correlation of exactly one has no finite z.
_LARGEST_R = 0.99999
#: Streamline counts are scaled to this total, which is the same for every participant and study.
COMMON_TOTAL = 1e6
#: The identity's share of a matrix whose logarithm is taken. It bounds the smallest eigenvalues.
_SHRINKAGE = 0.2
#: Rounding to two decimals leaves no eigenvalue of a true correlation matrix much under this.
_LEAST_EIGENVALUE = -0.1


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


def poolable(edges: np.ndarray, kind: str) -> np.ndarray:
    """Put one run's edges on the scale on which runs are averaged.

    Correlations become Fisher's z, and counts their share of all streamlines between regions.
    """
    if kind == "correlation":
        return np.arctanh(np.clip(edges, -_LARGEST_R, _LARGEST_R))
    if kind == "counts":
        return edges / (np.nansum(edges) or np.nan)
    return edges


def analysable(pooled: np.ndarray, kind: str, *, with_gaps: bool) -> np.ndarray:
    """Return the values that a method sees.

    With gaps, no connection is a state of its own and becomes NaN. Other methods need a
    number there, which log(1 + count) provides.
    """
    if with_gaps and kind in ("counts", "weights"):
        present = np.where(pooled == 0, np.nan, pooled)
        return np.log(present) if kind == "counts" else present
    return np.log1p(pooled * COMMON_TOTAL) if kind == "counts" else pooled


def matrix_logarithm(correlations: np.ndarray) -> np.ndarray | None:
    """Return logm(0.8 R + 0.2 I), or None if R is not positive semi-definite."""
    spectrum, axes = np.linalg.eigh(correlations)
    if spectrum[0] < _LEAST_EIGENVALUE:
        return None
    return (axes * np.log((1 - _SHRINKAGE) * spectrum + _SHRINKAGE)) @ axes.T


def shrunk_covariance(series: np.ndarray) -> np.ndarray:
    """Return Ledoit and Wolf's estimate from standardised (volumes, nodes) series.

    It can be inverted even when there are fewer volumes than nodes.
    """
    # nilearn's ConnectivityMeasure gives the same, but makes a run of partial correlations slower.
    # Not at the top: the participant level would spend a second on it, and never use it.
    from sklearn.covariance import ledoit_wolf

    return ledoit_wolf((series - series.mean(axis=0)) / series.std(axis=0))[0]


def partial_correlation(covariance: np.ndarray) -> np.ndarray:
    """Return each pair's correlation given all other nodes; the diagonal means nothing."""
    precision = np.linalg.inv(covariance)
    scale = np.sqrt(np.diag(precision))
    return -precision / np.outer(scale, scale)
