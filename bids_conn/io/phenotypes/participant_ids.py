"""Which column of the participants table holds the ids, and whom each id stands for."""

import re
from collections import defaultdict
from collections.abc import Callable, Collection
from contextlib import suppress
from pathlib import Path

from bids_conn.errors import DataError, UsageError, listed
from bids_conn.io.bids.names import to_label
from bids_conn.io.phenotypes.headers import names_person
from bids_conn.io.tables.cells import is_missing

#: What spreadsheets, pandas and R call the column that only numbers the rows.
_COUNTER = re.compile(r"|unnamed: ?\d+|\.*\d+|x(\.\d+)?|v1|index|level_0|row(.?(num\w*|names?))?|#")


def find_id_column(
    path: Path, header: list[str], rows: list[list[str]], known: Collection[str]
) -> int:
    """Return the first column, unless it numbers the rows or one named like an id fits better."""
    cells = [[row[column] for row in rows] for column in range(len(header))]
    named = [column for column, name in enumerate(header) if names_person(name)]
    counts_rows = 0 not in named and _counts_rows(header[0], cells[0], bool(named))
    if not named and not counts_rows:
        return 0
    found = {}
    for column in named if counts_rows else dict.fromkeys([0, *named]):
        with suppress(DataError):
            ids = match_ids(path, cells[column], known)
            found[column] = [each if each in known else None for each in ids]
    sizes = {column: len(set(ids) - {None}) for column, ids in found.items()}
    best = [column for column, size in sizes.items() if size == max(sizes.values())]
    # Whatever it is called, a column of 1, 2, 3 has no better claim than a rival that fits as well.
    if not counts_rows and (0 not in found or (0 in best and not _counts_up(cells[0]))):
        return 0
    if best and all(found[column] == found[best[0]] for column in best):
        return best[0]
    cause = (
        f"{listed(header[column] for column in best)} could each hold the ids, and they disagree"
        if best
        else "its first column seems only to number the rows"
    )
    raise UsageError(
        f"{path}: {cause}. Name the column of ids with --id-column, or head it participant_id."
    )


def _counts_rows(name: str, cells: list[str], has_rival: bool) -> bool:
    if not _row_numbers(cells):
        return False
    # After sorting or filtering, a counter has any order and gaps.
    signs = _COUNTER.fullmatch(name.casefold()) is not None, _counts_up(cells)
    return any(signs) if has_rival else all(signs)


def _counts_up(cells: list[str]) -> bool:
    numbers = _row_numbers(cells)
    return any(numbers == list(range(first, first + max(1, len(numbers)))) for first in (0, 1))


def _row_numbers(cells: list[str]) -> list[int]:
    """Return a column's whole numbers if, but for a footer, it has nothing else and no padding."""
    filled = [cell for cell in cells if not is_missing(cell)]
    digits = [match[1] for cell in filled if (match := re.fullmatch(r"(\d+)([.,]0+)?", cell))]
    is_plain = 2 * len(digits) > len(filled) and all(each == str(int(each)) for each in digits)
    return [*map(int, digits)] if is_plain else []


def match_ids(path: Path, ids: list[str], known: Collection[str]) -> list[str]:
    """Return ``sub-X`` for each id: the closest spelling that has outputs, if there is one."""
    labels = [re.sub(r"(?i)^sub-\s*", "", each) for each in ids]
    matches = {label: f"sub-{label}" for label in labels if f"sub-{label}" in known}
    spellings: list[Callable[[str], str]] = [_without_punctuation, _without_zeros]
    for simplify in spellings:
        candidates = defaultdict(list)
        for participant in sorted(set(known) - set(matches.values())):
            candidates[simplify(participant.removeprefix("sub-"))].append(participant)
        for label in sorted(set(labels) - matches.keys()):
            found = candidates[simplify(label)]
            if len(found) > 1:
                raise DataError(
                    f"{path}: the id '{label}' could be {' or '.join(found)}. Write it in full; "
                    "in a spreadsheet, format the column as text to keep leading zeros."
                )
            if found:
                matches[label] = found[0]
    return [matches.get(label, f"sub-{label}") for label in labels]


def _without_punctuation(label: str) -> str:
    return to_label(re.sub(r"^(\d+)[.,]0+$", r"\1", label.casefold()))


def _without_zeros(label: str) -> str:
    return re.sub(r"^(sub)?0*(?=\d+$)", "", _without_punctuation(label))
