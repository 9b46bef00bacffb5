from collections import Counter
from itertools import combinations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import chisquare

from bids_conn.data.design import Design, Term
from bids_conn.resampling.exchangeability import Exchangeability
from bids_conn.resampling.mobility import mobility

draw_labels = Design.draw_labels


def test_free_draws_are_uniform_over_arrangements():
    draws = draw_labels(Design.create(Term.factor([0, 0, 0, 1, 1, 1])), 4000, seed=0)[1:]
    counts = Counter(map(bytes, draws))
    assert len(counts) == 20
    assert chisquare(list(counts.values())).pvalue > 0.001


def test_conditional_draws_follow_the_exact_distribution(monkeypatch):
    log_odds = np.array([-1.0, -0.5, 0.0, 0.3, 0.8, 1.2])
    monkeypatch.setattr(Exchangeability, "log_odds", lambda *_: log_odds[:, None])
    draws = draw_labels(Design.create(Term.factor([0, 0, 0, 1, 1, 1])), 6000, seed=0)[1:]
    counts = Counter(tuple(np.flatnonzero(row)) for row in draws)
    subsets = list(combinations(range(6), 3))
    weights = np.array([np.exp(log_odds[list(each)].sum()) for each in subsets])
    assert chisquare([counts[s] for s in subsets], 6000 * weights / weights.sum()).pvalue > 0.001


def test_draws_keep_the_association_with_a_confound():
    rng = np.random.default_rng(0)
    motion = rng.lognormal(size=200)
    labels = rng.random(200) < 1 / (1 + motion**-2)
    draws = draw_labels(Design.create(Term.factor(labels), motion), 300, seed=0)
    correlations = np.array([np.corrcoef(row, motion)[0, 1] for row in draws])
    assert (
        np.quantile(correlations[1:], 0.05) < correlations[0] < np.quantile(correlations[1:], 0.95)
    )
    assert correlations[1:].mean() > 0.3


@given(st.integers(0, 1000))
def test_labels_stay_in_their_site_and_families_move_whole(seed):
    rng = np.random.default_rng(seed)
    families = rng.permutation(np.repeat(np.arange(20), rng.integers(1, 4, 20)))
    sites, labels = families % 3, rng.permutation(len(families)) % 2
    design = Design.create(Term.factor(labels), rng.normal(size=len(labels)), sites, families)
    sizes = np.bincount(families)

    def make_up(row):
        return Counter(zip(np.arange(20) % 3, sizes, np.bincount(families, row), strict=True))

    draws = draw_labels(design, 5, seed)
    assert all(make_up(row) == make_up(labels) for row in draws)
    assert (draws[1:] != labels).any()


def test_discordant_twins_swap_with_each_other():
    design = Design.create(Term.factor([0, 1] * 20), families=np.arange(40) // 2)
    assert 0.9 < mobility(draw_labels(design, 200, 0)) < 1.1


def test_a_permutation_depends_on_its_number_and_the_seed_alone():
    design = Design.create(Term.factor(np.arange(30) % 2), np.arange(30.0))
    assert np.array_equal(draw_labels(design, 20, 3)[:8], draw_labels(design, 7, 3))
    assert not np.array_equal(draw_labels(design, 7, 4), draw_labels(design, 7, 3))


def test_mobility_is_low_when_sites_nearly_determine_the_label():
    labels = np.r_[np.zeros(29), 1, np.ones(29), 0]
    assert (
        mobility(draw_labels(Design.create(Term.factor(labels), sites=np.arange(60) // 30), 50, 0))
        < 0.15
    )


def discordant_pairs(rng, pairs=200):
    """Families differ widely in motion; within one, the case tends to move more."""
    families, own = np.arange(2 * pairs) // 2, rng.normal(size=2 * pairs)
    second = rng.random(pairs) < 1 / (1 + np.exp(own[::2] - own[1::2]))
    labels = np.column_stack([~second, second]).ravel().astype(float)
    return labels, own + 20 * rng.normal(size=pairs)[families], families


def test_the_odds_of_pairs_are_those_of_conditional_logistic_regression():
    conditional = pytest.importorskip("statsmodels.discrete.conditional_models")
    rng = np.random.default_rng(0)
    families, smokes = np.arange(600) // 2, rng.integers(2, size=600).astype(float)
    second = rng.random(300) < 1 / (1 + np.exp(smokes[::2] - smokes[1::2]))
    labels = np.column_stack([~second, second]).ravel().astype(float)
    # With a site for each pair, no other swap is allowed.
    slopes = Exchangeability(families, families).log_odds(labels, smokes[:, None])
    expected = conditional.ConditionalLogit(labels, smokes[:, None], groups=families).fit().params
    own, difference = slopes[1::2] - slopes[::2], smokes[1::2] - smokes[::2]
    np.testing.assert_allclose(own, expected[0] * difference, atol=0.005)


def test_a_confound_that_acts_only_within_families_is_seen_and_kept():
    labels, motion, families = discordant_pairs(np.random.default_rng(0))
    alone, nowhere = np.arange(len(labels)), np.zeros(len(labels), dtype=int)
    assert Exchangeability(nowhere, alone).association(motion[:, None], labels) > 0.3
    assert Exchangeability(nowhere, families).association(motion[:, None], labels) < 0.01
    draws = draw_labels(Design.create(Term.factor(labels), motion, families=families), 200, 0)
    gaps = (2 * draws - 1) @ motion
    assert 0 < np.quantile(gaps[1:], 0.05) < gaps[0] < np.quantile(gaps[1:], 0.95)
