"""Time and memory of tracking and of counting streamlines, each in a process of its own.

The phantom has a brain's size at 2 mm, but far less white matter, so the first table also gives
the time for 100,000 streamlines. Times include starting Python and reading the files; those of
counting are medians of five.
"""

import argparse
import multiprocessing
import resource
import shutil
import subprocess
import tempfile
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import nibabel as nib
import numpy as np

from benchmarks.common import print_table


def usage(job: Callable[..., int], *arguments: object) -> tuple[int, float, int]:
    """Return a job's count of streamlines, and its process's seconds and peak MiB."""
    count = job(*arguments)
    used = resource.getrusage(resource.RUSAGE_SELF)
    return count, used.ru_utime + used.ru_stime, used.ru_maxrss // 1024


def measure(job: Callable[..., int], *arguments: object) -> tuple[int, float, int]:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(usage, job, *arguments).result()


def simulate(folder: Path, n_streamlines: int) -> int:
    """Write the phantom, AAL, and straight streamlines of 60 points between its regions."""
    from benchmarks.simulations.phantom import write_phantom
    from bids_conn.io.atlases.loading import load_atlas

    write_phantom(folder / "qsiprep", radius=56, b_values=np.array([0] * 4 + [2000] * 60))
    labels, affine = load_atlas("AAL116").volume()
    nib.save(nib.Nifti1Image(labels, affine), folder / "aal.nii")
    random = np.random.default_rng(0)
    voxels = random.choice(np.argwhere(labels), (n_streamlines, 2))
    ends = nib.affines.apply_affine(affine, voxels + random.normal(size=voxels.shape))
    along = np.linspace(0, 1, 60, dtype=np.float32)[:, None]
    heads, tails = ends.astype(np.float32).transpose(1, 0, 2)[:, :, None]
    points = np.full((n_streamlines, 61, 3), np.nan, dtype="<f4")
    points[:, :60] = heads + along * (tails - heads)
    header = f"mrtrix tracks\ncount: {n_streamlines}\ndatatype: Float32LE\nfile: . 96\nEND\n"
    with (folder / "sub-01.tck").open("wb") as file:
        file.write(header.encode().ljust(96, b"\0"))
        points.tofile(file)
        np.full(3, np.inf, dtype="<f4").tofile(file)
    return n_streamlines


def ours(folder: Path, options: dict) -> int:
    from bids_conn.io.store.matrices import find_matrices
    from bids_conn.settings import ParticipantSettings
    from bids_conn.workflows.participant.dwi import structural

    out = Path(tempfile.mkdtemp(dir=folder))
    settings = ParticipantSettings(bids_dir=folder, output_dir=out, work_dir=out, **options)
    (job,) = (structural.plan_named if settings.tractogram else structural.plan)(settings).jobs
    job.run(out)
    return find_matrices(out)[0].sidecar["Streamlines"]


def plain_dipy_tracking(folder: Path, seeds_per_voxel: int) -> int:
    """The same model, mask, step and angle, as DIPY's tutorials put them together."""
    from dipy.core.gradients import gradient_table
    from dipy.reconst.csdeconv import ConstrainedSphericalDeconvModel, auto_response_ssst
    from dipy.reconst.dti import TensorModel
    from dipy.tracking.stopping_criterion import ThresholdStoppingCriterion
    from dipy.tracking.streamline import Streamlines
    from dipy.tracking.tracker import probabilistic_tracking
    from dipy.tracking.utils import seeds_from_mask

    stem = folder / "qsiprep/sub-01/dwi/sub-01_space-ACPC_desc"
    image = nib.load(f"{stem}-preproc_dwi.nii.gz")
    data, mask = image.get_fdata(), nib.load(f"{stem}-brain_mask.nii.gz").get_fdata() > 0
    table = gradient_table(f"{stem}-preproc_dwi.bval", bvecs=f"{stem}-preproc_dwi.bvec")
    fa = TensorModel(table, fit_method="OLS").fit(data, mask=mask).fa
    response = auto_response_ssst(table, data * mask[..., None], roi_radii=20, fa_thr=0.7)[0]
    fit = ConstrainedSphericalDeconvModel(table, response).fit(data, mask=fa >= 0.15)
    seeds = seeds_from_mask(fa >= 0.15, image.affine, density=[seeds_per_voxel, 1, 1])
    stop = ThresholdStoppingCriterion(fa, 0.15)
    rules = {"step_size": 1, "max_angle": 30, "min_len": 10, "max_len": 250, "nbr_threads": 1}
    lines = probabilistic_tracking(seeds, stop, image.affine, sh=fit.shm_coeff, **rules)
    return len(Streamlines(lines))


def plain_dipy_counting(folder: Path) -> int:
    from dipy.tracking.utils import connectivity_matrix

    atlas, lines = nib.load(folder / "aal.nii"), nib.streamlines.load(folder / "sub-01.tck")
    connectivity_matrix(lines.streamlines, atlas.affine, np.asarray(atlas.dataobj))
    return len(lines.streamlines)


def mrtrix_seconds(folder: Path) -> float:
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    command = "tck2connectome sub-01.tck aal.nii mrtrix.csv -quiet -force -nthreads 0"
    subprocess.run(command.split(), cwd=folder, check=True)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--streamlines", type=int, default=1_000_000, help="in the tractogram")
    n_streamlines = parser.parse_args().streamlines
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        measure(simulate, folder, n_streamlines)
        atlas = (str(next((folder / "qsiprep/sourcedata").glob("*.nii.gz"))),)
        named = {"tractogram": "sub-{subject}.tck", "space": "MNI152NLin2009cAsym"}
        # This run compiles the kernels, so that no timed one does.
        measure(ours, folder, named)

        runs = {
            f"bids-conn, {n} a voxel": measure(ours, folder, {"atlas": atlas, "seeds_per_voxel": n})
            for n in (1, 3)
        }
        runs["plain DIPY, 1 a voxel, no atlas"] = measure(plain_dipy_tracking, folder, 1)
        base = next(iter(runs.values()))[1]
        print_table(
            ["tracking, seeds", "streamlines", "seconds", "× the first", "s a 100,000", "peak MiB"],
            [[key, n, s, s / base, s * 1e5 / n, mib] for key, (n, s, mib) in runs.items()],
        )

        counts: dict[str, tuple] = {
            "bids-conn, radial": sorted(measure(ours, folder, named) for _ in range(5))[2],
            "nibabel and DIPY, end voxels": measure(plain_dipy_counting, folder),
        }
        if shutil.which("tck2connectome"):
            seconds = sorted(mrtrix_seconds(folder) for _ in range(5))[2]
            counts["tck2connectome, radial"] = (n_streamlines, seconds, "n/a")
        base = next(iter(counts.values()))[1]
        print()
        print_table(
            ["counting on AAL116", "streamlines", "seconds", "× the first", "peak MiB"],
            [[key, n, s, s / base, mib] for key, (n, s, mib) in counts.items()],
        )


if __name__ == "__main__":
    main()
