"""Read the tables that a run's options ask for, with their summaries of two sessions."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from bids_conn.analysis.dataset import Dataset
from bids_conn.analysis.study.ledger import Ledger
from bids_conn.analysis.study.measures import MEAN_FD, MEAN_FD_CHANGE
from bids_conn.data.formula import columns_in
from bids_conn.errors import MissingInputError, UsageError
from bids_conn.io.bids.names import Entities
from bids_conn.io.phenotypes.joining import read_study_table
from bids_conn.io.phenotypes.known_columns import Role
from bids_conn.io.phenotypes.participant_ids import read_id_list, require_ids
from bids_conn.io.phenotypes.participants import ParticipantTable, Visit, header_key
from bids_conn.io.phenotypes.request import ROLE_OPTIONS, TableRequest, parse_condition
from bids_conn.io.phenotypes.session_summaries import (
    BASELINE,
    CHANGE,
    parse_summary,
    wide_pair,
    with_summaries,
)
from bids_conn.io.store.matrices import StoredMatrix
from bids_conn.settings import StudySettings

_ROLE_WORDS = {
    Role.SITE: "a site",
    Role.MOTION: "head motion",
    Role.SCAN_LENGTH: "scan length",
    Role.HEAD_SIZE: "head size",
}


def read_table(
    settings: StudySettings,
    dataset: Dataset,
    ledger: Ledger,
    *,
    needed: bool,
    further_columns: Sequence[str] = (),
    visits: Mapping[str, Visit] | None = None,
) -> ParticipantTable:
    """Return the joined table, for those who have outputs and for the matrices that they have."""
    if needed and not dataset.tables:
        raise MissingInputError(
            f"{dataset.bids_dir}/participants.tsv does not exist (fMRIPrep's folder has none; the "
            "raw dataset's does). Name the table of participants with --participants-file."
        )
    options = {role: getattr(settings, f[2:].replace("-", "_")) for role, f in ROLE_OPTIONS.items()}
    named = {role: name for role, name in options.items() if name}
    conditions = [*map(parse_condition, settings.where)]
    covariates = [name for role, name in named.items() if role not in (Role.ID, Role.SESSION)]
    expected = [settings.target or "", *settings.scores, *covariates, *settings.confounds]
    expected += further_columns
    expected += [each.column for each in conditions]
    expected += [name for text in settings.confounds for name in columns_in(text)]
    expected += [each.variable for each in map(parse_summary, expected) if each]
    request = TableRequest(
        dataset.participants,
        [*filter(None, expected)],
        named,
        _scans_by_participant(settings, dataset.matrices),
        settings.labels_of("session"),
        settings.pairing,
        conditions,
        visits or {},
    )
    table = read_study_table(dataset.tables, dataset.bids_dir, request, ledger.note)
    for role, column, fault in table.misfits if settings.adjusts_automatically else ():
        if header_key(str(column)) not in map(header_key, expected):
            ledger.note(
                f"{column} is not taken for {_ROLE_WORDS[role]}, since it {fault}. To "
                f"adjust for it, give {ROLE_OPTIONS.get(role, '--confounds')} {column}."
            )
    return table


def excluded_people(values: Sequence[str], known: Collection[str]) -> set[str]:
    """Return those whom ``--exclude`` names, by their labels or in files."""
    files = exclusion_files(values)
    people = require_ids("--exclude", [v for v in values if Path(v) not in files], known)
    for path in files:
        people += require_ids(path, read_id_list(path, known), known)
    return set(people)


def exclusion_files(values: Sequence[str]) -> list[Path]:
    """Return the values of ``--exclude`` that are files."""
    return [path for path in map(Path, values) if path.is_absolute()]


def _scans_by_participant(
    settings: StudySettings, stored: Sequence[StoredMatrix]
) -> dict[str, list[Entities]]:
    tasks = settings.labels_of("task")
    scans = defaultdict(list)
    for matrix in stored:
        task = matrix.entities.get("task")
        is_of_task = not task or not tasks or task.casefold() in map(str.casefold, tasks)
        if is_of_task and settings.asks_for(matrix.connectome):
            scans[matrix.participant].append(
                matrix.entities | {"datatype": matrix.path.parent.name}
            )
    return scans


def with_named_summaries(
    settings: StudySettings, table: ParticipantTable, of_model: Sequence[str] = ()
) -> ParticipantTable:
    """Return the table with a column for each summary that an option names."""
    confounds = with_motion_names(settings, table).confounds
    conditions = (parse_condition(each).column for each in settings.where)
    confounds += tuple(name for text in confounds for name in columns_in(text))
    targets = [settings.target] if settings.target else settings.scores
    names = (*targets, settings.site, settings.family, *confounds, *conditions, *of_model)
    scores = targets if settings.target_kind == "score" else []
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
