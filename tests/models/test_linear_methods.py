"""What the baselines, Inf-FS with an SVM and the adapter all promise."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

from bids_conn.models.adapter import Adapter
from bids_conn.models.base import Batch, Data
from bids_conn.models.filtered.estimators import GaussianProcess, LinearSvm, NaiveBayes
from bids_conn.models.infs.estimator import InfiniteFeatureSelection, InfsSvm
from bids_conn.models.logistic.estimator import Logistic
from tests.models.linear_cases import coloured, one_fold, study

COMPARATORS = [LinearSvm, NaiveBayes, GaussianProcess]
DEFAULTS = [Logistic(), InfsSvm(), *(comparator() for comparator in COMPARATORS)]
OWN = [
    *DEFAULTS,
    InfsSvm(top_edges="auto"),
    InfsSvm(top_edges=30, infs_mode="unsupervised"),
    *(comparator(categorical=True) for comparator in COMPARATORS),
]
ADAPTER = Adapter(make_pipeline(StandardScaler(), LogisticRegression()))
every_method = pytest.mark.parametrize("method", [*OWN, ADAPTER], ids=lambda m: repr(m)[:40])

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def matrix_for(method, values):
    return coloured(values) if getattr(method, "categorical", False) else values


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
@pytest.mark.parametrize(
    "estimator",
    [
        *DEFAULTS,
        Adapter(LogisticRegression()),
        InfiniteFeatureSelection(),
        InfiniteFeatureSelection(infs_mode="unsupervised"),
    ],
    ids=repr,
)
def test_scikit_learn_checks(estimator):
    check_estimator(estimator)


@every_method
def test_learns_in_a_pipeline(method):
    values, labels = study(n=80, effect=2.5)
    pipeline = make_pipeline(clone(method).set_params(random_state=0))
    names = np.array(["control", "patient"])[labels]
    assert cross_val_score(pipeline, matrix_for(method, values), names, cv=3).mean() > 0.8


@pytest.mark.parametrize("method", OWN, ids=repr)
def test_fitted_attributes_are_numbers(method):
    values, labels = study()
    model = clone(method).fit(matrix_for(method, values), labels)
    fitted = [value for name, value in vars(model).items() if name not in model.get_params()]
    assert fitted
    assert all(np.asarray(value).dtype.kind in "fiub" for value in fitted)


@every_method
def test_a_held_out_participant_changes_nothing_else(method):
    values, labels = study()
    values = matrix_for(method, values)
    before = method.bind(Data(values))(one_fold(labels))
    values, labels = values.copy(), labels.copy()
    values[-1] = 7 if values.dtype == np.int8 else 1e9
    labels[-10:] = 1 - labels[-10:]
    after = method.bind(Data(values))(one_fold(labels))
    assert np.ptp(before.scores[0, 0, -10:-1]) > 0
    np.testing.assert_array_equal(after.scores[..., -10:-1], before.scores[..., -10:-1])
    np.testing.assert_array_equal(after.edge_scores, before.edge_scores)
    np.testing.assert_equal(after.details, before.details)


@every_method
def test_a_label_vector_is_unaffected_by_its_batch(method):
    values, labels = study()
    data = Data(matrix_for(method, values))
    untouched = data.values.copy()
    shuffled = np.random.default_rng(1).permuted(np.tile(labels, (3, 1)), axis=1)
    solve = method.bind(data)
    together = solve(one_fold(np.vstack([shuffled, labels])))
    alone = solve(one_fold(labels))
    np.testing.assert_allclose(together.scores[-1, :, -10:], alone.scores[0, :, -10:], atol=1e-7)
    np.testing.assert_allclose(together.edge_scores[-1], alone.edge_scores[0], atol=1e-7)
    np.testing.assert_array_equal(data.values, untouched)


@pytest.mark.parametrize("method", [m for m in OWN if not m.needs_fixed_folds], ids=repr)
def test_edge_scores_are_summed_over_training_sets(method):
    values, labels = study()
    solve = method.bind(Data(matrix_for(method, values)))
    first, second = one_fold(labels, held_out=10), one_fold(labels, held_out=5)
    parts = (np.concatenate(pair, axis=1) for pair in zip(first[1:4], second[1:4], strict=True))
    both = solve(Batch(first.labels, *parts))
    expected = solve(first).edge_scores + solve(second).edge_scores
    np.testing.assert_allclose(both.edge_scores, expected)
    np.testing.assert_array_equal(both.scores[:, 1], solve(second).scores[:, 0])


@every_method
def test_planted_edges_score_highest(method):
    values, labels = study(n=120, effect=2)
    outcome = method.bind(Data(matrix_for(method, values)))(one_fold(labels))
    assert set(np.argsort(-outcome.edge_scores[0])[:5]) == set(range(5))


@every_method
def test_classes_weigh_equally(method):
    rng = np.random.default_rng(0)
    labels = np.r_[np.arange(400) < 60, np.arange(1000) % 2].astype(np.int8)
    values = rng.normal(size=(len(labels), 3)) + 0.8 * labels[:, None]
    outcome = method.bind(Data(matrix_for(method, values)))(one_fold(labels, held_out=1000))
    # With the classes' own sizes as priors, about 0.2 would be called positive.
    assert 0.38 < np.mean(outcome.scores[0, 0, 400:] > 0) < 0.62


@every_method
@settings(max_examples=20)
@given(n=st.integers(3, 14), edges=st.integers(1, 30), seed=st.integers(0, 10**6))
def test_survives_tiny_and_degenerate_studies(method, n, edges, seed):
    rng = np.random.default_rng(seed)
    labels = np.r_[0, 1, rng.random(n - 2) < rng.random()].astype(np.int8)
    kinds = np.column_stack([np.ones(n), labels, rng.integers(0, 3, (n, 3))])
    chosen = rng.integers(0, rng.integers(1, 6), edges)
    values = np.ascontiguousarray(kinds[:, chosen])
    values = values.astype(np.int8) if getattr(method, "categorical", False) else values * 0.1
    outcome = method.bind(Data(values))(one_fold(labels, held_out=1))
    assert np.isfinite(outcome.scores).all()
    assert (outcome.edge_scores >= 0).all()
    assert not outcome.edge_scores[0, chosen == 0].any()
    assert np.isfinite(clone(method).fit(values, labels).decision_function(values)).all()
