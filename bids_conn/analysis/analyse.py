"""The group level's main job: test whether, and by which edges, the target can be predicted."""

import logging
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from typing import Any

from bids_conn.analysis import pace
from bids_conn.analysis.balance_table import balance_table
from bids_conn.analysis.corrections import Result
from bids_conn.analysis.engine import Engine
from bids_conn.analysis.final_models import fit_models
from bids_conn.analysis.plan import Planned, is_made_for_joins, plan_analyses
from bids_conn.analysis.provenance import analysis_folder, describe_run
from bids_conn.analysis.resources import Allowance, allow
from bids_conn.analysis.results import GroupResult, Survival
from bids_conn.analysis.robustness.checks import plan_checks
from bids_conn.analysis.robustness.running import Checker
from bids_conn.analysis.sample_tables import print_roles, quality_tables
from bids_conn.analysis.study.connectome import note_untested
from bids_conn.analysis.study.ledger import Ledger
from bids_conn.analysis.study.loading import Study, load_study, outline_study
from bids_conn.association.power import detectable_in_run
from bids_conn.errors import UsageError
from bids_conn.io.store.records import Checkpoints, code_fingerprint
from bids_conn.models.description import SCORE
from bids_conn.models.registry import METHODS, baseline_for, methods_with
from bids_conn.phrases import joined
from bids_conn.prediction.steps.sequence import steps_for
from bids_conn.resampling.batches import Store
from bids_conn.resampling.mobility import mobility
from bids_conn.runtime.processes import one_thread
from bids_conn.runtime.progress import logging_to
from bids_conn.settings import GroupSettings, MethodSettings, StudySettings
from bids_conn.workflows.group.executor import executor_for
from bids_conn.workflows.group.publishing import write_result

logger = logging.getLogger(__name__)

#: Under this share of what free shuffling changes, permutations are too like the real labels.
_LOW_MOBILITY = 0.25
_KINDS_OF_CHECK = {"site": "without each site", "folds": "on other folds"}


def train(settings: GroupSettings) -> None:
    """Run the analyses and their checks, and write their tables, models and report."""
    asked = settings.only(MethodSettings)
    if settings.networks and asked.method:  # networks are tested along with single edges
        asked = replace(asked, method=(*asked.method, *methods_with(tests="edges")))
    study, allowed = _load(settings, asked)
    planned = plan_analyses(asked, study.connectomes, study.design, bool(settings.connectome))
    note_untested([p.connectome for p in planned if p.analysis.tests_single_edges], study.ledger)
    folder = analysis_folder(settings)
    log = settings.output_dir / "logs" / f"group_{folder.name}.log"
    with nullcontext() if settings.dry_run else logging_to(log):
        _introduce(study, planned)
        if allowed.processes < settings.nprocs:
            cores = allowed.processes, settings.nprocs
            logger.info("Using %d of %d cores, to stay within memory.", *cores)
        tables, checks = {"balance": balance_table(study), **quality_tables(study)}, []
        if asked.permutations and asked.robustness == "auto":
            of_checks = replace(settings.only(StudySettings), mem=allowed.for_other_data)
            schemes = [each.analysis.scheme for each in planned if each.is_model]
            checks = plan_checks(study, of_checks, tables, schemes)
            names = dict.fromkeys(_KINDS_OF_CHECK.get(each.kind, each.name) for each in checks[1:])
            logger.info("Robustness will be checked: %s.", joined(names, 8) or "no check applies")
        saved = settings.work_dir / "permutations" / code_fingerprint()
        store: Store = {} if settings.dry_run else Checkpoints(saved)
        with study.adjustment.explaining_immobility(study.question):
            engine = Engine(
                study.design,
                asked.permutations,
                asked.seed,
                allowed.processes,
                store,
                allowed.spare_bytes,
            )
        analyses = [own.analysis for own in planned]
        seconds = pace.estimate_time(engine, analyses, len(checks))
        if settings.dry_run:
            study.ledger.list_exclusions()
            return
        provenance = describe_run(settings, study)
        _note_limits(study.ledger, engine, asked)
        with executor_for(settings.scheduler, settings.scheduler_config, settings.work_dir) as pool:
            found = pace.run_with_progress(engine, analyses, pool, seconds)
            results = dict(zip(planned, found, strict=True))
            survival: Survival = {}
            if asked.permutations:  # a learning curve alone is not worth waiting for a cluster
                checker = Checker(study, engine, results)
                checked, survival = checker.run(checks, pool if checks else None)
                tables |= checked
        logger.info("Saving the models and drawing the report.")
        run = _complete(study, provenance, engine, results)
        write_result(replace(run, tables=tables, survival=survival), folder)


def _load(settings: GroupSettings, asked: MethodSettings) -> tuple[Study, Allowance]:
    wants_join = not asked.method or any(map(is_made_for_joins, asked.method))
    needs_site = "--cv site" if "site" in asked.cv else ""
    if wants_combat := asked.harmonise == "combat":
        if settings.within:
            raise UsageError(
                "--harmonise combat has nothing to do under --within: a site that both scans share "
                "cancels, and a change of site is adjusted for. Leave it out."
            )
        needs_site = "--harmonise combat"
    outline = outline_study(settings.only(StudySettings), wants_join, needs_site)
    kind, shapes = outline.question.kind, outline.chosen.shapes
    allowed = allow(settings, asked, kind, outline.most_sites, shapes)
    study = load_study(outline)
    if wants_combat and not study.design.sites.any():
        raise UsageError(
            "--harmonise combat needs two or more sites, and everyone is at one. Leave it out, or "
            "name another column with --site."
        )
    return study, allowed


def _introduce(study: Study, planned: Sequence[Planned]) -> None:
    question, adjustment = study.question, study.adjustment
    source = f", from {study.table.path}" if study.table.path.exists() else ""
    logger.info(
        "%s: %s%s. Left out: %s.",
        *(question.column, question.census(study.roster), source, study.ledger.counts()),
    )
    print_roles(study)
    logger.info("Adjusting for: %s.", ", ".join(adjustment.columns) or "nothing")
    if adjustment.automatic:
        automatic = ", ".join(adjustment.automatic)
        logger.info("Adjusted automatically: %s. --confounds none turns that off.", automatic)
    for connectome in study.connectomes:
        methods = dict.fromkeys(each.method for each in planned if each.connectome is connectome)
        logger.info(
            "%s on %s, %d nodes and %d edges: %s.",
            *(connectome.name, connectome.atlas, len(connectome.nodes), len(connectome.pairs)),
            ", ".join(methods),
        )


def _note_limits(ledger: Ledger, engine: Engine, asked: MethodSettings) -> None:
    if engine.permutations and (share := mobility(engine.labels)) < _LOW_MOBILITY:
        ledger.note(
            f"Few labels can move: the confounds, sites or families allow only {share:.0%} of the "
            "changes that free shuffling makes. The tests stay valid, but have little power."
        )
    if asked.repeats > 1 and (once := [each for each in asked.cv if not each.isdecimal()]):
        ledger.note(f"--cv {' '.join(once)} has only one set of folds, so it is not repeated.")
    if "site" in asked.cv and engine.design.confounds.sites.size:
        ledger.note(
            "When a site is left out, training has never seen it, so its participants are "
            "predicted uncorrected for site."
        )


def _complete(
    study: Study,
    provenance: Mapping[str, Any],
    engine: Engine,
    results: Mapping[Planned, Result],
) -> GroupResult:
    """Add all that takes a fit on everyone."""
    models, results = fit_models(study, engine, results)
    usual = steps_for(harmonise=next(iter(results)).analysis.harmonise)
    plain = {c: engine.edge_values(c.features(), usual) for c in study.connectomes}
    levels = {c: engine.edge_values(c.scans(), usual) - plain[c] for c in plain if c.is_paired}
    colourings = {}
    for each in results:
        if each.analysis.colouring and each.connectome not in colourings:
            features, steps = each.analysis.features, each.analysis.steps
            before, after = (engine.fit_on_everyone(features, s)[1] for s in (steps[:-1], steps))
            colourings[each.connectome] = before.values, after.values
    predicting = [each for each in results if each.is_model] or list(results)[:1]
    schemes = {each.analysis.scheme: each.analysis.draws for each in predicting}
    kind = study.question.kind
    baseline = None if kind == SCORE else METHODS[baseline_for(kind)].create({})
    alone = {
        str(scheme): engine.confounds_alone(baseline, scheme, draws)
        for scheme, draws in schemes.items()
        if study.design.is_adjusted
    }
    detectable = None
    # An edge of a model must be chosen by it too, and that of a component has no test of its own.
    tests = [results[each] for each in results if each.analysis.tests_single_edges]
    if tests and engine.permutations:
        with one_thread():
            detectable = detectable_in_run(study.design, engine.labels, tests[0])
    return GroupResult(
        study, provenance, results, models, plain, levels, colourings, alone, detectable
    )
