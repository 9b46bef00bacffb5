"""Planned sample sizes against statsmodels, and selected effects against a known truth."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from scipy.spatial.distance import squareform
from statsmodels.stats import power

from bids_conn import api
from bids_conn.association import sample_size
from bids_conn.association.sample_size import effect_found_by, people_at_error, people_needed
from bids_conn.association.shrinkage import draw_noncentralities
from bids_conn.data.design import Design, Term
from tests.workflows.group.formula_studies import trial

ROWS = np.arange(600)


def columns(term, **more):
    return sample_size.TestedColumns.create(Design.create(term, **more))


def needs(term, effect, alpha):
    return people_needed(term, term.signal(effect), alpha)


@settings(max_examples=20, derandomize=True, deadline=None)
@given(st.floats(0.15, 0.9), st.floats(2, 6))
def test_two_groups_and_two_scans_need_what_statsmodels_says(d, digits):
    alpha, halves = 10**-digits, Term.factor(ROWS % 2)
    for design, test, share in [
        (columns(halves), power.TTestIndPower(), 0.5),
        (columns(halves, people=ROWS // 2), power.TTestPower(), 1),
    ]:
        n = needs(design, d, alpha)
        assert effect_found_by(design, n, alpha) == pytest.approx(d, 0.04)
        reached = [test.power(d, share * m, alpha / 2, alternative="larger") for m in (n - 2, n)]
        assert reached[0] < 0.8 < reached[1] + 0.002


def test_three_groups_need_what_statsmodels_says():
    expected = power.FTestAnovaPower().solve_power(np.sqrt(0.04 / 0.96), None, 1e-4, 0.8, 3)
    needed = needs(columns(Term.factor(ROWS % 3)), 0.04, 1e-4)
    assert needed == pytest.approx(expected, 0.01)


def test_a_covariate_that_follows_the_groups_costs_people():
    halves, x = Term.factor(ROWS % 2), ROWS % 2 + np.random.default_rng(0).normal(0, 0.5, 600)
    ratio = needs(columns(halves, covariates=x), 0.3, 1e-4)
    ratio /= needs(columns(halves), 0.3, 1e-4)
    assert ratio == pytest.approx(1 / (1 - np.corrcoef(x, ROWS % 2)[0, 1] ** 2), 0.2)


def test_a_test_statistic_gives_back_its_effect_size():
    values, term = np.random.default_rng(0).normal(size=600), columns(Term.factor(ROWS % 2))
    t, p = stats.ttest_ind(values[::2] + 0.4, values[1::2])
    assert term.signal_at(stats.chi2.isf(p, 1)) == pytest.approx(t**2 / 598)


def test_a_one_sided_size_has_its_power():
    n = people_at_error(0.3, 0.2, 100, 0.05)
    assert stats.norm.sf(stats.norm.isf(0.05) - 0.3 / (2 / np.sqrt(n))) == pytest.approx(0.8, 0.005)
    assert np.isnan(people_at_error(-0.1, 0.2, 100, 0.05))


@pytest.mark.parametrize("freedom", [1, 3])
@pytest.mark.parametrize("share, spread", [(1, 1), (0.05, 3)])
def test_the_sizes_of_selected_effects_are_drawn_without_inflation(freedom, share, spread):
    rng = np.random.default_rng(0)
    true = rng.laplace(0, spread / 2, (50_000, freedom)) * (rng.random((50_000, 1)) < share)
    observed = np.sum((true + rng.normal(size=true.shape)) ** 2, axis=1)
    z = stats.norm.isf(stats.chi2.sf(observed, freedom) / 2)
    sizes = np.linalg.norm(true, axis=1)[z > 3]
    drawn = np.sqrt(draw_noncentralities(z, z > 3, freedom, rng))
    assert drawn.mean() == pytest.approx(sizes.mean(), abs=0.2)
    assert np.sqrt(observed[z > 3]).mean() > sizes.mean() + 0.6


@pytest.mark.parametrize("effect", [0, 2.5])
def test_every_run_plans_and_only_findings_give_an_effect_of_its_own(effect):
    table, values = trial(40, dropout=0.1, effect=effect)
    dataset = api.Dataset.from_arrays({"net": np.array([*map(squareform, values)])}, table)
    results = api.analyse(dataset, model="arm*month", permutations=199, robustness="none")
    assumed = results.planning.query("basis == 'assumed'")
    assert list(results.planning.columns[:3]) == ["level", "effect", "n"]
    assert assumed["n"].is_monotonic_decreasing and assumed["n"].nunique() == len(assumed) == 10
    assert len(results.planning) - 10 == bool(effect) == ("Next study" in str(results.verdict))
