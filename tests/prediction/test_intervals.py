"""The intervals of comparisons and of sites, and the detectable effect, against known truths."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from sklearn.linear_model import LinearRegression
from statsmodels.stats.power import FTestAnovaPower, TTestIndPower, TTestPower

from benchmarks import intervals
from benchmarks.simulations.scenarios import Cohort
from bids_conn.analysis.engine import Analysis, Engine
from bids_conn.association.power import detectable_effect
from bids_conn.association.statistics import statistic_for
from bids_conn.data.design import Design, Term, within_people
from bids_conn.data.features import Features
from bids_conn.models.edge_tests.estimators import Edgewise
from bids_conn.prediction.comparisons import compare
from bids_conn.prediction.intervals import auc_interval
from bids_conn.prediction.targets import target_for


def predicted(kind, rng, n=60):
    """Return a target, and two sets of scores that know something of it."""
    y = rng.normal(size=n) if kind == "score" else np.arange(n) % (3 if kind == "three" else 2)
    people = np.arange(n) // 2 if kind == "scans" else None
    if kind == "score":
        scores = [np.column_stack([y + rng.normal(size=n), 0 * y]) for _ in "ab"]
    elif kind == "three":
        scores = [np.eye(3)[y] + rng.normal(size=(n, 3)) for _ in "ab"]
    else:
        scores = [within_people(y - 0.5 + rng.normal(size=n), people) for _ in "ab"]
    term = Term.score(y) if kind == "score" else Term.factor(y)
    return target_for(Design.create(term, people=people)), scores


KINDS = ["two", "three", "score", "scans"]


@pytest.mark.parametrize("kind", KINDS)
def test_a_difference_has_the_spread_that_new_samples_give(kind):
    rng, found = np.random.default_rng(0), []
    for _ in range(500):
        target, scores = predicted(kind, rng, 240)
        found.append(compare(target, *scores, None))
    difference, low, high = np.transpose(found)
    assert np.mean(high - low) / 2 / 1.97 == pytest.approx(difference.std(), rel=0.1)


@given(st.sampled_from(KINDS), st.integers(0, 1000))
def test_a_comparison_turned_round_is_its_negative_and_folds_widen_it(kind, seed):
    target, (first, second) = predicted(kind, np.random.default_rng(seed))
    difference, low, high = compare(target, first, second, None)
    assert compare(target, second, first, None) == pytest.approx((-difference, -high, -low))
    assert compare(target, first, second, 5)[2] - difference > 1.499 * (high - difference)


def test_relatives_who_are_copies_add_no_certainty():
    target, scores = predicted("score", np.random.default_rng(0))
    twice = np.arange(120) // 2
    copies = compare(target.subset(twice), *(s[twice] for s in scores), 5)
    assert copies == pytest.approx(compare(target, *scores, 5))


def test_two_classifiers_that_agree_on_everyone_are_not_proved_equal():
    target, (scores, _) = predicted("two", np.random.default_rng(0))
    assert compare(target, scores, scores, None)[2] > 0.04


@pytest.mark.parametrize(
    ("positives", "negatives", "d"), [(4, 6, 2.0), (15, 15, 1.0), (30, 5, 0.0)]
)
def test_the_interval_of_an_auc_covers_in_small_sites(positives, negatives, d):
    rng, truth = np.random.default_rng(0), stats.norm.cdf(d / np.sqrt(2))
    wins = rng.normal(d, 1, (1000, positives, 1)) > rng.normal(0, 1, (1000, 1, negatives))
    low, high = np.transpose([auc_interval(a, positives, negatives, 1) for a in wins.mean((1, 2))])
    assert 0.93 <= np.mean((low <= truth) & (truth <= high)) <= 0.995


def test_comparisons_cover_the_difference_on_new_people():
    values = np.random.default_rng(0).normal(size=(600, 400))
    found = intervals.run(
        Cohort(values, np.ones(600), np.zeros(600)), "score, two connectomes", range(80)
    )
    assert found["covered"].mean() >= 0.9 and found["excludes 0"].mean() > 0.1


def detectable(design):
    return detectable_effect(design, design.draw_labels(99, 0), np.zeros(99), 4.0)


def test_the_detectable_effect_is_that_of_a_power_analysis():
    alpha, y = 2 * stats.norm.sf(4), np.arange(200)
    # One-sided, since statsmodels' far tail is not a number.
    solve = {"alpha": alpha / 2, "power": 0.8, "alternative": "larger"}
    eta = FTestAnovaPower().solve_power(nobs=200, k_groups=4, alpha=alpha, power=0.8) ** 2
    r = np.tanh((4 + stats.norm.ppf(0.8)) / np.sqrt(197))
    groups, scans = (
        Design.create(Term.factor(y % 2)),
        Design.create(Term.factor(y % 2), people=y // 2),
    )
    unequal = TTestIndPower().solve_power(nobs1=50, ratio=3, **solve)
    expected = [
        (groups, TTestIndPower().solve_power(nobs1=100, **solve), 0.03),
        (Design.create(Term.factor(y % 4 == 0)), unequal, 0.07),
        (scans, TTestPower().solve_power(nobs=100, **solve), 0.03),
        (Design.create(Term.factor(y % 4)), eta / (1 + eta), 0.15),
        (Design.create(Term.score(stats.norm.ppf((y + 0.5) / 200))), r, 0.05),
    ]
    for design, size, tolerance in expected:
        assert detectable(design) == pytest.approx(size, rel=tolerance)


def test_a_confound_that_goes_with_the_groups_costs_power_as_theory_says():
    y, noise = np.arange(400) % 2, np.random.default_rng(0).normal(size=400)
    plain, adjusted = (Design.create(Term.factor(y), each) for each in (None, 2 * y + noise))
    terms = adjusted.confounds.terms
    cost = 1 / np.sqrt(1 - LinearRegression().fit(terms, y).score(terms, y))
    assert detectable(adjusted) / detectable(plain) == pytest.approx(cost, 0.05)


def test_the_threshold_parts_the_findings_from_the_rest():
    rng, y = np.random.default_rng(0), np.arange(60) % 2
    values = rng.normal(size=(60, 300)) + np.outer(y, np.linspace(0, 2, 300))
    design, analyses = (
        Design.create(Term.factor(y)),
        [Analysis(Features(values), Edgewise())],
    )
    (result,) = Engine(design, 199).evaluate(analyses)
    z = statistic_for(design, values).test(y[None])[1][0]
    found = result.edges["p_fwer"] <= 0.05
    assert z[~found].max() < result.edge_threshold < z[found].min() + 0.01
    assert np.isnan(Engine(design, 9).evaluate(analyses)[0].edge_threshold)
