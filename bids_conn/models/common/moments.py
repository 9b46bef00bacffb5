"""Each class's means and variances in several training sets, and the statistics made of them."""

from functools import cache
from typing import NamedTuple

import numpy as np
from scipy.special import stdtr, stdtrit

from bids_conn.kernels.jit import kernel
from bids_conn.models.common.linear import NEGLIGIBLE_SPREAD, reciprocal
from bids_conn.models.common.splitting import INNER_FOLDS

#: A sum of squares that cancels to less than this share of its terms is rounding.
_CANCELLED = 1e-13
#: The Inf-FS toolbox's stand-in for a zero denominator of the Fisher ratio.
_ZERO_DENOMINATOR = 10_000.0


class Moments(NamedTuple):
    """Moments of every column in k training sets."""

    #: (k, 2): the size of each class.
    counts: np.ndarray
    #: (k, columns): over both classes.
    mean: np.ndarray
    #: (k, columns): the 1/n standard deviation over both classes; exactly 0 if constant.
    spread: np.ndarray
    #: (k, columns): the mean of class 1 minus that of class 0; exactly 0 if constant.
    difference: np.ndarray
    #: (k, 2, columns): 1/(n - 1) variances within classes; 0 for a class of one.
    variances: np.ndarray


def class_moments(
    values: np.ndarray, labels: np.ndarray, folds: np.ndarray, sets: np.ndarray
) -> Moments:
    """Return the moments of training sets that are unions of folds, in one pass over the values.

    Parameters
    ----------
    values : (n, columns) array
    labels : (n,) array of 0 and 1
    folds : (n,) int
        Below ``INNER_FOLDS``; -1 for a participant who must not be read.
    sets : (k, INNER_FOLDS) bool
        The folds in each training set. Each set holds both classes.
    """
    cells = np.where(folds < 0, -1, 2 * folds.astype(np.int64) + labels)
    taken = cells >= 0
    # Sums about a training participant, not about zero, keep their digits.
    origin = values[taken.argmax()].astype(np.float64)
    by_cell = np.zeros((2 * INNER_FOLDS, 2, values.shape[1]))
    _add_to_cells(values, origin, cells, by_cell)
    member = sets.astype(np.float64)
    counts = member @ np.bincount(cells[taken], minlength=2 * INNER_FOLDS).reshape(-1, 2)
    sums = (member @ by_cell.reshape(INNER_FOLDS, -1)).reshape(len(sets), 2, 2, -1)
    mean, spread, difference = np.empty((3, len(sets), len(origin)))
    moments = Moments(counts, mean, spread, difference, np.empty((len(sets), 2, len(origin))))
    _finish(sums, origin, moments)
    return moments


@kernel
def _add_to_cells(
    values: np.ndarray, origin: np.ndarray, cells: np.ndarray, sums: np.ndarray
) -> None:
    for row in range(len(cells)):
        if cells[row] >= 0:
            first, second = sums[cells[row], 0], sums[cells[row], 1]
            for column in range(len(origin)):
                offset = values[row, column] - origin[column]
                first[column] += offset
                second[column] += offset * offset


@kernel
def _finish(sums: np.ndarray, origin: np.ndarray, moments: Moments) -> None:
    """Turn (set, class, power, column) sums about the origin into moments."""
    for k in range(len(sums)):
        n0, n1 = moments.counts[k, 0], moments.counts[k, 1]
        for j in range(len(origin)):
            sum0, sum1 = sums[k, 0, 0, j], sums[k, 1, 0, j]
            squares0, squares1 = sums[k, 0, 1, j], sums[k, 1, 1, j]
            spread = np.sqrt(_scatter(sum0 + sum1, squares0 + squares1, n0 + n1) / (n0 + n1))
            varies = spread > NEGLIGIBLE_SPREAD * abs(origin[j])
            moments.mean[k, j] = origin[j] + (sum0 + sum1) / (n0 + n1)
            moments.spread[k, j] = varies * spread
            moments.difference[k, j] = varies * (sum1 / n1 - sum0 / n0)
            moments.variances[k, 0, j] = _scatter(sum0, squares0, n0) / max(n0 - 1, 1.0)
            moments.variances[k, 1, j] = _scatter(sum1, squares1, n1) / max(n1 - 1, 1.0)


@kernel
def _scatter(total: float, squares: float, count: float) -> float:
    scatter = squares - total * total / count
    return scatter if scatter > _CANCELLED * squares else 0.0


def fisher_ratio(moments: Moments) -> np.ndarray:
    """Return the (k, columns) ratios h = (mean₁ - mean₀)² / (variance₁ + variance₀)."""
    within = moments.variances.sum(axis=1)
    return moments.difference**2 / np.where(within > 0, within, _ZERO_DENOMINATOR)


def welch_passes(moments: Moments, level: float) -> np.ndarray:
    """Return (k, columns) bool: Welch's two-sided p is below the level.

    Nothing passes in a set with a class of one, whose variance is unknown.
    """
    passes = np.zeros(moments.mean.shape, dtype=bool)
    for k in np.flatnonzero(moments.counts.min(axis=1) > 1):
        counts = moments.counts[k]
        errors = moments.variances[k] / counts[:, None]
        error, squared = errors[0] + errors[1], moments.difference[k] ** 2
        # The degrees of freedom lie between two bounds, so few columns need their own p.
        passes[k] = squared > error * _critical_t(counts.min() - 1, level) ** 2
        possible = squared > error * _critical_t(counts.sum() - 2, level) ** 2
        close = np.flatnonzero(possible & ~passes[k])
        freedom = reciprocal(1 / (counts - 1) @ (errors[:, close] / error[close]) ** 2)
        passes[k, close] = 2 * stdtr(freedom, -np.sqrt(squared[close] / error[close])) < level
    return passes


def paired_passes(moments: Moments, level: float) -> np.ndarray:
    """Return (k, columns) bool: the paired t's p is below the level, for classes that mirror."""
    passes = np.zeros(moments.mean.shape, dtype=bool)
    for k in np.flatnonzero(moments.counts[:, 0] > 1):
        people = moments.counts[k, 0]
        error = 4 * moments.variances[k, 0] / people  # a row is half of a change
        passes[k] = moments.difference[k] ** 2 > error * _critical_t(people - 1, level) ** 2
    return passes


@cache
def _critical_t(freedom: float, level: float) -> float:
    return float(stdtrit(freedom, level / 2))
