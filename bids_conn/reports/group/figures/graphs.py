"""A set of edges in a glass brain, or around a circle."""

from functools import cache

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection, PathCollection
from matplotlib.figure import Figure
from matplotlib.path import Path
from matplotlib.transforms import Affine2D

from bids_conn.reports.group.edge_sets import EdgeSet
from bids_conn.reports.group.figures import sheet
from bids_conn.reports.group.figures.sheet import FAINT, INK, MUTED

#: More names than this do not fit around a circle.
MOST_ON_A_CIRCLE = 80
WIDEST = 3.2
DASHED = (0, (2, 1.5))
_MM_AN_INCH = 62
#: The height in millimetres along which names are set, on either side of the view from above.
_NAME_COLUMN = 200
_NAME_OFFSET = 84


def glass_brain(edge_set: EdgeSet, groups: list[str]) -> tuple[Figure, Axes]:
    """Draw views from above, from the right and from behind. The first names the busiest nodes."""
    figure, (axes,) = sheet.panels([""], (1, 1))
    points, used = edge_set.coordinates, np.flatnonzero(edge_set.degrees)
    right = _name_nodes(axes, edge_set)
    small = 0.66
    views = {
        "z": ([0, 1], 1.0, (0, 0)),
        "r": ([1, 2], small, (right + 80, 34)),
        "y": ([0, 2], small, (right + 68, -72)),
    }
    sizes = 7 + 40 * (edge_set.degrees[used] - 1) / max(edge_set.degrees.max(), 8)
    for direction, (dimensions, scale, shift) in views.items():
        outline = _outline(direction).transformed(Affine2D().scale(scale).translate(*shift))
        axes.add_collection(PathCollection([outline], facecolors="none", edgecolors=FAINT, lw=0.5))
        flat = points[:, dimensions] * scale + shift
        axes.add_collection(_lines(flat[edge_set.pairs], edge_set, groups, scale))
        axes.scatter(
            flat[used, 0], flat[used, 1], sizes * scale, INK, edgecolors="white", lw=0.4, zorder=3
        )
    places = [(-36, 86), (36, 86), (right + 24, -28), (right + 112, -28)]
    for (x, y), side in zip(places, "LRLR", strict=True):
        axes.text(x, y, side, color=MUTED, ha="center", va="center")
    _frame(figure, axes, (-_NAME_OFFSET, right + 134), (-124, 92), _MM_AN_INCH)
    return figure, axes


def circle(edge_set: EdgeSet, groups: list[str]) -> tuple[Figure, Axes]:
    """Draw named nodes around a circle, by hemisphere and network; only those used if many."""
    nodes, degrees = edge_set.nodes, edge_set.degrees
    shown = nodes if len(nodes) <= MOST_ON_A_CIRCLE else nodes[degrees > 0]
    shown = shown.sort_values(["hemisphere", "network"], kind="stable")
    names = [sheet.wrap(name, 40) for name in shown["name"]]
    radius = max(1.1, len(shown) * sheet.LINE * sheet.count_lines(names) / (2 * np.pi))
    angles = np.pi / 2 + 2 * np.pi * (np.arange(len(shown)) + 0.5) / len(shown)
    points = np.zeros((len(nodes), 2))
    points[shown.index] = radius * np.column_stack([np.cos(angles), np.sin(angles)])
    figure, (axes,) = sheet.panels([""], (1, 1))
    first, second = points[edge_set.pairs.T][:, :, None]
    t = np.linspace(0, 1, 21)[:, None]
    arcs = (1 - t) ** 2 * first + 2 * t * (1 - t) * (first + second) / 6 + t**2 * second
    axes.add_collection(_lines(arcs, edge_set, groups, 1.0))
    used = degrees[shown.index] > 0
    x, y = points[shown.index].T
    axes.scatter(x, y, 12, np.where(used, INK, FAINT), lw=0, zorder=3)
    for name, point, angle, is_used in zip(names, points[shown.index], angles, used, strict=True):
        on_left = point[0] < 0
        style = {"rotation": np.degrees(angle) + (180 if on_left else 0), "rotation_mode": "anchor"}
        style |= {"ha": "right" if on_left else "left", "va": "center", "fontsize": 7}
        colour = INK if is_used else "#8a93a0"
        x, y = point * (1 + 0.07 / radius)
        axes.text(x, y, name, color=colour, **style)
    reach = radius + 0.1
    _frame(figure, axes, (-reach, reach), (-reach, reach), 1)
    # The frame grows to hold the names, so that a legend under it is clear of them.
    box = axes.get_tightbbox().transformed(axes.transData.inverted())  # type: ignore[union-attr]
    _frame(figure, axes, (box.x0, box.x1), (box.y0, box.y1), 1)
    return figure, axes


def _lines(
    segments: np.ndarray, edge_set: EdgeSet, groups: list[str], scale: float
) -> LineCollection:
    """Return the edges as lines, the most important on top."""
    edges = edge_set.edges[::-1]
    colours = sheet.colours_by_group(groups)
    widest = WIDEST * scale * (1 if len(edges) <= 30 else 0.5)
    solid = edges["is_finding"] | edge_set.is_components
    return LineCollection(
        list(segments[::-1]),
        colors=[colours.get(group, INK) for group in edges["higher_in"]],
        linewidths=np.maximum(0.4, widest * edges["weight"] / (edges["weight"].max() or 1)),
        linestyles=["solid" if each else DASHED for each in solid],
        alpha=0.85,
    )


def _name_nodes(axes: Axes, edge_set: EdgeSet) -> float:
    """Name the busiest nodes in a column on each side, and return where the right one ends."""
    points, degrees = edge_set.coordinates, edge_set.degrees
    # Of equally busy nodes, those of the most important edges are named first.
    in_order = list(dict.fromkeys(edge_set.pairs.ravel()))
    busiest = sorted(in_order, key=lambda node: -degrees[node])
    names = {node: sheet.wrap(edge_set.nodes["name"][node], 26) for node in busiest}
    pitch = (0.04 + sheet.LINE * sheet.count_lines(list(names.values()))) * _MM_AN_INCH
    widest = 0.0
    for side in (-1, 1):
        chosen = [node for node in busiest if (points[node, 0] > 0) == (side > 0)]
        chosen = chosen[: max(1, min(12, int(_NAME_COLUMN / pitch)))]
        chosen.sort(key=lambda node: points[node, 1])
        for node, y in zip(chosen, _spread(points[chosen, 1], pitch), strict=True):
            x, align = side * _NAME_OFFSET, "left" if side > 0 else "right"
            leader = np.array([points[node, :2], (x - side * 10, y), (x - side * 2, y)])
            axes.plot(*leader.T, color=MUTED, linewidth=0.35, zorder=1)
            text = axes.text(x, y, names[node], ha=align, va="center", fontsize=7)
            if side > 0:
                widest = max(widest, text.get_window_extent().width / axes.figure.dpi)
    return _NAME_OFFSET + widest * _MM_AN_INCH


def _spread(wanted: np.ndarray, pitch: float) -> np.ndarray:
    """Move rising positions apart until they are ``pitch`` from each other, within the column."""
    steps = pitch * np.arange(len(wanted))
    slack = wanted - steps
    level = (np.maximum.accumulate(slack) + np.minimum.accumulate(slack[::-1])[::-1]) / 2
    bottom = -16 - _NAME_COLUMN / 2 + pitch / 2
    return steps + level.clip(bottom, bottom + _NAME_COLUMN - pitch * len(wanted))


def _frame(
    figure: Figure, axes: Axes, x: tuple[float, float], y: tuple[float, float], an_inch: float
) -> None:
    """Show these ranges undistorted, at so many units an inch."""
    figure.set_size_inches((x[1] - x[0]) / an_inch, (y[1] - y[0]) / an_inch)
    axes.set_position((0, 0, 1, 1))
    axes.set(xlim=x, ylim=y)
    axes.set_axis_off()


@cache
def _outline(direction: str) -> Path:
    """Return nilearn's drawing of the MNI brain in millimetres, as one path that draws quickly."""
    from nilearn.plotting.glass_brain import plot_brain_schematics

    axes = Figure().add_axes((0, 0, 1, 1))
    plot_brain_schematics(axes, direction)
    to_millimetres = [patch.get_transform() - axes.transData for patch in axes.patches]
    paths = [
        each.transform_path(p.get_path())
        for each, p in zip(to_millimetres, axes.patches, strict=True)
    ]
    return Path.make_compound_path(*paths)
