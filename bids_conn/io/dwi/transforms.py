"""Map points through the composite transforms that ANTs writes for QSIPrep."""

from pathlib import Path

import nibabel as nib
import numpy as np
import scipy  # loads scipy.ndimage only if it is used
from nibabel.affines import apply_affine
from nitransforms.io.base import TransformIOError
from nitransforms.io.itk import ITKCompositeH5

from bids_conn.errors import DataError
from bids_conn.io.files import require_file


def map_points(transform: Path, points: np.ndarray) -> np.ndarray:
    """Map (n, 3) points in RAS millimetres.

    A file named ``from-A_to-B`` resamples images from A to B, so it maps points from B to A.
    """
    require_file(transform)
    try:
        steps = ITKCompositeH5.from_filename(transform)
        if not steps:
            raise ValueError("it lists no step")
    except (OSError, KeyError, ValueError, TransformIOError) as error:
        raise DataError(
            f"{transform} cannot be read as an ANTs composite transform ({error}). Copy it again "
            "from QSIPrep's output."
        ) from error
    # ITK applies the step that is listed last first.
    for step in reversed(steps):
        if isinstance(step, nib.Nifti1Image):
            points = points + _displacements(step, points)
        else:
            points = apply_affine(step.to_ras(), points)
    return points


def _displacements(field: nib.Nifti1Image, points: np.ndarray) -> np.ndarray:
    """Interpolate as ITK does: linearly, and as zero beyond the outermost voxels."""
    voxels = apply_affine(np.linalg.inv(field.affine), points)
    vectors = np.asarray(field.dataobj)
    shifts = [
        scipy.ndimage.map_coordinates(vectors[..., a], voxels.T, order=1, mode="nearest")
        for a in range(3)
    ]
    inside = ((voxels >= -0.5) & (voxels < np.array(field.shape[:3]) - 0.5)).all(axis=1)
    return np.column_stack(shifts) * inside[:, None]
