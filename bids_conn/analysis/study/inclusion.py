"""The rules that decide who is analysed, and whether they fit in memory."""

import math
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from bids_conn.analysis.dataset import Dataset
from bids_conn.analysis.study.connectome import sampled_values
from bids_conn.analysis.study.ledger import Ledger
from bids_conn.analysis.study.measure_file import read_measure_file
from bids_conn.analysis.study.measures import MEAN_FD
from bids_conn.analysis.study.model import Model
from bids_conn.analysis.study.participant_tables import (
    excluded_people,
    read_table,
    with_named_summaries,
)
from bids_conn.analysis.study.quality import find_duplicates
from bids_conn.analysis.study.scans import (
    Scans,
    check_node_order,
    read_scans,
    run_motion,
    run_name,
)
from bids_conn.analysis.study.selection import Join, Modality, choose_runs, is_of
from bids_conn.analysis.study.variable import Variable
from bids_conn.analysis.study.visits import by_visit, find_visits
from bids_conn.association.balance import imbalance_p
from bids_conn.data.features import AUTOMATIC, FISHER_Z
from bids_conn.data.formula import Formula
from bids_conn.errors import DataError, NothingSelectedError, UsageError, listed
from bids_conn.io.phenotypes.columns import listed_measures
from bids_conn.io.phenotypes.known_columns import Role
from bids_conn.io.phenotypes.participant_ids import match_ids
from bids_conn.io.phenotypes.participants import ParticipantTable, Visit, having, header_key
from bids_conn.io.phenotypes.request import parse_condition
from bids_conn.io.store.matrices import StoredMatrix
from bids_conn.phrases import joined
from bids_conn.resampling.pvalues import ALPHA
from bids_conn.runtime import limits
from bids_conn.settings import ConnectomeSettings, Pairing, StudySettings

#: The interpreter, the libraries, the compiled kernels and the report's figures.
PROCESS_MEGABYTES = 450
#: One analysis's row for one edge, in all the tables and in the report.
_ROW_BYTES = 400


class TooLargeError(DataError):
    """A study needs more memory than is granted."""


class Shape(NamedTuple):
    """One connectome, before any node or participant is left out for gaps."""

    #: What each joined part holds: ``correlation``, ``morphology`` and so on.
    kinds: tuple[str, ...]
    people: int
    edges: int
    scans_each: int
    #: The matrices of covariances that the tangent space needs of each person.
    covariances: int
    #: ``--features``, or ``fisherz`` where that surely gives no matrix logarithms.
    features: str

    @property
    def rows(self) -> int:
        """The rows of its matrix."""
        return self.people * self.scans_each

    @property
    def megabytes(self) -> float:
        """Its matrix of participants by edges."""
        return 8e-6 * self.rows * self.edges * len(self.kinds)

    @property
    def held(self) -> float:
        """The megabytes that stay to the end: that, its scans' own levels, and tangent edges."""
        tangent = self.megabytes + 16e-6 * self.people * self.edges * self.covariances
        return self.megabytes * (3 if self.scans_each > 1 else 1) + (
            tangent if self.covariances else 0
        )

    def tables(self, analyses: int) -> float:
        """Return the megabytes of the results of so many analyses."""
        return 1e-6 * _ROW_BYTES * self.edges * (analyses + len(self.kinds))


def require_memory_to_read(granted: int, shapes: Sequence[Shape]) -> None:
    """Refuse connectomes that cannot be held, adjusted and put through one linear model."""
    held = sum(shape.held + shape.tables(1) for shape in shapes)
    working = max(2.5 * shape.megabytes for shape in shapes)
    require_memory(granted, PROCESS_MEGABYTES + held + working, shapes[0].people)


def require_memory(granted: float, megabytes: float, people: int) -> None:
    """Refuse to need more megabytes than are granted."""
    if megabytes > granted:
        raise TooLargeError(
            f"Analysing {people:,} participants needs about {math.ceil(megabytes):,} MB of memory, "
            f"and {granted:,.0f} MB is granted. Give --mem {math.ceil(megabytes)} or more, or use "
            "fewer connectomes, fewer folds or a coarser atlas."
        )


class Listing(NamedTuple):
    """Those whom the table, ``--participant-label`` and ``--where`` choose."""

    table: ParticipantTable
    roster: list[str]
    #: With their matrices alone.
    dataset: Dataset
    ledger: Ledger
    #: By their names, the scans that the roster holds in place of people.
    visits: Mapping[str, Visit]
    #: The columns of ``--measures-file``.
    own_measures: pd.DataFrame | None = None

    def with_own_measures(self, roster: list[str]) -> list[str]:
        """Keep those who have every value of ``--measures-file``."""
        if (table := self.own_measures) is None:
            return roster
        roster = self.ledger.keep(
            roster, table.index, "No row in --measures-file.", "missing_measure"
        )
        for name in table.columns[table.isna().any()]:
            reason = f"No value for {name} in --measures-file."
            roster = self.ledger.keep(roster, having(table[name]), reason, "missing_measure")
        return roster

    def with_connectomes(self, roster: list[str]) -> list[str]:
        """Return those of the roster who have a matrix, and record why the others have none."""
        ledger, failures = self.ledger, self.dataset.subset(roster).failures
        for _, kind, name, reason in failures.itertuples(index=False):
            ledger.exclude(kind, [name], reason, "no_connectome" if kind == "participant" else "")
        roster = sorted(set(roster) - set(failures["id"]))
        served = (matrix.participant for matrix in self.dataset.matrices)
        reason = "The participant level has made no connectome."
        return ledger.keep(roster, served, reason, "no_connectome")

    def without_dropouts(self, settings: ConnectomeSettings, variable: Variable) -> list[str]:
        """Return the roster less those who lack the target and one of their two scans.

        Whoever missed a visit has no score from it either, but the missed visit is the cause.
        """
        roster, pairing, known = self.roster, settings.pairing, having(variable.values)
        for name in sorted({each.connectome for each in self.dataset.matrices}):
            own = [each for each in self.dataset.matrices if each.connectome == name]
            scanned = [
                {m.participant for m in own if is_of(m, pairing.key, label)}
                for label in pairing.labels
            ]
            if all(scanned) and settings.asks_for(name):
                for label, present in zip(pairing.labels, scanned, strict=True):
                    dropouts = set().union(*scanned) - present - known
                    reason = _lacks_scan(name, pairing, label)
                    roster = self.ledger.keep(
                        roster, set(roster) - dropouts, reason, "missing_scan"
                    )
        return roster


def _lacks_scan(connectome: str, pairing: Pairing, label: str) -> str:
    return f"Has no {connectome} in {pairing.entity} {label}."


def list_participants(
    dataset: Dataset,
    settings: StudySettings,
    *,
    need_table: bool = True,
    further_columns: Sequence[str] = (),
    formula: Formula | None = None,
) -> Listing:
    """Read the table, and find the matrices of those whom it lists."""
    served, ledger = sorted({matrix.participant for matrix in dataset.matrices}), Ledger()
    named = formula.columns if formula else []
    visits = find_visits(settings, {*map(header_key, named)}, dataset, ledger) if formula else {}
    table = read_table(
        settings,
        dataset,
        ledger,
        needed=need_table,
        further_columns=[*further_columns, *named],
        visits=visits,
    )
    path = settings.measures_file
    own_measures = read_measure_file(path, settings, dataset, visits) if path else None
    owners = {name: visit.participant for name, visit in visits.items()}
    people = list(dict.fromkeys(owners.get(name, name) for name in table.cells.index))
    _check_running_numbers(table.path, people, dataset.matrices)
    table = with_named_summaries(settings, table, named)
    ledger.exclude("participant", table.nameless, f"This row of {table.path.name} has no id.")
    everyone = sorted({*people, *dataset.participants})
    excluded = excluded_people(settings.exclude, everyone)
    if settings.participant_label:
        chosen = match_ids("--participant-label", settings.participant_label, everyone)
        if unknown := sorted(set(chosen) - set(everyone)):
            raise NothingSelectedError(f"--participant-label: there is no {listed(unknown)}.")
        everyone = ledger.keep(
            everyone, chosen, "Not named by --participant-label.", "not_selected"
        )
    roster = ledger.keep(everyone, people, f"Not listed in {table.path.name}.", "not_selected")
    if not set(roster).intersection(served):
        raise DataError(
            f"No one in {table.path} has a connectome. Its ids are {listed(people, 3)}; "
            f"the outputs are of {listed(served, 3)}. Name the column of ids with --id-column."
        )
    roster = ledger.keep(roster, set(roster) - excluded, "Left out by --exclude.", "by_option")
    if visits:
        roster = Listing(table, roster, dataset, ledger, {}).with_connectomes(roster)
        roster = ledger.keep(
            roster, owners.values(), "Has none of the scans that were asked for.", "missing_scan"
        )
        chosen_people, ledger.owners = set(roster), owners
        roster = sorted(name for name, owner in owners.items() if owner in chosen_people)
        dataset = by_visit(dataset, visits)
    roster = _filter_by_conditions(settings.where, table, roster, ledger)
    count = len({owners.get(name, name) for name in roster}.intersection(served))
    if count > limits.MAX_PARTICIPANTS:
        raise DataError(
            f"{table.path} lists {count:,} participants with connectomes, and the limit is "
            f"{limits.MAX_PARTICIPANTS:,}. Analyse a subset."
        )
    return Listing(table, roster, dataset.subset(roster), ledger, visits, own_measures)


def _check_running_numbers(
    path: Path, people: Sequence[str], stored: Sequence[StoredMatrix]
) -> None:
    """CONN's subject 7 is sub-07 only if the table counts just as CONN does."""
    count = max(matrix.sidecar.get("RunningNumbers") or 0 for matrix in stored)
    labels = [re.sub(r"^sub-(Subject)?0*", "", name) for name in people]
    if count and set(labels) != {str(number + 1) for number in range(count)}:
        raise DataError(
            f"The participants are labelled with CONN's running numbers, 1 to {count}, but the ids "
            f"in {path} are not just those, so who is who cannot be told. Import the files "
            "again with --stack-ids: everyone's id, in CONN's order."
        )


def _filter_by_conditions(
    conditions: Sequence[str], table: ParticipantTable, roster: list[str], ledger: Ledger
) -> list[str]:
    """Return those who meet every condition, in both scans if they have two."""
    for condition in map(parse_condition, conditions):
        met = condition.met_by(table)
        roster = ledger.keep(
            roster, having(met), f"Not known to meet --where {condition}.", "condition"
        )
        roster = ledger.keep(
            roster, having(met.mask(met == 0)), f"Does not meet --where {condition}.", "condition"
        )
        if not roster:
            raise NothingSelectedError(
                f"No one in {table.path} meets --where {joined(conditions)}. Loosen that."
            )
    return roster


class ChosenRuns(NamedTuple):
    """The matrices that are to be read."""

    dataset: Dataset
    roster: list[str]
    runs: dict[Modality, dict[str, list[StoredMatrix]]]
    #: The connectomes that they make, and each one's size.
    joins: Sequence[Join]
    shapes: list[Shape]

    def read(self, settings: ConnectomeSettings) -> dict[Modality, Scans]:
        """Return each modality's scans, unless their nodes seem to be misnamed."""
        scans = {
            modality: read_scans(self.dataset, modality, runs, settings.pairing)
            for modality, runs in self.runs.items()
        }
        for each in () if settings.trust_node_order else scans.values():
            check_node_order(each)
        return scans


def choose_modalities(
    settings: ConnectomeSettings,
    choices: Sequence[Join],
    dataset: Dataset,
    roster: list[str],
    table: ParticipantTable,
    ledger: Ledger,
) -> ChosenRuns:
    """Return who has every modality, since all analyses share their people, and their runs."""
    pairing = settings.pairing
    modalities = dict.fromkeys(modality for choice in choices for modality in choice)
    chosen = {
        modality: choose_runs(settings, modality, dataset.matrices) for modality in modalities
    }
    for modality, runs in chosen.items():
        roster = ledger.keep(
            roster, runs, f"Has no {modality.name} matrix on {modality.atlas}.", "missing_scan"
        )
    if settings.max_mean_fd is not None:
        roster = _drop_moving(settings.max_mean_fd, chosen, roster, table, ledger)
    for modality, runs in chosen.items():
        for label in pairing.labels:
            kept = [
                name for name in roster if any(is_of(m, pairing.key, label) for m in runs[name])
            ]
            roster = ledger.keep(
                roster, kept, _lacks_scan(modality.name, pairing, label), "missing_scan"
            )
    ledger.require_someone(roster)
    examples = [[chosen[modality][roster[0]][0] for modality in choice] for choice in choices]
    return ChosenRuns(
        dataset,
        roster,
        {modality: {name: runs[name] for name in roster} for modality, runs in chosen.items()},
        choices,
        [_shape(settings, dataset, each, len(roster), table) for each in examples],
    )


def _shape(
    settings: ConnectomeSettings,
    dataset: Dataset,
    parts: Sequence[StoredMatrix],
    people: int,
    table: ParticipantTable,
) -> Shape:
    kinds, pairing = tuple(each.kind for each in parts), settings.pairing
    edges = math.comb(len(dataset.nodes_of(parts[0])), 2)
    tangent = kinds.count("correlation") if settings.features == "tangent" else 0
    scans = max(1, len(pairing.labels))
    has_length = table.columns_for(Role.SCAN_LENGTH) or any(
        each.sidecar.get("RetainedVolumes") for each in parts
    )
    is_plain = "correlation" not in kinds or (settings.features == AUTOMATIC and not has_length)
    features = FISHER_Z if is_plain else settings.features
    return Shape(kinds, people, edges, scans if pairing.is_within else 1, tangent * scans, features)


def drop_duplicates(
    scans: Mapping[Modality, Scans], roster: list[str], variable: Variable, ledger: Ledger
) -> list[str]:
    """Keep one copy of a scan, or a model would be tested on what it was trained on."""
    for modality, each in scans.items():
        values = sampled_values(each, roster)
        if each.pairing.is_within:
            changed = values.any(axis=1)
            reason = f"Duplicate scan: its two {modality.name} matrices are the same."
            roster = ledger.keep(roster, np.array(roster)[changed], reason, "duplicate")
            values = values[changed]
            ledger.require_someone(roster)
        copies: dict[str, str] = {}
        doubtful = []
        for row, later, identical in find_duplicates(values):
            first, second = roster[row], roster[later]
            if not identical and variable.owner_of(first) == variable.owner_of(second):
                continue
            if identical and not variable.is_alike(first, second):
                copies |= {first: second, second: first}  # whose scan it is cannot be known
            elif variable.levels is None or variable.is_alike(first, second):  # scores may be close
                copies.setdefault(second, first)
            else:
                doubtful.append(f"{first} and {second}")
        if doubtful:
            ledger.note(
                f"Possible duplicate scans: the {modality.name} matrices of {listed(doubtful)} are "
                "nearly the same. They are kept, since a pair in different groups can only lower "
                "accuracy. Check the files.",
                of_duplicates=True,
            )
        for name, other in copies.items():
            reason = f"Duplicate scan: its {modality.name} matrix is the same as that of {other}."
            ledger.exclude("participant", [name], reason, "duplicate")
        if copies:
            pairs = listed(f"{name} (as {other})" for name, other in copies.items())
            ledger.note(
                f"Duplicate {modality.name} scans were excluded: {pairs}.", of_duplicates=True
            )
        roster = [name for name in roster if name not in copies]
    return roster


def note_biased_exclusion(
    candidates: list[str], roster: list[str], variable: Variable, ledger: Ledger
) -> None:
    """Say so if one group, or one end of a score, lost more people than chance explains."""
    candidates = variable.with_values(candidates, Ledger())  # a group may have been dropped whole
    if isinstance(variable, Model):  # it is people who are compared, and only by what they keep
        if variable.changes_within(variable.values, candidates):
            return
        candidates = [
            n
            for n in variable.first_scans(candidates)
            if not variable.levels or variable.values[n] in variable.levels
        ]
    before, after = ([*map(variable.owner_of, names)] for names in (candidates, roster))
    design, left_out = variable.design(candidates), ~np.isin(before, after)
    if not design.is_within and imbalance_p(design, pd.Series(left_out)) < ALPHA:
        term, who = design.term, "in the {} half" if variable.levels is None else "{}"
        lost = np.bincount(term.sets[left_out], minlength=len(term.names))
        counts = [
            f"{count} of {size} {who.format(name)}"
            for name, count, size in zip(term.names, lost, term.sizes, strict=True)
            if count or len(term.names) == 2
        ]
        ledger.note(
            f"Exclusion is associated with {variable.column}: it took {joined(counts)}. "
            "Those who are left may not represent the others."
        )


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
        roster = ledger.keep(roster, (name for name in roster if runs[name]), reason, "motion")
    in_table = next(iter(listed_measures(table, Role.MOTION)), None)
    if in_table is None:
        if not measured:
            raise UsageError(
                f"--max-mean-fd needs head motion, which these matrices do not record. "
                f"Add the column {MEAN_FD} to {table.path}, or name another with --motion."
            )
        in_table = pd.Series(dtype=float)
    if (in_table < 0).any():
        raise DataError(
            f"--max-mean-fd needs millimetres, and {in_table.name} in {table.path} has negative "
            "values. Name a column of plain mean displacement with --motion."
        )
    roster = ledger.keep(roster, measured | having(in_table), "Head motion is unknown.", "motion")
    return ledger.keep(roster, measured | having(in_table.mask(in_table > limit)), reason, "motion")
