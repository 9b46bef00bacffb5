"""A hypothesis as numbers: the tested term, the covariates, and the blocks of the permutations."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from scipy import sparse
from scipy.interpolate import CubicSpline
from scipy.stats import norm, rankdata

from bids_conn.models.common.linear import confound_basis
from bids_conn.models.description import SCORE, SEVERAL_GROUPS, TWO_GROUPS, TWO_SCANS
from bids_conn.resampling.exchangeability import Exchangeability, ScanSwaps

#: Swapping everyone's two scans gives the real statistic again, so p is at least 2 / 2ⁿ.
FEWEST_REPEATED = 6
#: With fewer people a correlation has no interval worth the name.
FEWEST_CORRELATED = 5
#: So many distinct numbers are a score. From three up to this, they could be groups too.
FEWEST_SCORE_VALUES = 10
#: A score of which more than this share is one value is two groups in all but name.
MOST_AT_ONE_VALUE = 2 / 3
#: Values are outliers if they are few, lie this many standard deviations from the rest, and
#: together hold this share of the variance.
_FEW, _FAR, _WEIGHTY = 0.05, 5.0, 0.2
#: A study needs more than so many people for each column of covariates.
PEOPLE_A_COLUMN = 3
#: The quantiles of three and of four knots (Harrell 2015), by the people that each nuisance column
#: must then have. In a small study, a fourth knot would cost much power.
_QUANTILES = {PEOPLE_A_COLUMN: (0.1, 0.5, 0.9), 15: (0.05, 0.35, 0.65, 0.95)}

#: One covariate's knots in rising order; none if it stays a straight line.
Knots = tuple[float, ...]


def has_room(columns: int, people: int) -> bool:
    """Tell whether so many people can be adjusted for so many columns of covariates."""
    return columns <= people / PEOPLE_A_COLUMN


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


@dataclass(frozen=True, eq=False)
class Term:
    """The tested variable, with a value for each scan."""

    #: (n,) float64 values of a score, or int8 positions in ``levels``.
    values: np.ndarray
    #: A factor's levels; None for a score. Of two, the second is the positive class.
    levels: Sequence[Any] | None = None

    @classmethod
    def factor(cls, labels: Any) -> Self:
        """Code (n,) labels in sorted order."""
        levels, codes = np.unique(np.asarray(labels), return_inverse=True)
        return cls(codes.astype(np.int8), list(levels))

    @classmethod
    def score(cls, values: Any) -> Self:
        """Take (n,) numbers."""
        return cls(np.asarray(values, dtype=np.float64))

    @property
    def names(self) -> Sequence[Any]:
        """What ``higher_in`` may say: the levels, or the ends of a score."""
        return ("low", "high") if self.levels is None else self.levels

    @property
    def sets(self) -> np.ndarray:
        """(n,) positions in ``names``. A score is split at its median, as evenly as ties allow."""
        if self.levels is not None:
            return self.values
        middle = np.median(self.values) if len(self.values) else 0
        splits = self.values > middle, self.values >= middle
        return min(splits, key=lambda high: abs(2 * high.sum() - len(high))).astype(np.int8)

    @property
    def sizes(self) -> np.ndarray:
        """How many scans each of the ``sets`` has."""
        return np.bincount(self.sets, minlength=len(self.names))

    @property
    def columns(self) -> np.ndarray:
        """Its part of a model matrix: (n,) numbers, or (n, levels) indicators for three or more."""
        return np.eye(len(self.names))[self.values] if len(self.names) > 2 else self.values

    @property
    def coding(self) -> np.ndarray:
        """Its columns in the model of the permutations' odds, where a long tail must not rule."""
        if self.levels is None:
            return norm.ppf(rankdata(self.values) / (len(self.values) + 1))
        return self.columns

    @property
    def mode(self) -> tuple[float, int]:
        """The commonest value, and how many have it."""
        values, counts = np.unique(self.values, return_counts=True)
        return float(values[counts.argmax()]), int(counts.max())

    @property
    def outliers(self) -> np.ndarray:
        """The rows of a score's few values that lie far enough out to decide a result."""
        order = np.argsort(-np.abs(self.values - np.median(self.values)), kind="stable")
        ranked, n = self.values[order], len(order)
        for count in range(min(int(np.ceil(_FEW * n)), n - FEWEST_CORRELATED), 0, -1):
            rest = ranked[count:]
            is_far = abs(ranked[count - 1] - rest.mean()) > _FAR * rest.std()
            if is_far and len(rest) * rest.var() <= (1 - _WEIGHTY) * n * ranked.var():
                return np.sort(order[:count])
        return order[:0]

    def named(self, sets: np.ndarray) -> np.ndarray:
        """Return the ``names`` at these positions."""
        return np.array(self.names, dtype=object)[sets.astype(int)]


def within_people(rows: np.ndarray, people: np.ndarray | None) -> np.ndarray:
    """Return (n, ...) rows less their person's mean; as they are if no one has several."""
    if people is None or not rows.size:
        return rows
    _, first, person, counts = np.unique(people, True, True, True)
    shares = sparse.csr_array((1 / counts[person], (person, np.arange(len(rows)))))
    # Measured from a person's first scan, two scans come out as exact opposites.
    centred = np.subtract(rows, rows[first[person]], dtype=np.result_type(rows, np.float32))
    centred -= (shares @ centred.reshape(len(rows), -1))[person].reshape(rows.shape)
    return centred


@dataclass(frozen=True, eq=False)
class Design:
    """What is tested, given what. Every array has a row for each scan."""

    term: Term
    #: (n, q) float64 covariates other than site, with categories coded as indicators.
    covariates: np.ndarray
    #: Site numbers from 0; all 0 when site plays no part.
    sites: np.ndarray
    #: Family numbers from 0; an unrelated participant is a family of one, with all their rows.
    families: np.ndarray
    #: Whose each scan is, from 0, where everyone has a scan at both levels of the term and is
    #: compared with themselves. None where people are compared with each other.
    people: np.ndarray | None = None
    #: The positions of the covariates that get no spline, as a formula's terms do not.
    straight: tuple[int, ...] = ()
    #: Whether its features are tested by sign flips, which scores with different gaps can share.
    flips_signs: bool = False

    @classmethod
    def create(
        cls,
        term: Term,
        covariates: Any = None,
        sites: Any = None,
        families: Any = None,
        people: Any = None,
    ) -> Self:
        """Number the sites, families and people in sorted order, and fill in what is not given."""
        n = len(term.values)
        for name, values in {"sites": sites, "families": families}.items():
            if values is not None and any(each is None or each != each for each in values):
                raise ValueError(f"Some {name} are missing. Give every participant one.")
        numeric = np.empty((n, 0)) if covariates is None else np.asarray(covariates, dtype=float)
        alone = np.arange(n) if people is None else _number(people)
        design = cls(
            term=term,
            covariates=numeric[:, None] if numeric.ndim == 1 else numeric,
            sites=_number(np.zeros(n) if sites is None else sites),
            families=alone if families is None else _number(families),
            people=None if people is None else alone,
        )
        if _spans(design.families, design.sites):
            raise ValueError("A family spans several sites, so it cannot be permuted within one.")
        if _spans(alone, design.families):
            raise ValueError("Someone's scans are in different families. Give them all the same.")
        return design

    def subset(self, rows: np.ndarray) -> Self:
        """Return the design of the scans that (n,) bool ``rows``, or positions, choose."""
        blocks = self.covariates[rows], self.sites[rows], self.families[rows]
        people = None if self.people is None else self.people[rows]
        own = self.create(replace(self.term, values=self.term.values[rows]), *blocks, people)
        return replace(own, straight=self.straight, flips_signs=self.flips_signs)

    def with_covariate(self, values: np.ndarray) -> Self:
        """Return it with a further (n,) covariate, for a statistic on the same resamples."""
        return replace(self, covariates=np.column_stack([self.covariates, values]))

    @property
    def is_within(self) -> bool:
        """Whether people are compared with themselves."""
        return self.people is not None

    @property
    def kind(self) -> str:
        """What a method's description, and ``settings.json``, call such a design."""
        if self.term.levels is None:
            return SCORE
        if self.is_within:
            return TWO_SCANS
        return SEVERAL_GROUPS if len(self.term.levels) > 2 else TWO_GROUPS

    @property
    def n_people(self) -> int:
        """How many people there are."""
        return len(self.sites if self.people is None else self.scans)

    @cached_property
    def scans(self) -> np.ndarray:
        """(people, 2) the row of each person's scan at each level of a term within people."""
        assert self.people is not None
        return np.lexsort((self.term.values, self.people)).reshape(-1, len(self.term.names))

    def changes(self, rows: np.ndarray) -> np.ndarray:
        """Return each person's second scan less their first, given (n, ...) rows."""
        return rows[self.scans[:, -1]] - rows[self.scans[:, 0]]

    @property
    def is_testable(self) -> bool:
        """Whether the people are enough, and varied enough, as those of one site need not be."""
        if self.term.levels is None:
            return self.n_people >= FEWEST_CORRELATED and bool(np.ptp(self.term.values) > 0)
        return bool(self.term.sizes.min() >= (FEWEST_REPEATED if self.is_within else 1))

    @property
    def exchangeability(self) -> Exchangeability:
        """Which scans may swap their values of the term."""
        blocks = self.sites, self.families
        return ScanSwaps(*blocks, self.scans) if self.is_within else Exchangeability(*blocks)

    @property
    def shuffled(self) -> "Design | None":
        """The design whose term the resamples permute; None if they flip signs."""
        return self

    def draw_labels(self, permutations: int, seed: int) -> np.ndarray:
        """Return (1 + permutations, n): the term's real values, then the permuted ones."""
        # Where there is no room for a spline, ranks let the odds bend, as with skewed head motion.
        straight = self.covariates[:, [not knots for knots in self.knots]]
        nuisance = np.hstack([self._curved, rankdata(straight, axis=0)])
        orders = self.exchangeability.draw(self.term.coding, nuisance, permutations, seed)
        return np.array([self.term.values, *(self.term.values[order] for order in orders)])

    @cached_property
    def knots(self) -> tuple[Knots, ...]:
        """Those of each covariate's spline."""
        rank = confound_basis(self._coded(self.covariates).terms).shape[1] if self.n_people else 1
        flexible = self.covariates.copy()
        flexible[:, list(self.straight)] = 0
        return choose_knots(flexible, self.n_people, rank - 1)

    @cached_property
    def confounds(self) -> Confounds:
        """The covariates with their splines, and the sites as indicators."""
        return self._coded(self._curved)

    @property
    def _curved(self) -> np.ndarray:
        return np.hstack([self.covariates, spline_terms(self.covariates, self.knots)])

    def _coded(self, covariates: np.ndarray) -> Confounds:
        # What a person's scans share cancels, their site too.
        has_sites = self.sites.any() and not self.is_within
        n_sites = self.sites.max() + 1 if has_sites else 0
        indicators = (self.sites[:, None] == np.arange(n_sites)).astype(float)
        return Confounds(within_people(covariates, self.people), indicators)

    @property
    def has_relatives(self) -> bool:
        """Whether any family has two members."""
        return len(np.unique(self.families)) < self.n_people

    @property
    def is_adjusted(self) -> bool:
        """Whether there is anything to regress out."""
        return bool(self.confounds.terms.size)


def _number(names: Any) -> np.ndarray:
    return np.unique(np.asarray(names), return_inverse=True)[1].astype(np.int64)


def _spans(inner: np.ndarray, outer: np.ndarray) -> bool:
    """Tell whether any inner block lies in two outer ones."""
    return len(np.unique(np.column_stack([inner, outer]), axis=0)) > inner.max(initial=0) + 1
