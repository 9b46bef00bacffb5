"""A participants table may list someone more than once, as with a row for each session."""

import re
from collections.abc import Callable, Collection, Mapping
from pathlib import Path

import pandas as pd

from bids_conn.errors import DataError, listed
from bids_conn.io.bids.names import to_label
from bids_conn.io.phenotypes.headers import names_session


def one_row_each(
    path: Path,
    cells: pd.DataFrame,
    wanted: Mapping[str, Collection[str]],
    names_scan: Callable[[str], bool] = names_session,
) -> tuple[pd.DataFrame, dict[str, str]]:
    """Return one row a person, and a message for each column whose value that leaves open.

    What never changes within anyone, such as sex, is taken from any row that has it. The rest is
    taken from the rows of each person's ``wanted`` sessions, or of whatever ``names_scan`` finds.
    """
    if not cells.index.has_duplicates:
        return cells.sort_index(), {}
    names = list(cells.columns)
    cells = cells.set_axis(range(len(names)), axis=1)  # two columns may share a name
    session_columns = [column for column, name in enumerate(names) if names_scan(name)]
    if not session_columns:
        for column, conflict in _conflicts(cells.fillna("n/a")).items():
            raise DataError(
                f"{path} lists {conflict} of '{names[column]}'. Keep one row a person, or add a "
                "column session_id."
            )
    changing = list(_conflicts(cells))
    is_wanted = [
        _is_wanted(labels, wanted.get(person, ()))
        for person, *labels in cells[session_columns].itertuples()
    ]
    chosen = cells.loc[is_wanted, changing]
    merged = cells.groupby(level=0).first()
    merged[changing] = chosen.groupby(level=0).first().reindex(merged.index)
    unsettled = {
        names[column]: f"{path} lists {conflict} of '{names[column]}'. Choose one session with "
        "--session-label, or keep one row a person."
        for column, conflict in _conflicts(chosen).items()
    }
    if changing and not any(is_wanted):
        labels = sorted({label for each in wanted.values() for label in each})
        message = (
            f"{path} has no row for the session {listed(labels)}: its sessions are "
            f"{listed(cells[session_columns[0]].dropna().unique())}. Name them as the files do."
        )
        unsettled = {names[column]: message for column in changing}
    return merged.set_axis(names, axis=1), unsettled


def _conflicts(cells: pd.DataFrame) -> dict[int, str]:
    """Describe, for each column in which someone's rows differ, the first such person."""
    found = {}
    for column, values in cells.items():
        known = values.dropna().astype(str)
        counts = known.str.casefold().groupby(level=0).nunique()
        if (counts > 1).any():
            own = known[counts.idxmax()]
            found[column] = f"{counts.idxmax()} {len(own)} times, with different values"
    return found


def _is_wanted(labels: list[object], wanted: Collection[str]) -> bool:
    own = {plain_label(label) for label in labels if isinstance(label, str)}
    return not wanted or any(plain_label(label) in own for label in wanted)


def plain_label(label: str) -> str:
    """Let ``ses-01``, ``01`` and the ``1`` that a spreadsheet makes of it be one session."""
    bare = re.sub(r"^(ses|task)-|(?<=\d)\.0$", "", label.casefold())
    return re.sub(r"^0+(?=\d)", "", to_label(bare))
