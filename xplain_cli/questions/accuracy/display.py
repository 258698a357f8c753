"""A model's accuracy as tables and a bar chart."""

import math
import shlex

from rich.text import Text

from xplain_cli.core.options import Options
from xplain_cli.core.text import count, quote, shorten
from xplain_cli.questions.accuracy.answer import Accuracy, Gain
from xplain_cli.questions.accuracy.leaks import Leak
from xplain_cli.questions.margin_columns import margin_columns, margin_notes
from xplain_cli.render.axes import Panel
from xplain_cli.render.layout import (
    BARS,
    Block,
    figures,
    table,
    text,
    words,
)
from xplain_cli.render.ranked import MARKS, Line, RankedTable, size_column
from xplain_cli.render.result import Display
from xplain_cli.render.wording import Digits, capitalised, caption

_NOT_SIGNIFICANT = "~ marks a gain that is not significantly different from 0"
_BASELINE = "(baseline)"


def _title(result: Accuracy) -> str:
    return f"Accuracy on {shorten(result.target, 40)} over {count(result.rows, 'row')}"


def _caption(result: Accuracy, options: Options) -> str:
    method = "sampled" if any(gain.std_error for gain in result.gains) else "exact"
    return caption(result.setting, method, options.confidence)


def score_words(result: Accuracy, options: Options) -> str:
    """A sentence that gives the score with its ±, beside the best constant's."""
    digits = Digits.fitting([result.score, result.constant_score])
    better = "higher" if result.metric.is_auc else "lower"
    score = digits.plain(result.score)
    if not math.isnan(result.score_error):  # It is unknown if one row has nearly all the weight.
        score += f" ±{digits.plain(options.z * result.score_error)}"
    return (
        f"{capitalised(result.metric.title)} {score}, against "
        f"{digits.plain(result.constant_score)} for the best constant prediction; {better} is "
        "better."
    )


def calibration_words(result: Accuracy) -> list[str]:
    """Sentences on the mean prediction beside the mean outcome, and on what still ranks well."""
    sentences = []
    calibration = result.calibration
    # Under absolute error a model aims at the median, so its mean may rightly differ.
    is_off = calibration is not None and calibration.is_off and result.metric.name != "mae"
    if calibration is not None:
        digits = Digits.fitting([calibration.mean_prediction, calibration.mean_outcome])
        of_class = f" for class {quote(calibration.class_)}" if calibration.class_ else ""
        means = (
            f"the mean prediction{of_class} is {digits.plain(calibration.mean_prediction)}, and "
            f"the mean outcome {digits.plain(calibration.mean_outcome)}."
        )
        sentences.append(f"Miscalibrated: {means}" if is_off else capitalised(means))
    loses_to_constant = result.score >= result.constant_score
    if result.auc is not None and not result.metric.is_auc and (is_off or loses_to_constant):
        sentences.append(f"Its AUC, which does not depend on calibration, is {result.auc:.3f}.")
    if result.gain_metric != result.metric:
        sentences.append("It ranks better than its log loss shows, so the gains are in AUC.")
    return sentences


def leak_words(result: Accuracy, leak: Leak) -> str:
    """The evidence that a feature is a leak, and what to check."""
    if leak.share is None:
        evidence = "gives a nearly perfect score"
    elif result.auc is None:
        evidence = f"gives nearly the exact outcome of {leak.share:.0%} of the rows"
    else:
        evidence = f"identifies {leak.share:.0%} of one class, with almost no false positives"
    return (
        f"Possible leak: {quote(leak.feature)} alone {evidence}. "
        "Check that it is known before the outcome is."
    )


def expected_words(result: Accuracy) -> str:
    """The end of a sentence that says what a weak segment's expected score means."""
    if result.auc is None:
        return "the model's usual error for predictions of that size."
    if result.is_recalibrated:
        return "the score if the predictions, recalibrated over the whole table, were right."
    return "the score if the model's probabilities were right."


def segment_cells(result: Accuracy) -> list[list[str]]:
    """Three cells for each weak segment: its number of rows, its score and its expected score."""
    segments = result.segments
    digits = Digits.fitting(
        [result.score, *(max(segment.score or 0, segment.expected_score) for segment in segments)]
    )
    return [
        [
            f"{segment.rows:,}",
            "one outcome" if segment.score is None else digits.plain(segment.score),
            digits.plain(segment.expected_score),
        ]
        for segment in segments
    ]


def baseline_words(result: Accuracy) -> str | None:
    """The note on the baseline's line among the gains, or None if that is too small to show."""
    digits = Digits.fitting(line.gain for line in result.gains)
    if digits.plain(result.baseline_gain) == digits.plain(0):
        return None
    return f"{_BASELINE}: how much worse the model's mean prediction scores than the best constant."


def _gain_line(gain: Gain, options: Options) -> Line:
    mark = ""
    if gain.possible_leak:
        mark = "leak?"
    elif gain.within_error:
        mark = "~"
    margins = [options.z * gain.std_error, options.z * gain.population_error]
    return Line(gain.feature, gain.gain, margins, mark)


def _gains(result: Accuracy, options: Options, top: int) -> RankedTable:
    """The `top` largest gains. The lines add up to the improvement on the best constant."""
    lines = [_gain_line(gain, options) for gain in result.largest(top)]
    if baseline_words(result):
        lines.append(Line(_BASELINE, result.baseline_gain))
    gain = size_column("Gain" if result.gain_metric == result.metric else "AUC gain")
    return RankedTable(
        [words("Feature"), gain, *margin_columns(options), MARKS, BARS],
        lines,
        Digits.fitting(line.size for line in lines),
        title=_title(result),
        caption=_caption(result, options),
    )


def accuracy_table(result: Accuracy, options: Options, top: int) -> list[Block]:
    """The terminal's answer: the score, the gains, any leaks, the weak segments and the notes."""
    gains = _gains(result, options, top)
    sentences = [score_words(result, options), *calibration_words(result)]
    above = [*map(text, sentences), Text()]
    below: list[Block] = []
    for leak in result.leaks:
        below += [Text(), text(leak_words(result, leak), "bold")]
    below += [Text(), *_segments_table(result)]

    notes = [
        "Gain: how much the feature improves the score, starting from a constant prediction.",
        *margin_notes(gains, options),
    ]
    baseline_note = baseline_words(result)
    if baseline_note:
        notes.insert(1, baseline_note)
    if result.segments:
        notes.append(f"Expected: {expected_words(result)}")
    if gains.has_mark("~"):
        notes.append(f"{_NOT_SIGNIFICANT}.")
    return gains.as_blocks(notes, above, below)


def _segments_table(result: Accuracy) -> list[Block]:
    """The weak segments, each written as the flags that would select it."""
    if not result.segments:
        return [text("No segment was found to score clearly worse than expected.", "bold")]
    rows = [
        [" ".join(f"--where {shlex.quote(condition)}" for condition in segment.conditions), *cells]
        for segment, cells in zip(result.segments, segment_cells(result), strict=True)
    ]
    titles = ("Rows", capitalised(result.metric.title), "Expected")
    title = "Weak segments, which score clearly worse than expected:"
    return [text(title, "bold"), Text(), table([words("Segment"), *map(figures, titles)], rows)]


def gain_bars(result: Accuracy, options: Options, top: int) -> list[Panel]:
    """A bar chart of the gains, with the score written under it."""
    gains = _gains(result, options, top)
    under_axis = [f"gain in {result.gain_metric.title}", score_words(result, options)]
    baseline_note = baseline_words(result)
    if baseline_note:
        under_axis.append(baseline_note)
    if gains.has_mark("~"):
        under_axis.append(_NOT_SIGNIFICANT)
    return [gains.bar_chart([*under_axis, gains.caption])]


ACCURACY = Display(Accuracy.to_json, Accuracy.to_frame, accuracy_table, gain_bars)
