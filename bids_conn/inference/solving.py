"""Put a batch to a method in the form that it can learn, and give back what the target needs."""

import numpy as np

from bids_conn.inference.baseline import Baseline
from bids_conn.inference.design import Confounds
from bids_conn.models.base import Batch, Outcome, Solver

#: What is left of a score is rounding, if it is smaller than this share of the score.
_ROUNDING = 1e-12


def solve_score(solver: Solver, batch: Batch, confounds: Confounds) -> Outcome:
    """Predict what the confounds leave. Scores get a last axis: prediction and baseline."""
    baselines = np.empty(batch.train.shape)
    if (batch.train == batch.train[0, 0]).all():
        fit = Baseline.fit(batch.labels, confounds, batch.train[0, 0])
        baselines[:] = fit.predict(confounds)[:, None]
    else:
        for row, fold in np.ndindex(batch.seeds.shape):
            fit = Baseline.fit(batch.labels[[row]], confounds, batch.train[row, fold])
            baselines[row, fold] = fit.predict(confounds)
    known = batch.labels[:, None] * batch.train
    left = known - baselines * batch.train
    left[np.abs(left).max(axis=2) <= _ROUNDING * np.abs(known).max(axis=2)] = 0
    outcome = solver(batch._replace(labels=left))

    def with_baseline(part: np.ndarray) -> np.ndarray:
        return np.stack([baselines + part, baselines], axis=-1)

    variants = {name: with_baseline(each) for name, each in (outcome.variants or {}).items()}
    return outcome._replace(scores=with_baseline(outcome.scores), variants=variants)


def solve_classes(
    solver: Solver, batch: Batch, classes: int, at_once: bool, columns: int
) -> Outcome:
    """Classify, all the classes ``at_once`` or else each against the rest.

    A training set with a single class scores everyone, and every edge, zero. One that lacks some
    of several classes chooses among the others.
    """
    members = (batch.labels[..., None] == np.arange(classes)).astype(np.float32)
    present = batch.train.astype(np.float32) @ members > 0
    if present.all():
        return _classify(solver, batch, classes, at_once)
    shape = batch.train.shape + ((classes,) if classes > 2 else ())
    outcome = Outcome(np.zeros(shape), np.zeros((len(batch.labels), columns)), {})
    for row, own in enumerate(present):
        for seen in np.unique(own[own.sum(axis=1) > 1], axis=0):
            sets = (own == seen).all(axis=1)
            labels = (seen * (np.cumsum(seen) - 1)).astype(np.int8)[batch.labels[[row]]]
            train, inner, seeds = (each[row, sets][None] for each in batch[1:4])
            some = Batch(labels, train, inner, seeds, batch.detailed)
            part = _classify(solver, some, seen.sum(), at_once)
            outcome.scores[row, sets] = _among_all(part.scores[0], seen)
            outcome.edge_scores[row] += part.edge_scores[0]
            for name, each in part.details.items():  # only the real labels', which come alone
                outcome.details[name] = outcome.details.get(name, 0) + each
    if classes > 2:
        outcome.details.pop("mean_coefficient", None)
    return outcome


def _classify(solver: Solver, batch: Batch, classes: int, at_once: bool) -> Outcome:
    if classes == 2 or at_once:
        return solver(batch)
    labels = (batch.labels[:, None] == np.arange(classes)[:, None]).astype(np.int8)
    train, inner, seeds = (np.repeat(each, classes, axis=0) for each in batch[1:4])
    found = solver(Batch(labels.reshape(len(train), -1), train, inner, seeds, batch.detailed))

    def by_class(rows: np.ndarray) -> np.ndarray:
        return rows.reshape(-1, classes, *rows.shape[1:])

    # Weights for opposite questions would cancel in a mean.
    details = {
        name: by_class(each).mean(axis=1)
        for name, each in found.details.items()
        if name != "mean_coefficient"
    }
    scores = np.moveaxis(by_class(found.scores), 1, -1)
    return Outcome(scores, by_class(found.edge_scores).mean(axis=1), details)


def _among_all(scores: np.ndarray, seen: np.ndarray) -> np.ndarray:
    """Turn (S, n[, seen]) scores into those of all the classes, the unseen ones below the rest."""
    if seen.all():
        return scores
    own = np.stack([-scores, scores], axis=-1) if scores.ndim == 2 else scores
    complete = np.repeat(own.min(axis=-1, keepdims=True) - 1, len(seen), axis=-1)
    complete[..., seen] = own
    return complete
