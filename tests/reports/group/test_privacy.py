"""Nothing in a group report names a participant, or follows the order of their ids."""

import base64
import dataclasses
import re
import tarfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from bids_conn.io.store.results import read_analysis
from bids_conn.reports.group.findings import WordedFindings
from bids_conn.reports.group.listings import prediction_rows
from bids_conn.reports.group.page import write_report
from bids_conn.reports.group.verdict import write_verdict
from bids_conn.workflows.group import publishing
from tests.reports.group.group_analysis import Made
from tests.workflows.group.design_studies import DESIGNS, QUICK
from tests.workflows.group.group_study import SmallStudy, symmetric

STUDIES = {"two": (partial(SmallStudy.create, n=40), "--target group", "group"), **DESIGNS}
ARCHIVES = sorted((Path(__file__).parents[2] / "data").glob("format-*.tar.gz"))
ID = re.compile(r"sub-\d+")


def troubled(make, root, **choices):
    """Return a study with an unknown age, a child, a copied scan and a wild score."""
    study = make(root, **choices)
    rng = np.random.default_rng(1)
    ages = rng.integers(20, 60, len(study.ids)).astype(float)
    ages[:2] = np.nan, 9
    study.people["age"] = ages
    if make is DESIGNS["score"][0]:
        study.people.loc[8, "y"] = 230
        study.store(study.ids[8], symmetric(rng, 1.7))
    study.save_table()
    for scan in [{"ses": "pre"}, {"ses": "post"}] if make is DESIGNS["within"][0] else [{}]:
        copy = symmetric(rng)
        for name in study.ids[2:4]:
            study.store(name, copy, **scan)
    return study


@pytest.fixture(scope="module", params=STUDIES)
def analyses(request, tmp_path_factory):
    """One design's analysis, and its models applied to a second study."""
    make, question, name = STUDIES[request.param]
    old = troubled(make, tmp_path_factory.mktemp("old"))
    new = troubled(make, tmp_path_factory.mktemp("new"), first=60, seed=5)
    method = "ridge" if request.param == "score" else "bmcp"
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            publishing, "write_report", lambda saved, *_: write_verdict(WordedFindings(saved))
        )
        options = f"{question} --where age>17"
        training = f"--confounds age --method {method} edgewise --cv 2 --permutations 99"
        assert old.run(f"{options} {QUICK} {training}") == 0
        trained = old.saved(next((old.root / "out/group").glob(f"{name}*")).name)
        assert new.run(f"{options} --apply-model {trained.folder} --permutations 19") == 0
    (applied,) = (new.root / "out/group").glob(f"{name}*")
    assert request.param != "score" or trained.settings["Design"]["Extremes"]
    quality = trained.tables["quality"]
    quality["outlier"] = quality["participant_id"] == old.ids[4]
    return {"trained": trained, "applied": read_analysis(applied)}


def shared_files(saved, folder):
    """Draw the report, and return all that is sent on, with what the page embeds decoded."""
    folder.mkdir()
    for path in saved.folder.glob("*.tsv"):
        (folder / path.name).write_bytes(path.read_bytes())
    write_report(saved, folder)
    paths = [folder / name for name in ("report.html", "verdict.txt", "methods.md")]
    files = {path.name: path.read_bytes() for path in [*paths, *folder.glob("figures/*")]}
    embedded = re.findall(rb";base64,([\w+/=]+)", files["report.html"])
    return files | {f"embedded {k}": base64.b64decode(each) for k, each in enumerate(embedded)}


def naming_someone(files):
    texts = {name: each.decode() for name, each in files.items() if not name.endswith(".png")}
    return {name: found[0] for name, text in texts.items() if (found := ID.search(text))}


def renamed(saved):
    """Return the same results with the ids dealt out anew, and every table in their new order."""
    ids = sorted({*saved.tables["sample"]["participant_id"], *saved.tables["excluded"]["id"]})
    new = dict(zip(ids, np.random.default_rng(0).permutation(ids).tolist(), strict=True))
    tables = dict(saved.tables)
    for name, table in saved.tables.items():
        if "participant_id" in table and len(table):
            table = table.assign(participant_id=table["participant_id"].map(new))
            blocks = (table["participant_id"] == table["participant_id"].iloc[0]).astype(int)
            starts = blocks.diff().fillna(1).eq(1).cumsum()
            tables[name] = table.iloc[np.lexsort((table["participant_id"], starts))]
    tables["excluded"] = tables["excluded"].replace({"id": new}).sort_values(["kind", "id"])
    design = saved.settings["Design"]
    design = design | {"Extremes": [new[each] for each in design.get("Extremes", [])]}
    return dataclasses.replace(saved, tables=tables, settings=saved.settings | {"Design": design})


@pytest.mark.parametrize("kind", ["trained", "applied"])
def test_a_report_names_no_one_and_is_the_same_under_other_ids(analyses, kind, tmp_path):
    saved = analyses[kind]
    assert len(saved.tables["excluded"]) >= 2
    files = shared_files(saved, tmp_path / "before")
    assert kind == "applied" or {"distributions.svg", "typicality.svg"} < files.keys()
    again = shared_files(renamed(saved), tmp_path / "after")
    changed = [name for name in files if files[name] != again[name]]
    assert (changed, naming_someone(files)) == ([], {})


def test_signatures_with_missing_and_tied_values_are_the_same_under_other_ids(tmp_path):
    def coarse(table):
        return table.assign(value=table["value"].round().mask(table["value"] < -0.5))

    made = Made(connectomes=("func+dwi",), methods=("bmcp",), changes={"signatures": coarse})
    saved = made.save(tmp_path)
    name = "signatures_func+dwi.svg"
    before, after = (
        shared_files(saved, tmp_path / "a"),
        shared_files(renamed(saved), tmp_path / "b"),
    )
    assert before[name] == after[name]


def test_the_summary_of_predictions_is_that_of_their_table(analyses):
    findings = WordedFindings(analyses["applied"])
    table, (row,) = findings.tables["predictions"], prediction_rows(findings)
    if findings.is_score:
        assert float(row["cells"]["Median"]) == pytest.approx(table["predicted"].median(), rel=0.01)
    elif findings.is_paired:
        right = table.groupby("participant_id")["score"].agg(lambda two: two.iloc[1] > two.iloc[0])
        assert row["cells"]["Right order"] == str(right.sum())
    else:
        counts = {group: int(text) for group, text in row["cells"].items() if text != "0"}
        assert counts == table["predicted"].value_counts().to_dict()


@pytest.mark.parametrize("archive", ARCHIVES, ids=lambda path: path.name)
def test_stored_results_are_redrawn_without_their_ids(archive, tmp_path):
    with tarfile.open(archive) as stored:
        stored.extractall(tmp_path, filter="data")
    saved = read_analysis(tmp_path / "out/group/group_applied")
    assert ID.search(saved.settings["Notes"][0])
    assert naming_someone(shared_files(saved, tmp_path / "redrawn")) == {}


WHERE = " The ids are under Notes in settings.json."


@pytest.mark.parametrize(
    ("note", "shown"),
    [
        ("2 share a family: sub-01, sub-02 and 7 more. Check.", f"2 share a family. Check.{WHERE}"),
        ("Excluded: sub-02 (as sub-01), sub-04 (as sub-03).", f"Excluded.{WHERE}"),
        (
            "Those of sub-01 and sub-02, sub-03 and sub-04 are alike.",
            f"Those of some participants are alike.{WHERE}",
        ),
        ("No network: sub-thalamic.", "No network: sub-thalamic."),
    ],
)
def test_a_note_loses_its_ids_and_nothing_else(tmp_path, note, shown):
    assert WordedFindings(Made(record={"Notes": [note]}).save(tmp_path)).settings["Notes"] == [
        shown
    ]


@pytest.mark.parametrize(
    ("name", "reason", "shown"),
    [
        ("sub-77", "The same as that of sub-01.", "The same as that of a participant."),
        ("sub-77_run-1", "/d/sub-77_run-1_bold.nii is cut.", "sub-*_run-1_bold.nii is cut."),
        ("sub-51456", "/d/Caltech_0051456.1D has 51456 rows.", "a file has 51456 rows."),
        ("sub-77", "/d/patient_sub-77.mat is empty.", "a file is empty."),
    ],
)
def test_a_reason_names_no_one_even_by_a_file(tmp_path, name, reason, shown):
    table = pd.DataFrame({"kind": ["participant"], "id": name, "reason": reason})
    saved = Made(changes={"excluded": lambda _: table}).save(tmp_path)
    assert list(WordedFindings(saved).tables["excluded"]["reason"]) == [shown]
