"""``--within``: two sessions or two tasks of each person."""

from collections.abc import Sequence
from typing import Self

import numpy as np
import pandas as pd

from bids_conn.inference.targets.two_scans import FEWEST_PEOPLE, TwoScans
from bids_conn.io.phenotypes.participants import ParticipantTable
from bids_conn.settings import Pairing
from bids_conn.workflows.group.study.ledger import Ledger
from bids_conn.workflows.group.study.questions.base import Question, too_few


class Within(Question):
    """Which scan is which. The files say so, and the table need not."""

    def target(self, roster: Sequence[str]) -> TwoScans:
        return TwoScans(np.tile(np.arange(2, dtype=np.int8), len(roster)), self.names)

    def narrowed(self, roster: list[str], ledger: Ledger) -> tuple[Self, list[str]]:
        if len(roster) < FEWEST_PEOPLE:
            found = f"{len(roster)} with both {self.column}s"
            raise too_few(found, f"That takes at least {FEWEST_PEOPLE}", ledger)
        return self, roster

    def census(self, roster: Sequence[str]) -> str:
        return f"{self.names[1]} against {self.names[0]} within {len(roster)} participants"


def read_within(table: ParticipantTable, pairing: Pairing) -> Within:
    """Return the question, for a table that has two rows a person."""
    values = pd.Series(np.resize(pairing.labels, len(table.cells)), table.cells.index, dtype=object)
    return Within(pairing.entity, pairing.labels, pairing.labels, values)
