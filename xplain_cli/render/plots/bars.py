"""The waterfall, and the bar charts for interactions and comparisons."""

from typing import Any

import numpy as np

from xplain_cli.analysis.compare import Comparison
from xplain_cli.analysis.interactions import Interactions
from xplain_cli.arrays import Array
from xplain_cli.explanation import Explanation, rank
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
    caption,
    cell,
    method_words,
    row_title,
    rows_title,
    setting_of,
)
from xplain_cli.text import shorten

_ERROR_BARS = {"ecolor": "black", "elinewidth": 1, "capsize": 2}


def _named(feature: str, value: Any) -> str:
    return f"{shorten(feature, 44)} = {shorten(cell(value), 26)}"


def _write_at(axes: Any, words: str, x: float, y: float, **style: Any) -> None:
    axes.annotate(words, (x, y), (6, 0), textcoords="offset points", va="center", size=9, **style)


def _signed_bars(axes: Any, places: Array, sizes: Array, starts: Array, errors: Array) -> None:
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


def waterfall(record: Explanation, options: Options, top: int, title: str = "") -> Panel:
    ranking = rank(record, top)
    sizes, baseline, prediction = ranking.contribution[0], record.baseline[0], record.prediction[0]
    pairs = enumerate(zip(ranking.feature[0], ranking.value[0], strict=True))
    names = [_named(*pair) if index < top else pair[0] for index, pair in pairs]
    setting = setting_of(record)

    def draw(axes: Any) -> None:
        levels = baseline + np.append(0, np.cumsum(sizes))
        places, digits = np.arange(1, len(levels)), Digits.fitting(sizes)
        axes.vlines(
            levels, np.append(0, places), np.append(places, len(levels)), GREY, lw=0.7, zorder=0.9
        )
        for level, place in ((baseline, 0), (prediction, len(levels))):
            axes.plot(level, place, "D", color="black", markersize=5)
            _write_at(axes, digits.plain(level), level, place, weight="bold")
        _signed_bars(axes, places, sizes, levels[:-1], options.z * ranking.std_error[0])
        how = caption(setting, method_words(record.method[0], options.confidence))
        heading = title or row_title(record.row[0], record.id[0])
        by_rows(axes, ["Baseline", *names, "Prediction"], heading, f"{axis_label(setting)}\n{how}")

    return rows_height(len(names) + 2), draw


def interaction_bars(result: Interactions, top: int) -> Panel:
    lines = [(" × ".join(features), size) for features, size, _ in result.largest(top)]
    lines.append((f"(sets of more than {result.order})", result.remainder))

    def draw(axes: Any) -> None:
        sizes, zeros = np.array([size for _, size in lines]), np.zeros(len(lines))
        axes.axvline(0, color=GREY, lw=0.8)
        _signed_bars(axes, np.arange(len(lines)), sizes, zeros, zeros)
        below = f"interaction, in {axis_label(result.setting)}\n{caption(result.setting, 'exact')}"
        by_rows(axes, [name for name, _ in lines], row_title(result.row, result.id), below)

    return rows_height(len(lines)), draw


def paired_bars(result: Comparison, models: list[str], options: Options, top: int) -> Panel:
    lines = result.largest(top)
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
                xerr=errors if result.pair and errors.any() else None,
                error_kw=_ERROR_BARS,
                label=label(f"{'AB'[side]}: {models[side]}"),
            )
        axes.axvline(0, color=GREY, lw=0.8)
        axes.use_sticky_edges = False
        title, what = (
            f"Over {rows_title(result.rows, result.rows_in_file)}",
            "mean absolute contribution",
        )
        if result.pair:
            title, what = row_title(result.pair[0].row[0], result.pair[0].id[0]), "contribution"
        by_rows(
            axes, names, title, f"{what} to {axis_label(result.setting)}\n{caption(result.setting)}"
        )
        if not axes.figure.legends:
            axes.figure.legend(loc="outside upper right", ncols=2, frameon=False)

    return rows_height(len(lines)) + 0.3, draw
