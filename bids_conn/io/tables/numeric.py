"""Tables of numbers from other programs: with or without a title, header and index."""

import math
import operator
import re
import warnings
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import islice, takewhile
from pathlib import Path
from typing import IO, Any, Literal

import numpy as np
import pandas as pd

from bids_conn.errors import DataError
from bids_conn.io.files import check_table_size, normalised, open_bytes, open_text, read_text
from bids_conn.io.tables.cells import grouped_digits, is_missing, is_number, parse_number
from bids_conn.io.tables.sheets import (
    Row,
    read_first_rows,
    read_rows,
    require_width,
    split_at_header,
)
from bids_conn.runtime.limits import MAX_NODES, check_table_memory, memory_for_a_table

#: The memory of a number: in one scan's table, which is copied often, and in a file of everyone.
_NUMBER_BYTES = {True: 48, False: 18}
_LINE_BYTES = 100
#: That of a number in a bare list, whose first line is parsed twice.
_LISTED_NUMBER_BYTES = 16
_LINES_PEEKED, _LONGEST_LINE = 8, 2**20
_INDEX_HEADERS = {"", "node", "index", "time", "volume", "frame", "tr", "unnamed: 0"}
#: So many lines tell how a large table is laid out.
_LINES_SAMPLED = 12


@dataclass(frozen=True)
class Numbers:
    """A 2-D array, with what its file says of it."""

    values: np.ndarray
    #: Names.
    columns: list[str] | None = None
    rows: list[str] | None = None
    #: Further lists that may name the columns, and the columns' label values beside their names.
    aliases: tuple[list[str], ...] = ()
    labels: list[str] | None = None
    #: Text that fits no row or column, and may hold names all the same.
    other_text: str = ""
    #: How many empty columns stood before the table.
    margin: int = 0
    #: Of a file with variables: its lists by their names, each perhaps one for every person.
    lists: dict[str, list] = field(default_factory=dict)
    #: ``name x y z hemisphere network``, from a format that has more than names.
    nodes: pd.DataFrame | None = None
    is_fisher_z: bool = False
    #: Where time runs in series: ``rows`` for certain, ``either``, or as text ought to have it.
    time_axis: Literal["rows", "either", "usual"] = "usual"


def read_numbers(path: Path, *, of_everyone: bool = False) -> Numbers:
    """Read ``.npy`` or delimited text, splitting off the header and index that are text.

    A plain file ``of_everyone`` may be past the limit for a table, and an array may have 3 axes.
    """
    if path.name.lower().endswith((".npy", ".npy.gz")):
        return Numbers(_read_array(path, of_everyone), time_axis="either")
    if table := _read_plain(path, of_everyone):
        return table
    rows = read_rows(path)
    margin = _margin(rows)
    rows = [row if any(row[:margin]) else row[margin:] for row in rows] if margin else rows
    title, header, body = _split_header(path, rows)
    header, body = _names_first(header, body)
    labels, named = _label_columns(header, body)
    values = parse_cells(path, [row[labels:] for row in body])
    return _named(values, title, header, [row[named] for row in body] if labels else [], margin)


def parse_lines(
    path: Path, lines: Iterable[str], delimiter: str | None, labels: int, *, limited: bool = True
) -> tuple[list[str], np.ndarray]:
    """Stream lines of numbers into an array, after ``labels`` columns of which the first is kept.

    No ``delimiter`` stands for spaces. ``limited`` applies the limit of size for a table.

    Raises
    ------
    ValueError
        If there is no line, or one holds anything else.
    """
    names: list[str] = []
    lead = (delimiter or " ") if labels else ""  # a label may hold "n/a" too

    def note(name: str) -> float:
        names.append(normalised(name))
        return 0.0

    def tidy() -> Iterator[str]:
        size, memory, room = 0, 0, memory_for_a_table()
        for line in lines:
            check_table_size(path, (size := size + len(line)) if limited else 0)
            memory += _LINE_BYTES + _NUMBER_BYTES[limited] * line.count(delimiter or " ")
            if memory > room:
                check_table_memory(path, memory)
            if "/" in line:  # far quicker than a search for all three letters
                line = line.replace(f"{lead}n/a", f"{lead}nan")
            # MATLAB ends each line with a separator.
            yield line.rstrip(f"\n {delimiter or ''}") + "\n"

    converters: Any = {c: (lambda _: 0.0) if c else note for c in range(labels)} or None
    with warnings.catch_warnings(action="ignore"):  # of a file without lines
        values = np.loadtxt(
            tidy(),
            comments=None,
            delimiter=delimiter,
            converters=converters,
            quotechar='"',
            ndmin=2,
        )
    if not len(values):
        raise ValueError("it has no numbers")
    return names, values[:, labels:]


def _named(
    values: np.ndarray, title: list[Row], header: Row | None, rows: list[str], margin: int = 0
) -> Numbers:
    return Numbers(
        values,
        header[-values.shape[1] :] if header else None,
        rows if any(rows) else None,
        other_text=" ".join(cell for row in title for cell in row),
        margin=margin,
    )


def _margin(rows: list[Row]) -> int:
    """Count the empty columns before the table."""
    table = [row for row in rows if _holds_numbers(row)]
    margin = min((len([*takewhile(operator.not_, row)]) for row in table), default=0)
    # A name above an empty column makes it a missing node.
    heads = (row for row in rows if all(row[margin - 1 :]) and not row[0].startswith("#"))
    return 0 if margin and any(len(row) == len(table[0]) for row in heads) else margin


def stated_shape(path: Path) -> tuple[int, ...]:
    """Return a table's rows and columns of numbers, without holding it; () if unsure."""
    if path.suffix.lower() == ".xlsx":
        return ()
    with open_bytes(path) as stream, suppress(ValueError):
        if path.name.lower().endswith((".npy", ".npy.gz")):
            return array_header(stream)[0]
        # Not read_first_rows, which holds a line of any length and gives up at an empty one.
        lines = iter(partial(stream.readline, _LONGEST_LINE), b"")
        last = b"".join([*islice(lines, _LINES_PEEKED)][-1:])
        separator = next((mark for mark in (b"\t", b";", b",") if mark in last), None)
        width = sum(is_number(cell.decode().strip()) for cell in last.split(separator))
        rows = _LINES_PEEKED + sum(1 for _ in islice(lines, width))
        # Headers and row numbers may add a few, so a table near the limit must be read to tell.
        return (rows, width) if min(rows, width) > MAX_NODES + _LINES_PEEKED else ()
    return ()


def array_header(stream: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype]:
    """Read what a ``.npy`` file begins with: its shape, order and type."""
    version = np.lib.format.read_magic(stream)
    return getattr(np.lib.format, f"read_array_header_{min(version[0], 2)}_0")(stream)


def _read_array(path: Path, of_everyone: bool) -> np.ndarray:
    try:
        with open_bytes(path) as stream:
            if not of_everyone:
                shape, _, dtype = array_header(stream)
                check_table_size(path, math.prod(shape) * dtype.itemsize)
                stream.seek(0)
            array = np.lib.format.read_array(stream, allow_pickle=False).squeeze()
    except DataError:
        raise
    except ValueError as error:
        raise DataError(f"{path} is not a NumPy array ({error}). Save it again.") from error
    if array.ndim not in (2, 3) or array.dtype.kind not in "biuf" or not array.size:
        raise DataError(
            f"{path} holds {array.dtype} values of shape {array.shape}. "
            "Save one 2-D array of real numbers in each file."
        )
    return array


def _read_plain(path: Path, of_everyone: bool) -> Numbers | None:
    """Read a table whose first lines show how all of it is laid out; otherwise return None."""
    if path.suffix.lower() == ".xlsx":
        return None
    try:
        delimiter, rows = read_first_rows(path, _LINES_SAMPLED)
        title, header, body = _split_header(path, rows)
    except ValueError:
        return None
    (labels, named), skipped = _label_columns(header, body), len(rows) - len(body)
    cells = [cell for row in body for cell in row[labels:]]
    if not cells or named or not body[0][0] or body != rows[skipped:] or grouped_digits(cells):
        return None
    separator, is_whole = delimiter.strip(" ") or None, not any("." in cell for cell in cells)

    def check_line(line: str) -> str:
        if is_whole and "." in line:
            raise ValueError("its point may separate thousands")
        return line

    try:
        with open_text(path) as text:
            lines = map(check_line, islice(text, skipped, None))
            names, values = parse_lines(path, lines, separator, labels, limited=not of_everyone)
    except DataError:
        raise
    except ValueError:
        return None
    is_as_sampled = values.shape[1] == len(body[0]) - labels
    return _named(values, title, header, [*map(str.strip, names)]) if is_as_sampled else None


def _names_first(header: Row | None, body: list[Row]) -> tuple[Row | None, list[Row]]:
    """Move the rows' names to the front, if they are in the last column."""
    first, last = ([row[column] for row in body] for column in (0, -1))
    if _is_text(first) or not _is_text(last) or len(set(last)) < len(last):
        return header, body
    return header and header[: len(body[0]) - 1], [[row[-1], *row[:-1]] for row in body]


def _split_header(path: Path, rows: list[Row]) -> tuple[list[Row], Row | None, list[Row]]:
    """Return the title, the header if there is one, and the rows of numbers, all of one width."""
    # DSI Studio's connectogram has the nodes' totals before and above their names.
    if [row[:2] for row in rows[:2]] == [["data", "data"]] * 2:
        rows = [["node", *rows[1][2:]], *(row[1:] for row in rows[2:])]
    widths = Counter(len(row) for row in rows if _holds_numbers(row))
    if not widths:
        raise DataError(f"{path} holds no table of numbers. Check that it is the right file.")
    width = widths.most_common(1)[0][0]
    start = next(position for position, row in enumerate(rows) if _holds_numbers(row))

    def likeness(row: Row) -> int:
        """Of the rows above the numbers that are as wide as they, the nearest."""
        names = _uncomment(row)
        if names[-1:] == [""] and _is_text(rows[start][-1:]):  # above names in the last column
            names = names[:-1]
        fits = width - 1 <= len(names) <= width and all(names[1:])
        return 1 + rows.index(row) if fits else 0

    if _heads_with_labels(*rows[start : start + 2]):
        header, between = rows[start], rows[:0]
        start += 1
    else:
        header, between = split_at_header(rows[:start], likeness)
    # A row that starts with '#' is a comment, unless the '#' belongs to a node's name.
    body = [*between, *rows[start:]] if header else rows[start:]
    body = [row for row in body if not row[0].startswith("#") or _holds_numbers(row)]
    require_width(path, body, width)
    if not body:
        raise DataError(f"{path} has a header but no numbers. Copy it again.")
    return [row for row in rows[:start] if row != header], header and _uncomment(header), body


def _holds_numbers(row: list[str]) -> bool:
    """Tell a row of the table from a title, header or comment, by a sample of its cells."""
    if row[0].startswith("#") and (row[0] == "#" or not all(map(is_number, row[1:] or ["#"]))):
        return False
    if len(row) > 4 and is_number(row[2]) and is_number(row[-1]) and is_number(row[len(row) // 2]):
        return True
    cells = [cell for cell in row[1:] or row if cell]
    return bool(cells) and 2 * sum(is_number(c) or is_missing(c) for c in cells) > len(cells)


def _uncomment(row: list[str]) -> list[str]:
    """Return the names in a header that AFNI or NumPy wrote behind '#'."""
    if not row[0].startswith("#"):
        return row
    if "command_history" in " ".join(row[:2]):
        return []
    return [cell.lstrip("# ") for cell in row[row[0] == "#" :]]


def _heads_with_labels(row: Row, below: Row | None = None) -> bool:
    """Tell a header of label values, over an index, from a first row with an empty diagonal."""
    if row[0].casefold() not in ("", "node") or not all(cell.isdecimal() for cell in row[1:]):
        return False
    labels = [*map(int, row[1:])]
    if len(set(labels)) < len(labels) or not below or not below[0]:
        return False
    return bool(row[0] or all(below[1:2]) or labels == sorted(labels))


def _label_columns(header: Row | None, body: list[Row]) -> tuple[int, int]:
    """Return how many leading columns are an index, and which of them names the rows.

    AFNI writes two, and others a number before each name.
    """
    width = len(body[0])
    texts = [c for c in range(min(2, width - 1)) if _is_text([row[c] for row in body])]
    if texts:
        return texts[-1] + 1, texts[0]
    is_index = header and (len(header) < width or header[0].lower() in _INDEX_HEADERS)
    return int(bool(is_index) and width > 1), 0


def _is_text(column: list[str]) -> bool:
    return 2 * sum(not is_number(cell) and not is_missing(cell) for cell in column) > len(column)


def parse_cells(path: Path, body: list[list[str]]) -> np.ndarray:
    """Return rows of cells as numbers, with NaN for those that are missing."""
    # 1,234 could be a count or a fraction, and so could 1.234 beside counts.
    marked = grouped_digits(cell for row in body for cell in row)
    if marked and ("," in marked or any(c.isdecimal() and len(c) > 1 for row in body for c in row)):
        raise DataError(
            f"In {path}, the mark in '{marked}' may separate thousands or decimals. Save "
            "counts without such separators, and fractions with a point and a fourth decimal."
        )
    with suppress(ValueError):
        return np.array(body, dtype=float)
    values = np.empty((len(body), len(body[0])))
    for row, cells in enumerate(body):
        for column, cell in enumerate(cells):
            try:
                values[row, column] = parse_number(cell)
            except ValueError as error:
                raise DataError(
                    f"{path} has '{cell[:30]}' in row {row + 1}, column {column + 1} of its "
                    "numbers. Put a number there, or n/a."
                ) from error
    return values


def read_number_rows(path: Path) -> np.ndarray:
    """Return a 2-D array from numbers between spaces or commas, skipping ``#`` comments.

    A line may hold ten million weights, so no number becomes a Python object on the way.
    """
    text = re.sub(r"#.*", "", read_text(path)).replace(",", " ").strip()
    check_table_memory(path, 2 * len(text) + _LISTED_NUMBER_BYTES * sum(map(text.count, " \t\r\n")))
    first_line = re.split(r"[\r\n]", text, maxsplit=1)[0]
    try:
        with warnings.catch_warnings(action="error"):
            numbers = np.fromstring(text, sep=" ")
            return numbers.reshape(-1, len(np.fromstring(first_line, sep=" ")))
    except (ValueError, DeprecationWarning) as error:
        raise DataError(
            f"{path} must hold only numbers, equally many in each line. Restore the file as its "
            "program wrote it."
        ) from error


def read_streamline_weights(path: Path) -> np.ndarray:
    """Return one weight for each streamline, as ``tcksift2`` writes them."""
    table = read_number_rows(path)
    if min(table.shape) != 1 or not (np.isfinite(table) & (table >= 0)).all():
        raise DataError(
            f"{path} must be one row or column of weights, none negative or missing. Give the "
            "output of tcksift2."
        )
    return table.ravel()
