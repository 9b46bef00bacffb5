"""Shortest paths, and the measures that rest on them. An absent edge has an infinite length."""

import numpy as np

from bids_conn.kernels.jit import inner_kernel, kernel

#: Paths whose lengths differ by less than this share are equally short.
_TIE = 1e-12
#: Rows are padded to a multiple of this, so that no loop has a remainder to work off singly.
_LANES = 16


@inner_kernel
def _least(one: float, other: float) -> float:
    """Unlike ``min``, which looks for NaN, this is one instruction."""
    return one if one < other else other


@kernel
def _shorten(distances: np.ndarray, size: int) -> None:
    """Floyd and Warshall's algorithm, in place, on the lower triangle of the first ``size`` rows.

    It goes through four nodes at a time, so that each row is read and written a quarter as often.
    """
    # Copies, since a loop that might write to what it reads is not vectorised.
    width = len(distances)
    pivots = np.empty((4, width), distances.dtype)
    a, b, c, d = pivots[0], pivots[1], pivots[2], pivots[3]
    for first in range(0, size, 4):
        for k in range(4):
            for column in range(width):
                pivots[k, column] = distances[max(first + k, column), min(first + k, column)]
        for via in range(4):
            for k in range(4):
                step = pivots[k, first + via]
                for column in range(width):
                    pivots[k, column] = _least(pivots[k, column], step + pivots[via, column])
        for row in range(1, size):
            own, to_a, to_b, to_c, to_d = distances[row], a[row], b[row], c[row], d[row]
            for column in range((row + _LANES - 1) // _LANES * _LANES):
                through = _least(
                    _least(to_a + a[column], to_b + b[column]),
                    _least(to_c + c[column], to_d + d[column]),
                )
                own[column] = _least(own[column], through)


@kernel
def _distances_among(lengths: np.ndarray, nodes: np.ndarray, distances: np.ndarray) -> None:
    """Fill a padded matrix's lower triangle with the shortest paths that stay among some nodes."""
    distances[:] = np.inf
    for row, node in enumerate(nodes):
        for column in range(row):
            distances[row, column] = lengths[node, nodes[column]]
        distances[row, row] = 0
    _shorten(distances, len(nodes))


@kernel
def _padded(space: np.ndarray, size: int) -> np.ndarray:
    width = -(-size // _LANES) * _LANES
    return space[: width * width].reshape(width, width)


@kernel
def shortest_paths(lengths: np.ndarray) -> np.ndarray:
    """Return the (nodes, nodes) distances."""
    size = len(lengths)
    distances = _padded(np.empty((size + _LANES) ** 2), size)
    _distances_among(lengths, np.arange(size), distances)
    lower = np.tril(distances[:size, :size])
    return lower + lower.T


@kernel
def local_efficiency(roots: np.ndarray) -> np.ndarray:
    """Return each node's, after Wang et al. (2017), given the cube roots of the weights.

    Single precision doubles the speed, and leaves six digits.
    """
    size = len(roots)
    lengths = (1 / roots).astype(np.float32)
    found, space = np.zeros(size), np.empty((size + _LANES) ** 2, np.float32)
    for node in range(size):
        neighbours = np.flatnonzero(roots[node])
        degree, own = len(neighbours), roots[node][neighbours]
        distances = _padded(space, degree)
        _distances_among(lengths, neighbours, distances)
        for row in range(1, degree):
            total = 0.0
            for column in range(row):
                total += own[column] / distances[row, column]
            found[node] += 2 * own[row] * total / (degree * (degree - 1))
    return found


@kernel
def betweenness(lengths: np.ndarray, distances: np.ndarray) -> np.ndarray:
    """Return how many shortest paths pass through each node, by Brandes's (2001) accumulation."""
    size = len(lengths)
    # An edge that is longer than another path between its ends lies on no shortest path.
    rows, columns = np.nonzero(np.isfinite(lengths) & (lengths <= distances * (1 + _TIE)))
    starts, steps = np.searchsorted(rows, np.arange(size + 1)), np.empty(len(rows))
    for edge in range(len(rows)):
        steps[edge] = lengths[rows[edge], columns[edge]]
    found, paths, dependency = np.zeros(size), np.zeros(size), np.zeros(size)
    last_steps = np.empty(len(rows), np.int64)
    for source in range(size):
        far, count = distances[source], 0
        paths[:], dependency[:] = 0, 0
        paths[source] = 1
        for node in np.argsort(far):
            limit = far[node] * (1 + _TIE)
            if limit == np.inf:
                break
            for edge in range(starts[node], starts[node + 1]):
                if far[columns[edge]] + steps[edge] <= limit and far[columns[edge]] < far[node]:
                    paths[node] += paths[columns[edge]]
                    last_steps[count] = edge
                    count += 1
        for edge in last_steps[:count][::-1]:
            node, before = rows[edge], columns[edge]
            dependency[before] += paths[before] / paths[node] * (1 + dependency[node])
        dependency[source] = 0
        found += dependency
    return found
