"""Store the ``dwi`` connectome: counted from streamlines, or as QSIRecon finished it."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from bids_conn.connectomes.structural import Parcellation, StreamlineCounter, Streamlines
from bids_conn.errors import BidsConnError, DataError
from bids_conn.io.bids.names import to_label
from bids_conn.io.dwi import qsirecon
from bids_conn.io.dwi.placement import Placement, place, read_brain
from bids_conn.io.dwi.tractograms import read_streamlines
from bids_conn.io.images import read_volume
from bids_conn.io.store.matrices import write_matrix
from bids_conn.io.tables.numeric import read_streamline_weights
from bids_conn.reports.participant.figures import StreamlineSample, registration_picture
from bids_conn.reports.participant.page import write_registration_figure

# Tracking stops at the mask or just past it, so far fewer ends inside means another space.
_LEAST_ENDS_IN_BRAIN = 0.7


@dataclass(frozen=True)
class Counting:
    """Which regions streamlines are counted between, and how."""

    run: dict[str, str]
    placements: tuple[Placement, ...]
    mask: Path | None
    assignment: str
    min_coverage: float


#: An atlas in the streamlines' space, and each region's share inside the brain mask.
Placed = tuple[Parcellation, np.ndarray]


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
    weighted = _weighted(batches, path, weights)
    written = count_and_store(output_dir, counting, atlases, weighted, [path, weights], metadata)
    return written + draw_registration(output_dir, counting, atlases, sample, anatomy)


def draw_registration(
    output_dir: Path,
    counting: Counting,
    placed: list[Placed],
    sample: StreamlineSample,
    anatomy: Path | None,
) -> list[Path]:
    """Draw each atlas with the streamlines, for the participant's page."""
    image, brain = None, read_brain(counting.mask) if counting.mask else None
    with suppress(BidsConnError):  # a picture's background must not cost a connectome
        image = read_volume(anatomy) if anatomy else None
    return [
        write_registration_figure(
            output_dir,
            {**counting.run, "atlas": placement.atlas.label},
            registration_picture(brain or atlas, image, atlas, sample.lines),
        )
        for placement, (atlas, _) in zip(counting.placements, placed, strict=True)
    ]


def count_and_store(
    output_dir: Path,
    counting: Counting,
    placed: list[Placed],
    batches: Iterable[tuple[Streamlines, np.ndarray | None]],
    sources: Sequence[Path | None],
    metadata: dict[str, Any],
) -> list[Path]:
    """Count batches of streamlines, with any weights, and store one matrix for each atlas."""
    counters = [StreamlineCounter(atlas, counting.assignment) for atlas, _ in placed]
    for batch, weights in batches:
        for counter in counters:
            counter.add(batch, weights)
    matrices = []
    for placement, (_, coverage), counter in zip(
        counting.placements, placed, counters, strict=True
    ):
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
    for placement, counter, matrix in zip(counting.placements, counters, matrices, strict=True):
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
    batches: Iterable[Streamlines], path: Path, weights_file: Path | None
) -> Iterator[tuple[Streamlines, np.ndarray | None]]:
    if weights_file is None:
        yield from ((batch, None) for batch in batches)
        return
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


def import_matrix(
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
