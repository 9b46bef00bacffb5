"""Tables of numbers from other programs: with or without a title, header and index."""

import math
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import IO, Literal, Self

import numpy as np
import pandas as pd

from bids_conn.errors import DataError
from bids_conn.io.files import check_table_size, normalised, open_bytes
from bids_conn.io.tables.cells import grouped_digits, is_missing, is_number, parse_number
from bids_conn.io.tables.plain import load_plain
from bids_conn.io.tables.sheets import (
    Row,
    read_first_rows,
    read_rows,
    require_width,
    split_at_header,
)
from bids_conn.runtime.limits import MAX_NODES, check_node_count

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
    #: ``name x y z hemisphere network``, from a format that has more than names.
    nodes: pd.DataFrame | None = None
    is_fisher_z: bool = False
    #: Where time runs in series: ``rows`` for certain, ``either``, or as text ought to have it.
    time_axis: Literal["rows", "either", "usual"] = "usual"

    def of_nodes(self, chosen: slice, *, square: bool) -> Self:
        """Keep a stretch of the columns, and of a square matrix's rows."""
        values = self.values[chosen if square else slice(None), chosen]
        return replace(self, values=values, columns=self.columns and self.columns[chosen])


def read_numbers(path: Path, *, of_everyone: bool = False) -> Numbers:
    """Read ``.npy`` or delimited text, splitting off the header and index that are text.

    A plain file ``of_everyone`` may be past the limit for a table, and an array may have 3 axes.
    """
    if path.name.lower().endswith((".npy", ".npy.gz")):
        return Numbers(_read_array(path, of_everyone), time_axis="either")
    if table := _read_plain(path, of_everyone):
        return table
    header, body = _names_first(*_split_header(path, read_rows(path)))
    labels = _count_label_columns(header, body)
    values = parse_cells(path, [row[labels:] for row in body])
    return _named(values, header, [row[0] for row in body] if labels else None)


def as_series(table: Numbers) -> Numbers:
    """Take a header of numbers, and a time column, off (volumes, nodes) series."""
    values, names = table.values, table.columns
    if names is None and len(values) > 2 and _is_numeric_header(values[0], values[1:]):
        names, values = _as_names(values[0]), values[1:]
    steps = np.diff(values[:, 0])
    if table.rows is None and len(steps) > 3 and steps[0] > 0 and np.allclose(steps, steps[0]):
        names, values = names and names[1:], values[:, 1:]
    return replace(table, values=values, columns=_unless_positions(names))


def as_square(source: Path | str, table: Numbers) -> Numbers:
    """Take a header or index of numbers off a (nodes, nodes) matrix."""
    values, columns, rows = table.values, table.columns, table.rows
    height, width = values.shape
    if columns is None and rows is None and height == width > 4 and _is_framed(values):
        columns, values = _as_names(values[0, 1:]), values[1:, 1:]
    elif columns is None and height == width + 1 and _is_numeric_header(values[0], values[1:]):
        columns, values = _as_names(values[0]), values[1:]
    elif rows is None and width == height + 1 and _is_numeric_header(values[:, 0], values[:, 1:]):
        rows, columns, values = _as_names(values[:, 0]), columns and columns[1:], values[:, 1:]
    if values.shape[0] != values.shape[1] or len(values) < 2:
        raise DataError(
            f"{source} has {values.shape[0]} rows and {values.shape[1]} columns of numbers, but a "
            "matrix must be square. Check that it is whole; for regional series use --timeseries."
        )
    check_node_count(len(values), source)
    across, down = ([name.casefold() for name in names or ()] for names in (columns, rows))
    if across != down and sorted(across) == sorted(down):
        values = values[[down.index(name) for name in across]]
    names = _unless_positions(columns) or _unless_positions(rows)
    return replace(table, values=values, columns=names, rows=None)


def _named(values: np.ndarray, header: Row | None, rows: list[str] | None) -> Numbers:
    return Numbers(values, header[-values.shape[1] :] if header else None, rows)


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
        separator = next((each for each in (b"\t", b";", b",") if each in last), None)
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
        header, body = _split_header(path, rows)
    except ValueError:
        return None
    labels, skipped = _count_label_columns(header, body), len(rows) - len(body)
    cells = [cell for row in body for cell in row[labels:]]
    if not cells or body != rows[skipped:] or grouped_digits(cells):
        return None
    separator, is_whole = delimiter.strip(" ") or None, not any("." in cell for cell in cells)
    loaded = load_plain(path, separator, skipped, labels, is_whole, limited=not of_everyone)
    if loaded is None or loaded[1].shape[1] != len(body[0]) - labels:
        return None
    return _named(loaded[1], header, [*map(normalised, loaded[0])] if labels else None)


def _names_first(header: Row | None, body: list[Row]) -> tuple[Row | None, list[Row]]:
    """Move the rows' names to the front, if they are in the last column."""
    first, last = ([row[column] for row in body] for column in (0, -1))
    if _is_text(first) or not _is_text(last) or len(set(last)) < len(last):
        return header, body
    return header and header[: len(body[0]) - 1], [[row[-1], *row[:-1]] for row in body]


def _split_header(path: Path, rows: list[list[str]]) -> tuple[list[str] | None, list[list[str]]]:
    """Return the header, if there is one, and the rows of numbers, which are of one width."""
    widths = Counter(len(row) for row in rows if _holds_numbers(row))
    if not widths:
        raise DataError(f"{path} holds no table of numbers. Check that it is the right file.")
    width = widths.most_common(1)[0][0]
    start = next(position for position, row in enumerate(rows) if _holds_numbers(row))

    def likeness(row: Row) -> int:
        """Of the rows above the numbers that are as wide as they, the nearest."""
        names = _uncomment(row)
        fits = width - 1 <= len(names) <= width and all(names[1:])
        return 1 + rows.index(row) if fits else 0

    if rows[start][0].casefold() in ("", "node") and _counts_up(rows[start][1:]):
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
    return _uncomment(header) if header else None, body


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


def _counts_up(cells: list[str]) -> bool:
    return all(cell.isdecimal() for cell in cells) and bool(np.all(np.diff([*map(int, cells)]) > 0))


def _count_label_columns(header: list[str] | None, body: list[list[str]]) -> int:
    """Count the leading columns that are an index: AFNI writes two, most programs one."""
    width = len(body[0])
    count = 0
    while count < min(2, width - 1) and _is_text([row[count] for row in body]):
        count += 1
    if header and (len(header) < width or header[0].lower() in _INDEX_HEADERS):
        return max(count, min(1, width - 1))
    return count


def _is_text(column: list[str]) -> bool:
    return 2 * sum(not is_number(cell) and not is_missing(cell) for cell in column) > len(column)


def parse_cells(path: Path, body: list[list[str]]) -> np.ndarray:
    """Return rows of cells as numbers, with NaN for those that are missing."""
    _check_thousands(path, body)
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


def _check_thousands(path: Path, body: list[list[str]]) -> None:
    """Refuse to guess whether 1,234 is a count or a fraction, or 1.234 beside counts."""
    marked = grouped_digits(cell for row in body for cell in row)
    if marked and ("," in marked or any(c.isdecimal() and len(c) > 1 for row in body for c in row)):
        raise DataError(
            f"In {path}, the mark in '{marked}' may separate thousands or decimals. Save "
            "counts without such separators, and fractions with a point and a fourth decimal."
        )


def _is_numeric_header(first: np.ndarray, rest: np.ndarray) -> bool:
    """Distinct whole numbers are labels if they count by one, or if the rest are fractions."""
    if len(first) < 3 or not np.isfinite(first).all() or np.any(first % 1):
        return False
    steps = np.diff(first)
    is_rising = np.all(steps > 0)
    if not is_rising and (len(set(first)) < len(first) or first.min() < 0):
        return False
    least = 0.5 if is_rising else 0.95
    return bool(np.all(steps == 1) or np.mean(rest[np.isfinite(rest)] % 1 != 0) > least)


def _is_framed(values: np.ndarray) -> bool:
    top, side = values[0, 1:], values[1:, 0]
    return np.array_equal(top, side) and _is_numeric_header(top, values[1:, 1:])


def _as_names(numbers: np.ndarray) -> list[str]:
    return [str(int(number)) for number in numbers]


def _unless_positions(names: list[str] | None) -> list[str] | None:
    """Discard names that only count the columns, from 0 or from 1."""
    if not names or any(names == [str(k + first) for k in range(len(names))] for first in (0, 1)):
        return None
    return names
