"""The test of each region: do its edges hold more evidence than the connectome's do on average?"""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from scipy import sparse

#: With fewer, each region has about half of all the edges.
_FEWEST_REGIONS = 5


@dataclass(frozen=True, eq=False)
class Regions:
    """Nodes that all have an analysed edge to each other."""

    #: (regions,) their numbers, and (edges, 2) rows of that.
    nodes: np.ndarray
    pairs: np.ndarray

    @classmethod
    def create(cls, pairs: np.ndarray) -> Self | None:
        """Take (edges, 2) nodes. None if some pairs of them are not analysed."""
        nodes, ends = np.unique(pairs, return_inverse=True)
        is_whole = 2 * len(pairs) == len(nodes) * (len(nodes) - 1)
        return cls(nodes, ends) if is_whole and len(nodes) >= _FEWEST_REGIONS else None

    def ratios(self, squares: np.ndarray) -> np.ndarray:
        """Return each region's mean of (vectors, edges) z², over that of all regions.

        What moves all edges together, as the global signal does, then costs little power. Taking
        the mean from z instead would make a finding of a region that a global effect has spared.
        """
        sums = np.array([self._members @ row for row in squares])
        return sums / np.maximum(sums.mean(axis=1, keepdims=True), 1e-300)

    @cached_property
    def _members(self) -> sparse.csr_array:
        edges = np.arange(len(self.pairs)).repeat(2)
        return sparse.csr_array((np.ones(len(edges)), (self.pairs.ravel(), edges)))
