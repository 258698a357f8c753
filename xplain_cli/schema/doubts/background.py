"""The background table's columns, as the measure of what is ordinary in another table."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from xplain_cli.core.arrays import FloatArray
from xplain_cli.io.source import RawChunk
from xplain_cli.schema.reader import Converted, Reader

_EXCERPT_ROWS = 500  # Enough for a column's median and 90th percentile, and quick to convert.


@dataclass(frozen=True)
class NumberColumns:
    """The columns of a chunk that hold numbers, side by side. A call for each would be slow."""

    indexes: list[int]  # among the model's columns
    values: FloatArray  # (columns, rows), with NaN for a blank

    @classmethod
    def of(cls, chunk: Converted) -> "NumberColumns":
        indexes = [index for index, values in enumerate(chunk.values) if values.dtype.kind in "fiu"]
        block = np.empty((len(indexes), len(chunk.frame)))
        for place, index in enumerate(indexes):
            values = chunk.values[index]
            is_nullable = not isinstance(values, np.ndarray)
            block[place] = values.to_numpy(float, na_value=np.nan) if is_nullable else values
        return cls(indexes, block)


class BackgroundTable:
    """All the rows of the background's table, whatever conditions later pick among them.

    An excerpt serves the checks that every run makes. A whole column is read only to confirm what
    the excerpt suggests, since a table may be sorted, and a long tail is rare in a few rows.
    """

    def __init__(self, reader: Reader) -> None:
        self.reader = reader
        self._columns: dict[int, pd.Series] = {}

    @cached_property
    def excerpt(self) -> Converted:
        """Rows from across the first chunk."""
        cells = _whole_lines(self.reader.source.first).cells
        if len(cells) > _EXCERPT_ROWS:
            cells = cells.sample(_EXCERPT_ROWS, random_state=0)
        return self.reader.convert(RawChunk(cells))

    def columns(self, indexes: Sequence[int]) -> list[pd.Series]:
        """These of the model's columns without their blanks, read in one pass and then kept."""
        unread = [index for index in indexes if index not in self._columns]
        if unread:
            self._columns.update(read_columns(self.reader, unread))
        return [self._columns[index] for index in indexes]


def read_columns(reader: Reader, indexes: Sequence[int]) -> dict[int, pd.Series]:
    """Some of the model's columns from a whole table, without their blanks."""
    parts: dict[int, list[pd.Series]] = {index: [] for index in indexes}
    for raw in map(_whole_lines, reader.source.chunks()):
        for index, chunks in parts.items():
            chunks.append(reader.convert_column(index, raw).dropna())
    return {index: pd.concat(chunks) for index, chunks in parts.items()}


def _whole_lines(raw: RawChunk) -> RawChunk:
    return RawChunk(raw.cells.drop(list(raw.broken))) if raw.broken else raw
