"""The picture in which a failed registration is seen: regions and streamlines over the anatomy."""

import io
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
from nibabel.affines import apply_affine
from PIL import Image

from bids_conn.connectomes.structural import Parcellation, Streamlines

#: Up to twice as many streamlines are drawn.
DRAWN_STREAMLINES = 2000
#: Each slice's axis, and its place as a share of the brain's extent.
_SLICES = ((2, 0.35), (2, 0.55), (2, 0.75), (1, 0.5), (0, 0.4))
_PIXELS = 220
#: Streamlines are drawn within this share of the brain's extent from a slice.
_SLAB = 0.025
_STEPS_A_SEGMENT = 4
_BORDER = (255, 140, 0)


class StreamlineSample:
    """Keeps evenly spaced streamlines of however many pass through it."""

    def __init__(self, fewest_points: int = 2) -> None:
        self.lines: list[np.ndarray] = []
        self._fewest_points, self._stride, self._seen = fewest_points, 1, 0

    def watch(self, batches: Iterable[Streamlines]) -> Iterator[Streamlines]:
        """Pass the batches on."""
        for batch in batches:
            whole = np.flatnonzero(batch.stops - batch.starts >= self._fewest_points)
            while (self._seen + len(whole)) / self._stride > 2 * DRAWN_STREAMLINES:
                self.lines, self._stride = self.lines[::2], 2 * self._stride
            chosen = whole[-self._seen % self._stride :: self._stride]
            self.lines += [batch.points[batch.starts[k] : batch.stops[k]].copy() for k in chosen]
            self._seen += len(whole)
            yield batch


def registration_picture(
    brain: Parcellation,
    anatomy: tuple[np.ndarray, np.ndarray] | None,
    atlas: Parcellation,
    lines: Sequence[np.ndarray],
) -> bytes:
    """Return a PNG of five slices: above with the regions' borders, and below with streamlines.

    The ``brain`` places the slices, since an ``anatomy`` (values and affine) may hold the neck too.
    """
    values, affine = anatomy or (brain.labels > 0, brain.affine)
    values = np.nan_to_num(values.astype(np.float32))
    bright = np.percentile(values[values > 0], 99) if (values > 0).any() else 1.0
    greys = Parcellation(np.clip(200 * values / bright, 0, 200).astype(np.uint8), affine, 0)
    low, high = _extent(brain)
    centre, side = (low + high) / 2, 1.1 * float((high - low).max())
    points, colours = _dots(lines)
    steps = (np.arange(_PIXELS) + 0.5) / _PIXELS - 0.5
    columns = []
    for axis, share in _SLICES:
        across, up = (each for each in range(3) if each != axis)
        grid = np.full((_PIXELS, _PIXELS, 3), low[axis] + share * (high - low)[axis])
        grid[..., across] = centre[across] + side * steps
        grid[..., up] = centre[up] - side * steps[:, None]
        grey, labels = (
            e.labels_at(grid.reshape(-1, 3)).reshape(_PIXELS, -1) for e in (greys, atlas)
        )
        regions = np.repeat(grey[..., None], 3, axis=2).astype(np.uint8)
        tracts = regions // 2
        regions[(labels != np.roll(labels, 1, 0)) | (labels != np.roll(labels, 1, 1))] = _BORDER
        near = np.flatnonzero(np.abs(points[:, axis] - grid[0, 0, axis]) < _SLAB * side)
        offsets = (points[near] - centre)[:, [up, across]] * [-1, 1] / side
        seen = (np.abs(offsets) < 0.499).all(axis=1)
        tracts[tuple(((offsets[seen] + 0.5) * _PIXELS).astype(int).T)] = colours[near[seen]]
        columns.append(np.vstack([regions, tracts]))
    content = io.BytesIO()
    Image.fromarray(np.hstack(columns)).save(content, "PNG", compress_level=3)
    return content.getvalue()


def _extent(image: Parcellation) -> tuple[np.ndarray, np.ndarray]:
    """Return the corners, in millimetres, of the box around all that is labelled."""
    lit = image.labels > 0 if image.labels.any() else np.ones_like(image.labels, dtype=bool)
    others = ((1, 2), (0, 2), (0, 1))
    ends = [np.flatnonzero(lit.any(axis=each))[[0, -1]] + [-0.5, 0.5] for each in others]
    corners = apply_affine(image.affine, np.array(np.meshgrid(*ends)).reshape(3, -1).T)
    return corners.min(axis=0), corners.max(axis=0)


def _dots(lines: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """Return points along the streamlines, coloured by direction as diffusion images are."""
    starts = np.concatenate([np.empty((0, 3), np.float32), *(each[:-1] for each in lines)])
    moves = np.concatenate([starts[:0], *(np.diff(each, axis=0) for each in lines)])
    shares = np.arange(_STEPS_A_SEGMENT, dtype=np.float32)[:, None, None] / _STEPS_A_SEGMENT
    colours = np.nan_to_num(255 * np.abs(moves) / np.abs(moves).max(axis=1, initial=1e-9)[:, None])
    points = (starts + shares * moves).reshape(-1, 3)
    return points, np.tile(colours.astype(np.uint8), (_STEPS_A_SEGMENT, 1))
