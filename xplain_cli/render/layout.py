"""Tables and lines for the terminal. Users' text is never parsed as markup."""

import io
import os
from collections.abc import Sequence
from itertools import zip_longest

from rich.console import Console, detect_legacy_windows
from rich.measure import measure_renderables
from rich.table import Column, Table
from rich.text import Text

from xplain_cli.text import printable

# Orange and blue stay apart under the common kinds of colour blindness.
UP, DOWN = "color(208)", "color(33)"
_NO_LIMIT = 100_000

Cell = str | Text
Block = Text | Table


def text(words: str, style: str = "") -> Text:
    return Text(printable(words), style)


def toned(words: str, size: float) -> Text:
    """Coloured by the sign of `size`."""
    return text(words, UP if size > 0 else DOWN if size < 0 else "dim")


def words(title: str) -> Column:
    """A column that wraps where the terminal is too narrow."""
    return Column(title, overflow="fold")


def figures(title: str = "") -> Column:
    """A column that is aligned right and keeps its width."""
    return Column(title, justify="right", no_wrap=True)


def table(columns: Sequence[Column], rows: Sequence[Sequence[Cell]]) -> Table:
    """A row may stop short. Columns that are empty in every row are left out."""
    cells = [[text(cell) if isinstance(cell, str) else cell for cell in row] for row in rows]
    by_column = zip(columns, zip_longest(*cells, fillvalue=Text()), strict=False)
    kept = [(column, content) for column, content in by_column if any(content)]
    result = Table(*(column for column, _ in kept), box=None, pad_edge=False, header_style="bold")
    for row in zip(*(content for _, content in kept), strict=True):
        result.add_row(*row)
    return result


def bars(sizes: Sequence[float], width: int) -> list[Text]:
    """Bars on one scale. Negative ones lie left of the axis, so colour is not needed."""
    low, high = min(0.0, *sizes), max(0.0, *sizes)
    unit = (high - low) / (width - 1) or 1.0
    left = round(-low / unit)
    right = width - 1 - left

    def bar(size: float) -> Text:
        whole, half = divmod(min(round(2 * abs(size) / unit), 2 * (left if size < 0 else right)), 2)
        down = "▐" * half + "█" * whole if size < 0 else ""
        up = "█" * whole + "▌" * half if size > 0 else ""
        parts = (down.rjust(left), DOWN), ("│", "dim"), (up.ljust(right), UP)
        return Text.assemble(*parts, justify="left")

    return list(map(bar, sizes))


def _wrap_between_words(block: Table, console: Console) -> None:
    """Narrow the columns that have spaces first. rich would break the widest, which holds names."""
    wide = console.options.update_width(_NO_LIMIT)
    columns = [column for column in block.columns if not column.no_wrap]
    sizes = [measure_renderables(console, wide, [c.header, *c.cells]) for c in columns]
    slack = [size.maximum - size.minimum for size in sizes]
    excess = console.measure(block, options=wide).maximum - console.width
    for _ in range(min(excess, sum(slack))):
        slack[slack.index(max(slack))] -= 1
    for column, size, left in zip(columns, sizes, slack, strict=True):
        column.max_width = size.minimum + left


def as_page(blocks: Sequence[Block], width: int | None) -> str:
    """For a terminal of this width. With None, for a pipe: no colour, and no line is wrapped."""
    colour = width is not None and not os.environ.get("NO_COLOR") and not detect_legacy_windows()
    page = io.StringIO()
    console = Console(file=page, width=width or _NO_LIMIT, color_system="256" if colour else None)
    for block in blocks:
        if isinstance(block, Table):
            _wrap_between_words(block, console)
        console.print(block)
    return "".join(f"{line.rstrip()}\n" for line in page.getvalue().splitlines())
