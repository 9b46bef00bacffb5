"""The filter of edges before the comparators of Chen and Herskovits (2015)."""

from collections.abc import Callable

import numpy as np

from bids_conn.errors import DataError, UsageError
from bids_conn.models.common.fisher import fisher_passes
from bids_conn.models.common.linear import haufe_contrast
from bids_conn.models.common.moments import Moments, class_moments, paired_passes, welch_passes
from bids_conn.models.common.selecting import (
    Coding,
    Parameters,
    SelectingMethod,
    Selection,
    Split,
    Trained,
    standardising,
)


class FilteredMethod(SelectingMethod):
    """A classifier on the edges that pass a test of group difference in the training set.

    If none passes, everyone scores 0. An edge's score is its absolute Haufe pattern, or 0 if it
    did not pass. Pairs of rows that mirror each other are one person's scans, and get the paired t.

    Parameters
    ----------
    categorical : bool
        False: edges are values, filtered by Welch's t-test and standardised. True: edges are
        colours numbered from 0, filtered by Fisher's exact test and coded as indicators.
    filter_p : float
        An edge passes if its p is below this.
    random_state : int, RandomState or None
        Draws the inner folds in :meth:`fit`.
    """

    batch_size = 25

    def __init__(
        self,
        categorical: bool = False,
        filter_p: float = 0.01,
        random_state: int | np.random.RandomState | None = None,
    ) -> None:
        self.categorical = categorical
        self.filter_p = filter_p
        self.random_state = random_state

    def _selector(self, values: np.ndarray) -> Callable[[Split], Selection]:
        if not 0 < self.filter_p <= 1:
            raise UsageError(f"filter_p is {self.filter_p}. Give a number above 0 and up to 1.")
        if not self.categorical:
            test = paired_passes if _is_mirrored(values) else welch_passes
            return lambda split: _filter_values(values, split, test, self.filter_p)
        colours = values.clip(0, 127).astype(np.int8)
        if not np.array_equal(colours, values):
            raise DataError(
                "With categorical=True every value must be a colour: a whole number from 0 to 127. "
                "Use categorical=False for edge values."
            )
        return lambda split: _filter_colours(colours, split, self.filter_p)

    def _judge_edges(self, trained: Trained, scores: np.ndarray, split: Split) -> Parameters:
        train = split.train[0]
        features = trained.features[train]
        squares = (haufe_contrast(scores[train], split.labels[train]) @ features) ** 2
        if self.categorical:
            # Summed over an edge's colours, this gives a correlation ratio for a correlation.
            squares /= features.mean(axis=0)
        total = np.bincount(trained.coding.edges, squares, len(trained.statistics["passed"]))
        return {"score": np.sqrt(total), "selected_share": trained.statistics["passed"]}


def _is_mirrored(values: np.ndarray) -> bool:
    """Tell whether the rows are pairs of scans, each less the mean of the two."""
    if len(values) % 2:
        return False
    return bool(np.abs(values[::2] + values[1::2]).max() <= 1e-6 * np.abs(values[::2]).max())


def _filter_values(
    values: np.ndarray, split: Split, test: Callable[[Moments, float], np.ndarray], level: float
) -> Selection:
    moments = class_moments(values, split.labels, split.folds, split.sets)
    passed = test(moments, level)
    codings = [[standardising(moments, k, np.flatnonzero(row))] for k, row in enumerate(passed)]
    return Selection(codings, {"passed": passed[0]})


def _filter_colours(colours: np.ndarray, split: Split, level: float) -> Selection:
    passed = [fisher_passes(colours[train], split.labels[train], level) for train in split.train]
    codings = [
        [_indicators(colours, train, np.flatnonzero(row))]
        for train, row in zip(split.train, passed, strict=True)
    ]
    return Selection(codings, {"passed": passed[0]})


def _indicators(colours: np.ndarray, train: np.ndarray, edges: np.ndarray) -> Coding:
    """Return one feature for each colour that an edge shows in the training set."""
    known = colours.take(edges, axis=1)[train]
    seen = np.zeros((len(edges), int(known.max(initial=0)) + 1), dtype=bool)
    seen[np.arange(len(edges)), known] = True
    position, colour = seen.nonzero()
    return Coding(edges[position], colour.astype(np.float64), np.zeros(len(colour)))
