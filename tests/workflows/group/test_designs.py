"""Each design through the command line: all its methods, tables, figures and saved models."""

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

from bids_conn import api
from bids_conn.cli.main import main
from bids_conn.models.description import SCORE, SEVERAL_GROUPS, TWO_SCANS
from bids_conn.models.registry import methods_for
from bids_conn.reports.group.findings import WordedFindings
from bids_conn.reports.group.methods_text import write_methods
from tests.workflows.group.design_studies import (
    DESIGNS,
    QUICK,
    found_edges,
    people,
    scored,
    three_groups,
    two_scans,
    verdict,
)
from tests.workflows.group.group_study import symmetric

KINDS = {"score": SCORE, "several": SEVERAL_GROUPS, "within": TWO_SCANS}
plain = pytest.mark.usefixtures("without_figures")


def further_columns(n, seed):
    rows = np.arange(n)
    noise = np.random.default_rng(100 + seed).normal(size=(3, n))
    columns = {"site": np.where(rows < n // 2, "x", "z"), "family": rows // 2 + 100 * seed}
    return columns | {"sleep": noise[0], "mood_pre": noise[1], "mood_post": noise[2]}


@pytest.fixture(scope="module", params=DESIGNS)
def finished(request, tmp_path_factory):
    """Every method that takes the design, with a confound, sites and families."""
    make, question, name = DESIGNS[request.param]
    study = make(tmp_path_factory.mktemp(request.param), 36, **further_columns(36, 0))
    methods = " ".join(methods_for(KINDS[request.param]))
    confound = "mood" if request.param == "within" else "sleep"
    blocks = f"--confounds {confound} --site site --family family"
    assert study.run(f"{question} {QUICK} --permutations 59 --method {methods} {blocks}") == 0
    return request.param, study, study.saved(name)


def test_the_planted_edge_is_found_with_its_direction(finished):
    design, _, saved = finished
    effect, higher = {
        "score": ("partial_r", "high"),
        "several": ("eta_squared", "b"),
        "within": ("cohens_d", "post"),
    }[design]
    (row,) = found_edges(saved).to_dict("records")
    assert (row["node_a"], row["node_b"], row["higher_in"]) == ("n0", "n1", higher)
    assert row[effect] > 0.7
    assert saved.tables["performance"]["p_fwer"].min() <= 0.05
    assert (saved.tables["performance"]["n"] == 36).all()


def test_performance_follows_from_the_predictions(finished):
    design, _, saved = finished
    for row in saved.tables["performance"].to_dict("records"):
        own = saved.tables["predictions"].query("method == @row['method']")
        true, predicted = own["true"], own["predicted"]
        if design == "score":
            r = np.corrcoef(true - own["baseline"], predicted - own["baseline"])[0, 1]
            assert (row["r"], row["mae"]) == pytest.approx((r, (true - predicted).abs().mean()))
        else:
            assert row["balanced_accuracy"] == pytest.approx(
                metrics.balanced_accuracy_score(true, predicted)
            )
        if design == "several":
            assert list(own.filter(like="score_").idxmax(axis=1).str[6:]) == list(predicted)
            counts = saved.tables["confusion"].query("method == @row['method']")["n"]
            assert list(counts) == list(
                metrics.confusion_matrix(true, predicted, labels=["control", "b", "c"]).flat
            )
        families = saved.tables["sample"]["family"].to_numpy()
        # The lasso's members draw their own folds.
        assert set(own["fold"].groupby(families).nunique()) == {0 if row["method"] == "elrc" else 1}


def test_the_report_speaks_in_the_design_s_terms(finished):
    design, _, saved = finished
    figure, headline, method = {
        "score": ("predicted", "predict y better than chance (best r = ", "Scores were permuted"),
        "several": ("confusion", "distinguish control, b and c better", "Welch's F"),
        "within": ("people", "tell each person's session post from", "robust paired t"),
    }[design]
    assert headline in verdict(saved).splitlines()[0]
    assert method in (saved.folder / "methods.md").read_text()
    figures = {path.stem for path in saved.folder.glob("figures/*.svg")}
    assert figures >= {figure, "distributions", "sites", "null"} and "roc" not in figures
    page = (saved.folder / "report.html").read_text()
    assert "two groups" not in page and "Sensitivity" not in page
    assert ('id="contrast-table"' in page) == (design == "several")


def test_saved_models_predict_new_people_and_name_no_one(finished, tmp_path):
    design, _, saved = finished
    make, question, name = DESIGNS[design]
    new = make(tmp_path, 24, seed=1, first=50, **further_columns(24, 1))
    assert new.run(f"--apply-model {saved.folder} {question} --permutations 39") == 0
    tested = new.saved(name).tables
    assert (tested["performance"]["p_value"] <= 0.05).mean() >= 0.5
    assert tested["predictions"]["fold"].isna().all()
    assert not any("sub-" in path.read_text() for path in saved.folder.glob("models/*.json"))
    alone = f"--apply-model {saved.folder / 'models'} --participant-label 50 --analysis-name one"
    assert new.run(alone) == 0
    one, among_all = new.saved("one").tables["predictions"], tested["predictions"]
    columns = among_all.select_dtypes("number").columns.difference(["true", "fold"])
    np.testing.assert_allclose(
        one[columns], among_all.query("participant_id == 'sub-50'")[columns], atol=1e-6
    )


@plain
@pytest.mark.parametrize("design", DESIGNS)
def test_repeats_and_sites_left_out_resume_to_the_same_tables(design, tmp_path, capsys):
    make, question, name = DESIGNS[design]
    study = make(tmp_path, 36, **further_columns(36, 0))
    options = f"{question} {QUICK} --repeats 2 --cv 3 site --where sleep>-1.5"
    assert study.run(f"{options} --permutations 10") == 0
    assert study.run(options) == 0 and "Reusing" in capsys.readouterr().out
    assert study.run(f"{options} --analysis-name fresh -w {tmp_path / 'other'}") == 0
    resumed, fresh = study.saved(f"{name}_where-sleep-over--1_5"), study.saved("fresh")
    for table in resumed.tables:
        pd.testing.assert_frame_equal(resumed.tables[table], fresh.tables[table])
    folds = fresh.tables["predictions"].groupby("cv")["fold"].nunique()
    assert folds.to_dict() == {"3": 0, "site": 2}
    assert "edgewise" in set(fresh.tables["edges"]["method"])
    text = " ".join(write_methods(WordedFindings(fresh)).paragraphs)
    assert "2 random draws of the folds" in text and "Only those with sleep > -1.5" in text


@plain
def test_pairs_of_groups_are_described_at_each_finding(tmp_path):
    study = three_groups(tmp_path)
    assert study.run("--target y --method edgewise --permutations 39") == 0
    pairs = study.saved("y").tables["contrasts"].query("node_a == 'n0' and node_b == 'n1'")
    means = (
        pd.Series(api.load_connectomes(tmp_path / "out").X[:, 0]).groupby(study.people["y"]).mean()
    )
    np.testing.assert_allclose(
        pairs["difference"], means[pairs["group_b"]].array - means[pairs["group_a"]].array
    )
    assert list(pairs["higher_in"]) == ["b", "c", "b"]


def test_too_many_contrasts_are_cut_to_the_strongest_findings(tmp_path, monkeypatch):
    monkeypatch.setattr("bids_conn.analysis.model_tables._MOST_ROWS", 3)
    monkeypatch.setattr("bids_conn.analysis.feature_effects.ALPHA", 1)
    monkeypatch.setattr("bids_conn.analysis.findings.ALPHA", 1)
    study = three_groups(tmp_path)
    assert study.run("--target y --method edgewise --permutations 19") == 0
    pairs = study.saved("y").tables["contrasts"]
    assert list(pairs["node_a"] + pairs["node_b"]) == 3 * ["n0n1"]
    assert "only the 1 strongest" in (tmp_path / "out/group/y/report.html").read_text()


@plain
def test_a_score_is_predicted_from_the_change_between_sessions(tmp_path):
    rng = np.random.default_rng(0)
    study = people(tmp_path, 30, y=rng.normal(size=30))
    for name, score in zip(study.ids, study.people["y"], strict=True):
        level = rng.normal()
        study.store(name, symmetric(rng, level), ses="a")
        study.store(name, symmetric(rng, level - 0.3 * score), ses="b")
    assert study.run("--target y --session-contrast a b --permutations 39") == 0
    saved = study.saved("y_contrast-a+b")
    assert found_edges(saved)["higher_in"].iloc[0] == "low"
    assert verdict(saved).startswith("Changes from session a to b predict y")


@plain
@pytest.mark.parametrize("features", ["fisherz", "tangent"])
def test_two_imported_tasks_show_each_person_s_own_values(tmp_path, features):
    rng, folder = np.random.default_rng(0), tmp_path / "in"
    folder.mkdir()
    for person in range(13):
        for task in ["rest", "memory"][: 1 if person == 12 else 2]:
            series = rng.normal(size=(80, 5))
            series[:, 1] += series[:, 0] * (1 + (task == "memory"))
            np.savetxt(folder / f"{person}_{task}.txt", series)
    places = [str(folder), str(tmp_path / "out")]
    assert (
        main([*places, "participant", "--timeseries", "{subject}_{task}.txt", "--nprocs", "1"]) == 0
    )
    options = f"--within task rest memory --method logistic edgewise --features {features} {QUICK}"
    assert main([*places, "group", "--nprocs", "1", *options.split()]) == 0
    saved = api.load_analysis(tmp_path / "out/group/task_within-rest+memory")
    assert saved.tables["excluded"].to_numpy().tolist() == [
        ["participant", "sub-12", "Has no func in task memory."]
    ]
    assert found_edges(saved)["higher_in"].iloc[0] == "memory"
    assert "head motion of each scan is not known" in verdict(saved).splitlines()[0]
    edge = saved.tables["edge_values"].query("node_a == 'n1' or node_a == node_a.iloc[0]").head(24)
    assert list(edge["group"]) == ["rest", "memory"] * 12
    if features == "fisherz":
        rest = api.load_connectomes(
            tmp_path / "out", task="rest", participants=edge["participant_id"]
        )
        np.testing.assert_allclose(edge["value"][::2], rest.X[:, 0])


@plain
@pytest.mark.parametrize("source", ["sidecars", "rows", "columns"])
def test_motion_that_differs_between_scans_is_adjusted_for(tmp_path, source):
    rng = np.random.default_rng(0)
    motion = rng.lognormal(-1, 0.6, (30, 1)) + rng.uniform(0, 0.2, (30, 2)) + [0, 0.08]
    # A figure for the whole person must not hide those of the scans.
    study = people(tmp_path, 30, mean_fd=motion.mean(axis=1))
    for name, own in zip(study.ids, motion, strict=True):
        for label, moved in zip(["pre", "post"], own, strict=True):
            known = {"MeanFramewiseDisplacement": moved} if source == "sidecars" else {}
            study.store(name, symmetric(rng, 3 * (moved - own.mean())), ses=label, **known)
    if source == "rows":
        rows = {"participant_id": np.repeat(study.ids, 2), "Session": ["ses-pre", "Post"] * 30}
        study.people = pd.DataFrame(rows | {"mean_fd": motion.ravel()})[::-1]
    elif source == "columns":
        study.people = study.people.assign(
            **{"mean_fd_pre": motion[:, 0], "POST mean_fd": motion[:, 1]}
        )
    study.save_table()
    options = "--within session pre post --method edgewise --permutations 199 --analysis-name"
    assert study.run(f"{options} default") == study.run(f"{options} naive --confounds none") == 0
    default, naive = study.saved("default"), study.saved("naive")
    np.testing.assert_allclose(default.tables["sample"]["mean_fd"], motion.ravel())
    assert default.settings["Design"]["Unasked"] == ["mean_fd"] and found_edges(default).empty
    assert len(found_edges(naive)) and "But mean_fd, not adjusted for" in verdict(naive)


@plain
def test_what_both_scans_share_costs_no_one_and_a_change_of_scanner_is_refused(tmp_path, capsys):
    study = two_scans(tmp_path, age=[np.nan, *range(19)], scanner_pre="old", scanner_post="new")
    options = "--within session pre post --method edgewise --permutations 19"
    assert study.run(options) == 65
    assert "scanner determines session: everyone's scanner changes" in capsys.readouterr().err
    assert study.run(f"{options} --confounds none age --analysis-name a") == 0
    assert "No one's two scans differ in age" in verdict(study.saved("a"))
    assert study.saved("a").tables["excluded"].empty


@plain
def test_a_result_that_one_wild_score_makes_says_so_first(tmp_path):
    study = scored(tmp_path, slope=0)
    study.people.loc[:1, "y"] = [1100, 1050]
    study.save_table()
    for seed, name in enumerate(study.ids[:2]):
        study.store(name, symmetric(np.random.default_rng(seed), 3))
    assert study.run("--target y --permutations 199 --cv loo") == 0
    text = verdict(study.saved("y"))
    assert text.startswith("The result rests on a few extreme values of y")
    assert "The y of 2 participants lies far from the rest" in text
    assert study.saved("y").settings["Design"]["Extremes"] == ["sub-01", "sub-02"]
