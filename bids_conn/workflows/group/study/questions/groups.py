"""Two or more groups: which they are, in which order, and who is in each."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd

from bids_conn.errors import DataError, UsageError, listed, suggest
from bids_conn.inference.targets.classes import Classes
from bids_conn.inference.targets.kinds import groups_of
from bids_conn.io.phenotypes import columns
from bids_conn.io.phenotypes.participants import ParticipantTable
from bids_conn.io.tables.cells import is_number, parse_number
from bids_conn.phrases import joined
from bids_conn.runtime.limits import MAX_GROUPS
from bids_conn.workflows.group.study.ledger import Ledger
from bids_conn.workflows.group.study.questions.base import Question, too_few

#: With fewer, a fold would lack a class, and no test could reach 0.05 with any power.
FEWEST_PER_GROUP = 5
_CONTROL = re.compile(
    r"\b(controls?|ctrl|ctl|healthy|normal|typical(ly)?|neurotypical|placebo|sham|unaffected)\b"
    r"|^(hcs?|tdc?|tc|nc|cn|con|cont|ctr|no|none|false|negative)$"
)


@dataclass(frozen=True, eq=False)
class Groups(Question):
    """The groups that are compared. Of two, the negative class is first."""

    #: They were named, so none may be dropped.
    is_chosen: bool = True

    def target(self, roster: Sequence[str]) -> Classes:
        return groups_of(pd.Index(self.names).get_indexer(self.values[list(roster)]), self.names)

    def members(self, roster: list[str], ledger: Ledger) -> list[str]:
        """Return those who are in one of the groups, and record the others."""
        values = self.values[super().members(roster, ledger)]
        groups = "two groups" if len(self.names) == 2 else "groups"
        for value, others in values[~values.isin(self.names)].groupby(self.values):
            reason = f"{self.column} is {value}, which is not one of the {groups}."
            ledger.exclude("participant", others.index, reason)
        return list(values.index[values.isin(self.names)])

    def narrowed(self, roster: list[str], ledger: Ledger) -> tuple[Self, list[str]]:
        """Drop the groups that are too small to cross-validate, or refuse if they must stay."""
        counts = self._counts(roster)
        large = (counts >= FEWEST_PER_GROUP).to_numpy()
        if large.sum() < (len(large) if self.is_chosen else 2):
            sizes = joined((f"{n} with {self.column} {name}" for name, n in counts.items()), 8)
            raise too_few(sizes, f"Each group needs at least {FEWEST_PER_GROUP}", ledger)
        if large.sum() > MAX_GROUPS:
            raise UsageError(
                f"{self.column} has {large.sum()} groups, and the limit is {MAX_GROUPS}. Choose "
                "some with --groups."
            )
        if small := [name for name, n in counts[~large].items() if n]:
            # A report names no category of so few.
            reason = f"Its {self.column} is that of fewer than {FEWEST_PER_GROUP} people."
            roster = ledger.keep(roster, self.values.index[~self.values.isin(small)], reason)
        meanings = tuple(np.array(self.meanings, dtype=object)[large])
        return replace(self, names=tuple(counts.index[large]), meanings=meanings), roster

    def census(self, roster: Sequence[str]) -> str:
        sizes = joined(f"{n} {name}" for name, n in self._counts(roster).items())
        return f"{sizes} (the positive class)" if len(self.names) == 2 else sizes

    def _counts(self, roster: Sequence[str]) -> pd.Series:
        return self.values[list(roster)].value_counts().reindex(self.names, fill_value=0)


def read_groups(
    table: ParticipantTable, target: str, asked: Sequence[str], *, need_all: bool = True
) -> Groups:
    """Return the groups that ``--groups`` names, or else the column's values in order."""
    column = table.column(target)
    values = columns.categories(table, column, asked)
    found = sorted(values.dropna().unique(), key=_natural_order)
    if asked:
        by_key = {columns.category_key(table, column, each, asked): each for each in found}
        names = [by_key.get(columns.category_key(table, column, n, asked), n) for n in asked]
        unknown = [name for name in names if name not in found]
        if len(unknown) > (0 if need_all else len(names) - 1):
            raise UsageError(
                f"No one in {table.path} has {column} '{unknown[0]}'. Mend --groups. "
                + suggest(unknown[0], found)
            )
        if twice := [name for name in names if names.count(name) > 1]:
            raise UsageError(f"--groups names '{twice[0]}' twice. Name different groups.")
        if len(names) < 2:
            raise UsageError(f"--groups needs two or more groups. There are: {listed(found)}.")
    else:
        names = _default_order(table, column, found)
    meanings = tuple(columns.meaning(table, column, name) for name in names)
    return Groups(column, tuple(names), meanings, values, is_chosen=bool(asked))


def _default_order(table: ParticipantTable, column: str, found: list[str]) -> list[str]:
    if len(found) < 2:
        held = f"only one value, '{found[0]}'" if found else "no value"
        raise DataError(
            f"The column '{column}' of {table.path} holds {held}, so there is nothing to predict. "
            "Choose a --target that varies."
        )

    def is_control(name: str) -> bool:
        texts = (name, columns.meaning(table, column, name))
        return any(_CONTROL.search(text.casefold().replace("_", " ")) for text in texts)

    return sorted(found, key=lambda name: not is_control(name))


def _natural_order(name: str) -> tuple[float, str]:
    return parse_number(name) if is_number(name) else np.inf, name.casefold()
