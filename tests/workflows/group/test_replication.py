"""``--replicate`` through the command line."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from bids_conn import api
from tests.workflows.group.design_studies import scored, three_groups, two_scans
from tests.workflows.group.formula_studies import stored_trial
from tests.workflows.group.group_study import NODES, SmallStudy, symmetric
from tests.workflows.group.measure_studies import modular, name_networks, said
from tests.workflows.group.score_studies import battery

pytestmark = pytest.mark.usefixtures("without_figures")


def first_of(study, options="--target group"):
    assert study.run(f"--method edgewise --permutations 99 --analysis-name first {options}") == 0
    return study.root / "out" / "group" / "first"


def replicated(study, first, options=""):
    assert study.run(f"--replicate {first} --permutations 199 --analysis-name it {options}") == 0
    return study.saved("it")


def level(saved, name="edges"):
    return saved.tables["replication"].set_index("level").loc[name]


@pytest.fixture
def first(tmp_path):
    return first_of(SmallStudy.create(tmp_path / "a", shift=0.3))


def test_an_effect_of_half_the_size_replicates_and_its_figures_are_the_plain_ones(first, tmp_path):
    new = SmallStudy.create(tmp_path / "b", n=40, shift=0.15, seed=1)
    saved = replicated(new, first)
    edge = api.load_connectomes(new.root / "out").X[:, 0]
    case, control = edge[1::2], edge[::2]
    d = (case.mean() - control.mean()) / np.mean([case.std(ddof=1), control.std(ddof=1)])
    before = pd.read_csv(first / "edges.tsv", sep="\t")["cohens_d"][0]
    (row,) = saved.tables["replicated"].query("level == 'edges'").to_dict("records")
    assert [row["first_effect"], row["effect"]] == pytest.approx([before, d], 1e-4)
    assert list(level(saved)[:5]) == pytest.approx([1, 1, 1, d / before, 1 / 200], 1e-4)
    assert list(saved.tables["replication"]["level"]) == ["edges", "networks", "regions"]
    assert f"1 edge keeps {d / before:.0%}" in said(saved)
    # Both studies number their people from 1, and are other people.
    assert len(saved.tables["sample"]) == 40


def test_the_test_is_one_sided(first, tmp_path):
    new = SmallStudy.create(tmp_path / "b", n=40, shift=0.04, seed=1)
    edge = api.load_connectomes(new.root / "out").X[:, 0]
    expected = stats.ttest_ind(edge[1::2], edge[::2], alternative="greater").pvalue
    p = level(replicated(new, first, "--permutations 4999"))["p_value"]
    assert 0.02 < expected < 0.4 and p == pytest.approx(expected, abs=0.02)


def test_an_opposite_effect_fails_and_the_power_is_stated(first, tmp_path):
    saved = replicated(SmallStudy.create(tmp_path / "b", shift=-0.3, seed=1), first)
    assert level(saved)["p_value"] > 0.99 and level(saved)["size_kept"] < 0
    assert said(saved).startswith("No evidence that the first study's findings replicate")
    assert "over 99% power for effects of the first study's size" in said(saved)


def test_nodes_and_groups_are_matched_by_name_and_meaning(first, tmp_path):
    plain = replicated(SmallStudy.create(tmp_path / "b", seed=1), first)
    new, rng = SmallStudy.create(tmp_path / "c"), np.random.default_rng(1)
    for name, group in zip(new.ids, new.people["group"], strict=True):
        new.store(name, symmetric(rng, 0.4 * (group == "case"))[::-1, ::-1], nodes=NODES[::-1])
    new.people["dx"] = new.people.pop("group").map({"case": 1, "control": 2})
    new.save_table()
    sidecar = {"dx": {"Levels": {"1": "case", "2": "control"}}}
    (new.root / "in/participants.json").write_text(json.dumps(sidecar))
    assert level(replicated(new, first, "--target dx"))["size_kept"] == pytest.approx(
        level(plain)["size_kept"]
    )


def test_people_of_the_first_study_do_not_count_under_any_id(first, tmp_path):
    new, rng = SmallStudy.create(tmp_path / "b", seed=1, first=50), np.random.default_rng(0)
    for k, name in enumerate(new.ids[:4]):
        new.store(name, symmetric(rng, 0.3 * (k % 2)))
    saved = replicated(new, first)
    assert list(saved.tables["excluded"]["id"]) == new.ids[:4]
    assert len(saved.tables["sample"]) == 20 and "Another 4 were left out" in said(saved)


def test_the_first_study_cannot_replicate_itself(tmp_path, capsys):
    study = SmallStudy.create(tmp_path)
    assert study.run(f"--replicate {first_of(study)}") == 18
    assert "A replication needs other people" in capsys.readouterr().err


def test_the_findings_alone_can_be_passed_on_and_name_no_one(tmp_path):
    study = SmallStudy.create(tmp_path / "a", age=np.arange(24) * 1.37 + 20)
    first = first_of(study, "--target group --confounds age --where participant_id!=sub-03")
    text = (first / "findings.json").read_text()
    assert "sub-" not in text and str(tmp_path) not in text and "21.37" not in text
    (tmp_path / "sent").mkdir()
    shutil.copy(first / "findings.json", tmp_path / "sent")
    new = SmallStudy.create(tmp_path / "b", seed=1, age=np.arange(24) % 5)
    whole, alone = replicated(new, first), replicated(new, tmp_path / "sent")
    pd.testing.assert_frame_equal(whole.tables["replication"], alone.tables["replication"])
    assert alone.settings["Design"]["Confounds"] == ["age"]
    assert "overlap with the first study's participants was not checked" in said(alone)
    assert "not checked" not in said(whole)


def test_models_are_applied_as_apply_model_does(tmp_path):
    first = first_of(SmallStudy.create(tmp_path / "a"), "--target group --method logistic edgewise")
    new = SmallStudy.create(tmp_path / "b", seed=1)
    saved = replicated(new, first)
    assert new.run(f"--apply-model {first} --target group --analysis-name applied") == 0
    pd.testing.assert_frame_equal(
        saved.tables["predictions"], new.saved("applied").tables["predictions"]
    )
    assert "prediction" in list(saved.tables["overall"]["family"]) and "Models: " in said(saved)


def test_networks_and_regions_replicate(tmp_path):
    def study(name, shift):
        return modular(tmp_path / name, region=0.12, shift=shift, seed=ord(name))

    first = first_of(study("a", 0.05), f"--target group --networks {name_networks(tmp_path)}")
    saved = replicated(study("b", 0.04), first)
    assert level(saved, "networks")["same_sign"] == level(saved, "networks")["findings"] == 10
    assert level(saved, "regions")["p_value"] == 1 / 200
    assert list(saved.tables["replicated"]["node"].dropna()) == ["n3"]


@pytest.mark.parametrize(
    ("make", "options"),
    [
        (scored, "--target y"),
        (three_groups, "--target y"),
        (two_scans, "--within session pre post"),
        (stored_trial, "--model arm*session"),
        (stored_trial, "--model arm*month"),
        (battery, "--target NEO_* memory"),
    ],
)
def test_every_design_replicates_without_being_named_again(tmp_path, make, options):
    first = first_of(make(tmp_path / "a"), options)
    saved = replicated(make(tmp_path / "b", seed=1), first)
    assert level(saved)["p_value"] == 1 / 200 and level(saved)["size_kept"] > 0.5
    assert said(saved).startswith("The first study's findings replicate")


def test_another_pattern_among_three_groups_is_no_replication(tmp_path):
    first = first_of(three_groups(tmp_path / "a"), "--target y")
    new = three_groups(tmp_path / "b", seed=1)
    new.people["y"] = new.people["y"].replace({"b": "control", "control": "b"})
    new.save_table()
    assert level(replicated(new, first))["p_value"] > 0.99


def test_two_scores_replicate_under_one_correction(tmp_path):
    def study(name, seed):
        made = battery(tmp_path / name, seed=seed)
        made.people["speed"] = -made.people["memory"]
        made.save_table()
        return made

    first = first_of(study("a", 0), "--target NEO_A memory speed --method ridge edgewise")
    saved = replicated(study("b", 1), first)
    rows = saved.tables["replicated"].query("level == 'edges'").set_index("term")
    assert rows["effect"]["memory"] == pytest.approx(-rows["effect"]["speed"])
    assert level(saved)["significant"] == 2
    assert set(saved.tables["performance"]["target"]) == {"memory", "speed"}


def test_what_cannot_be_replicated_is_refused(first, tmp_path, capsys):
    def refused(study, options):
        return study.run(options), capsys.readouterr().err

    new = SmallStudy.create(tmp_path / "b", seed=1)
    nothing = first_of(SmallStudy.create(tmp_path / "null", shift=0))
    for options, code, message in [
        (f"--replicate {tmp_path}", 66, "has no findings.json"),
        (f"--replicate {nothing}", 18, "nothing to replicate"),
        (f"--replicate {first} --groups case control", 64, "positive class is case"),
        (f"--replicate {first} --model group", 64, "Give no --model"),
        (f"--replicate {first} --measures graph", 64, "Leave out"),
        (f"--replicate {replicated(new, first).folder}", 64, "has none of its own"),
    ]:
        status, printed = refused(new, options)
        assert (status, message in printed) == (code, True), printed
    other, rng = SmallStudy.create(tmp_path / "c"), np.random.default_rng(1)
    for name in other.ids:
        other.store(name, symmetric(rng), nodes=[f"m{k}" for k in range(11)])
    status, printed = refused(other, f"--replicate {first}")
    assert status == 65 and "other nodes than the first study" in printed


def test_a_replication_takes_no_analysis_s_place(first, tmp_path):
    new = SmallStudy.create(tmp_path / "b", seed=1)
    assert new.run("--target group --method edgewise --permutations 19") == 0
    assert new.run(f"--replicate {first} --target group") == 0
    assert "Replication" in new.saved("group_replication").settings
    assert "Replication" not in new.saved("group").settings
