"""The group level: a dataset and options in, results out. The command line saves those."""

import logging
from collections.abc import Iterable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

from bids_conn.analysis import results
from bids_conn.analysis.analyse import plan_analysis, run_analysis
from bids_conn.analysis.applying import apply_models, plan_application
from bids_conn.analysis.battery.running import plan_battery, run_battery
from bids_conn.analysis.dataset import Dataset
from bids_conn.analysis.replication.running import plan_replication, replicate
from bids_conn.analysis.study.scores import with_matched_targets
from bids_conn.analysis.study.variable import check_hypothesis
from bids_conn.errors import UsageError
from bids_conn.io.matching import SESSION, match_names
from bids_conn.io.phenotypes.session_summaries import standard_spelling
from bids_conn.io.store.records import Checkpoints, code_fingerprint
from bids_conn.io.store.results import REPLICATION
from bids_conn.resampling.batches import Executor, Store
from bids_conn.runtime.progress import logging_to
from bids_conn.settings import AnalysisSettings, GroupSettings
from bids_conn.workflows.group import publishing
from bids_conn.workflows.group.executor import executor_for
from bids_conn.workflows.group.publishing import Results
from bids_conn.workflows.locations import check_folders
from bids_conn.workflows.options import settings_from_keywords

logger = logging.getLogger(__name__)
_Settings = TypeVar("_Settings", bound=AnalysisSettings)


def analyse(
    dataset: Dataset,
    settings: AnalysisSettings | None = None,
    /,
    *,
    work_dir: str | Path | None = None,
    **options: Any,
) -> Results:
    """Test whether, and by which connections, connectomes are associated with a variable.

    This is the whole group level, with its rules of inclusion, automatic covariates, corrections
    and checks. It writes no result until :meth:`Results.save` is called.

    Parameters
    ----------
    dataset : Dataset
    settings : optional
        The options, as the command line has read them.
    work_dir : str or path, optional
        Where to keep finished permutations, so that an interrupted analysis resumes.
    **options : optional
        The group level's options, with underscores. A list stands for several values.

    Returns
    -------
    Results

    Examples
    --------
    >>> results = analyse(dataset, target="group", confounds=["age"], permutations=99)
    >>> results = analyse(dataset, model="arm*session + age")
    >>> results = analyse(dataset, target=["NEO_*", "raven_score"])
    >>> results.edges.query("p_fwer <= 0.05")
    """
    is_alone = settings is None or (isinstance(settings, AnalysisSettings) and not options)
    if not isinstance(dataset, Dataset) or not is_alone:
        raise UsageError("Give analyse a Dataset, and then options by name, as in target='group'.")
    sessions = filter(None, (matrix.entities.get("ses") for matrix in dataset.matrices))
    settings = _standardised(settings or settings_from_keywords(options), sessions)
    work = Path(work_dir).absolute() if work_dir else None
    if settings.scheduler and not work:
        raise UsageError("A scheduler needs a work_dir that the cluster's nodes can reach.")
    store: Store = Checkpoints(work / "permutations" / code_fingerprint()) if work else {}
    cluster = (
        executor_for(settings.scheduler, settings.scheduler_config, work) if work else nullcontext()
    )
    return Results(**vars(run_settings(dataset, settings, store, cluster)))


def run_settings(
    dataset: Dataset,
    settings: AnalysisSettings,
    store: Store,
    cluster: AbstractContextManager[Executor | None],
) -> results.Results:
    """Run whichever kind of analysis the settings ask for."""
    settings = _with_targets(settings, dataset)
    if settings.apply_model:
        return apply_models(dataset, settings, settings.apply_model)
    if settings.replicate:
        return replicate(dataset, settings, settings.replicate)
    if settings.scores:
        return run_battery(plan_battery(dataset, settings, store), cluster)
    return run_analysis(plan_analysis(dataset, settings, store), cluster)


def run_group_level(settings: GroupSettings) -> None:
    """Analyse the output folder and save the results there, or redraw a report."""
    check_folders(settings)
    folders = settings.output_dir.glob("sub-*/ses-*")
    settings = _standardised(settings, (folder.name.removeprefix("ses-") for folder in folders))
    if settings.report_only:
        question = settings.target or settings.targets or settings.within or settings.model
        if not (question or settings.analysis_name):
            raise UsageError(
                "--report-only needs the analysis's --target, --within, --model or --analysis-name."
            )
        publishing.redraw(settings)
        return
    tables, bids_dir = settings.participants_file, settings.bids_dir
    dataset = Dataset.from_output(settings.output_dir, tables, bids_dir=bids_dir)
    if settings.dry_run:
        _rehearse(dataset, settings)
        return
    folder = publishing.analysis_folder(
        settings, "replication" if settings.replicate else "applied"
    )
    with logging_to(settings.output_dir / "logs" / f"group_{folder.name}.log"):
        found = analyse(dataset, settings, work_dir=settings.work_dir)
        if settings.apply_model:
            folder = publishing.follow_up_folder(settings, found.settings["Design"]["Target"])
        elif settings.replicate:
            folder = publishing.follow_up_folder(settings, found.settings[REPLICATION]["Name"])
        logger.info("Saving the results and drawing the report.")
        verdict = publishing.write_results(found, folder, publishing.drawing_processes(settings))
        publishing.announce(verdict, folder)


def _rehearse(dataset: Dataset, settings: AnalysisSettings) -> None:
    """Say who would be analysed, and how long it would take."""
    settings = _with_targets(settings, dataset)
    if settings.apply_model:
        study, models = plan_application(dataset, settings, settings.apply_model)
        counts = len(models), len(study.roster)
        logger.info("%d model(s) would predict %d participant(s), in seconds.", *counts)
    elif settings.replicate:
        study = plan_replication(dataset, settings, settings.replicate).study
        logger.info("The replication would take seconds.")
    else:
        study = (plan_battery if settings.scores else plan_analysis)(dataset, settings, {}).study
    study.ledger.list_exclusions()


def _with_targets(settings: AnalysisSettings, dataset: Dataset) -> AnalysisSettings:
    settings = with_matched_targets(settings, dataset)
    if settings.scores and settings.apply_model:
        raise UsageError("--apply-model takes one --target. For several, give --replicate.")
    return settings


def _standardised(settings: _Settings, sessions: Iterable[str]) -> _Settings:
    """Spell sessions and summaries in one way, so that an analysis has one folder.

    ``1`` is the session ``01``. Letter case stays as typed, since it names the analysis.
    """
    within = settings.within[1:] if settings.within[:1] == ("session",) else ()
    labels = [*settings.session_label, *settings.session_contrast, *within]
    stored = list(dict.fromkeys(sessions)) if labels else []

    def as_stored(labels: tuple[str, ...]) -> tuple[str, ...]:
        matches = match_names(labels, stored, SESSION, "The command").items()
        others = {label: own for label, own in matches if label.casefold() != own.casefold()}
        return tuple(others.get(label, label) for label in labels)

    settings = replace(
        settings,
        session_label=as_stored(settings.session_label),
        session_contrast=as_stored(settings.session_contrast),
        within=("session", *as_stored(within)) if within else settings.within,
    )
    check_hypothesis(settings)
    if settings.formula and settings.apply_model:
        raise UsageError("--apply-model predicts, and a linear model does not. Give --target.")
    tested = settings.measures, settings.measures_file, settings.edges, settings.edges_within
    if settings.replicate and (
        any(tested) or settings.edges_of or settings.networks or settings.apply_model
    ):
        raise UsageError(
            "--replicate tests the first study's findings and models, and nothing else. Leave out "
            "--apply-model, --measures, --measures-file, --networks and the --edges options."
        )
    if any(tested) and settings.apply_model:
        raise UsageError(
            "--apply-model predicts from the models' own edges, and tests nothing else. Leave out "
            "--measures, --measures-file, --edges and --edges-within."
        )
    if not settings.session_contrast and not settings.apply_model:
        return settings
    target, confounds = settings.target, tuple(map(standard_spelling, settings.confounds))
    settings = replace(settings, targets=tuple(map(standard_spelling, settings.targets)))
    return replace(settings, target=target and standard_spelling(target), confounds=confounds)
