"""A table's pairs as a list, a heat map, and one pair up close."""

from typing import Any

import numpy as np

from xplain_cli.core.arrays import Array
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

_MOST_FEATURES = 12


def _title(result: Pairs) -> str:
    return titled(
        f"Pairwise interactions over {rows_title(result.rows, result.rows_in_file)}",
        result.setting.class_,
    )


def _caption(result: Pairs, options: Options) -> str:
    return file_caption(
        result, options, any(e.std_error or e.background_error for e in result.pairs)
    )


def pairs_table(result: Pairs, options: Options, top: int) -> list[Block]:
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
        f"Of {count(len(result.pairs), 'pair')}, {len(active):,} interact and {len(lines):,} are "
        "shown.",
    ]
    screened = [pair.rows for pair in result.pairs if pair.rows < result.rows]
    if screened:
        notes.append(
            f"{count(len(screened), 'pair')} looked weak early, and got fewer rows (at least "
            f"{min(screened):,})."
        )
    return strongest.as_blocks(notes)


def _heat_map(axes: Any, cells: Array, down: list[str], across: list[str], signed: bool) -> None:
    from matplotlib.colors import LinearSegmentedColormap

    largest = float(np.nan_to_num(np.abs(cells)).max()) or 1.0
    colours = LinearSegmentedColormap.from_list("", [DOWN, "white", UP]).with_extremes(
        bad="#EEEEEE"
    )
    axes.pcolormesh(cells, cmap=colours, vmin=-1.3 * largest, vmax=1.3 * largest, ec="white", lw=1)
    axes.set_yticks(np.arange(len(down)) + 0.5, [label(each, 24) for each in down], size=9)
    names = [shorten(printable(each), 24) for each in across]
    axes.set_xticks(np.arange(len(across)) + 0.5, names, size=9, rotation=35, ha="right")
    axes.invert_yaxis()
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)
    digits = Digits.fitting([10 * largest if largest < 100 else largest])
    for (y, x), size in np.ndenumerate(cells) if len(across) <= _MOST_FEATURES else ():
        if size == size:
            figure = digits.signed(size) if signed else digits.plain(size)
            axes.text(x + 0.5, y + 0.5, figure, ha="center", va="center", size=7.5)


def pairs_plot(result: Pairs, options: Options, top: int) -> list[Panel]:
    names = list(dict.fromkeys(name for each in result.pairs for name in each.features))
    places = {name: n for n, name in enumerate(names[: max(2, min(top, _MOST_FEATURES))])}
    cells = np.full((len(places), len(places)), np.nan)
    for each in result.pairs:
        if set(each.features) <= places.keys():
            one, two = (places[name] for name in each.features)
            cells[one, two] = cells[two, one] = each.mean_abs_interaction

    def overview(axes: Any) -> None:
        _heat_map(axes, cells, list(places), list(places), False)
        set_title(axes, _title(result))
        below = f"mean absolute interaction, in {axis_label(result.setting)}"
        axes.set_xlabel(f"{label(below, 90)}\n{label(_caption(result, options), 90)}", size=9)

    def close_up(pair: CloseUp) -> Panel:
        def draw(axes: Any) -> None:
            _heat_map(axes, pair.means, *pair.buckets, True)
            set_title(
                axes,
                titled("Interaction of {} and {}".format(*pair.features), result.setting.class_),
            )
            axes.set_ylabel(label(pair.features[0]), size=9)
            axes.set_xlabel(
                f"{label(pair.features[1])}\nmean interaction; grey cells have no rows", size=9
            )

        return 2.2 + 0.3 * len(pair.means), draw

    return [(2.4 + 0.3 * len(places), overview), *map(close_up, filter(None, [result.close_up]))]


PAIRS = Display(Pairs.to_json, Pairs.to_frame, pairs_table, pairs_plot)
