"""Where files can be written, also in a container without a home folder, and writing them whole."""

import os
import stat
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path


def is_writable(folder: Path) -> bool:
    """Tell whether files can be made in the folder, or the folder itself if it is not there."""
    existing = next(
        path for path in (folder, *folder.absolute().parents) if os.access(path, os.F_OK)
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


@contextmanager
def atomic_path(path: Path) -> Iterator[Path]:
    """Yield a hidden path with the same extension, and move it to ``path`` on success.

    The move replaces a link instead of writing through it, and is safe when several jobs
    write the same file.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{uuid.uuid4().hex}{''.join(path.suffixes[-2:])}")
    try:
        yield partial
        partial.replace(path)
    except OSError as error:
        # A failed write names no file, or the hidden one, which means nothing to the user.
        if error.errno and error.filename in (None, str(partial)):
            error.filename = str(path)
        raise
    finally:
        partial.unlink(missing_ok=True)


def write_bytes(path: Path, content: bytes) -> None:
    """Write a file that appears whole or not at all."""
    with atomic_path(path) as partial:
        partial.write_bytes(content)


def find_writable_folders(work_dir: Path) -> None:
    """Point the libraries away from a temporary or home folder that is read-only or absent."""
    usual = (os.environ.get("TMPDIR"), "/tmp", "/var/tmp")
    # Python's own last resort is the current folder, which may be the input.
    if not any(os.access(folder, os.W_OK) for folder in usual if folder):
        (work_dir / "tmp").mkdir(parents=True, exist_ok=True)
        tempfile.tempdir = os.environ["TMPDIR"] = str(work_dir / "tmp")
    own = home()
    if own and is_writable(own):
        return
    spare = private_temporary() or Path(tempfile.mkdtemp())
    os.environ.setdefault("MPLCONFIGDIR", str(spare / "matplotlib"))
    if not own:
        os.environ["HOME"] = str(spare)
    # A read-only TemplateFlow folder is still good for the atlases that it holds.
    elif not os.access(Path(user_cache() or own, "templateflow"), os.R_OK):
        os.environ.setdefault("TEMPLATEFLOW_HOME", str(spare / "templateflow"))
