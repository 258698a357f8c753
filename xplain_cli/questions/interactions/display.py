"""One row's interactions as a table and a bar chart."""

from typing import Any

import numpy as np

from xplain_cli.core.options import Options
from xplain_cli.questions.interactions.answer import Interactions
from xplain_cli.render.axes import (
    GREY,
    Panel,
    by_rows,
    rows_height,
    signed_bars,
)
from xplain_cli.render.layout import (
    BARS,
    Block,
    bars,
    bold,
    figures,
    framed,
    margin_cells,
    signed_cell,
    table,
    words,
)
from xplain_cli.render.result import Display
from xplain_cli.render.wording import Digits, Line, axis_label, caption, row_title


def interaction_lines(result: Interactions, options: Options, top: int) -> list[Line]:
    lines = [(" × ".join(features), size, error) for features, size, error in result.largest(top)]
    name = f"(remainder: sets of more than {result.order})"
    lines.append((name, result.remainder, result.remainder_error))
    return [(name, size, options.z * error) for name, size, error in lines]


def interactions_caption(result: Interactions, options: Options) -> str:
    has_errors = any(error for *_, error in interaction_lines(result, options, 1))
    method = "exact" if result.setting.is_whole else ""
    return caption(result.setting, method, options.confidence if has_errors else None)


def interactions_table(result: Interactions, options: Options, top: int) -> list[Block]:
    names, sizes, errors = zip(*interaction_lines(result, options, top), strict=True)
    digits = Digits.fitting(sizes)
    signed = [signed_cell(digits, size) for size in sizes]
    rows = [
        bold("Baseline", digits.plain(result.baseline)),
        *zip(names, signed, margin_cells(digits, errors), bars(sizes, 21), strict=True),
        bold("Prediction", digits.plain(result.prediction)),
    ]
    return framed(
        row_title(result.row, result.id, result.setting.class_),
        [table([words("Features"), figures("Interaction"), figures("Error"), BARS], rows)],
        "One feature: its effect alone. Several: what they add by acting together.",
        interactions_caption(result, options),
    )


def interaction_bars(result: Interactions, options: Options, top: int) -> list[Panel]:
    names, sizes, errors = zip(*interaction_lines(result, options, top), strict=True)

    def draw(axes: Any) -> None:
        axes.axvline(0, color=GREY, lw=0.8)
        places = np.arange(len(names))
        signed_bars(axes, places, np.array(sizes), np.zeros(len(names)), np.array(errors))
        what = f"interaction, in {axis_label(result.setting)}"
        title = row_title(result.row, result.id, result.setting.class_)
        by_rows(axes, list(names), title, f"{what}\n{interactions_caption(result, options)}")

    return [(rows_height(len(names)), draw)]


INTERACTIONS = Display(
    Interactions.to_json, Interactions.to_frame, interactions_table, interaction_bars
)
