"""Figures of where the edges lie."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from matplotlib.colors import LinearSegmentedColormap

from bids_conn.association.networks import is_selected
from bids_conn.phrases import counted, joined
from bids_conn.reports.group.edge_sets import EdgeSet, sets_of_regions, significant_sets, top_fives
from bids_conn.reports.group.figures import graphs, sheet
from bids_conn.reports.group.figures.sheet import FAINT, Plate
from bids_conn.reports.group.findings import WordedFindings
from bids_conn.reports.group.region_names import split_sets
from bids_conn.reports.wording import method_title

#: Sets of edges that get figures. The table and the BrainNet files hold the others too.
MOST_SETS = 12
_MOST_NETWORKS = 18
_BUSIEST = 3
_MOST_SIDES = 6


def plates(findings: WordedFindings) -> Iterator[Plate]:
    """Yield the findings in place and by network."""
    for edge_set in significant_sets(findings)[:MOST_SETS]:
        yield _in_place(findings, edge_set)
        yield from _by_network(findings, edge_set)


def region_plates(findings: WordedFindings) -> Iterator[Plate]:
    """Yield the significant regions with their strongest edges."""
    for edge_set in sets_of_regions(findings)[:MOST_SETS]:
        names = joined(edge_set.edges["region"].unique(), 8)
        caption = (
            f"{edge_set.label}: the strongest edges of {names}. It is the regions that are "
            "significant, so the edges are dashed. Width follows their statistic."
        )
        key = _key(findings, edge_set)
        yield graphs.draw_edges(findings, edge_set, "regions", key, caption, edge_set.is_placed)


def top_five_plates(findings: WordedFindings) -> Iterator[Plate]:
    """Yield each hemisphere's top edges."""
    for top in top_fives(findings):
        caption = (
            f"The edges that {findings.title_of(shows='ranking')} ranks highest in the "
            f"{top.ranked.label}, over views and cross-validation schemes. Width follows the mean "
            "weight. A solid edge is a finding in at least one view."
        )
        yield graphs.draw_edges(
            findings, top.ranked, top.ranked.name, graphs.SOLID_OR_DASHED, caption, False
        )


def _in_place(findings: WordedFindings, edge_set: EdgeSet) -> Plate:
    size = counted(len(edge_set.edges), "edge")
    caption = (
        f"{edge_set.label}: {size} in significant {method_title(edge_set.kind)} components. They "
        "are significant as a whole; none is thereby a finding by itself."
        if edge_set.is_components
        else f"{edge_set.label}: {size} with a significant {findings.words.difference}."
    )
    caption += f" Width follows the size of {findings.words.effect_name}."
    busiest = np.argsort(-edge_set.degrees, kind="stable")[:_BUSIEST]
    degrees = {edge_set.nodes["name"][node]: edge_set.degrees[node] for node in busiest}
    if hubs := [f"{name} ({degree})" for name, degree in degrees.items() if degree > 1]:
        caption += f" Nodes with the most edges: {joined(hubs)}."
    key = _key(findings, edge_set)
    return graphs.draw_edges(findings, edge_set, edge_set.name, key, caption, edge_set.is_placed)


def _key(findings: WordedFindings, edge_set: EdgeSet) -> dict[str, dict]:
    sides = _sides(findings, edge_set).items()
    return {findings.direction(group): {"color": own, "linewidth": 2} for group, own in sides}


def _sides(findings: WordedFindings, edge_set: EdgeSet) -> dict[str, str]:
    """Return the groups' colours: of two both, and of more those in which some edge is highest."""
    groups, highest = findings.groups, set(edge_set.edges["higher_in"])
    colours = sheet.colours_by_group(groups).items()
    return {group: colour for group, colour in colours if len(groups) == 2 or group in highest}


def _by_network(findings: WordedFindings, edge_set: EdgeSet) -> Iterator[Plate]:
    """Yield the counts of edges between lobes or networks, or else between hemispheres."""
    known = [column for column in ("network", "hemisphere") if edge_set.nodes[column].nunique() > 1]
    sides = _sides(findings, edge_set)
    if not known or not 0 < len(sides) <= _MOST_SIDES:
        return
    nodes = edge_set.nodes.replace({"hemisphere": {"L": "left", "R": "right"}})
    if known[0] == "network":
        sets = split_sets(findings, nodes)
        grouping, titles_of, unit, remark = sets.of_node, sets.titles, sets.unit, sets.explain()
    else:
        grouping, unit, remark = nodes["hemisphere"], "hemisphere", ""
        titles_of = {side: side for side in grouping.dropna()}
    if grouping.isna().any():
        grouping, titles_of = grouping.fillna("other"), titles_of | {"other": "other"}
    codes, names = pd.Index(list(titles_of)).get_indexer(grouping), pd.Index(titles_of.values())
    ends = codes[edge_set.pairs]
    involved = np.bincount(ends.ravel(), minlength=len(names))
    kept = np.sort(np.argsort(-involved, kind="stable")[:_MOST_NETWORKS])
    if findings.options.get("edges") or findings.options.get("edges_within"):
        kept = kept[involved[kept] > 0]  # the others may have no analysed edge
    counts = np.zeros((len(sides), len(names), len(names)), dtype=int)
    side = pd.Index(list(sides)).get_indexer(edge_set.edges["higher_in"]).clip(0)
    np.add.at(counts, (side, ends.max(axis=1), ends.min(axis=1)), 1)
    counts = counts[:, kept][:, :, kept]
    labels = [sheet.wrap(name, 30) for name in names[kept]]
    cell = max(0.1 + sheet.LINE * sheet.count_lines(labels), 0.08 + 0.06 * len(str(counts.max())))
    size = len(kept) * cell
    titles, under = list(map(findings.direction, sides)), 0.3 + max(map(len, labels)) / 14
    figure, grid = sheet.panels(titles, (size, size), columns=2, gap=(max(0.3, 1.6 - size), under))
    blank = np.triu(np.ones_like(counts[0], dtype=bool), 1)
    if edges_of := findings.edges_of:  # a pair without an analysed edge has no count
        is_touched = np.isin(kept, codes[is_selected(nodes, edges_of)])
        blank |= ~np.logical_or.outer(is_touched, is_touched)
    for axes, matrix, colour in zip(grid, counts, sides.values(), strict=True):
        shades = LinearSegmentedColormap.from_list("", ["#f6f7f9", colour])
        cells = np.ma.masked_array(matrix, blank)
        # The shades stop short of the full colour, so that dark figures stay legible.
        axes.pcolor(cells, cmap=shades, vmin=0, vmax=1.7 * counts.max(), edgecolors=FAINT, lw=0.3)
        for row, column in np.argwhere(matrix):
            count = str(matrix[row, column])
            axes.text(column + 0.5, row + 0.5, count, ha="center", va="center", fontsize=7)
        middles = np.arange(len(kept)) + 0.5
        axes.set_xticks(middles, labels, rotation=90)
        axes.set_yticks(*((middles, labels) if axes in grid[::2] else ([],)))
        sheet.remove_frame(axes)
    caption = f"{edge_set.label}: all those edges, counted by {unit}. Larger ones hold more edges "
    caption += f"by their size alone, and the counts are not tested.{remark}"
    if len(kept) < len(names):
        caption += f" Shown are the {len(kept)} most involved of {len(names)}."
    yield Plate(f"{edge_set.name}_summary", edge_set.name, figure, caption)
