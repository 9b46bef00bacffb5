"""Figures of how well the classifiers predict."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator, PercentFormatter
from sklearn.metrics import roc_curve

from bids_conn.io.phenotypes.participants import header_key
from bids_conn.phrases import counted
from bids_conn.reports.group.edge_sets import HEMISPHERES
from bids_conn.reports.group.figures import sheet
from bids_conn.reports.group.figures.sheet import FAINT, INK, MUTED, Plate
from bids_conn.reports.group.findings import ANALYSIS, CONNECTOME, Findings, Key, matching
from bids_conn.reports.wording import method_title, number, p_text
from bids_conn.runtime.limits import FEWEST_DESCRIBED

_MOST_NULLS = 9
_MOST_ROC_PANELS = 6
_MOST_SITES = 40
_MOST_BINS = 25
_DASHES = ("-", (0, (4, 1.5)), (0, (1, 1.2)), (0, (5, 1.2, 1, 1.2)))
_SHAPES = "osD^v"
_BAND = {"color": FAINT, "linewidth": 8, "solid_capstyle": "butt"}


def plates(findings: Findings) -> Iterator[Plate]:
    """Yield the figures of the section on performance."""
    if findings.ranked.empty:
        return
    yield _side_by_side(findings)
    views = findings.performance[findings.performance["connectome"].isin(findings.morphological)]
    if views["connectome"].str[3:].nunique() > 1 or views["cv"].nunique() > 1:
        yield _by_view(findings, views)
    if findings.permutations:
        yield _null_distributions(findings)
    yield _roc_curves(findings)
    if len(_named_sites(findings)):
        yield _by_site(findings)


def _side_by_side(findings: Findings) -> Plate:
    table, alone = findings.performance, findings.design["ConfoundsAlone"]
    figure, axes = sheet.rows_panel([*table["label"], *(["confounds alone"] if alone else [])], 3.6)
    rows = np.arange(len(table))
    axes.axvline(findings.words.chance, color=MUTED, linewidth=0.6, linestyle=":")
    _estimates(axes, table, rows, "o", INK)
    key = {}
    if findings.is_tested:
        null = findings.tables["null"].groupby(ANALYSIS)["balanced_accuracy"]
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
            "permuted labels": _BAND,
        }
        sheet.key_below(axes, key, 0.48)
    if alone:
        axes.plot(alone["balanced_accuracy"], len(table), **sheet.marker("x", MUTED))
    lowest = min(0.3, axes.dataLim.x0 - 0.02)
    _accuracy_axis(axes, lowest)
    caption = "Balanced accuracy of each classifier, with its 95% interval. "
    caption += (
        "Grey bands hold 95% of the accuracies under permuted labels. A point beyond its band can "
        "still fail the test, which allows for every analysis tried."
        if key
        else "None of these was tested against chance."
    )
    return Plate("performance", "accuracy", figure, caption)


def _estimates(axes: Axes, table: pd.DataFrame, rows: np.ndarray, shape: str, colour: str) -> None:
    axes.hlines(rows, table["ci_low"], table["ci_high"], color=colour, linewidth=1)
    for filled in (True, False):
        chosen = (table["significant"] == filled).to_numpy()
        axes.plot(
            table["balanced_accuracy"][chosen], rows[chosen], **sheet.marker(shape, colour, filled)
        )


def _accuracy_axis(axes: Axes, lowest: float) -> None:
    axes.set_xlim(lowest, 1.02)
    axes.xaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 2.5, 5]))
    axes.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    axes.set_xlabel("balanced accuracy")


def _by_view(findings: Findings, table: pd.DataFrame) -> Plate:
    table = table.assign(side=table["connectome"].str[:2], view=table["connectome"].str[3:])
    views, schemes = list(table["view"].unique()), list(table["cv"].unique())
    parts = list(table.groupby(["atlas", "method", "side"]))
    titles = [
        f"{method_title(method)}, "
        + findings.connectome_label({"connectome": HEMISPHERES[side], "atlas": atlas})
        for (atlas, method, side), _ in parts
    ]
    height = len(views) * (sheet.LINE + 0.1 * len(schemes))
    figure, grid = sheet.panels(titles, (2.7, height), columns=2, gap=(1.0, 0.6))
    styles = {
        cv: (_SHAPES[i % len(_SHAPES)], sheet.PALETTE[i % len(sheet.PALETTE)])
        for i, cv in enumerate(schemes)
    }
    for axes, (_, rows) in zip(grid, parts, strict=True):
        axes.axvline(findings.words.chance, color=MUTED, linewidth=0.6, linestyle=":")
        for cv, each in rows.groupby("cv"):
            shift = 0.7 * ((schemes.index(cv) + 0.5) / len(schemes) - 0.5)
            _estimates(axes, each, pd.Index(views).get_indexer(each["view"]) + shift, *styles[cv])
        axes.set_yticks(range(len(views)), views)
        axes.set_ylim(len(views) - 0.5, -0.5)
        _accuracy_axis(axes, min(0.4, table["ci_low"].min() - 0.02))
    key = {findings.scheme_label(cv): sheet.marker(*style) for cv, style in styles.items() if cv}
    if key:
        sheet.key_below(sheet.last_row_start(grid, 2), key, 0.48)
    caption = "Balanced accuracy by view, hemisphere and cross-validation scheme, with 95% "
    caption += "intervals. Only filled points are significant."
    return Plate("views", "accuracy", figure, caption)


def _null_distributions(findings: Findings) -> Plate:
    shown = findings.ranked.head(_MOST_NULLS).to_dict("records")
    titles = [f"{each['label']}\ncorrected p = {p_text(each['p_fwer'])}" for each in shown]
    size = (1.95, 0.9) if len(shown) > 2 else (3.0, 1.3)
    figure, grid = sheet.panels(titles, size, columns=3, gap=(0.4, 0.6))
    nulls = [findings.rows_of("null", each, ANALYSIS)["balanced_accuracy"] for each in shown]
    values = np.concatenate([*nulls, [each["balanced_accuracy"] for each in shown]])
    # Accuracy moves in steps. Bins that are no whole number of them would look like a comb.
    step = 0.5 / max(findings.group_sizes)
    width = step * np.ceil(max(np.ptp(values), 0.2) / _MOST_BINS / step)
    bins = np.arange(values.min() - step / 2, values.max() + width, width)
    for axes, each, null in zip(grid, shown, nulls, strict=True):
        axes.stairs(np.histogram(null, bins)[0], bins, fill=True, color=FAINT)
        axes.axvline(each["balanced_accuracy"], color=INK, linewidth=1.5)
        axes.set(xlim=(bins[0] - 0.02, bins[-1] + 0.02), yticks=[], xlabel="balanced accuracy")
        axes.spines["left"].set_visible(False)
        axes.xaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 2.5, 5]))
        axes.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    caption = (
        "What chance gives: the accuracy under "
        f"{counted(findings.permutations, 'permutation')} of the labels (grey), and under the "
        f"real labels (line).{_leading(len(shown), len(findings.ranked), 'analyses')}"
    )
    return Plate("null", "chance", figure, caption)


def _roc_curves(findings: Findings) -> Plate:
    best = findings.ranked.drop_duplicates([*CONNECTOME, "method"])
    connectomes = best.drop_duplicates(CONNECTOME).to_dict("records")
    shown, methods = connectomes[:_MOST_ROC_PANELS], list(findings.performance["method"].unique())
    below = 0.55 + sheet.LINE * 1.3 * best.groupby(CONNECTOME).size().max()
    titles = [findings.connectome_label(each) for each in shown]
    side = 1.8 if len(shown) > 2 else 2.4
    figure, grid = sheet.panels(titles, (side, side), columns=3, gap=(0.7, below))
    for axes, connectome in zip(grid, shown, strict=True):
        axes.plot([0, 1], [0, 1], color=FAINT, linewidth=0.8)
        key = {}
        for each in matching(best, connectome, CONNECTOME).sort_index().to_dict("records"):
            i = methods.index(each["method"])
            style: dict[str, Any] = {
                "color": sheet.PALETTE[i % len(sheet.PALETTE)],
                "linestyle": _DASHES[i % len(_DASHES)],
            }
            axes.plot(*_roc(findings, each), linewidth=1.3, clip_on=False, **style)
            key[f"{method_title(each['method'])}, {number(each['auc'])}"] = style
        axes.set(xlim=(0, 1), ylim=(0, 1), xlabel="1 − specificity", ylabel="sensitivity")
        axes.set(xticks=[0, 0.5, 1], yticks=[0, 0.5, 1])
        sheet.key_below(axes, key, 0.45, columns=1)
    caption = (
        f"ROC curves for telling {findings.groups[1]} from {findings.groups[0]}, with the area "
        "under each (AUC). The diagonal is chance."
    )
    if len(best) < len(findings.ranked):
        caption += " Each method is shown under its most accurate cross-validation scheme."
    caption += _leading(len(shown), len(connectomes), "connectomes")
    return Plate("roc", "chance", figure, caption)


def _roc(findings: Findings, analysis: Key) -> tuple[np.ndarray, np.ndarray]:
    rows = findings.rows_of("predictions", analysis, ANALYSIS).dropna(subset="true")
    false_positives, true_positives, _ = roc_curve(
        rows["true"] == findings.groups[1], rows["score"]
    )
    return false_positives, true_positives


def _named_sites(findings: Findings) -> pd.DataFrame:
    """Return the sites that may be shown: all if an option named the column, else no tiny one."""
    sites = findings.tables["sites"]
    asked = [findings.options["site"] or "", *findings.options["confounds"]]
    is_named = header_key(findings.design["Site"] or "") in map(header_key, filter(None, asked))
    return sites if is_named else sites[sites["n"] >= FEWEST_DESCRIBED]


def _by_site(findings: Findings) -> Plate:
    best = findings.ranked.iloc[0]
    every, named = (
        matching(each, best, ANALYSIS)
        for each in (findings.tables["sites"], _named_sites(findings))
    )
    table = named.sort_values("n", ascending=False, kind="stable").head(_MOST_SITES)
    labels = [
        f"{row.site} ({row.n - row.n_positive},\xa0{row.n_positive})" for row in table.itertuples()
    ]
    figure, axes = sheet.rows_panel(labels, 3.6)
    rows, both = np.arange(len(table)), table["balanced_accuracy"].notna().to_numpy()
    axes.hlines(rows, 0, 1, color=FAINT, linewidth=0.4)
    axes.axvline(findings.words.chance, color=MUTED, linewidth=0.6, linestyle=":")
    overall: dict[str, Any] = {"color": sheet.PALETTE[0], "linewidth": 1}
    axes.axvline(best["balanced_accuracy"], **overall)
    axes.plot(table["balanced_accuracy"], rows, **sheet.marker())
    key = {"one site": sheet.marker(), "all sites": overall}
    if not both.all():
        axes.plot(table["accuracy"][~both], rows[~both], **sheet.marker("x", MUTED))
        key["one group only: plain accuracy"] = sheet.marker("x", MUTED)
    _accuracy_axis(axes, -0.02)
    sheet.key_below(axes, key, 0.48)
    caption = (
        f"Accuracy by site, for {findings.analysis_phrase(best)}. In brackets are the numbers of "
        f"{' and '.join(findings.groups)}; small sites vary widely by chance."
    )
    if len(named) < len(every):
        caption += f" Sites of under {FEWEST_DESCRIBED} people are only in sites.tsv."
    return Plate("sites", "sites", figure, caption + _leading(len(table), len(named), "sites"))


def _leading(shown: int, total: int, things: str) -> str:
    return f" Shown are the {shown} leading {things} of {total}." if shown < total else ""
