"""Two models' contributions as a table and a bar chart."""

from dataclasses import replace
from typing import Any

import numpy as np
from rich.text import Text

from xplain_cli.core.options import Options
from xplain_cli.core.text import count
from xplain_cli.questions.compare.answer import ModelComparison
from xplain_cli.questions.compare.decisions import BothScores, Swap
from xplain_cli.render.axes import (
    ERROR_BARS,
    FIRST,
    GREY,
    SECOND,
    Panel,
    by_rows,
    label,
    rows_height,
    with_value,
)
from xplain_cli.render.layout import (
    BARS,
    Block,
    Cell,
    figures,
    margin_cells,
    signed_cell,
    table,
    text,
    words,
)
from xplain_cli.render.ranked import MARKS, Line, RankedTable, Total, margin_column, size_column
from xplain_cli.render.result import Display
from xplain_cli.render.wording import (
    Digits,
    axis_label,
    capitalised,
    caption,
    cell,
    file_caption,
    method_words,
    record_title,
    rows_title,
    titled,
)

_FEATURES_IN_SWAP = 5  # in each table of the rows that swap sides of the threshold
_EXAMPLE_ROWS = 5  # named in such a table's title


def _has_errors(result: ModelComparison, top: int) -> bool:
    """Whether any figure that is shown has an error, be it a model's own or a difference."""
    return any(
        line.a.combined_error or line.b.combined_error or line.difference.combined_error
        for line in result.largest(top)
    )


def _difference_lines(
    result: ModelComparison, options: Options, top: int, digits: Digits
) -> list[Line]:
    """A line for each of the `top` largest differences B − A, and one for the other features.

    A line's cells are the feature's value, and A and B with their ±.
    """
    features = result.largest(top)
    margins_a = margin_cells(digits, (options.z * feature.a.combined_error for feature in features))
    margins_b = margin_cells(digits, (options.z * feature.b.combined_error for feature in features))

    def figure(size: float) -> Cell:
        return signed_cell(digits, size) if result.pair else digits.plain(size)

    lines = []
    for place, feature in enumerate(features):
        has_value = result.pair is not None and place < top
        value = cell(feature.value) if has_value else ""
        line = Line(
            feature.feature,
            feature.difference.value,
            [options.z * feature.difference.combined_error],
            mark="~" if feature.within_error else "",
            cells=[
                value,
                figure(feature.a.value),
                margins_a[place],
                figure(feature.b.value),
                margins_b[place],
            ],
            label=with_value(feature.feature, feature.value) if has_value else None,
        )
        lines.append(line)
    return lines


def _differences(result: ModelComparison, options: Options, top: int) -> RankedTable:
    """The table of the `top` features whose contributions differ most, and a line for the rest.

    For one row, `result.pair` has A's and B's explanations, and the figures are signed. Over many
    rows it is None, and they are mean absolute values.
    """
    shown = result.largest(top)
    digits = Digits.fitting(
        figure.value for line in shown for figure in (line.a, line.b, line.difference)
    )
    has_errors = _has_errors(result, top)

    def heading(name: str) -> str:
        return name if result.pair else f"|{name}|"

    columns = [words("Feature"), words("Value")]
    columns += [figures(heading("A")), figures(), figures(heading("B")), figures()]
    columns += [size_column(heading("B − A")), margin_column(""), MARKS, BARS]
    differences = RankedTable(
        columns,
        _difference_lines(result, options, top, digits),
        digits,
        bar_width=7 if has_errors else 15,  # Three columns of ± leave little room.
    )
    if result.pair is None:
        title = f"Mean absolute contributions over {rows_title(result.rows, result.rows_in_file)}"
        return replace(
            differences,
            title=titled(title, result.setting.class_),
            caption=file_caption(result, options, has_errors),
            is_signed=False,
        )

    def total(name: str, level_a: float, level_b: float) -> Total:
        cells = ["", digits.plain(level_a), "", digits.plain(level_b)]
        return Total(name, level_b - level_a, cells=cells, is_difference=True)

    first, second = result.pair
    return replace(
        differences,
        title=record_title(first),
        caption=caption(result.setting, "", options.confidence if has_errors else None),
        totals_above=[total("Baseline", first.baseline[0], second.baseline[0])],
        totals_below=[total("Prediction", first.prediction[0], second.prediction[0])],
    )


def comparison_table(result: ModelComparison, options: Options, top: int) -> list[Block]:
    """The terminal's answer. Over a file, scores and rows of note go around the differences."""
    differences = _differences(result, options, top)
    notes = (
        ["~ marks a difference within its margin of error."] if differences.has_mark("~") else []
    )
    legend = [f"{letter}: {name}" for letter, name in zip("AB", result.models, strict=True)]
    if result.pair is not None:
        for side, record in enumerate(result.pair):
            legend[side] += f" · {method_words(list(record.method), result.setting.is_whole)}"
        return differences.as_blocks([*notes, *legend])

    above = [text(_score_words(result.scores, options)), Text()] if result.scores else []
    below = [Text(), *_most_different(result, differences.digits)]
    for swap in result.swaps:
        below += [Text(), *_swap_table(swap, options, min(top, _FEATURES_IN_SWAP))]
    return differences.as_blocks([*notes, *legend], above, below)


def _score_words(both: BothScores, options: Options) -> str:
    a, b = both.scores
    digits = Digits.fitting(both.scores)
    return (
        f"{capitalised(both.metric.title)}: {digits.plain(a)} for A and {digits.plain(b)} for B, "
        f"a change of {digits.signed(b - a)} ±{digits.plain(options.z * both.error)}; "
        f"{'higher' if both.metric.is_auc else 'lower'} is better."
    )


def _swap_table(swap: Swap, options: Options, top: int) -> list[Block]:
    """The rows that only one model puts past the threshold, and the features that do it."""
    lines = [
        Line(feature, difference.value, [options.z * difference.combined_error])
        for feature, difference in swap.largest(top)
    ]
    if not lines:
        other = "B" if swap.model == "A" else "A"
        return [text(f"{swap.model} puts no row {swap.threshold} that {other} does not.", "bold")]
    columns = [words("Feature"), size_column("Mean B − A"), margin_column(""), BARS]
    differences = RankedTable(columns, lines, Digits.fitting(line.size for line in lines))
    examples = ", ".join(map(str, swap.first_rows[:_EXAMPLE_ROWS]))
    noun = "row" if swap.rows == 1 else "rows"
    title = (
        f"Only {swap.model} puts {count(swap.rows, 'row')} {swap.threshold} "
        f"({swap.share:.1%}), such as {noun} {examples}:"
    )
    return [text(title, "bold"), Text(), differences.as_block()]


def _most_different(result: ModelComparison, digits: Digits) -> list[Block]:
    """Say on how many rows the models agree, and list those whose contributions differ most.

    To agree is to be on the same side of the threshold. With no threshold, it is to predict the
    same class or, for regressors, a close value.
    """
    agree = f"The predictions agree on {count(result.rows_agreeing, 'row')}."
    if result.swaps:
        agree = (
            f"The models agree on whether the prediction is {result.swaps[0].threshold} for "
            f"{result.rows_agreeing:,} of {count(result.rows, 'row')}."
        )
    if not result.most_different:
        return [text(agree, "bold")]
    prediction_digits = Digits.fitting(
        prediction for row in result.most_different for prediction in row.predictions
    )
    rows: list[list[Cell]] = [
        [
            str(row.row),
            row.id or "",
            *map(prediction_digits.plain, row.predictions),
            digits.plain(row.distance),
            row.feature,
            signed_cell(digits, row.difference),
        ]
        for row in result.most_different
    ]
    columns = [figures("Row"), words("Id"), *map(figures, ("A", "B", "Sum |B − A|"))]
    columns += [words("Mainly from"), figures("B − A")]
    title = f"{agree} Of those rows, the contributions differ most on:"
    return [text(title, "bold"), Text(), table(columns, rows)]


def paired_bars(result: ModelComparison, options: Options, top: int) -> list[Panel]:
    """Model A's bar above model B's, for each feature."""
    lines = result.largest(top)
    names = [line.label or line.name for line in _differences(result, options, top).lines]

    if result.pair:
        title = record_title(result.pair[0])
        quantity = "contribution"
    else:
        rows = rows_title(result.rows, result.rows_in_file)
        title = titled(f"Over {rows}", result.setting.class_)
        quantity = "mean absolute contribution"
    method = file_caption(result, options, _has_errors(result, top))
    by_model = ([line.a for line in lines], [line.b for line in lines])
    styles = ((FIRST, ""), (SECOND, "////"))

    def draw(axes: Any) -> None:
        for side, (colour, hatch) in enumerate(styles):
            margins = options.z * np.array([figure.combined_error for figure in by_model[side]])
            axes.barh(
                np.arange(len(lines)) + 0.38 * side - 0.19,
                [figure.value for figure in by_model[side]],
                height=0.36,
                color=colour,
                hatch=hatch,
                edgecolor="white",
                linewidth=0,
                xerr=margins if margins.any() else None,
                error_kw=ERROR_BARS,
                label=label(f"{'AB'[side]}: {result.models[side]}"),
            )
        axes.axvline(0, color=GREY, lw=0.8)
        axes.use_sticky_edges = False
        by_rows(axes, names, title, f"{quantity} to {axis_label(result.setting)}\n{method}")
        if not axes.figure.legends:
            axes.figure.legend(loc="outside upper right", ncols=2, frameon=False)

    return [(rows_height(len(lines)) + 0.3, draw)]


COMPARISON = Display(
    ModelComparison.to_json, ModelComparison.to_frame, comparison_table, paired_bars
)
