"""Read a preprocessed diffusion image with its mask and gradients."""

from pathlib import Path

import numpy as np

from bids_conn.connectomes.orientations import Diffusion
from bids_conn.errors import DataError
from bids_conn.io.images import load_image, read_volume, stream_values
from bids_conn.io.tables.number_lists import read_number_rows


def read_diffusion(
    image_path: Path, mask_path: Path, gradient_files: tuple[Path, ...]
) -> Diffusion:
    """Read the voxels inside the mask, a few volumes at a time.

    ``gradient_files`` is an MRtrix ``.b`` table, or a ``.bval`` and a ``.bvec`` file.
    """
    image = load_image(image_path)
    if len(image.shape) != 4:
        raise DataError(f"{image_path} has the shape {image.shape}, but must be a 4-D series.")
    *grid, n_volumes = image.shape
    values, mask_affine = read_volume(mask_path)
    mask = values > 0
    if list(mask.shape) != grid or not np.allclose(mask_affine, image.affine, atol=0.01):
        raise DataError(f"{mask_path} is not on the grid of {image_path}. Use QSIPrep's own mask.")
    if not mask.any():
        raise DataError(f"{mask_path} is empty. Check QSIPrep's report for this participant.")

    axes = image.affine[:3, :3] / np.linalg.norm(image.affine[:3, :3], axis=0)
    may_be_mirrored = False
    if len(gradient_files) == 1:
        table = _per_volume(gradient_files[0], 4, image_path, n_volumes)
        b_values, directions = table[:, 3], table[:, :3] @ np.linalg.inv(axes).T
    else:
        b_values = _per_volume(gradient_files[0], 1, image_path, n_volumes)[:, 0]
        directions = _per_volume(gradient_files[1], 3, image_path, n_volumes)
        # On such grids BIDS stores x negated, and QSIPrep does not.
        may_be_mirrored = bool(np.linalg.det(axes) > 0)
        directions[:, 0] *= -1 if may_be_mirrored else 1
    if not (np.isfinite(b_values) & (b_values >= 0)).all():
        raise DataError(f"{gradient_files[0]} has a missing or negative b-value. Restore it.")

    voxels = np.ravel_multi_index(np.nonzero(mask), grid, order="F")
    signal = np.empty((len(voxels), n_volumes), dtype=np.float32)
    done = 0
    for volumes in stream_values(image_path, n_volumes, mask.size):
        scaled = volumes[:, voxels] * image.dataobj.slope + image.dataobj.inter
        signal[:, done : done + len(volumes)] = scaled.T
        done += len(volumes)
    signal[~np.isfinite(signal).all(axis=1)] = 0
    # Some converters write NaN as the direction of an unweighted volume.
    directions = np.nan_to_num(directions)
    return Diffusion(signal, mask, image.affine, b_values, directions, may_be_mirrored)


def _per_volume(path: Path, width: int, image: Path, n_volumes: int) -> np.ndarray:
    """Return (volumes, width) numbers from a file that lists them either way round."""
    table = read_number_rows(path)
    for candidate in (table, table.T):
        if candidate.shape == (n_volumes, width):
            return candidate
    raise DataError(
        f"The gradients do not match the image: {path} holds {table.shape[0]} × {table.shape[1]} "
        f"numbers, but {image.name} has {n_volumes} volumes, which need {width} each. Use the "
        "files that were written with this image."
    )
