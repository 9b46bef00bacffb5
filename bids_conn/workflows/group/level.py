"""Choose what the group level does."""

from dataclasses import replace

from bids_conn.errors import UsageError
from bids_conn.io.phenotypes.session_summaries import standard_spelling
from bids_conn.settings import GroupSettings, StudySettings
from bids_conn.workflows.group.applying import apply_models
from bids_conn.workflows.group.outputs.publishing import redraw
from bids_conn.workflows.group.study.questions.reading import check_question
from bids_conn.workflows.group.training import train
from bids_conn.workflows.locations import check_folders


def run_group_level(settings: GroupSettings) -> None:
    """Train and test models, apply saved ones, or redraw a report."""
    check_folders(settings)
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
