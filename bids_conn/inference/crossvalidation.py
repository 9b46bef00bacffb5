"""Cross-validate one method on one matrix, for real and permuted labels alike."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from bids_conn.inference import folds
from bids_conn.inference.batches import Arrays
from bids_conn.inference.design import Design
from bids_conn.inference.features import Features
from bids_conn.inference.steps.base import Step
from bids_conn.inference.steps.sequence import fit_steps
from bids_conn.inference.targets.base import Target
from bids_conn.models.base import Batch, Data, Method, Outcome, Solver, snap_to_zero

#: Memory that one process may spend on keeping its folds' solvers between batches.
_SOLVER_BYTES = 1.5e9
#: Where they do not all fit, this many permutations share each new solver.
_LONG_BATCH = 200
#: The most held-out scores that a method is asked for at once.
_MOST_SCORES = 10_000_000


class _Part(NamedTuple):
    """Some label vectors of a batch in some of their folds."""

    rows: slice
    solver: Solver
    splits: list[folds.Splits]


@dataclass
class CrossValidation:
    """Gives each label vector's metric and largest edge score."""

    method: Method
    design: Design
    scheme: folds.Scheme
    seed: int
    n_edges: int
    #: (n, columns), or (folds, n, columns) after costly steps were fitted in each fold.
    values: np.ndarray
    #: Those that are still to be fitted in each fold, where folds are label-free.
    steps: Sequence[Step]
    #: (folds, n) bool where folds are label-free; None where each label vector draws its own.
    fixed_train: np.ndarray | None
    fingerprint: str
    batch_size: int = field(init=False)

    def __post_init__(self) -> None:
        all_kept = self.fixed_train is None or len(self.fixed_train) <= self._solvers_kept
        self.batch_size = self.method.batch_size if all_kept else _LONG_BATCH

    def run(self, labels: np.ndarray, first: int, scratch: dict[Any, Any]) -> Arrays:
        """Evaluate permutations ``first`` onwards; see :class:`~.batches.Computation`."""
        members, n = self.method.members, labels.shape[1]
        scores = np.zeros((len(labels), members, n))
        sums: Arrays = {}
        divide = self._redrawn_parts if self.fixed_train is None else self._fixed_parts
        for rows, solver, splits in divide(labels, first, scratch):
            train, inner, seeds = (np.stack(arrays) for arrays in zip(*splits, strict=True))
            batch = Batch(labels[rows], train, inner, seeds, detailed=first == 0)
            outcome = _solve(solver, batch, self.values.shape[-1])
            held_out = np.where(train, 0.0, outcome.scores)
            scores[rows] += held_out.reshape(len(train), members, -1, n).sum(axis=2)
            for name, part in {"edge_scores": outcome.edge_scores, **outcome.details}.items():
                if name not in sums:
                    sums[name] = np.zeros((len(labels), part.shape[1]))
                sums[name][rows] += part
        if not np.isfinite(scores).all():
            raise FloatingPointError(f"{self.method!r} gave a score that is not a finite number.")
        return self._summarise(labels, first, scores, sums)

    def _summarise(
        self, labels: np.ndarray, first: int, scores: np.ndarray, sums: Arrays
    ) -> Arrays:
        fits = self.method.members * folds.count_folds(self.design, self.scheme)
        mean_scores = snap_to_zero(scores.mean(axis=1))
        arrays = {
            "statistic": self.design.target.metric(labels, mean_scores),
            "largest": sums["edge_scores"].max(axis=1) / fits,
        }
        if first == 0:
            # An edge of joined connectomes is represented by the modality that scores highest.
            shape = (1, -1, self.n_edges)
            best = sums["edge_scores"].reshape(shape).argmax(axis=1, keepdims=True)
            for name, total in sums.items():
                arrays[f"edge:{name}"] = np.take_along_axis(total.reshape(shape), best, 1)[0] / fits
            arrays["scores"] = mean_scores
            arrays["member_scores"] = snap_to_zero(scores)
        return arrays

    def _redrawn_parts(
        self, labels: np.ndarray, first: int, scratch: dict[Any, Any]
    ) -> Iterator[_Part]:
        if not scratch:
            confounds = self.design.confounds.terms if self.design.is_adjusted else None
            scratch[None] = self.method.bind(Data(np.asarray(self.values), confounds))
        members = self.method.members
        each = members * folds.count_folds(self.design, self.scheme) * labels.shape[1]
        for rows in _slices(len(labels), max(1, _MOST_SCORES // each)):
            splits = [
                folds.stratified_splits(
                    self.design, self.scheme, labels[row], members, self.seed, first + row
                )
                for row in range(rows.start, rows.stop)
            ]
            yield _Part(rows, scratch[None], splits)

    def _fixed_parts(
        self, labels: np.ndarray, first: int, scratch: dict[Any, Any]
    ) -> Iterator[_Part]:
        assert self.fixed_train is not None
        for fold, train in enumerate(np.asarray(self.fixed_train)):
            solver = scratch.get(fold) or self.method.bind(Data(self._fold_values(fold, train)))
            if fold < self._solvers_kept:
                scratch[fold] = solver
            splits = self._splits_within(fold, train, labels, first)
            for rows in _slices(len(labels), self.method.batch_size):
                yield _Part(rows, solver, splits[rows])

    def _splits_within(
        self, fold: int, train: np.ndarray, labels: np.ndarray, first: int
    ) -> list[folds.Splits]:
        if self.method.needs_fixed_folds:
            return [folds.label_free_splits(self.design, train, self.seed, fold)] * len(labels)
        return [
            folds.splits_within(self.design, train, row, self.method.members, self.seed, k, fold)
            for k, row in enumerate(labels, first)
        ]

    def _fold_values(self, fold: int, train: np.ndarray) -> np.ndarray:
        values = np.asarray(self.values)
        if values.ndim == 3:
            return values[fold] if values.dtype == np.int8 else values[fold].astype(np.float64)
        return fit_steps(self.steps, Features(values), self.design.confounds, train)[1].values

    @property
    def _solvers_kept(self) -> int:
        n, columns = self.values.shape[-2:]
        cell = 4 if self.values.dtype == np.int8 else 16
        decompositions = 48 * n * n if self.method.needs_fixed_folds else 0
        return int(_SOLVER_BYTES // (cell * n * columns + decompositions))


@dataclass
class FixedSplit:
    """Gives each label vector's metric for a model that was fitted on other people."""

    target: Target
    scores: np.ndarray
    fingerprint: str
    batch_size: int = 1000

    def run(self, labels: np.ndarray, first: int, scratch: dict[Any, Any]) -> Arrays:
        """Evaluate permutations ``first`` onwards; see :class:`~.batches.Computation`."""
        arrays = {"statistic": self.target.metric(labels, self.scores)}
        return {**arrays, "scores": self.scores[None]} if first == 0 else arrays


def _slices(length: int, step: int) -> list[slice]:
    return [slice(start, min(start + step, length)) for start in range(0, length, step)]


def _solve(solver: Solver, batch: Batch, n_columns: int) -> Outcome:
    """Run a solver. A training set with a single class scores everyone, and every edge, zero."""
    differs = batch.labels[:, None] != batch.labels[:, :1, None]
    trainable = (batch.train & differs).any(axis=2) & (batch.train & ~differs).any(axis=2)
    if trainable.all():
        return solver(batch)
    outcome = Outcome(np.zeros(batch.train.shape), np.zeros((len(batch.labels), n_columns)), {})
    for row in np.flatnonzero(trainable.any(axis=1)):
        usable = trainable[row]
        splits = (each[row, usable][None] for each in (batch.train, batch.inner, batch.seeds))
        train, inner, seeds = splits
        part = solver(Batch(batch.labels[row][None], train, inner, seeds, batch.detailed))
        outcome.scores[row, usable] = part.scores[0]
        outcome.edge_scores[row] = part.edge_scores[0]
        outcome.details.update(part.details)  # only the real labels have any, and they come alone
    return outcome
