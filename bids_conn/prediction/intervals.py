"""How sure a balanced accuracy or a correlation is.

Folds share training sets, which multiplies the variance by about 1 + k / (k - 1) (Nadeau and Bengio
2003). Permutations show only part of that, since they have no signal to learn.

The folds' models also had fewer participants than the saved one. A linear model's ratio of signal
to noise grows at most as the square root of their number, so the upper limit is raised as much.
"""

from typing import NamedTuple

import numpy as np
from scipy.stats import norm

_ENOUGH_PERMUTATIONS = 19


def accuracy_interval(
    rates: np.ndarray,
    counts: np.ndarray,
    chance: float,
    null: np.ndarray,
    n_folds: int | None,
    related: bool,
) -> tuple[float, float]:
    """Return the 95% interval of the mean of the hit rates in sets of so many people."""
    binomial_sd = np.sqrt(np.sum(chance * (1 - chance) / counts)) / len(counts)
    low, high = wilson_interval(rates, counts, _widening(null, binomial_sd, n_folds, related))
    return low, rate_at_full_size(high, chance, n_folds)


def rate_at_full_size(rate: float, chance: float, n_folds: int | None) -> float:
    """Return the most that the folds' accuracy or AUC becomes in a model of everyone."""
    guess = norm.ppf(chance)
    return max(rate, float(norm.cdf(guess + (norm.ppf(rate) - guess) * _growth(n_folds))))


def correlation_at_full_size(r: float, n_folds: int | None) -> float:
    """Return the same of a correlation. Its ratio of signal to noise is r / √(1 − r²)."""
    return max(r, r * _growth(n_folds) / float(np.sqrt(1 + r**2 * (_growth(n_folds) ** 2 - 1))))


def wilson_interval(rates: np.ndarray, counts: np.ndarray, widen: float) -> tuple[float, float]:
    """Return the 95% interval of the mean of independent rates.

    Each has Wilson's interval, with its sample size divided by ``widen`` squared. They are combined
    by recovering their variances (Newcombe 1998), so perfect scores keep a width.
    """
    pull = (norm.ppf(0.975) * widen) ** 2 / counts
    centre = (rates + pull / 2) / (1 + pull)
    half = np.sqrt(pull * rates * (1 - rates) + pull**2 / 4) / (1 + pull)
    below, above = (np.linalg.norm(half + sign * (rates - centre)) / len(rates) for sign in (1, -1))
    return max(0.0, float(rates.mean() - below)), min(1.0, float(rates.mean() + above))


def correlation_interval(
    true: np.ndarray, predicted: np.ndarray, null: np.ndarray, n_folds: int | None, related: bool
) -> tuple[float, float]:
    """Return the 95% interval of the correlation of two (n,) centred vectors of unit norm, or zero.

    It is Fisher's, with the larger of the normal standard error and the one that the participants'
    own influence gives, which allows for a skewed score.

    Someone with a share w of the score's variance takes that much from the model that predicts
    them, which is then both noisier and more shrunk. So the upper limit grows by Σ w / (1 − w) too.
    """
    z, sd = fisher_z(true, predicted)
    half = norm.ppf(0.975) * sd * _widening(null, sd, n_folds, related)
    low, high = z - half, z + half
    # The sinh of Fisher's z is r / √(1 − r²): the ratio of signal to noise.
    growth = _growth(n_folds) * max(1, np.sum(true**2 / (1 - true**2))) if n_folds else 1
    high = max(high, np.arcsinh(np.sinh(high) * growth))
    return float(np.tanh(low)), float(np.tanh(high))


def fisher_z(true: np.ndarray, predicted: np.ndarray) -> tuple[float, float]:
    """Return Fisher's z of two such vectors, and its standard error."""
    r = float(np.clip(true @ predicted, -0.9999, 0.9999))
    from_influence = float(np.linalg.norm(correlation_influence(true, predicted))) / (1 - r**2)
    return float(np.arctanh(r)), max(1 / np.sqrt(len(true) - 3), from_influence)


def correlation_influence(true: np.ndarray, predicted: np.ndarray) -> np.ndarray:
    """Return each entry's influence on the correlation of two such vectors."""
    return true * predicted - (true @ predicted) * (true**2 + predicted**2) / 2


def auc_interval(area: float, positives: int, negatives: int, widen: float) -> tuple[float, float]:
    """Return the true areas within 1.96 of their own standard errors of the observed one.

    The variance is Hanley and McNeil's, made symmetric in the two classes. As with Wilson's
    interval, a perfect score keeps a width.
    """
    if np.isnan(area):
        return np.nan, np.nan
    truth, others = np.linspace(0, 1, 2001), (positives + negatives) / 2 - 1
    pairs = 1 + others * ((1 - truth) / (2 - truth) + truth / (1 + truth))
    sd = np.sqrt(truth * (1 - truth) * pairs / (positives * negatives))
    plausible = np.append(truth[np.abs(area - truth) <= norm.ppf(0.975) * widen * sd], area)
    return float(plausible.min()), float(plausible.max())


def shared_training(n_folds: int | None, share: float = 1.0) -> float:
    """Return the factor by which shared training sets widen the interval of a share of people."""
    return float(np.sqrt(1 + share * _growth(n_folds) ** 2)) if n_folds else 1.0


class SiteSetting(NamedTuple):
    """What a site's interval must allow for."""

    n_folds: int | None
    #: The site's share of the participants.
    share: float
    related: bool

    @property
    def widen(self) -> float:
        """The factor for shared training sets, or for relatives, who may count as one."""
        return max(shared_training(self.n_folds, self.share), 2**0.5 if self.related else 1.0)


def _growth(n_folds: int | None) -> float:
    return float(np.sqrt(n_folds / (n_folds - 1))) if n_folds else 1.0


def _widening(null: np.ndarray, usual_sd: float, n_folds: int | None, related: bool) -> float:
    """Return the factor for shared training sets or relatives; the permutations' own if more."""
    if not n_folds and not related:
        return 1.0
    # New participants are independent trials, unless related: a pair can count as one.
    least = shared_training(n_folds) if n_folds else float(np.sqrt(2))
    enough = len(null) >= _ENOUGH_PERMUTATIONS
    return max(least, float(null.std(ddof=1) / usual_sd)) if enough else least
