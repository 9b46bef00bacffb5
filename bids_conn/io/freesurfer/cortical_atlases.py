"""FreeSurfer's cortical parcellations: their spellings, files and regions."""

import re
from functools import cache
from pathlib import Path

import pandas as pd

from bids_conn.io.bids.names import to_label
from bids_conn.io.matching import NODE, plain_name
from bids_conn.io.tables.tsv import read_table

HEMISPHERES = {"lh": "L", "rh": "R"}
#: Atlas label to the names of its annotation, FreeSurfer's before FastSurfer's. The order is
#: that of preference.
ANNOTATIONS = {
    "aparc": ("aparc",),
    "DKT": ("aparc.DKTatlas", "aparc.DKTatlas40", "aparc.DKTatlas.mapped", "aparc.mapped"),
    "a2009s": ("aparc.a2009s",),
}
LICENCE = "FreeSurfer Software License"

_SPELLINGS = {
    "aparc": r"aparc|(aparc)?(dk(68)?|desikan(killiany)?)(atlas)?",
    "DKT": r"(aparc)?(dkt|desikankillianytourville)(atlas)?(40)?(mapped)?|aparcmapped",
    "a2009s": r"(aparc)?(a?2009s?|destrieux(2009)?)(atlas)?",
}
# ENIGMA's templates lost the letters "na", as if they were a missing value.
_MISSPELLED = {"entorhil": "entorhinal", "supramargil": "supramarginal"}
_NOT_IN_DKT = ("bankssts", "frontalpole", "temporalpole")
_NOT_CORTEX = ("unknown", "corpuscallosum", "medialwall", "")


def cortical_atlas(name: str) -> str | None:
    """Return the label of the parcellation that a user or FreeSurfer calls ``name``, if any."""
    plain = to_label(name).lower()
    return next((label for label, form in _SPELLINGS.items() if re.fullmatch(form, plain)), None)


def region_key(name: str) -> str:
    """Reduce a region's name to what survives FreeSurfer's versions, R and spreadsheets.

    ``G&S_cingul-Ant``, ``G_and_S_cingul-Ant`` and ``G.S_cingul.Ant`` are one region.
    """
    key = plain_name(re.sub(r"(?i)[\W_]and[\W_]", "", name), NODE)
    return _MISSPELLED.get(key, key)


def is_cortex(name: str) -> bool:
    """Tell a region from the labels that cover the medial wall."""
    key = region_key(name)
    return key not in _NOT_CORTEX and not key.endswith("medialwall")


@cache
def cortical_nodes(atlas: str, hemisphere: str) -> pd.DataFrame:
    """Return ``name x y z hemisphere network`` for one hemisphere; the network is the lobe.

    Centroids are those of the Desikan-Killiany regions on fsaverage5, in MNI152 millimetres. DKT
    borrows them, and Destrieux has none.
    """
    table = _regions()
    table = table[table["atlas"] == ("aparc" if atlas == "DKT" else atlas)]
    if atlas == "DKT":
        table = table[~table["name"].isin(_NOT_IN_DKT)]
    columns = {"name": "name", **{f"{hemisphere}_{a}": a for a in "xyz"}, "lobe": "network"}
    nodes = table[list(columns)].rename(columns=columns).reset_index(drop=True)
    return nodes.assign(hemisphere=HEMISPHERES[hemisphere])


@cache
def _regions() -> pd.DataFrame:
    return read_table(Path(__file__).with_name("cortical_regions.tsv"))


@cache
def abcd_regions() -> dict[str, str]:
    """Return the Desikan-Killiany region for each abbreviation of ABCD's releases up to 5."""
    return dict(_regions().dropna(subset="abcd")[["abcd", "name"]].to_numpy())


@cache
def region_names(atlas: str) -> tuple[str, ...]:
    """Return the regions of either hemisphere, in FreeSurfer's order."""
    return tuple(cortical_nodes(atlas, "lh")["name"])


@cache
def region_positions(atlas: str) -> dict[str, int]:
    """Return each region's position by its ``region_key``."""
    return {region_key(name): position for position, name in enumerate(region_names(atlas))}
