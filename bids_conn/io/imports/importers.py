"""Read regional series and finished matrices that other programs wrote, and name their nodes."""

import os
import re
from pathlib import Path

import numpy as np

from bids_conn.connectomes import matrices
from bids_conn.connectomes.time_axis import rows_are_volumes
from bids_conn.errors import DataError, MissingInputError, listed
from bids_conn.io.imports import formats
from bids_conn.io.imports.node_rows import Naming, name_nodes, rows_by_label
from bids_conn.io.imports.source import Source
from bids_conn.io.tables import numeric
from bids_conn.io.tables.cells import is_number, parse_number
from bids_conn.io.tables.sheets import read_rows
from bids_conn.runtime.limits import check_node_count

_FSL_MATRIX = "fdt_network_matrix"
#: Above this share of edges with a value, a row of zeros is a region without data. Weights may be
#: sparse by nature, and a count of zero is always a measurement.
_DENSE = {"correlation": 0.5, "weights": 0.95}
#: What R, MATLAB and people call the columns of a table when those are not named regions.
_NUMBERED = re.compile(r"(?i)(v|x|var|col(umn)?|t|tp|tr|time(point)?|vol(ume)?|frame)[ _.-]?\d+")


def import_series(source: Source, naming: Naming | None = None) -> tuple[list[str], np.ndarray]:
    """Return the node names and the (volumes, nodes) series, less wholly missing volumes."""
    table, path = formats.read_series(source), str(source)
    series = table.values
    if naming and series.shape[1] != naming.count == len(series) and table.time_axis != "rows":
        raise DataError(
            f"{path} has {naming.count} rows and {series.shape[1]} columns, so its rows seem to "
            "be the nodes. Transpose it: one row a volume."
        )
    check_node_count(series.shape[1], path)
    if series.shape[1] < 2:
        raise DataError(f"{path} has one column of numbers. It needs one for each node.")
    names, order = name_nodes(path, table.columns, series.shape[1], naming)
    series = series[~np.isnan(series).all(axis=1)]
    series = np.pad(series, ((0, 0), (0, 1)), constant_values=np.nan)[:, order]
    gaps = ~np.isfinite(series).all(axis=0) & ~np.isnan(series).all(axis=0)
    if gaps.any():
        raise DataError(
            f"{path} has missing or infinite values in some volumes of the nodes "
            f"{listed(np.array(names)[gaps])}. Remove those volumes, or make the whole column n/a."
        )
    return names, series


def has_time_across(table: numeric.Numbers, naming: Naming | None) -> bool:
    """Tell whether an array, which has no usual way round, has a row for each named node.

    It could also be of another atlas, with as many volumes as this has nodes: the numbers decide.
    """
    count = len(table.columns) if table.columns else naming.count if naming else None
    rows, columns = table.values.shape
    fits = table.time_axis == "either" and rows == count != columns
    return fits and not rows_are_volumes(table.values)


def looks_transposed(table: numeric.Numbers) -> bool:
    """Tell whether the rows of a table of series, whose nodes nothing names, may be the nodes."""
    if table.time_axis == "rows":
        return False
    if table.columns and not all(_NUMBERED.fullmatch(n) or is_number(n) for n in table.columns):
        return False
    rows = set(table.rows or ())
    # AFNI leads every row with the same file name.
    are_names = len(rows) == len(table.values) and not any(
        _NUMBERED.fullmatch(row) or re.fullmatch(r"[\d\W]+", row) for row in rows
    )
    return are_names or not rows_are_volumes(table.values)


def import_matrix(
    source: Source, kind: str, naming: Naming | None = None, waytotal: Path | None = None
) -> tuple[list[str], np.ndarray, list[str]]:
    """Return the node names, the symmetric matrix, and what was done to make it so."""
    table, path = formats.read_square(source, naming), str(source)
    matrix, steps = table.values, []
    if kind == "correlation" and (table.is_fisher_z or _shows_fisher_z(matrix)):
        # The group level takes Fisher's z of correlations, and must not do so twice.
        matrix = np.tanh(matrix)
        steps.append("turned Fisher's z back into correlations")
    diagonal = matrix.diagonal().copy()
    np.fill_diagonal(matrix, 0)
    _check_values(path, matrix, kind)
    present = np.isfinite(matrix).sum(axis=0) + np.isfinite(matrix).sum(axis=1) > 2
    # Fisher's z is infinite on the diagonal, and some programs leave it empty.
    unstated = np.where(present, float(kind == "correlation"), np.nan)
    np.fill_diagonal(matrix, np.where(np.isfinite(diagonal) & present, diagonal, unstated))

    directed = is_fsl_matrix(source.path)
    triangular = not directed and matrices.is_triangular(matrix)
    if waytotal:
        matrix = matrices.per_seed(matrix, _read_waytotal(waytotal, len(matrix)))
        steps.append("divided each row by its waytotal")
    if triangular:
        matrix = matrices.mirror(matrix)
        steps.append("mirrored the triangle")
    elif not matrices.is_symmetric(matrix):
        if not directed and kind != "counts":
            raise DataError(
                f"{path} is neither symmetric nor triangular, and connectomes here have no "
                "direction. Average it with its transpose; --matrix-kind NAME=counts does so "
                "for streamline counts."
            )
        steps.append("averaged the two directions")
    matrix = (matrix + matrix.T) / 2
    connected = matrices.is_filled(matrix) & ~np.eye(len(matrix), dtype=bool)
    matrix, emptied = _without_empty_regions(matrix, connected, kind)

    rows = None
    if naming and naming.names and not table.columns:
        is_empty = ~connected.any(axis=1)
        rows = rows_by_label(is_empty, naming, like_mrtrix=triangular or kind == "counts")
    if naming and rows is not None:
        names = list(naming.names)
        steps.append("dropped the rows of unassigned streamlines and unused labels")
    else:
        names, rows = name_nodes(path, table.columns, len(matrix), naming)
    if not np.array_equal(rows, np.arange(len(matrix))):
        # An absent node gets the row that is added last.
        matrix = np.pad(matrix, (0, 1), constant_values=np.nan)[np.ix_(rows, rows)]
    return names, matrix, steps + emptied


def is_fsl_matrix(path: Path) -> bool:
    """Tell whether a file is named as ``probtrackx2 --network`` names its matrix."""
    return _FSL_MATRIX in path.name


def waytotal_beside(path: Path) -> Path:
    """Return where the ``waytotal`` of an FSL matrix lies; they share any prefix and suffix."""
    name = path.name.replace(_FSL_MATRIX, "waytotal")
    bare = path.with_name(name.split(".")[0])
    return path.with_name(name) if path.with_name(name).exists() else bare


def _read_waytotal(path: Path, count: int) -> np.ndarray:
    if not os.path.lexists(path):
        raise MissingInputError(
            f"{path} does not exist, though the study's other matrices have one, and raw counts "
            "cannot be compared with divided ones. Restore it."
        )
    cells = [cell for row in read_rows(path) for cell in row]
    if len(cells) != count or not all(is_number(c) and parse_number(c) >= 0 for c in cells):
        raise DataError(
            f"{path} must hold one count for each of the matrix's {count} seeds, but has "
            f"{len(cells)} entries or a bad one. Use the file from the same probtrackx2 run."
        )
    return np.array([parse_number(cell) for cell in cells])


def _shows_fisher_z(matrix: np.ndarray) -> bool:
    """The z of a correlation of 1 is infinite or, where a program caps it, above 7."""
    diagonal = matrix.diagonal()[~np.isnan(matrix.diagonal())]
    edges = np.abs(matrix[~np.eye(len(matrix), dtype=bool)])
    return bool(len(diagonal) and (diagonal > 7).all() and not (edges > 7).any())


def _check_values(path: str, edges: np.ndarray, kind: str) -> None:
    known = edges[~np.isnan(edges)]
    if np.isinf(known).any():
        raise DataError(f"{path} has infinite values off the diagonal. Replace them with n/a.")
    if not known.any():
        raise DataError(f"{path} has no connection: every edge is 0 or missing. Make it again.")
    if kind == "correlation" and np.abs(known).max() > 1 + 1e-6:
        raise DataError(
            f"{path} holds values up to {np.abs(known).max():.3g}, which are not correlations. "
            "For Fisher's z, use the kind 'weights'."
        )
    if kind == "counts" and known.min() < 0:
        raise DataError(f"{path} holds negative values, so not counts. Use the kind 'weights'.")


def _without_empty_regions(
    matrix: np.ndarray, connected: np.ndarray, kind: str
) -> tuple[np.ndarray, list[str]]:
    """Make a node missing if it has only zeros where nearly all others have values."""
    filled = connected.any(axis=1)
    density = connected.sum() / max(1, filled.sum() * (filled.sum() - 1))
    empty = ~filled & (np.isfinite(matrix).sum(axis=1) > 1)
    if not empty.any() or density < _DENSE.get(kind, np.inf):
        return matrix, []
    return np.where(empty | empty[:, None], np.nan, matrix), ["made regions of zeros missing"]
