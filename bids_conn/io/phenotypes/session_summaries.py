"""``change(x)``, ``baseline(x)`` and ``mean(x)``: one value a person from two sessions.

Each is parsed, never run as code, and becomes a column of the table like any other.
"""

import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from bids_conn.errors import DataError, UsageError, suggest
from bids_conn.io.phenotypes import columns
from bids_conn.io.phenotypes.participants import ParticipantTable, header_key, wide_columns

CHANGE, BASELINE, MEAN = "change", "baseline", "mean"
_SUMMARY = re.compile(rf"\s*({CHANGE}|{BASELINE}|{MEAN})\s*\(\s*(\S.*?)\s*\)\s*", re.IGNORECASE)


class SessionSummary(NamedTuple):
    """One of the three functions, and the variable that it is applied to."""

    function: str
    variable: str

    def __str__(self) -> str:
        return f"{self.function}({self.variable})"


def parse_summary(text: str) -> SessionSummary | None:
    """Read ``change(hamd)``. Any other name gives None."""
    found = _SUMMARY.fullmatch(text)
    return SessionSummary(found[1].casefold(), found[2]) if found else None


def standard_spelling(name: str) -> str:
    """Return a summary in lower case without stray spaces, and any other name as it is."""
    summary = parse_summary(name)
    return " ".join(str(summary).casefold().split()) if summary else name


def with_summaries(
    table: ParticipantTable,
    names: Iterable[str],
    labels: Sequence[str],
    scores: Collection[str] = (),
) -> ParticipantTable:
    """Return the table with a column for each of the names that summarises two sessions.

    Parameters
    ----------
    names
        A column of the table stays as it is. A bare ``age``, of ``age_pre`` and ``age_post``, is
        read as it would be from a row for each session.
    labels
        The sessions of ``--session-contrast``, if any.
    scores
        The names that are amounts even if their codes have ``Levels``.
    """
    for name in names:
        if table.has(name):
            continue
        if summary := parse_summary(name):
            if not labels:
                raise UsageError(
                    f"{table.path} has no column '{name}', and {summary.function}() needs "
                    f"--session-contrast A B. Give that, or name {summary.variable} alone."
                )
            table = _with_summary(table, summary, labels, name in scores)
        elif labels and all(wide_pair(table, name, labels)[1]):
            table = _with_variable(table, name, labels)
    return table


def require_one_value(table: ParticipantTable, name: str, is_score: bool = False) -> None:
    """Refuse a target whose value changes between the two sessions, and offer its summaries."""
    column = table.column(name)
    if column in table.sources and not parse_summary(column):
        table = _as_sessions(table, column, table.sources[column])
    if not table.sessions:
        return
    if not is_score and not columns.holds_numbers(table, column):
        columns.require_one_category(table, column)
        return
    first, second = (columns.numbers(part, column) for part in table.sessions)
    if changed := int(((second - first).abs() > 0).sum()):
        raise UsageError(
            f"{table.path}: {column} changes between the two sessions, in {changed} "
            f"participant(s). Choose --target 'change({column})' for the second minus the first, "
            f"'baseline({column})' for the first, or 'mean({column})'."
        )


def change_in(table: ParticipantTable, column: str) -> pd.Series | None:
    """Return a measure's second value minus its first, or None if it has only one a person."""
    if column in table.sources:
        table = _as_sessions(table, column, table.sources[column])
    if not table.sessions:
        return None
    first, second = (columns.numbers(part, column) for part in table.sessions)
    return None if first.equals(second) else second - first


def wide_pair(
    table: ParticipantTable, variable: str, labels: Sequence[str]
) -> tuple[str, list[str]]:
    """Return a variable as the headers spell it, and its column at each session, or ``""``."""
    spelling = ""
    pair: list[str] = []
    for label in labels:
        found = [
            (stem, header)
            for header in table.cells.columns
            for stem in wide_columns(label, [header])
            if header_key(stem) == header_key(variable)
        ]
        if len(found) > 1:
            raise DataError(
                f"{table.path}: both '{found[0][1]}' and '{found[1][1]}' could be {variable} in "
                f"session {label}. Rename all but one."
            )
        stem, header = found[0] if found else ("", "")
        spelling = spelling or stem
        pair.append(header)
    return spelling, pair


def _find_sources(
    table: ParticipantTable, summary: SessionSummary, labels: Sequence[str]
) -> tuple[str, list[str]]:
    """Return the variable's name, and the columns that hold it at the two sessions."""
    function, variable = summary
    spelling, pair = wide_pair(table, variable, labels)
    if all(pair) or (pair[0] and function == BASELINE):
        return spelling, [pair[0], pair[1] or pair[0]]
    if table.has(variable) and (table.sessions or function == BASELINE):
        # The options' letter case is not kept, so it cannot choose between two columns.
        if sum(header_key(name) == header_key(variable) for name in table.cells.columns) > 1:
            raise DataError(
                f"{table.path} has several columns named '{variable}'. Rename all but one."
            )
        return table.column(variable), 2 * [table.column(variable)]
    needed = (
        f"{summary} needs a row for each session, with a column session_id, or the columns "
        f"{variable}_{labels[0]} and {variable}_{labels[1]}."
    )
    if table.has(variable) or any(pair):
        raise UsageError(f"{table.path} has only one {variable} a person. {needed}")
    raise UsageError(
        f"{table.path} has no column '{variable}'. {needed} "
        + suggest(variable, [*table.cells.columns, *table.unread])
    )


def _at_each_session(
    table: ParticipantTable, variable: str, sources: Sequence[str]
) -> list[ParticipantTable]:
    """Return the table at either session. The sidecar's ``hamd`` describes ``hamd_pre`` too."""
    parts = zip(table.sessions or (table, table), sources, strict=True)
    return [part.described_like(source, variable) for part, source in parts]


def _with_summary(
    table: ParticipantTable, summary: SessionSummary, labels: Sequence[str], is_score: bool
) -> ParticipantTable:
    variable, sources = _find_sources(table, summary, labels)
    name = str(summary._replace(variable=variable))
    parts = _at_each_session(table, variable, sources)
    if summary.function == BASELINE:
        cells = columns.settled_cells(parts[0], sources[0])
        return _with_column(table, name, cells, parts[0], sources)
    if not is_score and not all(map(columns.holds_numbers, parts, sources)):
        raise UsageError(
            f"{table.path}: {variable} holds categories, which have no {summary.function}. Give "
            f"'baseline({variable})' for the first session's or, if the target's codes are "
            "amounts, --target-kind score."
        )
    _require_one_unit(parts, sources)
    first, second = map(columns.numbers, parts, sources)
    values = second - first if summary.function == CHANGE else (first + second) / 2
    return _with_amounts(table, name, values, parts[0], sources)


def _with_variable(
    table: ParticipantTable, variable: str, labels: Sequence[str]
) -> ParticipantTable:
    """Add the one column that two wide ones would be in a table with a row for each session."""
    name, sources = wide_pair(table, variable, labels)
    both = _as_sessions(table, name, sources)
    if columns.holds_numbers(both, name):
        return _with_amounts(table, name, columns.numbers(both, name), both.sessions[0], sources)
    return _with_column(table, name, columns.categories(both, name), both.sessions[0], sources)


def _as_sessions(table: ParticipantTable, name: str, sources: Sequence[str]) -> ParticipantTable:
    """Return a table of one column, which the two wide ones hold at either session."""
    parts = _at_each_session(table, name, sources)
    _require_one_unit(parts, sources)
    first, second = (
        replace(
            part.described_like(name, source),
            cells=columns.settled_cells(part, source).reindex(part.cells.index).to_frame(name),
        )
        for part, source in zip(parts, sources, strict=True)
    )
    return replace(first, sessions=(first, second))


def _require_one_unit(parts: Sequence[ParticipantTable], sources: Sequence[str]) -> None:
    first, second = (p.units.get(header_key(s)) for p, s in zip(parts, sources, strict=True))
    if first and second and not columns.same_units(first, second):
        raise DataError(
            f"{parts[0].sidecar_of(sources[0])}: {sources[0]} is in {first} and {sources[1]} in "
            f"{second}. Convert one of them, and mend its Units."
        )


def _with_amounts(
    table: ParticipantTable,
    name: str,
    values: pd.Series,
    described: ParticipantTable,
    sources: Sequence[str],
) -> ParticipantTable:
    # Rounded, or 0.3 - 0.2 and 0.2 - 0.1 would be two values.
    cells = values.dropna().map(lambda value: repr(float(f"{value:.12g}")))
    # Its sources were checked for codes: a change of -9 is an amount.
    unbounded = replace(described, levels={}, bounds={header_key(sources[0]): [-np.inf, np.inf]})
    return _with_column(table, name, cells, unbounded, sources)


def _with_column(
    table: ParticipantTable,
    name: str,
    cells: pd.Series,
    described: ParticipantTable,
    sources: Sequence[str],
) -> ParticipantTable:
    """Add a column that is the same at both sessions, and is described as its first source is."""

    def extend(part: ParticipantTable) -> ParticipantTable:
        column = cells.astype(object).reindex(part.cells.index).rename(name)
        extended = replace(part, cells=pd.concat([part.cells, column], axis=1))
        return extended.described_like(name, sources[0], described)

    return replace(
        extend(table),
        sessions=tuple(map(extend, table.sessions)),
        sources=table.sources | {name: tuple(sources)},
    )
