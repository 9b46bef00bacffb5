"""What is adjusted for, as asked or automatically, and how it becomes a design's numbers."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from bids_conn.analysis.study.ledger import Ledger
from bids_conn.analysis.study.measures import Measures
from bids_conn.analysis.study.variable import Variable
from bids_conn.association.balance import determines_term, is_measure
from bids_conn.data.covariate_coding import encode, entry_width
from bids_conn.data.design import Confounds, Design, has_room, within_people
from bids_conn.data.formula import ModelTerm, Predictor, is_term, parse_formula, with_lower_terms
from bids_conn.data.model_matrix import apply_calls, fit_calls
from bids_conn.errors import DataError, UsageError, listed
from bids_conn.io.phenotypes import columns
from bids_conn.io.phenotypes.known_columns import Role
from bids_conn.io.phenotypes.participants import (
    ParticipantTable,
    cancels_within,
    changes_within,
    having,
)
from bids_conn.io.phenotypes.request import ROLE_OPTIONS
from bids_conn.io.store.model_files import site_coding
from bids_conn.models.common.linear import confound_basis
from bids_conn.phrases import joined
from bids_conn.resampling.mobility import ImmobileLabelsError
from bids_conn.settings import TableSettings

#: By whether the term is within people and a score: how a covariate determines it, and its effect.
_DETERMINED = {
    (False, False): ("no two participants with a like {} are in different groups", "difference"),
    (False, True): ("no two participants with a like {} differ in their score", "association"),
    (True, False): ("everyone's {} changes in the same way from one scan to the other", "change"),
}
#: A covariate that a larger share of the people lack would cost too many of them their place.
_MOST_LACKING = 0.1


class DeterminedError(DataError):
    """A covariate determines the tested variable."""

    def __init__(self, message: str, column: str) -> None:
        super().__init__(message)
        self.column = column


@dataclass
class Adjustment:
    """Columns by participant: floats for measures, text for categories.

    Where two scans are told apart, each has a row. A site is then one that both scans share; a
    change of site is a confound like any other.
    """

    confounds: dict[str, pd.Series] = field(default_factory=dict)
    site: pd.Series | None = None
    family: pd.Series | None = None
    #: Why its column is taken for the family.
    family_source: str = ROLE_OPTIONS[Role.FAMILY]
    #: By the name of a column, whether it is adjusted for or not.
    roles: Mapping[str, Role] = field(default_factory=dict)
    #: The columns that no option named.
    automatic: list[str] = field(default_factory=list)
    #: The columns that were asked for, but are the same in both scans of everyone.
    cancelling: list[str] = field(default_factory=list)
    #: Automatic covariates that are left out: those that the others determine, and so allow for,
    #: and those that too many people lack, which the checks try.
    redundant: list[str] = field(default_factory=list)
    incomplete: list[str] = field(default_factory=list)
    #: Beside a tested interaction, these get a slope or a change of their own, as site does.
    crossed: tuple[str, ...] = ()
    #: The terms in ``--confounds`` that are more than a column. Their columns are confounds too.
    terms: tuple[ModelTerm, ...] = ()

    @property
    def columns(self) -> dict[str, pd.Series]:
        """The confounds and the site."""
        return self.confounds | ({} if self.site is None else {str(self.site.name): self.site})

    def add(self, values: pd.Series, is_site: bool = False) -> None:
        """Adjust for a column. The first that names a site is treated as ``--site`` would be."""
        name = str(values.name)
        if name in self.columns:
            return
        is_site = is_site or self.roles.get(name) == Role.SITE
        if self.site is None and is_site and not changes_within(values):
            self.site = values
        elif cancels_within(values):
            self.cancelling.append(name)
        else:
            self.confounds[name] = values

    def complete(self, roster: list[str], ledger: Ledger) -> list[str]:
        """Return those who have a value in every column, and record the others."""
        for name, values in self.columns.items():
            reason = f"No value for {name}, which is adjusted for."
            roster = ledger.keep(roster, having(values), reason, "missing_covariate")
        return roster

    def design(
        self, roster: list[str], variable: Variable, terms: np.ndarray | None = None
    ) -> Design:
        """Return the design, or refuse one in which no label could be permuted.

        The (n, any) ``terms`` of a formula are further covariates, which get no spline.
        """
        plain = variable.design(roster)
        own = self.covariates(roster, plain)
        covariates = own if terms is None else np.hstack([own, terms])
        if not has_room(covariates.shape[1], len(roster)):
            raise DataError(
                f"The confounds ({listed(self.confounds)}) need {covariates.shape[1]} terms, too "
                f"many for {len(roster)} participants. Adjust for fewer, or merge rare categories."
            )
        for name, values in self.columns.items():
            if determines_term(plain, values[roster]):
                how, effect = _DETERMINED[plain.is_within, plain.term.levels is None]
                raise DeterminedError(
                    f"{name} determines {variable.column}: {how.format(name)}, so no analysis can "
                    "tell the two effects apart. Add participants who overlap or, to describe the "
                    f"{effect} without knowing its cause, {self.remedy([name])}.",
                    name,
                )
        sites = None if self.site is None else self.site[roster].to_numpy(dtype=str)
        families = self.family_numbers(roster)
        design = Design.create(plain.term, covariates, sites, families, plain.people)
        of_calls = [
            bool(e.get("Calls")) for e in self.coding(roster) for _ in range(entry_width(e))
        ]
        straight = (*np.flatnonzero(of_calls).tolist(), *range(len(of_calls), covariates.shape[1]))
        return replace(design, straight=straight, flips_signs=bool(variable.battery))

    @contextmanager
    def explaining_immobility(self, variable: Variable) -> Iterator[None]:
        """Name the columns and the remedy, if the labels turn out to have no freedom to move."""
        try:
            yield
        except ImmobileLabelsError as error:
            names = [*self.columns, *([] if self.family is None else [str(self.family.name)])]
            raise DataError(
                f"{variable.title} cannot be tested: given {joined(names)}, the permutations keep "
                "repeating its real values, so no effect could be significant. That happens when "
                "it is computed from them, as an interaction is from its main effects, or when the "
                "study is small. Add participants who overlap, write an interaction in "
                f"--model, or {self.remedy(names)}."
            ) from error

    def remedy(self, names: Sequence[str]) -> str:
        """Say how not to adjust for these columns."""
        asked = [name for name in names if name not in self.automatic]
        ways = [f"do not adjust for {joined(asked)}"] if asked else []
        return ", or ".join(ways + ["give --confounds none"] * (len(asked) < len(names)))

    def coding(self, roster: list[str]) -> list[dict[str, Any]]:
        """Return how each confound becomes numbers: its categories, or None for a measure."""
        entries = []
        for name, values in self.confounds.items():
            own = values[roster]
            entry: dict[str, Any] = {
                "Column": name,
                "Levels": None if is_measure(own) else sorted(own.unique()),
            }
            # The variance of a correlation falls as 1 / volumes.
            is_length = self.roles.get(name) == Role.SCAN_LENGTH and own.min() > 0
            calls = next((p.calls for term in self.terms for p in term if p.column == name), ())
            if calls and is_measure(own):
                entry |= {"Calls": calls, "States": fit_calls(calls, own.to_numpy())}
            elif is_length:
                entry["Reciprocal"] = True
            if others := [
                [p.column for p in t[1:]] for t in self.terms if t[1:] and t[0].column == name
            ]:
                entry["Times"] = others
            entries.append(entry)
        return entries

    def covariates(self, roster: list[str], design: Design) -> np.ndarray:
        """Return the (rows, terms) confounds, before any spline is added."""
        return _encode(self.coding(roster), self.confounds, roster, design)

    def coding_with_knots(self, roster: list[str], design: Design) -> list[dict[str, Any]]:
        """Return the coding with the ``Knots`` of the measures that have a spline in the design."""
        if not design.covariates.size:  # as where too few can be scored for a test
            return []
        entries, position = self.coding(roster), 0
        for entry in entries:
            entry |= {"Knots": list(knots)} if (knots := design.knots[position]) else {}
            position += entry_width(entry)
        return entries

    def family_numbers(self, roster: list[str]) -> np.ndarray | None:
        """Return a number for each person's family, or refuse a family that spans sites."""
        if self.family is None:
            return None
        named = self.family[roster]
        if changes_within(named.astype(str)):
            raise DataError(
                f"Someone's {named.name} differs between their two scans. Mend the table."
            )
        if self.site is not None:
            spans = self.site[roster].groupby(named).nunique()
            if (spans > 1).any():
                raise DataError(
                    f"The {named.name} {listed(spans.index[spans > 1])} has members at several "
                    f"values of {self.site.name}, so it cannot be permuted within a site. If each "
                    "site numbers its own families, make the names unique; otherwise keep one "
                    "site's members."
                )
        codes = pd.factorize(named)[0]
        # Someone without a family's name is a family of one.
        return np.where(codes >= 0, codes, len(codes) + pd.factorize(named.index)[0])


def _encode(
    coding: Sequence[dict[str, Any]],
    values: dict[str, pd.Series],
    roster: list[str],
    design: Design,
    others_at_mean: bool = False,
) -> np.ndarray:
    """Return the (rows, terms) that a coding makes of the roster's values."""
    own = {entry["Column"]: values[entry["Column"]][roster].to_numpy() for entry in coding}
    blocks = encode(coding, own, others_at_mean)
    return np.hstack([np.empty((len(design.sites), 0)), *blocks]).astype(float)


def read_column(table: ParticipantTable, name: str, *, as_categories: bool = False) -> pd.Series:
    """Return a column as a measure or as categories, named by its header."""
    column = table.column(name)
    if not as_categories and columns.holds_numbers(table, column):
        return columns.numbers(table, column).rename(column)
    return columns.categories(table, column).astype(object).rename(column)


def read_confound(table: ParticipantTable, name: str, measures: Measures) -> pd.Series:
    """Return a confound. What the participant level measured serves if the table lacks it."""
    supplied = None if table.has(name) else measures.find(name)
    return read_column(table, name) if supplied is None else supplied


def asked_adjustment(
    settings: TableSettings, measures: Measures, tested: Collection[str], needs_site: str = ""
) -> Adjustment:
    """Return what ``--confounds``, ``--site``, ``--family`` and ``--motion`` ask for.

    ``needs_site`` is any other option that needs the sites.
    """
    adjustment, table = Adjustment(roles=measures.roles), measures.table
    if settings.site:
        adjustment.add(read_column(table, settings.site, as_categories=True), is_site=True)
    if settings.family:
        adjustment.family = read_column(table, settings.family, as_categories=True)
    for name in filter(None, (*settings.confounds, settings.motion)):
        if is_term(name) and not table.has(name):
            _add_terms(adjustment, parse_formula(name, "--confounds").terms, measures)
        elif name.casefold() != "none":
            adjustment.add(read_confound(table, name, measures))
    if needs_site and adjustment.site is None:
        found = [each for each in site_columns(table, tested) if not changes_within(each)]
        if not found:
            raise UsageError(
                f"{needs_site} needs a column with one site a person. Name it with --site."
            )
        adjustment.site = found[0]
    for name in adjustment.columns.keys() & set(tested):
        raise UsageError(
            f"'{name}' is {'in the model' if settings.model else 'the target'}, so it cannot be "
            "adjusted for too."
        )
    return adjustment


def _add_terms(adjustment: Adjustment, terms: Sequence[ModelTerm], measures: Measures) -> None:
    """Adjust for a formula's terms, and for the columns that they are made of."""

    def add(predictor: Predictor) -> Predictor:
        functions = [call.function for call in predictor.calls]
        if functions == ["factor"]:
            values = read_column(measures.table, predictor.column, as_categories=True)
        else:
            values = read_confound(measures.table, predictor.column, measures)
            check_calls(predictor, values.dropna())
        own = predictor._replace(column=str(values.name))
        for other in (p for term in adjustment.terms for p in term if p.column == own.column):
            if other != own:
                raise UsageError(
                    f"--confounds has both {other} and {own}. Write {own.column} in one way."
                )
        adjustment.confounds[own.column] = values
        return own

    for term in with_lower_terms(terms):
        if (own := tuple(map(add, term))) not in adjustment.terms:
            adjustment.terms += (own,)


def check_calls(predictor: Predictor, values: pd.Series) -> None:
    """Refuse a call on categories, and a logarithm that someone's value does not have."""
    if predictor.calls and not is_measure(values):
        name = predictor.column
        raise UsageError(
            f"{predictor} needs numbers, and {name} holds categories. Write {name} alone."
        )
    for position, call in enumerate(predictor.calls):
        inner = predictor.calls[:position]
        own = apply_calls(inner, fit_calls(inner, values.to_numpy()), values.to_numpy())[:, 0]
        if call.function == "log" and (own <= 0).any():
            raise DataError(
                f"{predictor} needs values above zero, and the {predictor._replace(calls=inner)} "
                f"of {listed(values.index[own <= 0], 3)} is not. Add a column that is shifted, or "
                "leave out log()."
            )
        if call.arguments and len(np.unique(own)) <= call.arguments[0]:
            raise UsageError(
                f"{predictor} needs {call.arguments[0] + 1} different values of "
                f"{predictor.column}, and there are {len(np.unique(own))}. Give a lower number, or "
                f"write factor({predictor.column})."
            )


def site_columns(table: ParticipantTable, tested: Collection[str] = ()) -> list[pd.Series]:
    """Return the columns of sites, scanners and batches, in that order."""
    return [read_column(table, name) for name in table.columns_for(Role.SITE) if name not in tested]


def most_sites(settings: TableSettings, table: ParticipantTable, tested: Collection[str]) -> int:
    """Return how many sites there can be, whoever is left out."""
    if settings.site:
        return int(read_column(table, settings.site, as_categories=True).nunique())
    return max((each.nunique() for each in site_columns(table, tested)), default=0)


def coded_confounds(
    coding: Mapping[str, Any],
    adjustment: Adjustment,
    roster: list[str],
    design: Design,
    others_at_mean: bool = False,
) -> Confounds:
    """Return the confounds as a saved model's description codes them, for the roster's design."""
    parts, values = (coding["Confounds"], site_coding(coding)), adjustment.columns
    coded = [_encode(each, values, roster, design, others_at_mean) for each in parts]
    return Confounds(*(within_people(each, design.people) for each in coded))


def adjust_automatically(
    adjustment: Adjustment,
    measures: Measures,
    variable: Variable,
    roster: list[str],
    ledger: Ledger,
) -> None:
    """Add sites, head motion, scan length and head size, whatever the target is."""
    table = measures.table
    candidates = [*site_columns(table, variable.columns), *_not_yet_covered(measures, adjustment)]
    for values in candidates:
        name, has_value = str(values.name), having(values)
        known = [each for each in roster if each in has_value]
        is_constant = values[known].nunique() < 2 or cancels_within(values[known])
        if name in adjustment.columns or name in variable.columns or is_constant:
            continue
        if (lacking := len(roster) - len(known)) > _MOST_LACKING * len(roster):
            adjustment.incomplete.append(name)
            ledger.note(
                f"{name} is not adjusted for, since {lacking} of {len(roster)} {ledger.unit}s lack "
                f"it. To analyse only the others, give --confounds {name}."
            )
            continue
        known, wider = adjustment.complete(known, Ledger()), _with(adjustment, values, roster)
        design = variable.design(known)
        if known and _rank(wider, known, design) == _rank(adjustment, known, design):
            adjustment.redundant.append(name)
        elif not has_room(wider.covariates(known, design).shape[1], len(known)):
            ledger.note(f"{name} is not adjusted for: {len(known)} {ledger.unit}s leave no room.")
        else:
            adjustment.confounds, adjustment.site = wider.confounds, wider.site
            adjustment.automatic.append(name)


def _with(adjustment: Adjustment, values: pd.Series, roster: list[str]) -> Adjustment:
    """Return a copy that adjusts for one more column."""
    wider = replace(adjustment, confounds=dict(adjustment.confounds))
    if adjustment.family is not None and not is_measure(values):
        sites_of_family = values[roster].groupby(adjustment.family[roster].to_numpy()).nunique()
        # Labels cannot stay within sites that families span, so such a site is a plain covariate.
        if (sites_of_family > 1).any():
            wider.confounds[str(values.name)] = values
    wider.add(values)
    return wider


def _rank(adjustment: Adjustment, roster: list[str], design: Design) -> int:
    """Return how many independent columns are adjusted for, the site's among them."""
    terms = Adjustment(adjustment.columns, roles=adjustment.roles).covariates(roster, design)
    return confound_basis(within_people(terms, design.people)).shape[1]


def _not_yet_covered(measures: Measures, adjustment: Adjustment) -> list[pd.Series]:
    """Leave out a measure of which the user has named another kind, as ICV for head size."""
    covered = {adjustment.roles[name] for name in adjustment.confounds if name in adjustment.roles}
    return [
        each for each in measures.relevant if adjustment.roles.get(str(each.name)) not in covered
    ]
