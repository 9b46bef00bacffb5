"""The people that a new study needs, for a given effect or for a study's own findings."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from scipy import special
from scipy.optimize import brentq

from bids_conn.association.effects import EFFECT_SIZES
from bids_conn.association.power import POWER
from bids_conn.association.statistics import change_basis
from bids_conn.data.design import Design
from bids_conn.data.linear_model import LinearModel
from bids_conn.models.common.linear import column_space, confound_basis, unit_residuals

#: No study is planned outside these sizes.
FEWEST_PEOPLE, MOST_PEOPLE = 10, 1_000_000
#: The share of the variance that a term may be taken to explain.
_LARGEST_SHARE = 0.99


@dataclass(frozen=True, eq=False)
class TestedColumns:
    """What the covariates leave of a design's tested term, in rows that are uncorrelated."""

    design: Design
    #: Makes those rows of (scans, columns) values.
    rows: Callable[[np.ndarray], np.ndarray]
    #: (rows, rank) and (rows, q), orthonormal: the covariates, and the term beside them.
    basis: np.ndarray
    axes: np.ndarray
    #: (rows,) the family or person of each.
    clusters: np.ndarray
    #: The length of a term of one column beside the covariates, by which d becomes r.
    length: float = np.nan

    @classmethod
    def create(cls, design: Design) -> Self:
        """Take a design as it was tested. A linear model must have one tested term."""
        own = (design.permuted or design) if isinstance(design, LinearModel) else design
        if isinstance(own, LinearModel):
            return cls(design, own.whiten, own.null_basis, own.axes, own.families)
        rows: Callable[[np.ndarray], np.ndarray]
        if own.is_within:
            rows, basis, term = own.changes, change_basis(own), np.ones((own.n_people, 1))
            clusters = own.families[own.scans[:, 0]]
        else:
            rows, basis, clusters = np.asarray, confound_basis(own.confounds.terms), own.families
            term = own.term.columns.reshape(len(basis), -1).astype(float)
        axes, length = unit_residuals(term, basis), np.linalg.norm(term - basis @ (basis.T @ term))
        axes = column_space(axes) if term.shape[1] > 1 else axes
        return cls(design, rows, basis, axes, clusters, float(length))

    @property
    def freedom(self) -> int:
        """The residual degrees of freedom without the term."""
        return len(self.basis) - self.basis.shape[1]

    def residuals(self, values: np.ndarray) -> np.ndarray:
        """Return what the covariates leave of (scans, columns) values, each of unit norm."""
        return unit_residuals(self.rows(values), self.basis)

    def as_effect(self, r: float) -> float:
        """Return the design's effect size, given a partial correlation with the term."""
        column = EFFECT_SIZES[self.design.kind].column
        if column == "cohens_d":
            return float(r / np.sqrt(max(1 - r**2, 1e-12) / self.freedom) / self.length)
        return max(r, 0) ** 2 if column == "eta_squared" else r

    def signal(self, effect: float) -> float:
        """Return Cohen's f² for one of the design's effect sizes."""
        column = EFFECT_SIZES[self.design.kind].column
        if column == "cohens_d":
            return (effect * self.length) ** 2 / self.freedom
        share = effect if column == "eta_squared" else effect**2
        return share / max(1 - share, 1e-12)

    @property
    def flips_signs(self) -> bool:
        """Whether its test is the sign-flip score test."""
        return self.design.shuffled is None

    def p_at(self, z: float) -> float:
        """Return the uncorrected p of a normal score of the design's own test."""
        p, q = 2 * special.ndtr(-z), self.axes.shape[1]
        if not self.flips_signs:
            return float(p)
        # A score test's χ² is a share of its degrees of freedom, so few people shorten its tail.
        share = special.chdtri(q, p) / self.freedom
        return (
            float(special.betaincc(q / 2, (self.freedom - q) / 2, share)) if share < 1 else np.nan
        )

    def error_freedom(self, rows: float) -> float:
        """Return the test's denominator degrees of freedom in a study of so many rows."""
        # A robust variance rests on the rows that carry the term, as Welch's does on a small group.
        weights = np.sum(self.axes**2, axis=1)
        carrying = weights.sum() ** 2 / (weights @ weights) / len(weights)
        plain = rows - self.basis.shape[1] - self.axes.shape[1]
        return min(plain, (1.0 if self.flips_signs else carrying) * rows - 1)

    def signal_at(self, chi_square: np.ndarray) -> np.ndarray:
        """Return the f² at which the design's own test has the p of each χ²."""
        q, freedom = self.axes.shape[1], max(self.error_freedom(len(self.basis)), 1)
        share = chi_square / self.freedom
        if not self.flips_signs:
            share = special.betainccinv(q / 2, freedom / 2, special.chdtrc(q, chi_square))
        share = np.minimum(share, _LARGEST_SHARE)
        return share / (1 - share) * freedom / (self.freedom - q) / self.efficiency

    @cached_property
    def efficiency(self) -> float:
        """The share of the information that is left after allowing for missed visits."""
        if not isinstance(self.design, LinearModel) or not self.flips_signs:
            return 1.0
        return float(np.mean(np.sum((self.design.variants[-1].axes.T @ self.axes) ** 2, axis=0)))


def mean_power(term: TestedColumns, signals: np.ndarray, people: float, alpha: float) -> float:
    """Return the power at an uncorrected two-sided level, averaged over some values of f².

    The new study has this one's covariates, shares of groups, and scans for each person.
    """
    q, covariates = term.axes.shape[1], term.basis.shape[1]
    rows = len(term.basis) / term.design.n_people * people
    if (freedom := term.error_freedom(rows)) < 1:
        return 0.0
    critical = freedom / q * (1 / special.betaincinv(freedom / 2, q / 2, alpha) - 1)
    noncentrality = np.minimum(signals * term.efficiency * (rows - covariates), 1e4)
    missed = special.ncfdtr(q, freedom, noncentrality, critical)
    # Far in either tail, SciPy gives no value.
    return float(1 - np.where(np.isnan(missed), noncentrality < q * critical, missed).mean())


def people_needed(term: TestedColumns, signals: np.ndarray | float, alpha: float) -> float:
    """Return how many people give a mean power of 80%, or NaN if none do."""

    def surplus_power(people: float) -> float:
        return mean_power(term, np.atleast_1d(signals), people, alpha) - POWER

    if not alpha > 0 or surplus_power(MOST_PEOPLE) < 0:
        return np.nan
    if surplus_power(FEWEST_PEOPLE) >= 0:
        return FEWEST_PEOPLE
    return float(np.ceil(brentq(surplus_power, FEWEST_PEOPLE, MOST_PEOPLE, xtol=0.01)))


def effect_found_by(term: TestedColumns, people: float, alpha: float) -> float:
    """Return the effect size for which so many people give 80% power, or NaN if there is none."""

    def surplus_power(r: float) -> float:
        return mean_power(term, np.array([r**2 / (1 - r**2)]), people, alpha) - POWER

    if np.isnan(people) or surplus_power(_LARGEST_SHARE) < 0:
        return np.nan
    return term.as_effect(brentq(surplus_power, 0, _LARGEST_SHARE))


def people_at_error(effect: float, error: float, people: int, alpha: float) -> float:
    """Return the same for a one-sided test whose estimate has this standard error in so many."""
    if not effect > 0 or not error > 0:
        return np.nan
    needed = np.ceil(people * ((special.ndtri(POWER) - special.ndtri(alpha)) * error / effect) ** 2)
    return float(max(needed, FEWEST_PEOPLE)) if needed <= MOST_PEOPLE else np.nan
