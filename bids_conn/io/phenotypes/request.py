"""What the tables of participants are read for."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from bids_conn.io.bids.names import Entities
from bids_conn.io.phenotypes.conditions import Condition
from bids_conn.io.phenotypes.known_columns import Role, known_column
from bids_conn.io.phenotypes.participants import header_key
from bids_conn.settings import Pairing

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
        return {name: (each & asked or asked) if asked else each for name, each in own.items()}

    @cached_property
    def analysed_labels(self) -> Sequence[str]:
        """The two scans that are compared, or else every session that is analysed in anyone."""
        return self.pairing.labels or sorted(set().union(*self.sessions.values()))

    def labels(self, role: Role) -> set[str]:
        """Return all the study's sessions, or all its tasks, in lower case."""
        paired = self.pairing.labels if self.pairing.entity == role else ()
        asked = {*paired, *(self.session_labels if role == Role.SESSION else ())}
        on_disk = self._labels("ses" if role == Role.SESSION else "task", self.scans)
        return on_disk | {label.casefold() for label in asked}

    def _labels(self, key: str, people: Collection[str]) -> set[str]:
        scans = (scan for person in people for scan in self.scans.get(person, ()))
        return {scan[key].casefold() for scan in scans if key in scan}
