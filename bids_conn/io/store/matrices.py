"""The matrices that the participant level stores, how each was made, and reading them back."""

import csv
import hashlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from bids_conn.errors import DataError
from bids_conn.io.bids.discovery import generated_by, is_simulated
from bids_conn.io.bids.names import bids_path, parse_entities
from bids_conn.io.files import (
    checksum,
    normalised,
    open_text,
    read_json,
    require_file,
    verify,
    write_json,
)
from bids_conn.io.store.description import find_node_table, source_uris
from bids_conn.io.store.records import read_records
from bids_conn.io.tables.numeric import parse_lines
from bids_conn.io.tables.tsv import format_numbers, parse_upper_triangle, unescape_formula
from bids_conn.runtime.folders import write_bytes
from bids_conn.runtime.limits import check_node_count

_SAME_OPTIONS = "Run the participant level for everyone with the same options."

#: Sidecar keys that only some kinds of matrix have, so that to lack one is a difference too.
_OF_A_KIND = ("Kind", "Denoise", "DenoiseSettings", "Assignment", "Method")
#: Keys that are compared where they are known, and what to do if they differ.
_WHERE_KNOWN = {
    "AtlasChecksum": "Two atlases have one label. Run the participant level for everyone with "
    "one of them; if each person has their own, put sub-<label> in its file name.",
    "GreyMatter": "Restore any missing anat/*_label-GM_probseg.nii.gz, or give --grey-matter none, "
    "and run the participant level for everyone.",
    "MinCoverage": _SAME_OPTIONS,
    "Normalisation": "Put a waytotal beside every matrix, or beside none, and run the participant "
    "level for everyone.",
    "Upstream": "Preprocess everyone with one version, or analyse each version's participants "
    "apart, with --participant-label.",
    "Hash": "Run XCP-D for everyone with the same settings.",
    "Longitudinal": "Run recon-all -long for everyone, also for those with one scan.",
}
#: The atlas label of imported nodes that no ``--atlas`` names.
IMPORTED_ATLAS = "imported"
RUN_AGAIN = "Run the participant level again, which repairs it."
_OR_IMPORT = f"{RUN_AGAIN} To analyse changed matrices, import them with --matrices."
#: What the group level computes with, where a sidecar has it.
_SIDECAR_TYPES: dict[str, Any] = {
    **dict.fromkeys(("Connectome", "Kind", "Atlas", "Denoise", "Hash", "Timeseries"), str),
    **dict.fromkeys(("MeanFramewiseDisplacement", "RetainedVolumes", "HeadSize"), int | float),
    "RunningNumbers": int,
    "MissingNodes": dict,
}


def recipe(sidecar: Mapping[str, Any]) -> dict[str, Any]:
    """Return the keys of a matrix's sidecar, or of a model's modality, that say how it was made."""
    stated = _implied_by_version_1(sidecar) | dict(sidecar)
    return {key: stated[key] for key in (*_OF_A_KIND, *_WHERE_KNOWN) if key in stated}


def differences(one: Mapping[str, Any], other: Mapping[str, Any]) -> Iterator[tuple[str, Any, Any]]:
    """Yield each key in which two recipes differ, with both values."""
    for key in (*_OF_A_KIND, *_WHERE_KNOWN):
        values = one.get(key), other.get(key)
        if values[0] != values[1] and (key in _OF_A_KIND or None not in values):
            yield key, *values


def remedy(key: str) -> str:
    """Return what to do about matrices that differ in a key."""
    return _WHERE_KNOWN.get(key, _SAME_OPTIONS)


def normalisation(import_steps: list[str]) -> str:
    """Return what an imported matrix was divided by."""
    return "waytotal" if any("waytotal" in step for step in import_steps) else "none"


def _implied_by_version_1(sidecar: Mapping[str, Any]) -> dict[str, Any]:
    implied = {}
    if "GreyMatterOnly" in sidecar:
        implied["GreyMatter"] = "all" if sidecar["GreyMatterOnly"] else "none"
    if "ImportSteps" in sidecar:
        implied["Normalisation"] = normalisation(sidecar["ImportSteps"])
    return implied


@dataclass(frozen=True)
class StoredMatrix:
    """One ``_relmat.tsv`` file: ``participant`` is ``sub-01``, ``entities`` have short keys."""

    path: Path
    participant: str
    entities: dict[str, str]
    sidecar: dict[str, Any]

    @property
    def connectome(self) -> str:
        """The name that ``--connectome`` takes."""
        return self.sidecar["Connectome"]

    @property
    def kind(self) -> str:
        """``correlation``, ``counts``, ``weights`` or ``morphology``."""
        return self.sidecar["Kind"]

    @property
    def atlas(self) -> str:
        """The atlas's label."""
        return self.sidecar["Atlas"]

    @property
    def recipe(self) -> dict[str, Any]:
        """How it was made."""
        return recipe(self.sidecar)

    @property
    def is_named_by_position(self) -> bool:
        """Whether it was imported from a file that did not name its nodes, or may have been."""
        is_import = self.sidecar.get("Denoise") == "imported" or "Normalisation" in self.recipe
        return self.sidecar.get("NodeOrder", "position" if is_import else None) == "position"

    def read(self) -> tuple[list[str], np.ndarray]:
        """Return the node names and the matrix."""
        return read_matrix(self)

    def explain_missing(self, node: str) -> str:
        """Return a missing node's name, with the cause if that was recorded."""
        cause = self.sidecar.get("MissingNodes", {}).get(node)
        return f"{node} ({cause})" if cause else node

    @cached_property
    def sha256(self) -> str:
        """The file's checksum. :func:`read_matrix` refuses a file that has another."""
        return self.sidecar.get("SHA256") or checksum(self.path)


def find_matrices(output_dir: Path, participant: str = "sub-*") -> list[StoredMatrix]:
    """Return the stored matrices of everyone, or of one participant, sorted by path."""
    patterns = (f"{participant}/{folders}/sub-*_relmat.tsv" for folders in ("*", "ses-*/*"))
    found = (stored_at(path) for pattern in patterns for path in output_dir.glob(pattern))
    return sorted(found, key=lambda stored: (stored.participant, stored.path))


def stored_at(path: Path) -> StoredMatrix:
    """Return the matrix in one file, with its checked sidecar."""
    sidecar = read_json(path.with_suffix(".json"))
    if not {"Connectome", "Kind", "Atlas"} <= sidecar.keys():
        raise DataError(
            f"{path} was not written by bids-conn. Give its dataset to the participant "
            "level as the input, with another folder for the output."
        )
    for key in sidecar.keys() & _SIDECAR_TYPES:
        if not isinstance(sidecar[key], _SIDECAR_TYPES[key] | None):
            raise DataError(f"{path.with_suffix('.json')} has a damaged {key}. {RUN_AGAIN}")
    entities = parse_entities(path.name)
    return StoredMatrix(path, f"sub-{entities['sub']}", entities, sidecar)


def read_matrix(stored: StoredMatrix) -> tuple[list[str], np.ndarray]:
    """Return the node names and the (nodes, nodes) matrix, with NaN for ``n/a``."""
    if (found := _read_as_written(stored)) is not None:
        return found
    names, rows, matrix = _read_numbers(stored.path, labelled=True)
    verify(stored.path, stored.sidecar.get("SHA256"), _OR_IMPORT)
    # Format version 1 has no checksum, but most edits spoil the order or the symmetry.
    if rows != names or not np.allclose(matrix, matrix.T, rtol=1e-8, atol=0, equal_nan=True):
        raise DataError(f"{stored.path} is damaged: its rows are not as its columns. {RUN_AGAIN}")
    return names, matrix


def _read_as_written(stored: StoredMatrix) -> tuple[list[str], np.ndarray] | None:
    """Take the quick way through a file whose checksum shows it to be ours, and so symmetric."""
    require_file(stored.path)
    with suppress(OSError, ValueError), stored.path.open("rb", buffering=2**20) as file:
        header, *lines = file.readlines()
        digest = hashlib.sha256(header)
        for line in lines:
            digest.update(line)
        if digest.hexdigest() == stored.sidecar.get("SHA256") and b'"' not in header:
            names = normalised(header.decode()).removesuffix("\n").split("\t")[1:]
            return [*map(unescape_formula, names)], parse_upper_triangle(lines)
    return None


def read_series(stored: StoredMatrix) -> np.ndarray | None:
    """Return the (retained volumes, nodes) series behind a matrix, or None if it has none."""
    if not (name := stored.sidecar.get("Timeseries")):
        return None
    path = stored.path.with_name(name)
    series = _read_numbers(path, labelled=False)[2]
    verify(path, stored.sidecar.get("TimeseriesSHA256"), _OR_IMPORT)
    if len(series) != stored.sidecar.get("RetainedVolumes", len(series)):
        raise DataError(f"{path} has lost or gained volumes. {RUN_AGAIN}")
    return series


def read_exclusions(output_dir: Path) -> pd.DataFrame:
    """Return ``participant kind id reason`` for all that the participant level left out.

    ``kind`` is ``participant`` for someone who has no matrix at all, and otherwise ``run``.
    """
    records = read_records(output_dir)
    served = {record.participant for record in records if record.status == "done"}
    rows = [
        (record.participant, "run", record.name, record.reason)
        if record.participant in served
        else (record.participant, "participant", record.participant, record.reason)
        for record in records
        if record.status != "done"
    ]
    return pd.DataFrame(list(dict.fromkeys(rows)), columns=["participant", "kind", "id", "reason"])


def write_matrix(
    output_dir: Path,
    datatype: str,
    entities: Mapping[str, str],
    names: Sequence[str],
    matrix: np.ndarray,
    *,
    connectome: str,
    kind: str,
    sources: Sequence[Path],
    metadata: Mapping[str, Any] | None = None,
) -> list[Path]:
    """Store a matrix with its sidecar, and return both paths.

    Parameters
    ----------
    datatype
        ``func``, ``dwi`` or ``anat``.
    entities
        Short keys and bare labels; ``sub``, ``atlas`` and ``stat`` are required.
    names, matrix
        Distinct node names, and the symmetric (nodes, nodes) values, NaN where missing.
    connectome, kind
        The name that ``--connectome`` takes, and a :attr:`StoredMatrix.kind`.
    sources
        The input files. They give ``Sources``, ``Upstream`` and ``Simulated``.
    metadata
        Further keys of the sidecar.
    """
    check_node_count(len(names), sources[0])
    path = bids_path(output_dir, datatype, entities, "relmat.tsv")
    content = format_numbers(names, matrix, labelled=True)
    nodes = find_node_table(output_dir, entities["atlas"], connectome)
    sidecar = {
        "Connectome": connectome,
        "Kind": kind,
        "Atlas": entities["atlas"],
        **_relationship_keys(matrix, kind, entities["stat"]),
        **({"NodeFiles": [f"bids::{nodes.relative_to(output_dir).as_posix()}"]} if nodes else {}),
        "Upstream": generated_by(sources[0]),
        **(metadata or {}),
        **({"Simulated": True} if is_simulated(sources[0]) else {}),
        "Sources": source_uris(output_dir, sources),
        "SHA256": hashlib.sha256(content).hexdigest(),
    }
    # The sidecar goes first, so that no matrix is ever seen without one.
    write_json(path.with_suffix(".json"), sidecar)
    write_bytes(path, content)
    return [path, path.with_suffix(".json")]


def _relationship_keys(matrix: np.ndarray, kind: str, statistic: str) -> dict[str, Any]:
    """Return what BEP017, the BIDS proposal for relationship matrices, asks of a sidecar."""
    measures = {
        "correlation": "Pearson correlation" if statistic == "pearsoncorrelation" else kind,
        "counts": "streamline count",
        "morphology": f"absolute difference in {statistic}",
    }
    is_graded = np.isfinite(matrix) & (matrix != 0) & (matrix != 1)
    diagonal = matrix.diagonal()[np.isfinite(matrix.diagonal())]
    return {
        "RelationshipMeasure": measures.get(kind, statistic),
        "Weighted": bool(is_graded.any()),
        "Directed": False,
        # Programs fill other diagonals as they please.
        "ValidDiagonal": kind == "correlation" and bool(np.allclose(diagonal, 1)),
        "NonNegative": not (matrix < 0).any(),
        "StorageFormat": "Full",
        "Software": "bids-conn",
    }


def _read_numbers(path: Path, *, labelled: bool) -> tuple[list[str], list[str], np.ndarray]:
    """Return the names of the columns, those of the rows if ``labelled``, and the numbers."""
    try:
        with open_text(path) as lines:
            header = next(csv.reader(lines, delimiter="\t"), [])[labelled:]
            rows, values = parse_lines(path, lines, "\t", int(labelled))
        if values.shape[1] != len(header):
            raise ValueError("its header and its rows differ in length")
    except DataError:
        raise
    except (ValueError, csv.Error) as error:
        raise DataError(f"{path} is damaged ({error}). {RUN_AGAIN}") from error
    names = [unescape_formula(normalised(name)) for name in header]
    return names, [*map(unescape_formula, rows)], values
