"""Write simulated data as fMRIPrep, QSIRecon and FreeSurfer lay out theirs."""

from collections.abc import Mapping
from functools import cache
from pathlib import Path

import nibabel as nib
import numpy as np
import pandas as pd
from isal import igzip
from nibabel.freesurfer import write_annot, write_morph_data
from scipy import ndimage
from scipy.io import savemat

from bids_conn.connectomes.denoising import EXPANSIONS, expand
from bids_conn.connectomes.functional import resample_nearest
from bids_conn.io.atlases.loading import load_atlas
from bids_conn.io.bids.discovery import DESCRIPTION
from bids_conn.io.files import write_json
from bids_conn.io.freesurfer.cortical_atlases import ANNOTATIONS, region_names
from bids_conn.io.freesurfer.recon_all import VIEW_FILES
from bids_conn.io.tables.tsv import write_table
from bids_conn.runtime.folders import write_bytes

SPACE = "MNI152NLin2009cAsym"
_MOTION = ["trans_x", "trans_y", "trans_z", "rot_x", "rot_y", "rot_z"]
_TISSUE = ["white_matter", "csf", "global_signal"]
_CORNER, _EXTENT = np.array([-78.0, -111.0, -63.0]), np.array([156.0, 189.0, 150.0])
_BASELINE, _AMPLITUDE = 1000.0, 10.0
_HEAD_RADIUS = 50.0
_COMPONENTS = 5
_REPETITION_TIME = 2.0
_COSINE_PERIOD = 128.0
# Each region's vertices deviate from its mean by these amounts, which sum to zero.
_DEVIATIONS = np.array([-0.03, -0.01, 0.0, 0.04])


def describe_as(folder: Path, program: str) -> None:
    """Describe a folder as a program's output, and as simulated."""
    maker = {"Name": program, "Description": "Simulated by bids-conn"}
    stated = {"Name": f"Simulated {program} outputs", "BIDSVersion": "1.11.0", "Simulated": True}
    write_json(folder / DESCRIPTION, stated | {"DatasetType": "derivative", "GeneratedBy": [maker]})


def write_fmriprep(
    folder: Path, series: Mapping[str, np.ndarray], rng: np.random.Generator
) -> None:
    """Write a resting-state run with nuisance signal for each participant.

    Parameters
    ----------
    folder
        Becomes the derivative dataset, which says that it is simulated.
    series
        By participant (``sub-01``), (volumes, 116) series in AAL's order with a
        standard deviation near 1. The default strategy needs 60 volumes at 2 s.
    """
    describe_as(folder, "fmriprep")
    for participant, signal in series.items():
        confounds = simulate_confounds(len(signal), _REPETITION_TIME, rng)
        painted = add_nuisance(signal, confounds, rng)
        write_run(folder, f"{participant}_task-rest", painted, confounds)


def write_run(
    folder: Path,
    stem: str,
    means: np.ndarray,
    confounds: pd.DataFrame,
    repetition_time: float = _REPETITION_TIME,
    voxel_size: float = 6.0,
    space: str = SPACE,
) -> Path:
    """Write one run whose regions hold exactly the (volumes, 116) ``means``; return its image.

    ``stem`` holds the run's entities, as in ``sub-01_ses-a_task-rest``. Up to a ``voxel_size`` of
    6 mm, every region has voxels.
    """
    labels, brain, affine = aal_grid(voxel_size)
    func = folder.joinpath(*(p for p in stem.split("_") if p.startswith(("sub-", "ses-"))), "func")
    # Column 0 is the background, and the last one the brain between the regions.
    palette = np.column_stack([np.zeros(len(means)), means, np.full(len(means), 0.8 * _BASELINE)])
    columns = np.where(brain & (labels == 0), palette.shape[1] - 1, labels)
    bold = nib.Nifti1Image(palette.astype(np.float32).take(columns.T, axis=1).T, affine)
    bold.header.set_zooms((voxel_size,) * 3 + (repetition_time,))
    bold.header.set_xyzt_units("mm", "sec")
    prefix = f"{stem}_space-{space}"
    path = func / f"{prefix}_desc-preproc_bold.nii.gz"
    save_image(path, bold)
    save_image(
        func / f"{prefix}_desc-brain_mask.nii.gz", nib.Nifti1Image(brain.astype("u1"), affine)
    )
    write_json(func / f"{prefix}_desc-preproc_bold.json", {"RepetitionTime": repetition_time})
    write_table(func / f"{stem}_desc-confounds_timeseries.tsv", confounds)
    components = [name for name in confounds if name.startswith("a_comp_cor")]
    write_json(
        func / f"{stem}_desc-confounds_timeseries.json",
        {name: {"Method": "aCompCor", "Mask": "combined", "Retained": True} for name in components},
    )
    return path


def save_image(path: Path, image: nib.Nifti1Image) -> None:
    """Write a gzipped image, several times quicker than nibabel does."""
    write_bytes(path, igzip.compress(image.to_bytes(), compresslevel=1, mtime=0))


@cache
def aal_grid(voxel_size: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return AAL116 on a coarse grid, a brain mask around it, and the grid's affine."""
    affine = nib.affines.from_matvec(voxel_size * np.eye(3), _CORNER)
    shape = (_EXTENT // voxel_size + 1).astype(int)
    labels = resample_nearest(*load_atlas("AAL116").volume(), shape, affine)
    closed = ndimage.binary_closing(labels > 0, iterations=max(1, round(12 / voxel_size)))
    return labels, ndimage.binary_fill_holes(closed | (labels > 0)), affine


def simulate_confounds(
    volumes: int, repetition_time: float, rng: np.random.Generator
) -> pd.DataFrame:
    """Return a table with fMRIPrep's columns: drifting motion with jerks, and tissue signals."""
    restlessness = rng.lognormal(np.log(0.02), 0.3)
    jerks = 1 + 6 * (rng.random((volumes, 1)) < 0.02)
    steps = restlessness * jerks * rng.standard_normal((volumes, 6))
    motion = np.cumsum(steps, axis=0) / np.repeat([1, _HEAD_RADIUS], 3)
    slow = ndimage.gaussian_filter1d(rng.standard_normal((volumes, 3 + _COMPONENTS)), 1.5, axis=0)
    base = np.hstack([motion, _BASELINE + _AMPLITUDE * slow[:, :3]])
    names = [name + ending for ending in EXPANSIONS for name in _MOTION + _TISSUE]
    columns = dict(zip(names, expand(base).T, strict=True))
    columns["framewise_displacement"] = np.abs(steps).sum(axis=1)
    columns["std_dvars"] = 0.9 + 0.6 * columns["framewise_displacement"]
    for name, values in columns.items():
        if "derivative" in name or name in ("framewise_displacement", "std_dvars"):
            values[0] = np.nan
    for number in range(_COMPONENTS):
        columns[f"a_comp_cor_{number:02d}"] = slow[:, 3 + number]
    for number in range(int(2 * volumes * repetition_time / _COSINE_PERIOD)):
        phase = np.pi * (number + 1) * (np.arange(volumes) + 0.5) / volumes
        columns[f"cosine{number:02d}"] = np.sqrt(2 / volumes) * np.cos(phase)
    columns["non_steady_state_outlier00"] = (np.arange(volumes) == 0).astype(float)
    return pd.DataFrame(columns).round(10)


def add_nuisance(
    signal: np.ndarray, confounds: pd.DataFrame, rng: np.random.Generator
) -> np.ndarray:
    """Return intensities: the signal, with motion, tissue signal, drift and a bright start."""
    nuisance = confounds[_MOTION + _TISSUE].to_numpy()
    nuisance = (nuisance - nuisance.mean(axis=0)) / nuisance.std(axis=0)
    loadings = rng.normal(0.2, 0.3, (nuisance.shape[1], signal.shape[1]))
    drift = np.linspace(-1, 1, len(signal))[:, None] * rng.standard_normal(signal.shape[1])
    unsteady = 10 * confounds.filter(like="non_steady_state").to_numpy().sum(axis=1, keepdims=True)
    return _BASELINE + _AMPLITUDE * (signal + nuisance @ loadings + drift + unsteady)


def write_freesurfer(
    subjects_dir: Path,
    means: Mapping[str, Mapping[str, Mapping[str, np.ndarray]]],
    atlas: str = "aparc",
) -> None:
    """Write the annotations and per-vertex files that the participant level reads.

    Parameters
    ----------
    subjects_dir
        Where the subject folders go.
    means
        ``means["sub-01"]["lh"]["thickness"]`` holds one value for each of
        ``region_names(atlas)``. The views are ``thickness``, ``sulc``, ``curv`` and ``maxcurv``.
    atlas
        ``aparc``, ``DKT`` or ``a2009s``.
    """
    names = ["unknown", *region_names(atlas)]
    colours = np.zeros((len(names), 4), dtype=int)
    colours[:, 0] = np.arange(1, len(names) + 1)
    # The medial wall comes first, partly unlabelled and partly "unknown".
    labels = np.repeat(np.arange(-1, len(names)), len(_DEVIATIONS))
    for subject, hemispheres in means.items():
        label_dir, surf_dir = subjects_dir / subject / "label", subjects_dir / subject / "surf"
        label_dir.mkdir(parents=True, exist_ok=True)
        surf_dir.mkdir(exist_ok=True)
        for hemisphere, views in hemispheres.items():
            annotation = label_dir / f"{hemisphere}.{ANNOTATIONS[atlas][0]}.annot"
            write_annot(annotation, labels, colours, names)
            for view, regional in views.items():
                values = (np.r_[0, 0, regional][:, None] + _DEVIATIONS).ravel()
                write_morph_data(surf_dir / f"{hemisphere}.{VIEW_FILES[view][0]}", values)


def write_qsirecon(root: Path, counts: Mapping[str, np.ndarray]) -> Path:
    """Write a QSIRecon dataset on AAL116, and return the workflow's folder within it.

    Parameters
    ----------
    root
        QSIRecon's output folder, as in ``study/derivatives/qsirecon``.
    counts
        For each participant (``sub-01``), a symmetric (116, 116) matrix in the atlas's order.
    """
    folder = root / "derivatives" / "qsirecon-MRtrix3_act-HSVS"
    for dataset in (root, folder):
        describe_as(dataset, "qsirecon")
    names = load_atlas("AAL116").names
    regions = {
        "atlas_AAL116_region_ids": np.arange(1, len(names) + 1),
        "atlas_AAL116_region_labels": np.array(names, dtype=object),
    }
    for participant, matrix in counts.items():
        path = folder / participant / "dwi" / f"{participant}_space-T1w_connectivity.mat"
        path.parent.mkdir(parents=True, exist_ok=True)
        content = {**regions, "atlas_AAL116_radius2_count_connectivity": matrix.astype(float)}
        savemat(path, content, long_field_names=True)
    return folder
