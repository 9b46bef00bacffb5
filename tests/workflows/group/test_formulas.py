"""``--model`` through the command line: who is analysed, what is found, and what is refused."""

import numpy as np
import pandas as pd
import pytest

from bids_conn import api
from bids_conn.analysis.study import loading
from bids_conn.reports.group.page import report_of
from tests.workflows.group.design_studies import found_edges, two_scans
from tests.workflows.group.formula_studies import on_disk, stored_trial, trial
from tests.workflows.group.group_study import SmallStudy, symmetric

pytestmark = pytest.mark.usefixtures("without_figures")


def analysed(study, model, *options, name="it"):
    asked = ["--model", model] if model else []
    assert study.run([*asked, "--permutations", "99", "--analysis-name", name, *options]) == 0
    return study.saved(name)


def said(saved):
    return " ".join(report_of(saved).verdict.text().split())


def found(saved, method="edgewise"):
    edges = found_edges(saved, method)
    return list(edges["term"] + " " + edges["node_a"] + " " + edges["node_b"])


def terms(saved):
    return list(dict.fromkeys(column["term"] for column in saved.settings["Design"]["Columns"]))[1:]


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    return stored_trial(tmp_path_factory.mktemp("trial"), 40)


def test_a_trial_keeps_its_dropouts_and_says_which_way_the_arms_differ(study):
    assert study.run(["--model", "arm*session + age", "--permutations", "99"]) == 0
    saved, rows = study.saved("arm-x-session+age"), study.people
    assert found(saved) == ["arm:session n0 n1"]
    assert len(saved.tables["sample"]) == len(rows) and saved.tables["excluded"].empty
    assert (rows["participant_id"].value_counts() == 1).any()
    assert saved.tables["performance"].empty
    lost = 20 - rows.query("session == 'v3'")["arm"].value_counts()
    assert f"{lost['sham']} of 20 in sham and {lost['active']} of 20 in active" in said(saved)
    assert "it is more positive in active" in said(saved)
    contrasts = saved.tables["contrasts"].set_index("effect")
    assert contrasts.loc["v3 − v1", "p_fwer"] <= 0.05
    assert contrasts.loc["v3 − v1", "ci_low"] < 0.5 < contrasts.loc["v3 − v1", "ci_high"]


def test_a_random_intercept_the_order_of_rows_and_letter_case_change_nothing(study, tmp_path):
    plain = analysed(study, "arm*session").tables["edges"]
    table = tmp_path / "shuffled.csv"
    study.people.sample(frac=1, random_state=0).to_csv(table, sep=";", index=False)
    other = analysed(study, "ARM * Session + (1|participant)", "--participants-file", str(table))
    pd.testing.assert_frame_equal(other.tables["edges"], plain)


def test_python_gives_the_command_s_tables(study):
    saved = analysed(study, "arm*month")
    dataset = api.Dataset.from_output(study.root / "out", study.people)
    results = api.analyse(dataset, model="arm*month", permutations=99, robustness="none")
    for name in ("edges", "simple_effects", "marginal_means", "design", "sample"):
        pd.testing.assert_frame_equal(results.tables[name], saved.tables[name], rtol=1e-5)
    edge = results.edges.iloc[0]
    assert edge["estimate_low"] < 0.25 / 6 < edge["estimate_high"] and edge["higher_in"] == "active"


def test_several_terms_share_one_correction(study):
    alone = analysed(study, "arm*session + age", "--test", "age").tables["edges"]
    saved = analysed(study, "arm*session + age", "--test", "session:arm", "age", "session")
    assert sorted(found(saved)) == ["arm:session n0 n1", "session n0 n1"]
    both = alone.merge(saved.tables["edges"], on=["term", "node_a", "node_b"])
    np.testing.assert_allclose(both["statistic_x"], both["statistic_y"])
    assert (both["p_fwer_y"] >= both["p_fwer_x"]).all()
    assert both["p_fwer_y"].min() > both["p_fwer_x"].min()
    assert "Nothing is significant for age" in said(saved)


def test_components_networks_and_checks_follow(tmp_path):
    table, values = trial(40, dropout=0.1)
    values[:, [1, 2, 10, 11, 19]] += values[:, [0]]  # all edges among the first four nodes
    study, networks = on_disk(tmp_path, table, values), tmp_path / "networks.csv"
    names = {"name": [f"n{k}" for k in range(11)], "network": [*"aaaabbbbccc"]}
    pd.DataFrame(names).to_csv(networks, index=False)
    options = f"--method edgewise nbs --networks {networks} --robustness auto"
    saved = analysed(study, "arm*session", *options.split())
    assert found(saved, "nbs") and set(found(saved, "nbs")) >= set(found(saved))
    pairs = saved.tables["networks"].query("p_fwer <= 0.05")
    assert list(pairs["network_a"] + pairs["network_b"]) == ["aa", "aa"]
    assert (found_edges(saved)["q_fdr"] <= 0.05).all()


def test_a_check_finds_the_covariate_whose_own_change_makes_the_interaction(tmp_path):
    table, values = trial(60, effect=0)
    is_active = table["arm"] == "active"
    table["age"] += 25 * is_active
    values[:, 0] += (table["age"] - 50) / 12 * table["session"].str[1].astype(int)
    saved = analysed(on_disk(tmp_path, table, values), "arm*session", "--robustness", "auto")
    assert found(saved) == ["arm:session n0 n1"]
    assert saved.tables["robustness"].query("column == 'age'")["kept"].tolist() == [0]
    assert "age" in report_of(saved).verdict.headline


def test_a_null_result_states_its_power(tmp_path):
    saved = analysed(stored_trial(tmp_path, effect=0), "arm*month")
    assert "No evidence that the slope with month differs between active and sham" in said(saved)
    assert "80%" in said(saved)


def test_site_and_motion_are_added_with_their_own_slopes(tmp_path):
    table, values = trial(60, visits=1)
    table = table.assign(site=np.arange(60) // 20, mean_fd=np.linspace(0.05, 0.3, 60) ** 2 % 0.02)
    study = on_disk(tmp_path, table, values)
    expected = "arm age arm:age site mean_fd age² age:mean_fd age:site"
    assert sorted(terms(analysed(study, "arm*age"))) == sorted(expected.split())
    assert terms(analysed(study, "arm:age", "--confounds", "none"))[-1] == "age²"
    assert "cannot be read without the terms within it" in said(study.saved("it"))


def test_one_column_between_people_is_tested_as_a_target_is(tmp_path):
    study = SmallStudy.create(tmp_path, 40, 0.1, age=np.arange(40) * 7 % 23)
    model = analysed(study, "group + age").tables["edges"]
    options = "--target group --confounds age --method edgewise"
    target = analysed(study, None, *options.split()).tables["edges"]
    both = model.merge(target, on=["node_a", "node_b"])
    for column in ("statistic", "p_fwer", "q_fdr"):
        np.testing.assert_allclose(both[f"{column}_x"], both[f"{column}_y"])


def test_two_complete_scans_are_tested_as_within_does(tmp_path):
    study = two_scans(tmp_path, shift=0.1)
    model = analysed(study, "session").tables["edges"]
    options = "--within session pre post --method edgewise"
    both = model.merge(
        analysed(study, None, *options.split()).tables["edges"], on=["node_a", "node_b"]
    )
    for column in ("statistic", "p_fwer"):
        np.testing.assert_allclose(both[f"{column}_x"], both[f"{column}_y"])
    assert (both["higher_in_x"] == both["higher_in_y"]).all()


def test_within_takes_more_than_two_scans_in_the_given_order_and_needs_no_table(tmp_path):
    study = stored_trial(tmp_path, visits=4)
    (tmp_path / "in" / "participants.tsv").unlink()
    saved = analysed(study, None, "--within", "session", "v4", "v1", "v2")
    assert found(saved) == ["session n0 n1"] and found_edges(saved)["higher_in"].iloc[0] == "v4"
    assert saved.settings["Design"]["Visits"] == ["v4", "v1", "v2"]
    assert len(saved.tables["sample"]) == (study.people["session"] != "v3").sum()


def test_sessions_and_tasks_cross(tmp_path):
    table, values = trial(20, visits=4, effect=0)
    number = table["session"].str[1].astype(int) - 1
    table = table.assign(
        session=np.take(["pre", "post"], number // 2), task=np.take([*"ab"], number % 2)
    )
    values[:, 0] += 4 * (number == 3)
    saved = analysed(on_disk(tmp_path, table, values), "session*task")
    assert found(saved) == ["session:task n0 n1"] and len(saved.tables["sample"]) == 80
    assert found_edges(saved)["estimate"].iloc[0] == pytest.approx(0.4, abs=0.1)


def test_a_wide_table_gives_each_visit_its_own_value(study, tmp_path):
    wide = study.people.pivot(index=["participant_id", "arm"], columns="session", values="month")
    wide.add_prefix("month_").to_csv(tmp_path / "wide.csv")
    other = analysed(study, "arm*month", "--participants-file", str(tmp_path / "wide.csv"))
    pd.testing.assert_frame_equal(
        other.tables["edges"], analysed(study, "arm*month").tables["edges"]
    )


def test_a_scan_that_fails_a_rule_costs_its_owner_no_other(tmp_path):
    table, values = trial(30)
    table["mean_fd"] = np.r_[
        0.1, 0.9, 0.1, 0.9, 0.9, 0.9, np.linspace(0.05, 0.2, 84)[::-1] ** 2 % 0.01
    ]
    table.loc[8, "month"] = np.nan
    saved = analysed(on_disk(tmp_path, table, values), "arm*month", "--max-mean-fd", "0.5")
    left_out = saved.tables["excluded"].query("kind != 'run'").drop_duplicates("id")
    assert dict(zip(left_out["id"], left_out["kind"], strict=True)) == {
        "sub-00_ses-v2": "scan",
        "sub-01": "participant",
        "sub-02_ses-v3": "scan",
    }
    assert len(saved.tables["sample"]) == 85


def test_a_session_contrast_takes_a_model_of_each_person_s_change(study):
    saved = analysed(study, "arm + change(month)", "--session-contrast", "v1", "v3")
    assert found(saved) == ["arm n0 n1"]
    assert len(saved.tables["sample"]) == (study.people["session"] == "v3").sum()


def test_a_run_resumes_and_another_formula_reuses_nothing(tmp_path, capsys):
    study = stored_trial(tmp_path)
    first = analysed(study, "arm*session", name="first").tables["edges"]
    assert "Reusing" not in capsys.readouterr().out
    again = analysed(study, "arm*session", "--nprocs", "2", name="again").tables["edges"]
    assert "Reusing" in capsys.readouterr().out
    pd.testing.assert_frame_equal(first, again)
    for options in (["arm*session + age"], ["arm*session", "--test", "session"]):
        analysed(study, *options)
        assert "Reusing" not in capsys.readouterr().out


def curved_by_sex(root, size, seed=0):
    """Two groups, in whom age has a curved effect of some size on the first edge of men."""
    rng = np.random.default_rng(seed)
    columns = {"age": rng.uniform(20, 60, 60).round(1), "sex": rng.choice([*"FM"], 60)}
    study = SmallStudy.create(root, 60, first=1 + 100 * seed, **columns)
    for row in study.people.itertuples():
        curve = size * (row.sex == "M") * (row.age / 20 - 2) ** 2
        study.store(row.participant_id, symmetric(rng, 0.3 * (row.group == "case") + curve))
    return study


def test_covariates_take_terms_as_a_model_does(tmp_path):
    study = curved_by_sex(tmp_path, 1)
    options = "--target group --method edgewise --covariates poly(age,2)*sex"
    target = analysed(study, None, *options.split()).tables["edges"]
    model = analysed(study, "group + poly(age,2)*sex", "--test", "group").tables["edges"]
    both = model.merge(target, on=["node_a", "node_b"])
    np.testing.assert_allclose(both["statistic_x"], both["statistic_y"])


def test_a_saved_model_removes_those_terms_from_a_new_study(tmp_path):
    scores = []
    for size in (0, 1):
        old, new = (curved_by_sex(tmp_path / f"{size}{seed}", size, seed) for seed in (0, 1))
        options = "--target group --method logistic --covariates poly(age,2)*sex"
        folder = analysed(old, None, *options.split()).folder
        applied = analysed(new, None, "--target", "group", "--apply-model", str(folder))
        scores.append(applied.tables["predictions"]["score"])
    assert scores[0].std() > 0
    np.testing.assert_allclose(*scores, atol=1e-5)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("arm*sesion", "sesion"),
        ("arm*agee", "Did you mean 'age'"),
        ("arm+eval(age)", "eval() is not allowed"),
        ("arm*session --test arm:age", "the model has no term 'arm:age'"),
        ("arm*stage", "arm:stage has an empty cell: no one has arm = sham and stage = late"),
        ("arm+age+months_old", "months_old is collinear with age"),
        ("arm+treated", "treated is collinear with arm"),
        ("rare*session", "Too few clusters to test rare:session: 2 participants with rare = yes"),
        ("age+arm --family clan", "Too few clusters to test age: 4 families"),
        ("arm*session+(1|stage)", "(1|stage) names neither the participants nor their families"),
        ("log(arm)", "log(arm) needs numbers"),
        ("arm*task", "no row is of one task"),
        ("arm*session --where arm=sham", "arm is sham in all"),
        ("arm*session --target arm", "it takes no --target"),
        ("arm*session --cv 3", "it has no folds"),
        ("arm*session --method logistic", "logistic"),
        ("arm*session --session-label v1 v7", "v7"),
    ],
)
def test_what_cannot_be_tested_is_refused_by_name_before_any_matrix_is_read(
    options, cause, study, tmp_path, capsys, monkeypatch
):
    rows, number = study.people, study.people["participant_id"].str[4:].astype(int)
    rows.assign(
        stage=np.where((rows["arm"] == "active") & (number > 19), "late", "early"),
        months_old=12 * rows["age"],
        treated=np.where(rows["arm"] == "active", "yes", "no"),
        rare=np.where(number < 3, "yes", "no"),
        clan=number % 4,
    ).to_csv(tmp_path / "more.csv", index=False)
    monkeypatch.setattr(loading, "_read", lambda *_: pytest.fail("matrices were read"))
    code = study.run(f"--participants-file {tmp_path / 'more.csv'} --model {options}")
    assert cause in " ".join(capsys.readouterr().err.split())
    assert code == (18 if "v7" in options else 64)
