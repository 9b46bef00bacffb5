"""What all targets share whose values are class codes from 0."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import stats

from bids_conn.inference.targets.base import Target
from bids_conn.inference.targets.intervals import (
    SiteSetting,
    accuracy_interval,
    auc_interval,
    grown_rate,
)
from bids_conn.inference.welch_f import GroupModel
from bids_conn.models.base import predicted_codes, snap_to_zero
from bids_conn.models.common.linear import confound_basis

_RESAMPLES = 4999


@dataclass(frozen=True, eq=False)
class Classes(Target):
    """Who is in which class. The tested metric is the mean of the classes' hit rates."""

    @classmethod
    def from_labels(cls, labels: Any) -> Self:
        """Code (n,) labels in sorted order. Of two, the later is the positive class."""
        names, codes = np.unique(np.asarray(labels), return_inverse=True)
        return cls(codes.astype(np.int8), list(names))

    @property
    def chance(self) -> float:
        return 1 / len(self.names)

    @property
    def sizes(self) -> np.ndarray:
        """(classes,) how many rows each has."""
        return np.bincount(self.values, minlength=len(self.names))

    @property
    def is_complete(self) -> bool:
        return bool(self.sizes.all())

    @property
    def sets(self) -> np.ndarray:
        return self.values

    def settle(self, scores: np.ndarray) -> np.ndarray:
        return snap_to_zero(scores)

    def strata(self, drawn: np.ndarray) -> np.ndarray:
        return drawn.astype(np.int64)

    def metric(self, drawn: np.ndarray, scores: np.ndarray) -> np.ndarray:
        called = scores.argmax(axis=-1) if self.output_shape else scores > 0
        rates = [share(called == code, drawn == code) for code in range(len(self.names))]
        return np.add.reduce(rates) / len(rates)

    def performance(self, scores: np.ndarray) -> dict[str, float]:
        hit = predicted_codes(scores) == self.values
        return {
            "accuracy": float(share(hit, np.ones_like(hit))),
            "balanced_accuracy": float(self.metric(self.values, scores)),
        }

    def interval(
        self, scores: np.ndarray, null: np.ndarray, n_folds: int | None, related: bool
    ) -> tuple[float, float]:
        if not self.is_complete:
            return np.nan, np.nan
        rates = np.bincount(self.values, predicted_codes(scores) == self.values) / self.sizes
        return accuracy_interval(rates, self.sizes, self.chance, null, n_folds, related)

    def influence(self, scores: np.ndarray) -> np.ndarray:
        hit = predicted_codes(scores) == self.values
        rates = np.bincount(self.values, hit) / self.sizes
        return (hit - rates[self.values]) / (len(self.names) * self.sizes[self.values])

    @property
    def unseen_variance(self) -> float:
        """One more person in each class on whom the two disagree, as Agresti and Min add."""
        return (
            float(np.sum((self.rows_each / (len(self.names) * self.sizes)) ** 2)) / self.rows_each
        )

    def grown(self, metric: float, n_folds: int | None) -> float:
        return grown_rate(metric, self.chance, n_folds)

    def of_site(self, scores: np.ndarray, setting: SiteSetting) -> dict[str, float]:
        """Of several classes, the AUC and its limits are the means of each against the rest."""
        each = []
        for code, own in enumerate(scores.T) if self.output_shape else [(1, scores)]:
            area, size = area_under_curve(own, self.values == code), self.sizes[code]
            low, high = auc_interval(area, size, len(own) - size, setting.widen)
            each.append((area, low, grown_rate(high, 0.5, setting.n_folds)))
        figures = dict(zip(("auc", "ci_low", "ci_high"), np.mean(each, axis=0), strict=True))
        return Classes.performance(self, scores) | figures

    def association(self, column: pd.Series) -> float:
        """A measure gets Welch's t, or with more classes Kruskal and Wallis's test.

        Categories get chi-square by Monte Carlo, for small sites. That has a seed of its own, so
        that the table of balance does not change with the analysis's.
        """
        labels, known = self.values[column.notna().to_numpy()], column.dropna().to_numpy()
        if not pd.api.types.is_float_dtype(column):
            counts = stats.contingency.crosstab(known.astype(str), labels).count
            if min(counts.shape) < 2:
                return np.nan
            method = stats.MonteCarloMethod(n_resamples=_RESAMPLES, rng=np.random.default_rng(0))
            return float(stats.chi2_contingency(counts, correction=False, method=method).pvalue)
        groups = [known[labels == code] for code in range(len(self.names))]
        groups = [each for each in groups if len(each) > 1]
        if len(groups) < 2:
            return np.nan
        if max(map(np.ptp, groups)) == 0:
            return float(len({each[0] for each in groups}) == 1)
        if len(groups) > 2:  # Welch's F would give a group without spread an infinite weight
            return float(stats.kruskal(*groups).pvalue)
        summaries = [part for each in groups for part in (each.mean(), each.std(ddof=1), len(each))]
        return float(stats.ttest_ind_from_stats(*summaries, equal_var=False).pvalue)

    def is_determined_by(self, column: pd.Series) -> bool:
        labels, column = pd.Series(self.values), column.reset_index(drop=True)
        if pd.api.types.is_float_dtype(column):
            spans = column.groupby(labels).agg(["min", "max"]).sort_values("min").to_numpy()
            return bool((spans[1:, 0] > spans[:-1, 1]).all())
        return bool(labels.groupby(column).nunique().max() == 1)

    def residual_freedom(self, confounds: np.ndarray) -> np.ndarray:
        """Return each class's residual degrees of freedom, given (n, q) confounds."""
        return GroupModel.create(self.values, confound_basis(confounds)).freedom

    def named(self, codes: np.ndarray) -> np.ndarray:
        """Return the names of (any,) class codes."""
        return np.array(self.names, dtype=object)[codes.astype(int)]


def share(hit: np.ndarray, among: np.ndarray) -> np.ndarray:
    """Return the share of hits among some rows, along the last axis; NaN among none."""
    with np.errstate(invalid="ignore"):
        return (hit & among).sum(axis=-1) / among.sum(axis=-1)


def area_under_curve(scores: np.ndarray, positive: np.ndarray) -> float:
    """Return the chance that a positive row scores above another; NaN without both kinds."""
    n_positive = positive.sum()
    wins = stats.rankdata(scores)[positive].sum() - n_positive * (n_positive + 1) / 2
    n_pairs = n_positive * (~positive).sum()
    return float(wins / n_pairs) if n_pairs else np.nan


def cohens_d(negative: np.ndarray, positive: np.ndarray, freedom: np.ndarray) -> np.ndarray:
    """Return the difference of two groups' column means over the mean of their standard deviations.

    Each group has its own residual degrees of ``freedom``, of which covariates take some. A
    constant column has 0, and one that varies only between the groups has NaN.
    """
    difference = positive.mean(axis=0) - negative.mean(axis=0)
    spread = (deviation(negative, freedom[0]) + deviation(positive, freedom[1])) / 2
    varies_within = (np.ptp(positive, axis=0) > 0) | (np.ptp(negative, axis=0) > 0)
    d = difference / np.where(varies_within, spread, np.nan)
    return np.where(varies_within | (positive[0] != negative[0]), d, 0.0)


def deviation(values: np.ndarray, freedom: float) -> np.ndarray:
    """Return the residual standard deviation of each of (n, columns) adjusted values."""
    return values.std(axis=0) * np.sqrt(len(values) / freedom)
