"""``--model`` and ``--test``: the formula's columns as they were read, before any is coded."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from bids_conn.analysis.study.adjustment import check_calls
from bids_conn.analysis.study.ledger import Ledger
from bids_conn.analysis.study.measures import MEASURED, Measures
from bids_conn.analysis.study.variable import (
    Variable,
    read_categories,
    read_score,
)
from bids_conn.analysis.study.visits import in_order
from bids_conn.data.design import FEWEST_SCORE_VALUES, Term
from bids_conn.data.formula import (
    Formula,
    ModelTerm,
    Predictor,
    is_term,
    parse_formula,
    term_name,
    with_lower_terms,
)
from bids_conn.data.model_matrix import CodedPredictor
from bids_conn.errors import UsageError, suggest
from bids_conn.io.phenotypes import columns
from bids_conn.io.phenotypes.known_columns import Role, is_named_for
from bids_conn.io.phenotypes.participants import ParticipantTable, Visit, header_key
from bids_conn.models.description import SINGLE_TERMS
from bids_conn.phrases import counted, joined
from bids_conn.runtime.limits import MAX_GROUPS
from bids_conn.settings import ENTITIES, StudySettings


@dataclass(frozen=True, eq=False, kw_only=True)
class Model(Variable):
    """As a variable it is the first tested term's groups, by which the sample is described."""

    #: With the lower terms that the formula left out.
    terms: tuple[ModelTerm, ...]
    tested: tuple[ModelTerm, ...]
    #: Each one's column. None for what the participant level measured, until that is read.
    variables: Mapping[Predictor, Variable | None]
    #: By the name of a row, where those are scans.
    visits: Mapping[str, Visit]
    #: The sessions and the tasks that options name, which also gives their order.
    asked: Mapping[str, Sequence[str]]

    @property
    def tests(self) -> list[str]:
        return [*map(term_name, self.tested)]

    @property
    def tested_levels(self) -> object:
        return [self.variable_of(predictor).levels for term in self.tested for predictor in term]

    @property
    def kind(self) -> str:
        return SINGLE_TERMS

    @cached_property
    def covariates(self) -> list[str]:
        """The columns that only stand alone and untested. They are treated as ``--confounds``."""
        others = [term for term in self.terms if term[1:] or term[0].calls or term in self.tested]
        taken = {predictor.column for term in others for predictor in term}
        return [predictor.column for predictor in self.variables if predictor.column not in taken]

    @property
    def columns(self) -> set[str]:
        return {predictor.column for predictor in self.variables} - set(self.covariates)

    def owner_of(self, name: str) -> str:
        return self.visits[name].participant if name in self.visits else name

    def identify(self, roster: Sequence[str]) -> pd.DataFrame:
        if not self.visits:
            return super().identify(roster)
        table = pd.DataFrame([self.visits[name] for name in roster]).replace("", None)
        return table.dropna(axis=1, how="all").rename(columns={"participant": "participant_id"})

    def changes_within(self, values: pd.Series, roster: Sequence[str]) -> bool:
        """Tell whether a column differs between anyone's scans."""
        own = values[list(roster)]
        return bool((own.groupby(own.index.map(self.owner_of)).nunique() > 1).any())

    def variable_of(self, predictor: Predictor) -> Variable:
        """Return a predictor's column, once all are read."""
        variable = self.variables[predictor]
        assert variable
        return variable

    def moderators(self, roster: Sequence[str]) -> dict[str, pd.Series]:
        """Return the model's other columns that describe people, on which groups are compared."""
        return {
            own.column: own.values.rename(own.column)
            for own in map(self.variable_of, self.variables)
            if own.column in self.columns - {self.column}
            and not self.changes_within(own.values, roster)
        }

    def with_measures(self, measures: Measures) -> Self:
        """Take what the participant level measured for the columns that the table lacks."""
        variables = {
            predictor: variable or Variable(predictor.column, measures.find(predictor.column))
            for predictor, variable in self.variables.items()
        }
        return replace(self, variables=variables)._led_by(variables[self.tested[0][0]])

    def with_values(self, roster: list[str], ledger: Ledger) -> list[str]:
        for predictor, variable in self.variables.items():
            if variable:
                is_tested = any(predictor in term for term in self.tested)
                known = variable.values.dropna().index
                cause = "missing_target" if is_tested else "missing_covariate"
                roster = ledger.keep(roster, known, f"No value for {variable.column}.", cause)
        return roster

    def narrowed(self, roster: list[str], ledger: Ledger) -> tuple[Self, list[str]]:
        """Keep the levels that are present; refuse a column that cannot be coded."""
        ledger.require_someone(roster)
        if not all(self.variables.values()):
            return self, roster
        variables = {p: self._present(p, roster, ledger) for p in self.variables}
        narrowed = replace(self, variables=variables)
        return narrowed._led_by(variables[narrowed.in_order(self.tested[0], roster)[0]]), roster

    def _present(self, predictor: Predictor, roster: list[str], ledger: Ledger) -> Variable:
        variable = self.variable_of(predictor)
        values = variable.values[roster]
        if values.nunique() < 2:
            raise UsageError(
                f"{variable.column} is {values.iloc[0]} in all {counted(len(roster), ledger.unit)} "
                f"that can be analysed. Take it out of the model. {ledger.commonest_reasons()}"
            )
        if variable.levels is None:
            check_calls(predictor, values)
            return variable
        if values.nunique() > MAX_GROUPS and variable.column in self.columns:
            raise UsageError(
                f"{variable.column} has {values.nunique()} levels, and the limit is {MAX_GROUPS}. "
                "Merge some or, for visits, put a column of time in the model."
            )
        kept = np.flatnonzero(pd.Index(variable.levels).isin(values))
        levels, meanings = (
            tuple(np.take(own, kept).tolist()) for own in (variable.levels, variable.meanings)
        )
        return replace(variable, levels=levels, meanings=meanings)

    def _led_by(self, lead: Variable) -> Self:
        shown = {
            name: getattr(lead, name)
            for name in ("column", "values", "levels", "meanings", "units")
        }
        return replace(self, **shown)

    def in_order(self, term: ModelTerm, roster: Sequence[str]) -> ModelTerm:
        """Sort a term's predictors: groups of people, factors within them, and then numbers."""

        def rank(predictor: Predictor) -> tuple[bool, bool]:
            variable = self.variable_of(predictor)
            return variable.levels is None, self.changes_within(variable.values, roster)

        return tuple(sorted(term, key=rank)) if term[1:] else term

    def code(self, predictor: Predictor, roster: Sequence[str]) -> CodedPredictor:
        """Return a predictor with its values in these rows."""
        variable = self.variable_of(predictor)
        own = variable.values[list(roster)]
        if variable.levels is None:
            return CodedPredictor.create(predictor, Term.score(own))
        return CodedPredictor.create(
            predictor, Term(pd.Index(variable.levels).get_indexer(own), variable.levels)
        )

    def census(self, roster: Sequence[str]) -> str:
        people = counted(len(self.first_scans(roster)), "participant")
        return f"{counted(len(roster), 'scan')} of {people}" if self.visits else people

    def is_alike(self, first: str, second: str) -> bool:
        return all(own.is_alike(first, second) for own in self.variables.values() if own)

    def describe(self, roster: Sequence[str]) -> dict[str, Any]:
        predictors = {
            str(predictor): {
                "Column": variable.column,
                "Levels": variable.levels and list(variable.levels),
                "Meanings": list(variable.meanings),
                "Units": variable.units,
                "IsWithin": self.changes_within(variable.values, roster),
            }
            for predictor, variable in self.variables.items()
            if variable
        }
        return super().describe(roster) | {
            "Target": self.title,
            "Extremes": [],
            "DescribedBy": self.column,
            "Formula": " + ".join(map(term_name, self.terms)),
            "Tested": {term_name(t): [*map(str, self.in_order(t, roster))] for t in self.tested},
            "Averaged": [
                term_name(t) for t in self.tested if any(set(t) < set(o) for o in self.terms)
            ],
            "Predictors": predictors,
            "Visits": self._visit_labels(roster),
        }

    def _visit_labels(self, roster: Sequence[str]) -> list[str]:
        """Return the analysed sessions, tasks or both, in their order."""
        found = {self.visits[name][1:] for name in roster if name in self.visits}
        ranks = [
            in_order(own, self.asked[entity])
            for entity, own in zip(ENTITIES, zip(*found, strict=True), strict=False)
        ]
        ordered = sorted(found, key=lambda labels: [*map(list.index, ranks, labels)])
        return [" ".join(filter(None, labels)) for labels in ordered]


def read_formula(settings: StudySettings) -> Formula | None:
    """Return the model that the options ask for, with any terms that ``--confounds`` adds."""
    if not settings.formula:
        return None
    formula = parse_formula(settings.formula)
    more = [parse_formula(text, "--confounds") for text in settings.confounds if is_term(text)]
    return formula._replace(terms=(*formula.terms, *(t for own in more for t in own.terms)))


def family_column(formula: Formula, settings: StudySettings) -> str | None:
    """Return ``--family``, or the column of families that a random effect names."""
    family = settings.family
    for name in formula.clusters:
        if is_named_for(name, Role.ID) or header_key(name) == header_key(settings.id_column or ""):
            continue
        if header_key(name) != header_key(family or "") and (
            family or not is_named_for(name, Role.FAMILY)
        ):
            raise UsageError(
                f"--model: (1|{name}) names neither the participants nor their families, which are "
                f"the only clusters. For sites, give --site {name}; for relatives, --family {name}."
            )
        family = name
    return family


def read_model(
    settings: StudySettings,
    formula: Formula,
    table: ParticipantTable,
    visits: Mapping[str, Visit],
    ledger: Ledger,
) -> Model:
    """Find the formula's columns, and choose the tested terms."""
    variables: dict[Predictor, Variable | None] = {}

    def resolve(term: ModelTerm) -> ModelTerm:
        """Spell a term as the table does."""
        named = [p._replace(column=_header(p.column, table, visits)) for p in term]
        return tuple(dict.fromkeys(named))

    written = [*map(resolve, formula.terms)]
    terms = with_lower_terms(written)
    if lacking := [t for t in terms if frozenset(t) not in map(frozenset, written)]:
        ledger.note(
            f"The model also has {joined(map(term_name, lacking))}, since an interaction cannot be "
            "read without the terms within it."
        )
    for predictor in dict.fromkeys(predictor for term in terms for predictor in term):
        variables[predictor] = _read_predictor(predictor, settings, table, visits, ledger)
    own = written[: len(parse_formula(str(settings.formula)).terms)]
    asked = [resolve(t) for text in settings.test for t in parse_formula(text, "--test").terms]
    by_set = {frozenset(term): term for term in terms}
    for term in asked:
        if frozenset(term) not in by_set:
            raise UsageError(
                f"--test: the model has no term '{term_name(term)}'. "
                + suggest(term_name(term), map(term_name, terms))
            )
    highest = max(map(len, own))
    chosen = asked or ([term for term in own if len(term) == highest] if highest > 1 else own[:1])
    tested = tuple(dict.fromkeys(by_set[frozenset(term)] for term in chosen))
    parts: dict[str, Any] = {
        "terms": terms,
        "tested": tested,
        "variables": variables,
        "visits": visits,
    }
    model = Model(
        "",
        pd.Series(0.0, table.cells.index),
        asked={own: settings.labels_of(own) for own in ENTITIES},
        **parts,
    )
    lead = variables[tested[0][0]]
    return model._led_by(lead) if lead else model


def _header(name: str, table: ParticipantTable, visits: Mapping[str, Visit]) -> str:
    """Return a column's own name: that of an entity of the files, of the table, or of a measure."""
    key = header_key(name)
    if key in ENTITIES and any(getattr(visit, key) for visit in visits.values()):
        return key
    if not table.has(name):
        if key in ENTITIES:
            raise UsageError(
                f"The model names {key}, but no row is of one {key}: the matrices name none, or "
                f"--session-contrast has joined them. In an import's template, {{{key}}} names it."
            )
        for measured in MEASURED:
            if header_key(measured) == key:
                return measured
    return table.column(name)


def _read_predictor(
    predictor: Predictor,
    settings: StudySettings,
    table: ParticipantTable,
    visits: Mapping[str, Visit],
    ledger: Ledger,
) -> Variable | None:
    name, functions = predictor.column, [call.function for call in predictor.calls]
    labels = {row: getattr(visit, name) for row, visit in visits.items() if name in ENTITIES}
    if any(labels.values()):
        values = pd.Series(labels, dtype=object).replace("", None).reindex(table.cells.index)
        levels = tuple(in_order(values.dropna(), settings.labels_of(name)))
        variable = Variable(name, values, levels, levels)
    elif not table.has(name) and functions != ["factor"]:
        return None
    elif (
        functions == ["factor"]
        or name in ENTITIES
        or not columns.holds_numbers(table, table.column(name))
    ):
        variable = read_categories(table, name)
    else:
        variable = read_score(table, name)
        distinct = np.unique(variable.values.dropna())
        if not functions and len(distinct) == 2 and distinct[1] - distinct[0] == 1:
            return read_categories(table, name)
        if not functions and 2 < len(distinct) < FEWEST_SCORE_VALUES and not (distinct % 1).any():
            ledger.note(
                f"{name} is taken as a number, with one slope over its {len(distinct)} values. If "
                f"they stand for groups, write factor({name})."
            )
    if variable.levels is not None and functions != ["factor"]:
        check_calls(predictor, variable.values.astype(object))
    return variable
