"""``--apply-model`` where the two studies' sidecars code their columns differently."""

import json
import shutil

import numpy as np
import pytest

from bids_conn.io.files import checksum
from bids_conn.io.store.matrices import find_matrices, read_matrix
from bids_conn.io.store.results import read_versioned, write_versioned
from tests.workflows.group.design_studies import scored
from tests.workflows.group.group_study import SmallStudy

N = 24
pytestmark = pytest.mark.usefixtures("without_figures")

SIDECAR = {
    "dx": {"Levels": {"1": "control", "2": "patient"}},
    "sex": {"Levels": {"1": "male", "2": "female", "3": "intersex"}},
    "site": {"Levels": {"1": "Boston", "2": "Leeds"}},
    "age": {"Units": "years"},
}


def cohort(root, first=50, sidecar=None, **changed):
    rng = np.random.default_rng(first)
    columns = {"dx": np.resize([1, 2], N), "sex": np.resize([1, 1, 2, 2], N)}
    columns |= {"site": np.repeat([1, 2], N // 2), "age": rng.uniform(20, 60, N).round()}
    columns |= {"mean_fd": rng.uniform(0.1, 0.3, N).round(2)}
    study = SmallStudy.create(root, shift=0.8, first=first, seed=first, **columns)
    study.people = study.people.drop(columns="group").assign(**changed)
    return describe(study, SIDECAR | (sidecar or {}))


def describe(study, sidecar):
    study.save_table()
    (study.root / "in/participants.json").write_text(json.dumps(sidecar))
    return study


def levels(*meanings):
    return {"Levels": {str(code): text for code, text in enumerate(meanings, 1)}}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    study = cohort(tmp_path_factory.mktemp("old"), 1, sex=[3, *np.resize([1, 2, 2, 1], N - 1)])
    options = "--method logistic --permutations 0 --site site --confounds sex age mean_fd"
    assert study.run(f"--target dx {options}") == 0
    return study.saved("dx").folder


def run(study, model, options="--target dx"):
    return study.run(f"--apply-model {model} --permutations 0 --analysis-name new {options}")


def apply(study, model, options="--target dx"):
    """Return the scores, the accuracy and the notes."""
    assert run(study, model, options) == 0
    saved = study.saved("new")
    scores, accuracy = saved.tables["predictions"]["score"], saved.tables["performance"]["accuracy"]
    return list(scores), accuracy.item(), " ".join(saved.settings["Notes"])


def without_codebook(folder, copy):
    shutil.copytree(folder, copy)
    (path,) = copy.glob("models/*.json")
    description, record = read_versioned(path), read_versioned(copy / "settings.json")
    del description["Codebook"]
    write_versioned(path, description)
    record["Files"][f"models/{path.name}"] = checksum(path)
    write_versioned(copy / "settings.json", record)
    return copy


REVERSED = {"dx": lambda t: 3 - t["dx"], "sidecar": {"dx": levels("Patient", "Control")}}


@pytest.mark.parametrize(
    "recoded",
    [
        REVERSED,
        {"dx": np.resize(["control", "patient"], N), "sidecar": {"dx": {}}},
        {"sex": lambda t: 3 - t["sex"], "sidecar": {"sex": levels("female", "male")}},
        {"sex": np.resize(list("MMFF"), N), "sidecar": {"sex": {}}},
        {"site": lambda t: 3 - t["site"], "sidecar": {"site": levels("Leeds", "Boston")}},
    ],
)
def test_other_codes_for_the_same_meanings_change_no_prediction(tmp_path, model, recoded):
    shutil.copytree(model / "models", tmp_path / "published")
    scores, accuracy, notes = apply(cohort(tmp_path / "same"), model)
    assert accuracy > 0.7
    assert notes == ""
    *result, notes = apply(cohort(tmp_path / "other", **recoded), tmp_path / "published")
    assert result == [scores, accuracy]
    assert "matched by meaning" in notes


def test_the_meaning_of_a_rare_category_is_not_saved(model):
    (text,) = (path.read_text() for path in model.glob("models/*.json"))
    assert "female" in text
    assert "intersex" not in text


def test_an_older_model_has_the_meanings_of_its_analysis(tmp_path, model):
    old, new = without_codebook(model, tmp_path / "old"), cohort(tmp_path / "new", **REVERSED)
    _, accuracy, notes = apply(new, old)
    assert accuracy > 0.7
    assert "Only one of the two studies says what the codes of sex mean" in notes
    assert "do not record the units of age" in notes


def test_groups_must_agree_with_the_meanings(tmp_path, model, capsys):
    new = cohort(tmp_path, **REVERSED)
    assert run(new, model, "--target dx --groups 1 2") == 64
    assert "1 (Patient) here is the models' 1 (control)" in capsys.readouterr().err
    assert apply(new, model, "--target dx --groups 2 1")[1] > 0.7
    describe(new, SIDECAR | {"dx": levels("ill", "well")})
    assert run(new, model) == 65
    assert "give --groups" in capsys.readouterr().err
    _, accuracy, notes = apply(new, model, "--target dx --groups 2 1")
    assert accuracy > 0.7
    assert "2 (well) here is the models' 1 (control)" in notes


@pytest.mark.parametrize(
    ("sidecar", "said"),
    [
        (
            {"dx": levels("control", "relative")},
            "2 (relative), where the models' dx has 2 (patient)",
        ),
        ({"sex": levels("Frau", "Mann")}, "where the models' sex has 1 (male), 2 (female)"),
        ({"age": {"Units": "months"}}, "age is in months, and the models' age was in years"),
    ],
)
def test_what_cannot_be_matched_is_refused(tmp_path, model, capsys, sidecar, said):
    assert run(cohort(tmp_path, sidecar=sidecar), model) == 65
    error = capsys.readouterr().err
    assert said in error
    assert "participants.json" in error


def test_a_code_that_means_another_site_gets_no_correction(tmp_path, model):
    coded = apply(cohort(tmp_path / "a", sidecar={"site": levels("Boston", "Oslo")}), model)
    named = apply(cohort(tmp_path / "b", site=np.repeat(["Boston", "Oslo"], N // 2)), model)
    assert coded[0] == named[0]
    assert "no correction for the site of 12 participant(s) (among them: 2 (Oslo))" in coded[2]


def test_predictions_without_a_target_keep_the_models_meanings(tmp_path, model):
    new = cohort(tmp_path, **REVERSED)
    apply(new, model, "")
    assert new.saved("new").settings["Design"]["Meanings"] == ["control", "patient"]


def test_a_score_in_other_units_is_refused(tmp_path, capsys):
    old = describe(scored(tmp_path / "old"), {"y": {"Units": "years"}})
    assert old.run("--target y --method ridge --permutations 0") == 0
    folder, new = old.saved("y").folder, scored(tmp_path / "new", seed=1, first=50)
    for model in (folder, without_codebook(folder, tmp_path / "older")):
        assert run(describe(new, {"y": {"Units": "months"}}), model, "--target y") == 65
        assert "in months, and the models' y was in years" in capsys.readouterr().err
        assert run(describe(new, {"y": {"Units": "Y"}}), model, "--target y") == 0
        assert new.saved("new").settings["Notes"] == []
    assert run(describe(new, {}), folder, "--target y") == 0
    assert "taken to be in years" in new.saved("new").settings["Notes"][0]


def test_every_column_that_stood_in_is_named(tmp_path, model):
    new = cohort(tmp_path)
    names = {"dx": "diagnosis", "site": "place", "mean_fd": "mean_rel_rms"}
    new.people = new.people.rename(columns=names)
    describe(new, {names.get(name, name): each for name, each in SIDECAR.items()})
    notes = apply(new, model, "--target diagnosis --site place")[2]
    for theirs, ours in names.items():
        assert f"For the models' {theirs}, the column {ours} stood in." in notes
    moved = new.people.pop("mean_rel_rms")
    new.save_table()
    for stored, motion in zip(find_matrices(tmp_path / "out"), moved, strict=True):
        new.store(stored.participant, read_matrix(stored)[1], MeanFramewiseDisplacement=motion)
    notes = apply(new, model, "--target diagnosis --site place")[2]
    assert "For the models' mean_fd, the participant level's measure stood in." in notes
