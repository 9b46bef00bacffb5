"""The pages on several scores and on a replication, in a real browser."""

import json

import pytest

from bids_conn import api
from tests.workflows.group.group_study import NODES
from tests.workflows.group.score_studies import battery

HOSTILE = "<b>mem/ory"


@pytest.fixture(scope="module")
def folders(browser, tmp_path_factory):
    root = tmp_path_factory.mktemp("scores")
    (root / "networks.csv").write_text(
        "\n".join(["name,network", *(f"{name},{'abc'[k // 4]}" for k, name in enumerate(NODES))])
    )
    first, second = battery(root / "a"), battery(root / "b", seed=1)
    for study in (first, second):
        study.people = study.people.rename(columns={"memory": HOSTILE})
        study.save_table()
    quick = "--permutations 99 --analysis-name it"
    asked = f"--target NEO_* {HOSTILE} --method ridge edgewise pls --networks {root}/networks.csv"
    assert first.run(f"{quick} {asked}") == 0
    assert second.run(f"{quick} --replicate {root}/a/out/group/it") == 0
    return [root / name / "out/group/it" for name in "ab"]


def test_a_significant_score_links_to_its_own_page_and_back(visit, folders):
    page = visit(folders[0], "report.html")
    assert page.locator("#score-table tbody td:first-child").all_inner_texts()[0] == HOSTILE
    assert page.locator("#score-table a").count() == 1
    for name in ("scores_func", "score_weights", "planning"):
        assert page.locator(f"#figure-{name} img").is_visible()
    page.get_by_role("link", name=HOSTILE).click()
    assert page.locator("h1").inner_text() == f"it: {HOSTILE}"
    assert "n0" in page.locator("#edge-table tbody tr").first.inner_text()
    page.get_by_role("link", name="All scores").click()
    assert page.locator("h1").inner_text() == "it"


def test_a_replication_shows_both_studies_effects_and_its_models(visit, folders):
    page = visit(folders[1])
    assert page.locator("#figure-replication img").is_visible()
    assert "n0 – n1" in page.locator("#replicated-table").inner_text()
    assert "ridge" in page.locator("#applied-table").inner_text()
    assert "tested one-sidedly" in page.locator("#methods").inner_text()


def test_python_draws_the_same_figures_and_no_page_names_anyone(folders):
    for folder in folders:
        files = json.loads((folder / "figures/captions.json").read_text())
        assert {f"{name}.svg" for name in api.draw_figures(folder)} == {
            name for name in files if name.endswith(".svg")
        }
        assert not any("sub-0" in path.read_text() for path in folder.glob("*.html"))
