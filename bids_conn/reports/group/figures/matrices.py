"""Figures of matrices: the effect in each pair of networks, and the groups' mean edges."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.patches import Rectangle

from bids_conn.analysis.findings import CONNECTOME, ENDS, PAIR
from bids_conn.association.networks import is_selected
from bids_conn.phrases import joined
from bids_conn.reports.group.edge_sets import file_stem
from bids_conn.reports.group.figures import sheet
from bids_conn.reports.group.figures.sheet import INK, MUTED, Plate
from bids_conn.reports.group.findings import NetworkResults, WordedFindings
from bids_conn.reports.group.region_names import RegionSets, split_sets
from bids_conn.reports.wording import number

_MOST_WITH_NUMBERS = 12
_KEY_INCHES = 0.9
_MOST_GROUPS = 5
_MOST_COLUMNS_NAMED = 12
_INCHES, _INCHES_A_NAME = 1.9, 0.08
_NOT_ANALYSED = "#e9e3d8"


def pair_plates(findings: WordedFindings) -> Iterator[Plate]:
    """Yield one for each of the leading connectomes."""
    count = sheet.matrices_to_draw(sum(results.has_findings for results in findings.networks))
    return (_pairs(findings, results) for results in findings.networks[:count])


def _pairs(findings: WordedFindings, results: NetworkResults) -> Plate:
    words, names, pairs = findings.words, pd.Index(list(results.titles)), results.pairs
    ends = np.column_stack([names.get_indexer(pairs[end]) for end in PAIR])
    rows, columns = ends.max(axis=1), ends.min(axis=1)
    # Sets with selected regions come first, and under --edges-of only their columns hold pairs.
    effects = np.full((len(names), columns.max() + 1), np.nan)
    effects[rows, columns] = pairs[findings.columns.effect]
    labels = [sheet.wrap(title, 30) for title in results.titles.values()]
    has_numbers = len(names) <= _MOST_WITH_NUMBERS
    height = len(names) * max(
        0.3 if has_numbers else 0, 0.02 + sheet.LINE * sheet.count_lines(labels)
    )
    filled = effects.shape[1]
    width = (1.35 if has_numbers else 1) * height * filled / len(names)
    figure, (axes,) = sheet.panels([""], (width, height))
    # The shades stop short of the full colour, so that dark figures stay legible.
    shades = sheet.effect_shades(findings.has_signed_effects, 1.2 * results.reach)
    mesh = axes.pcolormesh(effects, edgecolors="white", linewidth=1, **shades)
    for row, column, pair in zip(rows, columns, pairs.to_dict("records"), strict=True):
        star = "*" if pair["is_shifted"] else ""
        if text := (number(pair[findings.columns.effect]) if has_numbers else "") + star:
            weight, at = "bold" if star else "normal", (column + 0.5, row + 0.52)
            axes.text(*at, text, ha="center", va="center", fontsize=6.5, weight=weight)
        if pair["p_any"] <= findings.alpha:
            corner = column + 0.05, row + 0.06
            axes.add_patch(Rectangle(corner, 0.9, 0.88, fill=False, edgecolor=INK, linewidth=0.7))
    middles = np.arange(len(names)) + 0.5
    axes.set_xticks(
        middles[:filled], labels[:filled], rotation=45, ha="right", rotation_mode="anchor"
    )
    axes.set_yticks(middles, labels)
    sheet.remove_frame(axes)
    # Where there is room, the key stands in the empty half.
    left = 1 - _KEY_INCHES / width if filled > max(5, len(names) - 2) else 1 + 0.12 / width
    key = axes.inset_axes((left, 1 - _KEY_INCHES / height, 0.1 / width, _KEY_INCHES / height))
    sense = sheet.wrap(findings.say(words.effect_sense, findings.groups), 22)
    sheet.colour_key(mesh, key, f"{words.effect_name}\n{sense}".rstrip())
    caption = (
        f"{results.label}: {words.effect_name} of each person's mean over the edges in each pair "
        f"of {results.sets.unit}s. A star marks a significant mean. A frame marks a pair in which "
        f"edges {findings.say(words.edge_claim[1])} in any direction. Unmarked cells are within "
        "chance."
    )
    caption += results.sets.explain()
    if len(pairs) < np.tri(*effects.shape).sum():
        caption += " An empty cell holds no analysed edge."
    name = file_stem("networks", results.label)
    return Plate(name, f"networks of {results.label}", figure, caption)


def mean_plates(findings: WordedFindings) -> Iterator[Plate]:
    """Yield one for each of the leading modalities: first those in which anything was found."""
    found = [findings.edges, *(results.found for results in findings.networks)]
    leading = {key for rows in found for key in zip(rows["modality"], rows["atlas"], strict=True)}
    tables = dict(list(findings.tables["means"].groupby(["modality", "atlas"], sort=False)))
    order = sorted(tables, key=lambda key: key not in leading)
    for key in order[: sheet.matrices_to_draw(len(leading))]:
        rows = tables[key]  # a modality may be part of several joins
        yield _matrices(findings, rows[rows["connectome"] == rows["connectome"].iloc[0]])


def _matrices(findings: WordedFindings, rows: pd.DataFrame) -> Plate:
    key, groups = rows.iloc[0], findings.sets
    nodes = findings.rows_of("nodes", key, CONNECTOME)
    sets = split_sets(findings, nodes)
    titles = sets.titles
    # Nodes in no network come last.
    codes = pd.Index(list(titles)).get_indexer(sets.of_node) % (len(titles) + 1)
    order = np.lexsort((nodes["hemisphere"] != "L", codes))
    # Under --edges-of, a square matrix would be nearly empty.
    selected = is_selected(nodes, findings.edges_of).to_numpy()[order]
    shown = selected if selected.any() else ~selected
    first, second = (pd.Index(nodes["name"].iloc[order]).get_indexer(rows[end]) for end in ENDS)
    means = rows[[f"mean_{group}" for group in groups]].to_numpy(dtype=float).T
    if len(groups) == 2:
        heading, difference = findings.say("{1} minus {0}"), means[1] - means[0]
    else:
        heading, difference = "highest minus lowest group", np.ptp(means, axis=0)
    names = findings.spoken_groups
    if len(groups) > _MOST_GROUPS:
        names, means = ["everyone"], np.average(means, 0, findings.group_sizes)[None]
    figure, grid = sheet.panels([*names, heading], (_INCHES, _INCHES), columns=3, gap=(0.14, 0.6))
    low, high = np.percentile(means, [1, 99])
    top = max(-low, high) or 1
    of_means = {"cmap": "PRGn", "vmin": -top} if low < 0 else {"cmap": "Greys", "vmin": low}
    of_difference = sheet.effect_shades(len(groups) == 2, np.percentile(np.abs(difference), 99.5))
    keys = {grid[len(names) - 1]: findings.quantity_of(key, key["modality"]).label}
    keys[grid[-1]] = "difference"
    for axes, values in zip(grid, [*means, difference], strict=True):
        matrix = np.full((len(nodes), len(nodes)), np.nan)
        matrix[first, second] = matrix[second, first] = values
        shades = of_difference if axes is grid[-1] else {**of_means, "vmax": top}
        image = axes.imshow(matrix[:, shown], interpolation="none", aspect="auto", **shades)
        image.set_cmap(image.get_cmap().with_extremes(bad=_NOT_ANALYSED))
        labels = [*titles.values(), "none"] if titles and axes in grid[::3] else []
        _mark_networks(axes, np.bincount(codes), np.bincount(codes[order][shown]), labels)
        if axes in keys:
            bar = axes.inset_axes((0.1, -0.08, 0.8, 0.04))
            sheet.colour_key(image, bar, sheet.wrap(keys[axes], 32), "horizontal")
    label = findings.connectome_label({"connectome": key["modality"], "atlas": key["atlas"]})
    caption = _caption(findings, label, sets, list(nodes["name"].iloc[order[selected]]))
    return Plate(file_stem("means", label), "means", figure, caption)


def _caption(findings: WordedFindings, label: str, sets: RegionSets, selected: list[str]) -> str:
    ordered = f", ordered by {sets.network_unit}" if sets.sets else ""
    caption = f"{label}: mean matrices and their difference{ordered}"
    caption += f", adjusted for {joined(findings.adjusted_for)}." if findings.adjusted_for else "."
    if findings.has_halves:
        caption += f" The participants are split at the median of {findings.described_by}."
    if selected:
        caption += (
            f" Only the edges of {joined(selected, _MOST_COLUMNS_NAMED)} were analysed: each has a "
            f"column, from the left, and every region has a row.{sets.explain()}"
        )
    return f"{caption} The difference only describes: chance makes patterns too."


def _mark_networks(axes: Axes, counts: np.ndarray, columns: np.ndarray, names: list[str]) -> None:
    """Rule off blocks of so many rows and columns, and name them where there is room."""
    ends = np.cumsum(counts) - 0.5
    across = np.cumsum(columns) - 0.5
    axes.hlines(ends[:-1], -0.5, across[-1], color=MUTED, linewidth=0.3)
    axes.vlines(across[:-1], -0.5, ends[-1], color=MUTED, linewidth=0.3)
    ticks: dict[float, str] = {}
    for middle, name in zip(ends - counts / 2, names, strict=False):
        if not ticks or (middle - max(ticks)) / counts.sum() * _INCHES > _INCHES_A_NAME:
            ticks[middle] = name
    axes.set_yticks(list(ticks), list(ticks.values()), fontsize=6)
    axes.set_xticks([])
    sheet.remove_frame(axes)
