"""Modularity, maximised by the Louvain method (Blondel et al. 2008)."""

import numpy as np

from bids_conn.kernels.jit import kernel

#: One run often stops short of the best partition, which would add noise to every scan's value.
_RUNS = 12
_GAIN = 1e-12
#: The start of each node's edges, their other ends, and their weights as shares of all.
_Graph = tuple[np.ndarray, np.ndarray, np.ndarray]


@kernel
def modularity(weights: np.ndarray, rng: np.random.Generator) -> tuple[float, np.ndarray]:
    """Return the highest Q that was found in (nodes, nodes) weights, and each node's module."""
    size, total = len(weights), weights.sum()
    best, best_modules = 0.0, np.zeros(size, np.int64)
    graph = _as_graph(weights / total if total else weights)
    for _ in range(_RUNS if total else 0):
        q, modules = _climb(graph, np.arange(size), rng)
        if q > best:
            best, best_modules = q, modules
    # Split each module in turn, and climb again. That finds what merging alone cannot undo.
    for module in range(best_modules.max() + 1 if total else 0):
        start = _renumbered(np.where(best_modules == module, size + np.arange(size), best_modules))
        q, modules = _climb(graph, start, rng)
        if q > best + _GAIN:
            best, best_modules = q, modules
    return best, best_modules


@kernel
def _as_graph(weights: np.ndarray) -> _Graph:
    rows, columns = np.nonzero(weights)
    own = np.empty(len(rows))
    for edge in range(len(rows)):
        own[edge] = weights[rows[edge], columns[edge]]
    return np.searchsorted(rows, np.arange(len(weights) + 1)), columns.copy(), own


@kernel
def _climb(
    graph: _Graph, modules: np.ndarray, rng: np.random.Generator
) -> tuple[float, np.ndarray]:
    """Move single nodes and then whole modules, until neither gains anything."""
    while True:
        modules = _move_nodes(graph, modules, rng)
        between = _between_modules(graph, modules)
        merged = _move_nodes(_as_graph(between), np.arange(len(between)), rng)
        if merged.max() == modules.max():
            return np.trace(between) - np.sum(between.sum(axis=1) ** 2), modules
        modules = merged[modules]


@kernel
def _between_modules(graph: _Graph, modules: np.ndarray) -> np.ndarray:
    starts, ends, weights = graph
    between = np.zeros((modules.max() + 1, modules.max() + 1))
    for node in range(len(modules)):
        for edge in range(starts[node], starts[node + 1]):
            between[modules[node], modules[ends[edge]]] += weights[edge]
    return between


@kernel
def _move_nodes(graph: _Graph, modules: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Move each node to the neighbouring module that gains most, until none gains."""
    (starts, ends, weights), size, modules = graph, len(modules), modules.copy()
    strengths, totals = np.zeros(size), np.zeros(size)
    for node in range(size):
        strengths[node] = weights[starts[node] : starts[node + 1]].sum()
        totals[modules[node]] += strengths[node]
    links, touched = np.zeros(size), np.empty(size + 1, np.int64)
    order, unmoved, position = np.argsort(rng.random(size)), 0, 0
    while unmoved < size:
        node, position, count = order[position], (position + 1) % size, 0
        for edge in range(starts[node], starts[node + 1]):
            if ends[edge] != node:
                module = modules[ends[edge]]
                touched[count] = module
                count += links[module] == 0
                links[module] += weights[edge]
        own = best = modules[node]
        totals[own] -= strengths[node]
        most = links[own] - strengths[node] * totals[own] + _GAIN
        for module in touched[:count]:
            gain = links[module] - strengths[node] * totals[module]
            if gain > most:
                best, most = module, gain
            links[module] = 0
        totals[best] += strengths[node]
        modules[node], unmoved = best, unmoved + 1 if best == own else 0
    return _renumbered(modules)


@kernel
def _renumbered(modules: np.ndarray) -> np.ndarray:
    return (np.cumsum(np.bincount(modules) > 0) - 1)[modules]
