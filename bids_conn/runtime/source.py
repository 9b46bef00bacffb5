"""Digest this package's source, to tell when compiled kernels or checkpoints are out of date."""

import hashlib
from functools import cache
from pathlib import Path

PACKAGE = Path(__file__).parents[1]


@cache
def folders_digest(*folders: Path, also: str = "") -> str:
    """Digest all the Python files under some folders, and any further text."""
    files = [path.read_bytes() for folder in folders for path in sorted(folder.rglob("*.py"))]
    return hashlib.sha256(b"".join([also.encode(), *files])).hexdigest()[:16]
