import numpy as np
import pytest
from nilearn.connectome import ConnectivityMeasure
from sklearn.linear_model import LinearRegression

from bids_conn.connectomes.matrices import shrunk_covariance
from bids_conn.data.design import Confounds
from bids_conn.data.features import Features
from bids_conn.prediction.steps.confounds import Regression
from bids_conn.prediction.steps.sequence import (
    STEPS,
    apply_steps,
    fit_steps,
    geometric_mean,
    steps_for,
    tangent_edges,
)

PAIRS = np.column_stack(np.triu_indices(6, 1))


@pytest.fixture
def confounded():
    rng = np.random.default_rng(0)
    covariates = rng.normal(size=(60, 2)) * [1e-3, 1e5]
    sites = np.eye(3)[np.arange(60) % 3]
    values = rng.normal(size=(60, 5)) + covariates[:, :1] * 1e3 + 2 * sites[:, :1]
    return values, covariates, sites


@pytest.fixture
def series():
    rng = np.random.default_rng(0)
    raw = [rng.normal(size=(40, 6)) @ (np.eye(6) + rng.random((6, 6))) for _ in range(30)]
    return [(each - each.mean(axis=0)) / each.std(axis=0) for each in raw]


def regressed(values, covariates, sites, train=slice(None)):
    steps, confounds = [Regression()], Confounds(covariates, sites)
    return fit_steps(steps, Features(values), confounds, train)[1].values


def test_confound_regression_equals_scikit_learn_whatever_the_units(confounded):
    values, covariates, sites = confounded
    adjusted = regressed(values, covariates, sites, np.arange(len(values)) < 45)
    terms = np.hstack([covariates * [1e3, 1e-5], sites[:, 1:]])
    expected = values - LinearRegression().fit(terms[:45], values[:45]).predict(terms)
    assert np.allclose(adjusted, expected + values[:45].mean(axis=0))


def test_absent_connections_stay_absent_and_out_of_the_fit(confounded):
    values, covariates, sites = confounded
    values[::4, 0] = values[3:, 1] = values[:, 2] = np.nan
    adjusted = regressed(values, covariates, sites)
    assert np.array_equal(np.isnan(adjusted), np.isnan(values))
    present, terms = ~np.isnan(values[:, 0]), np.hstack([covariates * [1e3, 1e-5], sites[:, 1:]])
    fit = LinearRegression().fit(terms[present], values[present, 0])
    assert np.ptp(adjusted[present, 0] - (values[:, 0] - fit.predict(terms))[present]) < 1e-9
    assert np.array_equal(adjusted[:3, 1], values[:3, 1])


def test_an_unseen_site_is_not_corrected(confounded):
    values, covariates, sites = confounded
    train, none = sites[:, 2] == 0, covariates[:, :0]
    adjusted = regressed(values, none, sites, train)
    assert np.array_equal(adjusted[~train], values[~train])
    assert not np.allclose(adjusted[train], values[train])


def test_what_the_confounds_explain_entirely_becomes_constant(confounded):
    values, covariates, sites = confounded
    values[:, 0], values[:, 1] = 0.1, 0.3 * sites[:, 0]
    adjusted = regressed(values, covariates, sites)
    assert not np.ptp(adjusted[:, :2], axis=0).any()


def test_tangent_space_equals_nilearn(series):
    peer = ConnectivityMeasure(kind="tangent").fit(series[:20])
    covariances = np.array([shrunk_covariance(each) for each in series])
    ours = tangent_edges(covariances[20:], geometric_mean(covariances[:20]), PAIRS)
    assert np.allclose(ours, peer.transform(series[20:])[:, *PAIRS.T], atol=1e-4)


@pytest.mark.parametrize("colouring", [None, "mixture", "quantile"])
def test_held_out_participants_move_no_fitted_step(series, colouring):
    rng = np.random.default_rng(1)
    covariances = np.array([shrunk_covariance(each) for each in series])[:, None]
    values, covariates = rng.normal(size=(30, 30)), rng.normal(size=(30, 1))
    sites, train = np.eye(2)[np.arange(30) % 2], np.arange(30) < 24

    def transformed():
        features = Features(values, 2, PAIRS, (covariances, None))
        return fit_steps(steps_for(colouring), features, Confounds(covariates, sites), train)[
            1
        ].values

    before = transformed()
    values[-1], covariates[-1], covariances[-1] = 50, 9, np.eye(6)
    after = transformed()
    assert np.array_equal(before[:-1], after[:-1])
    assert colouring == "mixture" or not np.array_equal(before[-1], after[-1])


@pytest.mark.parametrize("colouring", [None, "mixture", "quantile"])
def test_steps_come_back_from_their_arrays_and_costly_ones_are_fitted_once(series, colouring):
    rng = np.random.default_rng(1)
    covariances = np.array([shrunk_covariance(each) for each in series])[:, None]
    features = Features(rng.normal(size=(30, 30)), 2, PAIRS, (covariances, None))
    confounds = Confounds(rng.normal(size=(30, 1)), np.eye(2)[np.arange(30) % 2])
    arguments = (steps_for(colouring), features, confounds, np.arange(30) < 24, 1, {})
    (steps, after), (again, _) = fit_steps(*arguments), fit_steps(*arguments)
    assert [a is b for a, b in zip(steps, again, strict=True)] == [bool(s.costly) for s in steps]
    arrays = {name: each for step in steps for name, each in step.arrays().items()}
    restored = [step for kind in STEPS if (step := kind.restore(arrays))]
    assert np.array_equal(apply_steps(restored, features, confounds), after.values)
