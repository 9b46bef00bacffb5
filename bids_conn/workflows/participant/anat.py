"""Plan and store morphological networks, from FreeSurfer's subject folders or from tables."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from bids_conn.connectomes.morphological import morphological_network, regional_means
from bids_conn.errors import DataError, MissingInputError, NothingSelectedError, UsageError, listed
from bids_conn.io.bids.names import Entities, format_entities, select_by_labels, to_label
from bids_conn.io.freesurfer import recon_all
from bids_conn.io.freesurfer.cortical_atlases import (
    ANNOTATIONS,
    HEMISPHERES,
    LICENCE,
    cortical_atlas,
    cortical_nodes,
    region_names,
)
from bids_conn.io.freesurfer.identities import Identity, are_one_person, identify, spelled_as_before
from bids_conn.io.freesurfer.stats_tables import SubjectValues, View, read_freesurfer_table
from bids_conn.io.store.matrices import write_matrix
from bids_conn.io.store.node_tables import write_nodes
from bids_conn.settings import AnatSettings
from bids_conn.workflows.participant.runner.jobs import Algorithm, Job, Omission, Plan

_LEFT_BEHIND = (
    "{} went only through the cross-sectional stream, unlike this participant's other time "
    "points. Run recon-all -long on it."
)


def network_from_vertices(
    output_dir: Path,
    view_file: Path,
    annotation: Path,
    summaries: tuple[Path, ...],
    identity: Identity,
    view: View,
) -> list[Path]:
    """Average one per-vertex file over the regions, and store the network."""
    values, regions = recon_all.read_vertices(view_file, annotation, view.atlas)
    means = regional_means(values, regions, len(region_names(view.atlas)))
    facts = recon_all.read_summaries(summaries)
    return store_network(output_dir, means, (view_file, annotation), facts, identity, view)


def store_network(
    output_dir: Path,
    values: Sequence[float] | np.ndarray,
    sources: tuple[Path, ...],
    facts: Mapping[str, Any],
    identity: Identity,
    view: View,
) -> list[Path]:
    """Store the network of one value a region. The sidecar keeps the values and ``facts``."""
    regional, names = np.asarray(values), region_names(view.atlas)
    if len(np.unique(regional[np.isfinite(regional)])) < 2:
        raise DataError(
            f"{sources[0]} has no two different values of {view.connectome} for "
            f"sub-{identity.entities['sub']}. Check that recon-all finished for this subject."
        )
    stated = [None if np.isnan(value) else float(f"{value:.10g}") for value in regional.tolist()]
    return write_matrix(
        output_dir,
        "anat",
        entities_of(identity, view),
        names,
        morphological_network(regional),
        connectome=view.connectome,
        kind="morphology",
        sources=sources,
        metadata={
            "Upstream": None,  # a dataset around the files did not make them
            **facts,
            "Longitudinal": identity.longitudinal,
            "RegionalValues": dict(zip(names, stated, strict=True)),
        },
    )


FROM_VERTICES = Algorithm("network_from_vertices", network_from_vertices, 1, ("numpy", "nibabel"))
FROM_TABLE = Algorithm("store_network", store_network, 1)


def entities_of(identity: Identity, view: View) -> Entities:
    """Return the entities of a stored network."""
    own = {"hemi": HEMISPHERES[view.hemisphere], "atlas": view.atlas, "stat": view.measure}
    return identity.entities | own


def plan_subjects(settings: AnatSettings) -> Plan:
    """Plan the four views of each hemisphere, for every subject folder."""
    folders = [settings.fs_subjects_dir] if settings.fs_subjects_dir else []
    folders = folders or recon_all.find_subjects_dirs(settings)
    if len(folders) > 1:
        return Plan(
            obstacle=UsageError(
                f"There are several folders of FreeSurfer subjects ({listed(folders)}). Choose "
                "one with --fs-subjects-dir."
            )
        )
    subjects = recon_all.list_subjects(folders[0]) if folders else {}
    identities = identify(subjects)
    if not identities:
        return Plan(obstacle=_no_subjects(settings))
    plan, planned = Plan(), []
    for names, identity in _selected(identities, settings, plan):
        scans = [subjects[name] for name in names if not recon_all.is_base(subjects[name])]
        for atlas in _atlases(settings) or [*map(recon_all.default_atlas, scans[:1])]:
            for hemisphere in HEMISPHERES if scans else ():
                views = (View(atlas, hemisphere, measure) for measure in recon_all.VIEW_FILES)
                planned += [_subject_job(scans, identity, view) for view in views]
    return plan + _plan_of(planned)


def plan_tables(settings: AnatSettings) -> Plan:
    """Plan a network for every subject and view in ``--freesurfer-tables``."""
    found: dict[str, list[tuple[Path, SubjectValues]]] = defaultdict(list)
    head_sizes: dict[str, float] = {}
    for path in dict.fromkeys(settings.freesurfer_tables):
        table = read_freesurfer_table(path)
        subjects = [*(entry.subject for entry in table.entries), *table.head_sizes]
        spelled = spelled_as_before(subjects, [*found, *head_sizes], path)
        head_sizes = {spelled[name]: size for name, size in table.head_sizes.items()} | head_sizes
        for entry in table.entries:
            found[spelled[entry.subject]].append((path, entry))
    if head_sizes and not found:
        raise DataError(
            f"{listed(settings.freesurfer_tables)} names no region of the Desikan-Killiany, DKT or "
            "Destrieux atlas. Add a table that aparcstats2table wrote."
        )
    sized = defaultdict(list)
    for name, who in identify(head_sizes).items():
        sized[format_entities(who.entities)].append(name)
    present = {entry.view.atlas for entries in found.values() for _, entry in entries}
    atlases = set(_atlases(settings)) or present
    if found and (absent := atlases - present):
        raise NothingSelectedError(
            f"--atlas asks for {listed(sorted(absent))}, but the tables are of "
            f"{listed(sorted(present))}."
        )
    plan, planned = Plan(), []
    for names, identity in _selected(identify(found), settings, plan):
        own = sized[scan := format_entities(identity.entities)]
        if not are_one_person([*names, *own]):
            reason = (
                f"{listed(sorted({*names, *own}))} would get the same label. Rename all but one."
            )
            plan.omissions.append(Omission(scan, reason, found[names[0]][0][0]))
            continue
        by_view = defaultdict(list)
        for path, entry in (pair for name in names for pair in found[name]):
            if entry.view.atlas in atlases:
                by_view[entry.view].append((path, entry))
        size = head_sizes[own[0]] if own else None
        planned += [_table_job(rows, size, identity, view) for view, rows in by_view.items()]
    return plan + _plan_of(planned)


def _atlases(settings: AnatSettings) -> list[str]:
    return list(dict.fromkeys(filter(None, map(cortical_atlas, settings.atlas))))


def _no_subjects(settings: AnatSettings) -> MissingInputError | None:
    if settings.fs_subjects_dir:
        return MissingInputError(
            f"{settings.fs_subjects_dir} holds no FreeSurfer subject: no folder in it, templates "
            "aside, has surf/ and label/. Check --fs-subjects-dir."
        )
    if asked := _atlases(settings):
        return MissingInputError(
            f"The atlas {listed(asked)} needs FreeSurfer's outputs, and none were found. Give "
            "--fs-subjects-dir or --freesurfer-tables."
        )
    return None


def _selected(
    identities: Mapping[str, Identity], settings: AnatSettings, plan: Plan
) -> Iterable[tuple[list[str], Identity]]:
    """Return each scan asked for, with all the names that stand for it."""
    participants = set(map(to_label, settings.participant_label))
    scans: dict[str, tuple[list[str], Identity]] = {}
    runs = ((identity.entities, name) for name, identity in identities.items())
    for entities, name in select_by_labels(runs, ses=settings.session_label):
        if not participants or entities["sub"] in participants:
            scans.setdefault(format_entities(entities), ([], identities[name]))[0].append(name)
    if identities and not scans:
        known = sorted({format_entities(identity.entities) for identity in identities.values()})
        plan.obstacle = NothingSelectedError(
            "No FreeSurfer subject matches --participant-label and --session-label together. "
            f"There are: {listed(known)}."
        )
    return scans.values()


def _subject_job(scans: list[Path], identity: Identity, view: View) -> Job | Omission:
    subject, name = scans[0], format_entities(entities_of(identity, view))
    omit = partial(Omission, name, source=subject)
    if len(scans) > 1:
        return omit(f"{listed(scans)} would get the same labels. Rename or move all but one.")
    if identity.left_behind:
        return omit(_LEFT_BEHIND.format(subject), is_fault=False)
    annotation = recon_all.find_annotation(subject, view.hemisphere, view.atlas)
    if annotation is None:
        return omit(
            f"{subject} has no label/{view.hemisphere}.{ANNOTATIONS[view.atlas][0]}.annot. Finish "
            "recon-all for this subject, or choose another --atlas."
        )
    view_file = recon_all.find_view(subject, view.hemisphere, view.measure)
    if view_file is None:
        file = f"surf/{view.hemisphere}.{recon_all.VIEW_FILES[view.measure][0]}"
        return omit(f"{view.connectome} is skipped: {subject} has no {file}.", is_fault=False)
    summaries = recon_all.find_summaries(subject)
    arguments = {"view_file": view_file, "annotation": annotation, "summaries": summaries}
    inputs, of = (view_file, annotation, *summaries), {"identity": identity, "view": view}
    return Job(name, FROM_VERTICES, arguments | of, inputs, seconds=0.03)


def _table_job(
    entries: list[tuple[Path, SubjectValues]],
    head_size: float | None,
    identity: Identity,
    view: View,
) -> Job | Omission:
    (path, entry), name = entries[0], format_entities(entities_of(identity, view))
    omit = partial(Omission, name, source=path)
    if identity.left_behind:
        return omit(_LEFT_BEHIND.format(entry.subject), is_fault=False)
    for other_path, other in entries:
        if other.fault:
            return omit(other.fault)
        if other is not entry and not np.array_equal(other.values, entry.values, equal_nan=True):
            return omit(
                f"{entry.subject} in {path} and {other.subject} in {other_path} are the same "
                f"participant with different values of {view.connectome}. Remove one, or name "
                "sessions as in sub-01_ses-2."
            )
    facts = {"HeadSize": head_size} if head_size else {}
    arguments = {"values": entry.values.tolist(), "sources": (path,), "facts": facts}
    of = {"identity": identity, "view": view}
    return Job(name, FROM_TABLE, arguments | of, (path,), seconds=0.003)


def _plan_of(planned: Sequence[Job | Omission]) -> Plan:
    jobs = [item for item in planned if isinstance(item, Job)]
    views = sorted({job.arguments["view"] for job in jobs})
    omissions = [item for item in planned if isinstance(item, Omission)]
    return Plan(jobs, omissions, [partial(_write_nodes, view) for view in views])


def _write_nodes(view: View, output_dir: Path) -> None:
    nodes = cortical_nodes(view.atlas, view.hemisphere)
    write_nodes(output_dir, view.atlas, nodes, connectome=view.connectome, licence=LICENCE)
