"""Read the matrices in QSIRecon's ``connectivity.mat`` files."""

import re
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import scipy  # loads scipy.io only if it is used

from bids_conn.errors import DataError, listed
from bids_conn.io.atlases.nodes import check_distinct
from bids_conn.io.files import reading_as
from bids_conn.io.matching import NODE, match_names

#: The measures that count streamlines under each assignment, the preferred one first. DSI Studio
#: has no radial search, so its counts also serve the default.
COUNTS = {
    "radial": ("sift_radius2_count", "radius2_count", "count_end", "count_pass"),
    "end": ("count_end",),
    "pass": ("count_pass",),
}


def list_measures(path: Path) -> dict[str, list[str]]:
    """Return each atlas in a file, with its measures."""
    with reading_as(path, "QSIRecon's MATLAB file"):
        keys = [key.removeprefix("atlas_") for key, _, _ in scipy.io.whosmat(path)]
    atlases = [key.removesuffix("_region_ids") for key in keys if key.endswith("_region_ids")]
    found: dict[str, list[str]] = {}
    for key in keys:
        owners = [atlas for atlas in atlases if key.startswith(f"{atlas}_")]
        if owners and key.endswith("_connectivity"):
            atlas = max(owners, key=len)
            found.setdefault(atlas, []).append(key[len(atlas) + 1 : -len("_connectivity")])
    return found


def assignment_of(measure: str) -> str | None:
    """Return the assignment rule that a measure's name states."""
    if "radius" in measure:
        return "radial"
    return next((rule for rule in ("end", "pass") if rule in measure.split("_")), None)


def is_misplaced(made_by: str | None, measure: str) -> bool:
    """Tell whether this version of QSIRecon gave MRtrix an atlas that was still in its template."""
    version = re.search(r"(?i)qsirecon v?(\d+)\.(\d+)\.(\d+)", made_by or "")
    is_affected = version is not None and (1, 2, 0) <= (*map(int, version.groups()),) <= (26, 0, 0)
    return is_affected and assignment_of(measure) == "radial"


def read_measure(path: Path, atlas: str, measure: str) -> tuple[dict[str, int], np.ndarray]:
    """Return the label values by name, and the symmetric (regions, regions) matrix."""
    available = list_measures(path)
    if measure not in available.get(atlas, ()):
        held = listed(f"{name} {one}" for name, measures in available.items() for one in measures)
        raise DataError(
            f"{path} has no {measure} for {atlas}, though the study's other files do. It has: "
            f"{held}. Run QSIRecon again for this participant."
        )
    keys = [f"{atlas}_{end}" for end in ("region_ids", "region_labels", f"{measure}_connectivity")]
    with reading_as(path, "QSIRecon's MATLAB file"):
        loaded = scipy.io.loadmat(path, variable_names=keys + [f"atlas_{key}" for key in keys])
        content = {key.removeprefix("atlas_"): value for key, value in loaded.items()}
        ids = content[keys[0]].ravel().astype(int)
        names = [str(np.squeeze(name)).strip() for name in content.get(keys[1], ids).ravel()]
        matrix = np.array(content[keys[2]], dtype=np.float64)
    if len(names) != len(ids) or matrix.ndim != 2 or matrix.shape[0] != matrix.shape[1]:
        raise DataError(f"{path} has arrays of the wrong shape for {atlas}. Run QSIRecon again.")
    if not (np.isfinite(matrix) & (matrix >= 0)).all():
        raise DataError(f"{path} has negative or missing values in {measure}. Run QSIRecon again.")
    if not np.tril(matrix, -1).any():
        matrix += np.triu(matrix, 1).T
    if not matrix.any():
        raise DataError(f"{path} has no streamline in {atlas}. Check QSIRecon's report.")

    names = [name for name, label in zip(names, ids, strict=True) if label]
    check_distinct(names, path)
    padded = np.pad((matrix + matrix.T) / 2, (0, 1), constant_values=np.nan)
    rows = _rows_of_regions(path, ids, len(matrix))
    return dict(zip(names, ids[ids != 0].tolist(), strict=True)), padded[np.ix_(rows, rows)]


def _rows_of_regions(path: Path, ids: np.ndarray, size: int) -> np.ndarray:
    """Return each region's row, or ``size`` for one without. Label 0 is no region."""
    if size == len(ids):
        return np.flatnonzero(ids)
    labels = ids[ids != 0]
    if size == len(labels):
        return np.arange(size)
    # MRtrix has a row for each label up to the largest that it meets in the image, and QSIRecon
    # numbers the regions from 1 beforehand. So a short matrix lacks the table's last regions.
    if len(labels) / 2 < size < len(labels):
        return np.minimum(np.arange(len(labels)), size)
    if size == labels.max():
        return labels - 1
    raise DataError(f"{path} has {size} rows for {len(labels)} regions. Run QSIRecon again.")


def match_regions(path: Path, found: Mapping[str, int], wanted: Mapping[str, int]) -> list[int]:
    """Return the position of each of an atlas's regions among a file's.

    Both give label values by name. Regions go by name. Label values serve for a file without
    names, and for a few that are named otherwise if the rest have the same values in both.
    """
    own, known = ({_respelled(name): name for name in names} for names in (found, wanted))
    matches = match_names(own, known, NODE, path)
    labels = {known[match]: found[own[name]] for name, match in matches.items()}
    has_names = any(name != str(label) for name, label in found.items())
    is_most = 2 * len(labels) > len(wanted)
    if not has_names or (is_most and all(wanted[name] == labels[name] for name in labels)):
        labels = dict(wanted)
    rows = {label: row for row, label in enumerate(found.values())}
    missing = [name for name in wanted if labels.get(name) not in rows]
    if not missing and len(rows) == len(found):
        return [rows[labels[name]] for name in wanted]
    raise DataError(
        f"{path} names its regions otherwise than the atlas does: it lacks {listed(missing, 4)}, "
        f"and starts with {listed(found, 4)}. Give --atlas the label image that QSIRecon used."
    )


def _respelled(name: str) -> str:
    # Copies of AAL differ in this.
    return re.sub("(?i)cerebellum", "Cerebelum", name)
