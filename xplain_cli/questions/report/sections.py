"""The report's sections on accuracy, groups of rows and expected effects."""

from collections.abc import Sequence
from typing import NamedTuple

from xplain_cli.core.options import Options
from xplain_cli.core.text import count, listing, shorten
from xplain_cli.questions.accuracy.answer import Accuracy
from xplain_cli.questions.accuracy.display import gain_bars
from xplain_cli.questions.effect.answer import Effect
from xplain_cli.questions.effect.display import effect_plot, violation_words
from xplain_cli.questions.gap.answer import Gap
from xplain_cli.questions.gap.display import explained, gap_waterfall, is_chance
from xplain_cli.questions.report.pictures import Picture
from xplain_cli.render.wording import Digits, capitalised

_NOTABLE_ASSOCIATION = 0.3
_LEADING = 3


class Grid(NamedTuple):
    titles: Sequence[str]
    rows: Sequence[Sequence[str]]
    figures: Sequence[int] = ()  # the columns that hold numbers


class Section(NamedTuple):
    title: str
    parts: list[str | Grid | Picture]


def score_sentence(result: Accuracy) -> str:
    digits = Digits.fitting([result.score, result.constant_score])
    return (
        f"Checked against the true {shorten(result.target, 60)} in {count(result.rows, 'row')}, "
        "the "
        f"model's {result.metric.title} is {digits.plain(result.score)}, where "
        f"{'higher' if result.metric.is_auc else 'lower'} is better. Giving every row the same "
        f"prediction would score {digits.plain(result.constant_score)}."
    )


def accuracy_section(result: Accuracy, options: Options, top: int) -> Section:
    parts: list[str | Grid | Picture] = [
        "A feature's gain is its share of the model's improvement on giving every row the same "
        "prediction."
    ]
    parts += [
        f"{shorten(each.feature, 60)} alone gives a nearly perfect score, so it may be a leak: "
        "check that it is known before the outcome is."
        for each in result.gains
        if each.possible_leak
    ]
    parts.append(Picture(gain_bars(result, options, top)[0], "Each feature's gain"))
    digits = Digits.fitting([result.score, *(each.score or 0 for each in result.segments)])
    rows = [
        [
            " and ".join(each.conditions),
            f"{each.rows:,}",
            "one outcome" if each.score is None else digits.plain(each.score),
        ]
        for each in result.segments
    ]
    if rows:
        parts.append(
            "The model does clearly worse on these kinds of row. They were found in one half of "
            "the rows, and scored in the other."
        )
        parts.append(Grid(["Kind of row", "Rows", capitalised(result.metric.title)], rows, [1, 2]))
    else:
        parts.append("No kind of row was found on which the model does clearly worse.")
    return Section("How accurate it is", parts)


def by_section(answers: Sequence[list[Gap]], options: Options, top: int) -> Section:
    """`answers` has the gaps in the prediction, and perhaps then those in the score."""
    first = answers[0][0]
    column, parts = shorten(str(first.by), 60), list[str | Grid | Picture]()
    for gaps in answers:
        if len(gaps) == 1:
            (a, b), digits = gaps[0].groups, Digits.fitting(each.level for each in gaps[0].groups)
            parts.append(
                f"The {explained(gaps[0])} is {digits.plain(a.level)} for {shorten(a.name, 60)} "
                f"({count(a.rows, 'row')}) and {digits.plain(b.level)} for {shorten(b.name, 60)} "
                f"({count(b.rows, 'row')}). The picture shares out the difference."
            )
            parts.append(Picture(gap_waterfall(gaps[0], options, top)[0], f"The gap by {column}"))
            continue
        for class_ in dict.fromkeys(gap.class_ for gap in gaps):
            own = [gap for gap in gaps if gap.class_ == class_]
            parts += [f"The {explained(own[0])}, beside that of all the other rows:"]
            parts += [_levels(own, column, options)]
    proxies = sorted(first.shares, key=lambda each: -(each.association or 0))
    proxies = [each for each in proxies if (each.association or 0) >= _NOTABLE_ASSOCIATION]
    if named := [f"{e.feature} ({e.association:.2f})" for e in proxies if e.feature != first.by]:
        parts.append(
            f"These features carry information about {column}, on a scale from 0 to 1, so the "
            f"model could use them in its place: {listing(named, 8)}."
        )
    return Section(f"Differences by {column}", parts)


def effect_section(result: Effect, options: Options, top: int) -> Section:
    assert result.violations is not None
    name, found = shorten(result.feature, 60), result.violations
    way = "lower" if found.expected == "increasing" else "raise"
    verdict = f"Raising {name} alone should never {way} the prediction. "
    verdict += (
        f"{'That does not hold' if found.rows else 'That holds'}. {violation_words(result, found)}"
    )
    picture = Picture(effect_plot(result, options, top)[0], f"The prediction as {name} moves")
    return Section(f"When only {name} moves", [verdict, picture])


def _levels(gaps: list[Gap], column: str, options: Options) -> Grid:
    digits, rows = Digits.fitting(gap.gap for gap in gaps), []
    for gap in gaps:
        shares = sorted(gap.lines(None), key=lambda each: -abs(each.contribution))
        leading = [
            f"{shorten(each.feature, 60)} ({digits.signed(each.contribution)})"
            for each in shares[:_LEADING]
            if not is_chance(each, options)
        ]
        own = gap.groups[1]
        figures = (f"{own.rows:,}", digits.plain(own.level), digits.signed(gap.gap))
        rows.append(
            [shorten(own.name, 60), *figures, ", ".join(leading) or "Nothing beyond chance"]
        )
    level = capitalised(gaps[0].metric.title) if gaps[0].metric else "Mean"
    return Grid([column, "Rows", level, "Difference", "Mainly from"], rows, [1, 2, 3])
