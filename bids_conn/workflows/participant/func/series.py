"""Store a functional run: from any regional series, or as XCP-D or giga_connectome left it."""

import logging
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from bids_conn.connectomes.functional import correlate
from bids_conn.errors import DataError, MissingInputError, NothingSelectedError, suggest
from bids_conn.io.atlases.loading import atlas_label
from bids_conn.io.bids.names import bids_path, format_entities
from bids_conn.io.files import checksum, read_json, size_of, write_json
from bids_conn.io.func.postprocessed import (
    PostprocessedRun,
    atlas_spellings,
    find_postprocessed,
    name_giga_series,
    read_column,
    read_coverage,
    read_their_nodes,
    without_hash,
)
from bids_conn.io.imports.importers import read_named_matrix, read_named_series
from bids_conn.io.imports.source import Source
from bids_conn.io.store.matrices import write_matrix
from bids_conn.io.store.node_tables import atlas_description, write_nodes
from bids_conn.io.tables.tsv import format_numbers, write_table
from bids_conn.reports.participant.summary import keep_glance
from bids_conn.runtime.folders import write_bytes
from bids_conn.settings import Inputs
from bids_conn.workflows.participant.runner.jobs import JOB_MEGABYTES, Algorithm, Job, Plan

logger = logging.getLogger(__name__)


#: With a motion filter, XCP-D censors on the first: the other still holds the breathing.
_DISPLACEMENT = ("framewise_displacement_filtered", "framewise_displacement")


def store_functional(
    output_dir: Path,
    entities: Mapping[str, str],
    names: Sequence[str],
    matrix: np.ndarray,
    *,
    series: np.ndarray | None,
    coverage: Mapping[str, np.ndarray] | None = None,
    sources: Sequence[Path],
    metadata: Mapping[str, Any],
) -> list[Path]:
    """Write the connectome ``func`` with its (retained volumes, nodes) series.

    ``coverage`` holds the columns of that table, each with one share a node.
    """
    companions = {}
    metadata = dict(metadata)
    if series is not None:
        path = bids_path(output_dir, "func", {**entities, "stat": "mean"}, "timeseries.tsv")
        write_bytes(path, format_numbers(names, series, labelled=False))
        companions["Timeseries"] = path
        metadata |= {"RetainedVolumes": len(series), "TimeseriesSHA256": checksum(path)}
    if coverage is not None:
        # Coverage does not depend on the denoising, so the strategies share one file.
        shared = {**entities, "stat": "coverage", "desc": ""}
        path = bids_path(output_dir, "func", shared, "bold.tsv")
        write_table(path, pd.DataFrame({"Node": names, **coverage}).round(6))
        companions["Coverage"] = path
    written = write_matrix(
        output_dir,
        "func",
        {**entities, "stat": "pearsoncorrelation"},
        names,
        matrix,
        connectome="func",
        kind="correlation",
        sources=sources,
        metadata={**metadata, **{key: path.name for key, path in companions.items()}},
    )
    uris = read_json(written[1])["Sources"]
    for key, path in companions.items():
        # The shared file's sidecar must not differ between strategies.
        sidecar = {"Sources": uris[:1]} if key == "Coverage" else {**metadata, "Sources": uris}
        write_json(path.with_suffix(".json"), sidecar)
        written += [path, path.with_suffix(".json")]
    return written + keep_glance(output_dir, written[0], names, matrix)


def mean_displacement(displacement: np.ndarray) -> dict[str, float]:
    """Return the sidecar's entry for the mean framewise displacement, if any is known."""
    known = displacement[np.isfinite(displacement)]
    return {"MeanFramewiseDisplacement": float(known.mean())} if len(known) else {}


def plan(settings: Inputs) -> Plan:
    """Plan a job for each matrix on the atlases asked for, or on all that there are."""
    try:
        found = find_postprocessed(settings)
    except NothingSelectedError as error:
        return Plan(obstacle=error)
    wanted = {atlas_label(name).casefold() for name in settings.atlas}
    chosen = [item for item in found if not wanted or wanted & _atlas_labels(item)]
    if found and not chosen:
        offered = sorted({item.entities["atlas"] for item in found})
        message = f"No matrix of XCP-D or giga_connectome is on the atlas {settings.atlas[0]}."
        return Plan(
            obstacle=NothingSelectedError(f"{message} {suggest(settings.atlas[0], offered)}")
        )
    examples = {item.entities["atlas"]: item for item in reversed(chosen)}
    return Plan(
        jobs=[_job(item) for item in chosen],
        preparations=[partial(_write_nodes, item) for item in examples.values()],
    )


def _atlas_labels(found: PostprocessedRun) -> set[str]:
    others = atlas_spellings(found.files[0]) if found.is_xcpd else ()
    return {atlas_label(name).casefold() for name in (found.entities["atlas"], *others)}


def _write_nodes(found: PostprocessedRun, output_dir: Path) -> None:
    label = found.entities["atlas"]
    description = atlas_description(output_dir, label)
    try:
        # The table of an atlas that was applied here is kept.
        if description.exists() and read_json(description).get("Images"):
            return
        if (nodes := read_their_nodes(found)) is not None:
            write_nodes(output_dir, label, nodes)
    except (DataError, MissingInputError) as error:
        logger.warning("The nodes of %s get no coordinates or networks. %s", label, error)


def store_postprocessed(output_dir: Path, found: PostprocessedRun) -> list[Path]:
    """Store another program's run as the connectome ``func``."""
    metadata: dict[str, Any] = {"Denoise": found.entities["desc"]}
    if "hash" in found.entities:
        metadata["Hash"] = found.entities["hash"]
    read = _read_xcpd if found.is_xcpd else _read_giga
    names, matrix, series = read(found, metadata)
    names = [without_hash(name) for name in names]
    coverage = read_coverage(found.coverage, names) if found.coverage else np.empty(0)
    return store_functional(
        output_dir,
        found.entities,
        names,
        matrix,
        series=series,
        coverage={"coverage": coverage} if len(coverage) == len(names) else None,
        sources=found.files,
        metadata=metadata,
    )


POSTPROCESSED = Algorithm("adopt", store_postprocessed, 1, ("numpy", "nibabel"))


def _read_xcpd(
    found: PostprocessedRun, metadata: dict[str, Any]
) -> tuple[list[str], np.ndarray, np.ndarray | None]:
    if found.motion:
        metadata |= mean_displacement(read_column(found.motion, *_DISPLACEMENT))
    keep = read_column(found.outliers, *_DISPLACEMENT) == 0 if found.outliers else np.empty(0, bool)
    if keep.any():
        metadata["RetainedVolumes"] = int(keep.sum())
    names, series = read_named_series(Source(found.series))[:2] if found.series else ([], None)
    # In some of XCP-D's modes the series hold interpolated volumes, which count for nothing.
    if series is not None and len(keep) == len(series):
        series = series[keep]
    if found.matrix:
        matrix_names, matrix, *_ = read_named_matrix(Source(found.matrix), "correlation")
        if found.series and matrix_names != names:
            raise DataError(f"{found.series} has other nodes than its matrix. Run XCP-D again.")
        return matrix_names, matrix, series
    assert series is not None
    if len(keep) and len(series) != keep.sum():
        raise DataError(
            f"{found.series} has {len(series)} volumes and {found.outliers} lists {len(keep)}, so "
            "the censored ones cannot be told. Run XCP-D again."
        )
    series, matrix = correlate(series)
    return names, matrix, series


def _read_giga(
    found: PostprocessedRun, metadata: dict[str, Any]
) -> tuple[list[str], np.ndarray, np.ndarray | None]:
    """Its matrices are shrunk by an amount that differs between runs, so use its series."""
    if not found.series:
        raise DataError(
            f"The series beside {found.matrix} are missing, and its matrix is a shrunk estimate, "
            "not Pearson's r. Restore the series, or import the matrices with --matrices."
        )
    stated = read_json(found.sidecar).get("MeanFramewiseDisplacement") if found.sidecar else None
    if isinstance(stated, int | float):
        metadata |= mean_displacement(np.array([stated]))
    names, series = name_giga_series(found, *read_named_series(Source(found.series))[:2])
    series, matrix = correlate(series)
    return names, matrix, series


def _job(found: PostprocessedRun) -> Job:
    megabytes = sum(map(size_of, found.files)) / 1e6
    return Job(
        name=format_entities(found.entities),
        algorithm=POSTPROCESSED,
        arguments={"found": found},
        inputs=found.files,
        memory=JOB_MEGABYTES + round(15 * megabytes),
        seconds=0.03 + 0.1 * megabytes,
    )
