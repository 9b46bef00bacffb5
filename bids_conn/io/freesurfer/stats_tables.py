"""Read tables of regional measures, such as ``aparcstats2table``'s: turned, bare, or merged."""

import logging
import re
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

import numpy as np

from bids_conn.errors import DataError, listed
from bids_conn.io.bids.names import to_label
from bids_conn.io.freesurfer.cortical_atlases import (
    cortical_atlas,
    is_cortex,
    is_summary,
    measure_in_file_name,
    names_region,
    region_names,
    region_positions,
    split_column,
)
from bids_conn.io.freesurfer.identities import with_session
from bids_conn.io.matching import PERSON, plain_name
from bids_conn.io.phenotypes.known_columns import Role, find_columns, is_named_for
from bids_conn.io.phenotypes.participant_ids import find_id_column
from bids_conn.io.tables.cells import grouped_digits, is_missing, is_number, parse_number
from bids_conn.io.tables.sheets import read_rows, require_width, split_at_header

logger = logging.getLogger(__name__)

_MEASURE = "thicknessstd|thickness|area|volume|meancurv|gauscurv|foldind|curvind"
_CORNER = re.compile(rf"#? ?([lr]h)[._ ](.+)[._ ]({_MEASURE})", re.IGNORECASE)
_SUMMARY_ROWS = re.compile(r"(grand)?total|sum|mean|average|median|sd|std|stdev|min|max")
_SIGNED = ("sulc",)
#: A head's volume in this range is in millilitres.
_MILLILITRES = (300, 3000)


class View(NamedTuple):
    """One measure on one hemisphere of one atlas."""

    atlas: str
    hemisphere: str
    measure: str

    @property
    def connectome(self) -> str:
        """What ``--connectome`` calls it."""
        return f"{self.hemisphere}-{self.measure}"


class SubjectValues(NamedTuple):
    """One subject's values in one view, or why there are none."""

    subject: str
    view: View
    #: (regions,) in the atlas's order, NaN where missing.
    values: np.ndarray
    fault: str = ""


class StatsTable(NamedTuple):
    """What one file holds. That of ``asegstats2table`` has only head sizes."""

    #: One for each subject and view.
    entries: list[SubjectValues]
    #: Each subject's eTIV.
    head_sizes: dict[str, float]


def read_freesurfer_table(path: Path) -> StatsTable:
    """Read a table. A bad row spoils only its own entries."""
    header, *rows = _subjects_as_rows(path, read_rows(path))
    rows = [row for row in rows if not row[0].startswith("#")]
    id_columns, session_column = _identifying_columns(path, header, rows)
    views = _region_columns(path, header, [*id_columns, session_column])
    size_column = next(iter(find_columns(header, Role.HEAD_SIZE)), None)
    entries, head_sizes = [], dict[str, float]()
    for row in rows:
        names = [_subject(row[column]) for column in id_columns if column < len(row)]
        if _is_remark(row, names):
            logger.warning("%s: this row is not a subject: %s", path, listed(row, 3))
            continue
        if not names or is_missing(names[0]) or not to_label(names[0]):
            raise DataError(
                f"{path} has a row without a subject ({listed(row, 4)}). Name it, in ASCII "
                "letters or digits."
            )
        subject = names[0]
        if session_column is not None and len(row) == len(header):
            subject = with_session(subject, row[session_column], path)
        if size_column is not None and len(row) == len(header):
            head_sizes |= _head_size(path, subject, row[size_column])
        for view, columns in views.items():
            values, fault = np.full(len(region_names(view.atlas)), np.nan), ""
            try:
                _check_row(row, header, names)
                values[list(columns)] = _numbers(row, header, list(columns.values()), view)
            except ValueError as error:
                fault = f"{path}, subject {subject}: {error}. Mend the table, or make it again."
            entries.append(SubjectValues(subject, view, values, fault))
    if not entries and not head_sizes:
        raise DataError(f"{path} lists no subject. Make it again with aparcstats2table.")
    return StatsTable(entries, head_sizes)


def _subject(cell: str) -> str:
    """aparcstats2table keeps a subject as it was typed, and that may be a path."""
    return "" if is_missing(cell) else re.split(r"[/\\]", cell.rstrip("/\\"))[-1]


def _names_head_size(cell: str) -> bool:
    return is_named_for(cell, Role.HEAD_SIZE)


def _head_size(path: Path, subject: str, cell: str) -> dict[str, float]:
    if not is_missing(cell) and not (is_number(cell) and 0 <= parse_number(cell) < np.inf):
        raise DataError(
            f"{path} has '{cell}' for the eTIV of {subject}. Write a plain number without "
            "thousands separators, or n/a."
        )
    size = parse_number(cell)
    if _MILLILITRES[0] < size < _MILLILITRES[1]:
        size *= 1000
    return {subject: size} if size > 0 else {}


def _is_remark(row: list[str], names: list[str]) -> bool:
    name = names[0] if names else ""
    has_numbers = any(is_number(cell) for cell in row if cell != name)
    is_note = not has_numbers and not name.startswith("sub-")
    return is_note or _SUMMARY_ROWS.fullmatch(to_label(name).lower()) is not None


def _subjects_as_rows(path: Path, rows: list[list[str]]) -> list[list[str]]:
    """Drop what stands above the header, and undo ``--transpose``."""
    header, body = split_at_header(rows, lambda row: sum(map(names_region, row)) > 1)
    if header:
        return [header, *body]
    for position, row in enumerate(rows):
        named = [column for column, cell in enumerate(row) if names_region(cell)]
        if position and named and len(row) > 1:
            # Rows such as "unknown" may lie between the header and the first region.
            corners = [line for line in rows[:position] if any(map(_corner, line))]
            return _transpose(path, (corners or rows[:position])[-1], rows[position:], named[0])
    header, body = split_at_header(rows, lambda row: any(map(_names_head_size, row[1:])))
    if header:
        return [header, *body]
    for row in rows[1:]:
        if _names_head_size(row[0]):
            return _transpose(path, rows[0], [row], 0)
    raise DataError(
        f"{path} names no region of the Desikan-Killiany, DKT or Destrieux atlas. Give a table "
        "that aparcstats2table wrote."
    )


def _transpose(path: Path, header: list[str], rows: list[list[str]], names: int) -> list[list[str]]:
    """Turn columns into rows, led by the column ``names``."""
    body = [row for row in rows if sum(map(bool, row)) > 1 or any(map(names_region, row))]
    require_width(path, body, len(header))
    columns = [list(column) for column in zip(header, *body, strict=True)]
    # A column without a heading to the left of the names only numbers the rows.
    before = [column for column in columns[:names] if column[0]]
    return [columns[names], *before, *filter(any, columns[names + 1 :])]


def _identifying_columns(
    path: Path, header: list[str], rows: list[list[str]]
) -> tuple[list[int], int | None]:
    """Return the columns of the subject, several where tables were pasted, and of the session."""
    whole = [row for row in rows if len(row) == len(header) and any(map(is_number, row))]

    def count_scans(*columns: int) -> int:
        return len({tuple(row[column] for column in columns) for row in whole})

    ids = [column for column, cell in enumerate(header) if _corner(cell)]
    # Numbers that stand alone before the regions can only be the subjects.
    if not ids and (find_columns(header, Role.ID) or not any(map(names_region, header[1:2]))):
        ids = [find_id_column(path, header, whole, allows_aliases=False)]
    ids = ids or [0]
    if names_region(header[ids[0]]):
        raise DataError(f"{path} has no column of subjects. Make it again with aparcstats2table.")
    # BIDS's own name is always a session. Others are where they tell one subject's rows apart.
    for column in find_columns(header, Role.SESSION)[:1]:
        if header[column] == "session_id" or count_scans(ids[0], column) > count_scans(ids[0]):
            return ids, column
    return ids, None


def _corner(cell: str) -> re.Match[str] | None:
    """Match ``lh.aparc.thickness``, but not a column such as ``lh.cuneus.thickness``."""
    match = _CORNER.fullmatch(cell)
    return match if match and match[2].lower().startswith("aparc") else None


def _region_columns(
    path: Path, header: list[str], identifying: list[int | None]
) -> dict[View, dict[int, int]]:
    """Return, for each view, the column of each region by its position in the atlas."""
    groups: dict[View, list[tuple[str, int]]] = defaultdict(list)
    strangers: dict[View, list[tuple[str, int]]] = defaultdict(list)
    stated = View("", "", "")
    for column, cell in enumerate(header):
        hemisphere, region, measure = split_column(cell)
        if corner := _corner(cell):
            stated = View(_stated_atlas(path, corner[2]), corner[1].lower(), corner[3].lower())
        elif column in identifying or _names_head_size(cell) or is_summary(region):
            continue
        elif names_region(cell):
            measure = measure or stated.measure or measure_in_file_name(path)
            view = View(stated.atlas, hemisphere or stated.hemisphere, measure)
            groups[view].append((region, column))
        elif is_cortex(region):
            strangers[View(stated.atlas, hemisphere, measure)].append((region, column))

    views: dict[View, dict[int, int]] = {}
    for view, columns in groups.items():
        if not (view.hemisphere and view.measure):
            raise DataError(
                f"{path} does not say which hemisphere and measure it holds. Restore its first "
                "cell, as in lh.aparc.thickness; if the columns name the sides, end the file's "
                "name with the measure, as in ROI_thickness.csv."
            )
        atlas = view.atlas or _atlas_of_regions(path, {region for region, _ in columns})
        if len(columns) < len(region_names(atlas)):  # one of these may be a region misspelled
            columns += strangers.pop(view, [])
        placed = views.setdefault(view._replace(atlas=atlas), {})
        for region, column in columns:
            position = region_positions(atlas).get(region)
            if position is None or position in placed:
                cause = f"is no region of {atlas}" if position is None else "occurs twice"
                raise DataError(f"In {path}, {header[column]} {cause}. Mend or remove it.")
            placed[position] = column
    if views and (ignored := sorted(c for columns in strangers.values() for _, c in columns)):
        names = listed(header[column] for column in ignored)
        logger.warning("%s: these are not regions, and are not used: %s", path, names)
    return views


def _stated_atlas(path: Path, parcellation: str) -> str:
    if atlas := cortical_atlas(parcellation):
        return atlas
    raise DataError(
        f"{path} is of the parcellation {parcellation}. Make it with --parc aparc, "
        "aparc.DKTatlas or aparc.a2009s."
    )


def _atlas_of_regions(path: Path, regions: set[str]) -> str:
    if regions == region_positions("DKT").keys():
        return "DKT"
    for atlas in ("aparc", "a2009s"):
        if regions & (region_positions(atlas).keys() - region_positions("DKT").keys()):
            return atlas
    raise DataError(
        f"{path} could be of the Desikan-Killiany or the DKT atlas. Restore its first cell, as in "
        "lh.aparc.thickness or lh.aparc.DKTatlas.thickness."
    )


def _check_row(row: list[str], header: list[str], names: list[str]) -> None:
    if len(row) != len(header):
        raise ValueError(f"it has {len(row)} cells, but the header has {len(header)}")
    if len(set(names)) > 1 and len({plain_name(name, PERSON) for name in names}) > 1:
        raise ValueError(f"the tables pasted side by side disagree on who it is ({listed(names)})")


def _numbers(row: list[str], header: list[str], columns: list[int], view: View) -> np.ndarray:
    values = np.empty(len(columns))
    for position, column in enumerate(columns):
        try:
            values[position] = value = parse_number(row[column])
        except ValueError as error:
            raise ValueError(f"under {header[column]}, {error}") from error
        if (value < 0 and view.measure not in _SIGNED) or np.isinf(value):
            raise ValueError(f"under {header[column]}, {row[column]} is no possible {view.measure}")
    # FreeSurfer's areas and volumes are whole numbers, so 1,234 is not a little over one.
    grouped = grouped_digits(row[column] for column in columns if is_number(row[column]))
    if grouped and view.measure in ("area", "volume") and (values % 1 > 0).any():
        raise ValueError(f"{grouped} may have a thousands separator, which must be removed")
    # aparcstats2table writes 0.0 for a region that the subject lacks.
    return np.where(values == 0, np.nan, values)
