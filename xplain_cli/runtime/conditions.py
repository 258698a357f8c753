"""Read, write and test conditions of the form COLUMN OP VALUE. Nothing is evaluated as code.

The explorable page tests its conditions by the same rules, in report/explore_conditions.js.
"""

import operator
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

import numpy as np
import pandas as pd

from xplain_cli.core.arrays import Mask
from xplain_cli.core.errors import UsageError, XplainError
from xplain_cli.core.feedback import doubt, notice
from xplain_cli.core.records import plain
from xplain_cli.core.text import loose, nearest, option, quote
from xplain_cli.io.numbers import parse_number, without_currency
from xplain_cli.models.column import Kind
from xplain_cli.runtime.cells import Cells
from xplain_cli.schema.dates import ISO, parse_dates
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
# As in pandas, a name stands between backticks, and a backtick inside it is doubled.
_IN_BACKTICKS = re.compile(r"\s*`((?:[^`]|``)+)`\s*")
_QUOTES = "'\""
_EXACT = 2**53  # Longer whole numbers, such as ids, are compared as text.


@dataclass(frozen=True)
class Condition:
    """A condition such as `age>=30`, in its three parts. The value is still text."""

    column: str
    op: str
    value: str
    named_by: str  # the option that it came from, for messages

    @classmethod
    def parse(cls, text: str, keyword: str, header: Sequence[str]) -> "Condition":
        """Read a condition that was given to the option with this `keyword`.

        Names and values may both hold operators, as in `age>=30=1` and `income=>50K`, so the
        `header` settles which operator parts them.
        """
        form = "COLUMN=VALUE" if keyword == "set" else "COLUMN OP VALUE, such as 'age>=30'"
        operator_at = _find_operator(text, header)
        if operator_at is None or not text[: operator_at.start()].strip():
            raise UsageError(f"{option(keyword)} cannot be {quote(text)}", f"write it as {form}")

        column = column_name(text[: operator_at.start()], header)
        whole_name = column_name(text, header)
        if not _is_column(column, header) and _is_column(whole_name, header):
            example = write_condition(whole_name, "=", "VALUE")
            raise UsageError(
                f"{option(keyword)} cannot be {quote(text)}, which is only the name of a column",
                f"give a value too, as in {quote(example)}",
            )
        op = "=" if operator_at[0] == "==" else operator_at[0]
        return cls(column, op, _unquoted(text[operator_at.end() :]), option(keyword))

    def __str__(self) -> str:
        return write_condition(self.column, self.op, self.value)

    @property
    def is_ordering(self) -> bool:
        """Whether the operator is one of <, <=, > and >=."""
        return self.op not in ("=", "!=")

    def refusal(self, problem: str, fix: str) -> XplainError:
        """An error that quotes this condition, for the caller to raise."""
        return XplainError(f"In {self.named_by} {quote(self)}, {problem}", fix)


def write_condition(column: str, op: str, value: str) -> str:
    """The text that `Condition.parse` reads back as these three parts."""
    return f"{written_name(column)}{op}{written_value(value)}"


def written_name(column: str) -> str:
    """A column's name for a condition, in backticks if it could be misread without them."""
    is_plain = not re.search("[`<>=]|!$", column)
    if is_plain and column_name(column, ()) == column:
        return column
    return "`{}`".format(column.replace("`", "``"))


def written_value(value: str) -> str:
    """A value for a condition, in quotes if it could be misread without them."""
    is_plain = not _OPERATOR.search(value) and _unquoted(value) == value
    return value if is_plain else f'"{value}"'


def column_name(text: str, header: Sequence[str]) -> str:
    """The name that a text gives, without quotes or backticks that are no part of the name."""
    if text.strip() in header:
        return text.strip()
    in_backticks = _IN_BACKTICKS.fullmatch(text)
    return in_backticks[1].replace("``", "`") if in_backticks else _unquoted(text)


def _find_operator(text: str, header: Sequence[str]) -> re.Match[str] | None:
    """The operator after the longest name of a column, or the first one if no name is known."""
    in_backticks = _IN_BACKTICKS.match(text)
    start = in_backticks.end() if in_backticks else 0
    operators = list(_OPERATOR.finditer(text, start))
    # A name may also end in what looks like half of an operator, as `new!` does in `new!=1`.
    halves = [_OPERATOR.match(text, whole.start() + 1) for whole in operators if len(whole[0]) > 1]
    for candidate in [*reversed(operators), *halves]:
        if candidate and _is_column(column_name(text[: candidate.start()], header), header):
            return candidate
    return operators[0] if operators else None


def _is_column(name: str, header: Sequence[str]) -> bool:
    return bool(match([name], header)[0])


def _unquoted(text: str) -> str:
    """The text without the spaces and the one pair of quotation marks around it."""
    text = text.strip()
    return text[1:-1] if len(text) > 1 and text[0] == text[-1] and text[0] in _QUOTES else text


def holds_float32(reader: Reader, position: int) -> bool:
    """Whether a column's numbers are 32-bit floats, in the table or once read for the model."""
    dtypes = [reader.source.first.cells[position].dtype]
    for column, read_from in zip(reader.columns, reader.positions, strict=True):
        if read_from == position:
            dtypes.append(column.dtype)
    return any(map(_is_float32, dtypes))


def _is_float32(dtype: Any) -> bool:
    if isinstance(dtype, pd.CategoricalDtype):
        dtype = dtype.categories.dtype
    return bool(getattr(dtype, "numpy_dtype", dtype) == np.float32)


def typed_number(text: str, decimal: str | None) -> float | None:
    """Parse a number that the user typed, with the file's `decimal` mark or else with a point.

    Returns None if it is no number.
    """
    text = without_currency(text)
    number = parse_number(text, decimal)
    return parse_number(text, ".") if number is None else number


def model_column(reader: Reader, position: int) -> int | None:
    """The index of the model's column that is read from this position in the table.

    It is None if there is no such column, or if it cannot take texts as levels.
    """
    kinds = (Kind.LEVELS, Kind.CATEGORY, Kind.LABEL, Kind.TEXT, Kind.AS_GIVEN)
    places = [index for index, read_from in enumerate(reader.positions) if read_from == position]
    return places[0] if places and reader.columns[places[0]].kind in kinds else None


def as_levels(reader: Reader, index: int, cells: Sequence[Any]) -> list[str | None]:
    """Each cell as the text that the model gets, or None where it gets no text."""
    texts = ["" if cell is None else str(plain(cell)) for cell in cells]
    if reader.columns[index].kind == Kind.AS_GIVEN:
        kind = pd.api.types.infer_dtype(reader.source.first.cells[reader.positions[index]])
        return [text if kind in ("string", "categorical") else None for text in texts]
    converted = reader.convert_texts(index, reader.columns[index], texts)
    return [level if isinstance(level, str) else None for level in converted]


def meet_all(tests: Sequence["CellTest"], masks: Iterable[Mask]) -> Mask:
    """Combine each test's mask into one of the rows that meet them all.

    Several `=` on one column are alternatives, so a row need meet only one of those.
    """
    alternatives: dict[object, list[Mask]] = {}
    for test, mask in zip(tests, masks, strict=True):
        key = test.position if test.condition.op == "=" else test
        alternatives.setdefault(key, []).append(mask)
    meets_group = [np.any(group, axis=0) for group in alternatives.values()]
    return np.asarray(np.all(meets_group, axis=0))


@dataclass(frozen=True)
class _Period:
    """A date in a condition. It stands for the whole of its unit, such as all of a day."""

    start: pd.Timestamp
    unit: str | None  # NumPy's code, or None for a moment

    def starts_of(self, dates: pd.Series) -> pd.Series:
        """Each date, moved back to the start of the day, month or year that holds it."""
        if self.unit is None:
            return dates
        starts = dates.to_numpy().astype(f"datetime64[{self.unit}]")
        return pd.Series(starts.astype("datetime64[s]"))


def _unit_of(text: str, date: pd.Timestamp, date_format: str) -> str | None:
    """NumPy's code for the span of time that a date's text names, or None for a moment."""
    if date_format == ISO and re.fullmatch(r"\d{4}", text):
        return "Y"
    if date_format == ISO and re.fullmatch(r"\d{4}-\d\d?", text):
        return "M"
    counts_seconds = date_format.startswith("Unix")
    has_time = date != date.normalize() or re.search(r"\d[:T]\d", text)
    return None if counts_seconds or has_time else "D"


class CellTest:
    """A condition on one column of a table. Call it on that column's cells to get a mask.

    The condition's value is read as a number, a date, a text or a blank, to suit the column.
    `has_met_value` stays false while a text has matched no cell, which suggests a misspelling.
    """

    def __init__(self, condition: Condition, reader: Reader, position: int) -> None:
        self.condition = condition
        self.position = position
        self.has_met_value = False
        self._reader = reader
        self._table_column = Cells(reader, position)
        is_number = typed_number(condition.value, ",") is not None
        self._decimal = self._table_column.decimal if is_number else reader.decimal
        self._date_format = self._table_column.date_format
        self._cells = self._table_column.first  # the distinct ones of the first chunk
        self._model_column = model_column(reader, position)
        self._value = self._read_value()
        self._level = self._as_level()
        self._check_value()

    def _check_value(self) -> None:
        """Refuse a text that is to be put in order, or compared with a column of numbers."""
        condition = self.condition
        is_text = isinstance(self._value, str) and self._level is None
        if is_text and condition.is_ordering:
            problem = f"{quote(condition.value)} is neither a number nor a date"
            raise condition.refusal(problem, "give one, or compare text with = or !=")
        filled = [cell for cell in self._cells if not self._table_column.is_blank(cell)]
        holds_numbers = filled and all(self._number(cell) is not None for cell in filled)
        if is_text and self._value and holds_numbers and self._number(condition.value) is None:
            problem = f"{quote(condition.value)} is not a number, as that column's cells are"
            raise condition.refusal(problem, "give one number, after =, !=, <, <=, > or >=")

    def _read_value(self) -> _Period | float | str:
        """The condition's value: a period for a column of dates, or else a number or a text."""
        text = self.condition.value
        if text and self._table_column.holds_dates:
            return self._read_period(text)
        number = typed_number(text, self._decimal)
        if number is None or np.isnan(number):
            return loose(text)
        if abs(number) >= _EXACT and not self.condition.is_ordering and text.isdecimal():
            return text
        return number

    def _read_period(self, text: str) -> _Period:
        """A date as the file would write it, or else in ISO's form, on the column's own clock."""
        for date_format in filter(None, (self._date_format, ISO)):
            date = parse_dates([text], date_format).iloc[0]
            if pd.isna(date):
                continue
            zone = getattr(self._reader.source.first.cells[self.position].dtype, "tz", None)
            if zone is not None and date.tz is not None:
                date = date.tz_convert(zone)
            date = date.tz_localize(None)
            return _Period(date, _unit_of(text, date, date_format))
        raise self.condition.refusal(f"{quote(text)} is not a date", "write it as YYYY-MM-DD")

    def _as_level(self) -> str | None:
        """The value as the model gets it, if that is one of the texts that it keeps apart."""
        if self._model_column is None or self.condition.is_ordering or self._date_format:
            return None
        value, *cells = as_levels(
            self._reader, self._model_column, [self.condition.value, *self._cells]
        )
        known = {*cells, *self._reader.columns[self._model_column].levels}
        return value if self.condition.value and value in known else None

    def doubt_spelling(self, where: str) -> None:
        """Raise a doubt that no cell held the value, or a notice if the model knows that level.

        After `!=`, a misspelt value would leave out nothing. `where` names the cells, for the
        message.
        """
        value = self.condition.value
        texts = [str(plain(cell)) for cell in self._cells]
        if self._level is not None:  # The model knows it.
            notice(f"No {where} holds {quote(value)}.")
            return
        close = nearest(value, texts)
        hint = f"The nearest is {quote(close)}." if close else ""
        if _OPERATOR.search(value):
            hint = f"Give each condition its own {self.condition.named_by}."
        doubt("condition", f"No {where} holds {quote(value)}. {hint or 'Check its spelling.'}")

    def _number(self, cell: Any) -> float | None:
        """A cell as a float, or None if it is no number."""
        if isinstance(cell, str):
            return parse_number(without_currency(cell), self._decimal)
        return float(cell) if hasattr(cell, "__float__") else None

    def _dates(self, distinct: list[Any]) -> pd.Series:
        """The cells as times on their own clocks, whatever their offsets from UTC."""
        local = [
            cell.replace(tzinfo=None) if isinstance(cell, datetime) else cell for cell in distinct
        ]
        return self._table_column.dates(local)

    def _is_blank(self, cell: Any) -> bool:
        """Whether a cell is blank. A word such as 'None' is not, if the model has it as a level."""
        if not self._table_column.is_blank(cell):
            return False
        if self._model_column is None or cell is None or not cell.strip():
            return True
        return cell not in self._reader.columns[self._model_column].levels

    def _comparable(self, distinct: list[Any], is_float32: bool) -> tuple[pd.Series, Any]:
        """The cells and the condition's value, both in the form in which they are compared."""
        value = self._value
        if self._level is not None and self._model_column is not None:
            levels = as_levels(self._reader, self._model_column, distinct)
            return pd.Series(levels, dtype=object), self._level
        if isinstance(value, _Period):
            return value.starts_of(self._dates(distinct)), value.start
        if isinstance(value, float):
            numbers = pd.Series([self._number(cell) for cell in distinct], dtype=float)
            if not is_float32:
                return numbers, value
            # The 32-bit float that prints as 0.3 lies above the 64-bit one, so both are rounded.
            with np.errstate(over="ignore"):
                return numbers.astype(np.float32).astype(float), float(np.float32(value))
        if not value:
            return pd.Series(["" if self._is_blank(cell) else "filled" for cell in distinct]), ""
        texts = ["" if cell is None else loose(str(plain(cell))) for cell in distinct]
        return pd.Series(texts, dtype=object), value

    def __call__(self, cells: pd.Series, lenient: bool = False) -> Mask:
        """A mask of the cells that meet the condition.

        Unless `lenient`, a cell that cannot be put in order is an error.
        """
        codes, filled = pd.factorize(cells)
        distinct = [*filled.astype(object), None]  # Code -1 is a typed blank.
        is_float32 = _is_float32(cells.dtype) or holds_float32(self._reader, self.position)
        values, value = self._comparable(distinct, is_float32)

        is_blank = np.array([self._table_column.is_blank(cell) for cell in distinct])
        unreadable = values.isna().to_numpy() & ~is_blank
        if self.condition.is_ordering and unreadable.any() and not lenient:
            cell = quote(distinct[unreadable.argmax()])
            kind = "number" if isinstance(value, float) else "date"
            raise self.condition.refusal(
                f"row {cells.index[(codes == unreadable.argmax()).argmax()]} has {cell}, which is "
                f"not a {kind}",
                f"compare with = or !=, or read it as a blank with {option('missing', cell)}",
            )
        may_be_misspelt = isinstance(value, str) and bool(value)
        self.has_met_value |= not may_be_misspelt or (values == value).any()
        return np.asarray(COMPARISONS[self.condition.op](values, value).to_numpy(bool)[codes])
