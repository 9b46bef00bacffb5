"""The participants table: finding its header, its columns and whom each row is about."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from os.path import lexists
from pathlib import Path
from typing import Any

import pandas as pd

from bids_conn.errors import DataError, UsageError, listed, suggest
from bids_conn.io.files import read_json
from bids_conn.io.phenotypes.headers import names_session, names_task
from bids_conn.io.phenotypes.missing_codes import means_no_answer
from bids_conn.io.phenotypes.participant_ids import find_id_column, match_ids
from bids_conn.io.phenotypes.session_rows import one_row_each
from bids_conn.io.tables.cells import is_missing, is_number, parse_number
from bids_conn.io.tables.sheets import Row, read_rows, split_at_header
from bids_conn.runtime import limits
from bids_conn.settings import Pairing

_ROWS_SAMPLED = 30


def header_key(name: str) -> str:
    """Return a column's name without letter case, spaces and underscores."""
    return re.sub(r"[\s_]+", "", name).casefold()


@dataclass(frozen=True)
class ParticipantTable:
    """One row a person, indexed by ``sub-X``. Cells are text, or NaN where missing.

    Where two scans are told apart, everyone has two rows: see :mod:`.scan_rows`.
    """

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

    @property
    def sidecar(self) -> Path:
        """The JSON file that describes the columns, if it exists."""
        return _sidecar_of(self.path)

    def column(self, name: str) -> str:
        """Return the header that the user means by ``name``."""
        return str(self.cells.columns[_find_column(self.path, list(self.cells.columns), name)])

    def has(self, name: str) -> bool:
        """Return whether a column has this name, in any letter case."""
        return header_key(name) in map(header_key, self.cells.columns)

    def described_like(
        self, column: str, other: str, table: "ParticipantTable | None" = None
    ) -> "ParticipantTable":
        """Give a column the levels, bounds and units that it lacks, from any table's column."""
        key, source, table = header_key(column), header_key(other), table or self

        def filled(own: dict[str, Any], given: dict[str, Any]) -> dict[str, Any]:
            return {key: given[source]} | own if source in given else own

        return replace(
            self,
            levels=filled(self.levels, table.levels),
            bounds=filled(self.bounds, table.bounds),
            units=filled(self.units, table.units),
        )


def read_participants(
    path: Path,
    known: Collection[str],
    id_column: str | None = None,
    expected: Sequence[str] = (),
    sessions: Mapping[str, Collection[str]] | None = None,
    pairing: Pairing | None = None,
) -> ParticipantTable:
    """Read a participants table.

    Parameters
    ----------
    known
        The participants who have outputs, as ``sub-X``. Ids are matched to these.
    expected
        Columns that will be asked for. They tell the header from a title above it.
    sessions, pairing
        For a table with a row for each session: each participant's analysed sessions, and the two
        sessions or tasks that are compared.
    """
    header, rows = _split_header(path, read_rows(path), [id_column or "participant_id", *expected])
    if len(rows) > 5 * limits.MAX_PARTICIPANTS:
        raise DataError(
            f"{path} has {len(rows):,} rows, and the limit is {5 * limits.MAX_PARTICIPANTS:,}. "
            "Keep the rows of the people to analyse."
        )
    if id_column or "participantid" in map(header_key, header):
        position = _find_column(path, header, id_column or "participant_id")
    else:
        position = find_id_column(path, header, rows, known)
    named = [row for row in rows if not is_missing(row[position])]
    ids = match_ids(path, [row[position] for row in named], known)
    cells = pd.DataFrame(named, index=ids, columns=range(len(header)), dtype=object)
    cells = cells.drop(columns=position).map(lambda cell: None if is_missing(cell) else cell)
    cells.columns = pd.Index([header[column] for column in cells.columns])
    described = _read_sidecar(path)
    cells, levels = _without_non_answers(_one_column_each(cells), _levels(described))
    nameless = tuple(listed(filter(None, row), 3) for row in rows if is_missing(row[position]))
    stated = {name: str(each.get("Units") or "") for name, each in described.items()}
    units = {name: text for name, text in stated.items() if not is_missing(text)}
    table = ParticipantTable(path, cells, levels, nameless, _bounds(described), units=units)
    entity, labels, _ = pairing or Pairing()
    by_task = entity == "task" and any(map(names_task, cells.columns))
    names_scan = names_task if by_task else names_session

    def settled(wanted: Mapping[str, Collection[str]]) -> ParticipantTable:
        merged, unsettled = one_row_each(path, cells, wanted, names_scan)
        return replace(table, cells=merged, unsettled=unsettled)

    by_scan = by_task or (entity == "session" and any(map(names_session, cells.columns)))
    has_parts = by_scan and cells.index.has_duplicates
    parts = [settled(dict.fromkeys(ids, (each,))) for each in labels if has_parts]
    return replace(settled({} if by_task else sessions or {}), sessions=tuple(parts))


def _split_header(
    path: Path, rows: list[list[str]], expected: Sequence[str]
) -> tuple[list[str], list[list[str]]]:
    wanted = {header_key(name) for name in expected}
    widest = max((sum(map(bool, row)) for row in rows[:_ROWS_SAMPLED]), default=0)

    def likeness(row: Row) -> int:
        is_wide = 2 * sum(map(bool, row)) > widest
        return 1 + len(wanted & set(map(header_key, row))) if is_wide else 0

    header, body = split_at_header(rows, likeness)
    if not body:
        raise DataError(f"{path} lists no participant. It needs a header, then one row a person.")
    header = [" ".join(cell.split()) for cell in header]
    for row in body:
        if any(row[len(header) :]):
            raise DataError(
                f"{path}: the row that starts with '{row[0]}' has {len(row)} cells, and the header "
                f"has {len(header)}. Quote any cell that holds the separator, or name every column."
            )
    return header, [(row + [""] * len(header))[: len(header)] for row in body]


def _find_column(path: Path, header: list[str], name: str) -> int:
    found = [i for i, each in enumerate(header) if header_key(each) == header_key(name)]
    if len(found) > 1:
        found = [i for i in found if header[i] == name] or found
    if not found:
        raise UsageError(f"{path} has no column '{name}'. {suggest(name, filter(None, header))}")
    if len(found) > 1:
        raise DataError(f"{path} has {len(found)} columns named '{name}'. Rename all but one.")
    return found[0]


def _one_column_each(cells: pd.DataFrame) -> pd.DataFrame:
    """Drop columns without a name, and exact repeats of a column."""
    contents = pd.Index([(name, *values) for name, values in cells.items()], tupleize_cols=False)
    return cells.loc[:, (cells.columns != "") & ~contents.duplicated()]


def _without_non_answers(
    cells: pd.DataFrame, levels: dict[str, dict[str, str]]
) -> tuple[pd.DataFrame, dict[str, dict[str, str]]]:
    """Make a code missing if the sidecar explains it as "refused", "unknown" or the like."""
    cells, answers = cells.copy(), dict(levels)
    for position, name in enumerate(map(header_key, cells.columns)):
        stated = levels.get(name, {})
        codes = [code for code in stated if is_number(code) and means_no_answer(stated[code])]
        if codes:
            column, numbers = cells.iloc[:, position], set(map(parse_number, codes))
            coded = [c for c in column.dropna() if is_number(c) and parse_number(c) in numbers]
            cells.isetitem(position, column.mask(column.isin(coded)))
            answers[name] = {code: stated[code] for code in stated if code not in codes}
    return cells, answers


def _sidecar_of(path: Path) -> Path:
    return path.with_name(path.name.removesuffix(".gz")).with_suffix(".json")


def _read_sidecar(path: Path) -> dict[str, dict[str, Any]]:
    sidecar = _sidecar_of(path)
    described = read_json(sidecar) if lexists(sidecar) else {}
    return {header_key(name): each for name, each in described.items() if isinstance(each, dict)}


def _levels(described: Mapping[str, dict[str, Any]]) -> dict[str, dict[str, str]]:
    return {
        column: {
            value: str(meaning.get("Description", value) if isinstance(meaning, dict) else meaning)
            for value, meaning in entry["Levels"].items()
        }
        for column, entry in described.items()
        if isinstance(entry.get("Levels"), dict)
    }


def _bounds(described: Mapping[str, dict[str, Any]]) -> dict[str, list[float]]:
    return {
        column: [entry["Minimum"], entry["Maximum"]]
        for column, entry in described.items()
        if all(isinstance(entry.get(key), int | float) for key in ("Minimum", "Maximum"))
    }
