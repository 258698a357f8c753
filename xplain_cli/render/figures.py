"""Panels as a figure, drawn with no display: its style, its fonts and saving it."""

import io
import logging
import math
import textwrap
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any, cast

import numpy as np

from xplain_cli.core.errors import UsageError, require
from xplain_cli.core.feedback import notice
from xplain_cli.core.text import count, shorten
from xplain_cli.render.axes import Panel, label

require("matplotlib", "Drawing")  # It is an extra.

import matplotlib  # noqa: E402
from matplotlib import font_manager  # noqa: E402
from matplotlib.axes import Axes  # noqa: E402
from matplotlib.figure import Figure  # noqa: E402
from matplotlib.ft2font import FT2Font  # noqa: E402
from matplotlib.text import Text  # noqa: E402
from matplotlib.ticker import FixedLocator, MaxNLocator  # noqa: E402

WIDTH = 8.0  # inches
_MOST_PIXELS = 30_000  # in height; a very tall figure is saved at a lower resolution
_BASE_FONT = "DejaVu Sans"
# `_find_fonts` reports missing glyphs once, in its own words.
_KNOWN_WARNINGS = "Glyph|Matplotlib currently|constrained_layout"
# With no date in it, the same plot is the same file.
_WITHOUT_DATE = {"svg": {"Date": None}, "pdf": {"CreationDate": None}}
_STYLE: dict[Any, Any] = {
    "font.family": [_BASE_FONT],
    "font.size": 10,
    "text.parse_math": False,  # A name with dollar signs is not a formula.
    "text.usetex": False,
    "svg.fonttype": "none",
    "pdf.fonttype": 42,  # TrueType, so that its text can be searched and copied
    "svg.hashsalt": "xplain",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "axes.titlesize": 11,
    "axes.titlelocation": "left",
    "axes.titleweight": "bold",
    "grid.color": "#E6E6E6",
}


@contextmanager
def _styled() -> Iterator[None]:
    logging.getLogger("matplotlib").setLevel(logging.ERROR)
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", category=UserWarning, message=_KNOWN_WARNINGS)
        yield


class _Picture(Figure):
    """Keeps its style whenever it is drawn, and shows itself in a notebook without pyplot."""

    def draw(self, renderer: Any) -> None:
        with _styled():
            super().draw(renderer)

    def savefig(self, *arguments: Any, **keywords: Any) -> None:
        with _styled():
            super().savefig(*arguments, **keywords)

    def _repr_png_(self) -> bytes:
        return _saved(self, "png", 100)


def draw(
    panels: list[Panel], kind: str = "png", width: float = WIDTH, tallest: float = math.inf
) -> Figure:
    """The panels as one figure, to be saved as `png`, `svg` or `pdf`. Sizes are in inches."""
    heights = [height for height, _ in panels]
    with _styled():
        figure = _Picture((width, min(sum(heights), tallest)), layout="constrained")
        places = figure.add_gridspec(len(heights), 1, height_ratios=heights)
        for index, (_, draw_on) in enumerate(panels):
            axes = figure.add_subplot(places[index])
            draw_on(axes)
            if width < WIDTH:
                _fit_width(figure, axes)
            if sum(heights) > tallest:
                _relabel(axes, lambda text: shorten(text, 48), 8.5)
        _find_fonts(figure.findobj(Text), kind)
    return figure


def draw_into(panels: list[Panel], axes: Any) -> Figure:
    """Draw on the caller's own axes, one for each panel, and return the figure that holds them."""
    places = list(np.ravel(axes))
    if len(places) != len(panels) or not all(isinstance(place, Axes) for place in places):
        raise UsageError(
            f"This result has {count(len(panels), 'picture')}",
            f"give ax {len(panels)} of matplotlib's Axes, one for each",
        )
    figure = places[0].figure.figure  # The first may be a subfigure.
    others = set(figure.axes) - set(places)
    with _styled():
        for (_, draw_on), place in zip(panels, places, strict=True):
            place.spines[["top", "right"]].set_visible(False)
            place.set_axisbelow(True)
            place.tick_params(grid_color=_STYLE["grid.color"])
            draw_on(place)
        # A panel may add axes, such as a colour bar's.
        texts = [text for drawn in set(figure.axes) - others for text in drawn.findobj(Text)]
        for text in texts:
            text.set_parse_math(False)  # Titles and ticks were made before our style held.
        _find_fonts(texts, "png")
    return cast(Figure, figure)


def render(
    panels: list[Panel], kind: str, width: float = WIDTH, tallest: float = math.inf
) -> bytes:
    """The panels as one `png`, `svg` or `pdf` file."""
    return _saved(draw(panels, kind, width, tallest), kind, 150)


def _relabel(axes: Any, change: Callable[[str], str], size: float) -> None:
    """Apply `change` to the name of each of a plot's rows, if it has any, and set their size."""
    if isinstance(axes.yaxis.get_major_locator(), FixedLocator):
        names = [
            tick.get_text().replace("_\n", "_").replace("\n", " ")
            for tick in axes.get_yticklabels()
        ]
        axes.set_yticks(axes.get_yticks(), list(map(change, names)), size=size, linespacing=1.0)


def _fit_width(figure: Figure, axes: Any) -> None:
    """Lay out a narrow figure of one panel, with its title and caption across it."""
    letters = int(figure.get_figwidth() * 12.5)  # about as many as fit one line
    title = axes.get_title("left").replace("\nclass ", " · class ").replace("\n", " ")
    lines = axes.get_xlabel().split("\n")
    below = [part for line in lines for part in textwrap.wrap(line, letters + 4)]
    axes.set(xlabel="")
    axes.set_title("", loc="left")
    parts = title.rsplit(" · ", 1) if len(title) > letters - 10 else [title]
    title = "\n".join(textwrap.fill(part, letters - 10) for part in parts)
    figure.suptitle(title, x=0.01, ha="left", size=10, weight="bold")
    figure.supxlabel("\n".join(below), size=8.5)
    _relabel(axes, lambda text: label(text, 20), 8.5)
    axes.tick_params(labelsize=8.5)
    locator = axes.xaxis.get_major_locator()
    if isinstance(locator, MaxNLocator):
        locator.set_params(nbins=3)
    legend = axes.get_legend()
    if legend:
        legend.remove()
        axes.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=2, frameon=False, fontsize=8)
    if len(axes.patches) and axes.texts:  # The figures beside the bars need more of the room.
        low, high = axes.get_xlim()
        axes.set_xlim(low, high + 0.2 * (high - low))
    figure.set_figheight(figure.get_figheight() + 0.14 * max(len(below) - 2, 0))


def _saved(figure: Figure, kind: str, dpi: float) -> bytes:
    picture = io.BytesIO()
    dpi = min(dpi, _MOST_PIXELS / figure.get_figheight())
    figure.savefig(picture, format=kind, dpi=dpi, metadata=_WITHOUT_DATE.get(kind))
    return picture.getvalue()


def _find_fonts(texts: list[Text], kind: str) -> None:
    """Add installed fonts for any script that the usual one lacks."""
    base = FT2Font(font_manager.findfont(_BASE_FONT))
    characters = {character for text in texts for character in text.get_text()} - {"\n"}
    lacking = characters - _drawable(base, characters)
    families = [_BASE_FONT]
    for path in _installed_fonts() if lacking else ():
        with suppress(RuntimeError, OSError, ValueError):
            font = FT2Font(path)
            covered = _drawable(font, lacking)
            if covered:
                font_manager.fontManager.addfont(path)
                families.append(font.family_name)
                lacking -= covered
        if not lacking:
            break
    if lacking and kind != "svg":  # An SVG file leaves the fonts to its viewer.
        notice(
            "No installed font has all the characters in this plot; install one, or plot to .svg."
        )
    for text in texts:
        text.set_fontfamily([*families, "sans-serif"])


def _drawable(font: FT2Font, characters: set[str]) -> set[str]:
    return {character for character in characters if font.get_char_index(ord(character))}


@cache
def _installed_fonts() -> list[str]:
    """The paths of the system's fonts, with regular sans-serif ones first."""
    paths = [path for path in font_manager.findSystemFonts() if "emoji" not in path.lower()]
    return sorted(
        paths, key=lambda path: ("sans" not in path.lower(), "regular" not in path.lower(), path)
    )
