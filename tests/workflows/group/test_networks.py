"""``--networks``, ``networks.tsv``, and what the verdict says of where and which way."""

import dataclasses

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from bids_conn.io.atlases.known_atlases import aal_regions
from bids_conn.io.atlases.loading import load_atlas
from bids_conn.io.store.node_tables import write_atlas
from bids_conn.reports.group.explorer import explore
from bids_conn.reports.group.findings import WordedFindings
from tests.reports.group.group_analysis import draw_figures
from tests.workflows.group.design_studies import DESIGNS, people, verdict
from tests.workflows.group.group_study import NODES, SmallStudy, symmetric

pytestmark = pytest.mark.usefixtures("without_figures")
NETWORKS = dict(zip(NODES, ["Default"] * 4 + ["SomMot"] * 4 + ["Vis"] * 3, strict=True))
CLEAN = "name\tnetwork\n" + "".join(f"{name}\t{own}\n" for name, own in NETWORKS.items())
QUICK = "--method edgewise --permutations 199"


def with_networks(study, text=CLEAN):
    (study.root / "networks.txt").write_text(text)
    return f"--networks {study.root / 'networks.txt'}"


def weaker_between(root, level=0.3, shift=-0.12, kind="correlation", name="func"):
    """In cases, all 16 edges between the first two networks are shifted. Return the values too."""
    study, rng = people(root, 40, group=["control", "case"] * 20), np.random.default_rng(0)
    values = np.triu(rng.normal(level, 0.1, (40, 11, 11)), 1)
    values[1::2, :4, 4:8] += shift
    for person, upper in zip(study.ids, values, strict=True):
        matrix = upper + upper.T
        study.store(person, np.tanh(matrix) if kind == "correlation" else matrix, name, kind)
    return study, values


def test_the_table_and_the_verdict_say_where_which_way_and_how_much(tmp_path):
    study, values = weaker_between(tmp_path)
    assert study.run(f"--target group {QUICK} {with_networks(study)}") == 0
    saved = study.saved()
    found = saved.tables["networks"].query("p_fwer <= 0.05").set_index("test")
    assert (
        found[["network_a", "network_b", "edges"]].to_numpy().tolist()
        == [["Default", "SomMot", 16]] * 2
    )
    control, case = values[:, :4, 4:8].mean(axis=(1, 2)).reshape(-1, 2).T
    mean, d = found.loc["mean"], (case - control).mean() / np.std([case, control], 1, ddof=1).mean()
    assert mean["statistic"] == pytest.approx(
        stats.ttest_ind(case, control, equal_var=False).statistic
    )
    assert (mean["higher_in"], mean["cohens_d"]) == ("control", pytest.approx(d))
    assert mean["effect_low"] < d < mean["effect_high"] < 0
    assert found.loc["any", ["higher_in", "cohens_d"]].isna().all()
    assert (
        "Where: Connectivity is weaker in case between the default and somatomotor networks "
        f"(d = −{-d:.2f}, 95% interval −" in verdict(saved)
    )
    means = saved.tables["means"][["mean_control", "mean_case"]].to_numpy()
    upper = values[:, *np.triu_indices(11, 1)]
    np.testing.assert_allclose(means.T, [upper[::2].mean(0), upper[1::2].mean(0)], atol=1e-6)


def test_the_matrices_show_the_effect_in_its_block(tmp_path):
    study, _ = weaker_between(tmp_path)
    assert study.run(f"--target group {QUICK} {with_networks(study)}") == 0
    figures = draw_figures(study.saved())
    pairs = figures["networks_func"].axes[0]
    assert [each.get_text() for each in pairs.get_yticklabels()] == [
        "visual",
        "somatomotor",
        "default",
    ]
    (starred,) = (text for text in pairs.texts if text.get_text().endswith("*"))
    assert np.floor(starred.get_position()).tolist() == [1, 2]
    difference = figures["means_func"].axes[2].images[0].get_array()
    assert difference[7:, 3:7].mean() == pytest.approx(-0.12, abs=0.02)
    assert difference[:3].mean() == pytest.approx(0, abs=0.02)


@pytest.mark.parametrize(
    ("choices", "words"),
    [
        ({"level": -0.3}, "Connectivity is lower in case between"),
        ({"shift": 0.12}, "Connectivity is stronger in case between"),
        ({"kind": "weights"}, "Connectivity is lower in case between"),
        (
            {"kind": "morphology", "name": "lh-thickness", "level": 1},
            "The regions' difference in thickness is smaller in case between",
        ),
    ],
)
def test_only_a_positive_connection_is_called_weaker(tmp_path, choices, words):
    study, _ = weaker_between(tmp_path, **choices)
    assert study.run(f"--target group {QUICK} {with_networks(study)}") == 0
    assert f"Where: {words}" in verdict(study.saved())


def test_networks_alone_can_pass_the_overall_test(tmp_path):
    study, _ = weaker_between(tmp_path, shift=-0.035)
    assert study.run(f"--target group {QUICK} {with_networks(study)}") == 0
    p = dict(study.saved().tables["overall"].to_numpy())
    assert p["networks"] < p["overall"] <= 0.05 < p["edges"]
    assert verdict(study.saved()).startswith(
        "The connectomes differ between case and control in 1 pair of networks (overall p = "
    )


def test_likely_edges_are_counted_apart_from_findings(tmp_path):
    study, _ = weaker_between(tmp_path, shift=-0.09)
    assert study.run(f"--target group {QUICK}") == 0
    edges, text = study.saved().tables["edges"], verdict(study.saved())
    found, likely = edges["p_fwer"] <= 0.05, edges["q_fdr"] <= 0.05
    assert 1 < found.sum() < likely.sum() - 1
    assert f"Edges: {found.sum()} edges differ" in text
    assert f"Likely edges: {likely.sum()} edges pass at a false discovery rate of 5%" in text
    assert f"The {(likely & ~found).sum()} that are not findings are only leads" in text


@pytest.mark.parametrize(
    ("design", "words"),
    [
        ("score", "rises with y"),
        ("several", "differs, with the highest mean in b,"),
        ("within", "is higher in session post"),
    ],
)
def test_every_design_has_signed_edges_intervals_and_networks(tmp_path, design, words):
    make, question, name = DESIGNS[design]
    study = make(tmp_path)
    text = CLEAN.replace("n2\tDefault\nn3\tDefault", "n2\tVis\nn3\tVis")
    assert study.run(f"{question} {QUICK} {with_networks(study, text)}") == 0
    saved = study.saved(name)
    effect, edges = WordedFindings(saved).columns.effect, saved.tables["edges"]
    assert (np.sign(edges["statistic"]) == np.sign(edges[effect])).all()
    assert (
        (edges["effect_low"] <= edges[effect] + 1e-12)
        & (edges[effect] <= edges["effect_high"] + 1e-12)
    ).all()
    # This network is the one edge.
    pair = saved.tables["networks"].iloc[0]
    columns = ["statistic", effect, "effect_low", "effect_high"]
    assert list(pair[columns]) == pytest.approx(list(edges.iloc[0][columns]))
    assert f"Where: Connectivity {words} within the default network" in verdict(saved)
    assert {"networks_func", "means_func"} <= draw_figures(saved).keys()


def test_in_a_join_the_statistic_is_that_of_the_modality_described(tmp_path):
    study, _ = weaker_between(tmp_path)
    rng = np.random.default_rng(1)
    for person in study.ids:
        study.store(person, symmetric(rng), "other", "weights")
    assert study.run(f"--target group --connectome func+other {QUICK} {with_networks(study)}") == 0
    tables = study.saved().tables
    for table in (tables["edges"], tables["networks"].query("test == 'mean'")):
        assert (np.sign(table["statistic"]) == np.sign(table["cohens_d"])).all()
    assert set(tables["edges"]["modality"]) == set(tables["means"]["modality"]) == {"func", "other"}


def test_the_plotted_findings_are_the_strongest_whatever_a_model_ranks_first(tmp_path):
    study, _ = weaker_between(tmp_path, shift=-0.3)
    assert study.run("--target group --method logistic edgewise --permutations 39") == 0
    saved = study.saved()
    titles = [axes.get_title("left") for axes in draw_figures(saved)["distributions"].axes]
    sizes = saved.tables["edges"].query("method == 'edgewise'")["cohens_d"].nsmallest(12)
    assert [title.split("−")[-1] for title in titles] == [f"{-d:.2f}" for d in sizes]


def test_new_networks_bring_their_test_and_redo_no_model(tmp_path):
    study, _ = weaker_between(tmp_path)
    command = "--target group --method logistic --permutations 19"
    assert study.run(command) == 0
    assert study.saved().tables["networks"].empty
    before = {path: path.stat().st_mtime_ns for path in tmp_path.rglob("permutations/*/*")}
    assert study.run(f"{command} {with_networks(study)}") == 0
    assert len(study.saved().tables["networks"]) == 12
    after = {path: path.stat().st_mtime_ns for path in tmp_path.rglob("permutations/*/*")}
    assert before.items() < after.items()
    assert len(after) - len(before) == 1  # that of the edges' own test


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    return SmallStudy.create(tmp_path_factory.mktemp("study"))


@pytest.mark.parametrize(
    "text",
    [
        CLEAN.replace("\t", ";").replace("\n", "\r\n"),
        "My networks\n\n" + CLEAN.replace("name\tnetwork", "Region,Network").replace("\t", ", "),
        CLEAN.replace("\t", " ").replace("\nn", "\nN").replace("N1 Default", "N1 DEFAULT"),
        "network\tlabel\n"
        + "".join(f"{own}\t{name}\n" for name, own in reversed(NETWORKS.items())),
        CLEAN + "n0\tDefault\n",
        CLEAN.replace("\nn", "\nN.0"),
    ],
)
def test_a_table_as_people_save_it_gives_the_same_networks(study, text):
    loaded = study.load(with_networks(study, text))
    assert list(loaded.connectomes[0].nodes["network"]) == list(NETWORKS.values())
    assert loaded.ledger.notes == []


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (CLEAN.replace("network", "system"), "under the headers 'name' and 'network'"),
        (CLEAN.replace("n10", "n1O"), "names n1O, which no node is called, and lacks n10"),
        (CLEAN.replace("\nn", "\nroi"), "names no node of this study"),
        (CLEAN + "n0\tVis\n", "puts n0 in two networks"),
        (CLEAN.replace("\t", " ").replace("SomMot", "Som Mot"), "does not fit its header"),
        (CLEAN + "".join(f"x{k}\t{k}\n" for k in range(70)), "73 networks, and the limit is 64"),
    ],
)
def test_a_table_that_cannot_be_meant_is_refused(study, capsys, text, words):
    assert study.run(f"--target group {with_networks(study, text)}") == 65
    message = " ".join(capsys.readouterr().err.split())
    assert words in message
    assert "networks.txt" in message


@pytest.mark.parametrize(
    ("text", "words", "edges"),
    [
        (CLEAN.replace("n10\tVis\n", ""), "leave out 1 node without one: n10", 45),
        (CLEAN.replace("n10\tVis", "n10\tn/a"), "leave out 1 node without one: n10", 45),
        (CLEAN + "n99\tVis\n", "names nodes that this study lacks: n99", 55),
    ],
)
def test_what_is_left_out_is_said(study, text, words, edges):
    assert study.run(f"--target group {QUICK} {with_networks(study, text)}") == 0
    assert words in verdict(study.saved())
    assert study.saved().tables["networks"].query("test == 'mean'")["edges"].sum() == edges


def test_stored_aal_matrices_get_functional_networks(tmp_path):
    study, atlas = people(tmp_path, 12, group=["a", "b"] * 6), load_atlas("AAL116")
    write_atlas(atlas, tmp_path / "out")
    rng = np.random.default_rng(0)
    for person in study.ids:
        study.store(person, symmetric(rng, 0, atlas.names), nodes=atlas.names, atlas="AAL116")
    networks = study.load().connectomes[0].nodes.set_index("name")["network"]
    assert networks.nunique() == 9
    assert list(networks[["Cingulum_Post_L", "Postcentral_R", "Thalamus_L", "Vermis_6"]]) == [
        *("default", "somatomotor", "subcortex", "cerebellum")
    ]


def test_aals_networks_are_those_that_its_regions_overlap_most(real_data):
    import nibabel as nib
    from nibabel.affines import apply_affine

    folder = real_data / "samples" / "atlases"
    image = nib.load(next(folder.glob("Schaefer2018_400Parcels*")))
    names = pd.read_table(next(folder.glob("*400Parcels7Networks_dseg.tsv")))["name"]
    atlas = load_atlas("AAL116")
    numbers, affine = atlas.volume()
    voxels = np.rint(apply_affine(np.linalg.inv(image.affine) @ affine, np.argwhere(numbers)))
    parcels = np.rint(image.get_fdata()[*voxels.astype(int).T]).astype(int)
    yeo = names.str.split("_").str[2].to_numpy()[parcels[parcels > 0] - 1]
    regions = np.array(atlas.names)[numbers[numbers > 0][parcels > 0] - 1]
    cortex = aal_regions().dropna(subset="overlap")
    shares = pd.crosstab(regions, yeo, normalize="index").loc[cortex.index]
    assert len(cortex) == 78
    np.testing.assert_allclose(shares.max(axis=1), cortex["overlap"], atol=0.006)
    assert (cortex.groupby(shares.idxmax(axis=1))["network"].nunique() == 1).all()
    assert cortex["network"].nunique() == 7


@pytest.fixture(scope="module")
def shifted(tmp_path_factory):
    return weaker_between(tmp_path_factory.mktemp("shifted"), shift=-0.2)


@pytest.mark.parametrize(
    ("regions", "text", "pair", "place"),
    [
        ("N0 n1", CLEAN, {"n0 + n1", "SomMot"}, "between n0 + n1 and the somatomotor network"),
        ("n0 n9", CLEAN, {"n0", "SomMot"}, "between n0 and the somatomotor network"),
        ("n0 n4", CLEAN, {"n0", "rest of SomMot"}, "n0 and the rest of the somatomotor network"),
        ("n0 n1 n2 n3", CLEAN, {"Default", "SomMot"}, "between the default and somatomotor netw"),
        (
            "n0 n1 n2 n3",
            CLEAN.replace("n10\tVis", "n10\tDefault"),
            {"4 regions of Default", "SomMot"},
            "between the 4 selected regions of the default network and the somatomotor network",
        ),
        ("n0", CLEAN.replace("n0\tDefault", "n0\tn/a"), {"n0", "SomMot"}, "between n0 and the som"),
        ("n0", CLEAN.replace("Vis", "n0"), {"region n0", "SomMot"}, "between region n0 and the s"),
    ],
)
def test_the_edges_of_some_regions_are_called_by_those(shifted, regions, text, pair, place):
    study, _ = shifted
    options = f"--edges-of {regions} --analysis-name some {with_networks(study, text)}"
    assert study.run(f"--target group {QUICK} {options}") == 0
    saved = study.saved("some")
    means = saved.tables["networks"].query("test == 'mean'")
    found = means.query("p_fwer <= 0.05")[["network_a", "network_b"]].to_numpy()
    assert pair in list(map(set, found))
    assert means["edges"].sum() == saved.settings["Connectomes"][0]["EdgeCount"]
    assert place in verdict(saved)
    assert "without one" not in verdict(saved)


@pytest.fixture
def of_two(shifted):
    study, _ = shifted
    options = f"--edges-of n0 n1 --analysis-name two {with_networks(study)}"
    assert study.run(f"--target group {QUICK} {options}") == 0
    return study.saved("two")


def shown_names(saved):
    """Return the rows' names in each figure of networks, and the explorer's data."""
    findings, figures = WordedFindings(saved), draw_figures(saved)
    rows = {
        name: [each.get_text() for each in figures[name].axes[0].get_yticklabels()]
        for name in ("networks_func", "means_func", "edges_func_summary")
    }
    return rows, explore(findings, findings.listed_edges).data


def test_every_figure_sets_the_selected_regions_apart(shifted, of_two):
    rows, data = shown_names(of_two)
    titles = ["n0 + n1", "visual", "somatomotor", "rest of default"]
    assert [*rows.values(), data["sets"][0]["networks"]] == [titles] * 4
    assert [each["network"] for each in data["nodes"][1:3]] == ["n0 + n1", "rest of default"]
    (results,) = WordedFindings(of_two).networks
    assert {"between n0 and n1", "between n0 + n1 and the rest of the default network"} < set(
        results.pairs["place"]
    )
    values = shifted[1][:, :2, 4:8]
    figures = draw_figures(of_two)
    assert figures["edges_func_summary"].axes[0].collections[0].get_array().count() == 4
    difference = figures["means_func"].axes[2].images[0].get_array()
    np.testing.assert_allclose(
        difference[5:9].T, values[1::2].mean(0) - values[::2].mean(0), atol=1e-6
    )


def test_stored_pairs_that_were_not_split_are_called_subsets(of_two):
    table = of_two.tables["networks"].query("network_b != 'rest of Default'")
    tables = of_two.tables | {"networks": table}
    for name in ("networks", "percentiles"):
        tables[name] = tables[name].replace("n0 + n1", "Default")
    stored = dataclasses.replace(of_two, tables=tables)
    assert (
        "on the subset of edges between the default network and the somatomotor network that "
        "touch n0 and n1 (d = " in verdict(stored)
    )
    rows, data = shown_names(stored)
    titles = ["default (subset)", "visual", "somatomotor"]
    assert rows["networks_func"] == data["sets"][0]["networks"] == titles
    assert data["nodes"][0]["network"] == "default (subset)"
