"""All that the report shows of colourings: their rule, signatures, and the steadiest edges.

``templates/group/colouring.html`` is its part of the page.
"""

from collections.abc import Iterator
from dataclasses import replace
from itertools import combinations

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from bids_conn.analysis.findings import ANALYSIS, CONNECTOME, EDGE, Key
from bids_conn.phrases import counted
from bids_conn.reports.group.edge_sets import EdgeSet, build_edge_set, file_stem
from bids_conn.reports.group.figures import graphs, sheet
from bids_conn.reports.group.figures.sheet import FAINT, MUTED, Plate
from bids_conn.reports.group.figures.values import pair_title, with_values
from bids_conn.reports.group.findings import WordedFindings
from bids_conn.reports.wording import p_text

#: By the name of a colouring: what replaces an edge's values; then what a point's colour is.
_RULES = {
    "mixture": "the likeliest component of a Gaussian mixture over its modalities, with one to "
    "five components and the covariance family chosen by BIC [@scrucca2016]",
    "quantile": "the side of each modality's median",
}
_COLOURS = {
    "mixture": "its component of that edge's mixture",
    "quantile": "its side of each modality's median",
}
#: The meaning of what a colouring adds to ``performance.tsv``.
COLUMNS = {"single_component_share": "edges with a single component, which carry no information"}
_MOST_SIGNATURES = 6
#: The first few are unlike the groups' colours, which mean something else.
_COMPONENT_COLOURS = (
    *("#009e73", "#332288", "#cc79a7", "#999933", "#56b4e9"),
    *("#882255", "#e69f00", "#999999", "#000000"),
)


def describe_rules(findings: WordedFindings) -> list[str]:
    """Return the methods text's sentence on each colouring that was used."""
    return [
        f"Where colourings were used, each edge's values were replaced by {_RULES[name]}, fitted "
        "in the training set; an absent connection was a colour of its own."
        for name in dict.fromkeys(analysis["colouring"] for analysis in findings.analyses)
        if name
    ]


def signature_edges(findings: WordedFindings) -> list[pd.DataFrame]:
    """Return, for each connectome, the edges whose signatures may be shown, findings first.

    If their method's accuracy is significant, they are all that it ever chose; else its findings.
    Of several cross-validation schemes, the most accurate speaks.
    """
    tables = []
    showing = findings.ranked["method"].isin(findings.methods(shows="signatures"))
    fitted = findings.ranked[showing].drop_duplicates(CONNECTOME)
    for analysis in [] if findings.is_applied else fitted.to_dict("records"):
        rows = findings.rows_of("edges", analysis, ANALYSIS)
        rows = rows.assign(is_finding=rows["p_fwer"] <= findings.alpha)
        rows = rows[rows["is_finding"] | (analysis["significant"] & (rows["score"] > 0))]
        if len(rows):
            tables.append(rows.sort_values("is_finding", ascending=False, kind="stable"))
    return tables


def stable_sets(findings: WordedFindings) -> list[EdgeSet]:
    """Return those edges that were chosen in every fold, weighted by −log₁₀ of Fisher's p.

    That test is of two groups. Otherwise the weight is the method's own score.
    """
    sets = []
    for table in signature_edges(findings):
        rows = table[table["selected_share"] == 1].assign(weight=lambda rows: rows["score"])
        if "fisher_p" in rows:
            rows = rows.assign(weight=-np.log10(rows["fisher_p"].clip(lower=np.finfo(float).tiny)))
        if len(rows):
            rows = rows.sort_values("weight", ascending=False, kind="stable")
            sets.append(build_edge_set(findings, "every-fold", rows))
    return sets


def stable_plates(findings: WordedFindings) -> Iterator[Plate]:
    """Yield the edges that were chosen in every fold."""
    for stable in stable_sets(findings):
        plain = replace(stable, edges=stable.edges.assign(higher_in=None))
        width = "−log p of Fisher's exact test, which is uncorrected and only describes"
        caption = (
            f"{stable.label}: {counted(len(stable.edges), 'edge')} that "
            f"{findings.title_of(shows='signatures')} chose in every fold. Width follows "
            f"{width if 'fisher_p' in stable.edges else 'its score'}."
        )
        yield graphs.draw_edges(
            findings, plain, "signatures", graphs.SOLID_OR_DASHED, caption, stable.is_placed
        )


def signature_plates(findings: WordedFindings) -> Iterator[Plate]:
    """Yield the participants' colours at each connectome's top edges."""
    for table in signature_edges(findings):
        if len(edges := with_values(table, findings.tables["signatures"])):
            yield _signatures(findings, edges)


def _signatures(findings: WordedFindings, table: pd.DataFrame) -> Plate:
    modalities = findings.rows_of("signatures", table.iloc[0], EDGE)["modality"].unique()
    pairs = list(combinations(modalities, 2))[:3] or [(modalities[0], None)]
    edges = table.head(_MOST_SIGNATURES if len(pairs) == 1 else 3).to_dict("records")
    cells = [(edge, pair) for edge in edges for pair in pairs]
    titles = [
        f"{pair_title(edge)}\n{'a finding' if edge['is_finding'] else 'not a finding'} "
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
    colouring = _COLOURS[findings.options["colouring"]]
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


def _signature(
    axes: Axes, findings: WordedFindings, edge: Key, across: str, up: str | None
) -> None:
    """Draw one modality against another, or against the group if there is no other."""
    rows = findings.rows_of("signatures", edge, EDGE)
    values = {name: own["value"].to_numpy() for name, own in rows.groupby("modality")}
    colours = rows["colour"][rows["modality"] == across].to_numpy(dtype=int)
    codes = findings.target.values
    order = sheet.drawing_order(codes, *(values[name] for name in (across, up) if name), colours)
    values = {name: own[order] for name, own in values.items()}
    colours, codes = colours[order], codes[order]
    x = _with_margin(axes, "x", values[across])
    axes.set_xlabel(sheet.wrap(findings.quantity_of(edge, across, as_shares=True).label, 28))
    if up is None:
        y = codes + 0.3 * sheet.jitter(len(codes))
        axes.set_yticks([])
    else:
        y = _with_margin(axes, "y", values[up])
        axes.set_ylabel(sheet.wrap(findings.quantity_of(edge, up, as_shares=True).label, 28))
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
