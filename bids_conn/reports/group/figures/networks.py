"""The effect in each pair of networks, as a matrix."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from matplotlib.patches import Rectangle

from bids_conn.reports.group.edge_sets import file_stem
from bids_conn.reports.group.figures import sheet
from bids_conn.reports.group.figures.sheet import INK, Plate
from bids_conn.reports.group.findings import Findings
from bids_conn.reports.group.network_results import NetworkResults, network_results
from bids_conn.reports.group.region_set_names import PAIR
from bids_conn.reports.wording import number

_MOST_WITH_NUMBERS = 12
_KEY_INCHES = 0.9


def plates(findings: Findings) -> Iterator[Plate]:
    """Yield one for each of the leading connectomes."""
    results = network_results(findings)
    for each in results[: sheet.matrices_to_draw(sum(len(each.found) > 0 for each in results))]:
        yield _pairs(findings, each)


def _pairs(findings: Findings, results: NetworkResults) -> Plate:
    words, names, pairs = findings.words, pd.Index(list(results.titles)), results.pairs
    ends = np.column_stack([names.get_indexer(pairs[end]) for end in PAIR])
    rows, columns = ends.max(axis=1), ends.min(axis=1)
    # Sets with selected regions come first, and under --edges-of only their columns hold pairs.
    effects = np.full((len(names), columns.max() + 1), np.nan)
    effects[rows, columns] = pairs[words.effect]
    labels = [sheet.wrap(title, 30) for title in results.titles.values()]
    has_numbers = len(names) <= _MOST_WITH_NUMBERS
    height = len(names) * max(
        0.3 if has_numbers else 0, 0.02 + sheet.LINE * sheet.count_lines(labels)
    )
    filled = effects.shape[1]
    width = (1.35 if has_numbers else 1) * height * filled / len(names)
    figure, (axes,) = sheet.panels([""], (width, height))
    # The shades stop short of the full colour, so that dark figures stay legible.
    shades = sheet.effect_shades(len(findings.groups), 1.2 * results.reach)
    mesh = axes.pcolormesh(effects, edgecolors="white", linewidth=1, **shades)
    for row, column, pair in zip(rows, columns, pairs.to_dict("records"), strict=True):
        star = "*" if pair["is_shifted"] else ""
        if text := (number(pair[words.effect]) if has_numbers else "") + star:
            weight, at = "bold" if star else "normal", (column + 0.5, row + 0.52)
            axes.text(*at, text, ha="center", va="center", fontsize=6.5, weight=weight)
        if pair["p_any"] <= findings.alpha:
            corner = column + 0.05, row + 0.06
            axes.add_patch(Rectangle(corner, 0.9, 0.88, fill=False, edgecolor=INK, linewidth=0.7))
    middles = np.arange(len(names)) + 0.5
    axes.set_xticks(
        middles[:filled], labels[:filled], rotation=45, ha="right", rotation_mode="anchor"
    )
    axes.set_yticks(middles, labels)
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)
    axes.invert_yaxis()
    # Where there is room, the key stands in the empty half.
    left = 1 - _KEY_INCHES / width if filled > max(5, len(names) - 2) else 1 + 0.12 / width
    key = axes.inset_axes((left, 1 - _KEY_INCHES / height, 0.1 / width, _KEY_INCHES / height))
    sheet.colour_key(mesh, key, "\n".join([words.effect_name, *_sense(findings)]))
    caption = (
        f"{results.label}: {words.effect_name} of each person's mean over the edges in each pair "
        f"of {results.unit}s. A star marks a significant mean. A frame marks a pair in which edges "
        f"{findings.say(words.edge_claim[1])} in any direction. Unmarked cells are within chance."
    )
    caption += results.remark
    if len(pairs) < np.tri(*effects.shape).sum():
        caption += " An empty cell holds no analysed edge."
    name = file_stem("networks", results.label)
    return Plate(name, f"networks of {results.label}", figure, caption)


def _sense(findings: Findings) -> list[str]:
    """Say what a positive effect is, where effects have a sign."""
    phrase = "with {target}" if findings.is_score else "{1} minus {0}"
    return (
        [sheet.wrap(findings.say(phrase, findings.groups), 22)] if len(findings.groups) == 2 else []
    )
