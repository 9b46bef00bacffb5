"""The report on several scores: one page for all, and one for each that is significant."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np
import pandas as pd

from bids_conn.analysis.battery.parts import ALL_SCORES, of_everyone, split_parts
from bids_conn.analysis.findings import ANALYSIS, Key, matching, strongest_first
from bids_conn.io.store.model_files import distinct_stems
from bids_conn.io.store.results import SavedAnalysis
from bids_conn.reports.group import listings
from bids_conn.reports.group.figures import planning, quality, scores
from bids_conn.reports.group.figures.sheet import Plate
from bids_conn.reports.group.findings import WordedFindings
from bids_conn.reports.group.methods_text import MethodsText, write_methods
from bids_conn.reports.group.report import Report
from bids_conn.reports.group.verdict import Verdict, write_verdict


class ScoresReport(Report):
    """Its ``findings`` are the sample's, and ``parts`` has each score's."""

    def __init__(self, saved: SavedAnalysis) -> None:
        super().__init__(WordedFindings(of_everyone(saved)))
        self.saved = saved
        self.parts = {name: WordedFindings(own) for name, own in split_parts(saved).items()}
        #: Whether each score had tests of its own.
        self.tests_each = len(saved.tables["edges"]) > 0
        if own := [page.findings.conclusion for page in self.pages.values()]:
            # A score is associated with the connectome even where no model predicts it.
            is_doubted = any(page.verdict.caveats for page in self.pages.values())
            self.findings.conclusion = replace(
                self.findings.conclusion,
                tone="qualified" if is_doubted else "found",
                claims=[claim for conclusion in own for claim in conclusion.claims],
            )

    @property
    def question(self) -> str:
        return f"{len(self.parts)} scores"

    @cached_property
    def families(self) -> list[str]:
        """The families of tests that each score had."""
        return list(next(iter(self.parts.values())).family_p)

    @cached_property
    def scores(self) -> pd.DataFrame:
        """A row for each score, the significant ones first, with its best p in each family."""
        rows = [
            {
                **part.family_p,
                "target": name,
                "n": part.people_count,
                "r": part.best["r"] if part.best else np.nan,
                "detectable": part.design["DetectableEffect"] or np.nan,
                "is_found": bool(part.conclusion.families),
                "least_p": min(part.family_p.values(), default=np.nan),
                "size": part.tables["edges"][part.columns.effect].abs().max(),
            }
            for name, part in self.parts.items()
        ]
        order = {"is_found": False, "least_p": True, "size": False}
        return pd.DataFrame(rows).sort_values([*order], ascending=[*order.values()])

    @cached_property
    def pages(self) -> Mapping[str, Report]:
        stems, found = distinct_stems([*self.parts]), self.scores.query("is_found")["target"]
        return {name: Report(self.parts[name], stems[name]) for name in found}

    @cached_property
    def joint(self) -> pd.DataFrame:
        """The results of the methods that take all the scores at once, the best first."""
        rows = self.saved.tables["performance"]
        rows = rows[rows["target"] == ALL_SCORES] if "target" in rows else rows[:0]
        return rows.sort_values(["p_fwer", "r"], ascending=[True, False])

    def weights_of(self, analysis: Key) -> pd.DataFrame:
        """Return the scores' weights in one of those, the largest first."""
        rows = matching(self.saved.tables["score_weights"], analysis, ANALYSIS)
        return strongest_first(rows, "weight")

    @cached_property
    def verdict(self) -> Verdict:
        leading = {name: page.verdict for name, page in self.pages.items()}
        return write_verdict(self.findings, "scores.txt", report=self, leading=leading)

    @property
    def _leader(self) -> WordedFindings:
        return self.parts[self.scores["target"].iloc[0]]

    def methods(self) -> MethodsText:
        return write_methods(self._leader, everyone=self.findings)

    @property
    def planned(self) -> Sequence[Key]:
        return [row for page in self.pages.values() for row in page.planned]

    def top_edges(self) -> pd.DataFrame | None:
        listed = [self.parts[name] for name in self.scores["target"]]
        listed = [part for part in listed if len(part.listed_edges)] or listed[:1]
        return pd.concat(map(listings.top_edges, listed)) if self.tests_each else None

    def drawings(self) -> list[Iterator[Plate]]:
        return [self._of_results(), planning.plates(self._leader), quality.plates(self.findings)]

    def main_plate(self) -> Plate | None:
        return next(self._of_results(), None)

    def _of_results(self) -> Iterator[Plate]:
        yield from scores.plates({name: self.parts[name] for name in self.scores["target"]})
        for row in self.joint[self.joint["p_fwer"] <= self.findings.alpha][:1].to_dict("records"):
            yield scores.weights(self.findings.connectome_label(row), self.weights_of(row))

    def _results(self) -> dict[str, object]:
        return {
            "scores": self.tests_each and "Scores",
            "latent": len(self.joint) and "All scores together",
        }

    @property
    def has_planning(self) -> bool:
        return len(self.saved.tables["planning"]) > 0
