"""The Cholesky factor of the SVM's free multipliers, kept up to date as they come and go."""

from typing import NamedTuple

import numpy as np

from bids_conn.kernels.jit import kernel
from bids_conn.models.common.linear import dot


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
