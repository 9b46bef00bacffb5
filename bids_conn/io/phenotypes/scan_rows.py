"""The participants table with two rows a person: scan A, and then scan B.

Selecting people from any of its columns gives both rows of each, in that order.
"""

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace

import pandas as pd

from bids_conn.io.matching import SESSION, plain_name
from bids_conn.io.phenotypes.participants import ParticipantTable, header_key


def by_scan(table: ParticipantTable, labels: Sequence[str]) -> ParticipantTable:
    """Take a scan's values from its own row, or from columns such as ``fd_pre`` and ``fd_post``."""
    parts = table.sessions or (table, table)
    first, second = (wide_columns(label, table.cells.columns) for label in labels)
    wide = {stem: (first[stem], second[stem]) for stem in first if stem in second}
    gone = {header_key(name) for stem, pair in wide.items() for name in (stem, *pair)}
    scans = []
    for position, part in enumerate(parts):
        kept = part.cells.loc[:, [header_key(name) not in gone for name in part.cells.columns]]
        own = {stem: part.cells[part.column(pair[position])] for stem, pair in wide.items()}
        scans.append(pd.concat([kept, pd.DataFrame(own, kept.index)], axis=1))
    cells = pd.concat(scans).sort_index(kind="stable")
    for stem, pair in wide.items():
        if len({str(table.levels.get(header_key(name))) for name in pair}) == 1:
            table = table.described_like(stem, pair[0])
    return replace(
        table, cells=cells, unsettled=parts[0].unsettled | parts[1].unsettled, sessions=()
    )


def wide_columns(label: str, headers: Iterable[str]) -> dict[str, str]:
    """Return the headers that begin or end with a label, by what is left of them."""
    found = {}
    for header in headers:
        words = re.split(r"[\s_.]+|(?<!ses)(?<!task)-", header)
        for word, rest in [(words[0], words[1:]), (words[-1], words[:-1])]:
            if rest and plain_name(word, SESSION) == plain_name(label, SESSION):
                found["_".join(rest)] = header
    return found


def changes_within(values: pd.Series) -> bool:
    """Tell whether anyone's two rows differ."""
    return bool((values.groupby(level=0).nunique() > 1).any())


def cancels_within(values: pd.Series) -> bool:
    """Tell whether people have two rows, and nobody's differ."""
    return bool(values.index.has_duplicates) and not changes_within(values)


def one_each(values: pd.Series) -> pd.Series:
    """Return each person's first row."""
    return values[~values.index.duplicated()]


def having(values: pd.Series) -> set[str]:
    """Return those who have a value in all their rows."""
    return set(values.index) - set(values.index[values.isna()])
