"""Methods that select edges, then fit a classifier to them.

Edges are selected afresh in every inner training set. Were they selected once, the inner folds
would be scored on edges that they helped to choose, and tuning would reward overfitting.
"""

from abc import abstractmethod
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, ClassVar, NamedTuple

import numpy as np

from bids_conn.models.base import (
    ZERO_SCORE,
    Batch,
    Data,
    Fit,
    Method,
    Solver,
    batch_of_everyone,
    solve_in_turn,
)
from bids_conn.models.common.linear import NEGLIGIBLE_SPREAD
from bids_conn.models.common.moments import Moments
from bids_conn.models.common.splitting import INNER_FOLDS
from bids_conn.models.common.svm_solver import COSTS, svm_path

#: A classifier's fitted attributes, by name.
Parameters = Mapping[str, Any]


class Split(NamedTuple):
    """One outer training set, followed by those of its inner ones that can be used."""

    #: (n,) int8.
    labels: np.ndarray
    #: (n,): the inner fold, or -1 outside the outer training set.
    folds: np.ndarray
    #: (k, INNER_FOLDS) bool: the folds that make up each training set.
    sets: np.ndarray
    #: (k, n) bool: who is in each.
    train: np.ndarray


class Coding(NamedTuple):
    """How d features are made from edges."""

    #: (d,) int: the edge behind each feature.
    edges: np.ndarray
    #: (d,): the edge's mean or, for an indicator, the colour that it marks.
    centres: np.ndarray
    #: (d,): 1 / standard deviation, or 0 for an indicator.
    scales: np.ndarray

    def features(self, values: np.ndarray) -> np.ndarray:
        """Return the (n, d) float64 features of (n, edges) values."""
        features = values.take(self.edges, axis=1).astype(np.float64, copy=False)
        if not self.scales.any():
            return (features == self.centres).astype(np.float64)
        features -= self.centres
        features *= self.scales
        return features


class Examples(NamedTuple):
    """What a classifier learns from."""

    #: (m, d), with d > 0.
    features: np.ndarray
    #: (m,) int8, with both classes.
    labels: np.ndarray
    #: (d,) int: the edge behind each feature.
    edges: np.ndarray


class Selection(NamedTuple):
    """The edges that each of a split's k training sets selects."""

    #: For each training set, the candidates among which tuning chooses. The simplest is first.
    codings: list[list[Coding]]
    #: (edges,) statistics of the outer training set, by name.
    statistics: dict[str, np.ndarray]


class Trained(NamedTuple):
    """The tuned model of one outer training set."""

    coding: Coding
    #: (n, d), for everyone.
    features: np.ndarray
    setting: float
    parameters: Parameters
    statistics: dict[str, np.ndarray]


def standardising(moments: Moments, training_set: int, edges: np.ndarray) -> Coding:
    """Return the coding that standardises these edges, none of them constant."""
    return Coding(edges, moments.mean[training_set, edges], 1 / moments.spread[training_set, edges])


class SelectingMethod(Method):
    """Select edges and tune one setting of a classifier, both inside each training set.

    Tuning goes by the mean balanced accuracy of the inner folds. A training set that selects
    no edge scores everyone 0.

    Attributes
    ----------
    edges_, centres_, scales_ : (features,) arrays
        The fields of :class:`Coding`.
    setting_ : float
        The chosen setting.
    """

    #: Candidates for the classifier's setting. The most cautious is first, and wins ties.
    _settings: ClassVar[tuple[float, ...]]

    @abstractmethod
    def _selector(self, values: np.ndarray) -> Callable[[Split], Selection]:
        """Check the parameters, and return the function that selects among these edges."""

    @abstractmethod
    def _learn(self, examples: Examples, setting: float) -> Parameters:
        """Fit the classifier."""

    @abstractmethod
    def _trial_scores(self, examples: Examples, others: np.ndarray) -> np.ndarray:
        """Fit the classifier with every setting, and return (settings, others) scores."""

    @abstractmethod
    def _judge_edges(self, trained: Trained, scores: np.ndarray, split: Split) -> Parameters:
        """Return (edges,) arrays for one fit: ``score``, and any details."""

    def _decide(self, parameters: Parameters, features: np.ndarray) -> np.ndarray:
        """Return the classifier's scores."""
        return features @ parameters["coef_"] + parameters["intercept_"]

    def bind(self, data: Data) -> Solver:
        """Return a solver that tunes and fits each training set of a batch in turn.

        Parameters
        ----------
        data : Data
            The (participants, edges) matrix.
        """
        values = data.values
        select = self._selector(values)

        def fit(batch: Batch, row: int, fold: int) -> Fit:
            split = _split(batch.labels[row], batch.inner[row, fold])
            trained, scores = self._train(values, split, select(split)), np.zeros(len(values))
            if trained.parameters:
                scores = self._decide(trained.parameters, trained.features)
            return scores, self._judge_edges(trained, scores, split)

        return partial(solve_in_turn, fit)

    def _fit(
        self, values: np.ndarray, labels: np.ndarray, families: np.ndarray, rng: np.random.Generator
    ) -> None:
        split = _split(labels, batch_of_everyone(labels, families, rng).inner[0, 0])
        trained = self._train(values, split, self._selector(values)(split))
        self.edges_, self.centres_, self.scales_ = trained.coding
        self.setting_ = trained.setting
        self.__dict__.update(trained.parameters or {"coef_": np.zeros(0), "intercept_": 0.0})

    def anonymise(self, values: np.ndarray) -> None:
        """Set to 0 the means that are 0 but for rounding, as those of paired scans are.

        Means are summed about the first participant, so their rounding errors follow that row.

        Parameters
        ----------
        values : (participants, edges) array
        """
        is_rounding = np.abs(self.centres_) * self.scales_ < NEGLIGIBLE_SPREAD
        self.centres_ = np.where(is_rounding & (self.scales_ > 0), 0.0, self.centres_)

    def _score(self, values: np.ndarray) -> np.ndarray:
        if not len(self.edges_):
            return np.zeros(len(values))
        coding = Coding(self.edges_, self.centres_, self.scales_)
        return self._decide(vars(self), coding.features(values))

    def _train(self, values: np.ndarray, split: Split, selection: Selection) -> Trained:
        # Rounding must not break ties.
        errors = self._inner_errors(values, split, selection).round(10)
        candidate, index = np.unravel_index(errors.argmin(), errors.shape)
        coding, setting = selection.codings[0][candidate], self._settings[index]
        features, train = coding.features(values), split.train[0]
        examples = Examples(features[train], split.labels[train], coding.edges)
        parameters = self._learn(examples, setting) if features.size else {}
        return Trained(coding, features, setting, parameters, selection.statistics)

    def _inner_errors(self, values: np.ndarray, split: Split, selection: Selection) -> np.ndarray:
        """Return (candidates, settings) sums, over inner folds and classes, of the error rate."""
        errors = np.zeros((len(selection.codings[0]), len(self._settings)))
        for train, codings in zip(split.train[1:], selection.codings[1:], strict=True):
            held_out = split.train[0] & ~train
            truth = split.labels[held_out]
            weights = 1 / np.bincount(truth)[truth]
            for candidate, coding in enumerate(codings):
                if len(coding.edges):
                    features = coding.features(values)
                    examples = Examples(features[train], split.labels[train], coding.edges)
                    positive = self._trial_scores(examples, features[held_out]) >= ZERO_SCORE
                    errors[candidate] += (positive != truth) @ weights
        return errors


def _split(labels: np.ndarray, folds: np.ndarray) -> Split:
    """Return the split, without inner folds that are empty or leave only one class behind."""
    member = folds == np.arange(INNER_FOLDS)[:, None]
    counts = np.stack([member[:, labels == label].sum(axis=1) for label in (0, 1)], axis=1)
    usable = counts.any(axis=1) & (counts < counts.sum(axis=0)).all(axis=1)
    sets = np.vstack([np.ones(INNER_FOLDS, dtype=bool), ~np.eye(INNER_FOLDS, dtype=bool)[usable]])
    return Split(labels, folds, sets, sets @ member)


class SelectingSvm(SelectingMethod):
    """A class-balanced linear SVM on the selected features. Its setting is C × features."""

    _settings = COSTS

    def _learn(self, examples: Examples, setting: float) -> Parameters:
        costs = COSTS[: COSTS.index(setting) + 1]
        weights, intercepts = svm_path(examples.features, examples.labels, costs)
        return {"coef_": weights[-1], "intercept_": float(intercepts[-1])}

    def _trial_scores(self, examples: Examples, others: np.ndarray) -> np.ndarray:
        weights, intercepts = svm_path(examples.features, examples.labels, COSTS)
        return weights @ others.T + intercepts[:, None]
