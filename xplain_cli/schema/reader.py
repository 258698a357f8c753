"""Read a table's chunks as a model's columns."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from xplain_cli.core.arrays import IndexArray
from xplain_cli.io.source import RawChunk, Source
from xplain_cli.models.column import Column, Kind
from xplain_cli.schema.conversion import convert, plain_numbers
from xplain_cli.schema.dates import ISO

_SHORT_ROWS = 1000  # In a chunk up to this long, all number columns are converted in one call.


@dataclass(frozen=True)
class Converted:
    """A chunk of a table, as it was read and as the model takes it."""

    raw: RawChunk
    frame: pd.DataFrame  # the model's columns; the index holds the row numbers
    values: Sequence[Any]  # the same columns as arrays, which are far quicker to reach
    status: Sequence[IndexArray]  # of each column's cells: see `conversion`


@dataclass(frozen=True)
class Reader:
    """Converts one table's chunks to a model's columns. An index counts the model's columns."""

    source: Source
    columns: tuple[Column, ...]
    positions: list[int | None]  # in the table; None for an absent column that is never used
    decimal: str | None
    date_formats: Mapping[int, str] = field(default_factory=dict)  # by column; ISO if absent

    def convert(self, raw: RawChunk) -> Converted:
        """Convert every column of a chunk. One that the table lacks is filled with blanks."""
        size = len(raw.cells)
        done = self._numbers_at_once(raw) or self._plain_cells(raw)  # (values, status) by column
        for index, (column, position) in enumerate(zip(self.columns, self.positions, strict=True)):
            if position is None:
                done[index] = np.full(size, np.nan, object), np.zeros(size, np.int8)
            elif index not in done:
                done[index] = self._convert(index, column, raw.cells[position], self.source.typed)
        values, status = zip(*map(done.__getitem__, range(len(done))), strict=True)
        names = [column.name for column in self.columns]
        return Converted(raw, as_frame(values, names, raw.cells.index), values, status)

    def _numbers_at_once(self, raw: RawChunk) -> dict[int, tuple[Any, IndexArray]]:
        """By index, the values and status of a short text chunk's number columns, in one call.

        It is empty unless all their cells are plain numbers. A call for each would cost more.
        """
        wanted = [
            index
            for index, column in enumerate(self.columns)
            if column.kind == Kind.NUMBER and column.dtype is None
        ]
        if self.source.typed or len(raw.cells) > _SHORT_ROWS or not wanted:
            return {}
        texts = raw.cells.to_numpy()[:, [self.positions[index] for index in wanted]]
        numbers = plain_numbers(texts.ravel("F"), self.decimal)
        if numbers is None:
            return {}
        all_ok = np.zeros(len(texts), np.int8)
        columns = numbers.reshape(len(wanted), len(texts))
        return {index: (column, all_ok) for index, column in zip(wanted, columns, strict=True)}

    def _plain_cells(self, raw: RawChunk) -> dict[int, tuple[Any, IndexArray]]:
        """By index, the values and status of a single typed row's cells that need no conversion.

        Those are numbers, and levels that are spelled as in training.
        """
        if not self.source.typed or len(raw.cells) != 1:
            return {}
        cells = raw.cells.to_numpy(object)[0]
        dtypes = raw.cells.dtypes.to_numpy()
        done = {}
        for index, (column, position) in enumerate(zip(self.columns, self.positions, strict=True)):
            if position is None or column.dtype is not None:
                continue
            if column.kind == Kind.NUMBER and dtypes[position] in (np.float64, np.int64):
                done[index] = np.array([cells[position]], float), np.zeros(1, np.int8)
            elif (
                column.kind == Kind.LEVELS
                and type(cells[position]) is str
                and cells[position] in column.levels
            ):
                done[index] = np.array([cells[position]], object), np.zeros(1, np.int8)
        return done

    def convert_column(self, index: int, raw: RawChunk) -> pd.Series:
        cells = raw.cells[self.positions[index]]
        values, _ = self._convert(index, self.columns[index], cells, self.source.typed)
        return _as_series(values, cells.index)

    def convert_texts(self, index: int, column: Column, texts: Sequence[str]) -> pd.Series:
        """Read texts as if they were cells of one column, and it were `column`."""
        values, _ = self._convert(index, column, pd.Series(texts, dtype=object), typed=False)
        return _as_series(values, pd.RangeIndex(len(texts)))

    def _convert(
        self, index: int, column: Column, cells: pd.Series, typed: bool
    ) -> tuple[Any, IndexArray]:
        return convert(cells, column, self.decimal, typed, self.date_formats.get(index, ISO))

    def label(self, index: int) -> str:
        """The table's own name for one of the model's columns, less any space around it."""
        position = self.positions[index]
        name = self.columns[index].name if position is None else self.source.header[position]
        stripped = name.strip()
        if stripped == name:
            return name
        is_ambiguous = [other.strip() for other in self.source.header].count(stripped) > 1
        return name if is_ambiguous else stripped

    def distinct(self, index: int) -> Iterator[list[object]]:
        """The distinct cells of one column, chunk by chunk."""
        for raw in self.source.chunks():
            yield distinct_cells(raw, self.positions[index])


def distinct_cells(raw: RawChunk, position: int | None) -> list[object]:
    """The distinct cells at one position of a chunk, less broken lines and null values."""
    if position is None:
        return []
    cells = raw.cells[position]
    return list((cells.drop(list(raw.broken)) if raw.broken else cells).dropna().unique())


def _as_series(values: Any, index: pd.Index) -> pd.Series:
    return pd.Series(values, index, values.dtype)


def as_frame(columns: Sequence[Any], names: Sequence[Any], index: pd.Index) -> pd.DataFrame:
    """A DataFrame of these arrays, in which columns of objects keep that type.

    Left to pandas, their type would depend on which rows they hold.
    """
    kept = [
        pd.Series(cells, index, object, copy=False) if cells.dtype.type is np.object_ else cells
        for cells in columns
    ]
    frame = pd.DataFrame(dict(enumerate(kept)), index)
    frame.columns = names
    return frame
