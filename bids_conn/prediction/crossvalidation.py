"""Cross-validate a method for many label vectors, with each fold's solver and baseline."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from bids_conn.data.design import Confounds, Design
from bids_conn.data.features import Features
from bids_conn.models.base import Batch, Data, Method, Outcome, Predictor, Solver
from bids_conn.models.common.views import AdjustedMatrix, Matrix
from bids_conn.prediction import folds
from bids_conn.prediction.steps.base import Step, prefixed, under
from bids_conn.prediction.steps.confounds import Regression
from bids_conn.prediction.steps.sequence import fit_lazily, view_after
from bids_conn.prediction.targets import Target
from bids_conn.resampling.batches import MOST_RESULTS, SPARE_BYTES, Arrays

#: What is left of a score is rounding, if it is smaller than this share of the score.
_ROUNDING = 1e-12
#: The real labels' folds are done in at most so many pieces.
_MOST_PIECES = 20
#: Where the folds' solvers cannot all be kept, this many permutations share each new solver.
_LONG_BATCH = 200
#: The most held-out scores that a method is asked for at once.
_MOST_SCORES = 10_000_000


class Baseline(NamedTuple):
    """The regression that edges get, fitted to L vectors of scores."""

    #: (L,) the training means.
    means: np.ndarray
    regression: Regression | None

    @classmethod
    def fit(cls, scores: np.ndarray, confounds: Confounds, train: np.ndarray) -> Self:
        """Fit (L, n) scores on an (n,) training set."""
        regression = Regression() if confounds.terms.size else None
        if regression:
            regression.fit(Features(scores.T), confounds, train, 1)
        return cls(scores[:, train].mean(axis=1), regression)

    def predict(self, confounds: Confounds) -> np.ndarray:
        """Return anyone's (L, n) baselines."""
        n = len(confounds.covariates)
        fitted = self.regression.fitted(confounds).T if self.regression else np.zeros(n)
        return self.means[:, None] + fitted

    def arrays(self) -> Arrays:
        """Return what a saved model keeps."""
        own = self.regression.arrays() if self.regression else {}
        return prefixed("baseline", {"means": self.means, **own})

    @classmethod
    def restore(cls, arrays: Arrays) -> Self | None:
        """Return the baseline among a saved model's arrays, or None if it is a classifier's."""
        own = under("baseline", arrays)
        return cls(own["means"], Regression.restore(own)) if own else None


def held_out_baselines(score: np.ndarray, confounds: Confounds, train: np.ndarray) -> np.ndarray:
    """Return (n, 2): everyone's baseline and training mean, over the sets that hold them out."""
    fits = [Baseline.fit(score[None], confounds, each) for each in train]
    both = [[fit.predict(confounds)[0], np.resize(fit.means, len(score))] for fit in fits]
    return (np.sum(np.array(both) * ~train[:, None], axis=0) / np.sum(~train, axis=0)).T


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


class _Part(NamedTuple):
    """Some label vectors of a batch in some of their folds."""

    rows: slice
    solver: Solver
    splits: list[folds.Splits]
    #: The rounds that its training sets belong to, and the number of the first set in each.
    rounds: slice
    first_fold: int


@dataclass
class CrossValidation:
    """Gives each label vector's metric and largest edge score.

    A round holds out everyone once. There is one for each member in each draw of the folds, and
    their scores are averaged.
    """

    method: Predictor
    target: Target
    scheme: folds.Scheme
    seed: int
    n_edges: int
    #: (n, columns), or (sets, n, columns) after costly steps were fitted in each fold.
    values: np.ndarray
    #: Those that are still to be fitted in each fold, where folds are label-free.
    steps: Sequence[Step]
    #: (sets, n) bool where folds are label-free; None where each label vector draws its own.
    fixed_train: np.ndarray | None
    fingerprint: str
    draws: int = 1
    #: Memory that a process may spend on keeping its folds' solvers between batches.
    spare_bytes: float = SPARE_BYTES
    #: (n, columns) Fisher's z, where the values are matrix logarithms; see :attr:`~.Data.edges`.
    edges: np.ndarray | None = None
    batch_size: int = field(init=False)

    def __post_init__(self) -> None:
        own, most = self.rows_at_once, min(_LONG_BATCH, MOST_RESULTS // self.values.shape[-1])
        self.batch_size = own * max(most // own, 1) if self.share_prepared_again else own

    @property
    def rows_at_once(self) -> int:
        """How many label vectors the method is given together."""
        return min(self.method.batch_size, max(MOST_RESULTS // (2 * self.values.shape[-1]), 1))

    @property
    def design(self) -> Design:
        """That of the target."""
        return self.target.design

    @cached_property
    def sets(self) -> int:
        """How many sets of folds a round has; fixed ones are counted over all their draws."""
        is_fixed = self.fixed_train is not None
        return folds.count_folds(self.design, self.scheme) * (self.draws if is_fixed else 1)

    @property
    def share_prepared_again(self) -> float:
        """The share of the folds that must be prepared anew for each batch."""
        return 0.0 if self.fixed_train is None else max(1 - self._solvers_kept / self.sets, 0)

    @property
    def pieces(self) -> int:
        """See :class:`~.batches.Divisible`."""
        return min(self.sets, _MOST_PIECES)

    def run(self, labels: np.ndarray, first: int, scratch: dict[Any, Any]) -> Arrays:
        """Evaluate permutations ``first`` onwards; see :class:`~.batches.Computation`."""
        return self._finish(labels, first, self.tally(labels, first, range(self.sets), scratch))

    def run_piece(self, labels: np.ndarray, piece: int, scratch: dict[Any, Any]) -> Arrays:
        """See :class:`~.batches.Divisible`."""
        bounds = (self.sets * each // self.pieces for each in (piece, piece + 1))
        return self.tally(labels, 0, range(*bounds), scratch)

    def assemble(self, labels: np.ndarray, parts: Sequence[Arrays]) -> Arrays:
        """See :class:`~.batches.Divisible`."""
        names = dict.fromkeys(name for part in parts for name in part)
        sums = {name: np.sum([p[name] for p in parts if name in p], axis=0) for name in names}
        return self._finish(labels, 0, sums)

    def tally(self, labels: np.ndarray, first: int, some: range, scratch: dict[Any, Any]) -> Arrays:
        """Return the sums over some of the :attr:`sets`, which those of the others add to."""
        target, n = self.target, labels.shape[1]
        # Only the real labels keep their rounds apart.
        shape = (len(labels), self._rounds if first == 0 else 1, n, *target.output_shape)
        totals: Arrays = defaultdict(lambda: np.zeros(shape))
        sums: Arrays = defaultdict(lambda: np.zeros((len(labels), self.values.shape[-1])))
        fold_of = np.zeros(shape[1:3], dtype=np.int64)
        divide = self._redrawn_parts if self.fixed_train is None else self._fixed_parts
        for rows, solver, splits, rounds, first_fold in divide(labels, first, some, scratch):
            train, inner, seeds = (np.stack(arrays) for arrays in zip(*splits, strict=True))
            outcome = self._solve(solver, Batch(labels[rows], train, inner, seeds, first == 0))
            by_round = (len(train), rounds.stop - rounds.start if first == 0 else 1, -1, n)
            for name, scores in {"": outcome.scores, **(outcome.variants or {})}.items():
                held_out = np.where(train.T, 0.0, scores.T).T.reshape(by_round + shape[3:])
                totals[name][rows, rounds if first == 0 else slice(1)] += held_out.sum(axis=2)
            for name, part in {"edge_scores": outcome.edge_scores, **outcome.details}.items():
                sums[name][rows] += part
            if first == 0:
                in_fold = ~train.reshape(by_round)[0]
                fold_of[rounds] += in_fold.any(axis=1) * (1 + first_fold + in_fold.argmax(axis=1))
            del solver, outcome  # before the next is made
        return prefixed("scores", totals) | prefixed("edges", sums) | {"folds": fold_of}

    def _finish(self, labels: np.ndarray, first: int, tally: Arrays) -> Arrays:
        target, fold_of = self.target, tally["folds"]
        totals, sums = under("scores", tally), under("edges", tally)
        if not np.isfinite(totals[""]).all():
            raise FloatingPointError(f"{self.method!r} gave a score that is not a finite number.")
        means = {
            name: target.decision_scores(each.sum(axis=1) / self._rounds)
            for name, each in totals.items()
        }
        arrays = {
            "statistic": target.metric(labels, means[""]),
            "largest": sums["edge_scores"].max(axis=1) / self._fits,
        }
        if first == 0:
            arrays |= self._edge_columns(sums) | self._further_figures(totals[""][0], means)
            is_one_draw = (fold_of == fold_of[0]).all()
            arrays |= {"scores": means[""], "folds": np.where(is_one_draw, fold_of[:1], np.nan)}
        return arrays

    @property
    def _rounds(self) -> int:
        return self.method.members * self.draws

    @property
    def _fits(self) -> int:
        return self._rounds * folds.count_folds(self.design, self.scheme)

    def _solve(self, solver: Solver, batch: Batch) -> Outcome:
        if not isinstance(self.method, Method):
            return solve_score(solver, batch, self.design.confounds)
        classes, at_once = len(self.design.term.names), self.method.takes_several_groups
        return solve_classes(solver, batch, classes, at_once, self.values.shape[-1])

    def _edge_columns(self, sums: Arrays) -> Arrays:
        # An edge of joined connectomes is represented by the modality that scores highest.
        shape = (1, -1, self.n_edges)
        best = sums["edge_scores"].reshape(shape).argmax(axis=1, keepdims=True)
        return {
            f"edge:{name}": np.take_along_axis(total.reshape(shape), best, 1)[0] / self._fits
            for name, total in sums.items()
        }

    def _further_figures(self, rounds: np.ndarray, means: Arrays) -> Arrays:
        """Return the metric of each part of the model, and the accuracy of single members."""
        target = self.target
        figures = {
            f"figure:{target.metric_column}_{name}": target.metric(target.values[None], each)
            for name, each in means.items()
            if name
        }
        if self.method.members > 1 and isinstance(self.method, Method):
            accuracies = [
                target.performance(each)["accuracy"] for each in target.decision_scores(rounds)
            ]
            figures["figure:mean_member_accuracy"] = np.array([np.mean(accuracies)])
        return figures

    def _redrawn_parts(
        self, labels: np.ndarray, first: int, some: range, scratch: dict[Any, Any]
    ) -> Iterator[_Part]:
        design = self.design
        if not scratch:
            confounds = design.confounds.terms if design.is_adjusted else None
            data = Data(self._readable(self._matrix(self.values)), confounds, None, design.families)
            scratch[None] = self.method.bind(data)
        each = self._fits * labels.shape[1] * math.prod(self.target.output_shape)
        for rows in _slices(len(labels), max(1, _MOST_SCORES // each)):
            splits = [
                folds.stratified_splits(
                    design, self.scheme, labels[row], self._rounds, self.seed, first + row
                )
                for row in range(rows.start, rows.stop)
            ]
            chosen = np.isin(np.arange(self._fits) % self.sets, some)
            splits = [folds.Splits(*(field[chosen] for field in each)) for each in splits]
            yield _Part(rows, scratch[None], splits, slice(0, self._rounds), some.start)

    def _fixed_parts(
        self, labels: np.ndarray, first: int, some: range, scratch: dict[Any, Any]
    ) -> Iterator[_Part]:
        assert self.fixed_train is not None
        members, n_folds = self.method.members, len(self.fixed_train) // self.draws
        for number in some:
            train = np.asarray(self.fixed_train[number])
            solver = scratch.get(number) or self.method.bind(self._fold_data(number, train))
            if number < self._solvers_kept:
                scratch[number] = solver
            splits = self._splits_within(number, train, labels, first)
            draw, fold = divmod(number, n_folds)
            rounds = slice(draw * members, (draw + 1) * members)
            for rows in _slices(len(labels), self.rows_at_once):
                yield _Part(rows, solver, splits[rows], rounds, fold)
            del solver

    def _fold_data(self, fold: int, train: np.ndarray) -> Data:
        is_regressed = any(isinstance(step, Regression) for step in self.steps)
        removed = self.design.confounds.terms if is_regressed else None
        values = self.values[fold] if self.values.ndim == 3 else self.values
        edges: Any = None if self.edges is None else self._matrix(self.edges, train)
        own = self._matrix(values, None if self.values.ndim == 3 else train)
        return Data(self._readable(own), None, removed, self.design.families, edges)

    def _matrix(self, values: np.ndarray, train: np.ndarray | None = None) -> Matrix:
        """Return values after the steps, if there is a training set to fit those on."""
        features = Features(values, values.shape[1] // self.n_edges)
        confounds = self.design.confounds
        if train is None:
            return view_after((), features, confounds)
        return fit_lazily(self.steps, features, confounds, train).matrix(confounds)

    def _readable(self, matrix: Matrix) -> Any:
        if not (self.method.reads_blocks and isinstance(matrix, AdjustedMatrix)):
            return np.asarray(matrix)
        return replace(matrix, precision=matrix.source.dtype.type)

    def _splits_within(
        self, fold: int, train: np.ndarray, labels: np.ndarray, first: int
    ) -> list[folds.Splits]:
        if self.method.needs_fixed_folds:
            return [folds.label_free_splits(self.design, train, self.seed, fold)] * len(labels)
        return [
            folds.splits_within(self.design, train, row, self.method.members, self.seed, k, fold)
            for k, row in enumerate(labels, first)
        ]

    @property
    def solver_bytes(self) -> int:
        """About how much memory a fold's solver holds."""
        n, columns = self.values.shape[-2:]
        cell = 4.0 if self.values.dtype == np.int8 else self.method.bytes_a_value
        if self.method.reads_blocks and self.values.ndim == 2:
            # Each step but the regression leaves a copy, and that leaves its slopes.
            copies = sum(not isinstance(step, Regression) for step in self.steps)
            slopes = (2 + self.design.confounds.terms.shape[1]) / n
            cell += 8 * (copies + slopes) * (1 if self.edges is None else 2)
        decompositions = 24 * n * min(n, 2 * columns) if self.method.needs_fixed_folds else 0
        return 1 + int(cell * n * columns) + decompositions

    @property
    def _solvers_kept(self) -> int:
        return int(self.spare_bytes // self.solver_bytes)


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
