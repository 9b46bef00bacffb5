"""The index's table of quality, and the links between participants' pages."""

import re

import numpy as np
import pandas as pd
import pytest

from bids_conn.analysis.study.quality import typicality
from bids_conn.cli.main import main
from bids_conn.reports.index import quality_table, with_pages
from bids_conn.reports.participant.summary import Summary

NAMES = [f"sub-{k:02d}" for k in range(20)]
ODD, MOVING, LACKING = NAMES[7], NAMES[12], NAMES[3]


@pytest.fixture
def study(tmp_path):
    (folder := tmp_path / "study").mkdir()
    rng = np.random.default_rng(0)
    shared = rng.normal(size=(12, 12))
    for name in NAMES:
        series = rng.normal(size=(200, 12)) @ (rng.normal(size=(12, 12)) if name == ODD else shared)
        series[:, 0] *= name != LACKING
        pd.DataFrame(series).add_prefix("n").to_csv(folder / f"{name}.csv", index=False)
    motion = np.where(np.array(NAMES) == MOVING, 1.234, 0.1 + 0.01 * np.arange(20))
    table = pd.DataFrame({"participant_id": NAMES, "Mean FD": motion})
    table.to_csv(folder / "participants.tsv", sep="\t", index=False)
    return folder


def build(study, *labels):
    out, chosen = study.with_name("out"), ["--participant-label", *labels] if labels else []
    options = ["--timeseries", "sub-{subject}.csv", "--nprocs", "1", *chosen]
    assert main([str(study), str(out), "participant", *options]) == 0
    return out


def links(out, name):
    return dict(re.findall(r'rel="(\w+)" href="(.*?).html"', (out / f"{name}.html").read_text()))


def test_the_worst_come_first_with_the_reason(study):
    out = build(study)
    table = quality_table({name: Summary.load(out, name) for name in with_pages(out)})
    assert dict(table["warnings"][:3]) == {
        ODD: "unlike the others",
        MOVING: "mean motion above 0.5 mm",
        LACKING: "1 missing node",
    }
    assert not table["warnings"][3:].any() and set(table["retained"]) == {200}
    series = [pd.read_csv(study / f"{name}.csv") for name in NAMES if name != LACKING]
    edges = np.arctanh([each.corr().to_numpy()[np.triu_indices(12, 1)] for each in series])
    np.testing.assert_allclose(
        table["likeness"].drop(LACKING).sort_index(), typicality(edges)[0], atol=0.01
    )
    assert "1.23 mm" in (out / f"{MOVING}.html").read_text()


def test_the_jobs_of_an_array_link_their_pages_up(study):
    for label in ("05", "09", "07"):
        out = build(study, label)
    assert [links(out, name) for name in with_pages(out)] == [
        {"next": "sub-07"},
        {"prev": "sub-05", "next": "sub-09"},
        {"prev": "sub-07"},
    ]


def test_pages_follow_the_table_and_outlast_a_damaged_one(study):
    out, table = build(study), study / "participants.tsv"
    untouched = (out / f"{ODD}.html").stat().st_mtime_ns
    table.write_text(table.read_text().replace("1.234", "0.777"))
    (out / "logs/quality" / f"{LACKING}.json").write_text("[")
    index = (build(study) / "index.html").read_text()
    assert ">0.78<" in index and "1 missing node" in index
    assert (out / f"{ODD}.html").stat().st_mtime_ns == untouched
    table.write_bytes(b"\xff\xfe\x00")
    assert "Mean motion" not in (build(study) / "index.html").read_text()


def test_the_table_sorts_and_searches_in_a_browser(study, browser):
    page = browser.new_page(offline=True)
    page.goto((build(study) / "index.html").as_uri())
    first = page.locator("#participants tbody td").first
    page.get_by_role("button", name="Likeness").click()
    assert first.inner_text() == ODD
    page.get_by_label("Search the participants").fill("motion")
    assert first.inner_text() == MOVING
    first.get_by_role("link").click()
    page.get_by_role("link", name="Next").click()
    assert page.locator("h1").inner_text() == NAMES[13]
    page.close()
