"""The tested column, before it is known who is analysed."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import compress
from typing import Any, Self

import numpy as np
import pandas as pd

from bids_conn.analysis.study.ledger import Ledger
from bids_conn.data.design import (
    FEWEST_REPEATED,
    FEWEST_SCORE_VALUES,
    MOST_AT_ONE_VALUE,
    Design,
    Term,
)
from bids_conn.errors import DataError, UsageError, listed, suggest
from bids_conn.io.phenotypes import columns
from bids_conn.io.phenotypes.participants import ParticipantTable, header_key
from bids_conn.io.phenotypes.session_summaries import require_one_value
from bids_conn.io.tables.cells import is_number, parse_number
from bids_conn.phrases import joined
from bids_conn.runtime.limits import MAX_GROUPS
from bids_conn.settings import Pairing, StudySettings

#: With fewer, a fold would lack a class, and no test could reach 0.05 with any power.
FEWEST_PER_GROUP = 5
_CONTROL = re.compile(
    r"\b(controls?|ctrl|ctl|healthy|normal|typical(ly)?|neurotypical|placebo|sham|unaffected)\b"
    r"|^(hcs?|tdc?|tc|nc|cn|con|cont|ctr|no|none|false|negative)$"
)


@dataclass(frozen=True, eq=False)
class Variable:
    """The tested column as it was read. With a roster, it writes a design."""

    #: A column of the table, ``session`` or ``task``.
    column: str
    #: By participant, with a row for each of their scans.
    values: pd.Series
    #: A factor's levels, the negative class first; None for a score.
    levels: tuple[str, ...] | None = None
    #: What the table's sidecar says that the levels mean, or that a score is measured in.
    meanings: tuple[str, ...] = ()
    units: str | None = None
    #: Its levels were named, so none may be dropped.
    is_chosen: bool = True
    #: Everyone has a scan at each level.
    is_within: bool = False
    #: The scores that share its correction, itself among them; none if it is tested alone.
    battery: tuple[str, ...] = ()

    @property
    def tests(self) -> list[str]:
        """The names of the tested terms."""
        return [self.column]

    @property
    def title(self) -> str:
        """All of those."""
        return joined(self.tests)

    @property
    def tested_levels(self) -> object:
        """The levels that are compared. A study without one of them asks another question."""
        return self.levels

    @property
    def kind(self) -> str:
        """That of its design, as far as the choice of methods depends on it."""
        return self.design([]).kind

    @property
    def columns(self) -> set[str]:
        """The columns of the hypothesis, which cannot be covariates too."""
        return {self.column, *self.battery}

    def owner_of(self, name: str) -> str:
        """Return the participant whom a name of the roster stands for."""
        return name

    def first_scans(self, roster: Sequence[str]) -> list[str]:
        """Return one name of the roster for each participant."""
        return sorted({self.owner_of(name): name for name in reversed(roster)}.values())

    def identify(self, roster: Sequence[str]) -> pd.DataFrame:
        """Return the columns that name each row of a connectome."""
        return pd.DataFrame({"participant_id": self.values[list(roster)].index})

    def design(self, roster: Sequence[str]) -> Design:
        """Return the design of these participants, adjusted for nothing."""
        own = self.values[list(roster)]
        if self.levels is None:
            return Design.create(Term.score(own))
        term = Term(pd.Index(self.levels).get_indexer(own).astype(np.int8), self.levels)
        return Design.create(term, people=pd.factorize(own.index)[0] if self.is_within else None)

    def with_values(self, roster: list[str], ledger: Ledger) -> list[str]:
        """Return those who have a value, and one of the levels if any, and record the others."""
        reason = f"No value for {self.column}."
        roster = ledger.keep(roster, self.values.dropna().index, reason, "missing_target")
        if self.levels is None or self.is_within:
            return roster
        values, groups = self.values[roster], "two groups" if len(self.levels) == 2 else "groups"
        is_member = values.isin(self.levels)
        for value, others in values[~is_member].groupby(values):
            reason = f"{self.column} is {value}, which is not one of the {groups}."
            ledger.exclude("participant", others.index, reason, "other_group")
        return list(values.index[is_member])

    def narrowed(self, roster: list[str], ledger: Ledger) -> tuple[Self, list[str]]:
        """Drop the groups that are too small to cross-validate; refuse too small a study."""
        if self.levels is None:
            self._require_variance(roster, ledger)
        elif not self.is_within:
            return self._without_small_groups(roster, ledger)
        elif len(roster) < FEWEST_REPEATED:
            found = f"{len(roster)} with both {self.column}s"
            raise _too_few(found, f"That takes at least {FEWEST_REPEATED}", ledger)
        return self, roster

    def _without_small_groups(self, roster: list[str], ledger: Ledger) -> tuple[Self, list[str]]:
        counts = self.values[roster].value_counts().reindex(self.levels, fill_value=0)
        large = (counts >= FEWEST_PER_GROUP).to_numpy()
        if large.sum() < (len(large) if self.is_chosen else 2):
            sizes = joined((f"{n} with {self.column} {name}" for name, n in counts.items()), 8)
            raise _too_few(sizes, f"Each group needs at least {FEWEST_PER_GROUP}", ledger)
        if large.sum() > MAX_GROUPS:
            raise UsageError(
                f"{self.column} has {large.sum()} groups, and the limit is {MAX_GROUPS}. Choose "
                "some with --groups."
            )
        levels, meanings = (tuple(compress(each, large)) for each in (counts.index, self.meanings))
        # A report names no category of so few.
        reason = f"Its {self.column} is that of fewer than {FEWEST_PER_GROUP} people."
        kept = self.values.index[self.values.isin(levels)]
        roster = ledger.keep(roster, kept, reason, "other_group")
        return replace(self, levels=levels, meanings=meanings), roster

    def _require_variance(self, roster: list[str], ledger: Ledger) -> None:
        if len(roster) < (fewest := 2 * FEWEST_PER_GROUP):
            found = f"{len(roster)} with {self.column}"
            raise _too_few(found, f"A score needs at least {fewest}", ledger)
        value, count = self.design(roster).term.mode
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

    def census(self, roster: Sequence[str]) -> str:
        """Say how many these participants are, and of which values."""
        term = self.design(roster).term
        if self.levels is None:
            span = f"from {term.values.min():g} to {term.values.max():g}"
            return f"a score of {len(roster)} participants, {span}"
        if self.is_within:
            return f"{self.levels[1]} against {self.levels[0]} within {len(roster)} participants"
        sizes = joined(f"{n} {name}" for name, n in zip(self.levels, term.sizes, strict=True))
        return f"{sizes} (the positive class)" if len(self.levels) == 2 else sizes

    def is_alike(self, first: str, second: str) -> bool:
        """Tell whether two participants have the same values."""
        return bool((self.values[[first]].to_numpy() == self.values[[second]].to_numpy()).all())

    def describe(self, roster: Sequence[str]) -> dict[str, Any]:
        """Return its part of ``Design`` in ``settings.json``."""
        design = self.design(roster)
        names = list(design.term.names)
        described = {"Target": self.column, "Kind": design.kind, "Groups": names}
        described |= {"Scores": list(self.battery)} if self.battery else {}
        if self.levels is not None:
            return described | {"Meanings": list(self.meanings)}
        extremes = [roster[row] for row in design.term.outliers] if roster else []
        return described | {"Meanings": names, "Units": self.units, "Extremes": extremes}


def _too_few(found: str, rule: str, ledger: Ledger) -> DataError:
    """Return the refusal of a study that is too small, with what took most of its people."""
    return DataError(
        f"Too few participants: {found}. {rule}; add participants, or mend the exclusions. "
        f"{ledger.commonest_reasons()}".strip()
    )


def read_groups(
    table: ParticipantTable, target: str, asked: Sequence[str], *, need_all: bool = True
) -> Variable:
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
    elif len(found) < 2:
        held = f"only one value, '{found[0]}'" if found else "no value"
        raise DataError(
            f"The column '{column}' of {table.path} holds {held}, so there is nothing to predict. "
            "Choose a --target that varies."
        )
    else:
        names = _controls_first(table, column, found)
    meanings = tuple(columns.meaning(table, column, name) for name in names)
    return Variable(column, values, tuple(names), meanings, is_chosen=bool(asked))


def read_categories(table: ParticipantTable, name: str) -> Variable:
    """Return a column as a factor with all its levels, a control-like one first."""
    column = table.column(name)
    values = columns.categories(table, column)
    levels = _controls_first(table, column, sorted(values.dropna().unique(), key=_natural_order))
    return Variable(
        column, values, (*levels,), tuple(columns.meaning(table, column, n) for n in levels)
    )


def _controls_first(table: ParticipantTable, column: str, found: list[str]) -> list[str]:
    def is_control(name: str) -> bool:
        texts = (name, columns.meaning(table, column, name))
        return any(_CONTROL.search(text.casefold().replace("_", " ")) for text in texts)

    return sorted(found, key=lambda name: not is_control(name))


def _natural_order(name: str) -> tuple[float, str]:
    return parse_number(name) if is_number(name) else np.inf, name.casefold()


def read_score(table: ParticipantTable, target: str) -> Variable:
    """Return a column as a score."""
    column = table.column(target)
    return Variable(
        column, columns.numbers(table, column), units=table.units.get(header_key(column))
    )


def read_within(table: ParticipantTable, pairing: Pairing) -> Variable:
    """Return which scan each of a person's rows is. The files say so, and the table need not."""
    values = pd.Series(np.resize(pairing.labels, len(table.cells)), table.cells.index, dtype=object)
    return Variable(pairing.entity, values, pairing.labels, pairing.labels, is_within=True)


def check_hypothesis(settings: StudySettings) -> None:
    """Refuse options that ask two questions at once."""
    entity, *labels = settings.within or ("session", *settings.session_contrast)
    option = "--within" if settings.within else "--session-contrast"
    if len({label.casefold() for label in labels}) < len(labels):
        raise UsageError(f"{option} names one {entity} twice. Name different ones.")

    def first_given(*names: str) -> str:
        given = vars(settings) | {"target": settings.target or settings.targets}
        return next((f"--{name.replace('_', '-')}" for name in names if given[name]), "")

    of_target = "target", "target_kind", "groups"
    if settings.model is not None and (given := first_given(*of_target, "within")):
        raise UsageError(
            f"--model holds the whole question, so it takes no {given}. Name the tested terms with "
            "--test, and choose people or scans with --where and --session-label."
        )
    if settings.test and not settings.model:
        raise UsageError("--test names terms of --model. Give that too, or use --target.")
    if settings.within and (
        given := first_given(*of_target, "session_contrast", f"{entity}_label")
    ):
        raise UsageError(
            f"--within compares the {entity}s of each person, so it takes no {given}. To ask "
            f"whether the change differs between groups, give --model 'group*{entity}', or "
            "--target with --session-contrast; to analyse one group, give --where."
        )
    if settings.groups and settings.target_kind == "score":
        raise UsageError("A score has no --groups. Leave out that, or --target-kind score.")


def read_variable(settings: StudySettings, table: ParticipantTable) -> Variable:
    """Return what ``--within``, or ``--target`` and its column, ask."""
    if settings.within:
        return read_within(table, settings.pairing)
    if not settings.target:
        raise UsageError(
            "Name the column to predict with --target, each person's scans with --within, or a "
            f"formula with --model. {table.path} has: "
            f"{listed([*table.cells.columns, *table.unread], 30)}."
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
