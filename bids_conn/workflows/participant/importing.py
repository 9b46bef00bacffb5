"""``--timeseries`` and ``--matrices``: find each scan, settle what they share, and store them."""

import logging
import math
import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from statistics import mode
from typing import Any

from bids_conn.connectomes.functional import correlate
from bids_conn.errors import BidsConnError, DataError, MissingInputError, UsageError, suggest
from bids_conn.io.atlases.known_atlases import aal_codes
from bids_conn.io.atlases.loading import load_atlas, load_atlas_with_list
from bids_conn.io.atlases.nodes import read_node_names
from bids_conn.io.bids.names import Entities, format_entities, to_label
from bids_conn.io.bids.templates import check_fields, match_all, match_template, select_matches
from bids_conn.io.imports import axes, formats, importers, programs, stacks
from bids_conn.io.imports.edge_lists import EdgeList
from bids_conn.io.imports.importers import read_scan_facts, sidecar_beside
from bids_conn.io.imports.node_rows import Naming, NodeOrder, counter_stem
from bids_conn.io.imports.source import Source
from bids_conn.io.matching import NODE, plain_name
from bids_conn.io.store.matrices import IMPORTED_ATLAS, normalisation, write_matrix
from bids_conn.io.store.node_tables import write_atlas, write_nodes
from bids_conn.io.tables.numeric import Numbers
from bids_conn.reports.participant.summary import keep_glance
from bids_conn.runtime.limits import MAX_NODES, check_node_count
from bids_conn.settings import ImportSettings
from bids_conn.workflows.participant.func.series import store_functional
from bids_conn.workflows.participant.runner.jobs import (
    JOB_MEGABYTES,
    MAIN_MEGABYTES,
    Algorithm,
    Job,
    Origin,
    Plan,
    matrix_megabytes,
    too_little_memory,
)

logger = logging.getLogger(__name__)
_LIBRARIES = ("numpy", "scipy", "nibabel", "pymatreader")
_FILES_SAMPLED = 5
Sample = Mapping[Source, Numbers]
#: Reading a stack holds it twice for a while.
_COPIES = 2.2
#: A cell of text takes a few bytes in the file, and tens as a Python string.
_TEXT_COPIES, _BINARY_COPIES = 16, 4
_BINARY = (".npy", ".npy.gz", ".npz", ".nii", ".gii")


@dataclass
class ImportedScans:
    """The scans that one template stands for."""

    #: Of the participants, sessions and tasks that were asked for.
    scans: list[tuple[Entities, Source]]
    #: Where ``--stack-ids`` says who is who: all the scans that each file holds.
    owners: dict[Origin, set[str]] = field(default_factory=dict)
    #: How many subjects CONN has, if the labels are only its running numbers.
    running_numbers: int = 0
    #: For files of everyone: who they hold, in order.
    ids: Sequence[Entities] = ()

    @cached_property
    def megabytes(self) -> dict[Source, float]:
        """What the numbers of each whole file take in memory."""
        files = dict.fromkeys(source.stack for _, source in self.scans)
        return {file: _megabytes(file) for file in files}

    @property
    def stack_megabytes(self) -> dict[Source, float]:
        """Those of the files of everyone, which stay in memory while the jobs run."""
        return {file: size for file, size in self.megabytes.items() if file.people}

    def reading_megabytes(self, source: Source) -> float:
        """Return the most that reading one scan takes."""
        return _reading_megabytes(source, self.megabytes[source.stack])


def plan_imports(settings: ImportSettings) -> Plan:
    """Plan a job for each scan of ``--timeseries`` and ``--matrices``."""
    formats.read_stack.cache_clear()
    kinds = _kinds(settings)
    series = [_locate(settings.timeseries, settings)] if settings.timeseries else []
    matrices = [(name, text, _locate(text, settings)) for name, text in settings.matrices]
    plan = Plan(held=_reserve_memory([*series, *(found for *_, found in matrices)], settings.mem))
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


def _plan_timeseries(text: str, located: ImportedScans, settings: ImportSettings) -> Plan:
    _follow_own_ids(located, of_matrices=False)
    plan = Plan(owners=located.owners)
    atlas, naming = _named_nodes(settings, "func", plan)
    own = _spread([source for _, source in located.scans])
    sources = own if naming else _sample_of_study(text, located, settings)
    read = partial(formats.read_series, naming=naming)
    sample = _read_sample(sources, read)
    # Most series may have a row for each node.
    if 2 * sum(axes.has_time_across(table, naming) for table in sample.values()) > len(sample):
        located.scans = [(who, replace(source, is_turned=True)) for who, source in located.scans]
        sample = _read_sample((replace(tried, is_turned=True) for tried in sample), read)
    _check_time_axis(sample, naming)
    naming = naming or _own_nodes(sample, "func", plan)
    for entities, source in located.scans:
        entities = {**entities, "atlas": atlas, "stat": "pearsoncorrelation"}
        plan.jobs.append(_job(TIMESERIES, entities, source, located, naming=naming))
    return plan


def _plan_matrices(
    name: str, kind: str, text: str, located: ImportedScans, settings: ImportSettings
) -> Plan:
    _follow_own_ids(located, of_matrices=True)
    plan = Plan(owners=located.owners)
    atlas, naming = _named_nodes(settings, name, plan)
    read = partial(formats.read_square, naming=naming)
    own = _spread([source for _, source in located.scans])
    sample = _read_sample(own, read) if naming else {}
    is_sparse = any(isinstance(table, EdgeList) and table.unlisted for table in sample.values())
    if not naming or is_sparse:
        sample = _read_sample(_sample_of_study(text, located, settings), read)
    naming = naming or _own_nodes(sample, name, plan)
    paths = [source.path for _, source in located.scans if not source.people]
    counts = [p for p in paths if importers.is_fsl_matrix(p) and not importers.is_fsl_lengths(p)]
    totals = {path: importers.waytotal_beside(path) for path in counts}
    if totals and not _anyone_has_waytotal(text, totals.values(), settings):
        logger.warning("No waytotal lies beside the matrices %s: raw counts are used.", name)
        totals = {}
    facts = {"RunningNumbers": located.running_numbers} if located.running_numbers else {}
    arguments: dict[str, Any] = {"connectome": name, "kind": kind, "naming": naming, "facts": facts}
    arguments["needs_every_pair"] = _lists_every_pair(sample, kind)
    for entities, source in located.scans:
        entities = {**entities, "atlas": atlas, "stat": to_label(name)}
        waytotal = totals.get(source.path)
        plan.jobs.append(_job(MATRICES, entities, source, located, waytotal=waytotal, **arguments))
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


TIMESERIES = Algorithm("import_timeseries", import_timeseries, 1, _LIBRARIES)
MATRICES = Algorithm("import_matrix", import_matrix, 1, _LIBRARIES)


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


def _own_nodes(sample: Sample, connectome: str, plan: Plan) -> Naming | None:
    """Return the nodes that most files have, so that an odd one fails alone.

    They count from 1 unless they are named. The plan stores what the file says beyond names.
    """
    if not sample:
        return None
    commonest = mode(map(_nodes_of, sample.values()))
    usual = next(table for table in sample.values() if _nodes_of(table) == commonest)
    if usual.nodes is not None:
        write = partial(write_nodes, atlas=IMPORTED_ATLAS, nodes=usual.nodes, connectome=connectome)
        plan.preparations.append(write)
    count, origin = usual.values.shape[1], "the usual file of this import"
    if usual.columns and (counter_stem(usual.columns) != "" or isinstance(usual, EdgeList)):
        return Naming(count, origin, tuple(usual.columns))
    names = tuple(str(number + 1) for number in range(count))
    return Naming(count, origin, names, codes=tuple(int(float(n)) for n in usual.columns or ()))


def _job(
    algorithm: Algorithm,
    entities: Entities,
    source: Source,
    located: ImportedScans,
    **arguments: Any,
) -> Job:
    naming = arguments["naming"]
    reading = located.reading_megabytes(source)
    matrix = matrix_megabytes(naming.count if naming else 0)
    sidecar = None if source.people else sidecar_beside(source.path)
    return Job(
        name=format_entities(entities),
        algorithm=algorithm,
        arguments={"entities": entities, "source": source, "sidecar": sidecar, **arguments},
        inputs=(source.path, *filter(None, [arguments.get("waytotal"), sidecar])),
        memory=JOB_MEGABYTES + round(max(reading, matrix)),
        seconds=0.02 + (reading + matrix) / 1000,
        part=source.variable,
    )


def _spread(sources: Sequence[Source]) -> Iterator[Source]:
    """Yield a few sources from all over a list."""
    return iter(sources[:: max(1, len(sources) // _FILES_SAMPLED)])


def _read_sample(sources: Iterator[Source], read: Callable[[Source], Numbers]) -> Sample:
    """Read scans until most have the same nodes. A choice that they leave open is raised."""
    tables: dict[Source, Numbers] = {}
    for source in sources:
        # A bad file's own job reports it.
        with suppress(DataError, MissingInputError):
            tables[source] = read(source)
        if max(Counter(map(_nodes_of, tables.values())).values(), default=0) > _FILES_SAMPLED // 2:
            break
    return tables


def _lists_every_pair(sample: Sample, kind: str) -> bool:
    """Tell whether an import's edge lists are complete, so that a pair left out is not 0.

    Lists of streamlines may hold every pair by chance, so theirs must also show a zero.
    """
    lists = (table for table in sample.values() if isinstance(table, EdgeList))
    return any(not t.unlisted and (kind == "correlation" or t.lists_unconnected) for t in lists)


def _check_time_axis(sample: Sample, naming: Naming | None) -> None:
    """Refuse series whose rows may be the nodes, where the count of nodes does not tell."""
    doubtful = [
        source
        for source, table in sample.items()
        if (not naming or len(table.values) == table.values.shape[1] == naming.count)
        and axes.looks_transposed(table)
    ]
    if 2 * len(doubtful) > len(sample):
        rows, columns = sample[doubtful[0]].values.shape
        remedy = (
            "Save the nodes' names in the files" if rows == columns else "Give --nodes or --atlas"
        )
        raise DataError(
            f"{doubtful[0]} has {rows} rows and {columns} columns, and its rows may be the nodes. "
            f"{remedy}, to tell which they are."
        )


def _nodes_of(table: Numbers) -> tuple[int, frozenset[str]]:
    return table.values.shape[1], frozenset(plain_name(name, NODE) for name in table.columns or ())


def _locate(text: str, settings: ImportSettings) -> ImportedScans:
    """Find the scans of a value of ``--timeseries`` or ``--matrices``, without reading them."""
    pattern = Source.parse(text)
    template = str(pattern.path)
    if "{subject}" not in check_fields(template):
        return _in_stacks(pattern, settings)
    everyone = match_all(template, settings) if template.endswith(".mat") else []
    numbers = [programs.running_number(path, entities["sub"]) or 0 for entities, path in everyone]
    running_numbers = max(numbers, default=0) if all(numbers) else 0
    if running_numbers and settings.stack_ids:
        if len(ids := stacks.read_stack_ids(settings.stack_ids)) != running_numbers:
            raise DataError(
                f"CONN numbers the files of {template} up to {running_numbers}, but "
                f"{settings.stack_ids} lists {len(ids)}. List exactly CONN's subjects, in its "
                "order."
            )
        scans = [
            (entities | ids[number - 1], replace(pattern, path=path))
            for number, (entities, path) in zip(numbers, everyone, strict=True)
        ]
        return _by_ids(scans, template, settings)
    if running_numbers:
        logger.warning(
            "The labels from %s are CONN's running numbers. Unless the participants table uses "
            "them too, give --stack-ids with everyone's id in CONN's order.",
            template,
        )
    scans = [
        (entities, replace(pattern, path=path))
        for entities, path in match_template(template, settings)
        if path != settings.nodes
    ]
    return ImportedScans(scans, running_numbers=running_numbers)


def _in_stacks(pattern: Source, settings: ImportSettings) -> ImportedScans:
    if settings.stack_ids is None:
        raise UsageError(
            f"The template {pattern.path} must hold {{subject}} where a participant's label goes, "
            "as in 'timeseries/sub-{subject}.tsv'. If one file holds everyone, say who is who "
            "with --stack-ids; a table of thickness or area goes to --freesurfer-tables."
        )
    ids = stacks.read_stack_ids(settings.stack_ids)
    scans = [
        (entities | own, replace(pattern, path=path, people=len(ids), position=position))
        for entities, path in match_all(str(pattern.path), settings)
        for position, own in enumerate(ids)
    ]
    return replace(_by_ids(scans, str(pattern.path), settings), ids=ids)


def _reading_megabytes(source: Source, whole: float) -> float:
    is_binary = source.people or source.path.name.lower().endswith(_BINARY)
    return whole / max(1, source.people) * (_BINARY_COPIES if is_binary else _TEXT_COPIES)


def _megabytes(file: Source) -> float:
    try:
        return formats.checked_bytes(file) / 1e6
    except BidsConnError:
        if file.people:
            raise
        return 0  # its job says so, and reads nothing


def _reserve_memory(imports: Sequence[ImportedScans], granted: int) -> int:
    """Return the megabytes of the stacks, or refuse files too large for planning to read.

    Their nodes are not known yet, so the refusal allows for the most.
    """
    wholes = [size for located in imports for size in located.stack_megabytes.values()]
    scans = {
        file: located.reading_megabytes(file) for located in imports for file in located.megabytes
    }
    held = MAIN_MEGABYTES + sum(wholes)
    reading = held + max([*((_COPIES - 1) * size for size in wholes), *scans.values()], default=0)
    if scans and reading > granted:
        largest = max(scans, key=scans.__getitem__)
        job = JOB_MEGABYTES + max(matrix_megabytes(MAX_NODES), scans[largest])
        raise too_little_memory(largest.path, math.ceil(max(reading, held + job)), granted)
    return int(sum(wholes))


def _follow_own_ids(located: ImportedScans, *, of_matrices: bool) -> None:
    """Read the files of everyone, and take each person from where a file's own ids have them."""
    positions = {
        stack: stacks.stack_positions(
            stack, formats.read_stack(stack, of_matrices)[0].lists, located.ids
        )
        for stack in located.stack_megabytes
    }
    located.scans = [
        (who, replace(own, position=positions[own.stack][own.position]) if own.people else own)
        for who, own in located.scans
    ]


def _sample_of_study(
    text: str, located: ImportedScans, settings: ImportSettings
) -> Iterator[Source]:
    """Yield a few scans of all that a template fits, whoever was asked for; then a few of theirs.

    A study that is run one participant at a time thus gets the nodes that it would get at once.
    """
    own = [source for _, source in located.scans]
    is_selected = settings.participant_label or settings.session_label or settings.task_label
    if is_selected and not located.ids:
        pattern = Source.parse(text)
        paths = [
            path for _, path in match_all(str(pattern.path), settings) if path != settings.nodes
        ]
        for source in _spread([replace(pattern, path=path) for path in paths]):
            if MAIN_MEGABYTES + _reading_megabytes(source, _megabytes(source)) <= settings.mem:
                yield source
    yield from _spread(own)


def _by_ids(
    scans: list[tuple[Entities, Source]], template: str, settings: ImportSettings
) -> ImportedScans:
    located = ImportedScans(select_matches(scans, template, settings))
    for entities, source in scans:
        origin = Origin(str(source.path), source.variable)
        located.owners.setdefault(origin, set()).add(format_entities(entities))
    return located
