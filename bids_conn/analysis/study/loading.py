"""From the participant level's files and the participants table to who and what is analysed."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import pandas as pd

from bids_conn.analysis.dataset import Dataset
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
    choose_modalities,
    drop_duplicates,
    list_participants,
    note_biased_exclusion,
    require_memory_to_read,
)
from bids_conn.analysis.study.ledger import Ledger
from bids_conn.analysis.study.measures import Measures
from bids_conn.analysis.study.participant_tables import with_motion_names
from bids_conn.analysis.study.relatives import allow_for_relatives
from bids_conn.analysis.study.scans import Scans
from bids_conn.analysis.study.selection import Join, Modality, choose_connectomes
from bids_conn.analysis.study.variable import Variable, read_variable
from bids_conn.data.design import Design
from bids_conn.errors import DataError, UsageError
from bids_conn.io.phenotypes.participants import ParticipantTable, changes_within
from bids_conn.phrases import joined
from bids_conn.settings import ConnectomeSettings, StudySettings


@dataclass(frozen=True, eq=False)
class Study:
    """The participants, sorted by id, and all that is known of them."""

    dataset: Dataset
    roster: list[str]
    #: Those who count in the scores and tests. Saved models may predict others too.
    scored: list[str]
    connectomes: list[Connectome]
    variable: Variable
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
        return list(self.variable.values[self.roster].index)

    @cached_property
    def sites(self) -> pd.Series | None:
        """The site of each scored row: that which is adjusted for, or else the table's."""
        if self.adjustment.site is not None:
            return self.adjustment.site[self.scored]
        try:
            found = adjusting.site_columns(self.table, self.variable.column)
        except DataError:  # the table of balance says so
            return None
        shared = (each[self.scored] for each in found if not changes_within(each))
        return next((each for each in shared if each.nunique() > 1), None)

    @cached_property
    def design(self) -> Design:
        """The numbers of those who are scored."""
        plain = self.variable.design(self.scored)
        return self.adjustment.design(self.scored, self.variable) if plain.is_testable else plain


class Outline(NamedTuple):
    """A study before any matrix is read, when its size is known and it can still be refused."""

    settings: StudySettings
    listing: Listing
    variable: Variable
    #: All who have a value of the target.
    candidates: list[str]
    chosen: ChosenRuns
    #: The option that needs everyone's site, if any, and the most sites that there may then be.
    needs_site: str
    most_sites: int


def outline_study(
    dataset: Dataset, settings: StudySettings, wants_join: bool = True, needs_site: str = ""
) -> Outline:
    """Apply the rules of inclusion that need only the table and the sidecars."""
    listing = list_participants(
        dataset, settings, need_table=not settings.within or bool(settings.where)
    )
    table, ledger = listing.table, listing.ledger
    variable = read_variable(settings, table)
    candidates = variable.with_values(listing.without_dropouts(settings, variable), ledger)
    variable, roster = variable.narrowed(listing.with_connectomes(candidates), ledger)
    sites = adjusting.most_sites(settings, table, variable.column) if needs_site else 0
    chosen = _choose(settings, listing, roster, wants_join)
    return Outline(settings, listing, variable, candidates, chosen, needs_site, sites)


def load_study(outline: Outline) -> Study:
    """Read the matrices, apply the other rules of inclusion, and return what is left."""
    settings, listing, variable, candidates, chosen, needs_site, _ = outline
    table, dataset, ledger = listing.table, listing.dataset, listing.ledger
    roster, scans = _read(settings, chosen, ledger)
    variable, roster = variable.narrowed(roster, ledger)
    roster = drop_duplicates(scans, roster, variable, ledger)
    measures = Measures(table, list(scans.values()), dataset.matrices)
    asked = with_motion_names(settings, table)
    adjustment = adjusting.asked_adjustment(asked, measures, variable.column, needs_site)
    variable, roster = variable.narrowed(adjustment.complete(roster, ledger), ledger)
    if settings.adjusts_automatically:
        allow_for_relatives(adjustment, measures, variable.column, roster, ledger)
        adjust_automatically(adjustment, measures, variable, roster, ledger)
        variable, roster = variable.narrowed(adjustment.complete(roster, ledger), ledger)
    note_biased_exclusion(candidates, roster, variable, ledger)
    if adjustment.cancelling:
        ledger.note(
            f"No one's two scans differ in {joined(adjustment.cancelling)}, so comparing people "
            "with themselves allows for that already."
        )
    connectomes = build_connectomes(settings, chosen.joins, scans, roster, ledger)
    return Study(dataset, roster, roster, connectomes, variable, adjustment, measures, ledger)


def load_connectomes(
    dataset: Dataset, settings: StudySettings, roster: list[str] | None = None
) -> tuple[list[Connectome], Ledger]:
    """Return the connectomes that the settings name, for everyone who has them.

    With a ``roster`` they serve a check of another analysis, and nothing is announced.
    """
    listing = list_participants(dataset, settings, need_table=False)
    if roster is None:
        roster = listing.with_connectomes(listing.roster)
    else:
        listing = listing._replace(ledger=Ledger(is_quiet=True))
    chosen = _choose(settings, listing, roster, wants_join=False)
    require_memory_to_read(settings.mem, chosen.shapes)
    roster, scans = _read(settings, chosen, listing.ledger)
    return build_connectomes(settings, chosen.joins, scans, roster, listing.ledger), listing.ledger


def _choose(
    settings: ConnectomeSettings, listing: Listing, roster: list[str], wants_join: bool
) -> ChosenRuns:
    dataset, table, ledger = listing.dataset.subset(roster), listing.table, listing.ledger
    choices = choose_connectomes(settings, dataset.matrices, ledger, wants_join)
    return choose_modalities(settings, choices, dataset, roster, table, ledger)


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
