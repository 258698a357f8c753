"""Tables and lines for the terminal. Users' text is never parsed as markup."""

import io
import os
from collections.abc import Iterable, Sequence
from itertools import zip_longest
from typing import Literal, NamedTuple

from rich.cells import cell_len
from rich.console import Console, detect_legacy_windows
from rich.table import Table
from rich.text import Text

from xplain_cli.core.text import printable
from xplain_cli.render.wording import Digits

# Orange and blue stay apart under the common kinds of colour blindness.
UP = "color(208)"
DOWN = "color(33)"
_GAP = 2  # the spaces that rich puts between columns
_NO_LIMIT = 100_000  # a width at which no line wraps


class TableColumn(NamedTuple):
    title: str
    kind: str  # "words", "figures" or "bars"; a `RankedTable` has kinds of its own too


Cell = str | Text
Columns = list[tuple[str, list[Text]]]  # each one's kind, and its cells from the title down
Block = Text | Columns
BARS = TableColumn("", "bars")


def text(words: str, style: str = "") -> Text:
    return Text(printable(words), style)


def shaded(words: str, share: float) -> Text:
    """The words, highlighted by the sign and size of a `share` from -1 to 1."""
    if abs(share) < 0.1:
        return text(words)
    # Three oranges or three blues of the 256-colour palette, from the palest.
    shades = (224, 216, 208) if share > 0 else (195, 153, 75)
    return text(words, f"color(16) on color({shades[min(int(3 * abs(share)), 2)]})")


def words(title: str) -> TableColumn:
    """A column that wraps where the terminal is too narrow."""
    return TableColumn(title, "words")


def figures(title: str = "") -> TableColumn:
    """A column that is aligned right and keeps its width."""
    return TableColumn(title, "figures")


def table(columns: Sequence[TableColumn], rows: Sequence[Sequence[Cell]]) -> Columns:
    """Turn rows into a table's columns, leaving out those that are empty in every row.

    A row may stop short.
    """
    cells = [[text(cell) if isinstance(cell, str) else cell for cell in row] for row in rows]
    by_column = zip(columns, zip_longest(*cells, fillvalue=Text()), strict=False)
    return [(kind, [Text(title), *cells]) for (title, kind), cells in by_column if any(cells)]


def bars(sizes: Sequence[float], width: int) -> list[Text]:
    """A bar of text for each size, on one scale, within `width` characters.

    Negative ones lie left of the axis, so colour is not needed.
    """
    low = min(0.0, *sizes)
    high = max(0.0, *sizes)
    per_character = (high - low) / (width - 1) or 1.0  # The axis takes one character.
    room_left = round(-low / per_character)
    room_right = width - 1 - room_left

    def bar(size: float) -> Text:
        room = room_left if size < 0 else room_right
        halves = min(round(2 * abs(size) / per_character), 2 * room)
        whole, half = divmod(halves, 2)
        down = "▐" * half + "█" * whole if size < 0 else ""
        up = "█" * whole + "▌" * half if size > 0 else ""
        return Text.assemble((down.rjust(room_left), DOWN), ("│", "dim"), (up, UP))

    return list(map(bar, sizes))


def framed(title: str, body: list[Block], *footers: str) -> list[Block]:
    """A bold title, the body and dim footers."""
    return [
        text(title, "bold"),
        Text(),
        *body,
        Text(),
        *(text(footer, "dim") for footer in footers),
    ]


def bold(*cells: str) -> list[Cell]:
    return [text(cell, "bold") for cell in cells]


def signed_cell(digits: Digits, size: float) -> Text:
    """A figure with its sign, and coloured by it."""
    style = "dim"
    if size > 0:
        style = UP
    elif size < 0:
        style = DOWN
    return text(digits.signed(size), style)


def margin_cells(digits: Digits, sizes: Iterable[float]) -> list[Text]:
    return [text(margin, "dim") for margin in digits.margins(sizes)]


def _fitted(columns: Columns, width: int) -> Table:
    """The columns as a rich table that fits the width.

    To fit, text wraps between words. If that is not enough, the bars are left out. Only then does
    rich break words.
    """
    widest = [max(cell.cell_len for cell in cells) for _, cells in columns]
    slack = [  # how far each column can shrink by wrapping
        most - _longest_word(cells) if kind == "words" else 0
        for most, (kind, cells) in zip(widest, columns, strict=True)
    ]
    excess = sum(widest) + _GAP * (len(columns) - 1) - width
    if excess > sum(slack) and any(kind == "bars" for kind, _ in columns):
        return _fitted([(kind, cells) for kind, cells in columns if kind != "bars"], width)
    for _ in range(min(excess, sum(slack))):
        # The first column, which names the line, gives way last.
        index = slack.index(max(slack[1:]), 1) if any(slack[1:]) else 0
        slack[index] -= 1
        widest[index] -= 1
    result = Table(box=None, pad_edge=False, header_style="bold")
    result.show_header = any(cells[0] for _, cells in columns)
    for (kind, cells), most in zip(columns, widest, strict=True):
        justify: Literal["left", "right"] = "right" if kind == "figures" else "left"
        result.add_column(
            cells[0], justify=justify, no_wrap=kind != "words", overflow="fold", max_width=most
        )
    for row in zip(*(cells[1:] for _, cells in columns), strict=True):
        result.add_row(*row)
    return result


def _longest_word(cells: list[Text]) -> int:
    return max(cell_len(word) for cell in cells for word in cell.plain.split(" "))


def as_page(blocks: Sequence[Block], width: int | None) -> str:
    """The blocks as text for a terminal of this width.

    A width of None is for a pipe: there is no colour, and no line is wrapped.
    """
    colour = width is not None and not os.environ.get("NO_COLOR") and not detect_legacy_windows()
    page = io.StringIO()
    console = Console(file=page, width=width or _NO_LIMIT, color_system="256" if colour else None)
    for block in blocks:
        console.print(block if isinstance(block, Text) else _fitted(block, console.width))
    return "".join(f"{line.rstrip()}\n" for line in page.getvalue().splitlines())
