"""Ask a new study the first one's question: the same variable, levels, covariates and features."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd

from bids_conn.analysis.dataset import Dataset
from bids_conn.analysis.findings import Key
from bids_conn.analysis.study.adjustment import read_column
from bids_conn.analysis.study.inclusion import Listing
from bids_conn.analysis.study.ledger import Ledger
from bids_conn.analysis.study.loading import read_hypothesis
from bids_conn.analysis.study.measures import MEASURED
from bids_conn.analysis.study.model import Model
from bids_conn.analysis.study.model_columns import (
    OF_FIRST_STUDY,
    ModelColumn,
    paired_as_before,
    read_target_as_before,
)
from bids_conn.analysis.study.overlap import NewSample, OverlapWords
from bids_conn.analysis.study.participant_tables import read_table
from bids_conn.analysis.study.variable import Variable
from bids_conn.data.features import FISHER_Z, LOGARITHM
from bids_conn.data.formula import Predictor, is_term
from bids_conn.errors import NothingSelectedError, UsageError, listed, suggest
from bids_conn.io.phenotypes.codebook import ColumnCoding
from bids_conn.io.phenotypes.participants import header_key
from bids_conn.io.store.results import SETTINGS
from bids_conn.models.description import FORMULAS, TWO_SCANS
from bids_conn.settings import ENTITIES, AnalysisSettings, StudySettings

_WORDS = OverlapWords("the first study", "they are left out", "")
#: For each tested term of the first study: the one here, and its predictors in that one's order.
Terms = dict[str, tuple[str, list[Predictor]]]


@dataclass(frozen=True)
class FirstStudy:
    """A finished analysis's folder, and its ``findings.json``."""

    folder: Path
    record: Mapping[str, Any]

    @cached_property
    def knows_its_people(self) -> bool:
        """Whether the folder has what its participants can be recognised by."""
        return (self.folder / SETTINGS).is_file()

    def questions(self, settings: AnalysisSettings) -> dict[str | None, Key]:
        """Return those that are to be asked again, by the target's name here if there is one."""
        every = self.record["Questions"]
        asked = [settings.target] if settings.target else list(settings.scores)
        if len(every) == 1:
            (own,) = every
            if asked[1:]:
                raise UsageError(f"The first study tested only {own['Target']}. Give one --target.")
            has_target = own["Kind"] not in (*FORMULAS, TWO_SCANS)
            return {settings.target or (own["Target"] if has_target else None): own}
        found = [q for q in every if q["Findings"] or any(m["significant"] for m in q["Models"])]
        by_key = {header_key(own["Target"]): own for own in every}
        if len(found) == len(asked) == 1 and header_key(asked[0]) not in by_key:
            return {asked[0]: found[0]}
        for name in (name for name in asked if header_key(name) not in by_key):
            raise UsageError(
                f"The first study has no score '{name}'. Give the columns its names. "
                + suggest(name, [own["Target"] for own in every])
            )
        chosen = {name: by_key[header_key(name)] for name in asked} or {
            q["Target"]: q for q in found
        }
        if not (kept := {name: own for name, own in chosen.items() if own in found}):
            raise NothingSelectedError(
                f"{self.folder} found nothing for these scores, so there is nothing to replicate."
            )
        return dict(kept.items())

    def settings_for(self, settings: AnalysisSettings, dataset: Dataset) -> AnalysisSettings:
        """Return the settings with the first study's options, where they name none of their own."""
        questions, options = self.questions(settings), self.record["Options"]
        (name, first), *others = questions.items()
        if (first["Kind"] in FORMULAS) != bool(
            settings.formula or (name is None and first["Tested"])
        ):
            wanted = "--model, or no --target" if first["Tested"] else "no --model"
            raise UsageError(f"The first study tested {first['Target']}. Give {wanted}.")
        before = {**first, "SessionContrast": options["session_contrast"] or []}
        if first["Kind"] in FORMULAS:
            settings = self._with_formula(settings, first)
            own = paired_as_before(replace(settings, within=()), before, OF_FIRST_STUDY)
            settings = replace(settings, session_contrast=own.session_contrast)
        else:
            scores = tuple(map(str, questions)) if others else ()
            settings = replace(settings, target=None if others else name, scores=scores)
            settings = paired_as_before(settings, before, OF_FIRST_STUDY)
        if settings.features == AnalysisSettings.features:
            # Saved models bring their own kind. These are the edges that are tested.
            of_edges = FISHER_Z if options["features"] == LOGARITHM else options["features"]
            settings = replace(settings, features=of_edges or settings.features)
        return self._with_covariates(settings, dataset)

    def _with_formula(self, settings: AnalysisSettings, first: Key) -> AnalysisSettings:
        options = self.record["Options"]
        if not settings.formula:
            within, test = tuple(options["within"] or ()), tuple(options["test"] or ())
            settings = replace(settings, model=options["model"], within=within)
            settings = replace(settings, test=settings.test or test)
        in_model = {own["Column"] for own in first["Predictors"].values()}
        keys = [f"{entity}_label" for entity in ENTITIES if entity in in_model and settings.model]
        labels: dict[str, Any] = {k: getattr(settings, k) or tuple(options[k] or ()) for k in keys}
        return replace(settings, **labels)

    def _with_covariates(self, settings: AnalysisSettings, dataset: Dataset) -> AnalysisSettings:
        options = self.record["Options"]
        kept = tuple(name for name in options["confounds"] or () if name.casefold() != "none")
        roles = {key: options[key] for key in ("site", "family", "motion") if options[key]}
        if not dataset.tables or not (kept or roles):
            return settings
        own, quiet = settings.only(StudySettings), Ledger(is_quiet=True)
        table = read_table(
            own, dataset, quiet, needed=False, further_columns=[*kept, *roles.values()]
        )
        if settings.adjusts_automatically:
            named = {
                k: getattr(settings, k) or name for k, name in roles.items() if table.has(name)
            }
            settings = replace(settings, **named)
        if settings.confounds:
            return settings
        plain = [name for name in kept if not is_term(name) and name not in MEASURED]
        if not settings.pairing.labels and (lacking := [n for n in plain if not table.has(n)]):
            raise UsageError(
                f"The first study was adjusted for {listed(lacking)}, which {table.path} lacks. "
                "Give --confounds the covariates as they are named here."
            )
        return replace(settings, confounds=kept)

    def eligible(self, settings: StudySettings, listing: Listing) -> list[str]:
        """Return the roster without the first study's participants and their relatives."""
        if not self.knows_its_people:
            return listing.roster
        table, named = listing.table, settings.family
        family = read_column(table, named, as_categories=True) if named else None
        sample = NewSample(listing.dataset, table, listing.roster, family, listing.ledger)
        roster = sample.independent_of(self.folder, listing.dataset.matrices, _WORDS)
        if not {matrix.participant for matrix in listing.dataset.matrices}.intersection(roster):
            raise NothingSelectedError(
                f"Everyone in {table.path} who has a connectome was in the first study, or is "
                "related to someone who was. A replication needs other people."
            )
        return roster


def read_as_before(
    questions: Mapping[str | None, Key], settings: StudySettings, listing: Listing
) -> Variable:
    """Return the hypothesis, with every level in the order that it had in the first study."""
    first, *others = questions.values()
    if others:
        return read_hypothesis(settings, listing)
    if first["Kind"] not in FORMULAS:
        coding = _coding(first["Target"], first["Groups"], first["Meanings"])
        given = first, coding, listing.ledger, OF_FIRST_STUDY
        return read_target_as_before(settings, listing.table, *given)
    model = read_hypothesis(settings, listing)
    assert isinstance(model, Model)
    variables = dict(model.variables)
    for name, (_, predictors) in pair_terms(first, model, listing.roster).items():
        for theirs, own in zip(first["Tested"][name], predictors, strict=True):
            if variable := model.variables[own]:
                before = first["Predictors"][theirs]
                variables[own] = _in_first_order(variable, before, settings, listing)
    return replace(model, variables=variables)


def pair_terms(first: Key, model: Model, roster: Sequence[str]) -> Terms:
    """Pair the tested terms and their predictors: by name, and else in the order of the formula."""
    shapes = [len(term) for term in model.tested]
    if shapes != [*map(len, first["Tested"].values())]:
        raise UsageError(
            f"The first study tested {listed(first['Tested'])}, and this model tests "
            f"{listed(model.tests)}. Write the same terms in the same order, or leave out --model."
        )
    paired, is_read = {}, all(model.variables.values())
    here = dict(zip(model.tests, model.tested, strict=True))
    for name, own in zip(first["Tested"], _by_name([*first["Tested"]], model.tests), strict=True):
        term = {str(p): p for p in (model.in_order(here[own], roster) if is_read else here[own])}
        paired[name] = own, [term[p] for p in _by_name(first["Tested"][name], [*term])]
    return paired


def _by_name(theirs: Sequence[str], ours: Sequence[str]) -> list[str]:
    """Return our names in the order of theirs. Those without a namesake keep their own order."""
    by_key = {header_key(name): name for name in ours}
    rest = (name for name in ours if header_key(name) not in map(header_key, theirs))
    return [by_key.get(header_key(name)) or next(rest) for name in theirs]


def _coding(column: str, levels: Sequence[str], meanings: Sequence[str]) -> ColumnCoding:
    """Effects are standardised, so units need not agree."""
    return ColumnCoding(
        column, None, {a: b for a, b in zip(levels, meanings, strict=False) if a != b}
    )


def _in_first_order(
    variable: Variable, before: Key, settings: StudySettings, listing: Listing
) -> Variable:
    levels, name = before["Levels"], variable.column
    if bool(levels) != bool(variable.levels):
        held = "categories" if levels else "numbers"
        raise UsageError(f"The first study's {before['Column']} held {held}, and {name} does not.")
    if not levels:
        return variable
    here = list(pd.unique(variable.values[listing.roster].dropna()))
    if name in ENTITIES and listing.visits:
        by_key, given = {own.casefold(): own for own in here}, settings.labels_of(name)
        in_order = [own for own in variable.levels or () if own in here]
        pairs = {own: by_key[own.casefold()] for own in levels if own.casefold() in by_key}
        if not pairs and len(given) == len(in_order) == len(levels):
            pairs = dict(zip(levels, in_order, strict=True))
        remedy = f"Give --{name}-label their labels here, in that order"
    else:
        coding = _coding(before["Column"], levels, before["Meanings"])
        column = ModelColumn(before["Column"], levels, coding, OF_FIRST_STUDY)
        match, now = column.match(listing.table, name, variable.values)
        column.refuse_contradiction(listing.table, match, now)
        column.note_match(match, now, listing.ledger)
        pairs, remedy = match.pairs, "Rename them, or leave others out with --where"
    if {*map(pairs.get, levels)} != {*here}:
        raise UsageError(
            f"The first study's {before['Column']} had the levels {listed(levels)}, and {name} has "
            f"{listed(here)}. {remedy}."
        )
    meanings = dict(zip(variable.levels or (), variable.meanings, strict=True))
    order = tuple(pairs[own] for own in levels)
    return replace(variable, levels=order, meanings=tuple(meanings[own] for own in order))
