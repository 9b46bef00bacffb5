"""The whole analysis of a dataset: who is analysed, the tests, their checks, and the tables."""

import logging
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from itertools import islice
from typing import Any, NamedTuple

import pandas as pd

from bids_conn.analysis import pace
from bids_conn.analysis.balance_table import balance_table
from bids_conn.analysis.corrections import Result
from bids_conn.analysis.dataset import Dataset
from bids_conn.analysis.engine import Engine
from bids_conn.analysis.evidence import correct, with_overall_test
from bids_conn.analysis.feature_tables import edge_tables
from bids_conn.analysis.final_models import fit_models
from bids_conn.analysis.measure_tests import (
    curve_table,
    describe_measures,
    evaluate_mean_connectivity,
    plan_measure_tests,
    scan_tables,
)
from bids_conn.analysis.measuring import GraphMeasures, Measured, measure_all, plan_measures
from bids_conn.analysis.model_tables import design_table
from bids_conn.analysis.plan import Planned, is_made_for_joins, plan_analyses, plan_derived
from bids_conn.analysis.planning import network_alpha, planning_table
from bids_conn.analysis.prediction_tables import comparisons, prediction_tables
from bids_conn.analysis.provenance import describe_result, describe_run
from bids_conn.analysis.resources import Allowance, allot_resources
from bids_conn.analysis.results import GroupResult, Results, Survival
from bids_conn.analysis.robustness.checks import Check, plan_checks
from bids_conn.analysis.robustness.running import Checker
from bids_conn.analysis.robustness.survival import kinds_followed
from bids_conn.analysis.sample_tables import print_roles, quality_tables, sample_tables
from bids_conn.analysis.study.connectome import note_untested
from bids_conn.analysis.study.ledger import Ledger
from bids_conn.analysis.study.loading import Study, load_study, outline_study
from bids_conn.association.power import detectable_effect
from bids_conn.data.features import EDGES, NETWORKS
from bids_conn.data.linear_model import ADDED, LinearModel
from bids_conn.errors import UsageError
from bids_conn.io.store.migrations import migrate
from bids_conn.io.store.results import FORMAT_VERSION, as_stored, overall_table
from bids_conn.models.description import CLASSES, FORMULAS
from bids_conn.models.registry import METHODS, baseline_for, methods_with
from bids_conn.phrases import joined
from bids_conn.prediction.steps.sequence import steps_for
from bids_conn.resampling.batches import Executor, Store
from bids_conn.resampling.mobility import mobility
from bids_conn.runtime.processes import one_thread
from bids_conn.settings import AnalysisSettings, MethodSettings, StudySettings

logger = logging.getLogger(__name__)

#: Under this share of what free shuffling changes, permutations are too like the real labels.
_LOW_MOBILITY = 0.25
_KINDS_OF_CHECK = {"site": "without each site", "folds": "on other folds"}


class Plan(NamedTuple):
    """An analysis that is ready to run. All that can be refused has been."""

    settings: AnalysisSettings
    study: Study
    engine: Engine
    planned: list[Planned]
    #: What each of those is expected to take.
    seconds: Sequence[float]
    checks: list[Check]
    #: ``balance``, ``quality`` and ``motion``, by which the checks were chosen.
    tables: dict[str, pd.DataFrame]
    measures: list[GraphMeasures | Measured]


def plan_analysis(dataset: Dataset, settings: AnalysisSettings, store: Store) -> Plan:
    """Read the study, choose the methods and checks, and say what will run for how long."""
    asked = methods_asked(settings)
    study, allowed = load_within_memory(dataset, settings, asked)
    planned = plan_analyses(asked, study.connectomes, study.design, bool(settings.connectome))
    note_untested([p.connectome for p in planned if p.analysis.tests_single_edges], study.ledger)
    introduce(study, [each.key for each in planned])
    planned += plan_derived(study.connectomes, dataset.derived, planned[0].analysis, study.design)
    tables = {"balance": balance_table(study), **quality_tables(study)}
    checks = choose_checks(study, settings, allowed, tables, planned)
    with study.adjustment.explaining_immobility(study.variable):
        resources = allowed.processes, store, allowed.spare_bytes
        engine = Engine(study.design, asked.permutations, asked.seed, *resources)
    seconds = pace.estimate_time(engine, [p.analysis for p in planned], len(checks))
    measures = plan_measures(settings, study, store, engine.processes)
    return Plan(settings, study, engine, planned, seconds, checks, tables, measures)


def run_analysis(plan: Plan, executor: AbstractContextManager[Executor | None]) -> Results:
    """Run the tests and their checks, on any cluster that is given, and fit the models."""
    settings, study, engine, planned, seconds, checks, tables, measures = plan
    provenance = describe_run(settings, study)
    note_limits(study.ledger, engine, settings)
    measured = measure_all(measures, engine.store, engine.processes)
    provenance |= {"Measures": describe_measures(measured)} if measured else {}
    planned = planned + plan_measure_tests(measured, planned[0].analysis, study)
    seconds = [*seconds, *[0] * (len(planned) - len(seconds))]
    with executor as pool:
        evidence = pace.run_with_progress(engine, [p.analysis for p in planned], pool, seconds)
        results = with_overall_test(correct(evidence))
        found = dict(zip(planned, results, strict=True))
        checked, survival = run_checks(study, engine, found, checks, pool)
    has_models = any(each.is_model for each in planned)
    logger.info(
        "%s the tables.", "Fitting the final models, and making" if has_models else "Making"
    )
    run = complete(study, provenance, engine, found, measured, network_alpha(results))
    tables = tables | checked | scan_tables(study, measured) | dict(run.tables)
    return tabulate(replace(run, tables=tables, survival=survival))


def methods_asked(settings: AnalysisSettings) -> MethodSettings:
    """Return the settings of the methods. Networks are tested along with single edges."""
    asked = settings.only(MethodSettings)
    if settings.networks and asked.method:
        return replace(asked, method=(*asked.method, *methods_with(tests="edges")))
    return asked


def choose_checks(
    study: Study,
    settings: AnalysisSettings,
    allowed: Allowance,
    tables: Mapping[str, pd.DataFrame],
    planned: Sequence[Planned],
) -> list[Check]:
    """Return the checks of robustness, given the tables of balance and quality, and name them."""
    if not settings.permutations or settings.robustness != "auto":
        return []
    of_checks = replace(settings.only(StudySettings), mem=allowed.for_other_data)
    schemes = [each.analysis.scheme for each in planned if each.is_model]
    checks = plan_checks(study, of_checks, tables, schemes)
    names = dict.fromkeys(_KINDS_OF_CHECK.get(each.kind, each.name) for each in checks[1:])
    of = f" of {study.variable.column}" if study.variable.battery else ""
    logger.info("Robustness%s will be checked: %s.", of, joined(names, 8) or "no check applies")
    return checks


def run_checks(
    study: Study,
    engine: Engine,
    found: Mapping[Planned, Result],
    checks: Sequence[Check],
    pool: Executor | None,
) -> tuple[dict[str, pd.DataFrame], Survival]:
    """Return ``learning`` and ``robustness``, and the checks that each finding survives."""
    if not engine.permutations:
        return {}, {}
    followed = {p: found[p] for p in found if kinds_followed(p) or p.kind == EDGES}
    # A learning curve alone is not worth waiting for a cluster.
    return Checker(study, engine, followed).run(checks, pool if checks else None)


def tabulate(run: GroupResult) -> Results:
    """Turn what the engine found into the tables and settings that a finished analysis has."""
    record = {"FormatVersion": FORMAT_VERSION, **describe_result(run)}
    tables = prediction_tables(run) | edge_tables(run) | sample_tables(run) | design_table(run)
    for result in islice(run.results.values(), 1):
        tables["overall"] = overall_table(result.overall)
    tables |= {"comparisons": comparisons(run), **run.tables}
    if run.study.design.kind not in FORMULAS:
        named = tables.keys() & {EDGES, NETWORKS}
        tables |= {name: tables[name].assign(target=run.study.variable.column) for name in named}
    stored = as_stored(record, tables)
    migrate(record, stored)  # the matrices may be those of an earlier release
    return Results(None, record, stored, run.models)


def load_within_memory(
    dataset: Dataset, settings: AnalysisSettings, asked: MethodSettings
) -> tuple[Study, Allowance]:
    """Return the study and what its run may use, or refuse one that is too large."""
    wants_join = not (asked.method or settings.formula) or any(map(is_made_for_joins, asked.method))
    if settings.formula and (asked.cv or asked.repeats > 1):
        raise UsageError(
            "A linear model predicts nothing, so it has no folds. Leave out --cv and --repeats."
        )
    needs_site = "--cv site" if "site" in asked.cv else ""
    if wants_combat := asked.harmonise == "combat":
        if settings.pairing.is_within:
            raise UsageError(
                "--harmonise combat has nothing to do under --within: a site that both scans share "
                "cancels, and a change of site is adjusted for. Leave it out."
            )
        needs_site = "--harmonise combat"
    outline = outline_study(dataset, settings.only(StudySettings), wants_join, needs_site)
    variable, shapes = outline.variable, outline.chosen.shapes
    allowed = allot_resources(
        settings, asked, variable.kind, outline.most_sites, shapes, len(variable.tests)
    )
    study = load_study(outline)
    for connectome in study.connectomes:
        connectome.threads = allowed.processes
    if wants_combat and not study.design.sites.any():
        raise UsageError(
            "--harmonise combat needs two or more sites, and everyone is at one. Leave it out, or "
            "name another column with --site."
        )
    if allowed.processes < settings.nprocs:
        cores = allowed.processes, settings.nprocs
        logger.info("Using %d of %d cores, to stay within memory.", *cores)
    return study, allowed


def introduce(study: Study, analyses: Sequence[Mapping[str, str | None]]) -> None:
    """Log who is analysed, what is adjusted for, and the methods that these keys name."""
    variable, adjustment = study.variable, study.adjustment
    source = f", from {study.table.path}" if study.table.path.exists() else ""
    logger.info(
        "%s: %s%s. Left out: %s.",
        *(variable.title, variable.census(study.roster), source, study.ledger.counts()),
    )
    print_roles(study)
    if isinstance(design := study.design, LinearModel):
        added = dict.fromkeys(column.term for column in design.columns if column.source == ADDED)
        logger.info(
            "Tested by %s. Terms added to the model: %s.",
            design.resampling,
            joined(added) or "none",
        )
    logger.info("Adjusting for: %s.", ", ".join(adjustment.columns) or "nothing")
    if adjustment.automatic:
        automatic = ", ".join(adjustment.automatic)
        logger.info("Adjusted automatically: %s. --confounds none turns that off.", automatic)
    for connectome in study.connectomes:
        own = (key for key in analyses if connectome.key.items() <= key.items())
        methods = dict.fromkeys(str(key["method"]) for key in own)
        logger.info(
            "%s on %s, %d nodes and %d edges: %s.",
            *(connectome.name, connectome.atlas, len(connectome.nodes), len(connectome.pairs)),
            ", ".join(methods),
        )


def note_limits(ledger: Ledger, engine: Engine, asked: MethodSettings) -> None:
    """Note what the permutations and the folds cannot do in this study."""
    if (
        engine.permutations
        and engine.design.shuffled
        and (share := mobility(engine.labels)) < _LOW_MOBILITY
    ):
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


def complete(
    study: Study,
    provenance: Mapping[str, Any],
    engine: Engine,
    found: Mapping[Planned, Result],
    measured: Sequence[Measured],
    of_networks: float,
) -> GroupResult:
    """Add all that takes a fit on everyone. ``of_networks`` is :func:`~.planning.network_alpha`."""
    found = {**found, **evaluate_mean_connectivity(measured, next(iter(found)).analysis, engine)}
    models, results = fit_models(study, engine, {p: found[p] for p in found if p.kind == EDGES})
    usual = steps_for(harmonise=next(iter(results)).analysis.harmonise)
    edges = {c: engine.tested_features(c.features(), usual) for c in study.connectomes}
    within = edges if study.design.is_within else {}
    levels = {c: engine.tested_features(c.scans(), usual).values - edges[c].values for c in within}
    categories = {}
    for each in results:
        if each.analysis.on_categories and each.connectome not in categories:
            features, steps = each.analysis.features, each.analysis.steps
            before, after = (engine.fit_on_everyone(features, s)[1] for s in (steps[:-1], steps))
            categories[each.connectome] = before.values, after.values
    predicting = [each for each in results if each.is_model] or list(results)[:1]
    schemes = {each.analysis.scheme: each.analysis.draws for each in predicting}
    kind = study.design.kind
    baseline = METHODS[baseline_for(kind)].create({}) if kind in CLASSES else None
    alone = {
        str(scheme): engine.confounds_alone(baseline, scheme, draws)
        for scheme, draws in schemes.items()
        if study.design.is_adjusted and kind not in FORMULAS
    }
    detectable = None
    # An edge of a model must be chosen by it too, and that of a component has no test of its own.
    tests = [each for each in results if each.analysis.tests_single_edges]
    if tests and engine.permutations:
        first, design = results[tests[0]], engine.tested_design(tests[0].analysis)
        largest = first.families[EDGES].family.largest[-1, 1:]
        with one_thread():
            detectable = detectable_effect(design, engine.resamples, largest, first.edge_threshold)
    derived = {
        p: (engine.tested_features(p.analysis.features, p.analysis.steps), found[p])
        for p in found
        if p not in results
    }
    designs = {p: engine.reported_design(p.analysis) for p in found}
    fitted = models, edges, levels, categories, alone, detectable, derived, designs
    run = GroupResult(study, provenance, results, *fitted)
    tables = {"planning": planning_table(run, engine, of_networks)}
    return replace(run, tables=tables | {"measure_curves": curve_table(run, measured)})
