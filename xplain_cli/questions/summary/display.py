"""A summary, and one feature up close, as tables. Their plots need matplotlib to be imported."""

import math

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
    figures,
    framed,
    signed_cell,
    text,
    words,
)
from xplain_cli.render.ranked import Line, RankedTable, margin_column, size_column
from xplain_cli.render.result import Display
from xplain_cli.render.wording import Digits, file_caption, rows_title, titled


def _push_cells(summary: ClassSummary, feature: int, digits: Digits) -> list[Cell]:
    """The value that pushes furthest up and its mean contribution, and then the same for down."""
    cells: list[Cell] = []
    for effect in strongest(summary.effects[feature]):
        if effect is None:
            cells += ["", ""]
        else:
            cells += [effect.value, signed_cell(digits, effect.mean_contribution)]
    return cells


def feature_sizes(
    summary: Summary, of_class: ClassSummary, options: Options, top: int
) -> RankedTable:
    """One class's `top` largest features, by their mean absolute contributions."""
    digits = Digits.fitting(of_class.importance)
    lines: list[Line] = []
    for name, features in largest_then_rest(summary.features, of_class.importance, top):
        size, std_error, background_error = of_class.sizes.total(features)
        margin = options.z * math.hypot(std_error, background_error)
        is_rest = len(lines) == top
        pushes = [] if is_rest else _push_cells(of_class, features[0], digits)
        lines.append(Line(name, size, [margin], cells=pushes))
    columns = [words("Feature"), size_column("Importance"), margin_column(), BARS]
    columns += [words("Pushes up"), figures(), words("Pushes down"), figures()]
    return RankedTable(columns, lines, digits, is_signed=False, bar_width=7)


def summary_table(summary: Summary, options: Options, top: int) -> list[Block]:
    """A table of the `top` features for each class, under one title."""
    tables = [feature_sizes(summary, of_class, options, top) for of_class in summary.classes]
    body: list[Block] = []
    for of_class, sizes in zip(summary.classes, tables, strict=True):
        if body:
            body.append(Text())
        if len(summary.classes) > 1:
            body.append(text(f"Class {shorten(str(of_class.class_), 60)}", "bold"))
        body.append(sizes.as_block())
    title = f"What drives the model over {rows_title(summary.rows, summary.rows_in_file)}"
    return framed(
        titled(title, summary.setting.class_),
        body,
        "Importance: the mean absolute contribution (mean |SHAP value|).",
        "Pushes up, down: the values with the highest and lowest mean contribution.",
        file_caption(summary, options, any(sizes.has_errors for sizes in tables)),
    )


def dependence_table(result: Dependence, options: Options, _top: int) -> list[Block]:
    """One feature's mean contribution and its range, for each bucket of its values."""
    summary = result.summary
    digits = Digits.fitting(end for group in result.by_value for end in (group.low, group.high))
    lines = [
        Line(
            group.value,
            group.mean_contribution,
            [options.z * math.hypot(group.std_error, group.background_error)],
            cells=[f"{group.rows:,}", digits.signed(group.low), digits.signed(group.high)],
        )
        for group in result.by_value
    ]
    columns = [words("Value"), figures("Rows"), size_column("Mean"), margin_column(), BARS]
    columns += [figures("5%"), figures("95%")]
    name = shorten(summary.features[result.feature], 60)
    rows_used = rows_title(summary.rows, summary.rows_in_file)
    by_value = RankedTable(
        columns,
        lines,
        digits,
        title=titled(f"Contribution of {name} over {rows_used}", result.setting.class_),
        caption=file_caption(summary, options, any(line.total_margin for line in lines)),
    )

    spread = f"Among rows with the same {name}, no other feature explains much variance."
    if result.color is not None:
        other = shorten(summary.features[result.color], 60)
        spread = (
            f"Among rows with the same {name}, {other} accounts for {result.color_share:.0%} "
            "of the variance in contribution."
        )
    notes = [
        "Mean, 5%, 95%: the mean and percentiles of those rows' contributions.",
        spread,
        "This is no test of monotonicity, since other features differ between these rows too.",
        "For what happens when only this feature moves, use xplain effect.",
    ]
    return by_value.as_blocks(notes)


def _beeswarms(summary: Summary, options: Options, top: int) -> list[Panel]:
    from xplain_cli.questions.summary.plots import beeswarm

    return [beeswarm(summary, of_class, options, top) for of_class in summary.classes]


def _scatter(result: Dependence, options: Options, _top: int) -> list[Panel]:
    from xplain_cli.questions.summary.dependence_plot import dependence_plot

    return [dependence_plot(result, options)]


SUMMARY = Display(Summary.to_json, Summary.to_frame, summary_table, _beeswarms)
DEPENDENCE = Display(Dependence.to_json, Dependence.to_frame, dependence_table, _scatter)
