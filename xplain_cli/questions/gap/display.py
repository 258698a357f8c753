"""A gap as a table and a waterfall."""

from typing import Any

import numpy as np
import pandas as pd
from rich.text import Text

from xplain_cli.core.options import Options
from xplain_cli.core.text import count, shorten
from xplain_cli.questions.gap.answer import Gap, Share
from xplain_cli.questions.gap.tables import Shift
from xplain_cli.render.axes import Panel, by_rows, rows_height, waterfall_steps
from xplain_cli.render.layout import BARS, Block, Cell, bars, figures, table, text, toned, words
from xplain_cli.render.result import Display
from xplain_cli.render.wording import Digits, axis_label, cell, titled


def _is_same(shift: Shift) -> bool:
    return abs(shift.a - shift.b) <= 1e-12 * abs(shift.a)


def _shift_words(shift: Shift, with_name: bool) -> str:
    if shift.is_date:
        a, b = (pd.Timestamp(round(mean), unit="s").date() for mean in (shift.a, shift.b))
        moved = f"mean {a} → {b}"
    elif shift.is_mean:
        digits = Digits.fitting([shift.a, shift.b])
        moved = f"mean {digits.plain(shift.a)} → {digits.plain(shift.b)}"
    else:
        moved = f"{shorten(cell(shift.level), 30)} {shift.a:.1%} → {shift.b:.1%}"
    if _is_same(shift):
        moved = "same mean" if shift.is_mean else "same shares"
    return f"{shift.column}: {moved}" if with_name else moved


def is_chance(share: Share, options: Options) -> bool:
    return abs(share.contribution) <= share.margin(options.z)


def gap_title(result: Gap) -> str:
    a, b = (shorten(group.name, 40) for group in result.groups)
    start = "From" if result.by is None else f"{shorten(result.by, 40)}: from"
    return titled(f"{start} {a} to {b}", result.class_)


def gap_caption(result: Gap, options: Options) -> str:
    method = "sampled" if any(share.std_error for share in result.shares) else "exact"
    return f"mean {axis_label(result)} · {method} · ± at {100 * options.confidence:g}%"


def gap_table(result: Gap, options: Options, top: int) -> list[Block]:
    shares = result.largest(top)
    sizes = [share.contribution for share in shares]
    digits = Digits.fitting(sizes)
    computing = digits.margins(options.z * share.std_error for share in shares)
    chance = digits.margins(options.z * share.population_error for share in shares)
    rows: list[list[Cell]] = [
        [
            share.feature,
            ", ".join(
                _shift_words(each, each.column != share.feature) for each in share.shifts[:3]
            ),
            toned(digits.signed(sizes[index]), sizes[index]),
            text(computing[index], "dim"),
            text(chance[index], "dim"),
            "~" * is_chance(share, options),
            bar,
        ]
        for index, (share, bar) in enumerate(zip(shares, bars(sizes, 15), strict=True))
    ]
    a, b = (
        (f"{side}: {shorten(name, 40)}", count(size, "row"), digits.plain(mean))
        for side, (name, size, mean) in zip("AB", result.groups, strict=True)
    )
    first, *last = (
        [text(each, "bold") for each in line]
        for line in (a, b, ("Gap", "", digits.signed(result.gap)))
    )
    columns = [
        words("Feature"),
        words("A → B"),
        *map(figures, ("Share", "Error", "Chance", "")),
        BARS,
    ]
    notes = ["Chance: how far a share would move if both tables were drawn again."]
    notes += ["~ marks a share that chance or error could explain."] * any(
        is_chance(s, options) for s in shares
    )
    if any(s.shifts and all(map(_is_same, s.shifts)) and not is_chance(s, options) for s in shares):
        notes.append("A feature can have a share by its spread, or by what it now occurs with.")
    footers = (text(each, "dim") for each in (*notes, gap_caption(result, options)))
    body = table(columns, [first, *rows, *last])
    return [text(gap_title(result), "bold"), Text(), body, Text(), *footers]


def gap_waterfall(result: Gap, options: Options, top: int) -> list[Panel]:
    """From A's mean prediction to B's."""
    shares, (a, b) = result.largest(top), result.groups
    names = [shorten(share.feature, 60) + " ~" * is_chance(share, options) for share in shares]

    def draw(axes: Any) -> None:
        sizes, errors = np.array([(s.contribution, s.margin(options.z)) for s in shares]).T
        waterfall_steps(axes, a.mean_prediction, sizes, errors)
        below = gap_caption(result, options)
        if any(is_chance(share, options) for share in shares):
            below += "\n~ marks a share that chance or error could explain"
        by_rows(axes, [f"A: {a.name}", *names, f"B: {b.name}"], gap_title(result), below)

    return [(rows_height(len(names) + 2), draw)]


GAP = Display(Gap.to_json, Gap.to_frame, gap_table, gap_waterfall)
