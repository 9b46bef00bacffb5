"""Data files that other packages ship."""

import importlib.util
from pathlib import Path

from bids_conn.errors import MissingInputError
from bids_conn.io.files import checksum


def packaged_file(requirement: str, name: str, sha256: str | None = None) -> Path:
    """Return a file of an installed package, without importing that, which can take seconds."""
    package = requirement.partition("=")[0].replace("-", "_")
    spec = importlib.util.find_spec(package)
    path = (Path(spec.origin).parent if spec and spec.origin else Path(package)) / name
    if not path.is_file() or (sha256 and checksum(path) != sha256):
        raise MissingInputError(
            f"{path} is missing or altered. "
            f"Run: pip install --force-reinstall --no-deps {requirement}"
        )
    return path
