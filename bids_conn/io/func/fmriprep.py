"""fMRIPrep's outputs, from version 1.2 on: a run's images, and its confounds."""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from bids_conn.connectomes.denoising import EXPANSIONS, Strategy, drop_short_stretches, expand
from bids_conn.errors import DataError, MissingInputError
from bids_conn.io.bids.names import (
    Entities,
    find_beside,
    format_entities,
    parse_entities,
    unpadded,
    without,
)
from bids_conn.io.files import read_json
from bids_conn.io.images import load_image
from bids_conn.io.tables.cells import parse_number
from bids_conn.io.tables.sheets import read_rows, require_width, split_at_header

_KNOWN_COLUMNS = {"trans_x", "framewise_displacement", "global_signal", "white_matter"}
# XCP-D's denoised and interpolated series are named like fMRIPrep's but for their ``desc``.
BOLD_NAME = re.compile(
    r"_desc-preproc_bold\.nii(\.gz)?$|_(?!desc-(denoised|interpolated))[^_/]+_bold\.dtseries\.nii$"
)
_GRID_KEYS = ("space", "cohort", "res", "den", "desc")
_SECONDS_PER_UNIT = {"sec": 1.0, "msec": 1e-3, "usec": 1e-6}
# No BOLD sequence is slower; a larger number is in milliseconds.
_LONGEST_REPETITION_TIME = 30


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

    def __init__(self, path: Path, respell: Callable[[str], str] = str) -> None:
        self.path = path
        # With no known column, the first row will do.
        header, self.rows = split_at_header(
            read_rows(path), lambda row: 1 + len(_KNOWN_COLUMNS & set(map(str.lower, row)))
        )
        self.header = [respell(cell.lower()) for cell in header]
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
    described, components = read_json(sidecar), table.family("a_comp_cor")
    names = [name for name in components if described.get(name, {}).get("Mask") == "combined"]
    if not names:
        raise DataError(
            f"{table.path} has no anatomical CompCor component of the combined mask. "
            "Choose another --denoise strategy."
        )
    return names


@dataclass(frozen=True)
class BoldRun:
    """One preprocessed series with its companions. A CIFTI series has no mask."""

    image: Path
    mask: Path | None
    grey_matter: Path | None
    confounds: Path | None
    sidecars: tuple[Path, ...]


def is_cifti(image: Path) -> bool:
    """Tell whether a series lies on grayordinates."""
    return image.name.endswith(".dtseries.nii")


def group_runs(images: Sequence[Path]) -> list[list[Path]]:
    """Group the images of each acquisition: its spaces, resolutions and echoes.

    In a group, combined echoes come before single ones, and ``res-2`` before other resolutions.
    Phase images are not BOLD signal, and are left out.
    """
    groups = defaultdict(list)
    for image in images:
        entities = parse_entities(image.name)
        if entities.get("part", "mag") == "mag":
            run = without(entities, *_GRID_KEYS, "echo", "part")
            groups[image.parent, format_entities(unpadded(run))].append(image)
    return [sorted(group, key=_preference) for group in groups.values()]


def source_entities(image: Path) -> dict[str, str]:
    """Return the entities that an image's outputs carry."""
    return without(parse_entities(image.name), "res", "den", "desc")


def find_companions(image: Path, sidecars: tuple[Path, ...], *, needs_confounds: bool) -> BoldRun:
    """Find an image's companions, or raise with the name of the one that is missing."""
    entities = parse_entities(image.name)
    run = without(entities, *_GRID_KEYS)
    confounds = _companion(image, run, "confounds", ("timeseries.tsv", "regressors.tsv"))
    if confounds is None and needs_confounds:
        stem = f"{format_entities(run)}_desc-confounds"
        raise MissingInputError(
            f"{image.with_name(stem)}_timeseries.tsv is missing (as is {stem}_regressors.tsv, its "
            "name before fMRIPrep 20.2). Restore it, or use --denoise none if the image is already "
            "denoised."
        )
    if is_cifti(image):
        return BoldRun(image, None, None, confounds, sidecars)
    grid = without(entities, "desc")
    if (mask := _companion(image, grid, "brain", ("mask.nii.gz", "mask.nii"))) is None:
        raise MissingInputError(
            f"{image.with_name(format_entities(grid))}_desc-brain_mask.nii.gz, the run's brain "
            "mask, is missing. Restore it."
        )
    return BoldRun(image, mask, _grey_matter(image, entities), confounds, sidecars)


def repetition_time(run: BoldRun) -> float:
    """Return the time between volumes in seconds, from the sidecars or else the header."""
    metadata = {key: value for path in run.sidecars for key, value in read_json(path).items()}
    seconds = metadata.get("RepetitionTime")
    if seconds is None and "VolumeTiming" in metadata:
        raise DataError(
            f"{run.image} was sampled unevenly (VolumeTiming), so it cannot be filtered. "
            "Denoise it elsewhere, and use --denoise none."
        )
    if seconds is None:
        header = load_image(run.image).header
        if is_cifti(run.image):
            seconds = float(header.get_axis(0).step)
        elif (unit := header.get_xyzt_units()[1]) in _SECONDS_PER_UNIT:
            seconds = float(header.get_zooms()[3]) * _SECONDS_PER_UNIT[unit]
    if not isinstance(seconds, int | float) or not 0 < seconds <= _LONGEST_REPETITION_TIME:
        raise DataError(
            f"{run.image} has no usable repetition time (found: {seconds!r}). Give "
            f"RepetitionTime, as a number of seconds, in {run.image.name.split('.')[0]}.json."
        )
    return float(seconds)


def _preference(image: Path) -> tuple[str, bool, str]:
    entities = parse_entities(image.name)
    return entities.get("echo", ""), entities.get("res") not in ("2", "02"), image.name


def _companion(image: Path, entities: Entities, desc: str, endings: Sequence[str]) -> Path | None:
    """Look for the image's own file first, then for one that echoes and parts share."""
    found = (
        find_beside(image, {**without(entities, *shared), "desc": desc}, ending)
        for shared in ((), ("echo",), ("part",), ("echo", "part"))
        for ending in endings
    )
    return next(filter(None, found), None)


def _grey_matter(image: Path, entities: Entities) -> Path | None:
    """Return the map in the image's space: the session's own, or else the participant's."""
    if "space" not in entities:
        return None
    # A map in the anatomical space states none.
    wanted = (None if entities["space"] == "T1w" else entities["space"], entities.get("cohort"))
    session = image.parents[1]
    participant = session.parent if session.name.startswith("ses-") else session
    for folder, pattern in ((session, "anat"), (participant, "anat"), (participant, "ses-*/anat")):
        maps = [
            path
            for path in sorted(folder.glob(f"{pattern}/sub-*_label-GM_*probseg.nii*"))
            if tuple(map(parse_entities(path.name).get, ("space", "cohort"))) == wanted
        ]
        if maps:
            return min(maps, key=lambda m: parse_entities(m.name).get("res") != entities.get("res"))
    return None
