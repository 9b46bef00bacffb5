"""The overall test, and the power that is stated beside it."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bids_conn import api
from bids_conn.analysis.corrections import Result, overall_test
from bids_conn.analysis.engine import Analysis, Engine
from bids_conn.association.power import detectable_effect
from bids_conn.data.design import Design, Term
from bids_conn.data.features import Features
from bids_conn.models.edge_tests.estimators import Edgewise
from bids_conn.resampling.pvalues import FamilyNull, FamilyTests, overall_p


def best_p(family):
    return min(float(family.p_fwer(test, row[0])) for test, row in enumerate(family.largest))


def combined(*statistics):
    families = [FamilyNull(each) for each in statistics]
    return overall_p([(each, best_p(each)) for each in families])


@given(st.integers(0, 1000))
def test_it_is_exact_whichever_permutation_is_the_real_one(seed):
    rng = np.random.default_rng(seed)
    families = [
        rng.integers(8, size=(3, 40)),
        rng.normal(size=(1, 40)),
        rng.lognormal(size=(9, 40)),
    ]
    p = np.array([combined(*(np.roll(f, -k, axis=1) for f in families)) for k in range(40)])
    assert all(np.mean(p <= level) <= level + 1e-12 for level in np.arange(1, 41) / 40)


@pytest.mark.parametrize("real", [1.5, 2.0, 2.5])
def test_independent_families_get_tippett_s_p_and_identical_ones_cost_nothing(real):
    rows = np.random.default_rng(0).normal(size=(3, 1, 20_000))
    rows[:, 0, 0] = real, 0, 0
    alone = combined(rows[0])
    assert alone == np.mean(rows[0] >= real)
    assert combined(*rows) == pytest.approx(1 - (1 - alone) ** 3, rel=0.03)
    assert combined(rows[0], rows[0], rows[0]) == alone


def test_an_overwhelming_effect_in_one_family_is_found_with_19_permutations():
    rng = np.random.default_rng(0)
    for _ in range(20):
        families = [rng.normal(size=(tests, 20)) for tests in (3, 1, 90)]
        families[0][1, 0] = 30
        assert combined(*families) == 0.05


def test_a_result_that_is_not_reported_does_not_count():
    rows = np.random.default_rng(0).normal(size=(2, 1, 200))
    rows[:, 0, 0] = 9, 0
    assert overall_p([(FamilyNull(rows[0]), 0.4), (FamilyNull(rows[1]), 0.5)]) >= 0.4


@pytest.mark.parametrize("other", [-0.5, 1.0, 30.0])
def test_a_check_s_statistic_counts_as_one_of_the_permutations(other):
    rows = np.append(0, np.random.default_rng(0).normal(size=39))[None]
    p = FamilyTests.create(FamilyNull(rows), 0, rows[0, 0]).correct(np.array(other))
    assert p == (1 + np.sum(rows[0, 1:] >= other)) / 40


def test_a_new_family_joins_by_being_in_a_result():
    rng, labels = np.random.default_rng(0), np.arange(40) % 2
    null = api.permutation_test(Edgewise(), rng.normal(size=(40, 30)), labels, permutations=99)
    assert null.overall == dict.fromkeys(["edges", "overall"], null.edges["p_fwer"].min())
    rows = np.append(9, rng.normal(size=99))[None]
    tests = {"regions": FamilyTests.create(FamilyNull(rows), 0, rows[0, 0])}
    overall = overall_test([null, Result(null.edges, {}, null.scores, null.null, families=tests)])
    assert overall == {"edges": null.overall["edges"], "regions": 0.01, "overall": 0.01}


@pytest.mark.parametrize("overlapping", [30, 3])
def test_the_stated_power_is_that_of_the_whole_test(overlapping):
    """Where few people overlap between two sites, permutations keep much of any effect."""
    rng, labels = np.random.default_rng(0), np.arange(120) % 2
    sites = np.where(np.arange(120) < 2 * overlapping, 1 - labels, labels)
    engine = Engine(Design.create(Term.factor(labels), sites=sites), 99)

    def evaluate(size):
        values = rng.normal(size=(120, 20))
        values[:, 0] += size * labels
        return engine.evaluate([Analysis(Features(values), Edgewise())])[0]

    def detectable(null):
        largest = null.families["edges"].family.largest[-1, 1:]
        return detectable_effect(engine.design, engine.labels, largest, null.edge_threshold)

    size = np.mean([detectable(evaluate(0)) for _ in range(3)])
    found = [evaluate(size).edges["p_fwer"][0] <= 0.05 for _ in range(150)]
    assert 0.7 < np.mean(found) < 0.92


def test_no_power_is_stated_where_the_permutations_keep_the_effect():
    labels = np.arange(60) % 2
    design = Design.create(Term.factor(labels))
    drawn = design.draw_labels(99, 0)
    assert detectable_effect(design, drawn, np.zeros(99), 3.0) < 1.5
    drawn[1:8] = labels
    assert np.isnan(detectable_effect(design, drawn, np.zeros(99), 3.0))
