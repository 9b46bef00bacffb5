"""Any scikit-learn classifier or regressor as a method."""

from abc import abstractmethod
from functools import partial
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.pipeline import Pipeline
from sklearn.utils.class_weight import compute_sample_weight
from sklearn.utils.validation import has_fit_parameter

from bids_conn.models.base import (
    Batch,
    Data,
    Fit,
    Method,
    Predictor,
    Seed,
    Solver,
    solve_in_turn,
)
from bids_conn.models.common.linear import training_spread
from bids_conn.models.regressor import Regressor


class Wrapper(Predictor):
    """Fit a fresh, seeded copy of a scikit-learn estimator to each training set.

    An edge's score is its absolute ``coef_`` or its ``feature_importances_``. It is 0 if the
    estimator has neither, or if its features are not edges.

    Parameters
    ----------
    estimator : estimator or Pipeline
        Put any scaling in the pipeline. Every ``random_state`` in it is replaced.
    random_state : int, RandomState or None

    Attributes
    ----------
    estimator_ : the fitted copy, which unlike other methods' models cannot be saved as arrays
    """

    batch_size = 5

    def __init__(self, estimator: Any, random_state: Seed = None) -> None:
        self.estimator = estimator
        self.random_state = random_state

    @abstractmethod
    def _fit_copy(self, values: np.ndarray, labels: np.ndarray, rng: np.random.Generator) -> Any:
        """Return a fitted copy of the estimator."""

    @abstractmethod
    def _outputs(self, fitted: Any, values: np.ndarray) -> np.ndarray:
        """Return a fitted copy's scores."""

    def bind(self, data: Data) -> Solver:
        """Return a solver that fits the training sets of a batch in turn."""
        values = data.values

        def fit(batch: Batch, row: int, fold: int) -> Fit:
            train, rng = batch.train[row, fold], np.random.default_rng(batch.seeds[row, fold])
            labels = batch.labels[row, fold] if batch.labels.ndim == 3 else batch.labels[row]
            fitted = self._fit_copy(values[train], labels[train], rng)
            scored = train if train.all() else ~train
            found = self._outputs(fitted, values[scored])
            scores = np.zeros((len(train), *found.shape[1:]))
            scores[scored] = found
            varies = training_spread(values[train]) > 0
            return scores, {"score": varies * _importances(fitted, values.shape[1])}

        return partial(solve_in_turn, fit)

    def _seeded_copy(self, rng: np.random.Generator) -> Any:
        copy = clone(self.estimator)
        seeded = _named(copy, "random_state")
        return copy.set_params(**{name: int(rng.integers(2**31)) for name in seeded})


class Adapter(Wrapper, Method):
    """A classifier, to which all classes are made to weigh equally.

    That is done by sample weights or, if ``fit`` takes none, by a balanced subsample. A classifier
    whose ``class_weight`` is set is left to do it itself.
    """

    takes_several_groups = True

    def _fit_copy(self, values: np.ndarray, labels: np.ndarray, rng: np.random.Generator) -> Any:
        copy = self._seeded_copy(rng)
        # An SVM can also give a column for each pair of classes.
        copy.set_params(**dict.fromkeys(_named(copy, "decision_function_shape"), "ovr"))
        prefix, classifier = _last_step(copy)
        if isinstance(classifier, Method) or any(_named(copy, "class_weight").values()):
            return copy.fit(values, labels)
        if has_fit_parameter(classifier, "sample_weight"):
            weights = compute_sample_weight("balanced", labels)
            return copy.fit(values, labels, **{f"{prefix}sample_weight": weights})
        classes = [np.flatnonzero(labels == label) for label in np.unique(labels)]
        drawn = [rng.choice(rows, min(map(len, classes)), replace=False) for rows in classes]
        rows = np.sort(np.concatenate(drawn))
        return copy.fit(values[rows], labels[rows])

    def _outputs(self, fitted: Any, values: np.ndarray) -> np.ndarray:
        if hasattr(fitted, "decision_function"):
            return fitted.decision_function(values)
        if hasattr(fitted, "predict_proba"):
            chances = fitted.predict_proba(values)
        else:
            chances = np.eye(len(fitted.classes_))[fitted.predict(values)]
        return chances[:, 1] - 0.5 if chances.shape[1] == 2 else chances

    def _fit(
        self, values: np.ndarray, labels: np.ndarray, families: np.ndarray, rng: np.random.Generator
    ) -> None:
        self.estimator_ = self._fit_copy(values, labels, rng)

    def _score(self, values: np.ndarray) -> np.ndarray:
        return self._outputs(self.estimator_, values)


class RegressorAdapter(Wrapper, Regressor):
    """A regressor, which learns what the mean and the confounds leave of the score."""

    def _fit_copy(self, values: np.ndarray, labels: np.ndarray, rng: np.random.Generator) -> Any:
        return self._seeded_copy(rng).fit(values, labels)

    def _outputs(self, fitted: Any, values: np.ndarray) -> np.ndarray:
        return np.ravel(fitted.predict(values))

    def _fit(self, data: Data, score: np.ndarray, rng: np.random.Generator) -> None:
        self.estimator_ = self._fit_copy(data.values, score, rng)

    def _predict(self, values: np.ndarray) -> np.ndarray:
        return self._outputs(self.estimator_, values)


def _named(estimator: Any, name: str) -> dict[str, Any]:
    """Return the parameters of this name, in the estimator and in all its parts."""
    return {
        key: value for key, value in estimator.get_params().items() if key.split("__")[-1] == name
    }


def _last_step(estimator: Any) -> tuple[str, Any]:
    """Return the prefix of the final classifier's parameters, and the classifier."""
    if not isinstance(estimator, Pipeline):
        return "", estimator
    name, step = estimator.steps[-1]
    prefix, classifier = _last_step(step)
    return f"{name}__{prefix}", classifier


def _importances(fitted: Any, columns: int) -> np.ndarray:
    """Return each column's weight, followed back by name through a pipeline's steps."""
    fitted = getattr(fitted, "best_estimator_", fitted)
    if not isinstance(fitted, Pipeline):
        found = getattr(fitted, "coef_", getattr(fitted, "feature_importances_", []))
        sizes = np.abs(np.atleast_2d(found)).mean(axis=0)  # several classes have a row each
        return sizes if len(sizes) == columns else np.zeros(columns)
    given = [f"x{column}" for column in range(columns)]
    names = given
    for _, step in fitted.steps[:-1]:
        if hasattr(step, "get_feature_names_out"):
            names = step.get_feature_names_out(names)
        elif step not in (None, "passthrough"):
            return np.zeros(columns)
    by_name = dict(zip(names, _importances(fitted[-1], len(names)), strict=True))
    return np.array([by_name.get(name, 0.0) for name in given])
