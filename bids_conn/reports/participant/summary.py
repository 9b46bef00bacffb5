"""What the index needs to know of a participant. It is saved with their page.

Every job of an array writes the index, and could not read all the matrices each time.
"""

import base64
import hashlib
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from bids_conn.connectomes import matrices
from bids_conn.errors import BidsConnError
from bids_conn.io.files import read_json, write_json
from bids_conn.io.store.matrices import StoredMatrix

#: Likeness is measured on at most this many edges, which are the same for everyone.
_SAMPLED_EDGES = 2000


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
        matrices.poolable(values, stored.kind), stored.kind, for_colouring=False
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
