"""Who may swap with whom in a permutation, at what odds, and the random streams that decide.

People swap only within a site, and families move whole. Given confounds, a swap is accepted with
the odds that a model of the target on the confounds gives it: the conditional permutation test of
Berrett et al. (2020). The chain runs from the real order to a hub and from the hub to each draw,
so that all of them are exchangeable however slowly it mixes.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy.special import softmax
from scipy.stats import rankdata
from sklearn.linear_model import LogisticRegression

from bids_conn.kernels.jit import inner_kernel, kernel
from bids_conn.resampling.pvalues import permutation_p

_SWEEPS = 100
# Only enough penalty to keep the odds finite. Shrunk odds would tie the draws to the confounds
# less than the real target is tied, and that makes p too small.
_INVERSE_PENALTY = 100.0
#: The odds are fitted on every possible swap, or on about this many in a large study.
_SWAPS_FITTED = 200_000
_ASSOCIATION_DRAWS = 999


class Purpose(IntEnum):
    """What a stream is drawn for."""

    HUB = 0
    LABELS = 1
    OUTER_FOLDS = 2
    INNER_FOLDS = 3
    POWER = 4
    SUBSAMPLES = 5


def stream(seed: int, purpose: Purpose, permutation: int = 0, fold: int = 0) -> np.random.Generator:
    """Return the generator for one purpose; permutation 0 is the real labels."""
    key = (purpose, permutation, fold)
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=key))


class _Families(NamedTuple):
    #: Participants, family by family; families are sorted by site, then size.
    members: np.ndarray
    #: Where each family starts in ``members``, then the end.
    starts: np.ndarray
    #: Where each run of families of one site and size starts, then the end.
    blocks: np.ndarray


@dataclass(frozen=True, eq=False)
class Exchangeability:
    """The blocks that a permutation must respect.

    Parameters
    ----------
    sites, families : (n,) int arrays
        Numbered from 0. A family lies within one site.
    """

    sites: np.ndarray
    families: np.ndarray

    def draw(
        self, target: np.ndarray, covariates: np.ndarray, permutations: int, seed: int
    ) -> Iterator[np.ndarray]:
        """Yield orders under which ``target[order]`` goes with the covariates as the target does.

        Parameters
        ----------
        target : (n,) or (n, d) array of numbers
        covariates : (n, q) array
        permutations, seed : int
        """
        if not permutations:
            return
        target = target.reshape(len(target), -1).astype(np.float64)
        slopes = self.log_odds(target, covariates)
        if not slopes.any():  # even odds need no chain
            rng = stream(seed, Purpose.LABELS)
            yield from (self._shuffled(rng) for _ in range(permutations))
            return
        chain = (target, slopes, self._arranged)
        hub = np.arange(len(target))
        _run_chain(hub, *chain, stream(seed, Purpose.HUB))
        for k in range(1, 1 + permutations):
            order = hub.copy()
            _run_chain(order, *chain, stream(seed, Purpose.LABELS, k))
            yield order

    def log_odds(self, target: np.ndarray, covariates: np.ndarray) -> np.ndarray:
        """Return slopes h, shaped like the target: an order is as likely as exp(Σ h target[order]).

        This is conditional logistic regression, fitted by asking that the real order be likelier
        than each that one allowed swap gives. Whatever a site or a family shares
        cancels from a swap inside it, so blocks need no parameters and may be as small as pairs.
        For the indicators of several groups it is the multinomial model, and for a score it has the
        form that a Gaussian model gives.

        Parameters
        ----------
        target : (n,) or (n, d) array of numbers
        covariates : (n, q) array
        """
        terms, codes = self._terms(covariates), target.reshape(len(target), -1)
        if not terms.size:
            return np.zeros(target.shape)
        width = terms.shape[1] * codes.shape[1]
        gains, weights = [np.empty((0, width))], [np.empty(0)]
        for one, other, weight in self._swaps(_SWAPS_FITTED // codes.shape[1]):
            gain = np.einsum("smd,smq->sqd", codes[one] - codes[other], terms[one] - terms[other])
            gains.append(gain.reshape(-1, width)[gain.any(axis=(1, 2))])
            weights.append(np.full(len(gains[-1]), weight))
        gain, weight_of = np.concatenate(gains), np.concatenate(weights)
        if not len(gain):
            return np.zeros(target.shape)
        model = LogisticRegression(fit_intercept=False, solver="newton-cholesky", tol=1e-8)
        weight_of *= _INVERSE_PENALTY  # scikit-learn is renaming its own parameter for that
        # The real order always wins, and a classifier needs to see a loss too: the mirror image.
        is_real = np.repeat([True, False], len(gain))
        model.fit(np.vstack([gain, -gain]), is_real, sample_weight=np.tile(weight_of / 2, 2))
        return (terms @ model.coef_.reshape(terms.shape[1], -1)).reshape(target.shape)

    def association(self, confound: np.ndarray, target: np.ndarray) -> float:
        """Return the p with which (n, q) columns go with the target, under free swaps.

        It has a seed of its own, so that the table of balance does not change with the analysis's.

        Parameters
        ----------
        confound : (n, q) array
        target : (n,) or (n, d) array of numbers
        """
        terms = self._terms(np.hstack([confound, rankdata(confound, axis=0)]))
        if not terms.size:
            return 1.0
        rng = np.random.default_rng(0)
        orders = [np.arange(len(target)), *(self._shuffled(rng) for _ in range(_ASSOCIATION_DRAWS))]
        sums = np.array([np.ravel(target[order].T @ terms) for order in orders])
        spread = sums.std(axis=0)
        scores = (sums - sums.mean(axis=0)) / np.where(spread > 1e-9, spread, np.inf)
        largest = np.abs(scores).max(axis=1)
        return float(permutation_p(largest[0], largest[1:]))

    @cached_property
    def _arranged(self) -> _Families:
        sizes = np.bincount(self.families)[self.families]
        members = np.lexsort((self.families, sizes, self.sites))
        starts = np.flatnonzero(np.diff(self.families[members], prepend=-1, append=-1))
        first = members[starts[:-1]]
        kinds = self.sites[first] * (sizes.max() + 1) + sizes[first]
        return _Families(members, starts, np.flatnonzero(np.diff(kinds, prepend=-1, append=-1)))

    def _terms(self, covariates: np.ndarray) -> np.ndarray:
        """Return each covariate's standardised value, between and within families."""
        terms = covariates[:, np.ptp(covariates, axis=0) > 0]
        terms = (terms - terms.mean(axis=0)) / terms.std(axis=0)
        sizes = np.bincount(self.families)
        if sizes.max() == 1:
            return terms
        # A confound may go one way among relatives, and another way or none among families.
        totals = np.zeros((len(sizes), terms.shape[1]))
        np.add.at(totals, self.families, terms)
        between = totals[self.families] / sizes[self.families, None]
        return np.hstack([between, terms - between])

    def _swaps(self, most: int) -> Iterator[tuple[np.ndarray, np.ndarray, float]]:
        """Yield both sides of allowed swaps, each (swaps, people moved), and their weight."""
        members, starts, blocks = self._arranged
        most_partners = max(10, most // len(members))
        rng = np.random.default_rng(0)
        for first, last in pairwise(blocks):
            families = members[starts[first] : starts[last]].reshape(last - first, -1)
            count, size = families.shape
            # Among many, a family is paired with the next few, so ids must not set the order.
            families = rng.permutation(families)
            partners = min(count - 1, most_partners)
            for step in range(1, 1 + partners):
                yield families, np.roll(families, step, axis=0), 0.5 / partners
            partners = min(size - 1, most_partners)
            for step in range(1, 1 + partners):
                relatives = np.roll(families, step, axis=1)
                yield families.reshape(-1, 1), relatives.reshape(-1, 1), 0.5 / partners

    def _shuffled(self, rng: np.random.Generator) -> np.ndarray:
        """Return one of the allowed orders, all being equally likely."""
        members, starts, blocks = self._arranged
        n_families = len(starts) - 1
        block_of = (n_families * np.arange(len(blocks) - 1)).repeat(blocks[1:] - blocks[:-1])
        # Whole numbers place the families within their blocks, and fractions their members.
        places = (block_of + rng.permutation(n_families)).repeat(starts[1:] - starts[:-1])
        order = np.empty_like(members)
        order[members] = members[np.argsort(places + rng.random(len(members)))]
        return order


@dataclass(frozen=True, eq=False)
class ScanSwaps(Exchangeability):
    """A permutation swaps each person's two scans, or leaves them.

    Relatives are swapped together, since their changes may be alike. Families are independent, so
    each swap is drawn exactly, without a chain.
    """

    #: (people, 2) each person's rows.
    scans: np.ndarray

    def draw(
        self, target: np.ndarray, covariates: np.ndarray, permutations: int, seed: int
    ) -> Iterator[np.ndarray]:
        target, rows = target.reshape(len(target), -1), np.arange(len(target))
        slopes, orders = self.log_odds(target, covariates), self._orders[::-1]
        gains = [np.bincount(self.families, np.vecdot(slopes, target[each])) for each in orders]
        bounds = softmax(gains, axis=0).cumsum(axis=0)[:-1]
        for k in range(1, 1 + permutations):
            chosen = np.sum(stream(seed, Purpose.LABELS, k).random(bounds.shape[1]) >= bounds, 0)
            yield orders[chosen[self.families], rows]

    @cached_property
    def _orders(self) -> np.ndarray:
        """(2, n): the real order, and that in which everyone's scans are swapped."""
        orders = np.empty((2, self.scans.size), dtype=np.int64)
        orders[:, self.scans] = self.scans, self.scans[:, ::-1]
        return orders

    def _swaps(self, most: int) -> Iterator[tuple[np.ndarray, np.ndarray, float]]:
        members, starts, blocks = self._arranged
        is_second = np.argsort(self.scans, axis=None) % 2 == 1
        for first, last in pairwise(blocks):
            rows = members[starts[first] : starts[last]]
            one, other = rows[~is_second[rows]], rows[is_second[rows]]
            yield one.reshape(last - first, -1), other.reshape(last - first, -1), 1.0

    def _shuffled(self, rng: np.random.Generator) -> np.ndarray:
        chosen = rng.integers(len(self._orders), size=self.families.max() + 1)[self.families]
        return self._orders[chosen, np.arange(len(chosen))]


@kernel
def _run_chain(
    order: np.ndarray,
    target: np.ndarray,
    slopes: np.ndarray,
    families: _Families,
    rng: np.random.Generator,
) -> None:
    """Change an order in place. A sweep is one of two reversible moves, so the chain is too."""
    members, starts, blocks = families
    n_families = len(starts) - 1
    family_order, member_order = np.arange(n_families), np.arange(len(members))
    for _ in range(_SWEEPS):
        if n_families < len(members) and rng.random() < 0.5:
            for family in range(n_families):
                _shuffle(member_order, starts[family], starts[family + 1], rng)
                for i in range(starts[family], starts[family + 1] - 1, 2):
                    one, other = member_order[i], member_order[i + 1]
                    _offer_swap(order, members, one, other, np.int64(1), target, slopes, rng)
        else:
            for block in range(len(blocks) - 1):
                _shuffle(family_order, blocks[block], blocks[block + 1], rng)
                size = starts[blocks[block] + 1] - starts[blocks[block]]
                for i in range(blocks[block], blocks[block + 1] - 1, 2):
                    one, other = starts[family_order[i]], starts[family_order[i + 1]]
                    _offer_swap(order, members, one, other, size, target, slopes, rng)


@inner_kernel
def _shuffle(items: np.ndarray, start: int, stop: int, rng: np.random.Generator) -> None:
    for i in range(stop - 1, start, -1):
        j = start + int(rng.random() * (i - start + 1))
        items[i], items[j] = items[j], items[i]


@inner_kernel
def _offer_swap(
    order: np.ndarray,
    members: np.ndarray,
    one: int,
    other: int,
    size: np.int64,
    target: np.ndarray,
    slopes: np.ndarray,
    rng: np.random.Generator,
) -> None:
    """Swap two runs of ``members`` with probability odds / (1 + odds)."""
    log_odds = 0.0
    for offset in range(size):
        a, b = members[one + offset], members[other + offset]
        for k in range(target.shape[1]):
            log_odds += (slopes[a, k] - slopes[b, k]) * (target[order[b], k] - target[order[a], k])
    if rng.random() * (2.0 if log_odds == 0 else 1 + np.exp(-log_odds)) < 1:
        for offset in range(size):
            a, b = members[one + offset], members[other + offset]
            order[a], order[b] = order[b], order[a]
