"""The same people twice: rows come in pairs, scan A and then scan B of one person."""

from collections.abc import Mapping
from typing import ClassVar

import numpy as np
import pandas as pd
from scipy import special

from bids_conn.inference.edge_statistics import EdgeStatistic, PairedT, change_basis
from bids_conn.inference.effect_intervals import difference_interval
from bids_conn.inference.targets.classes import Classes, deviation
from bids_conn.inference.targets.intervals import SiteSetting, accuracy_interval, wilson_interval
from bids_conn.inference.targets.two_groups import TwoGroups
from bids_conn.models.description import TWO_SCANS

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
