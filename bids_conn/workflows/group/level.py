"""Choose what the group level does."""

from dataclasses import replace

from bids_conn.analysis.analyse import train
from bids_conn.analysis.applying import apply_models
from bids_conn.analysis.study.question import check_question
from bids_conn.errors import UsageError
from bids_conn.io.matching import SESSION, match_names
from bids_conn.io.phenotypes.session_summaries import standard_spelling
from bids_conn.settings import GroupSettings, StudySettings
from bids_conn.workflows.group.publishing import redraw
from bids_conn.workflows.locations import check_folders


def run_group_level(settings: GroupSettings) -> None:
    """Train and test models, apply saved ones, or redraw a report."""
    check_folders(settings)
    settings = _with_sessions_as_stored(settings)
    check_question(settings.only(StudySettings))
    if settings.session_contrast or settings.apply_model:
        # However a summary is typed, its analysis has one folder.
        settings = replace(
            settings,
            target=settings.target and standard_spelling(settings.target),
            confounds=tuple(map(standard_spelling, settings.confounds)),
        )
    if settings.report_only:
        if not (settings.target or settings.within or settings.analysis_name):
            raise UsageError(
                "--report-only needs the analysis's --target, --within or --analysis-name."
            )
        redraw(settings)
    elif settings.apply_model:
        apply_models(settings, settings.apply_model)
    else:
        train(settings)


def _with_sessions_as_stored(settings: GroupSettings) -> GroupSettings:
    """Let ``1`` be the session ``01``. Letter case stays as typed, since it names the analysis."""

    def as_stored(labels: tuple[str, ...]) -> tuple[str, ...]:
        folders = settings.output_dir.glob("sub-*/ses-*") if labels else ()
        stored = [folder.name.removeprefix("ses-") for folder in folders]
        matches = match_names(labels, stored, SESSION, "The command").items()
        others = {label: own for label, own in matches if label.casefold() != own.casefold()}
        return tuple(others.get(label, label) for label in labels)

    within = settings.within
    return replace(
        settings,
        session_label=as_stored(settings.session_label),
        session_contrast=as_stored(settings.session_contrast),
        within=("session", *as_stored(within[1:])) if within[:1] == ("session",) else within,
    )
