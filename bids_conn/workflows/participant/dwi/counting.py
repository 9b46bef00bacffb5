"""Store the ``dwi`` connectome: from a tractogram, by tracking anew, or as QSIRecon finished it.

DIPY is slow to import, so only the nodes that need it do.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import repeat
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from bids_conn.connectomes.structural import Parcellation, StreamlineCounter, Streamlines
from bids_conn.errors import BidsConnError, DataError
from bids_conn.io.bids.names import to_label
from bids_conn.io.dwi import qsirecon
from bids_conn.io.dwi.dwi_files import read_diffusion
from bids_conn.io.dwi.placement import Placement, place, read_brain
from bids_conn.io.dwi.tractograms import read_streamlines
from bids_conn.io.images import read_volume
from bids_conn.io.store.matrices import write_matrix
from bids_conn.io.tables.numeric import read_streamline_weights
from bids_conn.reports.participant.figures import (
    DRAWN_STREAMLINES,
    StreamlineSample,
    registration_picture,
)
from bids_conn.reports.participant.page import registration_path
from bids_conn.runtime.folders import write_bytes
from bids_conn.workflows.participant.runner.execution import new_workflow, node, run_in_turn
from bids_conn.workflows.participant.runner.jobs import Algorithm

if TYPE_CHECKING:
    from nipype import Workflow

    from bids_conn.connectomes.tractography import Orientations

# Tracking stops at the mask or just past it, so far fewer ends inside means another space.
_LEAST_ENDS_IN_BRAIN = 0.7
#: An atlas in the streamlines' space, and each region's share inside the brain mask.
PlacedAtlas = tuple[Parcellation, np.ndarray]
_LIBRARIES = ("numpy", "scipy", "nibabel", "nitransforms", "numba")


@dataclass(frozen=True)
class Counting:
    """Which regions streamlines are counted between, and how."""

    run: dict[str, str]
    placements: tuple[Placement, ...]
    mask: Path | None
    assignment: str
    min_coverage: float


def count_tractogram(
    output_dir: Path, *, path: Path, weights: Path | None, counting: Counting, anatomy: Path | None
) -> list[Path]:
    """Count an existing tractogram, reading it once for all atlases."""
    atlases = [place(placement, counting.mask) for placement in counting.placements]
    sample = StreamlineSample()
    batches = sample.watch(read_streamlines(path))
    if counting.mask:
        batches = _within_brain(batches, path, counting.mask)
    metadata = {"Method": "Existing tractogram" + (", weighted" if weights else "")}
    weighted = _weighted(batches, path, weights) if weights else zip(batches, repeat(None))
    written = _count_and_store(output_dir, counting, atlases, weighted, [path, weights], metadata)
    return written + _draw_registration(output_dir, counting, atlases, sample, anatomy)


COUNTING = Algorithm("count_tractogram", count_tractogram, 1, _LIBRARIES)


def _draw_registration(
    output_dir: Path,
    counting: Counting,
    placed: list[PlacedAtlas],
    sample: StreamlineSample,
    anatomy: Path | None,
) -> list[Path]:
    """Draw each atlas with the streamlines, for the participant's page."""
    image, brain = None, read_brain(counting.mask) if counting.mask else None
    with suppress(BidsConnError):  # a picture's background must not cost a connectome
        image = read_volume(anatomy) if anatomy else None
    entities = ({**counting.run, "atlas": own.atlas.label} for own in counting.placements)
    paths = [registration_path(output_dir, own) for own in entities]
    for path, (atlas, _) in zip(paths, placed, strict=True):
        write_bytes(path, registration_picture(brain or atlas, image, atlas, sample.lines))
    return paths


def _count_and_store(
    output_dir: Path,
    counting: Counting,
    placed: list[PlacedAtlas],
    batches: Iterable[tuple[Streamlines, np.ndarray | None]],
    sources: Sequence[Path | None],
    metadata: dict[str, Any],
) -> list[Path]:
    """Count batches of streamlines, with any weights, and store one matrix for each atlas."""
    counters = [StreamlineCounter(atlas, counting.assignment) for atlas, _ in placed]
    for batch, weights in batches:
        for counter in counters:
            counter.add(batch, weights)
    placements, matrices = counting.placements, []
    for placement, (_, coverage), counter in zip(placements, placed, counters, strict=True):
        try:
            matrix = counter.matrix()
        except DataError as error:
            raise DataError(
                f"{sources[0]}, on {placement.atlas.label}: {error}. Check that both lie in the "
                "same space, in millimetres."
            ) from error
        unseen = coverage < counting.min_coverage
        matrix[unseen] = matrix[:, unseen] = np.nan
        matrices.append(matrix)
    written = []
    for placement, counter, matrix in zip(placements, counters, matrices, strict=True):
        written += write_matrix(
            output_dir,
            "dwi",
            {**counting.run, "atlas": placement.atlas.label, "stat": "streamlines"},
            placement.atlas.names,
            matrix,
            connectome="dwi",
            kind="counts",
            sources=[*filter(None, [*sources, counting.mask, placement.transform])],
            metadata={
                **metadata,
                "AtlasChecksum": placement.atlas.checksum,
                "Assignment": counting.assignment,
                "Streamlines": counter.streamlines,
                "AssignedStreamlines": counter.assigned,
                "MinCoverage": counting.min_coverage,
            },
        )
    return written


def _within_brain(batches: Iterable[Streamlines], path: Path, mask: Path) -> Iterator[Streamlines]:
    """Pass batches on, and refuse at the end if they do not lie in this participant's brain."""
    brain, inside, total = read_brain(mask), 0, 0
    for batch in batches:
        drawn = batch.stops > batch.starts
        ends = batch.points[np.concatenate([batch.starts[drawn], batch.stops[drawn] - 1])]
        inside, total = inside + int(brain.labels_at(ends).sum()), total + len(ends)
        yield batch
    if inside < _LEAST_ENDS_IN_BRAIN * total:
        raise DataError(
            f"{path} does not overlap the atlas's brain: only {inside / total:.0%} of its "
            f"streamlines' ends lie in {mask}. Track on QSIPrep's image; for streamlines in a "
            "template, name it with --space."
        )


def _weighted(
    batches: Iterable[Streamlines], path: Path, weights_file: Path
) -> Iterator[tuple[Streamlines, np.ndarray]]:
    weights, seen = read_streamline_weights(weights_file), 0
    for batch in batches:
        start, seen = seen, seen + len(batch.starts)
        if seen <= len(weights):
            yield batch, weights[start:seen]
    if seen != len(weights):
        raise DataError(
            f"{weights_file} holds {len(weights):,} weights, but {path} has {seen:,} streamlines. "
            "Give the weights that were computed for this tractogram."
        )


def store_qsirecon_matrix(
    output_dir: Path,
    path: Path,
    run: dict[str, str],
    workflow: str,
    key: str,
    measure: str,
    atlas: str,
    regions: Mapping[str, int] | None,
) -> list[Path]:
    """Store the ``measure`` of QSIRecon's atlas ``key``, on these ``regions`` if given."""
    found, matrix = qsirecon.read_measure(path, key, measure)
    if regions is not None:
        rows = qsirecon.match_regions(path, found, regions)
        matrix = matrix[np.ix_(rows, rows)]
    counts = "count" in measure
    return write_matrix(
        output_dir,
        "dwi",
        {**run, "atlas": atlas, "stat": "streamlines" if counts else to_label(measure)},
        list(regions or found),
        matrix,
        connectome="dwi",
        kind="counts" if counts else "weights",
        sources=[path],
        metadata={
            "Method": f"QSIRecon {workflow}, {measure}",
            "Assignment": qsirecon.assignment_of(measure),
        },
    )


QSIRECON = Algorithm("import_matrix", store_qsirecon_matrix, 1, ("numpy", "scipy"))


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


TRACKING = Algorithm("track_image", track_image, 1, (*_LIBRARIES, "dipy"))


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


def _place(job: Tracking) -> list[PlacedAtlas]:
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

    diffusion = read_diffusion(job.path, job.mask, job.gradients)
    try:
        return fit_orientations(diffusion)
    except DataError as error:
        raise DataError(
            f"{job.path}, with {job.gradients[-1].name}: {error}. Check the gradients of the raw "
            "image, and QSIPrep's report."
        ) from error


def _track(
    job: Tracking, atlases: list[PlacedAtlas], fibres: "Orientations"
) -> Iterator[Streamlines]:
    from bids_conn.connectomes.tractography import LEAST_FA, track

    needs_course = job.counting.assignment == "pass"
    regions = [atlas for atlas, _ in atlases] if needs_course else []
    lines = track(fibres, job.seeds_per_voxel, job.seed, seed_regions=regions, threads=job.threads)
    seeds = int(np.sum(fibres.fa >= LEAST_FA)) * job.seeds_per_voxel
    for batch in lines:
        # The rest would take gigabytes of disk. A few stay whole, to be drawn.
        yield batch if needs_course else batch.ends(but_every=1 + seeds // (2 * DRAWN_STREAMLINES))


def _count(
    job: Tracking, output_dir: Path, atlases: list[PlacedAtlas], fibres: "Orientations", lines: Any
) -> list[Path]:
    metadata = {
        "Method": f"Probabilistic tractography (DIPY), {job.seeds_per_voxel} seeds a voxel",
        "OrientationModel": fibres.model,
        "FirstGradientAxisNegated": fibres.mirrored,
        "SeedsPerVoxel": job.seeds_per_voxel,
        "Seed": job.seed,
    }
    sample = StreamlineSample(fewest_points=3)
    batches, sources = zip(sample.watch(lines), repeat(None)), (job.path, *job.gradients)
    written = _count_and_store(output_dir, job.counting, atlases, batches, sources, metadata)
    return written + _draw_registration(output_dir, job.counting, atlases, sample, job.anatomy)
