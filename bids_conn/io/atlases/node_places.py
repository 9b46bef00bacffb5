"""The coordinates in lists of nodes: in a table's columns, or behind CONN's names."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from bids_conn.errors import DataError
from bids_conn.io.tables.cells import is_missing, is_number, parse_number

#: The headers of x, y and z, in plain letters: as in x, coor.x and MNI_X. Schaefer's are R, A, S.
_AXES = [
    *(
        [form.format(axis) for axis in "xyz"]
        for word in ("mni", "", "coor", "coord", "coordinate", "mnicoord", "centroid", "mm")
        for form in (word + "{}", "{}" + word)
    ),
    ["r", "a", "s"],
]
_NUMBER = r"\s*([-\N{MINUS SIGN}]?\d+(?:\.\d+)?)\s*"
_NAME_AND_PLACE = re.compile(rf"(.*\S)\s*\({_NUMBER},{_NUMBER},{_NUMBER}\)")


def coordinate_headers(header: Sequence[str]) -> list[str]:
    """Return the headers of x, y and z, if a table has them."""
    return next((axes for axes in _AXES if set(axes) <= set(header)), [])


def parse_coordinates(path: Path, columns: Sequence[Sequence[str]]) -> np.ndarray:
    """Return (nodes, 3) coordinates from the columns x, y and z, with NaN where one is missing."""
    for cell in (cell for cells in columns for cell in cells if not is_missing(cell)):
        if not is_number(cell) or np.isinf(parse_number(cell)):
            raise DataError(
                f"{path} has '{cell[:30]}' for a coordinate. Write millimetres as a plain number, "
                "or n/a."
            )
    return np.array([[*map(parse_number, cells)] for cells in columns]).T


def split_off_coordinates(lines: Sequence[str]) -> tuple[list[str], np.ndarray]:
    """Return the names and (nodes, 3) coordinates of lines such as ``MPFC (1,55,-3)``.

    Names that only their coordinates tell apart keep them.
    """
    matches = [_NAME_AND_PLACE.fullmatch(line) for line in lines]
    names = [match[1] if match else line for match, line in zip(matches, lines, strict=True)]
    cells = (match.groups()[1:] if match else [""] * 3 for match in matches)
    places = np.array([[*map(parse_number, place)] for place in cells])
    return names if len(set(names)) == len(set(lines)) else list(lines), places
