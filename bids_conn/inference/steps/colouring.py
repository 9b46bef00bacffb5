"""Replace each edge's values in all modalities by one of a few kinds, its colour."""

import copy
from typing import Self

import numpy as np

from bids_conn.inference.batches import Arrays
from bids_conn.inference.design import Confounds
from bids_conn.inference.features import Features
from bids_conn.inference.steps.base import Step, prefixed, under
from bids_conn.models.colouring.estimator import EdgeColouring
from bids_conn.models.common.fitted_state import fitted_arrays, restore_fitted


class Colouring(Step):
    """:class:`~bids_conn.models.colouring.EdgeColouring` as a step; ``kind`` is its method."""

    costly = "colourings"
    model: EdgeColouring

    def __init__(self, kind: str) -> None:
        self.kind = kind

    def fit(self, features: Features, confounds: Confounds, train: np.ndarray, cores: int) -> None:
        self.model = EdgeColouring(features.modalities, self.kind, n_jobs=cores)
        self.model.fit(features.values[train])

    def apply(self, features: Features, confounds: Confounds) -> Features:
        return Features(self.model.transform(features.values), pairs=features.pairs)

    def anonymised(self, features: Features, confounds: Confounds, train: np.ndarray) -> Self:
        step = copy.deepcopy(self)
        step.model.anonymise(features.values[train])
        return step

    def arrays(self) -> Arrays:
        return prefixed("colouring", fitted_arrays(self.model))

    @classmethod
    def restore(cls, arrays: Arrays) -> Self | None:
        if not (own := under("colouring", arrays)):
            return None
        step = cls("quantile" if "thresholds_" in own else "mixture")
        modalities = int(own["n_features_in_"]) // len(own["n_components_"])
        step.model = EdgeColouring(modalities, step.kind)
        restore_fitted(step.model, own)
        return step
