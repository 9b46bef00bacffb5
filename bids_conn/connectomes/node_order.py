"""Whether a matrix's rows are in the order of their names, judged by anatomy.

A region's strongest edges go to its neighbours, and to its mirror image in the other hemisphere.
In a sparse matrix, near regions are also more often connected at all. In both, the stated order is
compared with the orders that programs and people mistake for it.
"""

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import stats
from scipy.spatial.distance import cdist

#: Fewer nodes with coordinates say too little.
FEWEST_LOCATED = 20
_STRONGEST = 6
#: So many rows show the order as well as all do.
_MOST_ROWS = 200
#: A rival fits clearly better if it gains so many standard deviations of nearness, and if that is
#: so many standard errors over the nodes.
_LEAST_GAIN, _LEAST_Z = 0.4, 6.0


class Rival(NamedTuple):
    """Another order of the nodes."""

    #: Words that follow "the rows are".
    description: str
    #: The node that each row is.
    nodes: np.ndarray


class _Evidence(NamedTuple):
    """Some rows of a matrix, each with the columns that should be near it, and their weights."""

    rows: np.ndarray
    partners: np.ndarray
    weights: np.ndarray


class Anatomy:
    """How near the nodes of a table of ``name x y z hemisphere`` are to each other."""

    def __init__(self, nodes: pd.DataFrame) -> None:
        self.nodes = nodes
        points = nodes[[*"xyz"]].to_numpy(dtype=float)
        located = np.flatnonzero(np.isfinite(points).all(axis=1))
        self.is_known = len(located) >= FEWEST_LOCATED
        #: (nodes, nodes), with each row standardised. 0 is chance, and stands for unknown too.
        self.nearness = np.zeros((len(nodes), len(nodes)), dtype=np.float32)
        if self.is_known:
            self.nearness[np.ix_(located, located)] = _nearness(points[located])

    def fit(self, matrix: np.ndarray) -> float:
        """Return the mean nearness of each node's strongest edges, in the stated order."""
        fits = self._fits(_strongest(matrix), np.arange(len(matrix)))
        return float(fits.mean()) if len(fits) else 0.0

    def better_order(self, matrix: np.ndarray) -> Rival | None:
        """Return the rival order that fits best, if it fits clearly better than the stated one."""
        for evidence in (_strongest(matrix), _present(matrix)):
            if len(evidence.rows) < FEWEST_LOCATED:
                continue
            rivals = list(self._rivals())
            fits = np.array([self._fits(evidence, rival.nodes) for rival in rivals])
            best, stated = fits.mean(axis=1).argmax(), self._fits(evidence, np.arange(len(matrix)))
            # In a matrix of lengths the strongest edges are the farthest, and any order beats that.
            if _is_clear(fits[best] - stated) and _is_clear(fits[best]):
                return rivals[best]
        return None

    def _fits(self, evidence: _Evidence, nodes: np.ndarray) -> np.ndarray:
        nearness = self.nearness[nodes[evidence.rows, None], nodes[evidence.partners]]
        return np.asarray((nearness * evidence.weights).sum(axis=1))

    def _rivals(self) -> Iterator[Rival]:
        count, names = len(self.nodes), list(self.nodes["name"])
        for step in range(1, count):
            size, way = (step, "down") if 2 * step <= count else (count - step, "up")
            yield Rival(f"shifted {way} by {size}", np.roll(np.arange(count), step))
        folded = [name.casefold() for name in names]
        padded = [re.sub(r"\d+", lambda number: number[0].zfill(9), name) for name in folded]
        numbers = [str(node + 1) for node in range(count)]
        for description, keys in {
            "in alphabetical order": names,
            "in alphabetical order, whatever the letter case": folded,
            "sorted by name and number": padded,
            "sorted by their numbers as text, as in 1, 10, 100, 2": numbers,
        }.items():
            yield Rival(description, np.array(sorted(range(count), key=keys.__getitem__)))
        x = self.nodes["x"].to_numpy(dtype=float)
        by_place = pd.Series(np.select([x < -2, x > 2], ["L", "R"], ""), self.nodes.index)
        sides = self.nodes["hemisphere"].fillna("") if self.nodes["hemisphere"].any() else by_place
        for first, word in (("L", "left"), ("R", "right")):
            rank = np.select([sides == first, sides != ""], [0, 1], 2)
            yield Rival(f"one hemisphere first, the {word}", np.argsort(rank, kind="stable"))
            turn = pd.Series(rank).groupby(rank).cumcount() + count * (rank == 2)
            yield Rival(f"alternating between hemispheres, {word} first", np.lexsort((rank, turn)))
        # Where the hemispheres alternate, scripts part them so, midline regions and all.
        odd_first = np.argsort(np.arange(count) % 2, kind="stable")
        yield Rival("one hemisphere first, by taking every second node", odd_first)


def typical_matrix(matrices: Iterable[np.ndarray], node_count: int) -> np.ndarray:
    """Return the mean of each edge's known values, or zero if most of them are."""
    total = np.zeros((node_count, node_count))
    known, zeros = np.zeros((2, node_count, node_count), dtype=np.int16)
    for matrix in matrices:
        known += (is_known := np.isfinite(matrix))
        zeros += matrix == 0
        np.add(total, matrix, out=total, where=is_known)
    total[2 * zeros > known] = 0
    return np.divide(total, np.where(known > 0, known, np.nan), out=total)


def _nearness(points: np.ndarray) -> np.ndarray:
    """Return minus the log rank of the distance to each other node, or to its mirror image."""
    distances = np.minimum(cdist(points, points), cdist(points, points * [-1, 1, 1]))
    np.fill_diagonal(distances, np.inf)
    nearness = -np.log(stats.rankdata(distances, axis=1))
    np.fill_diagonal(nearness, np.nan)
    nearness -= np.nanmean(nearness, axis=1, keepdims=True)
    spread = np.nanstd(nearness, axis=1, keepdims=True)
    return np.nan_to_num(nearness / np.where(spread > 1e-9, spread, np.inf))


def _sampled_rows(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return evenly spaced rows and their values, with NaN on the diagonal."""
    rows = np.linspace(0, len(matrix) - 1, min(len(matrix), _MOST_ROWS)).round().astype(int)
    values = matrix[rows].astype(float)
    values[np.arange(len(rows)), rows] = np.nan
    return rows, values


def _strongest(matrix: np.ndarray) -> _Evidence:
    """Return the mean over each row's strongest edges, where those stand out from the rest."""
    rows, values = _sampled_rows(matrix)
    values[np.isnan(values)] = -np.inf
    order = np.argpartition(-values, _STRONGEST, axis=1)[:, : _STRONGEST + 1]
    top = np.take_along_axis(values, order, axis=1)
    usable = top[:, :-1].min(axis=1) > top[:, -1]
    return _Evidence(rows[usable], order[usable, :-1], np.array(1 / _STRONGEST))


def _present(matrix: np.ndarray) -> _Evidence:
    """Return the mean over each row's edges less that over its zeros, where it has both."""
    rows, values = _sampled_rows(matrix)
    kinds = np.array([np.abs(values) > 0, values == 0])
    usable = kinds.sum(axis=2).min(axis=0) >= _STRONGEST
    present, absent = kinds[:, usable] / kinds[:, usable].sum(axis=2, keepdims=True)
    return _Evidence(rows[usable], np.arange(len(matrix)), present - absent)


def _is_clear(gains: np.ndarray) -> bool:
    return bool(gains.mean() >= max(_LEAST_GAIN, _LEAST_Z * gains.std(ddof=1) / len(gains) ** 0.5))
