"""One diffusion image: the workflow that fits orientations, tracks and counts.

DIPY is slow to import, so only the nodes that need it do.
"""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from bids_conn.connectomes.structural import Streamlines
from bids_conn.errors import DataError
from bids_conn.io.dwi.placement import place
from bids_conn.workflows.participant.dwi.counting import Counting, Placed, count_and_store
from bids_conn.workflows.participant.runner.nodes import new_workflow, node, run_in_turn

if TYPE_CHECKING:
    from nipype import Workflow

    from bids_conn.connectomes.orientations import Orientations


def track_image(output_dir: Path, **arguments: Any) -> list[Path]:
    """Run :func:`dwi_workflow`, and return the files that it stored."""
    return list(run_in_turn(dwi_workflow(output_dir, **arguments), "count"))


def dwi_workflow(
    output_dir: Path,
    path: Path,
    mask: Path,
    gradients: tuple[Path, ...],
    counting: Counting,
    seeds_per_voxel: int,
    seed: int,
    threads: int,
) -> "Workflow":
    """Return the nipype workflow that tracks once, and stores a connectome for each atlas."""
    workflow, seeding = new_workflow("dwi"), (counting, seeds_per_voxel, seed)
    placing = node("place", "atlases", partial(_place, path, mask, counting))
    fitting = node("fit", "orientations", partial(_fit, path, mask, gradients))
    tracking = node("track", "streamlines", partial(_track, *seeding, threads))
    storing = node("count", "files", partial(_count, output_dir, [path, *gradients], *seeding))
    for later in (tracking, storing):
        workflow.connect(placing, "atlases", later, "atlases")
        workflow.connect(fitting, "orientations", later, "orientations")
    workflow.connect(tracking, "streamlines", storing, "streamlines")
    return workflow


def _place(path: Path, mask: Path, counting: Counting) -> list[Placed]:
    atlases = [place(placement, mask) for placement in counting.placements]
    for placement, (_, coverage) in zip(counting.placements, atlases, strict=True):
        if np.count_nonzero(coverage) < 2:
            raise DataError(
                f"The atlas {placement.atlas.label} does not overlap the brain in {path}. Check "
                "the atlas's space, and the registration in QSIPrep's report."
            )
    return atlases


def _fit(path: Path, mask: Path, gradients: tuple[Path, ...]) -> "Orientations":
    from bids_conn.connectomes.orientations import fit_orientations
    from bids_conn.io.dwi.diffusion import read_diffusion

    diffusion = read_diffusion(path, mask, gradients)
    try:
        return fit_orientations(diffusion)
    except DataError as error:
        raise DataError(
            f"{path}, with {gradients[-1].name}: {error}. Check the gradients of the raw image, "
            "and QSIPrep's report."
        ) from error


def _track(
    counting: Counting,
    seeds_per_voxel: int,
    seed: int,
    threads: int,
    atlases: list[Placed],
    orientations: "Orientations",
) -> Iterator[Streamlines]:
    from bids_conn.connectomes.tractography import track

    needs_course = counting.assignment == "pass"
    regions = [atlas for atlas, _ in atlases] if needs_course else []
    for batch in track(orientations, seeds_per_voxel, seed, seed_regions=regions, threads=threads):
        yield batch if needs_course else batch.ends()  # the rest would take gigabytes of disk


def _count(
    output_dir: Path,
    sources: list[Path | None],
    counting: Counting,
    seeds_per_voxel: int,
    seed: int,
    atlases: list[Placed],
    orientations: "Orientations",
    streamlines: Iterator[Streamlines],
) -> list[Path]:
    metadata = {
        "Method": f"Probabilistic tractography (DIPY), {seeds_per_voxel} seeds a voxel",
        "OrientationModel": orientations.model,
        "FirstGradientAxisNegated": orientations.mirrored,
        "SeedsPerVoxel": seeds_per_voxel,
        "Seed": seed,
    }
    batches = ((batch, None) for batch in streamlines)
    return count_and_store(output_dir, counting, atlases, batches, sources, metadata)
