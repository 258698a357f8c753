"""A summary, and one feature up close, as tables. Their plots need matplotlib to be imported."""

import math

import numpy as np
from rich.text import Text

from xplain_cli.core.options import Options
from xplain_cli.core.text import shorten
from xplain_cli.questions.summary.answer import ClassSummary, Summary, strongest
from xplain_cli.questions.summary.dependence import Dependence
from xplain_cli.questions.totals import largest_then_rest
from xplain_cli.render.axes import Panel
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
from xplain_cli.render.wording import Digits, Line, file_caption, rows_title, titled


def size_lines(summary: Summary, each: ClassSummary, options: Options, top: int) -> list[Line]:
    """The largest features with their mean absolute contributions, and then the rest as one."""
    lines = largest_then_rest(summary.features, each.importance, top)
    totals = [(name, *each.sizes.total(features)) for name, features in lines]
    return [(name, size, options.z * math.hypot(*errors)) for name, size, *errors in totals]


def summary_table(summary: Summary, options: Options, top: int) -> list[Block]:
    body: list[Block] = []
    has_errors = False
    for each in summary.classes:
        if len(summary.classes) > 1:
            body += [Text()] * bool(body) + [text(f"Class {shorten(str(each.class_), 60)}", "bold")]
        lines = size_lines(summary, each, options, top)
        has_errors |= any(error for *_, error in lines)
        body.append(_class_table(each, lines, top))
    title = f"What drives the model over {rows_title(summary.rows, summary.rows_in_file)}"
    return framed(
        titled(title, summary.setting.class_),
        body,
        "Size: mean absolute contribution. Up, down: the values that push furthest.",
        file_caption(summary, options, has_errors),
    )


def _class_table(each: ClassSummary, lines: list[Line], top: int) -> Block:
    digits = Digits.fitting(each.importance)
    names, sizes, errors = zip(*lines, strict=True)
    cells = (names, map(digits.plain, sizes), margin_cells(digits, errors), bars(sizes, 7))
    rows = [list(row) for row in zip(*cells, strict=True)]
    for row, index in zip(rows, each.ranked[:top], strict=False):
        for effect in strongest(each.effects[index]):
            row += (
                [effect.value, signed_cell(digits, effect.mean_contribution)]
                if effect
                else ["", ""]
            )
    columns = [words("Feature"), figures("Size"), figures("Error"), BARS]
    return table([*columns, words("Up"), figures(), words("Down"), figures()], rows)


def dependence_table(result: Dependence, options: Options, _top: int) -> list[Block]:
    lines, summary = result.by_value, result.summary
    digits = Digits.fitting(size for line in lines for size in (line.low, line.high))
    sizes = [line.mean_contribution for line in lines]
    errors = [options.z * float(np.hypot(n.std_error, n.background_error)) for n in lines]
    rows: list[list[Cell]] = [
        [
            n.value,
            f"{n.rows:,}",
            signed_cell(digits, size),
            error,
            bar,
            *map(digits.signed, (n.low, n.high)),
        ]
        for n, size, error, bar in zip(
            lines, sizes, margin_cells(digits, errors), bars(sizes, 15), strict=True
        )
    ]
    columns = [words("Value"), figures("Rows"), figures("Mean"), figures("Error"), BARS]
    name, rows_used = (
        summary.features[result.feature],
        rows_title(summary.rows, summary.rows_in_file),
    )
    spread = "No other feature accounts for much of any spread at one value."
    if result.color is not None:
        other = shorten(summary.features[result.color], 60)
        spread = f"{other} accounts for {result.color_share:.0%} of the spread at one value."
    return framed(
        titled(f"Contribution of {shorten(name, 60)} over {rows_used}", result.setting.class_),
        [table([*columns, figures("Low"), figures("High")], rows)],
        "Nine rows in ten lie between Low and High.",
        spread,
        "This is no test of monotonicity, since other features differ between these rows too.",
        "For what happens when only this feature moves, use the command effect.",
        file_caption(summary, options, any(errors)),
    )


def _beeswarms(summary: Summary, options: Options, top: int) -> list[Panel]:
    from xplain_cli.questions.summary.plots import beeswarm

    return [beeswarm(summary, each, options, top) for each in summary.classes]


def _scatter(result: Dependence, options: Options, _top: int) -> list[Panel]:
    from xplain_cli.questions.summary.dependence_plot import dependence_plot

    return [dependence_plot(result, options)]


SUMMARY = Display(Summary.to_json, Summary.to_frame, summary_table, _beeswarms)
DEPENDENCE = Display(Dependence.to_json, Dependence.to_frame, dependence_table, _scatter)
