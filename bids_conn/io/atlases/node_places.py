"""The coordinates in lists of nodes: in a table's columns, or behind CONN's names."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from bids_conn.errors import DataError
from bids_conn.io.tables.cells import parse_number

#: The headers of x, y and z, in plain letters: as in x, coor.x and MNI_X. Schaefer's are R, A, S.
_AXES = [
    *(
        [form.format(axis) for axis in "xyz"]
        for word in ("mni", "", "coor", "coord", "coordinate", "mnicoord", "centroid", "mm")
        for form in (word + "{}", "{}" + word)
    ),
    ["r", "a", "s"],
]
_NUMBER = r"\s*(-?\d+(?:\.\d+)?)\s*"
_NAME_AND_PLACE = re.compile(rf"(.*\S)\s*\({_NUMBER},{_NUMBER},{_NUMBER}\)")


def coordinate_headers(header: Sequence[str]) -> list[str]:
    """Return the headers of x, y and z, if a table has them."""
    return next((axes for axes in _AXES if set(axes) <= set(header)), [])


def parse_coordinates(path: Path, columns: Sequence[Sequence[str]]) -> np.ndarray:
    """Return (nodes, 3) coordinates from the columns x, y and z, with NaN where one is missing."""
    try:
        return np.array([[*map(parse_number, cells)] for cells in columns]).T
    except ValueError as error:
        raise DataError(
            f"Among the coordinates in {path}, {error}. Write millimetres as plain numbers, or n/a."
        ) from error


def split_off_coordinates(lines: Sequence[str]) -> tuple[list[str], np.ndarray]:
    """Return the names and (nodes, 3) coordinates of lines such as ``MPFC (1,55,-3)``.

    Names that only their coordinates tell apart keep them.
    """
    matches = [_NAME_AND_PLACE.fullmatch(line) for line in lines]
    names = [match[1] if match else line for match, line in zip(matches, lines, strict=True)]
    places = np.array([m.groups()[1:] if m else [np.nan] * 3 for m in matches], dtype=float)
    return names if len(set(names)) == len(set(lines)) else list(lines), places
