"""Any scikit-learn classifier as a method."""

from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import has_fit_parameter

from bids_conn.models.base import Batch, Data, Method, Outcome, Solver
from bids_conn.models.common.linear import balanced_weights, training_spread


class Adapter(Method):
    """Fit a fresh, seeded copy of a classifier to each training set.

    Classes are made to weigh equally by sample weights or, if ``fit`` takes none, by a balanced
    subsample. A classifier whose ``class_weight`` is set is left to do that itself.

    An edge's score is its absolute ``coef_`` or its ``feature_importances_``. It is 0 if the
    classifier has neither, or if its features are not edges.

    Parameters
    ----------
    estimator : classifier or Pipeline
        Put any scaling in the pipeline. Every ``random_state`` in it is replaced.
    random_state : int, RandomState or None

    Attributes
    ----------
    estimator_ : the fitted copy, which unlike other methods' models cannot be saved as arrays
    """

    batch_size = 5

    def __init__(
        self, estimator: Any, random_state: int | np.random.RandomState | None = None
    ) -> None:
        self.estimator = estimator
        self.random_state = random_state

    def bind(self, data: Data) -> Solver:
        """Return a solver that fits the training sets of a batch in turn."""
        values = data.values

        def solve(batch: Batch) -> Outcome:
            scores = np.zeros(batch.train.shape)
            edge_scores = np.zeros((len(scores), values.shape[1]))
            for row, fold in np.ndindex(batch.seeds.shape):
                train, rng = batch.train[row, fold], np.random.default_rng(batch.seeds[row, fold])
                fitted = _fit_copy(self.estimator, values[train], batch.labels[row, train], rng)
                if not train.all():
                    scores[row, fold, ~train] = _scores(fitted, values[~train])
                varies = training_spread(values[train]) > 0
                edge_scores[row] += varies * _importances(fitted, values.shape[1])
            return Outcome(scores, edge_scores, {})

        return solve

    def _fit(
        self, values: np.ndarray, labels: np.ndarray, families: np.ndarray, rng: np.random.Generator
    ) -> None:
        self.estimator_ = _fit_copy(self.estimator, values, labels, rng)

    def _score(self, values: np.ndarray) -> np.ndarray:
        return _scores(self.estimator_, values)


def _fit_copy(
    estimator: Any, values: np.ndarray, labels: np.ndarray, rng: np.random.Generator
) -> Any:
    copy = clone(estimator)
    parameters = copy.get_params()
    seeded = [name for name in parameters if name.split("__")[-1] == "random_state"]
    copy.set_params(**{name: int(rng.integers(2**31)) for name in seeded})
    if isinstance(_last_step(copy)[1], Method) or any(
        name.split("__")[-1] == "class_weight" and value for name, value in parameters.items()
    ):
        return copy.fit(values, labels)
    prefix, classifier = _last_step(copy)
    if has_fit_parameter(classifier, "sample_weight"):
        return copy.fit(values, labels, **{f"{prefix}sample_weight": balanced_weights(labels)})
    size = np.bincount(labels).min()
    drawn = [rng.choice(np.flatnonzero(labels == label), size, replace=False) for label in (0, 1)]
    rows = np.sort(np.concatenate(drawn))
    return copy.fit(values[rows], labels[rows])


def _last_step(estimator: Any) -> tuple[str, Any]:
    """Return the prefix of the final classifier's parameters, and the classifier."""
    if not isinstance(estimator, Pipeline):
        return "", estimator
    name, step = estimator.steps[-1]
    prefix, classifier = _last_step(step)
    return f"{name}__{prefix}", classifier


def _scores(fitted: Any, values: np.ndarray) -> np.ndarray:
    if hasattr(fitted, "decision_function"):
        return fitted.decision_function(values)
    if hasattr(fitted, "predict_proba"):
        return fitted.predict_proba(values)[:, 1] - 0.5
    return fitted.predict(values) - 0.5


def _importances(fitted: Any, columns: int) -> np.ndarray:
    """Return each column's weight, followed back by name through a pipeline's steps."""
    fitted = getattr(fitted, "best_estimator_", fitted)
    if not isinstance(fitted, Pipeline):
        found = np.ravel(getattr(fitted, "coef_", getattr(fitted, "feature_importances_", [])))
        return np.abs(found) if len(found) == columns else np.zeros(columns)
    given = [f"x{column}" for column in range(columns)]
    names = given
    for _, step in fitted.steps[:-1]:
        if hasattr(step, "get_feature_names_out"):
            names = step.get_feature_names_out(names)
        elif step not in (None, "passthrough"):
            return np.zeros(columns)
    by_name = dict(zip(names, _importances(fitted[-1], len(names)), strict=True))
    return np.array([by_name.get(name, 0.0) for name in given])
