"""The figures show what may be shown, with every label whole and clear of the others."""

from itertools import combinations
from xml.etree import ElementTree

import matplotlib
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from matplotlib.collections import LineCollection
from matplotlib.path import Path
from matplotlib.text import Text
from matplotlib.transforms import Affine2D

from bids_conn.io.atlases.loading import load_atlas
from bids_conn.reports.group.figures import drawings
from bids_conn.reports.group.figures.sheet import house_style, wrap
from bids_conn.reports.group.findings import WordedFindings
from tests.reports.group.group_analysis import HOSTILE, Made, draw_figures, hostile

LONG = tuple(f"17Networks_LH_SalVentAttnA_ParOper_with_a_very_long_suffix_{i}" for i in range(400))
VIEWS = tuple(
    f"{side}-{view}" for side in ("lh", "rh") for view in ("thickness", "sulc", "curv", "maxcurv")
)
LONG_GROUPS = ("typically developing controls, matched for age", "autism spectrum disorder (DSM-5)")
CROWDED = {
    "400 nodes": Made(
        names=LONG,
        methods=("elrc",),
        networks=tuple(f"SalienceVentralAttention{i}" for i in range(17)),
        found=3000,
        groups=LONG_GROUPS,
        sites=tuple(f"University Hospital of Somewhere, scanner {i}" for i in range(8)),
    ),
    "no coordinates": Made(
        names=LONG[:120],
        connectomes=("restingstate+anisotropy+greymatter",),
        methods=("bmcp",),
        placed=False,
        networks=(),
        found=200,
        groups=LONG_GROUPS,
    ),
    "48 analyses": Made(
        names=tuple(f"caudalanteriorcingulate{i}" for i in range(34)),
        connectomes=VIEWS,
        methods=("infs-svm", "logistic"),
        schemes=("5", "10", "loo"),
        found=0,
    ),
}


def outlines(figure, monkeypatch):
    """Return each text that is really drawn, with its turned rectangle in pixels."""
    drawn, draw = [], Text.draw
    with monkeypatch.context() as patch:
        patch.setattr(Text, "draw", lambda text, to: (drawn.append(text), draw(text, to)))
        figure.draw_without_rendering()
    found = []
    for text in dict.fromkeys(each for each in drawn if each.get_visible() and each.get_text()):
        box, angle = text.get_window_extent(), text.get_rotation()
        text.set_rotation(0)
        half = text.get_window_extent().size / 2 - 0.5
        text.set_rotation(angle)
        corners = half * np.array([(-1, -1), (1, -1), (1, 1), (-1, 1), (-1, -1)])
        turn = Affine2D().rotate_deg(angle).translate(*box.p0 + box.size / 2)
        found.append((text.get_text(), Path(turn.transform(corners))))
    return found


def edge_lines(figure):
    """Return the edges of a figure's first view, the most important last."""
    return next(each for each in figure.axes[0].collections if isinstance(each, LineCollection))


def words(figure):
    return "\n".join(each.get_text() for each in figure.findobj(Text))


@pytest.mark.parametrize("case", CROWDED)
def test_no_label_is_clipped_or_overlaps_another(tmp_path, monkeypatch, case):
    faults = []
    for name, figure in draw_figures(CROWDED[case].save(tmp_path)).items():
        texts = outlines(figure, monkeypatch)
        assert texts
        for text, outline in texts:
            if (outline.vertices < 0).any() or (outline.vertices > figure.bbox.size).any():
                faults.append((name, text))
        boxes = [(text, outline, outline.get_extents()) for text, outline in texts]
        for (a, first, near), (b, second, far) in combinations(boxes, 2):
            if near.overlaps(far) and first.intersects_path(second):
                faults.append((name, a, b))
    assert not faults


def test_edges_are_drawn_between_their_nodes_in_their_groups_colour(tmp_path):
    saved = Made(found=2).save(tmp_path)
    lines = edge_lines(draw_figures(saved)["edges_func"])
    places = saved.tables["nodes"].set_index("name")[["x", "y"]]
    best = saved.tables["edges"].iloc[0]
    assert len(lines.get_segments()) == 2
    # Nodes that would overlap are moved apart.
    np.testing.assert_allclose(
        lines.get_segments()[-1], places.loc[[best.node_a, best.node_b]], atol=1
    )
    # The best edge is higher in patients, which are orange, and has twice the other's d.
    assert [red > blue for red, _, blue, _ in lines.get_colors()] == [False, True]
    assert lines.get_linewidths()[1] == pytest.approx(2 * lines.get_linewidths()[0])


@pytest.mark.parametrize("found", [3, 30, 100])
def test_a_leader_line_ends_at_its_own_node_and_touches_no_other(tmp_path, found):
    atlas = load_atlas("AAL116").nodes
    place = {"nodes": lambda nodes: nodes.assign(**atlas[["x", "y", "z"]])}
    made = Made(names=tuple(atlas["name"]), methods=("edgewise",), found=found, changes=place)
    (axes,) = draw_figures(made.save(tmp_path))["edges_func"].axes
    dots = np.asarray(axes.collections[2].get_offsets())
    places = atlas.set_index("name")[["x", "y"]]
    names = [text for text in axes.texts if text.get_text() in places.index]
    assert len(names) >= min(found, 10)
    for text, leader in zip(names, axes.lines, strict=True):
        start, bend, end = leader.get_xydata()
        assert end[1] == text.get_position()[1]
        assert np.linalg.norm(start - places.loc[text.get_text()]) < 8
        nearest = np.linalg.norm(np.linspace(start, bend, 200)[:, None] - dots, axis=2).min(axis=0)
        assert np.sort(nearest)[0] == pytest.approx(0)
        assert np.sort(nearest)[1] > 4


def test_a_morphological_value_is_named_as_a_difference(tmp_path):
    made = Made(connectomes=("lh-thickness",), methods=("edgewise",))
    label = draw_figures(made.save(tmp_path))["distributions"].axes[0].get_ylabel()
    assert label.split() == ["absolute", "difference", "in", "thickness", "(mm)"]


def test_the_summary_counts_every_finding_once_by_direction(tmp_path):
    figure = draw_figures(Made(found=25, methods=("edgewise",)).save(tmp_path))[
        "edges_func_summary"
    ]
    assert [sum(int(text.get_text()) for text in axes.texts) for axes in figure.axes] == [12, 13]


def test_the_roc_curve_has_the_area_of_the_scores(tmp_path):
    saved = Made(methods=("elrc",), found=0).save(tmp_path)
    scores = saved.tables["predictions"].groupby("true")["score"].apply(np.array)
    x, y = draw_figures(saved)["roc"].axes[0].lines[-1].get_data()
    assert np.trapezoid(y, x) == pytest.approx(
        np.mean(scores["patient"][:, None] > scores["control"])
    )


@pytest.mark.parametrize(
    ("p_fwer", "found", "solid", "dashed"), [(0.02, 2, 2, 3), (0.02, 0, 0, 5), (0.4, 2, 2, 0)]
)
def test_rankings_need_significant_accuracy_or_edges(tmp_path, p_fwer, found, solid, dashed):
    def draw(connectome, method):
        made = Made((connectome,), methods=(method,), p_fwer=p_fwer, found=found, placed=False)
        return draw_figures(made.save(tmp_path))

    joined, morphological = draw("func+dwi", "bmcp"), draw("lh-sulc", "infs-svm")
    for figure in (joined["every-fold_func+dwi"], morphological["top-five_left_hemisphere"]):
        is_solid = [dashes is None for _, dashes in edge_lines(figure).get_linestyles()]
        assert (sum(is_solid), len(is_solid)) == (solid, solid + dashed)
    titles = words(joined["signatures_func+dwi"])
    assert titles.count("\na finding") == solid
    assert ("not a finding" in titles) == bool(dashed)


def test_a_null_result_has_no_figure_of_edges(tmp_path):
    made = Made(("func+dwi", "lh-sulc"), methods=("bmcp", "infs-svm", "nbs"), p_fwer=0.4, found=0)
    assert set(draw_figures(made.save(tmp_path))) == {
        *("performance", "null", "roc", "motion", "typicality")
    }


def test_names_appear_as_typed(tmp_path):
    with house_style():
        plates = {
            each.name: each
            for own in drawings(WordedFindings(hostile().save(tmp_path)))
            for each in own
        }
        for name in ("edges_func", "sites", "distributions"):
            svg = ElementTree.fromstring(plates[name].svg())
            text = "".join("".join(each.itertext()) for each in svg.findall(".//{*}text"))
            assert [each for each in HOSTILE if each not in text] == []


def test_drawing_neither_uses_nor_changes_the_users_matplotlib(tmp_path):
    import matplotlib.pyplot as plt

    with matplotlib.rc_context({"text.usetex": True, "font.size": 30}):
        before, opened = dict(matplotlib.rcParams), plt.get_fignums()
        figures = draw_figures(hostile().save(tmp_path))
        assert (dict(matplotlib.rcParams), plt.get_fignums()) == (before, opened)
    assert max(text.get_fontsize() for text in figures["roc"].findobj(Text)) == 8
    # As mathematics, $x^$ would be an error.
    figures["distributions"].savefig(tmp_path / "later.pdf")


@given(st.text("ab_ .$\\", min_size=1, max_size=120), st.integers(5, 40))
def test_wrapping_loses_nothing_but_blanks_at_breaks(text, width):
    wrapped = wrap(text, width)
    assert "".join(wrapped.split()) == "".join(text.split())
    assert max(map(len, wrapped.split("\n"))) <= width
