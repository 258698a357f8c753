"""A table's pairs as a list, a heat map, and one pair up close."""

from typing import Any

import numpy as np

from xplain_cli.core.arrays import FloatArray
from xplain_cli.core.options import Options
from xplain_cli.core.text import count, printable, shorten
from xplain_cli.questions.interactions.pairs import CloseUp, Pairs
from xplain_cli.render.axes import DOWN, UP, Panel, label, set_title
from xplain_cli.render.layout import (
    BARS,
    Block,
    figures,
    framed,
    text,
    words,
)
from xplain_cli.render.ranked import Line, RankedTable, margin_column, size_column
from xplain_cli.render.result import Display
from xplain_cli.render.wording import Digits, axis_label, file_caption, rows_title, titled

_MOST_FEATURES = 12  # in a heat map, so that each cell has room for its figure


def _title(result: Pairs) -> str:
    return titled(
        f"Pairwise interactions over {rows_title(result.rows, result.rows_in_file)}",
        result.setting.class_,
    )


def _caption(result: Pairs, options: Options) -> str:
    has_errors = any(pair.std_error or pair.background_error for pair in result.pairs)
    return file_caption(result, options, has_errors)


def pairs_table(result: Pairs, options: Options, top: int) -> list[Block]:
    """The terminal's answer: the `top` strongest pairs, of those that interact at all."""
    active = [pair for pair in result.pairs if pair.mean_abs_interaction]
    if not active:
        return framed(
            _title(result), [text("No two features interact.")], _caption(result, options)
        )
    lines = [
        Line(
            " × ".join(pair.features),
            pair.mean_abs_interaction,
            [options.z * np.hypot(pair.std_error, pair.background_error)],
            cells=[f"{pair.h_squared:.2f}"],
        )
        for pair in active[:top]
    ]
    strongest = RankedTable(
        [words("Features"), size_column("Strength"), margin_column(), figures("H²"), BARS],
        lines,
        Digits.fitting(line.size for line in lines),
        title=_title(result),
        caption=_caption(result, options),
        is_signed=False,
        bar_width=21,
    )
    notes = [
        "Strength: the mean absolute interaction.",
        "H²: Friedman's statistic, the interaction's share of the variance of the pair's joint "
        "effect.",
        f"Of {count(len(result.pairs), 'pair')}, {len(active):,} have a strength above 0, and the "
        f"strongest {len(lines):,} are shown.",
    ]
    screened_rows = [pair.rows for pair in result.pairs if pair.rows < result.rows]
    if screened_rows:
        notes.append(
            f"{count(len(screened_rows), 'pair')} looked weak early, and got fewer rows (at least "
            f"{min(screened_rows):,})."
        )
    return strongest.as_blocks(notes)


def _draw_heat_map(
    axes: Any, cells: FloatArray, row_names: list[str], column_names: list[str], is_signed: bool
) -> None:
    """Colour (rows, columns) cells by sign and size, and write in their figures. NaN is grey."""
    from matplotlib.colors import LinearSegmentedColormap

    largest = float(np.nan_to_num(np.abs(cells)).max()) or 1.0
    gradient = LinearSegmentedColormap.from_list("", [DOWN, "white", UP])
    colours = gradient.with_extremes(bad="#EEEEEE")
    limit = 1.3 * largest  # No cell gets the darkest colour, so that its figure can be read.
    axes.pcolormesh(cells, cmap=colours, vmin=-limit, vmax=limit, ec="white", lw=1)

    y_labels = [label(name, 24) for name in row_names]
    x_labels = [shorten(printable(name), 24) for name in column_names]
    axes.set_yticks(np.arange(len(y_labels)) + 0.5, y_labels, size=9)
    axes.set_xticks(np.arange(len(x_labels)) + 0.5, x_labels, size=9, rotation=35, ha="right")
    axes.invert_yaxis()
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)

    if len(column_names) > _MOST_FEATURES:
        return
    # Small figures get fewer decimals than in a table, to fit their cells.
    digits = Digits.fitting([10 * largest if largest < 100 else largest])
    for (y, x), size in np.ndenumerate(cells):
        if not np.isnan(size):
            figure = digits.signed(size) if is_signed else digits.plain(size)
            axes.text(x + 0.5, y + 0.5, figure, ha="center", va="center", size=7.5)


def pairs_plot(result: Pairs, options: Options, top: int) -> list[Panel]:
    """A heat map of the pairs' strengths, and then any close-up of one pair."""
    panels = [_overview(result, options, top)]
    if result.close_up:
        panels.append(_close_up(result.close_up, result.setting.class_))
    return panels


def _overview(result: Pairs, options: Options, top: int) -> Panel:
    """A heat map of strengths, among the first features to appear in the strongest pairs."""
    names = list(dict.fromkeys(name for pair in result.pairs for name in pair.features))
    names = names[: max(2, min(top, _MOST_FEATURES))]
    places = {name: place for place, name in enumerate(names)}
    strengths = np.full((len(names), len(names)), np.nan)
    for pair in result.pairs:
        first, second = pair.features
        if first in places and second in places:
            strengths[places[first], places[second]] = pair.mean_abs_interaction
            strengths[places[second], places[first]] = pair.mean_abs_interaction

    def draw(axes: Any) -> None:
        _draw_heat_map(axes, strengths, names, names, is_signed=False)
        set_title(axes, _title(result))
        quantity = f"mean absolute interaction, in {axis_label(result.setting)}"
        axes.set_xlabel(f"{label(quantity, 90)}\n{label(_caption(result, options), 90)}", size=9)

    return 2.4 + 0.3 * len(names), draw


def _close_up(pair: CloseUp, class_: str | None) -> Panel:
    """A heat map of one pair's mean interaction, by the values of its two features."""
    first, second = pair.features
    first_buckets, second_buckets = pair.buckets

    def draw(axes: Any) -> None:
        _draw_heat_map(axes, pair.means, first_buckets, second_buckets, is_signed=True)
        set_title(axes, titled(f"Interaction of {first} and {second}", class_))
        axes.set_ylabel(label(first), size=9)
        axes.set_xlabel(f"{label(second)}\nmean interaction; grey cells have no rows", size=9)

    return 2.2 + 0.3 * len(pair.means), draw


PAIRS = Display(Pairs.to_json, Pairs.to_frame, pairs_table, pairs_plot)
