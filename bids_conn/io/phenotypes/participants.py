"""The participants table, once it is read: with a row for each person, or for each scan.

With two scans, selecting people from any column gives both rows of each, in the scans' order.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bids_conn.errors import DataError, UsageError, suggest
from bids_conn.io.matching import SESSION, plain_name
from bids_conn.io.phenotypes.known_columns import Role
from bids_conn.settings import ENTITIES


def header_key(name: str) -> str:
    """Return a column's name without letter case, spaces and underscores."""
    return re.sub(r"[\s_]+", "", name).casefold()


def header_words(name: str) -> list[str]:
    """Return ``["age", "group"]`` for ``age_group``, ``AgeGroup`` and the like."""
    return re.findall(r"[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold())


class Visit(NamedTuple):
    """One of a person's scans, by the labels that tell it from their others."""

    participant: str
    session: str = ""
    task: str = ""

    @property
    def name(self) -> str:
        """What its row is called, as ``sub-01_ses-pre``."""
        labels = [
            f"{key}-{own}" for key, own in zip(ENTITIES.values(), self[1:], strict=True) if own
        ]
        return "_".join([self.participant, *labels])


class RoleColumn(NamedTuple):
    """A row of ``roles.tsv``."""

    role: Role
    #: None if nothing has the role.
    column: str | None
    #: Why.
    source: str


@dataclass(frozen=True)
class ParticipantTable:
    """One row a person, indexed by ``sub-X``. Cells are text, or NaN where missing.

    Where two scans are told apart, everyone has two rows: see :func:`by_scan`. Under a model
    with several visits, each has a row under its own :attr:`Visit.name`.
    """

    #: The first of the files that it was read from.
    path: Path
    cells: pd.DataFrame
    #: By :func:`header_key` of a column: what the sidecar says each value means.
    levels: dict[str, dict[str, str]]
    #: The start of each row that has no id.
    nameless: tuple[str, ...] = ()
    #: By :func:`header_key` of a column: the ``Minimum`` and ``Maximum`` that the sidecar states.
    bounds: dict[str, list[float]] = field(default_factory=dict)
    #: By column: why it has no one value a person. That is a fault only if the column is used.
    unsettled: dict[str, str] = field(default_factory=dict)
    #: With a row for each of the two scans that are analysed: the table at either.
    sessions: tuple["ParticipantTable", ...] = ()
    #: By :func:`header_key` of a column: the ``Units`` that the sidecar states.
    units: dict[str, str] = field(default_factory=dict)
    #: By column that :mod:`.session_summaries` added: the columns that it has from either session.
    sources: dict[str, tuple[str, ...]] = field(default_factory=dict)
    #: Of several columns with one role, the first leads.
    roles: tuple[RoleColumn, ...] = ()
    #: The columns that are named for a role which their values do not fit, and why they do not.
    misfits: tuple[RoleColumn, ...] = ()
    #: By :func:`header_key` of a column: its file, if that is not ``path``.
    origins: dict[str, Path] = field(default_factory=dict)
    #: Every table and sidecar that was read.
    files: tuple[Path, ...] = ()
    #: The columns of BIDS's other tables, which are read only if an option names them.
    unread: tuple[str, ...] = ()

    def path_of(self, column: str | None) -> Path:
        """Return the file that a column is from."""
        return self.origins.get(header_key(column or ""), self.path)

    def sidecar_of(self, column: str | None) -> Path:
        """Return the JSON file that describes a column, if it exists."""
        return sidecar_path(self.path_of(column))

    def column(self, name: str) -> str:
        """Return the header that the user means by ``name``."""
        header = list(self.cells.columns)
        return str(header[find_column(self.path, header, name, self.unread)])

    def has(self, name: str) -> bool:
        """Return whether a column has this name, in any letter case."""
        return header_key(name) in map(header_key, self.cells.columns)

    def columns_for(self, role: Role) -> list[str]:
        """Return the columns that have a role, the leading one first."""
        return [entry.column for entry in self.roles if entry.role == role and entry.column]

    def is_site(self, column: str) -> bool:
        """Tell whether a column holds sites, scanners or batches."""
        return column in self.columns_for(Role.SITE)

    def described_like(
        self, column: str, other: str, table: "ParticipantTable | None" = None
    ) -> "ParticipantTable":
        """Give a column the levels, bounds, units and file that it lacks, from another column."""
        key, source, table = header_key(column), header_key(other), table or self

        def filled(own: dict[str, Any], given: dict[str, Any]) -> dict[str, Any]:
            return {key: given[source]} | own if source in given else own

        return replace(
            self,
            levels=filled(self.levels, table.levels),
            bounds=filled(self.bounds, table.bounds),
            units=filled(self.units, table.units),
            origins=filled(self.origins, table.origins),
        )

    def at_every_scan(self, **changes: Any) -> "ParticipantTable":
        """Return a copy with other fields, which its table at either session has too."""
        sessions = tuple(replace(part, **changes) for part in self.sessions)
        return replace(self, **changes, sessions=sessions)


def find_column(path: Path, header: list[str], name: str, others: Sequence[str] = ()) -> int:
    """Return the position of a named column. ``others`` may be suggested for a misspelt name."""
    found = [i for i, own in enumerate(header) if header_key(own) == header_key(name)]
    if len(found) > 1:
        found = [i for i in found if header[i] == name] or found
    if not found:
        known = dict.fromkeys(filter(None, [*header, *others]))
        raise UsageError(f"{path} has no column '{name}'. {suggest(name, known)}")
    if len(found) > 1:
        raise DataError(f"{path} has {len(found)} columns named '{name}'. Rename all but one.")
    return found[0]


def sidecar_path(path: Path) -> Path:
    """Return where a table's JSON sidecar is, if it has one."""
    return path.with_name(path.name.removesuffix(".gz")).with_suffix(".json")


def by_scan(table: ParticipantTable, labels: Sequence[str]) -> ParticipantTable:
    """Take a scan's values from its own row, or from columns such as ``fd_pre`` and ``fd_post``."""
    parts = table.sessions or (table, table)
    first, second = (wide_columns(label, table.cells.columns) for label in labels)
    wide = {stem: (first[stem], second[stem]) for stem in first if stem in second}
    gone = {header_key(name) for stem, pair in wide.items() for name in (stem, *pair)}
    scans = []
    for position, part in enumerate(parts):
        kept = part.cells.loc[:, [header_key(name) not in gone for name in part.cells.columns]]
        own = {stem: part.cells[part.column(pair[position])] for stem, pair in wide.items()}
        scans.append(pd.concat([kept, pd.DataFrame(own, kept.index)], axis=1))
    cells = pd.concat(scans).sort_index(kind="stable")
    for stem, pair in wide.items():
        if len({str(table.levels.get(header_key(name))) for name in pair}) == 1:
            table = table.described_like(stem, pair[0])
    return replace(
        table, cells=cells, unsettled=parts[0].unsettled | parts[1].unsettled, sessions=()
    )


def with_wide_columns(table: ParticipantTable, visits: Mapping[str, Visit]) -> ParticipantTable:
    """Give each visit's row its own of columns such as ``fd_pre``, ``fd_mid`` and ``fd_post``.

    Those stay too, since a model may take ``hamd_pre`` as it is.
    """
    headers, sources = table.cells.columns, defaultdict[str, dict[str, str]](dict)
    for label in sorted({label for visit in visits.values() for label in visit[1:] if label}):
        for stem, header in wide_columns(label, headers).items():
            sources[stem][label] = header
    rows = [visits.get(name, Visit(name)) for name in table.cells.index]
    cells, origins = table.cells.copy(), dict(table.sources)
    for stem, by_label in ((stem, own) for stem, own in sources.items() if len(own) > 1):
        name, values = table.column(stem) if table.has(stem) else stem, np.full(len(rows), None)
        for label, header in by_label.items():
            is_own = np.array([label in row[1:] for row in rows])
            values[is_own] = table.cells[table.column(header)].to_numpy()[is_own]
        cells[name], origins[name] = values, tuple(by_label.values())
        if len({str(table.levels.get(header_key(h))) for h in by_label.values()}) == 1:
            table = table.described_like(name, origins[name][0])
    return replace(table, cells=cells, sources=origins)


def wide_columns(label: str, headers: Iterable[str]) -> dict[str, str]:
    """Return the headers that begin or end with a label, by what is left of them."""
    found = {}
    for header in headers:
        words = re.split(r"[\s_.]+|(?<!ses)(?<!task)-", header)
        for word, rest in [(words[0], words[1:]), (words[-1], words[:-1])]:
            if rest and plain_name(word, SESSION) == plain_name(label, SESSION):
                found["_".join(rest)] = header
    return found


def changes_within(values: pd.Series) -> bool:
    """Tell whether anyone's two rows differ."""
    return bool((values.groupby(level=0).nunique() > 1).any())


def cancels_within(values: pd.Series) -> bool:
    """Tell whether people have two rows, and nobody's differ."""
    return bool(values.index.has_duplicates) and not changes_within(values)


def one_each(values: pd.Series) -> pd.Series:
    """Return each person's first row."""
    return values[~values.index.duplicated()]


def having(values: pd.Series) -> set[str]:
    """Return those who have a value in all their rows."""
    return set(values.index) - set(values.index[values.isna()])
