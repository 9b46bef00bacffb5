"""The tests of edges that need no classifier.

Each is a :class:`~.batches.Computation` that gives the ``largest`` statistic of every label vector,
and for the real labels each edge's ``statistic`` to compare with it.
"""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from bids_conn.inference.batches import SPARE_BYTES, Arrays
from bids_conn.inference.edge_statistics import ChiSquare, EdgeStatistic, InBlocks
from bids_conn.inference.network_pairs import NetworkPairs
from bids_conn.inference.pooled_null import Pools
from bids_conn.inference.targets.base import Target
from bids_conn.models.base import ComponentTest


@dataclass
class LargestT:
    """Each edge's own test, which every finding must pass.

    Given ``pools``, a batch also gives one ``histogram`` of its |z|. Given ``networks``, a label
    vector gives the |z| of each pair's ``mean`` and the sum of its edges' z², ``any``.
    """

    target: Target
    values: np.ndarray
    confounds: np.ndarray
    modalities: int
    fingerprint: str
    spare_bytes: float = SPARE_BYTES
    pools: Pools | None = None
    networks: NetworkPairs | None = None
    batch_size: int = 50

    def statistic(self, scratch: dict[Any, Any]) -> EdgeStatistic:
        """Return the test, which is prepared once in each place."""
        if not scratch:
            values = np.asarray(self.values)
            prepare = partial(self.target.edge_statistic, confounds=self.confounds)
            scratch["edges"] = InBlocks(prepare, values, self.spare_bytes)
            if self.networks:
                means = self.networks.means(values)
                scratch["means"] = self.target.edge_statistic(means, self.confounds)
        return scratch["edges"]

    def by_modality(self, columns: np.ndarray) -> np.ndarray:
        """Return (vectors, modalities, edges)."""
        return columns.reshape(len(columns), self.modalities, -1)

    def run(self, labels: np.ndarray, first: int, scratch: dict[Any, Any]) -> Arrays:
        """Evaluate permutations ``first`` onwards."""
        if first > 0:
            z, largest = self.statistic(scratch).survey(labels)
            z = self.by_modality(z).max(axis=1)
            arrays = {"largest": largest}
            if self.pools:
                arrays["histogram"] = self.pools.count(z)[None]
        else:
            signed, z = self._strongest(self.statistic(scratch), labels)
            arrays = {"largest": z.max(axis=1), "statistic": z, "signed": signed}
        if self.networks:
            signed, arrays["mean"] = self._strongest(scratch["means"], labels)
            arrays |= {"any": self.networks.sums(z**2), **({} if first else {"of_mean": signed})}
        return arrays

    def _strongest(self, statistic: EdgeStatistic, labels: np.ndarray) -> list[np.ndarray]:
        """Return (vectors, edges) t or F, and |z|, each in the modality whose |z| is largest."""
        signed, z = map(self.by_modality, statistic.test(labels))
        best = z.argmax(axis=1, keepdims=True)
        return [np.take_along_axis(each, best, axis=1)[:, 0] for each in (signed, z)]


@dataclass
class LargestChiSquare:
    """The edges' own test for methods that work on colourings."""

    colours: np.ndarray
    rows_each: int
    fingerprint: str
    batch_size: int = 50

    def run(self, labels: np.ndarray, first: int, scratch: dict[Any, Any]) -> Arrays:
        """Evaluate permutations ``first`` onwards."""
        if not scratch:
            scratch[None] = ChiSquare.prepare(np.asarray(self.colours), self.rows_each)
        z = scratch[None](labels)
        return {"largest": z.max(axis=1), **({"statistic": z} if first == 0 else {})}


@dataclass
class LargestComponent:
    """The test of components. An edge's statistic is the number of edges in its component."""

    t_test: LargestT
    pairs: np.ndarray
    method: ComponentTest
    fingerprint: str
    batch_size: int = 50

    def run(self, labels: np.ndarray, first: int, scratch: dict[Any, Any]) -> Arrays:
        """Evaluate permutations ``first`` onwards."""
        t = self.t_test.by_modality(self.t_test.statistic(scratch).t(labels))
        names, sizes = self.method.components(t, np.ascontiguousarray(self.pairs, dtype=np.int64))
        arrays = {"largest": sizes.max(axis=(1, 2)).astype(float)}
        if first == 0:
            largest = 0, sizes[0].argmax(axis=0), np.arange(len(self.pairs))
            size, names = sizes[largest], names[largest]
            arrays["statistic"] = size[None].astype(float)
            arrays["signed"] = self.t_test.run(labels, first, scratch)["signed"]
            arrays["component"] = _number_by_size(names, size)[None]
        return arrays


def _number_by_size(names: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Number components from 1, the largest first; NaN for an edge in none."""
    numbers, inside = np.full(len(names), np.nan), sizes > 0
    keys = names[inside] - sizes[inside].astype(np.int64) * (names.max() + 1)
    numbers[inside] = 1 + np.unique(keys, return_inverse=True)[1]
    return numbers
