"""Three or more groups: a score for each, of which the largest wins."""

from collections.abc import Mapping
from typing import ClassVar

import numpy as np
import pandas as pd

from bids_conn.inference.edge_statistics import EdgeStatistic
from bids_conn.inference.effect_intervals import correlation_limits
from bids_conn.inference.targets.classes import Classes, area_under_curve, cohens_d
from bids_conn.inference.targets.two_groups import TwoGroups
from bids_conn.inference.welch_f import GroupModel, WelchF, pair_margins
from bids_conn.models.common.linear import confound_basis
from bids_conn.models.description import SEVERAL_GROUPS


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
