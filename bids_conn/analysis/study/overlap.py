"""Tell who in a new study took part in an earlier one, or is related to someone who did."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from bids_conn.analysis.dataset import Dataset
from bids_conn.analysis.study.adjustment import read_column
from bids_conn.analysis.study.ledger import Ledger
from bids_conn.analysis.study.relatives import find_families
from bids_conn.errors import listed
from bids_conn.io.files import checksum
from bids_conn.io.phenotypes.participants import ParticipantTable, one_each
from bids_conn.io.store.matrices import StoredMatrix
from bids_conn.io.store.results import read_result_table, read_settings


class OverlapWords(NamedTuple):
    """What messages call the earlier study, and what becomes of its members."""

    earlier: str
    consequence: str
    reason: str


@dataclass(frozen=True)
class NewSample:
    """A new study's participants, or their scans."""

    dataset: Dataset
    table: ParticipantTable
    roster: list[str]
    #: The column of families, if an option names one.
    family: pd.Series | None
    ledger: Ledger

    def independent_of(
        self, analysis: Path, matrices: Iterable[StoredMatrix], words: OverlapWords
    ) -> list[str]:
        """Return those who are new to a finished analysis, and record the others.

        A person is known by a matrix. An id counts only where the studies are seen to share theirs.
        """
        record = read_settings(analysis)
        owners = {
            sha256: Path(name).name.partition("_")[0]
            for name, sha256 in record["Inputs"].items()
            if Path(name).name.startswith("sub-")
        }
        copies = {
            self._owner(m.participant): owners[m.sha256] for m in matrices if m.sha256 in owners
        }
        earlier = self._earlier_families(analysis, record, words)
        ids = {*owners.values(), *earlier.index}
        namesakes = sorted({*map(self._owner, self.roster)} & ids - copies.keys())
        kept_an_id = any(here == there for here, there in copies.items())
        shares_ids = kept_an_id or self._is_same_study(analysis, record)
        members = {*copies, *ids} if shares_ids else {*copies}
        roster = self._without(self.roster, members, f"were in {words.earlier}", "Was in", words)
        if namesakes and not shares_ids:
            self.ledger.note(
                f"{len(namesakes)} participant(s) have the id of someone in {words.earlier}, but "
                f"are in another dataset and count as other people: {listed(namesakes, 20)}. If "
                "they are the same people, take them out of the table."
            )
        if (families := self._families(record, words)) is None:
            return roster
        families = one_each(families.rename(self._owner)).dropna().str.casefold()
        known = {
            *earlier.dropna().astype(str).str.casefold(),
            *families[families.index.isin(members)],
        }
        cause = (
            f"share their {families.name} with someone in {words.earlier} (if each study numbers "
            "its own families, make the names unique)"
        )
        relatives = {*families.index[families.isin(known)]}
        return self._without(roster, relatives, cause, "Is related to someone in", words)

    def _owner(self, name: str) -> str:
        return self.ledger.owners.get(name, name)

    def _earlier_families(
        self, analysis: Path, record: Mapping[str, Any], words: OverlapWords
    ) -> pd.Series:
        if (analysis / "sample.tsv").exists():
            return read_result_table(analysis, "sample", record).set_index("participant_id")[
                "family"
            ]
        self.ledger.note(
            f"{analysis} lacks sample.tsv, so overlap with the families of {words.earlier} was not "
            "checked."
        )
        return pd.Series(dtype=object)

    def _is_same_study(self, analysis: Path, record: Mapping[str, Any]) -> bool:
        """A path alone does not tell: in a container, every study has the same."""
        if (folder := self.dataset.folder) and analysis.resolve().is_relative_to(folder.resolve()):
            return True
        table = self.table.path
        return table.is_file() and record["Inputs"].get(str(table)) == checksum(table)

    def _families(self, record: Mapping[str, Any], words: OverlapWords) -> pd.Series | None:
        table, column = self.table, record["Design"]["Family"]
        if self.family is not None:
            return self.family
        if column and table.has(column):
            return read_column(table, column, as_categories=True)
        found = find_families(table, list(table.cells.index.unique()))
        if column and found is None:
            self.ledger.note(
                f"The families of {words.earlier} were known ({column}), and this table names "
                "none, so everyone counts as unrelated to it. If some are related, name the column "
                "with --family."
            )
        return found

    def _without(
        self, roster: Sequence[str], people: set[str], cause: str, reason: str, words: OverlapWords
    ) -> list[str]:
        if names := sorted(people.intersection(map(self._owner, roster))):
            self.ledger.note(
                f"{len(names)} participant(s) {cause}, so {words.consequence}: {listed(names, 20)}."
            )
        kept = [name for name in roster if self._owner(name) not in people]
        text = f"{reason} {words.earlier}{words.reason}."
        return self.ledger.keep(list(roster), kept, text, "" if words.reason else "first_study")
