"""The waterfall, and the bar charts for interactions and comparisons."""

from dataclasses import replace
from typing import Any

import numpy as np

from xplain_cli.analysis.compare import Comparison
from xplain_cli.analysis.interactions import Interactions
from xplain_cli.arrays import Array
from xplain_cli.explanation import Explanation, rank, without_unread_values
from xplain_cli.options import Options
from xplain_cli.render.plots.canvas import (
    DOWN,
    FIRST,
    GREY,
    SECOND,
    UP,
    Panel,
    by_rows,
    label,
    rows_height,
)
from xplain_cli.render.wording import (
    Digits,
    axis_label,
    cell,
    file_caption,
    interaction_lines,
    interactions_caption,
    margins,
    record_caption,
    record_title,
    row_title,
    rows_title,
    setting_of,
    titled,
)
from xplain_cli.text import shorten

_ERROR_BARS = {"ecolor": "black", "elinewidth": 1, "capsize": 2}


def _named(feature: str, value: Any) -> str:
    if isinstance(value, dict) and feature == " + ".join(value):  # The name would say it twice.
        return ", ".join(_named(*each) for each in value.items())
    return f"{shorten(feature, 44)} = {shorten(cell(value), 60 if isinstance(value, dict) else 26)}"


def _write_at(axes: Any, words: str, x: float, y: float, **style: Any) -> None:
    axes.annotate(words, (x, y), (6, 0), textcoords="offset points", va="center", size=9, **style)


def _signed_bars(axes: Any, places: Array, sizes: Array, starts: Array, errors: Array) -> None:
    """Bars from `starts`, coloured by sign, each with its error bar and its figure."""
    colours = [UP if size > 0 else DOWN for size in sizes]
    axes.barh(
        places,
        sizes,
        0.62,
        starts,
        color=colours,
        xerr=errors if errors.any() else None,
        error_kw=_ERROR_BARS,
    )
    digits = Digits.fitting(sizes)
    for place, size, start, error in zip(places, sizes, starts, errors, strict=True):
        _write_at(axes, digits.signed(size), max(start, start + size + error), place)
    axes.use_sticky_edges = False
    axes.autoscale_view()
    low, high = axes.get_xlim()
    axes.set_xlim(low, high + 0.14 * (high - low))


def waterfall(record: Explanation, options: Options, top: int, with_title: bool = True) -> Panel:
    """From the baseline to one record's prediction, a feature at a time."""
    ranking = rank(without_unread_values(record), top)
    sizes, baseline, prediction = ranking.contribution[0], record.baseline[0], record.prediction[0]
    pairs = enumerate(zip(ranking.feature[0], ranking.value[0], strict=True))
    names = [_named(*pair) if index < top else pair[0] for index, pair in pairs]

    def draw(axes: Any) -> None:
        levels = baseline + np.append(0, np.cumsum(sizes))
        places, digits = np.arange(1, len(levels)), Digits.fitting(sizes)
        axes.vlines(
            levels, np.append(0, places), np.append(places, len(levels)), GREY, lw=0.7, zorder=0.9
        )
        for level, place in ((baseline, 0), (prediction, len(levels))):
            axes.plot(level, place, "D", color="black", markersize=5)
            _write_at(axes, digits.plain(level), level, place, weight="bold")
        _signed_bars(axes, places, sizes, levels[:-1], margins(ranking, options))
        below = f"{axis_label(setting_of(record))}\n{record_caption(record, options)}"
        by_rows(axes, ["Baseline", *names, "Prediction"], record_title(record) * with_title, below)

    return rows_height(len(names) + 2), draw


def interaction_bars(result: Interactions, options: Options, top: int) -> Panel:
    names, sizes, errors = zip(*interaction_lines(result, options, top), strict=True)

    def draw(axes: Any) -> None:
        axes.axvline(0, color=GREY, lw=0.8)
        places = np.arange(len(names))
        _signed_bars(axes, places, np.array(sizes), np.zeros(len(names)), np.array(errors))
        what = f"interaction, in {axis_label(result.setting)}"
        title = row_title(result.row, result.id, result.setting.class_)
        by_rows(axes, list(names), title, f"{what}\n{interactions_caption(result, options)}")

    return rows_height(len(names)), draw


def paired_bars(result: Comparison, models: list[str], options: Options, top: int) -> Panel:
    """Model A's bar above model B's, for each feature."""
    pair = result.pair and list(map(without_unread_values, result.pair))
    lines = replace(result, pair=pair).largest(top)
    names = [
        _named(line.feature, line.value) if result.pair and index < top else line.feature
        for index, line in enumerate(lines)
    ]

    def draw(axes: Any) -> None:
        for side, (colour, hatch) in enumerate(((FIRST, ""), (SECOND, "////"))):
            errors = options.z * np.array([line.errors[side] for line in lines])
            axes.barh(
                np.arange(len(lines)) + 0.38 * side - 0.19,
                [(line.a, line.b)[side] for line in lines],
                0.36,
                color=colour,
                hatch=hatch,
                edgecolor="white",
                linewidth=0,
                xerr=errors if errors.any() else None,
                error_kw=_ERROR_BARS,
                label=label(f"{'AB'[side]}: {models[side]}"),
            )
        axes.axvline(0, color=GREY, lw=0.8)
        axes.use_sticky_edges = False
        if result.pair:
            title, what = record_title(result.pair[0]), "contribution"
        else:
            over = f"Over {rows_title(result.rows, result.rows_in_file)}"
            title, what = titled(over, result.setting.class_), "mean absolute contribution"
        how = file_caption(result, options, any(any(line.errors) for line in lines))
        by_rows(axes, names, title, f"{what} to {axis_label(result.setting)}\n{how}")
        if not axes.figure.legends:
            axes.figure.legend(loc="outside upper right", ncols=2, frameon=False)

    return rows_height(len(lines)) + 0.3, draw
