"""The report of a group analysis, drawn from its written tables alone.

The participant level calls :func:`write_index` too, so matplotlib is imported only when needed.
"""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from bids_conn.io.store.results import SavedAnalysis
from bids_conn.reports.group.conclusions import conclude
from bids_conn.reports.group.findings import Findings
from bids_conn.reports.group.index import write_index

if TYPE_CHECKING:
    from matplotlib.figure import Figure

__all__ = ["draw_figures", "verdict", "write_index", "write_report"]


def verdict(saved: SavedAnalysis) -> str:
    """Return what was found, how sure that is and what was adjusted for, as lines of plain text."""
    return conclude(Findings(saved)).text()


def write_report(saved: SavedAnalysis, folder: Path) -> None:
    """Write ``report.html``, ``figures/``, the verdict, the methods text and its references."""
    from bids_conn.reports.group.page import write_page

    write_page(Findings(saved), folder)


def draw_figures(saved: SavedAnalysis) -> dict[str, Figure]:
    """Return the report's figures, by the names that their files have in ``figures/``."""
    from bids_conn.reports.group.figures import draw_plates
    from bids_conn.reports.group.figures.sheet import house_style

    with house_style():
        return {plate.name: plate.figure for plate in draw_plates(Findings(saved))}
