"""What a cell holds: a number, a missing value, or text."""

import math
import re
from collections.abc import Iterable

_MISSING = frozenset({"", "n/a", "na", "n.a.", "nan", "-nan", "<na>", "null", ".", "-"})
_NUMBER = re.compile(r"[+-]?((\d+[.,]?\d*|[.,]\d+)(e[+-]?\d+)?|inf(inity)?)", re.IGNORECASE)
# Saved as text, an error is in the program's language: #VALUE! is also #WERT! and #¡VALOR!.
_ERROR = re.compile(r"(?i)#([¡¿]?[^\W\d][\w/.]*[!?]|[^\W\d]/[^\W\d]|nv|getting_data)|err:\d{3}")


def is_missing(text: str) -> bool:
    """Tell whether a cell spells a missing value. ``none`` does not: it is often a real value."""
    return text.strip().casefold() in _MISSING or is_spreadsheet_error(text)


def is_spreadsheet_error(text: str) -> bool:
    """Tell a formula's failure, such as ``#DIV/0!``, and the ``#NULL!`` that SPSS exports."""
    return ("#" in text or ":" in text) and _ERROR.fullmatch(text.strip()) is not None


def parse_number(text: str) -> float:
    """Read a number with a decimal point or comma: NaN if missing, ValueError if it is text."""
    if is_missing(text):
        return math.nan
    plain = text.strip().replace("\N{MINUS SIGN}", "-")
    if not _NUMBER.fullmatch(plain):
        raise ValueError(f"'{text}' is not a number")
    return float(plain.replace(",", "."))


def is_number(text: str) -> bool:
    """Tell whether a cell holds a number, and neither text nor a missing value."""
    return _NUMBER.fullmatch(text.strip().replace("\N{MINUS SIGN}", "-")) is not None


def grouped_digits(cells: Iterable[str]) -> str | None:
    """Return a cell such as 1,234 or 1.234 if every mark in these could separate thousands."""
    first = None
    for cell in (cell for cell in cells if "," in cell or "." in cell):
        if not re.fullmatch(r"-?[1-9]\d{0,2}[,.]\d{3}", cell):
            return None
        first = first or cell
    return first
