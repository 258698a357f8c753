"""A Parquet file, or a folder of them that may be partitioned by columns."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from xplain_cli.core.errors import XplainError, describe, require
from xplain_cli.core.options import Options
from xplain_cli.core.text import name_key
from xplain_cli.io.source import RawChunk, Source

# Formats that are built on Parquet files, by a path in the folder that gives each away.
_TABLE_FORMATS = {"_delta_log": "Delta", ".hoodie": "Hudi", "metadata/*.metadata.json": "Iceberg"}
# Arrow's names for the types that pandas saved, for columns that became folders' names.
_ARROW_TYPES = {"unicode": "string", "object": "string", "bool": "bool", "float64": "double"}


def with_whole_numbers(frame: pd.DataFrame, table: Any) -> pd.DataFrame:
    """Restore long integers in a `frame` that was converted from this Arrow `table`, in place.

    The conversion makes floats of a column of integers with a null, and floats cannot hold long
    ids.
    """
    for field, cells in zip(table.schema, table.columns, strict=True):
        lossy = cells.null_count and str(field.type) in ("int64", "uint64")
        has_unique_name = list(frame.columns).count(field.name) == 1
        if lossy and has_unique_name and (frame[field.name].abs() >= 2**53).any():
            frame[field.name] = pd.array(cells.to_pylist())
    return frame


class ParquetSource(Source):
    _format = "Parquet"

    def __init__(self, name: str, path: Path, expected: Sequence[str], options: Options) -> None:
        self.name = name
        self.path = path
        self._arrow = require("pyarrow", "Reading Parquet")
        self._parquet = require("pyarrow.parquet", "Reading Parquet")
        with self._reading():
            self._dataset = self._open(path)
            schema = self._dataset.schema if self._dataset else self._parquet.read_schema(path)
        # A named index is often the id, so it counts as a column.
        empty = schema.empty_table().to_pandas()
        stored = [level for level in empty.index.names if level in schema.names]
        self._index_columns = [level for level in stored if level not in empty.columns]
        # pandas stores an index of consecutive numbers as a start and a step.
        wanted = {name_key(name) for name in (*expected, *dict(options.own_columns).values())}
        self._ranges = [
            index
            for index in (schema.pandas_metadata or {}).get("index_columns", [])
            if isinstance(index, dict) and index["name"] not in (None, *schema.names)
            if name_key(str(index["name"])) in wanted and not path.is_dir()
        ]
        header = list(map(str, self._frame(schema.empty_table(), 0).columns))
        super().__init__(name, header, path, options.missing)

    def details(self) -> dict[str, object]:
        return {"format": self._format}

    @contextmanager
    def _reading(self) -> Iterator[None]:
        """Turn a failure to read into an error that names the file or folder."""
        try:
            yield
        except (OSError, ValueError, self._arrow.ArrowException) as error:
            whole = (
                "a folder of whole Parquet files"
                if self._is_folder
                else f"a whole {self._format} file"
            )
            problem = f"{self.name} is not {whole} ({describe(error)})"
            raise XplainError(problem, "save it again") from error

    @property
    def _is_folder(self) -> bool:
        return self.path is not None and self.path.is_dir()

    def _open(self, path: Path) -> Any:
        """An Arrow dataset to read from, or None for a single file, which is read directly."""
        return self._open_folder(path) if path.is_dir() else None

    def _open_folder(self, path: Path) -> Any:
        """The folder as an Arrow dataset, in which subfolders such as year=2020 give a column."""
        datasets = require("pyarrow.dataset", "Reading Parquet")
        arrow = self._arrow
        for sign, kind in _TABLE_FORMATS.items():
            if any(path.glob(sign)):
                raise XplainError(
                    f"{self.name} is in the {kind} format, which keeps the files of deleted rows",
                    "read it with its own library, and save that as Parquet",
                )
        dataset = datasets.dataset(path, format="parquet", partitioning="hive")
        schemas = [part.physical_schema for part in dataset.get_fragments()]
        if len({frozenset(schema.names) for schema in schemas}) != 1:
            raise XplainError(
                f"The folder {self.name} holds no Parquet files, or ones with different columns",
                "give a folder that holds one table",
            )
        # Folder names have no types. Left to Arrow, the code 01 would become the number 1.
        keys = [name for name in dataset.schema.names if name not in schemas[0].names]
        saved = (schemas[0].pandas_metadata or {}).get("columns", [])
        saved_types = {column["name"]: column["pandas_type"] for column in saved}
        fields = []
        for key in keys:
            padded = any(
                f"/{key}=0{digit}" in file for file in dataset.files for digit in range(10)
            )
            alias = "string" if padded else _ARROW_TYPES.get(saved_types.get(key, ""))
            fields.append((key, alias or dataset.schema.field(key).type))
        partitioning = datasets.partitioning(arrow.schema(fields), flavor="hive") if keys else None
        return datasets.dataset(path, format="parquet", partitioning=partitioning)

    def _frame(self, table: Any, start: int) -> pd.DataFrame:
        """An Arrow table that begins at row `start`, as a frame with a named index as columns."""
        frame = table.to_pandas()
        if self._index_columns:
            frame = frame.reset_index(self._index_columns)
        frame = with_whole_numbers(frame, table)
        for index in self._ranges:
            steps = np.arange(start, start + len(frame))
            frame[index["name"]] = index["start"] + index["step"] * steps
        return frame

    def _batches(self) -> Iterator[Any]:
        if self._dataset is not None:
            yield from self._dataset.to_batches(batch_size=self.rows_per_chunk, use_threads=False)
            return
        with self._parquet.ParquetFile(self.path, pre_buffer=False) as file:
            yield from file.iter_batches(self.rows_per_chunk, use_threads=False)

    def _read(self) -> Iterator[RawChunk]:
        """Yield chunks, each made of as many of Arrow's batches as fill it."""
        start = 0
        batches = self._batches()
        with self._reading():
            while True:
                # A folder's files may be tiny, and inference needs a full first chunk.
                parts = []
                rows = 0
                while rows < self.rows_per_chunk:
                    batch = next(batches, None)
                    if batch is None:
                        break
                    parts.append(batch)
                    rows += len(batch)
                if not rows:
                    return
                table = self._arrow.Table.from_batches(parts)
                yield self._numbered(self._frame(table, start), start)
                start += rows


class FeatherSource(ParquetSource):
    """Arrow's own file format, which holds the same tables."""

    _format = "Feather"

    def _open(self, path: Path) -> Any:
        return require("pyarrow.dataset", "Reading Feather").dataset(path, format="ipc")
