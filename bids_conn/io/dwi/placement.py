"""Bring an atlas into the space of a participant's streamlines, through ANTs's transforms."""

from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import nibabel as nib
import numpy as np
import scipy  # loads scipy.ndimage only if it is used
from nibabel.affines import apply_affine

from bids_conn.connectomes.functional import share_of_nodes
from bids_conn.connectomes.structural import Parcellation
from bids_conn.errors import MissingInputError, UsageError
from bids_conn.io.atlases.atlas import Atlas
from bids_conn.io.atlases.loading import MNI_SPACES, is_atlas_file, load_atlas
from bids_conn.io.bids.names import parse_entities
from bids_conn.io.dwi.dwi_files import NATIVE_SPACES
from bids_conn.io.files import reading_as
from bids_conn.io.images import read_volume, same_grid


def map_points(transform: Path, points: np.ndarray) -> np.ndarray:
    """Map (n, 3) points in RAS millimetres.

    A file named ``from-A_to-B`` resamples images from A to B, so it maps points from B to A.
    """
    from nitransforms.io.itk import ITKCompositeH5  # slow to import, and seldom needed

    remedy = "Copy it again from QSIPrep's output."
    with reading_as(transform, "an ANTs composite transform", remedy):
        if not (steps := ITKCompositeH5.from_filename(transform)):
            raise ValueError("it lists no step")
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


class Placement(NamedTuple):
    """How one atlas reaches the streamlines. It names files, and holds no image."""

    #: The arguments of ``load_atlas``.
    name: str
    template: str | None
    #: From the template to the participant; None if the atlas already lies where they do.
    transform: Path | None = None

    @property
    def atlas(self) -> Atlas:
        """The atlas, as it is stored."""
        return load_atlas(self.name, self.template)

    @property
    def files(self) -> tuple[Path, ...]:
        """What placing it reads."""
        return (*self.atlas.files, *filter(None, [self.transform]))


def choose_placement(
    name: str,
    participant: str,
    source: Path,
    space: str,
    transforms: Mapping[str, Path],
    mask: Path | None,
) -> Placement:
    """Decide how an atlas reaches a diffusion image or tractogram.

    Parameters
    ----------
    name
        As given to ``--atlas``.
    participant, source, space
        The label, the image or tractogram, and its space; empty if nothing states it.
    transforms, mask
        The participant's transforms by template, and brain mask, as far as QSIPrep's are there.

    Raises
    ------
    MissingInputError
        If the atlas needs a transform that is not there.
    """
    if space and space not in NATIVE_SPACES:
        load_atlas(name, space)
        return Placement(name, space)
    atlas = load_atlas(name)
    if atlas.is_cifti:
        raise UsageError(f"{name} labels a surface. Streamlines need a 3-D label image.")
    unstated = not atlas.spaces
    owner = parse_entities(atlas.files[0].name).get("sub")
    seems_own = unstated and ((owner and transforms) or (mask and same_grid(atlas.files[0], mask)))
    if seems_own or set(atlas.spaces) & set(NATIVE_SPACES):
        if owner not in (None, participant):
            raise MissingInputError(
                f"{atlas.files[0]} is sub-{owner}'s own atlas, and does not fit {source}. Run each "
                "participant with theirs, or name the atlas's template with space- in its name."
            )
        return Placement(name, None)
    templates = atlas.spaces if atlas.spaces and is_atlas_file(name) else MNI_SPACES
    if template := next((one for one in templates if one in transforms), None):
        return Placement(name, template, transforms[template])
    if unstated and (not space or owner):
        return Placement(name, None)
    remedy = (
        "If the atlas already lies in that space, put space-ACPC in its name"
        if space
        else f"If the streamlines already lie in the template, say so: --space {templates[0]}"
    )
    raise MissingInputError(
        f"The atlas {atlas.label} cannot be brought into the space of {source}: there is no "
        f"anat/*_from-{templates[0]}_to-ACPC_mode-image_xfm.h5 for this participant. Give "
        f"QSIPrep's output, with its anat folders, to --derivatives. {remedy}."
    )


def place(placement: Placement, mask: Path | None) -> tuple[Parcellation, np.ndarray]:
    """Return the atlas in the streamlines' space, and each region's share inside the mask.

    With a transform, each voxel of the mask's grid takes the label that it maps to.
    """
    n_nodes = len(placement.atlas.nodes)
    parcellation = Parcellation(*placement.atlas.volume(), n_nodes)
    if mask is None:
        return parcellation, np.ones(n_nodes)
    brain = read_brain(mask)
    if placement.transform:
        shape = brain.labels.shape
        centres = apply_affine(brain.affine, np.indices(shape, dtype=np.int16).reshape(3, -1).T)
        labels = parcellation.labels_at(map_points(placement.transform, centres))
        parcellation = Parcellation(labels.reshape(shape), brain.affine, n_nodes)
    voxels = np.nonzero(parcellation.labels)
    inside = brain.labels_at(apply_affine(parcellation.affine, np.column_stack(voxels)))
    return parcellation, share_of_nodes(parcellation.labels[voxels], inside > 0, n_nodes)


def read_brain(mask: Path) -> Parcellation:
    """Return a brain mask as an atlas of one region."""
    values, affine = read_volume(mask)
    return Parcellation((values > 0).astype(np.uint8), affine, 1)
