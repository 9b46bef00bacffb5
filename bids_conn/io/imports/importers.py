"""Read the series and matrices that other programs wrote, with what their sidecars say."""

import math
import os
import re
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from bids_conn.connectomes import matrices
from bids_conn.errors import DataError, MissingInputError, listed
from bids_conn.io.files import first_present, read_json
from bids_conn.io.imports import formats
from bids_conn.io.imports.edge_lists import EdgeList
from bids_conn.io.imports.node_rows import Naming, NodeOrder, place_nodes
from bids_conn.io.imports.source import Source
from bids_conn.io.phenotypes.known_columns import Role, known_column
from bids_conn.io.tables.cells import is_missing, is_number, parse_number
from bids_conn.io.tables.sheets import read_rows
from bids_conn.phrases import counted
from bids_conn.runtime.limits import check_node_count

_FSL_MATRIX = "fdt_network_matrix"
#: Above this share of edges with a value, a row of zeros is a region without data. Weights may be
#: sparse by nature, and a count of zero is always a measurement.
_DENSE = {"correlation": 0.5, "weights": 0.95}
#: A diagonal of ones may be off by this, where a program divides by n and not by n - 1.
_ROUNDING = 0.02
#: Other names of a scan's length may be in seconds.
_IN_VOLUMES = re.compile(r"(?i)vol|frame|scans|points")
_AFTER_CENSORING = re.compile(r"(?i)retained|usable|remaining|used|valid")


class NamedValues(NamedTuple):
    """One scan's series or matrix, by node."""

    names: list[str]
    values: np.ndarray
    order: NodeOrder
    #: What was done to the file's numbers.
    steps: list[str]


def read_named_series(source: Source, naming: Naming | None = None) -> NamedValues:
    """Return (volumes, nodes) series, less wholly missing volumes."""
    table, path = formats.read_series(source, naming), str(source)
    series = table.values
    if naming and series.shape[1] != naming.count == len(series) and table.time_axis != "rows":
        raise DataError(
            f"{path} has {naming.count} rows, one for each node, and {series.shape[1]} columns, "
            "but its numbers or the other files suggest that its rows are volumes. Check its "
            "atlas, and save it with the nodes' names."
        )
    check_node_count(series.shape[1], path)
    if series.shape[1] < 2:
        raise DataError(f"{path} has one column of numbers. It needs one for each node.")
    series = series[~np.isnan(series).all(axis=1)]
    is_empty = np.isnan(series).all(axis=0) | (series == series[:1]).all(axis=0)
    names, rows, order = place_nodes(path, table, is_empty, naming)
    series = np.pad(series, ((0, 0), (0, 1)), constant_values=np.nan)[:, rows]
    gaps = ~np.isfinite(series).all(axis=0) & ~np.isnan(series).all(axis=0)
    if gaps.any():
        raise DataError(
            f"{path} has missing or infinite values in some volumes of the nodes "
            f"{listed(np.array(names)[gaps])}. Remove those volumes, or make the whole column n/a."
        )
    return NamedValues(names, series, order, _steps_of_placing(rows, table.values, order))


def read_named_matrix(
    source: Source,
    kind: str,
    naming: Naming | None = None,
    waytotal: Path | None = None,
    *,
    needs_every_pair: bool = False,
) -> NamedValues:
    """Return the symmetric matrix. ``needs_every_pair`` refuses an edge list that lacks any."""
    table, path = formats.read_square(source, naming), str(source)
    steps = []
    if isinstance(table, EdgeList) and table.unlisted:
        if needs_every_pair:
            raise DataError(
                f"{path} lacks {counted(table.unlisted, 'pair')} of nodes, though other files of "
                "this import list every pair. If it was cut short, copy it again; otherwise list "
                "those pairs, with 0 or n/a."
            )
        steps.append("made unlisted pairs 0")
    matrix, changes, emptied, is_empty, triangular = undirected(
        source, table.values, kind, table.is_fisher_z, waytotal
    )
    steps += changes
    unassigned = (triangular or kind == "counts") and _starts_with_unassigned(matrix)
    names, rows, order = place_nodes(path, table, is_empty, naming, unassigned)
    steps += _steps_of_placing(rows, matrix, order)
    if not np.array_equal(rows, np.arange(len(matrix))):
        # An absent node gets the row that is added last.
        matrix = np.pad(matrix, (0, 1), constant_values=np.nan)[np.ix_(rows, rows)]
    return NamedValues(names, matrix, order, steps + emptied)


class Undirected(NamedTuple):
    """A symmetric matrix, and what it was before."""

    values: np.ndarray
    #: What was done to its values, and then to its regions.
    steps: list[str]
    emptied: list[str]
    #: (nodes,) whether each has no connection.
    is_empty: np.ndarray
    was_triangular: bool


def undirected(
    source: Source | Path,
    matrix: np.ndarray,
    kind: str,
    is_fisher_z: bool = False,
    waytotal: Path | None = None,
) -> Undirected:
    """Check a square matrix's values against its kind, and make it symmetric. It is overwritten."""
    path, file, steps = str(source), source if isinstance(source, Path) else source.path, []
    if kind == "correlation" and (is_fisher_z or _shows_fisher_z(path, matrix)):
        # The group level takes Fisher's z of correlations, and must not do so twice.
        matrix = np.tanh(matrix)
        np.fill_diagonal(matrix, 1)
        steps.append("turned Fisher's z back into correlations")
    diagonal = matrix.diagonal().copy()
    np.fill_diagonal(matrix, 0)
    _check_values(path, matrix, kind)
    present = np.isfinite(matrix).sum(axis=0) + np.isfinite(matrix).sum(axis=1) > 2
    # Fisher's z is infinite on the diagonal, and some programs leave it empty.
    unstated = np.where(present, float(kind == "correlation"), np.nan)
    np.fill_diagonal(matrix, np.where(np.isfinite(diagonal) & present, diagonal, unstated))

    directed = is_fsl_matrix(file)
    triangular = not directed and matrices.is_triangular(matrix)
    if waytotal:
        matrix = matrices.per_seed(matrix, _read_waytotal(waytotal, len(matrix)))
        steps.append("divided each row by its waytotal")
    if triangular:
        matrix = matrices.mirror(matrix)
        steps.append("mirrored the triangle")
    elif is_fsl_lengths(file):
        matrix = np.where(matrix == 0, matrix.T, matrix)
        steps.append("averaged the directions that have streamlines")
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
    return Undirected(matrix, steps, emptied, ~connected.any(axis=1), triangular)


def _starts_with_unassigned(counts: np.ndarray) -> bool:
    """Tell MRtrix's row of unassigned streamlines, which has far more of them than any region."""
    totals, degrees = np.nansum(counts, axis=1), np.count_nonzero(counts > 0, axis=1)
    return bool(totals[0] > 2 * totals[1:].max() and degrees[0] >= degrees.max())


def _steps_of_placing(rows: np.ndarray, values: np.ndarray, order: NodeOrder) -> list[str]:
    is_by_label = order == NodeOrder.POSITION and not np.array_equal(rows, range(values.shape[1]))
    return ["dropped the rows of unassigned streamlines and unused labels"] * is_by_label


def is_fsl_matrix(path: Path) -> bool:
    """Tell whether a file is named as ``probtrackx2 --network`` names its matrix."""
    return _FSL_MATRIX in path.name


def is_fsl_lengths(path: Path) -> bool:
    """Tell FSL's mean lengths, which are 0 in a direction without streamlines, from its counts."""
    return f"{_FSL_MATRIX}_lengths" in path.name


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


def _shows_fisher_z(path: str, matrix: np.ndarray) -> bool:
    """Tell Fisher's z from correlations by the diagonal, and refuse one that is neither's.

    The z of 1 is infinite, or as large as rounding makes it, or capped at one value for all nodes.
    """
    diagonal = matrix.diagonal()[matrices.is_filled(matrix.diagonal())]
    if (np.abs(diagonal - 1) <= _ROUNDING).all():
        return False
    edges = np.abs(matrix[~np.eye(len(matrix), dtype=bool)])
    is_capped = diagonal.min() > 1 and diagonal.min() >= diagonal.max() - _ROUNDING
    if (is_capped or diagonal.min() > 7) and not (edges > 7).any():
        return True
    if (edges > 1 + 1e-6).any():  # which has a message of its own
        return False
    raise DataError(
        f"{path} has {diagonal[np.abs(diagonal - 1).argmax()]:.3g} on its diagonal, which is "
        "neither that of correlations nor of their Fisher's z. Use the kind 'weights'; if the "
        "edges are correlations after all, set the diagonal to 1."
    )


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


def sidecar_beside(path: Path) -> Path | None:
    """Return the JSON file with the same stem, if there is one."""
    stem = Path(path.name.removesuffix(".gz")).stem
    # CIFTI and GIFTI have two extensions.
    stems = [stem, Path(stem).stem] if path.suffix in (".nii", ".gii") else [stem]
    return first_present(path.with_name(f"{name}.json") for name in stems)


def read_scan_facts(path: Path, *, with_volumes: bool) -> dict[str, float]:
    """Return a sidecar's mean head motion, and its number of volumes, under our own keys."""
    stated = read_json(path)
    known = {key: column for key in stated if (column := known_column(key))}
    ranked = sorted(known, key=lambda key: (not _AFTER_CENSORING.search(key), known[key].rank))
    usable = [key for key in ranked if stated[key] is not None and not is_missing(str(stated[key]))]
    lengths = [key for key in usable if known[key].role == Role.SCAN_LENGTH]
    facts = {}
    if motion := [key for key in usable if known[key].role == Role.MOTION]:
        facts["MeanFramewiseDisplacement"] = _amount(path, stated, motion[0], is_count=False)
    if with_volumes and (volumes := [key for key in lengths if _IN_VOLUMES.search(key)]):
        facts["RetainedVolumes"] = _amount(path, stated, volumes[0], is_count=True)
    return facts


def _amount(path: Path, sidecar: dict[str, Any], key: str, *, is_count: bool) -> float:
    text = str(sidecar[key])
    amount = parse_number(text) if is_number(text) else math.nan
    if not (0 <= amount < math.inf) or (is_count and (amount % 1 or not amount)):
        wanted = "a whole number above 0" if is_count else "a number, 0 or more"
        raise DataError(
            f"{path} gives {key} as {text[:30]!r}, but it must be {wanted}. Mend it, or "
            "write null if it is not known."
        )
    return int(amount) if is_count else amount
