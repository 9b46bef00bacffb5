"""The findings of a formula, in the model's own terms: its groups, slopes, changes and visits."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from bids_conn.analysis.findings import ENDS, PAIR, SUBJECT, Key, matching, strongest_first
from bids_conn.analysis.study.visits import MOST_NAMED_VISITS
from bids_conn.data.linear_model import ADDED
from bids_conn.io.store.results import SavedAnalysis
from bids_conn.models.description import FORMULAS
from bids_conn.reports.group.findings import WordedFindings
from bids_conn.reports.templating import load_text, tidy


@dataclass(frozen=True)
class TermPart:
    """One predictor of a tested term."""

    name: str
    column: str
    #: None for a number.
    levels: Sequence[str] | None
    units: str | None
    is_within: bool
    #: Whether it is a number with several columns, which has no one slope.
    is_curve: bool


@dataclass(frozen=True)
class TestedTerm:
    """Its first part has the groups, and its last is what they are drawn against."""

    name: str
    parts: Sequence[TermPart]
    #: Whether the model lets it differ by something else, so that it is tested at the mean of that.
    is_averaged: bool

    @property
    def sides(self) -> Sequence[str]:
        """What ``higher_in`` may say."""
        return self.parts[0].levels or ("low", "high")


class ModelFindings(WordedFindings):
    """Its ``groups``, and each ``higher_in``, are directions, such as "rises with age"."""

    def __init__(self, saved: SavedAnalysis) -> None:
        design = saved.settings["Design"]
        self.terms = {name: _read_term(design, name) for name in design["Tested"]}
        direction = load_text("terms.txt").direction
        said = {
            (name, side): tidy(direction(term, side))
            for name, term in self.terms.items()
            for side in term.sides
        }
        tables = dict(saved.tables)
        for name in tables.keys() & {"edges", "networks", "measures", "mean_connectivity"}:
            rows = tables[name]
            directions = map(said.get, zip(rows["term"], rows["higher_in"], strict=True))
            tables[name] = rows.assign(higher_in=pd.array(list(directions), dtype="str"))
        self._sides = {text: side for (_, side), text in said.items()}
        super().__init__(SavedAnalysis(saved.folder, saved.settings, tables))
        self.groups = list(self._sides)

    def direction(self, group: str) -> str:
        return group

    def as_stored(self, higher_in: pd.Series) -> pd.Series:
        return higher_in.map(self._sides)

    @cached_property
    def model_terms(self) -> pd.DataFrame:
        """``term source columns is_tested``, a row for each term of the design matrix."""
        columns = pd.DataFrame(self.design["Columns"])
        terms = columns.groupby("term", sort=False).agg(
            source=("source", "first"), columns=("name", "size")
        )
        return terms.assign(is_tested=terms.index.isin(self.terms)).reset_index()

    @property
    def added_terms(self) -> list[str]:
        """The squares and products that the formula did not name."""
        return list(self.model_terms["term"][self.model_terms["source"] == ADDED])

    def counts_for(self, term: str) -> dict[str, int]:
        """Return how many ``edges components pairs regions measures`` one term finds."""
        edges = self.edges[self.edges["term"] == term]
        pairs = (own.found[own.found["term"] == term] for own in self.networks)
        return {
            "edges": self.count_edges(edges),
            "regions": int((self.regions["term"] == term).sum()),
            "measures": int((self.conclusion.measures["term"] == term).sum()),
            "components": sum(component["term"] == term for component in self.components),
            "pairs": len(
                {(self.side_of(r.connectome), r.place) for own in pairs for r in own.itertuples()}
            ),
        }

    @cached_property
    def terms_found(self) -> list[str]:
        """The tested terms with any finding."""
        return [name for name in self.terms if any(self.counts_for(name).values())]

    @property
    def fits(self) -> pd.DataFrame:
        """``correlation is_skewed allows_for_dropout``, for each connectome and term."""
        return pd.DataFrame(self.design["Fits"])

    def leading_findings(self, term: str) -> list[pd.DataFrame]:
        """Return the row of a term's strongest edge, and that of its strongest mean of networks."""
        means = [pairs[pairs["is_shifted"]] for pairs in self.network_pairs]
        tables = [self.shifted_edges, *([pd.concat(means)] if means else [])]
        strongest = (
            strongest_first(rows[rows["term"] == term], self.columns.effect) for rows in tables
        )
        return [rows.head(1) for rows in strongest if len(rows)]

    def directions_of(self, term: str) -> pd.Series:
        """Count a term's findings by their direction, the commonest first."""
        means = [pairs[pairs["is_shifted"]] for pairs in self.network_pairs]
        rows = pd.concat([self.edges, self.component_edges, *means])
        return rows["higher_in"][rows["term"] == term].value_counts()

    def rows_about(self, table: str, finding: Key) -> pd.DataFrame:
        """Return a table's rows for an edge, for a pair of networks, or else for all edges."""
        rows = matching(self.tables[table], finding, SUBJECT)
        for ends in (ENDS, PAIR):
            if ends[0] in finding:
                return matching(rows, finding, ends)
        return rows[rows.filter([*ENDS, *PAIR]).isna().all(axis=1)]

    def telling_effects(self, finding: Key) -> list[dict[str, Any]]:
        """Return each group's slope or change where they differ most, or everyone's changes."""
        rows = self.rows_about("simple_effects", finding)
        if rows["group"].notna().any():
            spans = rows.groupby("effect", sort=False)["estimate"].agg(np.ptp)
            rows = rows[rows["effect"] == spans.idxmax()]
        return list(rows.to_dict("records"))

    @cached_property
    def attendance(self) -> pd.DataFrame | None:
        """By group: the people with a scan at each visit. None if a row is a person."""
        sample, visits = self.tables["sample"], self.design["Visits"]
        if not visits:
            return None
        people, labels = sample["participant_id"], sample.filter(["session", "task"])
        at = labels.astype(str).agg(" ".join, axis=1)
        if len(visits) > MOST_NAMED_VISITS:
            numbers = people.groupby(people).cumcount().clip(upper=MOST_NAMED_VISITS - 1) + 1
            at, visits = (
                "scan " + numbers.astype(str),
                [f"scan {k + 1}" for k in range(numbers.max())],
            )
        lead = next(iter(self.terms.values())).parts[0]
        is_grouped = lead.levels and not lead.is_within
        groups = sample[lead.column] if is_grouped else pd.Series("everyone", sample.index)
        table = people.groupby([groups, at]).nunique().unstack(fill_value=0)
        table = table.reindex(
            index=lead.levels if is_grouped else None, columns=visits, fill_value=0
        )
        return table.set_index(
            people.groupby(groups).nunique()[table.index].rename("people"), append=True
        )

    @property
    def dropouts(self) -> list[tuple[str, int, int]]:
        """Each group, with how many of how many have no scan at the last session."""
        if self.attendance is None or "session" not in self.tables["sample"]:
            return []
        return [
            (group, n - stayed, n) for (group, n), stayed in self.attendance.iloc[:, -1].items()
        ]


def _read_term(design: Key, name: str) -> TestedTerm:
    widths = pd.Series([column["term"] for column in design["Columns"]]).value_counts()
    parts = []
    for predictor in design["Tested"][name]:
        own = design["Predictors"][predictor]
        is_curve = not own["Levels"] and widths[predictor] > 1
        parts.append(
            TermPart(
                predictor, own["Column"], own["Levels"], own["Units"], own["IsWithin"], is_curve
            )
        )
    return TestedTerm(name, parts, name in design["Averaged"])


def in_words(saved: SavedAnalysis) -> WordedFindings:
    """Return the findings of any analysis."""
    is_formula = saved.settings["Design"]["Kind"] in FORMULAS
    return ModelFindings(saved) if is_formula else WordedFindings(saved)
