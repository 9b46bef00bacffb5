"""What a job's result depends on: its code, its arguments and the content of its inputs."""

import hashlib
from collections.abc import Callable, Iterable
from functools import cache
from pathlib import Path

from bids_conn.runtime.source import code_digest

#: A larger file is sampled in this many evenly spaced blocks.
_BLOCKS, _BLOCK_BYTES = 64, 2**14


def fingerprint(function: Callable[..., object], arguments: object, inputs: Iterable[Path]) -> str:
    """Digest the code that a function runs, its arguments and the state of its input files."""
    # The text of a dataclass or a named tuple, unlike its pickle, does not name its module.
    code = code_digest(function.__module__, function.__name__)
    return hashlib.sha1(repr((code, arguments, [*map(file_state, inputs)])).encode()).hexdigest()


def file_state(path: Path) -> str:
    """Return text that changes when the file does."""
    # git-annex names content by its checksum, which outlasts dropping and fetching it again.
    if path.is_symlink() and "annex/objects" in (target := str(path.readlink())):
        return f"{path} {target}"
    try:
        status = path.stat()
        sample = _sample(path, status.st_size, (status.st_ino, status.st_ctime_ns))
    except OSError:
        return f"{path} absent"
    return f"{path} {status.st_size} {status.st_mtime_ns} {sample}"


@cache
def _sample(path: Path, size: int, identity: tuple[int, int]) -> str:
    """Tell apart files of one size and time, as an archive leaves them, without reading gigabytes.

    ``identity`` changes with the file, and so keeps the cache true.
    """
    digest = hashlib.sha256()
    with path.open("rb") as file:
        for start in range(0, size, max(_BLOCK_BYTES, size // _BLOCKS)):
            file.seek(start)
            digest.update(file.read(_BLOCK_BYTES))
    return digest.hexdigest()
