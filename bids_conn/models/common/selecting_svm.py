"""The classifier of the methods that end in a linear support vector machine."""

import numpy as np

from bids_conn.models.common.selecting import Examples, Parameters, SelectingMethod
from bids_conn.models.common.svm_solver import COSTS, svm_path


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
