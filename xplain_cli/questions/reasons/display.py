"""Reasons as tables."""

import math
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

_ROWS_SHOWN = 10  # in the printed form of a result with several rows


def reasons_table(result: Reasons, options: Options, _top: int) -> list[Block]:
    """One row's prediction and reasons, with a note if the last is a close call."""
    (record,) = result.records()
    reasons = record["reasons"]
    page: list[Block] = [
        text(record_title(result.explanation), "bold"),
        text(result.opening),
        Text(),
    ]
    page += [text(f"Prediction: {number(record['prediction'])}", "bold"), Text()]
    if reasons:
        page.append(_numbered(reasons, options))
    else:
        page.append(text("No feature pushes toward the adverse side by more than its error."))
    if record["close_call"]:
        rival = result.sentence_of(0, result.runner_up[0]).text
        near_tie = (
            f"Near tie: reason {len(reasons)} is within the margin of error of the next one, "
            f"which is left out: {rival}"
        )
        page += [Text(), text(near_tie)]
    return [*page, Text(), text(record_caption(result.explanation, options), "dim")]


def _numbered(reasons: list[dict[str, Any]], options: Options) -> Block:
    """A table of one row's reasons, which come as `Reasons.records` gives them."""
    digits = Digits.fitting(reason["contribution"] for reason in reasons)
    errors = [math.hypot(reason["std_error"], reason["background_error"]) for reason in reasons]
    margins = digits.margins(options.z * error for error in errors)
    rows: list[list[Cell]] = [
        [
            str(place + 1),
            reason["code"] or "",
            reason["wording"],
            cell(reason["value"]),
            signed_cell(digits, reason["contribution"]),
            text(margins[place], "dim"),
            text("protected" if reason["protected"] else "", "bold"),
        ]
        for place, reason in enumerate(reasons)
    ]
    columns = [figures(), words("Code"), words("Reason"), words("Value")]
    return table([*columns, figures("Contribution"), figures("Error"), words("")], rows)


def _rows_table(result: Reasons) -> list[Block]:
    """The first few of several rows, a line for each."""
    first = result[:_ROWS_SHOWN]
    digits = Digits.fitting(first.explanation.prediction)
    rows = [
        [
            str(label),
            record["id"] or "",
            digits.plain(record["prediction"]),
            "; ".join(map(_marked_wording, record["reasons"])),
            "near tie for last reason" if record["close_call"] else "",
        ]
        for label, record in zip(first.explanation.index, first.records(), strict=True)
    ]
    columns = [words("Index"), words("Id"), figures("Prediction"), words("Reasons"), words("")]
    page: list[Block] = [text(result.opening), Text(), table(columns, rows)]
    more = len(result) - len(rows)
    if more:
        page.append(text(f"And {count(more, 'more row')}; to_frame() has all.", "dim"))
    return page


def _marked_wording(reason: dict[str, Any]) -> str:
    wording: str = reason["wording"]
    return f"{wording} (protected)" if reason["protected"] else wording


REASONS: Display[Reasons] = Display(
    lambda part, _top: next(part.records()), Reasons.to_frame, reasons_table
)


@dataclass(frozen=True, eq=False, repr=False)
class ReasonsResult(Result[Reasons]):
    """A result with a part for each row. They stay in one `Reasons`, as there may be millions."""

    _parts: Any

    def __getitem__(self, index: int | slice) -> Self:
        return replace(self, _parts=self._parts[index])

    def _json_lines(self, top: int | None) -> Iterator[dict[str, Any]]:
        return (record | {"reasons": record["reasons"][:top]} for record in self._parts.records())

    def to_frame(self) -> pd.DataFrame:
        return self._parts.to_frame().set_axis(self._parts.explanation.index)

    def _pages(self) -> list[list[Block]]:
        return [_rows_table(self._parts)] if len(self) > 1 else super()._pages()
