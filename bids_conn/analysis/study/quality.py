"""Checks of the connectomes that use no label: duplicates, outliers and head motion."""

import math

import numpy as np
from scipy import stats

from bids_conn.models.common.linear import column_blocks

#: Squared distances, as shares of the usual one to a nearest neighbour. Different people in the
#: ABIDE and AOMIC cohorts stay above both.
_SAME_SCAN = 0.1
_SAME_FILE = 1e-3
#: The same, once each row is divided by its own spread. Those people stay above 0.4.
_SAME_PATTERN = 0.25
#: With fewer edges, two people can be that close by chance.
_FEWEST_EDGES = 45
_MOST_EDGES = 20_000
_OUTLIER_Z = 4.0
_ROWS_AT_ONCE = 256


def sampled_edges(count: int) -> slice:
    """Return enough edges to compare whole connectomes by: all of up to 200 nodes."""
    return slice(None, None, math.ceil(count / _MOST_EDGES))


def find_duplicates(values: np.ndarray) -> list[tuple[int, int, bool]]:
    """Return pairs too alike to be two people: both rows, and if only rounding parts them."""
    varying = np.ptp(values, axis=0) > 0
    if varying.sum() < _FEWEST_EDGES:
        return []
    close = _close_pairs(values[:, varying], _SAME_SCAN)
    if not close:
        return []
    # Where a site's values are far smaller than the others', all its people seem close.
    on_one_scale = _close_pairs(_standardised(values[:, varying], axis=1), _SAME_PATTERN)
    shares = {pair: max(close[pair], own) for pair, own in on_one_scale.items() if pair in close}
    return [(*pair, share < _SAME_FILE) for pair, share in shares.items()]


def _close_pairs(values: np.ndarray, share: float) -> dict[tuple[int, int], float]:
    """Return the pairs of rows within a share of the usual squared distance, each with its own."""
    rows = _standardised(values, axis=0)
    norms = np.einsum("ij,ij->i", rows, rows)

    def distances(start: int) -> np.ndarray:
        part = slice(start, start + _ROWS_AT_ONCE)
        squared = norms[part, None] + norms - 2 * rows[part] @ rows.T
        np.fill_diagonal(squared[:, start:], np.inf)
        return squared

    starts = range(0, len(rows), _ROWS_AT_ONCE)
    nearest = np.concatenate([distances(start).min(axis=1) for start in starts])
    usual = max(float(np.median(nearest)), 1e-7 * float(norms.mean()))
    pairs = {}
    for start in starts if nearest.min() < share * usual else []:
        shares = distances(start) / usual
        for row, other in np.argwhere(shares < share):
            if start + row < other:
                pairs[int(start + row), int(other)] = float(shares[row, other])
    return pairs


def typicality(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's correlation with the median row, and whether it is outlyingly low."""
    values = values[:, sampled_edges(values.shape[1])]
    median = _standardised(np.median(values, axis=0), axis=0)
    correlation = _standardised(values, axis=1) @ median / values.shape[1]
    return correlation, are_outliers(correlation)


def are_outliers(correlation: np.ndarray) -> np.ndarray:
    """Tell which of such correlations are far under the rest."""
    z = np.arctanh(np.clip(correlation, -0.99999, 0.99999))
    spread = stats.median_abs_deviation(z, scale="normal")
    return np.asarray(z < np.median(z) - _OUTLIER_Z * spread)


def motion_correlation(values: np.ndarray, motion: np.ndarray) -> np.ndarray:
    """Return each edge's correlation with head motion over those who have it (QC-FC)."""
    known, blocks = ~np.isnan(motion), column_blocks(values.shape[1], len(values))
    weights = _standardised(motion[known], 0) / known.sum()
    return np.concatenate([weights @ _standardised(values[known, block], 0) for block in blocks])


def _standardised(values: np.ndarray, axis: int) -> np.ndarray:
    varies = np.ptp(values, axis=axis, keepdims=True) > 0
    centred = values - values.mean(axis=axis, keepdims=True)
    centred /= np.where(varies, centred.std(axis=axis, keepdims=True), np.inf)
    return centred
