"""BIDS file names, split directly: pybids drops ``stat`` and ``hash``, and cuts at a dot."""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TypeVar

from bids_conn.io.matching import SCAN_LABELS, match_names

#: A file name's labels, by short key.
Entities = dict[str, str]
#: A file, with the entities that its outputs get.
Match = tuple[Entities, Path]
Found = TypeVar("Found")

# Entities that BIDS does not know go between ``label`` and ``stat``.
_LEADING = (
    *("sub", "ses", "task", "acq", "ce", "rec", "dir", "run", "echo", "part", "hemi"),
    *("space", "cohort", "atlas", "seg", "scale", "res", "den", "label"),
)
_TRAILING = ("stat", "desc")
_INDICES = ("run", "echo")
#: The short keys of the entities that tell scans apart.
SCAN_KEYS = {"subject": "sub", "session": "ses", "task": "task", "run": "run"}
_LABEL_OPTIONS = {"sub": "--participant-label", "ses": "--session-label", "task": "--task-label"}


def parse_entities(name: str) -> dict[str, str]:
    """Return the ``key-value`` pairs of a file name, under their short keys."""
    pairs = (part.partition("-") for part in without_extension(name).split("_"))
    return {key: value for key, dash, value in pairs if dash}


def without_extension(name: str) -> str:
    """Drop what follows the suffix's first dot. A dot in a label, as in Scrubbing.2, stays."""
    return re.sub(r"\.[^_]*$", "", name)


def with_only(entities: Entities, *keys: str) -> Entities:
    """Keep these entities."""
    return {key: value for key, value in entities.items() if key in keys}


def without(entities: Entities, *keys: str) -> Entities:
    """Drop these entities."""
    return {key: value for key, value in entities.items() if key not in keys}


def unpadded(entities: Mapping[str, str]) -> dict[str, str]:
    """Return entities as they compare: ``run-01`` is ``run-1``."""
    return {
        key: str(int(value)) if key in _INDICES and value.isdecimal() else value
        for key, value in entities.items()
    }


def select_by_labels(
    runs: Iterable[tuple[Entities, Found]], **asked: Sequence[str]
) -> list[tuple[Entities, Found]]:
    """Keep the runs with the labels asked for as ``sub``, ``ses`` or ``task``, however padded.

    As in BIDS Apps generally, a run that lacks an entity passes that entity's filter.
    """
    kept = every = list(runs)
    for key in filter(asked.get, asked):
        present = [entities[key] for entities, _ in every if key in entities]
        matches = match_names(asked[key], present, SCAN_LABELS[key], _LABEL_OPTIONS[key])
        wanted = {None, *matches.values()}
        kept = [run for run in kept if run[0].get(key) in wanted]
    return kept


def find_beside(path: Path, entities: Mapping[str, str], ending: str) -> Path | None:
    """Return the file in the same folder with this ending and these entities, in any order.

    A link to content that is not fetched counts: reading it says how to fetch it.
    """
    plain = path.with_name("_".join([*map("-".join, entities.items()), ending]))
    if os.path.lexists(plain):
        return plain
    others = sorted(path.parent.glob(f"sub-*_{ending}"))
    return next((p for p in others if unpadded(parse_entities(p.name)) == unpadded(entities)), None)


def format_entities(entities: Mapping[str, str]) -> str:
    """Join entities in the order of BIDS, as in ``sub-01_task-rest``."""
    others = [key for key in entities if key not in _LEADING + _TRAILING]
    keys = [key for key in (*_LEADING, *others, *_TRAILING) if entities.get(key)]
    return "_".join(f"{key}-{entities[key]}" for key in keys)


def bids_path(root: Path, datatype: str, entities: Mapping[str, str], ending: str) -> Path:
    """Return ``root/sub-X/[ses-Y/]datatype/<entities>_<ending>``."""
    folders = [f"{key}-{entities[key]}" for key in ("sub", "ses") if entities.get(key)]
    return root.joinpath(*folders, datatype, f"{format_entities(entities)}_{ending}")


def to_label(text: str) -> str:
    """Keep the characters that a BIDS label may hold."""
    return re.sub(r"[^0-9a-zA-Z]", "", text)


def atlas_of(entities: Mapping[str, str]) -> str:
    """Return the atlas that a file's entities state, with its variant and scale, or ''."""
    return "".join(entities.get(key, "") for key in ("atlas", "seg", "scale"))


def space_of(entities: dict[str, str]) -> str:
    """Return the space that a file's entities state, as in ``MNIPediatricAsym+2``, or ''."""
    space = entities.get("space") or entities.get("tpl", "")
    return f"{space}+{entities['cohort']}" if space and "cohort" in entities else space
