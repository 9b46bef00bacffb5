"""``permutation_test`` takes what pandas, NumPy and scikit-learn users have."""

import importlib
import sys

import numpy as np
import pandas as pd
import pytest
from sklearn import model_selection as splitting
from sklearn.linear_model import RidgeClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from bids_conn import api

IDS = [f"sub-{k:02d}" for k in range(40)]
RNG = np.random.default_rng(0)
PEOPLE = pd.DataFrame(
    {"y": np.arange(40) % 2, "age": RNG.normal(size=40), "sex": RNG.choice(["F", "M"], 40)}
    | {"site": np.arange(40) // 10, "family": np.arange(40) // 2},
    index=IDS,
)
X = pd.DataFrame(RNG.normal(size=(40, 6)) + PEOPLE[["y"]].to_numpy(), index=IDS)
Y, SHUFFLED = PEOPLE["y"], PEOPLE.sample(frac=1, random_state=0)


def scores(values=X, y=Y, estimator=None, **options):
    options = {"permutations": 0, **options}
    return api.permutation_test(estimator or api.NaiveBayes(), values, y, **options).scores


def test_everything_with_an_index_is_matched_by_it():
    def with_people(people, values=X):
        columns = {"confounds": people[["age"]], "sites": people["site"]}
        return scores(values, people["y"], families=people["family"], **columns)

    np.testing.assert_array_equal(with_people(SHUFFLED), with_people(PEOPLE))
    np.testing.assert_array_equal(scores(X[:30], SHUFFLED["y"]), scores(X[:30], Y[:30]))
    given = [scores(X.to_numpy(), confounds=people["age"]) for people in (PEOPLE, SHUFFLED)]
    np.testing.assert_array_equal(*given)


@pytest.mark.parametrize("estimator", [api.Logistic(random_state=0), api.BMCP(random_state=0)])
def test_fit_matches_by_index_too(estimator):
    expected = estimator.fit(X, Y).decision_function(X)
    np.testing.assert_array_equal(estimator.fit(X, SHUFFLED["y"]).decision_function(X), expected)


def test_an_index_that_could_be_read_in_two_ways_is_refused():
    numbered = X.reset_index(drop=True)
    np.testing.assert_array_equal(scores(numbered), scores())
    with pytest.raises(ValueError, match=r"another order.*y\.loc\[X\.index\]"):
        scores(numbered, Y.reset_index(drop=True).sort_values())
    with pytest.raises(ValueError, match="lacks some of the ids"):
        scores(X, Y.rename(str.upper))


def test_numpy_integers_are_numbers():
    found = scores(cv=np.int64(5), seed=np.int32(1), permutations=np.uint8(3), n_jobs=np.int64(1))
    np.testing.assert_array_equal(found, scores(cv=5, seed=1))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"y": PEOPLE["age"]}, "has 40 distinct numbers, as a continuous score"),
        ({"y": PEOPLE["age"]}, "NaiveBayes cannot take.*Ridge, CPM"),
        ({"y": PEOPLE["sex"], "estimator": api.Ridge()}, "Ridge cannot take. Give a classifier"),
        (
            {"y": PEOPLE["site"], "estimator": api.Edgewise()},
            "4 distinct numbers. Give target_kind",
        ),
        ({"y": PEOPLE["age"].clip(lower=0.8), "estimator": api.Ridge()}, "varies too little"),
        ({"within": PEOPLE["site"]}, "one row of each scan for everyone"),
        ({"within": PEOPLE["family"], "families": np.arange(40)}, "different families"),
        ({"within": PEOPLE["family"], "cv": splitting.KFold(3)}, "one person's scans"),
        ({"repeats": 2, "cv": "loo"}, "repeats needs"),
        ({"y": Y.where(PEOPLE["site"] > 0)}, "missing for 10"),
        ({"confounds": PEOPLE["sex"].where(Y > 0)}, "missing values"),
        ({"confounds": PEOPLE["age"].astype(str).mask(PEOPLE["family"] == 0, "?")}, r"as '\?'"),
        ({"cv": "5"}, "whole number"),
        ({"cv": 0.2}, "whole number"),
        ({"cv": splitting.ShuffleSplit()}, "every participant once"),
        ({"cv": splitting.KFold(shuffle=True), "families": PEOPLE["family"]}, "relatives"),
    ],
)
def test_what_cannot_be_tested_is_named(options, message):
    with pytest.raises(ValueError, match=message):
        scores(**options)


def test_text_confounds_are_categories():
    expected = scores(confounds=np.column_stack([PEOPLE["age"], PEOPLE["sex"] == "M"]))
    table = PEOPLE[["age", "sex"]]
    for given in (table, table.to_numpy(), table.astype({"sex": "category"})):
        np.testing.assert_allclose(scores(confounds=given), expected)


@pytest.mark.parametrize(
    "cv",
    [
        splitting.KFold(4, shuffle=True, random_state=1),
        splitting.StratifiedKFold(4, shuffle=True, random_state=1),
        splitting.GroupKFold(4),
        splitting.LeaveOneGroupOut(),
        list(splitting.KFold(3).split(X)),
    ],
)
@pytest.mark.filterwarnings("ignore:The groups parameter")
def test_splitters_give_scikit_learn_s_own_predictions(cv):
    model = RidgeClassifier(class_weight="balanced")
    is_grouped = "Group" in type(cv).__name__
    families = PEOPLE["family"] if is_grouped else None
    expected = splitting.cross_val_predict(
        model, X, Y, groups=families, cv=cv, method="decision_function"
    )
    np.testing.assert_allclose(scores(estimator=model, cv=cv, families=families), expected)


@pytest.mark.parametrize("estimator", [api.NaiveBayes(), api.Logistic()])
def test_a_stratifying_splitter_keeps_the_error_rate(estimator):
    rng, cv = np.random.default_rng(0), splitting.StratifiedKFold(5)
    labels = np.repeat([0, 1], 10)  # sorted, so that unshuffled folds depend on them most
    p = [
        api.permutation_test(
            estimator, rng.normal(size=(20, 3)), labels, cv=cv, permutations=9, seed=k
        ).performance["p_value"]
        for k in range(100)
    ]
    # Ties make a valid test conservative; 0.2 is far beyond chance for a rate of 0.1.
    assert np.mean(np.array(p) <= 0.1) < 0.2


def test_a_pipeline_may_hold_a_lambda():
    def pipeline(columns):
        return make_pipeline(FunctionTransformer(lambda x: x[:, columns]), RidgeClassifier())

    for columns in ([0], [1, 2]):
        expected = scores(X[columns], estimator=RidgeClassifier())
        np.testing.assert_allclose(scores(estimator=pipeline(columns), n_jobs=2), expected)


def test_a_method_that_was_redefined_runs_its_new_code_in_the_workers(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")
    found = []
    for sign in ("+", "-"):
        (tmp_path / "own_method.py").write_text(
            "from bids_conn.api import NaiveBayes\n"
            "class Own(NaiveBayes):\n"
            "    def bind(self, data):\n"
            "        solve = super().bind(data)\n"
            f"        return lambda batch: (o := solve(batch))._replace(scores={sign}o.scores)\n"
        )
        importlib.invalidate_caches()
        module = importlib.reload(importlib.import_module("own_method"))
        found.append(scores(estimator=module.Own(), n_jobs=2))
    np.testing.assert_array_equal(found[1], -found[0])
