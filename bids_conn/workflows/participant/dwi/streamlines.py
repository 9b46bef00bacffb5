"""Plan the jobs that count streamlines: of existing tractograms, or of tracking anew."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from bids_conn.errors import DataError, MissingInputError, UsageError
from bids_conn.io.atlases.loading import DEFAULT_ATLAS, atlas_label
from bids_conn.io.bids.discovery import Dataset, find_datasets
from bids_conn.io.bids.names import (
    Entities,
    Match,
    format_entities,
    parse_entities,
    space_of,
    unpadded,
)
from bids_conn.io.bids.templates import match_template
from bids_conn.io.dwi import dwi_files
from bids_conn.io.dwi.placement import choose_placement
from bids_conn.io.files import size_of
from bids_conn.io.images import load_image, read_volume
from bids_conn.io.store.node_tables import write_atlas
from bids_conn.settings import DwiSettings
from bids_conn.workflows.participant.dwi.counting import COUNTING, Counting
from bids_conn.workflows.participant.dwi.tracking import TRACKING
from bids_conn.workflows.participant.runner.jobs import Job, Omission, Plan

# A 1 mm warp field, in two copies of double precision, is the largest thing held.
_WARP_MEGABYTES = 600


def job_name(run: Entities, atlases: Sequence[str]) -> str:
    """Name a ``dwi`` job. Another measure, rule or source replaces its outputs."""
    labels = "+".join(sorted(map(atlas_label, atlases)))
    return f"{format_entities({**run, 'atlas': labels})}_dwi"


def preprocessed(datasets: Sequence[Dataset], settings: DwiSettings) -> list[Dataset]:
    """Return QSIPrep's datasets. fMRIPrep's ``T1w`` is another space, so its files never serve."""
    return [
        dataset
        for dataset in datasets
        if dataset.tool == "qsiprep"
        or (not dataset.tool and any(dwi_files.survey_dwi(dataset, dwi_files.IMAGES, settings)))
    ]


def plan_named(settings: DwiSettings) -> Plan:
    """Plan ``--tractogram`` and ``--streamline-weights``."""
    if settings.tractogram is None:
        if settings.streamline_weights:
            raise UsageError("--streamline-weights needs --tractogram. Give both templates.")
        return Plan()
    atlases = list(dict.fromkeys(settings.atlas)) or [DEFAULT_ATLAS]
    qsiprep = preprocessed(find_datasets(settings), settings)
    template = settings.streamline_weights
    weights = match_template(template, settings) if template else []
    weights_of = {format_entities(unpadded(run)): path for run, path in weights}

    def make(run: Entities, path: Path) -> Job:
        own = weights_of.get(format_entities(unpadded(run)))
        if template and own is None:
            raise MissingInputError(f"{path} has no file of weights that matches {template}.")
        space = space_of(parse_entities(path.name)) or settings.space or ""
        counting = _counting(settings, atlases, qsiprep, run, path, space)
        return _tractogram_job(path, own, counting, qsiprep)

    return plan_each(match_template(settings.tractogram, settings), atlases, make)


def plan_tractograms(
    settings: DwiSettings, atlases: Sequence[str], recon: Dataset, qsiprep: list[Dataset]
) -> Plan:
    """Plan the tractograms of one QSIRecon workflow, with its SIFT2 weights if it made any."""
    weighted = any(dwi_files.survey_dwi(recon, dwi_files.WEIGHTS, settings))

    def make(run: Entities, path: Path) -> Job:
        weights = dwi_files.companion(path, dwi_files.WEIGHTS)
        if weighted and weights is None:
            raise MissingInputError(
                f"{path} has no *_streamlineweights.csv beside it, though the study's other "
                "tractograms do. Run QSIRecon again for this participant."
            )
        space = space_of(parse_entities(path.name)) or dwi_files.NATIVE_SPACES[0]
        counting = _counting(settings, atlases, qsiprep, run, path, space)
        return _tractogram_job(path, weights, counting, qsiprep)

    return plan_each(dwi_files.select_dwi(recon, dwi_files.TRACTOGRAMS, settings), atlases, make)


def plan_tracking(settings: DwiSettings, atlases: Sequence[str], qsiprep: list[Dataset]) -> Plan:
    """Plan tractography on QSIPrep's images."""

    def make(run: Entities, path: Path) -> Job:
        mask, gradients = dwi_files.mask_beside(path), dwi_files.gradients_beside(path)
        own = [dataset for dataset in qsiprep if path.is_relative_to(dataset.root)]
        counting = _counting(settings, atlases, own, run, path, dwi_files.NATIVE_SPACES[0])
        voxels, volumes = int((read_volume(mask)[0] > 0).sum()), load_image(path).shape[-1]
        return Job(
            name=job_name(run, atlases),
            algorithm=TRACKING,
            arguments={
                **{"path": path, "mask": mask, "gradients": gradients, "counting": counting},
                **{"seeds_per_voxel": settings.seeds_per_voxel, "seed": settings.seed},
            },
            inputs=(path, *gradients, *_files(counting)),
            context={
                "anatomy": dwi_files.find_anatomy(own, run, mask),
                "threads": settings.omp_nthreads,
            },
            # The signal in single precision, and 45 coefficients on a box of three brains.
            memory=400 + max(_WARP_MEGABYTES, math.ceil(voxels * (4 * volumes + 1400) / 1e6)),
            seconds=5 + voxels * 3e-4 * (1 + settings.seeds_per_voxel),
        )

    images = [m for one in qsiprep for m in dwi_files.select_dwi(one, dwi_files.IMAGES, settings)]
    return plan_each(images, atlases, make)


def plan_each(
    sources: Sequence[Match],
    atlases: Sequence[str],
    make: Callable[[Entities, Path], Job],
) -> Plan:
    """Make a job of each run's one source; a run that lacks something is an omission."""
    by_name: dict[str, list[Match]] = {}
    for run, path in sources:
        by_name.setdefault(job_name(run, atlases), []).append((run, path))
    plan = Plan()
    for name, ((run, path), *others) in by_name.items():
        try:
            if others:
                raise DataError(
                    f"{path} and {others[0][1]} are of the same run. Keep one, or choose with "
                    "--derivatives or --tractogram."
                )
            plan.jobs.append(make(run, path))
        except (DataError, MissingInputError) as error:
            plan.omissions.append(Omission(name, str(error), path))
    countings = [job.arguments["counting"] for job in plan.jobs if "counting" in job.arguments]
    used = {placement.atlas for counting in countings for placement in counting.placements}
    plan.preparations += [partial(write_atlas, atlas) for atlas in used]
    return plan


def _counting(
    settings: DwiSettings,
    atlases: Sequence[str],
    qsiprep: Sequence[Dataset],
    run: Entities,
    path: Path,
    space: str,
) -> Counting:
    mask, transforms = None, {}
    if not space or space in dwi_files.NATIVE_SPACES:
        masks = {one: found for one in qsiprep if (found := dwi_files.find_mask(one, run))}
        registered = {one: masks[one] for one in masks if dwi_files.find_transforms(one, run)}
        masks = registered or masks
        if len(masks) > 1:
            raise UsageError(
                f"{path} may belong to {' or '.join(str(one.root) for one in masks)}. Name the "
                "one that it was made from with --derivatives."
            )
        if masks:
            dataset, mask = masks.popitem()
            transforms = dwi_files.find_transforms(dataset, run)
    placements = tuple(
        choose_placement(name, run["sub"], path, space, transforms, mask) for name in atlases
    )
    return Counting(run, placements, mask, settings.assignment, settings.min_coverage)


def _files(counting: Counting) -> list[Path]:
    files = [file for placement in counting.placements for file in placement.files]
    return list(dict.fromkeys(filter(None, [counting.mask, *files])))


def _tractogram_job(
    path: Path, weights: Path | None, counting: Counting, qsiprep: Sequence[Dataset]
) -> Job:
    warped = any(placement.transform for placement in counting.placements)
    return Job(
        name=job_name(counting.run, [placement.name for placement in counting.placements]),
        algorithm=COUNTING,
        arguments={"path": path, "weights": weights, "counting": counting},
        inputs=(path, *filter(None, [weights]), *_files(counting)),
        context={"anatomy": dwi_files.find_anatomy(qsiprep, counting.run, counting.mask)},
        memory=400 + _WARP_MEGABYTES * (warped or weights is not None),
        seconds=2 + 3 * warped + size_of(path) / 2e8,
    )
