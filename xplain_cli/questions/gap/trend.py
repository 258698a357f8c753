"""The gaps from a column's first level to each later one, as one table and one plot."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from rich.text import Text

from xplain_cli.core.options import Options
from xplain_cli.core.text import shorten
from xplain_cli.questions.gap.answer import Gap, Group, Share
from xplain_cli.questions.gap.display import (
    NOT_SIGNIFICANT,
    explained,
    gap_caption,
    gap_margin,
    is_chance,
    level_words,
    ratio_words,
    shift_note,
    two_decimals,
)
from xplain_cli.questions.gap.rates import Ratio
from xplain_cli.render.axes import GREY, Panel, label, plain_ticks, set_title
from xplain_cli.render.layout import Block, Cell, figures, framed, signed_cell, table, text, words
from xplain_cli.render.result import Overview
from xplain_cli.render.wording import LEVEL_COLOURS, Digits, capitalised, titled

_MOST_LINES = 5
_MARKERS = "osD^v"


def _title(gaps: list[Gap]) -> str:
    first = gaps[0]
    title = f"{shorten(str(first.by), 40)}: against {shorten(first.groups[0].name, 40)}"
    return titled(title, first.class_)


def _largest_contribution(gap: Gap) -> Share:
    return max(gap.lines(None), key=lambda share: abs(share.contribution))


def _level_cells(group: Group, digits: Digits) -> list[Cell]:
    return [shorten(group.name, 40), f"{group.rows:,}", level_words(group, digits)]


def _gap_cells(gap: Gap, digits: Digits, options: Options) -> list[Cell]:
    """The gap with its ±, and the feature that contributes most to it."""
    if gap.lacks_outcomes:
        return ["", "", "", "", ""]
    share = _largest_contribution(gap)
    return [
        signed_cell(digits, gap.gap),
        text(gap_margin(gap, digits, options), "dim"),
        share.feature,
        signed_cell(digits, share.contribution),
        "~" if is_chance(share, options) else "",
    ]


def _shift_cells(gap: Gap) -> list[Cell]:
    """The most shifted feature, and its shift."""
    share = gap.most_shifted
    return [share.feature if share.shift else "", two_decimals(share.shift)]


def _rates_table(gaps: list[Gap]) -> Block:
    """Each level's share of predictions past the threshold, and its ratio to the first level's."""

    def row(group: Group, ratio: Ratio | None) -> list[Cell]:
        ratio_cell = "" if ratio is None else ratio_words(ratio)
        return [shorten(group.name, 40), f"{group.share_past:.1%}", ratio_cell]

    first = gaps[0]
    rows = [row(first.groups[0], None)]
    rows += [row(gap.groups[1], gap.ratio) for gap in gaps]
    columns = [words("Level"), figures(capitalised(str(first.threshold))), figures("Ratio")]
    return table(columns, rows)


def trend_table(gaps: list[Gap], options: Options) -> list[Block]:
    """One class's table, with a line for the first level and then one for each gap from it."""
    first = gaps[0]
    measured = [gap for gap in gaps if not gap.lacks_outcomes]
    leading = [_largest_contribution(gap) for gap in measured]
    sizes = [gap.gap for gap in measured] + [share.contribution for share in leading]
    digits = Digits.fitting(sizes)

    rows = [_level_cells(first.groups[0], digits)]
    for gap in gaps:
        level_cells = _level_cells(gap.groups[1], digits)
        rows.append([*level_cells, *_gap_cells(gap, digits, options), *_shift_cells(gap)])
    level_title = capitalised(first.metric.title) if first.metric else "Mean"
    columns = [words("Level"), figures("Rows"), figures(level_title), figures("Gap"), figures()]
    columns += [words("Mainly from"), figures(), figures(), words("Largest shift"), figures()]
    body: list[Block] = [table(columns, rows)]
    if first.threshold:  # In one table with the gaps, the rates would not fit 80 columns.
        body += [Text(), _rates_table(gaps)]

    notes = []
    if measured:
        notes.append("Mainly from: the feature that contributes most to the gap, and how much.")
    if any(gap.ratio for gap in gaps):
        notes.append(
            f"Ratio: the level's share of predictions {first.threshold}, divided by that of "
            f"{shorten(first.groups[0].name, 40)}, with its confidence interval."
        )
    if any(is_chance(share, options) for share in leading):
        notes.append(f"{NOT_SIGNIFICANT}.")
    notes += [shift_note(gaps, options, "the first level"), gap_caption(gaps, options)]
    return framed(_title(gaps), body, *notes)


def trend_lines(gaps: list[Gap], options: Options, top: int) -> list[Panel]:
    """The level, the leading features' shares of the gap, and the largest shifts."""
    groups = [gaps[0].groups[0], *(gap.groups[1] for gap in gaps)]

    def lay_out(axes: Any, title: str) -> None:
        places = np.arange(0, len(groups), -(-len(groups) // 25))
        names = [shorten(label(groups[each].name, 99), 24) for each in places]
        slanted = {"rotation": 40, "ha": "right"} if sum(map(len, names)) > 50 else {}
        axes.set_xticks(places, names, size=8, **slanted)
        axes.set_xlim(-0.2, len(groups) - 0.8)  # The panels line up, also where one lacks a level.
        axes.grid(axis="y")
        plain_ticks(axes.yaxis)
        set_title(axes, title)

    def levels(axes: Any) -> None:
        axes.plot([group.level for group in groups], "o-", color="black", markersize=4)
        axes.set_ylabel(label(explained(gaps[0]), 24), size=9)
        lay_out(axes, _title(gaps))

    def figures_of(field: str) -> pd.DataFrame:
        lines = [{each.feature: getattr(each, field) for each in gap.lines(None)} for gap in gaps]
        return pd.DataFrame(lines, dtype=float).dropna(axis=1, how="all")

    # Both panels have the same features, so that a colour means one thing.
    sizes = pd.concat([figures_of(each).abs().max() for each in ("contribution", "shift")], axis=1)
    shown = (sizes / sizes.max()).max(axis=1).fillna(0).nlargest(min(top, _MOST_LINES)).index

    def by_feature(field: str, title: str, below: str = "") -> Callable[[Any], None]:
        found = figures_of(field).reindex(columns=shown)

        def draw(axes: Any) -> None:
            styles = zip(shown, LEVEL_COLOURS, _MARKERS, strict=False)
            drawn = [
                axes.plot([0, *found[n]], color=c, marker=m, markersize=4)[0] for n, c, m in styles
            ]
            axes.axhline(0, color=GREY, lw=0.8)
            if field == "shift" and gaps[0].limit is not None:
                axes.axhline(gaps[0].limit, color=GREY, ls="--", lw=1)
            place = {"loc": "center left", "bbox_to_anchor": (1, 0.5), "frameon": False}
            axes.legend(drawn, [label(name, 22) for name in shown], fontsize=9, **place)
            axes.set_xlabel(label(below, 90), size=9)
            lay_out(axes, title)

        return draw

    shifts = by_feature("shift", "Largest shifts", gap_caption(gaps, options))
    return [
        (2.4, levels),
        (2.8, by_feature("contribution", "Largest contributions to the gap")),
        (2.8, shifts),
    ]


def as_trend(gaps: list[Gap], options: Options) -> Overview:
    """A table and a plot for each class."""
    parts = [[g for g in gaps if g.class_ == c] for c in dict.fromkeys(g.class_ for g in gaps)]
    return Overview(
        [trend_table(part, options) for part in parts],
        lambda top: [panel for part in parts for panel in trend_lines(part, options, top)],
    )
