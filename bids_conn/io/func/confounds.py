"""Choose regressors and volumes from fMRIPrep's confounds table."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from bids_conn.connectomes.denoising import EXPANSIONS, Strategy, drop_short_stretches, expand
from bids_conn.errors import DataError, MissingInputError
from bids_conn.io.files import read_json
from bids_conn.io.tables.cells import parse_number
from bids_conn.io.tables.sheets import read_rows, require_width, split_at_header

_KNOWN_COLUMNS = {"trans_x", "framewise_displacement", "global_signal", "white_matter"}


@dataclass(frozen=True)
class Nuisance:
    """What one run's table gives one strategy."""

    #: (volumes, regressors).
    regressors: np.ndarray
    #: (volumes,) false for censored and non-steady-state volumes.
    keep: np.ndarray
    #: (volumes,) framewise displacement in millimetres; NaN where unknown or not steady.
    displacement: np.ndarray


class ColumnTable:
    """A table with a header, whose columns are read as numbers on demand."""

    def __init__(self, path: Path) -> None:
        self.path = path
        # With no known column, the first row will do.
        header, self.rows = split_at_header(
            read_rows(path), lambda row: 1 + len(_KNOWN_COLUMNS & set(map(str.lower, row)))
        )
        self.header = [cell.lower() for cell in header]
        require_width(path, self.rows, len(header))

    def numbers(self, name: str) -> np.ndarray:
        """Return a column, with NaN for missing values."""
        if name not in self.header:
            raise DataError(
                f"{self.path} has no column '{name}'. Choose a --denoise strategy that does "
                "without it, or run fMRIPrep (1.2 or later) again."
            )
        column = self.header.index(name)
        try:
            return np.array([parse_number(row[column]) for row in self.rows])
        except ValueError as error:
            raise DataError(f"In column '{name}' of {self.path}, {error}. Mend it.") from error

    def complete(self, names: list[str]) -> np.ndarray:
        """Return (rows, names) values; a missing first row takes the second's value."""
        values = np.empty((len(self.rows), len(names)))
        for position, name in enumerate(names):
            column = self.numbers(name)
            if np.isnan(column[0]):
                column[0] = column[1]
            if not np.isfinite(column).all():
                raise DataError(
                    f"Column '{name}' of {self.path} has missing values after its first row. "
                    "Choose a --denoise strategy that does without it, or run fMRIPrep again."
                )
            values[:, position] = column
        return values

    def family(self, prefix: str) -> list[str]:
        """Return the columns that are ``prefix`` and a number, in numerical order."""
        matches = (re.fullmatch(rf"{prefix}_?(\d+)", name) for name in self.header)
        return [match[0] for match in sorted(filter(None, matches), key=lambda m: int(m[1]))]


def read_confounds(path: Path | None, strategy: Strategy, volumes: int) -> Nuisance:
    """Read the table of a run of ``volumes`` volumes. Without a table, nothing is removed."""
    if path is None:
        return Nuisance(np.empty((volumes, 0)), np.ones(volumes, bool), np.full(volumes, np.nan))
    table = ColumnTable(path)
    if len(table.rows) != volumes:
        raise DataError(
            f"{path} has {len(table.rows)} rows, but its image has {volumes} volumes. If volumes "
            "were removed from the image, remove the same rows; otherwise run fMRIPrep again."
        )
    names = [*strategy.plain, *(table.family("cosine") if strategy.cosines else ())]
    if strategy.components:
        names += _combined_components(table)[: strategy.components]
    regressors = np.hstack([table.complete(names), _expanded(table, strategy.expanded)])

    steady = ~table.complete(table.family("non_steady_state_outlier")).any(axis=1)
    displacement = np.full(volumes, np.nan)
    if "framewise_displacement" in table.header or strategy.fd_threshold:
        displacement = table.numbers("framewise_displacement")
    moved = np.zeros(volumes, dtype=bool)
    if strategy.fd_threshold:
        moved |= displacement > strategy.fd_threshold
    if strategy.dvars_threshold:
        moved |= table.numbers("std_dvars") > strategy.dvars_threshold
    keep = drop_short_stretches(steady & ~moved, strategy.shortest_stretch)
    return Nuisance(regressors, keep, np.where(steady, displacement, np.nan))


def _expanded(table: ColumnTable, bases: tuple[str, ...]) -> np.ndarray:
    """fMRIPrep writes the differences and squares only from version 1.4 on."""
    names = [base + ending for ending in EXPANSIONS for base in bases]
    if set(names) <= set(table.header):
        return table.complete(names)
    return expand(table.complete(list(bases)))


def _combined_components(table: ColumnTable) -> list[str]:
    """Before fMRIPrep 21 only the sidecar tells these from those of white matter or CSF."""
    sidecar = table.path.with_suffix(".json")
    if not os.path.lexists(sidecar):
        raise MissingInputError(
            f"{sidecar} is missing, and only it tells which mask a CompCor component comes "
            "from. Restore it, or choose another --denoise strategy."
        )
    described = read_json(sidecar)
    names = [
        n for n in table.family("a_comp_cor") if described.get(n, {}).get("Mask") == "combined"
    ]
    if not names:
        raise DataError(
            f"{table.path} has no anatomical CompCor component of the combined mask. "
            "Choose another --denoise strategy."
        )
    return names
