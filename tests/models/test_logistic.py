"""Logistic regression against scikit-learn."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import balanced_accuracy_score, roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from bids_conn import api
from bids_conn.analysis.permutation import permutation_test
from bids_conn.models.base import Data
from bids_conn.models.common.linear import principal_components
from bids_conn.models.common.logistic_solver import FINAL_TOLERANCE, solve_logistic, with_intercept
from bids_conn.models.logistic import estimator, folds
from bids_conn.models.logistic.estimator import COSTS, Logistic
from tests.models.linear_cases import one_fold, study


def reference(cost):
    return LogisticRegression(C=cost, class_weight="balanced", solver="newton-cholesky", tol=1e-12)


@given(
    n=st.integers(6, 80),
    edges=st.integers(1, 60),
    effect=st.sampled_from([0, 1, 10]),
    cost=st.sampled_from(list(COSTS)),
    seed=st.integers(0, 999),
)
def test_solver_equals_scikit_learn(n, edges, effect, cost, seed):
    values, labels = study(n, edges, seed, effect)
    values = StandardScaler().fit_transform(values) / np.sqrt(edges)
    design = with_intercept(principal_components(values, values[:3] + 1), np.float64)
    (solution,) = solve_logistic(design, labels[None], np.array([cost]), FINAL_TOLERANCE)
    expected = reference(cost).fit(values, labels).decision_function(values[:3] + 1)
    np.testing.assert_allclose(design.others @ solution, expected, rtol=1e-4, atol=1e-5)


# Past 300 people nothing is decomposed, or with few edges only the outer fold.
@pytest.mark.parametrize(
    ("n", "edges", "effect"), [(60, 200, 2), (90, 12, 1), (70, 30, 0), (330, 200, 1), (330, 20, 1)]
)
def test_tuning_scores_and_pattern_equal_a_plain_implementation(n, edges, effect):
    values, labels = study(n, edges, effect=effect)
    batch = one_fold(labels)
    scaler = StandardScaler().fit(values[:-10])
    known, truth, inner = scaler.transform(values[:-10]), labels[:-10], batch.inner[0, 0, :-10]
    held_out = np.zeros((len(COSTS), len(truth)))
    for scores, cost in zip(held_out, COSTS / edges, strict=True):
        for out in inner == np.arange(5)[:, None]:
            weights = reference(cost).fit(known[~out], truth[~out]).coef_[0]
            scores[out] = (known[out] - known[~out].mean(axis=0)) @ weights
    low, high = held_out[:, truth == 0], held_out[:, truth == 1]
    spread = np.sqrt((low.var(axis=1) + high.var(axis=1)) / 2)
    best = np.argmax((high.mean(axis=1) - low.mean(axis=1)) / spread)
    midway = (high[best].mean() + low[best].mean()) / 2
    model = reference(COSTS[best] / edges).fit(known, truth)

    outcome = Logistic().bind(Data(values))(batch)
    expected = (scaler.transform(values[-10:]) @ model.coef_[0] - midway) / spread[best]
    # The inner folds, which give the centre and the scale, are solved only roughly.
    np.testing.assert_allclose(outcome.scores[0, 0, -10:], expected, atol=0.01)
    with_score = np.corrcoef(model.decision_function(known), np.vstack([truth, known.T]))[0]
    np.testing.assert_allclose(
        outcome.edge_scores[0], abs(with_score[1] * with_score[2:]), atol=1e-6
    )


def by_both_solvers(edges, rank, monkeypatch):
    values, labels = study(330, rank, effect=0.8)
    rng = np.random.default_rng(0)
    values = values if rank == edges else values @ rng.normal(size=(rank, edges))
    removed = rng.normal(size=(330, 2)) + labels[:, None]
    large = Logistic(0).fit(values, labels, removed=removed)
    monkeypatch.setattr(folds, "MOST_DECOMPOSED", 1000)
    return values, large, Logistic(0).fit(values, labels, removed=removed)


# Not at rank 8, where the light penalties tie in d′ and rounding picks among them.
@pytest.mark.parametrize("edges", [400, 30])
def test_a_large_study_gets_the_penalty_of_the_decompositions(edges, monkeypatch):
    _, large, small = by_both_solvers(edges, edges, monkeypatch)
    assert large.cost_ == small.cost_


@pytest.mark.parametrize("cost", COSTS)
@pytest.mark.parametrize(("edges", "rank"), [(400, 400), (400, 8), (30, 30)])
def test_a_large_study_s_model_is_that_of_the_decompositions(edges, rank, cost, monkeypatch):
    monkeypatch.setattr(estimator, "COSTS", np.array([cost]))
    values, large, small = by_both_solvers(edges, rank, monkeypatch)
    assert large.separation_ == pytest.approx(small.separation_, abs=0.005)
    np.testing.assert_allclose(*(m.decision_function(values) for m in (large, small)), atol=0.02)


@pytest.mark.parametrize("edges", [10, 150])
def test_fitted_weights_are_in_the_edges_own_units(edges):
    values, labels = study(edges=edges)
    values[:, -1] = 0.3
    model = Logistic(random_state=0).fit(values, labels)
    scaler = StandardScaler().fit(values[:, :-1])
    expected = reference(model.cost_).fit(scaler.transform(values[:, :-1]), labels)
    log_odds = expected.decision_function(scaler.transform(values[:, :-1]))
    scale, centre = np.polyfit(model.decision_function(values), log_odds, 1)
    assert scale > 0
    np.testing.assert_allclose(
        model.decision_function(values) * scale + centre, log_odds, atol=1e-6
    )
    weights = np.r_[expected.coef_[0] / scaler.scale_, 0]
    np.testing.assert_allclose(model.coef_ * scale, weights, atol=1e-7)


def test_a_small_class_does_not_get_the_heaviest_penalty():
    """A strong shared signal hides the difference from a heavy penalty, as in real connectomes."""
    rng = np.random.default_rng(0)
    labels = (np.arange(2120) % 8 == 0).astype(np.int8)
    values = rng.normal(size=(2120, 300)) + 3 * rng.normal(size=(2120, 1))
    values += np.outer(labels, rng.normal(0, 0.2, 300))
    model = Logistic(random_state=0).fit(values[:120], labels[:120])
    untuned = make_pipeline(StandardScaler(), reference(1.0)).fit(values[:120], labels[:120])
    own, peer = (
        roc_auc_score(labels[120:], m.decision_function(values[120:])) for m in (model, untuned)
    )
    assert own > peer - 0.02 > 0.8
    assert balanced_accuracy_score(labels[120:], model.predict(values[120:])) > 0.75


def test_an_edge_that_only_cancels_noise_has_a_weight_but_no_pattern():
    rng = np.random.default_rng(0)
    labels = (np.arange(2000) % 2).astype(np.int8)
    noise = rng.normal(size=2000)
    values = np.column_stack([labels + noise + 0.3 * rng.normal(size=2000), noise])
    weights = Logistic(random_state=0).fit(values, labels).coef_
    pattern = Logistic().bind(Data(values))(one_fold(labels)).edge_scores[0]
    assert abs(weights[1]) > 0.9 * weights[0]
    assert pattern[1] < 0.1 * pattern[0]


def test_a_removed_confound_does_not_mislead_the_tuning():
    """Shared noise needs a light penalty, which inner folds that mirror each other never chose."""
    accuracies = []
    for seed in range(6):
        rng, y = np.random.default_rng(seed), np.arange(100) % 2
        values = rng.normal(size=(100, 300)) + rng.normal(size=(100, 4)) @ rng.normal(size=(4, 300))
        values[:, :20] += 1.5 * y[:, None]
        result = permutation_test(
            Logistic(), values, y, confounds=1.3 * y + rng.normal(size=100), permutations=0
        )
        accuracies.append(result.performance["balanced_accuracy"])
    assert np.mean(accuracies) > 0.72


@pytest.mark.parametrize("share", [0.5, 0.25])
def test_logistic_regression_has_an_auc_of_a_half_on_noise(share):
    areas = []
    for seed in range(100):
        rng = np.random.default_rng(seed)
        labels, values = rng.permutation(60) < 60 * share, rng.normal(size=(60, 3000))
        result = api.permutation_test(api.Logistic(), values, labels, permutations=0, seed=seed)
        areas.append(result.performance["auc"])
    assert np.mean(areas) == pytest.approx(0.5, abs=3 * np.std(areas) / 10)
