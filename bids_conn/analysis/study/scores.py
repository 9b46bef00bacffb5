"""Several scores in one run: the columns that ``--target`` names, and all of them as a variable."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import pandas as pd

from bids_conn.analysis.dataset import Dataset
from bids_conn.analysis.study.ledger import Ledger
from bids_conn.analysis.study.participant_tables import read_table
from bids_conn.analysis.study.variable import Variable, read_variable
from bids_conn.data.formula import columns_in
from bids_conn.errors import UsageError, listed, suggest
from bids_conn.io.phenotypes.participants import ParticipantTable, header_key, wide_columns
from bids_conn.io.phenotypes.session_summaries import parse_summary
from bids_conn.phrases import counted, joined
from bids_conn.runtime.limits import MAX_TARGETS
from bids_conn.settings import AnalysisSettings, StudySettings


@dataclass(frozen=True, eq=False, kw_only=True)
class Scores(Variable):
    """As a variable it is their mean in standard units, by which the sample is described."""

    scores: tuple[Variable, ...]

    @classmethod
    def create(cls, scores: Sequence[Variable]) -> Self:
        """Take each score as it was read."""
        names = tuple(own.column for own in scores)
        mean = standard_mean(pd.DataFrame({own.column: own.values for own in scores}))
        own = tuple(replace(score, battery=names) for score in scores)
        return cls("the mean of the scores", mean, battery=names, scores=own)

    @property
    def title(self) -> str:
        return joined(self.battery, 6)

    def with_values(self, roster: list[str], ledger: Ledger) -> list[str]:
        reason = "No value for any of the scores."
        return ledger.keep(roster, self.values.dropna().index, reason, "missing_target")

    def narrowed(self, roster: list[str], ledger: Ledger) -> tuple[Self, list[str]]:
        for score in self.scores:
            score.narrowed(score.with_values(roster, Ledger()), ledger)
        return self, roster

    def census(self, roster: Sequence[str]) -> str:
        return f"{len(self.scores)} scores of {counted(len(roster), 'participant')}"


def standard_mean(scores: pd.DataFrame) -> pd.Series:
    """Return each row's mean over the standardised columns that it has."""
    return ((scores - scores.mean()) / scores.std().where(scores.std() > 0, 1)).mean(axis=1)


def read_scores(settings: StudySettings, table: ParticipantTable) -> Scores:
    """Return the several targets, or refuse one that is no score."""
    if settings.groups or settings.target_kind == "groups":
        raise UsageError("Several targets must be scores. Leave out --groups and --target-kind.")
    read = (read_variable(replace(settings, target=name), table) for name in settings.scores)
    scores = list({own.column: own for own in read}.values())
    if of_groups := [own.column for own in scores if own.levels is not None]:
        raise UsageError(
            f"Several targets must be scores, and {listed(of_groups)} in {table.path} holds "
            "groups. Leave that out of --target or, to test it beside others, write --model "
            "'a + b' --test a b. For numbers that are amounts, give --target-kind score."
        )
    return Scores.create(scores)


def with_matched_targets(settings: AnalysisSettings, dataset: Dataset) -> AnalysisSettings:
    """Return the settings with the one target, or the several scores, that were asked for."""
    if not settings.targets:
        return settings
    names = list(settings.targets)
    if any(re.search("[*?,]", name) for name in names):
        own = replace(settings.only(StudySettings), scores=settings.targets)
        table = read_table(own, dataset, Ledger(is_quiet=True), needed=True)
        names = [name for text in names for name in _columns_like(text, table, settings)]
    names = list({header_key(name): name for name in names}.values())
    if len(names) > MAX_TARGETS:
        raise UsageError(
            f"--target names {len(names):,} columns, and the limit is {MAX_TARGETS}. Choose fewer."
        )
    if names[1:]:
        return replace(settings, target=None, scores=tuple(names))
    return replace(settings, target=names[0])


def _columns_like(text: str, table: ParticipantTable, settings: StudySettings) -> list[str]:
    """Return the column of this name, or else those of a pattern or of a list with commas."""
    headers = list({header_key(n): n for n in (*table.unread, *table.cells.columns)}.values())
    summary = parse_summary(text) if settings.session_contrast and not table.has(text) else None
    if summary:
        wide = [wide_columns(label, headers) for label in settings.session_contrast]
        of_sessions = {header for own in wide for header in own.values()}
        headers = [*(name for name in headers if name not in of_sessions), *wide[0]]
    name = summary.variable if summary else text
    if header_key(name) in map(header_key, headers) or not re.search("[*?,]", name):
        return [text]
    if "," in text:
        parts = filter(None, map(str.strip, text.split(",")))
        return [column for part in parts for column in _columns_like(part, table, settings)]
    pattern = re.escape(name).replace(r"\*", ".*").replace(r"\?", ".")
    others = [*settings.confounds, settings.site, settings.family, settings.motion]
    others += [column for term in settings.confounds for column in columns_in(term)]
    taken = {header_key(own) for own in others if own}
    found = [own for own in headers if re.fullmatch(pattern, own, re.IGNORECASE)]
    if not (found := [own for own in found if header_key(own) not in taken]):
        raise UsageError(
            f"--target: no column of {table.path} that is not a covariate is like '{name}'. "
            + suggest(name, headers)
        )
    return [str(summary._replace(variable=own)) if summary else own for own in found]
