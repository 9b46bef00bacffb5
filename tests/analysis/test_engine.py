import itertools
from types import SimpleNamespace

import numpy as np
import pytest
from sklearn.linear_model import RidgeClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from benchmarks.simulations.coupling import coupled_study
from bids_conn.analysis import pace
from bids_conn.analysis.engine import Analysis, Engine
from bids_conn.analysis.evidence import correct
from bids_conn.analysis.permutation import permutation_test
from bids_conn.association.tests import LargestT
from bids_conn.data.design import Design, Term
from bids_conn.data.features import Features
from bids_conn.models.bmcp.classifier import BMCP
from bids_conn.models.colouring import EdgeColouring
from bids_conn.models.description import TWO_GROUPS
from bids_conn.models.edge_tests.estimators import Edgewise
from bids_conn.models.logistic.estimator import Logistic
from bids_conn.models.registry import METHODS, methods_for, methods_with
from bids_conn.prediction import folds
from bids_conn.prediction.crossvalidation import CrossValidation
from bids_conn.prediction.steps.sequence import steps_for
from bids_conn.resampling.batches import local_executor

CLASSIFIERS = methods_with(methods_for(TWO_GROUPS), tests="predictions")
LABELS = np.arange(48) % 2


def planted(effect=2.5):
    values = np.random.default_rng(0).normal(size=(48, 30))
    values[:, :2] += effect * LABELS[:, None]
    values[:, -1] = 0.3
    return values


def analysis(name, values, scheme=4):
    method = METHODS[name].create({"ensemble_size": 1, "trees": 30, "top_edges": 4})
    return Analysis(
        Features(values),
        method,
        scheme,
        steps_for("quantile" if METHODS[name].uses_categories(1) else None),
    )


def adjusted_design():
    covariate = np.random.default_rng(1).normal(size=48)
    return Design.create(Term.factor(LABELS), covariate, np.arange(48) // 16, np.arange(48) // 2)


@pytest.mark.parametrize("adjusted", [False, True])
@pytest.mark.parametrize("name", CLASSIFIERS)
def test_every_classifier_finds_a_strong_effect(name, adjusted):
    design = adjusted_design() if adjusted else Design.create(Term.factor(LABELS))
    (result,) = Engine(design, 19).evaluate([analysis(name, planted())])
    assert result.performance["p_value"] == 0.05
    assert result.performance["balanced_accuracy"] > 0.75
    assert result.edges["score"].argmax() in (0, 1)
    assert (result.edges["p_fwer"] >= result.edges["p_selected"]).all()
    assert (result.edges["p_fwer"][2:] > 0.05).all()
    assert (result.edges["score"].iloc[-1], result.edges["p_fwer"].iloc[-1]) == (0, 1)


@pytest.mark.parametrize("scheme", [4, "site"])
@pytest.mark.parametrize("name", CLASSIFIERS)
def test_a_held_out_participant_changes_nothing_in_their_fold(name, scheme, monkeypatch):
    design, values = adjusted_design(), planted(1)
    train = folds.fixed_training_sets(design, scheme, 0)
    if name == "elrc":
        train = folds.stratified_splits(design, scheme, design.term.values, 1, 0, 0).train
    held_out = np.flatnonzero(~train[0])
    before = Engine(design, 0).evaluate([analysis(name, values, scheme)])[0].scores
    values = values.copy()
    values[held_out[0]] += 30
    # Like the list of sites, a spline's knots are part of the design, and taken from everyone.
    knots = design.knots
    monkeypatch.setattr("bids_conn.data.design.choose_knots", lambda *_: knots)
    design = adjusted_design()
    design.covariates[held_out[0]] = 12
    if name != "elrc" or scheme == "site":  # otherwise the folds themselves follow the labels
        design.term.values[held_out[0]] ^= 1
    after = Engine(design, 0).evaluate([analysis(name, values, scheme)])[0].scores
    assert np.allclose(before[held_out[1:]], after[held_out[1:]], atol=1e-4)
    assert not np.allclose(before, after, atol=1e-4)


def test_held_out_scores_equal_a_plain_scikit_learn_loop():
    values, design = planted(1), Design.create(Term.factor(LABELS))
    pipeline = make_pipeline(StandardScaler(), RidgeClassifier(class_weight="balanced"))
    result = permutation_test(pipeline, values, LABELS, cv=4, permutations=0)
    for train in folds.stratified_splits(design, 4, design.term.values, 1, 0, 0).train:
        expected = pipeline.fit(values[train], LABELS[train]).decision_function(values[~train])
        assert np.allclose(result.scores[~train], expected)
    assert np.isnan(result.performance["p_value"])
    assert np.isnan(result.edges["p_fwer"]).all()


def test_a_permutation_is_treated_exactly_as_the_real_labels_are():
    values = planted(0)
    engine = Engine(Design.create(Term.factor(LABELS)), 3)
    (result,) = engine.evaluate([Analysis(Features(values), Logistic())])
    for labels, null in zip(engine.labels[1:], result.null, strict=True):
        again = permutation_test(Logistic(), values, labels, permutations=0)
        assert again.performance["balanced_accuracy"] == null


def test_results_do_not_depend_on_what_else_runs_or_on_the_solver_cache():
    design, values = adjusted_design(), planted(1)
    together = Engine(design, 12).evaluate([analysis(name, values) for name in ("svm", "forest")])
    (alone,) = Engine(design, 12, spare_bytes=0).evaluate([analysis("forest", values)])
    assert alone.edges.equals(together[1].edges)
    assert np.array_equal(alone.null, together[1].null)
    assert np.array_equal(alone.scores, together[1].scores)


@pytest.mark.parametrize("name", ["elrc", "forest", "logistic"])
def test_the_real_labels_are_kept_and_shown_fold_by_fold(name):
    design, store, shown = adjusted_design(), {}, []
    own = analysis(name, planted(1), 4)

    def stop_after_two(computations, portions):
        yield from itertools.islice(local_executor(1)(computations, portions), 2)
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        Engine(design, 0, store=store).evaluate([own], stop_after_two)
    (resumed,) = Engine(design, 0, store=store).evaluate([own], None, shown.extend)
    assert sorted(set(shown)) == [0.5, 0.75, 1]
    whole = Engine(design, 0).needs([own])[0][0].run(design.term.values[None], 0, {})
    np.testing.assert_allclose(resumed.scores, whole["scores"][0], atol=1e-6)


@pytest.mark.parametrize("name", ["elrc", "logistic", "edgewise"])
def test_the_expected_time_is_that_of_the_work_and_changes_no_result(name, monkeypatch):
    # A clock that counts the label vectors times the folds that are fitted or tested.
    clock = SimpleNamespace(now=0)
    tally, test = CrossValidation.tally, LargestT.run

    def counted(work, amount):
        def run(self, labels, *more):
            clock.now += len(labels) * amount(*more)
            return work(self, labels, *more)

        return run

    monkeypatch.setattr(CrossValidation, "tally", counted(tally, lambda _, some, __: len(some)))
    monkeypatch.setattr(LargestT, "run", counted(test, lambda *_: 0.1))
    monkeypatch.setattr(pace, "time", SimpleNamespace(process_time=lambda: clock.now))
    own, timed = analysis(name, planted(1), 4), Engine(adjusted_design(), 30)
    (seconds,) = pace.estimate_time(timed, [own])
    clock.now = 0
    (plain,) = Engine(adjusted_design(), 30).evaluate([own])
    assert seconds == pytest.approx(clock.now)
    (after,) = timed.evaluate([own])
    assert after.edges.equals(plain.edges)
    assert np.array_equal(after.null, plain.null)


def test_colourings_are_timed_on_a_sample_which_changes_no_result(monkeypatch):
    features = Features(np.random.default_rng(0).normal(size=(len(LABELS), 200)))
    own = Analysis(features, METHODS["bmcp"].create({"bootstraps": 5}), 3, steps_for("quantile"))
    timed, widths, fit = Engine(adjusted_design(), 5), set(), EdgeColouring.fit
    monkeypatch.setattr(
        EdgeColouring, "fit", lambda self, X: widths.add(X.shape[1]) or fit(self, X)
    )
    seconds = pace.estimate_time(timed, [own])
    assert widths == {50}
    (after,) = correct(pace.run_with_progress(timed, [own], None, seconds))
    (plain,) = Engine(adjusted_design(), 5).evaluate([own])
    assert after.edges.equals(plain.edges)
    assert np.array_equal(after.null, plain.null)


def test_a_fold_that_lacks_a_class_scores_zero_and_no_permutation_is_dropped():
    labels = np.r_[np.arange(16) % 2, np.zeros(32, int)]
    design = Design.create(Term.factor(labels), sites=np.arange(48) // 16)
    for name in ("logistic", "elrc"):
        (result,) = Engine(design, 7).evaluate([analysis(name, planted(), "site")])
        assert not result.scores[:16].any()
        assert result.scores[16:].any()
        assert len(result.null) == 7


def test_edge_tests_take_no_part_in_the_correction_of_accuracy():
    features = Features(planted(0.6))
    analyses = [Analysis(features, Logistic()), Analysis(features, Edgewise())]
    classifier, edgewise = Engine(Design.create(Term.factor(LABELS)), 40).evaluate(analyses)
    assert classifier.performance["p_fwer"] == classifier.performance["p_value"]
    assert not edgewise.performance


def test_bmcp_finds_a_difference_in_coupling_and_logistic_does_not():
    study = coupled_study(edges=30, planted=3)
    features = Features(study.values, modalities=2)
    colours = Analysis(features, METHODS["bmcp"].create({"top_edges": 10}), 5, steps_for("mixture"))
    engine = Engine(Design.create(Term.factor(study.labels)), 99)
    bmcp, logistic = engine.evaluate([colours, Analysis(features, Logistic())])
    assert bmcp.performance["p_fwer"] <= 0.05 < logistic.performance["p_fwer"]
    assert set(np.flatnonzero(bmcp.edges["p_fwer"] <= 0.05)) == set(study.planted)
    assert logistic.edges["p_fwer"].min() > 0.05


def test_the_public_bmcp_is_coloured_by_the_engine_and_scores_edges_not_columns():
    study = coupled_study(edges=12, planted=2)
    model = BMCP(modalities=2, colouring="quantile", top_edges=4)
    result = permutation_test(model, study.values, study.labels, cv=3, permutations=19)
    assert list(np.flatnonzero(result.edges["p_fwer"] <= 0.05)) == list(study.planted)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"y": np.zeros(48)}, "from 2 to 50 classes"),
        ({"confounds": np.r_[np.nan, np.ones(47)]}, "NaN"),
        ({"sites": [None] + ["a"] * 47}, "sites are missing"),
        ({"sites": LABELS, "families": np.arange(48) // 2}, "spans several sites"),
    ],
)
def test_a_design_that_cannot_be_tested_is_refused(options, message):
    with pytest.raises(ValueError, match=message):
        permutation_test(Logistic(), **{"X": planted(), "y": LABELS, **options})
