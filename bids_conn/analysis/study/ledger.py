"""Who and what was left out, and what else the reader must be told."""

import logging
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

import pandas as pd

from bids_conn.errors import DataError, listed

logger = logging.getLogger(__name__)


@dataclass
class Ledger:
    """The rows of ``excluded.tsv``, and the notes of the report."""

    rows: list[tuple[str, str, str]] = field(default_factory=list)
    #: Each excluded participant's first cause, as ``settings.json`` counts it for the methods text.
    causes: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    #: The positions of the notes on duplicate scans, which the report shows beside the quality.
    duplicate_notes: list[int] = field(default_factory=list)
    #: Its study is only a check of another, so its notes would mislead.
    is_quiet: bool = False
    #: Where a roster holds scans: whose each is.
    owners: Mapping[str, str] = field(default_factory=dict)

    @property
    def unit(self) -> str:
        """What a roster holds."""
        return "scan" if self.owners else "participant"

    def exclude(self, kind: str, names: Iterable[str], reason: str, cause: str = "") -> None:
        """Record participants, runs or nodes that are left out for one reason."""
        for name in names:
            self.rows.append(
                ("scan" if kind == "participant" and name in self.owners else kind, name, reason)
            )
            if cause:
                self.causes.setdefault(name, cause)

    def keep(self, roster: list[str], kept: Iterable[str], reason: str, cause: str) -> list[str]:
        """Return those of the roster who are kept, and record the others."""
        staying = set(kept)
        self.exclude("participant", (name for name in roster if name not in staying), reason, cause)
        return [name for name in roster if name in staying]

    def close(self, roster: list[str]) -> None:
        """List someone who has no scan left as a participant, under the reasons of their scans."""
        analysed = {self.owners.get(name) for name in roster}
        for position, (kind, name, reason) in enumerate(self.rows):
            if kind == "scan" and (owner := self.owners[name]) not in analysed:
                self.rows[position] = "participant", owner, reason
                self.causes.setdefault(owner, self.causes.get(name, "no_connectome"))
        self.causes = {name: own for name, own in self.causes.items() if name not in self.owners}

    def note(self, text: str, *, of_duplicates: bool = False) -> None:
        """Say something now, and again beside the verdict."""
        if text not in self.notes and not self.is_quiet:
            self.duplicate_notes += [len(self.notes)] if of_duplicates else []
            self.notes.append(text)
            logger.warning("%s", text)

    def table(self) -> pd.DataFrame:
        """Return ``kind id reason``, sorted."""
        return pd.DataFrame(sorted(set(self.rows)), columns=["kind", "id", "reason"])

    def commonest_reasons(self) -> str:
        """Return why participants were excluded, with counts."""
        reasons = Counter(
            reason for kind, _, reason in self.rows if kind in ("participant", "scan")
        )
        return " ".join(f"{count} excluded: {reason}" for reason, count in reasons.most_common(4))

    def require_someone(self, roster: list[str]) -> None:
        """Refuse to go on with no one, saying where everyone went."""
        if not roster:
            raise DataError(
                f"No participant is left. {self.commonest_reasons()} "
                "Choose connectomes, sessions and limits that they can meet."
            )

    def counts(self) -> str:
        """Return how many participants, runs and nodes were left out."""
        kinds = Counter(kind for kind, _ in {row[:2] for row in self.rows})
        return ", ".join(f"{n} {kind}(s)" for kind, n in sorted(kinds.items())) or "no one"

    def list_exclusions(self) -> None:
        """Print the exclusions, by reason."""
        for (kind, reason), rows in self.table().groupby(["kind", "reason"]):
            logger.info("Excluded %s %s: %s", kind, listed(rows["id"], 20), reason)
