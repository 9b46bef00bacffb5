"""The M-step: covariances in the 14 families of Celeux and Govaert (1995).

Component k has the covariance λ_k D_k A_k D_kᵀ, with volume λ, a diagonal shape A of determinant
1 and orthogonal axes D. A family's three letters say whether volume, shape and axes are Equal
across components, Variable, or the Identity. Given sizes n_k and scatter matrices W_k, the step
minimises Σ_k Σ_j [n_k log v_kj + s_kj / v_kj], where v_k = λ_k diag A_k are the variances along
the axes and s_k = diag(D_kᵀ W_k D_k). It alternates between the axes, by plane rotations, and the
variances. Both start from the last step's answer, which is close.

VVE follows mclust, whose shared axes are those of EVE: they ignore the volumes, and so fall a
little short of the minimum.
"""

import math
from typing import NamedTuple

import numpy as np

from bids_conn.kernels.jit import inner_kernel

FAMILIES = (
    *("EII", "VII", "EEI", "VEI", "EVI", "VVI", "EEE"),
    *("VEE", "EVE", "VVE", "EEV", "VEV", "EVV", "VVV"),
)
IDENTITY, EQUAL, VARIABLE = range(3)
_TOLERANCE = 1e-8
_MOST_ROUNDS = 500


class Family(NamedTuple):
    """The constraint on each part: ``IDENTITY``, ``EQUAL`` or ``VARIABLE``."""

    volume: int
    shape: int
    axes: int


class Gaussians(NamedTuple):
    """Up to K Gaussians in d dimensions."""

    #: (K,) the summed memberships.
    sizes: np.ndarray
    #: (K, d).
    means: np.ndarray
    #: (K, d, d): W_k, and the same turned to the component's axes.
    scatter: np.ndarray
    turned: np.ndarray
    #: (K, d, d): one axis a row.
    axes: np.ndarray
    #: (K, d): the variance along each axis.
    variances: np.ndarray
    #: (K,) and (d,): the parts of the variances when only the shape is shared.
    volumes: np.ndarray
    shape: np.ndarray
    #: 0 to d - 1. A tuple's length is part of its type, so loops over it are unrolled.
    dimensions: tuple[int, ...]


def empty_components(most: int, d: int) -> Gaussians:
    """Allocate room for ``most`` components."""
    vector, matrix = (most, d), (most, d, d)
    shapes: tuple = (most, vector, matrix, matrix, matrix, vector, most, d)
    return Gaussians._make([*map(np.zeros, shapes), tuple(range(d))])


def parse_family(name: str) -> Family:
    """Translate a family's letters."""
    return Family(*("IEV".index(letter) for letter in name))


def count_parameters(name: str, components: int, d: int) -> int:
    """Return the free parameters of a mixture: weights, means and covariances."""
    volumes, shapes, axes = ((0, 1, components)[part] for part in parse_family(name))
    return components * (d + 1) - 1 + volumes + shapes * (d - 1) + axes * d * (d - 1) // 2


@inner_kernel
def _root(value: float, degree: int) -> float:
    return math.sqrt(value) if degree == 2 else math.exp(math.log(value) / degree)


@inner_kernel
def _angle(along: float, across: float) -> tuple[float, float]:
    """Return cos θ and sin θ for the θ that maximises along · cos 2θ + across · sin 2θ."""
    length = math.sqrt(along * along + across * across)
    cos, sin = (length + along, across) if along >= 0 else (across, length - along)
    norm = math.sqrt(cos * cos + sin * sin)
    return (cos / norm, sin / norm) if norm > 0 else (1.0, 0.0)


@inner_kernel
def _rotate(parts: Gaussians, k: int, i: int, j: int, cos: float, sin: float) -> None:
    """Turn axes i and j of component k in their plane."""
    turned, axes = parts.turned, parts.axes
    for m in range(len(parts.dimensions)):
        a, b = axes[k, i, m], axes[k, j, m]
        axes[k, i, m], axes[k, j, m] = cos * a + sin * b, cos * b - sin * a
        a, b = turned[k, i, m], turned[k, j, m]
        turned[k, i, m], turned[k, j, m] = cos * a + sin * b, cos * b - sin * a
    for m in range(len(parts.dimensions)):
        a, b = turned[k, m, i], turned[k, m, j]
        turned[k, m, i], turned[k, m, j] = cos * a + sin * b, cos * b - sin * a


@inner_kernel
def _turn_scatter(parts: Gaussians, count: int) -> None:
    """Express each scatter matrix in the current axes."""
    axes, scatter, turned = parts.axes, parts.scatter, parts.turned
    d = len(parts.dimensions)
    for k in range(count):
        for i in range(d):
            for j in range(i + 1):
                entry = 0.0
                for a in range(d):
                    for b in range(d):
                        entry += axes[k, i, a] * scatter[k, a, b] * axes[k, j, b]
                turned[k, i, j] = turned[k, j, i] = entry


@inner_kernel
def _diagonalise(parts: Gaussians, first: int, stop: int) -> None:
    """Turn some components to their summed scatter's principal axes, longest first (Jacobi)."""
    turned = parts.turned
    d = len(parts.dimensions)
    for _ in range(_MOST_ROUNDS):
        largest = 0.0
        for i in range(d):
            for j in range(i + 1, d):
                along = across = 0.0
                for k in range(first, stop):
                    along += turned[k, i, i] - turned[k, j, j]
                    across += 2 * turned[k, i, j]
                cos, sin = _angle(along, across)
                largest = max(largest, abs(sin))
                for k in range(first, stop):
                    _rotate(parts, k, i, j, cos, sin)
        if d == 2 or not largest > 1e-4:  # the error left is of the order of its square
            break


@inner_kernel
def _turn_shared_axes(parts: Gaussians, count: int, family: Family) -> None:
    """Rotate each pair of shared axes to its best angle for the current variances."""
    turned, variances = parts.turned, parts.variances
    d = len(parts.dimensions)
    for i in range(d):
        for j in range(i + 1, d):
            along = across = 0.0
            for k in range(count):
                pull = (variances[k, i] - variances[k, j]) / (variances[k, i] * variances[k, j])
                if family.shape == VARIABLE:
                    pull *= parts.volumes[k]
                along += pull * (turned[k, i, i] - turned[k, j, j])
                across += pull * 2 * turned[k, i, j]
            cos, sin = _angle(along, across)
            for k in range(count):
                _rotate(parts, k, i, j, cos, sin)


@inner_kernel
def _fit_variances(parts: Gaussians, count: int, family: Family, n: float) -> float:
    """Set the best variances for the current axes; with a shared shape, take one step to them.

    Returns the largest relative change.
    """
    sizes, _, _, turned, _, variances, volumes, shape, _ = parts
    d = len(parts.dimensions)
    for j in range(d):
        shape[j] = 1.0
        if family.shape == EQUAL:
            shape[j] = 0.0
            for k in range(count):
                shape[j] += turned[k, j, j] / (n * volumes[k])
    pooled = 0.0
    for k in range(count):
        product, mean = 1.0, 0.0
        for j in range(d):
            product *= turned[k, j, j]
            mean += turned[k, j, j] / (d * shape[j])
        volumes[k] = _root(product, d) if family.shape == VARIABLE else mean
        pooled += volumes[k]
    change = 0.0
    for k in range(count):
        own = volumes[k]
        volumes[k] = own / sizes[k] if family.volume == VARIABLE else pooled / n
        for j in range(d):
            variance = volumes[k] * (
                turned[k, j, j] / own if family.shape == VARIABLE else shape[j]
            )
            change = max(change, abs(variance - variances[k, j]) / variance)
            variances[k, j] = variance
    return change


@inner_kernel
def fit_covariances(parts: Gaussians, count: int, family: Family, afresh: bool) -> None:
    """Set the axes and variances of ``count`` components from their sizes and scatter."""
    d = len(parts.dimensions)
    n = 0.0
    for k in range(count):
        n += parts.sizes[k]
        if afresh:
            parts.volumes[k] = 1.0
            for i in range(d):
                parts.variances[k, i] = 0.0
                for j in range(d):
                    parts.axes[k, i, j] = i == j
    _turn_scatter(parts, count)
    pooled_axes = family.axes == family.shape == family.volume == EQUAL
    if family.axes == VARIABLE:
        for k in range(count):
            _diagonalise(parts, k, k + 1)
    elif family.axes == EQUAL and (afresh or pooled_axes):
        _diagonalise(parts, np.int64(0), count)
    turning = family.axes == EQUAL and not pooled_axes
    iterating = turning or (family.volume == VARIABLE and family.shape == EQUAL)
    for attempt in range(_MOST_ROUNDS):
        if turning and (attempt > 0 or not afresh):
            _turn_shared_axes(parts, count, family)
        change = _fit_variances(parts, count, family, n)
        if not (iterating and change * change > _TOLERANCE):
            break
