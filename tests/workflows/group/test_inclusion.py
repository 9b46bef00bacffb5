import re

import numpy as np
import pytest

from bids_conn.analysis.plan import plan_analyses
from bids_conn.errors import DataError, NothingSelectedError, UsageError
from bids_conn.runtime import limits
from bids_conn.settings import MethodSettings
from tests.workflows.group.group_study import NODES, SmallStudy, reasons, symmetric

pytestmark = pytest.mark.usefixtures("without_figures")

UPPER = np.triu_indices(len(NODES), 1)


@pytest.fixture
def study(tmp_path):
    return SmallStudy.create(tmp_path)


@pytest.fixture
def rng():
    return np.random.default_rng(1)


def without(matrix, *nodes):
    matrix[list(nodes)] = matrix[:, list(nodes)] = np.nan
    return matrix


def row(loaded, participant, connectome=0, **options):
    values = loaded.connectomes[connectome].features(**options).values
    return values[loaded.roster.index(participant)]


def test_a_node_that_many_lack_goes_and_then_whoever_lacks_another(study, rng):
    for name in study.ids[:2]:
        study.store(name, without(symmetric(rng), 3))
    kept = without(symmetric(rng), 3)
    study.store("sub-03", kept)
    study.store("sub-04", without(symmetric(rng), 5))
    loaded = study.load()
    assert reasons(loaded) == {
        "n3": "Missing from func in 3 of 24 participants.",
        "sub-04": "func has no value for n5.",
    }
    assert np.allclose(row(loaded, "sub-03"), np.arctanh(kept[UPPER][~np.isnan(kept[UPPER])]))


def test_exclusion_that_falls_on_one_group_is_noted(study, rng):
    for node, name in enumerate(study.ids[1:14:2]):
        study.store(name, without(symmetric(rng), node))
    assert "0 of 12 control and 7 of 12 case" in study.load().ledger.notes[0]


def test_runs_pool_in_fisher_z_by_retained_volumes_and_a_bad_one_is_dropped(study, rng):
    study.remove("sub-01_*")
    one, two = symmetric(rng), symmetric(rng)
    study.store("sub-01", one, run="1", RetainedVolumes=300, MeanFramewiseDisplacement=0.1)
    study.store("sub-01", two, run="2", RetainedVolumes=100, MeanFramewiseDisplacement=0.5)
    study.store("sub-01", without(symmetric(rng), 2), run="3", RetainedVolumes=100)
    loaded = study.load()
    expected = 0.75 * np.arctanh(one[UPPER]) + 0.25 * np.arctanh(two[UPPER])
    assert np.allclose(row(loaded, "sub-01"), expected)
    assert loaded.measures.motion[0]["sub-01"] == pytest.approx(0.2)
    assert [(kind, "run-3" in name) for kind, name, _ in loaded.ledger.rows] == [("run", True)]


def test_nodes_in_another_order_are_matched_by_name(study, rng):
    matrix = symmetric(rng)
    study.store("sub-05", matrix[::-1, ::-1], nodes=NODES[::-1])
    assert np.allclose(row(study.load(), "sub-05"), np.arctanh(matrix[UPPER]))


def test_matrices_of_different_sizes_are_refused(study, rng):
    study.store("sub-01", symmetric(rng, nodes=NODES[:9]), nodes=NODES[:9])
    with pytest.raises(DataError, match=r"most have 11 nodes, but .*sub-01.* has 9"):
        study.load()


@pytest.mark.parametrize(
    ("key", "option"), [("task", "--task-label"), ("ses", "--session-label"), ("space", "--space")]
)
def test_unlike_scans_need_a_choice(study, rng, key, option):
    study.remove("*relmat*")
    for name in study.ids:
        study.store(name, symmetric(rng), **{key: "a"})
        study.store(name, last := symmetric(rng), **{key: "b"})
    with pytest.raises(UsageError, match=f"a, b. Choose one with {option}"):
        study.load()
    with pytest.raises(NothingSelectedError, match="Available: a, b"):
        study.load(f"{option} c")
    assert np.allclose(row(study.load(f"{option} b"), "sub-24"), np.arctanh(last[UPPER]))


def test_denoising_strategies_and_settings_never_mix(study, rng):
    study.remove("*relmat*")
    for name in study.ids:
        for strategy in ("global", "simple"):
            study.store(name, symmetric(rng), desc=strategy, Denoise=strategy)
    with pytest.raises(UsageError, match="--denoise"):
        study.load()
    study.store("sub-02", symmetric(rng), desc="simple", Denoise="simple", DenoiseSettings={"A": 1})
    assert len(study.load("--denoise global").roster) == 24
    with pytest.raises(DataError, match=r"not all made alike.*sub-02"):
        study.load("--denoise simple")


def test_a_session_contrast_is_each_persons_change(study, rng):
    study.remove("*relmat*")
    for name in study.ids:
        study.store(name, before := symmetric(rng), ses="pre")
        if name != "sub-01":
            study.store(name, after := symmetric(rng), ses="post")
    loaded = study.load("--session-contrast pre post")
    assert np.allclose(row(loaded, "sub-24"), np.arctanh(after[UPPER]) - np.arctanh(before[UPPER]))
    assert reasons(loaded) == {"sub-01": "Has no func in session post."}


def test_several_atlases_need_a_choice_unless_one_is_the_default(study, rng):
    for name in study.ids:
        study.store(name, symmetric(rng), atlas="other")
    with pytest.raises(UsageError, match="--atlas"):
        study.load()
    assert [each.atlas for each in study.load("--atlas toy OTHER").connectomes] == ["toy", "other"]
    for name in study.ids:
        study.store(name, symmetric(rng), atlas="AAL116")
    assert [each.atlas for each in study.load().connectomes] == ["AAL116"]


def test_func_and_dwi_are_joined_by_default_and_zero_counts_are_absent(study, rng):
    for name in study.ids:
        counts = np.round(np.abs(symmetric(rng)) * 100) + 1
        counts[0, 1] = counts[1, 0] = 0
        study.store(name, counts[::-1, ::-1], "dwi", "counts", nodes=NODES[::-1])
    loaded = study.load()
    assert [each.name for each in loaded.connectomes] == ["dwi", "func", "func+dwi"]
    asked = MethodSettings()
    planned = plan_analyses(asked, loaded.connectomes[2:], loaded.design, by_name=False)
    assert [each.method for each in planned] == ["bmcp", "logistic", "edgewise"]
    shares = counts[UPPER] / counts[UPPER].sum()
    assert np.allclose(row(loaded, "sub-24", 2)[55:], np.log1p(1e6 * shares))
    coloured = row(loaded, "sub-24", 2, with_gaps=True)[55:]
    assert np.isnan(coloured[0])
    assert np.allclose(coloured[1:], np.log(shares[1:]))


def test_a_join_of_different_nodes_is_refused(study, rng):
    for name in study.ids:
        study.store(name, symmetric(rng), "dwi", "weights", nodes=[*NODES[1:], "other"])
    with pytest.raises(DataError, match="cannot be joined, since their nodes differ: n0, other"):
        study.load("--connectome func+dwi")


def test_a_connectome_that_few_have_does_not_shrink_the_others(study, rng):
    for name in study.ids[:4]:
        study.store(name, symmetric(rng), "FA", "weights")
    loaded = study.load()
    assert (len(loaded.roster), len(loaded.connectomes)) == (24, 1)
    assert "only 4 of 24" in loaded.ledger.notes[0]


def test_edges_of_keeps_the_edges_that_touch_a_node(study):
    edges = study.load("--edges-of N2 n7").connectomes[0].edges
    assert len(edges) == 19
    assert edges[["node_a", "node_b"]].isin(["n2", "n7"]).any(axis=1).all()
    with pytest.raises(UsageError, match="Did you mean 'n10'"):
        study.load("--edges-of n100")


def test_duplicate_scans_are_not_analysed_twice(study, rng):
    same_group, across, alike = symmetric(rng), symmetric(rng), symmetric(rng)
    copies = {"sub-01": same_group, "sub-03": same_group, "sub-05": across, "sub-06": across}
    for name, matrix in {**copies, "sub-07": alike, "sub-08": alike * 1.05}.items():
        study.store(name, matrix)
    loaded = study.load()
    assert set(reasons(loaded)) == {"sub-03", "sub-05", "sub-06"}
    assert "sub-07 and sub-08" in loaded.ledger.notes[0]


def test_max_mean_fd_uses_the_runs_measure_or_else_the_tables(tmp_path, rng):
    study = SmallStudy.create(tmp_path, mean_fd=[0.1, 0.9, np.nan] + [0.1] * 21)
    study.store("sub-01", symmetric(rng), MeanFramewiseDisplacement=0.6)
    assert reasons(study.load("--max-mean-fd 0.5")) == {
        "sub-01": "Mean framewise displacement is above 0.5 mm.",
        "sub-02": "Mean framewise displacement is above 0.5 mm.",
        "sub-03": "Head motion is unknown.",
    }


def test_everyone_who_is_not_analysed_has_a_reason(study, rng):
    study.store("sub-99", symmetric(rng))
    study.remove("sub-01_*")
    study.people.loc[1, "group"], study.people.loc[2, "group"] = np.nan, "sibling"
    study.save_table()
    assert reasons(study.load("--groups control case")) == {
        "sub-01": "The participant level has made no connectome.",
        "sub-02": "No value for group.",
        "sub-03": "group is sibling, which is not one of the two groups.",
        "sub-99": "Not listed in participants.tsv.",
    }


def test_sizes_past_the_limits_are_refused_before_reading(study, monkeypatch, capsys):
    assert study.run("--target group --mem 100") == 65
    assert re.search(r"needs about .* MB of memory, and 100 MB", capsys.readouterr().err)
    monkeypatch.setattr(limits, "MAX_PARTICIPANTS", 20)
    with pytest.raises(DataError, match="the limit is 20"):
        study.load()
