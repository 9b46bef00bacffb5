"""``--timeseries`` and ``--matrices``: files that a template names."""

import logging
import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from bids_conn.connectomes.functional import correlate
from bids_conn.errors import UsageError, suggest
from bids_conn.io.atlases.known_atlases import aal_codes
from bids_conn.io.atlases.loading import load_atlas, load_atlas_with_list
from bids_conn.io.atlases.nodes import read_node_names
from bids_conn.io.bids.names import Entities, format_entities, to_label
from bids_conn.io.bids.templates import match_all
from bids_conn.io.imports import formats, importers
from bids_conn.io.imports.edge_lists import EdgeList
from bids_conn.io.imports.importers import read_scan_facts, sidecar_beside
from bids_conn.io.imports.node_rows import Naming, NodeOrder
from bids_conn.io.imports.source import Source
from bids_conn.io.store.matrices import IMPORTED_ATLAS, normalisation, write_matrix
from bids_conn.io.store.node_tables import write_atlas, write_nodes
from bids_conn.reports.participant.summary import keep_glance
from bids_conn.runtime.limits import check_node_count
from bids_conn.settings import ImportSettings
from bids_conn.workflows.participant.func.series import store_functional
from bids_conn.workflows.participant.imports import locating
from bids_conn.workflows.participant.imports.locating import (
    Located,
    check_memory,
    follow_own_ids,
    locate,
    sample_of_study,
)
from bids_conn.workflows.participant.runner.jobs import JOB_MEGABYTES, Job, Plan, matrix_megabytes

logger = logging.getLogger(__name__)


def plan_imports(settings: ImportSettings) -> Plan:
    """Plan a job for each scan of ``--timeseries`` and ``--matrices``."""
    formats.read_stack.cache_clear()
    kinds = _kinds(settings)
    series = [locate(settings.timeseries, settings)] if settings.timeseries else []
    matrices = [(name, text, locate(text, settings)) for name, text in settings.matrices]
    everything = [*series, *(located for *_, located in matrices)]
    check_memory(everything, settings.mem)
    plan = Plan(held=int(sum(sum(each.stack_megabytes.values()) for each in everything)))
    for located in series:
        plan += _plan_timeseries(str(settings.timeseries), located, settings)
    for name, text, located in matrices:
        plan += _plan_matrices(name, kinds[name], text, located, settings)
    if settings.stack_ids and not plan.owners:
        raise UsageError(
            "--stack-ids is for a file of --matrices or --timeseries that holds everyone, and so "
            "has no {subject}, or for CONN's numbered files. Leave it out."
        )
    return plan


def _plan_timeseries(text: str, located: Located, settings: ImportSettings) -> Plan:
    follow_own_ids(located, of_matrices=False)
    plan = Plan(owners=located.owners)
    atlas, naming = _named_nodes(settings, "func", plan)
    own = locating.spread([source for _, source in located.scans])
    sources = own if naming else sample_of_study(text, located, settings)
    read = partial(formats.read_series, naming=naming)
    sample = locating.read_sample(sources, read)
    if locating.has_time_across(sample, naming):
        located.scans = [(who, replace(source, is_turned=True)) for who, source in located.scans]
        sample = locating.read_sample((replace(each, is_turned=True) for each in sample), read)
    locating.check_time_axis(sample, naming)
    naming = naming or _own_nodes(sample, "func", plan)
    for entities, source in located.scans:
        entities = {**entities, "atlas": atlas, "stat": "pearsoncorrelation"}
        plan.jobs.append(_job(import_timeseries, entities, source, located, naming=naming))
    return plan


def _plan_matrices(
    name: str, kind: str, text: str, located: Located, settings: ImportSettings
) -> Plan:
    follow_own_ids(located, of_matrices=True)
    plan = Plan(owners=located.owners)
    atlas, naming = _named_nodes(settings, name, plan)
    read = partial(formats.read_square, naming=naming)
    own = locating.spread([source for _, source in located.scans])
    sample = locating.read_sample(own, read) if naming else {}
    if not naming or any(
        isinstance(table, EdgeList) and table.unlisted for table in sample.values()
    ):
        sample = locating.read_sample(sample_of_study(text, located, settings), read)
    naming = naming or _own_nodes(sample, name, plan)
    paths = [source.path for _, source in located.scans if not source.people]
    counts = [p for p in paths if importers.is_fsl_matrix(p) and not importers.is_fsl_lengths(p)]
    totals = {path: importers.waytotal_beside(path) for path in counts}
    if totals and not _anyone_has_waytotal(text, totals.values(), settings):
        logger.warning("No waytotal lies beside the matrices %s: raw counts are used.", name)
        totals = {}
    facts = {"RunningNumbers": located.running_numbers} if located.running_numbers else {}
    arguments: dict[str, Any] = {"connectome": name, "kind": kind, "naming": naming, "facts": facts}
    arguments["needs_every_pair"] = locating.lists_every_pair(sample, kind)
    for entities, source in located.scans:
        entities = {**entities, "atlas": atlas, "stat": to_label(name)}
        waytotal = totals.get(source.path)
        plan.jobs.append(
            _job(import_matrix, entities, source, located, waytotal=waytotal, **arguments)
        )
    return plan


def import_timeseries(
    output_dir: Path,
    entities: Entities,
    source: Source,
    sidecar: Path | None,
    naming: Naming | None,
) -> list[Path]:
    """Store one scan's series and their correlations."""
    stated = read_scan_facts(sidecar, with_volumes=False) if sidecar else {}
    names, series, order, steps = importers.read_named_series(source, naming)
    series, matrix = correlate(series)
    return store_functional(
        output_dir,
        entities,
        names,
        matrix,
        series=series,
        sources=[source.path, *filter(None, [sidecar])],
        metadata={"Denoise": "imported", **_how_read(source, order, steps), **stated},
    )


def import_matrix(
    output_dir: Path,
    entities: Entities,
    source: Source,
    sidecar: Path | None,
    waytotal: Path | None,
    connectome: str,
    kind: str,
    naming: Naming | None,
    needs_every_pair: bool,
    facts: Mapping[str, int],
) -> list[Path]:
    """Store one matrix. ``facts`` are further keys of its sidecar."""
    stated = read_scan_facts(sidecar, with_volumes=True) if sidecar else {}
    names, matrix, order, steps = importers.read_named_matrix(
        source, kind, naming, waytotal, needs_every_pair=needs_every_pair
    )
    structural = kind == "counts" or connectome == "dwi" or importers.is_fsl_matrix(source.path)
    written = write_matrix(
        output_dir,
        "dwi" if structural else "func",
        entities,
        names,
        matrix,
        connectome=connectome,
        kind=kind,
        sources=[source.path, *filter(None, [waytotal, sidecar])],
        metadata={"Normalisation": normalisation(steps), **_how_read(source, order, steps)}
        | {**stated, **facts},
    )
    return written + keep_glance(output_dir, written[0], names, matrix)


def _how_read(source: Source, order: NodeOrder, steps: list[str]) -> dict[str, object]:
    position = source.position + 1 if source.people else None
    stated = {
        "Variable": source.variable,
        "NodeRange": source.nodes,
        "StackPosition": position,
        "NodeOrder": order.value,
        "ImportSteps": steps,
    }
    return {key: value for key, value in stated.items() if value}


def _kinds(settings: ImportSettings) -> dict[str, str]:
    kinds = {name: "weights" for name, _ in settings.matrices}
    for name in kinds:
        if not to_label(name) or "+" in name:
            raise UsageError(
                f"'{name}' cannot name a connectome. Use letters and digits, and no '+', "
                "which joins connectomes."
            )
    for name, kind in settings.matrix_kind:
        if name not in kinds:
            raise UsageError(
                f"--matrix-kind names '{name}', but --matrices does not. {suggest(name, kinds)}"
            )
        kinds[name] = kind
    return kinds


def _anyone_has_waytotal(text: str, own: Iterable[Path], settings: ImportSettings) -> bool:
    """Dividing only some counts would put them on another scale, so all of the study decides."""
    if any(map(os.path.lexists, own)):
        return True
    everyone = match_all(str(Source.parse(text).path), settings)
    return any(os.path.lexists(importers.waytotal_beside(path)) for _, path in everyone)


def _named_nodes(
    settings: ImportSettings, connectome: str, plan: Plan
) -> tuple[str, Naming | None]:
    """Return the atlas label and the nodes of an import, and have the plan write their table."""
    if len(settings.atlas) > 1:
        raise UsageError("Imported files have one set of nodes. Give one --atlas.")
    if settings.atlas:
        name, table = settings.atlas[0], settings.nodes
        atlas = load_atlas_with_list(name, table) if table else load_atlas(name)
        plan.preparations.append(partial(write_atlas, atlas))
        label, nodes, origin = atlas.label, atlas.nodes, f"the atlas {atlas.label}"
    elif settings.nodes:
        label, nodes, origin = IMPORTED_ATLAS, read_node_names(settings.nodes), str(settings.nodes)
        check_node_count(len(nodes), origin)
        write = partial(write_nodes, atlas=label, nodes=nodes, connectome=connectome)
        plan.preparations.append(write)
    else:
        return IMPORTED_ATLAS, None
    names, indices = tuple(nodes["name"]), tuple(nodes["index"].tolist())
    return label, Naming(len(nodes), origin, names, indices, aal_codes(names, origin))


def _own_nodes(sample: locating.Sample, connectome: str, plan: Plan) -> Naming | None:
    """Return the nodes of the usual file, and have the plan store what it says beyond names."""
    if not sample:
        return None
    usual = locating.usual_table(sample)
    if usual.nodes is not None:
        write = partial(write_nodes, atlas=IMPORTED_ATLAS, nodes=usual.nodes, connectome=connectome)
        plan.preparations.append(write)
    return locating.own_naming(usual)


def _job(
    function: Callable[..., list[Path]],
    entities: Entities,
    source: Source,
    located: Located,
    **arguments: Any,
) -> Job:
    naming = arguments["naming"]
    reading = located.reading_megabytes(source)
    matrix = matrix_megabytes(naming.count if naming else 0)
    sidecar = None if source.people else sidecar_beside(source.path)
    return Job(
        name=format_entities(entities),
        function=function,
        arguments={"entities": entities, "source": source, "sidecar": sidecar, **arguments},
        inputs=(source.path, *filter(None, [arguments.get("waytotal"), sidecar])),
        memory=JOB_MEGABYTES + round(max(reading, matrix)),
        seconds=0.02 + (reading + matrix) / 1000,
        part=source.variable,
    )
