"""Plan the ``dwi`` connectome from what QSIPrep and QSIRecon have left.

Finished matrices come before tractograms, and those before tracking anew. The choice is made for
the study, never for a participant: counts from two methods differ more than any two groups do.
"""

import itertools
import math
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

from bids_conn.errors import (
    DataError,
    MissingInputError,
    NothingSelectedError,
    UsageError,
    listed,
    suggest,
)
from bids_conn.io.atlases.atlas import Atlas
from bids_conn.io.atlases.loading import (
    DEFAULT_ATLAS,
    atlas_label,
    is_atlas_file,
    is_cifti_atlas,
    load_atlas,
)
from bids_conn.io.atlases.nodes import describe_nodes
from bids_conn.io.bids.discovery import Dataset, find_datasets, generated_by, list_files
from bids_conn.io.bids.names import (
    Entities,
    Match,
    format_entities,
    parse_entities,
    space_of,
    unpadded,
)
from bids_conn.io.bids.templates import match_template
from bids_conn.io.dwi import dwi_files, qsirecon
from bids_conn.io.dwi.placement import choose_placement
from bids_conn.io.files import size_of
from bids_conn.io.images import load_image, read_volume
from bids_conn.io.store.node_tables import atlas_description, write_atlas, write_nodes
from bids_conn.settings import DwiSettings
from bids_conn.workflows.participant.dwi.counting import COUNTING, QSIRECON, TRACKING, Counting
from bids_conn.workflows.participant.runner.jobs import Job, Omission, Plan

_FILES_SAMPLED = 5
_KINDS = (dwi_files.MATRICES, dwi_files.TRACTOGRAMS, dwi_files.IMAGES)
# A 1 mm warp field, in two copies of double precision, is the largest thing held.
_WARP_MEGABYTES = 600


class _Offer(NamedTuple):
    """An atlas that a workflow has matrices on."""

    recon: Dataset
    #: The atlas's name in the files, and one file that has it.
    key: str
    sample: Path
    measures: list[str]


def plan(settings: DwiSettings) -> Plan:
    """Plan each atlas from the most finished source that can give it."""
    datasets = find_datasets(settings)
    qsiprep, recons = _qsiprep_datasets(datasets, settings), _workflows(datasets, settings)
    atlases = [name for name in settings.atlas or [DEFAULT_ATLAS] if not is_cifti_atlas(name)]
    if not atlases or not (qsiprep or recons):
        return Plan()
    offers = [offer for recon in recons for offer in _offers(recon, settings)]
    cannot_count = settings.dwi_measure or not qsiprep
    if not settings.atlas and offers and cannot_count and not _offers_on(DEFAULT_ATLAS, offers):
        atlases = list(dict.fromkeys(offer.key for offer in offers))

    parts, remaining = [], []
    for atlas in dict.fromkeys(atlases):
        chosen = _choose_matrices(atlas, offers, settings)
        if chosen and qsirecon.is_misplaced(generated_by(chosen[0].sample), chosen[1]):
            parts.append(([atlas], _plan_recount(settings, atlas, chosen[0], qsiprep)))
        elif chosen:
            parts.append(([atlas], _plan_matrices(settings, atlas, *chosen)))
        else:
            remaining.append(atlas)
    if remaining:
        parts.append((remaining, _plan_streamlines(settings, remaining, recons, qsiprep, offers)))

    whole = Plan()
    sources = [(dataset, kind) for dataset in qsiprep + recons for kind in _KINDS]
    found = [run for source in sources for run, _ in dwi_files.select_dwi(*source, settings)]
    for names, part in parts:
        whole += part
        if not part.obstacle:
            whole.omissions += _omit_unserved_runs(found, names, part)
    if not found:
        paths = (path for dataset, kind in sources for path in list_files(dataset, "dwi", kind))
        present = list(map(dwi_files.run_of, paths))
        whole.obstacle = _nothing_selected(present) if present else None
    return whole


def _has(dataset: Dataset, kind: re.Pattern[str], settings: DwiSettings) -> bool:
    return any(dwi_files.survey_dwi(dataset, kind, settings))


def _workflows(datasets: Sequence[Dataset], settings: DwiSettings) -> list[Dataset]:
    """Return the datasets with matrices or tractograms, or the one that ``--recon`` names."""
    found = [
        dataset
        for dataset in datasets
        if dataset.tool in ("qsirecon", "qsiprep", "")
        and any(_has(dataset, kind, settings) for kind in _KINDS[:2])
    ]
    if not found and (settings.recon or settings.dwi_measure):
        raise UsageError(
            "--recon and --dwi-measure choose among QSIRecon's outputs, and none were found. "
            "Give QSIRecon's folder to --derivatives."
        )
    if settings.recon is None:
        return found
    wanted = settings.recon.casefold().removeprefix("qsirecon-")
    named = [one for one in found if dwi_files.workflow_of(one).casefold() == wanted]
    if not named:
        known = suggest(settings.recon, map(dwi_files.workflow_of, found))
        raise UsageError(f"QSIRecon has no results of a workflow '{settings.recon}'. {known}")
    return named


def _offers(recon: Dataset, settings: DwiSettings) -> list[_Offer]:
    """Return the atlases and measures in the study's first files."""
    found: dict[str, _Offer] = {}
    faults = []
    paths = dwi_files.survey_dwi(recon, dwi_files.MATRICES, settings)
    for path in itertools.islice(paths, _FILES_SAMPLED):
        try:
            for key, measures in qsirecon.list_measures(path).items():
                known = found.setdefault(key, _Offer(recon, key, path, [])).measures
                known += [measure for measure in measures if measure not in known]
        except (DataError, MissingInputError) as error:
            faults.append(error)
    # One bad file fails its own job. With no good one, nothing can be decided.
    if faults and not found:
        raise faults[0]
    return list(found.values())


def _offers_on(atlas: str, offers: Sequence[_Offer]) -> list[_Offer]:
    label = atlas_label(atlas).casefold()
    exact = [offer for offer in offers if atlas_label(offer.key).casefold() == label]
    # AAL90 is AAL116 without the cerebellum.
    return exact or (_offers_on("AAL116", offers) if label == "aal90" else [])


def _choose_matrices(
    atlas: str, offers: Sequence[_Offer], settings: DwiSettings
) -> tuple[_Offer, str] | None:
    """Return the matrices and the measure that serve an atlas under the options given."""
    wanted = qsirecon.COUNTS[settings.assignment]
    if settings.dwi_measure:
        wanted = (settings.dwi_measure.replace(".", "_").lower(),)
    on_atlas = _offers_on(atlas, offers)
    serving = {
        offer.recon: (offer, measure)
        for offer in on_atlas
        for measure in reversed(wanted)
        if measure in offer.measures
    }
    if settings.dwi_measure and not serving:
        measures = dict.fromkeys(measure for offer in on_atlas for measure in offer.measures)
        known = suggest(wanted[0], measures) if measures else _describe(offers)
        raise UsageError(f"QSIRecon has no measure '{wanted[0]}' on {atlas_label(atlas)}. {known}")
    _require_one(list(serving))
    return next(iter(serving.values()), None)


def _require_one(recons: Sequence[Dataset]) -> None:
    if len(recons) > 1:
        raise UsageError(
            f"Several QSIRecon workflows could serve: {listed(map(dwi_files.workflow_of, recons))}"
            ". Choose one with --recon, or its folder with --derivatives."
        )


def _describe(offers: Sequence[_Offer]) -> str:
    held = (f"{offer.key} ({', '.join(offer.measures)})" for offer in offers)
    return f"QSIRecon's finished matrices are on: {listed(held)}."


def _plan_matrices(settings: DwiSettings, name: str, offer: _Offer, measure: str) -> Plan:
    label = atlas_label(name)
    # Any other atlas would have to be downloaded only to give names that the files already have.
    atlas: Atlas | None = None
    regions = None
    if is_atlas_file(name) or label in ("AAL116", "AAL90"):
        atlas = load_atlas(name)
        regions = dict(zip(atlas.names, atlas.nodes["index"].tolist(), strict=True))

    def make(run: Entities, path: Path) -> Job:
        arguments = {"path": path, "run": run, "workflow": dwi_files.workflow_of(offer.recon)}
        arguments |= {"key": offer.key, "measure": measure, "atlas": label, "regions": regions}
        return Job(_job_name(run, [name]), QSIRECON, arguments, (path,), seconds=0.02)

    part = _plan_runs(dwi_files.select_dwi(offer.recon, dwi_files.MATRICES, settings), [name], make)
    if part.jobs:
        own_nodes = partial(_write_own_nodes, label, offer, measure)
        part.preparations.append(partial(write_atlas, atlas) if atlas else own_nodes)
    return part


def _plan_recount(settings: DwiSettings, atlas: str, offer: _Offer, qsiprep: list[Dataset]) -> Plan:
    """Count the tractograms behind matrices that QSIRecon got wrong, or refuse the matrices."""
    if not settings.dwi_measure and _has(offer.recon, dwi_files.TRACTOGRAMS, settings):
        part = _plan_streamlines(settings, [atlas], [offer.recon], qsiprep, [])
        if not part.obstacle:
            return part

    def refuse(run: Entities, path: Path) -> Job:
        raise DataError(
            f"{path} cannot be used: {generated_by(path)} counted MRtrix's streamlines on an atlas "
            "that it had not brought into the participant's space. Run a later QSIRecon. Or have "
            "its tractograms, which are sound, counted here: keep them, give QSIPrep's folder to "
            "--derivatives and the label image to --atlas, and leave out --dwi-measure."
        )

    matrices = dwi_files.select_dwi(offer.recon, dwi_files.MATRICES, settings)
    return _plan_runs(matrices, [atlas], refuse)


def _write_own_nodes(label: str, offer: _Offer, measure: str, output_dir: Path) -> None:
    # A table made from the atlas's image has coordinates, and is kept.
    if not atlas_description(output_dir, label).exists():
        with suppress(DataError):
            names = qsirecon.read_measure(offer.sample, offer.key, measure)[0]
            write_nodes(output_dir, label, describe_nodes(list(names)))


def _plan_streamlines(
    settings: DwiSettings,
    atlases: list[str],
    recons: list[Dataset],
    qsiprep: list[Dataset],
    offers: list[_Offer],
) -> Plan:
    tracked = [one for one in recons if _has(one, dwi_files.TRACTOGRAMS, settings)]
    _require_one(tracked)
    can_count = tracked and (qsiprep or all(map(is_atlas_file, atlases)))
    if can_count or (qsiprep and not settings.recon):
        # An atlas that only XCP-D knows must not stop the import of its matrices.
        loaded, obstacle = [], None
        for name in atlases:
            try:
                load_atlas(name)
                loaded.append(name)
            except (UsageError, MissingInputError) as error:
                obstacle = error
        if not loaded:
            return Plan(obstacle=obstacle)
        if can_count:
            part = _plan_tractograms(settings, loaded, tracked[0], qsiprep)
        else:
            part = _plan_tracking(settings, loaded, qsiprep)
        return replace(part, obstacle=obstacle)
    remedy = (
        "Leave out --recon to track anew"
        if qsiprep
        else "Give QSIPrep's folder to --derivatives too, for its transforms"
    )
    return Plan(
        obstacle=MissingInputError(
            f"No structural connectome can be made on {listed(map(atlas_label, atlases))} with "
            f"--assignment {settings.assignment}. {_describe(offers)} {remedy}, or choose among "
            "those with --atlas and --dwi-measure."
        )
    )


def _omit_unserved_runs(
    found: Sequence[Entities], atlases: list[str], part: Plan
) -> list[Omission]:
    """List the runs that have diffusion data, but not of the kind that the study uses."""
    planned = [parse_entities(item.name) for item in part.items]
    served = {_job_name(unpadded(run), atlases) for run in planned}
    reason = (
        "QSIRecon's result is missing for this run. It is not made another way, as it could not "
        "be compared with the others': run QSIRecon for it."
    )
    runs = {_job_name(run, atlases): run for run in found}
    return [
        Omission(name, reason, is_fault=False)
        for name, run in runs.items()
        if _job_name(unpadded(run), atlases) not in served
    ]


def _nothing_selected(present: Sequence[Entities]) -> NothingSelectedError:
    participants, sessions = ({run[key] for run in present if key in run} for key in ("sub", "ses"))
    return NothingSelectedError(
        "No diffusion run matches --participant-label, --session-label and --bids-filter-file "
        f"together. There are participants: {listed(sorted(participants))}; sessions: "
        f"{listed(sorted(sessions))}."
    )


def _job_name(run: Entities, atlases: Sequence[str]) -> str:
    """Name a ``dwi`` job. Another measure, rule or source replaces its outputs."""
    labels = "+".join(sorted(map(atlas_label, atlases)))
    return f"{format_entities({**run, 'atlas': labels})}_dwi"


def _qsiprep_datasets(datasets: Sequence[Dataset], settings: DwiSettings) -> list[Dataset]:
    """Return QSIPrep's datasets. fMRIPrep's ``T1w`` is another space, so its files never serve."""
    return [
        dataset
        for dataset in datasets
        if dataset.tool == "qsiprep"
        or (not dataset.tool and _has(dataset, dwi_files.IMAGES, settings))
    ]


def plan_named(settings: DwiSettings) -> Plan:
    """Plan ``--tractogram`` and ``--streamline-weights``."""
    if settings.tractogram is None:
        if settings.streamline_weights:
            raise UsageError("--streamline-weights needs --tractogram. Give both templates.")
        return Plan()
    atlases = list(dict.fromkeys(settings.atlas)) or [DEFAULT_ATLAS]
    qsiprep = _qsiprep_datasets(find_datasets(settings), settings)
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

    return _plan_runs(match_template(settings.tractogram, settings), atlases, make)


def _plan_tractograms(
    settings: DwiSettings, atlases: Sequence[str], recon: Dataset, qsiprep: list[Dataset]
) -> Plan:
    """Plan the tractograms of one QSIRecon workflow, with its SIFT2 weights if it made any."""
    weighted = _has(recon, dwi_files.WEIGHTS, settings)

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

    return _plan_runs(dwi_files.select_dwi(recon, dwi_files.TRACTOGRAMS, settings), atlases, make)


def _plan_tracking(settings: DwiSettings, atlases: Sequence[str], qsiprep: list[Dataset]) -> Plan:
    """Plan tractography on QSIPrep's images."""

    def make(run: Entities, path: Path) -> Job:
        mask, gradients = dwi_files.mask_beside(path), dwi_files.gradients_beside(path)
        own = [dataset for dataset in qsiprep if path.is_relative_to(dataset.root)]
        counting = _counting(settings, atlases, own, run, path, dwi_files.NATIVE_SPACES[0])
        voxels, volumes = int((read_volume(mask)[0] > 0).sum()), load_image(path).shape[-1]
        return Job(
            name=_job_name(run, atlases),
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
    return _plan_runs(images, atlases, make)


def _plan_runs(
    sources: Sequence[Match],
    atlases: Sequence[str],
    make: Callable[[Entities, Path], Job],
) -> Plan:
    """Make a job of each run's one source; a run that lacks something is an omission."""
    by_name: dict[str, list[Match]] = {}
    for run, path in sources:
        by_name.setdefault(_job_name(run, atlases), []).append((run, path))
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
        name=_job_name(counting.run, [placement.name for placement in counting.placements]),
        algorithm=COUNTING,
        arguments={"path": path, "weights": weights, "counting": counting},
        inputs=(path, *filter(None, [weights]), *_files(counting)),
        context={"anatomy": dwi_files.find_anatomy(qsiprep, counting.run, counting.mask)},
        memory=400 + _WARP_MEGABYTES * (warped or weights is not None),
        seconds=2 + 3 * warped + size_of(path) / 2e8,
    )
