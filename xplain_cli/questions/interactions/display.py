"""One row's interactions as a table and a bar chart."""

from xplain_cli.core.options import Options
from xplain_cli.questions.interactions.answer import Interactions
from xplain_cli.render.axes import Panel
from xplain_cli.render.layout import BARS, Block, words
from xplain_cli.render.ranked import Line, RankedTable, Total, margin_column, size_column
from xplain_cli.render.result import Display
from xplain_cli.render.wording import Digits, axis_label, caption, row_title


def _interactions(result: Interactions, options: Options, top: int) -> RankedTable:
    """The `top` largest interactions, between the baseline and the prediction."""
    lines = [
        Line(" × ".join(line.features), line.interaction, [options.z * line.background_error])
        for line in result.largest(top)
    ]
    remainder = f"(remainder: sets of {result.order + 1}+ features)"
    lines.append(Line(remainder, result.remainder, [options.z * result.remainder_error]))
    has_errors = any(line.total_margin for line in lines)
    method = "exact" if result.setting.is_whole else ""
    return RankedTable(
        [words("Features"), size_column("Interaction"), margin_column(), BARS],
        lines,
        Digits.fitting(line.size for line in lines),
        title=row_title(result.row, result.id, result.setting.class_),
        caption=caption(result.setting, method, options.confidence if has_errors else None),
        totals_above=[Total("Baseline", result.baseline)],
        totals_below=[Total("Prediction", result.prediction)],
        bar_width=21,
    )


def interactions_table(result: Interactions, options: Options, top: int) -> list[Block]:
    note = (
        "A single feature's line is its effect alone, which is not its contribution. A line for "
        "several is what they add beyond their separate effects."
    )
    return _interactions(result, options, top).as_blocks([note])


def interaction_bars(result: Interactions, options: Options, top: int) -> list[Panel]:
    interactions = _interactions(result, options, top)
    quantity = f"interaction, in {axis_label(result.setting)}"
    return [interactions.bar_chart([quantity, interactions.caption])]


INTERACTIONS = Display(
    Interactions.to_json, Interactions.to_frame, interactions_table, interaction_bars
)
