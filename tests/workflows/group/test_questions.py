"""Which question the options and the table ask, of whom, and what is refused before any work."""

import json

import numpy as np
import pytest

from bids_conn.cli.parser import parse_settings
from tests.workflows.group.design_studies import scored, two_scans
from tests.workflows.group.group_study import loaded, reasons

pytestmark = pytest.mark.usefixtures("without_figures")

N = 30
ROWS = np.arange(N)
COLUMNS = {
    "two": ROWS % 2,
    "likert": ROWS % 5,
    "coded": ROWS % 3,
    "text": np.where(ROWS < 3, "rare", np.resize(["b", "HC", "a"], N)),
    "floor": np.maximum(ROWS, 20),
    "same": 7,
    "survey": np.where(ROWS == 4, 999, ROWS),
    "Sex": np.resize(["F", "male", "f", "M", None], N),
    "age": [f"{k},5" for k in ROWS],
    "site": np.resize(["NYU", "UCLA 1"], N),
}


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    made = scored(tmp_path_factory.mktemp("questions"), N, **COLUMNS)
    levels = {"coded": {"Levels": {"0": "x", "1": "y", "2": "z"}}}
    (made.root / "in" / "participants.json").write_text(json.dumps(levels))
    return made


def load(study, *options):
    settings = parse_settings(study.arguments([*options, "--confounds", "none"]))
    return loaded(settings)


@pytest.mark.parametrize(
    ("options", "kind", "names"),
    [
        ("y", "a score", "low high"),
        ("age", "a score", "low high"),
        ("two", "two groups", "0 1"),
        ("two --target-kind score", "a score", "low high"),
        ("likert --target-kind score", "a score", "low high"),
        ("likert --target-kind groups", "several groups", "0 1 2 3 4"),
        ("likert --groups 4 0 2", "several groups", "4 0 2"),
        ("likert --groups 4 0", "two groups", "4 0"),
        ("coded", "several groups", "0 1 2"),
        ("text", "several groups", "HC a b"),
        ("text --where text!=a", "two groups", "HC b"),
    ],
)
def test_the_kind_of_target(study, options, kind, names):
    design = load(study, "--target", *options.split()).design
    assert (design.kind, " ".join(design.term.names)) == (kind, names)


def test_a_group_of_under_five_is_left_out_by_name_of_person(study):
    left_out = reasons(load(study, "--target", "text"))
    assert left_out == dict.fromkeys(study.ids[:3], "Its text is that of fewer than 5 people.")


@pytest.mark.parametrize(
    ("conditions", "kept"),
    [
        (["sex=female"], np.isin(ROWS % 5, [0, 2])),
        (["sex != F"], np.isin(ROWS % 5, [1, 3])),
        (["sex!=n/a"], ROWS % 5 < 4),
        (["site==ucla 1"], ROWS % 2 == 1),
        (["site='NYU'", "AGE>=4.5"], (ROWS % 2 == 0) & (ROWS >= 4)),
        (["age<18", "age > 2,5"], (ROWS < 18) & (ROWS > 2)),
        (["two=1.0"], ROWS % 2 == 1),
        (["coded=y"], ROWS % 3 == 1),
        (["participant_id!=03"], ROWS != 2),
    ],
)
def test_where_keeps_those_who_meet_every_condition(study, conditions, kept):
    loaded = load(study, "--target", "y", "--where", *conditions)
    assert loaded.roster == list(np.array(study.ids)[kept])
    assert sorted(reasons(loaded)) == list(np.array(study.ids)[~kept])


@pytest.mark.parametrize(
    ("options", "code", "message"),
    [
        ("--target likert", 64, "could be groups or a score. Give --target-kind"),
        ("--target same", 65, "only one value, '7'"),
        ("--target same --target-kind score", 65, "same is constant"),
        ("--target floor", 65, "mostly one value: 21 of 30 participants have 20"),
        ("--target survey", 65, "'999', the survey of sub-05, looks like a code"),
        ("--target text --target-kind score", 65, "is not a number"),
        ("--target text --groups a b rare", 65, "3 with text rare"),
        ("--target text --groups a", 64, "two or more groups"),
        ("--target y --groups a b --target-kind score", 64, "A score has no --groups"),
        ("--target y --where age<8", 65, "A score needs at least 10"),
        (
            "--target y --method svm ridge",
            64,
            "svm cannot analyse a score. Choose from: elrc, forest, ridge, cpm, edgewise, nbs,",
        ),
        ("--target text --method cpm", 64, "cpm cannot analyse several groups. Choose from: elrc"),
        ("--target y --where age", 64, "in quotes"),
        ("--target y --where age=<3", 64, "in quotes"),
        ("--target y --where agee<3", 64, "Did you mean 'age'?"),
        ("--target y --where site!=NY", 64, "Did you mean 'NYU'?"),
        ("--target y --where age<1+1", 64, "needs one number"),
        ("--target y --where age>99", 18, "No one in"),
        ("--within visit a b", 64, "takes session or task"),
        ("--within session a A", 64, "names one session twice"),
        ("--within session a b --target y", 64, "takes no --target"),
        ("--within task a b", 18, "in an import's template, {task} does"),
    ],
)
def test_what_cannot_be_asked_is_refused_before_a_matrix_is_read(
    study, monkeypatch, capsys, options, code, message
):
    monkeypatch.setattr("bids_conn.analysis.study.inclusion.read_scans", None)
    assert study.run(options) == code
    assert message in capsys.readouterr().err


def test_two_scans_need_both_from_each_person_and_a_connectome_that_has_them(tmp_path):
    study = two_scans(tmp_path, mood_pre=range(20), mood_post=range(20, 0, -1))
    study.remove("sub-01_ses-post*")
    same = np.eye(11) + 0.2 * (1 - np.eye(11))
    for label in ("pre", "post"):
        study.store("sub-03", same, ses=label)
    for name in study.ids:
        study.store(name, same, "once", "weights", ses="pre")
    loaded = load(study, "--within", "ses", "ses-pre", "post", "--where", "mood<20")
    assert [each.name for each in loaded.connectomes] == ["func"]
    assert "only 0 of 19 participants have it in both sessions" in loaded.ledger.notes[0]
    assert reasons(loaded) == {
        "sub-01": "Does not meet --where mood < 20.",
        "sub-03": "Duplicate scan: its two func matrices are the same.",
    }
