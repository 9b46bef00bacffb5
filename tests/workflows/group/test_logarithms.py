"""Which models get the matrix logarithm, what it is, and what stays on Fisher's z."""

import numpy as np
import pandas as pd
import pytest
from scipy.linalg import logm

from bids_conn import api
from bids_conn.cli.parser import parse_settings
from bids_conn.reports.group.page import report_of
from tests.workflows.group.group_study import NODES, SmallStudy, loaded, symmetric

pytestmark = pytest.mark.usefixtures("without_figures")
QUICK = "--target group --permutations 19"
SMALL = "--trees 10 --ensemble-size 1"
UPPER = np.triu_indices(len(NODES), 1)


def correlations(rng, coupling=0.0, volumes=60):
    series = rng.normal(size=(volumes, len(NODES))) + rng.normal(size=(volumes, 1))
    series[:, 1] += coupling * series[:, 0]
    return np.corrcoef(series.T)


def logarithm(matrix):
    return logm(0.8 * matrix + 0.2 * np.eye(len(matrix)))[UPPER]


def create(root, seed=0, recorded=True, **columns):
    study, rng = (
        SmallStudy.create(root, 30, first=1 + 30 * seed, **columns),
        np.random.default_rng(seed),
    )
    matrices = [correlations(rng, k % 2) for k in range(30)]
    for name, matrix in zip(study.ids, matrices, strict=True):
        study.store(name, matrix, **{"RetainedVolumes": 60} if recorded else {})
    return study, matrices


def on_logarithms(study, options="", name="group"):
    assert study.run(f"--target {name} --permutations 19 {options}") == 0
    analyses = study.saved(name).settings["Analyses"]
    return {each["method"] for each in analyses if each.get("features") == "log"}


def test_by_default_only_the_linear_baselines_get_it(tmp_path):
    study, _ = create(tmp_path, age=np.linspace(20, 60, 30))
    assert on_logarithms(study, SMALL) == {"logistic"}
    models = api.load_models(study.saved().folder)
    kinds = {key[2]: model.description["Features"] for key, model in models.items()}
    assert kinds == {"elrc": "fisherz", "forest": "fisherz", "logistic": "log"}
    assert " ".join(report_of(study.saved()).methods().paragraphs).count("matrix logarithm") == 1
    assert on_logarithms(study, name="age") == {"ridge"}
    assert on_logarithms(study, f"{SMALL} --confounds none") == {"logistic"}
    assert on_logarithms(study, f"{SMALL} --features log") == {"elrc", "forest", "logistic"}
    assert not on_logarithms(study, f"{SMALL} --features fisherz")
    assert not on_logarithms(study, f"{SMALL} --edges-of n0")


@pytest.mark.parametrize(
    ("volumes", "expected"),
    [(None, set()), ([60] * 30, {"logistic"}), ([None] * 9 + [60] * 21, set())],
)
def test_it_takes_everyone_s_scan_length(tmp_path, volumes, expected):
    study, _ = create(tmp_path, recorded=False, **{"volumes": volumes} if volumes else {})
    assert on_logarithms(study, "--method logistic") == expected


def test_a_connectome_whose_own_lengths_are_not_adjusted_for_does_not_get_it(tmp_path):
    study, matrices = create(tmp_path)
    for k, name in enumerate(study.ids):
        study.store(name, matrices[k], "task", RetainedVolumes=50 + 100 * (k % 2))
    assert study.run(f"{QUICK} --method logistic") == 0
    analyses = study.saved().settings["Analyses"]
    assert {own["connectome"]: own.get("features") for own in analyses} == {
        "func": "log",
        "task": None,
    }


def test_matrices_that_are_no_true_correlations_stay_as_they_are_or_are_refused(tmp_path, capsys):
    study, _ = create(tmp_path)
    thresholded = (symmetric(np.random.default_rng(0)) > 0.2) * 0.9
    study.store(study.ids[7], thresholded + 0.1 * np.eye(len(NODES)), RetainedVolumes=60)
    assert not on_logarithms(study, "--method logistic")
    assert study.run(f"{QUICK} --features log") == 65
    assert "sub-08" in capsys.readouterr().err.partition("not positive semi-definite")[0]


@pytest.mark.parametrize("options", ["group --method edgewise", "age iq --method pls"])
def test_it_is_refused_where_no_model_would_use_it(tmp_path, options, capsys):
    study, _ = create(tmp_path, age=np.arange(30.0), iq=np.sin(np.arange(30)))
    assert study.run(f"--features log --target {options}") == 64
    assert "none would run" in capsys.readouterr().err


def test_runs_are_pooled_as_r_and_the_logarithm_is_scipy_s(tmp_path):
    study, matrices = create(tmp_path)
    short = correlations(np.random.default_rng(1), volumes=8)  # singular
    study.store(study.ids[0], short, run="2", RetainedVolumes=20)
    matrices[0] = 0.75 * matrices[0] + 0.25 * short
    found = api.load_connectomes(tmp_path / "out", logarithm=True).X
    np.testing.assert_allclose(found, [*map(logarithm, matrices)], atol=2e-5)


@pytest.mark.parametrize(("method", "target"), [("logistic", "group"), ("ridge", "age")])
def test_predictions_are_of_the_logarithm_and_edges_of_fisher_s_z(tmp_path, method, target):
    rng = np.random.default_rng(3)
    columns = {"age": np.arange(30) % 2 + rng.normal(0, 0.3, 30), "iq": rng.normal(size=30)}
    study, matrices = create(tmp_path, **columns)
    options = f"--target {target} --method {method} edgewise --confounds iq --permutations 19"
    assert study.run(f"{options} --features fisherz --analysis-name plain") == 0
    assert study.run(f"{options} --robustness auto") == 0
    saved, plain = study.saved(target), study.saved("plain")
    y = study.people[target]
    y = y == saved.settings["Design"]["Groups"][1] if method == "logistic" else y
    estimator = {"logistic": api.Logistic(), "ridge": api.Ridge()}[method]
    values = np.array([*map(logarithm, matrices)])
    expected = api.permutation_test(estimator, values, y, confounds=columns["iq"], permutations=0)
    column = "score" if method == "logistic" else "predicted"
    np.testing.assert_allclose(saved.tables["predictions"][column], expected.scores, atol=5e-3)
    tests = [own.tables["edges"].query("method == 'edgewise'") for own in (saved, plain)]
    pd.testing.assert_frame_equal(*(own[["node_a", "node_b", "statistic"]] for own in tests))
    checks = saved.tables["robustness"].query("kind == 'main' and method == @method")
    metric = "balanced_accuracy" if method == "logistic" else "r"
    assert checks["estimate"].item() == pytest.approx(saved.tables["performance"][metric].item())


def test_each_of_several_scores_gets_the_rows_of_those_who_have_it(tmp_path):
    rng = np.random.default_rng(0)
    study, _ = create(tmp_path, a=rng.normal(size=30), b=np.r_[[np.nan] * 4, rng.normal(size=26)])
    options = "--method ridge --permutations 0"
    assert study.run(f"--target a b {options} --analysis-name both") == 0
    assert on_logarithms(study, options, "b") == {"ridge"}
    together = study.saved("both").tables["predictions"].query("target == 'b'")
    np.testing.assert_allclose(
        together["predicted"], study.saved("b").tables["predictions"]["predicted"]
    )


def test_a_saved_model_takes_the_logarithm_of_new_people(tmp_path):
    old, _ = create(tmp_path / "old")
    new, matrices = create(tmp_path / "new", seed=1)
    assert on_logarithms(old, "--method logistic elrc") == {"logistic"}
    folder = old.saved().folder
    assert new.run(f"--apply-model {folder} --analysis-name applied") == 0
    scores = new.saved("applied").tables["predictions"].groupby("method")["score"]
    inputs = {
        "logistic": map(logarithm, matrices),
        "elrc": (np.arctanh(m[UPPER]) for m in matrices),
    }
    for (*_, method), model in api.load_models(folder).items():
        expected = model.classifier.decision_function([*inputs[method]])
        np.testing.assert_allclose(scores.get_group(method), expected, atol=1e-3)
    assert new.run(f"--replicate {folder} --permutations 19 --analysis-name again") == 0
    again = new.saved("again").tables["predictions"].groupby("method")["score"]
    np.testing.assert_allclose(again.get_group("logistic"), scores.get_group("logistic"))


@pytest.mark.parametrize(
    "design", ["--within session a b", "--session-contrast a b --target group"]
)
def test_each_of_two_scans_has_its_own(tmp_path, design):
    study, rng = SmallStudy.create(tmp_path), np.random.default_rng(0)
    study.remove("*relmat*")
    scans = np.array([[correlations(rng), correlations(rng)] for _ in study.ids])
    for name, own in zip(study.ids, scans, strict=True):
        for session, matrix in zip("ab", own, strict=True):
            study.store(name, matrix, ses=session, RetainedVolumes=60)
    settings = parse_settings(study.arguments(design))
    found = loaded(settings).connectomes[0].logarithms_for(is_preferred=True).values
    changes = np.array([logarithm(b) - logarithm(a) for a, b in scans])
    np.testing.assert_allclose(2 * found[1::2] if "within" in design else found, changes, atol=2e-5)
