"""``change(x)``, ``baseline(x)`` and ``mean(x)`` under ``--session-contrast``."""

import json

import numpy as np
import pandas as pd
import pytest

from tests.workflows.group.design_studies import found_edges, people, verdict
from tests.workflows.group.group_study import reasons, symmetric

plain = pytest.mark.usefixtures("without_figures")

N = 30
CONTRAST = "--session-contrast pre post"
FOLDER = "change_hamd__contrast-pre+post"


def trial(root, layout="long", first=1, seed=0, dropouts=0, sidecar=None, **columns):
    """The first edge changes as hamd does. Each further column is given as (pre, post)."""
    rng, study = np.random.default_rng(seed), people(root, N, first)
    before, change = rng.integers(20, 45, N).astype(float), rng.normal(-5, 5, N).round(1)
    for row, name in enumerate(study.ids):
        study.store(name, symmetric(rng), ses="pre")
        if row >= dropouts:
            study.store(name, symmetric(rng, 0.1 * change[row]), ses="post")
    columns = {"hamd": (before, before + change), **columns}
    pre, post = (study.people.assign(**{k: v[at] for k, v in columns.items()}) for at in (0, 1))
    post = post[dropouts:]
    if layout == "long":
        study.people = pd.concat([pre.assign(session_id="pre"), post.assign(session_id="ses-post")])
    else:
        study.people = pre.merge(post, "left", "participant_id", suffixes=("_pre", "_post"))
    study.save_table()
    (root / "in/participants.json").write_text(json.dumps(sidecar or {}))
    return study, before, change


def load(study, options):
    return study.load(f"{CONTRAST} {options}")


SWITCHING = (np.resize(["on", "off"], N), np.resize(["on", "on", "off"], N))
layouts = pytest.mark.parametrize("layout", ["long", "wide"])


@layouts
def test_a_correlation_between_the_changes_is_found_and_reported(tmp_path, capsys, layout):
    units = {"hamd" if layout == "long" else "hamd_pre": {"Units": "points"}}
    study, _, change = trial(tmp_path, layout, dropouts=3, sidecar=units, drug=SWITCHING)
    options = f"{CONTRAST} --method edgewise --permutations 39 --robustness auto".split()
    assert study.run([*options, "--target", " Change ( HAMD ) "]) == 0
    saved = study.saved(FOLDER)
    assert np.allclose(saved.tables["sample"]["target"], change[3:])
    assert found_edges(saved)["partial_r"].iloc[0] > 0.9
    assert [saved.settings["Design"][key] for key in ("Target", "Units")] == [
        "change(hamd)",
        "points",
    ]
    assert "Choose one session" not in "".join(capsys.readouterr())
    assert "Balance is not checked" not in verdict(saved)
    others = {"baseline(drug)"} if layout == "long" else {"drug_pre", "drug_post"}
    assert set(saved.tables["balance"]["column"]) == others
    assert not saved.tables["robustness"]["check"].str.contains("hamd").any()
    assert list(saved.tables["excluded"]["reason"]) == 3 * ["Has no func in session post."]
    report = (saved.folder / "report.html").read_text()
    assert "3 were excluded for lacking one of the two scans" in report
    assert "with the change in hamd as the target" in report
    assert study.run(f"{CONTRAST} --target change(hamd) --report-only --robustness auto") == 0
    assert "without the new" not in "".join(capsys.readouterr())


@layouts
def test_summaries_serve_as_target_covariate_and_condition(tmp_path, layout):
    age = 20.0 + np.arange(N)
    study, before, change = trial(tmp_path, layout, age=(age, age + 1), drug=SWITCHING)
    loaded = load(study, "--target mean(hamd) --confounds baseline(hamd) change(hamd) age")
    assert np.allclose(loaded.variable.values, before + change / 2)
    assert np.allclose([*loaded.adjustment.confounds.values()], [before, change, age + 0.5])
    loaded = load(study, "--target baseline(drug) --where baseline(age)>=30")
    assert list(loaded.variable.values[loaded.roster]) == list(SWITCHING[0][10:])


@layouts
@pytest.mark.parametrize(
    ("options", "said"),
    [
        (f"{CONTRAST} --target hamd", ["'change(hamd)'", "'baseline(hamd)'", "'mean(hamd)'"]),
        (f"{CONTRAST} --target drug", ["'baseline(drug)'"]),
        (f"{CONTRAST} --target change(hamd) --confounds drug", ["'baseline(drug)'"]),
        (f"{CONTRAST} --target change(drug)", ["categories", "'baseline(drug)'"]),
        (f"{CONTRAST} --target mean(drug)", ["categories"]),
        (f"{CONTRAST} --target change(hamdd)", ["no column 'hamdd'", "Did you mean"]),
        (f"{CONTRAST} --target change(hamd) --confounds CHANGE(hamd)", ["is the target"]),
        ("--session-label pre --target change(hamd)", ["needs --session-contrast"]),
        ("--within session pre post --confounds baseline(hamd)", ["needs --session-contrast"]),
    ],
)
def test_what_has_no_one_meaning_is_refused(tmp_path, capsys, layout, options, said):
    study, *_ = trial(tmp_path, layout, drug=SWITCHING)
    assert study.run(options) == 64
    error = capsys.readouterr().err
    assert [each for each in said if each not in error] == []


@layouts
def test_a_value_that_does_not_change_keeps_its_bare_name(tmp_path, layout):
    iq, sex = 90 + np.arange(N), (np.resize(["M", "F"], N), np.resize(["male", "f"], N))
    study, *_ = trial(tmp_path, layout, iq=(iq, iq.astype(float)), sex=sex)
    assert list(load(study, "--target iq").variable.values) == list(iq)
    assert load(study, "--target sex").variable.values.value_counts().tolist() == [15, 15]


def test_a_column_that_is_so_named_wins_and_one_value_has_no_change(tmp_path, capsys):
    study, *_ = trial(tmp_path, "wide")
    study.people["Change (hamd)"] = study.people["iq"] = np.arange(N)
    study.save_table()
    assert list(load(study, "--target change(hamd)").variable.values) == list(range(N))
    assert study.run(f"{CONTRAST} --target change(iq)") == 64
    assert "iq_pre and iq_post" in capsys.readouterr().err


def test_a_change_is_no_missing_code_and_a_missing_score_is_no_missing_scan(tmp_path):
    before = 20.0 + np.arange(N)
    after = before + np.r_[-9, np.nan, np.arange(N - 2) % 12 + 1]
    study, *_ = trial(tmp_path, madrs=(before, after))
    loaded = load(study, "--target change(madrs)")
    assert loaded.variable.values["sub-01"] == -9
    assert reasons(loaded) == {"sub-02": "No value for change(madrs)."}


def test_codes_with_levels_have_a_change_only_as_a_score(tmp_path):
    levels = {"cgi": {"Levels": {str(k): f"grade {k}" for k in range(1, 6)}}}
    cgi = (np.arange(N) % 5 + 1, np.arange(N) % 3 + 1)
    study, *_ = trial(tmp_path, sidecar=levels, cgi=cgi)
    assert study.run(f"{CONTRAST} --target change(cgi)") == 64
    loaded = load(study, "--target change(cgi) --target-kind score")
    assert list(loaded.variable.values) == list(cgi[1] - cgi[0])


def test_two_sessions_in_different_units_have_no_change(tmp_path, capsys):
    units = {"hamd_pre": {"Units": "points"}, "hamd_post": {"Units": "%"}}
    study, *_ = trial(tmp_path, "wide", sidecar=units)
    assert study.run(f"{CONTRAST} --target change(hamd)") == 65
    assert "hamd_pre is in points and hamd_post in %" in capsys.readouterr().err


def test_a_change_of_scanner_is_a_site_of_its_own(tmp_path):
    scanner = (np.resize(["A", "A", "B"], N), np.resize(["A", "B", "B"], N))
    study, *_ = trial(tmp_path, scanner=scanner)
    site = load(study, "--target change(hamd) --site scanner").adjustment.site
    assert list(site[:3]) == ["A", "A to B", "B"]


def test_the_change_in_motion_comes_from_the_participant_level(tmp_path):
    rng = np.random.default_rng(0)
    study, *_ = trial(tmp_path)
    motion = rng.uniform(0.1, 0.3, (N, 2))
    for name, own in zip(study.ids[:N], motion, strict=True):
        for label, moved in zip(["pre", "post"], own, strict=True):
            study.store(name, symmetric(rng), ses=label, MeanFramewiseDisplacement=moved)
    loaded = load(study, "--target change(hamd) --confounds change(mean_fd)")
    assert np.allclose(loaded.adjustment.confounds["mean_fd_change"], motion[:, 1] - motion[:, 0])


@plain
def test_a_model_of_a_change_predicts_the_change_in_another_study(tmp_path, capsys):
    old, *_ = trial(tmp_path / "old")
    options = "--target change(hamd) --confounds baseline(hamd) --method ridge --permutations 0"
    assert old.run(f"{CONTRAST} {options}") == 0
    new, *_ = trial(tmp_path / "new", "wide", first=50, seed=1)
    applying = f"--apply-model {old.saved(FOLDER).folder} --permutations 19 --analysis-name new"
    assert new.run(f"{applying} --target Change(hamd)") == 0
    scored = new.saved("new").tables
    assert scored["performance"]["r"].item() > 0.7
    assert new.run(applying) == 0
    assert (
        new.saved("new")
        .tables["predictions"]["predicted"]
        .equals(scored["predictions"]["predicted"])
    )
    for wrong in ("--target hamd", "--target mean(hamd)"):
        capsys.readouterr()
        assert new.run(f"{applying} {wrong}") == 64
        assert "change(hamd)" in capsys.readouterr().err
    assert new.run(f"{applying} --session-contrast post pre") == 64
