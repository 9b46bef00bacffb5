"""Studies drawn from a cohort's connectomes, with labels whose cause is known."""

from typing import NamedTuple

import numpy as np
from scipy.special import expit

#: How much of their own the members of a discordant pair have, beside what they share.
_OWN_PART = 0.3


class Cohort(NamedTuple):
    """People to draw from."""

    #: (people, edges).
    values: np.ndarray
    motion: np.ndarray
    sites: np.ndarray
    #: Of a cohort whose edges grow with it.
    head_size: np.ndarray | None = None


class Scenario(NamedTuple):
    """How labels come about, and how the groups then differ."""

    #: ``random``, ``motion``, ``site``, ``family``, ``motion in pairs`` or ``head size``.
    cause: str = "random"
    #: The positive class's share, when labels are random.
    share: float = 0.5
    #: The positive class's standard deviation over the other's.
    spread: float = 1.0
    planted: int = 0
    #: Cohen's d at the planted edges.
    effect: float = 0.0
    #: How many connectomes the run analyses.
    connectomes: int = 1


class SimulatedStudy(NamedTuple):
    """One draw."""

    values: np.ndarray
    labels: np.ndarray
    motion: np.ndarray
    sites: np.ndarray
    families: np.ndarray | None
    #: (edges,): what was added to the positive class.
    shift: np.ndarray
    #: The cohort's other people, unshifted, on whom a model's true accuracy can be measured.
    others: np.ndarray
    head_size: np.ndarray | None


def draw_study(
    cohort: Cohort, scenario: Scenario, n: int, rng: np.random.Generator
) -> SimulatedStudy:
    """Draw ``n`` participants, an even number, and label them."""
    order = rng.permutation(len(cohort.values))
    if scenario.cause == "site":  # a few sites, as in a usual multi-site study
        names, codes = np.unique(cohort.sites, return_inverse=True)
        order = order[np.argsort(rng.permutation(len(names))[codes[order]] >= 6, kind="stable")]
    chosen, centre = order[:n], cohort.values.mean(axis=0)
    head_size = None if cohort.head_size is None else cohort.head_size[chosen]
    deviations, families = cohort.values[chosen] - centre, None
    sites, motion = cohort.sites[chosen], cohort.motion[chosen]
    if scenario.cause == "family":
        # Siblings share half of their variance, which comes from a third person.
        families = np.arange(n) // 2
        parents = order[n : n + n // 2][families]
        deviations = (deviations + cohort.values[parents] - centre) / np.sqrt(2)
        sites = cohort.sites[parents]
    elif scenario.cause == "motion in pairs":
        # Relatives are alike in motion too, so their difference is lost in everyone's spread.
        families = np.arange(n) // 2
        parents = order[n : n + n // 2][families]
        deviations = _OWN_PART * deviations + cohort.values[parents] - centre
        sites, motion = cohort.sites[parents], _OWN_PART * motion + cohort.motion[parents]
    labels = _labels(scenario, cohort.motion[chosen], sites, head_size, rng)
    shift = np.zeros(len(centre))
    planted = rng.choice(len(centre), scenario.planted, replace=False)
    shift[planted] = scenario.effect * cohort.values[:, planted].std(axis=0)
    deviations[labels == 1] = scenario.spread * deviations[labels == 1] + shift
    others = cohort.values[order[n + n // 2 :]]
    return SimulatedStudy(
        centre + deviations, labels, motion, sites, families, shift, others, head_size
    )


def _labels(
    scenario: Scenario,
    motion: np.ndarray,
    sites: np.ndarray,
    head_size: np.ndarray | None,
    rng: np.random.Generator,
) -> np.ndarray:
    n = len(motion)
    if scenario.cause in ("motion", "motion in pairs"):
        # On the log scale, which is not the form that the adjustment assumes.
        log_odds = 1.5 * (np.log(motion) - np.log(motion).mean()) / np.log(motion).std()
        if scenario.cause == "motion in pairs":  # the same odds, given one case in each pair
            second = rng.random(n // 2) < expit(log_odds[1::2] - log_odds[::2])
            return np.column_stack([~second, second]).ravel().astype(np.int8)
        chances = expit(log_odds)
    elif scenario.cause == "head size":
        assert head_size is not None
        chances = expit(1.5 * (head_size - head_size.mean()) / head_size.std())
    elif scenario.cause == "site":
        chances = np.where(np.unique(sites, return_inverse=True)[1] % 2, 0.8, 0.2)
    elif scenario.cause == "family":
        chances = np.where(np.arange(n) // 2 % 2, 0.95, 0.05)
    else:
        return (rng.permutation(n) < round(scenario.share * n)).astype(np.int8)
    return (rng.random(n) < chances).astype(np.int8)
