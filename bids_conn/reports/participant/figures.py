"""The pictures of a participant's page, painted pixel by pixel: a study has thousands."""

import io
import zlib

import numpy as np
from PIL import Image

_BLUE_WHITE_RED = ((5, 48, 97), (67, 147, 195), (247, 247, 247), (214, 96, 77), (103, 0, 31))
_WHITE_TO_DARK = ((255, 255, 255), (254, 217, 118), (253, 141, 60), (189, 0, 38), (60, 0, 30))
_BLACK_TO_WHITE = ((0, 0, 0), (255, 255, 255))
_MISSING_COLOUR = (120, 170, 120)
_LEVELS = 63
_SLICE_WIDTH = 180
_CARPET_LIMIT = 2.5
#: A colour scale's end is a percentile of at most this many entries.
_MOST_SCALED = 100_000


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
    return _paint(np.where(border, np.nan, image), low, high, _BLACK_TO_WHITE, (255, 140, 0))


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
