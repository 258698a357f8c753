"""Reasons as tables."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import pandas as pd
from rich.text import Text
from typing_extensions import Self

from xplain_cli.core.options import Options
from xplain_cli.core.text import count, number
from xplain_cli.questions.reasons.answer import Reasons
from xplain_cli.render.layout import (
    Block,
    Cell,
    figures,
    signed_cell,
    table,
    text,
    words,
)
from xplain_cli.render.result import Display, Result
from xplain_cli.render.wording import (
    Digits,
    cell,
    record_caption,
    record_title,
)

_ROWS_SHOWN = 10


def reasons_table(result: Reasons, options: Options, _top: int) -> list[Block]:
    """For one row."""
    found, (record,) = result.explanation, result.records()
    reasons = record["reasons"]
    page: list[Block] = [text(record_title(found), "bold"), text(result.opening), Text()]
    page += [text(f"Prediction: {number(record['prediction'])}", "bold"), Text()]
    if reasons:
        sizes = [each["contribution"] for each in reasons]
        digits = Digits.fitting(sizes)
        errors = [abs(complex(each["std_error"], each["background_error"])) for each in reasons]
        margins = digits.margins(options.z * error for error in errors)
        rows: list[list[Cell]] = [
            [
                str(place + 1),
                each["code"] or "",
                each["wording"],
                cell(each["value"]),
                signed_cell(digits, sizes[place]),
                text(margins[place], "dim"),
                text("protected" * each["protected"], "bold"),
            ]
            for place, each in enumerate(reasons)
        ]
        columns = [figures(), words("Code"), words("Reason"), words("Value")]
        page.append(table([*columns, figures("Contribution"), figures("Error"), words("")], rows))
    else:
        page.append(text("No feature pushes toward the adverse side by more than its error."))
    if record["close_call"]:
        rival = result.said(0, result.runner_up[0]).text
        near_tie = (
            f"Near tie: reason {len(reasons)} is within the margin of error of the next one, "
            f"which is left out: {rival}"
        )
        page += [Text(), text(near_tie)]
    return [*page, Text(), text(record_caption(found, options), "dim")]


def _rows_table(result: Reasons) -> list[Block]:
    """The first few of several rows, a line for each."""
    first = result[:_ROWS_SHOWN]
    digits = Digits.fitting(first.explanation.prediction)
    rows = [
        [
            str(label),
            record["id"] or "",
            digits.plain(record["prediction"]),
            "; ".join(
                each["wording"] + " (protected)" * each["protected"] for each in record["reasons"]
            ),
            "near tie for last reason" * record["close_call"],
        ]
        for label, record in zip(first.explanation.index, first.records(), strict=True)
    ]
    columns = [words("Index"), words("Id"), figures("Prediction"), words("Reasons"), words("")]
    more = len(result) - len(rows)
    ending = [text(f"And {count(more, 'more row')}; to_frame() has all.", "dim")] * bool(more)
    return [text(result.opening), Text(), table(columns, rows), *ending]


REASONS: Display[Reasons] = Display(
    lambda part, _top: next(part.records()), Reasons.to_frame, reasons_table
)


@dataclass(frozen=True, eq=False, repr=False)
class ReasonsResult(Result[Reasons]):
    """A part for each row. They stay in one `Reasons`, since there may be millions."""

    _parts: Any

    def __getitem__(self, index: int | slice) -> Self:
        return replace(self, _parts=self._parts[index])

    def _json_lines(self, top: int | None) -> Iterator[dict[str, Any]]:
        return (each | {"reasons": each["reasons"][:top]} for each in self._parts.records())

    def to_frame(self) -> pd.DataFrame:
        return self._parts.to_frame().set_axis(self._parts.explanation.index)

    def _pages(self) -> list[list[Block]]:
        return [_rows_table(self._parts)] if len(self) > 1 else super()._pages()
