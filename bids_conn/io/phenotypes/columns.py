"""What a column of the participants table holds: numbers, or categories in several spellings."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

from bids_conn.errors import DataError, UsageError, listed
from bids_conn.io.phenotypes.known_columns import Role
from bids_conn.io.phenotypes.missing_codes import find_codes
from bids_conn.io.phenotypes.participants import ParticipantTable, header_key
from bids_conn.io.tables.cells import grouped_digits, is_number, parse_number

_SEXES = {"male": "m", "man": "m", "female": "f", "woman": "f", "other": "o"}
_GROUPED = re.compile(r"-?\d{1,3}([\s.,']\d{3})+([.,]\d+)?")


def holds_numbers(table: ParticipantTable, column: str) -> bool:
    """Tell a measure from categories. Site numbers and codes with ``Levels`` are categories."""
    if table.is_site(column) or has_levels(table, column):
        return False
    cells = table.cells[column].dropna()
    numeric = [cell for cell in cells if is_number(_without_cap(cell)) or _GROUPED.fullmatch(cell)]
    return 2 * len(numeric) > len(cells)


def has_levels(table: ParticipantTable, column: str) -> bool:
    """Tell whether the sidecar lists a column's categories. A rating's names only its anchors."""
    if len(levels := table.levels.get(header_key(column), {})) < 2:
        return False
    present = (cell for part in table.sessions or [table] for cell in part.cells[column].dropna())
    values, labelled = ({*map(parse_number, filter(is_number, each))} for each in (present, levels))
    return len(values - labelled) < 2


def numbers(table: ParticipantTable, column: str) -> pd.Series:
    """Return a column as floats, NaN where missing. In a contrast, the two sessions' mean."""
    if table.sessions:
        return (numbers(table.sessions[0], column) + numbers(table.sessions[1], column)) / 2
    cells = settled_cells(table, column).map(_without_cap)
    for participant, cell in cells.items():
        if not is_number(cell) or not np.isfinite(parse_number(cell)):
            cause = "has thousands separators" if _GROUPED.fullmatch(cell) else "is not a number"
            raise DataError(
                f"{table.path_of(column)}: '{cell}', the {column} of {participant}, {cause}. "
                "Write a plain number, or n/a."
            )
    if (marked := grouped_digits(cells)) and any(re.fullmatch(r"-?\d{3}", cell) for cell in cells):
        raise DataError(
            f"{table.path_of(column)}: in the column '{column}', '{marked}' may have a decimal "
            "mark or a thousands separator. Save the table without thousands separators."
        )
    values = cells.map(parse_number).astype(float)
    low, high = table.bounds.get(header_key(column), (np.inf, -np.inf))
    coded = cells[values.isin(find_codes(values.to_numpy())) & ~values.between(low, high)]
    if len(coded):
        others = f" (also: {listed(coded.unique()[1:])})" if coded.nunique() > 1 else ""
        raise DataError(
            f"{table.path_of(column)}: '{coded.iloc[0]}', the {column} of {coded.index[0]}, looks "
            f"like a code for a missing value{others}. Write n/a or, if it is a real amount, give "
            "the column's Minimum and Maximum in the table's JSON sidecar."
        )
    return _for_everyone(table, column, values)


def listed_measures(table: ParticipantTable, role: Role) -> list[pd.Series]:
    """Return a role's columns that hold any number, the leading one first."""
    found = (numbers(table, name).rename(name) for name in table.columns_for(role))
    return [each for each in found if each.notna().any()]


def categories(table: ParticipantTable, column: str, named: Sequence[str] = ()) -> pd.Series:
    """Return a column with each category in its most common spelling, NaN where missing.

    Letter case does not make a category, unless the sidecar or ``named`` holds both spellings.
    In a contrast, someone who changed site is at a site of its own, such as "A to B": both
    scanners shape their change. Any other category must be the same in both sessions.
    """
    if table.sessions:
        if not table.is_site(column):
            require_one_category(table, column)
        first, second = _categories_by_session(table, column, named)
        moved = {
            name: " to ".join(meaning(table, column, each[name]) for each in (first, second))
            for name in first.index[first.ne(second) & first.notna()]
        }
        return first.mask(first.index.isin(moved), first.index.to_series().map(moved))
    cells = settled_cells(table, column)
    keys = cells.map({cell: category_key(table, column, cell, named) for cell in cells.unique()})
    spellings = cells.map(_tidy).groupby(keys).agg(lambda same: same.mode().iloc[0])
    return _for_everyone(table, column, keys.map(spellings))


def changes_category(table: ParticipantTable, column: str) -> bool:
    """Tell whether anyone's category differs between the two sessions of a contrast."""
    if not table.sessions:
        return False
    first, second = _categories_by_session(table, column)
    return bool((first.ne(second) & first.notna()).any())


def require_one_category(table: ParticipantTable, column: str) -> None:
    """Refuse a column whose categories change between the two sessions of a contrast."""
    if changes_category(table, column):
        raise UsageError(
            f"{table.path_of(column)}: {column} changes between the two sessions. Write "
            f"'baseline({column})' for the first session's. Categories have no change() or mean(): "
            "for those, add a column with one value a person."
        )


def _categories_by_session(
    table: ParticipantTable, column: str, named: Sequence[str] = ()
) -> tuple[pd.Series, pd.Series]:
    """Return both sessions' categories, spelled alike. Where one is missing, it is the other."""
    people = table.cells.index
    cells = [settled_cells(part, column).reindex(people) for part in table.sessions]
    stacked = replace(table, cells=pd.concat(cells).to_frame(), sessions=(), unsettled={})
    both = categories(stacked, column, named).astype(object)
    first, second = both.iloc[: len(people)], both.iloc[len(people) :]
    return first.where(first.notna(), second), second.where(second.notna(), first)


def category_key(table: ParticipantTable, column: str, text: str, named: Sequence[str] = ()) -> str:
    """Return what all spellings of one category share. Punctuation counts: AVH+ is not AVH-."""
    levels = table.levels.get(header_key(column), {})
    if _case_matters(levels) or _case_matters(named):
        return _tidy(text)
    fold = partial(fold_spelling, column)
    codes = [fold(code) for code, meaning in levels.items() if fold(meaning) == fold(text)]
    return codes[0] if len(codes) == 1 and fold(text) not in map(fold, levels) else fold(text)


def fold_spelling(column: str, text: str) -> str:
    """Return a category without letter case or stray spaces. A sex becomes its initial."""
    folded = _tidy(text).casefold()
    return _SEXES.get(folded, folded) if re.search("sex|gender", header_key(column)) else folded


def meaning(table: ParticipantTable, column: str, value: str) -> str:
    """Return what the sidecar says that a value means, or else the value."""
    key = category_key(table, column, value)
    levels = table.levels.get(header_key(column), {}).items()
    return next((text for code, text in levels if category_key(table, column, code) == key), value)


def settled_cells(table: ParticipantTable, column: str) -> pd.Series:
    """Return a column's filled cells, or refuse it if someone's rows disagree."""
    if column in table.unsettled:
        raise DataError(table.unsettled[column])
    return table.cells[column].dropna()


def _for_everyone(table: ParticipantTable, column: str, known: pd.Series) -> pd.Series:
    """Put the values of a column's filled cells back among its empty ones. An id may repeat."""
    rows = np.flatnonzero(table.cells[column].notna())
    return known.set_axis(rows).reindex(range(len(table.cells))).set_axis(table.cells.index)


def _tidy(text: str) -> str:
    """Collapse spaces, and drop the ``.0`` that a table library adds to a code."""
    return re.sub(r"^(-?\d+)[.,]0+$", r"\1", " ".join(text.split()))


def _case_matters(values: Iterable[str]) -> bool:
    distinct = set(values)
    return len({value.casefold() for value in distinct}) < len(distinct)


def _without_cap(cell: str) -> str:
    """BIDS writes ages over 88 as ``89+``."""
    return "89" if cell == "89+" else cell
