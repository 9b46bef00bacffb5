"""Diffusion data and streamlines, and counting those between regions a batch at a time."""

from typing import NamedTuple

import numpy as np

from bids_conn.errors import DataError
from bids_conn.kernels.jit import kernel

ASSIGNMENTS = ("radial", "end", "pass")
#: How far from a streamline's end the ``radial`` rule looks for a region; MRtrix's default.
SEARCH_RADIUS_MM = 4.0

# A few bundles reach few regions, and a few small regions catch few streamlines. An atlas is
# misplaced only when both shares are low.
_LEAST_STREAMLINES_TOUCHING = 0.1
_LEAST_REGIONS_REACHED = 0.5
_UNKNOWN_SEED = -1


class Diffusion(NamedTuple):
    """A diffusion image inside its brain mask."""

    #: (voxels in the mask, volumes), in the order of ``image[mask]``.
    signal: np.ndarray
    #: (x, y, z) booleans.
    mask: np.ndarray
    #: (4, 4), voxel indices to RAS millimetres.
    affine: np.ndarray
    #: (volumes,) in s/mm².
    b_values: np.ndarray
    #: (volumes, 3) unit vectors along the image's axes.
    directions: np.ndarray
    #: True where the gradient file's format leaves the sign of the first axis open.
    may_be_mirrored: bool = False


class Streamlines(NamedTuple):
    """A batch of streamlines. Streamline ``k`` is ``points[starts[k]:stops[k]]``."""

    #: (points, 3) float32, RAS millimetres.
    points: np.ndarray
    #: (streamlines,) int64.
    starts: np.ndarray
    stops: np.ndarray
    #: (streamlines, 3) RAS millimetres; None where the seeds are not known.
    seeds: np.ndarray | None = None

    @classmethod
    def pack(cls, lines: list[np.ndarray], seeds: np.ndarray | None = None) -> "Streamlines":
        """Lay arrays of shape (points, 3) end to end."""
        bounds = np.cumsum([0, *map(len, lines)], dtype=np.int64)
        return cls(np.concatenate(lines, dtype=np.float32), bounds[:-1], bounds[1:], seeds)

    def ends(self, but_every: int) -> "Streamlines":
        """Return only the first and the last point of each, but keep every so many whole."""
        lines = list(self.points[np.column_stack([self.starts, self.stops - 1])])
        for k in range(0, len(lines), but_every):
            lines[k] = self.points[self.starts[k] : self.stops[k]]
        return self.pack(lines)


class Parcellation(NamedTuple):
    """An atlas in the streamlines' space."""

    #: (x, y, z) integers: 0 for no region, else the node's position counted from 1.
    labels: np.ndarray
    #: (4, 4), voxel indices to RAS millimetres.
    affine: np.ndarray
    n_nodes: int

    def labels_at(self, points: np.ndarray) -> np.ndarray:
        """Return the label of the voxel that holds each of the (n, 3) points; 0 off the grid."""
        to_voxel = np.linalg.inv(self.affine)
        voxels = np.floor(points @ to_voxel[:3, :3].T + to_voxel[:3, 3] + 0.5)
        inside = ((voxels >= 0) & (voxels < self.labels.shape)).all(axis=1)
        found = np.zeros(len(points), dtype=np.int32)
        found[inside] = self.labels[tuple(voxels[inside].astype(np.intp).T)]
        return found


class StreamlineCounter:
    """Add up the streamlines that join each pair of regions.

    Parameters
    ----------
    parcellation
        The regions.
    assignment
        ``radial``: each end takes the nearest labelled voxel centre within 4 mm. ``end``: each end
        takes the voxel that it lies in. ``pass``: the region of the seed is joined to every other
        region that the streamline enters; where seeds are not known, all those regions are joined
        to each other.
    """

    def __init__(self, parcellation: Parcellation, assignment: str) -> None:
        if assignment not in ASSIGNMENTS:
            raise ValueError(f"assignment must be one of {ASSIGNMENTS}, not {assignment!r}")
        labels = np.ascontiguousarray(parcellation.labels, dtype=np.int16)
        self._parcellation = parcellation._replace(labels=labels)
        self._assignment = assignment
        self._to_voxel = np.linalg.inv(parcellation.affine)
        self._search = _search_order(parcellation.affine)
        # Row and column 0 collect the ends that found no region.
        self._totals = np.zeros((parcellation.n_nodes + 1,) * 2)
        self._reached = np.zeros(parcellation.n_nodes + 1, dtype=bool)
        self._touching = 0
        #: Streamlines seen, and those among them that were counted for some pair of regions.
        self.streamlines = 0
        self.assigned = 0

    def add(self, batch: Streamlines, weights: np.ndarray | None = None) -> None:
        """Count a batch, each streamline as 1 or as its weight."""
        weights = np.ones(len(batch.starts)) if weights is None else weights
        self.streamlines += len(weights)
        drawn = batch.stops > batch.starts
        starts, stops, weights = batch.starts[drawn], batch.stops[drawn], weights[drawn]
        if self._assignment != "pass":
            self._add_ends(batch.points[starts], batch.points[stops - 1], weights)
            return
        origins = np.full(len(starts), _UNKNOWN_SEED, dtype=np.int32)
        if batch.seeds is not None:
            origins = self._parcellation.labels_at(batch.seeds[drawn])
        grid = (self._parcellation.labels, self._to_voxel)
        touching, assigned = _add_passages(
            batch.points, starts, stops, origins, weights, *grid, self._totals, self._reached
        )
        self._touching += touching
        self.assigned += assigned

    def matrix(self) -> np.ndarray:
        """Return the symmetric (nodes, nodes) totals. A region without a voxel is NaN.

        Raises
        ------
        DataError
            If there was no streamline, or the streamlines and the regions lie apart.
        """
        n_nodes = self._parcellation.n_nodes
        labels = self._parcellation.labels
        present = np.bincount(labels[labels > 0], minlength=n_nodes + 1)[1:] > 0
        self._require_overlap(int(present.sum()))
        totals = self._totals[1:, 1:]
        matrix = totals + totals.T - np.diag(np.diag(totals))
        matrix[~present] = matrix[:, ~present] = np.nan
        return matrix

    def _add_ends(self, heads: np.ndarray, tails: np.ndarray, weights: np.ndarray) -> None:
        first, last = self._regions_of(heads), self._regions_of(tails)
        np.add.at(self._totals, (first, last), weights)
        self._reached[first] = self._reached[last] = True
        self._touching += int(np.count_nonzero((first > 0) | (last > 0)))
        self.assigned += int(np.count_nonzero((first > 0) & (last > 0)))

    def _regions_of(self, ends: np.ndarray) -> np.ndarray:
        if self._assignment == "end":
            return self._parcellation.labels_at(ends)
        return _nearest_labels(ends, self._parcellation.labels, self._to_voxel, self._search)

    def _require_overlap(self, n_present: int) -> None:
        if not self.streamlines:
            raise DataError("there are no streamlines")
        reached = int(self._reached[1:].sum())
        if not self.assigned or (
            self._touching < _LEAST_STREAMLINES_TOUCHING * self.streamlines
            and reached < _LEAST_REGIONS_REACHED * n_present
        ):
            raise DataError(
                f"the atlas does not overlap the streamlines: {self.assigned:,} of "
                f"{self.streamlines:,} join regions, and {reached} of "
                f"{self._parcellation.n_nodes} regions are reached"
            )


class _SearchOrder(NamedTuple):
    """The voxels around a point's own that may lie within the search radius, nearest first."""

    #: (n, 3) steps in voxels, and the same steps in millimetres.
    steps: np.ndarray
    steps_mm: np.ndarray
    #: (n,) lengths of the steps in millimetres.
    lengths: np.ndarray
    #: (3, 3), a displacement in voxels to one in millimetres.
    to_mm: np.ndarray


def _search_order(affine: np.ndarray) -> _SearchOrder:
    to_mm = np.array(affine[:3, :3], dtype=np.float64, order="C")
    sizes = np.linalg.norm(to_mm, axis=0)
    reach = SEARCH_RADIUS_MM + np.linalg.norm(sizes) / 2
    most = np.ceil(reach / sizes).astype(np.int64)
    steps = np.indices(tuple(2 * most + 1)).reshape(3, -1).T - most
    lengths = np.linalg.norm(steps @ to_mm.T, axis=1)
    order = np.argsort(lengths, kind="stable")[: np.count_nonzero(lengths <= reach)]
    steps = np.ascontiguousarray(steps[order])
    return _SearchOrder(steps, steps @ to_mm.T, lengths[order], to_mm)


@kernel
def _along(matrix: np.ndarray, axis: int, x: float, y: float, z: float) -> float:
    return matrix[axis, 0] * x + matrix[axis, 1] * y + matrix[axis, 2] * z


@kernel
def _voxel_position(
    points: np.ndarray, row: int, to_voxel: np.ndarray
) -> tuple[float, float, float]:
    x, y, z = np.float64(points[row, 0]), np.float64(points[row, 1]), np.float64(points[row, 2])
    return (
        _along(to_voxel, 0, x, y, z) + to_voxel[0, 3],
        _along(to_voxel, 1, x, y, z) + to_voxel[1, 3],
        _along(to_voxel, 2, x, y, z) + to_voxel[2, 3],
    )


@kernel
def _label(labels: np.ndarray, i: float, j: float, k: float) -> int:
    """Return the label at whole-numbered coordinates, or 0 off the grid (and for NaN)."""
    if 0 <= i < labels.shape[0] and 0 <= j < labels.shape[1] and 0 <= k < labels.shape[2]:
        return labels[int(i), int(j), int(k)]
    return 0


@kernel
def _nearest_labels(
    ends: np.ndarray, labels: np.ndarray, to_voxel: np.ndarray, search: _SearchOrder
) -> np.ndarray:
    """Return the label of the nearest labelled voxel centre within the radius, for each end.

    An end lies at r from its own voxel's centre, so a voxel at step s is at least |s| − |r| away.
    The search stops when that bound passes the best distance so far.
    """
    found = np.zeros(len(ends), dtype=np.int32)
    steps, steps_mm, lengths, to_mm = search
    for row in range(len(ends)):
        u, v, w = _voxel_position(ends, row, to_voxel)
        i, j, k = np.floor(u + 0.5), np.floor(v + 0.5), np.floor(w + 0.5)
        x = _along(to_mm, 0, u - i, v - j, w - k)
        y = _along(to_mm, 1, u - i, v - j, w - k)
        z = _along(to_mm, 2, u - i, v - j, w - k)
        off_centre = np.sqrt(x * x + y * y + z * z)
        best = SEARCH_RADIUS_MM
        for s in range(len(lengths)):
            if lengths[s] - off_centre >= best:
                break
            label = _label(labels, i + steps[s, 0], j + steps[s, 1], k + steps[s, 2])
            if label:
                dx, dy, dz = steps_mm[s, 0] - x, steps_mm[s, 1] - y, steps_mm[s, 2] - z
                distance = np.sqrt(dx * dx + dy * dy + dz * dz)
                if distance < best:
                    best, found[row] = distance, label
    return found


@kernel
def _add_passages(
    points: np.ndarray,
    starts: np.ndarray,
    stops: np.ndarray,
    origins: np.ndarray,
    weights: np.ndarray,
    labels: np.ndarray,
    to_voxel: np.ndarray,
    totals: np.ndarray,
    reached: np.ndarray,
) -> tuple[int, int]:
    """Apply the ``pass`` rule; return how many streamlines enter a region, and join two."""
    last_visitor = np.full(len(totals), -1)
    entered = np.empty(len(totals), dtype=np.int64)
    touching = assigned = 0
    for line in range(len(starts)):
        n_entered = 0
        for row in range(starts[line], stops[line]):
            u, v, w = _voxel_position(points, row, to_voxel)
            label = _label(labels, np.floor(u + 0.5), np.floor(v + 0.5), np.floor(w + 0.5))
            if label and last_visitor[label] != line:
                last_visitor[label], reached[label], entered[n_entered] = line, True, label
                n_entered += 1
        origin, joins = origins[line], False
        for a in range(n_entered):
            if origin == _UNKNOWN_SEED:
                for b in range(a):
                    totals[entered[a], entered[b]] += weights[line]
                    joins = True
            elif origin and origin != entered[a]:
                totals[origin, entered[a]] += weights[line]
                joins = True
        touching += n_entered > 0
        assigned += joins
    return touching, assigned
