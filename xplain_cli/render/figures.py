"""Panels as a figure, drawn with no display: its style, its fonts and saving it."""

import io
import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any

from xplain_cli.core.errors import require
from xplain_cli.core.feedback import notice
from xplain_cli.render.axes import Panel

require("matplotlib", "Drawing")  # It is an extra.

import matplotlib  # noqa: E402
from matplotlib import font_manager  # noqa: E402
from matplotlib.figure import Figure  # noqa: E402
from matplotlib.ft2font import FT2Font  # noqa: E402
from matplotlib.text import Text  # noqa: E402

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
