"""A class-balanced linear support vector machine, solved along a path of penalties.

The dual is: maximise yᵀa - ½ aᵀKa, with Σ a = 0 and each aᵢ between 0 and C·wᵢ·yᵢ. With shuffled
labels and a large C, methods that move two multipliers at a time need about 100,000 steps. This
one moves all the free multipliers to their optimum at once, and needs a few hundred.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bids_conn.kernels.jit import kernel
from bids_conn.models.common.linear import balanced_weights, dot

#: Candidates for scikit-learn's C, times the number of features. Below 1, every multiplier is often
#: at its bound, which leaves the intercept undetermined.
COSTS = (1.0, 10.0, 100.0)
#: The largest violation of a margin's condition that is left. LIBSVM leaves 1e-3.
_TOLERANCE = 1e-6
#: Added to K's diagonal, whose mean is about 1, so that duplicates leave it positive definite.
_RIDGE = 1e-8
#: A sweep frees the multipliers that violate by at least this share of the worst.
_GREED = 0.5
#: With more points a feature than this, K is not formed.
_TALL = 6
#: Every sweep gains, so this only guards against rounding.
_MAX_SWEEPS_PER_POINT = 100


class FreeSet(NamedTuple):
    """The multipliers that are not held at a bound. Only the leading entries are in use."""

    members: np.ndarray
    #: Upper-triangular R, with RᵀR = K + 11ᵀ on the members. As Σ a = 0, the ones change nothing.
    factor: np.ndarray
    #: R⁻ᵀ·1.
    ones: np.ndarray
    #: R⁻ᵀ·gradient.
    gradient: np.ndarray
    scratch: np.ndarray


@kernel
def append(free: FreeSet, size: int, gradient: float, least_pivot: float) -> int:
    """Take in ``members[size]``, whose column of K + 11ᵀ is in ``scratch``."""
    _, factor, ones, gradients, column = free
    solve_transposed(factor, column, size)
    pivot = np.sqrt(max(column[size] - dot(column, column, 0, size), least_pivot))
    for k in range(size):
        factor[k, size] = column[k]
    factor[size, size] = pivot
    ones[size] = (1 - dot(column, ones, 0, size)) / pivot
    gradients[size] = (gradient - dot(column, gradients, 0, size)) / pivot
    return size + 1


@kernel
def drop(free: FreeSet, size: int, position: int) -> int:
    """Delete a column of the factor, and make it triangular again by Givens rotations."""
    members, factor, ones, gradient, carry = free
    last = size - 1
    for k in range(position):
        for j in range(np.uint64(position), np.uint64(last)):
            factor[k, j] = factor[k, j + np.uint64(1)]
    for j in range(position, last):
        carry[j] = factor[position, j + 1]
    for k in range(position, last):
        above, below = carry[k], factor[k + 1, k + 1]
        scale = 1 / np.sqrt(above * above + below * below)
        cos, sin = above * scale, below * scale
        target, source = factor[k, k:last], factor[k + 1, k + 1 : size]
        rest = carry[k:last]
        for j in range(len(target)):
            above, below = rest[j], source[j]
            target[j], rest[j] = cos * above + sin * below, cos * below - sin * above
        ones[k], ones[k + 1] = cos * ones[k] + sin * ones[k + 1], cos * ones[k + 1] - sin * ones[k]
        above, below = gradient[k], gradient[k + 1]
        gradient[k], gradient[k + 1] = cos * above + sin * below, cos * below - sin * above
        members[k] = members[k + 1]
    return last


@kernel
def solve_transposed(factor: np.ndarray, vector: np.ndarray, size: int) -> None:
    """Replace the vector by R⁻ᵀ·vector."""
    for k in range(size):
        solved = vector[k] / factor[k, k]
        vector[k] = solved
        for j in range(np.uint64(k + 1), np.uint64(size)):
            vector[j] -= solved * factor[k, j]


class _Dual(NamedTuple):
    """The problem at one cost, and a feasible point."""

    #: (m, d), with K = points·pointsᵀ + ridge.
    points: np.ndarray
    #: K; or empty where points far outnumber features, and K costs more than it saves.
    gram: np.ndarray
    #: (d,): Σ aᵢ·pointᵢ, kept only in the absence of K.
    weights: np.ndarray
    signs: np.ndarray
    lower: np.ndarray
    upper: np.ndarray
    #: a.
    multipliers: np.ndarray
    #: y - Ka: the intercept that would put each participant on their margin.
    gradient: np.ndarray
    #: The multipliers that ``gradient``, or in the absence of K ``weights``, stands for.
    counted: np.ndarray


def svm_path(
    features: np.ndarray, labels: np.ndarray, costs: Sequence[float]
) -> tuple[np.ndarray, np.ndarray]:
    """Solve the problem of ``SVC(kernel="linear", class_weight="balanced", C=cost / d)``.

    Parameters
    ----------
    features : (m, d) array
        Of about unit size.
    labels : (m,) array of 0 and 1
    costs : ascending floats
        Each solution starts from the one before.

    Returns
    -------
    weights : (costs, d) array
    intercepts : (costs,) array
    """
    count, width = features.shape
    points = np.ascontiguousarray(features / np.sqrt(width))
    gram = points @ points.T if count <= _TALL * width else np.empty((0, 0))
    gram.flat[:: count + 1] += _RIDGE
    signs = 2.0 * labels - 1
    bounds = signs * balanced_weights(labels)
    dual = _Dual(points, gram, np.zeros(width), signs, *np.zeros((5, count)))
    # K + 11ᵀ has rank d + 1 at most, and one more member is dropped again at once.
    room = min(count, 2 * width + 8)
    free = FreeSet(np.zeros(room, np.int64), np.empty((room, room)), *np.zeros((3, room)))
    multipliers, intercepts = np.empty((len(costs), count)), np.empty(len(costs))
    _follow_path(dual, free, bounds, np.array(costs, dtype=float), multipliers, intercepts)
    return multipliers @ features / width, intercepts


@kernel
def _follow_path(
    dual: _Dual,
    free: FreeSet,
    bounds: np.ndarray,
    costs: np.ndarray,
    multipliers: np.ndarray,
    intercepts: np.ndarray,
) -> None:
    """Start with every multiplier at its bound, and scale each solution up to the next cost."""
    for i in range(len(bounds)):
        dual.gradient[i] = dual.signs[i]
    size = _free_multiplier(dual, free, 0, 0, 0.0)
    for index in range(len(costs)):
        for i in range(len(bounds)):
            share = dual.multipliers[i] / (dual.lower[i] + dual.upper[i]) if index else 1.0
            bound = bounds[i] * costs[index]
            dual.lower[i], dual.upper[i] = min(bound, 0.0), max(bound, 0.0)
            dual.multipliers[i] = bound if share > 1 - 1e-12 else share * bound
        _update_weights(dual, np.arange(len(bounds)))
        size = _optimise(dual, free, size)
        intercepts[index] = _intercept(dual)
        for i in range(len(bounds)):
            multipliers[index, i] = dual.multipliers[i]


@kernel
def _optimise(dual: _Dual, free: FreeSet, size: int) -> int:
    """Free violators one by one until none is left; return the size of the free set."""
    count = len(dual.signs)
    _update_gradient(dual)
    for k in range(size):
        free.gradient[k] = dual.gradient[free.members[k]]
    solve_transposed(free.factor, free.gradient, size)
    size, intercept = _newton_steps(dual, free, size)
    violations = np.empty(count)
    for _ in range(_MAX_SWEEPS_PER_POINT * count):
        _update_gradient(dual)
        for i in range(count):
            violations[i] = _violation(
                dual.gradient[i] - intercept, dual.lower[i], dual.multipliers[i], dual.upper[i]
            )
        for k in range(size):
            violations[free.members[k]] = 0.0
        worst = 0.0
        for i in range(count):
            worst = max(worst, violations[i])
        if worst < _TOLERANCE:
            break
        for i in range(count):
            if violations[i] >= _GREED * worst:
                gradient = _gradient_of(dual, i)
                excess = gradient - intercept
                now = _violation(excess, dual.lower[i], dual.multipliers[i], dual.upper[i])
                if now >= _GREED * worst and size < len(free.members):
                    size, intercept = _newton_steps(
                        dual, free, _free_multiplier(dual, free, size, i, gradient)
                    )
    return size


@kernel
def _violation(excess: float, lower: float, multiplier: float, upper: float) -> float:
    """Return how fast the dual would gain if the multiplier moved, where it has room to."""
    return max(excess if multiplier < upper else 0.0, -excess if multiplier > lower else 0.0)


@kernel
def _newton_steps(dual: _Dual, free: FreeSet, size: int) -> tuple[int, float]:
    """Move the free multipliers to their optimum, dropping each that meets a bound on the way.

    Newton's step p solves RᵀR·p = gradient - b·1 with Σ p = 0. Return the new size, and b.
    """
    members, factor, ones, gradient, step = free
    multipliers, lower, upper = dual.multipliers, dual.lower, dual.upper
    while True:
        intercept = dot(ones, gradient, 0, size) / dot(ones, ones, 0, size)
        if size == 1:
            break
        for k in range(size - 1, -1, -1):
            known = dot(factor[k], step, k + 1, size)
            step[k] = (gradient[k] - intercept * ones[k] - known) / factor[k, k]
        length, blocker = 1.0, -1
        for k in range(size):
            i = members[k]
            room = abs((upper[i] if step[k] > 0 else lower[i]) - multipliers[i])
            if room < length * abs(step[k]):
                length, blocker = room / abs(step[k]), k
        for k in range(size):
            multipliers[members[k]] += length * step[k]
            gradient[k] -= length * (gradient[k] - intercept * ones[k])
        if blocker < 0:
            break
        i = members[blocker]
        multipliers[i] = upper[i] if step[blocker] > 0 else lower[i]
        _update_weights(dual, members[blocker : blocker + 1])
        size = drop(free, size, blocker)
    _update_weights(dual, members[:size])
    return size, intercept


@kernel
def _free_multiplier(dual: _Dual, free: FreeSet, size: int, i: int, gradient: float) -> int:
    """Free the multiplier of a participant with this gradient."""
    points, gram, members, column = dual.points, dual.gram, free.members, free.scratch
    members[size] = i
    if len(gram):
        for k in range(size + 1):
            column[k] = gram[i, members[k]] + 1
    else:
        for k in range(size + 1):
            column[k] = dot(points[i], points[members[k]], 0, points.shape[1]) + 1
        column[size] += _RIDGE
    return append(free, size, gradient, _RIDGE)


@kernel
def _gradient_of(dual: _Dual, i: int) -> float:
    if len(dual.gram):
        return dual.signs[i] - dot(dual.gram[i], dual.multipliers, 0, len(dual.gram))
    score = dot(dual.points[i], dual.weights, 0, len(dual.weights))
    return dual.signs[i] - score - _RIDGE * dual.multipliers[i]


@kernel
def _update_gradient(dual: _Dual) -> None:
    points, gram, weights, signs, _, _, multipliers, gradient, counted = dual
    for i in range(len(signs)):
        if not len(gram):
            score = dot(points[i], weights, 0, len(weights))
            gradient[i] = signs[i] - score - _RIDGE * multipliers[i]
        elif multipliers[i] != counted[i]:
            change, counted[i] = multipliers[i] - counted[i], multipliers[i]
            for j in range(len(signs)):
                gradient[j] -= change * gram[i, j]


@kernel
def _update_weights(dual: _Dual, moved: np.ndarray) -> None:
    points, gram, weights, _, _, _, multipliers, _, counted = dual
    if not len(gram):
        for i in moved:
            change, counted[i] = multipliers[i] - counted[i], multipliers[i]
            for j in range(len(weights)):
                weights[j] += change * points[i, j]


@kernel
def _intercept(dual: _Dual) -> float:
    """Return the middle of the optimal intercepts: one point, if any multiplier is free."""
    least, most = -np.inf, np.inf
    for i in range(len(dual.signs)):
        slack = 1e-9 * (dual.upper[i] - dual.lower[i])
        if dual.multipliers[i] < dual.upper[i] - slack:
            least = max(least, dual.gradient[i])
        if dual.multipliers[i] > dual.lower[i] + slack:
            most = min(most, dual.gradient[i])
    return (least + most) / 2
