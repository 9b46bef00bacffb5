"""Coverage of the intervals of comparisons and of sites, and the power of the detectable effect.

A study is the first 100 rows of a simulated population of real connectomes. The truth is how the
models of the whole study do on the rest.
"""

from typing import NamedTuple

import joblib
import numpy as np
import pandas as pd
from sklearn.base import clone

from benchmarks.calibration import OPTIONS, PARTICIPANTS
from benchmarks.common import abide, print_table, read_cell_options
from benchmarks.simulations.scenarios import Cohort, Scenario, draw_study
from bids_conn.analysis.engine import Analysis, Engine
from bids_conn.association.power import detectable_effect
from bids_conn.association.statistics import statistic_for
from bids_conn.data.design import Design, Term, within_people
from bids_conn.data.features import Features
from bids_conn.models.description import SCORE, SEVERAL_GROUPS, TWO_SCANS
from bids_conn.models.edge_tests.estimators import Edgewise
from bids_conn.models.registry import METHODS
from bids_conn.prediction.comparisons import compare
from bids_conn.prediction.intervals import SiteSetting
from bids_conn.prediction.steps.sequence import fit_steps
from bids_conn.prediction.targets import target_for

#: Of two connectomes, side by side.
_EDGES = 2 * 190
_FOLDS, _SITES = 5, 4


class Cell(NamedTuple):
    """Two models: each a method, and whether it has the first connectome or the second."""

    scenario: Scenario
    first: tuple[str, int] = ("logistic", 0)
    #: None is the confounds alone.
    second: tuple[str, int] | None = ("logistic", 1)


_PLANTED = Scenario(planted=12, effect=0.8)
CELLS = {
    "two connectomes, no effect": Cell(Scenario()),
    "two connectomes": Cell(_PLANTED),
    "two connectomes, 4:1": Cell(_PLANTED._replace(share=0.2)),
    "two connectomes, siblings": Cell(_PLANTED._replace(cause="family")),
    "lasso and logistic": Cell(_PLANTED, second=("elrc", 0)),
    "forest and logistic": Cell(_PLANTED, second=("forest", 0)),
    "confounds alone": Cell(_PLANTED._replace(cause="motion"), second=None),
    "three groups": Cell(_PLANTED._replace(kind=SEVERAL_GROUPS, effect=1.25)),
    "two scans": Cell(_PLANTED._replace(kind=TWO_SCANS, effect=0.4)),
    "score, two connectomes": Cell(
        _PLANTED._replace(kind=SCORE, effect=0.3), ("ridge", 0), ("ridge", 1)
    ),
    "score, ridge and cpm": Cell(
        _PLANTED._replace(kind=SCORE, effect=0.3), ("ridge", 0), ("cpm", 0)
    ),
}


def population(
    cohort: Cohort, scenario: Scenario, rng: np.random.Generator
) -> tuple[np.ndarray, Design]:
    """Return as many rows as the cohort can give."""
    cohort = cohort._replace(
        values=cohort.values[:, rng.permutation(cohort.values.shape[1])[:_EDGES]]
    )
    share = 2 / 3 if scenario.cause == "family" or scenario.kind == TWO_SCANS else 1
    drawn = draw_study(cohort, scenario, int(share * len(cohort.values)) // 4 * 4, rng)
    term = Term.score(drawn.labels) if drawn.kind == SCORE else Term.factor(drawn.labels)
    motion = drawn.motion if scenario.cause == "motion" else None
    design = Design.create(term, motion, None, drawn.families, drawn.people)
    return within_people(drawn.values, drawn.people), design


def measure(cohort: Cohort, name: str, number: int) -> dict[str, float]:
    """Return whether one study's intervals hold the truth."""
    cell, rng = CELLS[name], np.random.default_rng([list(CELLS).index(name), number])
    values, everyone = population(cohort, cell.scenario, rng)
    inside = np.arange(len(values)) < PARTICIPANTS
    design, others = everyone.subset(inside), target_for(everyone.subset(~inside))
    engine, held_out, later = Engine(design, 0, number), [], []
    for title, half in (cell.first, cell.second or ("logistic", None)):
        method = METHODS[title].given(design.kind).create(OPTIONS | {"random_state": number})
        if half is None:
            own = everyone.covariates
            held_out.append(engine.confounds_alone(method, _FOLDS))
        else:
            own = np.ascontiguousarray(np.split(values, 2, axis=1)[half])
            analysis = Analysis(Features(own[inside]), method, _FOLDS)
            held_out.append(engine.evaluate([analysis])[0].outputs)
            own = fit_steps(analysis.steps, Features(own), everyone.confounds, inside)[1].values
        model = clone(method).fit(own[inside], design.term.values, design.families)
        if design.kind == SCORE:
            later.append(np.column_stack([model.predict(own[~inside]), 0 * others.values]))
        else:
            later.append(others.decision_scores(model.decision_function(own[~inside])[None])[0])
    truth = others.metric(others.values, later[0]) - others.metric(others.values, later[1])
    _, low, high = compare(target_for(design), *held_out, _FOLDS)
    of_site = {SCORE: "r", TWO_SCANS: "balanced_accuracy"}.get(design.kind, "auc")
    site_truth, covered = others.performance(later[0])[of_site], []
    for rows in (design.families % _SITES == site for site in range(_SITES)):
        setting = SiteSetting(_FOLDS, rows.mean(), design.has_relatives)
        own = target_for(design.subset(rows)).of_site(held_out[0][rows], setting)
        covered += (
            [] if np.isnan(own["ci_low"]) else [own["ci_low"] <= site_truth <= own["ci_high"]]
        )
    return {
        "covered": low <= truth <= high,
        "excludes 0": low > 0 or high < 0,
        "width": high - low,
        "a site's covered": np.mean(covered) if covered else np.nan,
        "detected": _power(values[inside], design, number) if not cell.scenario.planted else np.nan,
    }


def _power(values: np.ndarray, design: Design, seed: int) -> float:
    """Plant the detectable effect in every real edge, and count those that pass the threshold."""
    engine = Engine(design, 199, seed)
    (result,) = engine.evaluate([Analysis(Features(values), Edgewise())])
    term, largest = design.term, result.families["edges"].family.largest[-1, 1:]
    size = detectable_effect(design, engine.labels, largest, result.edge_threshold)
    planted = values + np.outer(term.values, size * values.std(axis=0, ddof=1))
    z = statistic_for(design, planted).test(term.values[None])[1]
    return float(np.mean(z >= result.edge_threshold))


def run(cohort: Cohort, name: str, studies: range, processes: int = 1) -> pd.DataFrame:
    """Return one row a study."""
    calls = (joblib.delayed(measure)(cohort, name, number) for number in studies)
    return pd.DataFrame(joblib.Parallel(processes)(calls), dtype=float)


def main() -> None:
    options = read_cell_options(__doc__, CELLS)
    values, people = abide()
    cohort = Cohort.of_table(values, people)
    studies = options.studies
    rows = {n: run(cohort, n, studies, options.nprocs).mean() for n in options.cells}
    table = pd.DataFrame(rows).T
    print_table(["cell", *table.columns], list(table.itertuples()))


if __name__ == "__main__":
    main()
