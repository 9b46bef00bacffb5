"""Figures of data quality: the mark of head motion on edges, and atypical participants."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator
from scipy.stats import norm

from bids_conn.analysis.findings import CONNECTOME
from bids_conn.reports.group.figures import sheet
from bids_conn.reports.group.figures.sheet import FAINT, INK, MUTED, Plate
from bids_conn.reports.group.findings import WordedFindings
from bids_conn.reports.wording import number

_MOST_CONNECTOMES = 4
_DISTANCE_BINS = 12


def plates(findings: WordedFindings) -> Iterator[Plate]:
    """Yield the figures of the section on quality."""
    if len(findings.tables["motion"]):
        yield _motion(findings)
    if len(findings.tables["quality"]):
        yield _typicality(findings)


def _motion(findings: WordedFindings) -> Plate:
    parts = [rows for _, rows in findings.tables["motion"].groupby(CONNECTOME, sort=False)]
    spread, cells = 1 / np.sqrt(findings.motion_count - 1), []
    for rows in parts[:_MOST_CONNECTOMES]:
        label = findings.connectome_label(rows.iloc[0])
        title = f"{label}: median |r| = {number(rows['correlation'].abs().median())}"
        cells.append((title, rows, False))
        placed = rows.dropna(subset="distance")
        if min(placed["distance"].nunique(), placed["correlation"].nunique()) > 1:
            trend = placed["distance"].corr(placed["correlation"], method="spearman")
            cells.append((f"{label}: with distance, Spearman's ρ = {number(trend)}", placed, True))
    figure, grid = sheet.panels([cell[0] for cell in cells], (2.9, 1.4), columns=2, gap=(0.8, 0.6))
    for axes, (_, rows, by_distance) in zip(grid, cells, strict=True):
        if by_distance:
            _against_distance(axes, rows)
        else:
            _histogram(axes, rows["correlation"], spread)
    caption = (
        f"{findings.words.motion_subject} mean head motion over participants, before any "
        "adjustment. The curve is what chance alone gives, with a median |r| of about "
        f"{number(norm.ppf(0.75) * spread)}. Motion shows as a wider or shifted histogram, and as "
        "correlations that fall with the distance between the nodes (the line is their median)."
    )
    if len(parts) > _MOST_CONNECTOMES:
        caption += f" Shown are {_MOST_CONNECTOMES} connectomes of {len(parts)}."
    return Plate("motion", "motion", figure, caption)


def _histogram(axes: Axes, correlations: pd.Series, spread: float) -> None:
    reach = min(1.0, max(4 * spread, correlations.abs().max()))
    axes.stairs(*np.histogram(correlations, 41, (-reach, reach), density=True), fill=True, fc=FAINT)
    r = np.linspace(-reach, reach, 101)
    axes.plot(r, norm.pdf(r, scale=spread), color=INK, linewidth=1)
    axes.set(xlabel="correlation with motion", yticks=[])
    axes.xaxis.set_major_locator(MaxNLocator(5, symmetric=True))
    axes.spines["left"].set_visible(False)


def _against_distance(axes: Axes, rows: pd.DataFrame) -> None:
    axes.plot(rows["distance"], rows["correlation"], **sheet.dots(MUTED, len(rows)))
    axes.axhline(0, color=INK, linewidth=0.5)
    bins = pd.qcut(rows["distance"], _DISTANCE_BINS, labels=False, duplicates="drop")
    medians = rows.groupby(bins)[["distance", "correlation"]].median()
    axes.plot(medians["distance"], medians["correlation"], color=sheet.PALETTE[5], linewidth=1.6)
    axes.set(xlabel="distance (mm)", ylabel="correlation with motion")
    axes.yaxis.set_major_locator(MaxNLocator(4))


def _typicality(findings: WordedFindings) -> Plate:
    table = findings.tables["quality"]
    parts = [rows for _, rows in table.groupby(CONNECTOME, sort=False)]
    figure, axes = sheet.rows_panel([findings.connectome_label(rows.iloc[0]) for rows in parts], 5)
    outlying = sheet.marker("x", sheet.PALETTE[5])
    for row, rows in enumerate(parts):
        values, is_outlier = rows["typicality"].to_numpy(), rows["outlier"].to_numpy(dtype=bool)
        order = sheet.drawing_order(values, is_outlier)
        values, is_outlier = values[order], is_outlier[order]
        y = row + 0.3 * sheet.jitter(len(values))
        axes.plot(values[~is_outlier], y[~is_outlier], **sheet.dots(MUTED, len(rows)))
        axes.plot(values[is_outlier], y[is_outlier], **outlying)
    axes.set_xlabel("correlation with the median connectome")
    axes.xaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5]))
    if table["outlier"].any():
        sheet.key_below(axes, {"outlier": outlying}, 0.48)
    caption = "How like the sample's median connectome each participant's is."
    return Plate("typicality", "outliers", figure, caption)
