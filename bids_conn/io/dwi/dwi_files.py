"""Find what QSIPrep and QSIRecon leave in ``dwi`` folders, and read a diffusion image."""

import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from bids_conn.connectomes.structural import Diffusion
from bids_conn.errors import DataError, MissingInputError
from bids_conn.io.bids.discovery import ENTITY_NAMES, Dataset, index_files, list_files, read_query
from bids_conn.io.bids.names import Match, parse_entities, select_by_labels, unpadded, with_only
from bids_conn.io.images import load_image, read_volume, stream_values
from bids_conn.io.tables.numeric import read_number_rows
from bids_conn.settings import Inputs

#: QSIPrep's own space, which it called ``T1w`` up to 0.23. QSIRecon uses both names.
NATIVE_SPACES = ("ACPC", "T1w")

IMAGES = re.compile(r"_space-(ACPC|T1w)_desc-preproc_dwi\.nii(\.gz)?$")
MATRICES = re.compile(r"(connectivity|connectome|network)\.mat$")
# A file of one bundle is no whole-brain tractogram.
TRACTOGRAMS = re.compile(r"^(?!.*_bundles?-).*_streamlines\.(tck|tck\.gz|trk|trk\.gz|trx)$")
WEIGHTS = re.compile(r"_streamlineweights\.(csv|txt)$")
_MASKS = re.compile(r"_space-(ACPC|T1w)_desc-brain_mask\.nii(\.gz)?$")

_PARTICIPANTS_SURVEYED = 50
_RUN_KEYS = ("sub", "ses", "acq", "ce", "rec", "dir", "run")


def survey_dwi(dataset: Dataset, name: re.Pattern[str], settings: Inputs) -> Iterator[Path]:
    """Yield files that show what a study holds, without searching all of a large one.

    Every job of an array sees the same first participants, and so decides alike.
    """
    labels = settings.participant_label
    if labels:
        folders = sorted(path.name for path in dataset.root.glob("sub-*"))[:_PARTICIPANTS_SURVEYED]
        first = [folder.removeprefix("sub-") for folder in folders]
        yield from list_files(dataset, "dwi", name, first or labels)
    yield from list_files(dataset, "dwi", name, labels)


def select_dwi(dataset: Dataset, name: re.Pattern[str], settings: Inputs) -> list[Match]:
    """Return each run and file that passes the labels, and the filter file's ``dwi`` query."""
    paths = list(list_files(dataset, "dwi", name, settings.participant_label))
    # What else a filter says, such as ``part``, is of the raw images and lost in preprocessing.
    stated = read_query(settings.bids_filter_file, "dwi")
    if paths and (query := with_only(stated, *(ENTITY_NAMES.get(k, k) for k in _RUN_KEYS))):
        passing = index_files(dataset, "dwi", re.compile(r"\."), settings, query)
        paths = [path for path in paths if path in passing]
    return select_by_labels(((run_of(path), path) for path in paths), ses=settings.session_label)


def run_of(path: Path) -> dict[str, str]:
    """Return the entities that name the acquisition behind a file."""
    return with_only(parse_entities(path.name), *_RUN_KEYS)


def workflow_of(dataset: Dataset) -> str:
    """Return the name that ``--recon`` takes."""
    return dataset.root.name.removeprefix("qsirecon-")


def gradients_beside(image: Path) -> tuple[Path, ...]:
    """Return the ``.b`` table, whose frame is beyond doubt, or else ``.bval`` and ``.bvec``."""
    stem = image.name.partition(".nii")[0]
    for endings in ((".b",), (".bval", ".bvec")):
        files = tuple(image.with_name(stem + ending) for ending in endings)
        if all(map(os.path.lexists, files)):
            return files
    raise MissingInputError(
        f"{image} has no gradients. Put {stem}.b, or {stem}.bval and {stem}.bvec, beside it."
    )


def companion(path: Path, name: re.Pattern[str]) -> Path | None:
    """Return the file of the same run, in the same folder, whose name matches."""
    others = (other for other in sorted(path.parent.iterdir()) if name.search(other.name))
    run = unpadded(run_of(path))
    return next((other for other in others if unpadded(run_of(other)) == run), None)


def mask_beside(image: Path) -> Path:
    """Return a diffusion image's brain mask."""
    if mask := companion(image, _MASKS):
        return mask
    name = image.name.replace("preproc_dwi", "brain_mask")
    raise MissingInputError(f"{image} has no brain mask. Put QSIPrep's {name} beside it.")


def find_mask(dataset: Dataset, run: dict[str, str]) -> Path | None:
    """Return the brain mask of a run, or else another that lies in the same space."""
    masks = [
        path
        for path in list_files(dataset, "dwi", _MASKS, [run["sub"]])
        if "ses" not in run or run_of(path).get("ses") == run["ses"]
    ]
    masks.sort(key=lambda path: unpadded(run_of(path)) != unpadded(run))
    return next(iter(masks + _anatomical(dataset, run, "*_desc-brain_mask.nii*")), None)


def find_anatomy(
    datasets: Sequence[Dataset], run: dict[str, str], mask: Path | None
) -> Path | None:
    """Return the T1-weighted image that lies in the space of a brain mask, if there is one."""
    own = (dataset for dataset in datasets if mask and mask.is_relative_to(dataset.root))
    found = (path for one in own for path in _anatomical(one, run, "*_desc-preproc_T1w.nii*"))
    return next(found, None)


def find_transforms(dataset: Dataset, run: dict[str, str]) -> dict[str, Path]:
    """Return, by template, the transform that resamples its images into QSIPrep's space."""
    found: dict[str, Path] = {}
    for path in _anatomical(dataset, run, "*_from-*_mode-image_xfm.h5"):
        entities = parse_entities(path.name)
        if entities.get("to") in NATIVE_SPACES:
            found.setdefault(entities["from"], path)
    return found


def _anatomical(dataset: Dataset, run: dict[str, str], pattern: str) -> list[Path]:
    """Look in the session's ``anat``, then the participant's, then the only session with one."""
    folder = dataset.root / f"sub-{run['sub']}"

    def native(anat: Path) -> list[Path]:
        spaces = {path: parse_entities(path.name).get("space") for path in anat.glob(pattern)}
        return sorted(path for path, space in spaces.items() if space in (None, *NATIVE_SPACES))

    own = native(folder / f"ses-{run.get('ses')}" / "anat") or native(folder / "anat")
    others = [] if own else [*filter(None, map(native, folder.glob("ses-*/anat")))]
    return own or (others[0] if len(others) == 1 else [])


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
