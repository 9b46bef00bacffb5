"""A set of edges in a glass brain or around a circle, and that brain's outlines and hull."""

from functools import cache
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection, PathCollection
from matplotlib.figure import Figure
from matplotlib.path import Path
from matplotlib.transforms import Affine2D
from scipy.ndimage import gaussian_filter, map_coordinates

from bids_conn.reports.group.edge_sets import EdgeSet
from bids_conn.reports.group.figures import sheet
from bids_conn.reports.group.figures.sheet import FAINT, INK, MUTED, Plate
from bids_conn.reports.group.findings import WordedFindings

#: More names than this do not fit around a circle.
MOST_ON_A_CIRCLE = 80
WIDEST = 3.2
DASHED = (0, (2, 1.5))
SOLID_OR_DASHED: dict[str, dict[str, Any]] = {
    "a finding": {"color": INK},
    "not a finding": {"color": INK, "linestyle": DASHED},
}
_MOST_EDGES = 100
_MM_AN_INCH = 62
#: The height in millimetres along which names are set, on either side of the view from above.
_NAME_COLUMN = 200
_NAME_OFFSET = 84
_MOST_NAMED = 12
#: Millimetres between two nodes seen from above, and between a node and another's leader line.
_APART, _CLEAR = 6.5, 4.5
#: A point in MNI space from which nearly all of the brain's surface can be seen.
_CENTRE = np.array([0, -18, 10])
_PARALLELS, _MERIDIANS = 33, 64


def draw_edges(
    findings: WordedFindings,
    edge_set: EdgeSet,
    place: str,
    key: dict[str, dict[str, Any]],
    caption: str,
    in_brain: bool,
) -> Plate:
    """Draw the strongest edges of a set, with a key under them."""
    drawn = edge_set.first(_MOST_EDGES)
    while not in_brain and np.count_nonzero(drawn.degrees) > MOST_ON_A_CIRCLE:
        drawn = drawn.first(len(drawn.edges) - 1)
    figure, axes = (glass_brain if in_brain else circle)(drawn, findings.groups)
    sheet.key_below(axes, key, 0.15)
    if len(drawn.edges) < len(edge_set.edges):
        caption += f" The {len(drawn.edges)} strongest are drawn."
    if in_brain:
        caption += " Views are from above, with overlapping nodes moved apart, from the right and "
        caption += "from behind."
    return Plate(edge_set.name, place, figure, caption)


def glass_brain(edge_set: EdgeSet, groups: list[str]) -> tuple[Figure, Axes]:
    """Draw views from above, from the right and from behind. The first names the busiest nodes."""
    figure, (axes,) = sheet.panels([""], (1, 1))
    points, used = edge_set.coordinates, np.flatnonzero(edge_set.degrees)
    above = points[:, :2].copy()
    above[used] = _move_apart(above[used])
    right = _name_nodes(axes, edge_set, above)
    small = 0.66
    views = {
        "z": (above, 1.0, (0, 0)),
        "r": (points[:, [1, 2]], small, (right + 80, 34)),
        "y": (points[:, [0, 2]], small, (right + 68, -72)),
    }
    sizes = 7 + 40 * (edge_set.degrees[used] - 1) / max(edge_set.degrees.max(), 8)
    for direction, (seen, scale, shift) in views.items():
        brain = outline(direction).transformed(Affine2D().scale(scale).translate(*shift))
        axes.add_collection(PathCollection([brain], facecolors="none", edgecolors=FAINT, lw=0.5))
        flat = seen * scale + shift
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
        linestyles=["solid" if is_solid else DASHED for is_solid in solid],
        alpha=0.85,
    )


def _move_apart(points: np.ndarray) -> np.ndarray:
    """Nudge (nodes, 2) points that would hide one another, so that a line can end at just one."""
    points = points + 1e-3 * sheet.jitter(points.size).reshape(points.shape)
    for _ in range(50):
        offsets = points[:, None] - points
        distances = np.linalg.norm(offsets, axis=2, keepdims=True)
        pushes = np.maximum(_APART - distances, 0) / 2 * offsets / np.maximum(distances, 1e-9)
        points = points + pushes.sum(axis=1)
    return points


def _name_nodes(axes: Axes, edge_set: EdgeSet, points: np.ndarray) -> float:
    """Name the busiest nodes in a column on each side, and return where the right one ends.

    A leader line touches no other node and no other leader. Where none can, the name is left out.
    """
    # Of equally busy nodes, those of the most important edges are named first.
    in_order = list(dict.fromkeys(edge_set.pairs.ravel()))
    busiest = sorted(in_order, key=lambda node: -edge_set.degrees[node])
    names = {node: sheet.wrap(edge_set.nodes["name"][node], 26) for node in busiest}
    pitch = (0.02 + sheet.LINE * sheet.count_lines(list(names.values()))) * _MM_AN_INCH
    heights = np.arange(-16 - _NAME_COLUMN / 2, -16 + _NAME_COLUMN / 2, pitch) + pitch / 2
    widest, drawn, count = 0.0, np.empty((0, 2)), {-1: 0, 1: 0}
    for node in busiest:
        side = 1 if edge_set.coordinates[node, 0] > 0 else -1
        start, x = points[node], side * _NAME_OFFSET
        bends = np.column_stack([np.full(len(heights), x - side * 6), heights])
        others = points[[other for other in busiest if other != node]]
        is_clear = (_distances(start, bends, others) > _CLEAR).all(axis=1)
        is_clear &= (_distances(start, bends, drawn) > _CLEAR / 2).all(axis=1)
        if count[side] == _MOST_NAMED or not is_clear.any():
            continue
        bend = bends[is_clear][np.abs(heights[is_clear] - start[1]).argmin()]
        drawn, count[side] = np.vstack([drawn, np.linspace(start, bend, 60)]), count[side] + 1
        leader = np.array([start, bend, (x - side * 2, bend[1])])
        axes.plot(*leader.T, color=INK, linewidth=0.35, zorder=2.5)
        align = "left" if side > 0 else "right"
        text = axes.text(x, bend[1], names[node], ha=align, va="center", fontsize=7)
        if side > 0:
            widest = max(widest, text.get_window_extent().width / axes.figure.dpi)
    return _NAME_OFFSET + widest * _MM_AN_INCH


def _distances(start: np.ndarray, ends: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Return (ends, points): how close each straight line from the start comes to each point."""
    lines, offsets = ends - start, points - start
    along = (lines @ offsets.T / np.sum(lines**2, axis=1, keepdims=True)).clip(0, 1)
    return np.linalg.norm(offsets - along[..., None] * lines[:, None], axis=2)


def _frame(
    figure: Figure, axes: Axes, x: tuple[float, float], y: tuple[float, float], an_inch: float
) -> None:
    """Show these ranges undistorted, at so many units an inch."""
    figure.set_size_inches((x[1] - x[0]) / an_inch, (y[1] - y[0]) / an_inch)
    axes.set_position((0, 0, 1, 1))
    axes.set(xlim=x, ylim=y)
    axes.set_axis_off()


def describe_shapes() -> dict[str, Any]:
    """Return the JSON for the page: the hull around its centre, and the outline from above."""
    lines = map(np.asarray, outline("z").to_polygons(closed_only=False))
    path = "".join("M" + " ".join(f"{x:.1f},{-y:.1f}" for x, y in line) for line in lines)
    return {"centre": _CENTRE.tolist(), "hull": _hull(), "outline": path}


@cache
def _hull() -> list[Any]:
    """Return (parallels, meridians, 3): where rays from the centre leave the MNI152 brain."""
    from nibabel.affines import apply_affine
    from nilearn.datasets import load_mni152_brain_mask

    mask = load_mni152_brain_mask()
    polar, around = np.meshgrid(
        np.linspace(0, np.pi, _PARALLELS),
        np.linspace(0, 2 * np.pi, _MERIDIANS, endpoint=False),
        indexing="ij",
    )
    rays = np.stack(
        [np.sin(polar) * np.cos(around), np.sin(polar) * np.sin(around), np.cos(polar)], axis=-1
    )
    steps = np.arange(120.0)
    voxels = apply_affine(np.linalg.inv(mask.affine), _CENTRE + rays[..., None, :] * steps[:, None])
    inside = map_coordinates(np.asarray(mask.dataobj), np.moveaxis(voxels, -1, 0), order=0)
    radii = gaussian_filter((inside * steps).max(axis=-1), 0.6, mode=("nearest", "wrap"))
    return list((rays * radii[..., None]).round(1).tolist())


@cache
def outline(direction: str) -> Path:
    """Return nilearn's drawing of the MNI brain in millimetres, as one path that draws quickly."""
    from nilearn.plotting.glass_brain import plot_brain_schematics

    axes = Figure().add_axes((0, 0, 1, 1))
    plot_brain_schematics(axes, direction)
    paths = [
        (patch.get_transform() - axes.transData).transform_path(patch.get_path())
        for patch in axes.patches
    ]
    return Path.make_compound_path(*paths)
