"""Infinite Feature Selection against its dense definition, and with the SVM against a pipeline."""

import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import spearmanr
from sklearn.model_selection import GridSearchCV, PredefinedSplit
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

from bids_conn.errors import UsageError
from bids_conn.models.base import Data
from bids_conn.models.common.svm_solver import COSTS
from bids_conn.models.infs.estimator import AUTO_SIZES, InfiniteFeatureSelection, InfsSvm
from bids_conn.models.infs.graph import MAX_UNSUPERVISED_EDGES
from tests.models.linear_cases import one_fold, study

ROWS = np.array(
    [[1, 2, 0, 5], [2, 1, 4, 5], [3, 3, 8, 6], [4, 2, 1, 5], [5, 4, 5, 7], [6, 3, 9, 6]]
)
LABELS = np.array([0, 0, 0, 1, 1, 1])
SCORES_OF_RATIO_ALONE = [10.53951048, 1.17042892, 0.07248967, 0.78005052]


def fisher_ratio(values, labels):
    negative, positive = values[labels == 0], values[labels == 1]
    within = negative.var(0, ddof=1) + positive.var(0, ddof=1)
    return (positive.mean(0) - negative.mean(0)) ** 2 / np.where(within > 0, within, 10_000)


def path_weights(graph):
    identity = np.eye(len(graph))
    damped = 0.9 / np.abs(np.linalg.eigvalsh(graph)).max() * graph
    return (np.linalg.inv(identity - damped) - identity).sum(axis=1)


@pytest.mark.parametrize(
    ("alpha", "expected"),
    [(0.5, [10.35609293, 5.75885762, 11.18963703, 5.45388728]), (1, SCORES_OF_RATIO_ALONE)],
)
def test_known_scores(alpha, expected):
    selector = InfiniteFeatureSelection(top_edges=1, alpha=alpha).fit(ROWS, LABELS)
    np.testing.assert_allclose(selector.scores_, expected, atol=1e-8)
    np.testing.assert_array_equal(selector.transform(ROWS)[:, 0], ROWS[:, np.argmax(expected)])


def test_rounding_in_the_spread_of_standardised_input_is_ignored():
    selector = InfiniteFeatureSelection(alpha=0.5).fit(StandardScaler().fit_transform(ROWS), LABELS)
    np.testing.assert_allclose(selector.scores_, SCORES_OF_RATIO_ALONE, atol=1e-8)


@settings(max_examples=60)
@given(
    edges=st.integers(3, 300),
    alpha=st.sampled_from([0, 0.1, 0.5, 0.9, 1]),
    unevenness=st.sampled_from([0, 1, 6]),
    seed=st.integers(0, 999),
)
def test_matrix_free_scores_equal_the_dense_ones(edges, alpha, unevenness, seed):
    values, labels = study(30, edges, seed)
    values *= np.exp(unevenness * np.random.default_rng(seed).normal(size=edges))
    values[:, 0] = 2.0 if seed % 2 else values[:, 1]
    ratio, spread = fisher_ratio(values, labels), values.std(axis=0)
    parts = np.outer(ratio, ratio), np.maximum.outer(spread, spread)
    relevance, spreads = ((part - part.min()) / np.ptp(part) for part in parts)
    scores = InfiniteFeatureSelection(alpha=alpha).fit(values, labels).scores_
    expected = path_weights(alpha * relevance + (1 - alpha) * spreads)
    np.testing.assert_allclose(scores, expected, rtol=1e-7, atol=1e-7)


def test_unsupervised_scores_equal_the_formula():
    values = study()[0].round(1)
    spread = values.std(axis=0)
    graph = 0.3 * np.maximum.outer(spread, spread) + 0.7 * (1 - np.abs(spearmanr(values)[0]))
    selector = InfiniteFeatureSelection(infs_mode="unsupervised", alpha=0.3)
    selector.fit(np.column_stack([values, np.full(len(values), 0.1)]))
    np.testing.assert_allclose(selector.scores_, np.r_[path_weights(graph), 0], rtol=1e-8)
    assert selector.get_support().tolist() == [True] * 40 + [False]


def test_memory_grows_with_the_edges_and_not_their_square():
    values, labels = study(10, 79_800)
    InfiniteFeatureSelection().fit(ROWS, LABELS)
    tracemalloc.start()
    InfiniteFeatureSelection().fit(values, labels)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 100 * 2**20


@pytest.mark.parametrize(
    ("parameters", "edges", "message"),
    [
        ({"top_edges": 0}, 5, "--top-edges"),
        ({"top_edges": "all"}, 5, "--top-edges"),
        ({"infs_mode": "unsupervized"}, 5, "Did you mean 'unsupervised'"),
        ({"alpha": 1.5}, 5, "alpha"),
        ({"infs_mode": "unsupervised"}, MAX_UNSUPERVISED_EDGES + 1, "--infs-mode supervised"),
    ],
)
def test_bad_settings_are_refused_before_any_work(parameters, edges, message):
    with pytest.raises(UsageError, match=message):
        InfsSvm(**parameters).bind(Data(np.zeros((4, edges))))


@pytest.mark.parametrize(
    ("top_edges", "mode", "effect"),
    [
        (20, "supervised", 0),
        (20, "supervised", 1),
        ("auto", "supervised", 1),
        (30, "unsupervised", 1),
    ],
)
def test_method_equals_a_tuned_pipeline(top_edges, mode, effect):
    values, labels = study(90, 210, effect=effect)
    batch = one_fold(labels)
    steps = InfiniteFeatureSelection(infs_mode=mode), StandardScaler()
    search = GridSearchCV(
        make_pipeline(*steps, SVC(kernel="linear", class_weight="balanced", tol=1e-7)),
        [
            {"infinitefeatureselection__top_edges": [size], "svc__C": np.divide(COSTS, size)}
            for size in (AUTO_SIZES if top_edges == "auto" else [top_edges])
        ],
        scoring="balanced_accuracy",
        cv=PredefinedSplit(batch.inner[0, 0, :-10]),
    ).fit(values[:-10], labels[:-10])

    outcome = InfsSvm(top_edges, mode).bind(Data(values))(batch)
    expected, selector = search.decision_function(values[-10:]), search.best_estimator_[0]
    np.testing.assert_allclose(outcome.scores[0, 0, -10:], expected, atol=1e-3)
    np.testing.assert_allclose(outcome.edge_scores[0], fisher_ratio(values[:-10], labels[:-10]))
    np.testing.assert_allclose(outcome.details["ranking_score"][0], selector.scores_)
    np.testing.assert_array_equal(outcome.details["selected_share"][0], selector.support_)
