"""XCP-D's and giga_connectome's outputs: their files, and the nodes of their atlases."""

import re
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from bids_conn.errors import DataError, listed
from bids_conn.io.atlases import known_atlases
from bids_conn.io.atlases.atlas import locate, read_labels
from bids_conn.io.atlases.grayordinates import DLABEL
from bids_conn.io.atlases.loading import IMAGE_ENDING, read_atlas
from bids_conn.io.atlases.nodes import describe_nodes, read_label_table
from bids_conn.io.bids.discovery import select_files
from bids_conn.io.bids.names import (
    atlas_of,
    find_beside,
    format_entities,
    parse_entities,
    space_of,
    with_only,
    without,
)
from bids_conn.io.func.fmriprep import ColumnTable
from bids_conn.io.matching import match_rows
from bids_conn.settings import Inputs

# XCP-D's shortened copies have desc-<number>volumes, and so do not match. In some of its modes
# it writes series and no matrix.
RESULT_NAME = re.compile(
    r"_(stat-pearsoncorrelation_relmat|measure-pearsoncorrelation_conmat|stat-mean_timeseries"
    r"|meas-PearsonCorrelation_desc-[^_/]+_relmat)\.tsv$"
)
_RUN_KEYS = ("sub", "ses", "task", "acq", "ce", "rec", "dir", "run", "echo", "part")
_GIGA_STRATEGY = re.compile(r"(.*?)(?:denoise)?((?:simple|scrubbing|acompcor|icaaroma).*)", re.I)
_GIGA_SCHAEFER = re.compile(r"Schaefer2018(1?7Networks)?(\d+00Parcels)(1?7Networks)?")
#: Where XCP-D's versions copy their atlases to.
_XCPD_FILES = ("*_dseg.*", "atlases/**/*_dseg.*", "sourcedata/atlases/**/*_dseg.*")


@dataclass(frozen=True)
class PostprocessedRun:
    """One run that another program has parcellated. It has a matrix, series, or both."""

    matrix: Path | None
    #: For our outputs: those of the run, with ``space``, ``atlas`` and ``desc``.
    entities: dict[str, str]
    is_xcpd: bool
    series: Path | None
    coverage: Path | None = None
    motion: Path | None = None
    outliers: Path | None = None
    sidecar: Path | None = None
    #: giga_connectome's atlas, as it was laid over this participant.
    labels: Path | None = None

    @property
    def files(self) -> tuple[Path, ...]:
        """Every file that is read, the matrix or else the series first."""
        beside = (self.coverage, self.motion, self.outliers, self.sidecar, self.labels)
        return tuple(filter(None, (self.matrix, self.series, *beside)))


def find_postprocessed(settings: Inputs) -> list[PostprocessedRun]:
    """Return the selected runs, so that no volume is in two of them."""
    paths = select_files(RESULT_NAME, settings)
    runs = [_run(path) for path in paths if not _is_series(path)]
    paired = {found.series for found in runs}
    runs += [_run(path) for path in paths if _is_series(path) and path not in paired]
    groups = defaultdict(list)
    for found in sorted(runs, key=lambda found: found.files[0]):
        shared = without(found.entities, "run", "dir")
        groups[found.files[0].parent, format_entities(shared)].append(found)
    return [found for group in groups.values() for found in _without_overlap(group)]


def _without_overlap(group: list[PostprocessedRun]) -> list[PostprocessedRun]:
    """XCP-D may add the concatenated runs, named without ``run`` and ``dir``."""
    covered = [found.entities.items() for found in group if found.matrix]
    kept = [f for f in group if f.matrix or not any(run <= f.entities.items() for run in covered)]
    return [f for f in kept if not any(f.entities.items() < g.entities.items() for g in kept)]


def read_column(path: Path, *names: str) -> np.ndarray:
    """Return the first of these columns that a table has, or else nothing."""
    table = ColumnTable(path, without_hash)
    return next((table.numbers(name) for name in names if name in table.header), np.empty(0))


def read_coverage(path: Path, names: list[str]) -> np.ndarray:
    """Return the covered share of each of these nodes, or else nothing."""
    table = ColumnTable(path, without_hash)
    shares = table.numbers("coverage") if "coverage" in table.header else np.empty(0)
    if not len(shares) or table.header[0] == "coverage":
        return shares
    rows = match_rows([without_hash(row[0]) for row in table.rows], names, path)
    if lacking := [name for name in names if name not in rows]:
        raise DataError(f"{path} has no row for the nodes {listed(lacking, 4)}. Run XCP-D again.")
    return shares[[rows[name] for name in names]]


def atlas_spellings(path: Path) -> set[str]:
    """Return what ``--atlas`` may call a result's atlas: by its name alone, or with its scale."""
    stated = parse_entities(path.name)
    return {atlas_of(stated), stated.get("atlas") or stated.get("seg", "")}


def without_hash(name: str) -> str:
    """Drop the hash of its settings, which XCP-D can add to every column and node."""
    return re.sub(r"_hash-[0-9a-zA-Z+]+$", "", name)


def _is_series(path: Path) -> bool:
    return path.name.endswith("_timeseries.tsv")


def _run(path: Path) -> PostprocessedRun:
    return _giga_run(path) if "meas" in parse_entities(path.name) else _xcpd_run(path)


def _xcpd_run(path: Path) -> PostprocessedRun:
    stated = parse_entities(path.name)
    run = with_only(stated, *_RUN_KEYS, "hash")
    parcels = without(stated, "stat", "measure")
    own = {"atlas": _label(atlas_of(stated) or "unknown"), "desc": "xcpd"}

    def beside(entities: dict[str, str], ending: str, **more: str) -> Path | None:
        return find_beside(path, entities | more, f"{ending}.tsv")

    return PostprocessedRun(
        matrix=None if _is_series(path) else path,
        entities=run | with_only(stated, "space", "cohort") | own,
        is_xcpd=True,
        series=beside(parcels, "timeseries", stat="mean") or beside(parcels, "timeseries"),
        coverage=beside(parcels, "bold", stat="coverage") or beside(parcels, "coverage"),
        motion=beside(run, "motion", desc="filtered") or beside(run, "motion"),
        outliers=beside(run, "outliers"),
    )


def _giga_run(matrix: Path) -> PostprocessedRun:
    stated = parse_entities(matrix.name)
    run = with_only(stated, *_RUN_KEYS)
    parcels = without(stated, "meas")
    # Version 0.5 puts the atlas's variant before the strategy, in ``desc``.
    split = _GIGA_STRATEGY.fullmatch(stated["desc"])
    variant, strategy = split.groups() if split else ("", stated["desc"].removeprefix("denoise"))
    own = {
        "atlas": _label((stated.get("atlas") or stated.get("seg", "unknown")) + variant),
        "desc": _label(f"giga{strategy[:1].upper()}{strategy[1:]}"),
    }
    return PostprocessedRun(
        matrix=matrix,
        entities=run | with_only(stated, "space", "cohort") | own,
        is_xcpd=False,
        series=find_beside(matrix, parcels, "timeseries.tsv"),
        sidecar=find_beside(matrix, parcels, "timeseries.json")
        or find_beside(matrix, run | with_only(stated, "desc"), "timeseries.json"),
        labels=_giga_labels(matrix, stated),
    )


def dataset_of(path: Path) -> Path:
    """Return the folder that holds the participant's folder of a file."""
    return path.parents[3 if path.parents[1].name.startswith("ses-") else 2]


def _giga_labels(matrix: Path, stated: dict[str, str]) -> Path | None:
    folder = dataset_of(matrix) / "atlases" / f"sub-{stated['sub']}"
    images = sorted(folder.glob("**/*_dseg.nii.gz")) if "seg" in stated else []
    return next((i for i in images if parse_entities(i.name).get("seg") == stated["seg"]), None)


def _label(text: str) -> str:
    """A BIDS label may hold a plus, but not the dot of ``Scrubbing.2``."""
    return re.sub(r"[^0-9a-zA-Z+]", "", text)


def read_their_nodes(found: PostprocessedRun) -> pd.DataFrame | None:
    """Return ``name x y z hemisphere network`` as far as the dataset tells, or None."""
    return _xcpd_nodes(found) if found.is_xcpd else _giga_nodes(found)


def name_giga_series(
    found: PostprocessedRun, numbers: list[str], series: np.ndarray
) -> tuple[list[str], np.ndarray]:
    """Name the columns of giga_connectome's series, whose header only counts them.

    It leaves out a region that has no voxel in a participant's mask, so later columns move up.
    """
    names = _schaefer_names(found)
    if len(names) == len(numbers):
        return names, series
    if not names and not found.labels:
        return numbers, series
    present = np.setdiff1d(read_labels(found.labels)[0], [0]) if found.labels else np.empty(0, int)
    if len(present) != len(numbers):
        raise DataError(
            f"{found.series} has {len(numbers)} columns, and its atlas "
            f"{len(present) or len(names)} regions, so which is which cannot be told. Restore this "
            "participant's atlas in giga_connectome's atlases/ folder, or run it again."
        )
    if present.max() > len(names):
        return [*map(str, present)], series
    whole = np.full((len(series), len(names)), np.nan)
    whole[:, present - 1] = series
    return names, whole


def _schaefer_names(found: PostprocessedRun) -> list[str]:
    """giga_connectome takes Schaefer's atlases from TemplateFlow."""
    if not (match := _GIGA_SCHAEFER.match(found.entities["atlas"])):
        return []
    version = known_atlases.schaefer_version(f"Schaefer{match[2]}{match[1] or match[3] or ''}")
    return known_atlases.volume_names(version) if version else []


def _giga_nodes(found: PostprocessedRun) -> pd.DataFrame | None:
    names = _schaefer_names(found)
    if found.labels is None:
        return describe_nodes(names) if names else None
    labels, affine = read_labels(found.labels)
    present = np.setdiff1d(labels, [0])
    nodes = describe_nodes(names or [*map(str, present)])
    return locate(nodes if names else nodes.assign(index=present), labels, affine)


def _xcpd_nodes(found: PostprocessedRun) -> pd.DataFrame | None:
    root, atlas = dataset_of(found.files[0]), found.entities["atlas"]
    copies = sorted(path for pattern in _XCPD_FILES for path in root.glob(pattern))
    files = [path for path in copies if atlas_of(parse_entities(path.name)) == atlas]
    table = next((path for path in files if path.suffix == ".tsv"), None)
    for path in files:
        is_in_mni = IMAGE_ENDING.search(path.name) and "MNI" in space_of(parse_entities(path.name))
        if path.name.endswith(DLABEL) or (table and is_in_mni):
            return read_atlas(path, atlas, table).nodes
    return read_label_table(table) if table else None
