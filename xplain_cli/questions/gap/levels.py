"""Split a table's rows into groups by a column, for `gap --by`.

The groups are the column's levels. If it has too many, they are quintiles of its numbers, or
periods of its dates.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from xplain_cli.core.arrays import FloatArray, IndexArray
from xplain_cli.core.errors import XplainError
from xplain_cli.core.records import plain
from xplain_cli.core.text import listing, loose, option, quote
from xplain_cli.io.numbers import MISSING
from xplain_cli.questions.buckets import BLANK, bucket
from xplain_cli.questions.gap.predictions import Predictions
from xplain_cli.questions.gap.tables import Scoring, Side
from xplain_cli.runtime.cells import Cells
from xplain_cli.runtime.conditions import as_levels, model_column, typed_number
from xplain_cli.runtime.scanning import Rows, Table

_MOST_LEVELS = 50  # Each level keeps a sample of its rows, and gets a comparison of its own.
_BANDS = 5  # for a column with more numbers than that
_MOST_PERIODS = 24  # for a column with more dates than that: two years by month, for one
# The lengths of period that pandas knows, shortest first, and how one of each is named.
_PERIODS = {"D": "%Y-%m-%d", "W": "week to %Y-%m-%d", "M": "%Y-%m", "Q": "%Y Q%q", "Y": "%Y"}
# Ways to write a month that do not sort by the calendar, such as Jan, March 2024 and 03/2024.
_MONTH_FORMATS = ("%b", "%B", "%b %Y", "%B %Y", "%b-%y", "%b-%Y", "%m/%Y")
_BLANK_TEXTS = MISSING - {"None", "NA"}  # Those may be real levels: no plan, North America.
_EXACT_INTEGERS = 2**53  # Past this, two different ids can be the same float.

# The kinds of level, in the order in which they sort.
_NUMBER = 0
_TEXT = 1
_BLANK = 2


class LevelKey(NamedTuple):
    """What makes two cells the same level. Keys sort in the order in which levels are shown."""

    kind: int
    value: Any  # the number, or the text in its `loose` form
    model_level: str  # the level that the model takes the cell for, or "" if there is none


class Level(NamedTuple):
    key: LevelKey
    name: str


_BLANK_LEVEL = Level(LevelKey(_BLANK, "", ""), BLANK)
Cut = Callable[[Sequence[str]], list[Level]]  # gives the level of each of some cells' texts


class TooManyLevels(XplainError):
    """A column has too many values to compare them one by one."""

    def __init__(self, column: str) -> None:
        super().__init__(
            f"{quote(column)} has more than the {_MOST_LEVELS} levels that {option('by')} takes",
            f"choose a column with fewer, or keep some with {option('where')}",
        )


class Levels:
    """Keeps a `Side` for each level of a column. A side's rows have its name as their group."""

    def __init__(self, column: Cells, scoring: Scoring, cut: Cut | None = None) -> None:
        self._column = column
        self._scoring = scoring
        self._levels_of = cut or self._plain_levels
        self._is_cut = cut is not None
        self._sides: dict[LevelKey, Side] = {}

    def _plain_levels(self, texts: Sequence[str]) -> list[Level]:
        """Each text's level, where the column is not cut.

        Two spellings, such as 1 and 1.0, are one level, unless the model gets them as different.
        """
        reader = self._column.reader
        index = model_column(reader, self._column.position)
        model_levels = [None] * len(texts) if index is None else as_levels(reader, index, texts)
        levels = []
        for text, model_level in zip(texts, model_levels, strict=True):
            spelling = model_level or text
            number = typed_number(spelling, reader.decimal)
            if number is not None and abs(number) < _EXACT_INTEGERS:
                key = LevelKey(_NUMBER, number, model_level or "")
            else:
                key = LevelKey(_TEXT, loose(spelling), model_level or "")
            name = text.strip()
            levels.append(_BLANK_LEVEL if name in _BLANK_TEXTS else Level(key, name))
        return levels

    @classmethod
    def of_table(
        cls, table: Table, column: Cells, scoring: Scoring, cut: Cut | None = None
    ) -> "Levels":
        """Scan a table, and sort its rows by the column's values, or by a `cut` of them."""
        levels = cls(column, scoring, cut)
        table.group_position = column.position
        for rows, predictions in scoring.scan(table):
            levels._add(rows, predictions)
        return levels

    def _add(self, rows: Rows, predictions: Predictions) -> None:
        """Add each of a chunk's rows to the side of its level."""
        assert rows.groups is not None
        codes, texts = pd.factorize(np.where(pd.isna(rows.groups), "", rows.groups))
        levels = self._levels_of(list(texts))
        # In reverse, so that a level is named by its first spelling.
        names = {level.key: level.name for level in reversed(levels)}
        if len(names.keys() | self._sides.keys()) > _MOST_LEVELS:
            raise TooManyLevels(self._column.name)
        places = {key: place for place, key in enumerate(names)}
        place_of_row = np.array([places[level.key] for level in levels])[codes]
        for key, place in places.items():
            if key not in self._sides:
                self._sides[key] = Side(names[key], self._scoring)
            side = self._sides[key]
            in_level = place_of_row == place
            groups = np.full(in_level.sum(), side.name, object)
            side.add(replace(rows.take(in_level), groups=groups), predictions.where(in_level))

    def named(self, value: str) -> Side:
        """The level that is shown as `value`, or that a cell holding `value` would belong to."""
        for side in self._sides.values():
            if side.name == (value.strip() or BLANK):
                return side
        if not self._is_cut:
            (level,) = self._plain_levels([value])
            if level.key in self._sides:
                return self._sides[level.key]
        known = listing([quote(side.name) for side in self.in_order(by_time=False)], _MOST_LEVELS)
        raise XplainError(
            f"Column {quote(self._column.name)} has no level {quote(value)} to compare with",
            f"give {option('against_level')} one of {known}",
        )

    def in_order(self, by_time: bool) -> list[Side]:
        """The sides: numbers by size, then texts by spelling, and blanks last.

        With `by_time`, levels that are all dates or all months go by the calendar.
        """
        sides = [self._sides[key] for key in sorted(self._sides)]
        if not by_time:
            return sides
        names = pd.Series([side.name for side in sides if side.name != BLANK], dtype=object)
        readings = [pd.to_datetime(names, format=form, errors="coerce") for form in _MONTH_FORMATS]
        if self._column.holds_dates:
            readings.insert(0, self._column.dates(list(names)))
        for dates in readings:
            if dates.notna().all():
                by_date = [sides[place] for place in dates.argsort(kind="stable")]
                return by_date + sides[len(names) :]
        return sides


def find_cut(table: Table, column: Cells) -> Cut:
    """Read a column that has too many values, and return a function that sorts them into levels.

    Numbers go into quintiles. Dates go into the shortest periods of which they span few enough.
    """
    weights = _weight_by_value(table, column)
    values = weights.index.to_numpy(float)
    if column.holds_dates:
        names, codes = _periods(values)
    else:
        names, codes = bucket(pd.Series(values), _BANDS, weights.to_numpy())

    def cut(texts: Sequence[str]) -> list[Level]:
        numbers = _as_numbers(column, texts)
        text_codes = codes.take(values.searchsorted(numbers), mode="clip").tolist()
        return [
            _BLANK_LEVEL if is_blank else Level(LevelKey(_NUMBER, code, ""), names[code])
            for code, is_blank in zip(text_codes, np.isnan(numbers), strict=True)
        ]

    return cut


def _weight_by_value(table: Table, column: Cells) -> pd.Series:
    """The selected rows' total weight, indexed by the column's values in rising order."""
    by_chunk = []
    for raw in column.reader.source.chunks():
        is_selected = table.where.by_cells(raw, lenient=True) & ~raw.cells.index.isin(raw.broken)
        weights = np.ones(len(is_selected)) if table.weights is None else table.weights(raw)
        is_kept = is_selected & (weights > 0) & (weights < np.inf)
        cells = raw.cells[column.position][is_kept]
        codes, distinct = pd.factorize(cells)
        numbers = _as_numbers(column, list(distinct)) if len(distinct) else np.empty(0)
        values = np.append(numbers, np.nan)[codes]  # A blank has the code -1.
        _check_readable(column, cells, values)
        by_chunk.append(pd.Series(weights[is_kept]).groupby(values).sum())
    return pd.concat(by_chunk).groupby(level=0).sum()


def _as_numbers(column: Cells, cells: Sequence[Any]) -> FloatArray:
    """The cells as numbers, or as days since 1970. A blank is NaN, and a bad cell infinity."""
    if not column.holds_dates:
        return column.numbers(pd.Series(cells, dtype=object))
    days = (column.dates(list(cells)) - pd.Timestamp(0, unit="s")).dt.days.to_numpy(float)
    is_blank = [column.is_blank(plain(cell)) for cell in cells]
    return np.where(np.isnan(days), np.where(is_blank, np.nan, np.inf), days)


def _check_readable(column: Cells, cells: pd.Series, values: FloatArray) -> None:
    """Stop if a cell is no number or date. `values` are the cells as `_as_numbers` gives them."""
    is_unread = np.isinf(values)
    if is_unread.sum() > np.isfinite(values).sum():  # It is a column of text, such as names.
        raise TooManyLevels(column.name)
    if is_unread.any():
        row, cell = next(iter(cells[is_unread].items()))
        expected = "date" if column.holds_dates else "number"
        raise XplainError(
            f"Row {row} has {quote(cell)} in column {quote(column.name)}, which is not a "
            f"{expected}",
            f"correct it, or read it as a blank with {option('missing', quote(cell))}",
        )


def _periods(days: FloatArray) -> tuple[list[str], IndexArray]:
    """The names of the periods that these rising days lie in, and each day's period."""
    dates = pd.to_datetime(days, unit="D")
    spans = {length: np.ptp(dates.to_period(length).asi8) for length in _PERIODS}
    shortest = next((length for length in _PERIODS if spans[length] < _MOST_PERIODS), "Y")
    codes, periods = pd.factorize(dates.to_period(shortest))
    return [period.strftime(_PERIODS[shortest]) for period in periods], codes
