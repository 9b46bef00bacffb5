"""Who may swap with whom in a permutation, and at what odds.

People swap only within a site, and families move whole. Given confounds, a swap is accepted with
the odds that a model of the target on the confounds gives it: the conditional permutation test of
Berrett et al. (2020). The chain runs from the real order to a hub and from the hub to each draw,
so that all of them are exchangeable however slowly it mixes.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy.stats import rankdata
from sklearn.linear_model import LogisticRegression

from bids_conn.inference.pvalues import permutation_p
from bids_conn.inference.streams import Purpose, stream
from bids_conn.kernels.jit import kernel

_SWEEPS = 100
# Only enough penalty to keep the odds finite. Shrunk odds would tie the draws to the confounds
# less than the real target is tied, and that makes p too small.
_INVERSE_PENALTY = 100.0
#: The odds are fitted on every possible swap, or on about this many in a large study.
_SWAPS_FITTED = 200_000
_ASSOCIATION_DRAWS = 999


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
        target : (n,) array of numbers
        covariates : (n, q) array
        permutations, seed : int
        """
        if not permutations:
            return
        target = target.astype(np.float64)
        chain = (target, self.log_odds(target, covariates), self._arranged)
        hub = np.arange(len(target))
        _run_chain(hub, *chain, stream(seed, Purpose.HUB))
        for k in range(1, 1 + permutations):
            order = hub.copy()
            _run_chain(order, *chain, stream(seed, Purpose.LABELS, k))
            yield order

    def log_odds(self, target: np.ndarray, covariates: np.ndarray) -> np.ndarray:
        """Return (n,) slopes h: an order is as likely as exp(h · target[order]).

        This is conditional logistic regression, fitted by asking that the real order be likelier
        than each that one allowed swap gives. Whatever a site or a family shares
        cancels from a swap inside it, so blocks need no parameters and may be as small as pairs.

        Parameters
        ----------
        target : (n,) array of numbers
        covariates : (n, q) array
        """
        terms = self._terms(covariates)
        if not terms.size:
            return np.zeros(len(target))
        gains, weights = [np.empty((0, terms.shape[1]))], [np.empty(0)]
        for one, other, weight in self._swaps():
            gain = np.einsum("sm,smq->sq", target[one] - target[other], terms[one] - terms[other])
            gains.append(gain[gain.any(axis=1)])
            weights.append(np.full(len(gains[-1]), weight))
        gain, weight_of = np.concatenate(gains), np.concatenate(weights)
        if not len(gain):
            return np.zeros(len(target))
        model = LogisticRegression(
            C=_INVERSE_PENALTY, fit_intercept=False, solver="newton-cholesky", tol=1e-8
        )
        # The real order always wins, and a classifier needs to see a loss too: the mirror image.
        is_real = np.repeat([True, False], len(gain))
        model.fit(np.vstack([gain, -gain]), is_real, sample_weight=np.tile(weight_of / 2, 2))
        return terms @ model.coef_[0]

    def association(self, confound: np.ndarray, target: np.ndarray) -> float:
        """Return the p with which (n, q) columns go with the target, under free swaps.

        It has a seed of its own: what is adjusted for must not change with the analysis's seed.

        Parameters
        ----------
        confound : (n, q) array
        target : (n,) array of numbers
        """
        terms = self._terms(confound)
        if not terms.size:
            return 1.0
        rng = np.random.default_rng(0)
        orders = [np.arange(len(target)), *(self._shuffled(rng) for _ in range(_ASSOCIATION_DRAWS))]
        sums = np.array([target[order] @ terms for order in orders])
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
        """Return each covariate's standardised value and rank, between and within families."""
        varying = covariates[:, np.ptp(covariates, axis=0) > 0]
        # Ranks beside values let the odds bend, as they do with a skewed measure like head motion.
        terms = np.hstack([varying, rankdata(varying, axis=0)])
        terms = (terms - terms.mean(axis=0)) / terms.std(axis=0)
        sizes = np.bincount(self.families)
        if sizes.max() == 1:
            return terms
        # A confound may go one way among relatives, and another way or none among families.
        totals = np.zeros((len(sizes), terms.shape[1]))
        np.add.at(totals, self.families, terms)
        between = totals[self.families] / sizes[self.families, None]
        return np.hstack([between, terms - between])

    def _swaps(self) -> Iterator[tuple[np.ndarray, np.ndarray, float]]:
        """Yield both sides of allowed swaps, each (swaps, people moved), and their weight."""
        members, starts, blocks = self._arranged
        most_partners = max(10, _SWAPS_FITTED // len(members))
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
        block_of = np.repeat(np.arange(len(blocks) - 1), np.diff(starts[blocks]))
        n_families = len(starts) - 1
        # Whole numbers place the families within their blocks, and fractions their members.
        places = n_families * block_of + np.repeat(rng.permutation(n_families), np.diff(starts))
        order = np.empty_like(members)
        order[members] = members[np.argsort(places + rng.random(len(members)))]
        return order


def mobility(labels: np.ndarray) -> float:
    """Return how many labels the draws changed, as a share of what free shuffling changes."""
    shares = np.unique(labels[0], return_counts=True)[1] / labels.shape[1]
    return float(np.mean(labels[1:] != labels[0]) / (1 - np.sum(shares**2)))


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


@kernel
def _shuffle(items: np.ndarray, start: int, stop: int, rng: np.random.Generator) -> None:
    for i in range(stop - 1, start, -1):
        j = start + int(rng.random() * (i - start + 1))
        items[i], items[j] = items[j], items[i]


@kernel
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
        log_odds += (slopes[a] - slopes[b]) * (target[order[b]] - target[order[a]])
    if rng.random() * (2.0 if log_odds == 0 else 1 + np.exp(-log_odds)) < 1:
        for offset in range(size):
            a, b = members[one + offset], members[other + offset]
            order[a], order[b] = order[b], order[a]
