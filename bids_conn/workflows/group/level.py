"""Choose what the group level does."""

from bids_conn.errors import UsageError
from bids_conn.settings import GroupSettings
from bids_conn.workflows.group.applying import apply_models
from bids_conn.workflows.group.outputs.provenance import analysis_folder
from bids_conn.workflows.group.outputs.publishing import redraw
from bids_conn.workflows.group.training import train
from bids_conn.workflows.locations import check_folders


def run_group_level(settings: GroupSettings) -> None:
    """Train and test models, apply saved ones, or redraw a report."""
    check_folders(settings)
    if len(set(settings.session_contrast)) == 1:
        raise UsageError("--session-contrast names one session twice. Name two different ones.")
    if settings.report_only:
        if not (settings.target or settings.analysis_name):
            raise UsageError("--report-only needs the analysis's --target or --analysis-name.")
        redraw(analysis_folder(settings, settings.target or ""))
    elif settings.apply_model:
        apply_models(settings, settings.apply_model)
    else:
        train(settings)
