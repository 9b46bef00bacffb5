"""Several scores in one run, through the command line and Python."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm

from bids_conn import api
from bids_conn.reports.group.page import report_of
from tests.workflows.group.design_studies import people, two_scans
from tests.workflows.group.group_study import symmetric
from tests.workflows.group.measure_studies import said
from tests.workflows.group.score_studies import battery

pytestmark = pytest.mark.usefixtures("without_figures")
QUICK = "--permutations 99 --analysis-name it"


def analysed(study, options):
    assert study.run(f"{QUICK} {options}") == 0
    return study.saved("it")


@pytest.fixture
def study(tmp_path):
    return battery(tmp_path)


def test_the_score_with_an_effect_stands_out_and_each_keeps_its_people(study):
    saved = analysed(study, "--target NEO_* memory")
    found = saved.tables["edges"].query("p_fwer <= 0.05")
    assert set(found[["target", "node_a", "node_b"]].itertuples(False)) == {("memory", "n0", "n1")}
    sizes = saved.tables["performance"].groupby("target")["n"].first()
    assert sizes.to_dict() == study.people[["NEO_A", "NEO_N", "memory"]].count().to_dict()
    assert len(saved.tables["sample"]) == 60 > sizes.max()
    assert said(saved).startswith("Of 3 scores, memory is associated with the connectomes")


def test_effect_sizes_are_those_among_each_score_s_own_people(study):
    saved = analysed(study, "--target NEO_A memory --method edgewise --confounds poly(age,1)")
    loaded = api.load_connectomes(study.root / "out")
    for name in ("NEO_A", "memory"):
        table = study.people.assign(edge=loaded.X[:, 0]).dropna(subset=name)
        fit = sm.OLS(table["edge"], sm.add_constant(table[[name, "age"]])).fit()
        r = fit.tvalues[name] / np.sqrt(fit.tvalues[name] ** 2 + fit.df_resid)
        rows = saved.tables["edges"].query("target == @name and node_a == 'n0' and node_b == 'n1'")
        assert rows["partial_r"].item() == pytest.approx(r)


def test_copies_of_a_score_cost_nothing_and_other_scores_do(tmp_path):
    study = battery(tmp_path, slope=0.05)
    noise = np.random.default_rng(1).normal(size=(12, 60))
    study.people = study.people.assign(**{f"copy{k}": study.people["memory"] + k for k in range(6)})
    study.people = study.people.assign(**{f"noise{k}": own for k, own in enumerate(noise)})
    study.save_table()

    def p(targets):
        edges = analysed(study, f"--target {targets} --method edgewise").tables["edges"]
        return edges.query("target == 'memory'")["p_fwer"].mean()

    assert p("memory copy0") == p("memory copy*") < p("memory noise*")


@pytest.mark.parametrize(
    "typed", [["neo_*", "MEMORY"], ["NEO_?", "memory", "NEO_A"], ["NEO_A, NEO_N, memory"]]
)
def test_scores_may_be_named_in_any_way(study, typed):
    assert study.run([*QUICK.split(), "--method", "edgewise", "--target", *typed]) == 0
    assert list(study.saved("it").settings["Targets"]) == ["NEO_A", "NEO_N", "memory"]


def test_a_pattern_with_one_match_is_that_target(study):
    alone = analysed(study, "--target memory --method edgewise").tables["edges"]
    pd.testing.assert_frame_equal(
        analysed(study, "--target mem* --method edgewise").tables["edges"], alone
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--target NOE_*", "is like 'NOE_*'"),
        ("--target memory sex", "sex in"),
        ("--target memory NEO_X", "NEO_X"),
        ("--target memory --method pls", "Give --target several scores"),
        ("--target NEO_* --method logistic", "cannot analyse a score"),
        ("--target NEO_* --model age", "--model"),
        ("--target NEO_A age --confounds age", "age"),
    ],
)
def test_what_cannot_be_tested_is_refused(study, capsys, options, message):
    assert study.run(options) == 64
    assert message in capsys.readouterr().err


def test_pls_finds_a_battery_that_no_single_score_gives_away(tmp_path):
    rng, n = np.random.default_rng(0), 120
    factor, pattern = rng.normal(size=n), np.triu(rng.choice([-1, 1], (11, 11)), 1)
    scores = {f"s{k}": 0.4 * factor * (k < 8) + rng.normal(size=n) for k in range(10)}
    study = people(tmp_path, n, **scores)
    for name, own in zip(study.ids, factor, strict=True):
        study.store(name, symmetric(rng) + 0.03 * own * (pattern + pattern.T))
    saved = analysed(study, "--target s* --method pls")
    assert list(saved.tables["overall"]["family"]) == ["pls", "overall"]
    assert said(saved).startswith("The 10 scores as a whole are associated with the connectomes")
    weights = saved.tables["score_weights"].set_index("target")["weight"]
    assert weights[:8].min() > weights[8:].abs().max()
    assert np.corrcoef(saved.tables["edge_weights"]["weight"], pattern[pattern != 0])[0, 1] > 0.8
    (row,) = saved.tables["performance"].to_dict("records")
    assert row["edge_stability"] > row["edge_stability_by_chance"] + 0.2


def test_only_scores_with_findings_are_checked(study):
    saved = analysed(study, "--target NEO_* memory --robustness auto --confounds age")
    assert set(saved.tables["robustness"]["target"]) == {"memory"}
    assert "It survives the checks of robustness" in said(saved)


def test_a_confounded_score_is_doubted_in_the_headline(tmp_path):
    study = battery(tmp_path)
    study.people["speed"] = study.people["memory"] + np.random.default_rng(1).normal(0, 0.6, 60)
    study.save_table()
    verdict = report_of(analysed(study, "--target speed NEO_A --robustness auto")).verdict
    assert "when adjusted for memory" in verdict.headline and verdict.tone == "qualified"


def test_each_score_s_models_can_be_applied(study, tmp_path, capsys):
    first = analysed(study, "--target NEO_A memory --method ridge").folder
    new = battery(tmp_path / "new", seed=1, first=100)
    assert new.run(f"--apply-model {first}") == 64
    assert "the models of several scores" in capsys.readouterr().err
    saved = analysed(new, f"--apply-model {first} --target memory")
    assert saved.tables["performance"]["r"].item() > 0.4
    assert list(api.load_models(first / "models" / "memory")) == [("func", "toy", "ridge")]


def test_changes_in_several_scores(tmp_path):
    rng = np.random.default_rng(0)
    columns = {f"{s}_{ses}": rng.normal(size=20) for s in ("q1", "q2") for ses in ("pre", "post")}
    study = two_scans(tmp_path, **columns)
    saved = analysed(study, "--session-contrast pre post --target change(q*) --method edgewise")
    assert list(saved.settings["Targets"]) == ["change(q1)", "change(q2)"]


def test_measures_are_corrected_over_the_scores_too(study):
    saved = analysed(study, "--target NEO_A memory --method edgewise --measures strength")
    assert saved.tables["measures"].groupby("target").size().to_dict() == {
        "NEO_A": 12,
        "memory": 12,
    }


def test_python_gives_what_the_command_line_does_on_any_number_of_cores(study):
    saved = analysed(study, "--target NEO_* memory --method ridge edgewise pls")
    dataset = api.Dataset.from_output(study.root / "out", study.root / "in/participants.tsv")
    options = {"method": ["ridge", "edgewise", "pls"], "permutations": 99, "robustness": "none"}
    results = api.analyse(dataset, target=["NEO_*", "memory"], nprocs=2, **options)
    for name in ("edges", "performance", "overall", "planning"):
        pd.testing.assert_frame_equal(results.tables[name], saved.tables[name], check_dtype=False)
