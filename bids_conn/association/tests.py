"""The permutation tests that need no classifier, and the pooled null of their statistics.

A false discovery rate over thousands of edges needs p far under 1 / permutations, which only
pooling resolves. The permutations are the run's own, so the p respects sites and families.

An edge that few people have is unlike one that all have: its |z| can hardly pass 2 in equal groups,
and often does in unequal ones. So there is a pool for each degree of sparseness.

Each is a :class:`~.batches.Computation` that gives the ``largest`` statistic of every label vector,
and for the real labels each edge's ``statistic`` to compare with it.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import reduce
from typing import Any, Self

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from scipy.spatial.distance import cdist

from bids_conn.association.networks import NetworkPairs
from bids_conn.association.regions import Regions
from bids_conn.association.statistics import ChiSquare, InBlocks, Statistic, statistic_for
from bids_conn.data.design import Design
from bids_conn.models.base import ComponentTest
from bids_conn.resampling.batches import MOST_RESULTS, SPARE_BYTES, Arrays

#: At z = 4, one bin changes p by 2%. All past the last bin count as equal.
_BINS_A_UNIT, _BINS = 200, 2000
#: Permuted z are in single precision, and a tie must count against the observed one.
_ROUNDING = 1e-3
#: Pools part where these shares of people have zero, or the least value.
_SHARES_TIED = (0.05, 0.25, 0.5, 0.75, 0.875, 0.9375)
#: A smaller pool could not resolve a small p, and joins the nearest that can.
_FEWEST_EDGES = 50


@dataclass(frozen=True)
class Pools:
    """Which pool each edge of one connectome is in."""

    #: Each pool's degree of sparseness in each modality. Other connectomes may add to it.
    kinds: list[tuple[int, ...]]
    #: (edges,) positions in ``kinds``. The first, (), is for edges that are the same in everyone.
    of_edge: np.ndarray

    @classmethod
    def create(cls, values: np.ndarray, modalities: int) -> Self:
        """Take (n, modalities × edges) values."""
        least = reduce(np.minimum, values)
        usual, ties = np.array([0 * least, least]), np.zeros((2, len(least)), dtype=np.int32)
        for row in values:
            ties += row == usual
        tied = ties.max(axis=0).reshape(modalities, -1) / len(values)
        varies, of_edge = (tied < 1).any(axis=0), np.zeros(tied.shape[1], dtype=np.intp)
        if not varies.any():
            return cls([()], of_edge)
        degrees = (np.searchsorted(_SHARES_TIED, tied) + (tied == 1)).T[varies]
        kinds, own, sizes = np.unique(degrees, axis=0, return_inverse=True, return_counts=True)
        large = kinds[sizes >= min(_FEWEST_EDGES, sizes.max())]
        of_edge[varies] = 1 + cdist(kinds, large, "cityblock").argmin(axis=1)[own]
        return cls([(), *map(tuple, large.tolist())], of_edge)

    def count(self, z: np.ndarray) -> np.ndarray:
        """Return the (pools, bins) histogram of (vectors, edges) |z|."""
        starts, cells = _BINS * self.of_edge, _BINS * len(self.kinds)
        counts = (np.bincount(_bins(row) + starts, minlength=cells) for row in z)
        return reduce(np.add, counts).reshape(-1, _BINS)


def pooled_p(tests: Sequence[tuple[Pools, np.ndarray, np.ndarray]]) -> list[np.ndarray]:
    """Return the share of its pool that reaches each edge. The real labels count as a permutation.

    Each connectome gives its pools, its (edges,) real |z|, and :meth:`Pools.count` summed over all
    permutations.
    """
    reaching: dict[tuple[int, ...], np.ndarray] = defaultdict(lambda: np.zeros(_BINS))
    for pools, z, permuted in tests:
        for kind, counts in zip(pools.kinds, permuted + pools.count(z[None]), strict=True):
            reaching[kind] += counts[::-1].cumsum()[::-1]
    p = []
    for pools, z, _ in tests:
        own = np.array([reaching[kind] for kind in pools.kinds])
        p.append(own[pools.of_edge, _bins(np.maximum(z - _ROUNDING, 0))] / own[pools.of_edge, 0])
    return p


def _bins(z: np.ndarray) -> np.ndarray:
    return np.minimum(z * _BINS_A_UNIT, _BINS - 1).astype(np.intp)


@dataclass
class LargestT:
    """Each edge's own test, which every finding must pass.

    Given ``pools``, a batch also gives one ``histogram`` of its |z|. Given ``networks``, a label
    vector gives the |z| of each pair's ``mean`` and the sum of its edges' z², ``any``. Given
    ``regions``, it gives their ratios.

    Given ``further`` tests that a finding must pass too, the real statistic is the smallest of
    all, or zero if their signs differ, and each permutation also gives each one's largest.
    """

    design: Design
    values: np.ndarray
    modalities: int
    fingerprint: str
    spare_bytes: float = SPARE_BYTES
    pools: Pools | None = None
    networks: NetworkPairs | None = None
    regions: Regions | None = None
    #: Each is a design, and values like its own. A t is corrected for skewness there.
    further: Sequence[tuple[Design, np.ndarray]] = ()
    batch_size: int = field(init=False)

    def __post_init__(self) -> None:
        self.batch_size = int(np.clip(MOST_RESULTS // self.values.shape[1], 1, 50))

    def statistic(self, scratch: dict[Any, Any]) -> InBlocks:
        """Return the test, which is prepared once in each place."""
        if not scratch:
            scratch["edges"] = InBlocks(self.design, self.values, self.spare_bytes)
            if self.networks:
                scratch["means"] = statistic_for(self.design, self.networks.means(self.values))
            scratch["further"] = [statistic_for(*own, corrects_skew=True) for own in self.further]
        return scratch["edges"]

    def by_modality(self, columns: np.ndarray) -> np.ndarray:
        """Return (vectors, modalities, edges)."""
        return columns.reshape(len(columns), self.modalities, -1)

    def run(self, labels: np.ndarray, first: int, scratch: dict[Any, Any]) -> Arrays:
        """Evaluate permutations ``first`` onwards."""
        if first > 0:
            z, largest = self.statistic(scratch).survey(labels)
            z = self.by_modality(z).max(axis=1) if self.modalities > 1 else z
            arrays = {"largest": largest}
            further = [test.survey(labels) for test in scratch["further"]]
            if further:
                arrays["further_largest"] = np.column_stack([own for _, own in further])
            if self.pools:
                highest = reduce(np.maximum, (own for own, _ in further), z)
                arrays["histogram"] = self.pools.count(highest)[None]
        else:
            signed, z = self._strongest(self.statistic(scratch), labels)
            arrays = {"largest": z.max(axis=1), "statistic": z, "signed": signed}
        if self.further and not first:
            others = [self._strongest(test, labels) for test in scratch["further"]]
            least = np.min([z, *(own * (signed * t > 0) for t, own in others)], axis=0)
            arrays |= {"largest": least.max(axis=1), "statistic": least, "alone": z}
        squares = z**2 if self.networks or self.regions else z
        if self.regions:
            arrays["regions"] = self.regions.ratios(squares)
        if self.networks:
            signed, arrays["mean"] = self._strongest(scratch["means"], labels)
            arrays |= {"any": self.networks.sums(squares), **({} if first else {"of_mean": signed})}
        return arrays

    def _strongest(self, statistic: Statistic, labels: np.ndarray) -> list[np.ndarray]:
        """Return (vectors, edges) t or F, and |z|, each in the modality whose |z| is largest."""
        signed, z = map(self.by_modality, statistic.test(labels))
        best = z.argmax(axis=1, keepdims=True)
        return [np.take_along_axis(each, best, axis=1)[:, 0] for each in (signed, z)]


@dataclass
class LargestChiSquare:
    """The edges' own test for methods that work on categories."""

    categories: np.ndarray
    scans_each: int
    fingerprint: str
    batch_size: int = 50

    def run(self, labels: np.ndarray, first: int, scratch: dict[Any, Any]) -> Arrays:
        """Evaluate permutations ``first`` onwards."""
        if not scratch:
            scratch[None] = ChiSquare.prepare(np.asarray(self.categories), self.scans_each)
        z = scratch[None](labels)
        return {"largest": z.max(axis=1), **({"statistic": z} if first == 0 else {})}


@dataclass
class LargestComponent:
    """The test of components. An edge's statistic is the number of edges in its component."""

    t_test: LargestT
    pairs: np.ndarray
    method: ComponentTest
    fingerprint: str
    batch_size: int = field(init=False)

    def __post_init__(self) -> None:
        self.batch_size = self.t_test.batch_size

    def run(self, labels: np.ndarray, first: int, scratch: dict[Any, Any]) -> Arrays:
        """Evaluate permutations ``first`` onwards."""
        test, takes_z = self.t_test.statistic(scratch), self.method.is_threshold_free
        # With unequal spreads the real t has fewer degrees of freedom, and so a longer tail.
        t = self.t_test.by_modality(test.signed_z(labels, first > 0) if takes_z else test.t(labels))
        names, sizes = self.method.components(t, np.ascontiguousarray(self.pairs, dtype=np.int64))
        arrays = {"largest": sizes.max(axis=(1, 2)).astype(float)}
        if first == 0:
            largest = 0, sizes[0].argmax(axis=0), np.arange(len(self.pairs))
            size, names = sizes[largest], names[largest]
            arrays["statistic"] = size[None].astype(float)
            arrays["signed"] = self.t_test.run(labels, first, scratch)["signed"]
            if self.method.is_threshold_free:
                arrays["score"] = arrays["statistic"]
            else:
                arrays["component"] = _number_by_size(names, size)[None]
        return arrays


def number_components(pairs: np.ndarray, is_kept: np.ndarray, signed: np.ndarray) -> np.ndarray:
    """Return the number of each kept edge's connected set, with the two signs apart."""
    ends = 2 * pairs + (signed < 0)[:, None]
    graph = sparse.coo_array((np.ones(is_kept.sum()), ends[is_kept].T), (ends.max() + 1,) * 2)
    names = connected_components(graph, directed=False)[1][ends[:, 0]]
    return _number_by_size(names, np.bincount(names, is_kept)[names] * is_kept)


def _number_by_size(names: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Number components from 1, the largest first; NaN for an edge in none."""
    numbers, inside = np.full(len(names), np.nan), sizes > 0
    keys = names[inside] - sizes[inside].astype(np.int64) * (names.max() + 1)
    numbers[inside] = 1 + np.unique(keys, return_inverse=True)[1]
    return numbers
