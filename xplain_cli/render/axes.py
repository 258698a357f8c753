"""What plots share: colours, labels, ticks and bars. Importing this needs no matplotlib."""

import re
from collections.abc import Callable
from typing import Any

import numpy as np

from xplain_cli.core.arrays import FloatArray
from xplain_cli.core.text import printable, shorten
from xplain_cli.render.wording import Digits, cell

# From Okabe and Ito's palette for colour-blind readers.
UP = "#D55E00"  # a positive contribution
DOWN = "#0072B2"  # a negative one
FIRST = "#009E73"  # the first of two things that are compared
SECOND = "#E69F00"

GREY = "#666666"
ERROR_BARS = {"ecolor": "black", "elinewidth": 1, "capsize": 2}
# One plot: the height that it needs, in inches, and a function that draws it on an `Axes`.
Panel = tuple[float, Callable[[Any], None]]


def label(text: str, width: int = 34) -> str:
    """Wrap a user's text to at most two lines of `width` letters, and shorten the rest."""
    text = printable(text)
    if sum(ord(character) > 0x2E80 for character in text) > len(text) / 3:
        width = width * 3 // 5  # East Asian characters are wider.
    # A line ends after a space or an underscore, and inside a word only if that fills it.
    pieces = re.findall(f".{{1,{width}}}(?:$|(?<=[ _])| )|.{{{width}}}", text)
    lines = pieces if len(pieces) <= 2 else [pieces[0], shorten("".join(pieces[1:]), width)]
    return "\n".join(line.strip() for line in lines)


def set_title(axes: Any, title: str, width: int = 56) -> None:
    """Set the title. One that is too long breaks before its last part, such as the class."""
    start, _, end = title.rpartition(" · ")
    parts = [start, end] if len(title) > width >= len(start) > 0 else [title]
    axes.set_title("\n".join(label(part, width) for part in parts))


def rows_height(rows: int) -> float:
    """The inches that a plot needs for so many labelled rows, with its title and axis."""
    return 1.5 + 0.36 * rows


def by_rows(axes: Any, labels: list[str], title: str, x_label: str, width: int = 34) -> None:
    """Label the axes for a plot with one row for each label, the first at the top."""
    axes.set_yticks(range(len(labels)), [label(name, width) for name in labels], linespacing=1.0)
    axes.set_ylim(len(labels) - 0.4, -0.6)
    axes.tick_params(axis="y", length=0)
    axes.spines["left"].set_visible(False)
    axes.grid(axis="x")
    set_title(axes, title)
    axes.set_xlabel("\n".join(map(printable, x_label.split("\n"))), size=9, wrap=True)
    plain_ticks(axes.xaxis)


def plain_ticks(axis: Any, thousands: str = ",", most: int = 5) -> None:
    """Use a few round ticks, written in full with this `thousands` separator and no offset."""
    from matplotlib.ticker import FuncFormatter, MaxNLocator

    axis.set_major_locator(MaxNLocator(most, steps=[1, 2, 2.5, 5, 10]))
    # Adding 0.0 turns -0 into 0.
    axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value + 0.0:{thousands}.10g}"))


def with_value(feature: str, value: Any) -> str:
    """A label such as "age = 48". A group's value is a dict of its columns' values."""
    if isinstance(value, dict) and feature == " + ".join(value):  # The name would say it twice.
        return ", ".join(with_value(column, member) for column, member in value.items())
    return f"{shorten(feature, 44)} = {shorten(cell(value), 60 if isinstance(value, dict) else 26)}"


def write_at(axes: Any, words: str, x: float, y: float, **style: Any) -> None:
    """Write the words just to the right of the point (x, y)."""
    axes.annotate(words, (x, y), (6, 0), textcoords="offset points", va="center", size=9, **style)


def signed_bars(
    axes: Any, places: FloatArray, sizes: FloatArray, starts: FloatArray, errors: FloatArray
) -> None:
    """Bars from `starts`, coloured by sign, each with its error bar and its figure."""
    colours = [UP if size > 0 else DOWN for size in sizes]
    axes.barh(
        places,
        sizes,
        0.62,
        starts,
        color=colours,
        xerr=errors if errors.any() else None,
        error_kw=ERROR_BARS,
    )
    digits = Digits.fitting(sizes)
    for place, size, start, error in zip(places, sizes, starts, errors, strict=True):
        write_at(axes, digits.signed(size), max(start, start + size + error), place)
    axes.use_sticky_edges = False
    axes.autoscale_view()
    low, high = axes.get_xlim()
    axes.set_xlim(low, high + 0.14 * (high - low))  # room for the figures beside the bars


def waterfall_steps(axes: Any, start: float, sizes: FloatArray, errors: FloatArray) -> None:
    """Draw bars end to end from `start`, between a mark for the start and one for the end."""
    levels = start + np.append(0, np.cumsum(sizes))
    places = np.arange(1, len(levels))
    digits = Digits.fitting(sizes)
    axes.vlines(
        levels, np.append(0, places), np.append(places, len(levels)), GREY, lw=0.7, zorder=0.9
    )
    for level, place in ((start, 0), (levels[-1], len(levels))):
        axes.plot(level, place, "D", color="black", markersize=5)
        write_at(axes, digits.plain(level), level, place, weight="bold")
    signed_bars(axes, places, sizes, levels[:-1], errors)
