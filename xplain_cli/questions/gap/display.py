"""A gap as a table and a waterfall."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
from rich.text import Text

from xplain_cli.core.options import Options
from xplain_cli.core.text import count, listing, quote, shorten
from xplain_cli.questions.gap.answer import Gap, Group, Share
from xplain_cli.questions.gap.checks import drift_checks
from xplain_cli.questions.gap.rates import Ratio
from xplain_cli.questions.gap.tables import Change
from xplain_cli.render.axes import GREY, Panel, by_rows, rows_height, waterfall_steps
from xplain_cli.render.layout import (
    BARS,
    Block,
    Cell,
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
from xplain_cli.render.wording import Digits, axis_label, capitalised, cell, titled, weight_words

_CHANCE = "~ marks a share that chance or error could explain"
NOTABLE_ASSOCIATION = 0.3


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
    is_sampled = any(share.std_error > 0 for gap in gaps for share in gap.shares)
    what = explained(gaps[0]) + weight_words(gaps[0].weighted_by)
    return f"{what} · {'sampled' if is_sampled else 'exact'} · ± at {100 * options.confidence:g}%"


def two_decimals(size: float | None) -> str:
    return "" if size is None else f"{size:.2f}"


def level_words(group: Group, digits: Digits) -> str:
    """A group's mean prediction or score."""
    return "no score" if math.isnan(group.level) else digits.plain(group.level)


def gap_margin(result: Gap, digits: Digits, options: Options) -> str:
    """The ± of the whole gap, or nothing if that is not known."""
    if math.isnan(result.gap_error):
        return ""
    return f"±{digits.plain(options.z * result.gap_error)}"


def _names_in_sentence(result: Gap) -> list[str]:
    """The groups' names, shortened only if they can then still be told apart."""
    short = [shorten(group.name, 40) for group in result.groups]
    return short if short[0] != short[1] else [group.name for group in result.groups]


def gap_sentence(result: Gap, digits: Digits, options: Options) -> str:
    """The whole gap, with the names of its groups and its confidence interval."""
    name_a, name_b = _names_in_sentence(result)
    sentence = f"The gap from {name_a} to {name_b} is {digits.signed(result.gap)}"
    if math.isnan(result.gap_error):
        return f"{sentence}. One row is too few for a confidence interval."
    margin = options.z * result.gap_error
    low = digits.signed(result.gap - margin)
    high = digits.signed(result.gap + margin)
    return f"{sentence} ({_interval_name(options)} {low} to {high})."


def _interval_name(options: Options) -> str:
    return f"{100 * options.confidence:g}% confidence interval"


def ratio_words(ratio: Ratio, interval_name: str = "") -> str:
    """A ratio with its interval in brackets. Small ratios keep two significant digits."""
    value, low, high = (f"{n:.2g}" if 0 < n < 0.1 else f"{n:,.2f}" for n in ratio)
    interval = f"{interval_name} {low} to {high}".lstrip()
    return f"{value} ({interval})"


def _rate_sentences(result: Gap, options: Options) -> Iterator[str]:
    """Each group's share of predictions past the threshold, and the ratio of those shares."""
    a, b = result.groups
    name_a, name_b = _names_in_sentence(result)
    yield (
        f"Predictions {result.threshold}: "
        f"{a.share_past:.1%} for {name_a} and {b.share_past:.1%} for {name_b}."
    )
    interval = _interval_name(options)
    if result.ratio:
        yield f"Ratio of {name_b} to {name_a}: {ratio_words(result.ratio, interval)}."
    if result.inverse_ratio:
        yield f"Ratio of {name_a} to {name_b}: {ratio_words(result.inverse_ratio, interval)}."


def _feature_cells(share: Share) -> list[Cell]:
    """The feature's name, and how its values differ between the groups."""
    changes = [_change_words(change, change.column != share.feature) for change in share.changes]
    return [share.feature, ", ".join(changes[:3])]


def _shifts_table(result: Gap, options: Options, top: int) -> list[Block]:
    """What can be said of two groups of which one has no score."""
    digits = Digits.fitting(group.level for group in result.groups if not math.isnan(group.level))
    first, last = _group_rows(result, digits)
    rows = [
        [*_feature_cells(share), "", two_decimals(share.shift), two_decimals(share.association)]
        for share in result.lines(top)
    ]
    titles = (capitalised(explained(result)), "Shift", "Association")
    columns = [words("Feature"), words("A → B"), *map(figures, titles)]
    body: list[Block] = [table(columns, [first, *rows, last])]
    if findings := [text(sentence, "bold") for sentence in _findings(result, options, top)]:
        body += [Text(), *findings]
    return framed(gap_title(result), body, *_column_notes(result, options))


def _group_rows(result: Gap, digits: Digits) -> list[list[Cell]]:
    return [
        bold(
            f"{letter}: {shorten(group.name, 40)}",
            count(group.rows, "row"),
            level_words(group, digits),
        )
        for letter, group in zip("AB", result.groups, strict=True)
    ]


def gap_table(result: Gap, options: Options, top: int) -> list[Block]:
    if result.lacks_outcomes:
        return _shifts_table(result, options, top)
    shares = result.lines(top)
    sizes = [share.contribution for share in shares]
    digits = Digits.fitting(sizes)
    cells = (
        *zip(*map(_feature_cells, shares), strict=True),
        [signed_cell(digits, size) for size in sizes],
        margin_cells(digits, (options.z * share.std_error for share in shares)),
        margin_cells(digits, (options.z * share.population_error for share in shares)),
        ["~" * is_chance(share, options) for share in shares],
        [two_decimals(share.shift) for share in shares],
        [two_decimals(share.association) for share in shares],
        bars(sizes, 15),
    )
    first, second = _group_rows(result, digits)
    total = bold("Gap", "", digits.signed(result.gap), "", gap_margin(result, digits, options))
    rows = [first, *zip(*cells, strict=True), second, total]
    titles = ("Share", "Error", "Chance", "", "Shift", "Association")
    body: list[Block] = [
        table([words("Feature"), words("A → B"), *map(figures, titles), BARS], rows)
    ]
    findings = [gap_sentence(result, digits, options), *_findings(result, options, top)]
    body += [Text(), *(text(sentence, "bold") for sentence in findings)]
    notes = ["Chance: how far a share would move if both tables were drawn again."]
    notes += [f"{_CHANCE}."] * any(is_chance(s, options) for s in shares)
    if any(
        s.changes and all(map(_is_same, s.changes)) and not is_chance(s, options) for s in shares
    ):
        notes.append("A feature can have a share by its spread, or by what it now occurs with.")
    if result.base_rate in shares:
        notes.append("Base rate: the change in the score of each table's mean prediction.")
    notes += _column_notes(result, options)
    return framed(gap_title(result), body, *notes, gap_caption([result], options))


def _column_notes(result: Gap, options: Options) -> list[str]:
    """What the columns of shifts and associations mean, if the table has them."""
    notes = []
    if result.most_shifted.shift is not None:
        notes.append(shift_note([result], options))
    if result.by:
        notes.append(
            f"Association: how much the feature says about {shorten(result.by, 40)}, from 0 to 1."
        )
    return notes


def shift_note(gaps: Sequence[Gap], options: Options) -> str:
    margin = options.z * max(share.shift_error or 0 for gap in gaps for share in gap.shares)
    within = f", to within {margin:.2f}" * (margin >= 0.005)
    return f"Shift: how far contributions moved, in standard deviations of A's predictions{within}."


def _findings(result: Gap, options: Options, top: int) -> Iterator[str]:
    """The cut-off, and what the table's last line would hide."""
    if result.threshold:
        yield from _rate_sentences(result, options)
    hidden = result.shares[top:]
    if (moved := result.most_shifted) in hidden and (moved.shift or 0) >= 0.005:
        yield f"The largest shift is that of {quote(moved.feature)}: {moved.shift:.2f}."
    if proxies := [each for each in hidden if (each.association or 0) >= NOTABLE_ASSOCIATION]:
        listed = listing([f"{quote(each.feature)} {each.association:.2f}" for each in proxies], 5)
        yield f"Among the other features, these have a high association: {listed}."


def _shift_bars(result: Gap, top: int) -> Panel:
    """The picture for two groups of which one has no score."""
    shares = result.lines(top)

    def draw(axes: Any) -> None:
        axes.barh(range(len(shares)), [share.shift for share in shares], color=GREY)
        axes.axvline(result.limit, color="black", ls="--", lw=1)
        names = [shorten(share.feature, 60) for share in shares]
        below = "shift, with its limit dashed · too few outcomes for a gap in the score"
        by_rows(axes, names, gap_title(result), below)

    return rows_height(len(shares)), draw


def gap_waterfall(result: Gap, options: Options, top: int) -> list[Panel]:
    """From A's mean prediction to B's."""
    if result.lacks_outcomes:
        return [_shift_bars(result, top)]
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


GAP = Display(Gap.to_json, Gap.to_frame, gap_table, gap_waterfall, drift_checks)
