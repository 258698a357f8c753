"""The report's sections on accuracy, groups of rows and expected effects."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from xplain_cli.core.checks import Check
from xplain_cli.core.options import Options
from xplain_cli.core.text import count, listing, shorten
from xplain_cli.questions.accuracy.answer import Accuracy
from xplain_cli.questions.accuracy.display import (
    baseline_words,
    calibration_words,
    expected_words,
    gain_bars,
    leak_words,
    segment_cells,
)
from xplain_cli.questions.effect.answer import Effect
from xplain_cli.questions.effect.display import effect_plot, monotone_checks
from xplain_cli.questions.gap.answer import Gap
from xplain_cli.questions.gap.display import (
    NOTABLE_ASSOCIATION,
    explained,
    gap_margin,
    gap_sentence,
    gap_waterfall,
    is_within_error,
)
from xplain_cli.questions.report.names import shorten_apart
from xplain_cli.questions.report.pictures import Picture
from xplain_cli.render.wording import Digits, capitalised

_LEADING = 3  # features that are named as the source of a level's difference
_METRIC_MEANINGS = {
    "log-loss": "Log loss measures how little probability the model gave to what really happened. "
    "It is 0 for a perfect model, and a confident mistake costs the most.",
    "brier": "The Brier score is the mean squared difference between the probability and what "
    "really happened, taken as 1 or 0. It is 0 for a perfect model.",
    "auc": "AUC is the probability that a row with the outcome gets a higher prediction than a row "
    "without it. Guessing scores 0.5, and a perfect ranking 1.",
    "mse": "Mean squared error is the average squared difference between the prediction and the "
    "true value, so large misses count the most. It is 0 for a perfect model.",
    "mae": "Mean absolute error is the average distance between the prediction and the true value, "
    "in that value's own units.",
    "poisson": "Poisson deviance measures how far the predicted counts are from the true ones, "
    "allowing for large counts to vary more. It is 0 for a perfect model.",
}
_BASE_RATE_MEANING = (
    "“(base rate)” is no feature. It is the difference that would remain if every row got its "
    "group's mean prediction, as when the outcome is rarer in one group."
)


class Grid(NamedTuple):
    """A table of text, as report.html takes it."""

    titles: Sequence[str]
    rows: Sequence[Sequence[str]]
    figures: Sequence[int] = ()  # the columns that hold numbers


_Part = str | Grid | Picture


class Section(NamedTuple):
    """A heading, and the paragraphs, tables and pictures under it."""

    title: str
    parts: list[_Part]


def score_sentence(result: Accuracy) -> str:
    """The model's score beside the best constant's, what the metric means, and calibration."""
    digits = Digits.fitting([result.score, result.constant_score])
    score = (
        f"Checked against the true {shorten(result.target, 60)} in {count(result.rows, 'row')}, "
        f"the model's {result.metric.title} is {digits.plain(result.score)}, where "
        f"{'higher' if result.metric.is_auc else 'lower'} is better. The best constant, which "
        f"gives every row the same prediction, would score {digits.plain(result.constant_score)}."
    )
    return " ".join([score, _METRIC_MEANINGS[result.metric.name], *calibration_words(result)])


def accuracy_section(result: Accuracy, options: Options, top: int) -> Section:
    """Each feature's gain, any possible leaks, and the segments where the model is weak."""
    gains = (
        f"A feature's gain is its share of the model's improvement in {result.gain_metric.title} "
        "on the best constant prediction."
    )
    if result.gain_metric != result.metric:
        gains += f" {_METRIC_MEANINGS[result.gain_metric.name]}"
    if baseline_words(result):
        gains += (
            " “(baseline)” is no feature. The gains start from the model's mean prediction, and "
            "this is what that mean loses to the best constant."
        )
    parts: list[_Part] = [gains]
    parts += [leak_words(result, leak) for leak in result.leaks]
    parts.append(Picture(gain_bars(result, options, top)[0], "Each feature's gain"))
    rows = [
        [" and ".join(segment.conditions), *cells]
        for segment, cells in zip(result.segments, segment_cells(result), strict=True)
    ]
    if rows:
        parts.append(
            "The model does clearly worse than expected on these segments, allowing for the "
            f"number of segments that were tried. Expected is {expected_words(result)}"
        )
        titles = ["Segment", "Rows", capitalised(result.metric.title), "Expected"]
        parts.append(Grid(titles, rows, [1, 2, 3]))
    else:
        parts.append(
            "No segment of the rows was found on which the model does clearly worse than expected."
        )
    return Section("How accurate it is", parts)


def by_section(answers: Sequence[list[Gap]], options: Options, top: int) -> Section:
    """How the groups in one column differ, and which features could stand in for that column.

    `answers` has the gaps in the prediction, and with a target then those in the score.
    """
    first = answers[0][0]
    column = shorten(str(first.by), 60)
    parts: list[_Part] = []
    for gaps in answers:
        if len(gaps) == 1:
            parts += _one_gap(gaps[0], column, options, top)
        else:
            parts += _many_gaps(gaps, column, options)
    if any(gap.base_rate is not None for gaps in answers for gap in gaps):
        parts.append(_BASE_RATE_MEANING)
    proxies = _proxies(first)
    if proxies:
        parts.append(
            f"These features carry information about {column}, on a scale from 0 to 1, so the "
            f"model could use them in its place: {listing(proxies, 8)}."
        )
    return Section(f"Differences by {column}", parts)


def _one_gap(gap: Gap, column: str, options: Options, top: int) -> list[_Part]:
    """A paragraph and a waterfall for the difference between two groups."""
    a, b = gap.groups
    digits = Digits.fitting([a.level, b.level])
    name_a, name_b = shorten_apart([a.name, b.name], 60)
    paragraph = (
        f"The {explained(gap)} is {digits.plain(a.level)} for {name_a} "
        f"({count(a.rows, 'row')}) and {digits.plain(b.level)} for {name_b} "
        f"({count(b.rows, 'row')}). {gap_sentence(gap, digits, options)} "
        "The picture splits it by feature."
    )
    return [paragraph, Picture(gap_waterfall(gap, options, top)[0], f"The gap by {column}")]


def _many_gaps(gaps: list[Gap], column: str, options: Options) -> list[_Part]:
    """For each class, a paragraph and a table with a line for each level."""
    parts: list[_Part] = []
    for class_ in dict.fromkeys(gap.class_ for gap in gaps):
        of_class = [gap for gap in gaps if gap.class_ == class_]
        parts.append(
            f"The {explained(of_class[0])}, beside that of all the other rows. The ± gives each "
            f"difference's {100 * options.confidence:g}% confidence interval."
        )
        parts.append(_levels(of_class, column, options))
    return parts


def _proxies(gap: Gap) -> list[str]:
    """The features most associated with the groups, such as "fare (0.31)", from the strongest."""
    ranked = sorted(gap.shares, key=lambda share: -(share.association or 0))
    return [
        f"{share.feature} ({share.association:.2f})"
        for share in ranked
        if (share.association or 0) >= NOTABLE_ASSOCIATION and share.feature != gap.by
    ]


def page_check(result: Effect, options: Options) -> Check:
    """The check of `--expect`, with a message that first says what was expected."""
    assert result.violations is not None
    (check,) = monotone_checks(result, options)
    way = "lower" if result.violations.expected == "increasing" else "raise"
    expected = f"Raising {shorten(check.subject, 60)} alone should never {way} the prediction."
    verdict = "That holds." if check.status == "passed" else "That does not hold."
    return replace(check, message=f"{expected} {verdict} {check.message}")


def effect_section(result: Effect, options: Options, top: int) -> Section:
    name = shorten(result.feature, 60)
    picture = Picture(effect_plot(result, options, top)[0], f"The prediction as {name} moves")
    return Section(f"When only {name} moves", [page_check(result, options).message, picture])


def _levels(gaps: list[Gap], column: str, options: Options) -> Grid:
    """A line for each level: its rows, its mean or score, its gap and that gap's main sources."""
    digits = Digits.fitting(gap.gap for gap in gaps)
    rows = []
    names = shorten_apart([gap.groups[1].name for gap in gaps], 60)
    for gap, name in zip(gaps, names, strict=True):
        shares = sorted(gap.lines(None), key=lambda share: -abs(share.contribution))
        leading = [
            f"{shorten(share.feature, 60)} ({digits.signed(share.contribution)})"
            for share in shares[:_LEADING]
            if not is_within_error(share, options)
        ]
        group = gap.groups[1]
        difference = f"{digits.signed(gap.gap)} {gap_margin(gap, digits, options)}".rstrip()
        figures = (f"{group.rows:,}", digits.plain(group.level), difference)
        rows.append([name, *figures, ", ".join(leading) or "No significant contribution"])
    level = capitalised(gaps[0].metric.title) if gaps[0].metric else "Mean"
    return Grid([column, "Rows", level, "Difference", "Mainly from"], rows, [1, 2, 3])
