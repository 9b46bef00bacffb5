"""One diffusion image: the workflow that fits orientations, tracks and counts.

DIPY is slow to import, so only the nodes that need it do.
"""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from bids_conn.connectomes.structural import Streamlines
from bids_conn.errors import DataError
from bids_conn.io.dwi.placement import place
from bids_conn.reports.participant.figures import DRAWN_STREAMLINES, StreamlineSample
from bids_conn.workflows.participant.dwi.counting import (
    Counting,
    Placed,
    count_and_store,
    draw_registration,
)
from bids_conn.workflows.participant.runner.scheduler import new_workflow, node, run_in_turn

if TYPE_CHECKING:
    from nipype import Workflow

    from bids_conn.connectomes.tractography import Orientations


class Tracking(NamedTuple):
    """An image with its mask and gradients, and how it is tracked."""

    path: Path
    mask: Path
    gradients: tuple[Path, ...]
    counting: Counting
    seeds_per_voxel: int
    seed: int
    threads: int
    #: The image behind the picture of the registration.
    anatomy: Path | None = None


def track_image(output_dir: Path, **arguments: Any) -> list[Path]:
    """Run the workflow for the fields of a :class:`Tracking`, and return the files it stored."""
    return list(run_in_turn(dwi_workflow(Tracking(**arguments), output_dir), "count"))


def dwi_workflow(job: Tracking, output_dir: Path) -> "Workflow":
    """Return the nipype workflow that tracks once, and stores a connectome for each atlas."""
    workflow = new_workflow("dwi")
    placing = node("place", "atlases", partial(_place, job))
    fitting = node("fit", "fibres", partial(_fit, job))
    tracking = node("track", "lines", partial(_track, job))
    storing = node("count", "files", partial(_count, job, output_dir))
    for later in (tracking, storing):
        workflow.connect(placing, "atlases", later, "atlases")
        workflow.connect(fitting, "fibres", later, "fibres")
    workflow.connect(tracking, "lines", storing, "lines")
    return workflow


def _place(job: Tracking) -> list[Placed]:
    atlases = [place(placement, job.mask) for placement in job.counting.placements]
    for placement, (_, coverage) in zip(job.counting.placements, atlases, strict=True):
        if np.count_nonzero(coverage) < 2:
            raise DataError(
                f"The atlas {placement.atlas.label} does not overlap the brain in {job.path}. "
                "Check the atlas's space, and the registration in QSIPrep's report."
            )
    return atlases


def _fit(job: Tracking) -> "Orientations":
    from bids_conn.connectomes.tractography import fit_orientations
    from bids_conn.io.dwi.dwi_files import read_diffusion

    diffusion = read_diffusion(job.path, job.mask, job.gradients)
    try:
        return fit_orientations(diffusion)
    except DataError as error:
        raise DataError(
            f"{job.path}, with {job.gradients[-1].name}: {error}. Check the gradients of the raw "
            "image, and QSIPrep's report."
        ) from error


def _track(job: Tracking, atlases: list[Placed], fibres: "Orientations") -> Iterator[Streamlines]:
    from bids_conn.connectomes.tractography import LEAST_FA, track

    needs_course = job.counting.assignment == "pass"
    regions = [atlas for atlas, _ in atlases] if needs_course else []
    lines = track(fibres, job.seeds_per_voxel, job.seed, seed_regions=regions, threads=job.threads)
    seeds = int(np.sum(fibres.fa >= LEAST_FA)) * job.seeds_per_voxel
    for batch in lines:
        # The rest would take gigabytes of disk. A few stay whole, to be drawn.
        yield batch if needs_course else batch.ends(but_every=1 + seeds // (2 * DRAWN_STREAMLINES))


def _count(
    job: Tracking, output_dir: Path, atlases: list[Placed], fibres: "Orientations", lines: Any
) -> list[Path]:
    metadata = {
        "Method": f"Probabilistic tractography (DIPY), {job.seeds_per_voxel} seeds a voxel",
        "OrientationModel": fibres.model,
        "FirstGradientAxisNegated": fibres.mirrored,
        "SeedsPerVoxel": job.seeds_per_voxel,
        "Seed": job.seed,
    }
    sample = StreamlineSample(fewest_points=3)
    batches, sources = ((batch, None) for batch in sample.watch(lines)), (job.path, *job.gradients)
    written = count_and_store(output_dir, job.counting, atlases, batches, sources, metadata)
    return written + draw_registration(output_dir, job.counting, atlases, sample, job.anatomy)
