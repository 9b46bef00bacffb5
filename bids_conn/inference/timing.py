"""How long analyses will take, from timing a little of each on this machine."""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from bids_conn.inference import folds
from bids_conn.inference.batches import (
    Arrays,
    Computation,
    Portion,
    Store,
    evaluate_portion,
    key_of,
)
from bids_conn.inference.crossvalidation import CrossValidation
from bids_conn.inference.engine import Analysis, Engine
from bids_conn.inference.features import Features
from bids_conn.inference.steps.base import Step
from bids_conn.inference.steps.colouring import Colouring
from bids_conn.inference.steps.sequence import fit_steps
from bids_conn.inference.steps.tangent import TangentSpace
from bids_conn.runtime.threads import one_thread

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
    cost.permutation += sets * permutation + validation.share_rebound * real / validation.batch_size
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
