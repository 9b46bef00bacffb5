"""How long a run will take, from one timed batch of each analysis, and how far it has come."""

import logging
import math
import time
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from bids_conn.analysis.engine import Analysis, Engine
from bids_conn.analysis.evidence import Evidence
from bids_conn.data.features import Features
from bids_conn.prediction.crossvalidation import CrossValidation
from bids_conn.prediction.folds import count_folds
from bids_conn.prediction.steps.sequence import fit_steps
from bids_conn.resampling.batches import Computation, Executor, Portion, evaluate_portion, key_of
from bids_conn.runtime.processes import one_thread, workers_share_memory
from bids_conn.runtime.progress import duration, showing_progress

logger = logging.getLogger(__name__)

#: A costly step is timed on so many edges, or on so many participants' covariances.
_EDGES_SAMPLED, _ROWS_SAMPLED = 48, 12
#: The learning curve's sixteen studies cost about as much as so many whole ones.
_LEARNING_FITS = 8
#: Seconds for what is not timed: starting interpreters, the report, and a row of ``edges.tsv``.
_STARTING, _REPORT, _A_ROW = 3.0, 3.0, 8e-6
#: What each costly step made of a sample, and in how many seconds.
_Samples = dict[object, tuple[Features, float]]


def estimate_time(
    engine: Engine, analyses: Sequence[Analysis], checks: int = 0, targets: int = 1
) -> list[float]:
    """Log the run's expected time, and return each analysis's seconds for all label vectors.

    Each of so many ``targets`` gets these analyses.
    """
    seconds, further, timed = [0.0] * len(analyses), dict[object, float](), set[str]()
    with one_thread(), showing_progress("Timing one fold of each analysis") as show:
        samples: _Samples = {}
        stand_ins, steps = zip(*(_stand_in(engine, own, samples) for own in analyses), strict=True)
        small = [_in_small(own) for own in stand_ins]
        for computation, *_ in engine.needs(small):  # loads the kernels
            evaluate_portion(computation, Portion(0, 0, engine.labels_of(computation)[:1]), {})
        for k, (own, needs) in enumerate(zip(analyses, engine.needs(stand_ins), strict=True)):
            show(k / len(analyses))
            if step := engine.costly_step(own):  # fitted in each fold, and on everyone
                fits = 1 + own.draws * count_folds(engine.design, own.scheme)
                further[own.features.fingerprint, own.scheme, step] = fits * steps[k]
            # The checks will repeat about half of the models on edge values.
            is_checked = engine.permutations and not own.on_categories
            refits = 1 + ((checks + _LEARNING_FITS) / 2 if is_checked else 0)
            for computation in (c for c in needs if c.fingerprint not in timed):
                timed.add(computation.fingerprint)
                real, permutation = _time_batch(engine, computation)
                seconds[k] += real + engine.permutations * permutation
                further[computation.fingerprint] = refits * real
    cores, rows = engine.processes, targets * sum(own.features.n_edges for own in analyses)
    total = targets * (sum(seconds) + sum(further.values())) / cores
    total += _STARTING * (cores > 1 and not workers_share_memory())
    message = "Expected time for %d permutations on %d core(s): roughly %s."
    logger.info(message, engine.permutations, cores, duration(total + _REPORT + _A_ROW * rows))
    return seconds


def run_with_progress(
    engine: Engine,
    analyses: Sequence[Analysis],
    executor: Executor | None = None,
    seconds: Sequence[float] = (),
    of: str = "",
) -> list[Evidence]:
    """Resample the analyses under a progress bar, on which each weighs its expected ``seconds``."""
    for analysis in analyses:
        if step := engine.costly_step(analysis):
            with showing_progress(step.capitalize()) as show:
                engine.fold_stack(analysis, show)
    weights, vectors = seconds if any(seconds) else None, 1 + engine.permutations
    what = ("Permutations" if engine.permutations else "The real labels") + (of and f" of {of}")
    with showing_progress(what) as show:
        results = engine.resample(
            analyses, executor, lambda done: show(np.average(done, weights=weights) / vectors)
        )
    logger.info("%s: 100%% done.", what)
    return results


def _time_batch(engine: Engine, work: Computation) -> tuple[float, float]:
    """Return the seconds of the real labels and of a permutation, from their first fold alone."""
    size, sets, in_piece, prepared_again = work.batch_size, 1, 1, 0.0
    if isinstance(work, CrossValidation):
        size, sets, in_piece = work.rows_at_once, work.sets, work.sets // work.pieces
        prepared_again = work.share_prepared_again / work.batch_size
        work = replace(work, spare_bytes=work.solver_bytes)  # keeps only the first fold's solver
    # A tenth of a short run is as much as its estimate is worth.
    drawn = engine.labels_of(work)
    labels = drawn[1 : 1 + min(size, math.ceil(engine.permutations / 10))]
    name = f"{work.fingerprint}-seconds-{len(labels)}"
    if (saved := engine.store.get(name)) is None:
        first, scratch = Portion(0, 0, drawn[:1]), dict[Any, Any]()
        times = [time.process_time()]
        engine.store[key_of(work, first)] = evaluate_portion(work, first, scratch)
        times.append(time.process_time())
        if len(labels) and isinstance(work, CrossValidation):
            work.tally(labels, 1, range(1), scratch)
        elif len(labels):
            work.run(labels, 1, scratch)
        engine.store[name] = saved = {"seconds": np.diff([*times, time.process_time()])}
    real, permutation = sets * saved["seconds"] / [in_piece, max(len(labels), 1)]
    return real, permutation + prepared_again * real


def _stand_in(engine: Engine, analysis: Analysis, samples: _Samples) -> tuple[Analysis, float]:
    """Return the analysis without its costly steps, and the seconds of those, from a sample."""
    features, confounds, seconds = analysis.features, engine.design.confounds, 0.0
    for step in (s for s in analysis.steps if s.costly and s.is_needed(features, confounds)):
        by_edge, key = step.gives_categories, (analysis.features.fingerprint, step.costly)
        sample = _few_edges(features) if by_edge else features.subset(slice(_ROWS_SAMPLED))
        for _ in range(0 if key in samples else 1 + by_edge):  # the first of two loads the kernels
            start = time.process_time()
            after = fit_steps([step], sample, confounds, np.ones(len(sample.values), bool))[1]
            samples[key] = after, time.process_time() - start
        after, spent = samples[key]
        seconds += spent * features.values.size / sample.values.size
        if by_edge:  # the sample's categories, shuffled anew for every edge
            tiled = after.values[:, np.arange(features.n_edges) % after.n_edges]
            values = np.random.default_rng(0).permuted(np.ascontiguousarray(tiled), axis=0)
            features = replace(after, values=values, pairs=features.pairs)
        features = replace(features, covariances=())
        analysis = replace(analysis, features=features, steps=() if by_edge else analysis.steps)
    return analysis, seconds


def _in_small(analysis: Analysis) -> Analysis:
    features, logarithms = analysis.features, analysis.logarithms
    few, of_few = _few_edges(features), logarithms and _few_edges(logarithms)
    return replace(analysis, features=few, logarithms=of_few, networks=None, regions=None)


def _few_edges(features: Features) -> Features:
    some = np.arange(0, features.n_edges, max(1, features.n_edges // _EDGES_SAMPLED))
    values = features.values.reshape(len(features.values), features.modalities, -1)[:, :, some]
    pairs = None if features.pairs is None else features.pairs[some]
    return replace(features, values=values.reshape(len(values), -1), pairs=pairs)
