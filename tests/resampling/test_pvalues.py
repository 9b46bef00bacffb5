import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import norm
from sklearn import metrics as peer

from bids_conn.data.design import Design, Term
from bids_conn.prediction.intervals import (
    accuracy_interval,
    wilson_interval,
)
from bids_conn.prediction.targets import target_for
from bids_conn.resampling.pvalues import FamilyNull, permutation_p


def family_wise_p(largest, observed=None, as_one=()):
    statistics = largest[:, 0] if observed is None else observed
    return [*map(FamilyNull(largest, as_one).p_fwer, range(len(largest)), statistics)]


def test_ties_count_against_the_observed_value_even_after_rounding():
    assert permutation_p(0.1 + 0.2, np.array([0.1, 0.3, 0.5])) == 3 / 4
    assert permutation_p(0.6, np.array([0.1, 0.3, 0.5])) == 1 / 4
    assert np.isnan(permutation_p(0.6, np.empty(0)))


def test_a_nan_statistic_never_becomes_a_small_p():
    with pytest.raises(FloatingPointError):
        permutation_p(np.nan, np.arange(5.0))


@given(st.integers(0, 1000), st.integers(1, 6))
def test_corrected_p_is_exact_and_never_under_the_plain_one(seed, analyses):
    statistics = np.random.default_rng(seed).integers(8, size=(analyses, 30)) / 7
    # Under the null any column is as likely to be the real one.
    corrected = np.array([family_wise_p(np.roll(statistics, -k, axis=1)) for k in range(30)])
    for level in (1 / 30, 0.1, 0.5):
        assert np.mean(corrected.min(axis=1) <= level) <= level
    plain = np.array([permutation_p(row[0], row[1:]) for row in statistics])
    assert (corrected[0] >= plain).all()
    assert analyses > 1 or corrected[0] == plain


def test_an_overwhelming_effect_survives_many_analyses():
    statistics = np.random.default_rng(0).normal(0.5, 0.04, size=(16, 201))
    statistics[3, 0] = 0.95
    assert family_wise_p(statistics)[3] == 1 / 201


@given(st.integers(0, 1000))
def test_metrics_equal_scikit_learns(seed):
    rng = np.random.default_rng(seed)
    labels, scores = (rng.permutation(40) < 12).astype(int), rng.integers(-2, 3, 40) / 2
    called = scores > 0
    assert target_for(Design.create(Term.factor(labels))).performance(scores) == pytest.approx(
        {
            "accuracy": peer.accuracy_score(labels, called),
            "balanced_accuracy": peer.balanced_accuracy_score(labels, called),
            "sensitivity": peer.recall_score(labels, called),
            "specificity": peer.recall_score(labels, called, pos_label=0),
            "ppv": peer.precision_score(labels, called),
            "npv": peer.precision_score(labels, called, pos_label=0),
            "auc": peer.roc_auc_score(labels, scores),
        }
    )


@pytest.mark.parametrize("rates", [(0.5, 0.5), (0.9, 0.6), (0.97, 0.95)])
def test_the_interval_covers_independent_trials(rates):
    rng = np.random.default_rng(0)
    labels = (np.arange(100) < 20).astype(int)
    hits = rng.random((1500, 100)) < np.array(rates)[labels]
    counts = np.bincount(labels)
    found = [wilson_interval(np.bincount(labels, row) / counts, counts, 1.0) for row in hits]
    low, high = np.array(found).T
    assert np.mean((low <= np.mean(rates)) & (np.mean(rates) <= high)) > 0.935


def test_the_interval_widens_with_the_spread_of_the_permutations():
    rates, counts = np.array([0.8, 0.8]), np.array([50, 50])
    for spread, widen in [(0.1, 2), (0, 1.5)]:
        null = 0.5 + spread * np.resize([-1, 1], 1000)
        low = accuracy_interval(rates, counts, 0.5, null, 5, False)[0]
        assert low == pytest.approx(wilson_interval(rates, counts, widen)[0], abs=1e-3)
    assert wilson_interval(np.ones(2), counts, 2)[0] < wilson_interval(np.ones(2), counts, 1)[0] < 1


def test_a_cross_validated_interval_allows_for_shared_and_smaller_training_sets():
    rates, counts, none = np.array([0.8, 0.8]), np.array([50, 50]), np.empty(0)
    low, high = wilson_interval(rates, counts, 1.5)
    five_folds = accuracy_interval(rates, counts, 0.5, none, 5, False)
    assert five_folds == pytest.approx((low, norm.cdf(norm.ppf(high) * 1.25**0.5)))
    one_out = accuracy_interval(rates, counts, 0.5, none, 100, False)
    assert one_out == pytest.approx(wilson_interval(rates, counts, 2**0.5), abs=0.002)


def test_the_p_of_every_statistic_is_min_p_as_in_the_textbook():
    largest = np.random.default_rng(0).normal(size=(3, 200)) * [[1], [10], [100]]
    observed = [np.linspace(-1, 1.5, 7) * row.std() for row in largest]
    smallest = (largest[:, None, :] >= largest[:, :, None]).mean(axis=2).min(axis=0)
    for row, values, p in zip(largest, observed, family_wise_p(largest, observed), strict=True):
        plain = (row >= values[:, None]).mean(axis=1)
        # Only those tied with it can fall on either side.
        assert ((smallest < plain[:, None]).mean(axis=1) <= p).all()
        assert (p <= (smallest <= plain[:, None]).mean(axis=1)).all()


@given(seed=st.integers(0, 999), tests=st.integers(2, 8))
def test_tests_that_count_as_one_leave_the_other_its_half_and_stay_exact(seed, tests):
    largest = np.random.default_rng(seed).lognormal(size=(1 + tests, 40)).round(1)
    as_one = range(tests)
    smallest = [min(family_wise_p(np.roll(largest, -k, axis=1), None, as_one)) for k in range(40)]
    assert all(np.mean(np.array(smallest) <= level) <= level for level in np.arange(1, 41) / 40)
    largest[-1, 0] = largest[-1].max() + 0.1
    assert family_wise_p(largest, None, as_one)[-1] <= 2 / 40
