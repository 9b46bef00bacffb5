"""Figures of a linear model: each group's slope or trajectory, and the design matrix."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.ticker import MaxNLocator

from bids_conn.analysis.findings import EDGE, SUBJECT, Key
from bids_conn.phrases import joined
from bids_conn.reports.group.edge_sets import file_stem
from bids_conn.reports.group.figures import sheet
from bids_conn.reports.group.figures.sheet import INK, Plate
from bids_conn.reports.group.figures.values import pair_title
from bids_conn.reports.group.findings import WordedFindings
from bids_conn.reports.group.model_findings import ModelFindings, TestedTerm
from bids_conn.reports.wording import number

_MOST_EDGES, _MOST_PAIRS, _MOST_CONNECTOMES = 6, 3, 3
_COLUMNS = 3
#: The columns of a term of the design matrix are drawn together no wider than so many.
_WIDEST_TERM = 5


def plates(findings: WordedFindings) -> Iterator[Plate]:
    """Yield each tested term's fitted values, and then the design matrix."""
    if isinstance(findings, ModelFindings):
        yield from (_fitted(findings, term) for term in findings.terms.values())
        yield _design_matrix(findings)


def _panels_of(findings: ModelFindings, term: str) -> list[tuple[str, Key]]:
    """Return the titles of the strongest findings, and then of the mean over all edges."""
    drawn = findings.tables["marginal_means"].dropna(subset="node_a")[EDGE].drop_duplicates()
    edges = findings.shifted_edges.merge(drawn[drawn["term"] == term]).head(_MOST_EDGES)
    found = [(pair_title(edge), edge) for edge in edges.to_dict("records")]
    pairs = [row for own in findings.networks for row in own.found.to_dict("records")]
    pairs = [row for row in pairs if row["is_shifted"] and row["term"] == term]
    found += [(f"mean {row['place']}", row) for row in pairs[:_MOST_PAIRS]]
    symbol, effect = findings.words.effect_symbol, findings.columns.effect
    found = [(f"{title}\n{symbol} = {number(row[effect])}", row) for title, row in found]
    overall = findings.tables["network_values"].loc[lambda rows: rows["network_a"].isna()]
    overall = overall[overall["term"] == term][[*SUBJECT, "modality"]].drop_duplicates()
    found += [
        ("mean of all edges", row) for row in overall.head(_MOST_CONNECTOMES).to_dict("records")
    ]
    if len(findings.settings["Connectomes"]) == 1:
        return found
    return [(f"{row['connectome']}: {title}", row) for title, row in found]


def _fitted(findings: ModelFindings, term: TestedTerm) -> Plate:
    titles, shown = zip(*_panels_of(findings, term.name), strict=True)
    last = term.parts[-1]
    labels = [sheet.wrap(level, 12) for level in last.levels or ()]
    is_upright = sum(max(map(len, label.split("\n"))) + 2 for label in labels) > 32
    under = 0.9 if is_upright else 0.3
    size = (3.4, 2.2) if len(shown) == 1 else (1.85, 1.4)
    figure, grid = sheet.panels(titles, size, _COLUMNS, (0.85, 0.35 + under))
    for axes, finding in zip(grid, shown, strict=True):
        key = _panel(axes, findings, term, finding)
        axes.set_ylabel(sheet.wrap(findings.quantity_of(finding, finding["modality"]).label, 22))
        axes.yaxis.set_major_locator(MaxNLocator(4))
        axes.set_xlabel(sheet.wrap(last.column + (f" ({last.units})" if last.units else ""), 28))
        if labels:
            axes.set_xticks(range(len(labels)), labels, rotation=90 if is_upright else 0)
            axes.set_xlim(-0.45, len(labels) - 0.55)
        else:
            axes.xaxis.set_major_locator(MaxNLocator(5))
    if term.parts[1:]:
        sheet.key_below(sheet.last_row_start(grid, _COLUMNS), key, 0.2 + under)
    people = "A thin line joins one person's scans" if last.is_within else "A point is one scan"
    caption = (
        f"{term.name}: the model's {'estimated marginal means' if labels else 'fitted values'}, "
        f"with 95% confidence intervals. {people}, less the fitted part of the model's other terms."
    )
    if f"{last.name}²" in findings.added_terms:
        caption += (
            f" One of those is {last.name}², so a line has the slope at the mean {last.name}."
        )
    if numbers := [part.column for part in term.parts[:-1] if not part.levels]:
        caption += (
            f" The groups are one standard deviation below and above the mean {joined(numbers)}."
        )
    if any("higher_in" in finding for finding in shown):
        caption += (
            " Findings were picked for their size, which overstates what a new study would find."
        )
    caption += " The mean of all edges only describes, and was not tested."
    return Plate(file_stem("model", term.name), "fitted", figure, caption)


def _panel(axes: Axes, findings: ModelFindings, term: TestedTerm, finding: Key) -> dict[str, dict]:
    """Draw everyone's values and the model's, and return the groups' key."""
    sample, last = findings.tables["sample"], term.parts[-1]
    table = "edge_values" if "node_a" in finding else "network_values"
    values = findings.rows_about(table, finding).loc[
        lambda rows: rows["modality"] == finding["modality"]
    ]
    means = findings.rows_about("marginal_means", finding).fillna({"group": ""})
    cells, groups = _cells(sample, term), list(means.groupby("group", sort=False))
    x = (
        pd.Index(last.levels).get_indexer(sample[last.column])
        if last.levels
        else sample[last.column]
    )
    points = pd.DataFrame({"x": np.asarray(x, float), "y": values["value"].to_numpy()})
    key = {}
    for code, (name, fit) in enumerate(groups):
        colour, shape = sheet.group_colours(len(groups))[code], sheet.group_marker(code)
        step = 0.5 / len(groups) if last.levels else 0
        shift = step * (code - (len(groups) - 1) / 2) * (0.4 if last.is_within else 1.4)
        own = points[cells == code].assign(x=lambda rows, shift=shift: rows["x"] + shift)
        if last.is_within:
            _trajectories(axes, own, sample["participant_id"], colour)
        own = own.iloc[sheet.drawing_order(own["x"], own["y"])]
        spread = 0 if last.is_within else 0.45 * step * sheet.jitter(len(own))
        look = sheet.dots(colour, len(points), shape)
        axes.plot(own["x"] + spread, own["y"], **look | {"alpha": 0.7 * look["alpha"]})
        if last.levels:
            at = np.arange(len(fit)) + shift
            axes.vlines(at, fit["ci_low"], fit["ci_high"], INK, linewidth=1, zorder=3)
            line: dict[str, Any] = {
                "linestyle": "-" if last.is_within else "",
                "linewidth": 2,
                "zorder": 4,
            }
            axes.plot(at, fit["estimate"], **sheet.marker(shape, colour) | line, mec=INK, mew=0.6)
        else:
            axes.fill_between(fit["value"], fit["ci_low"], fit["ci_high"], fc=colour, alpha=0.2)
            axes.plot(fit["value"], fit["estimate"], color=colour, linewidth=2, zorder=4)
        key[str(name)] = sheet.marker(shape, colour) | {"linestyle": "-"}
    return key


def _cells(sample: pd.DataFrame, term: TestedTerm) -> np.ndarray:
    """Return each scan's position among the groups of the marginal means."""
    cells = np.zeros(len(sample), dtype=int)
    for part in term.parts[:-1]:
        own = sample[part.column]
        codes = pd.Index(part.levels).get_indexer(own) if part.levels else own > own.mean()
        cells = cells * len(part.levels or "ab") + np.asarray(codes)
    return cells


def _trajectories(axes: Axes, points: pd.DataFrame, people: pd.Series, colour: str) -> None:
    by_person = points.sort_values("x").groupby(people)
    # Sorted by their values, since the order of the ids must not show.
    lines = sorted(own.to_numpy().tolist() for _, own in by_person)
    look = sheet.dots(colour, len(points))
    style = {"alpha": 0.5 * look["alpha"], "rasterized": look["rasterized"], "zorder": 1}
    axes.add_collection(LineCollection(lines, colors=colour, linewidths=0.4, **style))


def _design_matrix(findings: ModelFindings) -> Plate:
    terms = pd.Series([column["term"] for column in findings.design["Columns"]])
    matrix = findings.tables["design"].iloc[:, -len(terms) :].to_numpy(dtype=float)
    matrix = matrix[sheet.drawing_order(*matrix.T)]
    shades = (matrix - matrix.min(axis=0)) / np.maximum(np.ptp(matrix, axis=0), 1e-300)
    shades[:, 0] = 1
    columns = terms.groupby(terms, sort=False).indices
    widths = np.array([min(len(own), _WIDEST_TERM) for own in columns.values()])
    ends = np.cumsum(widths)
    figure, (axes,) = sheet.panels([""], (min(0.32 * ends[-1], 6.5), 2.4))
    for own, end, width in zip(columns.values(), ends, widths, strict=True):
        extent = (end - width, end, len(matrix), 0)
        axes.imshow(
            shades[:, own],
            "gray",
            vmin=0,
            vmax=1,
            aspect="auto",
            interpolation="none",
            extent=extent,
        )
    axes.vlines(ends, 0, len(matrix), sheet.PALETTE[4], linewidth=0.8)
    labels = [sheet.wrap(name, 30) for name in columns]
    axes.set_xticks(ends - widths / 2, labels, rotation=45, ha="right", rotation_mode="anchor")
    for label, name in zip(axes.get_xticklabels(), columns, strict=True):
        label.set_fontweight("bold" if name in findings.terms else "normal")
    axes.set(xlim=(0, ends[-1]), ylabel="scans", yticks=[0, len(matrix)])
    axes.spines[:].set_visible(True)
    caption = (
        "The design matrix, with its rows sorted. Each column runs from black at its least value "
        "to white at its largest. Tested terms are in bold."
    )
    return Plate("design_matrix", "design matrix", figure, caption)
