"""Threshold-free network-based statistics (Baggio et al. 2018)."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from bids_conn.kernels.jit import kernel
from bids_conn.models.base import ComponentTest
from bids_conn.models.edge_tests.estimators import root_of

#: The exponent of a threshold, and the step between two. That of a component's extent is a half.
HEIGHT, STEP = 2.25, 0.1
#: The number of thresholds. Groups without any spread have an all but infinite t.
_MOST_STEPS = 500
#: Of a step. Sparse counts give a t of just 1 or 2, which must not pass or fail by rounding.
_ROUNDING = 1e-4


@dataclass(frozen=True)
class ThresholdFreeNBS(ComponentTest):
    """Each edge's signed z, enhanced by its component's size at every threshold that it passes.

    The score is the sum of extent^0.5 × threshold^2.25 × 0.1 over thresholds 0.1 apart, with the
    two signs apart (Baggio et al. 2018). It has no parameters. Give it to ``permutation_test``,
    with ``pairs``.
    """

    is_threshold_free: ClassVar[bool] = True

    def components(self, t: np.ndarray, pairs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        scores = _enhance(np.ascontiguousarray(t).reshape(-1, len(pairs)), pairs).reshape(t.shape)
        return np.broadcast_to(0, t.shape), scores


@kernel
def _enhance(t: np.ndarray, pairs: np.ndarray) -> np.ndarray:
    """Add the edges to a forest from the highest threshold down, and sum each node's gains up."""
    # The negative edges have nodes of their own, after the others.
    n_nodes, scores = pairs.max() + 1, np.empty(t.shape)
    levels, offsets = np.empty(len(pairs), np.int32), np.empty(len(pairs), np.int32)
    following, gains = np.empty(len(pairs), np.int32), np.zeros((_MOST_STEPS + 1, 2 * n_nodes))
    for graph in range(len(t)):
        firsts = np.full(_MOST_STEPS + 1, -1, np.int32)
        for edge in range(len(pairs)):
            levels[edge] = int(min(abs(t[graph, edge]) / STEP + _ROUNDING, _MOST_STEPS))
            offsets[edge] = n_nodes * (t[graph, edge] < 0)
        for edge in range(len(pairs)):
            following[edge] = firsts[levels[edge]]
            firsts[levels[edge]] = edge
        roots, extents, top = np.arange(2 * n_nodes), np.zeros(2 * n_nodes), levels.max()
        for level in range(top, 0, -1):
            edge = firsts[level]
            while edge >= 0:
                one = root_of(roots, pairs[edge, 0] + offsets[edge])
                other = root_of(roots, pairs[edge, 1] + offsets[edge])
                extents[one] += 1
                if one != other:
                    roots[other] = one
                    extents[one] += extents[other]
                edge = following[edge]
            height = (level * STEP) ** HEIGHT * STEP
            for node in range(2 * n_nodes):
                gains[level, node] = height * np.sqrt(extents[root_of(roots, node)])
        for level in range(1, top + 1):
            gains[level] += gains[level - 1]
        for edge in range(len(pairs)):
            scores[graph, edge] = gains[levels[edge], pairs[edge, 0] + offsets[edge]]
    return scores
