"""From the participant level's files and the participants table to who and what is analysed."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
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
    note_old_names,
)
from bids_conn.analysis.study.edge_choice import choose_edges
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
from bids_conn.analysis.study.model import Model, family_column, read_formula, read_model
from bids_conn.analysis.study.model_design import ModelBuilder, build_design
from bids_conn.analysis.study.participant_tables import with_motion_names
from bids_conn.analysis.study.relatives import allow_for_relatives
from bids_conn.analysis.study.scans import Scans
from bids_conn.analysis.study.scores import read_scores
from bids_conn.analysis.study.selection import Join, Modality, choose_connectomes
from bids_conn.analysis.study.variable import Variable, read_variable
from bids_conn.data.design import Design
from bids_conn.data.features import AUTOMATIC, FISHER_Z
from bids_conn.data.formula import is_term
from bids_conn.errors import DataError, UsageError
from bids_conn.io.phenotypes.participants import ParticipantTable, changes_within, header_key
from bids_conn.phrases import joined
from bids_conn.settings import ENTITIES, ConnectomeSettings, StudySettings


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
    #: The columns of ``--measures-file``.
    own_measures: pd.DataFrame | None = None

    @property
    def table(self) -> ParticipantTable:
        """The participants table."""
        return self.measures.table

    @property
    def rows(self) -> list[str]:
        """The name in the roster of each row of a connectome."""
        return list(self.variable.values[self.roster].index)

    @cached_property
    def sites(self) -> pd.Series | None:
        """The site of each scored row: that which is adjusted for, or else the table's."""
        if self.adjustment.site is not None:
            return self.adjustment.site[self.scored]
        try:
            found = adjusting.site_columns(self.table, self.variable.columns)
        except DataError:  # the table of balance says so
            return None
        shared = (each[self.scored] for each in found if not changes_within(each))
        return next((each for each in shared if each.nunique() > 1), None)

    @cached_property
    def design(self) -> Design:
        """The numbers of those who are scored."""
        plain = self.variable.design(self.scored)
        if plain.is_testable or isinstance(self.variable, Model):
            return build_design(self.variable, self.adjustment, self.scored)
        return plain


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


def read_hypothesis(settings: StudySettings, listing: Listing) -> Variable:
    """Return the model, the several scores or the one variable that the options name."""
    if formula := read_formula(settings):
        return read_model(settings, formula, listing.table, listing.visits, listing.ledger)
    return (read_scores if settings.scores else read_variable)(settings, listing.table)


def outline_study(
    dataset: Dataset,
    settings: StudySettings,
    wants_join: bool = True,
    needs_site: str = "",
    read: Callable[[StudySettings, Listing], Variable] = read_hypothesis,
    eligible: Callable[[Listing], list[str]] = lambda listing: listing.roster,
) -> Outline:
    """Apply the rules of inclusion that need only the table and the sidecars.

    A replication has its own way to ``read`` the hypothesis, and to tell who is ``eligible``.
    """
    formula, asked = read_formula(settings), settings
    if formula:
        confounds = tuple(name for name in settings.confounds if not is_term(name))
        settings = replace(settings, family=family_column(formula, settings), confounds=confounds)
    only_scans = (
        ENTITIES.keys() >= {*map(header_key, formula.columns)} if formula else settings.within
    )
    need_table = not only_scans or bool(settings.where)
    listing = list_participants(dataset, settings, need_table=need_table, formula=formula)
    table, ledger = listing.table, listing.ledger
    variable, listing = read(asked, listing), listing._replace(roster=eligible(listing))
    candidates = variable.with_values(listing.without_dropouts(settings, variable), ledger)
    candidates = listing.with_own_measures(candidates)
    variable, roster = variable.narrowed(listing.with_connectomes(candidates), ledger)
    if isinstance(variable, Model) and all(variable.variables.values()):
        named = settings.family
        family = adjusting.read_column(table, named, as_categories=True) if named else None
        ModelBuilder(variable, adjusting.Adjustment(family=family), roster).check_formula()
    uses_sites = needs_site or settings.site or settings.adjusts_automatically
    sites = adjusting.most_sites(settings, table, variable.columns) if uses_sites else 0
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
    if isinstance(variable, Model):
        variable = variable.with_measures(measures)
        roster = variable.with_values(roster, ledger)
        asked = replace(asked, confounds=(*variable.covariates, *asked.confounds))
    adjustment = adjusting.asked_adjustment(asked, measures, variable.columns, needs_site)
    variable, roster = variable.narrowed(adjustment.complete(roster, ledger), ledger)
    if settings.adjusts_automatically:
        allow_for_relatives(
            adjustment, measures, variable.columns, variable.first_scans(roster), ledger
        )
        adjust_automatically(adjustment, measures, variable, roster, ledger)
        variable, roster = variable.narrowed(adjustment.complete(roster, ledger), ledger)
    note_biased_exclusion(candidates, roster, variable, ledger)
    ledger.close(roster)
    if adjustment.cancelling:
        ledger.note(
            f"No one's two scans differ in {joined(adjustment.cancelling)}, so comparing people "
            "with themselves allows for that already."
        )
    connectomes = build_connectomes(settings, chosen.joins, scans, roster, ledger)
    if settings.features == AUTOMATIC and not settings.formula:
        _require_scan_length(connectomes, measures)
    known = variable, adjustment, measures, ledger, listing.own_measures
    return Study(dataset, roster, roster, connectomes, *known)


def _require_scan_length(connectomes: Sequence[Connectome], measures: Measures) -> None:
    """The matrix logarithm shows how long a scan was, which must not pass for an effect."""
    for connectome in connectomes:
        functional = (part for part in connectome.parts if part.example.kind == "correlation")
        if not all(measures.covers_length_of(part, connectome.roster) for part in functional):
            connectome.feature_kind = FISHER_Z


def load_connectomes(dataset: Dataset, settings: StudySettings) -> tuple[list[Connectome], Ledger]:
    """Return the connectomes that the settings name, for everyone who has them."""
    listing = list_participants(dataset, settings, need_table=False)
    return _connectomes(settings, listing, listing.with_connectomes(listing.roster)), listing.ledger


def load_other_connectomes(
    study: Study, settings: StudySettings, roster: list[str]
) -> list[Connectome]:
    """Return other matrices of a study's own scans, for a check. Nothing is announced."""
    listing = Listing(study.table, roster, study.dataset, Ledger(is_quiet=True), {})
    return _connectomes(settings, listing, roster)


def _connectomes(settings: StudySettings, listing: Listing, roster: list[str]) -> list[Connectome]:
    chosen = _choose(settings, listing, roster, wants_join=False)
    require_memory_to_read(settings.mem, chosen.shapes)
    roster, scans = _read(settings, chosen, listing.ledger)
    return build_connectomes(settings, chosen.joins, scans, roster, listing.ledger)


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
    if settings.networks:
        assign_networks(settings.networks, list(scans.values()), ledger)
    wanted = choose_edges(settings, list(scans.values()))
    options = ("edges_of", "edges", "edges_within")
    narrowing = joined(f"--{name.replace('_', '-')}" for name in options if getattr(settings, name))
    kinds = {each.example.kind for each in scans.values()}
    if settings.features not in (AUTOMATIC, FISHER_Z) and "correlation" not in kinds:
        raise UsageError(f"--features {settings.features} needs a functional connectome.")
    connectomes = []
    for choice in choices:
        parts = [scans[modality] for modality in choice]
        connectome = join(parts, roster, settings.features, wanted)
        if len(connectome.pairs):
            connectomes.append(connectome)
        else:
            ledger.note(f"{connectome.name} is not analysed: no edge of it meets {narrowing}.")
    if not connectomes:
        raise DataError(
            f"No edge meets {narrowing}. Choose others or, if their nodes are missing in too many, "
            "raise --max-missing."
        )
    if lost := wanted.unanalysed([own.edges for own in connectomes]):
        ledger.note(
            f"Of the listed edges, {len(lost):,} cannot be analysed, for a missing node or by "
            f"another option: {joined(lost, 5)}."
        )
    note_old_names(connectomes, ledger)
    return connectomes
