"""What the header of a column of regional measures says: a side, a region and a measure.

Programs and cohorts put these in any order, as in ``lh_cuneus_thickness``, ``FS_L_Cuneus_Thck`` and
``Mean thickness of cuneus (left hemisphere)``. So the words for a side and a measure are taken out,
and what is left must be a region.
"""

import re
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from bids_conn.io.bids.names import without_extension
from bids_conn.io.freesurfer.cortical_atlases import (
    ANNOTATIONS,
    abcd_regions,
    is_cortex,
    region_key,
    region_positions,
)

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
