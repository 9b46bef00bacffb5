"""A significant r is not sold as a good prediction."""

import dataclasses

import pytest

from bids_conn.reports.group.findings import WordedFindings
from bids_conn.reports.group.verdict import write_verdict
from tests.workflows.group.design_studies import scored


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    study = scored(tmp_path_factory.mktemp("score"))
    (study.root / "in" / "participants.json").write_text('{"y": {"Units": "points"}}')
    assert study.run("--target y --method ridge --permutations 39") == 0
    return study.saved("y")


@pytest.mark.parametrize(
    ("figures", "tone", "opening"),
    [
        ({"r": 0.5, "r2": 0.25}, "found", "The connectomes predict y better than chance"),
        ({"r": 0.15, "r2": 0.02}, "qualified", "The connectomes predict y only weakly"),
        ({"r": 0.15, "r2": -0.04}, "qualified", "No usable prediction of y"),
        ({"r": -0.02, "r2": -0.1}, "qualified", "No usable prediction of y"),
        ({"r": 0.3, "r2": 0.09, "p_fwer": 0.2}, "qualified", "The connectomes follow y in 1 edge"),
    ],
)
def test_the_headline_weighs_the_errors_beside_the_p(saved, figures, tone, opening):
    changed = {"performance": saved.tables["performance"].assign(**{"p_fwer": 0.03, **figures})}
    verdict = write_verdict(
        WordedFindings(dataclasses.replace(saved, tables=saved.tables | changed))
    )
    assert verdict.tone == tone and verdict.headline.startswith(opening)
    assert "R² = " in verdict.headline
    assert " points on average, against " in verdict.statements["Prediction"]
