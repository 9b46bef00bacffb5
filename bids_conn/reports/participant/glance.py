"""What a page shows of one matrix.

Reading a large matrix back would take as long as making it, so its job keeps this beside it.
"""

import base64
from collections.abc import Sequence
from contextlib import suppress
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np

from bids_conn.errors import BidsConnError
from bids_conn.io.files import read_json, write_json
from bids_conn.io.store.matrices import StoredMatrix, read_matrix, stored_at
from bids_conn.reports.participant.figures import matrix_picture
from bids_conn.reports.participant.summary import describe_matrix

_FEWEST_NODES_KEPT = 300


def glance_at(output_dir: Path, stored: StoredMatrix) -> dict[str, Any]:
    """Return what was kept of this very matrix, or else read it."""
    with suppress(BidsConnError, KeyError):
        kept = read_json(_path(output_dir, stored))
        if kept["SHA256"] == stored.sidecar["SHA256"]:
            return kept
    return _glance(stored, *read_matrix(stored))


def keep_glance(
    output_dir: Path, path: Path, names: Sequence[str], matrix: np.ndarray
) -> list[Path]:
    """Keep it for a large matrix that was just written to ``path``, and return any file."""
    if len(names) < _FEWEST_NODES_KEPT:
        return []
    stored = stored_at(path)
    kept = {"SHA256": stored.sidecar["SHA256"], **_glance(stored, names, matrix)}
    write_json(_path(output_dir, stored), kept)
    return [_path(output_dir, stored)]


def _glance(stored: StoredMatrix, names: Sequence[str], matrix: np.ndarray) -> dict[str, Any]:
    picture, scale = matrix_picture(matrix, stored.kind)
    edges = matrix[~np.tri(len(names), dtype=bool)]
    edges = edges[np.isfinite(edges)]
    absent = (np.isnan(matrix) | np.eye(len(names), dtype=bool)).all(axis=1)
    return {
        "names": list(names),
        "missing": [stored.explain_missing(name) for name in compress(names, absent)],
        "median": float(np.median(edges)) if len(edges) else None,
        "zeros": float(np.mean(edges == 0)) if len(edges) else 0.0,
        "summary": describe_matrix(stored, names, matrix, int(absent.sum())),
        "scale": scale,
        "picture": base64.b64encode(picture).decode(),
    }


def _path(output_dir: Path, stored: StoredMatrix) -> Path:
    return output_dir / "logs" / "glances" / stored.path.with_suffix(".json").name
