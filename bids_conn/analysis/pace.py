"""How long an analysis will take on this machine, and how far it has come."""

import logging
import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from bids_conn.analysis.corrections import Result
from bids_conn.analysis.engine import Analysis, Engine
from bids_conn.analysis.plan import Planned
from bids_conn.analysis.robustness.checks import Check
from bids_conn.data.features import Features
from bids_conn.prediction import folds
from bids_conn.prediction.crossvalidation import CrossValidation
from bids_conn.prediction.steps.base import Step
from bids_conn.prediction.steps.sequence import Colouring, TangentSpace, fit_steps
from bids_conn.resampling.batches import (
    Arrays,
    Computation,
    Executor,
    Portion,
    Store,
    evaluate_portion,
    key_of,
)
from bids_conn.runtime.processes import one_thread
from bids_conn.runtime.progress import duration, showing_progress

#: A costly step is timed on so many edges, or on so many participants' covariances.
_EDGES_SAMPLED, _ROWS_SAMPLED = 48, 12


@dataclass
class Cost:
    """Seconds on one core."""

    #: Fitting the costly steps in every fold, and on everyone.
    steps: float = 0.0
    real_labels: float = 0.0
    #: Each permutation, with its part in any preparing that batches repeat.
    permutation: float = 0.0
    #: Fitting the model that is saved.
    model: float = 0.0

    def until(self, label_vectors: float) -> float:
        """Return the time of so many label vectors, the real one first."""
        return self.real_labels * min(label_vectors, 1) + self.permutation * max(
            label_vectors - 1, 0
        )


def measure_costs(
    engine: Engine, analyses: Sequence[Analysis], progress: Callable[[float], None]
) -> list[Cost]:
    """Time one piece of each analysis's real labels, which is kept, and one fold of a batch.

    What analyses share counts for the first of them.
    """
    costs, timed = [Cost() for _ in analyses], set[object]()
    with one_thread():
        stand_ins = [_stand_in(engine, each) for each in analyses]
        for each in engine.needs([_few_edges(each) for each in stand_ins]):  # loads the kernels
            evaluate_portion(each[0], Portion(0, 0, engine.labels[:1]), {})
        needs = engine.needs(stand_ins)
        for number, analysis in enumerate(analyses):
            progress(number / len(analyses))
            cost, stand_in, need = costs[number], stand_ins[number], needs[number]
            shared = analysis.features.fingerprint, analysis.scheme
            if engine.costly_step(analysis) and shared not in timed:
                timed.add(shared)
                cost.steps = _step_seconds(engine, analysis)
            for computation in need[:1] if analysis.colouring else need:
                if computation.fingerprint not in timed:
                    timed.add(computation.fingerprint)
                    store = engine.store if stand_in is analysis else {}
                    if isinstance(computation, CrossValidation):
                        _add_model(cost, engine, computation, store)
                    else:
                        _add_test(cost, engine, computation, store)
    return costs


def _add_test(cost: Cost, engine: Engine, test: Computation, store: Store) -> None:
    real, permutation = _seconds(engine, test, test.run, test.batch_size, store)
    cost.real_labels += real
    cost.permutation += permutation


def _add_model(cost: Cost, engine: Engine, validation: CrossValidation, store: Store) -> None:
    # The first fold's solver is kept for the batch, and no other.
    probe = replace(validation, spare_bytes=validation.solver_bytes)
    method, sets = validation.method, validation.sets

    def in_first_fold(labels: np.ndarray, first: int, scratch: dict[Any, Any]) -> Arrays:
        return probe.tally(labels, first, range(1), scratch)

    piece, permutation = _seconds(engine, probe, in_first_fold, method.batch_size, store)
    real = piece * sets / (sets // validation.pieces)
    cost.real_labels += real
    cost.permutation += (
        sets * permutation + validation.share_prepared_again * real / validation.batch_size
    )
    # An ensemble's model is the mean of a whole cross-validation.
    cost.model += real if method.members > 1 else 1.5 * real / sets


def _seconds(
    engine: Engine,
    computation: Computation,
    run_batch: Callable[[np.ndarray, int, dict[Any, Any]], Arrays],
    batch_size: int,
    store: Store,
) -> tuple[float, float]:
    """Return the time of the real labels' first piece, and that of a permutation in a batch."""
    # A tenth of a short run is as much as its estimate is worth.
    labels = engine.labels[1 : 1 + min(batch_size, math.ceil(engine.permutations / 10))]
    name = f"{computation.fingerprint}-seconds-{len(labels)}"
    if (saved := store.get(name)) is None:
        first, scratch = Portion(0, 0, engine.labels[:1]), dict[Any, Any]()
        times = [time.process_time()]
        store[key_of(computation, first)] = evaluate_portion(computation, first, scratch)
        times.append(time.process_time())
        if len(labels):
            run_batch(labels, 1, scratch)
        store[name] = saved = {"seconds": np.diff([*times, time.process_time()])}
    piece, batch = saved["seconds"].tolist()
    return piece, batch / max(len(labels), 1)


def _stand_in(engine: Engine, analysis: Analysis) -> Analysis:
    """Return the analysis with plain edges, or quick colours, in place of its costly steps."""
    features = analysis.features
    if features.in_tangent_space:
        analysis = replace(analysis, features=(features := replace(features, covariances=())))
    if analysis.colouring:
        everyone = np.ones(len(features.values), dtype=bool)
        colours = fit_steps([Colouring("quantile")], features, engine.design.confounds, everyone)[1]
        analysis = replace(analysis, features=colours, steps=())
    return analysis


def _few_edges(analysis: Analysis) -> Analysis:
    features = analysis.features
    some = np.arange(0, features.n_edges, max(1, features.n_edges // _EDGES_SAMPLED))
    values = features.values.reshape(len(features.values), features.modalities, -1)[:, :, some]
    pairs = None if features.pairs is None else features.pairs[some]
    few = Features(values.reshape(len(values), -1), features.modalities, pairs)
    return replace(analysis, features=few, networks=None)


def _step_seconds(engine: Engine, analysis: Analysis) -> float:
    """Return the time of the costly steps in all folds and on everyone, from samples."""
    features, design, seconds = analysis.features, engine.design, 0.0
    n = len(features.values)

    def fitting(step: Step, sample: Features) -> float:
        start = time.process_time()
        fit_steps([step], sample, design.confounds, np.ones(len(sample.values), dtype=bool))
        return time.process_time() - start

    if features.in_tangent_space:
        sample = features.subset(slice(_ROWS_SAMPLED))
        seconds += fitting(TangentSpace(), sample) * n / len(sample.values)
    if analysis.colouring:
        step, sample = Colouring(analysis.colouring), _few_edges(analysis).features
        fitting(step, sample)  # loads the kernels
        seconds += fitting(step, sample) * features.n_edges / sample.n_edges
    return seconds * (1 + analysis.draws * (folds.count_folds(design, analysis.scheme) - 1))


logger = logging.getLogger(__name__)

#: The learning curve's sixteen studies cost about as much as so many whole ones.
_LEARNING_FITS = 8
#: Seconds for what is not timed: starting workers, the report, and a row of ``edges.tsv``.
_STARTING, _REPORT, _A_ROW = 3.0, 3.0, 8e-6


def time_analyses(engine: Engine, planned: Sequence[Planned]) -> list[Cost]:
    """Return the cost of each on this machine."""
    with showing_progress("Timing one fold of each analysis") as show:
        return measure_costs(engine, [each.analysis for each in planned], show)


def announce_time(
    engine: Engine, planned: Sequence[Planned], costs: Sequence[Cost], checks: Sequence[Check]
) -> None:
    """Say how long the rest of the run will take."""
    shared = sum(cost.steps + cost.until(len(engine.labels)) for cost in costs)
    # Which models the checks will repeat is not known yet: about half of those on edge values.
    for each, cost in zip(planned, costs, strict=True):
        if engine.permutations and not each.analysis.colouring:
            fits = (len(checks) + _LEARNING_FITS) / 2 if each.is_model else len(checks)
            shared += fits * cost.real_labels
    rows = sum(each.analysis.features.n_edges for each in planned)
    alone = sum(cost.model for cost in costs) + _REPORT + _A_ROW * rows
    seconds = shared / engine.processes + alone + _STARTING * (engine.processes > 1)
    logger.info(
        "Expected time for %d permutations on %d core(s): roughly %s.",
        *(engine.permutations, engine.processes, duration(seconds)),
    )


def evaluate(
    engine: Engine, planned: Sequence[Planned], costs: Sequence[Cost], executor: Executor | None
) -> dict[Planned, Result]:
    """Run the analyses, showing the share of their time that has passed."""
    analyses = [each.analysis for each in planned]
    for analysis in analyses:
        if step := engine.costly_step(analysis):
            with showing_progress(step.capitalize()) as show:
                engine.fold_stack(analysis, show)
    total = sum(cost.until(len(engine.labels)) for cost in costs) or 1
    what = "Permutations" if engine.permutations else "The real labels"
    with showing_progress(what) as show:
        results = engine.evaluate(
            analyses, executor, lambda done: show(sum(map(Cost.until, costs, done)) / total)
        )
    logger.info("%s: 100%% done.", what)
    return dict(zip(planned, results, strict=True))
