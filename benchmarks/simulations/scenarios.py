"""Studies drawn from a cohort's connectomes, with labels whose cause is known."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import expit, softmax
from scipy.stats import zscore

from bids_conn.models.description import SCORE, SEVERAL_GROUPS, TWO_GROUPS, TWO_SCANS

#: How much of their own the members of a discordant pair have, beside what they share.
OWN_PART = 0.3
_GROUP_SHARES = np.array([0.5, 0.3, 0.2])


class Cohort(NamedTuple):
    """People to draw from."""

    #: (people, edges).
    values: np.ndarray
    motion: np.ndarray
    sites: np.ndarray
    #: Of a cohort whose edges grow with it.
    head_size: np.ndarray | None = None

    @classmethod
    def of_table(cls, values: np.ndarray, people: pd.DataFrame) -> "Cohort":
        """Take head motion and site from a participants table."""
        return cls(values, people["mean_fd"].to_numpy(), people["site"].to_numpy(dtype=str))


class Scenario(NamedTuple):
    """How labels come about, and how the groups then differ."""

    #: ``random``, ``motion``, ``site``, ``family``, ``motion in pairs``, ``head size``,
    #: ``scan length`` or ``curved age``.
    cause: str = "random"
    #: The positive class's share, when labels are random.
    share: float = 0.5
    #: The positive class's standard deviation over the other's.
    spread: float = 1.0
    planted: int = 0
    #: At the planted edges: Cohen's d of the last group, dz, or the slope in standard deviations.
    effect: float = 0.0
    #: How many connectomes the run analyses.
    connectomes: int = 1
    kind: str = TWO_GROUPS
    #: Of a score: ``normal``, ``skewed`` or ``floor``.
    shape: str = "normal"
    #: The standard deviation at every other site, over that at the rest.
    site_spread: float = 1.0


class SimulatedStudy(NamedTuple):
    """One draw."""

    values: np.ndarray
    labels: np.ndarray
    motion: np.ndarray
    sites: np.ndarray
    families: np.ndarray | None
    #: (edges,): what was added to the last class, or for each unit of a score.
    shift: np.ndarray
    #: The cohort's other people, unshifted, on whom a model's true accuracy can be measured.
    others: np.ndarray
    head_size: np.ndarray | None
    kind: str
    #: Each row's ``volumes`` or ``age``, where the labels follow that.
    covariate: pd.Series | None = None

    @property
    def people(self) -> np.ndarray | None:
        """Whose each row is, where everyone has two."""
        return np.arange(len(self.labels)) // 2 if self.kind == TWO_SCANS else None


def draw_study(
    cohort: Cohort, scenario: Scenario, n: int, rng: np.random.Generator
) -> SimulatedStudy:
    """Draw ``n`` rows, a multiple of four, and label them."""
    order = rng.permutation(len(cohort.values))
    if scenario.cause == "site":  # a few sites, as in a usual multi-site study
        names, codes = np.unique(cohort.sites, return_inverse=True)
        order = order[np.argsort(rng.permutation(len(names))[codes[order]] >= 6, kind="stable")]
    chosen, centre = order[:n], cohort.values.mean(axis=0)
    head_size = None if cohort.head_size is None else cohort.head_size[chosen]
    deviations, families = cohort.values[chosen] - centre, None
    sites, motion = cohort.sites[chosen], cohort.motion[chosen]
    if scenario.kind == TWO_SCANS:
        return _two_scans(cohort, scenario, order, n, rng)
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
        deviations = OWN_PART * deviations + cohort.values[parents] - centre
        sites, motion = cohort.sites[parents], OWN_PART * motion + cohort.motion[parents]
    covariate, pull, artefact = _confound(cohort, scenario, chosen, rng)
    deviations += artefact
    if scenario.kind == TWO_GROUPS:
        labels = _labels(scenario, pull, sites, n, rng)
    else:
        draw = {SCORE: _scores, SEVERAL_GROUPS: _three_groups}[scenario.kind]
        labels = draw(scenario, pull, sites, rng)
    deviations[np.unique(sites, return_inverse=True)[1] % 2 == 1] *= scenario.site_spread
    shift = _shift(cohort, scenario, rng)
    if scenario.kind == SCORE:
        deviations += np.outer(labels, shift)
    else:
        last = labels == labels.max()
        deviations[last] = scenario.spread * deviations[last] + shift
    others = cohort.values[order[n + n // 2 :]]
    return SimulatedStudy(
        centre + deviations,
        labels,
        motion,
        sites,
        families,
        shift,
        others,
        head_size,
        scenario.kind,
        covariate,
    )


def _confound(
    cohort: Cohort, scenario: Scenario, rows: np.ndarray, rng: np.random.Generator
) -> tuple[pd.Series | None, np.ndarray | None, np.ndarray | float]:
    """Return a simulated covariate, the standardised cause of the labels, and its part in edges.

    Head motion and head size are the cohort's own, so the edges hold their part already.
    """
    n, n_edges = len(rows), cohort.values.shape[1]
    if scenario.cause in ("motion", "motion in pairs"):
        # The log scale is not the form that the adjustment assumes.
        return None, zscore(np.log(cohort.motion[rows])), 0.0
    if scenario.cause == "head size":
        return None, zscore(cohort.head_size[rows]), 0.0
    spreads = cohort.values.std(axis=0)
    if scenario.cause == "scan length":  # the shortest scans vary more than twice as much
        is_short = rng.permutation(n) % 2
        volumes = np.where(is_short, 70, 200) - rng.integers(20, size=n)
        noise = rng.normal(size=(n, n_edges)) * np.sqrt(120 / volumes - 0.6)[:, None]
        return pd.Series(volumes, name="volumes"), 1.25 - 2.5 * is_short, noise * spreads
    if scenario.cause == "curved age":
        age = rng.uniform(20, 80, n).round(1)
        curve = zscore((age - 50) ** 2)
        return pd.Series(age, name="age"), curve, np.outer(curve, rng.normal(0, 0.5 * spreads))
    return None, None, 0.0


def _shift(cohort: Cohort, scenario: Scenario, rng: np.random.Generator) -> np.ndarray:
    shift = np.zeros(cohort.values.shape[1])
    planted = rng.choice(len(shift), scenario.planted, replace=False)
    shift[planted] = scenario.effect * cohort.values[:, planted].std(axis=0)
    return shift


def _scores(
    scenario: Scenario, pull: np.ndarray | None, sites: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Return scores with a standard deviation of 1."""
    score, codes = rng.normal(size=len(sites)), np.unique(sites, return_inverse=True)[1]
    if pull is not None:
        score = 0.6 * pull + 0.8 * score
    elif scenario.cause == "site":  # sites differ in the score's spread too
        score = np.where(codes % 2, 0.7, -0.7) + np.take([0.4, 0.7, 1.0], codes % 3) * score
    elif scenario.cause == "family":
        score = 0.95 * rng.normal(size=len(score) // 2).repeat(2) + 0.3 * score
    if scenario.shape == "skewed":
        score = np.exp(score)
    elif scenario.shape == "floor":
        score = np.maximum(score, np.median(score))
    return score / score.std()


def _three_groups(
    scenario: Scenario, pull: np.ndarray | None, sites: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    n, log_odds = len(sites), np.tile(np.log(_GROUP_SHARES), (len(sites), 1))
    if pull is not None:  # in no order of the groups
        log_odds += np.outer(pull, [0, 1.5, -0.75])
    elif scenario.cause == "site":
        log_odds += 2 * np.eye(3)[np.unique(sites, return_inverse=True)[1] % 3]
    elif scenario.cause == "family":
        log_odds += 4 * np.eye(3)[np.arange(n) // 2 % 3]
    while True:  # a smaller group would be left out
        labels = rng.multinomial(1, softmax(log_odds, axis=1)).argmax(axis=1)
        if np.bincount(labels, minlength=3).min() >= 5:
            return labels.astype(np.int8)


def _two_scans(
    cohort: Cohort, scenario: Scenario, order: np.ndarray, n: int, rng: np.random.Generator
) -> SimulatedStudy:
    """A scan is its person's connectome, plus some of another's with that one's site and motion."""
    own, people, families = order[:n], order[n : n + n // 2].repeat(2), None
    covariate, pull, artefact = _confound(cohort, scenario, own, rng)
    parts, rows = cohort.values[own] - cohort.values.mean(axis=0) + artefact, np.arange(n)
    if scenario.cause == "site":
        pull = np.unique(cohort.sites[own], return_inverse=True)[1] % 2 * 2 / 1.5
    if pull is not None:  # which scan is B follows the cause
        rows ^= (rng.random(n // 2) < expit(1.5 * (pull[::2] - pull[1::2]))).repeat(2)
    own, parts = own[rows], parts[rows]
    covariate = None if covariate is None else covariate[rows].reset_index(drop=True)
    if scenario.cause == "family":  # siblings share half the variance of their change
        families = np.arange(n) // 4
        shared = order[n + n // 2 : 2 * n][2 * families + np.arange(n) % 2]
        parts = (parts + cohort.values[shared] - cohort.values.mean(axis=0)) / np.sqrt(2)
    labels, shift = np.arange(n, dtype=np.int8) % 2, _shift(cohort, scenario, rng)
    shift *= OWN_PART * np.sqrt(2)  # the standard deviation of a change
    values = cohort.values[people] + OWN_PART * parts + np.outer(labels, shift)
    motion = cohort.motion[people] + OWN_PART * cohort.motion[own]
    sites = cohort.sites[own] if scenario.cause == "site" else cohort.sites[people]
    others = cohort.values[order[2 * n :]]
    return SimulatedStudy(
        values, labels, motion, sites, families, shift, others, None, TWO_SCANS, covariate
    )


def _labels(
    scenario: Scenario, pull: np.ndarray | None, sites: np.ndarray, n: int, rng: np.random.Generator
) -> np.ndarray:
    if pull is not None:
        log_odds = 1.5 * pull
        if scenario.cause == "motion in pairs":  # the same odds, given one case in each pair
            second = rng.random(n // 2) < expit(log_odds[1::2] - log_odds[::2])
            return np.column_stack([~second, second]).ravel().astype(np.int8)
        chances = expit(log_odds)
    elif scenario.cause == "site":
        chances = np.where(np.unique(sites, return_inverse=True)[1] % 2, 0.8, 0.2)
    elif scenario.cause == "family":
        chances = np.where(np.arange(n) // 2 % 2, 0.95, 0.05)
    else:
        return (rng.permutation(n) < round(scenario.share * n)).astype(np.int8)
    return (rng.random(n) < chances).astype(np.int8)
