"""The one reader of tables as people save them: any separator, and a title above the header."""

import csv
import io
import itertools
import re
import zipfile
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from bids_conn.errors import DataError
from bids_conn.io.files import check_table_size, normalised, open_text, read_bytes
from bids_conn.io.tables.cells import is_spreadsheet_error
from bids_conn.runtime import limits

_LINES_SAMPLED, _LINES_SEARCHED = 40, 1000
#: A sample of long lines ends at this size, once it has a few.
_SAMPLE_BYTES, _FEWEST_LINES = 4 * 2**20, 3
_TITLE_ROWS = 100
#: The memory that a row and a cell take beyond their text, with the copies that readers make.
_ROW_BYTES, _CELL_BYTES = 200, 100
#: What openpyxl may keep for each byte of a workbook's XML.
_XML_COPIES = 12
#: A value past so many empty columns is no part of a sheet's table.
_WIDEST_GAP = 1000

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
        so a title or a line that was cut is shorter than the others. A spreadsheet's error is
        ``n/a``.
    """
    if path.suffix.lower() == ".xlsx":
        return _read_workbook(path)
    with open_text(path) as text:
        return _trimmed(path, _split(path, _limited_lines(path, text), split_on_spaces))


def read_first_rows(path: Path, count: int) -> tuple[str, list[Row]]:
    """Return the separator of a text file, and its first lines as rows; none if any is empty.

    Of very long lines there are fewer than ``count``.
    """
    with open_text(path) as text:
        lines = _first_lines(map(normalised, text), count)
    rows = _trimmed(path, _split(path, iter(lines), split_on_spaces=True))
    return _delimiter(lines), rows if len(rows) == len(lines) else []


def _limited_lines(path: Path, lines: Iterable[str]) -> Iterator[str]:
    size = 0
    for line in lines:
        check_table_size(path, size := size + len(line))
        yield normalised(line)


def _first_lines(lines: Iterator[str], count: int) -> list[str]:
    first, size = [], 0
    for line in itertools.islice(lines, count):
        first.append(line)
        size += len(line)
        if size > _SAMPLE_BYTES and len(first) >= _FEWEST_LINES:
            break
    return first


def _trimmed(path: Path, cells: Iterable[Row]) -> list[Row]:
    """Gather the rows that hold anything, and stop as soon as they pass a limit."""
    rows, size, room = [], 0, limits.memory_for_a_table()
    for number, row in enumerate(cells, 1):
        if number > limits.MAX_TABLE_ROWS:
            raise DataError(
                f"{path} has more than {limits.MAX_TABLE_ROWS:,} rows, the limit for a table. "
                "Check that it is the right file."
            )
        if not (text := "".join(row).strip()):
            continue
        if (size := size + len(text) + _ROW_BYTES + _CELL_BYTES * len(row)) > room:
            limits.check_table_memory(path, size)
        if "#" in text:  # or a row that starts with an error would pass for a comment
            row[:] = ["n/a" if is_spreadsheet_error(cell) else cell for cell in row]
        rows.append([cell.strip() for cell in row])
    width = max(map(_filled_width, rows), default=0)
    for row in rows:
        del row[width:]
    return rows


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


def _split(path: Path, lines: Iterator[str], split_on_spaces: bool) -> Iterator[Row]:
    first = _first_lines(lines, _LINES_SEARCHED)
    if first and (declared := re.fullmatch(r'"?sep=(.)"?\n?', first[0], re.IGNORECASE)):
        delimiter, first = declared[1], first[1:]
    else:
        delimiter = _delimiter(first)
    if delimiter == " " and not split_on_spaces:
        delimiter = "\t"
    quotes, row = 0, []

    def tidy(line: str) -> str:
        nonlocal quotes
        quotes += line.count('"')
        return line.replace("\t", " ").strip() + "\n" if delimiter == " " else line

    tidied = map(tidy, itertools.chain(first, lines))
    try:
        for row in csv.reader(tidied, delimiter=delimiter, skipinitialspace=True):
            yield row
    except csv.Error as error:
        raise DataError(f"{path} is not a table ({error}). Check its quotation marks.") from error
    if quotes % 2 and any("\n" in cell for cell in row):
        raise DataError(f"{path} opens a quotation mark that is never closed. Close or remove it.")


def _delimiter(lines: list[str]) -> str:
    """Choose the separator that most lines hold; titles and comments are outvoted."""
    filled = [line for line in lines if line.strip()]
    body = [line for line in filled if not line.startswith("# ")] or filled
    # Brackets hold the commas of names such as CONN's "MPFC (1,55,-3)".
    sample = [re.sub(r'"[^"]*"|\([^()\t]*\)', "x", line) for line in body[:_LINES_SAMPLED]]
    votes = Counter(mark for line in sample for mark in "\t;," if mark in line)
    # In "0,5 0,25" the commas are decimal marks.
    votes[","] -= sum(bool(re.search(r"\d,\d+ +-?\d+,\d", line)) for line in sample)
    for mark in "\t;,":
        if 2 * votes[mark] > len(sample):
            return mark
    # Under a long preamble, the last lines still belong to the table.
    return next((mark for mark in "\t;," if votes[mark] > 1 and mark in sample[-1]), " ")


def _read_workbook(path: Path) -> list[Row]:
    import openpyxl
    from openpyxl.utils import get_column_letter

    content = io.BytesIO(read_bytes(path))
    try:
        parts = zipfile.ZipFile(content).infolist()
        check_table_size(path, sum(part.file_size for part in parts))
        xml = sum(part.file_size for part in parts if "/media/" not in part.filename)
        limits.check_table_memory(path, _XML_COPIES * xml)
        book = openpyxl.load_workbook(content, read_only=True, data_only=True, keep_links=False)
        sheet = book.worksheets[0]
        # The stated size includes cells that are only coloured.
        sheet.reset_dimensions()
        rows = _trimmed(path, map(_up_to_last_value, sheet.values))
    except (zipfile.BadZipFile, KeyError, SyntaxError, OSError) as error:
        raise DataError(f"{path} is not an Excel workbook ({error}). Save it again.") from error
    width = max(map(len, rows), default=0)
    if width > _WIDEST_GAP + max((len(row) - row.count("") for row in rows), default=0):
        stray = max(rows, key=len)[-1]
        raise DataError(
            f"{path} has '{stray[:30]}' in column {get_column_letter(width)}, far from its table. "
            "Delete it, or move it to another sheet."
        )
    limits.check_table_memory(path, _CELL_BYTES * width * len(rows))
    for row in rows:
        row.extend([""] * (width - len(row)))
    return rows


def _up_to_last_value(values: Sequence[Any]) -> Row:
    """Return a sheet's row as text, without the thousands of empty cells that may follow."""
    filled = (column for column, value in enumerate(values, 1) if value is not None)
    width = max(itertools.islice(filled, len(values) - values.count(None)), default=0)
    return ["" if value is None else str(value) for value in values[:width]]
