"""Regional time series: from voxels, which way round they lie, and their correlations."""

import itertools
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from bids_conn.errors import UnusableRunError

#: With fewer independent samples a correlation's standard error passes one third.
MIN_DEGREES_OF_FREEDOM = 10


class Regions(NamedTuple):
    """The voxels that enter each node's mean."""

    #: Positions in a flat volume, node after node.
    voxels: np.ndarray
    #: (nodes,) how many of them each node has; it may be 0.
    sizes: np.ndarray


def resample_nearest(
    values: np.ndarray, affine: np.ndarray, shape: Sequence[int], target_affine: np.ndarray
) -> np.ndarray:
    """Sample a volume at the voxel centres of another grid, with 0 outside it."""
    from scipy import ndimage

    mapping = np.linalg.solve(affine, target_affine).round(6)
    if tuple(shape) == values.shape and np.allclose(mapping, np.eye(4), atol=1e-4):
        return values
    return ndimage.affine_transform(
        values, mapping, output_shape=tuple(shape), order=0, mode="grid-constant"
    )


def share_in_view(
    labels: np.ndarray, affine: np.ndarray, shape: Sequence[int], target_affine: np.ndarray, n: int
) -> np.ndarray:
    """Return the share of each of an atlas's ``n`` nodes that lies within another grid's box."""
    mapping = np.linalg.solve(target_affine, affine)[:3]

    def inside(voxels: np.ndarray) -> np.ndarray:
        positions = voxels @ mapping[:, :3].T + mapping[:, 3]
        return ((positions >= -0.5) & (positions <= np.array(shape) - 0.5)).all(axis=1)

    # As a rule the whole atlas is in view, which its corners show at once.
    filled = labels > 0
    ends = [np.flatnonzero(filled.any(axis=axes))[[0, -1]] for axes in ((1, 2), (0, 2), (0, 1))]
    if inside(np.array(list(itertools.product(*ends)))).all():
        return np.ones(n)
    return share_of_nodes(labels[filled], inside(np.argwhere(filled)), n)


def share_of_nodes(labels: np.ndarray, chosen: np.ndarray, n: int) -> np.ndarray:
    """Return the share of each of ``n`` nodes, numbered from 1, that is chosen; 0 if empty."""
    sizes = np.bincount(labels.ravel(), minlength=n + 1)[1:]
    return np.bincount(labels[chosen], minlength=n + 1)[1:] / np.maximum(sizes, 1)


def index_regions(labels: np.ndarray, usable: np.ndarray, n: int) -> Regions:
    """Group the usable voxels of a 3-D image of node numbers, for volumes in Fortran order."""
    flat = np.where(usable, labels, 0).ravel(order="F")
    voxels = np.flatnonzero(flat)
    sizes = np.bincount(flat[voxels], minlength=n + 1)[1:]
    return Regions(voxels[np.argsort(flat[voxels], kind="stable")], sizes)


def regional_means(volumes: np.ndarray, regions: Regions) -> np.ndarray:
    """Average (volumes, voxels) values into (volumes, nodes); a node without voxels is NaN."""
    filled = regions.sizes > 0
    means = np.full((len(volumes), len(filled)), np.nan)
    if filled.any():
        starts = (np.cumsum(regions.sizes) - regions.sizes)[filled]
        sums = np.add.reduceat(volumes.take(regions.voxels, axis=1), starts, axis=1, dtype=float)
        means[:, filled] = sums / regions.sizes[filled]
    return means


def grayordinate_means(
    chunks: Iterable[np.ndarray], labels: np.ndarray, n: int, volumes: int
) -> tuple[np.ndarray, np.ndarray]:
    """Average consecutive (grayordinates, volumes) chunks over the nodes that ``labels`` gives.

    Grayordinates without signal are left out. Returns the (volumes, nodes) means and the
    number of grayordinates in each.
    """
    from scipy import sparse

    sums, counts, start = np.zeros((n + 1, volumes)), np.zeros(n + 1), 0
    for chunk in chunks:
        rows = np.flatnonzero(has_signal(chunk.T))
        nodes = labels[start + rows]
        members = sparse.csr_array((np.ones(len(rows)), (nodes, rows)), (n + 1, len(chunk)))
        sums += members @ chunk.astype(float)
        counts += np.bincount(nodes, minlength=n + 1)
        start += len(chunk)
    return sums[1:].T / np.where(counts[1:] > 0, counts[1:], np.nan), counts[1:]


def has_signal(series: np.ndarray) -> np.ndarray:
    """Tell which columns of (volumes, nodes) series are finite and vary beyond rounding."""
    high, low = series.max(axis=0).astype(float), series.min(axis=0).astype(float)
    with np.errstate(invalid="ignore"):
        return high - low > 1e-9 * np.maximum(np.abs(high), np.abs(low))


def correlate(series: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return (volumes, nodes) series and their plain Pearson r, both NaN for silent nodes."""
    if len(series) < MIN_DEGREES_OF_FREEDOM:
        raise UnusableRunError(
            f"It has {len(series)} volumes, and a correlation needs {MIN_DEGREES_OF_FREEDOM}."
        )
    alive = has_signal(series)
    if alive.sum() < 2:
        raise UnusableRunError("Fewer than two of its regions have a signal that varies.")
    matrix = np.full((len(alive), len(alive)), np.nan)
    matrix[np.ix_(alive, alive)] = np.corrcoef(series[:, alive], rowvar=False)
    return np.where(alive, series, np.nan), (matrix + matrix.T) / 2


def rows_are_volumes(table: np.ndarray) -> bool:
    """Tell whether a 2-D table can be trusted to have one row a volume.

    The first sign of time that only one axis shows decides. Without one, the longer axis is time.
    """
    values = table[~np.isnan(table).all(axis=1)]
    values = values[:, np.isfinite(values).all(axis=0)]
    if min(values.shape) < 3 or np.ptp(values) == 0:
        return True
    for down, across in zip(_signs_of_time(values), _signs_of_time(values.T), strict=True):
        if down != across:
            return bool(down)
    return len(values) >= values.shape[1] or _smoothness(values) > _smoothness(values.T) + 0.1


def _signs_of_time(values: np.ndarray) -> tuple[bool, ...]:
    """Return whether the columns look like regions' series in each of four ways."""
    # How far the means of the columns, and of the rows, lie apart; 1 is what noise gives.
    noise = max(_residuals(values).std(), 1e-12 * values.std())
    columns, rows = (values.mean(a).std() * np.sqrt(values.shape[a]) / noise for a in (0, 1))
    share_of_columns = values.mean(axis=0).var() / values.var()
    are_centred = columns < 0.2 and rows > 5 * columns
    # Neighbouring regions are alike too, so time must be much the smoother.
    are_smooth = _smoothness(values) > _smoothness(values.T) + 0.3
    have_own_intensities = values.min() >= 0 and share_of_columns > 0.8
    share_a_signal = 0.5 < columns < 1.5 and rows > 3 and values.mean(1).var() < 0.8 * values.var()
    return are_centred, are_smooth, have_own_intensities, share_a_signal


def _smoothness(values: np.ndarray) -> float:
    """Return the correlation of each row with the next."""
    rest = _residuals(values)
    return float(np.sum(rest[1:] * rest[:-1]) / max(np.sum(rest**2), np.finfo(float).tiny))


def _residuals(values: np.ndarray) -> np.ndarray:
    centred = values - values.mean(axis=0)
    return centred - centred.mean(axis=1, keepdims=True)
