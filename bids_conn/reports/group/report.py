"""What one page says and shows. Several scores and a replication have their own kinds of it."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from itertools import chain

import pandas as pd

from bids_conn.analysis.findings import Key
from bids_conn.io.store.results import REPORT
from bids_conn.reports.group import listings
from bids_conn.reports.group.figures import draw_main_plate, drawings
from bids_conn.reports.group.figures.sheet import Plate
from bids_conn.reports.group.findings import WordedFindings
from bids_conn.reports.group.methods_text import MethodsText, write_methods
from bids_conn.reports.group.verdict import Verdict, write_verdict
from bids_conn.reports.wording import units


class Report:
    """That of one target or model. As one of several scores, it has a ``stem`` for its files."""

    def __init__(self, findings: WordedFindings, stem: str = "") -> None:
        self.findings = findings
        self.stem = stem and f"{stem}_"
        self.file = f"report_{stem}.html" if stem else REPORT

    @property
    def title(self) -> str:
        """The page's heading."""
        name = str(self.findings.settings["Name"])
        return f"{name}: {self.findings.design['Target']}" if self.stem else name

    @property
    def question(self) -> str:
        """What was tested, in a few words."""
        return self.findings.say(self.findings.words.question, self.findings.group_names)

    @cached_property
    def verdict(self) -> Verdict:
        """The conclusion."""
        return write_verdict(self.findings)

    def methods(self) -> MethodsText:
        """Return the methods text."""
        return write_methods(self.findings)

    @property
    def pages(self) -> Mapping[str, "Report"]:
        """Any further pages, by their scores."""
        return {}

    @property
    def has_planning(self) -> bool:
        """Whether sample sizes were planned, as they were not by earlier releases."""
        return len(self.findings.tables["planning"]) > 0

    @property
    def planned(self) -> Sequence[Key]:
        """The rows of ``planning.tsv`` for this study's own effects."""
        return self.findings.planned

    def top_edges(self) -> pd.DataFrame | None:
        """Return the listed edges, if edges were searched for."""
        return None if self.findings.is_applied else listings.top_edges(self.findings)

    def plates(self) -> Iterator[Plate]:
        """Yield every figure. Call it within :func:`.sheet.house_style`."""
        return chain.from_iterable(self.drawings())

    def drawings(self) -> list[Iterator[Plate]]:
        """Return the same in parts, which can be drawn side by side."""
        return drawings(self.findings, with_quality=not self.stem)

    def main_plate(self) -> Plate | None:
        """Draw the figure that goes with the headline."""
        return draw_main_plate(self.findings)

    @cached_property
    def sections(self) -> dict[str, str]:
        """The title of each template that the page includes."""
        found = self.findings
        shown = self._results() | {
            "planning": self.has_planning and "Sample size of a new study",
            "sample": "Sample",
            "quality": not (found.is_applied or self.stem) and "Quality",
            "methods": not self.stem and "Methods",
            "glossary": "Glossary",
        }
        return {name: str(title) for name, title in shown.items() if title}

    def _results(self) -> dict[str, object]:
        """Return the title of each section of results, or something false if it has none."""
        found = self.findings
        return {
            "model": found.is_formula and "Model",
            "networks": units(found.networks).capitalize(),
            "regions": len(found.regions) and "Regions",
            "measures": found.measure_results and f"{found.measure_noun}s".capitalize(),
            "robustness": found.tables["robustness"]["check"].nunique() > 1 and "Robustness",
            "performance": len(found.ranked) and "Performance",
            "predictions": found.is_applied and "Predictions",
            "edges": not found.is_applied and "Edges",
        }
