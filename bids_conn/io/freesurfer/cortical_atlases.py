"""FreeSurfer's cortical parcellations, and how tables' headers name their regions.

Programs and cohorts put these in any order, as in ``lh_cuneus_thickness``, ``FS_L_Cuneus_Thck`` and
``Mean thickness of cuneus (left hemisphere)``. So the words for a side and a measure are taken out,
and what is left must be a region.
"""

import re
from functools import cache, lru_cache
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from bids_conn.io.bids.names import to_label, without_extension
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
_SIDES = {"lh": "lh", "left": "lh", "l": "lh", "rh": "rh", "right": "rh", "r": "rh"}
_MEASURES = {
    **dict.fromkeys(("thickness", "thickavg", "thick", "thck"), "thickness"),
    **dict.fromkeys(("thicknessstd", "thickstd", "thckstd"), "thicknessstd"),
    **dict.fromkeys(("area", "surfarea", "surfavg"), "area"),
    **dict.fromkeys(("volume", "vol", "grayvol"), "volume"),
    **{name: name for name in ("meancurv", "gauscurv", "foldind", "curvind", "sulc")},
}
#: CAT12's own, which stand only in the names of its files.
_CAT12_MEASURES = ("gyrification", "fractaldimension", "depth", "sqrtsulc")
#: The words that the HCP, UK Biobank and ABCD add.
_FILLERS = {"fs", "mean", "of", "hemisphere", "smri", "cdk"}
_INSTANCE = re.compile(r"\| instance \d$")
_SUMMARIES = re.compile(
    r"(mean|[lr])thickness|(white|pial|[lr])surfarea|brainsegvol.*|total(surface)?|global(mean)*"
    r"|(mean|total)[lr]h"
)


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


class RegionColumn(NamedTuple):
    """What a header says. What it does not say is empty."""

    hemisphere: str
    #: The ``region_key`` of all that is neither side nor measure.
    region: str
    measure: str


@lru_cache(maxsize=2**14)
def split_column(header: str) -> RegionColumn:
    """Return the side, region and measure in a header."""
    words = re.findall(r"[^\W_]+", _INSTANCE.sub("", header.lower()))
    sides = {_SIDES[word] for word in words if word in _SIDES}
    measures = {_MEASURES[word] for word in words if word in _MEASURES}
    if len(sides) > 1 or len(measures) > 1:
        return RegionColumn("", region_key(header), "")
    rest = (w for w in words if w not in _SIDES and w not in _MEASURES and w not in _FILLERS)
    region, measure = region_key("_".join(rest)), min(measures, default="")
    # CAT12 joins the side to the start of a name, and ABCD to the end of its abbreviation.
    readings = [(min(sides, default=""), region)]
    for word, side in () if sides else _SIDES.items():
        readings += [(side, region.removeprefix(word)), (side, region.removesuffix(word))]
    for side, name in readings:
        key = abcd_regions().get(name, name) if "cdk" in words else region_key(name)
        if _is_region(key) or not is_cortex(key):
            return RegionColumn(side, key, measure)
    return RegionColumn(*readings[0], measure)


def names_region(header: str) -> bool:
    """Tell whether a header names a region of one of FreeSurfer's parcellations."""
    # Most of the cells that are asked about are numbers.
    return re.search("[A-Za-z]{2}", header) is not None and _is_region(split_column(header).region)


def is_summary(region: str) -> bool:
    """Tell whether what stands for the region is all of a hemisphere or of the brain."""
    return _SUMMARIES.fullmatch(region) is not None


def measure_in_file_name(path: Path) -> str:
    """Return the measure that ends a file's name, as CAT12's ``ROI_aparc_DK40_thickness.csv``."""
    words = re.findall(r"[^\W_]+", without_extension(path.name).lower())
    known = _MEASURES | {name: name for name in _CAT12_MEASURES}
    measures = {known[word] for word in words if word in known}
    return known.get(words[-1], "") if len(measures) == 1 else ""


def _is_region(key: str) -> bool:
    return any(key in region_positions(atlas) for atlas in ANNOTATIONS)
