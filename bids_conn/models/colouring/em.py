"""Fit Gaussian mixtures to one edge by EM, and choose one by BIC.

A Gaussian's log density is linear in the terms 1, x_i and x_i x_j of a point, and the M-step needs
only the terms' sums under each component's memberships. So the terms are computed once, and a
round of EM is two small matrix products around one exponential, 16 participants at a time.
"""

import math
from functools import cache
from typing import NamedTuple

import numpy as np

from bids_conn.kernels.jit import borrowing_kernel, inner_kernel
from bids_conn.kernels.vectors import (
    LANES,
    add_up,
    aligned_zeros,
    exp2,
    filled,
    floats,
    larger,
    load,
    log2,
    padded,
    store,
    widen,
)
from bids_conn.models.colouring.covariance import (
    FAMILIES,
    Family,
    Gaussians,
    count_parameters,
    empty_components,
    fit_covariances,
    parse_family,
)
from bids_conn.models.colouring.start import starting_partitions

#: EM stops when the log-likelihood changes by less than this, relative to 1 + its size.
TOLERANCE = 1e-5
#: A component is singular if a variance falls below this share of the data's, or of its largest.
SINGULAR = 1e-10
_MOST_ROUNDS = 5000
#: Densities are multiplied over this many points, too few to overflow, before a logarithm.
_FACTORS = 64 * LANES
_LOG_2 = math.log(2)


class Points(NamedTuple):
    """One edge's centred values, and room to work."""

    n: int
    #: (d,) the variance of each modality.
    spreads: np.ndarray
    #: (terms, padded n): 1, each x_i, then x_i x_j for j ≤ i. Zero in the padding.
    terms: np.ndarray
    #: (K, padded n) float32. The sums over them, which must cancel, are float64.
    memberships: np.ndarray
    #: (K, 16): log₂ of weight times density, for the points in hand.
    heights: np.ndarray
    #: (K, terms): the terms' coefficients in log₂ of weight times density, and their sums.
    coefficients: np.ndarray
    sums: np.ndarray


def prepare_points(centred: np.ndarray, most: int) -> Points:
    """Lay out (d, n) centred values for mixtures of up to ``most`` components."""
    d, n = centred.shape
    products = [centred[i] * centred[j] for i in range(d) for j in range(i + 1)]
    terms = aligned_zeros(1 + d + len(products), padded(n), dtype=np.float64)
    terms[:, :n] = [np.ones(n), *centred, *products]
    memberships = aligned_zeros(most, padded(n), dtype=np.float32)
    heights = aligned_zeros(most, LANES, dtype=np.float64)
    coefficients, sums = np.zeros((2, most, len(terms)))
    return Points(n, np.mean(centred**2, axis=1), terms, memberships, heights, coefficients, sums)


@inner_kernel
def _count_terms(d: int) -> int:
    return (d + 1) * (d + 2) // 2


@inner_kernel
def _sum_terms(points: Points, parts: Gaussians, count: int) -> None:
    """Sum the terms under each component's memberships, three terms in a pass."""
    terms, memberships, sums = points.terms, points.memberships, points.sums
    end = _count_terms(len(parts.dimensions))
    for k in range(count):
        for group in range(0, end, 3):
            term = min(group, end - 3)
            first = second = third = filled(0.0)
            for start in range(0, terms.shape[1], LANES):
                share = widen(load(memberships, (k, start)))
                first += share * load(terms, (term, start))
                second += share * load(terms, (term + 1, start))
                third += share * load(terms, (term + 2, start))
            sums[k, term], sums[k, term + 1] = add_up(first), add_up(second)
            sums[k, term + 2] = add_up(third)


@inner_kernel
def _set_moments(sums: np.ndarray, parts: Gaussians, count: int) -> bool:
    """Set sizes, means and scatter. Returns False if a component is empty."""
    d = len(parts.dimensions)
    for k in range(count):
        if not sums[k, 0] > 1e-8:
            return False
        parts.sizes[k] = sums[k, 0]
        term = 1 + d
        for i in range(d):
            parts.means[k, i] = sums[k, 1 + i] / sums[k, 0]
            for j in range(i + 1):
                entry = sums[k, term] - parts.means[k, i] * sums[k, 1 + j]
                parts.scatter[k, i, j] = parts.scatter[k, j, i] = entry
                term += 1
    return True


@inner_kernel
def _set_coefficients(points: Points, parts: Gaussians, count: int) -> bool:
    """Expand each component's log density in the terms. Returns False if one is singular."""
    coefficients, axes = points.coefficients, parts.axes
    d = len(parts.dimensions)
    n = 0.0
    for k in range(count):
        n += parts.sizes[k]
    for k in range(count):
        for term in range(_count_terms(d)):
            coefficients[k, term] = 0.0
        height = (parts.sizes[k] / n) ** 2
        narrowest, widest = np.inf, 1.0
        for axis in range(d):
            centre = spread = 0.0
            for i in range(d):
                centre += axes[k, axis, i] * parts.means[k, i]
                spread += axes[k, axis, i] ** 2 * points.spreads[i]
            narrowest = min(narrowest, parts.variances[k, axis] / spread)
            widest = max(widest, parts.variances[k, axis] / spread)
            precision = 1 / parts.variances[k, axis]
            height *= precision / (2 * math.pi)
            precision /= _LOG_2
            coefficients[k, 0] -= 0.5 * precision * centre * centre
            term = 1 + d
            for i in range(d):
                pull = precision * axes[k, axis, i]
                coefficients[k, 1 + i] += pull * centre
                for j in range(i + 1):
                    coefficients[k, term] -= pull * axes[k, axis, j] * (0.5 if i == j else 1.0)
                    term += 1
        if not (narrowest > SINGULAR * widest and height > 0):
            return False
        coefficients[k, 0] += 0.5 * math.log2(height)
    return True


@inner_kernel
def _set_memberships(points: Points, parts: Gaussians, count: int) -> float:
    """Do the E-step, and return the log-likelihood."""
    _, _, terms, memberships, heights, coefficients, _ = points
    likelihood, product = filled(0.0), filled(1.0)
    for start in range(0, terms.shape[1], LANES):
        peak = filled(-1e300)
        for k in range(count):
            height = filled(0.0)
            for term in range(_count_terms(len(parts.dimensions))):
                height += load(terms, (term, start)) * coefficients[k, term]
            store(heights, (k, 0), height)
            peak = larger(height, peak)
        density = floats(0)
        for k in range(count):
            share = exp2(load(heights, (k, 0)) - peak)
            store(memberships, (k, start), share)
            density += share
        scale = floats(1) / density
        for k in range(count):
            store(memberships, (k, start), load(memberships, (k, start)) * scale)
        likelihood += peak
        product = product * widen(density)
        if (start + LANES) % _FACTORS == 0:
            likelihood, product = likelihood + log2(product), filled(1.0)
    padding = terms.shape[1] - points.n  # there, each component has a density of 1
    return _LOG_2 * add_up(likelihood + log2(product)) - padding * math.log(count)


@inner_kernel
def fit_mixture(
    points: Points, start: np.ndarray, count: int, family: Family, parts: Gaussians
) -> float:
    """Run EM, leaving the mixture in ``parts``.

    Parameters
    ----------
    start : (n,) int8
        Each point's first component, or -1 to leave it out of the first M-step.

    Returns
    -------
    The log-likelihood, or NaN if the fit is singular.
    """
    for k in range(count):
        for i in range(points.n):
            points.memberships[k, i] = start[i] == k
    previous = -np.inf
    for done in range(_MOST_ROUNDS):
        _sum_terms(points, parts, count)
        if not _set_moments(points.sums, parts, count):
            return np.nan
        fit_covariances(parts, count, family, done == 0)
        if not _set_coefficients(points, parts, count):
            return np.nan
        likelihood = _set_memberships(points, parts, count)
        if not abs(likelihood - previous) > TOLERANCE * (1 + abs(likelihood)):
            break
        previous = likelihood
    return likelihood


@borrowing_kernel
def fit_candidates(
    points: Points,
    starts: np.ndarray,
    candidates: np.ndarray,
    parts: Gaussians,
    likelihoods: np.ndarray,
) -> None:
    """Fit each row of ``candidates``: a component count and the three parts of a family."""
    for row in range(len(candidates)):
        count = candidates[row, 0]
        family = Family(candidates[row, 1], candidates[row, 2], candidates[row, 3])
        likelihoods[row] = fit_mixture(points, starts[count - 1], count, family, parts)


class Mixture(NamedTuple):
    """A fitted mixture of G Gaussians in d dimensions."""

    family: int
    bic: float
    #: (G,), (G, d) and (G, d, d).
    weights: np.ndarray
    means: np.ndarray
    covariances: np.ndarray


@cache
def list_candidates(d: int, most: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """List the models, without those that equal another with one dimension or one component.

    Returns each one's place in ``FAMILIES``, its number of free parameters, and its row for
    :func:`fit_candidates`. The simplest model is first.
    """
    models = [
        (name, count)
        for count in range(1, most + 1)
        for name in (FAMILIES if d > 1 else ("EII", "VII"))
        if count > 1 or "V" not in name
    ]
    return (
        np.array([FAMILIES.index(name) for name, _ in models]),
        np.array([count_parameters(name, count, d) for name, count in models]),
        np.array([(count, *parse_family(name)) for name, count in models]),
    )


def best_mixture(values: np.ndarray, max_components: int) -> Mixture | None:
    """Return the mixture with the largest BIC, or None if every fit is singular.

    Parameters
    ----------
    values : (d, n) float64
        Finite, and no row is constant.
    """
    d, n = values.shape
    most = min(max_components, n - 1) if n > d else 1
    centre = values.mean(axis=1)
    centred = values - centre[:, None]
    points, parts = prepare_points(centred, most), empty_components(most, d)
    starts = starting_partitions(centred, most)
    families, parameters, rows = list_candidates(d, most)
    likelihoods = np.empty(len(rows))
    fit_candidates(points, starts, rows, parts, likelihoods)
    bic = np.where(np.isfinite(likelihoods), 2 * likelihoods - parameters * np.log(n), -np.inf)
    best = bic.argmax()
    if bic[best] == -np.inf:
        return None
    fit_candidates(points, starts, rows[best : best + 1], parts, likelihoods)
    count = rows[best, 0]
    axes, sizes = parts.axes[:count], parts.sizes[:count]
    covariances = axes.transpose(0, 2, 1) @ (parts.variances[:count, :, None] * axes)
    return Mixture(
        families[best], bic[best], sizes / sizes.sum(), parts.means[:count] + centre, covariances
    )
