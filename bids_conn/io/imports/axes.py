"""What stands along a table's two axes: headers of numbers, a time column, and the nodes."""

import re
from dataclasses import replace

import numpy as np

from bids_conn.connectomes.functional import rows_are_volumes
from bids_conn.connectomes.matrices import is_symmetric
from bids_conn.errors import DataError, listed
from bids_conn.io.imports.node_rows import (
    Naming,
    are_words,
    counter_stem,
    counts_time,
    is_counter,
    label_values,
)
from bids_conn.io.imports.source import Source
from bids_conn.io.matching import match_rows
from bids_conn.io.tables.cells import is_number
from bids_conn.io.tables.numeric import Numbers
from bids_conn.runtime.limits import check_node_count

#: What R, MATLAB and people call the columns of a table when those are not named regions.
_NUMBERED = re.compile(r"(?i)(v|x|var|col(umn)?|t|tp|tr|time(point)?|vol(ume)?|frame)[ _.-]?\d+")
_FEWEST_FRAMED = 10


def as_series(source: Source, table: Numbers, naming: Naming | None) -> Numbers:
    """Return (volumes, nodes) series, without a header of numbers or a time column."""
    if len(table.values) == table.values.shape[1] and is_symmetric(table.values):
        raise DataError(f"{source} is a symmetric matrix, not time series. Give it to --matrices.")
    table = _with_time_down(source, table, naming)
    values, names, labels = table.values, table.columns, table.labels
    if len(values) > 2 and _is_numeric_header(values[0], values[1:], naming):
        values, numbers = values[1:], _as_names(values[0])
        names, labels = (names, numbers) if names else (numbers, labels)
    steps = np.diff(values[:, 0])
    if table.rows is None and len(steps) > 3 and steps[0] > 0 and np.allclose(steps, steps[0]):
        names, labels, values = names and names[1:], labels and labels[1:], values[:, 1:]
    elif table.margin and not names:
        values = _with_missing_first_nodes(source, values, table.margin, naming)
    return _in_range(source, replace(table, values=values, columns=names, labels=labels), naming)


def as_square(source: Source, table: Numbers, naming: Naming | None) -> Numbers:
    """Return a (nodes, nodes) matrix, its rows in the order of its columns."""
    values, columns, rows = table.values, table.columns, table.rows
    height, width = values.shape
    if not columns and not rows and height == width > 4 and _is_framed(values, naming):
        columns, rows, values = _as_names(values[0, 1:]), _as_names(values[1:, 0]), values[1:, 1:]
    elif not columns and height == width + 1 and _is_numeric_header(values[0], values[1:], naming):
        columns, values = _as_names(values[0]), values[1:]
    elif (
        not rows and width == height + 1 and _is_numeric_header(values.T[0], values[:, 1:], naming)
    ):
        rows, columns, values = _as_names(values[:, 0]), columns and columns[1:], values[:, 1:]
    # Of a triangle without its diagonal, the first column and the last row are empty.
    if table.margin and np.isnan(values[np.tril_indices(min(values.shape), -1)]).all():
        values = np.pad(values, ((0, 0), (1, 0)), constant_values=np.nan)
    if values.shape[0] != values.shape[1] or len(values) < 2:
        raise DataError(
            f"{source} has {values.shape[0]} rows and {values.shape[1]} columns of numbers, but a "
            "matrix must be square. Check that it is whole, and holds one matrix alone."
        )
    check_node_count(len(values), str(source))
    if columns and rows and columns != rows:
        values = values[_rows_of_columns(source, rows, columns)]
    names = rows if rows and (not columns or _only_counts(columns, beside=rows)) else columns
    return _in_range(source, replace(table, values=values, columns=names, rows=None), naming, True)


def has_time_across(table: Numbers, naming: Naming | None) -> bool:
    """Tell whether a table of series, whose header does not say, has a row for each node.

    It could also be of another atlas, with as many volumes as this has nodes: the numbers decide.
    """
    rows, columns = table.values.shape
    if table.time_axis == "either" and table.columns:
        return len(table.columns) == rows != columns
    fits = table.time_axis != "rows" and naming is not None and rows == naming.count != columns
    return fits and not rows_are_volumes(table.values)


def looks_transposed(table: Numbers) -> bool:
    """Tell whether the rows of a table of series, whose count does not say, may be the nodes."""
    if table.time_axis == "rows":
        return False
    is_named = not all(_NUMBERED.fullmatch(n) or is_number(n) for n in table.columns or ())
    # The names in a variable of their own fit either axis of a square.
    if is_named and (table.time_axis != "either" or len(table.values) != table.values.shape[1]):
        return False
    return _are_names(table.rows or []) or not rows_are_volumes(table.values)


def _with_time_down(source: Source, table: Numbers, naming: Naming | None) -> Numbers:
    """Turn a table whose rows are the nodes, by its own names or else as the whole import lies."""
    if table.time_axis != "usual":
        is_turned = source.is_turned and table.time_axis == "either"
        turned = replace(table, values=table.values.T) if is_turned else table
        if turned.columns and len(turned.columns) != turned.values.shape[1]:
            return replace(table, values=turned.values.T, time_axis="rows")
        return turned
    by_names = _names_its_rows(source, table, naming)
    if by_names is not None:
        table = replace(table, time_axis="rows")
    if not (source.is_turned if by_names is None else by_names):
        return table
    return replace(table, values=table.values.T, columns=table.rows, rows=table.columns, margin=0)


def _names_its_rows(source: Source, table: Numbers, naming: Naming | None) -> bool | None:
    """Tell by a table's header and index whether its rows are the nodes, or return None."""
    across, down = table.columns or [], table.rows or []
    if are_words(across) or (naming and naming.is_spelled_by(across, str(source))):
        return False
    if naming and not down and _is_numeric_header(table.values[:, 0], table.values[:, 1:], naming):
        down = _as_names(table.values[:, 0])
    if counts_time(across) or (naming and naming.is_spelled_by(down, str(source))):
        return True
    fits_as_it_is = naming and naming.count == table.values.shape[1]
    if _are_names(down) and not fits_as_it_is and not rows_are_volumes(table.values):
        return True
    return None


def _are_names(index: list[str]) -> bool:
    """Tell names from a clock, and from the one file name that AFNI leads every row with."""
    counts = (_NUMBERED.fullmatch(cell) or re.fullmatch(r"[\d\W]+", cell) for cell in index)
    return 0 < len(index) == len(set(index)) and not any(counts)


def _with_missing_first_nodes(
    source: Source, values: np.ndarray, margin: int, naming: Naming | None
) -> np.ndarray:
    """Empty first columns are an indent, unless the count of nodes needs them."""
    if source.nodes:
        raise DataError(
            f"{source} begins with an empty column, so a range could count from it or from the "
            "next. Delete it if it is no node, or else fill it with n/a."
        )
    lacking = naming.count - values.shape[1] if naming else 0
    return np.pad(values, ((0, 0), (lacking * (0 < lacking <= margin), 0)), constant_values=np.nan)


def _rows_of_columns(source: Source, rows: list[str], columns: list[str]) -> list[int]:
    """Return the row of each column. Where both have names, these must be the same."""
    place = match_rows(rows, columns, source)
    if len(place) == len(columns):
        return [place[name] for name in columns]
    down, across = label_values(rows), label_values(columns)
    if down and sorted(down) == sorted(across):
        return [*map(down.index, across)]
    # A counter beside names says nothing. Beside a sorted counter, it shows another order.
    pairs = (rows, columns), (columns, rows)
    if any(is_counter(one) and not _is_shuffled_counter(other) for one, other in pairs):
        return list(range(len(rows)))
    unmatched = [name for row, name in enumerate(rows) if row not in place.values()] or rows
    raise DataError(
        f"{source} names its rows {listed(unmatched, 3)}, but its columns "
        f"{listed([name for name in columns if name not in place] or columns, 3)}. Give both the "
        "same names, one for each node."
    )


def _is_shuffled_counter(names: list[str]) -> bool:
    return not is_counter(names) and is_counter(sorted(names, key=lambda name: (len(name), name)))


def _only_counts(names: list[str], beside: list[str]) -> bool:
    """Tell whether a header says less than the index. Rows that were sorted to it follow it."""
    if not is_counter(names) or _is_shuffled_counter(beside):
        return False
    return not is_counter(beside) or bool(counter_stem(beside) and not label_values(names))


def _in_range(
    source: Source, table: Numbers, naming: Naming | None, is_square: bool = False
) -> Numbers:
    """Keep the stretch of nodes that the template asks for."""
    if not source.nodes:
        return table
    (first, last), width = source.nodes, table.values.shape[1]
    if last > width:
        raise DataError(
            f"{source} has {width} nodes, so :{first}-{last} goes past its end. Check that it is "
            "whole, and made with the atlases that the range assumes."
        )
    chosen = slice(first - 1, last)
    columns, aliases = table.columns, table.aliases
    # A stretch of a counter would pass for label values.
    if columns and is_counter(columns) and (naming or not counter_stem(columns)):
        aliases += (columns,) if counter_stem(columns) else ()
        columns = None
    return replace(
        table,
        values=table.values[chosen if is_square else slice(None), chosen],
        columns=columns and columns[chosen],
        aliases=tuple(alias[chosen] for alias in aliases),
        labels=table.labels[chosen] if table.labels and not is_counter(table.labels) else None,
    )


def _is_numeric_header(first: np.ndarray, rest: np.ndarray, naming: Naming | None) -> bool:
    """Distinct whole numbers are labels if they count, are the atlas's, or head fractions."""
    if len(first) < 3 or not np.isfinite(first).all() or np.any(first % 1):
        return False
    steps, labels = np.diff(first), set(first)
    is_rising = np.all(steps > 0)
    if not is_rising and (len(labels) < len(first) or first.min() < 0):
        return False
    known = [range(len(first)), range(1, len(first) + 1)]
    if labels in map(set, [*known, naming.indices, naming.codes] if naming else known):
        return True
    least = 0.5 if is_rising else 0.95
    return bool(np.all(steps == 1) or np.mean(rest[np.isfinite(rest)] % 1 != 0) > least)


def _is_framed(values: np.ndarray, naming: Naming | None) -> bool:
    top, side = values[0, 1:], values[1:, 0]
    is_alike = np.array_equal(np.sort(top), np.sort(side))
    # In a small symmetric matrix of counts, the first row may look like labels by chance.
    may_be_counts = len(top) < _FEWEST_FRAMED and np.array_equal(
        values, values.round(), equal_nan=True
    )
    is_doubtful = may_be_counts and not np.array_equal(top, 1 + np.arange(len(top)))
    if is_doubtful and np.isfinite(values[0, 0]) and not (naming and naming.count == len(top)):
        return False
    return is_alike and _is_numeric_header(top, values[1:, 1:], naming)


def _as_names(numbers: np.ndarray) -> list[str]:
    return [str(int(number)) for number in numbers]
