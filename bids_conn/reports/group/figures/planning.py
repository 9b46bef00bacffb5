"""The participants that a new study needs, against the size of the effect."""

from collections.abc import Iterator
from typing import Any

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import LogLocator, MaxNLocator, NullFormatter

from bids_conn.analysis.planning import ASSUMED, FIRST_STUDY, THIS_STUDY
from bids_conn.association.power import POWER
from bids_conn.reports.group.figures import sheet
from bids_conn.reports.group.figures.sheet import MUTED, Plate
from bids_conn.reports.group.findings import WordedFindings

_MOST_TERMS, _COLUMNS = 4, 2
_SINGLE = {"edges": "one edge", "networks": "one network mean"}


def plates(findings: WordedFindings) -> Iterator[Plate]:
    """Yield one, with a panel for each of the leading terms."""
    table = findings.tables["planning"].dropna(subset="n")
    if table.empty:
        return
    terms = sorted(table.groupby("term", sort=False), key=lambda own: own[1]["basis"].nunique() < 2)
    shown, is_fixed = terms[:_MOST_TERMS], findings.is_applied or findings.has_only_summaries
    figure, grid = sheet.panels([name for name, _ in shown], (3.0, 1.9), _COLUMNS, (0.85, 0.6))
    colours, key = dict(zip(table["level"].unique(), sheet.PALETTE, strict=False)), {}
    name = findings.words.metric_name if findings.is_applied else findings.words.effect_name
    for axes, (_, rows) in zip(grid, shown, strict=True):
        for level, own in rows.groupby("level", sort=False):
            line: dict[str, Any] = {"color": colours[level], "linewidth": 1.3}
            axes.plot(*own.loc[own["basis"] == ASSUMED, ["effect", "n"]].T.to_numpy(), **line)
            key[level if is_fixed else _SINGLE[level]] = line
            _mark_effects(axes, own, colours[level])
        axes.axhline(findings.people_count, color=MUTED, linewidth=0.7, linestyle=":")
        axes.set(yscale="log", ylabel="participants")
        axes.set_xlabel("partial r" if is_fixed and name.endswith("η²") else name)
        axes.xaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5]))
        axes.yaxis.set_major_locator(LogLocator(subs=(1, 3)))
        axes.yaxis.set(major_formatter="{x:,.0f}", minor_formatter=NullFormatter())
    key["this study's size"] = {"color": MUTED, "linewidth": 0.7, "linestyle": ":"}
    for basis in table["basis"][table["basis"] != ASSUMED].unique():
        key[f"effect in {'the ' * (basis == FIRST_STUDY)}{basis}"] = _point(basis, MUTED)
    sheet.key_below(sheet.last_row_start(grid, _COLUMNS), key, 0.48, 2)
    aim = "test the same findings or models again" if is_fixed else "find an effect of a given size"
    caption = (
        f"The participants needed to {aim} with {POWER:.0%} power, with this study's design, "
        "covariates and correction for multiple comparisons."
    )
    if not is_fixed and table["correction"].eq("Bonferroni").any():
        caption += " Where the resamples gave no threshold, Bonferroni's was used."
    yield Plate(
        "planning", "planning", figure, caption + sheet.leading(len(shown), len(terms), "terms")
    )


def _point(basis: str, colour: str) -> dict[str, Any]:
    return sheet.marker("o", colour, filled=basis == THIS_STUDY)


def _mark_effects(axes: Axes, rows: pd.DataFrame, colour: str) -> None:
    for row in rows[rows["basis"] != ASSUMED].itertuples():
        axes.plot(row.effect, row.n, **_point(row.basis, colour))
