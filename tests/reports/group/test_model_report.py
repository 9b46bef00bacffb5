"""A formula's report in a real browser."""

import pytest

from tests.reports.group.group_analysis import HOSTILE
from tests.workflows.group.formula_studies import on_disk, stored_trial, trial


def reported(study, model, *options):
    words = ["--model", model, "--permutations", "99", "--analysis-name", "it", *options]
    assert study.run(words) == 0
    return study.root / "out/group/it"


def test_a_trial_shows_its_trajectories_contrasts_dropouts_and_design(visit, tmp_path):
    study = stored_trial(tmp_path)
    folder = reported(study, "arm*session + age", "--robustness", "auto")
    page = visit(folder)
    counts = study.people.groupby("arm")["session"].value_counts().unstack().loc["active"]
    row = page.locator("#attendance-table tr", has_text="active").locator("td").all_inner_texts()
    assert row == [*map(str, ["active", 15, *counts, 15 - counts["v3"]])]
    assert "arm:session" in page.locator("#term-table tr", has_text="tested").inner_text()
    assert "v3 − v1" in page.locator("body").inner_text()
    page.locator("#edge-table tbody tr").first.click()
    assert "more positive in active" in page.locator(".chosen").inner_text()
    figures = {path.stem for path in folder.glob("figures/*.svg")}
    assert figures >= {"design_matrix", "model_arm_session"}
    assert "sub-0" not in (folder / "report.html").read_text()
    methods = (folder / "methods.md").read_text()
    assert "arm + session + age + arm:session" in methods and "sign-flip score test" in methods
    page.set_viewport_size({"width": 380, "height": 900})
    assert page.evaluate("document.documentElement.scrollWidth") <= 380


@pytest.mark.parametrize(
    ("model", "tested", "said"),
    [
        ("arm*month*age", ["arm:month", "arm:month:age", "age"], "slope with month differs"),
        ("arm*ns(month,2)", ["arm:ns(month,2)"], "curve over month differs"),
        ("month*age", ["month"], "rises with month"),
    ],
)
def test_other_terms_are_drawn_and_put_in_words(model, tested, said, visit, tmp_path):
    page = visit(reported(stored_trial(tmp_path, 40), model, "--test", *tested))
    assert said in page.locator("#verdict").inner_text()
    assert page.locator("figcaption", has_text="95% confidence intervals").count() == len(tested)


def test_hostile_columns_and_levels_stay_text(visit, tmp_path):
    table, values = trial(30)
    table = table.replace({"arm": {"sham": HOSTILE[2], "active": HOSTILE[3]}})
    table = table.rename(columns={"arm": "<i>$a^$", "month": "=1+1<u>"})
    folder = reported(on_disk(tmp_path, table, values), "`<i>$a^$` * `=1+1<u>`")
    page = visit(folder)
    for name in ("<i>$a^$", "=1+1<u>", HOSTILE[2], HOSTILE[3]):
        assert name in page.locator("#verdict").inner_text()
    assert HOSTILE[3] in page.locator("#attendance-table").inner_text()
    assert not [path.name for path in folder.glob("*.tsv") if "\t=" in path.read_text()]


def test_the_groups_are_compared_on_the_other_column_of_an_interaction(visit, tmp_path):
    page = visit(reported(on_disk(tmp_path, *trial(30, visits=1)), "arm*age"))
    assert page.locator("#balance-table tr", has_text="age").inner_text().split()[-1] == "yes"
