"""Tell from the options and the table which kind of question is asked."""

import pandas as pd

from bids_conn.errors import UsageError, listed
from bids_conn.inference.targets.kinds import FEWEST_SCORE_VALUES
from bids_conn.io.phenotypes import columns
from bids_conn.io.phenotypes.participants import ParticipantTable
from bids_conn.io.phenotypes.session_summaries import require_one_value
from bids_conn.io.tables.cells import is_number
from bids_conn.settings import StudySettings
from bids_conn.workflows.group.study.questions.base import Question
from bids_conn.workflows.group.study.questions.groups import FEWEST_PER_GROUP, read_groups
from bids_conn.workflows.group.study.questions.score import read_score
from bids_conn.workflows.group.study.questions.two_scans import read_within


def check_question(settings: StudySettings) -> None:
    """Refuse options that ask two questions at once."""
    entity, labels, is_within = settings.pairing
    option = "--within" if is_within else "--session-contrast"
    if len({label.casefold() for label in labels}) == 1:
        raise UsageError(f"{option} names one {entity} twice. Name two different ones.")
    others = ("target", "target_kind", "groups", "session_contrast", f"{entity}_label")
    if is_within and (given := [name for name in others if getattr(settings, name)]):
        raise UsageError(
            f"--within compares two {entity}s of each person, so it takes no "
            f"--{given[0].replace('_', '-')}. To ask whether the change goes with a column, give "
            "--target with --session-contrast; to analyse one group, give --where."
        )
    if settings.groups and settings.target_kind == "score":
        raise UsageError("A score has no --groups. Leave out that, or --target-kind score.")


def read_question(settings: StudySettings, table: ParticipantTable) -> Question:
    """Return what ``--within``, or ``--target`` and its column, ask."""
    if settings.within:
        return read_within(table, settings.pairing)
    if not settings.target:
        raise UsageError(
            "Name the column to predict with --target, or two scans of each person with --within. "
            f"{table.path} has: {listed([*table.cells.columns, *table.unread], 30)}."
        )
    require_one_value(table, settings.target, settings.target_kind == "score")
    kind = settings.target_kind or ("groups" if settings.groups else _kind(table, settings.target))
    if kind == "score":
        return read_score(table, settings.target)
    return read_groups(table, settings.target, settings.groups)


def _kind(table: ParticipantTable, target: str) -> str:
    column = table.column(target)
    parts = table.sessions or (table,)
    values = pd.concat([columns.categories(part, column) for part in parts]).dropna()
    found = sorted(values.unique())
    if columns.holds_numbers(parts[0], column):
        is_open = 2 < len(found) < FEWEST_SCORE_VALUES
        kind = "score" if len(found) > 2 else "groups"
    else:  # a rating may have a label for each of its steps, and as groups would lose people
        is_long = len(found) >= FEWEST_SCORE_VALUES and all(map(is_number, found))
        is_open, kind = is_long and values.value_counts().min() < FEWEST_PER_GROUP, "groups"
    if is_open:
        raise UsageError(
            f"The column '{column}' of {table.path_of(column)} has {len(found)} values "
            f"({listed(found, 9)}), which could be groups or a score. Give --target-kind groups or "
            "--target-kind score, or choose among them with --groups."
        )
    return kind
