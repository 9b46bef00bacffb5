import numpy as np
import pandas as pd
import pytest
from scipy import stats

from bids_conn.analysis.study import quality
from bids_conn.association.balance import imbalance_p
from bids_conn.data.design import Design, Term


def test_copies_are_told_from_near_copies_and_from_other_people():
    rng = np.random.default_rng(0)
    values = rng.normal(size=(30, 200))
    assert quality.find_duplicates(values) == []
    values[7], values[20] = values[2].round(3), values[9] + rng.normal(0, 0.2, 200)
    assert quality.find_duplicates(values) == [(2, 7, True), (9, 20, False)]


@pytest.mark.parametrize("scale", [4, 20, 1000])
@pytest.mark.parametrize("small_site", [2, 12])
def test_a_site_on_a_smaller_scale_is_not_taken_for_copies(scale, small_site):
    rng = np.random.default_rng(0)
    values = rng.uniform(1, 9, 200) + rng.normal(size=(40, 200))
    values[small_site:] *= scale
    assert quality.find_duplicates(values) == []
    values[30] = values[20]
    values = np.vstack([values, values[0]])
    assert quality.find_duplicates(values) == [(0, 40, True), (20, 30, True)]


def test_copies_are_found_when_everyone_has_one():
    values = np.tile(np.random.default_rng(0).normal(size=(3, 100)), (2, 1))
    assert quality.find_duplicates(values) == [(0, 3, True), (1, 4, True), (2, 5, True)]


def test_a_scrambled_connectome_is_an_outlier():
    rng = np.random.default_rng(0)
    values = rng.normal(size=300) + rng.normal(0, 0.7, size=(40, 300))
    values[5] = rng.permutation(values[5])
    correlation, outlier = quality.typicality(values)
    assert list(np.flatnonzero(outlier)) == [5]
    assert correlation[0] == pytest.approx(np.corrcoef(values[0], np.median(values, axis=0))[0, 1])


def test_motion_correlation_is_pearsons():
    values = np.random.default_rng(0).normal(size=(20, 4))
    assert np.allclose(quality.motion_correlation(values, values[:, 0]), np.corrcoef(values.T)[0])


def test_associations_agree_with_scipy():
    rng = np.random.default_rng(0)
    labels, values = np.arange(300) % 2, rng.normal(size=300)
    welch = stats.ttest_ind(values[labels == 0], values[labels == 1], equal_var=False).pvalue
    assert imbalance_p(Design.create(Term.factor(labels)), pd.Series(values)) == pytest.approx(
        welch
    )
    sites = rng.integers(5, size=300)
    chi = stats.chi2_contingency(stats.contingency.crosstab(sites, labels).count).pvalue
    assert imbalance_p(Design.create(Term.factor(labels)), pd.Series(sites)) == pytest.approx(
        chi, abs=0.03
    )
    assert np.isnan(imbalance_p(Design.create(Term.factor(labels)), pd.Series(np.zeros(300, int))))
