"""Figures of the checks of robustness, and of the learning curve."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator, PercentFormatter

from bids_conn.analysis.claims import OTHER_FOLDS, Claim, follow_model
from bids_conn.analysis.findings import CONNECTOME
from bids_conn.phrases import counted, joined
from bids_conn.reports.group.figures import sheet
from bids_conn.reports.group.figures.sheet import FAINT, INK, MUTED, Plate
from bids_conn.reports.group.findings import WordedFindings
from bids_conn.reports.wording import method_title, p_text

_MOST_PANELS, _MOST_CURVES = 3, 6
_FRAGILE, _MAIN = "#b3261e", sheet.PALETTE[0]


def plates(findings: WordedFindings) -> Iterator[Plate]:
    """Yield every check beside the main estimate, and the learning curve."""
    if shown := findings.conclusion.claims or _null_result(findings):
        yield _checks(findings, shown)
    if findings.tables["learning"]["n"].nunique() > 1:
        yield _learning(findings)


def _null_result(findings: WordedFindings) -> list[Claim]:
    """Return the best model that was repeated: a null result has checks too."""
    repeated = (follow_model(findings, model) for model in findings.ranked.to_dict("records"))
    best = next((claim for claim in repeated if claim and len(claim.rows) > 1), None)
    return [replace(best, rows=best.rows.assign(is_fragile=False))] if best else []


def _checks(findings: WordedFindings, every: list[Claim]) -> Plate:
    models = [claim for claim in every if claim.is_prediction]
    others = [claim for claim in every if not claim.is_prediction]
    shown = [*models[: max(1, _MOST_PANELS - len(others))], *others][:_MOST_PANELS]
    checks = pd.concat(claim.rows for claim in shown).drop_duplicates("check")
    sizes = [f" (n\xa0=\xa0{n:,})" if n != checks["n"].iloc[0] else "" for n in checks["n"]]
    labels = [
        sheet.wrap(name + size, 44)
        for name, size in zip(findings.name_checks(checks), sizes, strict=True)
    ]
    height = (len(labels) + 0.4) * (0.05 + sheet.LINE * sheet.count_lines(labels))
    size = ({1: 3.4, 2: 2.0, 3: 1.35}[len(shown)], height)
    figure, grid = sheet.panels([_title(findings, c) for c in shown], size, len(shown), (0.65, 0.5))
    for axes, claim in zip(grid, shown, strict=True):
        _panel(findings, axes, claim, pd.Index(checks["check"]).get_indexer(claim.rows["check"]))
        sheet.label_rows(axes, labels if axes is grid[0] else [""] * len(labels))
    key = {"significant": sheet.marker(), "not significant": sheet.marker(filled=False)}
    if any(claim.is_fragile for claim in shown):
        key["does not survive"] = sheet.marker(colour=_FRAGILE, filled=False)
    sheet.key_below(grid[0], key | {"main analysis": {"color": _MAIN, "linewidth": 1}}, 0.48)
    caption = "The result with one thing changed at a time."
    if models:
        caption += " Lines are 95% intervals"
        if OTHER_FOLDS in set(checks["check"]):
            caption += ", but the cross and its line are the mean and the range over other folds"
        caption += ". Beside a model is its corrected p."
    caption += " Beside the findings is how many of them stay significant." if others else ""
    caption += sheet.leading(len(shown), len(every), "results")
    return Plate("robustness", "robustness", figure, caption)


def _title(findings: WordedFindings, claim: Claim) -> str:
    if not claim.is_prediction:
        total = counted(int(claim.main["of"]), *findings.claimed_things(claim))
        return f"{findings.connectome_label(claim.main)}: {total}"
    return f"{findings.connectome_label(claim.main)}: {method_title(claim.main['method'])}"


def _panel(findings: WordedFindings, axes: Axes, claim: Claim, places: np.ndarray) -> None:
    column = "estimate" if claim.is_prediction else "size"
    axes.axvline(findings.target.chance if claim.is_prediction else 0, color=MUTED, lw=0.6, ls=":")
    axes.axvline(claim.main[column], color=_MAIN, linewidth=1)
    for y, row in zip(places, claim.rows.to_dict("records"), strict=True):
        colour = _FRAGILE if row["is_fragile"] else INK
        axes.axhline(y, color=FAINT, linewidth=0.3, zorder=0)
        if claim.is_prediction:
            axes.plot([row["ci_low"], row["ci_high"]], [y, y], color=colour, linewidth=0.8)
            text = "" if np.isnan(row["p_fwer"]) else p_text(row["p_fwer"])
        else:
            text = f"{row['kept']:,.0f}"
        shape = "x" if row["kind"] == "folds" else "o"
        axes.plot(row[column], y, **sheet.marker(shape, colour, row["significant"]))
        axes.text(1.04, y, text, transform=axes.get_yaxis_transform(), va="center", color=colour)
    beside = "kept" if not claim.is_prediction else "p" if claim.checks["p_fwer"].any() else ""
    axes.text(1.04, 0, beside, transform=axes.transAxes, va="top", color=MUTED)
    axes.set_xlabel(findings.words.metric_name if claim.is_prediction else "effect size left")
    axes.margins(x=0.08)
    axes.xaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5]))
    if not (claim.is_prediction and findings.is_score):
        axes.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))


def _learning(findings: WordedFindings) -> Plate:
    curves = [rows for _, rows in findings.tables["learning"].groupby(CONNECTOME, sort=False)]
    shown = sorted(curves, key=lambda rows: -rows["estimate"].iloc[-1])[:_MOST_CURVES]
    figure, (axes,) = sheet.panels([""], (3.6, 1.8))
    axes.axhline(findings.target.chance, color=MUTED, linewidth=0.6, linestyle=":")
    key = {}
    for number, rows in enumerate(shown):
        style = sheet.marker(sheet.group_marker(number), sheet.PALETTE[number])
        style["linestyle"] = "-"
        axes.fill_between(rows["n"], rows["lowest"], rows["highest"], fc=style["color"], alpha=0.1)
        axes.plot(rows["n"], rows["estimate"], **style)
        key[findings.connectome_label(rows.iloc[0])] = style
    axes.set(xlabel="participants", ylabel=findings.words.metric_name, xticks=shown[0]["n"])
    axes.yaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5]))
    if not findings.is_score:
        axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    if len(curves) > 1:
        sheet.key_below(axes, key, 0.48, 3)
    methods = joined(dict.fromkeys(method_title(rows["method"].iloc[0]) for rows in shown))
    caption = (
        f"The learning curve of {methods}: the mean and the range "
        "of four studies at each size. If it still rises, more participants would help. The "
        "dotted line is chance."
    )
    caption += sheet.leading(len(shown), len(curves), "connectomes")
    return Plate("learning", "learning", figure, caption)
