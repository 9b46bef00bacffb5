"""Denoising and regional means, against known truth."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from nilearn.connectome import ConnectivityMeasure
from nilearn.signal import clean
from scipy.stats import zscore

from bids_conn.connectomes import functional
from bids_conn.connectomes.denoising import denoise, drop_short_stretches
from bids_conn.connectomes.matrices import partial_correlation, shrunk_covariance
from bids_conn.errors import DataError

BAND = (0.01, 0.1)


def test_removed_frequencies_and_removed_confounds_both_stay_out():
    # Whole periods of each wave, so that the filter does not ring at the ends.
    seconds = 2.0 * np.arange(601)
    wanted, slow, fast = (np.sin(2 * np.pi * hertz * seconds) for hertz in (0.03, 0.06, 0.2))
    # Regressing this confound unfiltered would bring the fast wave into the series.
    confounds, series = (slow + 5 * fast)[:, None], (wanted + 3 * slow)[:, None]
    cleaned, _ = denoise(series, confounds, np.ones(601, bool), 2.0, BAND)
    with_wanted, with_slow, with_fast = np.corrcoef([cleaned[:, 0], wanted, slow, fast])[0, 1:]
    assert with_wanted > 0.98 and abs(with_slow) < 0.05 and abs(with_fast) < 0.05


@given(st.sets(st.integers(0, 99), max_size=15))
def test_what_a_censored_volume_holds_changes_nothing(censored):
    series = np.random.default_rng(0).standard_normal((100, 5))
    # Volumes 30 and 69 mirror each other, which nilearn 0.14 fails to interpolate.
    keep = ~np.isin(np.arange(100), [*censored, 30, 69])
    spiked = np.where(keep[:, None], series, 1000)
    results = [denoise(s[:, :3], s[:, 3:], keep, 2.0, BAND)[0] for s in (series, spiked)]
    np.testing.assert_array_equal(*results)


@pytest.mark.parametrize(
    ("band", "low", "high"), [((0, 0.1), None, 0.1), ((0.01, 9), 0.01, None), (None, None, None)]
)
def test_open_ended_bands_agree_with_nilearn(band, low, high):
    series, confounds = np.hsplit(np.random.default_rng(0).standard_normal((100, 6)), 2)
    expected = clean(series, confounds=confounds, t_r=2, high_pass=low, low_pass=high)
    cleaned, _ = denoise(series, confounds, np.ones(100, bool), 2.0, band)
    np.testing.assert_allclose(cleaned, expected, atol=1e-9)


def test_constant_columns_become_neither_signal_nor_regressors():
    noise = np.random.default_rng(0).standard_normal((100, 2))
    flat, keep = np.full((100, 1), 1234.567), np.ones(100, bool)
    cleaned, _ = denoise(np.hstack([noise, flat]), flat, keep, 2.0, BAND)
    assert np.isnan(cleaned[:, 2]).all()
    np.testing.assert_allclose(cleaned[:, :2], denoise(noise, flat[:, :0], keep, 2.0, BAND)[0])


@pytest.mark.parametrize("band", [BAND, None])
def test_a_confound_that_the_others_determine_removes_nothing_more(band):
    series, confounds = np.hsplit(np.random.default_rng(0).normal(1000, 10, (100, 6)), 2)
    idle, keep = np.column_stack([confounds.sum(axis=1), np.arange(100) / 3]), np.ones(100, bool)
    both = confounds, np.hstack([confounds, idle])
    np.testing.assert_allclose(*(denoise(series, c, keep, 2.0, band)[0] for c in both), atol=1e-9)


def test_a_run_without_any_signal_is_all_missing():
    confounds = np.random.default_rng(0).standard_normal((100, 2))
    assert np.isnan(denoise(np.ones((100, 3)), confounds, np.ones(100, bool), 2.0, BAND)[0]).all()


def test_partial_correlations_are_those_of_nilearn():
    rng = np.random.default_rng(0)
    series = rng.standard_normal((40, 5)) @ rng.standard_normal((5, 5))
    # For this kind, nilearn shrinks the series as they come, and ours are standardised first.
    expected = ConnectivityMeasure(kind="partial correlation").fit_transform([zscore(series)])[0]
    pairs = np.triu_indices(5, 1)
    assert partial_correlation(shrunk_covariance(series))[pairs] == pytest.approx(expected[pairs])


def test_a_band_above_the_nyquist_rate_is_refused():
    with pytest.raises(DataError, match="--band-pass"):
        denoise(np.eye(50), np.empty((50, 0)), np.ones(50, bool), 2.0, (0.3, 0.4))


def test_short_stretches_are_censored_also_at_the_ends():
    keep = np.array([1, 1, 0, 1, 1, 1, 0, 1], dtype=bool)
    assert drop_short_stretches(keep, 3).tolist() == [0, 0, 0, 1, 1, 1, 0, 0]


@given(st.integers(0, 1000))
def test_regional_means_equal_masked_averages(seed):
    rng = np.random.default_rng(seed)
    labels, usable = rng.integers(0, 9, (2, 3, 4)), rng.random((2, 3, 4)) < 0.6
    data = rng.integers(0, 32000, (2, 3, 4, 5)).astype(np.int16)
    regions = functional.index_regions(labels, usable, 8)
    means = functional.regional_means(data.reshape(-1, 5, order="F").T, regions)
    for node in range(8):
        voxels = data[(labels == node + 1) & usable]
        np.testing.assert_allclose(means[:, node], voxels.mean(axis=0) if len(voxels) else np.nan)
