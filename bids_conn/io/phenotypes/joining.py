"""Join a study's tables, BIDS's own among them, into one with a row for each analysed scan.

A cohort's can hold a hundred thousand columns, so only those that are needed are read.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from pathlib import Path, PurePosixPath

import pandas as pd

from bids_conn.errors import BidsConnError, UsageError
from bids_conn.io.bids.names import Entities, parse_entities, unpadded
from bids_conn.io.matching import PERSON, match_names
from bids_conn.io.phenotypes.known_columns import Role
from bids_conn.io.phenotypes.participants import (
    ParticipantTable,
    by_scan,
    header_key,
    sidecar_path,
    wide_columns,
    with_wide_columns,
)
from bids_conn.io.phenotypes.reading import (
    TableSource,
    described_table,
    read_header_and_rows,
    read_table_rows,
)
from bids_conn.io.phenotypes.request import TableRequest
from bids_conn.io.phenotypes.roles import COVARIATE_ROLES, role_name, with_roles
from bids_conn.io.phenotypes.session_rows import at_analysed_scans
from bids_conn.io.tables.cells import is_missing, is_number, parse_number
from bids_conn.io.tables.sheets import read_first_rows

_FILENAME, _SESSION, _TASK = "filename", "session_id", "task_id"
#: Where scans of several kinds have a value, that of the first kind is taken.
_DATATYPES = ("func", "dwi", "anat")
_Wanted = Callable[[str], bool]


@dataclass
class BidsTables:
    """Reads the wanted columns of a dataset's tables, with one row for each analysed scan."""

    bids_dir: Path
    request: TableRequest
    #: Every column that was seen, and why any file could not be read.
    headers: dict[str, None] = field(default_factory=dict)
    faults: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        # BIDS names its own ids and sessions, whatever the options call those of other tables.
        own = (Role.ID, Role.SESSION)
        named = {role: name for role, name in self.request.named.items() if role not in own}
        self.request = replace(self.request, named=named)

    def of_scans(self, is_wanted: _Wanted) -> list[ParticipantTable]:
        """Return what the scans files say, and then what the sessions files do."""
        scans = self._of_each_person("scans", ["sub-*", "sub-*/ses-*"], is_wanted)
        sessions = self._of_each_person("sessions", ["sub-*"], is_wanted)
        rows = [scans and self._pooled_runs(scans), sessions]
        tables = [at_analysed_scans(table, self.request) for table in rows if table]
        tables += self._of_everyone(sorted(self.bids_dir.glob("sessions.tsv")), is_wanted)
        return [_only(table, is_wanted) for table in tables]

    def phenotypes(self, is_wanted: _Wanted) -> list[ParticipantTable]:
        """Return what the files in ``phenotype/`` say."""
        paths = sorted(self.bids_dir.glob("phenotype/*.tsv"))
        return [_only(table, is_wanted) for table in self._of_everyone(paths, is_wanted)]

    def _of_everyone(self, paths: Sequence[Path], is_wanted: _Wanted) -> list[ParticipantTable]:
        columns = {path: self._columns(path, is_wanted) for path in paths}
        rows = (read_table_rows(path, self.request, own) for path, own in columns.items() if own)
        return [at_analysed_scans(table, self.request) for table in rows]

    def _columns(self, path: Path, is_wanted: _Wanted) -> list[str]:
        """Return a file's wanted columns and, if it has any, those that tell its rows apart."""
        try:
            header = next(iter(read_first_rows(path, 1)[1]), [])
        except (BidsConnError, UnicodeError) as error:
            is_ours = isinstance(error, BidsConnError)
            self.faults.append(str(error) if is_ours else f"{path} is not UTF-8 text.")
            return []
        keys = [n for n in header if self.request.role_by_name(n) in (Role.SESSION, Role.TASK)]
        others = [name for name in header[1:] if name not in keys]
        self.headers |= dict.fromkeys(others)
        wanted = [name for name in header if name not in keys and is_wanted(name)]
        return [*wanted, *keys, _FILENAME] if wanted else []

    def _of_each_person(
        self, suffix: str, folders: Sequence[str], is_wanted: _Wanted
    ) -> ParticipantTable | None:
        paths = sorted(p for f in folders for p in self.bids_dir.glob(f"{f}/sub-*_{suffix}.tsv"))
        labels = {path: path.relative_to(self.bids_dir).parts[0] for path in paths}
        owners = match_names(labels.values(), self.request.known, PERSON, self.bids_dir)
        people, rows, read, spellings = [], [], [], {header_key(_SESSION): _SESSION}
        for path in paths:
            if labels[path] in owners and (columns := self._columns(path, is_wanted)):
                header, body = read_header_and_rows(path, columns)
                names = {c: spellings.setdefault(header_key(c), c) for c in columns}
                session = {_SESSION: parse_entities(path.name).get("ses", "")}
                for row in body:
                    cells = zip(header, row, strict=True)
                    rows.append(session | {names[c]: cell for c, cell in cells if c in names})
                people += [owners[labels[path]]] * len(body)
                read.append(path)
        if not rows:
            return None
        sidecars = [self.bids_dir / f"{suffix}.json", *map(sidecar_path, read)]
        pattern = self.bids_dir / "sub-*" / f"sub-*_{suffix}.tsv"
        return described_table(pattern, pd.DataFrame(rows, people, dtype=object), read, sidecars)

    def _pooled_runs(self, files: ParticipantTable) -> ParticipantTable | None:
        """Keep the rows of analysed scans, and give the runs of one session their common value."""
        cells = files.cells.reindex(columns=files.cells.columns.union([_FILENAME], sort=False))
        scans = [_scan_of(name) if isinstance(name, str) else {} for name in cells.pop(_FILENAME)]
        is_analysed = [
            any(_is_same_scan(scan, own) for own in self.request.scans.get(person, ()))
            for person, scan in zip(cells.index, scans, strict=True)
        ]
        facts = pd.DataFrame(scans, cells.index, ["ses", "task", "datatype"], object)[is_analysed]
        if facts.empty:
            return None
        keys = {
            _SESSION: facts["ses"],
            **({_TASK: facts["task"]} if self.request.is_by_task else {}),
        }
        cells = cells[is_analysed].drop(columns=[_SESSION, _TASK], errors="ignore")
        scan = [facts.index, *(labels.fillna("").to_numpy() for labels in keys.values())]
        kind = facts["datatype"].map(_DATATYPES.index).astype(float)
        unsettled = {}
        for name, values in cells.items():
            values = values.where(kind == kind.where(values.notna()).groupby(scan).transform("min"))
            if all(is_number(cell) or is_missing(cell) for cell in values.dropna()):
                how = "sum" if self.request.role_by_name(name) == Role.SCAN_LENGTH else "mean"
                numbers = values.map(parse_number, na_action="ignore").astype(float)
                pooled = numbers.groupby(scan).transform(how).where(values.notna())
                values = pooled.map("{:.12g}".format, na_action="ignore")
            elif (counts := values.groupby(scan).nunique()).max() > 1:
                unsettled[name] = (
                    f"{files.path}: the runs of {counts.idxmax()[0]} differ in '{name}', and they "
                    "are pooled. Give it one value a scan in the participants table."
                )
            cells[name] = values.astype(object).groupby(scan).transform("first")
        return replace(files, cells=cells.assign(**keys), unsettled=unsettled)


def _scan_of(filename: str) -> Entities:
    path = PurePosixPath(filename)
    return parse_entities(path.name) | {"datatype": path.parent.name}


def _is_same_scan(listed: Entities, stored: Entities) -> bool:
    """Tell whether a file agrees with a matrix in every entity that both have."""
    first, second = unpadded(listed), unpadded(stored)
    shared = first.keys() & second.keys() - {"sub"}
    return "datatype" in shared and all(first[k].casefold() == second[k].casefold() for k in shared)


def _only(table: ParticipantTable, is_wanted: _Wanted) -> ParticipantTable:
    cells = table.cells.loc[:, [*map(is_wanted, table.cells.columns)]]
    return replace(table, cells=cells, sessions=tuple(_only(p, is_wanted) for p in table.sessions))


def read_participants(paths: Sequence[TableSource], request: TableRequest) -> ParticipantTable:
    """Return tables of participants joined by person and session, with their columns' roles."""
    return _finished(_read_and_join(paths, request), request)


def read_study_table(
    paths: Sequence[TableSource],
    bids_dir: Path | None,
    request: TableRequest,
    warn: Callable[[str], None],
) -> ParticipantTable:
    """Return tables of participants, with what they lack from BIDS's other tables.

    Those supply the columns that options name, and those with a role. What a sessions or scans
    file says of a scan takes the place of what the dataset's ``participants.tsv`` says of its
    owner. With no ``paths``, everyone who has outputs is listed.
    """
    if bids_dir is None:
        return read_participants(paths, request)
    own = bids_dir / "participants.tsv"
    empty = ParticipantTable(own, pd.DataFrame(index=sorted(request.known)), {})
    table = _read_and_join(paths, request) if paths else at_analysed_scans(empty, request)
    bids = BidsTables(bids_dir, request)
    is_own = all(isinstance(path, Path) and path == own for path in paths)
    for other in reversed(bids.of_scans(_wanted(request, None if is_own else table))):
        table = _join(table, other, table.cells.index, overrules=True)
    for other in bids.phenotypes(_wanted(request, table)):
        table = _join(table, other, table.cells.index)
    if bids.faults:
        count, first = len(bids.faults), bids.faults[0]
        warn(f"{count} table(s) of the dataset could not be read, and are not used. {first}")
    return _finished(replace(table, unread=tuple(bids.headers)), request)


def _read_and_join(paths: Sequence[TableSource], request: TableRequest) -> ParticipantTable:
    tables = [at_analysed_scans(read_table_rows(path, request), request) for path in paths]
    name = request.named.get(Role.SESSION)
    if name and not any(table.columns_for(Role.SESSION) for table in tables):
        column = tables[0].column(name)
        raise UsageError(f"--session-column: {column} is empty in {tables[0].path}. Name another.")
    return reduce(lambda a, b: _join(a, b, a.cells.index.union(b.cells.index)), tables)


def _finished(table: ParticipantTable, request: TableRequest) -> ParticipantTable:
    is_within = request.pairing.is_within
    table = with_wide_columns(table, request.visits) if request.visits else table
    return with_roles(by_scan(table, request.pairing.labels) if is_within else table, request)


def _wanted(request: TableRequest, had: ParticipantTable | None) -> Callable[[str], bool]:
    """Return a test of whether a column is named or has a role, and is not yet ``had``."""
    present = [] if had is None else list(had.cells.columns)
    keys = set(map(header_key, request.expected)) - set(map(header_key, present))
    roles = {*COVARIATE_ROLES, Role.FAMILY}
    roles -= {request.role_by_name(role_name(name, request)) for name in present}

    def is_wanted(header: str) -> bool:
        stems = (stem for label in request.scan_labels for stem in wide_columns(label, [header]))
        is_named = not keys.isdisjoint(map(header_key, [header, *stems]))
        return is_named or request.role_by_name(role_name(header, request)) in roles

    return is_wanted


def _join(
    table: ParticipantTable, other: ParticipantTable, people: pd.Index, overrules: bool = False
) -> ParticipantTable:
    """Add another table's columns. One that both have must agree, unless the other overrules."""
    cells, unsettled = table.cells.reindex(people), other.unsettled | table.unsettled
    added, origins = [], dict(table.origins)
    for name, values in other.cells.reindex(people).items():
        if not table.has(name):
            added.append(values)
            origins[header_key(name)] = other.path
            continue
        own = table.column(name)
        differs = cells[own].map(_comparable).ne(values.map(_comparable))
        clashes = differs & cells[own].notna() & values.notna()
        if name in other.unsettled:
            unsettled[own] = other.unsettled[name]
        elif clashes.any() and not overrules:
            unsettled[own] = (
                f"{table.path_of(own)} and {other.path} give {clashes.idxmax()} different values "
                f"of '{name}'. Rename or mend the column in one of them."
            )
        if overrules:
            origins[header_key(own)] = other.path
        cells[own] = values.astype(object).where(values.notna(), cells[own])
    parts = []
    if table.sessions or other.sessions:
        pairs = zip(table.sessions or (table, table), other.sessions or (other, other), strict=True)
        parts = [_join(first, second, people, overrules) for first, second in pairs]
    has_session = bool(table.columns_for(Role.SESSION))
    sessions = [column for column in other.roles if column.role == Role.SESSION and not has_session]
    return replace(
        table,
        cells=pd.concat([cells, *added], axis=1),
        unsettled=unsettled,
        sessions=tuple(parts),
        levels=other.levels | table.levels,
        bounds=other.bounds | table.bounds,
        units=other.units | table.units,
        nameless=table.nameless + other.nameless,
        roles=(*table.roles, *sessions),
        origins=origins,
        files=table.files + other.files,
    )


def _comparable(cell: object) -> object:
    if not isinstance(cell, str):
        return None
    return parse_number(cell) if is_number(cell) else " ".join(cell.casefold().split())
