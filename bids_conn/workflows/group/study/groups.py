"""The two groups: which they are, which is the positive class, and who is in each."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from bids_conn.errors import DataError, UsageError, listed, suggest
from bids_conn.inference.targets.two_groups import TwoGroups
from bids_conn.io.phenotypes import columns
from bids_conn.io.phenotypes.participants import ParticipantTable
from bids_conn.io.tables.cells import is_number, parse_number
from bids_conn.workflows.group.study.ledger import Ledger

#: With fewer, a fold would lack a class, and no test could reach 0.05 with any power.
FEWEST_PER_GROUP = 5
_CONTROL = re.compile(
    r"\b(controls?|ctrl|ctl|healthy|normal|typical(ly)?|neurotypical|placebo|sham|unaffected)\b"
    r"|^(hcs?|tdc?|tc|nc|cn|con|cont|ctr|no|none|false|negative)$"
)


@dataclass(frozen=True)
class Groups:
    """The target column's two values, the negative class first."""

    column: str
    names: tuple[str, ...]
    #: What the table's sidecar says that they mean; otherwise the names again.
    meanings: tuple[str, ...]
    #: By participant: 0, 1, or NaN for anyone else.
    codes: pd.Series
    #: By participant: the column as it was read.
    values: pd.Series

    def target(self, roster: Sequence[str]) -> TwoGroups:
        """Return the target of these members."""
        return TwoGroups(self.codes[list(roster)].to_numpy(dtype=np.int8), self.names)

    def members(self, roster: list[str], ledger: Ledger) -> list[str]:
        """Return those who are in either group, and record the others."""
        roster = ledger.keep(roster, self.values.dropna().index, f"No value for {self.column}.")
        for value, others in self.values[roster][self.codes[roster].isna()].groupby(self.values):
            reason = f"{self.column} is {value}, which is not one of the two groups."
            ledger.exclude("participant", others.index, reason)
        return list(self.codes[roster].dropna().index)

    def check_sizes(self, roster: Sequence[str], ledger: Ledger) -> None:
        """Refuse groups that are too small to cross-validate."""
        counts = np.bincount(self.target(roster).values, minlength=2)
        if counts.min() < FEWEST_PER_GROUP:
            raise DataError(
                f"Too few participants: {counts[0]} with {self.column} {self.names[0]} and "
                f"{counts[1]} with {self.names[1]}. Each group needs at least {FEWEST_PER_GROUP}; "
                f"add participants, or mend the exclusions. {ledger.commonest_reasons()}".strip()
            )


def read_groups(
    table: ParticipantTable, target: str, asked: Sequence[str], *, need_both: bool = True
) -> Groups:
    """Return the groups that ``--groups`` names, or else the column's two values in order."""
    column = table.column(target)
    values = columns.categories(table, column, asked)
    found = sorted(values.dropna().unique(), key=_natural_order)
    if asked:
        by_key = {columns.category_key(table, column, each, asked): each for each in found}
        names = [by_key.get(columns.category_key(table, column, n, asked), n) for n in asked]
        unknown = [name for name in names if name not in found]
        if len(unknown) > (0 if need_both else 1):
            raise UsageError(
                f"No one in {table.path} has {column} '{unknown[0]}'. Mend --groups. "
                + suggest(unknown[0], found)
            )
        if names[0] == names[1]:
            raise UsageError(f"--groups names '{names[0]}' twice. Name two different groups.")
    else:
        names = _default_order(table, column, found)
    meanings = tuple(columns.meaning(table, column, name) for name in names)
    codes = values.map({name: code for code, name in enumerate(names)}).astype(float)
    return Groups(column, tuple(names), meanings, codes, values)


def _default_order(table: ParticipantTable, column: str, found: list[str]) -> list[str]:
    if len(found) < 2:
        held = f"only one group, '{found[0]}'" if found else "no value"
        raise DataError(
            f"The column '{column}' of {table.path} holds {held}. "
            "Choose a --target that has two groups."
        )
    if len(found) > 2:
        measure = columns.holds_numbers(table, column) and len(found) > 10
        remedy = "It looks like a measure: add a column that names two groups, or choose"
        raise UsageError(
            f"The column '{column}' of {table.path} has {len(found)} values ({listed(found)}). "
            f"{remedy if measure else 'Choose'} two with --groups A B."
        )

    def is_control(name: str) -> bool:
        texts = (name, columns.meaning(table, column, name))
        return any(_CONTROL.search(text.casefold().replace("_", " ")) for text in texts)

    return sorted(found, key=lambda name: not is_control(name))


def _natural_order(name: str) -> tuple[float, str]:
    return parse_number(name) if is_number(name) else np.inf, name.casefold()
