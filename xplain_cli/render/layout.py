"""Lay out text in columns that fit the terminal. Users' text is never parsed as markup."""

from collections.abc import Sequence
from dataclasses import dataclass

from rich.cells import cell_len
from rich.text import Text

from xplain_cli.text import printable, shorten

# Orange and blue stay apart under the common kinds of colour blindness.
UP, DOWN = "color(208)", "color(33)"
_GAP = 2
_NARROWEST = 6


@dataclass(frozen=True)
class Field:
    title: str
    numeric: bool = False  # aligned right, and never cut
    shrinks: bool = False


@dataclass(frozen=True)
class Bar:
    """A cell that takes the width left over."""

    size: float


Cell = str | Text | Bar


def text(words: str, style: str = "") -> Text:
    return Text(printable(words), style)


def toned(words: str, size: float) -> Text:
    return text(words, UP if size > 0 else DOWN if size < 0 else "dim")


def layout(
    fields: Sequence[Field], rows: Sequence[Sequence[Cell]], width: int, bar: int = 21
) -> list[Text]:
    """The header and the rows, as lines. A row may stop short."""
    table = [[text(field.title, "bold") for field in fields], *rows]
    cells = [[text(cell) if isinstance(cell, str) else cell for cell in row] for row in table]
    bars = [cell.size for row in cells for cell in row if isinstance(cell, Bar)]
    widths = [0] * len(fields)
    for row in cells:
        for index, cell in enumerate(row):
            widths[index] = max(widths[index], bar if isinstance(cell, Bar) else cell.cell_len)
    shrinking = [index for index, field in enumerate(fields) if field.shrinks]
    for _ in range(sum(widths) + _GAP * (len(fields) - 1) - width):
        widest = max(shrinking, key=widths.__getitem__)
        widths[widest] = max(widths[widest] - 1, min(widths[widest], _NARROWEST))
    low, high = min(0.0, *bars, 0.0), max(0.0, *bars, 0.0)
    lines = []
    for row in cells:
        parts = [
            _bar(cell.size, low, high, room)
            if isinstance(cell, Bar)
            else _fit(cell, room, field.numeric)
            for cell, room, field in zip(row, widths, fields, strict=False)
        ]
        lines.append(Text(" " * _GAP).join(parts))
        lines[-1].rstrip()
    return lines


def _fit(cell: Text, width: int, right: bool) -> Text:
    words, length = cell.plain, width
    while cell_len(words) > width:  # Wide characters take two cells.
        words, length = shorten(cell.plain, length), length - 1
    padding = " " * (width - cell_len(words))
    return Text.assemble(padding * right, (words, cell.style), padding * (not right))


def _bar(size: float, low: float, high: float, width: int) -> Text:
    """Left of the axis for a negative size and right for a positive, so colour is not needed."""
    unit = (high - low) / (width - 1) or 1.0
    left = round(-low / unit)
    room = left if size < 0 else width - 1 - left
    whole, half = divmod(min(round(2 * abs(size) / unit), 2 * room), 2)
    down = "▐" * half + "█" * whole if size < 0 else ""
    up = "█" * whole + "▌" * half if size > 0 else ""
    return Text.assemble((down.rjust(left), DOWN), ("│", "dim"), (up.ljust(width - 1 - left), UP))
