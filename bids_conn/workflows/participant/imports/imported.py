"""``--timeseries`` and ``--matrices``: files that a template names."""

import logging
import os
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from bids_conn.connectomes.functional import correlate
from bids_conn.errors import DataError, MissingInputError, UsageError, suggest
from bids_conn.io.atlases.loading import load_atlas
from bids_conn.io.atlases.nodes import read_node_names
from bids_conn.io.bids.names import Match, format_entities, to_label
from bids_conn.io.bids.templates import match_template
from bids_conn.io.files import size_of
from bids_conn.io.imports import importers
from bids_conn.io.imports.node_rows import Naming
from bids_conn.io.store.matrices import IMPORTED_ATLAS, write_matrix
from bids_conn.io.store.node_tables import write_atlas, write_nodes
from bids_conn.io.store.recipes import normalisation
from bids_conn.io.tables import numeric
from bids_conn.runtime.limits import check_node_count
from bids_conn.settings import ImportSettings
from bids_conn.workflows.participant.func.series import store_functional
from bids_conn.workflows.participant.runner.jobs import Job, Plan

logger = logging.getLogger(__name__)

_FILES_SAMPLED = 5
# A cell of text takes a few bytes in the file, and tens as a Python string.
_MEMORY_PER_BYTE = {False: 16, True: 50}


def plan_timeseries(settings: ImportSettings) -> Plan:
    """Plan a job for each file of ``--timeseries``."""
    if settings.timeseries is None:
        return Plan()
    matches = _matches(settings.timeseries, settings)
    plan = Plan()
    atlas, naming = _named_nodes(settings, "func", plan)
    if naming is None:
        sample = _sample(matches, numeric.read_series)
        _check_time_axis(sample)
        naming = _usual_size(sample)
    for entities, path in matches:
        entities = {**entities, "atlas": atlas, "stat": "pearsoncorrelation"}
        plan.jobs.append(_job(import_timeseries, entities, (path,), naming=naming))
    return plan


def plan_matrices(settings: ImportSettings) -> Plan:
    """Plan a job for each file of ``--matrices``."""
    kinds = _kinds(settings)
    plan = Plan()
    for name, template in settings.matrices:
        matches = _matches(template, settings)
        atlas, naming = _named_nodes(settings, name, plan)
        naming = naming or _usual_size(_sample(matches, numeric.read_square))
        totals = {p: importers.waytotal_beside(p) for _, p in matches if importers.is_fsl_matrix(p)}
        if totals and not _anyone_has_waytotal(template, totals.values(), settings):
            logger.warning("No waytotal lies beside the matrices %s: raw counts are used.", name)
            totals = {}
        for entities, path in matches:
            entities = {**entities, "atlas": atlas, "stat": to_label(name)}
            files = (path, totals[path]) if path in totals else (path,)
            arguments = {"connectome": name, "kind": kinds[name], "naming": naming}
            plan.jobs.append(_job(import_matrix, entities, files, **arguments))
    return plan


def import_timeseries(
    output_dir: Path, entities: dict[str, str], files: tuple[Path, ...], naming: Naming | None
) -> list[Path]:
    """Store one file's series and their correlations."""
    names, series = importers.import_series(files[0], naming)
    series, matrix = correlate(series)
    return store_functional(
        output_dir,
        entities,
        names,
        matrix,
        series=series,
        sources=files,
        metadata={"Denoise": "imported"},
    )


def import_matrix(
    output_dir: Path,
    entities: dict[str, str],
    files: tuple[Path, ...],
    connectome: str,
    kind: str,
    naming: Naming | None,
) -> list[Path]:
    """Store one matrix. ``files`` holds it, and then its ``waytotal`` if it has one."""
    names, matrix, steps = importers.import_matrix(files[0], kind, naming, *files[1:])
    structural = kind == "counts" or connectome == "dwi" or importers.is_fsl_matrix(files[0])
    return write_matrix(
        output_dir,
        "dwi" if structural else "func",
        entities,
        names,
        matrix,
        connectome=connectome,
        kind=kind,
        sources=files,
        metadata={"Normalisation": normalisation(steps)}
        | ({"ImportSteps": steps} if steps else {}),
    )


def _matches(template: str, settings: ImportSettings) -> list[Match]:
    return [match for match in match_template(template, settings) if match[1] != settings.nodes]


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


def _anyone_has_waytotal(template: str, own: Iterable[Path], settings: ImportSettings) -> bool:
    """Dividing only some counts would put them on another scale, so all of the study decides."""
    if any(map(os.path.lexists, own)):
        return True
    everyone = _matches(template, replace(settings, participant_label=(), session_label=()))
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


def _sample(
    matches: Sequence[Match], read: Callable[[Path], numeric.Numbers]
) -> dict[Path, numeric.Numbers]:
    """Read a few files, until most of them are of one size."""
    tables: dict[Path, numeric.Numbers] = {}
    for _, path in matches[:: max(1, len(matches) // _FILES_SAMPLED)]:
        # A bad file's own job reports it.
        with suppress(DataError, MissingInputError):
            tables[path] = read(path)
        if max(_sizes(tables).values(), default=0) > _FILES_SAMPLED // 2:
            break
    return tables


def _sizes(sample: Mapping[Path, numeric.Numbers]) -> Counter[int]:
    return Counter(table.values.shape[1] for table in sample.values())


def _usual_size(sample: Mapping[Path, numeric.Numbers]) -> Naming | None:
    """Let a few files set the number of nodes, so that an odd one fails and not the study."""
    sizes = _sizes(sample)
    return Naming(sizes.most_common(1)[0][0], "the usual file of this import") if sizes else None


def _check_time_axis(sample: Mapping[Path, numeric.Numbers]) -> None:
    doubtful = [path for path, table in sample.items() if importers.looks_transposed(table)]
    if 2 * len(doubtful) > len(sample):
        rows, columns = sample[doubtful[0]].values.shape
        raise DataError(
            f"{doubtful[0]} has {rows} rows and {columns} columns, and its rows may be the nodes. "
            "Transpose the files, to one row a volume. If the columns are the nodes, name them "
            "with --nodes or --atlas."
        )


def _job(
    function: Callable[..., list[Path]],
    entities: dict[str, str],
    files: tuple[Path, ...],
    **arguments: object,
) -> Job:
    megabytes = size_of(files[0]) * _MEMORY_PER_BYTE[files[0].suffix == ".gz"] / 1e6
    return Job(
        name=format_entities(entities),
        function=function,
        arguments={"entities": entities, "files": files, **arguments},
        inputs=files,
        memory=200 + round(megabytes),
        seconds=0.02 + megabytes / 100,
    )
