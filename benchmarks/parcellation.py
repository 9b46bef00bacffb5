"""One 2 mm run of 225 volumes, from its file to denoised series, beside nilearn.

Each side runs in a fresh process, so that its peak memory is its own. Times are processor
time without imports. Ours also covers the correlations, figures and written files.
"""

import gc
import multiprocessing
import os
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from operator import call
from pathlib import Path

import nibabel as nib
import numpy as np

from benchmarks.common import print_table
from bids_conn.workflows.participant.runner.execution import new_workflow

SHAPE, VOLUMES, REPETITION_TIME = (97, 115, 97), 225, 2.0
AFFINE = nib.affines.from_matvec(2.0 * np.eye(3), [-96.5, -132.5, -78.5])
STEM = "sub-01/func/sub-01_task-rest"
IMAGE = f"{STEM}_space-MNI152NLin2009cAsym_desc-preproc_bold.nii.gz"
MASK = f"{STEM}_space-MNI152NLin2009cAsym_desc-brain_mask.nii.gz"


def write_run(folder: Path) -> None:
    """Write a float32 run on fMRIPrep's 2 mm grid, with noise in every voxel of the head."""
    from isal import igzip
    from scipy import ndimage

    from bids_conn.connectomes.functional import resample_nearest
    from bids_conn.io.atlases.loading import load_atlas
    from bids_conn.io.tables.tsv import write_table
    from bids_conn.simulate import datasets

    rng = np.random.default_rng(0)
    labels = resample_nearest(*load_atlas("AAL116").volume(), SHAPE, AFFINE)
    head = ndimage.binary_dilation(labels > 0, iterations=5)
    confounds = datasets.simulate_confounds(VOLUMES, REPETITION_TIME, rng)
    means = datasets.add_nuisance(rng.standard_normal((VOLUMES, 117)), confounds, rng)
    write_table(folder / f"{STEM}_desc-confounds_timeseries.tsv", confounds)
    datasets.save_image(folder / MASK, nib.Nifti1Image(head.astype("u1"), AFFINE))

    header = nib.Nifti1Image(np.zeros((1, 1, 1, 1), np.float32), AFFINE).header
    header.set_data_shape((*SHAPE, VOLUMES))
    header.set_zooms((2, 2, 2, REPETITION_TIME))
    header.set_xyzt_units("mm", "sec")
    inside, regions = head.ravel("F"), labels.T[head.T]
    volume = np.zeros(head.size, np.float32)
    with igzip.open(folder / IMAGE, "wb") as stream:
        header.write_to(stream)
        for row in means:
            volume[inside] = row[regions] + 20 * rng.standard_normal(len(regions))
            stream.write(volume.tobytes())


def ours(folder: Path) -> tuple[float, float, np.ndarray]:
    """Run the participant level's job for the run; return seconds, peak MiB and the series."""
    # A worker has these loaded, so they count towards its memory.
    import nipype  # noqa: F401
    import scipy.signal  # noqa: F401

    from bids_conn.io.atlases.loading import load_atlas
    from bids_conn.io.store.matrices import find_matrices, read_series
    from bids_conn.settings import ParticipantSettings
    from bids_conn.workflows.participant.func import bold
    from bids_conn.workflows.participant.runner import bookkeeping

    out = folder / "out"
    new_workflow("loaded")  # like nilearn, nipype is imported once for all runs
    gc.freeze()  # as the scheduler does before it starts a worker
    start = time.process_time()
    load_atlas("AAL116", "MNI152NLin2009cAsym")
    seconds = time.process_time() - start
    # nilearn is handed its files, so finding them is not timed.
    (job,) = bold.plan(ParticipantSettings(bids_dir=folder, output_dir=out, work_dir=out)).jobs
    start = time.process_time()
    bookkeeping.run_and_record(out, job)
    seconds += time.process_time() - start
    return seconds, peak_mebibytes(), read_series(find_matrices(out)[0])


def nilearn(folder: Path) -> tuple[float, float, np.ndarray]:
    """Do the same with ``NiftiLabelsMasker``."""
    from nilearn.interfaces.fmriprep import load_confounds
    from nilearn.maskers import NiftiLabelsMasker

    from bids_conn.io.atlases.loading import load_atlas

    atlas, image = load_atlas("AAL116").files[0], str(folder / IMAGE)
    start = time.process_time()
    confounds, keep = load_confounds(image, ("motion", "wm_csf", "global_signal"), motion="basic")
    masker = NiftiLabelsMasker(
        atlas,
        mask_img=folder / MASK,
        standardize="zscore_sample",
        detrend=True,
        high_pass=0.01,
        low_pass=0.1,
        t_r=REPETITION_TIME,
        reports=False,
    )
    series = masker.fit_transform(image, confounds=confounds, sample_mask=keep)
    return time.process_time() - start, peak_mebibytes(), series


def peak_mebibytes() -> float:
    """Return this process's peak resident memory. ``getrusage`` would include its parent's."""
    status = Path("/proc/self/status").read_text()
    return int(status.split("VmHWM:")[1].split()[0]) / 1024


def main() -> None:
    """Print the times, the peaks of memory, and how far the two results differ."""
    os.environ["NIPYPE_NO_ET"] = "1"
    context = multiprocessing.get_context("spawn")
    with (
        tempfile.TemporaryDirectory() as name,
        ProcessPoolExecutor(1, context, max_tasks_per_child=1) as pool,
    ):
        write_run(Path(name))
        size = (Path(name) / IMAGE).stat().st_size / 1e6
        own, peer = pool.map(call, (ours, nilearn), [Path(name)] * 2)
    print_table(
        [f"{VOLUMES} volumes at 2 mm, {size:.0f} MB", "seconds", "peak MiB", "speed-up"],
        [
            ["bids-conn", own[0], round(own[1]), peer[0] / own[0]],
            ["nilearn NiftiLabelsMasker", peer[0], round(peer[1]), 1],
        ],
    )
    print(f"\nLargest difference of the standardised series: {np.abs(own[2] - peer[2]).max():.1e}")


if __name__ == "__main__":
    main()
