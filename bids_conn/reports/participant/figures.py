"""The pictures of a participant's page, painted pixel by pixel: a study has thousands."""

import io
import zlib
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
from nibabel.affines import apply_affine
from PIL import Image

from bids_conn.connectomes.structural import Parcellation, Streamlines

_BLUE_WHITE_RED = ((5, 48, 97), (67, 147, 195), (247, 247, 247), (214, 96, 77), (103, 0, 31))
_WHITE_TO_DARK = ((255, 255, 255), (254, 217, 118), (253, 141, 60), (189, 0, 38), (60, 0, 30))
_BLACK_TO_WHITE = ((0, 0, 0), (255, 255, 255))
_MISSING_COLOUR = (120, 170, 120)
_LEVELS = 63
_SLICE_WIDTH = 180
_CARPET_LIMIT = 2.5
#: A colour scale's end is a percentile of at most this many entries.
_MOST_SCALED = 100_000
#: Up to twice as many streamlines are drawn.
DRAWN_STREAMLINES = 2000
#: Each slice's axis, and its place as a share of the brain's extent.
_SLICES = ((2, 0.35), (2, 0.55), (2, 0.75), (1, 0.5), (0, 0.4))
_PIXELS = 220
#: Streamlines are drawn within this share of the brain's extent from a slice.
_SLAB = 0.025
_STEPS_A_SEGMENT = 4
_BORDER = (255, 140, 0)


def matrix_picture(matrix: np.ndarray, kind: str) -> tuple[bytes, dict[str, object]]:
    """Return a PNG of a matrix without its diagonal, and its scale: ends, colours and note."""
    values = np.log1p(matrix / _smallest_positive(matrix)) if kind == "counts" else matrix.copy()
    np.fill_diagonal(values, np.where(np.isnan(values).all(axis=1), np.nan, 0))
    some = values.ravel()[:: 1 + values.size // _MOST_SCALED]
    known = np.abs(some[np.isfinite(some) & (some != 0)])
    top = float(np.percentile(known, 99)) if len(known) else 1.0
    signed = kind == "correlation" or bool((values < 0).any())
    top = 1.0 if kind == "correlation" else top
    low, colours = (-top, _BLUE_WHITE_RED) if signed else (0.0, _WHITE_TO_DARK)
    high = np.expm1(top) * _smallest_positive(matrix) if kind == "counts" else top
    scale = {"low": low, "high": float(high), "colours": colours, "logarithmic": kind == "counts"}
    return _paint(values, low, top, colours), scale


def carpet_picture(series: np.ndarray) -> bytes:
    """Return a PNG of (volumes, nodes) series, each standardised, with time running right."""
    spread = series.std(axis=0)
    scores = (series - series.mean(axis=0)) / np.where(spread > 0, spread, np.nan)
    return _paint(scores.T, -_CARPET_LIMIT, _CARPET_LIMIT, _BLACK_TO_WHITE)


def overlay_picture(slices: np.ndarray) -> bytes:
    """Return a PNG of (2, slices, x, y) intensities and node numbers: borders over the image."""
    zoom = max(1, round(_SLICE_WIDTH / slices.shape[2]))
    # Side by side, with the front of the head at the top.
    image, labels = (
        np.hstack([plane.T[::-1] for plane in stack]).repeat(zoom, 0).repeat(zoom, 1)
        for stack in np.nan_to_num(slices)
    )
    low, high = np.percentile(np.nan_to_num(slices[0]), [1, 99.5])
    border = (labels != np.roll(labels, 1, 0)) | (labels != np.roll(labels, 1, 1))
    return _paint(np.where(border, np.nan, image), low, high, _BLACK_TO_WHITE, _BORDER)


def _smallest_positive(matrix: np.ndarray) -> float:
    positive = matrix[matrix > 0]
    return float(positive.min()) if len(positive) else 1.0


def _paint(
    values: np.ndarray,
    low: float,
    high: float,
    colours: tuple[tuple[int, int, int], ...],
    missing: tuple[int, int, int] = _MISSING_COLOUR,
) -> bytes:
    levels = ((values - low) * ((_LEVELS - 1) / ((high - low) or 1))).astype(np.float32)
    np.rint(np.clip(levels, 0, _LEVELS - 1, out=levels), out=levels)
    levels[np.isnan(levels)] = _LEVELS
    stops = np.linspace(0, _LEVELS - 1, len(colours))
    ramp = [np.interp(np.arange(_LEVELS), stops, channel) for channel in zip(*colours, strict=True)]
    picture = Image.fromarray(np.ascontiguousarray(levels, dtype=np.uint8))
    picture.putpalette(np.vstack([np.transpose(ramp), missing]).astype(np.uint8).tobytes())
    content = io.BytesIO()
    picture.save(content, "PNG", compress_type=zlib.Z_RLE)
    return content.getvalue()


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
        across, up = (other for other in range(3) if other != axis)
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
    ends = [np.flatnonzero(lit.any(axis=axes))[[0, -1]] + [-0.5, 0.5] for axes in others]
    corners = apply_affine(image.affine, np.array(np.meshgrid(*ends)).reshape(3, -1).T)
    return corners.min(axis=0), corners.max(axis=0)


def _dots(lines: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """Return points along the streamlines, coloured by direction as diffusion images are."""
    starts = np.concatenate([np.empty((0, 3), np.float32), *(line[:-1] for line in lines)])
    moves = np.concatenate([starts[:0], *(np.diff(line, axis=0) for line in lines)])
    shares = np.arange(_STEPS_A_SEGMENT, dtype=np.float32)[:, None, None] / _STEPS_A_SEGMENT
    colours = np.nan_to_num(255 * np.abs(moves) / np.abs(moves).max(axis=1, initial=1e-9)[:, None])
    points = (starts + shares * moves).reshape(-1, 3)
    return points, np.tile(colours.astype(np.uint8), (_STEPS_A_SEGMENT, 1))
