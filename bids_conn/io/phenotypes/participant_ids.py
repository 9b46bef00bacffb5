"""Which column of a table holds the ids, and whom each id stands for."""

import re
from collections.abc import Collection, Sequence
from contextlib import suppress
from itertools import combinations
from pathlib import Path

from bids_conn.errors import DataError, UsageError, closest, listed
from bids_conn.io.matching import PERSON, match_names
from bids_conn.io.phenotypes.known_columns import Role, is_named_for
from bids_conn.io.phenotypes.participants import header_key
from bids_conn.io.tables.cells import is_missing
from bids_conn.io.tables.sheets import Row, read_rows, split_at_header

#: What spreadsheets, pandas and R call the column that only numbers the rows.
_COUNTER = re.compile(r"|unnamed: ?\d+|\.*\d+|x(\.\d+)?|v1|index|level_0|row(.?(num\w*|names?))?|#")


def find_id_column(path: Path, header: Row, rows: list[Row], known: Collection[str]) -> int:
    """Return ``participant_id``, or else the first column or one named for ids, whichever fits.

    Raises
    ------
    UsageError
        If two columns fit, and give a row to different people.
    """
    if "participantid" in (keys := [*map(header_key, header)]):
        return keys.index("participantid")
    named = [column for column, name in enumerate(header) if is_named_for(name, Role.ID)]
    counts_rows = 0 not in named and _counts_rows(header[0], [row[0] for row in rows], bool(named))
    if not named and not counts_rows:
        return 0
    found = {}
    for column in named if counts_rows else dict.fromkeys([0, *named]):
        with suppress(DataError):
            matches = match_names((row[column] for row in rows), known, PERSON, path)
            found[column] = [matches.get(row[column]) for row in rows]
    sizes = {column: len(set(ids) - {None}) for column, ids in found.items()}
    most = max(sizes.values(), default=0)
    # Record numbers may fit more outputs than the true ids do, if a few people have none.
    rivals = [c for c in sizes if sizes[c] and sizes[c] >= (most / 2 if c in named else most)]
    for pair in combinations(rivals, 2):
        if any(a and b and a != b for a, b in zip(*map(found.__getitem__, pair), strict=True)):
            raise UsageError(
                f"{path}: {listed(header[column] for column in pair)} could each hold the ids, and "
                "they disagree. Name the column of ids with --id-column, or head it participant_id."
            )
    if rivals or named:
        return max(rivals, key=sizes.__getitem__) if rivals else named[0]
    raise UsageError(
        f"{path}: its first column seems only to number the rows. Name the column of ids with "
        "--id-column, or head it participant_id."
    )


def _counts_rows(name: str, cells: list[str], has_rival: bool) -> bool:
    if not (numbers := _row_numbers(cells)):
        return False
    counts_up = any(numbers == list(range(first, first + len(numbers))) for first in (0, 1))
    # After sorting or filtering, a counter has any order and gaps.
    signs = _COUNTER.fullmatch(name.casefold()) is not None, counts_up
    return any(signs) if has_rival else all(signs)


def _row_numbers(cells: list[str]) -> list[int]:
    """Return a column's whole numbers if, but for a footer, it has nothing else and no padding."""
    filled = [cell for cell in cells if not is_missing(cell)]
    digits = [match[1] for cell in filled if (match := re.fullmatch(r"(\d+)([.,]0+)?", cell))]
    is_plain = 2 * len(digits) > len(filled) and all(each == str(int(each)) for each in digits)
    return [*map(int, digits)] if is_plain else []


def match_ids(source: object, ids: Sequence[str], known: Collection[str]) -> list[str]:
    """Return ``sub-X`` for each id, spelled as in the outputs if it has any."""
    matches = match_names(ids, known, PERSON, source)
    return [matches.get(each) or re.sub(r"(?i)^(sub-\s*)?", "sub-", each, count=1) for each in ids]


def require_ids(source: object, ids: Sequence[str], known: Collection[str]) -> list[str]:
    """Return the participant that each id stands for, or refuse one that stands for nobody."""
    people, members = match_ids(source, ids, known), set(known)
    if unknown := [each for each in people if each not in members]:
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
