"""A ranked table: named figures with their errors, shown as text, as bars or as a waterfall.

A question describes its table once, as a `RankedTable`. The terminal, the plot and the report's
page are all drawn from that, so they have the same lines, figures and marks.

The question also picks the lines: the `top` largest, and then the rest as one. Its JSON has the
same ones, and the error of the rest depends on correlations that only the question knows.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from rich.text import Text

from xplain_cli.render.axes import GREY, Panel, by_rows, rows_height, signed_bars, waterfall_steps
from xplain_cli.render.layout import (
    BARS,
    Block,
    Cell,
    TableColumn,
    bars,
    figures,
    framed,
    signed_cell,
    table,
    text,
)
from xplain_cli.render.wording import Digits

# `rows_height` leaves room for this many lines of text under a plot's axis.
_USUAL_CAPTION_LINES = 2
_ROOM_FOR_LONGER_CAPTION = 0.3  # inches, which is about two more lines

MARKS = TableColumn("", "marks")


def size_column(title: str) -> TableColumn:
    """The column that shows each line's `size`."""
    return TableColumn(title, "sizes")


def margin_column(title: str = "Error") -> TableColumn:
    """A column that shows the next of each line's `margins`. It is left out if all are 0."""
    return TableColumn(title, "margins")


@dataclass(frozen=True)
class Line:
    """One named figure, such as a feature's contribution."""

    name: str
    size: float
    margins: Sequence[float | None] = ()  # the ± from each independent source of error
    mark: str = ""  # a sign or a word that qualifies the figure
    cells: Sequence[Cell] = ()  # for the table's further columns, in their order
    label: str | None = None  # stands for the name in a plot, which has no further columns

    @property
    def total_margin(self) -> float:
        return math.hypot(*(margin or 0.0 for margin in self.margins))

    @property
    def plot_label(self) -> str:
        label = self.name if self.label is None else self.label
        if not self.mark:
            return label
        is_word = len(self.mark) > 1
        return f"{label} ({self.mark})" if is_word else f"{label} {self.mark}"


@dataclass(frozen=True)
class Total(Line):
    """A level that the lines start from or add up to. It is bold, and has no bar."""

    is_difference: bool = False  # A difference is written with its sign, and a level without.


@dataclass(frozen=True)
class RankedTable:
    """Lines in the order in which they are shown, and how to lay them out.

    The first of the `columns` holds the names. Those from `size_column` and `margin_column`, and
    `MARKS` and `BARS`, are filled from each line's own fields. The others take its `cells`.
    """

    columns: Sequence[TableColumn]
    lines: Sequence[Line]
    digits: Digits
    title: str = ""
    caption: str = ""  # says how the figures were computed
    is_signed: bool = True  # False for sizes that cannot be negative, such as mean absolute values
    totals_above: Sequence[Total] = ()
    totals_below: Sequence[Total] = ()
    bar_width: int = 15  # in characters

    @property
    def has_errors(self) -> bool:
        return any(line.total_margin for line in self.lines)

    def has_mark(self, mark: str) -> bool:
        return any(line.mark == mark for line in self.lines)

    def as_block(self) -> Block:
        """The table alone, for the terminal."""
        line_bars = bars([line.size for line in self.lines], self.bar_width)
        rows = [self._total_row(total) for total in self.totals_above]
        rows += [self._line_row(line, bar) for line, bar in zip(self.lines, line_bars, strict=True)]
        rows += [self._total_row(total) for total in self.totals_below]
        columns = [
            figures(column.title) if column.kind in ("sizes", "margins", "marks") else column
            for column in self.columns
        ]
        return table(columns, rows)

    def as_blocks(
        self, notes: Sequence[str] = (), above: Sequence[Block] = (), below: Sequence[Block] = ()
    ) -> list[Block]:
        """The title, the table between any other blocks, and then the notes and the caption."""
        return framed(self.title, [*above, self.as_block(), *below], *notes, self.caption)

    def bar_chart(self, under_axis: Sequence[str]) -> Panel:
        """A bar from 0 for each line. `under_axis` has the lines of text that explain the axis."""
        sizes = np.array([line.size for line in self.lines])
        margins = np.array([line.total_margin for line in self.lines])

        def draw(axes: Any) -> None:
            signed_bars(axes, np.arange(len(sizes)), sizes, np.zeros(len(sizes)), margins)
            axes.axvline(0, color=GREY, lw=0.8)
            self._label_axes(axes, self.lines, under_axis)

        return _height(self.lines, under_axis), draw

    def waterfall(self, under_axis: Sequence[str]) -> Panel:
        """The lines' bars end to end, from the total above them to the first total below."""
        sizes = np.array([line.size for line in self.lines])
        margins = np.array([line.total_margin for line in self.lines])
        start = self.totals_above[-1]
        rows = [start, *self.lines, self.totals_below[0]]

        def draw(axes: Any) -> None:
            waterfall_steps(axes, start.size, sizes, margins)
            self._label_axes(axes, rows, under_axis)

        return _height(rows, under_axis), draw

    def _label_axes(self, axes: Any, rows: Sequence[Line], under_axis: Sequence[str]) -> None:
        by_rows(axes, [row.plot_label for row in rows], self.title, "\n".join(under_axis))

    def _line_row(self, line: Line, bar: Text) -> list[Cell]:
        size: Cell = self.digits.plain(line.size)
        if self.is_signed:
            size = signed_cell(self.digits, line.size)
        margins = [text(margin, "dim") for margin in self.margin_texts(line)]
        return self._row(line, size, margins, bar)

    def _total_row(self, total: Total) -> list[Cell]:
        write = self.digits.signed if total.is_difference else self.digits.plain
        margins = [self._margin_text(margin) for margin in total.margins]
        row = self._row(total, write(total.size), margins, "")
        return [text(str(cell), "bold") if cell else "" for cell in row]

    def margin_texts(self, line: Line) -> list[str]:
        """A line's ± for each source of error. It is empty for a source that no line has."""
        return [
            self._margin_text(margin) if source in self._sources_of_error else ""
            for source, margin in enumerate(line.margins)
        ]

    @cached_property
    def _sources_of_error(self) -> set[int]:
        """The places in `margins` at which any line has an error."""
        return {place for line in self.lines for place, margin in enumerate(line.margins) if margin}

    def _margin_text(self, margin: float | None) -> str:
        return "" if margin is None else f"±{self.digits.plain(margin)}"

    def _row(self, line: Line, size: Cell, margins: Iterable[Cell], bar: Cell) -> list[Cell]:
        """Put a line's cells in the order of the columns. Those that it lacks are empty."""
        by_kind = {
            "sizes": iter([size]),
            "margins": iter(margins),
            "marks": iter([line.mark]),
            BARS.kind: iter([bar]),
        }
        further = iter([line.name, *line.cells])
        return [next(by_kind.get(column.kind, further), "") for column in self.columns]


def _height(rows: Sequence[Line], under_axis: Sequence[str]) -> float:
    height = rows_height(len(rows))
    if len(under_axis) > _USUAL_CAPTION_LINES:
        height += _ROOM_FOR_LONGER_CAPTION
    return height
