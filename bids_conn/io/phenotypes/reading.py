"""Read one file of participants: find its header, whom each row is about, and its sidecar."""

from collections.abc import Sequence
from dataclasses import replace
from os.path import lexists
from pathlib import Path
from typing import Any, TypeAlias

import pandas as pd

from bids_conn.errors import DataError, listed
from bids_conn.io.files import read_json
from bids_conn.io.phenotypes.columns import means_no_answer
from bids_conn.io.phenotypes.known_columns import Role, is_named_for
from bids_conn.io.phenotypes.participant_ids import find_id_column, match_ids
from bids_conn.io.phenotypes.participants import (
    ParticipantTable,
    RoleColumn,
    find_column,
    header_key,
    sidecar_path,
)
from bids_conn.io.phenotypes.request import ROLE_OPTIONS, TableRequest
from bids_conn.io.phenotypes.roles import known_as
from bids_conn.io.tables.cells import is_missing, is_number, parse_number
from bids_conn.io.tables.sheets import Row, read_rows, split_at_header
from bids_conn.runtime import limits

_ROWS_SAMPLED = 30
TableSource: TypeAlias = Path | pd.DataFrame
#: What messages call a table that is no file.
FRAME = Path("the table")


def read_table_rows(
    table: TableSource, request: TableRequest, only: Sequence[str] | None = None
) -> ParticipantTable:
    """Return a table's rows by participant, however many each has; ``only`` chooses columns."""
    id_column = request.named.get(Role.ID)
    levels: dict[str, dict[str, str]] = {}
    if isinstance(table, Path):
        expected = [id_column or "participant_id", *request.expected]
        path, (header, rows) = table, read_header_and_rows(table, expected)
    else:
        path, (header, rows) = FRAME, frame_rows(table)
        # Codes of the categorical type are categories, as those with Levels in a sidecar are.
        factors = table.select_dtypes("category").items()
        levels = {
            header_key(str(name)): {text: text for text in map(_as_text, own.cat.categories)}
            for name, own in factors
        }
    if len(rows) > 5 * limits.MAX_PARTICIPANTS:
        raise DataError(
            f"{path} has {len(rows):,} rows, and the limit is {5 * limits.MAX_PARTICIPANTS:,}. "
            "Keep the rows of the people to analyse."
        )
    # Of several tables, those with BIDS's name for the ids need not have the one that is given.
    keys = set(map(header_key, header))
    if id_column and (header_key(id_column) in keys or "participantid" not in keys):
        position, source = find_column(path, header, id_column), ROLE_OPTIONS[Role.ID]
    else:
        position = find_id_column(path, header, rows, request.known)
        is_known = is_named_for(header[position], Role.ID)
        source = known_as(header[position], path) if is_known else f"first column of {path.name}"
    named = [row for row in rows if not is_missing(row[position])]
    nameless = [row for row in rows if is_missing(row[position])]
    ids = match_ids(path, [row[position] for row in named], request.known)
    while len(named) > 1 and ids[0] not in request.known and _describes_columns(named, position):
        nameless.append(named.pop(0))
        del ids[0]
    kept = [c for c, name in enumerate(header) if c != position and (only is None or name in only)]
    cells = pd.DataFrame([[row[c] for c in kept] for row in named], ids, dtype=object)
    cells = cells.reindex(columns=range(len(kept))).set_axis([header[c] for c in kept], axis=1)
    described = described_table(path, cells, [path], [] if path is FRAME else [sidecar_path(path)])
    return replace(
        described,
        levels=described.levels | levels,
        nameless=tuple(listed(filter(None, row), 3) for row in nameless),
        roles=(RoleColumn(Role.ID, header[position] or None, source),),
    )


def frame_rows(table: pd.DataFrame) -> tuple[Row, list[Row]]:
    """Return a DataFrame's header and rows as text, so that it is read by the rules of a file."""
    if not len(table):
        raise DataError(f"{FRAME} lists no participant. It needs a row for each scan.")
    rows = [[*map(_as_text, row)] for row in table.astype(object).to_numpy()]
    return [" ".join(str(name).split()) for name in table.columns], rows


def _as_text(cell: Any) -> str:
    # A column of codes turns into floats once it has a gap.
    is_whole = isinstance(cell, float) and cell.is_integer()
    return "" if pd.isna(cell) is True else str(int(cell) if is_whole else cell).strip()


def read_header_and_rows(path: Path, expected: Sequence[str]) -> tuple[Row, list[Row]]:
    """Return a table's header, which has the most of the expected names, and rows of its width."""
    rows, wanted = read_rows(path), {header_key(name) for name in expected}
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


def described_table(
    path: Path, cells: pd.DataFrame, tables: Sequence[Path], sidecars: Sequence[Path]
) -> ParticipantTable:
    """Return cells of text with their missing values, and what the sidecars that exist say."""
    sidecars = list(filter(lexists, sidecars))
    described = {
        header_key(name): entry
        for sidecar in sidecars
        for name, entry in read_json(sidecar).items()
        if isinstance(entry, dict)
    }
    cells = cells.map(lambda cell: cell if isinstance(cell, str) and not is_missing(cell) else None)
    levels, bounds, units = {}, {}, {}
    for column, entry in described.items():
        if isinstance(entry.get("Levels"), dict):
            levels[column] = {
                value: str(text.get("Description", value) if isinstance(text, dict) else text)
                for value, text in entry["Levels"].items()
            }
        if all(isinstance(entry.get(key), int | float) for key in ("Minimum", "Maximum")):
            bounds[column] = [entry["Minimum"], entry["Maximum"]]
        if not is_missing(unit := str(entry.get("Units") or "")):
            units[column] = unit
    cells, levels = _without_non_answers(_one_column_each(cells), levels)
    files = (*tables, *sidecars)
    return ParticipantTable(path, cells, levels, bounds=bounds, units=units, files=files)


def _describes_columns(rows: list[Row], id_position: int) -> bool:
    """Tell whether the first row is in words where others have ids or numbers, as NDA's is."""
    first, others = rows[0], rows[1 : 1 + _ROWS_SAMPLED]
    if any(map(is_number, first)):
        return False
    if " " in first[id_position] and not any(" " in row[id_position] for row in others[1:]):
        return True
    return any(
        " " in cell and all(is_number(row[c]) or is_missing(row[c]) for row in others[1:])
        for c, cell in enumerate(first)
        if any(is_number(row[c]) for row in others)
    )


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
