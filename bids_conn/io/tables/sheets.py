"""The one reader of tables as people save them: any separator, and a title above the header."""

import csv
import io
import itertools
import re
import zipfile
from collections import Counter
from collections.abc import Callable
from pathlib import Path

from bids_conn.errors import DataError
from bids_conn.io.files import check_table_size, normalised, open_text, read_bytes, read_text

_LINES_SAMPLED = 40
_TITLE_ROWS = 100

Row = list[str]


def read_rows(path: Path, *, split_on_spaces: bool = True) -> list[list[str]]:
    """Read delimited text, gzipped or not, or the first sheet of an ``.xlsx`` workbook.

    Parameters
    ----------
    path
        Its cells may be separated by tabs, semicolons, commas or spaces.
    split_on_spaces
        If false, a file with no other separator has one column.

    Returns
    -------
    list of list of str
        Stripped cells, without empty rows and empty trailing columns. Rows are not padded,
        so a title or a line that was cut is shorter than the others.
    """
    if path.suffix.lower() == ".xlsx":
        return _trimmed(_workbook_rows(path))
    return _trimmed(_split(path, read_text(path), split_on_spaces))


def read_first_rows(path: Path, count: int) -> tuple[str, list[Row]]:
    """Return the separator of a text file, and its first lines as rows; none if any is empty."""
    with open_text(path) as text:
        lines = [*map(normalised, itertools.islice(text, count))]
    rows = _trimmed(_split(path, "".join(lines), split_on_spaces=True))
    return _delimiter(lines), rows if len(rows) == len(lines) else []


def _trimmed(cells: list[Row]) -> list[Row]:
    rows = [stripped for row in cells if any(stripped := [cell.strip() for cell in row])]
    width = max(map(_filled_width, rows), default=0)
    return [row[:width] for row in rows]


def split_at_header(rows: list[Row], likeness: Callable[[Row], float]) -> tuple[Row, list[Row]]:
    """Find the header among the first rows.

    Parameters
    ----------
    rows : list of list of str
    likeness : callable
        How much a row is like the header; 0 if it cannot be. Of equals, the first is taken.

    Returns
    -------
    header : list of str
        Empty if there is none.
    rows : list of list of str
        Those under it, less its repeats, which joining files leaves. What is above is a title.
    """
    scores = [likeness(row) for row in rows[:_TITLE_ROWS]]
    if not any(scores):
        return [], rows
    header, *body = rows[scores.index(max(scores)) :]
    return header, [row for row in body if row != header]


def require_width(path: Path, rows: list[Row], width: int) -> None:
    """Refuse a row that has more or fewer cells than its table."""
    for number, row in enumerate(rows, 1):
        if len(row) != width:
            raise DataError(
                f"Row {number} of {path}, which starts with '{row[0][:30]}', has {len(row)} cells "
                f"where the table has {width}. If the file was cut short, copy it again; "
                "otherwise mend that row."
            )


def _filled_width(row: list[str]) -> int:
    width = len(row)
    while not row[width - 1]:
        width -= 1
    return width


def _split(path: Path, text: str, split_on_spaces: bool) -> list[list[str]]:
    lines = io.StringIO(text, newline=None).readlines()
    if lines and (declared := re.fullmatch(r'"?sep=(.)"?\n?', lines[0], re.IGNORECASE)):
        delimiter, lines = declared[1], lines[1:]
    else:
        delimiter = _delimiter(lines)
    if delimiter == " " and not split_on_spaces:
        delimiter = "\t"
    if delimiter == " ":
        lines = [line.replace("\t", " ").strip() + "\n" for line in lines]
    try:
        rows = list(csv.reader(lines, delimiter=delimiter, skipinitialspace=True))
    except csv.Error as error:
        raise DataError(f"{path} is not a table ({error}). Check its quotation marks.") from error
    if text.count('"') % 2 and rows and any("\n" in cell for cell in rows[-1]):
        raise DataError(f"{path} opens a quotation mark that is never closed. Close or remove it.")
    return rows


def _delimiter(lines: list[str]) -> str:
    """Choose the separator that most lines hold; titles and comments are outvoted."""
    filled = [line for line in lines if line.strip()]
    body = [line for line in filled if not line.startswith("# ")] or filled
    sample = [re.sub(r'"[^"]*"', "x", line) for line in body[:_LINES_SAMPLED]]
    votes = Counter(mark for line in sample for mark in "\t;," if mark in line)
    # In "0,5 0,25" the commas are decimal marks.
    votes[","] -= sum(bool(re.search(r"\d,\d+ +-?\d+,\d", line)) for line in sample)
    for mark in "\t;,":
        if 2 * votes[mark] > len(sample):
            return mark
    # Under a long preamble, the last lines still belong to the table.
    return next((mark for mark in "\t;," if votes[mark] > 1 and mark in sample[-1]), " ")


def _workbook_rows(path: Path) -> list[list[str]]:
    import openpyxl

    content = io.BytesIO(read_bytes(path))
    try:
        check_table_size(path, sum(part.file_size for part in zipfile.ZipFile(content).infolist()))
        sheet = openpyxl.load_workbook(content, read_only=True, data_only=True).worksheets[0]
        sheet.reset_dimensions()
        rows = [["" if cell is None else str(cell) for cell in row] for row in sheet.values]
    except (zipfile.BadZipFile, KeyError, SyntaxError, OSError) as error:
        raise DataError(f"{path} is not an Excel workbook ({error}). Save it again.") from error
    width = max(map(len, rows), default=0)
    return [row + [""] * (width - len(row)) for row in rows]
