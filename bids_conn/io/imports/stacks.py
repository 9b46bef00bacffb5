"""One file that holds everyone: along which axis they lie, and who they are."""

import math
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from bids_conn.connectomes.matrices import is_symmetric, is_triangular
from bids_conn.errors import DataError, listed
from bids_conn.io.bids.names import Entities, format_entities, parse_entities, to_label, unpadded
from bids_conn.io.imports.source import Source
from bids_conn.io.imports.variables import Values, shape_of
from bids_conn.io.phenotypes.known_columns import Role, is_named_for
from bids_conn.io.tables.cells import is_missing, is_number, parse_number
from bids_conn.io.tables.sheets import read_rows, require_width, split_at_header

_SCAN_COLUMNS = {
    "ses": lambda h: is_named_for(h, Role.SESSION),
    "task": lambda h: is_named_for(h, Role.TASK),
    "run": lambda h: h.lower() == "run",
}
_PEOPLE_SAMPLED = 5


def read_stack_ids(path: Path) -> list[Entities]:
    """Read ``--stack-ids``: one id a line, or a table with a column of them.

    Where someone has several rows, their session, task or run is in a column or in the id.
    """
    rows = [row for row in read_rows(path, split_on_spaces=False) if not row[0].startswith("#")]
    if len(rows) == 1:
        rows = [[name] for cell in rows[0] for name in cell.split()]
    header, rows = split_at_header(rows, lambda row: any(map(_heads_ids, row)))
    if not rows or (not header and len(rows[-1]) > 1):
        raise DataError(
            f"{path} must have one id a line, or a column headed participant_id. Mend it."
        )
    require_width(path, rows, len(header) or 1)
    columns = [c for c, name in enumerate(header) if _heads_ids(name)] or [0]
    column = min(columns, key=lambda c: header[c:][:1] != ["participant_id"])
    scans = [scan_of(row[column]) for row in rows]
    if not all(scan["sub"] for scan in scans):
        raise DataError(f"{path} has a row without an id. Name everyone, in letters or digits.")
    # A participants table may have a column 'visit' or 'condition' that is no scan's label.
    if len({scan["sub"] for scan in scans}) < len(scans):
        for key, is_its_header in _SCAN_COLUMNS.items():
            for c in [c for c, name in enumerate(header) if is_its_header(name)][:1]:
                for scan, row in zip(scans, rows, strict=True):
                    scan[key] = to_label(row[c].removeprefix(f"{key}-"))
    counts = Counter(format_entities(unpadded(scan)) for scan in scans)
    if repeated := [name for name, count in counts.items() if count > 1]:
        raise DataError(
            f"{path} lists {listed(repeated)} more than once. Tell a person's scans apart with a "
            "column 'session', 'task' or 'run'."
        )
    return [{key: label for key, label in scan.items() if label} for scan in scans]


def scan_of(cell: str) -> Entities:
    """Return the labels that an id stands for, as ``sub-01_ses-2`` does for two."""
    # MATLAB and spreadsheets write 100307 as 1.0030700e+05 or 100307.0.
    if is_number(cell) and re.search(r"[.,]0*$|e\+", cell) and parse_number(cell).is_integer():
        return {"sub": str(int(parse_number(cell)))}
    label, *rest = re.split(r"_(?=(?:ses|task|run)-)", re.sub(r"(?i)^sub-", "", cell), maxsplit=1)
    stated = {key: to_label(value) for key, value in parse_entities("".join(rest)).items()}
    return {**stated, "sub": "" if is_missing(cell) else to_label(label)}


def may_be_a_stack(values: Values, *, of_matrices: bool) -> int:
    """Rank a variable: 2 for several tables, 1 for rows that could be matrices, and else 0."""
    if isinstance(values, list) or values.ndim == 3:
        return 2
    return int(of_matrices and values.ndim == 2 and any(map(_side, values.shape)))


def split_stack(source: Source, values: Values, *, of_matrices: bool) -> Sequence[np.ndarray]:
    """Return each person's 2-D table, if the number of people and the shape leave one way to."""
    ways = _ways(values, of_matrices)
    fitting = [way for way in ways if len(way) == source.people]
    if len(fitting) > 1 and of_matrices:
        fitting = [way for way in fitting if _is_undirected(way)] or fitting
    # Rows of a triangle, or of anything else, may be as long as those of a whole matrix.
    if isinstance(values, np.ndarray) and values.ndim == 2:
        ways, fitting = (list(filter(_is_undirected, each)) for each in (ways, fitting))
    if len(fitting) == 1:
        return fitting[0]
    file = f"{source.path}{':' * bool(source.variable)}{source.variable} ({shape_of(values)})"
    if fitting:
        raise DataError(
            f"{file} has as many entries as --stack-ids along several axes, so who is who cannot "
            "be told. Save it as a cell array, or as one file for each person."
        )
    if ways:
        counts = " or ".join(map(str, dict.fromkeys(map(len, ways))))
        raise DataError(
            f"{file} holds {counts} people or scans, but --stack-ids lists {source.people}. List "
            "exactly those in the file, in its order, with no header or under participant_id."
        )
    if not of_matrices:
        raise DataError(f"{file} is no stack of series: that has three axes. Check the file.")
    raise DataError(
        f"{file} is neither a stack of square matrices nor rows of whole, symmetric ones. Programs "
        "order the edges of a triangle differently, so save the whole matrices."
    )


def check_stated_ids(path: Path, stated: Sequence[str], listed_scans: Sequence[Entities]) -> None:
    """Refuse ids that the file itself has in another order."""
    own, given = [scan_of(each)["sub"] for each in stated], [each["sub"] for each in listed_scans]
    for position, (one, other) in enumerate(zip(own, given, strict=False), 1):
        if one != other and one in given:
            raise DataError(
                f"{path} calls its number {position} {one}, but --stack-ids calls it {other}. "
                "List the ids in the file's order."
            )


def _heads_ids(cell: str) -> bool:
    return is_named_for(cell, Role.ID)


def _ways(values: Values, of_matrices: bool) -> list[Sequence[np.ndarray]]:
    if isinstance(values, list):
        return [values]
    moved = [np.moveaxis(values, axis, 0) for axis in range(values.ndim)]
    if values.ndim == 3:
        return [list(each) for each in moved if not of_matrices or each.shape[1] == each.shape[2]]
    sides = [_side(each.shape[1]) if values.ndim == 2 and of_matrices else 0 for each in moved]
    return [list(each.reshape(-1, n, n)) for each, n in zip(moved, sides, strict=True) if n]


def _side(cells: int) -> int:
    """Return the side of a square with so many cells, or 0."""
    return side if (side := math.isqrt(cells)) ** 2 == cells and side > 1 else 0


def _is_undirected(way: Sequence[np.ndarray]) -> bool:
    sample = way[:: max(1, len(way) // _PEOPLE_SAMPLED)]
    return all(is_symmetric(each.astype(float)) or is_triangular(each) for each in sample)
