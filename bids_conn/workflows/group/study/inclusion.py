"""The rules that decide who is analysed. Whoever they leave out is entered in the ledger."""

import math
import os
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from bids_conn.errors import DataError, MissingInputError, NothingSelectedError, UsageError, listed
from bids_conn.inference.quality import find_duplicates, sampled_edges
from bids_conn.io.phenotypes.columns import listed_motion
from bids_conn.io.phenotypes.conditions import parse_condition
from bids_conn.io.phenotypes.participants import ParticipantTable, read_participants
from bids_conn.io.phenotypes.scan_rows import by_scan, having
from bids_conn.io.phenotypes.session_summaries import parse_summary
from bids_conn.io.store.matrices import StoredMatrix, find_matrices, read_exclusions
from bids_conn.io.store.node_tables import read_nodes
from bids_conn.models.description import SCORE
from bids_conn.phrases import joined
from bids_conn.runtime import limits
from bids_conn.settings import ConnectomeSettings, Pairing, StudySettings
from bids_conn.workflows.group.study.connectome import join
from bids_conn.workflows.group.study.contrast_columns import with_named_summaries
from bids_conn.workflows.group.study.ledger import Ledger
from bids_conn.workflows.group.study.measures import MEAN_FD
from bids_conn.workflows.group.study.questions.base import Question
from bids_conn.workflows.group.study.scans import (
    Scans,
    read_scans,
    run_motion,
    run_name,
)
from bids_conn.workflows.group.study.selection import Join, Modality, choose_runs, is_of
from bids_conn.workflows.group.study.size import Shape


class Listing(NamedTuple):
    """Those whom the table, ``--participant-label`` and ``--where`` choose."""

    table: ParticipantTable
    roster: list[str]
    #: Their matrices.
    stored: list[StoredMatrix]
    #: ``participant kind id reason``: what the participant level left out.
    failures: pd.DataFrame
    ledger: Ledger

    def with_connectomes(self, roster: list[str]) -> list[str]:
        """Return those of the roster who have a matrix, and record why the others have none."""
        ledger, failures = self.ledger, self.failures[self.failures["participant"].isin(roster)]
        ledger.rows += list(failures[["kind", "id", "reason"]].itertuples(index=False, name=None))
        roster = sorted(set(roster) - set(failures["id"]))
        served = (matrix.participant for matrix in self.stored)
        return ledger.keep(roster, served, "The participant level has made no connectome.")

    def without_dropouts(self, settings: ConnectomeSettings, question: Question) -> list[str]:
        """Return the roster less those who lack the target and one of their two scans.

        Whoever missed a visit has no score from it either, but the missed visit is the cause.
        """
        roster, pairing, known = self.roster, settings.pairing, having(question.values)
        asked = {
            part.strip().casefold() for each in settings.connectome for part in each.split("+")
        }
        for name in sorted({each.connectome for each in self.stored}):
            own = [each for each in self.stored if each.connectome == name]
            scanned = [
                {m.participant for m in own if is_of(m, pairing.key, label)}
                for label in pairing.labels
            ]
            if all(scanned) and (not asked or name.casefold() in asked):
                for label, present in zip(pairing.labels, scanned, strict=True):
                    dropouts = set().union(*scanned) - present - known
                    reason = _lacks_scan(name, pairing, label)
                    roster = self.ledger.keep(roster, set(roster) - dropouts, reason)
        return roster


def _lacks_scan(connectome: str, pairing: Pairing, label: str) -> str:
    return f"Has no {connectome} in {pairing.entity} {label}."


def list_participants(settings: StudySettings, *, need_table: bool = True) -> Listing:
    """Read the table, and find the matrices of those whom it lists."""
    stored, ledger = find_matrices(settings.output_dir), Ledger()
    if not stored:
        raise MissingInputError(
            f"{settings.output_dir} holds no connectome. Run the participant level first: "
            f"bids-conn {settings.bids_dir} {settings.output_dir} participant"
        )
    failures = read_exclusions(settings.output_dir)
    served = sorted({matrix.participant for matrix in stored})
    table = _read_table(settings, {*served, *failures["participant"]}, stored, need_table)
    _check_running_numbers(table, stored)
    if settings.within:
        table = by_scan(table, settings.pairing.labels)
    table = with_named_summaries(settings, table)
    ledger.exclude("participant", table.nameless, f"This row of {table.path.name} has no id.")
    everyone = sorted({*table.cells.index, *served, *failures["participant"]})
    if settings.participant_label:
        chosen = [f"sub-{label}" for label in settings.participant_label]
        if unknown := sorted(set(chosen) - set(everyone)):
            raise NothingSelectedError(f"--participant-label: there is no {listed(unknown)}.")
        everyone = ledger.keep(everyone, chosen, "Not named by --participant-label.")
    roster = ledger.keep(everyone, table.cells.index, f"Not listed in {table.path.name}.")
    if not set(roster).intersection(served):
        raise DataError(
            f"No one in {table.path} has a connectome. Its ids are {listed(table.cells.index, 3)}; "
            f"the outputs are of {listed(served, 3)}. Name the column of ids with --id-column."
        )
    roster = _meeting(settings.where, table, roster, ledger)
    count = len(set(roster).intersection(served))
    if count > limits.MAX_PARTICIPANTS:
        raise DataError(
            f"{table.path} lists {count:,} participants with connectomes, and the limit is "
            f"{limits.MAX_PARTICIPANTS:,}. Analyse a subset."
        )
    return Listing(table, roster, of_participants(stored, roster), failures, ledger)


def _check_running_numbers(table: ParticipantTable, stored: Sequence[StoredMatrix]) -> None:
    """CONN's subject 7 is sub-07 only if the table counts just as CONN does."""
    count = max(matrix.sidecar.get("RunningNumbers") or 0 for matrix in stored)
    labels = [re.sub(r"^sub-(Subject)?0*", "", name) for name in table.cells.index.unique()]
    if count and set(labels) != {str(number + 1) for number in range(count)}:
        raise DataError(
            f"The participants are labelled with CONN's running numbers, 1 to {count}, but the ids "
            f"in {table.path} are not just those, so who is who cannot be told. Import the files "
            "again with --stack-ids: everyone's id, in CONN's order."
        )


def _meeting(
    conditions: Sequence[str], table: ParticipantTable, roster: list[str], ledger: Ledger
) -> list[str]:
    """Return those who meet every condition, in both scans if they have two."""
    for condition in map(parse_condition, conditions):
        met = condition.met_by(table)
        roster = ledger.keep(roster, having(met), f"Not known to meet --where {condition}.")
        roster = ledger.keep(
            roster, having(met.mask(met == 0)), f"Does not meet --where {condition}."
        )
        if not roster:
            raise NothingSelectedError(
                f"No one in {table.path} meets --where {joined(conditions)}. Loosen that."
            )
    return roster


def of_participants(stored: Sequence[StoredMatrix], roster: Sequence[str]) -> list[StoredMatrix]:
    """Return the matrices of those on the roster."""
    members = set(roster)
    return [matrix for matrix in stored if matrix.participant in members]


class ChosenRuns(NamedTuple):
    """The matrices that are to be read."""

    roster: list[str]
    runs: dict[Modality, dict[str, list[StoredMatrix]]]
    #: The connectomes that they make, and each one's size.
    joins: Sequence[Join]
    shapes: list[Shape]

    def read(self, settings: ConnectomeSettings) -> dict[Modality, Scans]:
        """Return each modality's scans."""
        return {
            modality: read_scans(settings.output_dir, modality, runs, settings.pairing)
            for modality, runs in self.runs.items()
        }


def choose_modalities(
    settings: ConnectomeSettings,
    choices: Sequence[Join],
    stored: Sequence[StoredMatrix],
    roster: list[str],
    table: ParticipantTable,
    ledger: Ledger,
) -> ChosenRuns:
    """Return who has every modality, since all analyses share their people, and their runs."""
    pairing = settings.pairing
    modalities = dict.fromkeys(modality for choice in choices for modality in choice)
    chosen = {modality: choose_runs(settings, modality, stored) for modality in modalities}
    for modality, runs in chosen.items():
        roster = ledger.keep(roster, runs, f"Has no {modality.name} matrix on {modality.atlas}.")
    if settings.max_mean_fd is not None:
        roster = _drop_moving(settings.max_mean_fd, chosen, roster, table, ledger)
    for modality, runs in chosen.items():
        for label in pairing.labels:
            kept = [
                name for name in roster if any(is_of(m, pairing.key, label) for m in runs[name])
            ]
            roster = ledger.keep(roster, kept, _lacks_scan(modality.name, pairing, label))
    ledger.require_someone(roster)
    examples = [[chosen[modality][roster[0]][0] for modality in choice] for choice in choices]
    return ChosenRuns(
        roster,
        {modality: {name: runs[name] for name in roster} for modality, runs in chosen.items()},
        choices,
        [_shape(settings, each, len(roster)) for each in examples],
    )


def _shape(settings: ConnectomeSettings, parts: Sequence[StoredMatrix], people: int) -> Shape:
    kinds, pairing = tuple(each.kind for each in parts), settings.pairing
    edges = math.comb(len(read_nodes(settings.output_dir, parts[0])), 2)
    tangent = kinds.count("correlation") if settings.features == "tangent" else 0
    return Shape(kinds, people, edges, pairing.is_within, tangent * max(1, len(pairing.labels)))


def drop_duplicates(
    scans: Mapping[Modality, Scans], roster: list[str], question: Question, ledger: Ledger
) -> list[str]:
    """Keep one copy of a scan, or a model would be tested on what it was trained on."""
    for modality, each in scans.items():
        whole = join([each], roster, "fisherz", ())
        values = (
            replace(whole, pairs=whole.pairs[sampled_edges(len(whole.pairs))]).features().values
        )
        if each.pairing.is_within:  # people are compared by their change
            changed = values[1::2].any(axis=1)
            reason = f"Duplicate scan: its two {modality.name} matrices are the same."
            roster, values = (
                ledger.keep(roster, np.array(roster)[changed], reason),
                values[1::2][changed],
            )
            ledger.require_someone(roster)
        copies: dict[str, str] = {}
        doubtful = []
        for row, later, identical in find_duplicates(values):
            first, second = roster[row], roster[later]
            if identical and not question.is_alike(first, second):
                copies |= {first: second, second: first}  # whose scan it is cannot be known
            elif question.may_give_away(first, second):
                copies.setdefault(second, first)
            else:
                doubtful.append(f"{first} and {second}")
        if doubtful:
            ledger.note(
                f"Possible duplicate scans: the {modality.name} matrices of {listed(doubtful)} are "
                "nearly the same. They are kept, since a pair in different groups can only lower "
                "accuracy. Check the files."
            )
        for name, other in copies.items():
            reason = f"Duplicate scan: its {modality.name} matrix is the same as that of {other}."
            ledger.exclude("participant", [name], reason)
        if copies:
            pairs = listed(f"{name} (as {other})" for name, other in copies.items())
            ledger.note(f"Duplicate {modality.name} scans were excluded: {pairs}.")
        roster = [name for name in roster if name not in copies]
    return roster


def note_biased_exclusion(
    candidates: list[str], roster: list[str], question: Question, ledger: Ledger
) -> None:
    """Say so if one group, or one end of a score, lost more people than chance explains."""
    candidates = question.members(candidates, Ledger())  # a group may have been dropped whole
    target, left_out = question.target(candidates), ~np.isin(candidates, roster)
    if target.rows_each == 1 and target.association(pd.Series(left_out)) < 0.05:
        who = "in the {} half" if target.kind == SCORE else "{}"
        counts = [
            f"{left_out[target.sets == code].sum()} of {np.sum(target.sets == code)} "
            + who.format(name)
            for code, name in enumerate(target.names)
            if len(target.names) == 2 or left_out[target.sets == code].any()
        ]
        ledger.note(
            f"Exclusion is associated with {question.column}: it took {joined(counts)}. "
            "Those who are left may not represent the others."
        )


def _read_table(
    settings: StudySettings, known: set[str], stored: Sequence[StoredMatrix], needed: bool
) -> ParticipantTable:
    path = settings.participants_file or settings.bids_dir / "participants.tsv"
    if settings.participants_file or os.path.lexists(path):
        expected = [name for name in (settings.target, settings.site, *settings.confounds) if name]
        expected += [each.variable for each in map(parse_summary, expected) if each]
        sessions = _analysed_sessions(settings, stored)
        return read_participants(
            path, known, settings.id_column, expected, sessions, settings.pairing
        )
    if needed:
        raise MissingInputError(
            f"{path} does not exist (fMRIPrep's folder has none; the raw dataset's does). "
            "Name the table of participants with --participants-file."
        )
    return ParticipantTable(path, pd.DataFrame(index=sorted(known)), {})


def _analysed_sessions(
    settings: StudySettings, stored: Sequence[StoredMatrix]
) -> dict[str, set[str]]:
    """Return each participant's sessions: those asked for, as far as their matrices have them."""
    paired = settings.pairing.labels if settings.pairing.entity == "session" else ()
    asked = {label.casefold() for label in paired or settings.session_label}
    on_disk: dict[str, set[str]] = defaultdict(set)
    for matrix in stored:
        on_disk[matrix.participant] |= {matrix.entities.get("ses", "").casefold()} - {""}
    return {name: (own & asked or asked) if asked else own for name, own in on_disk.items()}


def _drop_moving(
    limit: float,
    chosen: Mapping[Modality, dict[str, list[StoredMatrix]]],
    roster: list[str],
    table: ParticipantTable,
    ledger: Ledger,
) -> list[str]:
    """Drop runs over the limit. The table's value serves for anyone whose runs have none."""
    reason = f"Mean framewise displacement is above {limit:g} mm."
    measured = set()
    for runs in chosen.values():
        for name in roster:
            if not all(np.isnan(run_motion(run)) for run in runs[name]):
                measured.add(name)
            moving = [run for run in runs[name] if run_motion(run) > limit]
            runs[name] = [run for run in runs[name] if run not in moving]
            ledger.exclude("run", map(run_name, moving if runs[name] else []), reason)
        roster = ledger.keep(roster, (name for name in roster if runs[name]), reason)
    in_table = next(iter(listed_motion(table)), None)
    if in_table is None:
        if not measured:
            raise UsageError(
                f"--max-mean-fd needs head motion, which these matrices do not record. "
                f"Add the column {MEAN_FD} to {table.path}."
            )
        in_table = pd.Series(dtype=float)
    roster = ledger.keep(roster, measured | having(in_table), "Head motion is unknown.")
    return ledger.keep(roster, measured | having(in_table.mask(in_table > limit)), reason)
