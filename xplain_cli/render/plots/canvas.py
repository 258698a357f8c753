"""Style, fonts and saving."""

import io
import logging
import re
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any

import matplotlib
from matplotlib import font_manager
from matplotlib.figure import Figure
from matplotlib.ft2font import FT2Font
from matplotlib.text import Text
from matplotlib.ticker import FuncFormatter, MaxNLocator

from xplain_cli.feedback import notice
from xplain_cli.text import printable, shorten

# From Okabe and Ito's palette for colour-blind readers.
UP, DOWN, FIRST, SECOND, GREY = "#D55E00", "#0072B2", "#009E73", "#E69F00", "#666666"
WIDTH = 8.0
_BASE_FONT = "DejaVu Sans"
# `_find_fonts` reports missing glyphs once, in its own words.
_KNOWN_WARNINGS = "Glyph|Matplotlib currently|constrained_layout"
_STYLE: dict[Any, Any] = {
    "font.family": [_BASE_FONT],
    "font.size": 10,
    "text.parse_math": False,  # A name with dollar signs is not a formula.
    "text.usetex": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "xplain",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "axes.titlesize": 11,
    "axes.titlelocation": "left",
    "axes.titleweight": "bold",
    "grid.color": "#E6E6E6",
}

# Draws on a panel of a figure, and is told in advance how tall that must be, in inches.
Panel = tuple[float, Callable[[Any], None]]


def label(text: str, width: int = 34) -> str:
    """A user's text on at most two lines."""
    text = printable(text)
    if sum(ord(character) > 0x2E80 for character in text) > len(text) / 3:
        width = width * 3 // 5  # East Asian characters are wider.
    # A line ends after a space or an underscore, and inside a word only if that fills it.
    pieces = re.findall(f".{{1,{width}}}(?:$|(?<=[ _])| )|.{{{width}}}", text)
    lines = pieces if len(pieces) <= 2 else [pieces[0], shorten("".join(pieces[1:]), width)]
    return "\n".join(line.strip() for line in lines)


def set_title(axes: Any, title: str, width: int = 56) -> None:
    """If it takes two lines, the second starts at its last part, such as the class."""
    start, _, end = title.rpartition(" · ")
    parts = [start, end] if len(title) > width >= len(start) > 0 else [title]
    axes.set_title("\n".join(label(part, width) for part in parts))


def rows_height(rows: int) -> float:
    return 1.5 + 0.36 * rows


def by_rows(axes: Any, labels: list[str], title: str, x_label: str, width: int = 34) -> None:
    """One labelled row per feature, the first at the top."""
    axes.set_yticks(range(len(labels)), [label(each, width) for each in labels], linespacing=1.0)
    axes.set_ylim(len(labels) - 0.4, -0.6)
    axes.tick_params(axis="y", length=0)
    axes.spines["left"].set_visible(False)
    axes.grid(axis="x")
    set_title(axes, title)
    axes.set_xlabel("\n".join(map(printable, x_label.split("\n"))), size=9, wrap=True)
    plain_ticks(axes.xaxis)


def plain_ticks(axis: Any, thousands: str = ",", most: int = 5) -> None:
    axis.set_major_locator(MaxNLocator(most, steps=[1, 2, 2.5, 5, 10]))
    axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value + 0.0:{thousands}.10g}"))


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


def draw(panels: list[Panel], kind: str = "png", columns: int = 1) -> Figure:
    """The panels as one figure, to be saved as `png` or `svg`."""
    heights = [height for height, _ in panels[::columns]]
    with _styled():
        figure = _Picture((WIDTH, sum(heights)), layout="constrained")
        places = figure.add_gridspec(len(heights), columns, height_ratios=heights)
        for index, (_, draw_on) in enumerate(panels):
            draw_on(figure.add_subplot(places[divmod(index, columns)]))
        _find_fonts(figure, kind)
    return figure


def render(panels: list[Panel], kind: str, columns: int = 1) -> bytes:
    """The panels as one `png` or `svg` file."""
    return _saved(draw(panels, kind, columns), kind, 150)


def _saved(figure: Figure, kind: str, dots: float) -> bytes:
    picture, dots = io.BytesIO(), min(dots, 30_000 / figure.get_figheight())
    metadata = {"Date": None} if kind == "svg" else None
    figure.savefig(picture, format=kind, dpi=dots, metadata=metadata)
    return picture.getvalue()


def _find_fonts(figure: Figure, kind: str) -> None:
    """Add installed fonts for any script that the usual one lacks."""
    texts = figure.findobj(Text)
    base = FT2Font(font_manager.findfont(_BASE_FONT))
    lacking = {
        c
        for text in texts
        for c in text.get_text()
        if c != "\n" and not base.get_char_index(ord(c))
    }
    families = [_BASE_FONT]
    for path in _installed_fonts() if lacking else ():
        with suppress(RuntimeError, OSError, ValueError):
            font = FT2Font(path)
            if found := {each for each in lacking if font.get_char_index(ord(each))}:
                font_manager.fontManager.addfont(path)
                families.append(font.family_name)
                lacking -= found
        if not lacking:
            break
    if lacking and kind == "png":
        notice(
            "No installed font has all the characters in this plot; install one, or plot to .svg."
        )
    for text in texts:
        text.set_fontfamily([*families, "sans-serif"])


@cache
def _installed_fonts() -> list[str]:
    paths = [path for path in font_manager.findSystemFonts() if "emoji" not in path.lower()]
    return sorted(
        paths, key=lambda path: ("sans" not in path.lower(), "regular" not in path.lower(), path)
    )
