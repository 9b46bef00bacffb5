"""A score: a column of numbers to predict."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from bids_conn.errors import DataError
from bids_conn.inference.targets.score import MOST_AT_ONE_VALUE, Score
from bids_conn.io.phenotypes import columns
from bids_conn.io.phenotypes.participants import ParticipantTable, header_key
from bids_conn.workflows.group.study.ledger import Ledger
from bids_conn.workflows.group.study.questions.base import Question, too_few

#: As many as the two smallest groups.
_FEWEST = 10


@dataclass(frozen=True, eq=False)
class Scores(Question):
    """Everyone's score."""

    #: What the table's sidecar says that it is measured in.
    units: str | None = None

    def target(self, roster: Sequence[str]) -> Score:
        return Score(self.values[list(roster)].to_numpy(dtype=np.float64))

    def narrowed(self, roster: list[str], ledger: Ledger) -> tuple[Self, list[str]]:
        """Refuse a score that too few have, or that hardly varies."""
        if len(roster) < _FEWEST:
            raise too_few(
                f"{len(roster)} with {self.column}", f"A score needs at least {_FEWEST}", ledger
            )
        value, count = self.target(roster).commonest
        if count == len(roster):
            raise DataError(
                f"{self.column} is constant: it is {value:g} for all {count} participants, so "
                "there is nothing to predict. Choose a --target that varies among them."
            )
        if count > MOST_AT_ONE_VALUE * len(roster):
            raise DataError(
                f"{self.column} is mostly one value: {count} of {len(roster)} participants have "
                f"{value:g}, so no method for scores suits it. Add a column that says who has "
                "another value and make that the --target, or analyse only those others with "
                f"--where '{self.column}!={value:g}'."
            )
        return self, roster

    def census(self, roster: Sequence[str]) -> str:
        values = self.target(roster).values
        return f"a score of {len(values)} participants, from {values.min():g} to {values.max():g}"

    def may_give_away(self, first: str, second: str) -> bool:
        return True  # two scores need not be equal to be close

    def describe(self, roster: Sequence[str]) -> dict[str, Any]:
        extremes = [roster[row] for row in self.target(roster).extremes] if roster else []
        return super().describe(roster) | {"Units": self.units, "Extremes": extremes}


def read_score(table: ParticipantTable, target: str) -> Scores:
    """Return a column as a score."""
    column = table.column(target)
    values, ends = columns.numbers(table, column), tuple(Score.names)
    return Scores(column, ends, ends, values, table.units.get(header_key(column)))
