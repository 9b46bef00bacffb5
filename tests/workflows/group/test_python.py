"""The whole analysis from Python, on arrays and a DataFrame."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from bids_conn import api
from bids_conn.errors import DataError, UsageError
from bids_conn.reports.group.page import report_of
from tests.workflows.group.group_study import NODES, SmallStudy, symmetric

pytestmark = pytest.mark.usefixtures("without_figures")
QUICK = {"permutations": 39, "nprocs": 1, "robustness": "none"}


def study(n=30, shift=0.4, seed=0):
    rng, groups = np.random.default_rng(seed), np.resize(["control", "case"], n)
    matrices = np.array([symmetric(rng, shift * (group == "case")) for group in groups])
    return matrices, pd.DataFrame({"group": groups, "age": rng.uniform(20, 60, n).round(1)})


def analysed(matrices, table, nodes=NODES, **options):
    dataset = api.Dataset.from_arrays({"func": matrices}, table, nodes=nodes)
    return api.analyse(dataset, **QUICK | {"method": "edgewise"} | options)


def test_arrays_give_the_command_line_s_tables_and_verdict_and_no_file(tmp_path, monkeypatch):
    age = np.random.default_rng(0).uniform(20, 60, 24).round(1)
    files = SmallStudy.create(tmp_path / "files", age=age, site=np.arange(24) // 12)
    options = "--target group --confounds age --method logistic edgewise --robustness auto"
    assert files.run(f"{options} --permutations 39") == 0
    stored = api.Dataset.from_output(files.root / "out", files.people)
    matrices, saved = [each.read()[1] for each in stored.matrices], files.saved()
    in_memory = api.Dataset.from_arrays(
        {"func": matrices}, files.people, kinds={"func": "correlation"}, nodes=NODES
    )
    (tmp_path / "empty").mkdir()
    monkeypatch.chdir(tmp_path / "empty")
    asked = {"target": "group", "confounds": ["age"], "method": ["logistic", "edgewise"]}
    for dataset in (stored, in_memory):
        results = api.analyse(dataset, **asked, **QUICK | {"robustness": "auto"})
        assert results.tables.keys() == saved.tables.keys()
        for name in (name for name in saved.tables if len(saved.tables[name]) and name != "roles"):
            own, other = (
                each.tables[name].drop(columns=["atlas", "obstacle"], errors="ignore")
                for each in (results, saved)
            )
            pd.testing.assert_frame_equal(own, other, check_dtype=False, atol=1e-6, obj=name)
        assert str(results.verdict) == str(report_of(saved).verdict)
    assert not any((tmp_path / "empty").iterdir())


def test_saved_results_open_with_their_models_and_harm_no_other_folder(tmp_path):
    matrices, table = study()
    results = analysed(matrices, table, target="group", method=["logistic", "edgewise"])
    (tmp_path / "analysis").mkdir()
    results.save(tmp_path / "analysis")
    saved = api.load_analysis(tmp_path / "analysis")
    pd.testing.assert_frame_equal(saved.tables["edges"], results.edges, check_dtype=False)
    assert list(api.load_models(tmp_path / "analysis")) == [("func", "imported", "logistic")]
    others, unseen = study(seed=1)
    applying = {"target": "group", "method": None, "apply_model": tmp_path / "analysis"}
    assert analysed(others, unseen, **applying).performance["n"][0] == 30
    # Under other numbers, the training set is still recognised by its matrices.
    both = np.concatenate([others, matrices])[::-1], pd.concat([unseen, table])[::-1]
    assert analysed(*both, **applying).predictions["true"].count() == 30
    (tmp_path / "settings.json").write_text("{}")  # another program's
    with pytest.raises(UsageError, match="other things than an analysis"):
        results.save(tmp_path)
    analysed(others, unseen, target="group").save(tmp_path / "analysis")
    assert len(list(tmp_path.glob("analysis_until-*"))) == 1


def test_a_notebook_shows_the_verdict_and_a_figure_and_users_text_stays_text():
    matrices, table = study()
    results = analysed(matrices, table.replace("case", "<b>case"), target="group")
    page = results._repr_html_()
    assert "data:image/svg" in page and "&lt;b&gt;case" in page and "<b>case" not in page
    assert repr(results) == str(results.verdict) and "networks" in dir(results)
    with pytest.raises(AttributeError, match="edges"):
        _ = results.edgs


def node_strength(connectome):
    """A toy kind of feature: the sum of each region's edges."""
    touches = (connectome.pairs[:, :, None] == np.arange(len(connectome.nodes))).any(axis=1)
    regions = pd.DataFrame({"region": connectome.nodes["name"]})
    return api.Features(connectome.scans().values @ touches, columns=regions)


def test_a_new_kind_of_feature_is_tested_corrected_and_in_the_results(tmp_path):
    # Each edge of one region differs too little to be found alone.
    rng, nodes, groups = np.random.default_rng(0), 60, np.resize(["control", "case"], 40)
    matrices = np.triu(rng.normal(size=(40, nodes, nodes)), 1)
    matrices[groups == "case", 0, 1:] += 0.25
    dataset = api.Dataset.from_arrays({"func": matrices}, pd.DataFrame({"group": groups}))
    options = QUICK | {"target": "group", "method": "edgewise", "permutations": 199}
    results = api.analyse(dataset.with_features("strengths", node_strength), **options)
    table, strengths = results.strengths.set_index("region"), (matrices + matrices.mT).sum(axis=1)
    welch = stats.ttest_ind(strengths[1::2], strengths[::2], equal_var=False).statistic
    np.testing.assert_allclose(table["statistic"][[str(k + 1) for k in range(nodes)]], welch)
    assert list(table.index[table["p_fwer"] <= 0.05]) == ["1"] and table["higher_in"]["1"] == "case"
    assert (table["p_uncorrected"] <= 0.05).sum() > 1 and table["effect_low"]["1"] > 0
    p = results.overall.set_index("family")["p_value"]
    assert list(p.index) == ["edges", "regions", "strengths", "overall"] and p["edges"] > 0.05
    assert p["strengths"] == table["p_fwer"].min() <= p["overall"] <= 0.05
    assert results.verdict.tone == "found" and "strength" in results.verdict.headline
    results.save(tmp_path / "analysis")
    saved = api.load_analysis(tmp_path / "analysis").tables["strengths"]
    pd.testing.assert_frame_equal(saved, results.strengths)
    with pytest.raises(UsageError, match="cannot name a new table"):
        dataset.with_features("edges", node_strength)


@pytest.mark.parametrize("index", [[], ["subject"], ["subject", "session"]])
def test_scans_of_one_person_are_paired_by_their_ids_in_any_order(index):
    matrices, _ = study(24)
    table = pd.DataFrame({"subject": np.arange(24) // 2 + 1, "session": ["pre", "post"] * 12})
    order = np.random.default_rng(0).permutation(24)
    shuffled = table.iloc[order].set_index(index) if index else table.iloc[order]
    results = analysed(matrices[order], shuffled, within=["session", "pre", "post"])
    first = results.edges.iloc[0]
    assert (first["node_a"], first["node_b"], first["higher_in"]) == ("n0", "n1", "post")
    paired = stats.ttest_rel(matrices[1::2, 0, 1], matrices[::2, 0, 1])
    assert first["statistic"] == pytest.approx(paired.statistic)


def test_repeated_scans_never_count_as_further_people():
    matrices, table = study(24)
    table = table.iloc[np.arange(24) % 12].assign(participant_id=np.arange(24) % 12)
    assert len(analysed(matrices, table, target="group").sample) == 12
    with pytest.raises(UsageError, match="must not be mixed"):
        analysed(matrices, table.assign(session=np.arange(24) // 12), target="group")
    with pytest.raises(DataError, match="Add participant_id"):
        analysed(matrices, pd.DataFrame({"session": np.arange(24) // 12}), target="group")


def test_a_table_s_types_and_gaps_mean_what_they_do_in_pandas():
    matrices, table = study(40)
    table["group"] = np.where(np.arange(40) == 5, np.nan, np.arange(40) % 2)
    table["hand"] = pd.Categorical(np.arange(40) // 2 % 3)
    matrices[7] = np.nan
    results = analysed(matrices, table, target="group", confounds="hand")
    assert results.settings["Design"]["Groups"] == ["0", "1"]
    assert results.balance.set_index("column")["kind"]["hand"] == "categories"
    assert list(results.excluded["id"]) == ["sub-06", "sub-08"]
    assert results.settings["Design"]["Excluded"] == {"missing_target": 1, "no_connectome": 1}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda m, t: (m[1:], t), r"shape \(29, 11, 11\)"),
        (lambda m, t: (m[:, 0], t), "a matrix for each row"),
        (lambda m, t: (m + np.tri(11), t), "sub-01_func is neither symmetric nor triangular"),
        (lambda m, t: (m[:, 1:, 1:], t), "a name to each of the 10 rows"),
        (lambda m, t: (m, t.assign(subject=[None, *range(29)])), "have no id"),
    ],
)
def test_bad_arrays_are_refused_by_name(change, message):
    with pytest.raises(DataError, match=message):
        analysed(*change(*study()), target="group")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"confound": "age"}, "no option 'confound'.*confounds"),
        ({"method": "edgewize"}, "method: 'edgewize' is not known.*edgewise"),
        ({"permutations": -1}, "permutations: '-1' is not a whole number"),
        ({"site": ["group", "age"]}, "site takes 1 value"),
        ({"trust_node_order": "no"}, "True or False"),
        ({"target": "grup"}, "the table.*group"),
    ],
)
def test_bad_options_are_refused_by_name(options, message):
    with pytest.raises(UsageError, match=message):
        analysed(*study(), **{"target": "group"} | options)
