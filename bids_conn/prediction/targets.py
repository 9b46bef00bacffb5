"""What a model predicts: its strata, its tested metric and that metric's interval.

The baseline is what the confounds alone predict. The connectome is judged by what it adds to that.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import pandas as pd
from scipy import special, stats

from bids_conn.association.effects import correlation_limits, difference_interval
from bids_conn.association.statistics import (
    EdgeStatistic,
    GroupModel,
    PairedT,
    RobustT,
    WelchF,
    adjusted_values,
    change_basis,
    pair_margins,
    unit_residuals,
)
from bids_conn.models.base import predicted_codes, snap_to_zero
from bids_conn.models.common.linear import confound_basis, reciprocal
from bids_conn.models.common.splitting import score_strata
from bids_conn.models.description import SCORE, SEVERAL_GROUPS, TWO_GROUPS, TWO_SCANS
from bids_conn.prediction.intervals import (
    SiteSetting,
    accuracy_interval,
    auc_interval,
    correlation_influence,
    correlation_interval,
    fisher_z,
    grown_correlation,
    grown_rate,
    wilson_interval,
)
from bids_conn.resampling.pvalues import ALPHA


class Words(NamedTuple):
    """Phrases. ``{0}`` and ``{1}`` are groups, ``{all}`` lists them, ``{target}`` is the column."""

    #: The tested column of ``performance.tsv``, its name, and what it means.
    metric: str
    metric_name: str
    metric_meaning: str
    #: The column of ``sites.tsv`` that has an interval, and its name.
    site_metric: tuple[str, str]
    #: The column of ``edges.tsv`` that holds the effect size, its name, and its short name.
    effect: str
    effect_name: str
    effect_symbol: str
    #: What the effect size and ``higher_in`` describe.
    effect_meaning: str
    #: The question, under the report's title.
    question: str
    #: What connectomes do if they predict, and if their edges differ; and what is predicted.
    predict: str
    differ: str
    prediction: str
    #: What one edge does if it is a finding, and what several do; and what is then found.
    edge_claim: tuple[str, str]
    difference: str
    #: What it means that a confound, ``{0}`` here, determines the target.
    determined: str
    #: What a null result does not prove.
    not_proved: str
    #: What is said before the columns that go with the target, and how that was tested.
    imbalance: str
    balance_test: str
    #: For the methods text: how the edges' own test begins, its statistic without confounds and
    #: with them, and what is permuted; then sentences on fitting, the interval and the effect size.
    compared: str
    edge_test: tuple[str, str]
    permuted: str
    fitting: str
    interval: str
    adjusted_effect: str


@dataclass(frozen=True, eq=False)
class Target(ABC):
    """One value for each of n rows, and all that depends on what kind of value it is.

    Methods that take ``drawn`` serve the real values and their permutations alike. Those that take
    ``scores`` get all that is predicted of a row, which may add an axis of :attr:`output_shape`.

    Parameters
    ----------
    values : (n,) array of numbers
    names : sequence
        What ``higher_in`` may say: the groups by their codes, or the ends of a score.
    """

    values: np.ndarray
    names: Sequence[Any]

    #: What a method's description calls it.
    kind: ClassVar[str]
    words: ClassVar[Words]
    #: By the name of a table, the columns that it has for this kind of target.
    columns: ClassVar[Mapping[str, str]]
    #: The rows of one person, which follow one another.
    rows_each: ClassVar[int] = 1

    @property
    @abstractmethod
    def chance(self) -> float:
        """The metric of a guess."""

    @property
    @abstractmethod
    def is_complete(self) -> bool:
        """Whether the metric is defined, as it need not be where a saved model is applied."""

    @property
    @abstractmethod
    def sets(self) -> np.ndarray:
        """(n,) positions in ``names``: the sets of people that a table of the sample describes."""

    @property
    def output_shape(self) -> tuple[int, ...]:
        """The shape of all that is predicted of one row."""
        return ()

    @property
    def terms(self) -> np.ndarray:
        """(n,) or (n, d): the target in a linear model of an edge."""
        return self.values

    @property
    def coding(self) -> np.ndarray:
        """(n,) or (n, d): the target in the model that gives the permutations their odds."""
        return self.terms

    def settle(self, scores: np.ndarray) -> np.ndarray:
        """Return the scores that count, given a method's.

        Parameters
        ----------
        scores : (L, n) array
        """
        return scores

    def scores_and_baseline(self, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
        """Return them as a result shows them.

        Parameters
        ----------
        scores : (n,) array
        """
        return scores, None

    def adjusted(self, values: np.ndarray, confounds: np.ndarray) -> np.ndarray:
        """Return edges without the confounds' part of edge ~ target + confounds.

        Parameters
        ----------
        values : (n, columns) array
        confounds : (n, q) array
        """
        return adjusted_values(values, confounds, self.terms)

    def distributions(self, values: np.ndarray) -> dict[str, np.ndarray]:
        """Return the sets of rows whose comparison shows an edge's effect, by their names.

        Parameters
        ----------
        values : (n, columns) array
        """
        return {str(name): values[self.sets == code] for code, name in enumerate(self.names)}

    @abstractmethod
    def strata(self, drawn: np.ndarray) -> np.ndarray:
        """Return (n,) int64 numbers from 0 over which folds are balanced.

        Parameters
        ----------
        drawn : (n,) array
        """

    @abstractmethod
    def metric(self, drawn: np.ndarray, scores: np.ndarray) -> np.ndarray:
        """Return the (L,) tested figures; larger is better.

        Parameters
        ----------
        drawn : (L, n) array
        scores : (L, n) or (n,) array
            Held-out scores.
        """

    @abstractmethod
    def performance(self, scores: np.ndarray) -> dict[str, float]:
        """Return the point estimates of ``performance.tsv``; NaN for one that is undefined.

        Parameters
        ----------
        scores : (n,) array
        """

    @abstractmethod
    def interval(
        self, scores: np.ndarray, null: np.ndarray, n_folds: int | None, related: bool
    ) -> tuple[float, float]:
        """Return the 95% interval of the metric.

        Parameters
        ----------
        scores : (n,) array
        null : (permutations,) array
            The metric of each permutation.
        n_folds : int or None
            None for a model that was fitted on other people.
        related : bool
            Whether there are relatives among the participants.
        """

    @abstractmethod
    def influence(self, scores: np.ndarray) -> np.ndarray:
        """Return each row's (n,) part in the metric's sampling error. They sum to zero.

        Parameters
        ----------
        scores : (n,) array
        """

    @abstractmethod
    def grown(self, metric: float, n_folds: int | None) -> float:
        """Return the most that the folds' metric becomes in a model of everyone.

        Parameters
        ----------
        metric : float
        n_folds : int or None
        """

    @property
    def unseen_variance(self) -> float:
        """What a difference of two metrics may vary by although this sample shows none."""
        return 0.0

    @abstractmethod
    def predictions(self, scores: np.ndarray) -> dict[str, np.ndarray]:
        """Return its columns of ``predictions.tsv``.

        Parameters
        ----------
        scores : (anyone,) array
        """

    @abstractmethod
    def of_site(self, scores: np.ndarray, setting: SiteSetting) -> dict[str, float]:
        """Return its columns of ``sites.tsv``, for a target that holds one site's people.

        Parameters
        ----------
        scores : (n,) array
        setting : SiteSetting
            For the interval of ``words.site_metric``.
        """

    @abstractmethod
    def edge_statistic(self, values: np.ndarray, confounds: np.ndarray) -> EdgeStatistic:
        """Prepare the edges' own test.

        Parameters
        ----------
        values : (n, columns) array
        confounds : (n, q) array
        """

    @abstractmethod
    def effects(self, values: np.ndarray, confounds: np.ndarray) -> pd.DataFrame:
        """Return ``higher_in`` and the effect size, with one row for each column of the values.

        Parameters
        ----------
        values : (n, columns) array
            Edges, with the confounds' part removed.
        confounds : (n, q) array
        """

    @abstractmethod
    def effect_limits(
        self, values: np.ndarray, confounds: np.ndarray, families: np.ndarray
    ) -> np.ndarray:
        """Return (2, columns): the 95% interval of that effect size.

        Parameters
        ----------
        values : (n, columns) array
            Edges, with the confounds' part removed.
        confounds : (n, q) array
        families : (n,) array of numbers from 0
        """

    @abstractmethod
    def association(self, column: pd.Series) -> float:
        """Return the p with which a column goes with the target, or NaN if that cannot be told.

        Parameters
        ----------
        column : (n,) Series
            Floats for a measure, and anything else for categories. It may have missing values.
        """

    @abstractmethod
    def is_determined_by(self, column: pd.Series) -> bool:
        """Tell whether adjusting for a column would leave nothing to permute.

        Parameters
        ----------
        column : (n,) Series
        """

    def merit(self, performance: Mapping[str, Any]) -> tuple[float, ...]:
        """Return the key by which models are ranked: significance first, and then the metric.

        Parameters
        ----------
        performance : dict
            A row of ``performance.tsv``.
        """
        return performance["p_fwer"] <= ALPHA, performance[self.words.metric]

    def at_new_sites(self, sites: np.ndarray, is_new_study: bool) -> Self:
        """Return the target on which models are scored at sites that they were not trained on.

        Parameters
        ----------
        sites : (n,) array of numbers from 0
        is_new_study : bool
            Whether the models are saved ones, as opposed to cross-validated by site.
        """
        return self

    def of(self, rows: np.ndarray) -> Self:
        """Return the target of some participants.

        Parameters
        ----------
        rows : (n,) bool array, or positions
        """
        return replace(self, values=self.values[rows])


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


class TwoGroups(Classes):
    """Who is in which of two groups. The positive group's code is 1."""

    kind = TWO_GROUPS
    columns: ClassVar[Mapping[str, str]] = {
        "performance": "accuracy balanced_accuracy sensitivity specificity ppv npv auc",
        "predictions": "predicted score",
        "sample": "group",
        "balance": "negative positive",
        "sites": "n_positive accuracy balanced_accuracy",
    }
    words = Words(
        metric="balanced_accuracy",
        metric_name="balanced accuracy",
        metric_meaning="Balanced accuracy is the mean of the two groups' hit rates, on "
        "participants that a model was not trained on. A guess scores 50%, whatever the groups' "
        "sizes.",
        site_metric=("auc", "AUC"),
        effect="cohens_d",
        effect_name="Cohen's d",
        effect_symbol="d",
        effect_meaning="“Higher in” and d ({1} minus {0}) describe the means",
        question="{target}: {1} against {0}",
        predict="tell {1} from {0}",
        differ="differ between {1} and {0}",
        prediction="prediction of {1} from {0}",
        edge_claim=("differs between the groups", "differ between the groups"),
        difference="difference",
        determined="no two participants with a like {0} are in different groups",
        not_proved="the groups are alike: a weak difference could be missed",
        imbalance="The groups differ in",
        balance_test="Welch's t or a chi-square test",
        compared="The groups were compared",
        edge_test=("Welch's t", "a heteroscedasticity-robust t-statistic"),
        permuted="Group labels were permuted",
        fitting="The two groups were weighted equally, and all scaling, selection and tuning used "
        "training participants only.",
        interval="Its 95% interval combined the two groups' Wilson intervals, widened to allow for "
        "shared training sets and for the folds' smaller size.",
        adjusted_effect="Cohen's d was the group's coefficient in the adjusted model, over the "
        "mean of the two groups' residual standard deviations.",
    )

    def performance(self, scores: np.ndarray) -> dict[str, float]:
        positive, called = self.values == 1, scores > 0
        hit = called == positive
        return super().performance(scores) | {
            "sensitivity": float(share(hit, positive)),
            "specificity": float(share(hit, ~positive)),
            "ppv": float(share(hit, called)),
            "npv": float(share(hit, ~called)),
            "auc": area_under_curve(scores, positive),
        }

    def predictions(self, scores: np.ndarray) -> dict[str, np.ndarray]:
        return {"predicted": self.named(scores > 0), "score": scores}

    def of_site(self, scores: np.ndarray, setting: SiteSetting) -> dict[str, float]:
        return {"n_positive": int(self.values.sum()), **super().of_site(scores, setting)}

    def edge_statistic(self, values: np.ndarray, confounds: np.ndarray) -> EdgeStatistic:
        return RobustT.prepare(values, confounds)

    def effects(self, values: np.ndarray, confounds: np.ndarray) -> pd.DataFrame:
        negative, positive = values[self.values == 0], values[self.values == 1]
        d = self._effect(values, confounds)
        higher = pd.Series(self.named(positive.mean(axis=0) > negative.mean(axis=0))).mask(d == 0)
        return pd.DataFrame({"higher_in": higher, "cohens_d": d})

    def effect_limits(
        self, values: np.ndarray, confounds: np.ndarray, families: np.ndarray
    ) -> np.ndarray:
        d = self._effect(values, confounds)
        return difference_interval(d, values, confound_basis(confounds), self.values, families)

    def _effect(self, values: np.ndarray, confounds: np.ndarray) -> np.ndarray:
        groups = values[self.values == 0], values[self.values == 1]
        return cohens_d(*groups, self.residual_freedom(confounds))


class SeveralGroups(Classes):
    """Who is in which of three or more groups."""

    kind = SEVERAL_GROUPS
    columns: ClassVar[Mapping[str, str]] = {
        "performance": "accuracy balanced_accuracy auc",
        "predictions": "predicted",
        "sample": "group",
        "balance": "",
        "sites": "accuracy balanced_accuracy",
        "confusion": "connectome method true predicted n atlas cv",
        "contrasts": "connectome node_a node_b group_a group_b difference ci_low ci_high cohens_d "
        "higher_in atlas modality",
    }
    words = TwoGroups.words._replace(
        metric_meaning="Balanced accuracy is the mean of the groups' hit rates, on participants "
        "that a model was not trained on. A guess scores {chance}, whatever the groups' sizes.",
        effect="eta_squared",
        effect_name="η²",
        effect_symbol="η²",
        effect_meaning="“Higher in” names the group with the highest mean, and η² is the share of "
        "an edge's variance that the groups explain",
        question="{target}: {all}",
        predict="distinguish {all}",
        differ="differ among {all}",
        prediction="prediction of {target}",
        edge_claim=("differs among the groups", "differ among the groups"),
        balance_test="the Kruskal-Wallis or a chi-square test",
        edge_test=("Welch's F", "Welch's F of the adjusted means"),
        fitting="A method made for two classes was trained on each group against the rest, and the "
        "highest score won. The groups were weighted equally, and all scaling, selection and "
        "tuning used training participants only.",
        interval="Its 95% interval combined the groups' Wilson intervals, widened to allow for "
        "shared training sets and for the folds' smaller size.",
        adjusted_effect="The effect size was partial η²: the groups' share of the variance that "
        "the confounds left.",
    )

    @property
    def output_shape(self) -> tuple[int, ...]:
        return (len(self.names),)

    @property
    def terms(self) -> np.ndarray:
        return np.eye(len(self.names))[self.values]

    def performance(self, scores: np.ndarray) -> dict[str, float]:
        """The AUC is the mean of each group's against the rest."""
        areas = [area_under_curve(own, self.values == code) for code, own in enumerate(scores.T)]
        return super().performance(scores) | {"auc": float(np.mean(areas))}

    def predictions(self, scores: np.ndarray) -> dict[str, np.ndarray]:
        each = {f"score_{name}": own for name, own in zip(self.names, scores.T, strict=True)}
        return {"predicted": self.named(scores.argmax(axis=1)), **each}

    def confusion(self, scores: np.ndarray) -> pd.DataFrame:
        """Return ``true predicted n`` for every pair of groups, given (n, groups) scores."""
        count = len(self.names)
        true, predicted = np.divmod(np.arange(count**2), count)
        n = np.bincount(count * self.strata(self.values) + scores.argmax(axis=1), None, count**2)
        return pd.DataFrame({"true": self.named(true), "predicted": self.named(predicted), "n": n})

    def edge_statistic(self, values: np.ndarray, confounds: np.ndarray) -> EdgeStatistic:
        return WelchF(values, confounds)

    def effects(self, values: np.ndarray, confounds: np.ndarray) -> pd.DataFrame:
        test = WelchF(values, confounds)
        explained = np.sum(
            (GroupModel.create(self.values, test.basis).axes @ test.residuals) ** 2, 0
        )
        highest = pd.Series(self.named(self._means(values).argmax(axis=0))).mask(explained == 0)
        return pd.DataFrame({"higher_in": highest, "eta_squared": explained})

    def effect_limits(
        self, values: np.ndarray, confounds: np.ndarray, families: np.ndarray
    ) -> np.ndarray:
        return correlation_limits(values, confound_basis(confounds), self.terms, families) ** 2

    def contrasts(self, values: np.ndarray, confounds: np.ndarray) -> pd.DataFrame:
        """Return each pair's difference, B minus A, in each of (n, columns) adjusted values.

        The rows are indexed by the column.
        """
        pairs, means = np.column_stack(np.triu_indices(len(self.names), 1)), self._means(values)
        tables, margins = [], pair_margins(values, confounds, self.values, pairs)
        freedom = self.residual_freedom(confounds)
        for (a, b), margin in zip(pairs, margins, strict=True):
            difference = means[b] - means[a]
            d = cohens_d(values[self.values == a], values[self.values == b], freedom[[a, b]])
            named = {"group_a": self.names[a], "group_b": self.names[b], "difference": difference}
            interval = {"ci_low": difference - margin, "ci_high": difference + margin}
            higher = pd.Series(self.named(np.where(difference > 0, b, a))).mask(d == 0)
            tables.append(pd.DataFrame({**named, **interval, "cohens_d": d, "higher_in": higher}))
        return pd.concat(tables).sort_index(kind="stable")

    def _means(self, values: np.ndarray) -> np.ndarray:
        return self.terms.T @ values / self.sizes[:, None]


#: Swapping everyone's scans scores as the real order does, so p is at least 2 / 2ⁿ.
FEWEST_PEOPLE = 6


def change_within(rows: np.ndarray) -> np.ndarray:
    """Return each person's scan B less their scan A, given (2 × people, ...) rows."""
    return rows[1::2] - rows[::2]


def within_people(rows: np.ndarray) -> np.ndarray:
    """Return each of (2 × people, ...) rows less the mean of its pair."""
    half_change = change_within(rows) / 2
    return np.stack([-half_change, half_change], axis=1).reshape(rows.shape)


class TwoScans(TwoGroups):
    """Which of each person's two scans is which. The code of scan B is 1."""

    kind = TWO_SCANS
    rows_each = 2
    columns: ClassVar[Mapping[str, str]] = {
        **TwoGroups.columns,
        "sites": "accuracy balanced_accuracy",
    }
    words = TwoGroups.words._replace(
        metric_name="accuracy",
        metric_meaning="Accuracy is the share of people whose two scans a model put in the right "
        "order, among people that it was not trained on. A guess scores 50%.",
        site_metric=("balanced_accuracy", "accuracy"),
        effect_name="Cohen's dz",
        effect_symbol="dz",
        effect_meaning="“Higher in” and dz (the mean change from {0} to {1}, over the standard "
        "deviation of the changes) describe the means",
        question="{target}: {1} against {0}, within people",
        predict="tell each person's {1} from their {0}",
        differ="change within people from {0} to {1}",
        prediction="way to tell a person's {1} from their {0}",
        edge_claim=("changes within people", "change within people"),
        difference="change",
        determined="everyone's {0} changes in the same way from one scan to the other",
        not_proved="nothing changes: a weak change could be missed",
        imbalance="A person's two scans differ in",
        balance_test="the paired t",
        compared="Each person's two scans were compared",
        edge_test=("the paired t", "a heteroscedasticity-robust paired t"),
        permuted="Each person's two labels were swapped at random",
        fitting="A model saw each scan minus the mean of that person's two, and the scan with the "
        "higher score was called {1}. Both scans shared a fold, and all scaling, selection and "
        "tuning used training participants only.",
        interval="Its 95% interval was Wilson's over people, widened to allow for shared training "
        "sets and for the folds' smaller size.",
        adjusted_effect="Cohen's dz was the mean change that remained where the confounds did not "
        "change, over the residual standard deviation of the changes.",
    )

    @property
    def is_complete(self) -> bool:
        return len(self.values) >= 2 * FEWEST_PEOPLE

    def performance(self, scores: np.ndarray) -> dict[str, float]:
        return super().performance(scores) | (
            {} if self.is_complete else {"balanced_accuracy": np.nan}
        )

    def settle(self, scores: np.ndarray) -> np.ndarray:
        """One scan is A and the other B, so only the difference of their scores counts."""
        return super().settle(within_people(scores.T).T)

    def interval(
        self, scores: np.ndarray, null: np.ndarray, n_folds: int | None, related: bool
    ) -> tuple[float, float]:
        if not self.is_complete:
            return np.nan, np.nan
        rate = self.metric(self.values, scores)[None]
        return accuracy_interval(rate, self.sizes[:1], self.chance, null, n_folds, related)

    def of_site(self, scores: np.ndarray, setting: SiteSetting) -> dict[str, float]:
        rate = self.metric(self.values, scores)[None]
        low, high = wilson_interval(rate, self.sizes[:1], setting.widen)
        high = self.grown(high, setting.n_folds)
        return Classes.performance(self, scores) | {"ci_low": low, "ci_high": high}

    def distributions(self, values: np.ndarray) -> dict[str, np.ndarray]:
        return {"{1} minus {0}".format(*self.names): change_within(values)}

    def edge_statistic(self, values: np.ndarray, confounds: np.ndarray) -> EdgeStatistic:
        return PairedT.prepare(values, confounds)

    def effect_limits(
        self, values: np.ndarray, confounds: np.ndarray, families: np.ndarray
    ) -> np.ndarray:
        d, changes = self._effect(values, confounds), change_within(values)
        basis, everyone = change_basis(confounds), np.ones(len(changes))
        return difference_interval(d, changes, basis, everyone, families[1::2])

    def _effect(self, values: np.ndarray, confounds: np.ndarray) -> np.ndarray:
        changes = change_within(values)
        freedom = max(len(changes) - change_basis(confounds).shape[1] - 1, 1)
        spread = np.where(np.ptp(changes, axis=0) > 0, deviation(changes, freedom), np.nan)
        return np.where(changes.any(axis=0), changes.mean(axis=0) / spread, 0.0)

    def association(self, column: pd.Series) -> float:
        """The paired t of a measure, or the smallest of the categories', times their number."""
        changes = _changes(column)
        if len(changes) < 2 or not changes.size:
            return np.nan
        spread = np.maximum(changes.std(axis=0, ddof=1), 1e-300)
        t = np.abs(changes.mean(axis=0)) * np.sqrt(len(changes)) / spread
        tests = max(changes.shape[1] - 1, 1)  # the categories' changes sum to zero
        return float(min(1, 2 * special.stdtr(len(changes) - 1, -t.max()) * tests))

    def is_determined_by(self, column: pd.Series) -> bool:
        signs = np.sign(_changes(column))
        return bool((np.abs(signs.sum(axis=0)) == len(signs)).any())


def _changes(column: pd.Series) -> np.ndarray:
    """Return (people with both values, terms that change): of a measure, or of its indicators."""
    is_measure = pd.api.types.is_float_dtype(column)
    terms = (column.to_frame() if is_measure else pd.get_dummies(column)).to_numpy(dtype=float)
    known = column.notna().to_numpy()
    changes = change_within(terms)[known[1::2] & known[::2]]
    return changes[:, changes.any(axis=0)]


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


TARGETS: dict[str, type[Target]] = {
    each.kind: each for each in (TwoGroups, SeveralGroups, TwoScans, Score)
}
#: So many distinct numbers are a score. From three up to this, they could be either.
FEWEST_SCORE_VALUES = 10


def groups_of(codes: np.ndarray, names: Any) -> Classes:
    """Return the target of two or more groups."""
    return (TwoGroups if len(names) == 2 else SeveralGroups)(codes.astype(np.int8), names)
