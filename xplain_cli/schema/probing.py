"""Try rows on a model. Every call to `predict` in this package is made here."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from xplain_cli.arrays import Array
from xplain_cli.errors import ModelError
from xplain_cli.io.source import RawChunk
from xplain_cli.models.column import Column, Kind
from xplain_cli.models.model import Model
from xplain_cli.schema.conversion import UNREADABLE, UNSEEN
from xplain_cli.schema.reader import Converted, Reader

_TRIAL_ROWS = 2000
Columns = tuple[Column, ...]


@dataclass(frozen=True)
class Probe:
    """Calls a model with columns that may not be its final ones. The default is its own."""

    model: Model
    as_array: bool = False  # pass an array even though the model does not ask for one

    def answer(self, frame: pd.DataFrame, columns: Columns | None = None) -> Array | ModelError:
        """The scores, (rows, outputs), or the error with which the model refuses the rows."""
        try:
            return self.model.predict(frame, columns, self.as_array)
        except ModelError as error:
            return error

    def scores(self, frame: pd.DataFrame, columns: Columns | None = None) -> Array | None:
        answer = self.answer(frame, columns)
        return None if isinstance(answer, ModelError) else answer

    def good_row(self, columns: Columns, readers: Sequence[Reader]) -> pd.DataFrame | ModelError:
        """A row that the model takes when the tables are read as `columns`, or its last error."""
        for row in _likely_rows(columns, readers):
            if not isinstance(answer := self.answer(row, columns), ModelError):
                return row
        assert isinstance(answer, ModelError)
        return answer


def _likely_rows(columns: Columns, readers: Sequence[Reader]) -> Iterator[pd.DataFrame]:
    for reader in readers:
        cells, reader = reader.source.first.cells, replace(reader, columns=columns)
        yield reader.convert(RawChunk(cells.iloc[:1])).frame
        converted = reader.convert(RawChunk(cells.iloc[:_TRIAL_ROWS]))
        yield from (_ordinary_row(columns, converted, depth) for depth in (0, 0.3, 0.6))


def _ordinary_row(columns: Columns, converted: Converted, depth: float) -> pd.DataFrame:
    """From each column, a finite and known value, `depth` of the way down the table."""
    row = {}
    for column, status in zip(columns, converted.status, strict=True):
        cells = converted.frame[column.name]
        odd = cells.isna().to_numpy() | cells.isin([np.inf, -np.inf]).to_numpy()
        ordinary = np.flatnonzero(~odd & ~np.isin(status, (UNREADABLE, UNSEEN)))
        if len(ordinary):
            row[column.name] = cells.iloc[[ordinary[int(depth * len(ordinary))]]]
        elif column.kind in (Kind.NUMBER, Kind.LEVELS, Kind.CATEGORY, Kind.LABEL):
            default = "a" if column.kind == Kind.LABEL else 1.0
            levels = column.levels if column.kind != Kind.NUMBER else ()
            row[column.name] = pd.Series([next(iter(levels), default)], dtype=cells.dtype)
        else:
            row[column.name] = cells.iloc[:1]
    return pd.DataFrame({name: cell.reset_index(drop=True) for name, cell in row.items()})
