"""Figures of the participants' own values on single edges."""

from collections.abc import Iterator
from itertools import combinations

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.ticker import MaxNLocator

from bids_conn.phrases import joined
from bids_conn.reports.group.edge_sets import file_stem, signature_edges
from bids_conn.reports.group.figures import sheet
from bids_conn.reports.group.figures.sheet import FAINT, INK, MUTED, Plate
from bids_conn.reports.group.findings import EDGE, Findings, Key
from bids_conn.reports.group.quantities import quantity_of
from bids_conn.reports.wording import number, p_text

_MOST_DISTRIBUTIONS = 12
_MOST_SIGNATURES = 6
#: The first few are unlike the groups' colours, which mean something else.
_COMPONENT_COLOURS = (
    *("#009e73", "#332288", "#cc79a7", "#999933", "#56b4e9"),
    *("#882255", "#e69f00", "#999999", "#000000"),
)


def plates(findings: Findings) -> Iterator[Plate]:
    """Yield the top findings' values against the target, and the signatures."""
    strongest = findings.shifted_edges.head(_MOST_DISTRIBUTIONS)
    edges = _with_values(findings.shifted_edges, findings.tables["edge_values"])
    if len(edges := edges.head(_MOST_DISTRIBUTIONS)):
        # Older results may lack the values of the strongest.
        is_top = np.array_equal(edges[EDGE], strongest[EDGE])
        yield _distributions(findings, edges, "The strongest findings" if is_top else "Findings")
    for table in signature_edges(findings):
        if len(edges := _with_values(table, findings.tables["signatures"])):
            yield _signatures(findings, edges)


def _with_values(edges: pd.DataFrame, values: pd.DataFrame) -> pd.DataFrame:
    return edges.merge(values[EDGE].drop_duplicates(), on=EDGE)


def _distributions(findings: Findings, table: pd.DataFrame, which: str) -> Plate:
    edges, words = table.to_dict("records"), findings.words
    titles = [
        f"{_pair(each)}\n{findings.connectome_label(each) + ', ' if findings.has_several else ''}"
        f"{words.effect_symbol} = {number(each[words.effect])}"
        for each in edges
    ]
    names = [sheet.wrap(name, 12) for name in findings.groups]
    width = float(np.clip(0.25 * len(names), 1.7, 7))
    is_upright = len(names) > 2 and max(map(len, names)) * len(names) > 13 * width
    under = (
        0.9 if is_upright else 0.3 if findings.is_score else sheet.LINE * sheet.count_lines(names)
    )
    figure, grid = sheet.panels(
        titles, (width, 1.15), max(1, int(7.7 // (width + 0.85))), (0.85, 0.25 + under)
    )
    for axes, edge in zip(grid, edges, strict=True):
        rows = findings.rows_of("edge_values", edge, [*EDGE, "modality"])
        values = rows["value"].to_numpy()
        if findings.is_score:
            _against_score(axes, findings, values)
        else:
            _by_group(axes, findings, values)
            axes.set_xticks(range(len(names)), names, rotation=90 if is_upright else 0)
        axes.set_ylabel(sheet.wrap(quantity_of(findings, edge, edge["modality"]).label, 20))
        axes.yaxis.set_major_locator(MaxNLocator(4))
    marks = "one point for each participant and a box for the median and quartiles"
    if findings.is_score:
        marks = "one point for each participant and the fitted line"
    elif findings.is_paired:
        marks = "a line from each person's first value to their second, and boxes for the quartiles"
    caption = (
        f"{which}, in order of {words.effect_name}, with {marks}. They were picked for their "
        f"{words.difference}s, so {words.effect_symbol} overstates what a new study would find."
    )
    if findings.adjusted_for:
        when = "before" if findings.is_version_1 else "after"
        columns = joined(findings.adjusted_for)
        caption += f" Values and {words.effect_symbol} are {when} adjustment for {columns}."
    return Plate("distributions", "distributions", figure, caption)


def _by_group(axes: Axes, findings: Findings, values: np.ndarray) -> None:
    """Draw values that are in the order of the sample's rows."""
    codes, colours = findings.target.values, sheet.group_colours(len(findings.groups))
    for code, colour in enumerate(colours):
        own = np.sort(values[codes == code])
        style = sheet.dots(colour, len(values), sheet.group_marker(code))
        axes.plot(code + (0 if findings.is_paired else 0.22) * sheet.jitter(len(own)), own, **style)
        low, middle, high = np.percentile(own, [25, 50, 75])
        box = code + 0.3 * np.array([-1, 1, 1, -1, -1])
        axes.plot(box, [low, low, high, high, low], color=INK, linewidth=0.6)
        axes.plot(box[:2], [middle, middle], color=INK, linewidth=1.4)
    if findings.is_paired:
        lines = np.column_stack([codes, values]).reshape(-1, 2, 2)
        lines = lines[sheet.drawing_order(*lines[:, :, 1].T)]
        look = {"alpha": style["alpha"], "rasterized": style["rasterized"], "zorder": 1}
        axes.add_collection(LineCollection(list(lines), colors=MUTED, linewidths=0.4, **look))
    axes.set_xlim(-0.55, len(colours) - 0.45)


def _against_score(axes: Axes, findings: Findings, values: np.ndarray) -> None:
    order = sheet.drawing_order(findings.target.values, values)
    score, values = findings.target.values[order], values[order]
    axes.plot(score, values, **sheet.dots(sheet.group_colours(1)[0], len(values)))
    axes.plot(*np.polynomial.Polynomial.fit(score, values, 1).linspace(2), color=INK, linewidth=1.2)
    axes.set_xlabel(sheet.wrap(findings.design["Target"], 28))
    axes.xaxis.set_major_locator(MaxNLocator(4))


def _signatures(findings: Findings, table: pd.DataFrame) -> Plate:
    modalities = findings.rows_of("signatures", table.iloc[0], EDGE)["modality"].unique()
    pairs = list(combinations(modalities, 2))[:3] or [(modalities[0], None)]
    edges = table.head(_MOST_SIGNATURES if len(pairs) == 1 else 3).to_dict("records")
    cells = [(edge, pair) for edge in edges for pair in pairs]
    titles = [
        f"{_pair(edge)}\n{'a finding' if edge['is_finding'] else 'not a finding'} "
        f"(p = {p_text(edge['p_fwer'])})"
        for edge, _ in cells
    ]
    figure, grid = sheet.panels(titles, (1.7, 1.6), columns=3, gap=(0.85, 0.75))
    for axes, (edge, pair) in zip(grid, cells, strict=True):
        _signature(axes, findings, edge, *pair)
    key = {
        group: sheet.marker(sheet.group_marker(code), MUTED, filled=bool(code))
        for code, group in enumerate(findings.groups)
    }
    sheet.key_below(sheet.last_row_start(grid, 3), key, 0.62)
    label = findings.connectome_label(edges[0])
    colouring = (
        "its component of that edge's mixture"
        if findings.options["colouring"] == "mixture"
        else "its side of each modality's median"
    )
    caption = (
        f"{label}: signatures of {findings.title_of(shows='signatures')}'s top edges. A point is a "
        f"participant: its shape is the group, and its colour is {colouring}, fitted to everyone "
        "without the groups."
    )
    if any(axes.patches for axes in grid):
        caption += " Points in a grey margin have no connection in that modality."
    if findings.is_paired:
        caption += " Everyone has two points: each scan minus the mean of both."
    if findings.adjusted_for:
        caption += " Values are after adjustment."
    return Plate(file_stem("signatures", label), "signatures", figure, caption)


def _signature(axes: Axes, findings: Findings, edge: Key, across: str, up: str | None) -> None:
    """Draw one modality against another, or against the group if there is no other."""
    rows = findings.rows_of("signatures", edge, EDGE)
    values = {name: own["value"].to_numpy() for name, own in rows.groupby("modality")}
    colours, codes = (
        rows["colour"][rows["modality"] == across].to_numpy(dtype=int),
        findings.target.values,
    )
    order = sheet.drawing_order(codes, *(values[each] for each in (across, up) if each), colours)
    values = {name: own[order] for name, own in values.items()}
    colours, codes = colours[order], codes[order]
    x = _with_margin(axes, "x", values[across])
    axes.set_xlabel(sheet.wrap(quantity_of(findings, edge, across, coloured=True).label, 28))
    if up is None:
        y = codes + 0.3 * sheet.jitter(len(codes))
        axes.set_yticks([])
    else:
        y = _with_margin(axes, "y", values[up])
        axes.set_ylabel(sheet.wrap(quantity_of(findings, edge, up, coloured=True).label, 28))
    shades = np.take(_COMPONENT_COLOURS, colours, mode="wrap")
    for code in range(len(findings.groups)):
        own = codes == code
        style = {"facecolors": shades[own] if code else "none", "edgecolors": shades[own]}
        style |= {"rasterized": len(codes) >= sheet.CROWD, "linewidths": 0.7, "alpha": 0.85}
        axes.scatter(x[own], y[own], 12, marker=sheet.group_marker(code), **style)


def _with_margin(axes: Axes, name: str, values: np.ndarray) -> np.ndarray:
    """Set an axis's ticks, and return the values with the missing ones in a band under the rest."""
    known = values[np.isfinite(values)]
    low, high = (known.min(), known.max()) if len(known) else (0.0, 0.0)
    span = (high - low) or 1.0
    ticks = np.asarray(MaxNLocator(4).tick_values(low, low + span))
    getattr(axes, f"set_{name}ticks")(ticks[(ticks >= low) & (ticks <= low + span)])
    if len(known) < len(values):
        band = axes.axvspan if name == "x" else axes.axhspan
        band(low - 0.24 * span, low - 0.08 * span, color=FAINT, alpha=0.4, linewidth=0)
    return np.where(
        np.isfinite(values), values, low - (0.16 + 0.05 * sheet.jitter(len(values))) * span
    )


def _pair(edge: Key) -> str:
    return f"{edge['node_a']} –\n{edge['node_b']}"
