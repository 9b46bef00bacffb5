"""The plain lists of numbers that diffusion programs write: gradients and streamline weights."""

import re
import warnings
from pathlib import Path

import numpy as np

from bids_conn.errors import DataError
from bids_conn.io.files import read_text
from bids_conn.runtime.limits import check_table_memory

#: The first line is parsed twice.
_NUMBER_BYTES = 16


def read_number_rows(path: Path) -> np.ndarray:
    """Return a 2-D array from numbers between spaces or commas, skipping ``#`` comments.

    A line may hold ten million weights, so no number becomes a Python object on the way.
    """
    text = re.sub(r"#.*", "", read_text(path)).replace(",", " ").strip()
    check_table_memory(path, 2 * len(text) + _NUMBER_BYTES * sum(map(text.count, " \t\r\n")))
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
