"""A score, such as age or IQ. Each person gets a prediction and a baseline.

The baseline is what the confounds alone predict. The connectome is judged by what it adds to that.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from scipy import stats

from bids_conn.inference.edge_statistics import EdgeStatistic, RobustT, unit_residuals
from bids_conn.inference.effect_intervals import correlation_limits
from bids_conn.inference.targets.base import Target
from bids_conn.inference.targets.intervals import (
    SiteSetting,
    correlation_influence,
    correlation_interval,
    fisher_z,
    grown_correlation,
)
from bids_conn.inference.targets.words import Words
from bids_conn.models.common.linear import confound_basis, reciprocal
from bids_conn.models.common.splitting import score_strata
from bids_conn.models.description import SCORE

#: With fewer people a correlation has no interval worth the name.
_FEWEST = 5
_PEOPLE_A_BAND, _MOST_BANDS = 15, 5
#: A score of which more than this share is one value is two groups in all but name.
MOST_AT_ONE_VALUE = 2 / 3
#: Values are extreme if they are few, lie this many standard deviations from the rest, and together
#: hold this share of the variance.
_FEW, _FAR, _WEIGHTY = 0.05, 5.0, 0.2


@dataclass(frozen=True, eq=False)
class Score(Target):
    """Everyone's score, as float64. The tested metric is the r of predicted with true."""

    names: Sequence[str] = ("low", "high")
    #: (n,) sites of which the baseline knows nothing. r is then taken within them, or a model that
    #: recognises a site's scanner would get the credit for that site's mean score.
    sites: np.ndarray | None = None
    #: The baseline is that of another study, and may do worse here than this sample's mean.
    is_new_study: bool = False

    kind = SCORE
    columns: ClassVar[Mapping[str, str]] = {
        "performance": "r r2 mae",
        "predictions": "predicted baseline",
        "sample": "target",
        "balance": "low high",
        "sites": "r r2 mae",
    }
    words = Words(
        metric="r",
        metric_name="r",
        metric_meaning="r correlates predicted with true {target}, on participants that a model "
        "was not trained on, after taking the baseline from both. The baseline is what the "
        "confounds alone predict or, without any, the mean. R² is the share of the baseline's "
        "squared error that the connectome removes, and is negative if it adds error.",
        site_metric=("r", "r"),
        effect="partial_r",
        effect_name="partial r",
        effect_symbol="r",
        effect_meaning="“Higher in” names the end of {target} at which an edge is stronger, and r "
        "is its correlation with {target}",
        question="{target}, as a score",
        predict="predict {target}",
        differ="follow {target}",
        prediction="prediction of {target}",
        edge_claim=("follows {target}", "follow {target}"),
        difference="association",
        determined="no two participants with a like {0} differ in their score",
        not_proved="there is no association: a weak one could be missed",
        imbalance="{target} goes with",
        balance_test="the stronger of Pearson's and Spearman's correlation or the Kruskal-Wallis "
        "test",
        compared="The score's slope was tested",
        edge_test=("a heteroscedasticity-robust t-statistic",) * 2,
        permuted="Scores were permuted",
        fitting="A participant's baseline was what the confounds alone predicted, or the training "
        "mean if there were none, and the models predicted what it left. r correlated the true and "
        "the predicted departures from the baseline, and R² was one minus the ratio of the "
        "prediction's squared error to the baseline's. All scaling, selection and tuning used "
        "training participants only.",
        interval="Its 95% interval was Fisher's, widened to allow for a skewed score, for shared "
        "training sets and for the folds' smaller size.",
        adjusted_effect="An edge's effect size was its partial correlation with the score.",
    )

    @property
    def chance(self) -> float:
        return 0.0

    @property
    def is_complete(self) -> bool:
        return len(self.values) >= _FEWEST and bool(np.ptp(self.values) > 0)

    @property
    def sets(self) -> np.ndarray:
        """The halves under and over the median, which joins whichever leaves them more even."""
        middle = np.median(self.values) if len(self.values) else 0
        splits = self.values > middle, self.values >= middle
        return min(splits, key=lambda high: abs(2 * high.sum() - len(high))).astype(np.int8)

    @property
    def output_shape(self) -> tuple[int, ...]:
        return (2,)

    @property
    def coding(self) -> np.ndarray:
        """Normal scores, so that a long tail does not set the odds."""
        return stats.norm.ppf(stats.rankdata(self.values) / (len(self.values) + 1))

    @property
    def commonest(self) -> tuple[float, int]:
        """The commonest value, and how many have it."""
        values, counts = np.unique(self.values, return_counts=True)
        return float(values[counts.argmax()]), int(counts.max())

    @property
    def extremes(self) -> np.ndarray:
        """The rows of the few values that lie so far out that they could decide the result."""
        order = np.argsort(-np.abs(self.values - np.median(self.values)), kind="stable")
        ranked = self.values[order]
        for count in range(min(int(np.ceil(_FEW * len(order))), len(order) - _FEWEST), 0, -1):
            rest = ranked[count:]
            is_far = abs(ranked[count - 1] - rest.mean()) > _FAR * rest.std()
            if is_far and len(rest) * rest.var() <= (1 - _WEIGHTY) * len(ranked) * ranked.var():
                return np.sort(order[:count])
        return order[:0]

    def scores_and_baseline(self, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
        return scores[:, 0], scores[:, 1]

    def distributions(self, values: np.ndarray) -> dict[str, np.ndarray]:
        """Bands of the score, with about as many people in each."""
        count = np.clip(len(values) // _PEOPLE_A_BAND, 2, _MOST_BANDS)
        cuts = np.quantile(self.values, np.arange(1, count) / count)
        # The highest value is above every cut, so that a ceiling leaves two bands at least.
        is_highest = self.values == self.values.max()
        bands = np.where(is_highest, len(cuts), np.searchsorted(cuts, self.values))
        members = [bands == each for each in np.unique(bands)]
        return {
            f"{self.values[own].min():.4g} to {self.values[own].max():.4g}": values[own]
            for own in members
        }

    def strata(self, drawn: np.ndarray) -> np.ndarray:
        return score_strata(drawn)

    def metric(self, drawn: np.ndarray, scores: np.ndarray) -> np.ndarray:
        """A model that adds nothing to the baseline has an r of 0."""
        return np.vecdot(*self._departures(drawn, scores))

    def performance(self, scores: np.ndarray) -> dict[str, float]:
        errors, spread = (self.values[:, None] - scores).T
        mae = float(np.abs(errors).mean()) if len(errors) else np.nan
        if self.is_new_study:
            total = min(spread @ spread, np.sum(centred_within(self.values, None) ** 2))
        else:
            if self.sites is not None:
                errors, spread = centred_within(np.array([errors, spread]), self.sites)
            total = spread @ spread
        return {
            "r": float(self.metric(self.values, scores)) if self.is_complete else np.nan,
            "r2": float(1 - errors @ errors / total) if total and self.is_complete else np.nan,
            "mae": mae,
        }

    def interval(
        self, scores: np.ndarray, null: np.ndarray, n_folds: int | None, related: bool
    ) -> tuple[float, float]:
        if not self.is_complete:
            return np.nan, np.nan
        return correlation_interval(*self._departures(self.values, scores), null, n_folds, related)

    def predictions(self, scores: np.ndarray) -> dict[str, np.ndarray]:
        return {"predicted": scores[:, 0], "baseline": scores[:, 1]}

    def influence(self, scores: np.ndarray) -> np.ndarray:
        return correlation_influence(*self._departures(self.values, scores))

    def grown(self, metric: float, n_folds: int | None) -> float:
        return grown_correlation(metric, n_folds)

    def of_site(self, scores: np.ndarray, setting: SiteSetting) -> dict[str, float]:
        low = high = np.nan
        if self.is_complete:
            z, sd = fisher_z(*self._departures(self.values, scores))
            low, high = np.tanh(z + np.array([-1, 1]) * stats.norm.ppf(0.975) * sd * setting.widen)
            high = self.grown(high, setting.n_folds)
        return self.performance(scores) | {"ci_low": low, "ci_high": high}

    def edge_statistic(self, values: np.ndarray, confounds: np.ndarray) -> EdgeStatistic:
        return RobustT.prepare(values, confounds)

    def effects(self, values: np.ndarray, confounds: np.ndarray) -> pd.DataFrame:
        basis = confound_basis(confounds)
        r = unit_residuals(self.values[:, None], basis)[:, 0] @ unit_residuals(values, basis)
        higher = pd.Series(np.where(r > 0, self.names[1], self.names[0])).mask(r == 0)
        return pd.DataFrame({"higher_in": higher, "partial_r": r})

    def effect_limits(
        self, values: np.ndarray, confounds: np.ndarray, families: np.ndarray
    ) -> np.ndarray:
        return correlation_limits(values, confound_basis(confounds), self.values[:, None], families)

    def association(self, column: pd.Series) -> float:
        """A measure gets the smaller p of two correlations; categories, Kruskal and Wallis's."""
        score, known = self.values[column.notna().to_numpy()], column.dropna().to_numpy()
        if len(score) < _FEWEST or len(set(known)) < 2 or np.ptp(score) == 0:
            return np.nan
        if pd.api.types.is_float_dtype(column):
            return float(
                min(test(score, known).pvalue for test in (stats.pearsonr, stats.spearmanr))
            )
        return float(stats.kruskal(*(score[known == each] for each in pd.unique(known))).pvalue)

    def is_determined_by(self, column: pd.Series) -> bool:
        score, column = pd.Series(self.values), column.reset_index(drop=True)
        if pd.api.types.is_float_dtype(column):
            return column.nunique() > 1 and abs(score.corr(column, method="spearman")) > 1 - 1e-9
        return bool(score.groupby(column).nunique().max() == 1)

    def merit(self, performance: Mapping[str, Any]) -> tuple[float, ...]:
        """Of significant models, one that lowers the error comes first."""
        is_significant, r = super().merit(performance)
        return is_significant, is_significant and performance["r2"] > 0, r

    def at_new_sites(self, sites: np.ndarray, is_new_study: bool) -> Self:
        return replace(self, sites=sites, is_new_study=is_new_study)

    def of(self, rows: np.ndarray) -> Self:
        return replace(super().of(rows), sites=None if self.sites is None else self.sites[rows])

    def _departures(self, drawn: np.ndarray, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return true and predicted less the baseline, each centred and of unit norm, or zero."""

        def unit(values: np.ndarray) -> np.ndarray:
            centred = centred_within(values, self.sites)
            return centred * reciprocal(np.linalg.norm(centred, axis=-1, keepdims=True))

        return unit(drawn - scores[..., 1]), unit(scores[..., 0] - scores[..., 1])


def centred_within(values: np.ndarray, sites: np.ndarray | None) -> np.ndarray:
    """Return (..., n) values less their mean, or less that of each one's site."""
    if sites is None:
        return values - values.sum(axis=-1, keepdims=True) / max(values.shape[-1], 1)
    members = (sites == np.unique(sites)[:, None]).astype(float)
    return values - (values @ members.T / members.sum(axis=1)) @ members
