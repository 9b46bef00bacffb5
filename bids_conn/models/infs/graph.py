"""Infinite Feature Selection (Roffo, Melzi and Cristani 2015).

Features are the nodes of a graph with weights A ≥ 0. A feature's score is the weight of all the
paths that start from it, Σₖ (rA)ᵏ·1 for k ≥ 1, which is (I - rA)⁻¹·1 - 1 with r = 0.9 / ρ(A).
"""

from typing import NamedTuple

import numpy as np
from scipy.sparse.linalg import cg, eigsh
from scipy.stats import rankdata

from bids_conn.kernels.jit import kernel
from bids_conn.models.common.linear import dot

#: The unsupervised graph is dense: 763 MiB at this size.
MAX_UNSUPERVISED_EDGES = 10_000
_DAMPING = 0.9
#: A range this small beside the values is rounding, which normalising would stretch to 0..1.
_NEGLIGIBLE_RANGE = 1e-9
_TOLERANCE = 1e-11
_MAX_STEPS = 40


class _Graph(NamedTuple):
    """A = relevance·relevanceᵀ - offset + max(spreadᵢ, spreadⱼ), with spreads ascending."""

    relevance: np.ndarray
    offset: float
    spread: np.ndarray


def supervised_scores(ratio: np.ndarray, spread: np.ndarray, alpha: float) -> np.ndarray:
    """Return the scores for A = α·norm(hhᵀ) + (1 - α)·norm(max(σᵢ, σⱼ)), without forming A.

    ``norm`` maps a matrix's range to 0..1, and a constant matrix to 0.

    Parameters
    ----------
    ratio : (features,) array
        The Fisher ratios h.
    spread : (features,) array
        The standard deviations σ, in the features' own units.
    alpha : float
    """
    order = spread.argsort()
    scores = np.empty(len(order))
    scores[order] = _path_weights(_supervised_graph(ratio[order], spread[order], alpha))
    return scores


def _supervised_graph(ratio: np.ndarray, spread: np.ndarray, alpha: float) -> _Graph:
    least, most = ratio.min(), ratio.max()
    relevance = np.sqrt(alpha * _stretch(least**2, most**2))
    spread = (spread - spread[0]) * ((1 - alpha) * _stretch(spread[0], spread[-1]))
    return _Graph(relevance * ratio, (relevance * least) ** 2, spread)


def _stretch(least: float, most: float) -> float:
    return 1 / (most - least) if most - least > _NEGLIGIBLE_RANGE * most else 0.0


def _path_weights(graph: _Graph) -> np.ndarray:
    """Find both ρ(A) and the solution in the span of 1, A·1, A²·1, …, where A is tridiagonal."""
    size = len(graph.spread)
    basis, projected = np.empty((_MAX_STEPS + 1, size)), np.zeros((_MAX_STEPS + 1, _MAX_STEPS + 1))
    steps = _lanczos(graph, basis, projected)
    energy, axes = np.linalg.eigh(projected[:steps, :steps])
    if energy[-1] <= 0:
        return np.zeros(size)
    damped = energy * (_DAMPING / energy[-1])
    return axes @ (axes[0] * np.sqrt(size) * damped / (1 - damped)) @ basis[:steps]


@kernel
def _lanczos(graph: _Graph, basis: np.ndarray, projected: np.ndarray) -> int:
    """Fill an orthonormal basis and the lower triangle of A on it; return the basis's size.

    A's eigenvalues fall off like 1/k², so a dozen steps suffice. The residual of a solve is
    the product of the off-diagonal terms over a determinant, which goes like ρ to that power.
    """
    size = basis.shape[1]
    for j in range(size):
        basis[0, j] = size**-0.5
    largest, coupling = 0.0, 1.0
    for step in range(_MAX_STEPS):
        image = basis[step + 1]
        _multiply(graph, basis[step], image)
        for earlier in range(step, -1, -1):
            overlap = dot(image, basis[earlier], 0, size)
            projected[earlier, step] = overlap
            for j in range(size):
                image[j] -= overlap * basis[earlier, j]
        length = np.sqrt(dot(image, image, 0, size))
        largest = max(largest, projected[step, step], length)
        coupling *= length
        if step + 1 == size or length == 0 or coupling <= _TOLERANCE * largest ** (step + 1):
            return step + 1
        projected[step + 1, step] = length
        for j in range(size):
            image[j] /= length
    return _MAX_STEPS


@kernel
def _multiply(graph: _Graph, vector: np.ndarray, image: np.ndarray) -> None:
    """Set image = A·vector. Σⱼ max(σᵢ, σⱼ) vⱼ is σᵢ Σ_{j≤i} vⱼ + Σ_{j>i} σⱼ vⱼ."""
    along = dot(graph.relevance, vector, 0, len(vector))
    below, above = 0.0, dot(graph.spread, vector, 0, len(vector))
    for j in range(len(vector)):
        above -= graph.offset * vector[j]
    for j in range(len(vector)):
        below += vector[j]
        above -= graph.spread[j] * vector[j]
        image[j] = graph.relevance[j] * along + graph.spread[j] * below + above


def unsupervised_scores(values: np.ndarray, spread: np.ndarray, alpha: float) -> np.ndarray:
    """Return the scores for A = α·max(σᵢ, σⱼ) + (1 - α)·(1 - |Spearman's ρᵢⱼ|).

    A constant feature has no correlation: it is left out of the graph, and scores 0.

    Parameters
    ----------
    values : (participants, features) array
    spread : (features,) array
        The standard deviations σ; exactly 0 for a constant feature.
    alpha : float
    """
    scores, varying = np.zeros(len(spread)), spread > 0
    ranks = rankdata(values[:, varying], axis=0) - (len(values) + 1) / 2
    ranks /= np.linalg.norm(ranks, axis=0)
    graph, spread = ranks.T @ ranks, spread[varying]
    for row, own in zip(graph, spread, strict=True):
        row[:] = alpha * np.maximum(own, spread) + (1 - alpha) * (1 - np.abs(row))
    ones = np.ones(len(graph))
    if len(graph) == 1 or not graph.any():
        scores[varying] = _DAMPING / (1 - _DAMPING)
        return scores
    radius = eigsh(graph, k=1, which="LA", v0=ones, return_eigenvectors=False)[0]
    graph *= -_DAMPING / radius
    graph[np.diag_indices_from(graph)] += 1
    scores[varying] = cg(graph, ones, rtol=_TOLERANCE)[0] - 1
    return scores
