"""Permutation p-values. The observed value always counts as one of the permutations."""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

#: A corrected p at or under this level makes a finding.
ALPHA = 0.05
#: With fewer, no p can reach it.
FEWEST_PERMUTATIONS = math.ceil(1 / ALPHA) - 1
# Equal statistics can differ by rounding. A tie must count against the observed value.
_TIE = 1e-9


def permutation_p(observed: np.ndarray | float, null: np.ndarray) -> np.ndarray:
    """Return (1 + null values at least as large) / (1 + permutations), or NaN without any."""
    if not len(null):
        return np.full(np.shape(observed), np.nan)
    return np.asarray((1 + _count_at_least(null, np.asarray(observed))) / (1 + len(null)))


class FamilyNull:
    """The null distribution of tests that share their permutations and one family-wise error rate.

    Single-step min-p (Westfall and Young 1993). With many tests many permutations tie for the
    smallest p, which would hide even an overwhelming effect; ties are broken by the largest
    standardised statistic. Both keys treat the real labels as any permutation, so p is exact.

    Parameters
    ----------
    largest : (tests, 1 + permutations) array
        Each test's largest statistic, that of the real labels first.
    as_one : positions of tests
        These are first corrected for each other, and then count as one test among the rest.
    """

    def __init__(self, largest: np.ndarray, as_one: Sequence[int] = ()) -> None:
        self.largest, self.as_one = largest, as_one if len(as_one) > 1 else ()
        self.permutations = largest.shape[1] - 1

    def p_fwer(self, test: int, statistics: np.ndarray | float) -> np.ndarray:
        """Return the corrected p that these statistics have in one of the tests."""
        if not self.permutations:
            return np.full(np.shape(statistics), np.nan)
        return _rank(self._sorted, self._key(test, np.asarray(statistics))) / len(self._sorted)

    def with_real(self, test: int, largest: float) -> Self:
        """Return it as it would be if the real labels had another largest statistic in a test."""
        changed = self.largest.astype(float)
        changed[test, 0] = largest
        return type(self)(changed, self.as_one)

    @cached_property
    def best_results(self) -> tuple[np.ndarray, np.ndarray]:
        """For each label vector, the corrected p of its best result, and that result's z."""
        return _rank(self._sorted, self._best) / len(self._best), -self._best.imag

    @cached_property
    def _best(self) -> np.ndarray:
        return _best([self._key(test, row) for test, row in enumerate(self.largest)])

    @cached_property
    def _sorted(self) -> np.ndarray:
        return np.sort(self._best)

    @cached_property
    def _sorted_as_one(self) -> np.ndarray:
        return np.sort(_best([_keys(row, row) for row in self.largest[list(self.as_one)]]))

    def _key(self, test: int, statistics: np.ndarray) -> np.ndarray:
        keys = _keys(self.largest[test], statistics)
        return _rank(self._sorted_as_one, keys) + 1j * keys.imag if test in self.as_one else keys


class FamilyTests(NamedTuple):
    """One analysis's tests within a family."""

    family: FamilyNull
    #: The family's test that all the statistics belong to, or one for each statistic.
    tests: int | range
    statistics: np.ndarray
    #: Their corrected p, as it is reported.
    p_fwer: np.ndarray

    @classmethod
    def create(cls, family: FamilyNull, tests: int | range, statistics: np.ndarray) -> Self:
        """Correct the real labels' statistics."""
        uncorrected = cls(family, tests, statistics, np.empty(0))
        return uncorrected._replace(p_fwer=uncorrected.correct(statistics))

    def correct(self, statistics: np.ndarray) -> np.ndarray:
        """Return the corrected p that other statistics would have in place of the real ones."""
        family = self.family
        if not isinstance(self.tests, int):
            p = np.array([*map(family.p_fwer, self.tests, statistics)])
            return np.maximum(p, 1 / (1 + family.permutations))
        if (largest := np.max(statistics, initial=-np.inf)) > family.largest[self.tests, 0]:
            family = family.with_real(self.tests, largest)  # or it would not count itself
        return family.p_fwer(self.tests, statistics)


def overall_p(families: Sequence[tuple[FamilyNull, float]]) -> float:
    """Return the p of finding anything in any family, by Tippett's combination.

    Each label vector's best result in each family has a corrected p, and the smallest of those is
    its statistic. Ties are broken by the largest z, standardised anew in each family, since the
    best of many tests has a large z by chance.

    Each family comes with the smallest p that it reports. That can only count against the real
    labels, as where an edge passes its own test but no model uses it.
    """
    if not families[0][0].permutations:
        return np.nan
    keys = []
    for family, reported in families:
        p, z = family.best_results
        keys.append(np.append(max(p[0], reported), p[1:]) - 1j * _standardised(z, z))
    best = _best(keys)
    combined = float(_rank(np.sort(best), best[0])) / len(best)
    return max(combined, min(reported for _, reported in families))


def _keys(largest: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Return rank − i·z. NumPy sorts complex numbers by their real part, and then by the other."""
    return np.asarray(_count_at_least(largest, values) - 1j * _standardised(values, largest))


def _standardised(values: np.ndarray, among: np.ndarray) -> np.ndarray:
    return (values - among.mean()) / max(among.std(), _TIE)


def _best(keys: Sequence[np.ndarray]) -> np.ndarray:
    """Return each permutation's best rank and z over the tests."""
    return np.real(keys).min(axis=0) + 1j * np.imag(keys).min(axis=0)


def _rank(best: np.ndarray, keys: np.ndarray) -> np.ndarray:
    return np.asarray(np.searchsorted(best, keys + 1e-6j, side="right"))


def _count_at_least(values: np.ndarray, thresholds: np.ndarray) -> np.ndarray:
    if np.isnan(values).any() or np.isnan(thresholds).any():
        raise FloatingPointError("A test statistic is NaN, so no p-value can be given.")
    lowered = thresholds - _TIE * np.abs(thresholds)
    return np.asarray(len(values) - np.searchsorted(np.sort(values), lowered))
