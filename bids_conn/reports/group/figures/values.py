"""Figures of the participants' own values on single edges."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.ticker import MaxNLocator

from bids_conn.analysis.findings import EDGE, Key
from bids_conn.phrases import joined
from bids_conn.reports.group.figures import sheet
from bids_conn.reports.group.figures.sheet import INK, MUTED, Plate
from bids_conn.reports.group.findings import WordedFindings
from bids_conn.reports.wording import number

_MOST_DISTRIBUTIONS = 12


def plates(findings: WordedFindings) -> Iterator[Plate]:
    """Yield the top findings' values against the target."""
    if findings.is_formula:  # they are drawn with its fitted values
        return
    strongest = findings.shifted_edges.head(_MOST_DISTRIBUTIONS)
    edges = with_values(findings.shifted_edges, findings.tables["edge_values"])
    if len(edges := edges.head(_MOST_DISTRIBUTIONS)):
        # Older results may lack the values of the strongest.
        is_top = np.array_equal(edges[EDGE], strongest[EDGE])
        yield _distributions(findings, edges, "The strongest findings" if is_top else "Findings")


def with_values(edges: pd.DataFrame, values: pd.DataFrame) -> pd.DataFrame:
    """Return those of the edges that a table of values holds."""
    return edges.merge(values[EDGE].drop_duplicates(), on=EDGE)


def _distributions(findings: WordedFindings, table: pd.DataFrame, which: str) -> Plate:
    edges, words = table.to_dict("records"), findings.words
    titles = [
        f"{pair_title(edge)}\n"
        + (f"{findings.connectome_label(edge)}, " if findings.has_several else "")
        + f"{words.effect_symbol} = {number(edge[findings.columns.effect])}"
        for edge in edges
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
        axes.set_ylabel(sheet.wrap(findings.quantity_of(edge, edge["modality"]).label, 20))
        axes.yaxis.set_major_locator(MaxNLocator(4))
    caption = (
        f"{which}, in order of {words.effect_name}, with {words.values_marks}. They were picked "
        f"for their {words.difference}s, so {words.effect_symbol} overstates what a new study "
        "would find."
    )
    if findings.adjusted_for:
        when = "before" if findings.is_version_1 else "after"
        columns = joined(findings.adjusted_for)
        caption += f" Values and {words.effect_symbol} are {when} adjustment for {columns}."
    return Plate("distributions", "distributions", figure, caption)


def _by_group(axes: Axes, findings: WordedFindings, values: np.ndarray) -> None:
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


def _against_score(axes: Axes, findings: WordedFindings, values: np.ndarray) -> None:
    order = sheet.drawing_order(findings.target.values, values)
    score, values = findings.target.values[order], values[order]
    axes.plot(score, values, **sheet.dots(sheet.group_colours(1)[0], len(values)))
    axes.plot(*np.polynomial.Polynomial.fit(score, values, 1).linspace(2), color=INK, linewidth=1.2)
    axes.set_xlabel(sheet.wrap(findings.design["Target"], 28))
    axes.xaxis.set_major_locator(MaxNLocator(4))


def pair_title(edge: Key) -> str:
    """Name an edge on two lines."""
    return f"{edge['node_a']} –\n{edge['node_b']}"
