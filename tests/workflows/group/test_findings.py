"""Ordinary studies that must not give a false or misleading finding."""

import numpy as np
import pytest

from tests.reports.group.group_analysis import verdict
from tests.workflows.group.group_study import SmallStudy, symmetric

pytestmark = pytest.mark.usefixtures("without_figures")
EDGES = "--target group --method edgewise --permutations 99"


def test_an_edge_s_p_allows_for_every_connectome_of_the_run(tmp_path):
    study, rng = SmallStudy.create(tmp_path, shift=0.15), np.random.default_rng(1)
    for name in study.ids:
        for other in "abcdefg":
            study.store(name, symmetric(rng), other)
    p = {}
    for name, options in {"alone": "--connectome func", "all": ""}.items():
        assert study.run(f"{EDGES} --method edgewise svm --analysis-name {name} {options}") == 0
        edges = study.saved(name).tables["edges"].query("connectome == 'func'")
        p[name] = edges.set_index(["method", "node_a", "node_b"]).sort_index()
    assert p["all"]["p_selected"].equals(p["alone"]["p_selected"])
    assert (p["all"]["p_fwer"] >= p["alone"]["p_fwer"]).all()
    for method in ("edgewise", "svm"):
        assert p["all"]["p_fwer"][method].sum() > p["alone"]["p_fwer"][method].sum()


def test_the_direction_and_size_of_an_effect_are_those_that_were_tested(tmp_path):
    ols = pytest.importorskip("statsmodels.api").OLS
    rng, is_case = np.random.default_rng(0), np.arange(60) % 2
    age = rng.normal(40, 8, 60) + 12 * is_case
    study = SmallStudy.create(tmp_path, n=60, age=age)
    for name, shift in zip(study.ids, 0.15 * is_case - 0.03 * (age - 46), strict=True):
        study.store(name, symmetric(rng, shift))
    raw = study.load().connectomes[0].features().values[:, 0]
    assert raw[is_case == 1].mean() < raw[is_case == 0].mean()
    assert study.run(f"{EDGES} --confounds age") == 0
    tables = study.saved().tables
    edge = tables["edges"].query("node_a == 'n0' and node_b == 'n1'").iloc[0]
    spline = study.load("--confounds age").design.confounds.terms
    fit = ols(raw, np.column_stack([is_case, spline, np.ones(60)])).fit()
    freedom = np.bincount(is_case, 1 - fit.get_influence().hat_matrix_diag)
    spread = np.sqrt(np.bincount(is_case, fit.resid**2) / freedom).mean()
    assert (edge.higher_in, edge.cohens_d) == ("case", pytest.approx(fit.params[0] / spread))
    drawn = tables["edge_values"].query("node_a == 'n0' and node_b == 'n1'")["value"].to_numpy()
    assert drawn[is_case == 1].mean() - drawn[is_case == 0].mean() == pytest.approx(fit.params[0])


def differing_in_head_size(root, view="lh-area", known=True):
    rng = np.random.default_rng(0)
    study = SmallStudy.create(root, n=60)
    study.remove("*relmat*")
    sizes = rng.normal(1.5, 0.1, 60) + 0.15 * (np.arange(60) % 2)
    for name, size in zip(study.ids, sizes, strict=True):
        areas = size * np.arange(1, 12) + rng.normal(0, 0.3, 11)
        stated = {"HeadSize": 1e6 * size} if known else {}
        study.store(name, abs(np.subtract.outer(areas, areas)), view, "morphology", **stated)
    return study, sizes


def test_head_size_is_adjusted_for_where_a_view_scales_with_it(tmp_path):
    study, _ = differing_in_head_size(tmp_path)
    for name, options in {"default": "", "naive": "--confounds none"}.items():
        assert study.run(f"{EDGES} --analysis-name {name} {options}") == 0
    default, naive = study.saved("default"), study.saved("naive")
    assert default.settings["Design"]["Unasked"] == ["head_size"]
    assert default.tables["edges"]["p_fwer"].min() > 0.05
    assert (naive.tables["edges"]["p_fwer"] <= 0.05).sum() > 12
    assert "But head_size, not adjusted for, could be the cause" in verdict(naive)


def test_head_size_comes_from_the_table_first_and_spares_thickness(tmp_path):
    study, sizes = differing_in_head_size(tmp_path / "a", known=False)
    assert study.run(EDGES) == 0
    assert "head size is not known" in verdict(study.saved()).splitlines()[0]
    study.people["ICV (ml)"] = 1000 * sizes
    study.save_table()
    assert study.load().adjustment.automatic == ["ICV (ml)"]
    thickness, _ = differing_in_head_size(tmp_path / "b", "lh-thickness")
    assert not thickness.load().adjustment.columns
    assert list(thickness.load("--confounds head_size").adjustment.columns) == ["head_size"]


@pytest.mark.parametrize("block", ["family_id", "site"])
def test_motion_that_goes_with_the_target_only_within_blocks_is_adjusted_for(tmp_path, block):
    rng = np.random.default_rng(0)
    blocks = np.arange(40) // (2 if block == "family_id" else 10)
    motion = 0.1 + 0.3 * blocks + 0.02 * (np.arange(40) % 2) + rng.normal(0, 0.01, 40)
    study = SmallStudy.create(tmp_path, n=40, mean_fd=motion, **{block: blocks})
    assert "mean_fd" in study.load().adjustment.automatic


def test_the_confounds_alone_are_validated_as_the_connectomes_are(tmp_path):
    group = np.where(np.arange(40) % 10 < np.repeat([1, 9, 1, 9], 10), "case", "control")
    study = SmallStudy.create(tmp_path, n=40, group=group, site=np.arange(40) // 10)
    assert study.run("--target group --method svm --permutations 0 --cv site 5") == 0
    alone = study.saved().settings["Design"]["ConfoundsAlone"]["ByScheme"]
    assert alone["5"]["balanced_accuracy"] > 0.8
    assert alone["site"]["balanced_accuracy"] == 0.5
