"""Keep a CSV file's converted chunks in a temporary file, so that each cell is parsed only once."""

import pickle
import tempfile
import weakref
from collections.abc import Iterator
from typing import IO, Any

import numpy as np
import pandas as pd

from xplain_cli.core.arrays import Array
from xplain_cli.schema.conversion import by_identity
from xplain_cli.schema.reader import as_frame


class Spool:
    """It only saves time. If it cannot be written, it is emptied and `is_whole` turns false."""

    def __init__(self) -> None:
        self.is_whole = True
        self._file: IO[bytes] | None = None
        # Each chunk's row numbers, and its offset. A pandas index would keep an array of them all.
        self._places: list[tuple[range, int]] = []

    def add(self, frames: list[pd.DataFrame], ids: Any, *more: Array | None) -> None:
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
        """What was added, from the chunk that holds row number `start`."""
        for numbers, offset in self._places:
            if numbers[-1] >= start:
                assert self._file is not None
                self._file.seek(offset)
                packed, ids, more = pickle.load(self._file)
                index = pd.RangeIndex.from_range(numbers)
                frames = [as_frame(list(map(_unpack, cs)), names, index) for names, cs in packed]
                yield frames, _unpack(ids), *more


def _pack(column: pd.Series) -> tuple[Any, Array | None]:
    """Values and the code of each cell, or just the cells where few of them repeat."""
    if not isinstance(column.dtype, np.dtype):
        return column.array, None
    cells = column.to_numpy()
    if cells.dtype != object and (cells.itemsize != 8 or len(np.unique(cells[:200])) > 150):
        return cells, None
    codes, values = by_identity(cells)
    return values, codes.astype(np.min_scalar_type(len(values)))


def _unpack(packed: tuple[Any, Array | None]) -> Any:
    values, codes = packed
    if codes is None:
        return values
    if values.dtype == object:  # A model's own code may look for a blank with `is np.nan`.
        values[[at for at in np.flatnonzero(pd.isna(values)) if type(values[at]) is float]] = np.nan
    return values[codes]
