"""Figures of how well the models predict."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator, PercentFormatter

from bids_conn.analysis.findings import ANALYSIS, matching
from bids_conn.io.phenotypes.participants import header_key
from bids_conn.phrases import counted
from bids_conn.reports.group.figures import sheet
from bids_conn.reports.group.figures.sheet import FAINT, INK, MUTED, Plate
from bids_conn.reports.group.findings import WordedFindings
from bids_conn.reports.wording import method_title, p_text
from bids_conn.runtime.limits import FEWEST_DESCRIBED

_MOST_NULLS = 9
_MOST_SITES = 40
_MOST_BINS = 25
_SHAPES = "osD^v"
_BAND = {"color": FAINT, "linewidth": 8, "solid_capstyle": "butt"}


def plates(findings: WordedFindings) -> Iterator[Plate]:
    """Yield the figures of the section on performance."""
    if findings.ranked.empty:
        return
    yield _side_by_side(findings)
    views = findings.performance[findings.performance["connectome"].isin(findings.morphological)]
    if views["connectome"].str[3:].nunique() > 1 or views["cv"].nunique() > 1:
        yield _by_view(findings, views)
    if findings.permutations:
        yield _null_distributions(findings)
    if len(_named_sites(findings)):
        yield _by_site(findings)


def _side_by_side(findings: WordedFindings) -> Plate:
    table, alone = findings.performance, findings.design["ConfoundsAlone"]
    if findings.is_score:  # r is of what the confounds leave, so theirs is on another footing
        alone = None
    figure, axes = sheet.rows_panel([*table["label"], *(["confounds alone"] if alone else [])], 3.6)
    rows = np.arange(len(table))
    axes.axvline(findings.target.chance, color=MUTED, linewidth=0.6, linestyle=":")
    _estimates(findings, axes, table, rows, "o", INK)
    key = {}
    if findings.is_tested:
        null = findings.tables["null"].groupby(ANALYSIS)[findings.columns.metric]
        order = pd.MultiIndex.from_frame(table[ANALYSIS])
        low, high = (null.quantile(share)[order] for share in (0.025, 0.975))
        axes.hlines(rows, low, high, color=FAINT, linewidth=8, zorder=0)
        beside = axes.get_yaxis_transform()
        for row, (p, significant) in enumerate(table[["p_fwer", "significant"]].to_numpy()):
            weight = "bold" if significant else "normal"
            axes.text(1.04, row, p_text(p), transform=beside, va="center", weight=weight)
        axes.text(1.04, 1, "corrected p", transform=axes.transAxes, va="bottom", color=MUTED)
        key = {
            "significant": sheet.marker(),
            "not significant": sheet.marker(filled=False),
            f"permuted {findings.words.shuffled}": _BAND,
        }
        sheet.key_below(axes, key, 0.48)
    if alone:
        axes.plot(alone[findings.columns.metric], len(table), **sheet.marker("x", MUTED))
    lowest = min(findings.target.chance - 0.2, axes.dataLim.x0 - 0.02)
    _metric_axis(findings, axes, lowest)
    caption = f"The {findings.words.metric_name} of each model, with its 95% interval. "
    caption += (
        f"Grey bands hold 95% of the values under permuted {findings.words.shuffled}. A point "
        "beyond its band can still fail the test, which allows for every analysis tried."
        if key
        else "None of these was tested against chance."
    )
    return Plate("performance", "accuracy", figure, caption)


def _estimates(
    findings: WordedFindings,
    axes: Axes,
    table: pd.DataFrame,
    rows: np.ndarray,
    shape: str,
    colour: str,
) -> None:
    axes.hlines(rows, table["ci_low"], table["ci_high"], color=colour, linewidth=1)
    for filled in (True, False):
        chosen = (table["significant"] == filled).to_numpy()
        values = table[findings.columns.metric][chosen]
        axes.plot(values, rows[chosen], **sheet.marker(shape, colour, filled))


def _metric_axis(
    findings: WordedFindings, axes: Axes, lowest: float, highest: float = 1.02, ticks: int = 6
) -> None:
    axes.set_xlim(lowest if findings.is_score else max(lowest, -0.02), highest)
    axes.xaxis.set_major_locator(MaxNLocator(ticks, steps=[1, 2, 2.5, 5]))
    if not findings.is_score:
        axes.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    axes.set_xlabel(findings.words.metric_name)


def _by_view(findings: WordedFindings, table: pd.DataFrame) -> Plate:
    table = table.assign(side=table["connectome"].str[:2], view=table["connectome"].str[3:])
    views, schemes = list(table["view"].unique()), list(table["cv"].unique())
    parts = list(table.groupby(["atlas", "method", "side"]))
    titles = [
        f"{method_title(method)}, {findings.hemisphere_label(side, atlas)}"
        for (atlas, method, side), _ in parts
    ]
    height = len(views) * (sheet.LINE + 0.1 * len(schemes))
    figure, grid = sheet.panels(titles, (2.7, height), columns=2, gap=(1.0, 0.6))
    styles = {
        cv: (_SHAPES[i % len(_SHAPES)], sheet.PALETTE[i % len(sheet.PALETTE)])
        for i, cv in enumerate(schemes)
    }
    lowest = min(findings.target.chance - 0.1, table["ci_low"].min() - 0.02)
    for axes, (_, rows) in zip(grid, parts, strict=True):
        axes.axvline(findings.target.chance, color=MUTED, linewidth=0.6, linestyle=":")
        for cv, models in rows.groupby("cv"):
            shift = 0.7 * ((schemes.index(cv) + 0.5) / len(schemes) - 0.5)
            places = pd.Index(views).get_indexer(models["view"]) + shift
            _estimates(findings, axes, models, places, *styles[cv])
        axes.set_yticks(range(len(views)), views)
        axes.set_ylim(len(views) - 0.5, -0.5)
        _metric_axis(findings, axes, lowest)
    key = {findings.scheme_label(cv): sheet.marker(*style) for cv, style in styles.items() if cv}
    if key:
        sheet.key_below(sheet.last_row_start(grid, 2), key, 0.48)
    caption = f"The {findings.words.metric_name} by view, hemisphere and cross-validation scheme, "
    caption += "with 95% intervals. Only filled points are significant."
    return Plate("views", "accuracy", figure, caption)


def _null_distributions(findings: WordedFindings) -> Plate:
    shown = findings.ranked.head(_MOST_NULLS).to_dict("records")
    titles = [f"{model['label']}\ncorrected p = {p_text(model['p_fwer'])}" for model in shown]
    size = (1.95, 0.9) if len(shown) > 2 else (3.0, 1.3)
    figure, grid = sheet.panels(titles, size, columns=3, gap=(0.4, 0.6))
    nulls = [findings.rows_of("null", model, ANALYSIS)[findings.columns.metric] for model in shown]
    values = np.concatenate([*nulls, [model[findings.columns.metric] for model in shown]])
    # Accuracy moves in steps. Bins that are no whole number of them would look like a comb.
    step = findings.target.chance / max(findings.group_sizes) * (1 + findings.is_paired) or 0.001
    width = step * np.ceil(max(np.ptp(values), 0.2) / _MOST_BINS / step)
    bins = np.arange(values.min() - step / 2, values.max() + width, width)
    for axes, model, null in zip(grid, shown, nulls, strict=True):
        axes.stairs(np.histogram(null, bins)[0], bins, fill=True, color=FAINT)
        axes.axvline(model[findings.columns.metric], color=INK, linewidth=1.5)
        axes.set_yticks([])
        axes.spines["left"].set_visible(False)
        _metric_axis(findings, axes, bins[0] - 0.02, bins[-1] + 0.02, ticks=4)
    caption = (
        f"What chance gives: the {findings.words.metric_name} under "
        f"{counted(findings.permutations, 'permutation')} of the {findings.words.shuffled} (grey), "
        "and under the real ones "
        f"(line).{sheet.leading(len(shown), len(findings.ranked), 'analyses')}"
    )
    return Plate("null", "chance", figure, caption)


def _named_sites(findings: WordedFindings) -> pd.DataFrame:
    """Return the sites that may be shown: all if an option named the column, else no tiny one."""
    sites = findings.tables["sites"]
    asked = [findings.options["site"] or "", *findings.options["confounds"]]
    is_named = header_key(findings.design["Site"] or "") in map(header_key, filter(None, asked))
    return sites if is_named else sites[sites["n"] >= FEWEST_DESCRIBED]


def _by_site(findings: WordedFindings) -> Plate:
    best = findings.ranked.iloc[0]
    every = findings.rows_of("sites", best, ANALYSIS)
    named = matching(_named_sites(findings), best, ANALYSIS)
    table = named.sort_values("n", ascending=False, kind="stable").head(_MOST_SITES)
    if "n_positive" in table:
        negative, positive = table["n"] - table["n_positive"], table["n_positive"]
        sizes = negative.astype(str) + ",\xa0" + positive.astype(str)
        counts = " and ".join(findings.groups)
    else:
        sizes, counts = table["n"].astype(str), "participants"
    labels, lowest = list(table["site"] + " (" + sizes + ")"), -1 if findings.is_score else 0
    figure, axes = sheet.rows_panel(labels, 3.6)
    # Older results have only the tested metric, and no interval.
    words, rows = findings.words, np.arange(len(table))
    column, name = findings.columns.site_metric, words.site_metric_name
    if "ci_low" not in table:
        column, name = findings.columns.metric, words.metric_name
    axes.hlines(rows, lowest, 1, color=FAINT, linewidth=0.4)
    axes.axvline(0.5 if column == "auc" else findings.target.chance, color=MUTED, lw=0.6, ls=":")
    overall: dict[str, Any] = {"color": sheet.PALETTE[0], "linewidth": 1}
    axes.axvline(best[column], **overall)
    if "ci_low" in table:
        axes.hlines(rows, table["ci_low"], table["ci_high"], color=INK, linewidth=1)
    axes.plot(table[column], rows, **sheet.marker())
    _metric_axis(findings, axes, lowest - 0.02)
    if column == "auc":
        axes.xaxis.set_major_formatter("{x:g}")
    axes.set_xlabel(name)
    sheet.key_below(axes, {"one site": sheet.marker(), "all sites": overall}, 0.48)
    caption = (
        f"The {name} at each site, for {findings.analysis_phrase(best)}"
        f"{', with its 95% interval' if 'ci_low' in table else ''}. In brackets are the numbers of "
        f"{counts}; small sites vary widely by chance."
    )
    if table[column].isna().any():
        caption += f" A site that is too small, or lacks a group, has no {name}."
    if len(named) < len(every):
        caption += f" Sites of under {FEWEST_DESCRIBED} people are only in sites.tsv."
    return Plate("sites", "sites", figure, caption + sheet.leading(len(table), len(named), "sites"))
