"""Two groups: class codes of 0 and 1, where a score above zero predicts 1."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import stats

from bids_conn.inference.edge_statistics import RobustT
from bids_conn.inference.targets.base import EdgeStatistic, Target, Words
from bids_conn.inference.targets.intervals import (
    cross_validated_interval,
    widening,
    wilson_interval,
)

_RESAMPLES = 4999


@dataclass(frozen=True, eq=False)
class TwoGroups(Target):
    """Who is in which of two groups.

    Parameters
    ----------
    values : (n,) int8 array
        1 for the positive group, and 0 for the other.
    names : (2,) sequence
        The negative group's name, then the positive one's.
    """

    names: Sequence[Any] = (0, 1)

    kind = "two groups"
    words = Words(
        metric="balanced_accuracy",
        metric_name="balanced accuracy",
        chance=0.5,
        effect="cohens_d",
        predict="tell {1} from {0}",
        differ="differ between {1} and {0}",
        prediction="prediction of {1} from {0}",
        edge_test=("Welch's t", "a heteroscedasticity-robust t"),
        permuted="Group labels",
        fitting="The two groups weighed equally, and all scaling, selection and tuning used "
        "training participants only.",
        interval="Its 95% interval combined the two groups' Wilson intervals, widened to allow for "
        "shared training sets and for the folds' smaller size.",
        adjusted_effect="Cohen's d was the group's coefficient in the adjusted model, over the "
        "mean of the two groups' residual standard deviations.",
    )

    @classmethod
    def from_labels(cls, labels: Any) -> Self:
        """Code (n,) labels. The later in sorted order is the positive group."""
        names, codes = np.unique(np.asarray(labels), return_inverse=True)
        return cls(codes.astype(np.int8), list(names))

    def strata(self, drawn: np.ndarray) -> np.ndarray:
        return drawn.astype(np.int64)

    def metric(self, drawn: np.ndarray, scores: np.ndarray) -> np.ndarray:
        positive, hit = drawn == 1, (scores > 0) == (drawn == 1)
        return (_share(hit, positive) + _share(hit, ~positive)) / 2

    def performance(self, scores: np.ndarray) -> dict[str, float]:
        positive, called = self.values == 1, scores > 0
        hit, n_positive = called == positive, positive.sum()
        wins = stats.rankdata(scores)[positive].sum() - n_positive * (n_positive + 1) / 2
        n_pairs = n_positive * (~positive).sum()
        return {
            "accuracy": float(_share(hit, np.ones_like(hit))),
            "balanced_accuracy": float(self.metric(self.values, scores)),
            "sensitivity": float(_share(hit, positive)),
            "specificity": float(_share(hit, ~positive)),
            "ppv": float(_share(hit, called)),
            "npv": float(_share(hit, ~called)),
            "auc": float(wins / n_pairs) if n_pairs else np.nan,
        }

    def interval(
        self, scores: np.ndarray, null: np.ndarray, n_folds: int | None, related: bool
    ) -> tuple[float, float]:
        if len(np.unique(self.values)) < 2:
            return np.nan, np.nan
        if n_folds:
            return cross_validated_interval(self.values, scores, null, n_folds)
        # New participants are independent trials, unless related: a pair can count as one.
        widen = widening(self.values, null, np.sqrt(2)) if related else 1.0
        return wilson_interval(self.values, scores, widen)

    def predictions(self, scores: np.ndarray) -> dict[str, np.ndarray]:
        return {"predicted": self._named(scores > 0), "score": scores}

    def of_site(self, scores: np.ndarray) -> dict[str, float]:
        figures = self.performance(scores)
        shown = {key: figures[key] for key in ("accuracy", "balanced_accuracy")}
        return {"n_positive": int(self.values.sum()), **shown}

    def edge_statistic(self, values: np.ndarray, confounds: np.ndarray) -> EdgeStatistic:
        return RobustT.prepare(values, confounds).__call__

    def effects(self, values: np.ndarray) -> pd.DataFrame:
        """Cohen's d is the difference of the means over the mean of the standard deviations.

        A constant column has 0, and one that varies only between the groups has NaN.
        """
        positive, negative = values[self.values == 1], values[self.values == 0]
        difference = positive.mean(axis=0) - negative.mean(axis=0)
        spread = (positive.std(axis=0, ddof=1) + negative.std(axis=0, ddof=1)) / 2
        varies_within = (np.ptp(positive, axis=0) > 0) | (np.ptp(negative, axis=0) > 0)
        d = difference / np.where(varies_within, spread, np.nan)
        d = np.where(np.ptp(values, axis=0) > 0, d, 0.0)
        higher = pd.Series(self._named(difference > 0)).mask(d == 0)
        return pd.DataFrame({"higher_in": higher, "cohens_d": d})

    def association(self, column: pd.Series) -> float:
        """A measure gets Welch's t. Categories get chi-square by Monte Carlo, for small sites.

        That has a seed of its own: what is adjusted for must not change with the analysis's seed.
        """
        labels, known = self.values[column.notna().to_numpy()], column.dropna().to_numpy()
        if not pd.api.types.is_float_dtype(column):
            counts = stats.contingency.crosstab(known.astype(str), labels).count
            if min(counts.shape) < 2:
                return np.nan
            method = stats.MonteCarloMethod(n_resamples=_RESAMPLES, rng=np.random.default_rng(0))
            return float(stats.chi2_contingency(counts, correction=False, method=method).pvalue)
        groups = known[labels == 0], known[labels == 1]
        if min(map(len, groups)) < 2:
            return np.nan
        if max(map(np.ptp, groups)) == 0:
            return float(groups[0][0] == groups[1][0])
        summaries = [part for each in groups for part in (each.mean(), each.std(ddof=1), len(each))]
        return float(stats.ttest_ind_from_stats(*summaries, equal_var=False).pvalue)

    def is_determined_by(self, column: pd.Series) -> bool:
        if pd.api.types.is_float_dtype(column):
            negative, positive = column[self.values == 0], column[self.values == 1]
            return bool(negative.max() < positive.min() or positive.max() < negative.min())
        return bool(pd.Series(self.values, column.index).groupby(column).nunique().max() == 1)

    def _named(self, positive: np.ndarray) -> np.ndarray:
        return np.array(self.names, dtype=object)[positive.astype(int)]


def _share(hit: np.ndarray, among: np.ndarray) -> np.ndarray:
    with np.errstate(invalid="ignore"):
        return (hit & among).sum(axis=-1) / among.sum(axis=-1)
