"""The graph measures against bctpy, on random graphs and on real ones."""

import bct
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import squareform

from bids_conn.connectomes.graphs import louvain
from bids_conn.connectomes.graphs.measures import MEASURES, measure_scan, segregation, strongest
from bids_conn.settings import GRAPH_MEASURES

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning:bct")


def assert_equal_to_bctpy(edges, density):
    weights = strongest(edges, density)
    networks = np.arange(len(weights)) % 3
    found = measure_scan(edges, "weights", networks, list(MEASURES), [density])
    distances = bct.distance_wei(bct.invert(weights))[0]
    peers = {
        "efficiency": bct.invert(distances).sum(axis=1) / (len(weights) - 1),
        "local-efficiency": bct.efficiency_wei(weights, local=True),
        "clustering": bct.clustering_coef_wu(weights),
        "strength": bct.strengths_und(weights),
        "betweenness": bct.betweenness_wei(bct.invert(weights)),
        "participation": bct.participation_coef(weights, networks),
    }
    for name, peer in peers.items():
        np.testing.assert_allclose(found[f"{name}.nodes"], peer, 1e-6, 1e-12, err_msg=name)
        np.testing.assert_allclose(found[name], peer.mean(), 1e-6, 1e-12, err_msg=name)
    assert found["efficiency"] == pytest.approx(bct.efficiency_wei(weights))
    assert found["connected"] == (bct.number_of_components(weights) == 1)
    if weights.any():
        assert found["modularity"] >= bct.community_louvain(weights, seed=0)[1] - 1e-12


def test_the_option_offers_every_measure():
    assert tuple(MEASURES) == GRAPH_MEASURES


@given(st.integers(0, 1000), st.integers(4, 35), st.floats(0.05, 1), st.booleans())
def test_random_graphs_also_with_paths_that_tie(seed, nodes, density, has_ties):
    edges = np.random.default_rng(seed).normal(0.1, 0.3, nodes * (nodes - 1) // 2)
    assert_equal_to_bctpy(np.where(has_ties, 2.0 ** np.ceil(edges), edges), density)


@pytest.mark.parametrize("density", [0.1, 0.3])
def test_a_real_functional_and_a_real_sparse_structural_matrix(real_data, density):
    series = np.loadtxt(sorted((real_data / "abide/timeseries").glob("*.gz"))[5])
    tracts = np.loadtxt(sorted((real_data / "ms_barcelona/FA").glob("*.gz"))[0], delimiter=",")
    for matrix in (np.corrcoef(series.T), tracts):
        assert_equal_to_bctpy(squareform(matrix, checks=False), density)


@given(st.integers(0, 1000), st.floats(0.05, 0.4))
def test_the_threshold_is_bctpy_s(seed, density):
    edges = np.random.default_rng(seed).normal(0.3, 0.3, 190)
    peer = bct.threshold_proportional(squareform(edges), density)
    np.testing.assert_array_equal(strongest(edges, density), peer)


def test_ties_are_all_kept_and_negative_edges_never():
    edges = np.array([3.0, 2, 2, 0, -1, -4])
    for density in (0.3, 1):
        assert list(squareform(strongest(edges, density))) == [3, 2, 2, 0, 0, 0]
    found = measure_scan(edges, "weights", np.zeros(4), ["strength"], [0.2, 1])
    assert list(found["reached"]) == [True, False] and list(found["connected"]) == [False, True]
    np.testing.assert_allclose(found["strength.nodes"], [5, 3, 1, 1])


def test_a_graph_without_edges_has_zeros():
    found = measure_scan(-np.ones(6), "weights", np.arange(4) // 2, list(MEASURES), [0.5])
    assert not any(own.any() for own in found.values())


def test_modularity_is_that_of_its_partition_and_the_same_for_a_seed():
    modules = np.arange(40) // 10
    noise = squareform(np.random.default_rng(0).random(780))
    weights = noise * (0.2 + np.equal.outer(modules, modules))
    (q, found), (again, _) = (louvain.modularity(weights, np.random.default_rng(1)) for _ in "ab")
    assert q == again == pytest.approx(bct.modularity_und(weights, kci=found + 1)[1])
    assert len({*zip(found, modules, strict=True)}) == len({*found}) == 4


def test_segregation_takes_fisher_s_z_without_negative_edges_or_unassigned_nodes():
    matrix = np.array([[0, 6, 2, -3, 9], [6, 0, 1, 1, 9], [2, 1, 0, 4, 9], [-3, 1, 4, 0, 9]])
    edges = np.tanh(matrix[np.triu_indices(4, 1, 5)] / 10)
    assert segregation(edges, np.array([0, 0, 1, 1, -1]), "correlation") == pytest.approx(0.8)
