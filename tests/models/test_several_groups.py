"""Every classifier on three groups, against its own two-class form or an independent program."""

from itertools import product

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import KFold, cross_val_predict
from sklearn.naive_bayes import CategoricalNB
from sklearn.preprocessing import StandardScaler

from benchmarks.forest import has_ranger, ranger
from bids_conn import api
from bids_conn.models.base import Data, fitted_arrays, restore_fitted
from bids_conn.models.bmcp.colour_bayes import ColourBayes
from bids_conn.models.description import SEVERAL_GROUPS
from bids_conn.models.logistic.estimator import COSTS
from bids_conn.models.registry import methods_for
from bids_conn.prediction.crossvalidation import solve_classes
from tests.models.linear_cases import coloured, one_fold

OPTIONS = {"ensemble_size": 2, "trees": 50, "top_edges": 6, "random_state": 0}
CLASSIFIERS = {
    name: each.create(OPTIONS)
    for name, each in methods_for(SEVERAL_GROUPS).items()
    if each.tests == "predictions"
}
AGAINST_THE_REST = [name for name, each in CLASSIFIERS.items() if not each.takes_several_groups]


def study(shares=(0, 0, 0, 1, 1, 2), n=72, seed=0):
    """Return values in which each group is higher at two edges of its own, and the groups."""
    labels = np.resize(np.int8(shares), n)
    values = np.random.default_rng(seed).normal(size=(n, 24))
    values[:, :6] += 2 * np.eye(3)[labels].repeat(2, axis=1)
    return values, labels


@pytest.mark.parametrize("name", AGAINST_THE_REST)
def test_each_group_s_score_is_that_of_the_group_against_the_rest(name):
    (values, labels), method = study(), CLASSIFIERS[name]
    batch = one_fold([labels, labels[::-1]])
    found = solve_classes(method.bind(Data(values)), batch, 3, False, 24)
    alone = [
        method.bind(Data(values))(batch._replace(labels=np.int8(batch.labels == code)))
        for code in range(3)
    ]
    expected = np.stack([each.scores for each in alone], axis=-1)
    np.testing.assert_allclose(found.scores[:, :, -10:], expected[:, :, -10:], atol=1e-4)
    np.testing.assert_allclose(found.edge_scores, sum(e.edge_scores for e in alone) / 3, atol=1e-5)


@pytest.mark.parametrize("name", CLASSIFIERS)
def test_a_fitted_model_predicts_every_group_and_survives_saving(name):
    prepared = coloured if name == "bmcp" else np.asarray
    (values, labels), (new, truth) = study(), study(n=600, seed=1)
    model = clone(CLASSIFIERS[name]).fit(prepared(values), labels)
    called = model.predict(prepared(new))
    assert min(np.mean(called[truth == code] == code) for code in range(3)) > 0.55
    restored = clone(model)
    restore_fitted(restored, fitted_arrays(model))
    np.testing.assert_array_equal(restored.predict(prepared(new)), called)
    assert model.fit(prepared(values), labels > 0).decision_function(prepared(new)).shape == (600,)


def test_logistic_equals_a_plain_implementation_of_each_group_against_the_rest():
    values, labels = study()
    batch = one_fold(labels)
    scaled, inner = StandardScaler().fit(values[:-10]).transform(values), batch.inner[0, 0]
    found = api.Logistic().bind(Data(values))(batch).scores[0, 0, -10:]

    def scores(truth, cost, train, held_out):
        model = LogisticRegression(C=cost, class_weight="balanced", tol=1e-10, max_iter=9999)
        weights = model.fit(scaled[train], truth[train]).coef_[0]
        return (scaled[held_out] - scaled[train].mean(axis=0)) @ weights

    for code, truth in enumerate(labels == np.arange(3)[:, None]):
        trials = np.zeros((len(COSTS), len(labels)))
        for (row, cost), fold in product(enumerate(COSTS / 24), range(5)):
            out = inner == fold
            trials[row, out] = scores(truth, cost, (inner >= 0) & ~out, out)
        low, high = trials[:, ~truth & (inner >= 0)], trials[:, truth & (inner >= 0)]
        spread = np.sqrt((low.var(axis=1) + high.var(axis=1)) / 2)
        best = np.argmax((high.mean(axis=1) - low.mean(axis=1)) / spread)
        final = scores(truth, COSTS[best] / 24, inner >= 0, inner < 0)
        expected = (final - (high[best].mean() + low[best].mean()) / 2) / spread[best]
        np.testing.assert_allclose(found[:, code], expected, atol=0.02)


def test_logistic_scores_a_third_on_three_groups_of_wide_noise():
    values = np.random.default_rng(0).normal(size=(48, 2000))
    null = api.permutation_test(api.Logistic(), values, list("abc") * 16, permutations=200).null
    assert abs(np.mean(null) - 1 / 3) < 3 * np.std(null) / np.sqrt(200)


def test_any_classifier_gives_scikit_learn_s_own_scores():
    (values, labels), cv = study(), KFold(4, shuffle=True, random_state=0)
    result = api.permutation_test(LogisticRegression(), values, labels, cv=cv, permutations=0)
    peer = LogisticRegression(class_weight="balanced")
    expected = cross_val_predict(peer, values, labels, cv=cv, method="decision_function")
    np.testing.assert_allclose(result.scores, expected, atol=1e-6)


def test_the_forest_agrees_with_ranger_in_each_fold_as_ranger_does_with_itself():
    if not has_ranger():
        pytest.skip("Rscript with the package ranger is not installed")
    # ranger's bootstrap does not balance the classes, so they are equal here.
    values, labels = study((0, 1, 2), 180)
    result = api.permutation_test(api.RandomForest(2000), values, labels, cv=2, permutations=0)
    importances = []
    for train in (result.folds == 1, result.folds == 2):
        theirs = ranger(values[train], labels[train], 4, values[~train])[1]
        votes = theirs.predictions.reshape(4, -1, 3)
        usual = np.sqrt(votes.var(axis=0, ddof=1).mean() / 2)
        assert (
            np.sqrt(np.mean((result.scores[~train] + 1 / 3 - votes.mean(axis=0)) ** 2))
            < 1.5 * usual
        )
        importances.append(theirs.importance.mean(axis=0))
    np.testing.assert_allclose(result.edges["score"], np.mean(importances, axis=0), atol=0.01)


def test_bmcp_s_classifier_equals_naive_bayes_and_its_network_has_every_group():
    values, labels = study((0, 1, 2))
    colours = coloured(values)
    model = ColourBayes(6, random_state=0).fit(colours, labels)
    peer = CategoricalNB(min_categories=4).fit(colours[:, model.selected_], labels)
    np.testing.assert_allclose(
        model.predict_proba(colours), peer.predict_proba(colours[:, model.selected_])
    )
    network = model.to_pgmpy([f"e{k}" for k in range(24)], ["a", "b", "c"])
    assert network.check_model() and network.get_cardinality("group") == 3


@pytest.mark.parametrize("name", ["logistic", "forest", "elrc"])
def test_a_group_that_training_lacks_is_never_predicted(name):
    values, labels = study()
    sites = np.where(labels == 0, 0, np.arange(72) // 24)
    result = api.permutation_test(
        CLASSIFIERS[name], values, labels, sites=sites, cv="site", permutations=3
    )
    called = result.scores.argmax(axis=1)
    assert set(called[sites == 0]) == {1, 2} and len(result.null) == 3
    assert np.mean((called == labels)[(sites == 0) & (labels > 0)]) > 0.7
