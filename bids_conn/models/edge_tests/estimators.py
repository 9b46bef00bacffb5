"""The methods that predict nothing: the test of single edges, and that of their components."""

from dataclasses import dataclass

import numpy as np

from bids_conn.kernels.jit import inner_kernel, kernel
from bids_conn.models.base import ComponentTest, EdgeTest


@dataclass(frozen=True)
class Edgewise(EdgeTest):
    """Welch's t for each edge, corrected by the largest statistic of each permutation.

    With confounds it is the heteroscedasticity-robust (HC2) t of the group in
    edge ~ group + confounds. A score gets that t too, several groups Welch's F, and two scans of
    each person the paired t. It has no parameters. Give it to ``permutation_test``.
    """


@dataclass(frozen=True)
class NetworkBasedStatistic(ComponentTest):
    """Connected sets of edges whose t passes a threshold (Zalesky et al. 2010), each sign apart.

    Give it to ``permutation_test``, with ``pairs``.

    Parameters
    ----------
    nbs_threshold : float, default=3.1
        The size of t that an edge must exceed. For several groups it is the z that is as improbable
        as their F.
    """

    nbs_threshold: float = 3.1

    def components(self, t: np.ndarray, pairs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        passing = np.concatenate([t > self.nbs_threshold, t < -self.nbs_threshold], axis=1)
        n_nodes = int(pairs.max()) + 1
        roots, sizes = _components(passing.reshape(-1, len(pairs)), pairs, n_nodes)
        graphs = n_nodes * np.arange(passing.shape[1])[:, None]
        return graphs + roots.reshape(passing.shape), sizes.reshape(passing.shape)


@kernel
def _components(
    passing: np.ndarray, pairs: np.ndarray, n_nodes: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return, for each graph (row) and passing edge, its component's root node and edge count."""
    roots, sizes = np.zeros(passing.shape, np.int32), np.zeros(passing.shape, np.int32)
    for graph in range(len(passing)):
        parents, counts = np.arange(n_nodes), np.zeros(n_nodes, np.int32)
        edges = np.nonzero(passing[graph])[0]
        for edge in edges:
            parents[root_of(parents, pairs[edge, 0])] = root_of(parents, pairs[edge, 1])
        for edge in edges:
            roots[graph, edge] = root_of(parents, pairs[edge, 0])
            counts[roots[graph, edge]] += 1
        for edge in edges:
            sizes[graph, edge] = counts[roots[graph, edge]]
    return roots, sizes


@inner_kernel
def root_of(parents: np.ndarray, node: int) -> int:
    """Return the node that stands for a node's component, and shorten the way there."""
    while parents[node] != node:
        parents[node] = parents[parents[node]]
        node = parents[node]
    return node
