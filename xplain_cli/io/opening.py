"""Turn a path, standard input or a DataFrame into a `Source`."""

import re
import shlex
import shutil
import sys
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from xplain_cli.core.errors import XplainError, require
from xplain_cli.core.options import Options
from xplain_cli.io.csv_file import CsvSource
from xplain_cli.io.excel import ExcelSource
from xplain_cli.io.json_lines import JsonLinesSource
from xplain_cli.io.parquet import FeatherSource, ParquetSource, with_whole_numbers
from xplain_cli.io.source import FrameSource, Source

_OTHER_FORMATS = {".xlsb", ".xls", ".ods", ".npy", ".npz"}  # of tables that cannot be read
# How a database's file starts, by the program that can export from it.
_DATABASES = {"sqlite3": rb"SQLite format 3\0", "duckdb": rb".{8}DUCK"}
_MODEL_SUFFIXES = {".pkl", ".pickle", ".joblib", ".skops"}


def open_source(
    table: Any, role: str, expected: Sequence[str], options: Options, cleanup: ExitStack
) -> Source:
    """Open a table, which is a path, "-" for standard input, or an object such as a DataFrame.

    `role` names it in messages, as "data" does. `expected` holds the column names to look for, if
    they are known. `cleanup` owns any temporary copy.
    """
    if isinstance(table, Source):
        return table
    if not isinstance(table, str | Path):
        return FrameSource(
            f"the {role}", _as_frame(table, role, expected, options), options.missing
        )
    name = str(table)
    path = Path(table)
    if name == "-":
        if sys.stdin is None or sys.stdin.isatty():
            raise XplainError(
                "Nothing is piped to standard input", "pipe a table in, or name a file"
            )
        name = "standard input"
        path = _spool(sys.stdin.buffer, cleanup)
    elif not path.exists():
        raise XplainError(f"There is no file {path}", f"give the path of a table as the {role}")
    elif path.is_dir():
        if not any(map(_is_parquet, islice(path.rglob("[!._]*"), 200))):
            raise XplainError(
                f"{path} is a folder with no Parquet files", f"give a file as the {role}"
            )
        return ParquetSource(name, path, expected, options)
    elif not path.is_file():  # a pipe can be read only once
        with path.open("rb") as stream:
            path = _spool(stream, cleanup)
    source_class = _source_class(name, path)
    return source_class(name, path, expected, options)


def _source_class(name: str, path: Path) -> type[CsvSource] | type[ParquetSource]:
    """The kind of source that reads a file, going by its first bytes and its suffix.

    A file that is known to be something else, such as a database or a model, is an error.
    """
    suffix = path.suffix.lower()
    with path.open("rb") as file:
        head = file.read(4096)
    if head.startswith(b"PAR1"):
        return ParquetSource
    if head.startswith(b"ARROW1") or suffix == ".feather":
        return FeatherSource
    is_json = re.match(rb'(\xef\xbb\xbf)?\s*(\[\s*)?\{\s*"', head)
    if is_json or {".json", ".jsonl", ".ndjson"} & set(map(str.lower, path.suffixes[-2:])):
        return JsonLinesSource
    for program, start in _DATABASES.items():
        if re.match(start, head, re.DOTALL):
            query = shlex.join([program, "-header", "-csv", name, "SELECT * FROM name"])
            raise XplainError(
                f"{name} is a {program} database, not a table",
                f"give - in its place, and put this before the command: {query} | xplain",
            )
    if head.startswith(b"version https://git-lfs"):
        raise XplainError(f"{name} is a Git LFS pointer, not the table", "run: git lfs pull")
    is_workbook = head.startswith(b"PK") and re.search(rb"\[Content_Types]|docProps/|xl/work", head)
    if suffix in (".xlsx", ".xlsm") or (is_workbook and suffix != ".xlsb"):
        return ExcelSource
    if suffix in _MODEL_SUFFIXES:
        raise XplainError(f"{name} is a model file, not a table", "give a CSV or Parquet file")
    if suffix in _OTHER_FORMATS:
        raise XplainError(
            f"xplain does not read {path.suffix} files", "save it as CSV, .xlsx or Parquet"
        )
    return CsvSource


def _is_parquet(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(4) == b"PAR1"


def _spool(stream: Any, cleanup: ExitStack) -> Path:
    """Copy a stream to a temporary file, so that it can be read more than once."""
    path = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="xplain-")), "table")
    with path.open("wb") as file:
        shutil.copyfileobj(stream, file)
    return path


def _are_texts(cells: pd.Series, expected: Sequence[str]) -> bool:
    """Whether a Series is a column of texts, and not one row whose index names the columns."""
    is_named = len(expected) > 1 or any(label in expected for label in cells.index[:1])
    return (
        not is_named
        and pd.api.types.infer_dtype(cells) == "string"
        and (bool(expected) or cells.index.inferred_type != "string")
    )


def _as_frame(table: Any, role: str, expected: Sequence[str], options: Options) -> pd.DataFrame:
    """A table in memory as a DataFrame: from a dict, list, Series, array, or Polars or Arrow."""
    if isinstance(table, pd.DataFrame):
        return table
    if isinstance(table, Mapping):  # one row
        table = [table]
    if isinstance(table, list) and table and all(isinstance(row, Mapping) for row in table):
        return pd.DataFrame(list(map(dict, table)))
    if isinstance(table, pd.Series | list):
        texts = pd.Series(table)
        if _are_texts(texts, expected):
            return texts.to_frame(texts.name or next(iter(expected), options.words or "text"))
    if isinstance(table, pd.Series):  # one row
        return table.to_frame().T.infer_objects()
    if isinstance(table, np.ndarray) and table.ndim in (1, 2):
        rows = np.atleast_2d(table)
        fits = len(expected) == rows.shape[1]
        labels = list(expected) if fits else [f"x{index}" for index in range(rows.shape[1])]
        return pd.DataFrame(rows, columns=labels).infer_objects()
    frame = table.collect() if type(table).__name__ == "LazyFrame" else table
    if hasattr(frame, "to_pandas") and hasattr(frame, "columns"):  # Polars, Arrow and others
        require("pyarrow", f"Reading a {type(table).__module__.partition('.')[0]} table")
        arrow = frame.to_arrow() if type(frame).__module__.startswith("polars") else frame
        converted = frame.to_pandas()
        return with_whole_numbers(converted, arrow) if hasattr(arrow, "num_rows") else converted
    raise XplainError(
        f"The {role} is a {type(table).__name__}", "give a DataFrame, an array, a dict or a path"
    )
