"""Which column of a table holds the ids, and whom each id stands for."""

import re
from collections.abc import Collection, Sequence
from contextlib import nullcontext, suppress
from itertools import combinations
from pathlib import Path

from bids_conn.errors import DataError, UsageError, closest, listed
from bids_conn.io.matching import PERSON, match_names, restore_integer
from bids_conn.io.phenotypes.known_columns import Role, find_columns, is_named_for
from bids_conn.io.phenotypes.participants import header_key
from bids_conn.io.tables.cells import is_missing
from bids_conn.io.tables.sheets import Row, read_rows, split_at_header

#: What spreadsheets, pandas and R call the column that only numbers the rows.
_COUNTER = re.compile(r"|unnamed: ?\d+|\.*\d+|x(\.\d+)?|v1|index|level_0|row(.?(num\w*|names?))?|#")
_NO = {"0", "n", "no", "false"}


def find_id_column(
    path: Path,
    header: Row,
    rows: list[Row],
    known: Collection[str] | None = None,
    *,
    allows_aliases: bool = True,
) -> int:
    """Return ``participant_id``, or else the first column or one named for ids, whichever fits.

    Two columns that fit and give a row to different people are refused, and so are row numbers.

    Parameters
    ----------
    known
        The outputs' participants. If None, the table itself says who there is: in the column with
        the best known name that does more than count the rows.
    allows_aliases
        Whether a second column may hold ids of another kind, which are nobody's in the first.
    """
    if "participantid" in (keys := [*map(header_key, header)]):
        return keys.index("participantid")
    cells = [[row[column] for row in rows] for column in range(len(header))]
    named, is_own = find_columns(header, Role.ID), known is None
    if is_own:
        named = [column for column in named if not _is_flag(cells[column])]
        named.sort(key=lambda column: _counts_up(cells[column]))
    counts_rows = 0 not in named and _counts_rows(header[0], cells[0], bool(named))
    if not named and not counts_rows:
        return 0
    refusal = DataError if is_own else UsageError
    remedy = "Name the column of ids with --id-column, or head it participant_id."
    remedy = "Head the column of ids participant_id." if is_own else remedy
    if not named:
        raise refusal(f"{path}: its first column seems only to number the rows. {remedy}")
    people, found = cells[named[0]] if known is None else known, {}
    for column in named if is_own else sorted({*named, *([] if counts_rows else [0])}):
        with nullcontext() if is_own else suppress(DataError):
            matches = match_names(cells[column], people, PERSON, path)
            found[column] = [
                matches.get(cell, None if allows_aliases else cell) for cell in cells[column]
            ]
    sizes = {column: len(set(ids) - {None}) for column, ids in found.items()}
    most = max(sizes.values(), default=0)
    # Record numbers may fit more outputs than the true ids do, if a few people have none.
    least = 0 if is_own else most / 2
    rivals = [c for c in sizes if sizes[c] and sizes[c] >= (least if c in named else most)]
    for one, other in combinations(rivals, 2):
        if any(a and b and a != b for a, b in zip(found[one], found[other], strict=True)):
            raise refusal(
                f"{path}: {header[min(one, other)]} and {header[max(one, other)]} could each hold "
                f"the ids, and they disagree. {remedy}"
            )
    return max(rivals, key=sizes.__getitem__, default=min(named))


def _is_flag(cells: list[str]) -> bool:
    """Tell a column of yes and no, as one called ``patient`` may be, from one of ids."""
    answers = {cell.casefold() for cell in cells}
    return len(answers) < len(cells) and len(answers) == 2 and bool(answers & _NO)


def _counts_up(cells: list[str]) -> bool:
    numbers = _row_numbers(cells)
    count = len(numbers)
    return count > 0 and numbers in ([*range(count)], [*range(1, count + 1)])


def _counts_rows(name: str, cells: list[str], has_rival: bool) -> bool:
    # After sorting or filtering, a counter has any order and gaps.
    signs = bool(_COUNTER.fullmatch(name.casefold()) and _row_numbers(cells)), _counts_up(cells)
    return any(signs) if has_rival else all(signs)


def _row_numbers(cells: list[str]) -> list[int]:
    """Return a column's whole numbers if, but for a footer, it has nothing else and no padding."""
    filled = [cell for cell in cells if not is_missing(cell)]
    digits = [cell for cell in map(restore_integer, filled) if cell.isdecimal()]
    is_plain = 2 * len(digits) > len(filled) and all(
        number == str(int(number)) for number in digits
    )
    return [*map(int, digits)] if is_plain else []


def match_ids(source: object, ids: Sequence[str], known: Collection[str]) -> list[str]:
    """Return ``sub-X`` for each id, spelled as in the outputs if it has any."""
    matches = match_names(ids, known, PERSON, source)
    return [matches.get(name) or re.sub(r"(?i)^(sub-\s*)?", "sub-", name, count=1) for name in ids]


def require_ids(source: object, ids: Sequence[str], known: Collection[str]) -> list[str]:
    """Return the participant that each id stands for, or refuse one that stands for nobody."""
    people, members = match_ids(source, ids, known), set(known)
    if unknown := [person for person in people if person not in members]:
        raise UsageError(
            f"{source}: neither the participants table nor the outputs have {listed(unknown)}. "
            f"{closest(unknown[0], known)}Mend the ids, or take them out."
        )
    return people


def read_id_list(path: Path, known: Collection[str]) -> list[str]:
    """Read ids: one a line, all on one line, or in a table's column of ids."""
    rows = [row for row in read_rows(path) if not row[0].startswith("#")]
    header, rows = split_at_header(rows, lambda row: any(is_named_for(c, Role.ID) for c in row))
    if header:
        rows = [(row + [""] * len(header))[: len(header)] for row in rows]
        column = find_id_column(path, header, rows, known)
        return [row[column] for row in rows if row[column]]
    others = {cell for row in rows for cell in row[1:] if cell}
    if not any(match_names([cell], known, PERSON, path) for cell in others):
        return [row[0] for row in rows]  # what follows an id is a remark
    if len(rows) > 1:
        raise DataError(
            f"{path} has ids in several columns. Write one a line, or head their column "
            "participant_id."
        )
    return [cell for cell in rows[0] if cell]
