"""Splines of covariates, and the effect sizes and predictions that they adjust."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.linear_model import LinearRegression

from bids_conn import api
from bids_conn.association.effects import EFFECT_SIZES, adjusted, effect_sizes, pairwise_contrasts
from bids_conn.data.design import Confounds, Design, Term, spline_terms, within_people
from bids_conn.data.features import Features
from bids_conn.prediction.steps.confounds import Regression


def design_of(covariates, sites=None):
    return Design.create(Term.factor(np.arange(len(covariates)) % 2), covariates, sites)


def test_the_terms_span_harrell_s_restricted_cubic_spline():
    x, (*first, a, b) = np.linspace(-5, 15, 200), (1.0, 3.0, 4.0, 9.0)

    def cube(knot):
        return np.maximum(x - knot, 0) ** 3

    ours = np.column_stack([x, spline_terms(x[:, None], [(*first, a, b)])])
    assert ours.shape[1] == 3
    for knot in first:
        term = cube(knot) - (cube(a) * (b - knot) - cube(b) * (a - knot)) / (b - a)
        np.testing.assert_allclose(
            LinearRegression().fit(ours, term).predict(ours), term, atol=1e-8
        )


@given(st.integers(6, 200), st.integers(1, 8), st.integers(1, 12), st.integers(2, 50))
def test_splines_keep_the_nuisance_columns_under_a_third_of_the_people(n, q, sites, distinct):
    rng = np.random.default_rng(n)
    design = design_of(rng.integers(distinct, size=(n, q)), rng.integers(sites, size=n))
    terms = design.confounds.terms
    assert np.isfinite(terms).all()
    assert not any(design.knots) or np.linalg.matrix_rank(terms - terms.mean(axis=0)) < n / 3
    assert distinct > 2 or not any(design.knots)


def test_the_adjustment_does_not_depend_on_units():
    rng = np.random.default_rng(0)
    values, age = rng.normal(size=(60, 20)), rng.uniform(20, 80, 60)
    years, months = (
        api.permutation_test(
            api.Edgewise(), values, np.arange(60) % 2, confounds=c, permutations=39
        )
        for c in (age, 12 * age + 9)
    )
    np.testing.assert_allclose(years.edges.to_numpy(), months.edges.to_numpy(), atol=1e-6)


@pytest.mark.parametrize("idle", [0, 10, 20])
@pytest.mark.parametrize("kind", ["groups", "scans", "contrasts", "score"])
def test_an_effect_size_does_not_grow_with_idle_covariates(kind, idle):
    rng, sizes, covered = np.random.default_rng(idle), [], []
    n = 120 if kind == "scans" else 60
    labels = np.arange(n) % (3 if kind == "contrasts" else 2)
    for _ in range(20):
        term, noise, truth, people = Term.factor(labels), 1.0, 0.8, None
        if kind == "scans":
            people, noise = np.arange(n) // 2, 0.5**0.5
        elif kind == "score":
            term, truth = Term.score(rng.normal(size=n)), 0.8 / np.sqrt(1.64)
        values = within_people(rng.normal(0, noise, (n, 100)) + 0.8 * term.values[:, None], people)
        design = Design.create(term, rng.normal(size=(n, idle)), people=people)
        if kind == "contrasts":
            pairs = pairwise_contrasts(design, adjusted(design, values))
            sizes += list(pairs.query("group_b == 1")["cohens_d"])
            continue
        effects = effect_sizes(design, values, with_limits=True)
        sizes += list(effects[EFFECT_SIZES[design.kind].column])
        covered += list((effects["effect_low"] <= truth) & (truth <= effects["effect_high"]))
    assert np.mean(sizes) == pytest.approx(truth, abs=0.05)
    assert not covered or np.mean(covered) > 0.93


def test_a_far_covariate_is_not_extrapolated_to():
    rng, train = np.random.default_rng(0), np.arange(41) < 40
    volumes = np.append(200 - np.arange(40) % 2, 80)
    features = Features(rng.normal(size=(41, 500)))
    confounds, step = Confounds(1 / volumes[:, None], np.empty((41, 0))), Regression()
    step.fit(features, confounds, train, 1)
    adjusted = step.apply(features, confounds).values
    assert adjusted[-1].std() < 1.5
    fit = LinearRegression().fit(confounds.terms[train], features.values[train])
    plain = features.values - fit.predict(confounds.terms) + features.values[train].mean(axis=0)
    np.testing.assert_allclose(adjusted[train], plain[train], atol=1e-8)
    assert plain[-1].std() > 20


def test_r_under_leave_one_site_out_is_within_sites():
    """The connectome tells much of each site's mean score, and little of anyone's own."""
    rng, sites = np.random.default_rng(0), np.arange(240) // 30
    level = np.linspace(-2, 2, 8)[sites]
    score, values = level + rng.normal(size=240), level[:, None] + rng.normal(size=(240, 30))
    values += 0.1 * (score - level)[:, None]
    result = api.permutation_test(
        api.Ridge(), values, score, sites=sites, cv="site", permutations=19
    )
    both = np.array([score, result.scores]) - result.baseline
    true, predicted = (
        both.reshape(2, 8, 30) - both.reshape(2, 8, 30).mean(2, keepdims=True)
    ).reshape(2, -1)
    r = np.corrcoef(true, predicted)[0, 1]
    assert result.performance["r"] == pytest.approx(r) and r < np.corrcoef(both)[0, 1] - 0.2
    assert result.performance["r2"] == pytest.approx(1 - np.var(true - predicted) / np.var(true))
