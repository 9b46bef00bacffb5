"""What the rest of the group level asks of a question."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import pandas as pd

from bids_conn.errors import DataError
from bids_conn.inference.targets.base import Target
from bids_conn.workflows.group.study.ledger import Ledger


@dataclass(frozen=True, eq=False)
class Question(ABC):
    """A target by participant, before it is known who is analysed."""

    #: What it is called: a column of the table, ``session`` or ``task``.
    column: str
    #: The target's names, and what the table's sidecar says that they mean.
    names: tuple[str, ...]
    meanings: tuple[str, ...]
    #: By participant, with the target's rows for each: the truth as it was read.
    values: pd.Series

    @abstractmethod
    def target(self, roster: Sequence[str]) -> Target:
        """Return the target of these members."""

    @abstractmethod
    def narrowed(self, roster: list[str], ledger: Ledger) -> tuple[Self, list[str]]:
        """Return the question that these members can answer, and who counts in it; or refuse."""

    @abstractmethod
    def census(self, roster: Sequence[str]) -> str:
        """Say who these members are."""

    @property
    def kind(self) -> str:
        """The kind of its target."""
        return self.target([]).kind

    def members(self, roster: list[str], ledger: Ledger) -> list[str]:
        """Return those who have a value of the target, and record the others."""
        return ledger.keep(roster, self.values.dropna().index, f"No value for {self.column}.")

    def is_alike(self, first: str, second: str) -> bool:
        """Tell whether two members have the same truth."""
        return bool((self.values[[first]].to_numpy() == self.values[[second]].to_numpy()).all())

    def may_give_away(self, first: str, second: str) -> bool:
        """Tell whether a model that was trained on one could score well on a copy of their scan."""
        return self.is_alike(first, second)

    def describe(self, roster: Sequence[str]) -> dict[str, Any]:
        """Return its part of ``Design`` in ``settings.json``."""
        names = {"Groups": list(self.names), "Meanings": list(self.meanings)}
        return {"Target": self.column, "Kind": self.kind, **names}


def too_few(found: str, rule: str, ledger: Ledger) -> DataError:
    """Return the refusal of a study that is too small, with what took most of its people."""
    return DataError(
        f"Too few participants: {found}. {rule}; add participants, or mend the exclusions. "
        f"{ledger.commonest_reasons()}".strip()
    )
