"""Choose among the participant level's matrices, and refuse to mix unlike ones."""

import itertools
import json
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import NamedTuple

from bids_conn.analysis.study.ledger import Ledger
from bids_conn.errors import DataError, NothingSelectedError, UsageError, listed, suggest
from bids_conn.io.atlases.loading import DEFAULT_ATLAS, JOINED_BY, atlas_label
from bids_conn.io.freesurfer.cortical_atlases import cortical_atlas
from bids_conn.io.store import matrices
from bids_conn.io.store.matrices import StoredMatrix
from bids_conn.settings import ConnectomeSettings, Pairing

_DEFAULT_ATLASES = (DEFAULT_ATLAS, "aparc")
_DEFAULT_JOIN = ("func", "dwi")


class Modality(NamedTuple):
    """One connectome on one atlas."""

    name: str
    atlas: str


#: One modality, or several that are joined.
Join = tuple[Modality, ...]


def choose_connectomes(
    settings: ConnectomeSettings, stored: Sequence[StoredMatrix], ledger: Ledger, wants_join: bool
) -> list[Join]:
    """Return what ``--connectome`` and ``--atlas`` name, or else all, and perhaps a join."""
    on_disk: dict[str, set[str]] = defaultdict(set)
    for matrix in stored:
        on_disk[matrix.connectome].add(matrix.atlas)
    asked = _asked_atlases(settings.atlas, set().union(*on_disk.values()))
    if settings.connectome:
        joins = [
            [_known(part, on_disk) for part in each.split("+")] for each in settings.connectome
        ]
    else:
        names = [name for name in sorted(on_disk) if not asked or on_disk[name] & set(asked)]
        joins = [[name] for name in _widely_held(names, stored, settings.pairing, ledger)]
        if wants_join and all([name] in joins for name in _DEFAULT_JOIN):
            first, second = (_atlases(name, on_disk[name], asked) for name in _DEFAULT_JOIN)
            if set(first) & set(second):
                joins.append(list(_DEFAULT_JOIN))
    choices = [choice for names in joins for choice in _pair_atlases(names, on_disk, asked)]
    return list(dict.fromkeys(choices))


def choose_runs(
    settings: ConnectomeSettings, modality: Modality, stored: Sequence[StoredMatrix]
) -> dict[str, list[StoredMatrix]]:
    """Return each participant's matrices of one modality: those that may be pooled."""
    runs = [each for each in stored if (each.connectome, each.atlas) == modality]
    pairing, paired = settings.pairing, f"--{settings.pairing.entity}-label"
    _check_both_scans(modality, pairing, runs)
    filters: list[tuple[str, Sequence[str | None], Callable[[StoredMatrix], str | None]]] = [
        ("--task-label", settings.task_label, lambda run: run.entities.get("task")),
        ("--space", [settings.space], lambda run: run.entities.get("space")),
        ("--denoise", [settings.denoise], strategy_of),
        ("--session-label", settings.session_label, lambda run: run.entities.get("ses")),
    ]
    if pairing.labels:
        filters = [each for each in filters if each[0] != paired]
        runs = [run for run in runs if any(is_of(run, pairing.key, e) for e in pairing.labels)]
    for option, wanted, value_of in filters:
        runs = _filter(modality, option, [each for each in wanted if each], runs, value_of)
    by_participant = defaultdict(list)
    for run in runs:
        by_participant[run.participant].append(run)
    for option, wanted, value_of in filters:
        # Sessions are often named after a date, so there only one person's own must agree.
        within_person = option == "--session-label" or len(wanted) > 1
        for group in by_participant.values() if within_person else [runs]:
            if len(found := {value_of(run) or "none" for run in group}) > 1:
                raise UsageError(
                    f"The {modality.name} matrices come in {len(found)} kinds that must not be "
                    f"mixed: {listed(sorted(found))}. Choose one with {option}."
                )
    _check_one_recipe(modality, runs)
    return dict(by_participant)


def is_of(stored: StoredMatrix, key: str, label: str) -> bool:
    """Tell whether a matrix is of this session or task."""
    return stored.entities.get(key, "").casefold() == label.casefold()


def _check_both_scans(modality: Modality, pairing: Pairing, runs: list[StoredMatrix]) -> None:
    for label in pairing.labels:
        if not any(is_of(run, pairing.key, label) for run in runs):
            present = sorted({run.entities.get(pairing.key, "") for run in runs} - {""})
            unnamed = f"They name none; in an import's template, {{{pairing.entity}}} does."
            raise NothingSelectedError(
                f"No {modality.name} matrix is of the {pairing.entity} '{label}'. "
                + (suggest(label, present) if present else unnamed)
            )


def strategy_of(run: StoredMatrix) -> str | None:
    """Return the denoising's name. XCP-D tells its settings apart by a hash: ``xcpd:1a2b3c4d``."""
    return ":".join(filter(None, map(run.sidecar.get, ("Denoise", "Hash")))) or None


def _matches(value: str | None, wanted: Sequence[str]) -> bool:
    spellings = {(value or "").casefold(), (value or "").casefold().partition(":")[0]}
    # A label has no dots, though giga_connectome's strategies do.
    return any(each.casefold().replace(".", "") in spellings for each in wanted)


def _known(name: str, on_disk: dict[str, set[str]]) -> str:
    same = [each for each in on_disk if each.casefold() == name.strip().casefold()]
    if not same:
        raise NothingSelectedError(
            f"These participants have no connectome '{name}'. {suggest(name, sorted(on_disk))}"
        )
    return name if name in same else same[0]


def _asked_atlases(names: Sequence[str], on_disk: set[str]) -> list[str]:
    by_folded = {label.casefold().replace("+", JOINED_BY): label for label in on_disk}
    labels = [(cortical_atlas(name) or atlas_label(name)).casefold() for name in names]
    for name, label in zip(names, labels, strict=True):
        if label not in by_folded:
            raise NothingSelectedError(
                f"No matrix is on the atlas '{name}'. {suggest(name, sorted(on_disk))}"
            )
    return [by_folded[label] for label in labels]


def _widely_held(
    names: list[str], stored: Sequence[StoredMatrix], pairing: Pairing, ledger: Ledger
) -> list[str]:
    """Leave out a connectome that would cost every other analysis over half of its people."""

    def holders(name: str) -> set[str]:
        own = [each for each in stored if each.connectome == name]
        scans = [[m for m in own if is_of(m, pairing.key, label)] for label in pairing.labels]
        return set.intersection(*({m.participant for m in scan} for scan in scans or [own]))

    counts = {name: len(holders(name)) for name in names}
    twice = f" in both {pairing.entity}s" if pairing.labels else ""
    most = max(counts.values())
    for name in names:
        if 2 * counts[name] < most:
            ledger.note(
                f"The connectome {name} is not analysed, since only {counts[name]} of {most} "
                f"participants have it{twice}. To analyse them, give --connectome {name}."
            )
    return [name for name in names if 2 * counts[name] >= most]


def _atlases(name: str, on_disk: set[str], asked: list[str]) -> list[str]:
    if chosen := [atlas for atlas in asked if atlas in on_disk]:
        return chosen
    defaults = [atlas for atlas in _DEFAULT_ATLASES if atlas in on_disk]
    if len(on_disk) > 1 and not defaults:
        raise UsageError(
            f"The connectome {name} is there on several atlases: {listed(sorted(on_disk))}. "
            "Choose with --atlas."
        )
    return defaults[:1] or list(on_disk)


def _pair_atlases(names: list[str], on_disk: dict[str, set[str]], asked: list[str]) -> list[Join]:
    if len(set(names)) < len(names):
        raise UsageError(f"{'+'.join(names)} joins a connectome with itself. Name each once.")
    options = [_atlases(name, on_disk[name], asked) for name in names]
    if shared := [atlas for atlas in options[0] if all(atlas in each for each in options)]:
        return [tuple(Modality(name, atlas) for name in names) for atlas in shared]
    # Their nodes may still be the same, which is checked when they are joined.
    return [tuple(Modality(name, each[0]) for name, each in zip(names, options, strict=True))]


def _filter(
    modality: Modality,
    option: str,
    wanted: list[str],
    runs: list[StoredMatrix],
    value_of: Callable[[StoredMatrix], str | None],
) -> list[StoredMatrix]:
    """Keep the runs that match. A modality without the entity, as anat without a task, is kept."""
    present = sorted({value for run in runs if (value := value_of(run))})
    spatial_only = option == "--space" and runs[0].kind != "correlation"
    matching = [run for run in runs if _matches(value_of(run), wanted)]
    if not wanted or not present or (spatial_only and not matching):
        return runs
    if not matching:
        raise NothingSelectedError(
            f"No {modality.name} matrix matches {option} {' '.join(wanted)}. "
            f"{suggest(wanted[0], present)}"
        )
    return matching


def _check_one_recipe(modality: Modality, runs: list[StoredMatrix]) -> None:
    kinds = {json.dumps(run.recipe, sort_keys=True): run for run in runs}
    for one, other in itertools.combinations(kinds.values(), 2):
        for key, first, second in matrices.differences(one.recipe, other.recipe):
            raise DataError(
                f"The {modality.name} matrices were not all made alike: {key} is {first} for "
                f"{one.path.name} and {second} for {other.path.name}. {matrices.remedy(key)}"
            )
