"""The tested column, before it is known who is analysed."""

import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from bids_conn.analysis.study.ledger import Ledger
from bids_conn.errors import DataError, UsageError, listed, suggest
from bids_conn.io.phenotypes import columns
from bids_conn.io.phenotypes.participants import ParticipantTable, header_key
from bids_conn.io.phenotypes.session_summaries import require_one_value
from bids_conn.io.tables.cells import is_number, parse_number
from bids_conn.phrases import joined
from bids_conn.prediction.targets import (
    FEWEST_PEOPLE,
    FEWEST_SCORE_VALUES,
    MOST_AT_ONE_VALUE,
    Classes,
    Score,
    Target,
    TwoScans,
    groups_of,
)
from bids_conn.runtime.limits import MAX_GROUPS
from bids_conn.settings import Pairing, StudySettings


@dataclass(frozen=True, eq=False)
class Question(ABC):
    """A target by participant, before it is known who is analysed."""

    #: What it is called: a column of the table, ``session`` or ``task``.
    column: str
    #: The target's names, and what the table's sidecar says that they mean.
    names: tuple[str, ...]
    meanings: tuple[str, ...]
    #: By participant, with the target's rows for each: the truth as it was read.
    values: pd.Series

    @abstractmethod
    def target(self, roster: Sequence[str]) -> Target:
        """Return the target of these members."""

    @abstractmethod
    def narrowed(self, roster: list[str], ledger: Ledger) -> tuple[Self, list[str]]:
        """Return the question that these members can answer, and who counts in it; or refuse."""

    @abstractmethod
    def census(self, roster: Sequence[str]) -> str:
        """Say who these members are."""

    @property
    def kind(self) -> str:
        """The kind of its target."""
        return self.target([]).kind

    def members(self, roster: list[str], ledger: Ledger) -> list[str]:
        """Return those who have a value of the target, and record the others."""
        return ledger.keep(roster, self.values.dropna().index, f"No value for {self.column}.")

    def is_alike(self, first: str, second: str) -> bool:
        """Tell whether two members have the same truth."""
        return bool((self.values[[first]].to_numpy() == self.values[[second]].to_numpy()).all())

    def may_give_away(self, first: str, second: str) -> bool:
        """Tell whether a model that was trained on one could score well on a copy of their scan."""
        return self.is_alike(first, second)

    def describe(self, roster: Sequence[str]) -> dict[str, Any]:
        """Return its part of ``Design`` in ``settings.json``."""
        names = {"Groups": list(self.names), "Meanings": list(self.meanings)}
        return {"Target": self.column, "Kind": self.kind, **names}


def too_few(found: str, rule: str, ledger: Ledger) -> DataError:
    """Return the refusal of a study that is too small, with what took most of its people."""
    return DataError(
        f"Too few participants: {found}. {rule}; add participants, or mend the exclusions. "
        f"{ledger.commonest_reasons()}".strip()
    )


#: With fewer, a fold would lack a class, and no test could reach 0.05 with any power.
FEWEST_PER_GROUP = 5
_CONTROL = re.compile(
    r"\b(controls?|ctrl|ctl|healthy|normal|typical(ly)?|neurotypical|placebo|sham|unaffected)\b"
    r"|^(hcs?|tdc?|tc|nc|cn|con|cont|ctr|no|none|false|negative)$"
)


@dataclass(frozen=True, eq=False)
class Groups(Question):
    """The groups that are compared. Of two, the negative class is first."""

    #: They were named, so none may be dropped.
    is_chosen: bool = True

    def target(self, roster: Sequence[str]) -> Classes:
        return groups_of(pd.Index(self.names).get_indexer(self.values[list(roster)]), self.names)

    def members(self, roster: list[str], ledger: Ledger) -> list[str]:
        """Return those who are in one of the groups, and record the others."""
        values = self.values[super().members(roster, ledger)]
        groups = "two groups" if len(self.names) == 2 else "groups"
        for value, others in values[~values.isin(self.names)].groupby(self.values):
            reason = f"{self.column} is {value}, which is not one of the {groups}."
            ledger.exclude("participant", others.index, reason)
        return list(values.index[values.isin(self.names)])

    def narrowed(self, roster: list[str], ledger: Ledger) -> tuple[Self, list[str]]:
        """Drop the groups that are too small to cross-validate, or refuse if they must stay."""
        counts = self._counts(roster)
        large = (counts >= FEWEST_PER_GROUP).to_numpy()
        if large.sum() < (len(large) if self.is_chosen else 2):
            sizes = joined((f"{n} with {self.column} {name}" for name, n in counts.items()), 8)
            raise too_few(sizes, f"Each group needs at least {FEWEST_PER_GROUP}", ledger)
        if large.sum() > MAX_GROUPS:
            raise UsageError(
                f"{self.column} has {large.sum()} groups, and the limit is {MAX_GROUPS}. Choose "
                "some with --groups."
            )
        if small := [name for name, n in counts[~large].items() if n]:
            # A report names no category of so few.
            reason = f"Its {self.column} is that of fewer than {FEWEST_PER_GROUP} people."
            roster = ledger.keep(roster, self.values.index[~self.values.isin(small)], reason)
        meanings = tuple(np.array(self.meanings, dtype=object)[large])
        return replace(self, names=tuple(counts.index[large]), meanings=meanings), roster

    def census(self, roster: Sequence[str]) -> str:
        sizes = joined(f"{n} {name}" for name, n in self._counts(roster).items())
        return f"{sizes} (the positive class)" if len(self.names) == 2 else sizes

    def _counts(self, roster: Sequence[str]) -> pd.Series:
        return self.values[list(roster)].value_counts().reindex(self.names, fill_value=0)


def read_groups(
    table: ParticipantTable, target: str, asked: Sequence[str], *, need_all: bool = True
) -> Groups:
    """Return the groups that ``--groups`` names, or else the column's values in order."""
    column = table.column(target)
    values = columns.categories(table, column, asked)
    found = sorted(values.dropna().unique(), key=_natural_order)
    if asked:
        by_key = {columns.category_key(table, column, each, asked): each for each in found}
        names = [by_key.get(columns.category_key(table, column, n, asked), n) for n in asked]
        unknown = [name for name in names if name not in found]
        if len(unknown) > (0 if need_all else len(names) - 1):
            raise UsageError(
                f"No one in {table.path} has {column} '{unknown[0]}'. Mend --groups. "
                + suggest(unknown[0], found)
            )
        if twice := [name for name in names if names.count(name) > 1]:
            raise UsageError(f"--groups names '{twice[0]}' twice. Name different groups.")
        if len(names) < 2:
            raise UsageError(f"--groups needs two or more groups. There are: {listed(found)}.")
    else:
        names = _default_order(table, column, found)
    meanings = tuple(columns.meaning(table, column, name) for name in names)
    return Groups(column, tuple(names), meanings, values, is_chosen=bool(asked))


def _default_order(table: ParticipantTable, column: str, found: list[str]) -> list[str]:
    if len(found) < 2:
        held = f"only one value, '{found[0]}'" if found else "no value"
        raise DataError(
            f"The column '{column}' of {table.path} holds {held}, so there is nothing to predict. "
            "Choose a --target that varies."
        )

    def is_control(name: str) -> bool:
        texts = (name, columns.meaning(table, column, name))
        return any(_CONTROL.search(text.casefold().replace("_", " ")) for text in texts)

    return sorted(found, key=lambda name: not is_control(name))


def _natural_order(name: str) -> tuple[float, str]:
    return parse_number(name) if is_number(name) else np.inf, name.casefold()


#: As many as the two smallest groups.
_FEWEST = 10


@dataclass(frozen=True, eq=False)
class Scores(Question):
    """Everyone's score."""

    #: What the table's sidecar says that it is measured in.
    units: str | None = None

    def target(self, roster: Sequence[str]) -> Score:
        return Score(self.values[list(roster)].to_numpy(dtype=np.float64))

    def narrowed(self, roster: list[str], ledger: Ledger) -> tuple[Self, list[str]]:
        """Refuse a score that too few have, or that hardly varies."""
        if len(roster) < _FEWEST:
            raise too_few(
                f"{len(roster)} with {self.column}", f"A score needs at least {_FEWEST}", ledger
            )
        value, count = self.target(roster).commonest
        if count == len(roster):
            raise DataError(
                f"{self.column} is constant: it is {value:g} for all {count} participants, so "
                "there is nothing to predict. Choose a --target that varies among them."
            )
        if count > MOST_AT_ONE_VALUE * len(roster):
            raise DataError(
                f"{self.column} is mostly one value: {count} of {len(roster)} participants have "
                f"{value:g}, so no method for scores suits it. Add a column that says who has "
                "another value and make that the --target, or analyse only those others with "
                f"--where '{self.column}!={value:g}'."
            )
        return self, roster

    def census(self, roster: Sequence[str]) -> str:
        values = self.target(roster).values
        return f"a score of {len(values)} participants, from {values.min():g} to {values.max():g}"

    def may_give_away(self, first: str, second: str) -> bool:
        return True  # two scores need not be equal to be close

    def describe(self, roster: Sequence[str]) -> dict[str, Any]:
        extremes = [roster[row] for row in self.target(roster).extremes] if roster else []
        return super().describe(roster) | {"Units": self.units, "Extremes": extremes}


def read_score(table: ParticipantTable, target: str) -> Scores:
    """Return a column as a score."""
    column = table.column(target)
    values, ends = columns.numbers(table, column), tuple(Score.names)
    return Scores(column, ends, ends, values, table.units.get(header_key(column)))


class Within(Question):
    """Which scan is which. The files say so, and the table need not."""

    def target(self, roster: Sequence[str]) -> TwoScans:
        return TwoScans(np.tile(np.arange(2, dtype=np.int8), len(roster)), self.names)

    def narrowed(self, roster: list[str], ledger: Ledger) -> tuple[Self, list[str]]:
        if len(roster) < FEWEST_PEOPLE:
            found = f"{len(roster)} with both {self.column}s"
            raise too_few(found, f"That takes at least {FEWEST_PEOPLE}", ledger)
        return self, roster

    def census(self, roster: Sequence[str]) -> str:
        return f"{self.names[1]} against {self.names[0]} within {len(roster)} participants"


def read_within(table: ParticipantTable, pairing: Pairing) -> Within:
    """Return the question, for a table that has two rows a person."""
    values = pd.Series(np.resize(pairing.labels, len(table.cells)), table.cells.index, dtype=object)
    return Within(pairing.entity, pairing.labels, pairing.labels, values)


def check_question(settings: StudySettings) -> None:
    """Refuse options that ask two questions at once."""
    entity, labels, is_within = settings.pairing
    option = "--within" if is_within else "--session-contrast"
    if len({label.casefold() for label in labels}) == 1:
        raise UsageError(f"{option} names one {entity} twice. Name two different ones.")
    others = ("target", "target_kind", "groups", "session_contrast", f"{entity}_label")
    if is_within and (given := [name for name in others if getattr(settings, name)]):
        raise UsageError(
            f"--within compares two {entity}s of each person, so it takes no "
            f"--{given[0].replace('_', '-')}. To ask whether the change goes with a column, give "
            "--target with --session-contrast; to analyse one group, give --where."
        )
    if settings.groups and settings.target_kind == "score":
        raise UsageError("A score has no --groups. Leave out that, or --target-kind score.")


def read_question(settings: StudySettings, table: ParticipantTable) -> Question:
    """Return what ``--within``, or ``--target`` and its column, ask."""
    if settings.within:
        return read_within(table, settings.pairing)
    if not settings.target:
        raise UsageError(
            "Name the column to predict with --target, or two scans of each person with --within. "
            f"{table.path} has: {listed([*table.cells.columns, *table.unread], 30)}."
        )
    require_one_value(table, settings.target, settings.target_kind == "score")
    kind = settings.target_kind or ("groups" if settings.groups else _kind(table, settings.target))
    if kind == "score":
        return read_score(table, settings.target)
    return read_groups(table, settings.target, settings.groups)


def _kind(table: ParticipantTable, target: str) -> str:
    column = table.column(target)
    parts = table.sessions or (table,)
    values = pd.concat([columns.categories(part, column) for part in parts]).dropna()
    found = sorted(values.unique())
    if columns.holds_numbers(parts[0], column):
        is_open = 2 < len(found) < FEWEST_SCORE_VALUES
        kind = "score" if len(found) > 2 else "groups"
    else:  # a rating may have a label for each of its steps, and as groups would lose people
        is_long = len(found) >= FEWEST_SCORE_VALUES and all(map(is_number, found))
        is_open, kind = is_long and values.value_counts().min() < FEWEST_PER_GROUP, "groups"
    if is_open:
        raise UsageError(
            f"The column '{column}' of {table.path_of(column)} has {len(found)} values "
            f"({listed(found, 9)}), which could be groups or a score. Give --target-kind groups or "
            "--target-kind score, or choose among them with --groups."
        )
    return kind
