"""Finished work, kept in the work folder so that a run can resume."""

import zipfile
from functools import cache
from importlib.metadata import version
from pathlib import Path

import numpy as np

from bids_conn.runtime.folders import atomic_path
from bids_conn.runtime.source import PACKAGE, folders_digest

_NUMERICAL_LIBRARIES = ("numpy", "scipy", "numba", "scikit-learn")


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
    return folders_digest(
        *(PACKAGE / n for n in ("kernels", "models", "inference")), also=libraries
    )
