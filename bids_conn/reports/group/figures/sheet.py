"""What all figures share: style, colours, layout in inches, and saving."""

import io
import math
import re
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import matplotlib.style
import numpy as np
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.cm import ScalarMappable
from matplotlib.colors import LinearSegmentedColormap, to_hex
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator
from matplotlib.transforms import BboxTransformFrom, offset_copy

INK, MUTED, FAINT = "#1c2430", "#556070", "#c9ced6"
#: The negative and the positive group. They differ in lightness too, for printing in grey.
_TWO_COLOURS = ("#005a9c", "#e07000")
_MARKERS = "o^sDvPX"
#: Okabe and Ito's colours for readers with any colour vision, without their faint yellow.
PALETTE = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#000000")
#: Inches that a line of text takes.
LINE = 0.135
#: From this many points on, a panel's go into the SVG as a picture, to keep it small.
CROWD = 250
_MARGIN = 0.08
_CHARACTERS_AN_INCH = 14
_STYLE = {
    "font.size": 8,
    "font.sans-serif": ["DejaVu Sans", "Arial", "Helvetica"],
    "text.color": INK,
    "text.parse_math": False,
    "axes.titlesize": 8,
    "axes.edgecolor": MUTED,
    "axes.labelcolor": INK,
    "axes.linewidth": 0.6,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.formatter.useoffset": False,
    "axes.formatter.limits": (-9, 9),
    # A fixed position spares matplotlib measuring every panel at every drawing.
    "axes.titley": 1.0,
    "xtick.color": MUTED,
    "ytick.color": MUTED,
    "xtick.labelcolor": INK,
    "ytick.labelcolor": INK,
    "legend.frameon": False,
    "lines.solid_capstyle": "round",
    "svg.fonttype": "none",
    "svg.hashsalt": "bids-conn",
}


@dataclass(frozen=True)
class Plate:
    """A figure, the stem of its files, where the page puts it, and what it shows."""

    name: str
    place: str
    figure: Figure
    caption: str

    def __post_init__(self) -> None:
        _crop(self.figure)

    def svg(self) -> bytes:
        """Return the SVG. The same figure gives the same bytes."""
        return self._save(format="svg", dpi=200, metadata={"Date": None})

    def png(self) -> bytes:
        """Return the PNG, at 300 dpi."""
        return self._save(format="png", dpi=300, pil_kwargs={"compress_level": 2})

    def _save(self, **options: Any) -> bytes:
        self.figure.savefig(content := io.BytesIO(), **options)
        return content.getvalue()


@contextmanager
def house_style() -> Iterator[None]:
    """Draw in the report's style, whatever the user's is, and put theirs back afterwards."""
    with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
        # The SVG keeps such a character as text, and the browser finds a font for it.
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        yield


def group_colours(count: int) -> list[str]:
    """Return a colour for each of so many groups."""
    if count <= len(PALETTE):
        return [*_TWO_COLOURS, *PALETTE[2:]][:count]
    return [to_hex(rgba) for rgba in matplotlib.colormaps["turbo"](np.linspace(0.05, 0.95, count))]


def colours_by_group(groups: Sequence[str]) -> dict[str, str]:
    """Return each group's colour by its name."""
    return dict(zip(groups, group_colours(len(groups)), strict=True))


def effect_shades(is_signed: bool, limit: float) -> dict[str, Any]:
    """Return a scale of the two groups' colours around white, or of one where there is no sign."""
    (low, high), limit = _TWO_COLOURS, limit or 1.0
    colours, least = ([low, "white", high], -limit) if is_signed else (["white", high], 0)
    return {"cmap": LinearSegmentedColormap.from_list("", colours), "vmin": least, "vmax": limit}


def colour_key(shown: ScalarMappable, axes: Axes, label: str, way: str = "vertical") -> None:
    """Draw a scale of colours into a narrow panel."""
    bar = axes.figure.colorbar(shown, axes, orientation=way, ticks=MaxNLocator(4))
    bar.set_label(label, fontsize=7)
    axes.tick_params(labelsize=7, length=2)
    axes.spines[:].set_visible(False)


def matrices_to_draw(with_findings: int) -> int:
    """Return how many connectomes get a matrix: up to 12 with findings, and others up to 3."""
    return int(np.clip(with_findings, 3, 12))


def group_marker(code: int) -> str:
    """Return the shape of a group's points."""
    return _MARKERS[code % len(_MARKERS)]


def leading(shown: int, total: int, things: str) -> str:
    """Return the sentence of a caption that says what a figure leaves out, if anything."""
    return f" Shown are the {shown} leading {things} of {total}." if shown < total else ""


def wrap(text: str, width: int = 36) -> str:
    """Break a long name into lines, after a separator if there is one. Nothing is cut off."""
    pieces = re.findall(rf".{{1,{width}}}(?:$|(?<=[ _.+/-]))|.{{{width}}}", text, re.MULTILINE)
    return "\n".join(piece.rstrip(" ") for piece in pieces)


def count_lines(texts: Sequence[str]) -> int:
    """Return the number of lines of the tallest text."""
    return 1 + max(text.count("\n") for text in texts)


def panels(
    titles: Sequence[str],
    size: tuple[float, float],
    columns: int = 1,
    gap: tuple[float, float] = (0.55, 0.55),
) -> tuple[Figure, list[Axes]]:
    """Return a grid of titled panels. Sizes are in inches; the gaps grow to hold the titles."""
    wrapped = [wrap(title, int((size[0] + gap[0] / 2) * _CHARACTERS_AN_INCH)) for title in titles]
    step = np.add(size, gap) + np.array([0, LINE * count_lines(wrapped)])
    shape = np.array([min(columns, len(titles)), math.ceil(len(titles) / columns)])
    figure = Figure(figsize=tuple(step * shape))
    FigureCanvasAgg(figure)
    axes = []
    for index, title in enumerate(wrapped):
        corner = np.array([index % columns, shape[1] - 1 - index // columns]) / shape
        axes.append(figure.add_axes((*corner, *np.divide(size, step * shape))))
        axes[-1].set_title(title, loc="left")
    return figure, axes


def rows_panel(labels: Sequence[str], width: float) -> tuple[Figure, Axes]:
    """Return one panel with a labelled row at y = 0, 1, … from the top."""
    wrapped = [wrap(label, 48) for label in labels]
    height = (len(labels) + 0.4) * (0.08 + LINE * count_lines(wrapped))
    figure, (axes,) = panels([""], (width, height))
    label_rows(axes, wrapped)
    return figure, axes


def label_rows(axes: Axes, labels: Sequence[str]) -> None:
    """Give a panel a labelled row at y = 0, 1, … from the top."""
    axes.set_yticks(range(len(labels)), labels)
    axes.set_ylim(len(labels) - 0.3, -0.7)
    axes.tick_params(axis="y", length=0)
    axes.spines["left"].set_visible(False)


def remove_frame(axes: Axes) -> None:
    """Leave a matrix its labels alone, with its first row at the top."""
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)
    axes.yaxis.set_inverted(True)


def key_below(
    axes: Axes, entries: dict[str, dict[str, Any]], drop: float, columns: int = 4
) -> None:
    """Put a legend ``drop`` inches under a panel. Each entry is a label and a line's properties."""
    axes.legend(
        [Line2D([], [], **style) for style in entries.values()],
        [wrap(label) for label in entries],
        loc="upper left",
        bbox_to_anchor=(0, 0),
        bbox_transform=offset_copy(axes.transAxes, axes.get_figure(root=True), y=-drop),
        ncols=columns,
        borderpad=0,
        borderaxespad=0,
        columnspacing=1.4,
    )


def last_row_start(axes: Sequence[Axes], columns: int) -> Axes:
    """Return the lowest panel of the first column."""
    return axes[(len(axes) - 1) // columns * columns]


def marker(shape: str = "o", colour: str = INK, filled: bool = True) -> dict[str, Any]:
    """Return the properties of a line that is only markers."""
    face = colour if filled else "white"
    return {"linestyle": "", "marker": shape, "color": colour, "mfc": face, "markersize": 5}


def dots(colour: str, count: int, shape: str = "o") -> dict[str, Any]:
    """Return the properties of a cloud of so many points: the more, the more transparent."""
    opacity = float(np.clip(12 / math.sqrt(count), 0.03, 0.55))
    cloud = {"markersize": 2.6, "mew": 0, "alpha": opacity, "rasterized": count >= CROWD}
    return marker(shape, colour) | cloud


def drawing_order(*columns: np.ndarray) -> np.ndarray:
    """Return the order that sorts participants' points by all that is drawn of them.

    Tables are in the order of the ids, which an SVG's elements and the jitter would give away.
    """
    return np.lexsort(columns[::-1])


def jitter(count: int) -> np.ndarray:
    """Return offsets in −1..1 that spread points evenly and are the same at every drawing."""
    return 2 * ((0.5 + np.arange(count) * (math.sqrt(5) - 1) / 2) % 1) - 1


def _crop(figure: Figure) -> None:
    """Fit the sheet to what is on it, so that no label, however long, is clipped."""
    box, inches = figure.get_tightbbox().padded(_MARGIN), figure.dpi_scale_trans.inverted()
    for axes in figure.axes:
        axes.set_position(axes.bbox.transformed(inches + BboxTransformFrom(box)))
    figure.set_size_inches(box.width, box.height)
