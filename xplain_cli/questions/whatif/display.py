"""The ways to change a row, as a table and as waterfalls."""

from typing import Any, NamedTuple

import numpy as np
from rich.text import Text

from xplain_cli.core.options import Options
from xplain_cli.core.text import count, number
from xplain_cli.questions.whatif.answer import NONE_EXISTS, FeatureChange, WhatIf
from xplain_cli.render.axes import Panel, by_rows, rows_height, waterfall_steps
from xplain_cli.render.layout import Block, Cell, figures, signed_cell, table, text, words
from xplain_cli.render.result import Display
from xplain_cli.render.wording import Digits, axis_label, cell, row_title

NOT_CAUSES = "This describes the model, not causes in the world."


def whatif_title(result: WhatIf) -> str:
    return row_title(result.row, result.id, result.class_)


class _ChangedColumn(NamedTuple):
    name: str
    old: str
    new: str


def _changed_columns(change: FeatureChange) -> list[_ChangedColumn]:
    """The change as text. A group of columns gives one for each of its columns that changes."""
    name, old, new, _ = change
    if not isinstance(old, dict):
        return [_ChangedColumn(name, cell(old), cell(new))]
    return [
        _ChangedColumn(column, cell(old[column]), cell(new[column]))
        for column in old
        if old[column] != new[column]
    ]


def whatif_table(result: WhatIf, _options: Options, _top: int) -> list[Block]:
    """The row's prediction, then its ways or why it has none, and how far the search went."""
    sizes = [change.contribution for way in result.options for change in way.changes]
    digits = Digits.fitting(sizes or [result.prediction])
    goal = "" if result.threshold is None else f"; wanted: {result.threshold}"
    now = f"Now: {_prediction_words(result.prediction, result.score, digits)}{goal}"
    page: list[Block] = [text(whatif_title(result), "bold"), text(now), Text()]

    rows = _rows_of_ways(result, digits)
    if rows:
        columns = [figures("Option"), words("Feature"), words("From"), words("To")]
        page.append(table([*columns, figures("Contribution"), figures("Prediction")], rows))
    else:
        page.append(text(_why_no_changes(result)))
    if result.nearest is not None:
        nearest = number(result.nearest)
        page.append(text(f"The closest prediction that any candidate reached is {nearest}."))

    how = [axis_label(result)]
    if result.evaluations:
        kind = "complete" if result.complete else "partial"
        how.append(f"{kind} search of {count(result.evaluations, 'candidate')}")
    return [*page, Text(), text(NOT_CAUSES, "dim"), text(" · ".join(how), "dim")]


def _prediction_words(prediction: float, score: float, digits: Digits) -> str:
    """The prediction as text, followed by `score` if that differs, as it does under --raw.

    `score` is the probability or value that a threshold refers to. Users know it as `@prediction`.
    """
    if score == prediction:
        return digits.plain(prediction)
    return f"{digits.plain(prediction)} (@prediction {number(score)})"


def _rows_of_ways(result: WhatIf, digits: Digits) -> list[list[Cell]]:
    """A table row for each changed column, with an empty row between ways."""
    option_column = 0
    contribution_column = 4
    prediction_column = 5
    rows: list[list[Cell]] = []
    for way_number, way in enumerate(result.options, start=1):
        lines: list[list[Cell]] = []
        for change in way.changes:
            lines += [["", *changed, "", ""] for changed in _changed_columns(change)]
            lines[-1][contribution_column] = signed_cell(digits, change.contribution)
        if lines:
            if result.threshold is not None:  # Without one, the only way is what was set.
                lines[0][option_column] = str(way_number)
            after = _prediction_words(way.prediction, way.score, digits)
            lines[-1][prediction_column] = text(after, "bold")
        if rows:
            rows.append([""])
        rows += lines
    return rows


def _why_no_changes(result: WhatIf) -> str:
    if result.options:
        return "Nothing changes."
    if result.status == NONE_EXISTS:
        return "No way exists: every allowed mix of the background's values was tried."
    return f"No way was found among {count(result.evaluations, 'candidate')}; one may exist."


def whatif_waterfalls(result: WhatIf, _options: Options, _top: int) -> list[Panel]:
    """A waterfall for each way. With no way, one plot shows the row beside its threshold."""
    title = whatif_title(result)
    if not result.options:
        return [_waterfall(result, [], f"{title} · no way found")]
    if len(result.options) == 1:
        return [_waterfall(result, result.options[0].changes, title)]
    return [
        _waterfall(result, way.changes, f"{title} · option {way_number}")
        for way_number, way in enumerate(result.options, start=1)
    ]


def _waterfall(result: WhatIf, changes: list[FeatureChange], title: str) -> Panel:
    """A plot that steps from the row's prediction through each of these changes."""
    labels = [_change_label(change) for change in changes]
    sizes = np.array([change.contribution for change in changes])

    def draw(axes: Any) -> None:
        below = axis_label(result)
        if result.threshold is not None and result.score == result.prediction:
            axes.axvline(result.threshold.value, color="black", lw=0.8, linestyle="--")
            below += f"; wanted: {result.threshold}, the dashed line"
        waterfall_steps(axes, result.prediction, sizes, np.zeros(len(sizes)))
        for figure in axes.texts:  # The dashed line passes behind them.
            figure.set_bbox({"facecolor": "white", "linewidth": 0, "pad": 1})
        by_rows(axes, ["Now", *labels, "After"], title, below)

    return rows_height(len(labels) + 2) - 0.3, draw


def _change_label(change: FeatureChange) -> str:
    return ", ".join(f"{name}: {old} → {new}" for name, old, new in _changed_columns(change))


WHATIF = Display(WhatIf.to_json, WhatIf.to_frame, whatif_table, whatif_waterfalls)
