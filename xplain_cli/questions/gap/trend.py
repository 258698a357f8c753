"""The gaps from a column's first level to each later one, as one table and one plot."""

import math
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
    is_within_error,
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

_MARKERS = "osD^v"  # matplotlib's codes, so that the lines differ without colour too
_MOST_LINES = len(_MARKERS)
_MOST_TICKS = 25  # With more levels, only some are named under the axis.
_MOST_UPRIGHT_CHARACTERS = 50  # If the levels' names are longer than this in all, they are slanted.


def _title(gaps: list[Gap]) -> str:
    first = gaps[0]
    title = f"{shorten(str(first.by), 40)}: against {shorten(first.groups[0].name, 40)}"
    return titled(title, first.class_)


def _largest_contribution(gap: Gap) -> Share:
    """The share of the gap that is largest in size: a feature's, or the base rate's."""
    return max(gap.lines(None), key=lambda share: abs(share.contribution))


def _level_cells(group: Group, digits: Digits) -> list[Cell]:
    return [shorten(group.name, 40), f"{group.rows:,}", level_words(group, digits)]


def _gap_cells(gap: Gap, digits: Digits, options: Options) -> list[Cell]:
    """The cells for the gap, its ±, and the feature or base rate that contributes most to it."""
    if gap.lacks_outcomes:
        return ["", "", "", "", ""]
    share = _largest_contribution(gap)
    return [
        signed_cell(digits, gap.gap),
        text(gap_margin(gap, digits, options), "dim"),
        share.feature,
        signed_cell(digits, share.contribution),
        "~" if is_within_error(share, options) else "",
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
        notes.append("Mainly from: what contributes most to the gap, and how much.")
    if any(gap.ratio for gap in gaps):
        notes.append(
            f"Ratio: the level's share of predictions {first.threshold}, divided by that of "
            f"{shorten(first.groups[0].name, 40)}, with its confidence interval."
        )
    if any(is_within_error(share, options) for share in leading):
        notes.append(f"{NOT_SIGNIFICANT}.")
    notes += [shift_note(gaps, options, "the first level"), gap_caption(gaps, options)]
    return framed(_title(gaps), body, *notes)


def trend_lines(gaps: list[Gap], options: Options, top: int) -> list[Panel]:
    """Three line charts over the levels: the mean or score, the contributions and the shifts."""
    groups = [gaps[0].groups[0], *(gap.groups[1] for gap in gaps)]
    contributions = _by_feature(gaps, "contribution")
    shifts = _by_feature(gaps, "shift")
    # Both panels have the same features, so that a colour means one thing.
    features = _leading_features(contributions, shifts, min(top, _MOST_LINES))

    def draw_levels(axes: Any) -> None:
        axes.plot([group.level for group in groups], "o-", color="black", markersize=4)
        axes.set_ylabel(label(explained(gaps[0]), 24), size=9)
        _lay_out(axes, groups, _title(gaps))

    def draw_contributions(axes: Any) -> None:
        _draw_features(axes, contributions.reindex(columns=features))
        _lay_out(axes, groups, "Largest contributions to the gap")

    def draw_shifts(axes: Any) -> None:
        _draw_features(axes, shifts.reindex(columns=features), limit=gaps[0].limit)
        axes.set_xlabel(label(gap_caption(gaps, options), 90), size=9)
        _lay_out(axes, groups, "Largest shifts")

    return [(2.4, draw_levels), (2.8, draw_contributions), (2.8, draw_shifts)]


def _by_feature(gaps: list[Gap], field: str) -> pd.DataFrame:
    """Tabulate a field of `Share`: a row for each gap, and a column for each share that has it.

    The shares are the features', and any base rate's.
    """
    rows = [{share.feature: getattr(share, field) for share in gap.lines(None)} for gap in gaps]
    return pd.DataFrame(rows, dtype=float).dropna(axis=1, how="all")


def _leading_features(contributions: pd.DataFrame, shifts: pd.DataFrame, count: int) -> pd.Index:
    """The features that come nearest to the largest contribution, or to the largest shift."""
    peaks = pd.concat([contributions.abs().max(), shifts.abs().max()], axis=1)
    relative_peaks = (peaks / peaks.max()).max(axis=1).fillna(0)
    return relative_peaks.nlargest(count).index


def _draw_features(axes: Any, by_feature: pd.DataFrame, limit: float | None = None) -> None:
    """Draw a line for each column, from 0 at the first level, and a dashed line at any limit."""
    lines = []
    for feature, colour, marker in zip(by_feature.columns, LEVEL_COLOURS, _MARKERS, strict=False):
        lines += axes.plot([0, *by_feature[feature]], color=colour, marker=marker, markersize=4)
    axes.axhline(0, color=GREY, lw=0.8)
    if limit is not None:
        axes.axhline(limit, color=GREY, ls="--", lw=1)
    names = [label(feature, 22) for feature in by_feature.columns]
    axes.legend(lines, names, fontsize=9, loc="center left", bbox_to_anchor=(1, 0.5), frameon=False)


def _lay_out(axes: Any, groups: list[Group], title: str) -> None:
    """Name the levels along the x axis, and add the grid and the title."""
    places = np.arange(0, len(groups), math.ceil(len(groups) / _MOST_TICKS))
    names = [shorten(label(groups[place].name, 99), 24) for place in places]
    is_crowded = sum(map(len, names)) > _MOST_UPRIGHT_CHARACTERS
    slant = {"rotation": 40, "ha": "right"} if is_crowded else {}
    axes.set_xticks(places, names, size=8, **slant)
    axes.set_xlim(-0.2, len(groups) - 0.8)  # The panels line up, also where one lacks a level.
    axes.grid(axis="y")
    plain_ticks(axes.yaxis)
    set_title(axes, title)


def as_trend(gaps: list[Gap], options: Options) -> Overview:
    """A table and a plot for each class, to be shown in place of the separate gaps."""
    by_class: dict[str | None, list[Gap]] = {}
    for gap in gaps:
        by_class.setdefault(gap.class_, []).append(gap)
    trends = list(by_class.values())

    def panels(top: int) -> list[Panel]:
        return [panel for trend in trends for panel in trend_lines(trend, options, top)]

    return Overview([trend_table(trend, options) for trend in trends], panels)
