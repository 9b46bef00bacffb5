import bct
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from bids_conn.analysis.permutation import permutation_test
from bids_conn.association.effects import effect_sizes
from bids_conn.association.statistics import ChiSquare, RobustT, normal_score
from bids_conn.data.design import Design, Term
from bids_conn.models.common.linear import confound_basis
from bids_conn.models.edge_tests.estimators import Edgewise, NetworkBasedStatistic


@given(st.integers(0, 1000), st.integers(3, 20))
def test_t_is_welchs(seed, positives):
    rng = np.random.default_rng(seed)
    labels = (rng.permutation(30) < positives).astype(np.int8)
    values = rng.normal(size=(30, 8)) * (1 + labels[:, None]) + 1000
    t, freedom = RobustT(values, confound_basis(np.empty((30, 0))))(labels[None])
    peer = stats.ttest_ind(values[labels == 1], values[labels == 0], equal_var=False)
    assert np.allclose(t[0], peer.statistic)
    assert np.allclose(freedom[0], peer.df)


def test_t_with_confounds_is_the_robust_t_of_statsmodels():
    import statsmodels.api as sm

    rng = np.random.default_rng(0)
    labels, sites = rng.integers(2, size=50), np.eye(3)[np.arange(50) % 3]
    age = rng.normal(size=50) + labels
    values = rng.normal(size=(50, 4)) + age[:, None]
    t, _ = RobustT(values, confound_basis(np.column_stack([age, sites])))(labels[None])
    terms = np.column_stack([labels, age, sites])
    assert np.allclose(t[0], [sm.OLS(y, terms).fit(cov_type="HC2").tvalues[0] for y in values.T])


def test_normal_score_has_the_tail_probability_of_t():
    t, freedom = np.meshgrid([0.5, 2, 4, 6], [8, 30, 500])
    assert np.allclose(normal_score(t, freedom), stats.norm.isf(stats.t.sf(t, freedom)), atol=0.03)


def test_edgewise_finds_a_shifted_edge_and_gives_a_constant_one_p_of_one():
    rng = np.random.default_rng(0)
    labels, values = np.arange(60) % 2, rng.normal(size=(60, 20))
    values[:, 0] += 2 * labels
    values[:, 1], values[:, 2] = 0.1, labels
    edges = permutation_test(Edgewise(), values, labels, permutations=199).edges
    assert list(np.flatnonzero(edges["p_fwer"] <= 0.05)) == [0, 2]
    assert edges["p_fwer"][0] == 1 / 200
    assert (edges["score"][1], edges["p_fwer"][1]) == (0, 1)


def test_chi_square_is_scipys_on_one_scale():
    rng = np.random.default_rng(0)
    labels = rng.integers(2, size=200)
    colours = np.column_stack(
        [rng.integers(k, size=200) | labels * (rng.random(200) < 0.3) for k in (2, 3, 5)]
    )
    colours = np.column_stack([colours, np.full(200, 2)]).astype(np.int8)
    z = ChiSquare.prepare(colours)(labels[None])[0]
    for edge in range(3):
        table = stats.contingency.crosstab(colours[:, edge], labels).count
        peer = stats.chi2_contingency(table, correction=False)
        ninth = 2 / (9 * peer.dof)
        assert peer.dof * (z[edge] * np.sqrt(ninth) + 1 - ninth) ** 3 == pytest.approx(
            peer.statistic
        )
    assert z[3] == 0


@pytest.mark.parametrize("seed", range(3))
def test_nbs_finds_the_components_of_bctpy(seed):
    rng = np.random.default_rng(seed)
    pairs, labels = np.column_stack(np.triu_indices(25, 1)), np.arange(40) % 2
    values = rng.normal(size=(40, len(pairs)))
    values[:, :6] += 1.5 * labels[:, None]
    test = NetworkBasedStatistic(2.0)
    edges = permutation_test(test, values, labels, pairs=pairs, permutations=99).edges
    matrices = np.zeros((25, 25, 40))
    matrices[*pairs.T] = values.T
    matrices += matrices.transpose(1, 0, 2)
    expected = []
    for tail in ("left", "right"):
        groups = matrices[..., labels == 0], matrices[..., labels == 1]
        expected += members(bct.nbs_bct(*groups, 2.0, k=1, tail=tail)[1][*pairs.T])
    assert sorted(members(np.nan_to_num(edges["component"]))) == sorted(expected)
    assert (edges["component"][:6] == 1).all()
    assert (edges["p_fwer"][np.isnan(edges["component"])] == 1).all()


def members(components):
    return [tuple(np.flatnonzero(components == each)) for each in set(components) - {0}]


def test_nbs_without_any_edge_over_the_threshold_finds_nothing():
    values, pairs = np.random.default_rng(0).normal(size=(20, 3)), [[0, 1], [0, 2], [1, 2]]
    test = NetworkBasedStatistic(50)
    result = permutation_test(test, values, np.arange(20) % 2, pairs=pairs, permutations=9)
    assert (result.edges["p_fwer"] == 1).all()


def test_cohens_d_divides_by_the_mean_standard_deviation():
    values = np.array([[1, 2, 3, 5, 8, 11], [4] * 6], dtype=float).T
    assert list(
        effect_sizes(Design.create(Term.factor([0, 0, 0, 1, 1, 1])), values)["cohens_d"]
    ) == [3, 0]
