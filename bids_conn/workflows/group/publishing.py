"""Put a finished analysis in its place, and say what it found."""

import logging
from pathlib import Path

from bids_conn.analysis.feature_tables import edge_tables
from bids_conn.analysis.prediction_tables import comparisons, prediction_tables
from bids_conn.analysis.provenance import (
    analysis_folder,
    describe_result,
    options_changed,
)
from bids_conn.analysis.results import GroupResult
from bids_conn.analysis.sample_tables import sample_tables
from bids_conn.io.store.model_files import write_model
from bids_conn.io.store.results import overall_table, publish, read_analysis, staged, write_analysis
from bids_conn.phrases import joined
from bids_conn.reports.group.page import write_report
from bids_conn.reports.group.verdict import Verdict
from bids_conn.reports.index import write_index
from bids_conn.settings import GroupSettings

logger = logging.getLogger(__name__)


def write_result(run: GroupResult, folder: Path) -> None:
    """Write the models, the tables and the report out of sight, and then move them to a folder."""
    with staged(folder) as staging:
        models = [write_model(staging, model).name for model in run.models]
        record = {"Name": folder.name, **describe_result(run), "Models": models}
        tables = prediction_tables(run) | edge_tables(run) | sample_tables(run)
        tables["overall"] = overall_table(next(iter(run.results.values())).overall)
        write_analysis(staging, record, {**tables, "comparisons": comparisons(run), **run.tables})
        verdict = write_report(read_analysis(staging), staging)
        if aside := publish(staging, folder):
            logger.info("An earlier analysis with other settings or inputs is now in %s", aside)
    _announce(verdict, folder)


def redraw(settings: GroupSettings) -> None:
    """Draw a finished analysis's report and figures again, from its tables."""
    folder = analysis_folder(settings)
    saved = read_analysis(folder)
    _announce(write_report(saved, folder), folder)
    if changed := options_changed(settings, saved.settings["Settings"]):
        logger.warning(
            "The report shows the analysis as it was run, without the new %s. Leave out "
            "--report-only to run it anew.",
            joined(changed),
        )


def _announce(verdict: Verdict, folder: Path) -> None:
    write_index(folder.parents[1])
    logger.info("\n%s\n\nReport: %s", verdict.text(), folder / "report.html")
