"""The ways to change a row, as a table and as waterfalls."""

from typing import Any

import numpy as np
from rich.text import Text

from xplain_cli.core.arrays import Array
from xplain_cli.core.options import Options
from xplain_cli.core.text import count, number
from xplain_cli.questions.whatif.answer import NONE_EXISTS, Change, WhatIf
from xplain_cli.render.axes import Panel, by_rows, rows_height, waterfall_steps
from xplain_cli.render.layout import Block, Cell, figures, signed_cell, table, text, words
from xplain_cli.render.result import Display
from xplain_cli.render.wording import Digits, axis_label, cell, row_title

NOT_CAUSES = "This describes the model, not causes in the world."


def whatif_title(result: WhatIf) -> str:
    return row_title(result.row, result.id, result.class_)


def changed_columns(change: Change) -> list[tuple[str, str, str]]:
    """The name, old value and new value. A group has those of each column that changes."""
    name, old, new, _ = change
    if not isinstance(old, dict):
        return [(name, cell(old), cell(new))]
    return [(each, cell(old[each]), cell(new[each])) for each in old if old[each] != new[each]]


def whatif_table(result: WhatIf, _options: Options, _top: int) -> list[Block]:
    sizes = [change.contribution for way in result.options for change in way.changes]
    digits = Digits.fitting(sizes or [result.prediction])

    def outcome(prediction: float, score: float) -> str:
        # Under --raw, the threshold is on the other scale.
        return digits.plain(prediction) + f" (@prediction {number(score)})" * (score != prediction)

    goal = "" if result.threshold is None else f"; wanted: {result.threshold}"
    now = f"Now: {outcome(result.prediction, result.score)}{goal}"
    page: list[Block] = [text(whatif_title(result), "bold"), text(now), Text()]
    rows: list[list[Cell]] = []
    for index, way in enumerate(result.options):
        lines: list[list[Cell]] = []
        for change in way.changes:
            lines += [["", *each, "", ""] for each in changed_columns(change)]
            lines[-1][4] = signed_cell(digits, change.contribution)
        if lines:
            lines[0][0] = str(index + 1) * (result.threshold is not None)
            lines[-1][5] = text(outcome(way.prediction, way.score), "bold")
        rows += [[""], *lines] if rows else lines
    if rows:
        columns = [figures("Option"), words("Feature"), words("From"), words("To")]
        page.append(table([*columns, figures("Contribution"), figures("Prediction")], rows))
    elif result.options:
        page.append(text("Nothing changes."))
    elif result.status == NONE_EXISTS:
        page.append(text("No way exists: every allowed mix of the background's values was tried."))
    else:
        page.append(
            text(f"No way was found among {count(result.evaluations, 'candidate')}; one may exist.")
        )
    if result.nearest is not None:
        page.append(
            text(f"The closest prediction that any candidate reached is {number(result.nearest)}.")
        )
    how = [axis_label(result)]
    if result.evaluations:
        kind = "complete" if result.complete else "partial"
        how.append(f"{kind} search of {count(result.evaluations, 'candidate')}")
    return [*page, Text(), text(NOT_CAUSES, "dim"), text(" · ".join(how), "dim")]


def whatif_waterfalls(result: WhatIf, _options: Options, _top: int) -> list[Panel]:
    """One for each way. With none, the row alone beside its threshold."""

    def panel(number: int, names: list[str], sizes: Array) -> Panel:
        def draw(axes: Any) -> None:
            below = axis_label(result)
            if result.threshold is not None and result.score == result.prediction:
                axes.axvline(result.threshold.value, color="black", lw=0.8, linestyle="--")
                below += f"; wanted: {result.threshold}, the dashed line"
            waterfall_steps(axes, result.prediction, sizes, np.zeros(len(sizes)))
            for figure in axes.texts:  # The dashed line passes behind them.
                figure.set_bbox({"facecolor": "white", "linewidth": 0, "pad": 1})
            way = f" · option {number}" * (len(result.options) > 1)
            way += " · no way found" * (not result.options)
            by_rows(axes, ["Now", *names, "After"], whatif_title(result) + way, below)

        return rows_height(len(names) + 2) - 0.3, draw

    return [
        panel(
            number,
            [", ".join("{}: {} → {}".format(*e) for e in changed_columns(c)) for c in changes],
            np.array([change.contribution for change in changes]),
        )
        for number, changes in enumerate([way.changes for way in result.options] or [[]], start=1)
    ]


WHATIF = Display(WhatIf.to_json, WhatIf.to_frame, whatif_table, whatif_waterfalls)
