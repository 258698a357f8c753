"""A table that can be read more than once, a chunk at a time."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice
from pathlib import Path

import pandas as pd

from xplain_cli.core.errors import XplainError
from xplain_cli.io.numbers import parse_number

MAX_COLUMNS = 20_000  # A wider table is refused.
CELLS_PER_CHUNK = 600_000  # This bounds the memory that reading takes.


@dataclass(frozen=True)
class RawChunk:
    """Consecutive rows as the table holds them, before they are converted for a model."""

    cells: pd.DataFrame  # columns by position; the index holds the row numbers
    broken: dict[int, str] = field(default_factory=dict)  # the problem of each malformed row


class Source:
    """The base of every kind of table. A subclass supplies `_read` and `details`."""

    typed = True  # cells have types of their own, and are not just text
    sep = ","

    def __init__(
        self, name: str, header: list[str], path: Path | None, missing: Sequence[str]
    ) -> None:
        """`missing` holds further texts to read as blanks."""
        if len(header) > MAX_COLUMNS:
            raise XplainError(
                f"{name} has {len(header):,} columns, and the limit is {MAX_COLUMNS:,}",
                "keep only the columns that the model needs",
            )
        self.name = name
        self.header = header
        self.path = path
        self._stamp = _stamp(path)
        self.missing = dict.fromkeys(missing, False)  # whether each has been met
        # Each column of each chunk has a fixed cost, so ever shorter chunks would be quadratic.
        self.rows_per_chunk = CELLS_PER_CHUNK // min(max(len(header), 6), 1200)

    def chunks(self) -> Iterator[RawChunk]:
        """Yield the whole table. All chunks but the last have at least `rows_per_chunk` rows."""
        yield self.first
        if len(self.first.cells) >= self.rows_per_chunk:
            yield from self._after_first()
            if self._stamp != _stamp(self.path):
                raise XplainError(f"{self.name} changed while it was being read", "run again")

    @cached_property
    def first(self) -> RawChunk:
        """The first chunk. It is kept, so a small file is parsed only once."""
        first = next(self._read(), None)
        if first is None:
            raise XplainError(f"{self.name} has no data rows", "give a table with rows")
        return first

    def expect_levels(self, levels: Mapping[int, Collection[object]]) -> None:
        """Take note of the values that a model was trained on, by the column's position."""

    def details(self) -> dict[str, object]:
        """The format and layout, for `inspect`."""
        raise NotImplementedError

    def _read(self) -> Iterator[RawChunk]:
        raise NotImplementedError

    def _after_first(self) -> Iterator[RawChunk]:
        return islice(self._read(), 1, None)

    def _numbered(self, frame: pd.DataFrame, start: int) -> RawChunk:
        """A frame as a chunk, with its columns numbered from 0 and its rows from `start`."""
        frame = frame.set_axis(range(frame.shape[1]), axis=1)
        return RawChunk(self._blanked(frame.set_axis(range(start, start + len(frame)), axis=0)))

    def _blanked(self, cells: pd.DataFrame) -> pd.DataFrame:
        """The cells with the `missing` texts made blank. The text -999 matches -999.0 too."""
        if not self.missing:
            return cells
        by_spelling = {self._without_zeros(text): text for text in self.missing}
        by_number = {}
        for text in self.missing:
            number = parse_number(text, ".")
            if number is not None:
                by_number[number] = text

        cells = cells.copy()
        for position, column in list(cells.items()):
            matches: dict[object, str]  # for each cell to blank, the `missing` text that it matches
            if column.dtype.kind in "fiu":
                matches = {
                    value: text for value, text in by_number.items() if (column == value).any()
                }
            else:
                texts = {cell for cell in column.tolist() if isinstance(cell, str)}
                keys = {cell: self._without_zeros(cell) for cell in texts}
                matches = {
                    cell: by_spelling[key] for cell, key in keys.items() if key in by_spelling
                }
            if matches:
                mask = pd.concat([column == cell for cell in matches], axis=1).any(axis=1)
                cells[position] = column.mask(mask) if self.typed else column.mask(mask, "")
                self.missing.update(dict.fromkeys(matches.values(), True))
        return cells

    def _without_zeros(self, text: str) -> str:
        """The text without decimals that are all 0, unless they could be thousands, as in 1,000."""
        text = text.strip()
        if not text.endswith("0") or text.endswith(".000" if self.sep == ";" else ",000"):
            return text
        return re.sub(r"(?<=\d)[.,]0+$", "", text)


def _stamp(path: Path | None) -> list[tuple[int, int]]:
    """The size and time of last change of each of a table's files, to tell if it has changed."""
    if path is None:
        return []
    files = sorted(path.rglob("*.parquet")) if path.is_dir() else [path]
    return [(file.stat().st_size, file.stat().st_mtime_ns) for file in files]


class FrameSource(Source):
    def __init__(self, name: str, frame: pd.DataFrame, missing: Sequence[str] = ()) -> None:
        super().__init__(name, [str(label) for label in frame.columns], None, missing)
        self._frame = frame

    def details(self) -> dict[str, object]:
        return {"format": "DataFrame"}

    def _read(self) -> Iterator[RawChunk]:
        for start in range(0, len(self._frame), self.rows_per_chunk):
            yield self._numbered(self._frame.iloc[start : start + self.rows_per_chunk], start)
