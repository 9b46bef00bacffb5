"""Several tables, BIDS's own, ``--exclude``, and the roles that a run reports."""

import json
import logging

import numpy as np
import pandas as pd
import pytest

from bids_conn.errors import DataError, UsageError
from tests.workflows.group.group_study import SmallStudy, reasons, symmetric

pytestmark = pytest.mark.usefixtures("without_figures")

N = 24
MOTION, SCORES = np.linspace(0.05, 0.3, N).round(3)[::-1], 80.0 + 7 * np.arange(N) % 41


def write(path, **cells):
    path.parent.mkdir(parents=True, exist_ok=True)
    pd.DataFrame(cells).to_csv(path, sep="\t", index=False, na_rep="n/a")
    return path


def adjusted(study, name):
    return list(study.adjustment.columns[name][study.roster])


@pytest.fixture
def study(tmp_path):
    return SmallStudy.create(tmp_path)


@pytest.fixture
def two_sessions(study):
    study.remove("*relmat*")
    rng = np.random.default_rng(1)
    for name, motion in zip(study.ids, MOTION, strict=True):
        for session in ("01", "02"):
            study.store(name, symmetric(rng), ses=session)
        path = study.root / "in" / name / f"{name}_sessions.tsv"
        write(path, session_id=["ses-02", "ses-01"], mean_fd=[motion**2, motion], room=["a", "b"])
    return study


def test_tables_are_joined_by_person_whatever_their_order_and_spelling(study):
    first = write(study.root / "a.tsv", **study.people)
    second = write(study.root / "b.tsv", subject=np.arange(N, 0, -1), iq=SCORES[::-1])
    loaded = study.load(f"--participants-file {first} {second} --confounds iq")
    assert adjusted(loaded, "iq") == list(SCORES)
    assert loaded.table.path_of("iq") == second


def test_tables_are_joined_by_session(two_sessions):
    study, twice = two_sessions, np.repeat(two_sessions.ids, 2)
    long = write(study.root / "b.tsv", id=twice, visit=[1, 2] * N, dose=np.arange(2.0 * N))
    files = f"--participants-file {study.root / 'in' / 'participants.tsv'} {long}"
    loaded = study.load(f"{files} --session-label 02 --confounds dose")
    assert adjusted(loaded, "dose") == list(range(1, 2 * N, 2))


def test_tables_that_contradict_each_other_are_refused_where_it_matters(study):
    first = write(study.root / "a.tsv", **study.people, iq=SCORES)
    second = write(study.root / "b.tsv", id=study.ids, iq=[*SCORES[:-1].astype(int), 5])
    files = f"--participants-file {first} {second}"
    assert len(study.load(files).roster) == N
    with pytest.raises(DataError, match=r"a.tsv and .*b.tsv give sub-24 different values of 'iq'"):
        study.load(f"{files} --confounds iq")


def test_sessions_files_and_phenotypes_supply_what_is_needed(two_sessions):
    study, folder = two_sessions, two_sessions.root / "in" / "phenotype"
    write(folder / "wais.tsv", participant_id=study.ids, iq=[777, *SCORES[1:]], other=SCORES)
    (folder / "wais.json").write_text(json.dumps({"iq": {"Levels": {"777": "refused"}}}))
    write(folder / "broken.tsv", participant_id=["sub-01", "sub-01"], mood=[1, 2])
    loaded = study.load("--session-label 02 --confounds iq")
    assert adjusted(loaded, "iq") == list(SCORES[1:])
    np.testing.assert_allclose(adjusted(loaded, "mean_fd"), MOTION[1:] ** 2)
    assert list(loaded.table.cells.columns) == ["group", "mean_fd", "iq"]
    with pytest.raises(UsageError, match="Did you mean 'other'"):
        study.load("--session-label 02 --confounds othr")


def test_a_contrast_takes_both_sessions_from_the_sessions_files(two_sessions):
    loaded = two_sessions.load("--session-contrast 01 02")
    np.testing.assert_allclose(adjusted(loaded, "mean_fd_change"), MOTION**2 - MOTION)


def test_a_scan_s_own_value_overrules_the_dataset_s_table_but_not_the_user_s(two_sessions):
    study = two_sessions
    study.people["mean_fd"] = MOTION[::-1]
    study.save_table()
    assert adjusted(study.load("--session-label 01"), "mean_fd") == list(MOTION)
    own = write(study.root / "own.tsv", **study.people)
    loaded = study.load(f"--session-label 01 --participants-file {own}")
    assert adjusted(loaded, "mean_fd") == list(MOTION[::-1])


def test_scans_files_are_pooled_over_the_analysed_runs(study):
    study.remove("*relmat*")
    rng = np.random.default_rng(1)
    for name, motion, score in zip(study.ids, MOTION, SCORES, strict=True):
        for task, run in (("rest", "1"), ("rest", "2"), ("faces", "1")):
            study.store(name, symmetric(rng), task=task, run=run)
        runs = ["rest_run-01", "rest_run-02", "rest_run-03", "faces_run-01"]
        write(
            study.root / "in" / name / f"{name}_scans.tsv",
            filename=[f"dwi/{name}_dwi.nii", *(f"func/{name}_task-{r}_bold.nii" for r in runs)],
            acq_time=[f"2020-01-01T10:0{minute}" for minute in range(5)],
            fd_mean=[0.9, motion, 3 * motion, 0.8, 0.7],
            n_volumes=[64, score, 100, 50, 50],
        )
    loaded = study.load("--task-label rest")
    np.testing.assert_allclose(adjusted(loaded, "fd_mean"), 2 * MOTION)
    assert adjusted(loaded, "n_volumes") == list(SCORES + 100)
    with pytest.raises(DataError, match="the runs of sub-01 differ in 'acq_time'"):
        study.load("--task-label rest --confounds acq_time")


def test_a_table_that_was_not_fetched_is_named(study):
    (study.root / "in" / "sub-01").mkdir()
    (study.root / "in" / "sub-01" / "sub-01_scans.tsv").symlink_to("absent")
    assert "datalad get" in study.load().ledger.notes[0]


@pytest.mark.parametrize(
    "text",
    [
        "sub-02\nsub-05\n",
        "# too much motion\n2\n\n05 fell asleep\n",
        "02, 05",
        "reason,Subject\nmotion,2\nasleep,5\n",
    ],
)
def test_exclude_takes_labels_and_files(study, text):
    (study.root / "out.txt").write_text(text)
    loaded = study.load(f"--exclude 7 {study.root / 'out.txt'}")
    assert reasons(loaded) == dict.fromkeys(
        ["sub-02", "sub-05", "sub-07"], "Left out by --exclude."
    )


@pytest.mark.parametrize(
    ("value", "code", "message"),
    [
        ("99", 64, "--exclude: neither the participants table nor the outputs have sub-99"),
        ("absent.txt", 66, "absent.txt does not exist"),
        ("pairs.txt", 65, "has ids in several columns"),
    ],
)
def test_exclude_refuses_what_it_cannot_match(study, capsys, monkeypatch, value, code, message):
    monkeypatch.chdir(study.root)
    (study.root / "pairs.txt").write_text("01 3\n02 4\n")
    assert study.run(f"--target group --exclude {value}") == code
    assert message in "".join(capsys.readouterr())


def test_a_run_prints_and_stores_its_roles(two_sessions, caplog):
    study = two_sessions
    study.people["hospital_depression"] = np.arange(N) % 5
    study.people["site"] = MOTION
    study.save_table()
    with caplog.at_level(logging.INFO, "bids_conn"):
        options = "--session-label 1 --method edgewise --permutations 0 --exclude 03"
        assert study.run(f"--target group {options}") == 0
    saved = study.saved("group_ses-01")
    assert saved.tables["roles"].fillna("").to_numpy().tolist() == [
        ["id", "participant_id", "known name, in participants.tsv"],
        ["session", "session_id", "known name, in sub-*_sessions.tsv"],
        ["site", "", "site holds measurements; --site names one"],
        ["family", "", "not found; --family names one"],
        ["motion", "mean_fd", "known name, in sub-*_sessions.tsv"],
        ["scan_length", "", "not found"],
        ["head_size", "", "not found"],
    ]
    log = (study.root / "out" / "logs" / "group_group_ses-01.log").read_text()
    assert "head size    none (not found)" in log
    assert saved.settings["Design"]["Confounds"] == ["mean_fd"]
    assert saved.tables["excluded"]["id"].tolist() == ["sub-03"]


def test_a_measurement_is_no_site_even_as_a_covariate(tmp_path):
    loaded = SmallStudy.create(tmp_path, centre=MOTION).load("--confounds centre")
    assert loaded.adjustment.site is None
    assert adjusted(loaded, "centre") == list(MOTION)


def test_motion_is_named_by_its_option(tmp_path):
    study = SmallStudy.create(tmp_path, wobble=MOTION)
    assert not study.load().adjustment.columns
    loaded = study.load("--motion wobble --max-mean-fd 0.29")
    assert adjusted(loaded, "wobble") == list(MOTION[1:])


def test_a_long_rating_with_a_label_for_each_step_is_not_taken_for_groups(tmp_path):
    study = SmallStudy.create(tmp_path, pain=np.arange(N) % 11)
    levels = {str(step): f"step {step}" for step in range(11)}
    (tmp_path / "in" / "participants.json").write_text(json.dumps({"pain": {"Levels": levels}}))
    with pytest.raises(UsageError, match="could be groups or a score"):
        study.load("--target pain")
    assert len(study.load("--target pain --target-kind score").roster) == N
