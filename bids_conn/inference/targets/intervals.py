"""How sure a balanced accuracy is."""

import numpy as np
from scipy.stats import norm

_ENOUGH_PERMUTATIONS = 19


def widening(labels: np.ndarray, null: np.ndarray, least: float) -> float:
    """Return how much more the permutations vary than a binomial would, or ``least`` if more."""
    if len(null) < _ENOUGH_PERMUTATIONS:
        return least
    binomial_sd = np.sqrt(np.sum(0.25 / np.bincount(labels))) / 2
    return max(least, float(null.std(ddof=1) / binomial_sd))


def cross_validated_interval(
    labels: np.ndarray, scores: np.ndarray, null: np.ndarray, n_folds: int
) -> tuple[float, float]:
    """Return the 95% interval for the balanced accuracy of a model trained on everyone.

    Folds share training sets, which multiplies the variance by about 1 + k / (k - 1) (Nadeau and
    Bengio 2003). Permutations show only part of that, since they have no signal to learn.

    The folds' models also had fewer participants to learn from. A linear classifier's d' grows at
    most as the square root of their number, so the upper limit is raised by that much.
    """
    growth = n_folds / (n_folds - 1)
    low, high = wilson_interval(labels, scores, widening(labels, null, np.sqrt(1 + growth)))
    return low, max(high, float(norm.cdf(norm.ppf(high) * np.sqrt(growth))))


def wilson_interval(labels: np.ndarray, scores: np.ndarray, widen: float) -> tuple[float, float]:
    """Return the 95% interval of balanced accuracy.

    Each class's Wilson interval, with its sample size divided by ``widen`` squared; the two are
    combined by recovering their variances (Newcombe 1998), so perfect scores keep a width.
    """
    counts = np.bincount(labels)
    rates = np.bincount(labels, weights=(scores > 0) == (labels == 1)) / counts
    pull = (norm.ppf(0.975) * widen) ** 2 / counts
    centre = (rates + pull / 2) / (1 + pull)
    half = np.sqrt(pull * rates * (1 - rates) + pull**2 / 4) / (1 + pull)
    below, above = np.linalg.norm(rates - centre + half), np.linalg.norm(centre + half - rates)
    return max(0.0, float(rates.mean() - below / 2)), min(1.0, float(rates.mean() + above / 2))
