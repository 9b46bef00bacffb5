"""The groups' mean matrices and their difference, ordered by network."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from bids_conn.association.networks import is_selected
from bids_conn.phrases import joined
from bids_conn.reports.group.edge_sets import ENDS, file_stem
from bids_conn.reports.group.figures import sheet
from bids_conn.reports.group.figures.sheet import MUTED, Plate
from bids_conn.reports.group.findings import CONNECTOME, Findings
from bids_conn.reports.group.network_results import network_results
from bids_conn.reports.group.quantities import quantity_of
from bids_conn.reports.group.region_set_names import RegionSets, split_sets

_MOST_GROUPS = 5
_MOST_COLUMNS_NAMED = 12
_INCHES, _INCHES_A_NAME = 1.9, 0.08
_NOT_ANALYSED = "#e9e3d8"


def plates(findings: Findings) -> Iterator[Plate]:
    """Yield one for each of the leading modalities: first those in which anything was found."""
    found = [findings.edges, *(each.found for each in network_results(findings))]
    leading = {key for rows in found for key in zip(rows["modality"], rows["atlas"], strict=True)}
    tables = dict(list(findings.tables["means"].groupby(["modality", "atlas"], sort=False)))
    order = sorted(tables, key=lambda key: key not in leading)
    for key in order[: sheet.matrices_to_draw(len(leading))]:
        rows = tables[key]  # a modality may be part of several joins
        yield _matrices(findings, rows[rows["connectome"] == rows["connectome"].iloc[0]])


def _matrices(findings: Findings, rows: pd.DataFrame) -> Plate:
    key, groups = rows.iloc[0], findings.groups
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
    of_difference = sheet.effect_shades(len(groups), np.percentile(np.abs(difference), 99.5))
    keys = {grid[len(names) - 1]: quantity_of(findings, key, key["modality"]).label}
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


def _caption(findings: Findings, label: str, sets: RegionSets, selected: list[str]) -> str:
    ordered = f", ordered by {sets.network_unit}" if sets.sets else ""
    caption = f"{label}: mean matrices and their difference{ordered}"
    caption += f", adjusted for {joined(findings.adjusted_for)}." if findings.adjusted_for else "."
    if findings.is_score:
        caption += f" The participants are split at the median of {findings.design['Target']}."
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
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)
