"""The design: the tested term, the covariates with their splines, and the blocks."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from scipy.interpolate import CubicSpline
from scipy.stats import rankdata

from bids_conn.models.common.linear import confound_basis
from bids_conn.prediction.targets import Target, within_people
from bids_conn.resampling.exchangeability import Exchangeability, ScanSwaps

#: A study needs more than so many people for each column of covariates.
PEOPLE_A_COLUMN = 3
#: The quantiles of three and of four knots (Harrell 2015), by the people that each nuisance column
#: must then have. In a small study, a fourth knot would cost much power.
_QUANTILES = {PEOPLE_A_COLUMN: (0.1, 0.5, 0.9), 15: (0.05, 0.35, 0.65, 0.95)}

#: One covariate's knots in rising order; none if it stays a straight line.
Knots = tuple[float, ...]


def choose_knots(covariates: np.ndarray, people: int, columns: int) -> tuple[Knots, ...]:
    """Return the knots of each of (n, q) covariates, in a study with so many nuisance columns.

    No label is used. Every covariate gets three knots before any gets four, the first ones first.
    """
    chosen: list[Knots] = [()] * covariates.shape[1]
    for needed, quantiles in _QUANTILES.items():
        for position, values in enumerate(covariates.T):
            if needed * (columns + 1) < people and (knots := _knots(values, quantiles)):
                chosen[position], columns = knots, columns + 1
    return tuple(chosen)


def spline_terms(covariates: np.ndarray, knots: Sequence[Knots]) -> np.ndarray:
    """Return the columns that, beside the (n, q) covariates themselves, span their splines."""
    terms = [np.empty((len(covariates), 0))]
    for values, own in zip(covariates.T, knots, strict=True):
        if own:
            basis = CubicSpline(own, np.eye(len(own))[:, 1:-1], bc_type="natural")
            inside = values.clip(own[0], own[-1])
            # Past its outer knots, a natural spline goes on as a straight line.
            terms.append(basis(inside) + basis(inside, 1) * (values - inside)[:, None])
    return np.hstack(terms)


def _knots(values: np.ndarray, quantiles: Sequence[float]) -> Knots:
    distinct = np.unique(values)
    if len(distinct) < len(quantiles):
        return ()
    knots = np.quantile(values, quantiles)
    # Where many people share a value, as with a scan's full length, knots would coincide.
    return tuple((knots if np.diff(knots).all() else np.quantile(distinct, quantiles)).tolist())


class Confounds(NamedTuple):
    """What is regressed out, as numbers.

    Attributes
    ----------
    covariates : (n, q) array
    sites : (n, sites) array
        One indicator a site, or no column where there is a single site.
    """

    covariates: np.ndarray
    sites: np.ndarray

    @property
    def terms(self) -> np.ndarray:
        """Both side by side."""
        return np.hstack(self)


@dataclass(frozen=True)
class Design:
    """The participants' side of a study. Every array has the rows of the target."""

    target: Target
    #: (n, q) float64 confounds other than site, with categories coded as indicators.
    covariates: np.ndarray
    #: Site numbers from 0; all 0 when site plays no part.
    sites: np.ndarray
    #: Family numbers from 0; an unrelated participant is a family of one, with all their rows.
    families: np.ndarray

    @classmethod
    def create(
        cls, target: Target, covariates: Any = None, sites: Any = None, families: Any = None
    ) -> Self:
        """Number the sites and families in sorted order, and fill in what is not given."""
        n = len(target.values)
        for name, values in {"sites": sites, "families": families}.items():
            if values is not None and any(each is None or each != each for each in values):
                raise ValueError(f"Some {name} are missing. Give every participant one.")
        numeric = np.empty((n, 0)) if covariates is None else np.asarray(covariates, dtype=float)
        design = cls(
            target=target,
            covariates=numeric[:, None] if numeric.ndim == 1 else numeric,
            sites=_number(np.zeros(n) if sites is None else sites),
            families=_number(np.arange(n) // target.rows_each if families is None else families),
        )
        pairs = np.unique(np.column_stack([design.families, design.sites]), axis=0)
        if len(pairs) > design.families.max(initial=0) + 1:
            raise ValueError("A family spans several sites, so it cannot be permuted within one.")
        return design

    def of(self, rows: np.ndarray) -> Self:
        """Return the design of the participants whom (n,) bool ``rows`` choose."""
        blocks = self.covariates[rows], self.sites[rows], self.families[rows]
        return self.create(self.target.of(rows), *blocks)

    @property
    def exchangeability(self) -> Exchangeability:
        """Who may swap labels with whom."""
        kind = Exchangeability if self.target.rows_each == 1 else ScanSwaps
        return kind(self.sites, self.families)

    def draw_labels(self, permutations: int, seed: int) -> np.ndarray:
        """Return (1 + permutations, n): the target's real values, then the permuted ones."""
        values, coding = self.target.values, self.target.coding
        # Where there is no room for a spline, ranks let the odds bend, as with skewed head motion.
        straight = self.covariates[:, [not each for each in self.knots]]
        terms = np.hstack([self._curved, rankdata(straight, axis=0)])
        orders = self.exchangeability.draw(coding, terms, permutations, seed)
        return np.array([values, *(values[order] for order in orders)])

    @cached_property
    def knots(self) -> tuple[Knots, ...]:
        """Those of each covariate's spline."""
        people = len(self.sites) // self.target.rows_each
        rank = confound_basis(self._coded(self.covariates).terms).shape[1] if people else 1
        return choose_knots(self.covariates, people, rank - 1)

    @cached_property
    def confounds(self) -> Confounds:
        """The covariates with their splines, and the sites as indicators."""
        return self._coded(self._curved)

    @property
    def _curved(self) -> np.ndarray:
        return np.hstack([self.covariates, spline_terms(self.covariates, self.knots)])

    def _coded(self, covariates: np.ndarray) -> Confounds:
        if self.target.rows_each > 1:  # what a person's scans share cancels
            return Confounds(within_people(covariates), np.empty((len(self.sites), 0)))
        n_sites = self.sites.max(initial=0) + 1
        indicators = np.eye(n_sites)[self.sites] if n_sites > 1 else np.empty((len(self.sites), 0))
        return Confounds(covariates, indicators)

    @property
    def has_relatives(self) -> bool:
        """Whether any family has two members."""
        return len(np.unique(self.families)) < len(self.families) // self.target.rows_each

    @property
    def is_adjusted(self) -> bool:
        """Whether there is anything to regress out."""
        return bool(self.confounds.terms.size)


def _number(names: Any) -> np.ndarray:
    return np.unique(np.asarray(names), return_inverse=True)[1].astype(np.int64)
