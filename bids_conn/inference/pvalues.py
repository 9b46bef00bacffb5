"""Permutation p-values. The observed value always counts as one of the permutations."""

from collections.abc import Sequence

import numpy as np

#: A corrected p at or under this level makes a finding.
ALPHA = 0.05
#: Site, head motion or head size that goes with the target at this level is adjusted for.
GATE = 0.1
# Equal statistics can differ by rounding. A tie must count against the observed value.
_TIE = 1e-9


def permutation_p(observed: np.ndarray | float, null: np.ndarray) -> np.ndarray:
    """Return (1 + null values at least as large) / (1 + permutations), or NaN without any."""
    if not len(null):
        return np.full(np.shape(observed), np.nan)
    return np.asarray((1 + _count_at_least(null, np.asarray(observed))) / (1 + len(null)))


def family_wise_p(
    largest: np.ndarray, observed: Sequence[np.ndarray] | None = None, as_one: Sequence[int] = ()
) -> list[np.ndarray]:
    """Correct for trying several tests that share their permutations.

    Single-step min-p (Westfall and Young 1993). With many tests many permutations tie for the
    smallest p, which would hide even an overwhelming effect; ties are broken by the largest
    standardised statistic. Both keys treat the real labels as any permutation, so p is exact.

    Parameters
    ----------
    largest : (tests, 1 + permutations) array
        Each test's largest statistic, that of the real labels first.
    observed : one array for each test, optional
        The real labels' statistics that need a p. Unless given, only the largest does.
    as_one : positions of tests
        These are first corrected for each other, and then count as one test among the rest.

    Returns
    -------
    For each test, an array like that in ``observed``.
    """
    statistics = list(largest[:, 0] if observed is None else observed)
    if largest.shape[1] == 1:
        return [np.full(np.shape(each), np.nan) for each in statistics]

    null = [_keys(row, row) for row in largest]
    real = [_keys(row, values) for row, values in zip(largest, statistics, strict=True)]
    if len(as_one) > 1:
        best = _best([null[test] for test in as_one])
        for keys in (null, real):
            for test in as_one:
                keys[test] = _rank(best, keys[test]) + 1j * keys[test].imag
    best = _best(null)
    return [np.asarray(_rank(best, each) / len(best)) for each in real]


def _keys(largest: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Return rank − i·z. NumPy sorts complex numbers by their real part, and then by the other."""
    z = (values - largest.mean()) / max(largest.std(), _TIE)
    return np.asarray(_count_at_least(largest, values) - 1j * z)


def _best(keys: Sequence[np.ndarray]) -> np.ndarray:
    """Return each permutation's best rank and z over the tests, sorted."""
    return np.sort(np.real(keys).min(axis=0) + 1j * np.imag(keys).min(axis=0))


def _rank(best: np.ndarray, keys: np.ndarray) -> np.ndarray:
    return np.asarray(np.searchsorted(best, keys + 1e-6j, side="right"))


def _count_at_least(values: np.ndarray, thresholds: np.ndarray) -> np.ndarray:
    if np.isnan(values).any() or np.isnan(thresholds).any():
        raise FloatingPointError("A test statistic is NaN, so no p-value can be given.")
    lowered = thresholds - _TIE * np.abs(thresholds)
    return np.asarray(len(values) - np.searchsorted(np.sort(values), lowered))
