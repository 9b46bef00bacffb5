"""The names of Schaefer's parcels, some of which were corrected in September 2019.

TemplateFlow's tables for volumes have the old names, and those for surfaces the current ones.
"""

import re
import zipfile
from collections.abc import Iterable
from functools import cache

import pandas as pd

from bids_conn.io.atlases.packaged import packaged_file

_SPELLING = re.compile(r"schaefer(?:2018)?([1-9]00|1000)(?:parcels)?(?:x?(7|17)(?:networks)?)?")
#: The sizes that TemplateFlow has as volumes.
PARCELS = (100, 200, 300, 400, 500, 600, 800, 1000)
#: Parcels and networks of the versions whose parcels were also put in another order. An old table
#: cannot be corrected row by row there.
_REORDERED = {(parcels, 17) for parcels in PARCELS if parcels >= 500}


def schaefer_version(label: str) -> tuple[int, int] | None:
    """Return the numbers of parcels and networks, if a label spells one of Schaefer's atlases."""
    match = _SPELLING.fullmatch(label.lower())
    return (int(match[1]), int(match[2] or 7)) if match else None


def volume_names(version: tuple[int, int]) -> list[str]:
    """Return the names of the labels in TemplateFlow's volumes: the current ones, if they fit."""
    old, current = _names(*version) if version[0] in PARCELS else ([], [])
    return old if version in _REORDERED else current


def corrected(names: Iterable[str]) -> list[str]:
    """Return the names, with today's in place of a whole set of old ones."""
    names = list(names)
    version = old_version(names)
    changes = dict(zip(_names(*version)[0], volume_names(version), strict=True)) if version else {}
    return [changes.get(name, name) for name in names]


def old_version(names: Iterable[str]) -> tuple[int, int] | None:
    """Return the version of the atlas whose old names are all among these, if there is one."""
    own = {name for name in names if re.match(r"1?7Networks_[LR]H_", name)}
    if len(own) not in PARCELS:
        return None
    version = len(own), int(min(own).partition("N")[0])
    return version if own == set(_names(*version)[0]) else None


@cache
def _names(parcels: int, networks: int) -> tuple[list[str], list[str]]:
    """Return the old names and the current ones, each in its own order."""
    tables = (
        "tpl-MNI152NLin6Asym/tpl-MNI152NLin6Asym_atlas-Schaefer2018_"
        f"desc-{parcels}Parcels{networks}Networks_dseg.tsv",
        f"tpl-fsaverage/tpl-fsaverage_atlas-Schaefer2018_seg-{networks}n_scale-{parcels}_dseg.tsv",
    )
    with zipfile.ZipFile(packaged_file("templateflow", "conf/templateflow-skel.zip")) as archive:
        old, current = (pd.read_csv(archive.open(name), sep="\t")["name"] for name in tables)
    return list(old), [name for name in current if not name.startswith("Background")]
