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
    panel: Panel
    description: str
    is_small: bool = False  # It is drawn narrow for every reader.
    source: str | None = None
    for_phone: str | None = None


def draw_all(pictures: list[Picture]) -> None:
    """In order, until there is no room for more."""
    room = _BYTES
    drawings = [(each, "source", each.is_small) for each in pictures]
    drawings += [(each, "for_phone", True) for each in pictures if not each.is_small]
    for picture, field, is_narrow in drawings:
        sizes = (_NARROW, float("inf")) if is_narrow else (WIDTH, _TALLEST)
        content = base64.b64encode(render([picture.panel], "svg", *sizes)).decode()
        if (room := room - len(content)) < 0:
            return
        setattr(picture, field, f"data:image/svg+xml;base64,{content}")
