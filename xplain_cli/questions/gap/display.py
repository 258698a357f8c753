"""A gap as a table and a waterfall."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
from rich.text import Text

from xplain_cli.core.options import Options
from xplain_cli.core.text import count, listing, quote, shorten
from xplain_cli.questions.gap.answer import Gap, Share
from xplain_cli.questions.gap.tables import Change
from xplain_cli.render.axes import Panel, by_rows, rows_height, waterfall_steps
from xplain_cli.render.layout import (
    BARS,
    Block,
    bars,
    bold,
    figures,
    framed,
    margin_cells,
    signed_cell,
    table,
    text,
    words,
)
from xplain_cli.render.result import Display
from xplain_cli.render.wording import Digits, axis_label, cell, titled, weight_words

_CHANCE = "~ marks a share that chance or error could explain"
_NOTABLE_ASSOCIATION = 0.3


def _is_same(change: Change) -> bool:
    return abs(change.a - change.b) <= 1e-12 * abs(change.a)


def _change_words(change: Change, with_name: bool) -> str:
    if change.is_date:
        a, b = (pd.Timestamp(round(mean), unit="s").date() for mean in (change.a, change.b))
        moved = f"mean {a} → {b}"
    elif change.is_mean:
        digits = Digits.fitting([change.a, change.b])
        moved = f"mean {digits.plain(change.a)} → {digits.plain(change.b)}"
    else:
        moved = f"{shorten(cell(change.level), 30)} {change.a:.1%} → {change.b:.1%}"
    if _is_same(change):
        moved = "same mean" if change.is_mean else "same shares"
    return f"{change.column}: {moved}" if with_name else moved


def is_chance(share: Share, options: Options) -> bool:
    return abs(share.contribution) <= share.margin(options.z)


def gap_title(result: Gap) -> str:
    a, b = (shorten(group.name, 40) for group in result.groups)
    start = "From" if result.by is None else f"{shorten(result.by, 40)}: from"
    return titled(f"{start} {a} to {b}", result.class_)


def explained(result: Gap) -> str:
    return result.metric.title if result.metric else f"mean {axis_label(result)}"


def gap_caption(gaps: Sequence[Gap], options: Options) -> str:
    is_sampled = any(share.std_error for gap in gaps for share in gap.shares)
    what = explained(gaps[0]) + weight_words(gaps[0].weighted_by)
    return f"{what} · {'sampled' if is_sampled else 'exact'} · ± at {100 * options.confidence:g}%"


def two_decimals(size: float | None) -> str:
    return "" if size is None else f"{size:.2f}"


def gap_table(result: Gap, options: Options, top: int) -> list[Block]:
    shares = result.lines(top)
    sizes = [share.contribution for share in shares]
    digits = Digits.fitting(sizes)
    cells = (
        [share.feature for share in shares],
        [
            ", ".join(_change_words(each, each.column != s.feature) for each in s.changes[:3])
            for s in shares
        ],
        [signed_cell(digits, size) for size in sizes],
        margin_cells(digits, (options.z * share.std_error for share in shares)),
        margin_cells(digits, (options.z * share.population_error for share in shares)),
        ["~" * is_chance(share, options) for share in shares],
        [two_decimals(share.shift) for share in shares],
        [two_decimals(share.association) for share in shares],
        bars(sizes, 15),
    )
    first, second = (
        bold(f"{side}: {shorten(each.name, 40)}", count(each.rows, "row"), digits.plain(each.level))
        for side, each in zip("AB", result.groups, strict=True)
    )
    rows = [first, *zip(*cells, strict=True), second, bold("Gap", "", digits.signed(result.gap))]
    titles = ("Share", "Error", "Chance", "", "Shift", "Association")
    body: list[Block] = [
        table([words("Feature"), words("A → B"), *map(figures, titles), BARS], rows)
    ]
    if findings := [text(each, "bold") for each in _findings(result, top)]:
        body += [Text(), *findings]
    notes = ["Chance: how far a share would move if both tables were drawn again."]
    notes += [f"{_CHANCE}."] * any(is_chance(s, options) for s in shares)
    if any(
        s.changes and all(map(_is_same, s.changes)) and not is_chance(s, options) for s in shares
    ):
        notes.append("A feature can have a share by its spread, or by what it now occurs with.")
    if result.base_rate in shares:
        notes.append("Base rate: the change in the score of each table's mean prediction.")
    if result.most_shifted.shift is not None:
        notes.append(shift_note([result], options))
    if result.by:
        notes.append(
            f"Association: how much the feature says about {shorten(result.by, 40)}, from 0 to 1."
        )
    return framed(gap_title(result), body, *notes, gap_caption([result], options))


def shift_note(gaps: Sequence[Gap], options: Options) -> str:
    margin = options.z * max(share.shift_error or 0 for gap in gaps for share in gap.shares)
    within = f", to within {margin:.2f}" * (margin >= 0.005)
    return f"Shift: how far contributions moved, in standard deviations of A's predictions{within}."


def _findings(result: Gap, top: int) -> Iterator[str]:
    """The cut-off, and what the table's last line would hide."""
    if result.threshold:
        a, b = (group.share_past for group in result.groups)
        ratio = "" if result.ratio is None else f", a ratio of {result.ratio:.2f}"
        yield f"Predictions {result.threshold}: {a:.1%} of A and {b:.1%} of B{ratio}."
    hidden = result.shares[top:]
    if (moved := result.most_shifted) in hidden and (moved.shift or 0) >= 0.005:
        yield f"The largest shift is that of {quote(moved.feature)}: {moved.shift:.2f}."
    if proxies := [each for each in hidden if (each.association or 0) >= _NOTABLE_ASSOCIATION]:
        listed = listing([f"{quote(each.feature)} {each.association:.2f}" for each in proxies], 5)
        yield f"Among the other features, these have a high association: {listed}."


def gap_waterfall(result: Gap, options: Options, top: int) -> list[Panel]:
    """From A's mean prediction to B's."""
    shares, (a, b) = result.lines(top), result.groups
    names = [shorten(share.feature, 60) + " ~" * is_chance(share, options) for share in shares]

    def draw(axes: Any) -> None:
        sizes, errors = np.array([(s.contribution, s.margin(options.z)) for s in shares]).T
        waterfall_steps(axes, a.level, sizes, errors)
        below = gap_caption([result], options)
        if any(is_chance(share, options) for share in shares):
            below += f"\n{_CHANCE}"
        by_rows(axes, [f"A: {a.name}", *names, f"B: {b.name}"], gap_title(result), below)

    return [(rows_height(len(names) + 2), draw)]


GAP = Display(Gap.to_json, Gap.to_frame, gap_table, gap_waterfall)
