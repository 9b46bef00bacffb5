"""Infinite Feature Selection as a transformer, and followed by a linear SVM."""

from collections.abc import Callable
from functools import lru_cache
from numbers import Integral
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.feature_selection import SelectorMixin
from sklearn.utils import ClassifierTags, Tags
from sklearn.utils.validation import check_is_fitted, validate_data

from bids_conn.errors import UsageError, suggest
from bids_conn.models.base import Seed, class_codes, in_order_of
from bids_conn.models.common.linear import training_spread
from bids_conn.models.common.moments import class_moments, fisher_ratio
from bids_conn.models.common.selecting import (
    Parameters,
    SelectingSvm,
    Selection,
    Split,
    Trained,
    standardising,
)
from bids_conn.models.common.splitting import INNER_FOLDS
from bids_conn.models.infs import MODES
from bids_conn.models.infs.graph import (
    MAX_UNSUPERVISED_EDGES,
    supervised_scores,
    unsupervised_scores,
)

#: The numbers of edges among which ``top_edges="auto"`` chooses.
AUTO_SIZES = (10, 25, 50, 100, 200)


class InfiniteFeatureSelection(SelectorMixin, BaseEstimator):
    """Keep the features that Infinite Feature Selection ranks highest.

    Give it features in their own units: their spread is part of the ranking. Constant features
    are never kept.

    Parameters
    ----------
    top_edges : int, default=100
        How many to keep.
    infs_mode : {"supervised", "unsupervised"}, default="supervised"
        The supervised form needs two classes; the other ignores ``y``.
    alpha : float, default=0.9
        From 0 to 1: the weight of the Fisher ratio if supervised, else of the spread.

    Attributes
    ----------
    scores_ : (features,) array
    support_ : (features,) bool array
    """

    def __init__(
        self, top_edges: int = 100, infs_mode: str = "supervised", alpha: float = 0.9
    ) -> None:
        self.top_edges = top_edges
        self.infs_mode = infs_mode
        self.alpha = alpha

    def fit(self, X: Any, y: Any = None) -> Self:
        """Score the features.

        Parameters
        ----------
        X : (participants, features) array or DataFrame
        y : (participants,) array or Series with two distinct values, optional
            Only the supervised form needs it.
        """
        if self.infs_mode == "supervised":
            y = in_order_of(X, y, "y")
            values, y = validate_data(self, X, y, dtype=np.float64, order="C")
        else:
            values = validate_data(self, X, dtype=np.float64, order="C")
        _check([self.top_edges], self.infs_mode, self.alpha, values.shape[1])
        if self.infs_mode == "supervised":
            everyone = np.zeros(len(values), dtype=int), np.ones((1, INNER_FOLDS), dtype=bool)
            classes, labels = class_codes(y)
            if len(classes) > 2:
                raise ValueError(f"Only binary classification is supported, not {len(classes)}.")
            moments = class_moments(values, labels, *everyone)
            spread = moments.spread[0]
            self.scores_ = supervised_scores(fisher_ratio(moments)[0], spread, self.alpha)
        else:
            spread = training_spread(values)
            self.scores_ = unsupervised_scores(values, spread, self.alpha)
        self.support_ = np.zeros(len(spread), dtype=bool)
        self.support_[_best(self.scores_, spread, self.top_edges)] = True
        return self

    def _get_support_mask(self) -> np.ndarray:
        check_is_fitted(self)
        return self.support_

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = self.infs_mode == "supervised"
        tags.classifier_tags = ClassifierTags(multi_class=False)
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags


class InfsSvm(SelectingSvm):
    """A class-balanced linear SVM on the standardised edges that Inf-FS ranks highest.

    An edge's score is its Fisher ratio, which unlike the Inf-FS score can be compared across
    permutations.

    Parameters
    ----------
    top_edges : int or "auto", default=100
        How many edges to keep; "auto" chooses among ``AUTO_SIZES`` by the inner folds.
    infs_mode : {"supervised", "unsupervised"}, default="supervised"
    alpha : float, default=0.9
        Both as in :class:`InfiniteFeatureSelection`.
    random_state : int, RandomState or None
        Draws the inner folds in :meth:`fit`.

    Attributes
    ----------
    coef_ : (kept,) array
        The weights of the edges ``edges_``, standardised.
    intercept_ : float
    """

    batch_size = 25

    def __init__(
        self,
        top_edges: int | str = 100,
        infs_mode: str = "supervised",
        alpha: float = 0.9,
        random_state: Seed = None,
    ) -> None:
        self.top_edges = top_edges
        self.infs_mode = infs_mode
        self.alpha = alpha
        self.random_state = random_state

    @property
    def needs_fixed_folds(self) -> bool:  # type: ignore[override]
        """The unsupervised ranking is costly and free of labels, so it is made once a fold."""
        return self.infs_mode == "unsupervised"

    def _selector(self, values: np.ndarray) -> Callable[[Split], Selection]:
        sizes: list[Any] = list(AUTO_SIZES) if self.top_edges == "auto" else [self.top_edges]
        _check(sizes, self.infs_mode, self.alpha, values.shape[1])
        sizes = sorted({min(size, values.shape[1]) for size in sizes})

        @lru_cache(maxsize=INNER_FOLDS + 1)
        def score_without_labels(train: bytes) -> np.ndarray:
            known = values[np.frombuffer(train, dtype=bool)]
            return unsupervised_scores(known, training_spread(known), self.alpha)

        def select(split: Split) -> Selection:
            moments = class_moments(values, split.labels, split.folds, split.sets)
            ratios, codings, scores = fisher_ratio(moments), [], []
            for k, spread in enumerate(moments.spread):
                if self.infs_mode == "supervised":
                    scores.append(supervised_scores(ratios[k], spread, self.alpha))
                else:
                    scores.append(score_without_labels(split.train[k].tobytes()))
                ranked = _best(scores[k], spread, sizes[-1])
                codings.append([standardising(moments, k, np.sort(ranked[:n])) for n in sizes])
            return Selection(codings, {"score": ratios[0], "ranking_score": scores[0]})

        return select

    def _judge_edges(self, trained: Trained, scores: np.ndarray, split: Split) -> Parameters:
        selected = np.bincount(trained.coding.edges, minlength=len(trained.statistics["score"]))
        return {**trained.statistics, "selected_share": selected}


def _best(scores: np.ndarray, spread: np.ndarray, count: int) -> np.ndarray:
    """Return the best features that vary, best first. Among equals the earlier one wins."""
    rank = np.where(spread > 0, -scores, np.inf)
    last = min(count, len(rank)) - 1
    contenders = np.flatnonzero((rank <= np.partition(rank, last)[last]) & (spread > 0))
    return contenders[rank[contenders].argsort(kind="stable")[:count]]


def _check(sizes: list[Any], mode: str, alpha: float, features: int) -> None:
    for size in sizes:
        if not isinstance(size, Integral) or int(size) < 1:
            raise UsageError(f"--top-edges is {size!r}. Give a whole number of at least 1.")
    if mode not in MODES:
        raise UsageError(f"--infs-mode '{mode}' is unknown. {suggest(str(mode), MODES)}")
    if not 0 <= alpha <= 1:
        raise UsageError(f"Inf-FS's alpha is {alpha}. Give a number from 0 to 1.")
    if mode == "unsupervised" and features > MAX_UNSUPERVISED_EDGES:
        raise UsageError(
            f"Unsupervised Inf-FS correlates every pair of edges, and takes at most "
            f"{MAX_UNSUPERVISED_EDGES:,} edges; this connectome has {features:,}. "
            "Use --infs-mode supervised, which has no limit, or keep fewer edges with --edges-of."
        )
