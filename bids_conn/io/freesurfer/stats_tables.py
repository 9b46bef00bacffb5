"""Read the tables of ``aparcstats2table`` and ENIGMA: either way round, bare, or merged."""

import logging
import re
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

import numpy as np

from bids_conn.errors import DataError, listed
from bids_conn.io.bids.names import to_label
from bids_conn.io.freesurfer.cortical_atlases import (
    ANNOTATIONS,
    cortical_atlas,
    is_cortex,
    region_key,
    region_names,
    region_positions,
)
from bids_conn.io.tables.cells import grouped_digits, is_missing, is_number, parse_number
from bids_conn.io.tables.sheets import read_rows, require_width, split_at_header

logger = logging.getLogger(__name__)

_MEASURE = "thicknessstd|thickness|area|volume|meancurv|gauscurv|foldind|curvind"
_CORNER = re.compile(rf"#? ?([lr]h)[._ ](.+)[._ ]({_MEASURE})", re.IGNORECASE)
_ENIGMA = {"l": "lh", "r": "rh", "thickavg": "thickness", "surfavg": "area"}
_COLUMN = re.compile(
    rf"(?:([lr]h?)[._ -])?(.*?)(?:[._ -]({_MEASURE}|thickavg|surfavg))?", re.DOTALL
)
_SUMMARIES = re.compile(r"(mean|[lr])thickness|(white|pial|[lr])surfarea|brainsegvol.*")
_HEAD_SIZE = re.compile(r"etiv|icv|(estimatedtotal)?intracranialvol(ume)?")
_ID_HEADERS = re.compile(r"(participant|subject|subj|sub)(id)?|id")
_SUMMARY_ROWS = re.compile(r"(grand)?total|sum|mean|average|median|sd|std|stdev|min|max")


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
    id_columns = _id_columns(path, header)
    views = _region_columns(path, header, id_columns)
    size_column = next((c for c, cell in enumerate(header) if _names_head_size(cell)), None)
    entries, head_sizes = [], dict[str, float]()
    for row in rows:
        if row[0].startswith("#"):
            continue
        # aparcstats2table keeps a subject as it was typed, and that may be a path.
        names = [re.split(r"[/\\]", row[c].rstrip("/\\"))[-1] for c in id_columns if c < len(row)]
        if _is_remark(row, names):
            logger.warning("%s: this row is not a subject: %s", path, listed(row, 3))
            continue
        if not names or is_missing(names[0]) or not to_label(names[0]):
            raise DataError(
                f"{path} has a row without a subject ({listed(row, 4)}). Name it, in ASCII "
                "letters or digits."
            )
        if size_column is not None and len(row) == len(header):
            head_sizes |= _head_size(path, names[0], row[size_column])
        for view, columns in views.items():
            values, fault = np.full(len(region_names(view.atlas)), np.nan), ""
            try:
                _check_row(row, header, names)
                values[list(columns)] = _numbers(row, header, list(columns.values()), view)
            except ValueError as error:
                fault = f"{path}, subject {names[0]}: {error}. Mend the table, or make it again."
            entries.append(SubjectValues(names[0], view, values, fault))
    if not entries and not head_sizes:
        raise DataError(f"{path} lists no subject. Make it again with aparcstats2table.")
    return StatsTable(entries, head_sizes)


def _names_head_size(cell: str) -> bool:
    return _HEAD_SIZE.fullmatch(_split_column(cell)[1]) is not None


def _is_summary(cell: str) -> bool:
    return _names_head_size(cell) or _SUMMARIES.fullmatch(_split_column(cell)[1]) is not None


def _head_size(path: Path, subject: str, cell: str) -> dict[str, float]:
    if not is_missing(cell) and not (is_number(cell) and 0 <= parse_number(cell) < np.inf):
        raise DataError(
            f"{path} has '{cell}' for the eTIV of {subject}. Write a plain number without "
            "thousands separators, or n/a."
        )
    return {subject: parse_number(cell)} if parse_number(cell) > 0 else {}


def _is_remark(row: list[str], names: list[str]) -> bool:
    name = names[0] if names else ""
    is_note = not any(is_number(cell) for cell in row if cell != name) and not name.startswith(
        "sub-"
    )
    return is_note or _SUMMARY_ROWS.fullmatch(to_label(name).lower()) is not None


def _split_column(cell: str) -> tuple[str, str, str]:
    """Return hemisphere, region key and measure; the first and last may be empty."""
    match = _COLUMN.fullmatch(cell.lower())
    hemisphere, region, measure = match.groups("") if match else ("", cell, "")
    return _ENIGMA.get(hemisphere, hemisphere), region_key(region), _ENIGMA.get(measure, measure)


def _names_region(cell: str) -> bool:
    region = _split_column(cell)[1]
    return any(region in region_positions(atlas) for atlas in ANNOTATIONS)


def _subjects_as_rows(path: Path, rows: list[list[str]]) -> list[list[str]]:
    """Drop what stands above the header, and undo ``--transpose``."""
    header, body = split_at_header(rows, lambda row: sum(map(_names_region, row)) > 1)
    if header:
        return [header, *body]
    for position, row in enumerate(rows):
        named = [column for column, cell in enumerate(row) if _names_region(cell)]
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
    body = [row for row in rows if sum(map(bool, row)) > 1 or any(map(_names_region, row))]
    require_width(path, body, len(header))
    columns = [list(column) for column in zip(header, *body, strict=True)]
    # A column without a heading to the left of the names only numbers the rows.
    before = [column for column in columns[:names] if column[0]]
    return [columns[names], *before, *filter(any, columns[names + 1 :])]


def _id_columns(path: Path, header: list[str]) -> list[int]:
    """Return the columns that name the subject: several where tables were pasted side by side."""
    corners = [c for c, cell in enumerate(header) if _corner(cell)]
    named = [c for c, cell in enumerate(header) if _ID_HEADERS.fullmatch(to_label(cell).lower())]
    if not (corners or named) and _names_region(header[0]):
        raise DataError(f"{path} has no column of subjects. Make it again with aparcstats2table.")
    return corners or named[:1] or [0]


def _corner(cell: str) -> re.Match[str] | None:
    """Match ``lh.aparc.thickness``, but not a column such as ``lh.cuneus.thickness``."""
    match = _CORNER.fullmatch(cell)
    return match if match and match[2].lower().startswith("aparc") else None


def _region_columns(
    path: Path, header: list[str], id_columns: list[int]
) -> dict[View, dict[int, int]]:
    """Return, for each view, the column of each region by its position in the atlas."""
    groups: dict[View, list[tuple[str, int]]] = defaultdict(list)
    stated, ignored = View("", "", ""), []
    for column, cell in enumerate(header):
        hemisphere, region, measure = _split_column(cell)
        if corner := _corner(cell):
            stated = View(_stated_atlas(path, corner[2]), corner[1].lower(), corner[3].lower())
        elif column in id_columns or _is_summary(cell) or not is_cortex(region):
            continue
        elif _names_region(cell) or (hemisphere and measure):
            view = View(stated.atlas, hemisphere or stated.hemisphere, measure or stated.measure)
            groups[view].append((region, column))
        else:
            ignored.append(cell)
    if ignored and groups:
        logger.warning("%s: these are not regions, and are not used: %s", path, listed(ignored))

    views = {}
    for view, columns in groups.items():
        if not (view.hemisphere and view.measure):
            raise DataError(
                f"{path} does not say which hemisphere and measure it holds. Restore its first "
                "cell, as in lh.aparc.thickness."
            )
        atlas = view.atlas or _atlas_of_regions(path, {region for region, _ in columns})
        views[view._replace(atlas=atlas)] = _place(path, header, atlas, columns)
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


def _place(
    path: Path, header: list[str], atlas: str, columns: list[tuple[str, int]]
) -> dict[int, int]:
    placed: dict[int, int] = {}
    for region, column in columns:
        position = region_positions(atlas).get(region)
        if position is None or position in placed:
            cause = f"is no region of {atlas}" if position is None else "occurs twice"
            raise DataError(f"In {path}, {header[column]} {cause}. Mend or remove it.")
        placed[position] = column
    return placed


def _check_row(row: list[str], header: list[str], names: list[str]) -> None:
    if len(row) != len(header):
        raise ValueError(f"it has {len(row)} cells, but the header has {len(header)}")
    if len(set(names)) > 1:
        raise ValueError(f"the tables pasted side by side disagree on who it is ({listed(names)})")


def _numbers(row: list[str], header: list[str], columns: list[int], view: View) -> np.ndarray:
    values = np.empty(len(columns))
    for position, column in enumerate(columns):
        try:
            values[position] = value = parse_number(row[column])
        except ValueError as error:
            raise ValueError(f"under {header[column]}, {error}") from error
        if value < 0 or value == np.inf:
            raise ValueError(f"under {header[column]}, {row[column]} is no possible {view.measure}")
    # FreeSurfer's areas and volumes are whole numbers, so 1,234 is not a little over one.
    grouped = grouped_digits(row[column] for column in columns if is_number(row[column]))
    if grouped and view.measure in ("area", "volume") and (values % 1 > 0).any():
        raise ValueError(f"{grouped} may have a thousands separator, which must be removed")
    # aparcstats2table writes 0.0 for a region that the subject lacks.
    return np.where(values == 0, np.nan, values)
