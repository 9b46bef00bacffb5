import json
from dataclasses import replace

import joblib
import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

from bids_conn import api
from bids_conn.analysis.feature_tables import reproducible_ranking
from bids_conn.cli.main import run_level
from bids_conn.cli.parser import parse_settings
from bids_conn.errors import UsageError
from bids_conn.io.store.results import columns_of, read_settings
from bids_conn.models.registry import METHODS
from tests.workflows.group.group_study import SmallStudy, dataset_of, symmetric
from tests.workflows.group.small_study import group_arguments, import_study

QUICK = "--target group --method edgewise --permutations 19"


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    site = np.arange(24) // 12
    study = SmallStudy.create(tmp_path_factory.mktemp("study"), site=site, age=np.arange(24) % 5)
    methods = "elrc forest logistic edgewise nbs --ensemble-size 2 --trees 50"
    assert study.run(f"--target group --site site --permutations 39 --method {methods}") == 0
    return study.saved()


def test_the_folder_holds_the_expected_files(finished):
    names = {path.name for path in finished.folder.iterdir()}
    others = {"settings.json", "report.html", "figures", "models", "methods.md", "references.bib"}
    others |= {"verdict.txt", "top_edges.tsv", "findings.json"}
    assert names == others | {f"{name}.tsv" for name in columns_of({"Design": {}})}
    models = {path.name for path in (finished.folder / "models").iterdir()}
    methods = ("elrc", "forest", "logistic")
    assert models == {f"func_toy_{name}.{end}" for name in methods for end in ("json", "npz")}


def test_performance_and_its_p_follow_from_the_other_tables(finished):
    tables = finished.tables
    assert list(tables["performance"]["method"]) == ["elrc", "forest", "logistic"]
    for row in tables["performance"].itertuples():
        rows = tables["predictions"].query("method == @row.method")
        assert len(rows) == row.n == 24
        assert ((rows["score"] > 0) == (rows["predicted"] == "case")).all()
        accuracy = metrics.balanced_accuracy_score(rows["true"], rows["predicted"])
        assert row.balanced_accuracy == pytest.approx(accuracy)
        assert row.auc == pytest.approx(
            metrics.roc_auc_score(rows["true"] == "case", rows["score"])
        )
        null = tables["null"].query("method == @row.method")["balanced_accuracy"]
        assert row.p_value == pytest.approx((1 + np.sum(null >= accuracy - 1e-9)) / 40)
        assert row.p_value <= row.p_fwer
        assert row.ci_low < row.balanced_accuracy <= row.ci_high
        assert list(tables["sites"].query("method == @row.method")["n"]) == [12, 12]


def test_edges_are_complete_and_best_first(finished):
    for _, edges in finished.tables["edges"].groupby("method"):
        assert len(edges) == 55
        assert edges["score"].is_monotonic_decreasing
        best = edges.iloc[0]
        assert (best.node_a, best.node_b, best.higher_in) == ("n0", "n1", "case")
        assert best.cohens_d > 2
    (agreed,) = finished.tables["agreement"].itertuples()
    assert (agreed.node_b, agreed.n_methods) == ("n1", len(agreed.methods.split()))
    assert {"forest", "edgewise"} <= set(agreed.methods.split())


def test_settings_record_the_design_and_every_input(finished):
    settings = finished.settings
    assert (settings["FormatVersion"], settings["Settings"]["permutations"]) == (3, 39)
    assert (settings["Design"]["Groups"], settings["Design"]["Site"]) == (
        ["control", "case"],
        "site",
    )
    assert len(settings["Inputs"]) == 1 + 2 * 24
    assert settings["Software"]["numpy"] == np.__version__
    assert list(finished.tables["balance"]["adjusted"]) == ["asked", "no"]


def test_other_settings_move_the_earlier_analysis_aside_and_the_same_do_not(tmp_path):
    study, group = SmallStudy.create(tmp_path), tmp_path / "out" / "group"
    assert study.run(QUICK) == 0
    (group / "group" / "notes.txt").write_text("mine")
    assert study.run(QUICK) == 0
    assert [path.name for path in group.iterdir()] == ["group"]
    assert study.run(f"{QUICK} --seed 1") == 0
    (aside,) = group.glob("group_until-*")
    assert (aside / "notes.txt").read_text() == "mine"
    assert json.loads((aside / "settings.json").read_text())["Settings"]["seed"] == 0


def test_redrawing_needs_nothing_but_the_analysis(tmp_path):
    study = SmallStudy.create(tmp_path)
    assert study.run(QUICK) == 0
    report = study.saved().folder / "report.html"
    page = report.read_text()
    report.unlink()
    study.remove("*relmat*")
    assert study.run("--target group --report-only") == 0
    assert report.read_text() == page


def test_redrawing_names_the_options_that_it_cannot_apply(tmp_path, capsys):
    study = SmallStudy.create(tmp_path)
    assert study.run(QUICK) == 0
    for same in (QUICK, "--target group --nprocs 1 --mem 900"):
        assert study.run(f"{same} --report-only") == 0
    assert "as it was run" not in capsys.readouterr().err
    (tmp_path / "networks.tsv").write_text("name\tnetwork\n")
    changed = f"--networks {tmp_path / 'networks.tsv'} --seed 3 --trees 9"
    assert study.run(f"{QUICK} {changed} --report-only") == 0
    assert "without the new --networks, --seed and --trees." in capsys.readouterr().err


def test_a_dry_run_lists_the_plan_and_writes_nothing(tmp_path, capsys):
    study = SmallStudy.create(tmp_path)
    study.remove("sub-01_*")
    before = set(tmp_path.rglob("*"))
    assert study.run("--target group --dry-run") == 0
    printed = capsys.readouterr().out
    assert all(text in printed for text in ("elrc, forest, logistic", "Expected time", "sub-01"))
    assert set(tmp_path.rglob("*")) == before


def test_labels_stay_text_in_tables_and_folder_names(tmp_path):
    study = SmallStudy.create(tmp_path, **{"../a b": ["=1+1", "@x"] * 12})
    options = ["--target", "../a b", "--method", "logistic", "--permutations", "0"]
    assert study.run(options) == 0
    saved = study.saved("___a_b")
    assert set(pd.read_csv(saved.folder / "predictions.tsv", sep="\t")["true"]) == {"'=1+1", "'@x"}
    assert set(saved.tables["predictions"]["true"]) == {"=1+1", "@x"}
    assert saved.tables["performance"]["p_value"].isna().all()


def test_bmcp_reports_its_own_statistics_and_network(tmp_path):
    study, rng = SmallStudy.create(tmp_path, shift=0.6), np.random.default_rng(1)
    for name in study.ids:
        counts = np.triu(rng.poisson(30, (11, 11)), 1).astype(float)
        study.store(name, counts + counts.T, "dwi", "counts")
    options = "--connectome func+dwi --method bmcp naive-bayes --top-edges 3 --colouring quantile"
    assert study.run(f"--target group --permutations 19 {options}") == 0
    saved = study.saved()
    best = saved.tables["edges"].iloc[0]
    assert (best.node_b, best.modality, best.selected_share, best.p_fwer) == ("n1", "func", 1, 0.05)
    assert best.fisher_p < 1e-3
    assert list(saved.tables["performance"]["cv"]) == ["10", "10"]
    assert (saved.tables["performance"]["binomial_p"] < 0.01).all()
    rows = len(saved.tables["signatures"].drop_duplicates(["node_a", "node_b"]))
    assert len(saved.tables["signatures"]) == rows * 2 * 24
    assert "n0" in (saved.folder / "models" / "func+dwi_toy_bmcp.bif").read_text()


def test_the_reproducible_ranking_averages_over_schemes_then_views():
    def ranked(view, cv, nodes):
        scores = {"node_b": list(nodes), "score": [7.0, 6, 5, 4, 3, 2, 1]}
        same = {"method": "infs-svm", "atlas": "aparc", "node_a": "x", "cohens_d": 1, "p_fwer": 1}
        return pd.DataFrame({"connectome": view, "cv": cv, **same, **scores})

    orders = [("lh-a", "5", "abcdefg"), ("lh-a", "10", "abcdefg"), ("lh-b", "5", "gbfacde")]
    edges = pd.concat([ranked(*each) for each in [*orders, ("lh-b", "10", "gbfacde")]])
    ranking = reproducible_ranking(edges, "cohens_d").drop_duplicates("rank")
    weights = dict(zip(ranking["node_b"], ranking["weight"], strict=True))
    assert weights == {"b": 6, "a": 5.5, "c": 4, "g": 3.5, "f": 2.5}


@pytest.mark.parametrize(
    ("options", "code", "message"),
    [
        ("", 64, "--target"),
        ("--target gruop", 64, "Did you mean 'group'"),
        ("--target same", 65, "only one value"),
        ("--target three --groups a", 64, "two or more groups"),
        ("--target three --groups a d", 64, "Available: a, b, c"),
        ("--target rare", 65, "at least 5"),
        ("--target group --connectome dwi", 18, "Available: func"),
        ("--target group --participants-file none.tsv", 66, "none.tsv does not exist"),
        ("--target group --id-column three", 65, "Name the column of ids with --id-column"),
        ("--target group --cv 99", 65, "from 2 to 24"),
        ("--target group --features tangent", 64, "--timeseries"),
        ("--target group --session-contrast a b", 18, "is of the session 'a'"),
        ("--target group --report-only", 66, "no finished analysis"),
    ],
)
def test_bad_input_gets_its_code_and_a_remedy(tmp_path, capsys, options, code, message):
    columns = {"same": "x", "three": list("abc") * 8, "rare": np.arange(24) < 3}
    assert SmallStudy.create(tmp_path, **columns).run(options) == code
    assert message in capsys.readouterr().err
    assert not (tmp_path / "out" / "group").exists()


def test_missing_inputs_say_what_to_do(tmp_path, capsys):
    study = SmallStudy.create(tmp_path)
    (tmp_path / "in" / "participants.tsv").unlink()
    assert study.run("--target group") == 66
    assert "--participants-file" in capsys.readouterr().err
    study.remove("*relmat*")
    assert study.run("--target group") == 66
    assert "Run the participant level first" in capsys.readouterr().err


def test_constant_edges_and_no_effect_are_no_finding(tmp_path):
    study, rng = SmallStudy.create(tmp_path), np.random.default_rng(2)
    for name in study.ids:
        matrix = symmetric(rng)
        matrix[0, 1] = matrix[1, 0] = 1
        study.store(name, matrix)
    assert study.run(QUICK) == 0
    last = study.saved().tables["edges"].iloc[-1]
    assert (last.node_b, last.score, last.cohens_d, last.p_fwer) == ("n1", 0, 0, 1)
    assert pd.isna(last.higher_in)


def test_a_method_that_cannot_take_the_target_is_refused_by_name(tmp_path, monkeypatch):
    monkeypatch.setitem(METHODS, "forest", replace(METHODS["forest"], targets=("a score",)))
    arguments = [*group_arguments(import_study(tmp_path), "a"), "--method", "forest"]
    with pytest.raises(
        UsageError, match=r"forest cannot analyse two groups\. Choose from: elrc, bmcp"
    ):
        run_level(arguments)


def test_saving_changes_nothing_in_the_results(tmp_path):
    dataset = dataset_of(parse_settings(group_arguments(import_study(tmp_path), "a")))
    options = {"method": ["bmcp", "logistic"], "colouring": "quantile", "permutations": 3}
    results = api.analyse(dataset, target="group", nprocs=1, **options)
    before = joblib.hash([results.settings, *(each.to_csv() for each in results.tables.values())])
    for name in "ab":
        results.save(tmp_path / "out" / "group" / name)
    after = joblib.hash([results.settings, *(each.to_csv() for each in results.tables.values())])
    assert before == after
    first, second = (read_settings(tmp_path / "out" / "group" / name) for name in "ab")
    tables = [name for name in first["Files"] if name.endswith(".tsv")]
    assert tables and all(first["Files"][name] == second["Files"][name] for name in tables)
