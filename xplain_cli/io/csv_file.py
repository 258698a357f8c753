"""A CSV file as cells of text.

The csv module decides what the file means. Chunks of regular lines go to a quicker parser.
"""

import codecs
import csv
import io
import lzma
import tarfile
import zipfile
import zlib
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from pandas.io.common import get_handle

from xplain_cli.core.arrays import Array
from xplain_cli.core.errors import UsageError, XplainError, describe
from xplain_cli.core.feedback import notice
from xplain_cli.core.options import Options
from xplain_cli.core.text import count, option, quote
from xplain_cli.io.header import find_layout, is_empty
from xplain_cli.io.regular_lines import read_regular
from xplain_cli.io.source import RawChunk, Source
from xplain_cli.io.stray_rows import Label, labels_among, stray_rows

MAX_LINE = 4_000_000  # characters, so that a file with no line ends is not read whole
_HEAD_BYTES = 4 << 20  # from which the encoding is detected
_HEAD_LINES = 200  # from which the separator and the header are found
_LINES_AT_ONCE = 200  # taken from the csv module; see `_read_irregular`
_LINES_IN_A_RUN = 32  # taken from the file; see `_runs_of_lines`
_CHARACTERS_PER_CHUNK = 32 << 20  # at most, roughly, so that long texts do not fill the memory
# What reading a damaged file, or a compressed one, may raise.
_DAMAGE = (EOFError, OSError, ValueError, ImportError, zlib.error, lzma.LZMAError)


class CsvSource(Source):
    """A CSV file, which may be compressed. Its encoding, separator and header are detected."""

    typed = False

    def __init__(self, name: str, path: Path, expected: Sequence[str], options: Options) -> None:
        csv.field_size_limit(MAX_LINE)
        self.name = name
        self.path = path
        self.encoding = options.encoding or self._detect_encoding()
        try:
            codecs.lookup(self.encoding)
            "".encode(self.encoding)
        except LookupError:
            raise UsageError(
                f"There is no encoding {quote(self.encoding)}", "try utf-8, utf-16 or cp1252"
            ) from None
        start = options.skip_rows or 0
        head = list(islice(self._lines(), start, start + _HEAD_LINES))
        layout = find_layout(name, head, expected, options.sep, options.skip_rows is not None)
        self.sep = layout.sep
        self._widths = layout.widths
        self._lines_above = start + layout.header_line
        self._first_ends = 0  # the number of lines up to the end of the first chunk
        self._told_of_empty_rows = False
        self._levels: set[Label] = set()  # those of a model that could be taken for 'Total'
        super().__init__(name, layout.header, path, options.missing)
        by_length = _CHARACTERS_PER_CHUNK * len(head) // sum(map(len, head))
        self.rows_per_chunk = min(self.rows_per_chunk, by_length)

    def details(self) -> dict[str, object]:
        return {
            "format": "CSV",
            "encoding": codecs.lookup(self.encoding).name,
            "sep": self.sep,
            "skip_rows": self._lines_above,
        }

    def expect_levels(self, levels: Mapping[int, Collection[object]]) -> None:
        """Note the model's levels, so that a row with one such as 'average' counts as data."""
        new_levels = labels_among(levels) - self._levels
        if not new_levels:
            return
        self._levels |= new_levels
        if not self.first.broken:
            return
        # The first chunk was read, and kept, before the model's columns were known.
        self.first.broken.clear()
        self.first.broken.update(next(self._read()).broken)

    @contextmanager
    def _bytes(self) -> Iterator[Any]:
        """Open the file, decompressed. A failure in reading it becomes an error that names it."""
        try:
            with get_handle(self.path, "rb", compression="infer", is_text=False) as handles:
                yield handles.handle
        except UnicodeError as error:
            raise XplainError(
                f"{self.name} is not {self.encoding} text throughout",
                f"name its encoding with {option('encoding')}, such as cp1252, or save it as UTF-8",
            ) from error
        except (*_DAMAGE, zipfile.BadZipFile, tarfile.TarError) as error:
            raise XplainError(
                f"{self.name} cannot be read ({describe(error)})", "check that the file is whole"
            ) from error

    def _detect_encoding(self) -> str:
        """The encoding that the start of the file shows: UTF-8, UTF-16 or Windows-1252."""
        with self._bytes() as file:
            head = file.read(_HEAD_BYTES)
        while len(head) > _HEAD_BYTES - 4096 and head[-1] > 127:  # not inside a character
            head = head[:-2]
        encoding = "utf-8"
        text = head.decode("ascii", "ignore")
        if not head.isascii():  # ASCII has nothing to decode, and the import takes 0.1 s.
            from bs4 import UnicodeDammit

            decoded = UnicodeDammit(head, user_encodings=["utf-8", "cp1252"])
            encoding = decoded.original_encoding or ""
            text = decoded.unicode_markup or ""
        if not encoding.startswith(("utf-8", "utf-16", "cp1252")) or "\0" in text:
            raise XplainError(
                f"{self.name} is not text in UTF-8, UTF-16 or Windows-1252",
                f"give a CSV or Parquet file, or name its encoding with {option('encoding')}",
            )
        return encoding

    def _lines(self) -> Iterator[str]:
        return chain.from_iterable(self._runs_of_lines())

    def _runs_of_lines(self) -> Iterator[list[str]]:
        """Yield the decoded lines a few at a time, so that no Python code runs for each one."""
        with self._bytes() as file:
            text = io.TextIOWrapper(file, self.encoding, newline="")
            lines = iter(partial(text.readline, MAX_LINE + 1), "")
            first_line = next(lines, "").removeprefix("\ufeff")
            run = [first_line] if first_line else []
            while run:
                if max(map(len, run)) > MAX_LINE:
                    raise XplainError(
                        f"{self.name} has a line of more than {MAX_LINE:,} characters",
                        "give a table with one row on each line",
                    )
                yield run
                run = list(islice(lines, _LINES_IN_A_RUN))

    def _read(self) -> Iterator[RawChunk]:
        lines = islice(self._lines(), self._lines_above, None)
        with self._records(lines, self._lines_above) as reader:
            next(reader)  # the header
        return self._chunks(lines, self._lines_above + reader.line_num, 0)

    def _after_first(self) -> Iterator[RawChunk]:
        lines = islice(self._lines(), self._first_ends, None)
        return self._chunks(lines, self._first_ends, len(self.first.cells))

    @contextmanager
    def _records(self, lines: Iterator[str], lines_done: int) -> Iterator[Any]:
        """Give a csv reader of the lines. Its errors name a line, counting `lines_done` too."""
        reader = csv.reader(lines, delimiter=self.sep, strict=True)
        try:
            yield reader
        except csv.Error as error:
            raise XplainError(
                f"{self.name} is not valid CSV at or before line "
                f"{lines_done + reader.line_num:,} ({error})",
                "look for a quotation mark that is not closed or not doubled",
            ) from error

    def _chunks(self, lines: Iterator[str], lines_done: int, start: int) -> Iterator[RawChunk]:
        """Yield the rest of the file in chunks. The first row has the number `start`.

        `lines_done` is how many of the file's lines come before the `lines`.
        """
        while True:
            chunk_lines = list(islice(lines, self.rows_per_chunk))
            if not chunk_lines:
                return
            broken: dict[int, str] = {}
            table = read_regular(chunk_lines, self.sep, len(self.header))
            if table is not None:
                lines_done += len(chunk_lines)
            else:
                with self._records(chain(chunk_lines, lines), lines_done) as reader:
                    table = self._read_irregular(reader, start, broken)
                lines_done += reader.line_num
            if not len(table):
                return
            if not start:
                self._first_ends = lines_done
            index = range(start, start + len(table))
            frame = self._blanked(pd.DataFrame(table, index=index, dtype=object, copy=False))
            for place, problem in stray_rows(frame.to_numpy(), not start, self._levels):
                broken[start + place] = problem
            del chunk_lines  # It would be held while the chunk is in use.
            yield RawChunk(frame, dict(sorted(broken.items())))
            start += len(table)

    def _read_irregular(
        self, reader: Iterator[list[str]], start: int, broken: dict[int, str]
    ) -> Array:
        """One chunk's (rows, columns) texts, by the csv module. Malformed rows go in `broken`."""
        width = len(self.header)
        rows = 0
        cells: list[str] = []
        # Equal cells share one string, a few lines at a time, which keeps the work in the cache.
        shared: dict[str, str] = {}
        while True:
            records = list(islice(reader, min(_LINES_AT_ONCE, self.rows_per_chunk - rows)))
            if not records:
                break
            if not all(len(record) == width and record[0].strip() for record in records):
                records = self._even_out(records, start + rows, broken)
            flat = list(chain.from_iterable(records))
            cells += map(shared.setdefault, flat, flat)
            rows += len(records)
        return np.array(cells, object).reshape(rows, width)

    def _even_out(
        self, records: list[list[str]], start: int, broken: dict[int, str]
    ) -> list[list[str]]:
        """Drop empty rows, and pad or cut the rest. Those of the wrong width go in `broken`."""
        width = len(self.header)
        rows: list[list[str]] = []
        for record in records:
            if not is_empty(record):
                padded = len(record) in self._widths and is_empty(record[width:])
                if len(record) != width and not padded:
                    problem = f"has {count(len(record), 'field')} where the header has {width}"
                    broken[start + len(rows)] = problem
                rows.append(record[:width] + [""] * (width - len(record)))
            elif len(record) > 1 and not self._told_of_empty_rows:
                self._told_of_empty_rows = True
                notice(f"{self.name} has rows with nothing in any cell; they are not counted.")
        return rows
