"""TFNBS and the graph measures beside the fastest library for each, on one core.

The peers are not among the project's requirements: see docs/benchmarks.md.
"""

from collections.abc import Callable
from functools import partial

import bct
import igraph
import networkit
import numpy as np
import rustworkx
import tfnbs
from scipy.sparse.csgraph import floyd_warshall
from scipy.spatial.distance import squareform
from threadpoolctl import threadpool_limits

from benchmarks.common import cpu_seconds, print_table, real_data
from bids_conn import api
from bids_conn.connectomes.graphs.measures import MEASURES, measure_scan, strongest

PEOPLE, PERMUTATIONS = 148, 1000
DENSITIES = np.linspace(0.1, 0.3, 11)


def correlations(nodes: int, people: int) -> np.ndarray:
    """Return (people, edges) of ABIDE. Beyond 116, nodes are noisy copies of its regions."""
    rng, rows = np.random.default_rng(0), []
    sources = np.resize(np.arange(116), nodes)
    for path in sorted((real_data() / "abide" / "timeseries").glob("*.1D.gz")):
        series = np.loadtxt(path)[:, sources]
        if len(rows) == people:
            break
        if series.std(axis=0).min() > 0:
            noise = rng.normal(0, 0.7 * (nodes > 116), series.shape) * series.std(axis=0)
            rows.append(np.corrcoef((series + noise).T)[np.triu_indices(nodes, 1)])
    return np.array(rows)


def _lengths(weights: np.ndarray) -> np.ndarray:
    return np.divide(1, weights, out=np.zeros_like(weights), where=weights > 0)


def _paths(weights: np.ndarray) -> object:
    graph = rustworkx.PyGraph.from_adjacency_matrix(_lengths(weights))
    return rustworkx.floyd_warshall_numpy(graph, weight_fn=float, parallel_threshold=10**6)


def _betweenness(weights: np.ndarray) -> object:
    ends = np.argwhere(np.triu(weights))
    return igraph.Graph(len(weights), ends).betweenness(weights=1 / weights[*ends.T])


def _louvain(weights: np.ndarray) -> object:
    ends = np.nonzero(np.triu(weights))
    graph = networkit.Graph(len(weights), weighted=True)
    graph.addEdges((weights[ends], tuple(own.astype(np.uint64) for own in ends)))
    return networkit.community.PLM(graph, refine=True).run().getPartition()


def _local_efficiency(weights: np.ndarray) -> object:
    lengths = np.cbrt(_lengths(weights))
    return [floyd_warshall(lengths[np.ix_(own, own)]) for own in weights > 0 if own.sum() > 1]


#: Each is given the thresholded matrix, and finishes no more than its costly part.
PEERS: dict[str, tuple[str, Callable[[np.ndarray], object]]] = {
    "efficiency": ("rustworkx", _paths),
    "betweenness": ("igraph", _betweenness),
    "modularity": ("NetworKit, one run", _louvain),
    "clustering": ("bctpy", bct.clustering_coef_wu),
    "local-efficiency": ("SciPy", _local_efficiency),
}


def measure_rows(nodes: int) -> list[list[object]]:
    """Return the milliseconds for a scan's eleven densities."""
    scans, networks = correlations(nodes, 8 if nodes < 200 else 2), np.arange(nodes) % 7
    graphs = [strongest(edges, density) for edges in scans for density in DENSITIES]

    def ours(names: list[str]) -> float:
        return cpu_seconds(
            lambda: [measure_scan(own, "correlation", networks, names, DENSITIES) for own in scans]
        )

    times = {
        f"{name} ({peer})": (ours([name]), cpu_seconds(lambda job=job: [*map(job, graphs)], 1))
        for name, (peer, job) in PEERS.items()
    }
    times["all measures"] = ours(list(MEASURES)), sum(peer for _, peer in times.values())
    each = 1000 / len(scans)
    return [[nodes, name, each * a, each * b, b / a] for name, (a, b) in times.items()]


def tfnbs_row(nodes: int) -> list[object]:
    """Return the milliseconds of a permutation. The package has its default of ten thresholds."""
    values, labels = np.arctanh(correlations(nodes, PEOPLE)), np.arange(PEOPLE) % 2
    pairs = np.column_stack(np.triu_indices(nodes, 1))
    test = partial(api.permutation_test, api.ThresholdFreeNBS(), values, labels, pairs=pairs)
    ours = cpu_seconds(partial(test, permutations=PERMUTATIONS)) / PERMUTATIONS
    groups = [np.array([*map(squareform, values[labels == k])]) for k in (0, 1)]
    job = partial(tfnbs.compute_p_val, *groups, test_type="two-sample", use_mp=False, h=2.25)
    # Less what it does only once.
    few, more = (cpu_seconds(partial(job, n_permutations=count)) for count in (10, 60))
    peer = (more - few) / 50
    return [nodes, "a TFNBS permutation (tfnbs)", 1000 * ours, 1000 * peer, peer / ours]


def main() -> None:
    networkit.setNumberOfThreads(1)
    with threadpool_limits(1):
        rows = (row for nodes in (116, 400) for row in (tfnbs_row(nodes), *measure_rows(nodes)))
        print_table(["nodes", "job", "bids-conn, ms", "peer, ms", "speed-up"], rows)


if __name__ == "__main__":
    main()
