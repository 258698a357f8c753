"""A table that can be read more than once, a chunk at a time."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd

from xplain_cli.errors import XplainError, describe, require

MAX_COLUMNS = 20_000
CELLS_PER_CHUNK = 600_000


@dataclass(frozen=True)
class RawChunk:
    cells: pd.DataFrame  # columns by position; the index holds the row numbers
    broken: dict[int, str] = field(default_factory=dict)  # the problem of each malformed row


class Source:
    typed = True  # cells have types of their own, and are not just text
    sep = ","

    def __init__(self, name: str, header: list[str], path: Path | None = None) -> None:
        if len(header) > MAX_COLUMNS:
            raise XplainError(
                f"{name} has {len(header):,} columns, and the limit is {MAX_COLUMNS:,}",
                "keep only the columns that the model needs",
            )
        self.name = name
        self.header = header
        self.path, self._stamp = path, _stamp(path)
        self.rows_per_chunk = CELLS_PER_CHUNK // max(len(header), 6)

    def chunks(self) -> Iterator[RawChunk]:
        if not self._start[1]:
            yield self.first
            return
        yield from self._read()
        if self._stamp != _stamp(self.path):
            raise XplainError(f"{self.name} changed while it was being read", "run again")

    @property
    def first(self) -> RawChunk:
        return self._start[0]

    @cached_property
    def _start(self) -> tuple[RawChunk, bool]:
        """The first chunk, and whether more follow. A small file is thus parsed only once."""
        reading = self._read()
        first = next(reading, None)
        if first is None:
            raise XplainError(f"{self.name} has no data rows", "give a table with rows")
        return first, next(reading, None) is not None

    def details(self) -> dict[str, object]:
        """The format and layout, for `inspect`."""
        raise NotImplementedError

    def _read(self) -> Iterator[RawChunk]:
        raise NotImplementedError


def _stamp(path: Path | None) -> tuple[int, int] | None:
    return None if path is None else (path.stat().st_size, path.stat().st_mtime_ns)


def _numbered(frame: pd.DataFrame, start: int) -> RawChunk:
    frame = frame.set_axis(range(frame.shape[1]), axis=1)
    return RawChunk(frame.set_axis(range(start, start + len(frame)), axis=0))


class FrameSource(Source):
    def __init__(self, name: str, frame: pd.DataFrame) -> None:
        super().__init__(name, [str(label) for label in frame.columns])
        self._frame = frame

    def details(self) -> dict[str, object]:
        return {"format": "DataFrame"}

    def _read(self) -> Iterator[RawChunk]:
        for start in range(0, len(self._frame), self.rows_per_chunk):
            yield _numbered(self._frame.iloc[start : start + self.rows_per_chunk], start)


class ParquetSource(Source):
    def __init__(self, name: str, path: Path) -> None:
        self._parquet = require("pyarrow.parquet", "Reading Parquet")
        try:
            schema = self._parquet.read_schema(path)
        except (OSError, ValueError) as error:
            raise _damaged(name, error) from error
        # A named index is often the id, so it counts as a column.
        empty = schema.empty_table().to_pandas()
        stored = [level for level in empty.index.names if level in schema.names]
        self._index_columns = [level for level in stored if level not in empty.columns]
        super().__init__(name, list(map(str, self._frame(schema.empty_table()).columns)), path)

    def details(self) -> dict[str, object]:
        return {"format": "Parquet"}

    def _frame(self, batch: Any) -> pd.DataFrame:
        frame = batch.to_pandas()
        return frame.reset_index(self._index_columns) if self._index_columns else frame

    def _read(self) -> Iterator[RawChunk]:
        start = 0
        try:
            with self._parquet.ParquetFile(self.path, pre_buffer=False) as file:
                for batch in file.iter_batches(self.rows_per_chunk, use_threads=False):
                    yield _numbered(self._frame(batch), start)
                    start += len(batch)
        except (OSError, ValueError) as error:
            raise _damaged(self.name, error) from error


def _damaged(name: str, error: Exception) -> XplainError:
    return XplainError(f"{name} is not a whole Parquet file ({describe(error)})", "save it again")
