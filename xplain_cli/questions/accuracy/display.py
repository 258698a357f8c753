"""A model's accuracy as tables and a bar chart."""

import shlex
from typing import Any

import numpy as np
from rich.text import Text

from xplain_cli.core.options import Options
from xplain_cli.core.text import count, names, shorten
from xplain_cli.questions.accuracy.answer import Accuracy
from xplain_cli.render.axes import GREY, Panel, by_rows, rows_height, signed_bars
from xplain_cli.render.layout import (
    BARS,
    Block,
    Cell,
    bars,
    figures,
    framed,
    margin_cells,
    signed_cell,
    table,
    text,
    words,
)
from xplain_cli.render.result import Display
from xplain_cli.render.wording import Digits, capitalised, caption

_WITHIN = "~ marks a gain that chance or error could explain"


def _title(result: Accuracy) -> str:
    return f"Accuracy on {shorten(result.target, 40)} over {count(result.rows, 'row')}"


def _caption(result: Accuracy, options: Options) -> str:
    method = "sampled" if any(each.std_error for each in result.gains) else "exact"
    return caption(result.setting, method, options.confidence)


def score_words(result: Accuracy, options: Options) -> str:
    digits = Digits.fitting([result.score, result.constant_score])
    better = "higher" if result.metric.is_auc else "lower"
    return (
        f"{capitalised(result.metric.title)} {digits.plain(result.score)} "
        f"±{digits.plain(options.z * result.score_error)}, against "
        f"{digits.plain(result.constant_score)} for a constant; {better} is better."
    )


def accuracy_table(result: Accuracy, options: Options, top: int) -> list[Block]:
    lines = result.largest(top)
    sizes = [each.gain for each in lines]
    digits = Digits.fitting(sizes)
    cells = (
        [each.feature for each in lines],
        [signed_cell(digits, size) for size in sizes],
        margin_cells(digits, (options.z * each.std_error for each in lines)),
        margin_cells(digits, (options.z * each.population_error for each in lines)),
        ["leak?" if each.possible_leak else "~" * each.within_error for each in lines],
        bars(sizes, 15),
    )
    columns = [words("Feature"), *map(figures, ("Gain", "Error", "Chance", "")), BARS]
    body: list[Block] = [
        text(score_words(result, options)),
        Text(),
        table(columns, list(zip(*cells, strict=True))),
    ]
    if leaks := [each.feature for each in result.gains if each.possible_leak]:
        warning = f"Possible leak: {names(leaks)} alone gives a nearly perfect score."
        body += [Text(), text(f"{warning} Check that it is known before the outcome is.", "bold")]
    notes = [
        "Gain: the feature's share of the improvement on the constant.",
        "Chance: how far a gain would move if the rows were drawn again.",
    ]
    notes += [f"{_WITHIN}."] * any(each.within_error for each in lines)
    return framed(
        _title(result), [*body, Text(), *_segments(result)], *notes, _caption(result, options)
    )


def _segments(result: Accuracy) -> list[Block]:
    if not result.segments:
        return [text("No segment was found to be weak.", "bold")]
    digits = Digits.fitting([result.score, *(each.score or 0 for each in result.segments)])
    rows: list[list[Cell]] = [
        [
            " ".join(f"--where {shlex.quote(text)}" for text in each.conditions),
            f"{each.rows:,}",
            "one outcome" if each.score is None else digits.plain(each.score),
        ]
        for each in result.segments
    ]
    columns = [words("Segment"), figures("Rows"), figures(capitalised(result.metric.title))]
    title = "Weak segments, found in one half of the rows and scored in the other:"
    return [text(title, "bold"), Text(), table(columns, rows)]


def gain_bars(result: Accuracy, options: Options, top: int) -> list[Panel]:
    lines = result.largest(top)
    marks = [" (leak?)" if each.possible_leak else " ~" * each.within_error for each in lines]

    def draw(axes: Any) -> None:
        sizes, errors = np.array([(each.gain, each.margin(options.z)) for each in lines]).T
        signed_bars(axes, np.arange(len(lines)), sizes, np.zeros(len(lines)), errors)
        axes.axvline(0, color=GREY, lw=0.8)
        below = [f"gain in {result.metric.title}", score_words(result, options)]
        below += [_WITHIN] * (" ~" in marks) + [_caption(result, options)]
        labels = [shorten(each.feature, 60) + mark for each, mark in zip(lines, marks, strict=True)]
        by_rows(axes, labels, _title(result), "\n".join(below))

    return [(rows_height(len(lines)) + 0.3, draw)]


ACCURACY = Display(Accuracy.to_json, Accuracy.to_frame, accuracy_table, gain_bars)
