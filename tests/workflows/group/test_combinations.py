"""Any design, with any method, features and missing values, ends in a result."""

import shutil

import numpy as np
import pandas as pd
import pytest
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st

from bids_conn.cli.main import main
from bids_conn.models.description import SCORE, SEVERAL_GROUPS, TWO_GROUPS, TWO_SCANS
from bids_conn.models.registry import methods_for
from tests.workflows.group.design_studies import QUICK, verdict
from tests.workflows.group.group_study import SmallStudy

PEOPLE, REGIONS = 42, 6
QUESTIONS = {
    TWO_GROUPS: "--target two --session-label post",
    SEVERAL_GROUPS: "--target three --session-label post",
    SCORE: "--target score --session-contrast pre post",
    TWO_SCANS: "--within session pre post",
}
ASKED = [(kind, method) for kind in QUESTIONS for method in methods_for(kind)]


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    """The second scans have a strong edge, and more so the higher the score."""
    rng, root = np.random.default_rng(0), tmp_path_factory.mktemp("combinations")
    score = np.sort(rng.normal(size=PEOPLE))
    table = pd.DataFrame(
        {"participant_id": [f"sub-{k:02d}" for k in range(PEOPLE)], "score": score}
    )
    table = table.assign(
        two=np.repeat(["a", "b"], PEOPLE // 2),
        three=np.repeat(["a", "b", "c"], PEOPLE // 3),
        age=(40 + 6 * score + rng.normal(0, 8, PEOPLE)).round(1),
        site=np.resize(["x", "y"], PEOPLE),
        mean_fd=rng.lognormal(-2, 0.4, PEOPLE).round(3),
    )
    study = SmallStudy(root, table)
    study.save_table()
    for name, own in zip(study.ids, score, strict=True):
        for session, weight in {"pre": 0.0, "post": 0.8 + 0.6 * own}.items():
            series = rng.normal(size=(rng.integers(150, 200), REGIONS))
            series[:, 1] += weight * series[:, 0]
            np.savetxt(root / "in" / f"{name}_{session}.txt", series)
    imports = ["--timeseries", "sub-{subject}_{session}.txt", "--nprocs", "1"]
    assert main([str(root / "in"), str(root / "out"), "participant", *imports]) == 0
    return study


@pytest.mark.usefixtures("without_figures")
@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    asked=st.sampled_from(ASKED),
    features=st.sampled_from(["fisherz", "partial", "tangent"]),
    column=st.sampled_from(["age", "site", "mean_fd"]),
    missing=st.sampled_from([0, 1, 8]),
    more=st.sampled_from(["", "--confounds age", "--confounds none", "--cv 3 --repeats 2"]),
)
@example(asked=(TWO_GROUPS, "bmcp"), features="tangent", column="age", missing=1, more="")
def test_every_check_runs_and_the_result_is_written(study, asked, features, column, missing, more):
    (kind, method), gappy = asked, SmallStudy(study.root, study.people.copy())
    gappy.people.loc[np.arange(missing) * 5, column] = np.nan
    gappy.save_table()
    shutil.rmtree(study.root / "out" / "group", ignore_errors=True)
    options = f"{QUESTIONS[kind]} --method {method} --features {features} {QUICK} {more}"
    assert gappy.run(f"{options} --robustness auto --analysis-name a") == 0
    saved = gappy.saved("a")
    assert "failed" not in verdict(saved) + " ".join(saved.tables["robustness"]["note"].dropna())
    assert saved.tables["overall"]["p_value"].between(1 / 40, 1).all()
