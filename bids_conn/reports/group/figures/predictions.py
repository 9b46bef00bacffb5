"""Figures of the held-out predictions themselves. Each kind of target has its own."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.ticker import MaxNLocator
from sklearn.metrics import roc_curve

from bids_conn.analysis.findings import ANALYSIS, CONNECTOME, matching
from bids_conn.data.design import within_people
from bids_conn.models.description import SCORE, SEVERAL_GROUPS, TWO_GROUPS, TWO_SCANS
from bids_conn.phrases import joined
from bids_conn.reports.group.figures import sheet
from bids_conn.reports.group.figures.sheet import FAINT, INK, MUTED, Plate
from bids_conn.reports.group.findings import WordedFindings
from bids_conn.reports.wording import method_title, number, percent

_MOST_ROC_PANELS = 6
_MOST_PANELS = 3
_DASHES = ("-", (0, (4, 1.5)), (0, (1, 1.2)), (0, (5, 1.2, 1, 1.2)))


def plates(findings: WordedFindings) -> Iterator[Plate]:
    """Yield the figure that shows where the best models are right and wrong."""
    draw = {
        TWO_GROUPS: _roc_curves,
        SEVERAL_GROUPS: _confusion_matrices,
        TWO_SCANS: _margins,
        SCORE: _predicted_against_true,
    }
    if not findings.ranked.empty:
        yield draw[findings.kind](findings)


def _roc_curves(findings: WordedFindings) -> Plate:
    best = findings.ranked.drop_duplicates([*CONNECTOME, "method"])
    connectomes = best.drop_duplicates(CONNECTOME).to_dict("records")
    shown, methods = connectomes[:_MOST_ROC_PANELS], list(findings.performance["method"].unique())
    below = 0.55 + sheet.LINE * 1.3 * best.groupby(CONNECTOME).size().max()
    titles = [findings.connectome_label(key) for key in shown]
    side = 1.8 if len(shown) > 2 else 2.4
    figure, grid = sheet.panels(titles, (side, side), columns=3, gap=(0.7, below))
    for axes, connectome in zip(grid, shown, strict=True):
        axes.plot([0, 1], [0, 1], color=FAINT, linewidth=0.8)
        key = {}
        for model in matching(best, connectome, CONNECTOME).sort_index().to_dict("records"):
            i = methods.index(model["method"])
            style: dict[str, Any] = {
                "color": sheet.PALETTE[i % len(sheet.PALETTE)],
                "linestyle": _DASHES[i % len(_DASHES)],
            }
            rows = findings.scored_predictions(model)
            rates = roc_curve(rows["true"] == findings.groups[1], rows["score"])[:2]
            axes.plot(*rates, linewidth=1.3, clip_on=False, **style)
            key[f"{method_title(model['method'])}, {number(model['auc'])}"] = style
        axes.set(xlim=(0, 1), ylim=(0, 1), xlabel="1 − specificity", ylabel="sensitivity")
        axes.set(xticks=[0, 0.5, 1], yticks=[0, 0.5, 1])
        sheet.key_below(axes, key, 0.45, columns=1)
    caption = (
        f"ROC curves for telling {findings.groups[1]} from {findings.groups[0]}, with the area "
        "under each (AUC). The diagonal is chance."
    )
    if len(best) < len(findings.ranked):
        caption += " Each method is shown under its most accurate cross-validation scheme."
    caption += sheet.leading(len(shown), len(connectomes), "connectomes")
    return Plate("roc", "predictions", figure, caption)


def _confusion_matrices(findings: WordedFindings) -> Plate:
    groups = findings.groups
    names = [sheet.wrap(name, 20) for name in groups]
    side = len(groups) * float(
        np.clip(1.7 / len(groups), 0.1 + sheet.LINE * sheet.count_lines(names), 0.6)
    )
    shown = findings.ranked.head(max(1, min(_MOST_PANELS, int(5.5 // side)))).to_dict("records")
    titles = [f"{model['label']}\n{percent(model['balanced_accuracy'])}" for model in shown]
    figure, grid = sheet.panels(titles, (side, side), columns=_MOST_PANELS, gap=(0.4, 0))
    shades = LinearSegmentedColormap.from_list("", ["#ffffff", sheet.PALETTE[4]])
    middles = np.arange(len(groups)) + 0.5
    for axes, model in zip(grid, shown, strict=True):
        rows = findings.rows_of("confusion", model, ANALYSIS)
        counts = (
            rows.pivot(index="true", columns="predicted", values="n").loc[groups, groups].to_numpy()
        )
        shares = counts / counts.sum(axis=1, keepdims=True)
        axes.pcolor(shares, cmap=shades, vmin=0, vmax=1, edgecolors=FAINT, lw=0.3)
        for row, column in np.argwhere(counts):
            weight = "bold" if row == column else "normal"
            at, text = (column + 0.5, row + 0.5), str(counts[row, column])
            axes.text(*at, text, ha="center", va="center", fontsize=7, weight=weight)
        axes.set_xticks(
            middles, names, rotation=90 if max(map(len, names)) * len(names) > 12 * side else 0
        )
        axes.set_yticks(*((middles, names) if axes is grid[0] else ([],)))
        axes.set(xlabel="predicted", ylabel="true" if axes is grid[0] else "")
        sheet.remove_frame(axes)
    caption = (
        "Confusion matrices: how many of each group were given each group. Shade is the share of a "
        "row, and the diagonal is right. A significant accuracy may come from one group alone."
    )
    return Plate("confusion", "predictions", figure, caption + _leading(findings, shown))


def _margins(findings: WordedFindings) -> Plate:
    shown = findings.ranked.head(_MOST_PANELS).to_dict("records")
    titles = [f"{model['label']}\n{percent(model['balanced_accuracy'])} right" for model in shown]
    figure, grid = sheet.panels(
        titles, (1.9 if len(shown) > 2 else 2.8, 1.4), _MOST_PANELS, (0.6, 0)
    )
    for axes, model in zip(grid, shown, strict=True):
        scores = findings.scored_predictions(model)["score"].to_numpy()
        margins = np.sort(findings.target.design.changes(scores))
        for part, colour in zip((np.minimum, np.maximum), sheet.group_colours(2), strict=True):
            axes.stairs(part(margins, 0), fill=True, color=colour)
        axes.axhline(0, color=INK, linewidth=0.5)
        axes.set(xlabel="participants, in order", xticks=[0, len(margins)])
        axes.yaxis.set_major_locator(MaxNLocator(4))
    grid[0].set_ylabel(sheet.wrap(findings.say("score of {1} minus {0}", findings.groups), 24))
    caption = (
        "Each person's two held-out scores, as their difference. Above the line, the model put "
        "their scans in the right order. Models have different scales."
    )
    return Plate("people", "predictions", figure, caption + _leading(findings, shown))


def _predicted_against_true(findings: WordedFindings) -> Plate:
    shown, column = findings.ranked.head(_MOST_PANELS).to_dict("records"), findings.design["Target"]
    # With confounds, the plain picture would give the connectome the credit for what they predict.
    beyond = [False, True] if findings.adjusted_for else [False]
    cells = [(model, is_beyond) for is_beyond in beyond for model in shown]
    titles = []
    for model, is_beyond in cells:
        error = f"mean error {findings.in_units(model['mae'])}"
        lines = ["beyond the baseline"] if is_beyond else [model["label"], error]
        if is_beyond == beyond[-1]:
            lines.append(f"r = {number(model['r'])}, R² = {number(model['r2'])}")
        titles.append("\n".join(lines))
    side = 1.8 if len(shown) > 2 else 2.4
    figure, grid = sheet.panels(titles, (side, side), columns=len(shown), gap=(0.7, 0.55))
    for axes, (model, is_beyond) in zip(grid, cells, strict=True):
        rows = findings.scored_predictions(model)
        offset, less = (rows["baseline"], " − baseline") if is_beyond else (0, "")
        points = rows[["true", "predicted"]].sub(offset, axis=0).to_numpy().T
        if is_beyond and findings.within_sites(model):
            points = within_people(points.T, findings.target.design.sites).T  # here: within sites
        _scatter(axes, *points)
        axes.set(xlabel=sheet.wrap(f"true {column}{less}", 28), ylabel=f"predicted{less}")
    caption = (
        f"Predicted against true {column}, with a point for each participant. On the diagonal a "
        "prediction is right; a level cloud predicts nothing."
    )
    if findings.adjusted_for:
        caption += (
            f" The upper row includes the baseline: what {joined(findings.adjusted_for)} alone "
            "would predict. The lower row shows what the connectome adds, which is what is tested."
        )
        caption += "".join({findings.within_sites(model) for model in shown})
    return Plate("predicted", "predictions", figure, caption + _leading(findings, shown))


def _scatter(axes: Axes, true: np.ndarray, predicted: np.ndarray) -> None:
    low, high = min(true.min(), predicted.min()), max(true.max(), predicted.max())
    limits = (low - 0.04 * (high - low), high + 0.04 * (high - low))
    axes.plot(limits, limits, color=MUTED, linewidth=0.6, linestyle=":")
    order = sheet.drawing_order(true, predicted)
    axes.plot(true[order], predicted[order], **sheet.dots(sheet.group_colours(1)[0], len(true)))
    axes.set(xlim=limits, ylim=limits)
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(MaxNLocator(4))


def _leading(findings: WordedFindings, shown: list[dict[str, Any]]) -> str:
    return sheet.leading(len(shown), len(findings.ranked), "analyses")
