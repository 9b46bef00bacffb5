"""The first latent pair of partial least squares, from the participants' Gram matrix.

The first right singular vector v of XᵀY is the first eigenvector of Yᵀ(XXᵀ)Y, and the left one is
XᵀYv. So once XXᵀ is known, a resample costs nothing that grows with the number of edges.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from bids_conn.models.common.linear import reciprocal, training_spread


class LatentPair(NamedTuple):
    """That of one training set, for each of L matrices of scores."""

    #: (L, held-out people) their latent variables.
    of_edges: np.ndarray
    of_scores: np.ndarray
    #: (L, scores) and, for the first few of the L, (few, edges). Each row has unit norm.
    score_weights: np.ndarray
    edge_weights: np.ndarray


@dataclass
class PartialLeastSquares:
    """Finds the weighted sums of edges and of scores that covary most."""

    def bind(self, edges: np.ndarray, train: np.ndarray) -> Callable[[np.ndarray, int], LatentPair]:
        """Prepare one training set of (n, edges) values.

        The solver takes (L, scores, n) standardised scores, and for how many to weigh the edges.
        """
        edges = edges - edges[train].mean(axis=0)
        edges *= reciprocal(training_spread(edges[train]))
        fitted = edges[train]
        gram, with_held_out = fitted @ fitted.T, fitted @ edges[~train].T

        def solve(scores: np.ndarray, detailed: int) -> LatentPair:
            known = np.ascontiguousarray(scores[..., train])
            spread = (known.reshape(-1, len(gram)) @ gram).reshape(known.shape)
            energy, axes = np.linalg.eigh(spread @ known.mT)
            weights = axes[..., -1]
            latent = (weights[:, None] @ scores)[:, 0]
            loadings = latent[:, train] * reciprocal(np.sqrt(energy[:, -1:].clip(0)))
            of_edges, of_scores = loadings @ with_held_out, latent[:, ~train]
            return LatentPair(of_edges, of_scores, weights, loadings[:detailed] @ fitted)

        return solve
