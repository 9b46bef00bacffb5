"""The nodes of XCP-D's and giga_connectome's matrices, from the atlases that they leave."""

import re

import numpy as np
import pandas as pd

from bids_conn.errors import DataError
from bids_conn.io.atlases import schaefer
from bids_conn.io.atlases.atlas import locate, read_labels
from bids_conn.io.atlases.grayordinates import DLABEL
from bids_conn.io.atlases.image_files import IMAGE_ENDING, read_atlas
from bids_conn.io.atlases.nodes import describe_nodes, read_label_table
from bids_conn.io.bids.names import atlas_of, parse_entities, space_of
from bids_conn.io.func.postprocessed import Postprocessed, dataset_of

#: Where XCP-D's versions copy their atlases to.
_XCPD_FILES = ("*_dseg.*", "atlases/**/*_dseg.*", "sourcedata/atlases/**/*_dseg.*")


def read_their_nodes(found: Postprocessed) -> pd.DataFrame | None:
    """Return ``name x y z hemisphere network`` as far as the dataset tells, or None."""
    return _xcpd_nodes(found) if found.is_xcpd else _giga_nodes(found)


def name_giga_series(
    found: Postprocessed, numbers: list[str], series: np.ndarray
) -> tuple[list[str], np.ndarray]:
    """Name the columns of giga_connectome's series, whose header only counts them.

    It leaves out a region that has no voxel in a participant's mask, so later columns move up.
    """
    names = _schaefer_names(found)
    if len(names) == len(numbers):
        return names, series
    present = np.setdiff1d(read_labels(found.labels)[0], [0]) if found.labels else np.empty(0, int)
    if not names and not found.labels:
        return numbers, series
    if len(present) != len(numbers):
        raise DataError(
            f"{found.series} has {len(numbers)} columns, and its atlas "
            f"{len(present) or len(names)} regions, so which is which cannot be told. Restore this "
            "participant's atlas in giga_connectome's atlases/ folder, or run it again."
        )
    if present.max() > len(names):
        return [*map(str, present)], series
    whole = np.full((len(series), len(names)), np.nan)
    whole[:, present - 1] = series
    return names, whole


def _schaefer_names(found: Postprocessed) -> list[str]:
    """giga_connectome takes Schaefer's atlases from TemplateFlow."""
    match = re.match(
        r"Schaefer2018(1?7Networks)?(\d+00Parcels)(1?7Networks)?", found.entities["atlas"]
    )
    version = match and schaefer.schaefer_version(f"Schaefer{match[2]}{match[1] or match[3] or ''}")
    return schaefer.volume_names(version) if version else []


def _giga_nodes(found: Postprocessed) -> pd.DataFrame | None:
    names = _schaefer_names(found)
    if found.labels is None:
        return describe_nodes(names) if names else None
    labels, affine = read_labels(found.labels)
    present = np.setdiff1d(labels, [0])
    nodes = describe_nodes(names or [*map(str, present)])
    return locate(nodes if names else nodes.assign(index=present), labels, affine)


def _xcpd_nodes(found: Postprocessed) -> pd.DataFrame | None:
    root, files = dataset_of(found.files[0]), []
    for path in sorted(path for pattern in _XCPD_FILES for path in root.glob(pattern)):
        if found.entities["atlas"] == atlas_of(parse_entities(path.name)):
            files.append(path)
    table = next((path for path in files if path.suffix == ".tsv"), None)
    images = [
        path
        for path in files
        if path.name.endswith(DLABEL)
        or (
            table
            and IMAGE_ENDING.search(path.name)
            and "MNI" in space_of(parse_entities(path.name))
        )
    ]
    if images:
        return read_atlas(images[0], found.entities["atlas"], table).nodes
    return read_label_table(table) if table else None
