"""The effects of a first study's findings, against those in the replication."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.ticker import MaxNLocator

from bids_conn.reports.group.figures import sheet
from bids_conn.reports.group.figures.sheet import FAINT, MUTED, Plate
from bids_conn.reports.wording import FILTERS

_COLOUR = sheet.PALETTE[0]
_EQUAL: dict[str, Any] = {"color": MUTED, "linewidth": 0.7, "linestyle": "--"}
_KEPT: dict[str, Any] = {"color": sheet.PALETTE[5], "linewidth": 1.2}


def plates(
    levels: pd.DataFrame, findings: pd.DataFrame, effect_name: str, alpha: float
) -> Iterator[Plate]:
    """Yield one, with a panel for each row of ``replication.tsv``."""
    if levels.empty:
        return
    kept = levels["size_kept"].map(FILTERS["whole_percent"])
    titles = levels["level"] + ": " + kept + " kept"
    figure, grid = sheet.panels(list(titles), (1.9, 1.9), 3, (0.7, 0.6))
    for axes, level in zip(grid, levels.itertuples(), strict=True):
        rows = findings[findings["level"] == level.level]
        reach = 1.12 * np.nanmax(rows[["first_effect", "effect"]].abs()) * np.array([-1, 1])
        axes.axhline(0, color=FAINT, linewidth=0.6)
        axes.axvline(0, color=FAINT, linewidth=0.6)
        axes.plot(reach, reach, **_EQUAL)
        axes.plot(reach, level.size_kept * reach, **_KEPT)
        for is_significant, own in rows.groupby(rows["p_fwer"] <= alpha):
            look = sheet.marker("o", _COLOUR, is_significant)
            look.update(markersize=3.5, mew=0.6)
            axes.plot(own["first_effect"], own["effect"], **look, rasterized=len(own) > sheet.CROWD)
        axes.set(xlim=reach, ylim=reach, xlabel=f"{effect_name}, first study", ylabel="this study")
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_major_locator(MaxNLocator(4, symmetric=True))
    key = {"significant singly": sheet.marker("o", _COLOUR)}
    key |= {"not significant": sheet.marker("o", _COLOUR, False)}
    key |= {"equal size": _EQUAL, "share kept": _KEPT}
    sheet.key_below(sheet.last_row_start(grid, 3), key, 0.5, 2 * min(len(grid), 2))
    caption = (
        f"Each finding's {effect_name} in the first study, where it was selected, and in this one. "
        "Findings that replicate lie in the upper right and lower left quarters."
    )
    yield Plate("replication", "replication", figure, caption)
