"""Plan the jobs of each kind of input, run those that are out of date, and tell the outcome.

To add one, write a planner: a function from its part of the settings to a
:class:`~.runner.jobs.Plan`. List it here. A planner

- reads names and headers, writes nothing, and imports heavy libraries only once it has found
  something to do;
- honours ``participant_label`` and ``session_label``;
- returns an empty plan if its input is absent, and raises only if the whole command is wrong.

A job names its :class:`~.runner.jobs.Algorithm`, which stores the result with
:func:`bids_conn.io.store.matrices.write_matrix`. Running, caching, failures, stale outputs and the
participant's page are taken care of.
"""

import itertools
import logging
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace

from bids_conn.errors import DataError, OutputError, UnfetchedError, UsageError, listed
from bids_conn.io.atlases.loading import atlas_label, is_atlas_file, load_atlas
from bids_conn.io.bids.discovery import find_datasets
from bids_conn.io.bids.names import parse_entities
from bids_conn.io.files import fetch_command, is_unfetched
from bids_conn.io.freesurfer.cortical_atlases import cortical_atlas
from bids_conn.io.imports.formats import read_stack
from bids_conn.io.matching import PERSON, match_names
from bids_conn.io.store.description import write_description
from bids_conn.io.store.node_tables import can_coexist
from bids_conn.io.store.records import read_record, record_path
from bids_conn.phrases import counted
from bids_conn.runtime import limits
from bids_conn.runtime.progress import duration
from bids_conn.settings import (
    AnatSettings,
    BoldSettings,
    DwiSettings,
    ImportSettings,
    Inputs,
    ParticipantSettings,
    Resources,
    Scope,
)
from bids_conn.workflows.locations import check_folders
from bids_conn.workflows.participant import anat, importing
from bids_conn.workflows.participant.advice import explain_absence
from bids_conn.workflows.participant.dwi import structural
from bids_conn.workflows.participant.func import bold, series
from bids_conn.workflows.participant.pages import update_pages
from bids_conn.workflows.participant.runner import bookkeeping
from bids_conn.workflows.participant.runner.execution import run_jobs
from bids_conn.workflows.participant.runner.jobs import MAIN_MEGABYTES, Job, Plan, too_little_memory

logger = logging.getLogger(__name__)
_STARTUP_SECONDS = 3
_FAILURES_LISTED = 20


def plan_sources(settings: ParticipantSettings) -> list[Plan]:
    """Plan the inputs that options name or, if they name none, those that a search finds."""
    # FreeSurfer's parcellations are for morphological networks alone.
    cortical = [name for name in settings.atlas if cortical_atlas(name)]
    volumes = replace(settings, atlas=tuple(n for n in settings.atlas if n not in cortical))
    surfaces, dwi = settings.only(AnatSettings), volumes.only(DwiSettings)
    imports = volumes.only(ImportSettings)
    if settings.timeseries and (settings.denoise not in (None, "none") or settings.fd_threshold):
        logger.warning(
            "Imported series count as denoised: --denoise and --fd-threshold do nothing."
        )
    named = [
        importing.plan_imports(imports),
        structural.plan_named(dwi),
        anat.plan_tables(surfaces),
    ]
    if any(plan != Plan() for plan in named):
        wants_subjects = settings.fs_subjects_dir or (cortical and not settings.freesurfer_tables)
        return [*named, anat.plan_subjects(surfaces)] if wants_subjects else named
    if cortical and not volumes.atlas:  # then no one has asked for hours of work on images
        return [anat.plan_subjects(surfaces)]
    try:
        diffusion = structural.plan(dwi)
    except UnfetchedError as error:
        # Its plan depends on what a file holds. A dry run goes on, to name the others' files too.
        if not settings.dry_run:
            raise
        diffusion = Plan(obstacle=error)
    return [
        bold.plan(volumes.only(BoldSettings)),
        series.plan(volumes.only(Inputs)),
        diffusion,
        anat.plan_subjects(surfaces),
    ]


def run_participant_level(settings: ParticipantSettings) -> None:
    """Build every connectome that the inputs allow.

    Raises
    ------
    DataError
        If some participants failed. The others are finished first.
    """
    check_folders(settings)
    plan = _make_plan(settings)
    _check_size(plan, settings)
    output_dir = settings.output_dir
    resources = replace(settings.only(Resources), mem=settings.mem - MAIN_MEGABYTES - plan.held)
    pending = [job for job in plan.jobs if not bookkeeping.is_current(output_dir, job)]
    participants = sorted(_participants(plan))
    logger.info(
        "Participants: %d. Jobs: %d, of which %d are up to date. Expected time: %s.",
        *(len(participants), len(plan.jobs), len(plan.jobs) - len(pending)),
        _expected_time(pending, resources),
    )
    if settings.dry_run:
        _list_plan(plan, pending, settings)
        return

    _prepare_output(plan, settings)
    changed = bookkeeping.record_omissions(output_dir, plan.omissions)
    changed |= bookkeeping.forget_superseded(output_dir, plan.jobs, plan.omissions)
    renamed = bookkeeping.forget_misnamed(output_dir, plan.owners)
    held = {origin.file for origin in plan.owners if plan.held}
    run_jobs(pending, resources, min(settings.omp_nthreads, settings.nprocs), held)
    read_stack.cache_clear()
    changed |= renamed | {job.participant for job in pending}
    update_pages(sorted({*participants, *renamed}), changed, resources)
    _conclude(plan, settings)


def _make_plan(settings: ParticipantSettings) -> Plan:
    # An atlas's file may have changed since an earlier call in this process.
    load_atlas.cache_clear()
    _check_atlas_labels(settings.atlas)
    plans = plan_sources(settings)
    merged = sum(plans, Plan())
    obstacles = [plan.obstacle for plan in plans if plan.obstacle]
    if not merged.items:
        raise obstacles[0] if obstacles else explain_absence(settings.only(Inputs))
    if obstacles and _leaves_a_request_unmet(merged, settings):
        raise obstacles[0]
    for obstacle in obstacles:
        logger.warning("%s", obstacle)
    return merged


def _check_atlas_labels(names: Sequence[str]) -> None:
    for pair in itertools.combinations(dict.fromkeys(names), 2):
        labels = {atlas_label(name).casefold() for name in pair}
        if len(labels) > 1 or not any(map(is_atlas_file, pair)):
            continue
        if not can_coexist(*(load_atlas(name).image for name in pair)):
            raise UsageError(
                f"The atlases {' and '.join(pair)} would both be stored as {atlas_label(pair[0])}. "
                "Give each a name of its own, as in atlas-NAME_dseg.nii.gz."
            )


def _leaves_a_request_unmet(plan: Plan, settings: Inputs) -> bool:
    """A mistyped task or atlas must not pass because another modality has work to do."""
    planned = [parse_entities(item.name) for item in plan.items]
    filtered = settings.task_label or settings.space or settings.bids_filter_file
    if filtered and not any("task" in entities for entities in planned):
        return True
    used = {atlas_label(entities.get("atlas", "")).casefold() for entities in planned}
    volumetric = [name for name in settings.atlas if not cortical_atlas(name)]
    return any(atlas_label(name).casefold() not in used for name in volumetric)


def _participants(plan: Plan) -> set[str]:
    return {item.participant for item in plan.items}


def _check_size(plan: Plan, settings: Resources) -> None:
    if (count := len(_participants(plan))) > limits.MAX_PARTICIPANTS:
        raise DataError(
            f"There are {count:,} participants, and the limit is {limits.MAX_PARTICIPANTS:,}. "
            "Choose fewer with --participant-label."
        )
    counts = Counter(job.name for job in plan.jobs)
    if twins := [job for job in plan.jobs if counts[job.name] > 1]:
        files = [job.inputs[0] for job in twins if job.name == twins[0].name]
        raise UsageError(
            f"{listed(files)} would all be stored as {twins[0].name}. Choose one dataset with "
            "--derivatives, and give each atlas and connectome a name of its own."
        )
    largest = max(plan.jobs, key=lambda job: job.memory, default=None)
    if largest and (needed := MAIN_MEGABYTES + plan.held + largest.memory) > settings.mem:
        raise too_little_memory(largest.inputs[0], needed, settings.mem)


def _expected_time(jobs: Sequence[Job], settings: Resources) -> str:
    if not jobs:
        return "a moment"
    workers = max(1, min(settings.nprocs, settings.mem // max(job.memory for job in jobs)))
    times = [job.seconds for job in jobs]
    return f"about {duration(_STARTUP_SECONDS + max(sum(times) / workers, *times))}"


def _list_plan(plan: Plan, pending: Sequence[Job], settings: Scope) -> None:
    waiting = {job.name for job in pending}
    for job in plan.jobs:
        state = "to do"
        if job.name not in waiting:
            record = read_record(record_path(settings.output_dir, job.participant, job.name))
            state = f"left out: {record.reason}" if record.reason else "up to date"
        logger.info("%s from %s (%s)", job.name, job.inputs[0], state)
    for omission in plan.omissions:
        logger.warning("%s would be left out. %s", omission.name, omission.reason)
    for participant in _absent(plan, settings):
        logger.warning("%s was asked for, but has no input.", participant)
    _list_unfetched(pending)
    logger.info("This was a dry run: nothing was written.")


def _list_unfetched(jobs: Sequence[Job]) -> None:
    """Give the commands that fetch what the jobs read: one a participant, to keep each short."""
    readers = {path: job.participant for job in reversed(jobs) for path in job.inputs}
    unfetched = defaultdict(list)
    for path in sorted(filter(is_unfetched, readers)):
        unfetched[readers[path]].append(path)
    if unfetched:
        logger.warning(
            "The content of %s has not been fetched. Run:\n  %s",
            counted(sum(map(len, unfetched.values())), "file"),
            "\n  ".join(map(fetch_command, unfetched.values())),
        )


def _prepare_output(plan: Plan, settings: ParticipantSettings) -> None:
    roots = [settings.bids_dir, *(dataset.root for dataset in find_datasets(settings))]
    roots += [settings.fs_subjects_dir] if settings.fs_subjects_dir else []
    try:
        settings.work_dir.mkdir(parents=True, exist_ok=True)
        write_description(settings.output_dir, roots)
        for prepare in plan.preparations:
            prepare(settings.output_dir)
    except OSError as error:
        raise OutputError(
            f"{error.filename or settings.output_dir} cannot be written ({error.strerror}). "
            "Choose output and work folders that you may write to, with room to spare."
        ) from error


def _absent(plan: Plan, settings: Scope) -> list[str]:
    labels = settings.participant_label
    found = match_names(labels, _participants(plan), PERSON, "--participant-label")
    return sorted(f"sub-{label}" for label in set(labels) - found.keys())


def _conclude(plan: Plan, settings: Scope) -> None:
    keys = [(item.participant, item.name) for item in plan.items]
    records = [read_record(record_path(settings.output_dir, *key)) for key in dict.fromkeys(keys)]
    for record in records:
        if record.status == "excluded":
            logger.warning("%s is left out. %s", record.name, record.reason)
    served = {record.participant for record in records if record.status == "done"}
    summary = (
        f"{len(served)} of {len(_participants(plan))} participants have connectomes in "
        f"{settings.output_dir}."
    )
    failures = [f"{r.name}: {r.reason}" for r in records if r.status == "failed"]
    failures += [
        f"{name}: No input was found. Check the label." for name in _absent(plan, settings)
    ]
    if failures:
        lines = [f"{summary} These failed:", *failures[:_FAILURES_LISTED]]
        if len(failures) > _FAILURES_LISTED:
            more = len(failures) - _FAILURES_LISTED
            lines.append(f"And {more} more, recorded in {settings.output_dir / 'logs'}.")
        raise DataError("\n  ".join(lines))
    if not served:
        raise DataError(f"Every run was left out. {records[0].name}: {records[0].reason}")
    logger.info("%s Each has a page of checks there, such as %s.html.", summary, min(served))
