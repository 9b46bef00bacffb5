"""Two groups: class codes of 0 and 1, where a score above zero predicts 1."""

from collections.abc import Mapping
from typing import ClassVar

import numpy as np
import pandas as pd

from bids_conn.inference.edge_statistics import EdgeStatistic, RobustT
from bids_conn.inference.effect_intervals import difference_interval
from bids_conn.inference.targets.classes import Classes, area_under_curve, cohens_d, share
from bids_conn.inference.targets.intervals import SiteSetting
from bids_conn.inference.targets.words import Words
from bids_conn.models.common.linear import confound_basis
from bids_conn.models.description import TWO_GROUPS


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
