"""How predictions are scored: the strata of the folds, the tested metric and its interval.

The baseline is what the confounds alone predict. The connectome is judged by what it adds to that.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from scipy import stats

from bids_conn.data.design import Design, within_people
from bids_conn.models.base import predicted_codes, snap_to_zero
from bids_conn.models.common.linear import reciprocal
from bids_conn.models.common.splitting import score_strata
from bids_conn.models.description import SCORE, SEVERAL_GROUPS, TWO_GROUPS, TWO_SCANS
from bids_conn.prediction.intervals import (
    SiteSetting,
    accuracy_interval,
    auc_interval,
    correlation_at_full_size,
    correlation_influence,
    correlation_interval,
    fisher_z,
    rate_at_full_size,
    wilson_interval,
)
from bids_conn.resampling.pvalues import ALPHA


@dataclass(frozen=True, eq=False)
class Target(ABC):
    """A design's term, as something to predict.

    ``drawn`` are (n,) or (L, n) values of the term, real or permuted. ``scores`` are all that is
    predicted of each row, which may add an axis of :attr:`output_shape`. ``n_folds`` is None for a
    model that was fitted on other people.
    """

    design: Design

    #: The tested column of ``performance.tsv``.
    metric_column: ClassVar[str]

    @property
    def values(self) -> np.ndarray:
        """(n,) the truth."""
        return self.design.term.values

    @property
    @abstractmethod
    def chance(self) -> float:
        """The metric of a guess."""

    @property
    def output_shape(self) -> tuple[int, ...]:
        """The shape of all that is predicted of one row."""
        return ()

    def decision_scores(self, scores: np.ndarray) -> np.ndarray:
        """Return the scores by which rows are predicted, given a method's (L, n) outputs."""
        return scores

    def scores_and_baseline(self, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
        """Split the scores into the model's predictions and those of the confounds, if any."""
        return scores, None

    @abstractmethod
    def strata(self, drawn: np.ndarray) -> np.ndarray:
        """Return (n,) int64 numbers from 0 over which folds are balanced."""

    @abstractmethod
    def metric(self, drawn: np.ndarray, scores: np.ndarray) -> np.ndarray:
        """Return the (L,) tested figures of held-out scores; larger is better."""

    @abstractmethod
    def performance(self, scores: np.ndarray) -> dict[str, float]:
        """Return the point estimates of ``performance.tsv``; NaN for one that is undefined."""

    @abstractmethod
    def interval(
        self, scores: np.ndarray, null: np.ndarray, n_folds: int | None
    ) -> tuple[float, float]:
        """Return the 95% interval of a testable design's metric, given each permutation's."""

    @abstractmethod
    def influence(self, scores: np.ndarray) -> np.ndarray:
        """Return each row's (n,) part in the metric's sampling error. They sum to zero."""

    @abstractmethod
    def at_full_size(self, metric: float, n_folds: int | None) -> float:
        """Return the most that the folds' metric becomes in a model that is trained on everyone."""

    @property
    def unseen_variance(self) -> float:
        """What a difference of two metrics may vary by although this sample shows none."""
        return 0.0

    @abstractmethod
    def predictions(self, scores: np.ndarray) -> dict[str, np.ndarray]:
        """Return its columns of ``predictions.tsv``, for anyone's scores."""

    @abstractmethod
    def of_site(self, scores: np.ndarray, setting: SiteSetting) -> dict[str, float]:
        """Return its columns of ``sites.tsv``, for a target that holds one site's people."""

    def merit(self, performance: Mapping[str, Any]) -> tuple[float, ...]:
        """Return the key that ranks rows of ``performance.tsv``: significance, then the metric."""
        return performance["p_fwer"] <= ALPHA, performance[self.metric_column]

    def at_new_sites(self, is_new_study: bool) -> Self:
        """Return the target at sites that the models, saved or cross-validated, have not seen."""
        return self

    def subset(self, rows: np.ndarray) -> Self:
        """Return the target of some rows."""
        return replace(self, design=self.design.subset(rows))


class Classes(Target):
    """Who is in which class. The tested metric is the mean of the classes' hit rates."""

    metric_column = "balanced_accuracy"

    @property
    def sizes(self) -> np.ndarray:
        """(classes,) how many rows each has."""
        return self.design.term.sizes

    @property
    def chance(self) -> float:
        return 1 / len(self.design.term.names)

    def decision_scores(self, scores: np.ndarray) -> np.ndarray:
        return snap_to_zero(scores)

    def strata(self, drawn: np.ndarray) -> np.ndarray:
        return drawn.astype(np.int64)

    def metric(self, drawn: np.ndarray, scores: np.ndarray) -> np.ndarray:
        called = scores.argmax(axis=-1) if self.output_shape else scores > 0
        rates = [_share(called == code, drawn == code) for code in range(len(self.sizes))]
        return np.add.reduce(rates) / len(rates)

    def performance(self, scores: np.ndarray) -> dict[str, float]:
        hit = predicted_codes(scores) == self.values
        return {
            "accuracy": float(_share(hit, np.ones_like(hit))),
            "balanced_accuracy": float(self.metric(self.values, scores)),
        }

    def interval(
        self, scores: np.ndarray, null: np.ndarray, n_folds: int | None
    ) -> tuple[float, float]:
        related = self.design.has_relatives
        return accuracy_interval(*self._rates(scores), self.chance, null, n_folds, related)

    def _rates(self, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the hit rates that are independent of each other, and the people behind each."""
        hit = predicted_codes(scores) == self.values
        return np.bincount(self.values, hit) / self.sizes, self.sizes

    def influence(self, scores: np.ndarray) -> np.ndarray:
        hit, (rates, sizes) = predicted_codes(scores) == self.values, Classes._rates(self, scores)
        return (hit - rates[self.values]) / (len(sizes) * sizes[self.values])

    @property
    def unseen_variance(self) -> float:
        """One more person in each class on whom the two disagree, as Agresti and Min add."""
        scans_each = len(self.values) / self.design.n_people
        return float(np.sum((self.chance / self.sizes) ** 2)) * scans_each

    def at_full_size(self, metric: float, n_folds: int | None) -> float:
        return rate_at_full_size(metric, self.chance, n_folds)

    def of_site(self, scores: np.ndarray, setting: SiteSetting) -> dict[str, float]:
        """Of several classes, the AUC and its limits are the means of each against the rest."""
        areas = []
        for code, own in enumerate(scores.T) if self.output_shape else [(1, scores)]:
            area, size = area_under_curve(own, self.values == code), self.sizes[code]
            low, high = auc_interval(area, size, len(own) - size, setting.widen)
            areas.append((area, low, rate_at_full_size(high, 0.5, setting.n_folds)))
        figures = dict(zip(("auc", "ci_low", "ci_high"), np.mean(areas, axis=0), strict=True))
        return Classes.performance(self, scores) | figures


class TwoClasses(Classes):
    """Two groups. The positive group's code is 1."""

    def performance(self, scores: np.ndarray) -> dict[str, float]:
        positive, called = self.values == 1, scores > 0
        hit = called == positive
        return super().performance(scores) | {
            "sensitivity": float(_share(hit, positive)),
            "specificity": float(_share(hit, ~positive)),
            "ppv": float(_share(hit, called)),
            "npv": float(_share(hit, ~called)),
            "auc": area_under_curve(scores, positive),
        }

    def predictions(self, scores: np.ndarray) -> dict[str, np.ndarray]:
        return {"predicted": self.design.term.named(scores > 0), "score": scores}

    def of_site(self, scores: np.ndarray, setting: SiteSetting) -> dict[str, float]:
        return {"n_positive": int(self.values.sum()), **super().of_site(scores, setting)}


class SeveralClasses(Classes):
    """Three or more groups, with a score for each."""

    @property
    def output_shape(self) -> tuple[int, ...]:
        return (len(self.design.term.names),)

    def performance(self, scores: np.ndarray) -> dict[str, float]:
        """The AUC is the mean of each group's against the rest."""
        areas = [area_under_curve(own, self.values == code) for code, own in enumerate(scores.T)]
        return super().performance(scores) | {"auc": float(np.mean(areas))}

    def predictions(self, scores: np.ndarray) -> dict[str, np.ndarray]:
        term = self.design.term
        columns = {f"score_{name}": own for name, own in zip(term.names, scores.T, strict=True)}
        return {"predicted": term.named(scores.argmax(axis=1)), **columns}

    def confusion(self, scores: np.ndarray) -> pd.DataFrame:
        """Return ``true predicted n`` for every pair of groups, given (n, groups) scores."""
        count = len(self.sizes)
        true, predicted = map(self.design.term.named, np.divmod(np.arange(count**2), count))
        n = np.bincount(count * self.strata(self.values) + scores.argmax(axis=1), None, count**2)
        return pd.DataFrame({"true": true, "predicted": predicted, "n": n})


class ScanOrder(TwoClasses):
    """Which of each person's two scans is which. The code of scan B is 1."""

    def performance(self, scores: np.ndarray) -> dict[str, float]:
        undefined = {} if self.design.is_testable else {"balanced_accuracy": np.nan}
        return super().performance(scores) | undefined

    def decision_scores(self, scores: np.ndarray) -> np.ndarray:
        """One scan is A and the other B, so only the difference of their scores counts."""
        return super().decision_scores(within_people(scores.T, self.design.people).T)

    def _rates(self, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return self.metric(self.values, scores)[None], self.sizes[:1]

    def of_site(self, scores: np.ndarray, setting: SiteSetting) -> dict[str, float]:
        low, high = wilson_interval(*self._rates(scores), setting.widen)
        high = self.at_full_size(high, setting.n_folds)
        return Classes.performance(self, scores) | {"ci_low": low, "ci_high": high}


@dataclass(frozen=True, eq=False)
class Score(Target):
    """Everyone's score. The tested metric is the r of predicted with true."""

    #: The baseline knows nothing of the sites. r is then taken within them, or a model that
    #: recognises a site's scanner would get the credit for that site's mean score.
    is_within_sites: bool = False
    #: The baseline is that of another study, and may do worse here than this sample's mean.
    is_new_study: bool = False

    metric_column = "r"

    @property
    def chance(self) -> float:
        return 0.0

    @property
    def output_shape(self) -> tuple[int, ...]:
        return (2,)

    def scores_and_baseline(self, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
        return scores[:, 0], scores[:, 1]

    def strata(self, drawn: np.ndarray) -> np.ndarray:
        return score_strata(drawn)

    def metric(self, drawn: np.ndarray, scores: np.ndarray) -> np.ndarray:
        """A model that adds nothing to the baseline has an r of 0."""
        return np.vecdot(*self._departures(drawn, scores))

    def performance(self, scores: np.ndarray) -> dict[str, float]:
        errors, spread = (self.values[:, None] - scores).T
        mae = float(np.abs(errors).mean()) if len(errors) else np.nan
        if not self.design.is_testable:
            return {"r": np.nan, "r2": np.nan, "mae": mae}
        if self.is_new_study:
            total = min(spread @ spread, len(self.values) * self.values.var())
        else:
            if self.is_within_sites:
                errors, spread = self._centred(np.array([errors, spread]))
            total = spread @ spread
        r2 = float(1 - errors @ errors / total) if total else np.nan
        return {"r": float(self.metric(self.values, scores)), "r2": r2, "mae": mae}

    def interval(
        self, scores: np.ndarray, null: np.ndarray, n_folds: int | None
    ) -> tuple[float, float]:
        departures = self._departures(self.values, scores)
        return correlation_interval(*departures, null, n_folds, self.design.has_relatives)

    def predictions(self, scores: np.ndarray) -> dict[str, np.ndarray]:
        return {"predicted": scores[:, 0], "baseline": scores[:, 1]}

    def influence(self, scores: np.ndarray) -> np.ndarray:
        return correlation_influence(*self._departures(self.values, scores))

    def at_full_size(self, metric: float, n_folds: int | None) -> float:
        return correlation_at_full_size(metric, n_folds)

    def of_site(self, scores: np.ndarray, setting: SiteSetting) -> dict[str, float]:
        low = high = np.nan
        if self.design.is_testable:
            z, sd = fisher_z(*self._departures(self.values, scores))
            low, high = np.tanh(z + np.array([-1, 1]) * stats.norm.ppf(0.975) * sd * setting.widen)
            high = self.at_full_size(high, setting.n_folds)
        return self.performance(scores) | {"ci_low": low, "ci_high": high}

    def merit(self, performance: Mapping[str, Any]) -> tuple[float, ...]:
        """Of significant models, one that lowers the error comes first."""
        is_significant, r = super().merit(performance)
        return is_significant, is_significant and performance["r2"] > 0, r

    def at_new_sites(self, is_new_study: bool) -> Self:
        return replace(self, is_within_sites=True, is_new_study=is_new_study)

    def _departures(self, drawn: np.ndarray, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return true and predicted less the baseline, each centred and of unit norm, or zero."""

        def unit(values: np.ndarray) -> np.ndarray:
            centred = self._centred(values)
            return centred * reciprocal(np.linalg.norm(centred, axis=-1, keepdims=True))

        return unit(drawn - scores[..., 1]), unit(scores[..., 0] - scores[..., 1])

    def _centred(self, values: np.ndarray) -> np.ndarray:
        """Return (..., n) values less their mean, or less that of each one's site."""
        if not self.is_within_sites:
            return values - values.sum(axis=-1, keepdims=True) / max(values.shape[-1], 1)
        members = (self.design.sites == np.unique(self.design.sites)[:, None]).astype(float)
        return values - (values @ members.T / members.sum(axis=1)) @ members


#: By the kind of design.
TARGETS: dict[str, type[Target]] = {
    TWO_GROUPS: TwoClasses,
    SEVERAL_GROUPS: SeveralClasses,
    TWO_SCANS: ScanOrder,
    SCORE: Score,
}


def target_for(design: Design) -> Target:
    """Return a design's term as a target."""
    return TARGETS[design.kind](design)


def area_under_curve(scores: np.ndarray, positive: np.ndarray) -> float:
    """Return the chance that a positive row scores above another; NaN without both kinds."""
    n_positive = positive.sum()
    wins = stats.rankdata(scores)[positive].sum() - n_positive * (n_positive + 1) / 2
    n_pairs = n_positive * (~positive).sum()
    return float(wins / n_pairs) if n_pairs else np.nan


def _share(hit: np.ndarray, among: np.ndarray) -> np.ndarray:
    """Return the share of hits among some rows, along the last axis; NaN among none."""
    with np.errstate(invalid="ignore"):
        return (hit & among).sum(axis=-1) / among.sum(axis=-1)
