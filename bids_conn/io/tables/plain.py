"""The quick way through a large table of numbers that has nothing unusual in it."""

import warnings
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from bids_conn.errors import DataError
from bids_conn.io.files import check_table_size, open_text
from bids_conn.runtime.limits import check_table_memory, memory_for_a_table

#: The memory of a number: in one scan's table, which is copied often, and in a file of everyone.
_NUMBER_BYTES = {True: 48, False: 18}
_LINE_BYTES = 100


def load_plain(
    path: Path,
    delimiter: str | None,
    skipped: int,
    labels: int,
    whole_numbers: bool,
    *,
    limited: bool,
) -> tuple[list[str], np.ndarray] | None:
    """Stream a table into an array, or return None if any line is not plain.

    Parameters
    ----------
    path : Path
    delimiter : str or None
        None stands for spaces.
    skipped, labels : int
        How many lines come before the numbers, and how many columns.
    whole_numbers : bool
        Whether a decimal point makes a line unusual.
    limited : bool
        Whether the limit for a table applies.

    Returns
    -------
    list of str
        Each row's first cell, if that is a label.
    ndarray of shape (rows, columns)
    """
    names: list[str] = []

    def note(name: str) -> float:
        names.append(name.strip())
        return 0.0

    def tidy(lines: Iterable[str]) -> Iterator[str]:
        size, memory, room = 0, 0, memory_for_a_table()
        for line in lines:
            check_table_size(path, (size := size + len(line)) if limited else 0)
            memory += _LINE_BYTES + _NUMBER_BYTES[limited] * line.count(delimiter or " ")
            if memory > room:
                check_table_memory(path, memory)
            if whole_numbers and "." in line:
                raise ValueError
            # MATLAB ends each line with a separator.
            yield line.rstrip(f"\n {delimiter or ''}").replace(f"{delimiter}n/a", f"{delimiter}nan")

    converters: dict[Any, Any] = {c: (lambda _: 0.0) if c else note for c in range(labels)}
    try:
        with open_text(path) as lines, warnings.catch_warnings(action="error"):
            for _ in range(skipped):
                next(lines)
            values = np.loadtxt(
                tidy(lines),
                delimiter=delimiter,
                converters=converters or None,
                comments=None,
                quotechar='"',
                ndmin=2,
            )
    except DataError:
        raise
    except (ValueError, UserWarning):
        return None
    return names, values[:, labels:]
