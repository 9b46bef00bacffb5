"""The filtered classifiers against scikit-learn and SciPy."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import fisher_exact, ttest_ind
from sklearn.feature_selection import SelectFpr
from sklearn.gaussian_process import GaussianProcessClassifier
from sklearn.gaussian_process.kernels import ConstantKernel, DotProduct
from sklearn.model_selection import GridSearchCV, PredefinedSplit
from sklearn.naive_bayes import CategoricalNB, GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.svm import SVC

from bids_conn.errors import DataError, UsageError
from bids_conn.models.base import Data
from bids_conn.models.common.moments import class_moments, welch_passes
from bids_conn.models.description import TWO_GROUPS, TWO_SCANS
from bids_conn.models.filtered.estimators import GaussianProcess, LinearSvm, NaiveBayes
from bids_conn.models.registry import METHODS
from tests.models.linear_cases import coloured, one_fold, study

every_comparator = pytest.mark.parametrize("comparator", [LinearSvm, NaiveBayes, GaussianProcess])


def welch(values, labels):
    return ttest_ind(values[labels == 1], values[labels == 0], equal_var=False)


@given(n=st.integers(12, 60), level=st.sampled_from([0.01, 0.3, 1]), seed=st.integers(0, 999))
def test_filter_equals_welchs_test(n, level, seed):
    values, labels = study(n, 500, seed)
    values = values * (1 + labels[:, None]) + 1e6
    folds = np.argsort(np.argsort(labels)) % 5
    passes = welch_passes(class_moments(values, labels, folds, ~np.eye(5, dtype=bool)), level)
    for fold in range(5):
        expected = welch(values[folds != fold], labels[folds != fold]).pvalue < level
        np.testing.assert_array_equal(passes[fold], expected)


def test_colours_are_filtered_by_fishers_test():
    values, labels = study(edges=100)
    colours = values > np.median(values, axis=0)
    tables = (np.bincount(2 * edge + labels, minlength=4).reshape(2, 2) for edge in colours.T)
    expected = np.flatnonzero([fisher_exact(table).pvalue < 0.05 for table in tables])
    model = NaiveBayes(categorical=True, filter_p=0.05).fit(colours, labels)
    np.testing.assert_array_equal(model.edges_, np.repeat(expected, 2))


def fitted_with_features(comparator, categorical, values, labels, filter_p=0.2):
    """Return a fitted model, its input, and its features as scikit-learn makes them."""
    values = coloured(values) if categorical else values
    model = comparator(categorical, filter_p, random_state=0).fit(values, labels)
    coder = OneHotEncoder(sparse_output=False) if categorical else StandardScaler()
    return model, values, coder.fit_transform(values[:, np.unique(model.edges_)])


@pytest.mark.parametrize("categorical", [False, True])
def test_svm_equals_scikit_learn(categorical):
    values, labels = study()
    model, values, features = fitted_with_features(LinearSvm, categorical, values, labels)
    cost = model.setting_ / features.shape[1]
    peer = SVC(kernel="linear", C=cost, class_weight="balanced", tol=1e-7).fit(features, labels)
    expected = peer.decision_function(features)
    np.testing.assert_allclose(model.decision_function(values), expected, atol=1e-4)


def test_categorical_naive_bayes_equals_scikit_learn():
    values, labels = study()
    model, colours, _ = fitted_with_features(NaiveBayes, True, values, labels)
    passed = colours[:, np.unique(model.edges_)]
    peer = CategoricalNB(alpha=model.setting_, fit_prior=False).fit(passed, labels)
    expected = np.diff(peer.predict_joint_log_proba(passed))[:, 0]
    np.testing.assert_allclose(model.decision_function(colours), expected)


@pytest.mark.parametrize("seed", range(3))
def test_gaussian_naive_bayes_equals_a_pipeline_that_filters_in_every_inner_fold(seed):
    values, labels = study(90, 300, seed, effect=0.7)
    batch = one_fold(labels)
    search = GridSearchCV(
        make_pipeline(SelectFpr(welch, alpha=0.05), StandardScaler(), GaussianNB(priors=[0.5] * 2)),
        {"gaussiannb__var_smoothing": [1, 0.1, 0.01, 0.001]},
        scoring="balanced_accuracy",
        cv=PredefinedSplit(batch.inner[0, 0, :-10]),
    ).fit(values[:-10], labels[:-10])
    scores = np.diff(search.predict_log_proba(values))[:, 0]
    outcome = NaiveBayes(filter_p=0.05).bind(Data(values))(batch)
    np.testing.assert_allclose(outcome.scores[0, 0], scores, atol=1e-9)

    with_score = np.corrcoef(scores[:-10], np.vstack([labels[:-10], values[:-10].T]))[0]
    pattern = abs(with_score[1] * with_score[2:]) * search.best_estimator_[0].get_support()
    np.testing.assert_allclose(outcome.edge_scores[0], pattern, atol=1e-9)


@pytest.mark.parametrize(("categorical", "edges"), [(False, 40), (False, 600), (True, 40)])
def test_gaussian_process_equals_scikit_learn(categorical, edges):
    values, labels = study(edges=edges)
    # scikit-learn cannot weigh classes, so they are made equal.
    rows = np.r_[np.flatnonzero(labels), np.flatnonzero(labels == 0)[: labels.sum()]]
    values, labels = values[rows], labels[rows]
    model, values, features = fitted_with_features(GaussianProcess, categorical, values, labels)
    kernel = ConstantKernel(model.setting_ / features.shape[1]) * DotProduct() + ConstantKernel(1e5)
    peer = GaussianProcessClassifier(kernel, optimizer=None).fit(features, labels)
    mean, variance = peer.latent_mean_and_variance(features)
    expected = mean / np.sqrt(1 + np.pi / 8 * variance)
    np.testing.assert_allclose(model.decision_function(values), expected, atol=1e-4)


def test_a_colourings_pattern_is_a_correlation_ratio():
    values, labels = study()
    colours = coloured(values)
    outcome = LinearSvm(categorical=True).bind(Data(colours))(one_fold(labels))
    scores, edge = outcome.scores[0, 0, :-10], outcome.edge_scores[0].argmax()
    known = colours[:-10, edge]
    by_colour = (np.bincount(known, scores) / np.bincount(known))[known]
    expected = by_colour.std() / scores.std() * np.corrcoef(scores, labels[:-10])[0, 1]
    assert outcome.edge_scores[0, edge] == pytest.approx(expected)


@every_comparator
def test_everyone_scores_zero_if_no_edge_passes(comparator):
    values, labels = study(effect=0)
    method = comparator(filter_p=1e-9)
    outcome = method.bind(Data(values))(one_fold(labels))
    assert not outcome.scores.any()
    assert not outcome.edge_scores.any()
    assert not method.fit(values, labels).predict(values).any()


@every_comparator
def test_colours_unseen_in_training_count_alike(comparator):
    values, labels = study()
    model = comparator(categorical=True).fit(coloured(values), labels)
    assert np.ptp(model.decision_function(np.tile([[3], [9]], 40))) == 0


def test_bad_input_is_refused():
    values, labels = study()
    with pytest.raises(DataError, match="categorical=False"):
        LinearSvm(categorical=True).fit(values, labels)
    with pytest.raises(UsageError, match="filter_p"):
        LinearSvm(filter_p=5).fit(values, labels)


@pytest.mark.parametrize(("kind", "test"), [(TWO_GROUPS, "Welch's t"), (TWO_SCANS, "the paired t")])
def test_the_methods_text_names_the_filter_of_the_design(kind, test):
    given = {"on": "on func", "categorical": False, "filter_p": 0.01}
    assert f"p < 0.01 in {test}-test" in METHODS["svm"].given(kind).sentence(given)
