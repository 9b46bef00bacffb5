"""A diffusion phantom with known bundles, laid out as QSIPrep writes its outputs."""

from pathlib import Path
from typing import NamedTuple

import h5py
import nibabel as nib
import numpy as np
from nibabel.affines import apply_affine, from_matvec
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

from bids_conn.io.files import write_text
from bids_conn.simulate.datasets import describe_as

TEMPLATE = "MNI152NLin2009cAsym"
#: Region centres in the template, in units of the phantom's radius.
REGIONS = {
    "CrossA_L": (-0.7, -0.7, -0.35),
    "CrossA_R": (0.7, 0.7, -0.35),
    "CrossB_L": (-0.7, 0.7, -0.35),
    "CrossB_R": (0.7, -0.7, -0.35),
    "Arch_L": (-0.75, -0.3, 0.25),
    "Arch_R": (0.75, 0.1, 0.25),
    "Alone": (0.0, 0.75, 0.5),
}
#: The regions that each bundle joins, and how far its middle is lifted. Two cross; one bends.
BUNDLES = {("CrossA_L", "CrossA_R"): 0.0, ("CrossB_L", "CrossB_R"): 0.0, ("Arch_L", "Arch_R"): 0.35}

_BUNDLE_RADIUS, _REGION_RADIUS = 0.16, 0.22
# Diffusivities in mm²/s: along a fibre, across it, and in grey matter.
_AXIAL, _RADIAL, _GREY = 1.7e-3, 0.3e-3, 0.8e-3
_LPS = np.array([-1.0, -1.0, 1.0])


class Phantom(NamedTuple):
    """The files of a phantom."""

    image: Path
    #: A ``dseg`` image in template space, with its table beside it.
    atlas: Path


class _Registration(NamedTuple):
    """Native to template: a linear map about a centre, then a smooth warp."""

    matrix: np.ndarray
    centre: np.ndarray
    shift: np.ndarray
    warp_mm: float
    radius: float

    def warp(self, points: np.ndarray) -> np.ndarray:
        return self.warp_mm * np.sin(points[..., [1, 2, 0]] / self.radius * 1.5)

    def to_template(self, points: np.ndarray) -> np.ndarray:
        moved = (points - self.centre) @ self.matrix.T + self.centre + self.shift
        return moved + self.warp(moved)

    def to_native(self, points: np.ndarray) -> np.ndarray:
        moved = points
        for _ in range(30):
            moved = points - self.warp(moved)
        return (moved - self.centre - self.shift) @ np.linalg.inv(self.matrix).T + self.centre


def write_phantom(
    root: Path,
    participant: str = "01",
    *,
    axes: str = "LPS",
    moved: bool = True,
    radius: float = 26.0,
    voxel_size: float = 2.0,
    b_values: np.ndarray | None = None,
    seed: int = 0,
) -> Phantom:
    """Write one participant of a QSIPrep dataset, whose only connections are ``BUNDLES``.

    Parameters
    ----------
    root
        The dataset's folder.
    participant
        The label, without ``sub-``.
    axes
        The directions of the image's axes, such as ``LPS`` (QSIPrep's) or ``LAS``.
    moved
        Whether the head is turned, shifted and warped against the template.
    radius, voxel_size
        In millimetres.
    b_values : (volumes,)
        In s/mm². The default is 2 volumes at 0 and 32 at 2000.
    seed
        For the Rician noise, which is 1/30 of the unweighted signal.
    """
    b_values = np.array([0] * 2 + [2000] * 32) if b_values is None else b_values
    registration = _Registration(np.eye(3), np.zeros(3), np.zeros(3), 0.0, radius)
    if moved:
        turn = Rotation.from_euler("xyz", [12, -8, 35], degrees=True).as_matrix()
        centre, shift = np.array([4.0, -6.0, 2.0]), np.array([9.0, -14.0, 7.0])
        registration = _Registration(1.05 * turn, centre, shift, 0.15 * radius, radius)
    shape, affine = _grid(registration.to_native(np.zeros(3)), 1.4 * radius, voxel_size, axes)
    points = _centres(shape, affine)
    mask = np.linalg.norm(registration.to_template(points), axis=-1) < 1.3 * radius
    gradients = _spiral(len(b_values)) * (b_values > 0)[:, None]
    signal = _signal(points[mask], registration, b_values, gradients)
    noise = np.random.default_rng(seed).normal(scale=1 / 30, size=(2, *signal.shape))
    image = np.zeros((*shape, len(b_values)), dtype=np.float32)
    image[mask] = np.round(1000 * np.hypot(signal + noise[0], noise[1]))

    folder = root / f"sub-{participant}"
    stem = f"{folder}/dwi/sub-{participant}_space-ACPC_desc"
    _save(Path(f"{stem}-preproc_dwi.nii.gz"), image, affine)
    _save(Path(f"{stem}-brain_mask.nii.gz"), mask.astype(np.uint8), affine)
    np.savetxt(f"{stem}-preproc_dwi.b", np.column_stack([gradients, b_values]), fmt="%.8g")
    np.savetxt(f"{stem}-preproc_dwi.bval", b_values[None], fmt="%d")
    # Along the image's axes, and without the negation of x that BIDS asks for: as QSIPrep does.
    np.savetxt(f"{stem}-preproc_dwi.bvec", (gradients @ affine[:3, :3]).T / voxel_size, fmt="%.8f")
    name = f"sub-{participant}_from-{TEMPLATE}_to-ACPC_mode-image_xfm.h5"
    _write_transform(folder / "anat" / name, registration)
    describe_as(root, "qsiprep")
    return Phantom(Path(f"{stem}-preproc_dwi.nii.gz"), _write_atlas(root / "sourcedata", radius))


def _grid(
    centre: np.ndarray, half_width: float, voxel_size: float, axes: str
) -> tuple[tuple[int, ...], np.ndarray]:
    side = 2 * int(half_width / voxel_size) + 1
    linear = np.zeros((3, 3))
    for column, (row, sign) in enumerate(nib.orientations.axcodes2ornt(axes)):
        linear[int(row), column] = sign * voxel_size
    return (side,) * 3, from_matvec(linear, centre - linear @ np.full(3, side // 2))


def _centres(shape: tuple[int, ...], affine: np.ndarray) -> np.ndarray:
    return apply_affine(affine, np.moveaxis(np.indices(shape), 0, -1))


def _spiral(n: int) -> np.ndarray:
    """Spread unit vectors over a half sphere, in an order that keeps any run of them spread."""
    steps = np.arange(n)
    height, angle = (steps * 0.7548776662) % 1, steps * 0.5698402910 * 2 * np.pi
    ring = np.sqrt(1 - height**2)
    return np.column_stack([ring * np.cos(angle), ring * np.sin(angle), height])


def _signal(
    points: np.ndarray, registration: _Registration, b_values: np.ndarray, gradients: np.ndarray
) -> np.ndarray:
    """Return (points, volumes): the mean of one tensor a bundle, or isotropic outside them."""
    total = np.zeros((len(points), len(b_values)))
    n_bundles = np.zeros((len(points), 1))
    along = np.linspace(0, 1, 200)[:, None]
    for (head, tail), lift in BUNDLES.items():
        line = (1 - along) * REGIONS[head] + along * REGIONS[tail]
        line[:, 2:] += 4 * lift * along * (1 - along)
        line = registration.to_native(line * registration.radius)
        tangents = np.gradient(line, axis=0)
        tangents /= np.linalg.norm(tangents, axis=1, keepdims=True)
        distance, nearest = KDTree(line).query(points)
        inside = distance < _BUNDLE_RADIUS * registration.radius
        cosines = tangents[nearest[inside]] @ gradients.T
        total[inside] += np.exp(-b_values * (_RADIAL + (_AXIAL - _RADIAL) * cosines**2))
        n_bundles[inside] += 1
    return np.where(n_bundles > 0, total / np.maximum(n_bundles, 1), np.exp(-b_values * _GREY))


def _save(path: Path, array: np.ndarray, affine: np.ndarray) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    nib.save(nib.Nifti1Image(array, affine), path)


def _write_atlas(folder: Path, radius: float) -> Path:
    shape, affine = _grid(np.zeros(3), 1.1 * radius, radius / 26, "RAS")
    distance, nearest = KDTree(list(REGIONS.values())).query(_centres(shape, affine) / radius)
    path = folder / f"tpl-{TEMPLATE}_atlas-Phantom_dseg.nii.gz"
    _save(path, np.where(distance < _REGION_RADIUS, nearest + 1, 0).astype(np.uint8), affine)
    rows = "".join(f"{index}\t{name}\n" for index, name in enumerate(REGIONS, 1))
    write_text(path.with_suffix("").with_suffix(".tsv"), "index\tname\n" + rows)
    return path


def _write_transform(path: Path, registration: _Registration) -> None:
    """Write ITK's composite, in LPS. Its last step, the linear one, is applied first."""
    spacing = registration.radius / 10
    shape, affine = _grid(np.zeros(3), 2 * registration.radius, spacing, "LPS")
    field = registration.warp(_centres(shape, affine)) * _LPS
    matrix = registration.matrix * np.outer(_LPS, _LPS)
    steps = {
        "DisplacementFieldTransform": (
            [*shape, *affine[:3, 3] * _LPS, *[spacing] * 3, *np.eye(3).ravel()],
            field.transpose(2, 1, 0, 3).ravel(),
        ),
        "AffineTransform": (
            registration.centre * _LPS,
            [*matrix.ravel(), *registration.shift * _LPS],
        ),
    }
    path.parent.mkdir(parents=True, exist_ok=True)
    with h5py.File(path, "w") as file:
        for index, kind in enumerate(["CompositeTransform", *steps]):
            group = file.create_group(f"TransformGroup/{index}")
            name = [f"{kind}_double_3_3"]
            group.create_dataset("TransformType", data=name, dtype=h5py.string_dtype("ascii"))
            if kind in steps:
                group["TransformFixedParameters"], group["TransformParameters"] = steps[kind]
