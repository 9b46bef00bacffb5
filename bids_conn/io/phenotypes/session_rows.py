"""A table may list someone more than once, as with a row for each session or each task."""

import re
from collections.abc import Collection, Mapping
from dataclasses import replace
from itertools import combinations

import numpy as np
import pandas as pd

from bids_conn.errors import DataError, UsageError, listed
from bids_conn.io.matching import SESSION, TASK, match_names
from bids_conn.io.phenotypes.known_columns import Role
from bids_conn.io.phenotypes.participants import ParticipantTable, RoleColumn, header_key
from bids_conn.io.phenotypes.request import ROLE_OPTIONS, TableRequest
from bids_conn.io.phenotypes.roles import known_as

#: What is measured of one scan says nothing of another.
_OF_ONE_SCAN = (Role.MOTION, Role.SCAN_LENGTH)


def at_analysed_scans(rows: ParticipantTable, request: TableRequest) -> ParticipantTable:
    """Return one row a person and, where two scans are compared, the table at either too.

    What never changes within anyone, such as sex, is taken from any row that has it. The rest is
    taken from the rows of the analysed scans.
    """
    entity, labels, _ = request.pairing
    session_column, sessions = _find_labels(rows, Role.SESSION, request)
    task_column, tasks = (
        _find_labels(rows, Role.TASK, request) if request.is_by_task else (None, [])
    )
    if session_column:
        named = Role.SESSION in request.named
        source = ROLE_OPTIONS[Role.SESSION] if named else known_as(session_column, rows.path)
        rows = replace(rows, roles=(*rows.roles, RoleColumn(Role.SESSION, session_column, source)))
    elif not task_column:
        merged = _one_row_each(rows, None, request)
        return _at_visits(merged, None, {}, request) if request.visits else merged
    is_analysed = np.ones(len(rows.cells), dtype=bool)
    if session_column:
        wanted = map(request.sessions.get, rows.cells.index)
        is_wanted = [not own or label in own for own, label in zip(wanted, sessions, strict=True)]
        is_analysed = _chosen_by_conditions(rows, np.array(is_wanted), request)
    if request.visits:
        found = {
            "session": sessions if session_column else [],
            "task": tasks if task_column else [],
        }
        return _at_visits(rows, is_analysed, found, request)
    paired, of_pair = (task_column, tasks) if entity == "task" else (session_column, sessions)
    parts = [
        _one_row_each(rows, is_analysed & (np.array(of_pair) == label.casefold()), request)
        for label in (labels if paired else ())
    ]
    return replace(_one_row_each(rows, is_analysed, request), sessions=tuple(parts))


def _at_visits(
    rows: ParticipantTable,
    is_analysed: np.ndarray | None,
    labels: Mapping[str, list[str]],
    request: TableRequest,
) -> ParticipantTable:
    """Give each visit all its owner's rows, of which those with its own labels are analysed."""
    visits = pd.DataFrame(request.visits.values()).assign(name=list(request.visits))
    people = pd.DataFrame({"participant": rows.cells.index, "row": range(len(rows.cells))})
    pairs = people.merge(visits, "left").fillna({"session": "", "task": ""})
    names, positions = pairs["name"].fillna(pairs["participant"]), pairs["row"].to_numpy()
    rows = replace(rows, cells=rows.cells.iloc[positions].set_axis(names.to_numpy()))
    if is_analysed is not None:
        is_analysed = is_analysed[positions]
        for entity, found in labels.items():
            if found:
                own = pairs[entity].str.casefold().to_numpy()
                is_analysed &= (own == "") | (own == np.array(found, dtype=object)[positions])
    return _one_row_each(rows, is_analysed, replace(request, known=request.visits.keys()))


def _find_labels(
    rows: ParticipantTable, role: Role, request: TableRequest
) -> tuple[str | None, list[str]]:
    """Return the column of sessions or of tasks, and each row's label in the files, or ``""``."""
    found = {
        name: _as_in_files(rows, values, role, request.labels(role))
        for name, values in rows.cells.items()
        if request.role_by_name(name) == role and _tells_rows_apart(values, role, request)
    }
    counts = {name: sum(map(bool, labels)) for name, labels in found.items()}
    # In a model, ``time`` is a number that may happen to be spelled like some of the sessions.
    is_measure = {name: header_key(name) in map(header_key, request.expected) for name in counts}
    if request.visits and (others := {k: n for k, n in counts.items() if n and not is_measure[k]}):
        counts = others if max(others.values()) >= max(counts.values()) else counts
    rivals = [name for name in counts if 2 * counts[name] >= max(1, *counts.values())]
    for pair in combinations(rivals, 2):
        if _disagree(rows.cells.index, *map(found.__getitem__, pair)):
            remedy = "Name it with --session-column" if role == Role.SESSION else "Rename the other"
            raise UsageError(
                f"{rows.path}: {listed(pair)} could each say which {role} a row is about, and they "
                f"disagree. {remedy}."
            )
    best = max(counts, key=counts.__getitem__, default=None)
    return best, found.get(best, [])


def _disagree(people: pd.Index, first: list[str], second: list[str]) -> bool:
    """Tell whether two columns give one scan to different rows, or one row to different scans."""
    of_both = set(zip(people, first, strict=True)) & set(zip(people, second, strict=True))
    return any(
        a != b and ((a and b) or (person, a or b) in of_both)
        for person, a, b in zip(people, first, second, strict=True)
    )


def _tells_rows_apart(values: pd.Series, role: Role, request: TableRequest) -> bool:
    """A ``time`` or a ``visit`` in a table with one row a person is something else."""
    if role in request.named or header_key(str(values.name)) == f"{role}id":
        return bool(values.notna().any())
    return bool(values.index.has_duplicates and (values.groupby(level=0).nunique() > 1).any())


def _as_in_files(
    rows: ParticipantTable, values: pd.Series, role: Role, labels: Collection[str]
) -> list[str]:
    kind = SESSION if role == Role.SESSION else TASK

    def label_of(cell: str) -> str:
        # REDCap adds the arm of the study to an event's name.
        for spelling in (cell, re.sub(r"(?i)_arm_\d+$", "", cell)):
            if found := match_names([spelling], labels, kind, rows.path):
                return found[spelling]
        return ""

    return list(values.map({cell: label_of(cell) for cell in values.dropna().unique()}).fillna(""))


def _chosen_by_conditions(
    rows: ParticipantTable, is_analysed: np.ndarray, request: TableRequest
) -> np.ndarray:
    """Let ``--where VISCODE=bl`` choose rows. Whoever has none keeps one, and fails it later."""
    conditions = [
        condition
        for condition in request.conditions
        if rows.has(condition.column) and request.role_by_name(condition.column) == Role.SESSION
    ]
    if not conditions or request.scan_labels:
        return is_analysed
    people = rows.cells.index
    if not is_analysed[people.isin(request.known)].any():  # the files name their sessions otherwise
        is_analysed = np.ones_like(is_analysed)
    meets = np.all([condition.met_by(rows).to_numpy() == 1 for condition in conditions], axis=0)
    chosen = is_analysed & meets
    others = np.flatnonzero(is_analysed & ~people.isin(people[chosen]))
    chosen[others[~people[others].duplicated()]] = True
    return np.asarray(chosen)


def _one_row_each(
    rows: ParticipantTable, is_analysed: np.ndarray | None, request: TableRequest
) -> ParticipantTable:
    """Merge each person's rows. ``is_analysed`` is None if nothing tells them apart."""
    path, names = rows.path, list(rows.cells.columns)
    if is_analysed is None and not rows.cells.index.has_duplicates:
        return replace(rows, cells=rows.cells.sort_index())
    cells = rows.cells.set_axis(range(len(names)), axis=1)  # two columns may share a name
    is_known = cells.index.isin(request.known) | (not request.known)
    merged = cells.groupby(level=0).first()
    if is_analysed is None:
        for column, conflict in _conflicts(cells[is_known].fillna("n/a")).items():
            raise DataError(
                f"{path} lists {conflict} of '{names[column]}'. Keep one row a person or, if the "
                "rows are sessions, name their column with --session-column."
            )
        return replace(rows, cells=merged.set_axis(names, axis=1))
    of_scan = {c for c, name in enumerate(names) if request.role_by_name(name) in _OF_ONE_SCAN}
    changing = sorted({*_conflicts(cells), *of_scan})
    merged[changing] = cells.loc[is_analysed, changing].groupby(level=0).first()
    unsettled = {
        names[column]: f"{path} lists {conflict} of '{names[column]}'. Choose one session with "
        "--session-label or --where, or keep one row a person."
        for column, conflict in _conflicts(cells.loc[is_analysed & is_known, changing]).items()
    }
    if is_known.any() and not is_analysed[is_known].any():
        found = rows.cells[rows.columns_for(Role.SESSION)].items()
        has = "".join(f": its {key} is {listed(own.dropna().unique())}" for key, own in found)
        message = (
            f"{path} has no row for the {request.pairing.entity} "
            f"{listed(request.analysed_labels)}{has}. Name them as the files do, or choose rows "
            "with --where."
        )
        unsettled = {names[column]: message for column in changing}
    unsettled |= rows.unsettled
    return replace(rows, cells=merged.set_axis(names, axis=1), unsettled=unsettled)


def _conflicts(cells: pd.DataFrame) -> dict[int, str]:
    """Describe, for each column in which someone's rows differ, the first such person."""
    found = {}
    for column, values in cells.items():
        known = values.dropna().astype(str)
        counts = known.str.casefold().groupby(level=0).nunique()
        if (counts > 1).any():
            own = known[counts.idxmax()]
            found[column] = f"{counts.idxmax()} {len(own)} times, with different values"
    return found
