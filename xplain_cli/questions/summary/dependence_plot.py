"""One feature's contribution against its value, coloured by another feature."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.cm import ScalarMappable
from matplotlib.lines import Line2D

from xplain_cli.core.arrays import Array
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

_FEW_VALUES = 8
_DOTS = {"s": 14, "linewidths": 0, "alpha": 0.75, "rasterized": True}


def _is_continuous(cells: pd.Series) -> bool:
    ordered = as_numbers(cells) is not None or cells.dtype.kind == "M"
    return bool(ordered and cells.nunique() > _FEW_VALUES)


def dependence_plot(result: Dependence, options: Options) -> Panel:
    """A scatter plot for numbers and dates, with blanks beside it, or a strip for each level."""
    sample = some_rows(result.sample, 3000)
    name, cells = sample.features[result.feature], sample.values.iloc[:, result.feature]
    sizes, (levels, codes) = sample.contributions[:, result.feature], bucket(cells)
    cells = stand_in(cells)
    error = typical_margins(sample, options)[result.feature]
    what = f"contribution to {axis_label(result.setting)}"
    how = file_caption(result.summary, options, bool(error))
    dots = rows_title(len(sample), result.summary.rows_in_file)
    how = f"{dots}{f', a dot typically {error}' * bool(error)}\n{how}"
    title = titled(shorten(name, 60), result.setting.class_)
    jitter = np.random.default_rng(0).uniform(-0.3, 0.3, len(sizes))
    height = 4.6 if _is_continuous(cells) else max(3.4, rows_height(len(levels)) + 0.2)
    gap = 0.11 * (_is_continuous(cells) and cells.isna().any())

    def draw(axes: Any) -> None:
        colours = np.full(len(sizes), LEVEL_COLOURS[0])
        if result.color is not None:
            colours = _colour(axes, stand_in(sample.values.iloc[:, result.color]), gap, height)
        if not _is_continuous(cells):
            axes.scatter(sizes, codes + jitter, color=colours, **_DOTS)
            axes.axvline(0, color=GREY, lw=0.8, zorder=0.9)
            by_rows(axes, levels, title, f"{what}\n{how}", 26)
            return
        numbers, blank = as_numbers(cells), cells.isna().to_numpy()
        places = cells[~blank] if numbers is None else numbers[~blank]
        axes.scatter(places, sizes[~blank], color=colours[~blank], **_DOTS)
        axes.axhline(0, color=GREY, lw=0.8, zorder=0.9)
        set_title(axes, title)
        axes.set_ylabel(label(what, 44), size=9)
        axes.set_xlabel(
            "\n".join(map(printable, [shorten(cells.name, 60), *how.split("\n")])), size=9
        )
        axes.grid()
        plain_ticks(axes.yaxis, most=7)
        if numbers is None:
            axes.tick_params(axis="x", labelrotation=30)
        else:
            plain_ticks(axes.xaxis, "", 7)
        if blank.any():
            strip = axes.inset_axes((1.02, 0, 0.08, 1), sharey=axes, xlim=(-0.5, 0.5))
            strip.scatter(jitter[blank], sizes[blank], color=colours[blank], **_DOTS)
            strip.set_xticks([0], [BLANK])
            strip.tick_params(left=False, labelleft=False)
            strip.spines["left"].set_visible(False)
            strip.grid(axis="y")

    return height, draw


def _colour(axes: Any, cells: pd.Series, gap: float, height: float) -> Array:
    """Each dot's colour. The key is drawn beside the axes, past a `gap` for the blanks."""
    name, shades = cells.name, shades_of(cells)
    if shades is not None and _is_continuous(cells):
        colours = ScalarMappable(cmap=LOW_TO_HIGH)
        scale = axes.figure.colorbar(colours, ax=axes, aspect=7 * height, pad=0.02)
        # Colour goes by rank, so that a few extreme values do not take the whole scale.
        known = np.flatnonzero(~np.isnan(shades))
        marks = np.unique([known[np.abs(shades[known] - q / 4).argmin()] for q in range(5)])
        scale.set_ticks(shades[marks], labels=[cell(plain(cells.iloc[n])) for n in marks], size=8)
        scale.set_label(label(name + " (grey: blank)" * bool(cells.isna().any()), 44), size=9)
        scale.outline.set_visible(False)
        return np.asarray(LOW_TO_HIGH(shades))
    levels, codes = bucket(cells)
    named = [code for code, level in enumerate(levels) if level != OTHER]
    common = sorted(sorted(named, key=lambda code: -(codes == code).sum())[: len(LEVEL_COLOURS)])
    palette = dict(zip(common, LEVEL_COLOURS, strict=False))
    key = [(levels[code], colour) for code, colour in palette.items()]
    key += [(OTHER, "#BBBBBB")] * (len(common) < len(levels))
    axes.legend(
        [Line2D([], [], marker="o", linestyle="", color=colour) for _, colour in key],
        [f" {label(level, 20)}" for level, _ in key],  # A leading underscore would hide it.
        title=label(name, 20),
        loc="upper left",
        bbox_to_anchor=(1 + gap, 1),
        frameon=False,
        fontsize=9,
        handletextpad=0,
    )
    return np.array([palette.get(code, "#BBBBBB") for code in codes])
