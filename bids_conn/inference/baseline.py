"""What the confounds alone predict of a score: the training mean, if there are none."""

from typing import NamedTuple, Self

import numpy as np

from bids_conn.inference.batches import Arrays
from bids_conn.inference.design import Confounds
from bids_conn.inference.features import Features
from bids_conn.inference.steps.base import prefixed, under
from bids_conn.inference.steps.regression import Regression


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
