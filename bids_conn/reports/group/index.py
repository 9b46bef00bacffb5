"""``index.html``: the page at the top of the output folder."""

from pathlib import Path

from bids_conn.io.files import write_text
from bids_conn.reports.templating import render
from bids_conn.reports.wording import FILTERS

REPORT = "report.html"
#: Its first line is the headline, so the index need not read any analysis's tables.
VERDICT = "verdict.txt"


def write_index(output_dir: Path) -> None:
    """Link every analysis, with its headline, and every participant's page."""
    folders = [each for each in sorted(output_dir.glob("group/[!.]*")) if each.is_dir()]
    page = render(
        "group",
        "index.html",
        FILTERS,
        analyses={folder.name: _headline(folder) for folder in folders},
        participants=sorted(each.stem for each in output_dir.glob("sub-*.html")),
    )
    write_text(output_dir / "index.html", page)


def _headline(folder: Path) -> str | None:
    try:
        text = (folder / VERDICT).read_text(encoding="utf-8")
    except (OSError, ValueError):
        return None
    return text.partition("\n")[0] if (folder / REPORT).is_file() else None
