"""The options that name ``change(x)``, ``baseline(x)`` or ``mean(x)`` of a session contrast."""

from dataclasses import replace

from bids_conn.errors import UsageError
from bids_conn.io.phenotypes.conditions import parse_condition
from bids_conn.io.phenotypes.participants import ParticipantTable, header_key
from bids_conn.io.phenotypes.session_summaries import (
    BASELINE,
    CHANGE,
    parse_summary,
    wide_pair,
    with_summaries,
)
from bids_conn.settings import StudySettings
from bids_conn.workflows.group.study.measures import MEAN_FD, MEAN_FD_CHANGE


def with_named_summaries(settings: StudySettings, table: ParticipantTable) -> ParticipantTable:
    """Return the table with a column for each summary that an option names."""
    confounds = with_motion_names(settings, table).confounds
    conditions = (parse_condition(each).column for each in settings.where)
    names = (settings.target, settings.site, settings.family, *confounds, *conditions)
    scores = [settings.target] if settings.target and settings.target_kind == "score" else []
    return with_summaries(table, filter(None, names), settings.session_contrast, scores)


def with_motion_names(settings: StudySettings, table: ParticipantTable) -> StudySettings:
    """Name the summaries of head motion as the participant level does, if the table lacks it."""
    labels = settings.session_contrast
    if not labels or table.has(MEAN_FD) or any(wide_pair(table, MEAN_FD, labels)[1]):
        return settings

    def rename(name: str) -> str:
        summary = parse_summary(name)
        if not summary or table.has(name) or header_key(summary.variable) != header_key(MEAN_FD):
            return name
        if summary.function == BASELINE:
            raise UsageError(
                f"{table.path} has no column {MEAN_FD}, which {summary} needs. Add it, or adjust "
                f"for both scans' motion with --confounds {MEAN_FD} 'change({MEAN_FD})'."
            )
        return MEAN_FD_CHANGE if summary.function == CHANGE else MEAN_FD

    return replace(settings, confounds=tuple(map(rename, settings.confounds)))
