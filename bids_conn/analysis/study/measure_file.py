"""``--measures-file``: the user's own numbers, read as a participants table is."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import pandas as pd

from bids_conn.analysis.dataset import Dataset
from bids_conn.analysis.study.ledger import Ledger
from bids_conn.analysis.study.participant_tables import read_table
from bids_conn.errors import DataError, listed
from bids_conn.io.phenotypes import columns
from bids_conn.io.phenotypes.known_columns import Role, is_named_for
from bids_conn.io.phenotypes.participants import ParticipantTable, Visit, wide_columns
from bids_conn.io.phenotypes.session_summaries import change_in, with_summaries
from bids_conn.settings import StudySettings

_KEYS = (Role.ID, Role.SESSION, Role.TASK)


def read_measure_file(
    path: Path, settings: StudySettings, dataset: Dataset, visits: Mapping[str, Visit]
) -> pd.DataFrame:
    """Return a column for each measure, with the rows that the participants table has."""
    scans = ("connectome", "session_label", "task_label", "session_contrast", "within")
    own = StudySettings(**{name: getattr(settings, name) for name in scans})
    alone = replace(dataset, tables=[path], bids_dir=None)
    table = read_table(own, alone, Ledger(is_quiet=True), needed=True, visits=visits)
    if table.nameless:
        raise DataError(f"{path} has rows without an id. Give each its participant, or delete it.")
    if settings.session_contrast:
        table = _as_changes(table, settings.session_contrast)
    names = _measures(table)
    if texts := [name for name in names if not columns.holds_numbers(table, name)]:
        raise DataError(
            f"{path}: {listed(texts)} must hold numbers, since every column but the id, session "
            "and task is tested. Take the others out."
        )
    if not names:
        raise DataError(f"{path} has no column of numbers. Add one for each measure.")
    values = pd.DataFrame({name: columns.numbers(table, name) for name in names})
    people = values.index.map(lambda name: visits[name].participant if name in visits else name)
    if people.has_duplicates and values.groupby(people).nunique().max(axis=None) < 2:
        raise DataError(
            f"{path} gives all of a person's scans the same values. Give it a row for each scan, "
            "with a column of sessions or tasks."
        )
    return values


def _measures(table: ParticipantTable) -> list[str]:
    """Return the columns that are neither keys nor the sources of another."""
    taken = {own.column for own in table.roles if own.role in _KEYS}
    taken |= {name for own, sources in table.sources.items() for name in sources if name != own}
    names = [name for name in table.cells.columns if name not in taken]
    return [name for name in names if not any(is_named_for(name, role) for role in _KEYS)]


def _as_changes(table: ParticipantTable, sessions: tuple[str, ...]) -> ParticipantTable:
    """A column with one value for both sessions is taken to be a change already."""
    first, second = (wide_columns(label, table.cells.columns) for label in sessions)
    changing = [name for name in _measures(table) if change_in(table, name) is not None]
    changing += [stem for stem in first if stem in second]
    table = with_summaries(table, [f"change({name})" for name in changing], sessions, ())
    return replace(table, cells=table.cells.drop(columns=changing, errors="ignore"))
