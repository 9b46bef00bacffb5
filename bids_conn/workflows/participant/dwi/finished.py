"""Store a matrix that QSIRecon has finished."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from bids_conn.io.bids.names import to_label
from bids_conn.io.dwi import qsirecon
from bids_conn.io.store.matrices import write_matrix


def import_matrix(
    output_dir: Path,
    path: Path,
    run: dict[str, str],
    workflow: str,
    key: str,
    measure: str,
    atlas: str,
    regions: Mapping[str, int] | None,
) -> list[Path]:
    """Store the ``measure`` of QSIRecon's atlas ``key``, on these ``regions`` if given."""
    found, matrix = qsirecon.read_measure(path, key, measure)
    if regions is not None:
        rows = qsirecon.match_regions(path, found, regions)
        matrix = matrix[np.ix_(rows, rows)]
    counts = "count" in measure
    return write_matrix(
        output_dir,
        "dwi",
        {**run, "atlas": atlas, "stat": "streamlines" if counts else to_label(measure)},
        list(regions or found),
        matrix,
        connectome="dwi",
        kind="counts" if counts else "weights",
        sources=[path],
        metadata={
            "Method": f"QSIRecon {workflow}, {measure}",
            "Assignment": qsirecon.assignment_of(measure),
        },
    )
