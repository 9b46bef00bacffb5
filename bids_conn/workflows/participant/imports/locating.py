"""Whose series or matrix is where, and what a few of the files settle for all."""

import logging
import math
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property

from bids_conn.errors import BidsConnError, DataError, MissingInputError, UsageError
from bids_conn.io.bids.names import Entities, format_entities
from bids_conn.io.bids.templates import check_fields, match_all, match_template, select_matches
from bids_conn.io.imports import axes, formats, programs, stacks
from bids_conn.io.imports.edge_lists import EdgeList
from bids_conn.io.imports.node_rows import Naming, counter_stem
from bids_conn.io.imports.source import Source
from bids_conn.io.matching import NODE, plain_name
from bids_conn.io.tables.numeric import Numbers
from bids_conn.runtime.limits import MAX_NODES
from bids_conn.settings import ImportSettings
from bids_conn.workflows.participant.runner.jobs import (
    JOB_MEGABYTES,
    MAIN_MEGABYTES,
    Origin,
    matrix_megabytes,
    too_little_memory,
)

_FILES_SAMPLED = 5

Sample = Mapping[Source, Numbers]


def spread(sources: Sequence[Source]) -> Iterator[Source]:
    """Yield a few sources from all over a list."""
    return iter(sources[:: max(1, len(sources) // _FILES_SAMPLED)])


def read_sample(sources: Iterator[Source], read: Callable[[Source], Numbers]) -> Sample:
    """Read scans until most have the same nodes. A choice that they leave open is raised."""
    tables: dict[Source, Numbers] = {}
    for source in sources:
        # A bad file's own job reports it.
        with suppress(DataError, MissingInputError):
            tables[source] = read(source)
        if max(Counter(map(_nodes_of, tables.values())).values(), default=0) > _FILES_SAMPLED // 2:
            break
    return tables


def usual_table(sample: Sample) -> Numbers:
    """Return the first table with the nodes that most have, so that an odd file fails alone."""
    usual = Counter(map(_nodes_of, sample.values())).most_common(1)[0][0]
    return next(table for table in sample.values() if _nodes_of(table) == usual)


def own_naming(table: Numbers) -> Naming:
    """Return the nodes of an import's usual table, which count from 1 unless it names them."""
    count, origin = table.values.shape[1], "the usual file of this import"
    if table.columns and (counter_stem(table.columns) != "" or isinstance(table, EdgeList)):
        return Naming(count, origin, tuple(table.columns))
    names = tuple(str(number + 1) for number in range(count))
    return Naming(count, origin, names, codes=tuple(int(float(n)) for n in table.columns or ()))


def lists_every_pair(sample: Sample, kind: str) -> bool:
    """Tell whether an import's edge lists are complete, so that a pair left out is not 0.

    Lists of streamlines may hold every pair by chance, so theirs must also show a zero.
    """
    lists = (table for table in sample.values() if isinstance(table, EdgeList))
    return any(not t.unlisted and (kind == "correlation" or t.lists_unconnected) for t in lists)


def has_time_across(sample: Sample, naming: Naming | None) -> bool:
    """Tell whether most series have a row for each node."""
    return 2 * sum(axes.has_time_across(table, naming) for table in sample.values()) > len(sample)


def check_time_axis(sample: Sample, naming: Naming | None) -> None:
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


logger = logging.getLogger(__name__)

#: Reading a stack holds it twice for a while.
_COPIES = 2.2
#: A cell of text takes a few bytes in the file, and tens as a Python string.
_TEXT_COPIES, _BINARY_COPIES = 16, 4
_BINARY = (".npy", ".npy.gz", ".npz", ".nii", ".gii")


@dataclass
class Located:
    """What a template stands for."""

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


def locate(text: str, settings: ImportSettings) -> Located:
    """Find the scans of a value of ``--timeseries`` or ``--matrices``, without reading them."""
    pattern = Source.parse(text)
    template = str(pattern.path)
    if "{subject}" not in check_fields(template):
        return _in_stacks(pattern, settings)
    everyone = match_all(template, settings) if template.endswith(".mat") else []
    numbers = [programs.running_number(path, entities["sub"]) or 0 for entities, path in everyone]
    running_numbers = max(numbers, default=0) if all(numbers) else 0
    if running_numbers and settings.stack_ids:
        ids = _ids_of_conn(running_numbers, template, settings)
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
    return Located(scans, running_numbers=running_numbers)


def _in_stacks(pattern: Source, settings: ImportSettings) -> Located:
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


def reserve_memory(imports: Sequence[Located], granted: int) -> int:
    """Return the megabytes of the stacks, or refuse files too large for planning to read.

    Their nodes are not known yet, so the refusal allows for the most.
    """
    wholes = [size for each in imports for size in each.stack_megabytes.values()]
    scans = {file: each.reading_megabytes(file) for each in imports for file in each.megabytes}
    held = MAIN_MEGABYTES + sum(wholes)
    reading = held + max([*((_COPIES - 1) * size for size in wholes), *scans.values()], default=0)
    if scans and reading > granted:
        largest = max(scans, key=scans.__getitem__)
        job = JOB_MEGABYTES + max(matrix_megabytes(MAX_NODES), scans[largest])
        raise too_little_memory(largest.path, math.ceil(max(reading, held + job)), granted)
    return int(sum(wholes))


def follow_own_ids(located: Located, *, of_matrices: bool) -> None:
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


def sample_of_study(text: str, located: Located, settings: ImportSettings) -> Iterator[Source]:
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
        for source in spread([replace(pattern, path=path) for path in paths]):
            if MAIN_MEGABYTES + _reading_megabytes(source, _megabytes(source)) <= settings.mem:
                yield source
    yield from spread(own)


def _ids_of_conn(count: int, template: str, settings: ImportSettings) -> list[Entities]:
    assert settings.stack_ids
    if len(ids := stacks.read_stack_ids(settings.stack_ids)) != count:
        raise DataError(
            f"CONN numbers the files of {template} up to {count}, but {settings.stack_ids} lists "
            f"{len(ids)}. List exactly CONN's subjects, in its order."
        )
    return ids


def _by_ids(
    scans: list[tuple[Entities, Source]], template: str, settings: ImportSettings
) -> Located:
    located = Located(select_matches(scans, template, settings))
    for entities, source in scans:
        origin = Origin(str(source.path), source.variable)
        located.owners.setdefault(origin, set()).add(format_entities(entities))
    return located
