"""Finished work: what became of each participant's job, and the group level's checkpoints.

Every job has a file of its own, so that the jobs of an array never write the same one.
"""

import zipfile
from dataclasses import asdict, dataclass, field
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Literal

import numpy as np

from bids_conn.errors import DataError
from bids_conn.io.files import read_json, write_json
from bids_conn.runtime.folders import atomic_path
from bids_conn.runtime.source import PACKAGE, folders_digest

Status = Literal["done", "excluded", "failed"]
_NUMERICAL_LIBRARIES = ("numpy", "scipy", "numba", "scikit-learn")
_NUMERICAL_CODE = (
    *("kernels", "models", "association", "prediction"),
    *("data", "resampling", "analysis", "connectomes/graphs"),
)


@dataclass(frozen=True)
class Record:
    """One job's outcome."""

    participant: str
    name: str
    status: Status
    reason: str = ""
    #: Of the job's algorithm, options and input files.
    fingerprint: str = ""
    #: The name of the job's algorithm, and its main input file.
    function: str = ""
    source: str = ""
    #: The size in bytes of each file written, by its path within the output folder.
    outputs: dict[str, int] = field(default_factory=dict)
    #: The SHA-256 of those in the participant's folder.
    checksums: dict[str, str] = field(default_factory=dict)
    #: The variable that was read, where the source has several.
    part: str = ""


def record_path(output_dir: Path, participant: str, name: str) -> Path:
    """Return where a job's record is kept."""
    return output_dir / "logs" / participant / f"{name}.json"


def write_record(output_dir: Path, record: Record) -> None:
    """Store a record in place of the job's earlier one."""
    write_json(record_path(output_dir, record.participant, record.name), asdict(record))


def read_record(path: Path) -> Record:
    """Read one record."""
    try:
        return Record(**read_json(path))
    except (TypeError, DataError) as error:
        raise DataError(f"{path} is damaged. Delete it and run the participant level.") from error


def read_records(
    output_dir: Path, participant: str = "sub-*", *, skip_damaged: bool = False
) -> list[Record]:
    """Return the records of everyone, or of one participant."""
    records = []
    for path in sorted((output_dir / "logs").glob(f"{participant}/[!.]*.json")):
        try:
            records.append(read_record(path))
        except DataError:
            if not skip_damaged:
                raise
    return records


class Checkpoints:
    """A folder of arrays by key. A key must change with all that its arrays depend on."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def get(self, key: str, /) -> dict[str, np.ndarray] | None:
        """Return what was saved, or None if nothing was or a crash damaged it."""
        try:
            with self._path(key).open("rb") as file, np.load(file) as saved:
                return dict(saved)
        except (OSError, ValueError, EOFError, zipfile.BadZipFile):
            return None

    def __setitem__(self, key: str, arrays: dict[str, np.ndarray], /) -> None:
        try:
            with atomic_path(self._path(key)) as partial, partial.open("wb") as file:
                np.savez(file, allow_pickle=False, **arrays)
        except OSError as error:
            raise OSError(error.errno, error.strerror, str(self._folder)) from error

    def _path(self, key: str) -> Path:
        return self._folder / f"{key.replace('-', '/', 1)}.npz"


@cache
def code_fingerprint() -> str:
    """Return a digest of the code and libraries that the statistics depend on."""
    libraries = " ".join(map(version, _NUMERICAL_LIBRARIES))
    return folders_digest(*(PACKAGE / name for name in _NUMERICAL_CODE), also=libraries)
