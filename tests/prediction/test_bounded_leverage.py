"""Bounding leverage hides those who stand out, and costs the correction little."""

import numpy as np
import pytest

from bids_conn.data.design import Confounds
from bids_conn.data.features import Features
from bids_conn.prediction.steps.bounded_leverage import bound_confounds, leverage
from bids_conn.prediction.steps.confounds import Regression

N = 60


@pytest.mark.parametrize("seed", range(5))
def test_a_curve_in_a_skewed_covariate_singles_out_no_one_and_keeps_its_slopes(seed):
    rng = np.random.default_rng(seed)
    motion = np.append(rng.lognormal(0, 0.5, N - 1), 6)
    covariates = np.column_stack([motion, motion**2, rng.normal(size=N)])
    confounds = Confounds(covariates, np.eye(3)[np.arange(N) % 3])
    assert np.diff(np.sort(leverage(confounds.terms)))[-1] > 0.1
    _, bounded = bound_confounds(confounds, np.arange(N) % 2, 1, keeps_site_means=False)
    assert np.diff(np.sort(leverage(bounded.terms)))[-1] < 0.05
    slopes, step = rng.normal(size=(3, 4)), Regression()
    step.fit(Features(covariates @ slopes), bounded, np.ones(N, dtype=bool), 1)
    np.testing.assert_allclose(step.slopes[:3], slopes)
