"""Write an analysis out of sight, and put it in its place only when it is whole."""

import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path

from filelock import FileLock

from bids_conn.errors import DataError, MissingInputError
from bids_conn.io.store.results import read_settings

#: Settings that say where and how fast a run goes, and change no result.
_INCIDENTAL = (
    *("bids_dir", "output_dir", "work_dir", "participants_file", "nprocs", "mem"),
    *("scheduler", "scheduler_config", "analysis_name"),
)


@contextmanager
def staged(folder: Path) -> Iterator[Path]:
    """Yield a hidden folder beside ``folder`` to write in, so that a failure harms nothing.

    What a killed run left is removed. Its lock died with it, and that of a live run holds.
    """
    folder.parent.mkdir(parents=True, exist_ok=True)
    for name in {each.name.removesuffix(".lock") for each in folder.parent.glob(".partial-*")}:
        with suppress(OSError), _owning(folder.with_name(name), seconds=0):
            pass
    with _owning(folder.with_name(f".partial-{uuid.uuid4().hex}"), seconds=-1) as staging:
        staging.mkdir()
        yield staging


@contextmanager
def _owning(staging: Path, seconds: float) -> Iterator[Path]:
    """Lock a staging folder, waiting so long (-1 is for ever), and remove it afterwards."""
    lock = staging.with_name(f"{staging.name}.lock")
    with FileLock(lock, timeout=seconds):
        try:
            yield staging
        finally:
            shutil.rmtree(staging, ignore_errors=True)
            lock.unlink(missing_ok=True)


def publish(staging: Path, folder: Path) -> Path | None:
    """Put a staged analysis in its place, and return where a different earlier one was moved."""
    if _identity(folder) == _identity(staging):
        # File by file, which keeps whatever the user has put beside the results.
        for path in sorted(each for each in staging.rglob("*") if each.is_file()):
            target = folder / path.relative_to(staging)
            target.parent.mkdir(parents=True, exist_ok=True)
            path.replace(target)
        return None
    aside = None
    if folder.exists():
        stem = f"{folder.name}_until-{datetime.now(UTC):%Y%m%dT%H%M%S}"
        taken = len([each for each in folder.parent.iterdir() if each.name.startswith(stem)])
        aside = folder.rename(folder.with_name(f"{stem}-{taken + 1}" if taken else stem))
    staging.rename(folder)
    return aside


def _identity(folder: Path) -> object:
    """Return all that decides an analysis's results; None if there is no analysis."""
    try:
        saved = read_settings(folder)
    except (MissingInputError, DataError):
        return None
    chosen = {key: value for key, value in saved["Settings"].items() if key not in _INCIDENTAL}
    return chosen, sorted(saved["Inputs"].values()), saved["Software"], saved["Code"]
