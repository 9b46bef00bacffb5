"""The checks of robustness, on studies whose truth is known."""

import re

import numpy as np
import pandas as pd
import pytest

from bids_conn.analysis.robustness.reruns import Rerun
from tests.workflows.group.design_studies import DESIGNS, people, verdict
from tests.workflows.group.group_study import NODES, SmallStudy, symmetric

QUICK = "--target group --method logistic edgewise --permutations 39 --robustness auto"
GROUPS = np.resize(["control", "case"], 60)
IS_CASE = GROUPS == "case"
pytestmark = pytest.mark.usefixtures("without_figures")


def shifted(root, shifts, **columns):
    study, rng = people(root, 60, group=GROUPS, **columns), np.random.default_rng(0)
    for name, shift in zip(study.ids, shifts, strict=True):
        study.store(name, symmetric(rng, shift))
    return study


def checked(study, options=QUICK, name="group"):
    assert study.run(options) == 0
    saved = study.saved(name)
    return saved.tables["robustness"].set_index("check"), verdict(saved)


def older_cases(seed=1):
    return (40 + 10 * np.random.default_rng(seed).normal(size=60) + 20 * IS_CASE).round(1)


def test_a_result_that_age_explains_is_lost_and_the_first_line_says_so(tmp_path):
    table, text = checked(shifted(tmp_path, (age := older_cases()) / 20 - 2, age=age))
    assert text.splitlines()[0].endswith("but the result is lost when adjusted for age.")
    assert "better than chance" not in text
    assert list(table.loc[["main analysis", "adjusted for age"], "kept"]) == [1, 0]


def test_a_true_result_holds_beside_the_same_imbalance(tmp_path):
    table, text = checked(shifted(tmp_path, 0.6 * IS_CASE, age=older_cases()))
    assert "better than chance" in text and "age" not in text.splitlines()[0]
    assert table.at["adjusted for age", "kept_size"] == pytest.approx(1, abs=0.1)


def test_a_check_gives_what_the_command_with_that_change_gives(tmp_path):
    study = shifted(tmp_path, 0.25 * IS_CASE, age=older_cases())
    table, null = checked(study)[0], study.saved().tables["null"]["balanced_accuracy"]
    for check, options in {"main analysis": "", "adjusted for age": "--confounds age"}.items():
        assert study.run(f"{QUICK} --robustness none --analysis-name by-hand {options}") == 0
        tables, row = study.saved("by-hand").tables, table.loc[check]
        assert tables["robustness"].empty
        expected = tables["performance"].iloc[0][["balanced_accuracy", "n"]]
        assert list(row[["estimate", "n"]]) == list(expected)
        # Every check is judged by the main analysis's permutations.
        reached = (null >= row["estimate"] - 1e-9).sum()
        assert row["p_value"] == pytest.approx((1 + reached) / (1 + len(null)))
        assert row["findings"] == len(tables["edges"].query("method == 'edgewise' & p_fwer <= .05"))


def test_a_model_that_is_not_the_baseline_is_followed_itself(tmp_path):
    study = shifted(tmp_path, (age := older_cases()) / 20 - 2, age=age)
    table, text = checked(study, f"{QUICK.replace('logistic edgewise', 'elrc')} --ensemble-size 2")
    assert "when adjusted for age (lasso ensemble:" in text
    own = table[table["method"] == "elrc"].at["main analysis", "estimate"]
    assert own == study.saved().tables["performance"].at[0, "balanced_accuracy"]


def test_a_result_that_one_site_carries_is_lost_without_it(tmp_path):
    sites = np.repeat(["<a>", "b", "c", "tiny"], [40, 8, 9, 3])
    table, text = checked(shifted(tmp_path, IS_CASE * (sites == "<a>"), site=sites))
    assert "lost without site <a>" in text.splitlines()[0]
    assert dict(table.query("kind == 'site'")["n"]) == {
        f"without site {name}": n for name, n in {"<a>": 20, "c": 51, "b": 52}.items()
    }


def test_those_who_moved_and_outliers_are_left_out_in_turn(tmp_path):
    motion = np.linspace(0.05, 0.5, 60)
    study = shifted(tmp_path, np.zeros(60), mean_fd=motion)
    rng = np.random.default_rng(0)
    common = np.triu(rng.normal(0, 0.5, (11, 11)), 1)
    for name, sign in zip(study.ids, [-1, *[1] * 59], strict=True):
        study.store(name, np.tanh(symmetric(rng) + sign * (common + common.T)))
    table, text = checked(study)
    assert table.at["without the fifth who moved most", "n"] == 48
    assert table.at["without outlying connectomes", "n"] == 59
    assert table.query("kind == 'folds'")["estimate"].nunique() > 3
    assert "Power: An edge with d = 1." in text


def test_ids_and_copies_of_the_target_are_no_rivals_and_age_always_is(tmp_path):
    rng, near_copy = np.random.default_rng(0), np.where(IS_CASE, "yes", "no")
    near_copy[0] = "yes"
    scales = {f"scale{k}": (2.5 * IS_CASE + rng.normal(size=60)).round(2) for k in range(6)}
    columns = {"code": 1 + IS_CASE, "ill": near_copy, "record_id": 100 * IS_CASE + rng.random(60)}
    columns |= {"order": np.argsort(np.argsort(IS_CASE, kind="stable")), "age": older_cases()}
    adjusted = checked(shifted(tmp_path, 0.6 * IS_CASE, **scales, **columns))[0]["column"].dropna()
    assert len(adjusted) == 6 and set(adjusted) - set(scales) == {"age"}


def test_groups_that_do_not_overlap_in_age_cannot_be_checked_and_are_told_so(tmp_path):
    age = (25 + 45 * IS_CASE + 5 * np.random.default_rng(0).random(60)).round(1)
    table, text = checked(shifted(tmp_path, 0.6 * IS_CASE, age=age))
    assert table.at["adjusted for age", "note"] == "age determines group"
    assert "but age cannot be told apart from group" in text.splitlines()[0]


def test_other_strategies_and_atlases_on_disk_are_tried(tmp_path):
    study, rng = people(tmp_path, 60, group=GROUPS), np.random.default_rng(0)
    fine = [f"f{k}" for k in range(50)]
    for name, is_case in zip(study.ids, IS_CASE, strict=True):
        one = {"desc": "simple", "Denoise": "simple"}
        study.store(name, symmetric(rng, 0.6 * is_case), **one)
        study.store(name, symmetric(rng, 0.6 * is_case), atlas="other", **one)
        study.store(name, symmetric(rng, nodes=fine), atlas="fine", nodes=fine, **one)
        if name != "sub-01":  # in another order of the nodes, and without the effect
            study.store(name, symmetric(rng), desc="global", Denoise="global", nodes=NODES[::-1])
    table, text = checked(study, f"{QUICK} --denoise simple --atlas toy --analysis-name group")
    assert "lost with the denoising global" in text.splitlines()[0]
    assert list(table.loc["with the denoising global", ["n", "kept"]]) == [59, 0]
    other = table.loc["on the atlas other"]
    assert other["findings"] == 1 and pd.isna(other["kept"]) and other["p_value"] <= 0.05
    assert "50 regions" in table.at["on the atlas fine", "note"]


def test_other_matrices_that_do_not_fit_in_memory_are_named_and_left(tmp_path, capsys):
    study, rng = people(tmp_path, 60, group=GROUPS), np.random.default_rng(0)
    coarse, fine = ([f"n{k}" for k in range(count)] for count in (100, 400))
    for name in study.ids:
        study.store(name, symmetric(rng, nodes=coarse), nodes=coarse)
        study.store(name, symmetric(rng, nodes=fine), atlas="fine", nodes=fine)
    options = f"{QUICK} --atlas toy --analysis-name group"
    assert study.run(f"{options} --mem 100") != 0
    enough = re.search(r"Give --mem (\d+)", capsys.readouterr().err)[1]
    table = checked(study, f"{options} --mem {enough}")[0]
    assert table.at["on the atlas fine", "note"] == "those matrices need a larger --mem"


def test_components_are_followed_too(tmp_path):
    study, rng, age = people(tmp_path, 60, group=GROUPS), np.random.default_rng(0), older_cases()
    for name, own in zip(study.ids, age, strict=True):
        star = np.outer(np.arange(11) == 0, np.arange(11) > 0) * (own - 47) / 60
        study.store(name, np.clip(symmetric(rng) + star + star.T, -1, 1))
    study.people["age"] = age
    study.save_table()
    table, text = checked(study, QUICK.replace("logistic edgewise", "nbs"))
    assert table.at["main analysis", "component_kept"] >= 8
    assert text.splitlines()[0].endswith("but the result is lost when adjusted for age.")


@pytest.mark.parametrize("design", DESIGNS)
def test_every_design_has_its_checks_and_its_learning_curve(tmp_path, design):
    make, question, name = DESIGNS[design]
    study = make(tmp_path, 48, site=np.repeat(list("abcd"), 12))
    methods = f"--method {'ridge cpm' if design == 'score' else 'logistic svm'} edgewise"
    table, text = checked(study, f"{question} {methods} --permutations 39 --robustness auto", name)
    assert "Robustness: The prediction holds in" in text
    assert list(table.query("kind == 'site'").groupby("check")["kept"].min()) == [1] * 4
    tables = study.saved(name).tables
    assert list(tables["learning"]["n"])[-3:] == [24, 36, 48]
    baseline = table[table["method"].isin(["ridge", "logistic"])]
    draws = baseline.query("kind in ['main', 'folds']")["estimate"][:4]
    assert tables["learning"]["estimate"].iloc[-1] == pytest.approx(draws.mean())
    first, second = tables["performance"]["r" if design == "score" else "balanced_accuracy"]
    assert tables["comparisons"].at[0, "difference"] == pytest.approx(first - second)
    sites = tables["sites"]
    shown = sites[{"score": "r", "several": "auc", "within": "balanced_accuracy"}[design]]
    assert len(sites) == 8 and shown.between(sites["ci_low"] - 1e-9, sites["ci_high"] + 1e-9).all()


def test_a_model_is_called_best_only_if_it_clearly_is(tmp_path):
    study, rng = shifted(tmp_path, IS_CASE, age=older_cases()), np.random.default_rng(1)
    for name, is_case in zip(study.ids, IS_CASE, strict=True):
        study.store(name, symmetric(rng), "noise")
        study.store(name, symmetric(rng, is_case), "twin")
    once = f"{QUICK} --robustness none --connectome func"
    assert "significantly better than the other model" in checked(study, f"{once} noise")[1]
    assert "not significantly better" in checked(study, f"{once} twin --confounds age")[1]
    saved = study.saved()
    against = saved.tables["comparisons"].query("second == 'confounds alone'")
    alone = saved.settings["Design"]["ConfoundsAlone"]["balanced_accuracy"]
    assert list(against["first"]) == ["func logistic", "twin logistic"]
    np.testing.assert_allclose(
        against["difference"], saved.tables["performance"]["balanced_accuracy"] - alone
    )


def test_checks_resume_and_do_not_depend_on_the_cores(tmp_path, monkeypatch):
    study = shifted(tmp_path, 0.3 * IS_CASE, age=older_cases(), site=np.repeat(list("ab"), 30))
    first = checked(study)[0]
    pd.testing.assert_frame_equal(checked(study, f"{QUICK} --nprocs 2 -w {tmp_path}/two")[0], first)
    monkeypatch.setattr(Rerun, "run", None)
    pd.testing.assert_frame_equal(checked(study)[0], first)


def test_a_study_at_the_least_size_says_what_it_cannot_check(tmp_path):
    study = SmallStudy.create(tmp_path, 10, mean_fd=np.linspace(0.1, 0.2, 10))
    table = checked(study)[0]
    assert table.at["without the fifth who moved most", "note"] == "too few participants are left"
    assert list(study.saved().tables["learning"]["n"]) == [10]


def test_combat_is_saved_with_the_model_and_applied(tmp_path):
    def at_two_sites(root, seed, first):
        sites, rng = np.repeat(["a", "b"], 30), np.random.default_rng(seed)
        study = people(root, 60, first, group=GROUPS, site=sites)
        for name, is_case, site in zip(study.ids, IS_CASE, sites, strict=True):
            matrix = symmetric(rng, 0.5 * is_case)
            study.store(name, matrix * (1 if site == "a" else 2.5), kind="weights")
        return study

    training, new = at_two_sites(tmp_path / "old", 0, 1), at_two_sites(tmp_path / "new", 1, 100)
    spreads = {}
    for how in ("regress", "combat"):
        assert training.run(f"{QUICK} --site site --harmonise {how} --analysis-name {how}") == 0
        folder = training.saved(how).folder
        assert new.run(f"--apply-model {folder} --target group --analysis-name {how}") == 0
        scores = new.saved(how).tables["predictions"]["score"].to_numpy()
        spreads[how] = scores[30:].std() / scores[:30].std()
    assert spreads["regress"] > 2 and spreads["combat"] < 1.4


@pytest.mark.parametrize(
    ("columns", "words"),
    [({}, "needs a column with one site"), ({"site": "a"}, "everyone is at one")],
)
def test_combat_without_sites_is_refused(tmp_path, capsys, columns, words):
    study = SmallStudy.create(tmp_path, **columns)
    assert study.run(f"{QUICK} --harmonise combat" + " --site site" * len(columns)) == 64
    assert words in capsys.readouterr().err


def test_a_model_on_colourings_is_fitted_again_for_adjustments_only(tmp_path):
    study = shifted(tmp_path, (age := older_cases()) / 20 - 2, age=age)
    options = "--colouring quantile --top-edges 1 --permutations 99"
    table, text = checked(study, f"{QUICK.replace('logistic edgewise', 'bmcp')} {options}")
    assert list(table.query("method == 'bmcp'").index) == ["main analysis", "adjusted for age"]
    assert "is lost when adjusted for age (BMCP:" in text


@pytest.mark.parametrize("schemes", ["site", "5 site", "loo"])
def test_checks_keep_to_what_the_cross_validation_allows(tmp_path, schemes):
    study = shifted(tmp_path, IS_CASE, site=np.repeat(["a", "b"], 30))
    methods = QUICK.replace("logistic edgewise", "svm")
    table = checked(study, f"{methods} --site site --cv {schemes} --permutations 19")[0]
    assert table.loc[["without site a"], "note"].notna().all() == (schemes == "site")
    assert ("adjusted for nothing" in table.index) == (schemes != "site")
    assert ("folds" in set(table["kind"])) == (schemes == "5 site")


def test_a_null_result_says_what_would_have_shown_without_its_adjustment(tmp_path):
    study = shifted(tmp_path, (age := older_cases()) / 20 - 2, age=age)
    text = checked(study, f"{QUICK} --confounds age")[1]
    assert (
        text.startswith("No evidence") and "A prediction shows only without the adjustment" in text
    )


def test_other_folds_alone_are_no_test_of_anything(tmp_path):
    text = checked(shifted(tmp_path, 0.6 * IS_CASE), QUICK.replace("logistic ", ""))[1]
    assert "Robustness: No check of confounds, participants or matrices applies." in text


def edges_of_sizes(root, sizes, **columns):
    """Each size is that of an edge from the first node, for everyone or for each person."""
    study, rng = people(root, 60, group=GROUPS, **columns), np.random.default_rng(0)
    for row, name in enumerate(study.ids):
        star = np.zeros((11, 11))
        star[0, 1 : 1 + len(sizes)] = [np.resize(each * IS_CASE, 60)[row] for each in sizes]
        study.store(name, symmetric(rng) + star + star.T, kind="weights")
    return study


def test_each_finding_has_the_checks_that_it_survives_and_the_verdict_counts_them(tmp_path):
    sites = np.repeat(list("abc"), 20)
    study = edges_of_sizes(tmp_path, [0.5, 0.4, 0.5 * (sites == "a")], site=sites)
    (tmp_path / "networks.csv").write_text(
        "name,network\n" + "".join(f"{name},{'xyzw'[min(k, 3)]}\n" for k, name in enumerate(NODES))
    )
    options = (
        f"{QUICK.replace('logistic ', '')} --permutations 199 --networks {tmp_path}/networks.csv"
    )
    text, tables = checked(study, options)[1], study.saved().tables
    found = tables["edges"].dropna(subset="checks_survived").set_index("node_b")
    assert dict(found["checks_survived"]) == {"n1": 3, "n2": 3, "n3": 2}
    assert (found["checks_run"] == 3).all() and (found["p_fwer"] <= 0.05).all()
    pairs = tables["networks"]
    assert (pairs["checks_survived"].notna() == (pairs["p_fwer"] <= 0.05)).all()
    assert "2 of 3 single edges (" in text and "2 of 3 pairs of networks (" in text
    assert "between n0 and n1" in text and "holds in" not in text


def test_no_model_runs_that_was_not_asked_for(tmp_path):
    study = shifted(tmp_path, 0.6 * IS_CASE, age=older_cases())
    for asked in ("edgewise", "svm"):
        table, text = checked(study, QUICK.replace("logistic edgewise", asked))
        assert set(table["method"]) == {asked} and "adjusted for age" in table.index
        assert set(study.saved().tables["learning"]["method"]) == {asked} - {"edgewise"}
        assert "logistic" not in text


def test_the_headline_says_if_its_own_model_was_not_checked(tmp_path):
    study = shifted(tmp_path, IS_CASE, site=np.repeat(list("ab"), 30))
    options = f"{QUICK.replace('logistic edgewise', 'bmcp')} --colouring quantile --top-edges 1"
    assert checked(study, options)[1].splitlines()[0].endswith("this model was not checked.")
    assert "not checked" not in checked(study)[1]


def test_a_covariate_that_many_lack_is_checked_and_the_headline_says_if_the_result_goes(tmp_path):
    motion = older_cases() / 100
    study = shifted(tmp_path, 5 * motion - 2, mean_fd=np.where(np.arange(60) < 12, np.nan, motion))
    table, text = checked(study)
    assert list(table.loc[["main analysis", "adjusted for mean_fd"], "n"]) == [60, 48]
    assert text.splitlines()[0].endswith("when adjusted for mean_fd.")


@pytest.mark.parametrize("fault", ["one check", "all checks"])
def test_a_check_that_fails_does_not_cost_the_main_result(tmp_path, monkeypatch, fault):
    evaluate = Rerun._evaluate

    def failing(rerun):
        return evaluate(rerun) if fault == "one check" and not rerun.design.is_adjusted else [][0]

    monkeypatch.setattr(Rerun, "_evaluate", failing)
    table, text = checked(shifted(tmp_path, 0.6 * IS_CASE, age=older_cases()))
    assert "better than chance" in text.splitlines()[0]
    if fault == "one check":
        assert list(table["note"].dropna().index) == ["adjusted for age"]
    else:
        assert table.empty and "was not checked" in text and "checks of robustness failed" in text
