"""Store a functional run, wherever its regional series came from."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from bids_conn.io.bids.names import bids_path
from bids_conn.io.files import checksum, read_json, write_json
from bids_conn.io.store.matrices import write_matrix
from bids_conn.io.tables.tsv import format_numbers, write_table
from bids_conn.reports.participant.glance import keep_glance
from bids_conn.runtime.folders import write_bytes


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
        path = bids_path(
            output_dir, "func", {**entities, "stat": "coverage", "desc": ""}, "bold.tsv"
        )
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
    for path in companions.values():
        # The shared file's sidecar must not differ between strategies.
        shared = path == companions.get("Coverage")
        write_json(
            path.with_suffix(".json"),
            {"Sources": uris[:1]} if shared else {**metadata, "Sources": uris},
        )
        written += [path, path.with_suffix(".json")]
    return written + keep_glance(output_dir, written[0], names, matrix)


def mean_displacement(displacement: np.ndarray) -> dict[str, float]:
    """Return the sidecar's entry for the mean framewise displacement, if any is known."""
    known = displacement[np.isfinite(displacement)]
    return {"MeanFramewiseDisplacement": float(known.mean())} if len(known) else {}
