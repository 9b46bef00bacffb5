"""What is kept of a participant's matrices, so that pages and the index need not read them.

Every job of an array writes the index, and could not read all the matrices each time: it reads each
participant's summary. Reading a large matrix back for a page would take as long as making it, so
its job keeps a glance at it.
"""

import base64
import hashlib
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from itertools import compress
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from bids_conn.connectomes import matrices
from bids_conn.errors import BidsConnError
from bids_conn.io.files import read_json, write_json
from bids_conn.io.store.matrices import StoredMatrix, read_matrix, stored_at
from bids_conn.reports.participant.figures import matrix_picture

#: Likeness is measured on at most this many edges, which are the same for everyone.
_SAMPLED_EDGES = 2000
_FEWEST_NODES_KEPT = 300


class Surroundings(NamedTuple):
    """What a page shows that does not come from the participant's own outputs."""

    previous: str | None = None
    next: str | None = None
    #: Their mean framewise displacement in the participants table.
    listed_motion: float | None = None


@dataclass(frozen=True)
class Summary:
    """One participant's."""

    surroundings: Surroundings
    #: How many of their jobs were left out or failed.
    left_out: int
    #: For each matrix, what :func:`describe_matrix` gives.
    matrices: list[dict[str, Any]]

    def save(self, output_dir: Path, participant: str) -> None:
        """Write it."""
        write_json(_path(output_dir, participant), asdict(self))

    @classmethod
    def load(cls, output_dir: Path, participant: str) -> Self | None:
        """Return None if there is none or it is damaged; the participant level then writes it."""
        with suppress(BidsConnError, TypeError, KeyError):
            saved = read_json(_path(output_dir, participant))
            return cls(Surroundings(*saved["surroundings"]), saved["left_out"], saved["matrices"])
        return None


def describe_matrix(
    stored: StoredMatrix, names: Sequence[str], matrix: np.ndarray, missing: int
) -> dict[str, Any]:
    """Return its figures, a sample of its edges, and a key that matrices like it share."""
    order, sidecar = np.argsort(names), stored.sidecar
    upper = np.flatnonzero(~np.tri(len(order), dtype=bool))
    some = upper[np.linspace(0, len(upper) - 1, min(len(upper), _SAMPLED_EDGES), dtype=int)]
    values = matrix[order[some // len(order)], order[some % len(order)]]
    values = matrices.analysable(
        matrices.poolable(values, stored.kind), stored.kind, with_gaps=False
    )
    if len(known := values[np.isfinite(values)]):
        values = (values - known.mean()) / (known.std() or 1)
    alike = repr((stored.connectome, stored.kind, sidecar.get("Denoise"), sorted(names)))
    return {
        "alike": hashlib.sha256(alike.encode()).hexdigest()[:12],
        "motion": sidecar.get("MeanFramewiseDisplacement"),
        "retained": sidecar.get("RetainedVolumes"),
        "volumes": sidecar.get("Volumes"),
        "missing": missing,
        "edges": base64.b64encode(values.astype("<f2").tobytes()).decode(),
    }


def sampled_edges(description: dict[str, Any]) -> np.ndarray:
    """Return the standardised edges that :func:`describe_matrix` kept."""
    return np.frombuffer(base64.b64decode(description["edges"]), "<f2")


def _path(output_dir: Path, participant: str) -> Path:
    return output_dir / "logs" / "quality" / f"{participant}.json"


def glance_at(output_dir: Path, stored: StoredMatrix) -> dict[str, Any]:
    """Return what was kept of this very matrix, or else read it."""
    with suppress(BidsConnError, KeyError):
        kept = read_json(_glance_path(output_dir, stored))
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
    write_json(_glance_path(output_dir, stored), kept)
    return [_glance_path(output_dir, stored)]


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


def _glance_path(output_dir: Path, stored: StoredMatrix) -> Path:
    return output_dir / "logs" / "glances" / stored.path.with_suffix(".json").name
