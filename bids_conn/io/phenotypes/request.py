"""What the tables of participants are read for, and the conditions of ``--where``."""

import operator
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import pandas as pd

from bids_conn.errors import UsageError, suggest
from bids_conn.io.bids.names import Entities
from bids_conn.io.phenotypes import columns
from bids_conn.io.phenotypes.known_columns import Role, is_named_for, known_column
from bids_conn.io.phenotypes.participant_ids import match_ids
from bids_conn.io.phenotypes.participants import ParticipantTable, Visit, header_key
from bids_conn.io.tables.cells import is_missing, is_number, parse_number
from bids_conn.settings import Pairing

#: Each sign's comparison, and its spelling in the name of a folder.
_SIGNS: dict[str, tuple[Callable[[Any, Any], Any], str]] = {
    "=": (operator.eq, "is"),
    "!=": (operator.ne, "not"),
    "<": (operator.lt, "under"),
    "<=": (operator.le, "atmost"),
    ">": (operator.gt, "over"),
    ">=": (operator.ge, "atleast"),
}
_CONDITION = re.compile(r"([^<>=!]+)(<=|>=|!=|==?|<|>)(?![<>=])(.+)", re.DOTALL)


class Condition(NamedTuple):
    """A column, a sign and a value."""

    column: str
    sign: str
    value: str

    def __str__(self) -> str:
        return " ".join(self)

    @property
    def slug(self) -> str:
        """Its part of a folder's name."""
        return f"{self.column}-{_SIGNS[self.sign][1]}-{self.value}"

    def met_by(self, table: ParticipantTable) -> pd.Series:
        """Return, for each row, 1 if it meets the condition, 0 if not, and NaN without a value."""
        compare, is_order = _SIGNS[self.sign][0], self.sign not in ("=", "!=")
        if is_order and not is_number(self.value):
            raise UsageError(f"--where '{self}': {self.sign} needs one number after it.")
        if is_named_for(self.column, Role.ID) and not table.has(self.column) and not is_order:
            ids = table.cells.index.to_series()
            name = self._known(match_ids("--where", [self.value], ids)[0], ids)
            return compare(ids, name).astype(float)
        column = table.column(self.column)
        if is_missing(self.value):
            return compare(table.cells[column].isna(), True).astype(float)
        if is_order or (is_number(self.value) and columns.holds_numbers(table, column)):
            values = columns.numbers(table, column)
            return compare(values, parse_number(self.value)).astype(float).mask(values.isna())
        columns.require_one_category(table, column)
        values = columns.categories(table, column)
        by_key = {columns.category_key(table, column, value): value for value in values.dropna()}
        wanted = by_key.get(columns.category_key(table, column, self.value), self.value)
        return compare(values, self._known(wanted, values)).astype(float).mask(values.isna())

    def _known(self, value: str, values: pd.Series) -> str:
        """After !=, a misspelt value would keep everyone without a word."""
        if value not in set(values):
            known = suggest(value, sorted(values.dropna().unique()))
            raise UsageError(f"--where '{self}': no one has that {self.column}. {known}")
        return value


def parse_condition(text: str) -> Condition:
    """Read ``sex=F`` or ``age < 18``."""
    found = _CONDITION.fullmatch(text.strip())
    if not found:
        raise UsageError(
            f"--where: '{text}' is not a column, one of {' '.join(_SIGNS)} and a value. Put each "
            "condition in quotes, as in 'age<18', or the shell takes < and > for its own."
        )
    value = re.sub(r"^(['\"])(.*)\1$", r"\2", found[3].strip())
    return Condition(found[1].strip(), found[2].replace("==", "="), value)


#: The option that names each role's column.
ROLE_OPTIONS = {
    Role.ID: "--id-column",
    Role.SESSION: "--session-column",
    Role.SITE: "--site",
    Role.FAMILY: "--family",
    Role.MOTION: "--motion",
}


@dataclass(frozen=True)
class TableRequest:
    """The study's people and scans, to which rows are matched, and the columns that it needs."""

    #: The participants who have outputs, as ``sub-X``.
    known: Collection[str]
    #: The columns that options name. They also tell a header from a title above it.
    expected: Sequence[str] = ()
    #: The column that an option gives a role.
    named: Mapping[Role, str] = field(default_factory=dict)
    #: By participant: the entities and the ``datatype`` of each scan that may be analysed.
    scans: Mapping[str, Sequence[Entities]] = field(default_factory=dict)
    #: Those of ``--session-label``.
    session_labels: Sequence[str] = ()
    pairing: Pairing = field(default_factory=Pairing)
    conditions: Sequence[Condition] = ()
    #: By their names, the scans that each get a row, if a row is not a person.
    visits: Mapping[str, Visit] = field(default_factory=dict)

    @cached_property
    def scan_labels(self) -> Sequence[str]:
        """The sessions and tasks that tell a person's analysed scans apart."""
        of_visits = {label for visit in self.visits.values() for label in visit[1:] if label}
        return self.pairing.labels or sorted(of_visits)

    @cached_property
    def is_by_task(self) -> bool:
        """Whether tasks do."""
        return self.pairing.entity == "task" or any(visit.task for visit in self.visits.values())

    def role_by_name(self, header: str) -> Role | None:
        """Return the role that an option, or else its name, gives a column."""
        for role, name in self.named.items():
            if header_key(name) == header_key(header):
                return role
        known = known_column(header)
        # A study may have several kinds of site, such as centre and scanner.
        is_free = known and (known.role == Role.SITE or known.role not in self.named)
        return known.role if known and is_free else None

    @cached_property
    def sessions(self) -> dict[str, set[str]]:
        """Each participant's analysed sessions: those asked for, as far as they have them."""
        paired = self.pairing.labels if self.pairing.entity == "session" else ()
        asked = {label.casefold() for label in paired or self.session_labels}
        own = {person: self._labels("ses", [person]) for person in self.known}
        return {name: (held & asked or asked) if asked else held for name, held in own.items()}

    @cached_property
    def analysed_labels(self) -> Sequence[str]:
        """The scans that are told apart, or else every session that is analysed in anyone."""
        return self.scan_labels or sorted(set().union(*self.sessions.values()))

    def labels(self, role: Role) -> set[str]:
        """Return all the study's sessions, or all its tasks, in lower case."""
        paired = self.pairing.labels if self.pairing.entity == role else ()
        asked = {*paired, *(self.session_labels if role == Role.SESSION else ())}
        on_disk = self._labels("ses" if role == Role.SESSION else "task", self.scans)
        return on_disk | {label.casefold() for label in asked}

    def _labels(self, key: str, people: Collection[str]) -> set[str]:
        scans = (scan for person in people for scan in self.scans.get(person, ()))
        return {scan[key].casefold() for scan in scans if key in scan}
