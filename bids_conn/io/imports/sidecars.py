"""What the JSON file beside an imported one says of its scan."""

import math
import re
from pathlib import Path
from typing import Any

from bids_conn.errors import DataError
from bids_conn.io.files import first_present, read_json
from bids_conn.io.phenotypes.known_columns import Role, known_column
from bids_conn.io.tables.cells import is_missing, is_number, parse_number

#: Other names of a scan's length may be in seconds.
_IN_VOLUMES = re.compile(r"(?i)vol|frame|scans|points")
_AFTER_CENSORING = re.compile(r"(?i)retained|usable|remaining|used|valid")


def sidecar_beside(path: Path) -> Path | None:
    """Return the JSON file with the same stem, if there is one."""
    stem = Path(path.name.removesuffix(".gz")).stem
    # CIFTI and GIFTI have two extensions.
    stems = [stem, Path(stem).stem] if path.suffix in (".nii", ".gii") else [stem]
    return first_present(path.with_name(f"{each}.json") for each in stems)


def read_scan_facts(path: Path, *, with_volumes: bool) -> dict[str, float]:
    """Return a sidecar's mean head motion, and its number of volumes, under our own keys."""
    stated = read_json(path)
    known = {key: column for key in stated if (column := known_column(key))}
    ranked = sorted(known, key=lambda key: (not _AFTER_CENSORING.search(key), known[key].rank))
    keys = {
        "MeanFramewiseDisplacement": [key for key in ranked if known[key].role == Role.MOTION],
        "RetainedVolumes": [
            key
            for key in ranked
            if with_volumes and known[key].role == Role.SCAN_LENGTH and _IN_VOLUMES.search(key)
        ],
    }
    facts = {}
    for ours, theirs in keys.items():
        for key in [key for key in theirs if not _is_unstated(stated[key])][:1]:
            facts[ours] = _amount(path, key, stated[key], is_count=ours == "RetainedVolumes")
    return facts


def _is_unstated(value: Any) -> bool:
    return value is None or is_missing(str(value))


def _amount(path: Path, key: str, value: Any, *, is_count: bool) -> float:
    amount = parse_number(str(value)) if is_number(str(value)) else math.nan
    if not (0 <= amount < math.inf) or (is_count and (amount % 1 or not amount)):
        wanted = "a whole number above 0" if is_count else "a number, 0 or more"
        raise DataError(
            f"{path} gives {key} as {str(value)[:30]!r}, but it must be {wanted}. Mend it, or "
            "write null if it is not known."
        )
    return int(amount) if is_count else amount
