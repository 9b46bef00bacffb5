"""What AAL's own files do not say of its regions: their plain names, networks and codes.

A cortical region belongs to that of Yeo's seven networks which it overlaps most, in Schaefer's 400
parcels. ``overlap`` is that network's share of the region's voxels that are in any. ``code`` is
the region's value in the image that SPM's toolbox ships, as ABIDE's headers have it.
"""

from collections.abc import Sequence
from functools import cache
from pathlib import Path

import pandas as pd

from bids_conn.io.matching import NODE, match_names
from bids_conn.io.tables.tsv import read_table

#: What the participant level's table of AAL's nodes has in place of networks.
_LOBES = {"Frontal", "Insula", "Limbic", "Occipital", "Parietal", "Temporal"}
_LOBES |= {"Subcortical", "Cerebellum"}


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
