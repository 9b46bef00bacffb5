"""Many class-balanced L2 logistic regressions on one matrix, solved together."""

from typing import NamedTuple

import numpy as np

from bids_conn.models.common.linear import Components, balanced_weights

#: Solved when a further step would move the training log-odds by about this much.
TUNING_TOLERANCE = 3e-3
FINAL_TOLERANCE = 1e-7
_MAX_STEPS = 2000
#: Keeps exp finite, and its reciprocal normal, in single precision.
_LARGEST_MARGIN = 40.0


class Basis(NamedTuple):
    """Principal components behind a first column of ones. Their Hessian is nearly diagonal."""

    #: (m, k): its product with a model is the model's log-odds. It sets the precision.
    train: np.ndarray
    #: (others, k): the same for further points.
    others: np.ndarray
    energy: np.ndarray

    def gradient(self, pulls: np.ndarray) -> np.ndarray:
        """Return the (rows, k) sums of the points, with (rows, m) weights."""
        return pulls @ self.train

    def precondition(
        self, descent: np.ndarray, curvature: np.ndarray, penalty: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Divide by about the Hessian, were every point's curvature the (rows,) given one.

        Returns the result; its image, whose product with a model is their inner product; and its
        training log-odds.
        """
        scaled = descent / (np.outer(curvature, self.energy) + penalty)
        return scaled, scaled, scaled @ self.train.T


class DualBasis(NamedTuple):
    """Products of points with m training points, behind a first column of ones."""

    train: np.ndarray
    others: np.ndarray
    #: (m, k): the weights that make the orthonormal leading axes, and the points on those.
    axes: np.ndarray
    scores: np.ndarray
    #: (k,) each axis's sum of squares, and the mean of the others'.
    energy: np.ndarray
    rest: float

    def gradient(self, pulls: np.ndarray) -> np.ndarray:
        return np.column_stack([pulls.sum(axis=1), pulls])

    def precondition(
        self, descent: np.ndarray, curvature: np.ndarray, penalty: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        curvature, penalty = curvature[:, None], penalty[:, -1:]
        flat = 1 / (curvature * self.rest + penalty)
        along = (descent[:, 1:] @ self.scores) * (1 / (curvature * self.energy + penalty) - flat)
        scaled = descent * flat
        scaled[:, 1:] += along @ self.axes.T
        scaled[:, 0] = 0
        products = scaled @ self.train.T
        scaled[:, :1] = intercept = descent[:, :1] / (curvature * len(self.train))
        return scaled, np.hstack([intercept, products]), products + intercept


#: The ways to write a linear model of m training points: an intercept, then k − 1 numbers.
Coordinates = Basis | DualBasis


def with_intercept(components: Components, precision: type[np.floating]) -> Basis:
    """Return the basis of these components. Its precision is the one the solver works in."""
    train, others, energy = (part.astype(precision) for part in components)
    return Basis(
        np.insert(train, 0, 1, axis=1),
        np.insert(others, 0, 1, axis=1),
        np.insert(energy, 0, len(train)),
    )


def solve_logistic(
    basis: Coordinates,
    labels: np.ndarray,
    costs: np.ndarray,
    tolerance: float,
    start: np.ndarray | None = None,
) -> np.ndarray:
    """Minimise Σ wᵢ log(1 + exp(-yᵢ fᵢ)) + |slopes|² / 2C for each row of labels.

    The method is preconditioned conjugate gradients. A step costs one or two matrix products for
    all rows, and a row leaves as soon as it is solved.

    Parameters
    ----------
    basis : Coordinates, with m training points and k columns
    labels : (rows, m) array of 0 and 1, both in every row
    costs : (rows,) array
        C, as in scikit-learn.
    tolerance : float
    start : (rows, k) array, optional

    Returns
    -------
    (rows, k) array
        The models, in those coordinates.
    """
    precision = basis.train.dtype
    shape = (len(labels), basis.train.shape[1])
    signs = (2 * labels - 1).astype(precision)
    weights = balanced_weights(labels).astype(precision)
    penalty = np.outer(1 / costs, np.arange(shape[1]) > 0).astype(precision)
    solution = np.zeros(shape, precision) if start is None else start.astype(precision)

    rows = np.arange(len(labels))
    margins = signs * (solution @ basis.train.T)
    direction, image, last_descent = np.zeros((3, *shape), precision)
    change, last_size = np.zeros_like(margins), np.ones(len(rows), precision)
    for _ in range(_MAX_STEPS):
        miss = 1 / (1 + np.exp(np.minimum(margins, _LARGEST_MARGIN)))
        pull = weights * miss
        curvature = pull * (1 - miss)
        total_curvature = curvature.sum(axis=1)
        descent = basis.gradient(pull * signs) - penalty * solution[rows]
        scaled, its_image, its_log_odds = basis.precondition(
            descent, total_curvature / labels.shape[1], penalty
        )
        size = np.vecdot(descent, its_image)
        momentum = (np.maximum(size - np.vecdot(last_descent, its_image), 0) / last_size)[:, None]
        direction, image = scaled + momentum * direction, its_image + momentum * image
        change = signs * its_log_odds + momentum * change

        unsolved = size > tolerance**2 * total_curvature
        if not unsolved.any():
            break
        if not unsolved.all():
            rows, signs, weights, penalty, margins, curvature = (
                part[unsolved] for part in (rows, signs, weights, penalty, margins, curvature)
            )
            descent, direction, image, change, size = (
                part[unsolved] for part in (descent, direction, image, change, size)
            )
        bend = np.vecdot(curvature * change, change) + np.vecdot(penalty * direction, image)
        step = _safe_step(np.vecdot(descent, image) / bend, change)[:, None]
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
