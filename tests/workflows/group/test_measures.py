"""Regions, measures and narrowed hypotheses through the command line."""

import bct
import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.spatial.distance import squareform

from bids_conn.analysis import measuring
from tests.workflows.group.design_studies import people, scored, three_groups, two_scans
from tests.workflows.group.formula_studies import stored_trial
from tests.workflows.group.group_study import NODES, SmallStudy
from tests.workflows.group.measure_studies import analysed, modular, name_networks, said

pytestmark = pytest.mark.usefixtures("without_figures")
GROUPS = "--target group"


def significant(table):
    return table[table["p_fwer"] <= 0.05]


def test_a_region_is_found_named_and_checked(tmp_path):
    study = modular(tmp_path, region=0.035, age=np.arange(60) % 7 + np.arange(60) % 2 * 3.5)
    saved = analysed(study, f"{GROUPS} --robustness auto")
    (row,) = significant(saved.tables["regions"]).to_dict("records")
    assert (row["node"], row["term"], row["checks_run"]) == ("n3", "group", 1)
    assert "The edges of 1 region differ between the groups more than those of the rest" in said(
        saved
    )
    assert "regions" in list(saved.tables["overall"]["family"]) and "n3" in said(saved)


def test_both_tests_of_components_run_together_and_are_checked(tmp_path):
    study = modular(tmp_path, region=0.08, age=np.arange(60) % 7 + np.arange(60) % 2 * 3.5)
    saved = analysed(study, f"{GROUPS} --method nbs tfnbs --robustness auto")
    found = significant(saved.tables["edges"]).query("method != 'edgewise'")
    assert set(found["method"]) == {"nbs", "tfnbs"} and found["checks_run"].eq(1).all()
    assert saved.tables["robustness"]["component_edges"].eq(len(found)).all()
    assert " NBS finds 2 components" in said(saved) and "TFNBS finds 2 components" in said(saved)


def test_each_scan_s_values_are_bctpy_s_and_are_kept_for_the_next_analysis(tmp_path, monkeypatch):
    study = modular(tmp_path, n=12)
    options = f"{GROUPS} --density 0.25 --networks {name_networks(tmp_path)} --measures"
    values = analysed(study, f"{options} graph").tables["measure_values"]
    path = next((tmp_path / "out/sub-03").rglob("*relmat.tsv"))
    weights = bct.threshold_proportional(pd.read_csv(path, sep="\t", index_col=0).to_numpy(), 0.25)
    own = values.query("participant_id == 'sub-03' and measure == 'clustering'")["value"]
    peer = bct.clustering_coef_wu(weights)
    np.testing.assert_allclose(own, [peer.mean(), *peer], 1e-6)
    monkeypatch.setattr(measuring, "measure_scan", lambda *_: pytest.fail("measured again"))
    again = analysed(study, f"{options} clustering --seed 1").tables["measure_values"]
    assert list(again["value"]) == list(values.query("measure == 'clustering'")["value"])


def test_other_weights_are_divided_by_the_study_s_largest(tmp_path):
    study, rng = people(tmp_path, 12, group=[*"ab"] * 6), np.random.default_rng(0)
    stack = np.array([squareform(rng.uniform(1, 50 + k, 55)) for k in range(12)])
    for name, matrix in zip(study.ids, stack, strict=True):
        study.store(name, matrix, "dwi", "weights")
    values = analysed(study, f"{GROUPS} --measures strength --density 1").tables["measure_values"]
    np.testing.assert_allclose(
        values.dropna(subset="node")["value"], stack.sum(2).ravel() / stack.max(), 1e-6
    )


def test_a_change_in_topology_is_claimed(tmp_path):
    options = f"{GROUPS} --measures graph --networks {name_networks(tmp_path)}"
    saved = analysed(modular(tmp_path, rewired=0.3), options)
    whole = significant(saved.tables["measures"]).loc[lambda rows: rows["node"].isna()]
    higher = dict(zip(whole["measure"], whole["higher_in"], strict=True))
    assert higher.items() >= {"modularity": "control", "participation": "case"}.items()
    assert "graph measures (overall p" in said(saved) and "may explain" not in said(saved)
    curves = saved.tables["measure_curves"].query("measure == 'modularity' and set == 'case'")
    values = saved.tables["measure_values"].query("measure == 'modularity'")["value"]
    assert len(curves) == 11 and curves["mean"].mean() == pytest.approx(values[1::2].mean())


@pytest.mark.parametrize("change", [{"scale": 0.7}, {"shift": 0.1}])
def test_a_difference_in_mean_connectivity_is_not(tmp_path, change):
    saved = analysed(modular(tmp_path, **change), f"{GROUPS} --measures efficiency strength")
    measures = saved.tables["measures"]
    assert significant(measures).empty and measures["p_plain"].min() <= 0.05
    assert "Mean connectivity over all edges differs" in said(saved)


def test_where_both_differ_the_headline_counts_no_graph_measure(tmp_path):
    saved = analysed(modular(tmp_path, rewired=0.3, scale=0.9), f"{GROUPS} --measures modularity")
    assert len(significant(saved.tables["measures"])) == 1
    assert "measure" not in said(saved).partition("Accuracy:")[0]
    assert "no evidence of a change in topology" in said(saved)


def test_graphs_that_fall_apart_or_lack_edges_are_counted(tmp_path):
    study = people(tmp_path, 12, group=[*"ab"] * 6)
    for k, name in enumerate(study.ids):
        edges = np.random.default_rng(k).uniform(1, 2, 55) * (np.arange(55) < (10 if k < 4 else 55))
        study.store(name, squareform(edges), "dwi", "weights")
    saved = analysed(study, f"{GROUPS} --measures efficiency --density 0.5 0.1")
    first, last = saved.tables["densities"].iloc[[0, -1]].to_dict("records")
    assert (first["disconnected"], first["too_sparse"], last["too_sparse"]) == (12, 0, 4)
    assert "12 of 12 scans are disconnected at a density of 0.1" in said(saved)
    assert "4 scans have too few positive edges for a density of 0.5" in said(saved)


@pytest.mark.parametrize(
    ("make", "question", "rows"),
    [
        (scored, "--target y", 40),
        (three_groups, "--target y", 42),
        (two_scans, "--within session pre post", 40),
        (two_scans, "--model session", 40),
        (
            lambda root: two_scans(root, g=[*"ab"] * 10),
            "--target g --session-contrast pre post",
            40,
        ),
        (lambda root: stored_trial(root, dropout=0), "--model arm*session --test arm session", 90),
    ],
)
def test_every_design_tests_regions_and_measures(make, question, rows, tmp_path):
    saved = analysed(make(tmp_path), f"{question} --measures strength modularity --robustness auto")
    terms = saved.tables["measures"]["term"].nunique()
    assert (len(saved.tables["regions"]), len(saved.tables["measures"])) == (11 * terms, 13 * terms)
    assert list(saved.tables["overall"]["family"]) == ["edges", "regions", "measures", "overall"]
    values = saved.tables["measure_values"].query("measure == 'modularity'")
    assert len(values.drop_duplicates(["participant_id", "session"])) == len(values) == rows
    assert "checks of robustness failed" not in said(saved)


def test_two_scans_get_the_paired_t_and_a_contrast_welch_s_t_of_the_changes(tmp_path):
    study = two_scans(tmp_path, g=[*"ab"] * 10)
    paired = analysed(study, "--within session pre post --measures modularity").tables
    wide = paired["measure_values"].pivot(index="participant_id", columns="session", values="value")
    change = (wide["post"] - wide["pre"]).to_numpy()
    assert paired["measures"]["statistic"][0] == pytest.approx(
        stats.ttest_1samp(change, 0)[0], 1e-4
    )
    saved = analysed(study, "--session-contrast pre post --target g --measures modularity")
    peer = stats.ttest_ind(change[1::2], change[::2], equal_var=False)[0]
    assert saved.tables["measures"]["statistic"][0] == pytest.approx(peer, 1e-4)


def test_a_morphological_study_tests_its_regional_values(tmp_path):
    study, rng = people(tmp_path, 30, group=["control", "case"] * 15), np.random.default_rng(0)
    values = rng.normal(2.5, 0.1, (30, 11)) + np.outer(np.arange(30) % 2, np.arange(11) == 4) / 4
    for name, own in zip(study.ids, values, strict=True):
        stated = {"RegionalValues": dict(zip(NODES, own, strict=True))}
        study.store(name, np.abs(own - own[:, None]), "lh-thickness", "morphology", **stated)
    (row,) = significant(
        analysed(study, f"{GROUPS} --measures graph").tables["measures"]
    ).itertuples()
    peer = stats.ttest_ind(values[1::2, 4], values[::2, 4], equal_var=False).statistic
    assert (row.measure, row.node, row.statistic) == ("thickness", "n4", pytest.approx(peer))


def test_the_user_s_own_measures_are_tested_and_a_gap_is_listed(tmp_path):
    study, rng = SmallStudy.create(tmp_path, 30, 0), np.random.default_rng(0)
    own = pd.DataFrame(
        {
            "Subject": range(1, 31),
            "sigma": rng.normal(size=30),
            "hubs": np.arange(30) % 2 * 3 + rng.normal(size=30),
        }
    )
    own.loc[0, "sigma"] = np.nan
    own[:-1].sample(frac=1, random_state=0).to_csv(
        tmp_path / "own.csv", sep=";", decimal=",", index=False
    )
    saved = analysed(study, f"{GROUPS} --measures-file {tmp_path / 'own.csv'}")
    (row,) = significant(saved.tables["measures"]).itertuples()
    peer = stats.ttest_ind(own["hubs"][1:-1:2], own["hubs"][2::2], equal_var=False).statistic
    assert (row.connectome, row.measure, row.statistic) == ("own", "hubs", pytest.approx(peer))
    assert sorted(saved.tables["excluded"]["id"]) == ["sub-01", "sub-30"]
    assert "1 measure (overall p" in said(saved) and "hubs (higher in case" in said(saved)


@pytest.mark.parametrize("is_wide", [False, True])
@pytest.mark.parametrize(
    "question",
    [
        "--within session pre post",
        "--model session*g --test session",
        "--session-contrast pre post --target g",
    ],
)
def test_the_user_s_measures_of_each_scan(question, is_wide, tmp_path):
    study, rng = two_scans(tmp_path, g=[*"ab"] * 10), np.random.default_rng(0)
    wide = pd.DataFrame(rng.normal(size=(20, 2)), study.people["participant_id"], ["pre", "post"])
    wide["post"] += 3 * (1 + np.arange(20) % 2)
    long = wide.rename_axis(columns="session").stack().rename("alff")
    (wide.add_prefix("alff_") if is_wide else long).to_csv(tmp_path / "own.csv")
    saved = analysed(study, f"{question} --measures-file {tmp_path / 'own.csv'}")
    is_change = "contrast" in question
    assert list(significant(saved.tables["measures"])["measure"]) == [
        "change(alff)" if is_change else "alff"
    ]
    expected = wide["post"] - wide["pre"] if is_change else long
    np.testing.assert_allclose(
        sorted(saved.tables["measure_values"]["value"]), sorted(expected), 1e-6
    )


def test_listed_edges_narrow_the_correction_and_a_saved_model(tmp_path):
    study, path = SmallStudy.create(tmp_path / "a", 40, 0.075), tmp_path / "edges.csv"
    path.write_text("My hypothesis\n\nNode B;Node A;why\nN0;n1;x\nn1;n0;again\nn5;n2;y\n")
    every = analysed(study, GROUPS).tables["edges"].query("node_a == 'n0' and node_b == 'n1'")
    saved = analysed(study, f"{GROUPS} --edges {path} --method edgewise logistic")
    edges = saved.tables["edges"].query("method == 'edgewise'")
    assert list(edges["node_a"] + edges["node_b"]) == ["n0n1", "n2n5"]
    assert edges["statistic"].iloc[0] == pytest.approx(every["statistic"].iloc[0])
    assert edges["p_fwer"].iloc[0] < every["p_fwer"].iloc[0] and saved.tables["regions"].empty
    assert "Only the edges listed in edges.csv" in said(saved)
    new = SmallStudy.create(tmp_path / "b", 10, seed=1, first=100)
    assert new.run(f"--apply-model {saved.folder}") == 0


def test_edges_within_networks_leave_the_graph_measures_whole(tmp_path):
    study, options = modular(tmp_path, n=20), f"{GROUPS} --networks {name_networks(tmp_path)}"
    saved = analysed(study, f"{options} --edges-within A b --measures strength")
    assert len(saved.tables["edges"]) == 66 and len(saved.tables["regions"]) == 12
    assert set(saved.tables["networks"]["network_b"]) == {"a", "b"}
    assert saved.tables["measures"]["node"].nunique() == 24


@pytest.mark.parametrize(
    ("options", "content", "code", "cause"),
    [
        ("--edges FILE", "node_a,node_b\nn0,n99", 64, "there is no node 'n99'"),
        ("--edges FILE", "node_a,node_b\nn0,N0", 65, "two different nodes"),
        ("--edges FILE", "n0,n1\nn2,n3", 65, "under the headers 'node_a' and 'node_b'"),
        ("--edges FILE", "node_a,node_b\nn0,", 65, "does not fit its header"),
        ("--edges FILE --edges-of n7", "node_a,node_b\nn0,n1", 65, "No edge meets --edges-of and"),
        ("--edges-within default", "", 64, "there is no network 'default'"),
        ("--measures participation", "", 64, "func has no networks"),
        ("--measures regional", "", 64, "needs a morphological connectome"),
        ("--measures graph --density 0.1 0.2 0.3", "", 64, "--density takes one share"),
        ("--measures graph --density 0", "", 64, "--density takes one share"),
        ("--density 0.2", "", 64, "Give --measures too"),
        (
            "--measures-file FILE",
            "participant_id,x\nsub-01,high\nsub-02,low",
            65,
            "x must hold numbers",
        ),
        ("--measures-file FILE", "participant_id,x\nsub-01,1\nsub-01,2", 65, "sub-01"),
    ],
)
def test_bad_input_is_refused_with_its_cause(options, content, code, cause, tmp_path, capsys):
    (path := tmp_path / "given.csv").write_text(content + "\n")
    study = SmallStudy.create(tmp_path, 12)
    assert study.run(f"{GROUPS} {options.replace('FILE', str(path))}") == code
    assert cause in " ".join(capsys.readouterr().err.split())
