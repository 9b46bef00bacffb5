"""Stream a BOLD series into the regional means of one or more atlases."""

import itertools
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import nibabel as nib
import numpy as np

from bids_conn.connectomes import functional
from bids_conn.errors import DataError
from bids_conn.io.atlases.atlas import Atlas
from bids_conn.io.atlases.grayordinates import places_of, share_a_grid
from bids_conn.io.func.fmriprep import BoldRun, is_cifti
from bids_conn.io.images import load_image, read_volume, stream_values

_GREY_MATTER_THRESHOLD = 0.5
_SLICES_SHOWN = 7


class RegionalMeans(NamedTuple):
    """One run on one atlas."""

    #: (volumes, nodes); NaN for a node without voxels.
    means: np.ndarray
    #: (nodes,) the share of each region that lies in the brain mask.
    coverage: np.ndarray
    #: (nodes,) the share of that which is averaged: less than 1 where grey matter is masked.
    retained: np.ndarray
    #: (2, slices, x, y) axial slices of the first volume and of the node numbers, with x to
    #: the right and y to the front. Empty for CIFTI.
    slices: np.ndarray


def count_volumes(path: Path) -> int:
    """Return the length of a series, from its header."""
    shape = load_image(path).shape
    if len(shape) != (2 if is_cifti(path) else 4) or shape[0 if is_cifti(path) else 3] < 2:
        raise DataError(f"{path} has the shape {shape}, so it is not a series. Make it again.")
    return shape[0 if is_cifti(path) else 3]


def grey_matter_rule(run: BoldRun, atlas: Atlas, option: str) -> str:
    """Return which regions ``--grey-matter`` masks in this run: ``all``, ``cortex`` or ``none``."""
    if option == "auto":
        option = "cortex" if atlas.into_white_matter else "none"
    return option if run.grey_matter else "none"


def parcellate(run: BoldRun, atlases: Sequence[Atlas], grey_matter: str) -> list[RegionalMeans]:
    """Average each region's voxels in the brain mask, and in grey matter as that option says.

    The image is read once, a few volumes at a time.
    """
    volumes = count_volumes(run.image)
    if run.mask is None:
        return [_parcellate_cifti(run.image, atlas) for atlas in atlases]
    image = load_image(run.image)
    shape, affine = image.shape[:3], image.affine
    if not np.isfinite(affine).all() or np.linalg.matrix_rank(affine) < 4:
        raise DataError(f"{run.image} has no valid position in space. Make it again.")
    chunks = stream_values(run.image, volumes, int(np.prod(shape)))
    head = next(chunks)
    first = head[0].reshape(shape, order="F")
    brain = _on_grid(run.mask, 0.5, shape, affine) & np.isfinite(first)
    rules = [grey_matter_rule(run, atlas, grey_matter) for atlas in atlases]
    grey = brain
    if run.grey_matter and set(rules) != {"none"}:
        grey = _on_grid(run.grey_matter, _GREY_MATTER_THRESHOLD, shape, affine)

    placed = [_place(atlas, shape, affine.tobytes()) for atlas in atlases]
    regions = [
        functional.index_regions(labels, brain & (grey | ~_masked(atlas, rule)[labels]), len(seen))
        for atlas, rule, (labels, seen) in zip(atlases, rules, placed, strict=True)
    ]
    means = [
        [functional.regional_means(chunk, voxels) for voxels in regions]
        for chunk in itertools.chain([head], chunks)
    ]
    return [
        RegionalMeans(
            np.vstack(pieces) * image.dataobj.slope + image.dataobj.inter,
            seen * functional.share_of_nodes(labels, brain, len(seen)),
            voxels.sizes / np.bincount(labels[brain], minlength=len(seen) + 1)[1:].clip(1),
            _axial_slices(first * image.dataobj.slope, labels, affine),
        )
        for pieces, voxels, (labels, seen) in zip(
            zip(*means, strict=True), regions, placed, strict=True
        )
    ]


def _masked(atlas: Atlas, rule: str) -> np.ndarray:
    """Tell, for each node number from 0, whether only its grey matter is averaged."""
    is_cortex = np.append(False, atlas.nodes["index"].isin(atlas.into_white_matter))
    return is_cortex if rule == "cortex" else np.full(len(is_cortex), rule == "all")


def _on_grid(
    path: Path, threshold: float, shape: tuple[int, ...], affine: np.ndarray
) -> np.ndarray:
    values, own_affine = read_volume(path)
    chosen = (values >= threshold).astype(np.uint8)
    if not chosen.any():
        raise DataError(f"{path} is empty. Check this participant's preprocessing.")
    return functional.resample_nearest(chosen, own_affine, shape, affine) > 0


@lru_cache(maxsize=8)
def _place(atlas: Atlas, shape: tuple[int, ...], affine: bytes) -> tuple[np.ndarray, np.ndarray]:
    """Return node numbers on a grid, and each node's share in it. Most runs share their grid."""
    grid = (*atlas.volume(), shape, np.frombuffer(affine).reshape(4, 4))
    return functional.resample_nearest(*grid), functional.share_in_view(*grid, len(atlas.nodes))


def _axial_slices(volume: np.ndarray, labels: np.ndarray, affine: np.ndarray) -> np.ndarray:
    orientation = nib.io_orientation(affine)
    pair = [nib.apply_orientation(array, orientation) for array in (volume, labels)]
    filled = np.flatnonzero(pair[1].any(axis=(0, 1)))
    ends = filled[[0, -1]] if len(filled) else (0, pair[1].shape[2] - 1)
    heights = np.linspace(ends[0], ends[1], _SLICES_SHOWN + 2)[1:-1].round().astype(int)
    return np.stack([array[:, :, heights].transpose(2, 0, 1) for array in pair]).astype(np.float32)


def _parcellate_cifti(path: Path, atlas: Atlas) -> RegionalMeans:
    image, parcels = load_image(path), atlas.grayordinates()
    models = image.header.get_axis(1)
    if not all(share_a_grid(models, axis) for axis in parcels.axes):
        raise DataError(
            f"{path} and the atlas {atlas.files[0].name} lie on different meshes or grids. "
            "Give an atlas of the same density, such as 91k."
        )
    labels = parcels.labels_at(places_of(models))
    volumes, n = image.shape[0], len(atlas.nodes)
    chunks = stream_values(path, len(labels), volumes)
    means, counts = functional.grayordinate_means(chunks, labels, n, volumes)
    coverage = counts / np.bincount(parcels.labels, minlength=n + 1)[1:].clip(1)
    means = means * image.dataobj.slope + image.dataobj.inter
    return RegionalMeans(means, coverage, np.ones(n), np.empty(0))
