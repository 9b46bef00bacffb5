"""From a participant's matrices to the row of edge values that the group level analyses."""

import numpy as np

# A correlation of exactly one has no finite z.
_LARGEST_R = 0.99999
#: Streamline counts are scaled to this total, which is the same for every participant and study.
COMMON_TOTAL = 1e6


def poolable(edges: np.ndarray, kind: str) -> np.ndarray:
    """Put one run's edges on the scale on which runs are averaged.

    Correlations become Fisher's z, and counts their share of all streamlines between regions.
    """
    if kind == "correlation":
        return np.arctanh(np.clip(edges, -_LARGEST_R, _LARGEST_R))
    if kind == "counts":
        return edges / (np.nansum(edges) or np.nan)
    return edges


def analysable(pooled: np.ndarray, kind: str, *, for_colouring: bool) -> np.ndarray:
    """Return the values that a method sees.

    For a colouring, no connection is a state of its own and becomes NaN. Other methods need a
    number there, which log(1 + count) provides.
    """
    if for_colouring and kind in ("counts", "weights"):
        present = np.where(pooled == 0, np.nan, pooled)
        return np.log(present) if kind == "counts" else present
    return np.log1p(pooled * COMMON_TOTAL) if kind == "counts" else pooled


def shrunk_covariance(series: np.ndarray) -> np.ndarray:
    """Return Ledoit and Wolf's estimate from standardised (volumes, nodes) series.

    It can be inverted even when there are fewer volumes than nodes.
    """
    # Not at the top: the participant level would spend a second on it, and never use it.
    from sklearn.covariance import ledoit_wolf

    return ledoit_wolf((series - series.mean(axis=0)) / series.std(axis=0))[0]


def partial_correlation(covariance: np.ndarray) -> np.ndarray:
    """Return each pair's correlation given all other nodes; the diagonal means nothing."""
    precision = np.linalg.inv(covariance)
    scale = np.sqrt(np.diag(precision))
    return -precision / np.outer(scale, scale)
