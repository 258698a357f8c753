"""Sort a table's rows by a column: by its levels or, of too many, by bands or periods."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from xplain_cli.core.arrays import Array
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

_MOST_LEVELS, _BANDS, _MOST_PERIODS = 50, 5, 24
_PERIODS = {"D": "%Y-%m-%d", "W": "week to %Y-%m-%d", "M": "%Y-%m", "Q": "%Y Q%q", "Y": "%Y"}
_MONTHS = ("%b", "%B", "%b %Y", "%B %Y", "%b-%y", "%b-%Y", "%m/%Y")

# Numbers sort by size, then come texts, and blanks last.
Key = tuple[int, Any, str]
Cut = Callable[[Sequence[str]], list[tuple[Key, str]]]  # each text's level, and that level's name
_BLANK: tuple[Key, str] = (2, "", ""), BLANK


class TooManyLevels(XplainError):
    def __init__(self, column: str) -> None:
        super().__init__(
            f"{quote(column)} has more than the {_MOST_LEVELS} levels that {option('by')} takes",
            f"choose a column with fewer, or keep some with {option('where')}",
        )


class Levels:
    """Keeps a `Side` for each level of a column. A side's rows have its name as their group."""

    def __init__(self, column: Cells, scoring: Scoring, cut: Cut | None = None) -> None:
        self._column, self._scoring, self._cut = column, scoring, cut or self._as_they_are
        self._is_cut = cut is not None
        self._sides: dict[Key, Side] = {}

    def _as_they_are(self, texts: Sequence[str]) -> list[tuple[Key, str]]:
        """Two spellings are one level, unless the model gets them as different ones."""
        reader, found = self._column.reader, []
        index = model_column(reader, self._column.position)
        levels = [None] * len(texts) if index is None else as_levels(reader, index, texts)
        for text, level in zip(texts, levels, strict=True):
            number = typed_number(level or text, reader.decimal)
            is_number = number is not None and abs(number) < 2**53
            key = (0, number, level or "") if is_number else (1, loose(level or text), level or "")
            found.append(
                _BLANK if text.strip() in MISSING - {"None", "NA"} else (key, text.strip())
            )
        return found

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
        assert rows.groups is not None
        codes, texts = pd.factorize(np.where(pd.isna(rows.groups), "", rows.groups))
        levels = self._cut(list(texts))
        names = dict(reversed(levels))  # A level is named by its first spelling.
        if len(names.keys() | self._sides.keys()) > _MOST_LEVELS:
            raise TooManyLevels(self._column.name)
        places = {key: place for place, key in enumerate(names)}
        place_of_row = np.array([places[key] for key, _ in levels])[codes]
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
            ((key, _),) = self._as_they_are([value])
            if key in self._sides:
                return self._sides[key]
        known = listing([quote(side.name) for side in self.in_order(by_time=False)], _MOST_LEVELS)
        raise XplainError(
            f"Column {quote(self._column.name)} has no level {quote(value)} to compare with",
            f"give {option('against_level')} one of {known}",
        )

    def in_order(self, by_time: bool) -> list[Side]:
        """With `by_time`, dates and months go by the calendar and not by their spelling."""
        sides = [self._sides[key] for key in sorted(self._sides)]
        names = pd.Series([side.name for side in sides if side.name != BLANK], dtype=object)
        readings = [pd.to_datetime(names, format=each, errors="coerce") for each in _MONTHS]
        if by_time and self._column.holds_dates:
            readings.insert(0, self._column.dates(list(names)))
        for dates in readings if by_time else ():
            if dates.notna().all():
                return [sides[each] for each in dates.argsort(kind="stable")] + sides[len(names) :]
        return sides


def find_cut(table: Table, column: Cells) -> Cut:
    """Fifths of a column's numbers, or the shortest periods of which its dates span few enough."""

    def read(cells: Sequence[Any]) -> Array:
        """Dates become days. A blank is NaN, and a cell that cannot be read is infinity."""
        if not column.holds_dates:
            return column.numbers(pd.Series(cells, dtype=object))
        days = (column.dates(list(cells)) - pd.Timestamp(0, unit="s")).dt.days.to_numpy(float)
        is_blank = [column.is_blank(plain(cell)) for cell in cells]
        return np.where(np.isnan(days), np.where(is_blank, np.nan, np.inf), days)

    parts = []
    for raw in column.reader.source.chunks():
        kept = table.where.by_cells(raw, lenient=True) & ~raw.cells.index.isin(raw.broken)
        weights = np.ones(len(kept)) if table.weights is None else table.weights(raw)
        cells = raw.cells[column.position][kept := kept & (weights > 0) & (weights < np.inf)]
        codes, distinct = pd.factorize(cells)
        values = np.append(read(list(distinct)) if len(distinct) else [], np.nan)[codes]
        if (unread := np.isinf(values)).sum() > np.isfinite(values).sum():
            raise TooManyLevels(column.name)
        for number, cell in cells[unread][:1].items():
            raise XplainError(
                f"Row {number} has {quote(cell)} in column {quote(column.name)}, which is not a "
                + ("date" if column.holds_dates else "number"),
                f"correct it, or read it as a blank with {option('missing', quote(cell))}",
            )
        parts.append(pd.Series(weights[kept]).groupby(values).sum())
    masses = pd.concat(parts).groupby(level=0).sum()
    values = masses.index.to_numpy(float)
    if column.holds_dates:
        dates = pd.to_datetime(values, unit="D")
        spans = {each: np.ptp(dates.to_period(each).asi8) for each in _PERIODS}
        length = next((each for each in _PERIODS if spans[each] < _MOST_PERIODS), "Y")
        codes, periods = pd.factorize(dates.to_period(length))
        names = [period.strftime(_PERIODS[length]) for period in periods]
    else:
        names, codes = bucket(pd.Series(values), _BANDS, masses.to_numpy())

    def cut(texts: Sequence[str]) -> list[tuple[Key, str]]:
        found = read(texts)
        own = codes.take(values.searchsorted(found), mode="clip").tolist()
        pairs = zip(own, np.isnan(found), strict=True)
        return [_BLANK if is_blank else ((0, code, ""), names[code]) for code, is_blank in pairs]

    return cut
