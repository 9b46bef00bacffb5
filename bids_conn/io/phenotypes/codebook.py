"""What a column's values mean, so that two studies' columns can be matched."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Self

from bids_conn.io.phenotypes import columns
from bids_conn.io.phenotypes.participants import ParticipantTable, header_key
from bids_conn.io.tables.cells import is_number


@dataclass(frozen=True)
class ColumnCoding:
    """What is known of one column. What its sidecar does not state is absent."""

    #: The column of the table that held it, or None for a measure of the participant level.
    source: str | None
    units: str | None = None
    #: By category.
    meanings: Mapping[str, str] = field(default_factory=dict)

    @classmethod
    def from_table(cls, table: ParticipantTable, column: str, categories: Iterable[str]) -> Self:
        """Read a column's units, and the meanings of these categories only."""
        meanings = {name: columns.meaning(table, column, name) for name in categories}
        return cls(column, table.units.get(header_key(column)), _stated(meanings))

    @classmethod
    def from_json(cls, entry: Mapping[str, Any]) -> Self:
        """Read what :meth:`to_json` wrote."""
        units = entry["Units"] and str(entry["Units"])
        return cls(entry["Source"] and str(entry["Source"]), units, _stated(entry["Meanings"]))

    def to_json(self) -> dict[str, Any]:
        """Return its entry in a saved model."""
        return {"Source": self.source, "Units": self.units, "Meanings": dict(self.meanings)}

    def spell(self, categories: Iterable[str]) -> list[str]:
        """Write each category with its meaning, as in ``1 (control)``."""
        return [f"{c} ({self.meanings[c]})" if c in self.meanings else c for c in categories]


def is_code(category: str) -> bool:
    """Tell a number or a letter, which says nothing without a sidecar, from a word."""
    return is_number(category) or len(category) == 1


def _stated(meanings: Mapping[str, Any]) -> dict[str, str]:
    return {
        name: str(text) for name, text in meanings.items() if str(text).strip() not in ("", name)
    }


@dataclass(frozen=True)
class Codebook:
    """The codings of a model's target and covariates. An old model may know none."""

    target: ColumnCoding | None = None
    #: By name; the site is one.
    covariates: Mapping[str, ColumnCoding] = field(default_factory=dict)

    @classmethod
    def from_json(cls, entry: Mapping[str, Any]) -> Self:
        """Read what :meth:`to_json` wrote."""
        covariates = {
            name: ColumnCoding.from_json(own) for name, own in entry["Covariates"].items()
        }
        return cls(entry["Target"] and ColumnCoding.from_json(entry["Target"]), covariates)

    def to_json(self) -> dict[str, Any]:
        """Return its entry in a saved model."""
        covariates = {name: coding.to_json() for name, coding in self.covariates.items()}
        return {"Target": self.target and self.target.to_json(), "Covariates": covariates}


@dataclass(frozen=True)
class CategoryMatch:
    """The categories of a training study, paired with those of a new one."""

    #: By trained category: the new one that has its meaning.
    by_meaning: dict[str, str]
    #: Likewise by name alone, where no two stated meanings speak against that.
    by_name: dict[str, str]
    #: Those left unmatched whose name has another meaning in the new study.
    contradicted: dict[str, str]

    @property
    def pairs(self) -> dict[str, str]:
        """By trained category: the new one that takes its place."""
        return self.by_meaning | self.by_name


def match_categories(
    column: str, trained: Iterable[str], then: ColumnCoding, found: Iterable[str], now: ColumnCoding
) -> CategoryMatch:
    """Pair categories one to one: by meaning, and else by name. Similar wording is no match."""
    trained, found = list(trained), list(found)
    fold = partial(columns.fold_spelling, f"{column} {now.source}")
    old = {name: fold(text) for name, text in then.meanings.items()}
    new = {name: fold(text) for name, text in now.meanings.items()}
    # Letter case may be all that tells two categories apart, as it does genotypes.
    has_case = any(len(set(map(fold, names))) < len(names) for names in (trained, found))
    spell = str if has_case else fold
    pairs: dict[str, str] = {}

    def pair(*rules: Callable[[str, str], bool]) -> dict[str, str]:
        """Apply each rule to those still free, keeping the pairs that have no rival."""
        before = set(pairs)
        for rule in rules:
            free = set(found) - set(pairs.values())
            fits = [(a, b) for a in trained if a not in pairs for b in free if rule(a, b)]
            for a, b in fits:
                if sum(a == c or b == d for c, d in fits) == 1:
                    pairs[a] = b
        return {a: b for a, b in pairs.items() if a not in before}

    def same_meaning(a: str, b: str) -> bool:
        return a in old and old[a] == new.get(b)

    by_meaning = pair(
        lambda a, b: same_meaning(a, b) and spell(a) == spell(b),
        same_meaning,
        lambda a, b: fold(a) == new.get(b) or old.get(a) == fold(b),
    )
    by_name = pair(lambda a, b: spell(a) == spell(b) and (a not in old or b not in new))
    namesakes = {spell(b): b for b in found}
    contradicted = {
        a: namesakes[spell(a)] for a in trained if a not in pairs and spell(a) in namesakes
    }
    return CategoryMatch(by_meaning, by_name, contradicted)
