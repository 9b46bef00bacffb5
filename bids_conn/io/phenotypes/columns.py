"""What a column holds: numbers and their codes for no answer, categories, and units."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

from bids_conn.errors import DataError, UsageError, listed
from bids_conn.io.phenotypes.known_columns import Role
from bids_conn.io.phenotypes.participants import ParticipantTable, header_key
from bids_conn.io.tables.cells import grouped_digits, is_number, parse_number

_ALWAYS = (-99, -999, -9999, -99999)
#: 77, 98, 555, 996, 9999 and the like; one digit: 7 to 9, or any that is negative; UK Biobank's.
_CODE = re.compile(r"-?(([5-9])\2+|9+[5-8]|[789])|-\d|-121|-818")
_NO_ANSWER = re.compile(
    r"(refused?|declined?|prefers? not)( to \w+)?|(do ?n[o'’]?t|does not) know|unknown|missing"
    r"|(not|no) (known|answer(ed)?|applicable|available|reported|asked|data|response)|n/?a"
)
#: Each unit's other spellings, in the singular and without spaces.
_SPELLINGS = {
    "year": "y yr a yearold yearofage",
    "month": "mo mon mth monthold",
    "week": "w wk",
    "day": "d",
    "hour": "h hr",
    "minute": "min",
    "second": "s sec",
    "millisecond": "ms msec",
    "millimeter": "mm",
    "centimeter": "cm",
    "meter": "m",
    "mm3": "cubicmillimeter cubicmm millimeter3 microliter μl ul",
    "cm3": "cubiccentimeter cubiccm centimeter3 cc milliliter ml",
    "liter": "l",
    "kilogram": "kg",
    "gram": "g",
    "milligram": "mg",
    "pound": "lb",
    "percent": "% pct percentage",
    "point": "pt",
    "degree": "deg °",
    "arbitraryunit": "au arbitrary",
}
_UNITS = {short: unit for unit, others in _SPELLINGS.items() for short in others.split()}
_SEXES = {"male": "m", "man": "m", "female": "f", "woman": "f", "other": "o"}
_GROUPED = re.compile(r"-?\d{1,3}([\s.,']\d{3})+([.,]\d+)?")


def means_no_answer(meaning: str) -> bool:
    """Tell whether a sidecar explains a value as the absence of one."""
    return _NO_ANSWER.fullmatch(meaning.casefold().strip(" .")) is not None


def find_codes(values: np.ndarray) -> list[float]:
    """Return the values that are spelled like a code and lie apart from all the others.

    An IQ of 99 or an age of 77 lies among its neighbours, and is an amount.
    """
    distinct = [float(value) for value in np.unique(values)]
    always = [value for value in distinct if value in _ALWAYS]
    rest = [value for value in distinct if value not in _ALWAYS]
    return always + _too_low(rest) + _too_high(rest)


def _is_code(value: float) -> bool:
    return _CODE.fullmatch(f"{value:.10g}") is not None


def _too_low(rising: list[float]) -> list[float]:
    """Return negative codes under a measure that is otherwise never negative, or far above them."""
    for count in range(1, len(rising) - 1):
        last, others = rising[count - 1], rising[count:]
        if last >= 0 or not (_is_code(last) or (last <= -100 and last.is_integer())):
            break
        gap, span = others[0] - last, others[-1] - others[0]
        is_balanced_scale = rising[0] == -others[-1]
        if others[0] < 0 or not _is_code(last):
            is_apart = last < -9 and gap > span
        else:
            is_apart = not is_balanced_scale and gap >= (2 if others[0] >= 1 else 5)
        if is_apart:
            return rising[:count] + _too_low(others)
    return []


def _too_high(rising: list[float]) -> list[float]:
    """Return codes that a wide gap parts from the largest amount."""
    amounts = [value for value in rising if value >= 0 or not _is_code(value)]
    for count in range(1, len(amounts) - 1):
        first, others = amounts[-count], amounts[:-count]
        if not _is_code(first):
            break
        span = others[-1] - others[0]
        # A small number is more often a real value, so it must lie further out.
        if first - others[-1] >= max(3, span / 2 if first >= 97 else span):
            return amounts[-count:]
    return []


def same_units(first: str, second: str) -> bool:
    """Tell whether two texts name one unit, as ``years`` and ``y`` do."""
    return _unit(first) == _unit(second)


def _unit(text: str) -> list[str]:
    text = unicodedata.normalize("NFKC", text).casefold().replace("(s)", "")
    text = re.sub(r"(?<=\w\w)s\b", "", text)  # a plural, but not that of ms
    text = re.sub(r"[\s.^*_()\[\]]", "", re.sub(r"(me|li)tre", r"\1ter", text))
    return [_UNITS.get(part, part) for part in text.split("/")]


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
    values, labelled = ({*map(parse_number, filter(is_number, text))} for text in (present, levels))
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
    return [values for values in found if values.notna().any()]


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
            name: " to ".join(meaning(table, column, scan[name]) for scan in (first, second))
            for name in first.index[first.ne(second) & first.notna()]
        }
        return first.mask(first.index.isin(moved), first.index.to_series().map(moved))
    cells = settled_cells(table, column)
    keys = cells.map({cell: category_key(table, column, cell, named) for cell in cells.unique()})
    counts = Counter(zip(keys, map(_tidy, cells), strict=True))
    # The commonest spelling comes last, and of equally common ones the first in the alphabet.
    spellings = dict(sorted(sorted(counts, reverse=True), key=counts.__getitem__))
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
