"""Somewhere to keep caches, also for a user whose home folder is absent or read-only."""

import os
import stat
import tempfile
from contextlib import suppress
from pathlib import Path


def is_writable(folder: Path) -> bool:
    """Tell whether files can be made in the folder, or the folder itself if it is not there."""
    existing = next(
        each for each in (folder, *folder.absolute().parents) if os.access(each, os.F_OK)
    )
    return existing.is_dir() and os.access(existing, os.W_OK | os.X_OK)


def home() -> Path | None:
    """Return the home folder, if there is one."""
    with suppress(RuntimeError):
        if os.access(folder := Path.home(), os.X_OK):
            return folder
    return None


def user_cache() -> Path | None:
    """Return the user's folder of caches, which may be read-only or not made yet."""
    if named := os.environ.get("XDG_CACHE_HOME"):
        return Path(named)
    return folder / ".cache" if (folder := home()) else None


def private_temporary() -> Path | None:
    """Return a temporary folder that outlasts this run, and that no other user can write to."""
    try:
        folder = Path(tempfile.gettempdir(), f"bids-conn-{os.getuid()}")
        folder.mkdir(mode=0o700, exist_ok=True)
        status = folder.lstat()
    except OSError:
        return None
    # Machine code is loaded from here, so a folder that someone else made first will not do.
    private = status.st_uid == os.getuid() and not status.st_mode & 0o077
    return folder if private and stat.S_ISDIR(status.st_mode) else None
