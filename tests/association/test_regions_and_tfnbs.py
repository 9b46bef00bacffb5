"""The test of regions, TFNBS and the t without skew, against plain loops and known truths."""

import bct
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from scipy.spatial.distance import squareform

from bids_conn import api
from bids_conn.analysis.engine import Analysis, Engine
from bids_conn.association.regions import Regions
from bids_conn.association.statistics import statistic_for
from bids_conn.data.design import Design, Term
from bids_conn.data.features import MEASURES, Features

PAIRS = np.column_stack(np.triu_indices(12, 1))
LABELS = np.arange(60) % 2


def plain_tfnbs(t):
    scores = np.zeros(len(t))
    for sign in (1, -1):
        for height in np.arange(1, 10 * np.abs(t).max() + 1) / 10:
            passes = sign * t >= height - 1e-5
            components = bct.get_components(squareform(1.0 * passes))[0][PAIRS[:, 0]]
            extents = np.bincount(components, passes)[components]
            scores += passes * extents**0.5 * height**2.25 * 0.1
    return scores


@given(st.integers(0, 1000), st.floats(0.1, 2))
def test_tfnbs_equals_a_plain_loop_over_thresholds(seed, spread):
    t = np.random.default_rng(seed).normal(0, spread, (2, 1, len(PAIRS)))
    t[1] = t[1].round()
    scores = api.ThresholdFreeNBS().components(t, PAIRS)[1]
    np.testing.assert_allclose(scores[:, 0], [*map(plain_tfnbs, t[:, 0])])


def test_tfnbs_is_corrected_by_each_permutation_s_largest_and_keeps_the_signs_apart():
    values = np.random.default_rng(0).normal(size=(60, len(PAIRS)))
    values += np.outer(LABELS, 1.5 * (PAIRS < 4).all(axis=1) - 1.5 * (PAIRS[:, 0] > 8))
    engine = Engine(Design.create(Term.factor(LABELS)), 39)
    (result,) = engine.evaluate([Analysis(Features(values, pairs=PAIRS), api.ThresholdFreeNBS())])
    t, z = statistic_for(engine.design, values).test(engine.labels)
    scores = np.array([*map(plain_tfnbs, np.sign(t) * z)])
    np.testing.assert_allclose(result.edges["score"], scores[0])
    p = np.mean(scores.max(axis=1)[:, None] >= scores[0], axis=0)
    np.testing.assert_allclose(result.edges["p_fwer"], p)
    numbers = result.edges["component"]
    assert {*numbers[(PAIRS < 4).all(axis=1)]} == {1} and {*numbers[PAIRS[:, 0] > 8]} == {2}
    assert list(numbers.notna()) == list(p <= 0.05)


def regions_of(shift, permutations=199):
    values = np.random.default_rng(0).normal(size=(60, len(PAIRS))) + np.outer(LABELS, shift)
    engine, features = Engine(Design.create(Term.factor(LABELS)), permutations), Features(values)
    (result,) = engine.evaluate([Analysis(features, api.Edgewise(), regions=Regions.create(PAIRS))])
    return result, statistic_for(engine.design, values).test(engine.labels)[1]


def test_a_region_s_statistic_and_p_equal_a_plain_loop():
    result, z = regions_of(0.6 * (PAIRS == 3).any(axis=1) * np.resize([1, -1], len(PAIRS)))
    ratios = np.array(
        [[squareform(row).sum(axis=1)[k] / 11 / row.mean() for k in range(12)] for row in z**2]
    )
    np.testing.assert_allclose(result.regions["statistic"], ratios[0])
    np.testing.assert_allclose(
        result.regions["p_uncorrected"], np.mean(ratios >= ratios[0], 0), 0, 0.011
    )
    assert list(np.flatnonzero(result.regions["p_fwer"] <= 0.05)) == [3]
    assert result.overall["regions"] == result.regions["p_fwer"].min()


def test_a_region_that_a_global_effect_spares_is_no_finding():
    result, _ = regions_of(1.0 * (PAIRS != 3).all(axis=1))
    assert result.regions["p_fwer"].min() > 0.05 and result.overall["edges"] <= 0.05


def test_regions_need_all_their_edges():
    assert Regions.create(PAIRS[1:]) is None
    assert list(Regions.create(PAIRS[PAIRS[:, 0] > 6]).nodes) == [7, 8, 9, 10, 11]


def hall_t(first, second):
    variance = sum(stats.kstat(own, 2, axis=0) / len(own) for own in (first, second))
    third = np.diff(
        [stats.kstat(own, 3, axis=0) / len(own) ** 2 for own in (first, second)], axis=0
    )
    t, skew = stats.ttest_ind(second, first, equal_var=False)[0], third[0] / variance**1.5
    return t * np.maximum(1 + skew * t / 3 + skew**2 * t**2 / 27, 0.5) + skew / 6


def test_the_t_without_skew_is_hall_s_and_holds_the_tail_together_with_welch_s():
    labels = (np.arange(80) >= 20).astype(np.int8)
    values = (np.random.default_rng(0).gamma(6, size=(80, 40_000)) - 6) * (2 - labels)[:, None]
    design = Design.create(Term.factor(labels))
    (_, plain), (t, z) = (statistic_for(design, values, own).test(labels[None]) for own in (0, 1))
    np.testing.assert_allclose(t[0], hall_t(values[:20], values[20:]), 0.01, 0.002)
    most = stats.binom.ppf(0.995, 40_000, 2 * stats.norm.sf(3.09))
    assert np.sum(np.minimum(z, plain) > 3.09) <= most < np.sum(plain > 3.09)


def test_the_t_without_skew_hides_no_overwhelming_effect():
    rng = np.random.default_rng(0)
    score = rng.normal(size=40)
    values = 3 * score[:, None] + rng.normal(size=(40, 2000))
    design = Design.create(Term.score(score))
    plain, corrected = (statistic_for(design, values, own).t(score[None]) for own in (0, 1))
    assert (corrected / (plain - 1 / 3)).min() == pytest.approx(0.5, abs=0.01)


def test_several_groups_each_against_the_rest_hold_their_level():
    labels, rng = (np.arange(90) % 3).astype(np.int8), np.random.default_rng(0)
    values = rng.normal(size=(90, 20_000))
    values[:, 0] += 1.5 * (labels == 1)
    (z,) = statistic_for(Design.create(Term.factor(labels)), values, True).test(labels[None])[1]
    assert z.argmax() == 0 and 0.035 < np.mean(z > 1.96) < 0.055


def test_further_tests_give_the_larger_p_and_tiers_share_the_error_rate():
    rng = np.random.default_rng(0)
    cause = rng.normal(size=60) + 2 * LABELS
    values = rng.normal(size=(60, 3)) + np.column_stack([3 * cause, 3 * LABELS, 0.9 * LABELS])
    few = Features(values, kind=MEASURES, covariate=cause, tier="few")
    many = Features(rng.normal(size=(60, 2000)), kind=MEASURES, tier="many")
    engine = Engine(Design.create(Term.factor(LABELS)), 399)
    found = engine.evaluate([Analysis(own, api.Edgewise()) for own in (few, many)])[0].edges
    assert list(found["p_plain"] <= 0.05) == [True, True, True]
    assert list(found["p_fwer"][:2] <= 0.05) == [False, True]
    assert (found["p_fwer"] >= found["p_plain"]).all()
