"""Read a new study's target and covariates as saved models, or a first study, meant them."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, TypeVar

import numpy as np
import pandas as pd

from bids_conn.analysis.study import adjustment as adjusting
from bids_conn.analysis.study.ledger import Ledger
from bids_conn.analysis.study.measures import (
    HEAD_SIZE,
    MEAN_FD,
    MEAN_FD_CHANGE,
    VOLUMES,
    Measures,
)
from bids_conn.analysis.study.variable import Variable, read_groups, read_score, read_within
from bids_conn.errors import DataError, UsageError, listed
from bids_conn.io.phenotypes import columns
from bids_conn.io.phenotypes.codebook import CategoryMatch, ColumnCoding, is_code, match_categories
from bids_conn.io.phenotypes.columns import same_units
from bids_conn.io.phenotypes.participants import ParticipantTable, header_key
from bids_conn.io.phenotypes.session_summaries import CHANGE, parse_summary, require_one_value
from bids_conn.models.description import SCORE, TWO_SCANS
from bids_conn.settings import StudySettings

_MEASURED_UNITS = {MEAN_FD: "mm", MEAN_FD_CHANGE: "mm", HEAD_SIZE: "mm3"}

_Settings = TypeVar("_Settings", bound=StudySettings)


class Origin(NamedTuple):
    """How messages speak of where a column was first used."""

    whose: str
    when: str
    #: Starts of sentences, before the target and before the data.
    predicts: str
    was_made: str


OF_MODELS = Origin("the models'", "in training", "The models predict", "The models were")
OF_FIRST_STUDY = Origin(
    "the first study's", "in the first study", "The first study tested", "The first analysis was"
)


def coding_of(name: str, measures: Measures, categories: Iterable[str] = ()) -> ColumnCoding:
    """Return where a covariate comes from in a study, and what its values mean there."""
    table, source = measures.table, name
    if not table.has(name):
        if name == HEAD_SIZE:
            source = str(getattr(measures.head_size, "name", name))
        elif name == VOLUMES and measures.scan_length:
            source = str(measures.scan_length[0].name)
        elif measures.motion and (name == MEAN_FD or (name == MEAN_FD_CHANGE and table.sessions)):
            source = str(measures.motion[0].name)
    if table.has(source):
        return ColumnCoding.from_table(table, table.column(source), categories)
    return ColumnCoding(None, _MEASURED_UNITS.get(name))


@dataclass(frozen=True)
class ModelColumn:
    """The models' target, or one of their covariates."""

    name: str
    #: None for a measure.
    categories: Sequence[str] | None
    #: None if the models are too old to know it.
    coding: ColumnCoding | None
    origin: Origin = OF_MODELS

    @classmethod
    def of_entry(
        cls, entry: Mapping[str, Any], codings: Mapping[str, ColumnCoding]
    ) -> "ModelColumn":
        """Return the covariate of an entry in a model's ``Confounds`` or ``Site``."""
        return cls(entry["Column"], entry["Levels"], codings.get(entry["Column"]))

    @property
    def then(self) -> ColumnCoding:
        """Its coding in training, as far as that is known."""
        return self.coding or ColumnCoding(self.name)

    def read_measure(self, measures: Measures, ledger: Ledger) -> pd.Series:
        """Return a covariate's numbers. Where training had a stand-in, the same one is best."""
        table, name = measures.table, self.name
        if (
            name in (MEAN_FD, HEAD_SIZE, VOLUMES)
            and not table.has(name)
            and table.has(self.then.source or name)
        ):
            name = self.then.source or name
        if table.has(name):
            values = columns.numbers(table, table.column(name))
        else:
            values = adjusting.read_confound(table, name, measures)
        now = coding_of(name, measures)
        self.note_stand_in(now.source, ledger)
        self.check_units(table, now, ledger)
        if now.source and columns.has_levels(table, now.source):
            ledger.note(
                f"{now.source} has Levels here, but training read {self.name} as plain numbers. "
                "Its codes are taken to mean the same in both."
            )
        return values.rename(self.name)

    def read_categories(
        self, table: ParticipantTable, name: str, ledger: Ledger, is_site: bool = False
    ) -> pd.Series:
        """Return a covariate with its categories under their names in training."""
        column = table.column(name)
        values = columns.categories(table, column, self.categories or ())
        match, now = self.match(table, column, values)
        self.note_stand_in(column, ledger)
        if not is_site:  # a code that means another site is one that training did not see
            self.refuse_contradiction(table, match, now)
        self.note_match(match, now, ledger)
        names = {here: there for there, here in match.pairs.items()}
        for here in set(values.dropna()).intersection(self.categories or ()) - set(names):
            names[here] = f"{here} ({now.meanings.get(here, 'in this study')})"
        renamed = values.map(lambda text: names.get(text, text), na_action="ignore")
        return renamed.astype(object).rename(self.name)

    def match(
        self, table: ParticipantTable, column: str, values: pd.Series
    ) -> tuple[CategoryMatch, ColumnCoding]:
        """Match the categories that people have here, and those that only the sidecar lists."""
        trained = self.categories or ()
        listed_only = table.levels.get(header_key(column), {})
        by_key = {
            columns.category_key(table, column, each, trained): each
            for each in (*listed_only, *values.dropna().unique())
        }
        now = ColumnCoding.from_table(table, column, by_key.values())
        return match_categories(self.name, trained, self.then, by_key.values(), now), now

    def refuse_contradiction(
        self, table: ParticipantTable, match: CategoryMatch, now: ColumnCoding, or_else: str = ""
    ) -> None:
        """Refuse a category whose code means something else here, and that has no other."""
        if match.contradicted:
            here, there = (
                now.spell(match.contradicted.values()),
                self.then.spell(match.contradicted),
            )
            raise DataError(
                f"{table.sidecar_of(now.source)}: {now.source} has {listed(here)}, where "
                f"{self.origin.whose} {self.name} has {listed(there)}, and no category here has "
                "that meaning. If one is the same under other words, give it "
                f"{self.origin.whose} words in the column's Levels{or_else}."
            )

    def note_match(self, match: CategoryMatch, now: ColumnCoding, ledger: Ledger) -> None:
        """Name the codes that were exchanged, and those whose meaning only one study states."""
        recoded = {a: b for a, b in match.by_meaning.items() if a.casefold() != b.casefold()}
        if recoded:
            ledger.note(
                f"{now.source} is coded otherwise than {self.origin.when}, and was matched by "
                f"meaning: {self.spell_pairs(recoded, now)}."
            )
        codes = {a: b for a, b in match.by_name.items() if is_code(a)}
        if any(a in self.then.meanings or b in now.meanings for a, b in codes.items()):
            ledger.note(
                f"Only one of the two studies says what the codes of {self.name} mean, so they are "
                f"taken to be the same: {self.spell_pairs(codes, now)}."
            )

    def spell_pairs(self, pairs: Mapping[str, str], now: ColumnCoding) -> str:
        """Write "2 (control) here is the models' 1 (control)", for each pair."""
        both = zip(now.spell(pairs.values()), self.then.spell(pairs), strict=True)
        return listed(f"{here} here is {self.origin.whose} {there}" for here, there in both)

    def check_units(self, table: ParticipantTable, now: ColumnCoding, ledger: Ledger) -> None:
        """Refuse other units than training's, and say so if only one study states any."""
        here, there = now.units, self.then.units
        if here and there and not same_units(here, there):
            remedy = "Convert the column, and mend its Units" if now.source else "Add such a column"
            raise DataError(
                f"{table.sidecar_of(now.source) if now.source else table.path}: "
                f"{_spoken(now.source)} is in {here}, and the models' {self.name} was in {there}. "
                f"{remedy}."
            )
        if there and not here:
            ledger.note(
                f"The models' {self.name} was in {there}. {table.sidecar_of(now.source).name} "
                f"states no Units for {now.source}, so it is taken to be in {there} too."
            )
        if here and not there and now.source:
            ledger.note(
                f"{now.source} is in {here}. The models do not record the units of {self.name}, "
                "so check that training's were the same."
            )

    def note_stand_in(self, source: str | None, ledger: Ledger) -> None:
        """Name a column, or the participant level, that takes the place of training's."""
        trained = self.then.source
        if header_key(source or "") != header_key(trained or ""):
            origin = "" if trained == self.name else f", which in training was {_spoken(trained)}"
            ledger.note(f"For the models' {self.name}{origin}, {_spoken(source)} stood in.")


def _spoken(source: str | None) -> str:
    return f"the column {source}" if source else "the participant level's measure"


def paired_as_before(settings: _Settings, trained: Mapping[str, Any], origin: Origin) -> _Settings:
    """Return the settings with the earlier two scans, unless they have other labels here."""
    before = tuple(trained["SessionContrast"])
    if settings.session_contrast and not before:
        raise UsageError(f"{origin.was_made} not of a change. Leave out --session-contrast.")
    if trained["Kind"] != TWO_SCANS:
        if settings.within:
            raise UsageError(f"{origin.predicts} {trained['Target']}. Leave out --within.")
        contrast = settings.session_contrast or before
        if contrast and [*map(str.casefold, reversed(contrast))] == [*map(str.casefold, before)]:
            raise UsageError(
                f"{origin.was_made} of the change from {contrast[1]} to {contrast[0]}. Give "
                f"--session-contrast {contrast[1]} {contrast[0]}."
            )
        # The earlier score is an amount, whatever Levels its codes have here.
        is_score = trained["Kind"] == SCORE and not settings.groups
        kind = settings.target_kind or ("score" if is_score else None)
        return replace(settings, session_contrast=contrast, target_kind=kind)
    if settings.target:
        raise UsageError(f"{origin.was_made} of two scans of one person. Leave out --target.")
    check_order(settings.within[1:], trained["Groups"], f"--within {trained['Target']}", origin)
    return replace(settings, within=settings.within or (trained["Target"], *trained["Groups"]))


def read_target_as_before(
    settings: StudySettings,
    table: ParticipantTable,
    trained: Mapping[str, Any],
    coding: ColumnCoding | None,
    ledger: Ledger,
    origin: Origin = OF_MODELS,
) -> Variable:
    """Return the earlier variable, with its groups in their order under the names here."""
    if settings.within:
        return read_within(table, settings.pairing)
    names, is_score = tuple(trained["Groups"]), trained["Kind"] == SCORE
    target = ModelColumn(trained["Target"], names, coding, origin)
    if not settings.target:
        unknown = pd.Series(np.nan, index=table.cells.index)
        if is_score:
            return Variable(target.name, unknown, units=target.then.units)
        return Variable(target.name, unknown, names, _meanings(names, target.then.meanings))
    asked = settings.target_kind or ("groups" if settings.groups else None)
    if asked and is_score != (asked == "score"):
        raise UsageError(
            f"{origin.predicts} {trained['Kind']}. Leave out --target-kind and --groups."
        )
    column = table.column(settings.target)
    require_one_value(table, column, is_score)
    _check_summary(column, target.name, origin)
    if origin == OF_MODELS:  # a replication's effects are standardised, and its report names both
        target.note_stand_in(column, ledger)
        if is_score:
            target.check_units(table, ColumnCoding.from_table(table, column, ()), ledger)
    if is_score:
        return read_score(table, column)
    if settings.groups:
        return _named_groups(table, column, settings.groups, target, ledger)
    match, now = target.match(table, column, columns.categories(table, column, names))
    or_else = f", or give --groups the names here of {listed(target.then.spell(names), 50)}"
    target.refuse_contradiction(table, match, now, or_else)
    target.note_match(match, now, ledger)
    groups = read_groups(table, column, [match.pairs.get(n, n) for n in names], need_all=False)
    absent = {name: text for name, text in target.then.meanings.items() if name not in match.pairs}
    return replace(groups, meanings=_meanings(groups.levels or (), {**now.meanings, **absent}))


def check_order(given: Sequence[str], trained: Sequence[str], option: str, origin: Origin) -> None:
    """Refuse the models' own names in another order, which would exchange their predictions."""
    here, there = ([name.casefold() for name in names] for names in (given, trained))
    if here != there and sorted(here) == sorted(there):
        cause = f"positive class is {trained[1]}" if len(trained) == 2 else "groups have an order"
        raise UsageError(f"{origin.whose.capitalize()} {cause}. Give {option} {' '.join(trained)}.")


def _meanings(names: Sequence[str], stated: Mapping[str, str]) -> tuple[str, ...]:
    return tuple(stated.get(name, name) for name in names)


def _check_summary(column: str, trained: str, origin: Origin) -> None:
    """Refuse to score a model of a change against a baseline, and the like."""
    here, there = parse_summary(column), parse_summary(trained)
    if here and there:
        differs = here.function != there.function
    else:
        differs = bool(
            here and here.function == CHANGE and header_key(here.variable) == header_key(trained)
        )
    if differs:
        raise UsageError(
            f"{origin.predicts} {trained}, and {column} is another quantity. Give the --target "
            "that is the same."
        )


def _named_groups(
    table: ParticipantTable, column: str, asked: Sequence[str], target: ModelColumn, ledger: Ledger
) -> Variable:
    """Return the groups of ``--groups``, unless their meanings put them in another order."""
    names = target.categories or ()
    spelled = listed(target.then.spell(names), 50)
    if len(asked) != len(names):
        raise UsageError(
            f"There were {len(names)} groups {target.origin.when}: {spelled}. Give --groups their "
            "names here, in that order."
        )
    groups = read_groups(table, column, asked, need_all=False)
    match, now = target.match(table, column, groups.values)
    given = dict(zip(names, groups.levels or (), strict=True))
    unconfirmed = {a: b for a, b in given.items() if match.by_meaning.get(a) != b}
    if wrong := {a: b for a, b in unconfirmed.items() if b in match.by_meaning.values()}:
        raise UsageError(
            f"--groups says that {target.spell_pairs(wrong, now)}, against their meanings. "
            f"{target.origin.whose.capitalize()} groups are {spelled}: give those in that order, "
            f"or mend {table.sidecar_of(column)}."
        )
    # Codes that each study explains in its own words may well be in another order.
    are_explained_codes = now.meanings and target.then.meanings and all(map(is_code, names))
    if unconfirmed and not are_explained_codes:
        check_order(groups.levels or (), names, "--groups", target.origin)
    if any(a in target.then.meanings or b in now.meanings for a, b in unconfirmed.items()):
        ledger.note(
            f"--groups says that {target.spell_pairs(unconfirmed, now)}, which the sidecars' "
            "meanings do not confirm."
        )
    return groups
