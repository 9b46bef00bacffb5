"""One scan's graph measures, by the Brain Connectivity Toolbox's weighted definitions."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.spatial.distance import squareform

from bids_conn.connectomes.graphs import louvain, paths
from bids_conn.connectomes.matrices import poolable

#: What describes the graph at each density: whether the scan has enough edges for it, whether
#: every node can be reached, and the mean weight of its edges.
REACHED, CONNECTED, WEIGHT = FACTS = "reached", "connected", "weight"


class Graph:
    """A scan's strongest positive edges, with each node's network as a number, or −1."""

    def __init__(self, weights: np.ndarray, networks: np.ndarray) -> None:
        self.weights, self.networks = weights, networks

    @cached_property
    def lengths(self) -> np.ndarray:
        """The inverse weights."""
        with np.errstate(divide="ignore"):
            return 1 / self.weights

    @cached_property
    def distances(self) -> np.ndarray:
        """The lengths of the shortest paths."""
        return paths.shortest_paths(self.lengths)

    @cached_property
    def roots(self) -> np.ndarray:
        """The cube roots of the weights."""
        roots = np.zeros_like(self.weights)
        return np.cbrt(self.weights, out=roots, where=self.weights > 0)


def _ratio(top: np.ndarray, bottom: np.ndarray) -> np.ndarray:
    return np.divide(top, bottom, out=np.zeros(np.shape(bottom)), where=bottom > 0)


def _efficiency(graph: Graph) -> np.ndarray:
    return _ratio(np.ones(1), graph.distances).sum(axis=1) / (len(graph.weights) - 1)


def _clustering(graph: Graph) -> np.ndarray:
    degrees = np.count_nonzero(graph.weights, axis=1)
    return _ratio(np.vecdot(graph.roots @ graph.roots.T, graph.roots), degrees * (degrees - 1))


def _modularity(graph: Graph) -> float:
    # One seed for all scans, so that the value depends on the matrix alone.
    return louvain.modularity(graph.weights, np.random.default_rng(0))[0]


def _participation(graph: Graph) -> np.ndarray:
    """Nodes in no network count as one more."""
    by_network = graph.weights @ (graph.networks[:, None] == np.unique(graph.networks))
    squares = by_network.sum(axis=1) ** 2
    return _ratio(squares - np.sum(by_network**2, axis=1), squares)


def segregation(edges: np.ndarray, networks: np.ndarray, kind: str) -> float:
    """Return (within − between) / within, of the mean edges (Chan et al. 2014).

    As there, it takes the whole matrix, with correlations as Fisher's z and negative ones as zero.
    """
    first, second = networks[np.array(np.triu_indices(len(networks), 1))]
    values = np.maximum(poolable(edges, kind), 0)
    is_known = (first >= 0) & (second >= 0)
    within, between = (values[is_known & own].mean() for own in (first == second, first != second))
    return float(_ratio(within - between, within))


class Measure(NamedTuple):
    """How one is computed."""

    #: Gives each node's value, of which the graph's is the mean; or the graph's alone.
    compute: Callable[[Graph], np.ndarray | float] | None
    #: Whether it grows in proportion to the weights. The others do not change with them.
    is_proportional: bool = False
    needs_networks: bool = False


#: Segregation takes no density, and so no graph.
MEASURES: Mapping[str, Measure] = {
    "efficiency": Measure(_efficiency, is_proportional=True),
    "local-efficiency": Measure(lambda g: paths.local_efficiency(g.roots), is_proportional=True),
    "clustering": Measure(_clustering, is_proportional=True),
    "modularity": Measure(_modularity),
    "strength": Measure(lambda graph: graph.weights.sum(axis=1), is_proportional=True),
    "betweenness": Measure(lambda graph: paths.betweenness(graph.lengths, graph.distances)),
    "participation": Measure(_participation, needs_networks=True),
    "segregation": Measure(None, needs_networks=True),
}


def strongest(edges: np.ndarray, density: float) -> np.ndarray:
    """Return the (nodes, nodes) weights of that share of all pairs, of the positive ones.

    Edges that tie with the last are all kept, or the order of the nodes would decide.
    """
    last = np.partition(edges, -(count := _edge_count(edges, density)))[-count]
    return squareform(np.where((edges >= last) & (edges > 0), edges, 0.0))


def _edge_count(edges: np.ndarray, density: float) -> int:
    return max(int(density * len(edges) + 0.5), 1)


def measure_scan(
    edges: np.ndarray,
    kind: str,
    networks: np.ndarray,
    names: Sequence[str],
    densities: Sequence[float],
) -> dict[str, np.ndarray]:
    """Measure the graphs of a scan's upper triangle, of a kind of matrix.

    Each name gets the whole graph's value at each density, and ``NAME.nodes`` each node's mean
    over them. So do the ``FACTS``.
    """
    found: dict[str, list] = {name: [] for name in (*names, *FACTS)}
    whole = segregation(edges, networks, kind) if "segregation" in names else np.nan
    for density in densities:
        graph = Graph(strongest(edges, density), networks)
        for name in names:
            found[name].append(compute(graph) if (compute := MEASURES[name].compute) else whole)
        found[REACHED].append(np.sum(edges > 0) >= _edge_count(edges, density))
        found[CONNECTED].append(np.isfinite(graph.distances[0]).all())
        found[WEIGHT].append(graph.weights.sum() / max(np.count_nonzero(graph.weights), 1))
    arrays = {name: np.array(own) for name, own in found.items()}
    for name, own in [(name, own) for name, own in arrays.items() if own.ndim == 2]:
        arrays |= {name: own.mean(axis=1), f"{name}.nodes": own.mean(axis=0)}
    return arrays
