"""``--where``: conditions on the participants table. They are parsed, and never run as code."""

import operator
import re
from collections.abc import Callable
from typing import Any, NamedTuple

import pandas as pd

from bids_conn.errors import UsageError, suggest
from bids_conn.io.phenotypes import columns
from bids_conn.io.phenotypes.known_columns import Role, is_named_for
from bids_conn.io.phenotypes.participant_ids import match_ids
from bids_conn.io.phenotypes.participants import ParticipantTable
from bids_conn.io.tables.cells import is_missing, is_number, parse_number

#: Each sign's comparison, and its spelling in the name of a folder.
_SIGNS: dict[str, tuple[Callable[[Any, Any], Any], str]] = {
    "=": (operator.eq, "is"),
    "!=": (operator.ne, "not"),
    "<": (operator.lt, "under"),
    "<=": (operator.le, "atmost"),
    ">": (operator.gt, "over"),
    ">=": (operator.ge, "atleast"),
}
_CONDITION = re.compile(r"([^<>=!]+)(<=|>=|!=|==?|<|>)(?![<>=])(.+)", re.DOTALL)


class Condition(NamedTuple):
    """A column, a sign and a value."""

    column: str
    sign: str
    value: str

    def __str__(self) -> str:
        return " ".join(self)

    @property
    def slug(self) -> str:
        """Its part of a folder's name."""
        return f"{self.column}-{_SIGNS[self.sign][1]}-{self.value}"

    def met_by(self, table: ParticipantTable) -> pd.Series:
        """Return, for each row, 1 if it meets the condition, 0 if not, and NaN without a value."""
        compare, is_order = _SIGNS[self.sign][0], self.sign not in ("=", "!=")
        if is_order and not is_number(self.value):
            raise UsageError(f"--where '{self}': {self.sign} needs one number after it.")
        if is_named_for(self.column, Role.ID) and not table.has(self.column) and not is_order:
            ids = table.cells.index.to_series()
            name = self._known(match_ids("--where", [self.value], ids)[0], ids)
            return compare(ids, name).astype(float)
        column = table.column(self.column)
        if is_missing(self.value):
            return compare(table.cells[column].isna(), True).astype(float)
        if is_order or (is_number(self.value) and columns.holds_numbers(table, column)):
            values = columns.numbers(table, column)
            return compare(values, parse_number(self.value)).astype(float).mask(values.isna())
        columns.require_one_category(table, column)
        values = columns.categories(table, column)
        by_key = {columns.category_key(table, column, each): each for each in values.dropna()}
        wanted = by_key.get(columns.category_key(table, column, self.value), self.value)
        return compare(values, self._known(wanted, values)).astype(float).mask(values.isna())

    def _known(self, value: str, values: pd.Series) -> str:
        """After !=, a misspelt value would keep everyone without a word."""
        if value not in set(values):
            known = suggest(value, sorted(values.dropna().unique()))
            raise UsageError(f"--where '{self}': no one has that {self.column}. {known}")
        return value


def parse_condition(text: str) -> Condition:
    """Read ``sex=F`` or ``age < 18``."""
    found = _CONDITION.fullmatch(text.strip())
    if not found:
        raise UsageError(
            f"--where: '{text}' is not a column, one of {' '.join(_SIGNS)} and a value. Put each "
            "condition in quotes, as in 'age<18', or the shell takes < and > for its own."
        )
    value = re.sub(r"^(['\"])(.*)\1$", r"\2", found[3].strip())
    return Condition(found[1].strip(), found[2].replace("==", "="), value)
