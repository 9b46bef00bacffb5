"""The headers that say what a column is for, with the cohort or program that uses each.

Only a whole name counts, in any letter case and punctuation: ``hospital_depression`` is no
hospital. Where several columns have one role, the one that is listed first leads.
"""

import csv
import re
from collections.abc import Sequence
from enum import StrEnum
from functools import cache
from pathlib import Path
from typing import NamedTuple


class Role(StrEnum):
    """What a column is for."""

    ID = "id"
    SESSION = "session"
    TASK = "task"
    SITE = "site"
    FAMILY = "family"
    MOTION = "motion"
    SCAN_LENGTH = "scan_length"
    HEAD_SIZE = "head_size"


#: What changes any kind of connectome, and so can make a finding out of nothing.
SCAN_ARTEFACTS = (Role.SITE, Role.MOTION, Role.SCAN_LENGTH)


class KnownColumn(NamedTuple):
    """One name of ``known_columns.tsv``."""

    role: Role
    used_by: str
    #: It may mean something else, as FD does a fractal dimension.
    is_ambiguous: bool
    rank: int


def known_column(header: str) -> KnownColumn | None:
    """Return what is known of a header, if anything."""
    return _known_columns().get(_key(header))


def is_named_for(header: str, role: Role) -> bool:
    """Tell whether a header is a known name of a role. Its values may still not fit."""
    return (known := known_column(header)) is not None and known.role == role


def find_columns(header: Sequence[str], role: Role) -> list[int]:
    """Return the positions of the columns that are named for a role, the best known name first."""
    named = [column for column, name in enumerate(header) if is_named_for(name, role)]
    return sorted(named, key=lambda column: _known_columns()[_key(header[column])].rank)


def _key(header: str) -> str:
    return re.sub(r"[\W_]", "", header).casefold()


@cache
def _known_columns() -> dict[str, KnownColumn]:
    lines = Path(__file__).with_suffix(".tsv").read_text().splitlines()
    known: dict[str, KnownColumn] = {}
    for row in csv.DictReader(lines, delimiter="\t"):
        facts = Role(row["role"]), row["used_by"], row["ambiguous"] == "yes"
        for name in row["names"].split():
            known.setdefault(_key(name), KnownColumn(*facts, len(known)))
    return known
