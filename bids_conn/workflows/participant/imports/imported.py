"""``--timeseries`` and ``--matrices``: files that a template names."""

import logging
import os
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from bids_conn.connectomes.functional import correlate
from bids_conn.errors import DataError, MissingInputError, UsageError, suggest
from bids_conn.io.atlases.loading import load_atlas
from bids_conn.io.atlases.nodes import read_node_names
from bids_conn.io.bids.names import Entities, format_entities, to_label
from bids_conn.io.bids.templates import match_all
from bids_conn.io.imports import formats, importers
from bids_conn.io.imports.node_rows import Naming
from bids_conn.io.imports.source import Source
from bids_conn.io.store.matrices import IMPORTED_ATLAS, write_matrix
from bids_conn.io.store.node_tables import write_atlas, write_nodes
from bids_conn.io.store.recipes import normalisation
from bids_conn.io.tables.numeric import Numbers
from bids_conn.reports.participant.glance import keep_glance
from bids_conn.runtime.limits import check_node_count
from bids_conn.settings import ImportSettings
from bids_conn.workflows.participant.func.series import store_functional
from bids_conn.workflows.participant.imports.locating import (
    Located,
    check_ids,
    check_memory,
    locate,
)
from bids_conn.workflows.participant.runner.jobs import JOB_MEGABYTES, Job, Plan, matrix_megabytes

logger = logging.getLogger(__name__)

_FILES_SAMPLED = 5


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
        plan += _plan_timeseries(located, settings)
    for name, text, located in matrices:
        plan += _plan_matrices(name, kinds[name], text, located, settings)
    if settings.stack_ids and not plan.owners:
        raise UsageError(
            "--stack-ids is for a file of --matrices or --timeseries that holds everyone, and so "
            "has no {subject}, or for CONN's numbered files. Leave it out."
        )
    return plan


def _plan_timeseries(located: Located, settings: ImportSettings) -> Plan:
    check_ids(located, of_matrices=False)
    plan = Plan(owners=located.owners)
    atlas, naming = _named_nodes(settings, "func", plan)
    sample = _sample(located, formats.read_series)
    if 2 * sum(importers.has_time_across(each, naming) for each in sample.values()) > len(sample):
        located.scans = [(who, replace(source, is_turned=True)) for who, source in located.scans]
        sample = _sample(located, formats.read_series)
    if naming is None:
        _check_time_axis(sample)
        naming = _own_nodes(sample, "func", plan)
    for entities, source in located.scans:
        entities = {**entities, "atlas": atlas, "stat": "pearsoncorrelation"}
        plan.jobs.append(_job(import_timeseries, entities, source, located, naming=naming))
    return plan


def _plan_matrices(
    name: str, kind: str, text: str, located: Located, settings: ImportSettings
) -> Plan:
    check_ids(located, of_matrices=True)
    plan = Plan(owners=located.owners)
    atlas, naming = _named_nodes(settings, name, plan)
    sample = _sample(located, partial(formats.read_square, naming=naming))
    naming = naming or _own_nodes(sample, name, plan)
    paths = [source.path for _, source in located.scans if not source.people]
    totals = {p: importers.waytotal_beside(p) for p in paths if importers.is_fsl_matrix(p)}
    if totals and not _anyone_has_waytotal(text, totals.values(), settings):
        logger.warning("No waytotal lies beside the matrices %s: raw counts are used.", name)
        totals = {}
    facts = {"RunningNumbers": located.running_numbers} if located.running_numbers else {}
    for entities, source in located.scans:
        entities = {**entities, "atlas": atlas, "stat": to_label(name)}
        arguments = {"connectome": name, "kind": kind, "naming": naming, "facts": facts}
        waytotal = totals.get(source.path)
        plan.jobs.append(
            _job(import_matrix, entities, source, located, waytotal=waytotal, **arguments)
        )
    return plan


def import_timeseries(
    output_dir: Path, entities: Entities, source: Source, naming: Naming | None
) -> list[Path]:
    """Store one scan's series and their correlations."""
    names, series = importers.import_series(source, naming)
    series, matrix = correlate(series)
    return store_functional(
        output_dir,
        entities,
        names,
        matrix,
        series=series,
        sources=[source.path],
        metadata={"Denoise": "imported", **_part_of_file(source)},
    )


def import_matrix(
    output_dir: Path,
    entities: Entities,
    source: Source,
    waytotal: Path | None,
    connectome: str,
    kind: str,
    naming: Naming | None,
    facts: Mapping[str, int],
) -> list[Path]:
    """Store one matrix. ``facts`` are further keys of its sidecar."""
    names, matrix, steps = importers.import_matrix(source, kind, naming, waytotal)
    structural = kind == "counts" or connectome == "dwi" or importers.is_fsl_matrix(source.path)
    written = write_matrix(
        output_dir,
        "dwi" if structural else "func",
        entities,
        names,
        matrix,
        connectome=connectome,
        kind=kind,
        sources=[source.path, *filter(None, [waytotal])],
        metadata={"Normalisation": normalisation(steps), **_part_of_file(source), **facts}
        | ({"ImportSteps": steps} if steps else {}),
    )
    return written + keep_glance(output_dir, written[0], names, matrix)


def _part_of_file(source: Source) -> dict[str, object]:
    position = source.position + 1 if source.people else None
    stated = {"Variable": source.variable, "NodeRange": source.nodes, "StackPosition": position}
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
    if len(settings.atlas) + bool(settings.nodes) > 1:
        raise UsageError(
            "Imported files have one set of nodes. Name it with one --atlas, or with --nodes."
        )
    if settings.atlas:
        atlas = load_atlas(settings.atlas[0])
        plan.preparations.append(partial(write_atlas, atlas))
        label, nodes, origin = atlas.label, atlas.nodes, f"the atlas {atlas.label}"
    elif settings.nodes:
        label, nodes, origin = IMPORTED_ATLAS, read_node_names(settings.nodes), str(settings.nodes)
        check_node_count(len(nodes), origin)
        write = partial(write_nodes, atlas=label, nodes=nodes, connectome=connectome)
        plan.preparations.append(write)
    else:
        return IMPORTED_ATLAS, None
    return label, Naming(len(nodes), origin, tuple(nodes["name"]), tuple(nodes["index"].tolist()))


def _sample(located: Located, read: Callable[[Source], Numbers]) -> dict[Source, Numbers]:
    """Read a few scans, until most are of one size. A choice that they leave open is raised."""
    tables: dict[Source, Numbers] = {}
    for _, source in located.scans[:: max(1, len(located.scans) // _FILES_SAMPLED)]:
        # A bad file's own job reports it.
        with suppress(DataError, MissingInputError):
            tables[source] = read(source)
        if max(Counter(map(_size, tables.values())).values(), default=0) > _FILES_SAMPLED // 2:
            break
    return tables


def _size(table: Numbers) -> int:
    return table.values.shape[1]


def _own_nodes(sample: Mapping[Source, Numbers], connectome: str, plan: Plan) -> Naming | None:
    """Let a few files set the number of nodes, so that an odd one fails and not the study.

    The plan stores what their format says of the nodes beyond their names.
    """
    if not sample:
        return None
    size = Counter(map(_size, sample.values())).most_common(1)[0][0]
    nodes = next(table.nodes for table in sample.values() if _size(table) == size)
    if nodes is not None:
        write = partial(write_nodes, atlas=IMPORTED_ATLAS, nodes=nodes, connectome=connectome)
        plan.preparations.append(write)
    return Naming(size, "the usual file of this import")


def _check_time_axis(sample: Mapping[Source, Numbers]) -> None:
    doubtful = [source for source, table in sample.items() if importers.looks_transposed(table)]
    if 2 * len(doubtful) > len(sample):
        rows, columns = sample[doubtful[0]].values.shape
        raise DataError(
            f"{doubtful[0]} has {rows} rows and {columns} columns, and its rows may be the nodes. "
            "Transpose the files, to one row a volume. If the columns are the nodes, name them "
            "with --nodes or --atlas."
        )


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
    return Job(
        name=format_entities(entities),
        function=function,
        arguments={"entities": entities, "source": source, **arguments},
        inputs=(source.path, *filter(None, [arguments.get("waytotal")])),
        memory=JOB_MEGABYTES + round(max(reading, matrix)),
        seconds=0.02 + (reading + matrix) / 1000,
        part=source.variable,
    )
