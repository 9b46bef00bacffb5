"""Join all that is known of the participants into one table, with a row for each analysed scan."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import reduce
from pathlib import Path

import pandas as pd

from bids_conn.errors import UsageError
from bids_conn.io.phenotypes.bids_tables import BidsTables
from bids_conn.io.phenotypes.known_columns import Role
from bids_conn.io.phenotypes.participants import ParticipantTable, header_key
from bids_conn.io.phenotypes.reading import read_table_rows
from bids_conn.io.phenotypes.request import TableRequest
from bids_conn.io.phenotypes.roles import COVARIATE_ROLES, role_name, with_roles
from bids_conn.io.phenotypes.scan_rows import by_scan, wide_columns
from bids_conn.io.phenotypes.session_rows import at_analysed_scans
from bids_conn.io.tables.cells import is_number, parse_number


def read_participants(paths: Sequence[Path], request: TableRequest) -> ParticipantTable:
    """Return tables of participants joined by person and session, with their columns' roles."""
    return _finished(_read_and_join(paths, request), request)


def read_study_table(
    paths: Sequence[Path], bids_dir: Path, request: TableRequest, warn: Callable[[str], None]
) -> ParticipantTable:
    """Return tables of participants, with what they lack from BIDS's other tables.

    Those supply the columns that options name, and those with a role. What a sessions or scans
    file says of a scan takes the place of what the dataset's ``participants.tsv`` says of its
    owner. With no ``paths``, everyone who has outputs is listed.
    """
    own = bids_dir / "participants.tsv"
    table = ParticipantTable(own, pd.DataFrame(index=sorted(request.known)), {})
    table = _read_and_join(paths, request) if paths else table
    bids, is_own = BidsTables(bids_dir, request), list(paths) in ([], [own])
    for other in reversed(bids.of_scans(_wanted(request, None if is_own else table))):
        table = _join(table, other, table.cells.index, overrules=True)
    for other in bids.phenotypes(_wanted(request, table)):
        table = _join(table, other, table.cells.index)
    if bids.faults:
        count = len(bids.faults)
        warn(
            f"{count} table(s) of the dataset could not be read, and are not used. {bids.faults[0]}"
        )
    return _finished(replace(table, unread=tuple(bids.headers)), request)


def _read_and_join(paths: Sequence[Path], request: TableRequest) -> ParticipantTable:
    tables = [at_analysed_scans(read_table_rows(path, request), request) for path in paths]
    name = request.named.get(Role.SESSION)
    if name and not any(each.columns_for(Role.SESSION) for each in tables):
        column = tables[0].column(name)
        raise UsageError(f"--session-column: {column} is empty in {paths[0]}. Name another.")
    return reduce(lambda a, b: _join(a, b, a.cells.index.union(b.cells.index)), tables)


def _finished(table: ParticipantTable, request: TableRequest) -> ParticipantTable:
    is_within = request.pairing.is_within
    return with_roles(by_scan(table, request.pairing.labels) if is_within else table, request)


def _wanted(request: TableRequest, had: ParticipantTable | None) -> Callable[[str], bool]:
    """Return a test of whether a column is named or has a role, and is not yet ``had``."""
    present = [] if had is None else list(had.cells.columns)
    keys = set(map(header_key, request.expected)) - set(map(header_key, present))
    roles = {*COVARIATE_ROLES, Role.FAMILY}
    roles -= {request.role_by_name(role_name(name, request)) for name in present}

    def is_wanted(header: str) -> bool:
        stems = (stem for label in request.pairing.labels for stem in wide_columns(label, [header]))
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
    sessions = [each for each in other.roles if each.role == Role.SESSION and not has_session]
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
