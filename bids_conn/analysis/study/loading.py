"""From the participant level's files and the participants table to who and what is analysed."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import pandas as pd

from bids_conn.analysis.study import adjustment as adjusting
from bids_conn.analysis.study.adjustment import adjust_automatically
from bids_conn.analysis.study.connectome import (
    Connectome,
    assign_networks,
    check_joinable,
    join,
    named_nodes,
    note_old_names,
)
from bids_conn.analysis.study.inclusion import (
    ChosenRuns,
    Listing,
    admit_plainly,
    choose_modalities,
    drop_duplicates,
    list_participants,
    note_biased_exclusion,
    of_participants,
)
from bids_conn.analysis.study.ledger import Ledger
from bids_conn.analysis.study.measures import Measures
from bids_conn.analysis.study.participant_tables import with_motion_names
from bids_conn.analysis.study.question import Question, read_question
from bids_conn.analysis.study.relatives import allow_for_relatives
from bids_conn.analysis.study.scans import Scans
from bids_conn.analysis.study.selection import Join, Modality, choose_connectomes
from bids_conn.data.design import Design
from bids_conn.errors import DataError, UsageError
from bids_conn.io.phenotypes.participants import ParticipantTable, changes_within
from bids_conn.phrases import joined
from bids_conn.settings import ConnectomeSettings, StudySettings


@dataclass(frozen=True, eq=False)
class Study:
    """The participants, sorted by id, and all that is known of them."""

    roster: list[str]
    #: Those who count in the scores and tests. Saved models may predict others too.
    scored: list[str]
    connectomes: list[Connectome]
    question: Question
    adjustment: adjusting.Adjustment
    measures: Measures
    ledger: Ledger

    @property
    def table(self) -> ParticipantTable:
        """The participants table."""
        return self.measures.table

    @property
    def rows(self) -> list[str]:
        """Whose each row of a connectome is."""
        return list(self.question.values[self.roster].index)

    @cached_property
    def sites(self) -> pd.Series | None:
        """The site of each scored row: that which is adjusted for, or else the table's."""
        if self.adjustment.site is not None:
            return self.adjustment.site[self.scored]
        try:
            found = adjusting.site_columns(self.table, self.question.column)
        except DataError:  # the table of balance says so
            return None
        shared = (each[self.scored] for each in found if not changes_within(each))
        return next((each for each in shared if each.nunique() > 1), None)

    @property
    def is_testable(self) -> bool:
        """Whether those who are scored are enough, and varied enough, for the metric."""
        return self.question.target(self.scored).is_complete

    @cached_property
    def design(self) -> Design:
        """The numbers of those who are scored."""
        if not self.is_testable:
            return Design.create(self.question.target(self.scored))
        return self.adjustment.design(self.scored, self.question)


class Outline(NamedTuple):
    """A study before any matrix is read, when its size is known and it can still be refused."""

    settings: StudySettings
    listing: Listing
    question: Question
    #: All who have a value of the target.
    candidates: list[str]
    chosen: ChosenRuns
    #: The option that needs everyone's site, if any, and the most sites that there may then be.
    needs_site: str
    most_sites: int


def outline_study(
    settings: StudySettings, wants_join: bool = True, needs_site: str = ""
) -> Outline:
    """Apply the rules of inclusion that need only the table and the sidecars."""
    listing = list_participants(settings, need_table=not settings.within or bool(settings.where))
    table, ledger = listing.table, listing.ledger
    question = read_question(settings, table)
    candidates = question.members(listing.without_dropouts(settings, question), ledger)
    question, roster = question.narrowed(listing.with_connectomes(candidates), ledger)
    sites = adjusting.most_sites(settings, table, question.column) if needs_site else 0
    chosen = _choose(settings, listing, roster, wants_join)
    return Outline(settings, listing, question, candidates, chosen, needs_site, sites)


def load_study(outline: Outline) -> Study:
    """Read the matrices, apply the other rules of inclusion, and return what is left."""
    settings, listing, question, candidates, chosen, needs_site, _ = outline
    table, stored, ledger = listing.table, listing.stored, listing.ledger
    roster, scans = _read(settings, chosen, ledger)
    question, roster = question.narrowed(roster, ledger)
    roster = drop_duplicates(scans, roster, question, ledger)
    measures = Measures(table, list(scans.values()), stored)
    asked = with_motion_names(settings, table)
    adjustment = adjusting.asked_adjustment(asked, measures, question.column, needs_site)
    question, roster = question.narrowed(adjustment.complete(roster, ledger), ledger)
    if settings.adjusts_automatically:
        allow_for_relatives(adjustment, measures, question.column, roster, ledger)
        adjust_automatically(adjustment, measures, question, roster, ledger)
        question, roster = question.narrowed(adjustment.complete(roster, ledger), ledger)
    note_biased_exclusion(candidates, roster, question, ledger)
    if adjustment.cancelling:
        ledger.note(
            f"No one's two scans differ in {joined(adjustment.cancelling)}, so comparing people "
            "with themselves allows for that already."
        )
    connectomes = build_connectomes(settings, chosen.joins, scans, roster, ledger)
    return Study(roster, roster, connectomes, question, adjustment, measures, ledger)


def load_unlabelled(settings: StudySettings) -> tuple[Connectome, Ledger]:
    """Return the one connectome that the settings name, for everyone who has it."""
    listing = list_participants(settings, need_table=False)
    roster = listing.with_connectomes(listing.roster)
    return _load_connectomes(settings, listing, roster)[0], listing.ledger


def load_connectomes_of(settings: StudySettings, roster: list[str]) -> list[Connectome]:
    """Return the connectomes that the settings name, for those of a roster who have them."""
    listing = list_participants(settings, need_table=False)._replace(ledger=Ledger(is_quiet=True))
    return _load_connectomes(settings, listing, roster)


def _load_connectomes(
    settings: ConnectomeSettings, listing: Listing, roster: list[str]
) -> list[Connectome]:
    chosen = _choose(settings, listing, roster, wants_join=False)
    admit_plainly(settings.mem, chosen.shapes)
    roster, scans = _read(settings, chosen, listing.ledger)
    return build_connectomes(settings, chosen.joins, scans, roster, listing.ledger)


def _choose(
    settings: ConnectomeSettings, listing: Listing, roster: list[str], wants_join: bool
) -> ChosenRuns:
    stored, table, ledger = of_participants(listing.stored, roster), listing.table, listing.ledger
    choices = choose_connectomes(settings, stored, ledger, wants_join)
    return choose_modalities(settings, choices, stored, roster, table, ledger)


def _read(
    settings: ConnectomeSettings, chosen: ChosenRuns, ledger: Ledger
) -> tuple[list[str], dict[Modality, Scans]]:
    """Read the matrices; drop nodes that many lack, then those who still lack one."""
    roster, scans = chosen.roster, chosen.read(settings)
    for choice in chosen.joins:
        check_joinable([scans[modality] for modality in choice])
    for each in scans.values():
        each.drop_missing_nodes(settings.max_missing, ledger)
        roster = each.drop_incomplete_runs(roster, ledger)
    ledger.require_someone(roster)
    return roster, scans


def build_connectomes(
    settings: ConnectomeSettings,
    choices: Sequence[Join],
    scans: Mapping[Modality, Scans],
    roster: list[str],
    ledger: Ledger,
) -> list[Connectome]:
    """Join the modalities, and keep the edges that were asked for."""
    edges_of = named_nodes(settings.edges_of, list(scans.values()))
    if settings.networks:
        assign_networks(settings.networks, list(scans.values()), ledger)
    kinds = {each.example.kind for each in scans.values()}
    if settings.features != "fisherz" and "correlation" not in kinds:
        raise UsageError(f"--features {settings.features} needs a functional connectome.")
    connectomes = []
    for choice in choices:
        parts = [scans[modality] for modality in choice]
        connectome = join(parts, roster, settings.features, edges_of)
        if len(connectome.pairs):
            connectomes.append(connectome)
        else:
            ledger.note(f"{connectome.name} is not analysed: --edges-of leaves it no edge.")
    if not connectomes:
        raise DataError("The nodes in --edges-of are missing in too many. Raise --max-missing.")
    note_old_names(connectomes, ledger)
    return connectomes
