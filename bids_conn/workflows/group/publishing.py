"""Show an analysis's results, and put them in their folder."""

import logging
import os
import re
from collections.abc import Mapping
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

from bids_conn.analysis import results
from bids_conn.analysis.provenance import as_saved
from bids_conn.analysis.replication.record import FINDINGS, describe_findings, has_own_findings
from bids_conn.data.formula import parse_formula, term_name
from bids_conn.errors import DataError, MissingInputError, UsageError
from bids_conn.io.phenotypes.request import parse_condition
from bids_conn.io.store.model_files import write_model
from bids_conn.io.store.results import (
    MODELS,
    REPLICATION,
    publish,
    read_analysis,
    read_settings,
    staged,
    write_analysis,
    write_versioned,
)
from bids_conn.phrases import joined
from bids_conn.reports.group.page import notebook_html, report_of, write_report
from bids_conn.reports.group.verdict import Verdict
from bids_conn.reports.index import write_index
from bids_conn.settings import GroupSettings, MethodSettings, StudySettings

logger = logging.getLogger(__name__)

#: Ample for the figures of the finest atlas.
_MEGABYTES_TO_DRAW = 2000


class Results(results.Results):
    """What an analysis found. A notebook shows its verdict and main figure.

    Attributes
    ----------
    edges, networks, performance, predictions, overall, robustness : DataFrame
        The tables that the command line writes. Each of the others is an attribute too.
    tables : dict of DataFrame
        All of them, by name.
    settings : dict
        What ``settings.json`` holds.
    models : list of Model
    folder : None
    """

    @cached_property
    def verdict(self) -> Verdict:
        """The report's conclusion, which prints as text."""
        return report_of(self).verdict

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write the tables, models and report. Another analysis that is there is moved aside.

        Parameters
        ----------
        folder : str or path
            New, empty, or that of an earlier analysis.
        """
        folder = Path(folder).resolve()
        if folder.is_file() or any(folder.glob("*")):
            try:
                read_settings(folder)
            except (MissingInputError, DataError):
                message = f"{folder} holds other things than an analysis. Name a new folder."
                raise UsageError(message) from None
        write_results(self, folder)

    def __repr__(self) -> str:
        return self.verdict.text()

    def _repr_html_(self) -> str:
        return notebook_html(report_of(self))


def write_results(found: results.Results, folder: Path, processes: int = 1) -> Verdict:
    """Write the models, the tables and the report out of sight, and then move them to a folder."""
    with staged(folder) as staging:
        paths = [write_model(staging, model) for model in found.models]
        models = [path.relative_to(staging / MODELS).as_posix() for path in paths]
        record = {"Name": folder.name, **found.settings, "Models": models}
        write_analysis(staging, record, found.tables)
        saved = read_analysis(staging)  # just as --report-only would
        if has_own_findings(record):
            write_versioned(staging / FINDINGS, describe_findings(saved))
        verdict = write_report(saved, staging, processes)
        if aside := publish(staging, folder):
            logger.info("An earlier analysis with other settings or inputs is now in %s", aside)
    return verdict


def drawing_processes(settings: GroupSettings) -> int:
    """Return how many processes may draw a report's figures."""
    return max(min(settings.nprocs, settings.mem // _MEGABYTES_TO_DRAW), 1)


def analysis_folder(settings: GroupSettings, unnamed: str = "") -> Path:
    """Return the folder ``--analysis-name``, or that named after the target and the choices."""
    choices = {
        "atlas": [each.rpartition("/")[2].partition(".nii")[0] for each in settings.atlas],
        "task": settings.task_label,
        "ses": settings.session_label,
        "space": [settings.space],
        "denoise": [settings.denoise],
        "contrast": settings.session_contrast,
        "within": settings.within[1:],
        "test": [term.replace(":", "-x-").replace(" ", "") for term in settings.test],
        "where": [parse_condition(each).slug for each in settings.where],
    }
    target = settings.target or "+".join(settings.targets).replace("*", "all")
    target = target or _spelled(settings.model) or next(iter(settings.within), unnamed)
    made = [f"{key}-{'+'.join(map(str, values))}" for key, values in choices.items() if any(values)]
    name = settings.analysis_name or re.sub(r"[^\w+-]", "_", "_".join([target, *made]))[:200]
    return settings.output_dir / "group" / name


def _spelled(formula: str | None) -> str:
    """Spell ``group*age + sex`` as ``group-x-age+sex``, leaving out the terms within others."""
    terms = parse_formula(formula).terms if formula is not None else ()
    outermost = (term for term in terms if not any(set(term) < set(other) for other in terms))
    return "+".join(map(term_name, outermost)).replace(":", "-x-").replace(")", "")


def follow_up_folder(settings: GroupSettings, name: str) -> Path:
    """Return that of a replication or of applied models. It takes no other analysis's place."""
    key, word = (REPLICATION, "replication") if settings.replicate else ("AppliedModel", "applied")
    folder = analysis_folder(settings, f"{name}_{word}")
    with suppress(MissingInputError, DataError):
        if key in read_settings(folder):
            return folder
    return folder.with_name(f"{folder.name}_{word}") if folder.exists() else folder


def redraw(settings: GroupSettings) -> None:
    """Draw a finished analysis's report and figures again, from its tables."""
    folder = follow_up_folder(settings, "") if settings.replicate else analysis_folder(settings)
    saved = read_analysis(folder)
    announce(write_report(saved, folder, drawing_processes(settings)), folder)
    if changed := _options_changed(settings, saved.settings["Settings"]):
        logger.warning(
            "The report shows the analysis as it was run, without the new %s. Leave out "
            "--report-only to run it anew.",
            joined(changed),
        )


def announce(verdict: Verdict, folder: Path) -> None:
    """List the analysis in the output folder's index, and print its verdict."""
    write_index(folder.parents[1])
    logger.info("\n%s\n\nReport: %s", verdict.text(), folder / "report.html")


def _options_changed(settings: GroupSettings, saved: Mapping[str, Any]) -> list[str]:
    """Return the options of the analysis that were given, and differ from the saved ones."""
    places = {name: getattr(settings, name) for name in ("bids_dir", "output_dir", "work_dir")}
    defaults, given = as_saved(GroupSettings(**places)), as_saved(settings)
    of_analysis = {*vars(settings.only(StudySettings)), *vars(settings.only(MethodSettings))}
    of_analysis = (of_analysis | set(settings.method_options or ())) - {"mem"}
    return [
        f"--{name.replace('_', '-')}"
        for name, value in sorted(given.items())
        if name in of_analysis and value not in (defaults[name], saved.get(name), [saved.get(name)])
    ]
