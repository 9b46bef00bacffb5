"""BMCP from raw edge values to a class."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted, validate_data

from bids_conn.errors import UsageError
from bids_conn.models.base import Classifier, Probabilities, Seed, in_order_of
from bids_conn.models.bmcp.colour_bayes import ColourBayes
from bids_conn.models.colouring import EdgeColouring


class BMCP(Probabilities, Classifier):
    """Colour each edge by its values in all modalities, then classify by the colours.

    The input is (participants, modalities × edges): one modality's edges after another. NaN
    means no connection.

    Parameters
    ----------
    modalities : int, default=1
        Set it to the number of connectomes that were joined: 2 for structure and function.
    colouring : {"mixture", "quantile"}, default="mixture"
        As ``method`` of :class:`EdgeColouring`.
    zero_is_absent : sequence of int
        The modalities, counted from 0, in which an exact zero also means no connection.
    top_edges : int or "auto", default=30
        The number of edges in the classifier. ``"auto"`` picks from 10 to 50 by inner folds.
    bootstraps : int, default=100
        The number of bootstrap samples in which edges are ranked.
    random_state : int, RandomState or None
        Draws those samples.

    Attributes
    ----------
    colouring_ : EdgeColouring
    classifier_ : ColourBayes
    """

    def __init__(
        self,
        modalities: int = 1,
        colouring: str = "mixture",
        zero_is_absent: Sequence[int] = (),
        top_edges: int | str = 30,
        bootstraps: int = 100,
        random_state: Seed = None,
    ) -> None:
        self.modalities = modalities
        self.colouring = colouring
        self.zero_is_absent = zero_is_absent
        self.top_edges = top_edges
        self.bootstraps = bootstraps
        self.random_state = random_state

    def fit(self, X: Any, y: Any, groups: Any = None) -> Self:
        y, groups = in_order_of(X, y, "y"), in_order_of(X, groups, "groups")
        values, y = validate_data(self, X, y, dtype=np.float64, ensure_all_finite="allow-nan")
        if not set(self.zero_is_absent) <= set(range(self.modalities)):
            raise UsageError(
                f"zero_is_absent must list modalities from 0 to {self.modalities - 1}."
            )
        self.colouring_ = EdgeColouring(self.modalities, self.colouring)
        colours = self.colouring_.fit_transform(self.mark_absent(values))
        self.classifier_ = ColourBayes(self.top_edges, self.bootstraps, self.random_state)
        self.classes_ = self.classifier_.fit(colours, y, groups).classes_
        return self

    def decision_function(self, X: Any) -> np.ndarray:
        check_is_fitted(self)
        values = validate_data(
            self, X, dtype=np.float64, ensure_all_finite="allow-nan", reset=False
        )
        colours = self.colouring_.transform(self.mark_absent(values))
        return self.classifier_.decision_function(colours)

    def mark_absent(self, values: np.ndarray) -> np.ndarray:
        """Return the values with NaN where a zero means no connection.

        Parameters
        ----------
        values : (participants, modalities × edges) array
        """
        modality = np.arange(values.shape[1]) * self.modalities // values.shape[1]
        return np.where((values == 0) & np.isin(modality, self.zero_is_absent), np.nan, values)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags
