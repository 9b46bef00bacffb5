"""The uncorrected p, the false discovery rate, the tests of networks and the effects' intervals."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from statsmodels.stats.multitest import multipletests

from benchmarks import which_connections
from benchmarks.simulations.scenarios import Cohort
from bids_conn.analysis.engine import Analysis, Engine
from bids_conn.analysis.permutation import permutation_test
from bids_conn.association.effects import effect_sizes
from bids_conn.association.networks import NetworkPairs
from bids_conn.data.design import Design, Term, within_people
from bids_conn.data.features import Features
from bids_conn.models.edge_tests.estimators import Edgewise

N = 60
LABELS = np.arange(N) % 2
PAIRS = np.column_stack(np.triu_indices(12, 1))
NETWORKS = NetworkPairs.create(["a"] * 4 + ["b"] * 4 + ["c"] * 3 + [np.nan], PAIRS)


def evaluate(*connectomes, labels=LABELS, permutations=199, networks=None):
    engine = Engine(Design.create(Term.factor(labels)), permutations)
    return engine.evaluate(
        [Analysis(Features(c), Edgewise(), networks=networks) for c in connectomes]
    )


def welch(values, labels=LABELS):
    return stats.ttest_ind(values[labels == 1], values[labels == 0], equal_var=False)


def test_on_normal_edges_the_statistic_and_its_p_are_welchs():
    values = np.random.default_rng(0).normal(size=(N, 2000))
    values[:, 0] = 3
    edges = permutation_test(Edgewise(), values, LABELS, permutations=499).edges
    peer = welch(values[:, 1:])
    np.testing.assert_allclose(edges["statistic"][1:], peer.statistic)
    np.testing.assert_allclose(edges["p_uncorrected"][1:], peer.pvalue, rtol=0.1)
    assert edges["p_uncorrected"].min() < 1 / 500
    assert list(edges.loc[0, ["statistic", "p_uncorrected", "q_fdr"]]) == [0, 1, 1]


def test_q_is_benjamini_and_hochbergs_over_the_whole_run():
    rng = np.random.default_rng(0)
    large, small = rng.normal(size=(N, 5000)), rng.normal(size=(N, 60))
    small[:, :5] += 3 * LABELS[:, None]
    edges = pd.concat(each.edges for each in evaluate(large, small))
    peer = multipletests(edges["p_uncorrected"], method="fdr_bh")[1]
    np.testing.assert_allclose(edges["q_fdr"], peer)
    # A small connectome borrows the resolution of a large one.
    assert edges["q_fdr"].iloc[5000:5005].max() == pytest.approx(1 / 200)


def test_sparse_edges_are_compared_with_their_like():
    rng, labels = np.random.default_rng(0), np.arange(100) < 20
    dense = rng.normal(size=(100, 4000))
    sparse = (rng.random((100, 4000)) < 0.15) * rng.normal(5, 0.5, (100, 4000))
    assert np.mean(welch(sparse, labels).pvalue <= 0.01) > 0.03
    (result,) = evaluate(np.hstack([dense, sparse]), labels=labels)
    for p in np.split(result.edges["p_uncorrected"].to_numpy(), 2):
        assert np.mean(p <= 0.01) == pytest.approx(0.01, abs=0.005)


def test_without_permutations_there_is_a_statistic_and_no_p():
    values = np.random.default_rng(0).normal(size=(N, len(PAIRS)))
    (result,) = evaluate(values, permutations=0, networks=NETWORKS)
    for table in (result.edges, result.networks):
        assert table["statistic"].notna().all()
        assert table[["p_uncorrected", "q_fdr", "p_fwer"]].isna().all(axis=None)


@given(st.lists(st.sampled_from(["a", "b", "c", None]), min_size=2, max_size=9))
def test_every_edge_between_two_networks_is_in_their_pair(networks):
    pairs = np.column_stack(np.triu_indices(len(networks), 1))
    ends = [{networks[a], networks[b]} for a, b in pairs]
    found = NetworkPairs.create(networks, pairs)
    if found is None:
        assert all(None in each for each in ends)
        return
    assert len({frozenset(each) for each in found.names}) == len(found.names)
    for own, pair in zip(ends, found.of_edge, strict=True):
        assert None in own if pair < 0 else own == set(found.names[pair])


def test_the_tests_of_networks_are_those_of_a_plain_loop():
    values = np.random.default_rng(0).normal(size=(N, len(PAIRS)))
    engine = Engine(Design.create(Term.factor(LABELS)), 99)
    (result,) = engine.evaluate([Analysis(Features(values), Edgewise(), networks=NETWORKS)])
    table = result.networks.set_index(["network_a", "network_b", "test"])
    assert len(table) == 12
    for pair, names in enumerate(NETWORKS.names):
        own = values[:, NETWORKS.of_edge == pair]
        means = [welch(own.mean(axis=1), labels) for labels in engine.labels]
        sums = [np.sum(stats.norm.isf(welch(own, y).pvalue / 2) ** 2) for y in engine.labels]
        row = table.loc[*names, "mean"]
        assert (row["edges"], row["statistic"]) == (own.shape[1], pytest.approx(means[0].statistic))
        assert row["p_uncorrected"] == np.mean([each.pvalue <= means[0].pvalue for each in means])
        row = table.loc[*names, "any"]
        assert row["statistic"] == pytest.approx(sums[0], rel=1e-3)
        assert row["p_uncorrected"] == pytest.approx(np.mean(np.array(sums) >= sums[0]), abs=0.011)
    assert (table["p_fwer"] >= table["p_uncorrected"]).all()


def test_effects_that_cancel_are_found_by_the_sum_and_not_by_the_mean():
    values = np.random.default_rng(0).normal(size=(N, len(PAIRS)))
    inside = np.flatnonzero(NETWORKS.of_edge == 1)
    values[:, inside] += np.outer(LABELS, np.resize([1, -1], len(inside)))
    found = evaluate(values, networks=NETWORKS)[0].networks.query("p_fwer <= 0.05")
    assert found[["network_a", "network_b", "test"]].to_numpy().tolist() == [["a", "b", "any"]]


def test_a_permutation_that_repeats_the_real_labels_ties_with_them():
    labels, rng = np.arange(8) % 2, np.random.default_rng(0)
    values = rng.normal(size=(8, len(PAIRS))) + 4 * labels[:, None]
    (result,) = evaluate(values, labels=labels, permutations=999, networks=NETWORKS)
    # Two of the seventy ways to label eight people are the real one and its mirror.
    assert result.networks["p_uncorrected"].min() > 0.02
    assert result.edges["q_fdr"].min() > 0.02


def limits(term, values, families=None, confounds=None, people=None):
    design = Design.create(term, confounds, families=families, people=people)
    effects = effect_sizes(design, within_people(values, people), with_limits=True)
    return effects[["effect_low", "effect_high"]].to_numpy().T


def test_intervals_of_normal_values_are_the_textbooks():
    rng, n = np.random.default_rng(0), 4000
    labels, score, noise = np.arange(n) % 2, rng.normal(size=n), rng.normal(size=(n, 1))
    low, high = limits(Term.factor(labels), noise + labels[:, None])[:, 0]
    assert (high - low) / 2 == pytest.approx(1.96 * np.sqrt(4 / n + 1 / (2 * n)), rel=0.03)
    changes = noise + labels[:, None] * np.sqrt(2)
    low, high = limits(Term.factor(labels), changes, people=np.arange(n) // 2)[:, 0]
    assert (high - low) / 2 == pytest.approx(1.96 * np.sqrt(2 / n + 1 / n), rel=0.05)
    peer = stats.pearsonr(score, noise[:, 0] + score).confidence_interval()
    np.testing.assert_allclose(
        limits(Term.score(score), noise + score[:, None])[:, 0], peer, atol=1e-3
    )


def test_the_interval_of_a_null_d_is_that_of_statsmodels_clustered_errors():
    rng, families = np.random.default_rng(0), np.arange(1200) // 3
    labels, age = families % 2, rng.normal(size=1200)
    values = rng.normal(size=400)[families] + 0.5 * rng.normal(size=1200) + age
    fit = sm.OLS(values, sm.add_constant(np.column_stack([labels, age])))
    fit = fit.fit(cov_type="cluster", cov_kwds={"groups": families})
    own = limits(Term.factor(labels), values[:, None], families, age)[:, 0]
    np.testing.assert_allclose(own, fit.conf_int()[1] / fit.resid.std(), atol=0.005)


@pytest.mark.parametrize("truth", [0, 0.05, 0.3])
def test_the_interval_of_eta_squared_covers_it(truth):
    labels = np.arange(120) % 3
    shift = np.sqrt(truth / (1 - truth) / np.var(labels == 0)) * (labels == 0)
    values = np.random.default_rng(0).normal(size=(120, 2000)) + shift[:, None]
    low, high = limits(Term.factor(labels), values)
    assert 0.935 < np.mean((low <= truth) & (truth <= high)) < 0.995


@pytest.mark.parametrize("cell", ["sites", "siblings", "counts, 4:1", "score, sites"])
def test_false_discoveries_and_false_networks_stay_at_their_level(cell):
    """A small version of the benchmark, on edges that depend strongly on site."""
    rng, studies = np.random.default_rng(0), 150
    sites = rng.integers(10, size=400)
    values = rng.normal(size=(400, 190)) + rng.normal(0, 0.6, (10, 190))[sites]
    cohort = Cohort(values, rng.lognormal(-2, 0.5, 400), sites)
    found = which_connections.run(cohort, cell, True, range(studies), 20, 99)
    assert found["false share"].mean() <= 0.05 + 2.58 * found["false share"].sem()
    assert found["false pair"].sum() <= stats.binom.ppf(0.995, studies, 0.05)
    assert found["true pair"].sum() > stats.binom.ppf(0.995, studies, 0.05)
