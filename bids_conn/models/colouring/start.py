"""The partitions that EM starts from.

In two or more dimensions they come from model-based agglomeration (Fraley 1998): merge the two
clusters that raise Σ_k n_k log(|W_k / n_k| + (tr W_k + α) / n_k) least, where W_k is a cluster's
scatter matrix and α the data's mean variance. One dimension is cut at its quantiles.
"""

from typing import Any, NamedTuple

import numpy as np

from bids_conn.kernels.jit import borrowing_kernel, inner_kernel
from bids_conn.kernels.vectors import (
    LANES,
    aligned_zeros,
    filled,
    larger,
    load,
    log2,
    padded,
    store,
)

#: Agglomeration takes quadratic time, so it sees at most this many points, evenly spread.
MOST_POINTS = 500
_SIZE, _TERM, _MEAN = range(3)


class _Clusters(NamedTuple):
    """The clusters that are left fill the first places of the last axis."""

    #: (fields, padded n): the size, the criterion's term, the mean, then the rows of W.
    state: np.ndarray
    #: (n,) each cluster's name: a point's number, or n plus the merge that made it.
    names: np.ndarray
    #: (n,) the cheapest merge when last looked for, and the other cluster's name.
    costs: np.ndarray
    partners: np.ndarray
    #: (2n,) each name's place, or -1 once it is merged.
    places: np.ndarray
    #: (padded n,) and (d, d, lanes): scratch space.
    terms: np.ndarray
    merged: np.ndarray


def starting_partitions(centred: np.ndarray, most: int) -> np.ndarray:
    """Partition the points into 1, 2, … ``most`` clusters.

    Parameters
    ----------
    centred : (d, n) float64
        No row is constant, and n ≥ ``most``.

    Returns
    -------
    (most, n) int8
        Each point's cluster, or -1 if it was not used.
    """
    d, n = centred.shape
    starts = np.zeros((most, n), dtype=np.int8)
    if d == 1:
        for count in range(2, most + 1):
            starts[count - 1] = _cut_at_quantiles(centred[0], count)
        return starts
    points = _half_whiten(centred)
    used = np.arange(n)
    if n > MOST_POINTS:
        used = np.lexsort(centred)[np.linspace(0, n - 1, MOST_POINTS).astype(int)]
        starts[1:] = -1
    starts[1:, used] = _agglomerate(points[:, used], most)[1:]
    return starts


def _cut_at_quantiles(values: np.ndarray, count: int) -> np.ndarray:
    """Cut into equal shares of the values or, if ties leave one empty, of the distinct values."""
    shares = np.arange(1, count) / count
    classes = np.searchsorted(np.quantile(values, shares), values, side="right")
    if np.bincount(classes, minlength=count).all():
        return classes
    return np.searchsorted(np.quantile(np.unique(values), shares), values, side="right")


def _half_whiten(centred: np.ndarray) -> np.ndarray:
    """Return U √S, where U S Vᵀ is the standardised data (Scrucca and Raftery 2015)."""
    standard = centred / centred.std(axis=1, ddof=1, keepdims=True)
    _, lengths, directions = np.linalg.svd(standard, full_matrices=False)
    return np.sqrt(lengths)[:, None] * directions


def _agglomerate(points: np.ndarray, most: int) -> np.ndarray:
    d, n = points.shape
    alpha = float(points.var(axis=1).mean())
    state = aligned_zeros(_MEAN + d + d * d, padded(n), dtype=np.float64)
    state[_SIZE], state[_TERM], state[_MEAN : _MEAN + d, :n] = 1, np.log2(alpha), points
    clusters = _Clusters(
        state,
        names=np.arange(n),
        costs=np.full(n, -np.inf),
        partners=np.full(n, 2 * n - 1),
        places=np.r_[np.arange(n), np.full(n, -1)],
        terms=np.empty(state.shape[1]),
        merged=aligned_zeros(d, d, LANES, dtype=np.float64),
    )
    partitions = np.zeros((most, n), dtype=np.int8)
    _merge_all(clusters, alpha, np.arange(n), partitions)
    return partitions


@inner_kernel
def _merged_terms(state: np.ndarray, merged: np.ndarray, own: int, start: int, alpha: float) -> Any:
    """Return the criterion's term for cluster ``own`` merged with each of 16 others."""
    d = len(merged)
    size = load(state, (_SIZE, start)) + state[_SIZE, own]
    inverse = filled(1.0) / size
    between = load(state, (_SIZE, start)) * state[_SIZE, own] * inverse
    trace = filled(alpha)
    for i in range(d):
        gap = (load(state, (_MEAN + i, start)) - state[_MEAN + i, own]) * between
        for j in range(i + 1):
            field = _MEAN + d + i * d + j
            entry = gap * (load(state, (_MEAN + j, start)) - state[_MEAN + j, own])
            store(merged, (i, j, 0), entry + load(state, (field, start)) + state[field, own])
        trace += load(merged, (i, i, 0))
    determinant = filled(1.0)
    for j in range(d):  # by elimination
        pivot = larger(load(merged, (j, j, 0)), 1e-20)
        determinant = determinant * pivot * inverse
        for i in range(j + 1, d):
            factor = load(merged, (i, j, 0)) / pivot
            for m in range(j + 1, i + 1):
                entry = load(merged, (i, m, 0)) - factor * load(merged, (m, j, 0))
                store(merged, (i, m, 0), entry)
    return size * log2(determinant + trace * inverse)


@inner_kernel
def _find_partner(clusters: _Clusters, own: int, left: int, alpha: float) -> None:
    state, terms = clusters.state, clusters.terms
    for start in range(0, left, LANES):
        merged = _merged_terms(state, clusters.merged, own, start, alpha)
        store(terms, (start,), merged - load(state, (_TERM, start)))
    terms[own] = np.inf
    best, lowest = 0, np.inf
    for other in range(left):
        if terms[other] < lowest:
            best, lowest = other, terms[other]
    clusters.costs[own] = lowest - state[_TERM, own]
    clusters.partners[own] = clusters.names[best]


@inner_kernel
def _absorb(state: np.ndarray, d: int, own: int, other: int, cost: float) -> None:
    size = state[_SIZE, own] + state[_SIZE, other]
    share = state[_SIZE, other] / size
    for i in range(d):
        gap = (state[_MEAN + i, other] - state[_MEAN + i, own]) * share * state[_SIZE, own]
        for j in range(i + 1):
            field = _MEAN + d + i * d + j
            state[field, own] += state[field, other]
            state[field, own] += gap * (state[_MEAN + j, other] - state[_MEAN + j, own])
    for i in range(d):
        state[_MEAN + i, own] += share * (state[_MEAN + i, other] - state[_MEAN + i, own])
    state[_SIZE, own] = size
    state[_TERM, own] += state[_TERM, other] + cost


@borrowing_kernel
def _merge_all(
    clusters: _Clusters, alpha: float, homes: np.ndarray, partitions: np.ndarray
) -> None:
    """Merge down to two clusters, keeping in ``homes`` the place of each point's cluster.

    Each pair is covered by whichever of the two looked for a partner last. So a cost whose
    partner has gone is still a lower bound, and is renewed only when it comes to the top.
    """
    state, names, costs, partners, places, _, merged = clusters
    n = left = len(names)
    while left > 1:
        own, lowest = left - 1, np.inf
        for place in range(left):
            if costs[place] < lowest:
                own, lowest = place, costs[place]
        other = places[partners[own]]
        if other < 0:
            _find_partner(clusters, own, left, alpha)
            continue
        if left <= len(partitions):
            for point in range(n):
                partitions[left - 1, point] = homes[point]
        own, other = min(own, other), max(own, other)
        _absorb(state, len(merged), own, other, lowest)
        left -= 1
        places[names[left]] = other
        places[names[own]] = places[names[other]] = -1
        names[own], costs[own], partners[own] = 2 * n - left - 1, -np.inf, 2 * n - 1
        places[names[own]] = own
        names[other], costs[other], partners[other] = names[left], costs[left], partners[left]
        for field in range(len(state)):
            state[field, other] = state[field, left]
        for point in range(n):
            home = own if homes[point] == other else homes[point]
            homes[point] = other if home == left else home
