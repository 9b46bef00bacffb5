"""Figures of several scores: each against every pair of networks, and their latent weights."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import pandas as pd
from matplotlib.patches import Rectangle

from bids_conn.analysis.findings import PAIR
from bids_conn.reports.group.edge_sets import file_stem
from bids_conn.reports.group.figures import sheet
from bids_conn.reports.group.figures.sheet import INK, MUTED, Plate
from bids_conn.reports.group.findings import NetworkResults, WordedFindings

_MOST_SCORES, _MOST_PAIRS = 60, 66
_CELL_INCHES = 0.135


def plates(parts: Mapping[str, WordedFindings]) -> Iterator[Plate]:
    """Yield one for each of the leading connectomes, given the scores with the strongest first."""
    shown = dict([*parts.items()][:_MOST_SCORES])
    note, by_label = sheet.leading(len(shown), len(parts), "scores"), dict[str, list]()
    for part in shown.values():
        for results in part.networks:
            by_label.setdefault(results.label, []).append(results)
    found = [label for label, own in by_label.items() if any(r.has_findings for r in own)]
    drawn = [*dict.fromkeys([*found, *by_label])][: sheet.matrices_to_draw(len(found))]
    if len(drawn) < len(by_label):
        note += f" Of {len(by_label)} connectomes, {len(drawn)} are drawn; networks.tsv has all."
    for label in drawn:
        yield _against_networks(shown, by_label[label], note)
    if not by_label and not next(iter(shown.values())).has_only_summaries:
        yield _strongest_edges(shown, note)


def _against_networks(
    parts: Mapping[str, WordedFindings], results: Sequence[NetworkResults], note: str
) -> Plate:
    first, alpha = results[0], next(iter(parts.values())).alpha
    order = {name: position for position, name in enumerate(first.titles)}
    rows = pd.concat([own.pairs.assign(score=k) for k, own in enumerate(results)])
    ends = np.sort(rows[PAIR].map(order.get).to_numpy(dtype=int), axis=1)
    rows = rows.assign(first=ends[:, 0], second=ends[:, 1], size=rows["partial_r"].abs())
    pairs = rows.sort_values(["is_finding", "size"], ascending=False)
    pairs = pairs.drop_duplicates(["first", "second"])[["first", "second"]]
    note += sheet.leading(min(len(pairs), _MOST_PAIRS), len(pairs), "pairs")
    pairs = pairs[:_MOST_PAIRS].sort_values(["first", "second"])
    rows = rows.merge(pairs.assign(column=range(len(pairs))))
    effects = np.full((len(parts), len(pairs)), np.nan)
    effects[rows["score"], rows["column"]] = rows["partial_r"]
    names, titles = [sheet.wrap(name, 30) for name in parts], [*first.titles.values()]
    width = len(pairs) * (_CELL_INCHES if len(pairs) > 25 else 0.2)
    height = len(parts) * (0.06 + sheet.LINE * sheet.count_lines(names))
    figure, (axes,) = sheet.panels([""], (width, height))
    shades = sheet.effect_shades(True, max(own.reach for own in results))
    mesh = axes.pcolormesh(effects, edgecolors="white", linewidth=0.6, **shades)
    shifted = rows[rows["is_shifted"]]
    axes.plot(shifted["column"] + 0.5, shifted["score"] + 0.5, "*", color=INK, markersize=3.5)
    for row in rows[rows["p_any"] <= alpha].itertuples():
        corner = row.column + 0.06, row.score + 0.06
        axes.add_patch(Rectangle(corner, 0.88, 0.88, fill=False, edgecolor=INK, linewidth=0.6))
    labels = [
        f"within {titles[a]}" if a == b else f"{titles[a]} – {titles[b]}"
        for a, b in pairs.to_numpy()
    ]
    axes.set_xticks(np.arange(len(pairs)) + 0.5, labels, rotation=90, fontsize=6.5)
    axes.set_yticks(np.arange(len(parts)) + 0.5, names)
    sheet.remove_frame(axes)
    bar = min(max(height, 0.6), 1.2) / height
    sheet.colour_key(
        mesh, axes.inset_axes((1 + 0.12 / width, 1 - bar, 0.1 / width, bar)), "partial r"
    )
    caption = (
        f"{first.label}: the partial correlation of each score with the mean over the edges in "
        f"each pair of {first.sets.unit}s. A star marks a significant mean, and a frame a pair "
        "whose edges are significant in any direction, both FWE-corrected over all scores and "
        f"pairs. Unmarked cells are within chance.{note}{first.sets.explain()}"
    )
    return Plate(file_stem("scores", first.label), "scores", figure, caption)


def _strongest_edges(parts: Mapping[str, WordedFindings], note: str) -> Plate:
    """Where there are no networks to draw."""
    figure, axes = sheet.rows_panel(list(parts), 3.4)
    for row, part in enumerate(parts.values()):
        size = part.tables["edges"][part.columns.effect].abs().max()
        axes.plot(size, row, **sheet.marker(filled=len(part.edges) > 0))
    axes.set(xlabel="|partial r| of the strongest edge", xlim=(0, 1))
    key = {"has significant edges": sheet.marker(), "has none": sheet.marker(filled=False)}
    sheet.key_below(axes, key, 0.48)
    caption = f"Each score's strongest edge. The largest of many is large by chance too.{note}"
    return Plate("scores", "scores", figure, caption)


def weights(label: str, rows: pd.DataFrame) -> Plate:
    """Draw rows of ``score_weights.tsv``."""
    shown = rows[:_MOST_SCORES]
    figure, axes = sheet.rows_panel(list(shown["target"]), 3.4)
    axes.axvline(0, color=MUTED, linewidth=0.6, linestyle=":")
    axes.hlines(range(len(shown)), shown["lowest"], shown["highest"], color=INK, linewidth=1)
    axes.plot(shown["weight"], range(len(shown)), **sheet.marker())
    axes.set_xlabel("weight in the latent score")
    caption = f"{label}: each score's mean weight, and its range over the training sets."
    caption += sheet.leading(len(shown), len(rows), "scores")
    return Plate("score_weights", "latent", figure, caption)
