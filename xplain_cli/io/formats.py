"""A chunk of explanations as bytes: CSV, JSON Lines, or Arrow on its way to Parquet."""

import csv
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from itertools import groupby, islice
from operator import itemgetter
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np
import orjson
import pandas as pd

from xplain_cli.core.errors import require
from xplain_cli.core.records import Records, as_text, json_records

SUFFIXES = (".csv", ".jsonl", ".parquet")
# The start of a text that a spreadsheet would run as a formula.
_FORMULA = re.compile(r"[\t\r]|\s*[=+\-@＝＋－＠]")
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?")
# Also the separators of other locales, at which a spreadsheet there would start a new cell.
_NEEDS_QUOTES = re.compile(r'[",;\t\r\n]')
_REST = re.compile(r"\(([\d,]+ )?other features?\)")  # the line that sums what is past `top`
_ROW_GROUP_BYTES = 32 << 20  # of a Parquet file, one of which is in memory at a time


# A header, which is written before the first chunk only, and a chunk's lines.
Piece = tuple[bytes, bytes]


@dataclass
class SavedRecord:
    """The figures of one row and class, as read back from a file."""

    prediction: float
    baseline: float
    std_error: float  # the largest
    contributions: dict[str, float]  # without the line that sums the features past --top


@dataclass(frozen=True)
class Format:
    """Encodes a chunk. It is called in the workers, so that writing keeps pace with them."""

    suffix: str
    layout: str
    top: int | None

    @property
    def holds_background_error(self) -> bool:
        """Whether the file has the background's sampling error, so that it must be computed."""
        return self.suffix == ".jsonl"

    def __call__(self, explanations: list[Records]) -> Piece:
        """Encode a chunk's records. The list has an entry for each model, and here there is one."""
        (explanation,) = explanations
        if self.suffix == ".jsonl":
            return b"", b"".join(map(json_line, json_records(explanation, self.top)))
        return self.encode_table(explanation.to_frame(self.layout, self.top))

    def encode_table(self, frame: pd.DataFrame) -> Piece:
        """A table as CSV, or as Arrow if the file is to be Parquet."""
        if self.suffix == ".csv":
            return b",".join(map(csv_cell, frame.columns)) + b"\n", csv_lines(frame)
        return arrow_piece(frame)

    def read(self, file: BinaryIO, rows: int) -> dict[tuple[int, str], SavedRecord]:
        """The records of the first `rows` rows that were written to `file`, by row and class."""
        records: dict[tuple[int, str], SavedRecord] = {}
        for row, lines in islice(groupby(self._lines(file), itemgetter("row")), rows):
            for line in lines:
                empty = SavedRecord(float(line["prediction"]), float(line["baseline"]), 0.0, {})
                record = records.setdefault((int(row), line["class"]), empty)
                for feature, contribution, error in _contributions(line):
                    record.std_error = max(record.std_error, float(error))
                    if contribution not in ("", None) and not _REST.fullmatch(feature):
                        record.contributions[feature] = float(contribution)
        return records

    def _lines(self, file: BinaryIO) -> Iterator[dict[str, Any]]:
        """Each line of a file that this format wrote, as a dict."""
        if self.suffix == ".jsonl":
            return map(orjson.loads, file)
        if self.suffix == ".csv":
            return csv.DictReader(line.decode() for line in file)
        batches = require("pyarrow", "Writing Parquet").ipc.open_stream(file)
        return (batch.slice(i, 1).to_pylist()[0] for batch in batches for i in range(len(batch)))


def _contributions(line: dict[str, Any]) -> list[tuple[str, Any, Any]]:
    """Each feature, contribution and standard error on a line of any layout."""
    if "max_std_error" in line:
        names = [name for name in line if name.startswith("phi_")]
        return [(name.removeprefix("phi_"), line[name], line["max_std_error"]) for name in names]
    entries = line.get("contributions", [line])
    return [(entry["feature"], entry["contribution"], entry["std_error"]) for entry in entries]


def json_line(value: Any) -> bytes:
    return orjson.dumps(value, option=orjson.OPT_APPEND_NEWLINE | orjson.OPT_SERIALIZE_NUMPY)


@lru_cache(maxsize=4096, typed=True)
def csv_cell(value: Any) -> bytes:
    """One value as a CSV cell. A text that a spreadsheet would run gets an apostrophe before it."""
    text = "" if value is None else str(value)
    if isinstance(value, str) and _FORMULA.match(text) and not _NUMBER.fullmatch(text):
        text = f"'{text}"
    if _NEEDS_QUOTES.search(text):
        text = '"' + text.replace('"', '""') + '"'
    return text.encode(errors="replace")


class _ColumnRun(NamedTuple):
    """Adjacent columns whose dtypes are of one kind."""

    holds_numbers: bool
    columns: list[int]


def csv_lines(frame: pd.DataFrame) -> bytes:
    """The frame's rows as CSV, with no header.

    orjson writes each run of adjacent number columns: with round-trip digits, and many times
    quicker than `to_csv`.
    """
    if not len(frame):
        return b""
    kinds = [dtype.kind for dtype in frame.dtypes]
    runs = [
        _ColumnRun(kind in "fi", list(columns))
        for kind, columns in groupby(range(len(kinds)), kinds.__getitem__)
    ]
    last = runs.pop() if len(runs) > 1 and runs[-1].holds_numbers else None
    parts: list[Iterable[bytes]] = []
    for run in runs:
        if run.holds_numbers:
            parts.append(_json_rows(frame.iloc[:, run.columns])[2:-2].split(b"],["))
        else:
            parts += [_csv_cells(frame.iloc[:, column]) for column in run.columns]
    starts = tuple(map(b",".join, zip(*parts, strict=True)))
    if last is None:
        return b"\n".join([*starts, b""])
    # The last numbers are most of the text, so they are not cut into lines and joined again.
    # Instead "[[a],[b]]" becomes the template "%b,a\n%b,b\n", to take each line's start.
    middle = _json_rows(frame.iloc[:, last.columns]).replace(b"],[", b"\n%b,")
    return b"".join([b"%b,", memoryview(middle)[2:-2], b"\n"]) % starts


def _json_rows(block: pd.DataFrame) -> bytes:
    """Columns of numbers as the text "[[a,b],[c,d]]", in which NaN is left empty."""
    numbers = np.ascontiguousarray(block.to_numpy())
    text = orjson.dumps(numbers, option=orjson.OPT_SERIALIZE_NUMPY)
    return text.replace(b"null", b"") if np.isnan(numbers).any() else text


def _csv_cells(column: pd.Series) -> list[bytes]:
    cells = column.tolist()
    if isinstance(cells[0], str | None) and cells.count(cells[0]) == len(cells):  # as the scale is
        return [csv_cell(cells[0])] * len(cells)
    return list(map(csv_cell, cells))


def arrow_piece(frame: pd.DataFrame) -> Piece:
    """The frame's schema and its rows, as parts of an Arrow stream.

    Such a stream can be appended to and cut short, as a Parquet file cannot.
    """
    arrow = require("pyarrow", "Writing Parquet")
    columns = [
        arrow.array(list(map(as_text, cells.tolist())), arrow.string())
        if cells.dtype == object
        else arrow.array(cells.to_numpy(), from_pandas=True)
        for _, cells in frame.items()
    ]
    batch = arrow.record_batch(columns, names=list(frame.columns))
    return batch.schema.serialize().to_pybytes(), batch.serialize().to_pybytes()


def arrow_to_parquet(source: Path, target: Path, metadata: dict[str, Any]) -> None:
    """Convert an Arrow stream, holding one row group in memory at a time."""
    arrow = require("pyarrow", "Writing Parquet")
    parquet = require("pyarrow.parquet", "Writing Parquet")
    with arrow.OSFile(str(source)) as file:
        batches = arrow.ipc.open_stream(file)
        schema = batches.schema.with_metadata({"xplain": orjson.dumps(metadata)})
        texts = [field.name for field in schema if field.type == arrow.string()]
        with parquet.ParquetWriter(target, schema, use_dictionary=texts) as writer:
            group = []
            size = 0
            for batch in batches:
                group.append(batch)
                size += batch.nbytes
                if size > _ROW_GROUP_BYTES:
                    writer.write_table(arrow.Table.from_batches(group))
                    group = []
                    size = 0
            if group:
                writer.write_table(arrow.Table.from_batches(group))
