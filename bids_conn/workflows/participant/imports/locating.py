"""Whose series or matrix is where: in a file of their own, or in one that holds everyone."""

import logging
import math
from dataclasses import dataclass, field, replace

from bids_conn.errors import BidsConnError, DataError, UsageError
from bids_conn.io.bids.names import Entities, format_entities
from bids_conn.io.bids.templates import check_fields, match_all, match_template, select_matches
from bids_conn.io.imports import conn, formats, stacks
from bids_conn.io.imports.source import Source
from bids_conn.runtime.limits import MAX_NODES
from bids_conn.settings import ImportSettings
from bids_conn.workflows.participant.runner.jobs import (
    MAIN_MEGABYTES,
    Origin,
    matrix_megabytes,
    too_little_memory,
)

logger = logging.getLogger(__name__)

#: Reading a stack holds it twice for a while.
_COPIES = 2.2
#: A cell of text takes a few bytes in the file, and tens as a Python string.
_TEXT_COPIES, _BINARY_COPIES = 16, 4
_BINARY = (".npy", ".npy.gz", ".npz", ".nii")
#: An importing process before it has read anything.
JOB_MEGABYTES = 200


@dataclass
class Located:
    """What a template stands for."""

    #: Of the participants, sessions and tasks that were asked for.
    scans: list[tuple[Entities, Source]]
    #: Where ``--stack-ids`` says who is who: all the scans that each file holds.
    owners: dict[Origin, set[str]] = field(default_factory=dict)
    #: How many subjects CONN has, if the labels are only its running numbers.
    running_numbers: int = 0

    @property
    def held(self) -> int:
        """The megabytes of the stacks, which stay in memory while the jobs run."""
        stacks = {source.stack for _, source in self.scans if source.people}
        return round(sum(map(formats.checked_bytes, stacks)) / 1e6)


def reading_megabytes(source: Source) -> float:
    """Return the most that reading one scan takes."""
    try:
        size = formats.checked_bytes(source) / max(1, source.people)
    except BidsConnError:  # its job says so, and reads nothing
        return 0
    is_binary = source.people or source.path.name.lower().endswith(_BINARY)
    return size * (_BINARY_COPIES if is_binary else _TEXT_COPIES) / 1e6


def locate(text: str, settings: ImportSettings, *, of_matrices: bool) -> Located:
    """Find the scans of a value of ``--timeseries`` or ``--matrices``."""
    pattern = Source.parse(text)
    template = str(pattern.path)
    if "{subject}" not in check_fields(template):
        return _by_ids(_in_stacks(pattern, settings, of_matrices), template, settings)
    everyone = match_all(template, settings) if template.endswith(".mat") else []
    numbers = [conn.running_number(path, entities["sub"]) or 0 for entities, path in everyone]
    running_numbers = max(numbers, default=0) if all(numbers) else 0
    if running_numbers and settings.stack_ids:
        ids = _ids_of_conn(running_numbers, template, settings)
        scans = [
            (entities | ids[number - 1], replace(pattern, path=path))
            for number, (entities, path) in zip(numbers, everyone, strict=True)
        ]
        _check_memory([source for _, source in scans], settings.mem)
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
    _check_memory([source for _, source in scans], settings.mem)
    return Located(scans, running_numbers=running_numbers)


def _in_stacks(
    pattern: Source, settings: ImportSettings, of_matrices: bool
) -> list[tuple[Entities, Source]]:
    if settings.stack_ids is None:
        raise UsageError(
            f"The template {pattern.path} must hold {{subject}} where a participant's label goes, "
            "as in 'timeseries/sub-{subject}.tsv'. If one file holds everyone, say who is who "
            "with --stack-ids; a table of thickness or area goes to --freesurfer-tables."
        )
    ids, scans = stacks.read_stack_ids(settings.stack_ids), []
    matches = match_all(str(pattern.path), settings)
    files = [Source(path, pattern.variable, people=len(ids)) for _, path in matches]
    _check_memory(files, settings.mem)
    for (entities, path), stack in zip(matches, files, strict=True):
        stacks.check_stated_ids(path, formats.read_stack(stack, of_matrices)[0].rows or (), ids)
        scans += [
            (entities | own, replace(stack, nodes=pattern.nodes, position=position))
            for position, own in enumerate(ids)
        ]
    return scans


def _check_memory(files: list[Source], granted: int) -> None:
    """Refuse files before planning reads them. Their nodes are not known, so allow for the most."""
    stacks = [formats.checked_bytes(each) / 1e6 for each in files if each.people]
    held, scans = MAIN_MEGABYTES + sum(stacks), [*map(reading_megabytes, files)]
    reading = held + max([(_COPIES - 1) * each for each in stacks] + scans, default=0)
    if files and reading > granted:
        job = JOB_MEGABYTES + max(matrix_megabytes(MAX_NODES), *scans)
        largest = files[scans.index(max(scans))].path
        raise too_little_memory(largest, math.ceil(max(reading, held + job)), granted)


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
