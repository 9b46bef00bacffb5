"""The TSV files that bids-conn writes, in which no text can pass for a formula."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
import orjson
import pandas as pd

from bids_conn.errors import DataError
from bids_conn.io.files import require_file
from bids_conn.io.tables.cells import is_number
from bids_conn.runtime.folders import atomic_path

# Apostrophes that already lead a formula count as part of it, which makes escaping reversible.
_FORMULA = re.compile(r"'*[=+\-@\t\r]")
_COMMAS_TO_TABS, _TABS_TO_COMMAS = bytes.maketrans(b",", b"\t"), bytes.maketrans(b"\t", b",")
_ROWS_AT_ONCE, _TABLE_ROWS_AT_ONCE = 16, 20_000
#: By binary exponent: the power of ten that leaves ten digits before the point, or 0 where that
#: power is not exact, and nothing is rounded.
_EXPONENTS = np.arange(-45, 40)
_PLACES = 9 - np.floor((_EXPONENTS - 1) * np.log10(2))
_SCALES = np.where((_PLACES >= 0) & (_PLACES <= 22), 10.0**_PLACES, 0)


def escape_formula(text: str) -> str:
    """Put an apostrophe before text that a spreadsheet would run."""
    return f"'{text}" if _FORMULA.match(text) and not is_number(text) else text


def unescape_formula(text: str) -> str:
    """Undo :func:`escape_formula`."""
    return text[1:] if text.startswith("'") and _FORMULA.match(text) else text


def _format_cells(texts: Iterable[str]) -> list[str]:
    """Return text as cells of a TSV file: no formulas, and quoted where it must be."""
    cells = map(escape_formula, texts)
    return ['"' + c.replace('"', '""') + '"' if re.search(r'["\t\r\n]', c) else c for c in cells]


def write_table(path: Path, frame: pd.DataFrame) -> None:
    """Write a TSV file without the index, with ``n/a`` for missing values and no formulas."""
    with atomic_path(path) as partial, partial.open("wb") as file:
        file.write("\t".join(_format_cells(map(str, frame.columns))).encode() + b"\n")
        for start in range(0, len(frame), _TABLE_ROWS_AT_ONCE):
            some = frame.iloc[start : start + _TABLE_ROWS_AT_ONCE]
            columns = [_cells(column) for _, column in some.items()]
            rows = map(b"\t".join, zip(*columns, strict=True))
            file.write(b"\n".join(row or b'""' for row in rows) + b"\n")


def _cells(column: pd.Series) -> Sequence[bytes]:
    """Return a column as text. pandas would take five times as long over a million edges."""
    if column.dtype in (np.float64, np.float32) and not np.isinf(column).any():
        text = orjson.dumps(np.ascontiguousarray(column), option=orjson.OPT_SERIALIZE_NUMPY)
        return (text.replace(b"null", b"n/a") if b"n" in text else text)[1:-1].split(b",")
    codes, values = pd.factorize(column)
    values = values.to_numpy() if column.dtype == np.float32 else values  # keeps them short
    texts = [*_format_cells(map(str, values)), "n/a"]  # missing values have the code -1
    return np.array([text.encode() for text in texts], dtype=object)[codes].tolist()


def read_table(path: Path, text_columns: Sequence[str] = ()) -> pd.DataFrame:
    """Read what :func:`write_table` wrote. ``text_columns`` stay text, so "01" and "NA" survive."""
    require_file(path)
    try:
        frame = pd.read_csv(
            path,
            sep="\t",
            dtype={escape_formula(column): str for column in text_columns},
            keep_default_na=False,
            na_values=["n/a"],
            low_memory=False,
        )
    except ValueError as error:
        raise DataError(f"{path} is damaged ({error}). Run the step that wrote it.") from error
    for column in frame.select_dtypes(exclude=["number", "bool"]):
        texts = [value for value in frame[column].unique() if isinstance(value, str)]
        if changes := {text: new for text in texts if (new := unescape_formula(text)) != text}:
            frame[column] = [changes.get(value, value) for value in frame[column]]
    return frame.rename(columns=lambda name: unescape_formula(str(name)))


def format_numbers(names: Sequence[str], values: np.ndarray, *, labelled: bool) -> bytes:
    """Return numbers under a header of node names, which also lead the rows if ``labelled``."""
    header = [cell.encode() for cell in _format_cells(names)]
    lines = [b"\t".join([b"Node", *header] if labelled else header)]
    for start in range(0, len(values), _ROWS_AT_ONCE):
        for row, numbers in enumerate(_rounded(values[start : start + _ROWS_AT_ONCE]), start):
            # JSON's numbers are ours, and orjson writes them ten times as fast as Python does.
            line = orjson.dumps(numbers, option=orjson.OPT_SERIALIZE_NUMPY)[1:-1] + b","
            # With their count, the search ends at the last whole number.
            line = line.replace(b".0,", b",", np.count_nonzero(np.rint(numbers) == numbers))
            if b"n" in line:
                line = line.replace(b"null", b"n/a")
            line = line[:-1].translate(_COMMAS_TO_TABS)
            lines.append(header[row] + b"\t" + line if labelled else line)
    return b"\n".join([*lines, b""])


def parse_upper_triangle(lines: Sequence[bytes]) -> np.ndarray:
    """Return the symmetric matrix in labelled rows of :func:`format_numbers`, from half of them.

    Raises
    ------
    ValueError
        If they hold anything else.
    """
    matrix = np.empty((len(lines), len(lines)))
    for row, line in enumerate(lines):
        start = np.flatnonzero(np.frombuffer(line, np.uint8) == ord("\t"))[row] + 1
        cells = line[start:].translate(_TABS_TO_COMMAS)
        cells = cells.replace(b"n/a", b"null") if b"n" in cells else cells
        numbers = orjson.loads(b"[%b]" % cells)
        matrix[row, row:] = matrix[row:, row] = np.fromiter(numbers, float, len(numbers))
    return matrix


def _rounded(values: np.ndarray) -> np.ndarray:
    """Keep ten or eleven significant digits, which makes the text a third shorter."""
    scales = _SCALES.take(np.frexp(values)[1] - _EXPONENTS[0], mode="clip")
    rounded = np.rint(values * scales) / np.maximum(scales, 1)
    return np.ascontiguousarray(np.where(scales > 0, rounded, values))
