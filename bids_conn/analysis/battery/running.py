"""Test each score on those who have it, and correct for all of them.

The scores are taken in turn, twice: to be resampled and, once all are corrected, to be described.
So memory holds the matrix of one score's participants at a time.
"""

import logging
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from functools import cache
from itertools import islice

import numpy as np
import pandas as pd

from bids_conn.analysis import analyse, pace
from bids_conn.analysis.balance_table import balance_table
from bids_conn.analysis.battery.joint import JointAnalysis, plan_joint, run_joint
from bids_conn.analysis.battery.parts import join_parts
from bids_conn.analysis.corrections import Result, best_of_families
from bids_conn.analysis.dataset import Dataset
from bids_conn.analysis.engine import Engine
from bids_conn.analysis.evidence import Evidence, correct, with_overall_test
from bids_conn.analysis.measure_tests import describe_measures, plan_measure_tests, scan_tables
from bids_conn.analysis.measuring import GraphMeasures, Measured, measure_all, plan_measures
from bids_conn.analysis.plan import (
    Planned,
    plan_analyses,
    plan_derived,
    read_schemes,
    refuse_unused_logarithms,
)
from bids_conn.analysis.planning import network_alpha
from bids_conn.analysis.provenance import describe_run
from bids_conn.analysis.resources import Allowance
from bids_conn.analysis.results import GroupResult, Results
from bids_conn.analysis.sample_tables import quality_tables
from bids_conn.analysis.study.connectome import Connectome, note_untested
from bids_conn.analysis.study.loading import Study
from bids_conn.analysis.study.scores import Scores
from bids_conn.analysis.study.variable import Variable
from bids_conn.io.store.results import OVERALL, overall_table
from bids_conn.models.base import parameters_of
from bids_conn.models.description import SEVERAL_SCORES
from bids_conn.models.registry import METHODS, methods_for, methods_with
from bids_conn.resampling.batches import Executor, Store
from bids_conn.resampling.pvalues import ALPHA
from bids_conn.resampling.sign_flips import draw_flips
from bids_conn.runtime.progress import showing_progress
from bids_conn.settings import AnalysisSettings, MethodSettings

logger = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class ScoreStudy:
    """One score's participants, and its analyses."""

    study: Study
    planned: list[Planned]
    measured: list[Measured]


@dataclass(frozen=True, eq=False)
class BatteryPlan:
    """A run of several scores that is ready. All that can be refused has been."""

    settings: AnalysisSettings
    #: That of everyone who has any of the scores.
    study: Study
    allowed: Allowance
    #: The methods for each score alone; None if there are only those for all together.
    asked: MethodSettings | None
    joint: list[JointAnalysis]
    flips: np.ndarray
    engines: dict[Variable, Engine]
    measures: list[GraphMeasures | Measured]

    def of_score(self, score: Variable, measured: Sequence[Measured] = ()) -> ScoreStudy:
        """Return a score's study and analyses, with its own copy of any matrix that differs."""
        study, narrowed = study_of(self.study, score)
        if not self.asked:
            return ScoreStudy(study, [], [])
        by_name = bool(self.settings.connectome)
        planned = plan_analyses(self.asked, study.connectomes, study.design, by_name)
        like, own = planned[0].analysis, [m.within(narrowed(m.connectome)) for m in measured]
        planned += plan_derived(study.connectomes, study.dataset.derived, like, study.design)
        return ScoreStudy(study, planned + plan_measure_tests(own, like, study), own)


def study_of(study: Study, score: Variable) -> tuple[Study, Callable[[Connectome], Connectome]]:
    """Return the study of those who have a score, and what narrows any connectome to them."""
    ledger = replace(study.ledger, rows=[*study.ledger.rows], causes=dict(study.ledger.causes))
    roster = score.with_values(study.roster, ledger)

    @cache
    def narrowed(connectome: Connectome) -> Connectome:
        is_whole = roster == study.roster
        return connectome if is_whole else replace(connectome, roster=roster, whole=connectome)

    connectomes = [*map(narrowed, study.connectomes)]
    own = replace(study, roster=roster, scored=roster, connectomes=connectomes)
    return replace(own, variable=score, ledger=ledger), narrowed


def flips_of(study: Study, flips: np.ndarray, own: Study) -> np.ndarray:
    """Return one score's columns of the sign flips that were drawn for everyone."""
    return flips[:, pd.Index(study.roster).get_indexer(own.roster)]


def plan_battery(dataset: Dataset, settings: AnalysisSettings, store: Store) -> BatteryPlan:
    """Read the study, draw the resamples that the scores share, and say what will run."""
    asked = analyse.methods_asked(settings)
    together = [name for name in dict.fromkeys(asked.method) if name in methods_for(SEVERAL_SCORES)]
    single = tuple(name for name in asked.method if name not in together)
    needs_tests = settings.measures or settings.measures_file or dataset.derived
    is_joint_only = bool(together and not single and not needs_tests)
    asked = replace(asked, method=single or tuple(methods_with(tests="edges") * bool(together)))
    study, allowed = analyse.load_within_memory(dataset, settings, asked)
    assert isinstance(study.variable, Scores)
    flips = draw_flips(study.design.families, asked.permutations, asked.seed)
    plan = BatteryPlan(
        *(settings, study, allowed, None if is_joint_only else asked),
        *(plan_joint(together, asked, study), flips, {}, []),
    )
    first = plan.of_score(study.variable.scores[0])
    refuse_unused_logarithms(study.connectomes, first.planned)
    note_untested(
        [p.connectome for p in first.planned if p.analysis.tests_single_edges], study.ledger
    )
    analyse.introduce(study, [p.key for p in first.planned] + [j.key for j in plan.joint])
    resources = allowed.processes, store, allowed.spare_bytes
    with showing_progress("Drawing the resamples") as show:
        for number, score in enumerate(study.variable.scores):
            own, _ = study_of(study, score)
            engine = Engine(
                own.design, asked.permutations, asked.seed, *resources, flips_of(study, flips, own)
            )
            if any(each.is_model for each in first.planned):
                read_schemes(asked, own.design, 2)
                with study.adjustment.explaining_immobility(score):
                    analyse.note_limits(study.ledger, engine, settings)
            plan.engines[score] = engine
            show((1 + number) / len(study.variable.scores))
    if first.planned:
        engine = plan.engines[study.variable.scores[0]]
        pace.estimate_time(engine, [p.analysis for p in first.planned], 0, len(plan.engines))
        engine.release()
    return replace(plan, measures=plan_measures(settings, study, store, allowed.processes))


def run_battery(plan: BatteryPlan, executor: AbstractContextManager[Executor | None]) -> Results:
    """Run all the tests, correct them together, and check the scores that have findings."""
    settings, study, engines = plan.settings, plan.study, plan.engines
    provenance, first = describe_run(settings, study), next(iter(engines.values()))
    measured = measure_all(plan.measures, first.store, first.processes)
    provenance |= {"Measures": describe_measures(measured)} if measured else {}
    joint, of_joint = run_joint(plan.joint, settings.only(MethodSettings), study, plan.flips)
    tables = quality_tables(study) | scan_tables(study, measured)
    evidence, parts = list[Evidence](), {}
    with executor as pool:
        for number, (score, engine) in enumerate(engines.items(), 1):
            analyses = [each.analysis for each in plan.of_score(score, measured).planned]
            name = f"{score.column} ({number} of {len(engines)})"
            evidence += pace.run_with_progress(engine, analyses, pool, of=name) if analyses else []
            engine.release()
        results = with_overall_test([*correct(evidence), *joint])
        of_pairs, waiting = network_alpha(results), iter(results)
        logger.info("Describing each score, and checking those with findings.")
        for score, engine in engines.items():
            own = plan.of_score(score, measured)
            found = dict(zip(own.planned, islice(waiting, len(own.planned)), strict=True))
            best = best_of_families(found.values()) | {OVERALL: results[0].overall[OVERALL]}
            run = GroupResult(own.study, provenance, {})
            if found:
                run = analyse.complete(own.study, provenance, engine, found, own.measured, of_pairs)
            if best[OVERALL] <= ALPHA and sum(p <= ALPHA for p in best.values()) > 1:
                run = _with_checks(plan, run, found, tables["quality"], pool)
            run = replace(run, tables={**run.tables, "overall": overall_table(best)})
            parts[score.column] = analyse.tabulate(run)
            engine.release()
    tables["overall"] = overall_table(results[0].overall)
    everyone = analyse.tabulate(GroupResult(study, provenance, {}, tables=tables))
    everyone.settings["Analyses"] = [
        {
            **each.key,
            "colouring": None,
            "parameters": parameters_of(METHODS[each.method].create({})),
        }
        for each in plan.joint
    ]
    values = pd.DataFrame({score.column: score.values for score in engines})
    return join_parts(everyone, parts, of_joint, values)


def _with_checks(
    plan: BatteryPlan,
    run: GroupResult,
    found: dict[Planned, Result],
    quality: pd.DataFrame,
    pool: Executor | None,
) -> GroupResult:
    study, balance = run.study, {"balance": balance_table(run.study)}
    given = balance | {"quality": quality[quality["participant_id"].isin(study.roster)]}
    checks = analyse.choose_checks(study, plan.settings, plan.allowed, given, list(found))
    checked, survival = analyse.run_checks(study, plan.engines[study.variable], found, checks, pool)
    return replace(run, tables={**run.tables, **balance, **checked}, survival=survival)
