"""Regions and measures in a real browser."""

import pandas as pd
import pytest

from tests.reports.group.group_analysis import HOSTILE
from tests.workflows.group.design_studies import scored, three_groups, two_scans
from tests.workflows.group.formula_studies import stored_trial
from tests.workflows.group.measure_studies import analysed, modular, name_networks


def test_the_explorer_shows_a_region_that_has_no_significant_edge(visit, tmp_path):
    saved = analysed(modular(tmp_path, region=0.035), "--target group")
    page, explorer = visit(saved.folder), "#region-edge-table"
    assert "n3" in page.locator("#region-table tbody tr").inner_text()
    assert page.locator(f"{explorer} circle.region").count() == 1
    assert page.locator(f"{explorer} tbody tr").count() == 8
    page.locator(f"{explorer} .chosen").get_by_role("button", name="n3", exact=True).click()
    assert (
        "n3: a significant region (corrected p" in page.locator(f"{explorer} .chosen").inner_text()
    )


def test_beside_significant_edges_there_is_one_explorer_and_it_rings_the_region(visit, tmp_path):
    page = visit(analysed(modular(tmp_path, region=0.08), "--target group").folder)
    assert (
        page.locator(".explorer").count() == page.locator("#edge-table circle.region").count() == 1
    )


def test_graph_measures_have_their_table_curves_and_methods(visit, tmp_path):
    options = f"--measures graph --method edgewise nbs tfnbs --networks {name_networks(tmp_path)}"
    folder = analysed(modular(tmp_path, rewired=0.3), f"--target group {options}").folder
    page = visit(folder)
    assert "control" in page.locator(".measure-table tr", has_text="modularity").inner_text()
    assert page.locator("#figure-measures_func").count() == 1
    assert "sub-0" not in (folder / "report.html").read_text()
    methods = (folder / "methods.md").read_text()
    assert "11 densities from 0.1 to 0.3" in methods and "Baggio et al. 2018" in methods
    page.set_viewport_size({"width": 380, "height": 900})
    assert page.evaluate("document.documentElement.scrollWidth") <= 380


@pytest.mark.parametrize(
    ("make", "question"),
    [
        (scored, "--target y --density 0.2"),
        (three_groups, "--target y --permutations 0"),
        (two_scans, "--within session pre post"),
        (stored_trial, "--model arm*session --test arm:session arm"),
    ],
)
def test_every_design_draws_its_curves(make, question, visit, tmp_path):
    page = visit(analysed(make(tmp_path), f"{question} --measures strength clustering").folder)
    assert page.locator("#measures figure").count() == 1


def test_hostile_measures_stay_text_beside_one_listed_edge(visit, tmp_path):
    study = modular(tmp_path, n=20, scale=0.2)
    own = {
        name: [k % 2 * 9 + k * 7 % 5 / (1 + n) for k in range(20)] for n, name in enumerate(HOSTILE)
    }
    pd.DataFrame(own, study.people["participant_id"]).to_csv(tmp_path / "<i>.csv")
    (tmp_path / "one.csv").write_text("node_a,node_b\nn0,n1\n")
    options = (
        f"--target group --measures-file {tmp_path / '<i>.csv'} --edges {tmp_path / 'one.csv'}"
    )
    text = visit(analysed(study, options).folder).locator("#measures").inner_text()
    assert [name for name in (*HOSTILE, "<i>") if name not in text] == []
