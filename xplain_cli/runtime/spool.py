"""Keep a CSV file's converted chunks in a temporary file, so that each cell is parsed only once."""

import pickle
import tempfile
import weakref
from collections.abc import Iterator
from typing import IO, Any

import numpy as np
import pandas as pd

from xplain_cli.core.arrays import Array, IndexArray
from xplain_cli.schema.conversion import by_identity
from xplain_cli.schema.reader import as_frame

# A column of numbers is stored as codes unless most of its first cells are distinct.
_CELLS_LOOKED_AT = 200
_MOST_DISTINCT = 150


class Spool:
    """A temporary file of converted chunks, which can be read back any number of times.

    It only saves time. If it cannot be written, it is emptied and `is_whole` turns false.
    """

    def __init__(self) -> None:
        self.is_whole = True
        self._file: IO[bytes] | None = None
        # Each chunk's row numbers, and its offset. A pandas index would keep an array of them all.
        self._places: list[tuple[range, int]] = []

    def add(self, frames: list[pd.DataFrame], ids: Any, *more: Array | None) -> None:
        """Append a chunk of consecutive rows: each model's frame, the ids, and `more` arrays."""
        if not self.is_whole:
            return
        packed = [(list(frame), [_pack(cells) for _, cells in frame.items()]) for frame in frames]
        try:
            if self._file is None:
                self._file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
                weakref.finalize(self, self._file.close)
            index = frames[0].index
            self._places.append((range(index[0], index[-1] + 1), self._file.tell()))
            content = pickle.dumps((packed, _pack(pd.Series(ids, dtype=object)), more), protocol=5)
            self.is_whole = self._file.write(content) == len(content)
        except OSError:
            self.is_whole = False
        if not self.is_whole and self._file is not None:
            self._file.close()

    def chunks(self, start: int) -> Iterator[tuple[Any, ...]]:
        """Yield each chunk as `add` was given it, from the one that holds row number `start`."""
        for numbers, offset in self._places:
            if numbers[-1] >= start:
                assert self._file is not None
                self._file.seek(offset)
                packed, ids, more = pickle.load(self._file)
                index = pd.RangeIndex.from_range(numbers)
                frames = [
                    as_frame(list(map(_unpack, columns)), names, index) for names, columns in packed
                ]
                yield frames, _unpack(ids), *more


def _pack(column: pd.Series) -> tuple[Any, IndexArray | None]:
    """A column's distinct values and each cell's code, or its cells and None if few repeat."""
    if not isinstance(column.dtype, np.dtype):
        return column.array, None
    cells = column.to_numpy()
    if cells.dtype != object:
        if cells.itemsize != 8:
            return cells, None
        if len(np.unique(cells[:_CELLS_LOOKED_AT])) > _MOST_DISTINCT:
            return cells, None
    codes, values = by_identity(cells)
    return values, codes.astype(np.min_scalar_type(len(values)))


def _unpack(packed: tuple[Any, IndexArray | None]) -> Any:
    """The cells of a column that `_pack` stored."""
    values, codes = packed
    if codes is None:
        return values
    if values.dtype == object:  # A model's own code may look for a blank with `is np.nan`.
        nans = [place for place in np.flatnonzero(pd.isna(values)) if type(values[place]) is float]
        values[nans] = np.nan
    return values[codes]
