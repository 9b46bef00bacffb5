"""Finished batches of permutations, kept in the work folder so that a run can resume."""

import hashlib
import zipfile
from functools import cache
from importlib.metadata import version
from pathlib import Path

import numpy as np

from bids_conn.io.files import atomic_path
from bids_conn.runtime.source import PACKAGE

_NUMERICAL_LIBRARIES = ("numpy", "scipy", "numba", "scikit-learn")


class Checkpoints:
    """A store of arrays by key. Other code or libraries get another folder, so nothing is stale."""

    def __init__(self, work_dir: Path) -> None:
        self._folder = work_dir / "permutations" / code_fingerprint()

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
        task, _, batch = key.partition("-")
        return self._folder / task / f"{batch}.npz"


@cache
def code_fingerprint() -> str:
    """Return a digest of the code and libraries that the statistics depend on."""
    digest = hashlib.sha256(" ".join(map(version, _NUMERICAL_LIBRARIES)).encode())
    for folder in ("kernels", "models", "inference"):
        for path in sorted((PACKAGE / folder).rglob("*.py")):
            digest.update(path.read_bytes())
    return digest.hexdigest()[:16]
