"""The atlases that come with other packages, and what is known of AAL's and Schaefer's regions.

A cortical region belongs to that of Yeo's seven networks which it overlaps most, in Schaefer's 400
parcels. ``overlap`` is that network's share of the region's voxels that are in any. ``code`` is
the region's value in the image that SPM's toolbox ships, as ABIDE's headers have it.

TemplateFlow's tables of Schaefer's volumes have the old names, and its surfaces the current ones.
"""

import importlib.util
import re
import zipfile
from collections.abc import Iterable, Sequence
from functools import cache
from pathlib import Path

import pandas as pd

from bids_conn.errors import MissingInputError
from bids_conn.io.files import checksum
from bids_conn.io.matching import NODE, match_names
from bids_conn.io.tables.tsv import read_table

#: What the participant level's table of AAL's nodes has in place of networks.
_LOBES = {"Frontal", "Insula", "Limbic", "Occipital", "Parietal", "Temporal"}
_LOBES |= {"Subcortical", "Cerebellum"}
_SCHAEFER = re.compile(r"schaefer(?:2018)?([1-9]00|1000)(?:parcels)?(?:x?(7|17)(?:networks)?)?")
#: The sizes that TemplateFlow has as volumes.
PARCELS = (100, 200, 300, 400, 500, 600, 800, 1000)
#: Parcels and networks of the versions whose parcels were also put in another order. An old table
#: cannot be corrected row by row there.
_REORDERED = {(parcels, 17) for parcels in PARCELS if parcels >= 500}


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


@cache
def aal_regions() -> pd.DataFrame:
    """Return ``plain_name network overlap code``, by the regions' names."""
    return read_table(Path(__file__).with_name("aal_regions.tsv")).set_index("name")


def aal_codes(names: Sequence[str], source: str) -> tuple[int, ...]:
    """Return the codes of nodes that are all AAL's, and otherwise none."""
    codes = aal_regions()["code"]
    regions = match_names(names, codes.index, NODE, source).values()
    return tuple(int(codes[region]) for region in regions) if len(regions) == len(names) else ()


def with_aal_networks(nodes: pd.DataFrame, atlas: str) -> pd.DataFrame:
    """Give nodes that are all AAL's their networks, unless they have some of the user's."""
    networks, stated = nodes["name"].map(aal_regions()["network"]), set(nodes["network"].dropna())
    replaceable = _LOBES if atlas in ("AAL116", "AAL90") else set()
    is_aal = networks.notna().all() and stated <= replaceable
    return nodes.assign(network=networks) if is_aal else nodes


def schaefer_version(label: str) -> tuple[int, int] | None:
    """Return the numbers of parcels and networks, if a label spells one of Schaefer's atlases."""
    match = _SCHAEFER.fullmatch(label.lower())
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
