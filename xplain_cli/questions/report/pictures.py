"""The report's pictures, each drawn for a page and, while there is room, for a phone."""

import base64
from dataclasses import dataclass

from xplain_cli.render.axes import Panel
from xplain_cli.render.figures import WIDTH, render

_BYTES = 1_750_000  # so that the page stays under 2 MB
_NARROW = 3.9  # inches; a phone shows that at about its own size
_TALLEST = 10.0  # so that a picture and its heading fit one page of A4 or Letter


@dataclass
class Picture:
    """A plot on the page. `draw_all` fills in its SVG, as a data URL, where there is room."""

    panel: Panel
    description: str  # its alternative text
    is_small: bool = False  # It is drawn narrow for every reader.
    source: str | None = None
    for_phone: str | None = None


def draw_all(pictures: list[Picture]) -> None:
    """Draw the pictures in order, and then their versions for a phone, until the page is full."""
    room = _BYTES
    drawings = [(picture, "source", picture.is_small) for picture in pictures]
    drawings += [(picture, "for_phone", True) for picture in pictures if not picture.is_small]
    for picture, field, is_narrow in drawings:
        width = _NARROW if is_narrow else WIDTH
        tallest = float("inf") if is_narrow else _TALLEST
        content = base64.b64encode(render([picture.panel], "svg", width, tallest)).decode()
        room -= len(content)
        if room < 0:
            return
        setattr(picture, field, f"data:image/svg+xml;base64,{content}")
