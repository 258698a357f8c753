"""Conditions of the form COLUMN OP VALUE. Nothing in one is evaluated as code."""

import operator
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from xplain_cli.core.arrays import Array
from xplain_cli.core.errors import UsageError, XplainError
from xplain_cli.core.feedback import doubt, notice
from xplain_cli.core.records import plain
from xplain_cli.core.text import loose, nearest, option, quote
from xplain_cli.io.numbers import parse_number, without_currency
from xplain_cli.models.column import Kind
from xplain_cli.runtime.cells import Cells
from xplain_cli.schema.dates import parse_dates
from xplain_cli.schema.matching import match
from xplain_cli.schema.reader import Reader

PREDICTION = "@prediction"
COMPARISONS = {
    "=": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
_OPERATOR = re.compile("!=|<=|>=|==|=|<|>")
_EXACT = 2**53  # Longer whole numbers, such as ids, are compared as text.


@dataclass(frozen=True)
class Condition:
    column: str
    op: str
    value: str
    named_by: str  # the option that it came from, for messages

    @classmethod
    def parse(cls, text: str, keyword: str, header: Sequence[str]) -> "Condition":
        """The operator is the first one, unless a later one leaves a known column to its left."""
        splits = [
            (_unquoted(text[: hit.start()]), hit[0], _unquoted(text[hit.end() :]))
            for hit in _OPERATOR.finditer(text)
        ]
        if not splits or not splits[0][0]:
            form = "COLUMN=VALUE" if keyword == "set" else "COLUMN OP VALUE, such as 'age>=30'"
            raise UsageError(f"{option(keyword)} cannot be {quote(text)}", f"write it as {form}")
        column, op, value = next((s for s in splits if match([s[0]], header)[0]), splits[0])
        return cls(column, "=" if op == "==" else op, value, option(keyword))

    def __str__(self) -> str:
        return f"{self.column}{self.op}{self.value}"

    @property
    def is_ordering(self) -> bool:
        return self.op not in ("=", "!=")

    def refusal(self, problem: str, fix: str) -> XplainError:
        return XplainError(f"In {self.named_by} {quote(self)}, {problem}", fix)


def _unquoted(text: str) -> str:
    text = text.strip()
    return text[1:-1] if len(text) > 1 and text[0] == text[-1] and text[0] in "'\"" else text


def typed_number(text: str, decimal: str | None) -> float | None:
    """A number as the file would write it, or else with a decimal point."""
    text = without_currency(text)
    number = parse_number(text, decimal)
    return parse_number(text, ".") if number is None else number


def model_column(reader: Reader, position: int) -> int | None:
    """The model's column at this place in the table, if it may take texts as levels."""
    kinds = (Kind.LEVELS, Kind.CATEGORY, Kind.LABEL, Kind.TEXT, Kind.AS_GIVEN)
    places = [index for index, each in enumerate(reader.positions) if each == position]
    return places[0] if places and reader.columns[places[0]].kind in kinds else None


def as_levels(reader: Reader, index: int, cells: Sequence[Any]) -> list[str | None]:
    """Each cell as the text that the model gets, or None where it gets no text."""
    texts = ["" if cell is None else str(plain(cell)) for cell in cells]
    if reader.columns[index].kind == Kind.AS_GIVEN:
        kind = pd.api.types.infer_dtype(reader.source.first.cells[reader.positions[index]])
        return [text if kind in ("string", "categorical") else None for text in texts]
    found = reader.convert_texts(index, reader.columns[index], texts)
    return [each if isinstance(each, str) else None for each in found]


def meet_all(tests: Sequence["CellTest"], masks: Iterable[Array]) -> Array:
    """From each test's mask. Several `=` on one column are alternatives."""
    groups: dict[object, list[Array]] = {}
    for test, mask in zip(tests, masks, strict=True):
        groups.setdefault(test.position if test.condition.op == "=" else test, []).append(mask)
    return np.asarray(np.all([np.any(each, axis=0) for each in groups.values()], axis=0))


class CellTest:
    """A condition on one column of a table. Its value is a number, a date, a text or a blank."""

    def __init__(self, condition: Condition, reader: Reader, position: int) -> None:
        self.condition, self.position = condition, position
        self.has_met_value = False
        self._reader, self._of = reader, Cells(reader, position)
        is_number = typed_number(condition.value, ",") is not None
        self._decimal = self._of.decimal if is_number else reader.decimal
        self._date_format, cells = self._of.date_format, self._of.first
        self._cells, self._column = cells, model_column(reader, position)
        self._value = self._read_value()
        self._level = self._as_level()
        is_text = isinstance(self._value, str) and self._level is None
        if is_text and condition.is_ordering:
            problem = f"{quote(condition.value)} is neither a number nor a date"
            raise condition.refusal(problem, "give one, or compare text with = or !=")
        filled = [cell for cell in cells if not self._of.is_blank(cell)]
        holds_numbers = filled and all(self._number(cell) is not None for cell in filled)
        if is_text and self._value and holds_numbers and self._number(condition.value) is None:
            problem = f"{quote(condition.value)} is not a number, as that column's cells are"
            raise condition.refusal(problem, "give one number, after =, !=, <, <=, > or >=")

    def _read_value(self) -> Any:
        text, first = self.condition.value, self._reader.source.first.cells[self.position]
        if text and self._of.holds_dates:
            for date_format in filter(None, (self._date_format, "ISO8601")):
                if pd.notna(date := parse_dates([text], date_format).iloc[0]):
                    return date.tz_localize(None)
            raise self.condition.refusal(f"{quote(text)} is not a date", "write it as YYYY-MM-DD")
        number = typed_number(text, self._decimal)
        if number is None or number != number:
            return loose(text)
        if abs(number) >= _EXACT and not self.condition.is_ordering and text.isdecimal():
            return text
        return float(np.float32(number)) if first.dtype == np.float32 else number

    def _as_level(self) -> str | None:
        """The value as the model gets it, if that is one of the texts that it keeps apart."""
        if self._column is None or self.condition.is_ordering or self._date_format:
            return None
        value, *cells = as_levels(self._reader, self._column, [self.condition.value, *self._cells])
        known = {*cells, *self._reader.columns[self._column].levels}
        return value if self.condition.value and value in known else None

    def doubt_spelling(self, where: str) -> None:
        """For a value that was never met. After `!=`, a slip of the pen would leave out nothing."""
        value, texts = self.condition.value, [str(plain(cell)) for cell in self._cells]
        if self._level is not None:  # The model knows it.
            notice(f"No {where} holds {quote(value)}.")
            return
        hint = f"The nearest is {quote(close)}." if (close := nearest(value, texts)) else ""
        if _OPERATOR.search(value):
            hint = f"Give each condition its own {self.condition.named_by}."
        doubt("condition", f"No {where} holds {quote(value)}. {hint or 'Check its spelling.'}")

    def _number(self, cell: Any) -> float | None:
        if isinstance(cell, str):
            return parse_number(without_currency(cell), self._decimal)
        return float(cell) if hasattr(cell, "__float__") else None

    def __call__(self, cells: pd.Series, lenient: bool = False) -> Array:
        """A mask. Unless `lenient`, a cell that cannot be put in order is an error."""
        codes, found = pd.factorize(cells)
        distinct = [*found.astype(object), None]  # Code -1 is a typed blank.
        blank, value = np.array([self._of.is_blank(cell) for cell in distinct]), self._value
        if self._level is not None and self._column is not None:
            value = self._level
            values = pd.Series(as_levels(self._reader, self._column, distinct), dtype=object)
        elif isinstance(value, str):
            values = pd.Series([loose(str(plain(cell))) for cell in distinct], dtype=object)
            values.iloc[-1] = ""
            if not value:  # Otherwise 'None' or 'NA' may be the level that is asked for.
                values[blank] = ""
        elif isinstance(value, float):
            values = pd.Series([self._number(cell) for cell in distinct], dtype=float)
        else:
            values = self._of.dates(distinct)
        unreadable = values.isna().to_numpy() & ~blank
        if self.condition.is_ordering and unreadable.any() and not lenient:
            cell = quote(distinct[unreadable.argmax()])
            kind = "number" if isinstance(value, float) else "date"
            raise self.condition.refusal(
                f"row {cells.index[(codes == unreadable.argmax()).argmax()]} has {cell}, which is "
                f"not a {kind}",
                f"compare with = or !=, or read it as a blank with {option('missing', cell)}",
            )
        self.has_met_value |= not isinstance(value, str) or not value or (values == value).any()
        return np.asarray(COMPARISONS[self.condition.op](values, value).to_numpy(bool)[codes])
