"""A gap as a table and a waterfall."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import pandas as pd
from rich.text import Text

from xplain_cli.core.options import Options
from xplain_cli.core.text import count, listing, quote, shorten
from xplain_cli.questions.gap.answer import Gap, Group, Share
from xplain_cli.questions.gap.checks import drift_checks
from xplain_cli.questions.gap.rates import Ratio
from xplain_cli.questions.gap.tables import ColumnChange
from xplain_cli.questions.margin_columns import margin_columns, margin_notes
from xplain_cli.render.axes import GREY, Panel, by_rows, rows_height
from xplain_cli.render.layout import (
    BARS,
    Block,
    Cell,
    bold,
    figures,
    framed,
    table,
    text,
    words,
)
from xplain_cli.render.ranked import MARKS, Line, RankedTable, Total, size_column
from xplain_cli.render.result import Display
from xplain_cli.render.wording import Digits, axis_label, capitalised, cell, titled, weight_words

NOT_SIGNIFICANT = "~ marks a contribution that is not significantly different from 0"
NOTABLE_ASSOCIATION = 0.3  # From here up, a feature is named as a possible proxy.
_LEAST_SHOWN = 0.005  # A smaller shift would read as 0.00.
_MOST_CHANGES = 3  # in the cell of a feature that is a group of columns


def _is_same(change: ColumnChange) -> bool:
    return abs(change.a - change.b) <= 1e-12 * abs(change.a)


def _change_words(change: ColumnChange, with_name: bool) -> str:
    """A change in words, such as "mean 2.1 → 2.4" or "male 55.4% → 69.5%"."""
    if change.is_date:
        a, b = (pd.Timestamp(round(mean), unit="s").date() for mean in (change.a, change.b))
        moved = f"mean {a} → {b}"
    elif change.is_mean:
        digits = Digits.fitting([change.a, change.b])
        moved = f"mean {digits.plain(change.a)} → {digits.plain(change.b)}"
    else:
        moved = f"{shorten(cell(change.level), 30)} {change.a:.1%} → {change.b:.1%}"
    if _is_same(change):
        moved = "same mean" if change.is_mean else "same mix"
    return f"{change.column}: {moved}" if with_name else moved


def is_within_error(share: Share, options: Options) -> bool:
    """Whether the contribution is within its margin of error of 0."""
    return abs(share.contribution) <= share.margin(options.z)


def gap_title(result: Gap) -> str:
    name_a, name_b = (shorten(group.name, 40) for group in result.groups)
    start = "From" if result.by is None else f"{shorten(result.by, 40)}: from"
    return titled(f"{start} {name_a} to {name_b}", result.class_)


def explained(result: Gap) -> str:
    """The name of the figure that the gap is in, such as "log loss" or "mean prediction"."""
    return result.metric.title if result.metric else f"mean {axis_label(result)}"


def gap_caption(gaps: Sequence[Gap], options: Options) -> str:
    """One line that says what was measured, whether exactly, and at what confidence."""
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
    subject = f"The gap in {result.metric.title}" if result.metric else "The gap"
    sentence = f"{subject} from {name_a} to {name_b} is {digits.signed(result.gap)}"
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

    def written(figure: float) -> str:
        return f"{figure:.2g}" if 0 < figure < 0.1 else f"{figure:,.2f}"

    interval = f"{interval_name} {written(ratio.low)} to {written(ratio.high)}".lstrip()
    return f"{written(ratio.value)} ({interval})"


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


def _changes_cell(share: Share) -> str:
    """How the feature's values differ between the groups."""
    changes = [_change_words(change, change.column != share.feature) for change in share.changes]
    return ", ".join(changes[:_MOST_CHANGES])


def _group_total(letter: str, group: Group) -> Total:
    """The line for group A or B, with its mean prediction or score."""
    name = f"{letter}: {shorten(group.name, 40)}"
    rows = count(group.rows, "row")
    return Total(name, group.level, cells=[rows], label=f"{letter}: {group.name}")


def _shifts_table(result: Gap, options: Options, top: int) -> list[Block]:
    """A table of the shifts alone, for two groups of which one has no score."""
    digits = Digits.fitting(group.level for group in result.groups if not math.isnan(group.level))

    def group_row(letter: str, group: Group) -> list[Cell]:
        total = _group_total(letter, group)
        return bold(total.name, count(group.rows, "row"), level_words(group, digits))

    group_a, group_b = result.groups
    rows = [group_row("A", group_a)]
    for share in result.lines(top):
        drift = [two_decimals(share.shift), two_decimals(share.association)]
        rows.append([share.feature, _changes_cell(share), "", *drift])
    rows.append(group_row("B", group_b))
    titles = (capitalised(explained(result)), "Shift", "Proxy")
    body: list[Block] = [table([words("Feature"), words("A → B"), *map(figures, titles)], rows)]
    findings = [text(sentence, "bold") for sentence in _findings(result, options, top)]
    if findings:
        body += [Text(), *findings]
    return framed(gap_title(result), body, *_column_notes(result, options))


def _share_line(share: Share, options: Options) -> Line:
    return Line(
        share.feature,
        share.contribution,
        [options.z * share.std_error, options.z * share.population_error],
        mark="~" if is_within_error(share, options) else "",
        cells=[_changes_cell(share), two_decimals(share.shift), two_decimals(share.association)],
    )


def _ranked_shares(result: Gap, options: Options, top: int) -> RankedTable:
    """The `top` largest shares of the gap, between A's level and B's."""
    lines = [_share_line(share, options) for share in result.lines(top)]
    group_a, group_b = result.groups
    # The levels come from every row, so the whole gap has no sampling error.
    margin = None if math.isnan(result.gap_error) else options.z * result.gap_error
    whole_gap = Total("Gap", result.gap, [None, margin], is_difference=True)
    columns = [
        words("Feature"),
        words("A → B"),
        size_column("Contribution"),
        *margin_columns(options),
        MARKS,
        figures("Shift"),
        figures("Proxy"),
        BARS,
    ]
    return RankedTable(
        columns,
        lines,
        Digits.fitting(line.size for line in lines),
        title=gap_title(result),
        caption=gap_caption([result], options),
        totals_above=[_group_total("A", group_a)],
        totals_below=[_group_total("B", group_b), whole_gap],
    )


def _has_share_without_change(share: Share, options: Options) -> bool:
    """Whether a feature has a clear share, though its mean or its levels' shares are the same."""
    is_unchanged = bool(share.changes) and all(map(_is_same, share.changes))
    return is_unchanged and not is_within_error(share, options)


def gap_table(result: Gap, options: Options, top: int) -> list[Block]:
    """The terminal's table of a gap, with its findings and notes."""
    if result.lacks_outcomes:
        return _shifts_table(result, options, top)
    shares = _ranked_shares(result, options, top)
    findings = [gap_sentence(result, shares.digits, options), *_findings(result, options, top)]
    below = [Text(), *(text(sentence, "bold") for sentence in findings)]

    shown = result.lines(top)
    notes = [
        "A → B: the feature's mean in each group, or the share of the level that changed most.",
        "Contribution: the part of the gap that is due to the feature.",
    ]
    notes += margin_notes(shares, options)
    if shares.has_mark("~"):
        notes.append(f"{NOT_SIGNIFICANT}.")
    if any(_has_share_without_change(share, options) for share in shown):
        notes.append(
            "A feature with the same mean or mix can still contribute, if its spread or its "
            "relation to other features differs."
        )
    if result.base_rate in shown:
        notes.append(
            "(base rate): the part that is due to no feature, but to the outcome itself, as when "
            "it is rarer in one group."
        )
    notes += _column_notes(result, options)
    return shares.as_blocks(notes, below=below)


def _column_notes(result: Gap, options: Options) -> list[str]:
    """What the columns of shifts and associations mean, if the table has them."""
    notes = []
    if result.most_shifted.shift is not None:
        notes.append(shift_note([result], options))
    if result.by:
        notes.append(
            f"Proxy: the feature's association with {shorten(result.by, 40)}, from 0 (none) to 1."
        )
    return notes


def shift_note(gaps: Sequence[Gap], options: Options, reference: str = "A") -> str:
    """What a shift is, with the largest ± of any. `reference` is what group A is called."""
    margin = options.z * max(share.shift_error or 0 for gap in gaps for share in gap.shares)
    within = f", to within {margin:.2f}" if margin >= _LEAST_SHOWN else ""
    return (
        "Shift: how far the distribution of the feature's Shapley values moved, in standard "
        f"deviations of {reference}'s predictions{within}."
    )


def _findings(result: Gap, options: Options, top: int) -> Iterator[str]:
    """Sentences on the threshold, and on large shifts and proxies among features past `top`."""
    if result.threshold:
        yield from _rate_sentences(result, options)
    hidden = result.shares[top:]
    most_shifted = result.most_shifted
    if most_shifted in hidden and (most_shifted.shift or 0) >= _LEAST_SHOWN:
        feature = quote(most_shifted.feature)
        yield f"The largest shift is that of {feature}: {most_shifted.shift:.2f}."
    proxies = [
        f"{quote(share.feature)} {share.association:.2f}"
        for share in hidden
        if (share.association or 0) >= NOTABLE_ASSOCIATION
    ]
    if proxies:
        yield f"Possible proxies among the other features: {listing(proxies, 5)}."


def _shift_bars(result: Gap, top: int) -> Panel:
    """A bar chart of the shifts, for two groups of which one has no score."""
    shares = result.lines(top)

    def draw(axes: Any) -> None:
        axes.barh(range(len(shares)), [share.shift for share in shares], color=GREY)
        axes.axvline(result.limit, color="black", ls="--", lw=1)
        names = [shorten(share.feature, 60) for share in shares]
        below = "shift (dashed line: the limit) · too few outcomes to compare scores"
        by_rows(axes, names, gap_title(result), below)

    return rows_height(len(shares)), draw


def gap_waterfall(result: Gap, options: Options, top: int) -> list[Panel]:
    """A waterfall from A's mean prediction or score to B's, or else a bar chart of the shifts."""
    if result.lacks_outcomes:
        return [_shift_bars(result, top)]
    shares = _ranked_shares(result, options, top)
    under_axis = [shares.caption]
    if shares.has_mark("~"):
        under_axis.append(NOT_SIGNIFICANT)
    return [shares.waterfall(under_axis)]


GAP = Display(Gap.to_json, Gap.to_frame, gap_table, gap_waterfall, drift_checks)
