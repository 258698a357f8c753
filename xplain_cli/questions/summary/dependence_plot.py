"""One feature's contribution against its value, coloured by another feature."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.cm import ScalarMappable
from matplotlib.lines import Line2D

from xplain_cli.core.arrays import Array, FloatArray
from xplain_cli.core.options import Options
from xplain_cli.core.records import plain
from xplain_cli.core.text import printable, shorten
from xplain_cli.questions.buckets import BLANK, OTHER, as_numbers, bucket, stand_in
from xplain_cli.questions.summary.dependence import Dependence
from xplain_cli.questions.summary.plots import LOW_TO_HIGH, shades_of, some_rows, typical_margins
from xplain_cli.render.axes import (
    GREY,
    Panel,
    by_rows,
    label,
    plain_ticks,
    rows_height,
    set_title,
)
from xplain_cli.render.wording import (
    LEVEL_COLOURS,
    axis_label,
    cell,
    file_caption,
    rows_title,
    titled,
)

_FEW_VALUES = 8  # Numbers with no more distinct values than this are drawn as levels.
_MOST_DOTS = 3000
_OTHER_COLOUR = "#BBBBBB"  # for the levels that the palette has no colour left for
_DOTS = {"s": 14, "linewidths": 0, "alpha": 0.75, "rasterized": True}


def _is_continuous(cells: pd.Series) -> bool:
    ordered = as_numbers(cells) is not None or cells.dtype.kind == "M"
    return bool(ordered and cells.nunique() > _FEW_VALUES)


def dependence_plot(result: Dependence, options: Options) -> Panel:
    """A scatter plot for numbers and dates, with blanks beside it, or a strip for each level."""
    sample = some_rows(result.sample, _MOST_DOTS)
    contributions = sample.contributions[:, result.feature]
    levels, codes = bucket(sample.values.iloc[:, result.feature])
    cells = stand_in(sample.values.iloc[:, result.feature])
    is_continuous = _is_continuous(cells)
    jitter = np.random.default_rng(0).uniform(-0.3, 0.3, len(contributions))

    title = titled(shorten(sample.features[result.feature], 60), result.setting.class_)
    what = f"contribution to {axis_label(result.setting)}"
    error = typical_margins(sample, options)[result.feature]
    dots = rows_title(len(sample), result.summary.rows_in_file)
    if error:
        dots += f", a dot typically {error}"
    how = f"{dots}\n{file_caption(result.summary, options, bool(error))}"
    height = 4.6 if is_continuous else max(3.4, rows_height(len(levels)) + 0.2)
    room_for_blanks = 0.11 if is_continuous and cells.isna().any() else 0.0

    def draw(axes: Any) -> None:
        colours = np.full(len(contributions), LEVEL_COLOURS[0])
        if result.color is not None:
            colour_cells = stand_in(sample.values.iloc[:, result.color])
            colours = _colour(axes, colour_cells, room_for_blanks, height)
        if not is_continuous:
            axes.scatter(contributions, codes + jitter, color=colours, **_DOTS)
            axes.axvline(0, color=GREY, lw=0.8, zorder=0.9)
            by_rows(axes, levels, title, f"{what}\n{how}", 26)
            return

        numbers = as_numbers(cells)  # None for dates
        blank = cells.isna().to_numpy()
        places = cells[~blank] if numbers is None else numbers[~blank]
        axes.scatter(places, contributions[~blank], color=colours[~blank], **_DOTS)
        axes.axhline(0, color=GREY, lw=0.8, zorder=0.9)
        set_title(axes, title)
        axes.set_ylabel(label(what, 44), size=9)
        under_axis = [shorten(cells.name, 60), *how.split("\n")]
        axes.set_xlabel("\n".join(map(printable, under_axis)), size=9)
        axes.grid()
        plain_ticks(axes.yaxis, most=7)
        if numbers is None:
            axes.tick_params(axis="x", labelrotation=30)
        else:
            plain_ticks(axes.xaxis, "", 7)
        if blank.any():
            _draw_blanks(axes, jitter[blank], contributions[blank], colours[blank])

    return height, draw


def _draw_blanks(axes: Any, jitter: FloatArray, contributions: FloatArray, colours: Array) -> None:
    """Draw the rows with no value in a narrow strip to the right of the axes."""
    strip = axes.inset_axes((1.02, 0, 0.08, 1), sharey=axes, xlim=(-0.5, 0.5))
    strip.scatter(jitter, contributions, color=colours, **_DOTS)
    strip.set_xticks([0], [BLANK])
    strip.tick_params(left=False, labelleft=False)
    strip.spines["left"].set_visible(False)
    strip.grid(axis="y")


def _colour(axes: Any, cells: pd.Series, gap: float, height: float) -> Array:
    """Return each dot's colour, and draw the key beside the axes, past a `gap` for the blanks."""
    shades = shades_of(cells)
    if shades is not None and _is_continuous(cells):
        return _colour_by_rank(axes, cells, shades, height)
    return _colour_by_level(axes, cells, gap)


def _colour_by_rank(axes: Any, cells: pd.Series, shades: FloatArray, height: float) -> FloatArray:
    """Colour by rank, so that a few extreme values do not take the whole scale."""
    colours = ScalarMappable(cmap=LOW_TO_HIGH)
    scale = axes.figure.colorbar(colours, ax=axes, aspect=7 * height, pad=0.02)
    # The ticks are the values at the two ends and at the quartiles.
    known = np.flatnonzero(~np.isnan(shades))
    ticks = np.unique([known[np.abs(shades[known] - quarter / 4).argmin()] for quarter in range(5)])
    scale.set_ticks(shades[ticks], labels=[cell(plain(cells.iloc[row])) for row in ticks], size=8)
    title = f"{cells.name} (grey: blank)" if cells.isna().any() else cells.name
    scale.set_label(label(title, 44), size=9)
    scale.outline.set_visible(False)
    return np.asarray(LOW_TO_HIGH(shades))


def _colour_by_level(axes: Any, cells: pd.Series, gap: float) -> Array:
    """Give the commonest levels a colour each, and the others one grey."""
    levels, codes = bucket(cells)
    named = [code for code, level in enumerate(levels) if level != OTHER]
    commonest_first = sorted(named, key=lambda code: -(codes == code).sum())
    coloured = sorted(commonest_first[: len(LEVEL_COLOURS)])
    palette = dict(zip(coloured, LEVEL_COLOURS, strict=False))
    key = [(levels[code], colour) for code, colour in palette.items()]
    if len(coloured) < len(levels):
        key.append((OTHER, _OTHER_COLOUR))
    axes.legend(
        [Line2D([], [], marker="o", linestyle="", color=colour) for _, colour in key],
        [f" {label(level, 20)}" for level, _ in key],  # A leading underscore would hide it.
        title=label(cells.name, 20),
        loc="upper left",
        bbox_to_anchor=(1 + gap, 1),
        frameon=False,
        fontsize=9,
        handletextpad=0,
    )
    return np.array([palette.get(code, _OTHER_COLOUR) for code in codes])
