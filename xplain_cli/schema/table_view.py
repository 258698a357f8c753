"""Show the tables to the model's adapters, which complete what their library did not store."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import pandas as pd

from xplain_cli.core.arrays import FloatArray
from xplain_cli.core.records import plain
from xplain_cli.io.numbers import MISSING, parse_number
from xplain_cli.models.column import Column
from xplain_cli.models.model import Model
from xplain_cli.schema.probing import Probe
from xplain_cli.schema.reader import Reader, distinct_cells


@dataclass(frozen=True)
class ReaderView:
    """A `TableView` of the data and the background, through their readers.

    An index counts the model's columns. `TableView` says what each method returns.
    """

    model: Model
    readers: Sequence[Reader]

    @property
    def _fullest(self) -> Reader:
        # The data may be a single row, which shows little of a column's levels.
        return max(self.readers, key=lambda reader: len(reader.source.first.cells))

    @property
    def name(self) -> str:
        return self._fullest.source.name

    def apart(self) -> list["ReaderView"]:
        return [ReaderView(self.model, [reader]) for reader in self.readers]

    def states_levels(self, index: int) -> bool:
        columns = (reader.source.first.cells[reader.positions[index]] for reader in self.readers)
        return any(isinstance(cells.dtype, pd.CategoricalDtype) for cells in columns)

    def label(self, index: int) -> str:
        return self.readers[0].label(index)

    def cells(self, index: int) -> dict[str, float | None]:
        reader = self._fullest
        first = reader.source.first
        position = reader.positions[index]
        texts = [str(plain(cell)) for cell in distinct_cells(first, position)]
        if position is not None and first.cells[position].isna().any():
            texts.append("")
        return {text: parse_number(text, reader.decimal) for text in texts}

    def levels(self, index: int) -> tuple[Any, ...]:
        """The categories that pandas would give the whole column, as numbers if all are."""
        values: set[Any] = set()
        are_texts = False
        for reader in self.readers:
            dtype = reader.source.first.cells[reader.positions[index]].dtype
            if isinstance(dtype, pd.CategoricalDtype):
                return tuple(dtype.categories)
            in_table = {
                plain(cell)
                for cells in reader.distinct(index)
                for cell in cells
                if cell not in MISSING
            }
            # A table that has both 1.5 and 1.50 was not written from numbers.
            as_numbers = {parse_number(str(cell), reader.decimal) for cell in in_table}
            are_texts |= len(as_numbers) < len(in_table)
            values |= in_table
        parsed = [parse_number(str(value), self.readers[0].decimal) for value in values]
        numbers = [number for number in parsed if number is not None]
        if are_texts or len(numbers) < len(parsed):
            return tuple(sorted(map(str, values)))
        return tuple(sorted({plain(number) for number in numbers if not math.isnan(number)}))

    def rows(self, columns: Sequence[Column]) -> pd.DataFrame:
        reader = replace(self._fullest, columns=tuple(columns))
        return reader.convert(reader.source.first).frame

    def predict(self, columns: Sequence[Column], rows: pd.DataFrame) -> FloatArray | None:
        return Probe(self.model).scores(rows, tuple(columns))
