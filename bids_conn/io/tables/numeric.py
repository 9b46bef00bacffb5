"""Tables of numbers from other programs: with or without a title, header and index."""

import io
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from bids_conn.errors import DataError
from bids_conn.io.files import read_bytes
from bids_conn.io.tables.cells import grouped_digits, is_missing, is_number, parse_number
from bids_conn.io.tables.sheets import Row, read_rows, require_width, split_at_header
from bids_conn.runtime.limits import check_node_count

_INDEX_HEADERS = {"", "node", "index", "time", "volume", "frame", "tr", "unnamed: 0"}


@dataclass(frozen=True)
class Numbers:
    """A 2-D array, with the names of its columns and of its rows where the file has them."""

    values: np.ndarray
    columns: list[str] | None = None
    rows: list[str] | None = None


def read_numbers(path: Path) -> Numbers:
    """Read ``.npy`` or delimited text, splitting off the header and index that are text."""
    if path.name.lower().endswith((".npy", ".npy.gz")):
        return Numbers(_read_array(path))
    header, body = _split_header(path, read_rows(path))
    labels = _count_label_columns(header, body)
    values = _parse(path, [row[labels:] for row in body])
    return Numbers(
        values,
        columns=header[-values.shape[1] :] if header else None,
        rows=[row[0] for row in body] if labels else None,
    )


def read_series(path: Path) -> Numbers:
    """Read (volumes, nodes) series, also under a header of numbers or beside a time column."""
    table = read_numbers(path)
    values, names = table.values, table.columns
    if names is None and len(values) > 2 and _is_numeric_header(values[0], values[1:]):
        names, values = _as_names(values[0]), values[1:]
    steps = np.diff(values[:, 0])
    if table.rows is None and len(steps) > 3 and steps[0] > 0 and np.allclose(steps, steps[0]):
        names, values = names and names[1:], values[:, 1:]
    return Numbers(values, _unless_positions(names))


def read_square(path: Path) -> Numbers:
    """Read a (nodes, nodes) matrix, also with a header or index of numbers."""
    table = read_numbers(path)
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
            f"{path} has {values.shape[0]} rows and {values.shape[1]} columns of numbers, but a "
            "matrix must be square. Check that it is whole; for regional series use --timeseries."
        )
    check_node_count(len(values), path)
    across, down = ([name.casefold() for name in names or ()] for names in (columns, rows))
    if across != down and sorted(across) == sorted(down):
        values = values[[down.index(name) for name in across]]
    return Numbers(values, _unless_positions(columns) or _unless_positions(rows))


def _read_array(path: Path) -> np.ndarray:
    content = read_bytes(path)
    try:
        array = np.lib.format.read_array(io.BytesIO(content), allow_pickle=False).squeeze()
    except (ValueError, MemoryError) as error:
        raise DataError(f"{path} is not a NumPy array ({error}). Save it again.") from error
    if array.ndim != 2 or array.dtype.kind not in "biuf" or not array.size:
        raise DataError(
            f"{path} holds {array.dtype} values of shape {array.shape}. "
            "Save one 2-D array of real numbers in each file."
        )
    return array.astype(float)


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


def _parse(path: Path, body: list[list[str]]) -> np.ndarray:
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
