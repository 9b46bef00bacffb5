"""Plan the ``dwi`` connectome from what QSIPrep and QSIRecon have left.

Finished matrices come before tractograms, and those before tracking anew. The choice is made for
the study, never for a participant: counts from two methods differ more than any two groups do.
"""

import itertools
from collections.abc import Sequence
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
from bids_conn.io.bids.names import Entities, parse_entities, unpadded
from bids_conn.io.dwi import dwi_files, qsirecon
from bids_conn.io.store.node_tables import atlas_description, write_atlas, write_nodes
from bids_conn.settings import DwiSettings
from bids_conn.workflows.participant.dwi import counting, streamlines
from bids_conn.workflows.participant.runner.jobs import Job, Omission, Plan

_FILES_SAMPLED = 5
_KINDS = (dwi_files.MATRICES, dwi_files.TRACTOGRAMS, dwi_files.IMAGES)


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
    qsiprep, recons = streamlines.preprocessed(datasets, settings), _workflows(datasets, settings)
    atlases = [name for name in settings.atlas or [DEFAULT_ATLAS] if not is_cifti_atlas(name)]
    if not atlases or not (qsiprep or recons):
        return Plan()
    offers = [offer for recon in recons for offer in _offers(recon, settings)]
    cannot_count = settings.dwi_measure or not qsiprep
    if not settings.atlas and offers and cannot_count and not _on(DEFAULT_ATLAS, offers):
        atlases = list(dict.fromkeys(offer.key for offer in offers))

    parts, remaining = [], []
    for atlas in dict.fromkeys(atlases):
        chosen = _choose(atlas, offers, settings)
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
        whole += part if part.obstacle else part + Plan(omissions=_unserved(found, names, part))
    if not found:
        present = [
            dwi_files.run_of(p) for one, kind in sources for p in list_files(one, "dwi", kind)
        ]
        whole.obstacle = _nothing_selected(present) if present else None
    return whole


def _workflows(datasets: Sequence[Dataset], settings: DwiSettings) -> list[Dataset]:
    """Return the datasets with matrices or tractograms, or the one that ``--recon`` names."""
    found = [
        dataset
        for dataset in datasets
        if dataset.tool in ("qsirecon", "qsiprep", "")
        and any(any(dwi_files.survey_dwi(dataset, kind, settings)) for kind in _KINDS[:2])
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


def _on(atlas: str, offers: Sequence[_Offer]) -> list[_Offer]:
    label = atlas_label(atlas).casefold()
    exact = [offer for offer in offers if atlas_label(offer.key).casefold() == label]
    # AAL90 is AAL116 without the cerebellum.
    return exact or (_on("AAL116", offers) if label == "aal90" else [])


def _choose(
    atlas: str, offers: Sequence[_Offer], settings: DwiSettings
) -> tuple[_Offer, str] | None:
    """Return the matrices and the measure that serve an atlas under the options given."""
    wanted = qsirecon.COUNTS[settings.assignment]
    if settings.dwi_measure:
        wanted = (settings.dwi_measure.replace(".", "_").lower(),)
    serving = {
        offer.recon: (offer, measure)
        for offer in _on(atlas, offers)
        for measure in reversed(wanted)
        if measure in offer.measures
    }
    if settings.dwi_measure and not serving:
        measures = dict.fromkeys(one for offer in _on(atlas, offers) for one in offer.measures)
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
        return Job(
            name=streamlines.job_name(run, [name]),
            algorithm=counting.QSIRECON,
            arguments={
                **{"path": path, "run": run, "workflow": dwi_files.workflow_of(offer.recon)},
                **{"key": offer.key, "measure": measure, "atlas": label},
                "regions": regions,
            },
            inputs=(path,),
            seconds=0.02,
        )

    part = streamlines.plan_each(
        dwi_files.select_dwi(offer.recon, dwi_files.MATRICES, settings), [name], make
    )
    if part.jobs:
        own_nodes = partial(_write_own_nodes, label, offer, measure)
        part.preparations.append(partial(write_atlas, atlas) if atlas else own_nodes)
    return part


def _plan_recount(settings: DwiSettings, atlas: str, offer: _Offer, qsiprep: list[Dataset]) -> Plan:
    """Count the tractograms behind matrices that QSIRecon got wrong, or refuse the matrices."""
    if not settings.dwi_measure and any(
        dwi_files.survey_dwi(offer.recon, dwi_files.TRACTOGRAMS, settings)
    ):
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

    return streamlines.plan_each(
        dwi_files.select_dwi(offer.recon, dwi_files.MATRICES, settings), [atlas], refuse
    )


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
    tracked = [
        one for one in recons if any(dwi_files.survey_dwi(one, dwi_files.TRACTOGRAMS, settings))
    ]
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
            part = streamlines.plan_tractograms(settings, loaded, tracked[0], qsiprep)
        else:
            part = streamlines.plan_tracking(settings, loaded, qsiprep)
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


def _unserved(found: Sequence[Entities], atlases: list[str], part: Plan) -> list[Omission]:
    """List the runs that have diffusion data, but not of the kind that the study uses."""
    planned = [parse_entities(each.name) for each in (*part.jobs, *part.omissions)]
    served = {streamlines.job_name(unpadded(run), atlases) for run in planned}
    reason = (
        "QSIRecon's result is missing for this run. It is not made another way, as it could not "
        "be compared with the others': run QSIRecon for it."
    )
    runs = {streamlines.job_name(run, atlases): run for run in found}
    return [
        Omission(name, reason, is_fault=False)
        for name, run in runs.items()
        if streamlines.job_name(unpadded(run), atlases) not in served
    ]


def _nothing_selected(present: Sequence[Entities]) -> NothingSelectedError:
    participants, sessions = ({run[key] for run in present if key in run} for key in ("sub", "ses"))
    return NothingSelectedError(
        "No diffusion run matches --participant-label, --session-label and --bids-filter-file "
        f"together. There are participants: {listed(sorted(participants))}; sessions: "
        f"{listed(sorted(sessions))}."
    )
