"""Many class-balanced L2 logistic regressions on one matrix, solved together."""

from typing import NamedTuple

import numpy as np

from bids_conn.models.common.linear import Components, balanced_weights

#: Solved when a further step would move the training log-odds by about this much.
TUNING_TOLERANCE = 3e-3
FINAL_TOLERANCE = 1e-9
_MAX_STEPS = 2000
#: Keeps exp finite, and its reciprocal normal, in single precision.
_LARGEST_MARGIN = 40.0


class Basis(NamedTuple):
    """Principal components behind a first column of ones, for the intercept."""

    train: np.ndarray
    others: np.ndarray
    energy: np.ndarray


def with_intercept(components: Components, precision: type[np.floating]) -> Basis:
    """Return the basis of these components. Its precision is the one the solver works in."""
    train, others, energy = (part.astype(precision) for part in components)
    return Basis(
        np.insert(train, 0, 1, axis=1),
        np.insert(others, 0, 1, axis=1),
        np.insert(energy, 0, len(train)),
    )


def solve_logistic(
    basis: Basis,
    labels: np.ndarray,
    costs: np.ndarray,
    tolerance: float,
    start: np.ndarray | None = None,
) -> np.ndarray:
    """Minimise Σ wᵢ log(1 + exp(-yᵢ fᵢ)) + |slopes|² / 2C for each row of labels.

    The method is conjugate gradients. If every participant had the same curvature, the Hessian
    on principal components would be diagonal; that diagonal is the preconditioner. A step costs
    two matrix products for all rows, and a row leaves as soon as it is solved.

    Parameters
    ----------
    basis : Basis, with m training points and k columns
    labels : (rows, m) array of 0 and 1, both in every row
    costs : (rows,) array
        C, as in scikit-learn.
    tolerance : float
    start : (rows, k) array, optional

    Returns
    -------
    (rows, k) array
        The intercept, then the slopes.
    """
    precision = basis.train.dtype
    shape = (len(labels), len(basis.energy))
    signs = (2 * labels - 1).astype(precision)
    weights = balanced_weights(labels).astype(precision)
    penalty = np.outer(1 / costs, np.arange(shape[1]) > 0).astype(precision)
    solution = np.zeros(shape, precision) if start is None else start.astype(precision)

    rows = np.arange(len(labels))
    margins = signs * (solution @ basis.train.T)
    direction, last_descent = np.zeros(shape, precision), np.zeros(shape, precision)
    last_size = np.ones(len(rows), precision)
    for _ in range(_MAX_STEPS):
        miss = 1 / (1 + np.exp(np.minimum(margins, _LARGEST_MARGIN)))
        pull = weights * miss
        curvature = pull * (1 - miss)
        total_curvature = curvature.sum(axis=1)
        descent = (pull * signs) @ basis.train - penalty * solution[rows]
        scaled = descent / (np.outer(total_curvature / labels.shape[1], basis.energy) + penalty)
        size = np.vecdot(descent, scaled)
        momentum = np.maximum(size - np.vecdot(last_descent, scaled), 0) / last_size
        direction = scaled + momentum[:, None] * direction

        unsolved = size > tolerance**2 * total_curvature
        if not unsolved.any():
            break
        if not unsolved.all():
            state = rows, signs, weights, penalty, margins, curvature, descent, direction, size
            rows, signs, weights, penalty, margins, curvature, descent, direction, size = (
                part[unsolved] for part in state
            )
        change = signs * (direction @ basis.train.T)
        bend = np.vecdot(curvature * change, change) + np.vecdot(penalty * direction, direction)
        step = _safe_step(np.vecdot(descent, direction) / bend, change)[:, None]
        solution[rows] += step * direction
        margins += step * change
        last_descent, last_size = descent, size
    return solution


def _safe_step(newton: np.ndarray, change: np.ndarray) -> np.ndarray:
    """Shorten Newton's step along a line so that the loss is sure to fall, without a search.

    The curvature of the logistic loss grows by at most exp(δ) when a margin moves by δ. With R
    the largest change of a margin per unit step, that bound is least at log(1 + R·newton) / R.
    """
    reach = np.abs(change).max(axis=1)
    return np.sign(newton) * np.log1p(reach * np.abs(newton)) / reach
