"""Try rows on a model. Every call to `predict` in this package is made here."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from xplain_cli.core.arrays import FloatArray, IndexArray, Mask
from xplain_cli.core.errors import ModelError
from xplain_cli.io.source import RawChunk
from xplain_cli.models.adapters.base import VALUE
from xplain_cli.models.chunks import too_many_rows
from xplain_cli.models.column import Column, Kind
from xplain_cli.models.model import Model
from xplain_cli.schema.conversion import UNREADABLE, UNSEEN
from xplain_cli.schema.reader import Converted, Reader

_TRIAL_ROWS = 2000  # An ordinary row is put together from so many of a table's first rows.
Columns = tuple[Column, ...]


def changed(columns: Columns, changes: dict[int, Column]) -> Columns:
    """The columns, with those at the indexes in `changes` replaced."""
    return tuple(changes.get(index, column) for index, column in enumerate(columns))


def tolerance(scores: FloatArray) -> FloatArray:
    """For (rows, outputs) scores, the (outputs,) differences that rounding alone may cause."""
    with np.errstate(over="ignore"):
        is_single = np.mean(scores == scores.astype(np.float32)) >= 0.5
    return np.asarray(
        (1e-6 if is_single else 1e-9) * np.abs(scores).max(axis=0) + 1e-6 * np.ptp(scores, axis=0)
    )


@dataclass(frozen=True)
class ProbeRows:
    """Rows of a table that the model takes, and its (rows, outputs) scores for them."""

    reader: Reader
    raw: RawChunk
    frame: pd.DataFrame
    scores: FloatArray

    @property
    def columns(self) -> Columns:
        return self.reader.columns

    def read_as(self, probe: "Probe", changes: dict[int, Column]) -> "ProbeRows | None":
        """The same rows with some columns read another way, or None if the model refuses that."""
        reader = replace(self.reader, columns=changed(self.columns, changes))
        frame = self.frame.copy()
        for index in changes:
            frame[frame.columns[index]] = reader.convert_column(index, self.raw)
        scores = probe.scores(frame, reader.columns)
        return None if scores is None else ProbeRows(reader, self.raw, frame, scores)


@dataclass(frozen=True)
class Probe:
    """Calls a model on rows whose `columns` are still on trial. None means the model's own."""

    model: Model
    as_array: bool = False  # pass an array even though the model does not ask for one

    def answer(
        self, frame: pd.DataFrame, columns: Columns | None = None
    ) -> FloatArray | ModelError:
        """The scores, (rows, outputs), or the error with which the model refuses the rows."""
        try:
            return self.model.predict(frame, columns, self.as_array)
        except ModelError as error:
            return error

    def scores(self, frame: pd.DataFrame, columns: Columns | None = None) -> FloatArray | None:
        """The scores, (rows, outputs), or None if the model refuses the rows."""
        answer = self.answer(frame, columns)
        return None if isinstance(answer, ModelError) else answer

    def magnitudes(self, scores: FloatArray) -> FloatArray:
        """The largest absolute score: of each output for a regressor, and of all for classes."""
        largest = np.abs(scores).max(axis=0)
        return np.asarray(largest if self.model.scale == VALUE else largest.max())

    def sample(self, reader: Reader, size: int, from_start: bool = False) -> ProbeRows | None:
        """Up to `size` rows of the table's first chunk, less those that are refused.

        They come from across the chunk or, with `from_start`, are its first rows. It is None if the
        model refuses every set of them that is tried.
        """
        first = reader.source.first
        cells = first.cells.drop(list(first.broken)) if first.broken else first.cells
        if from_start:
            cells = cells.iloc[:size]
        elif len(cells) > size:
            cells = cells.iloc[np.sort(np.random.default_rng(0).choice(len(cells), size, False))]
        converted = reader.convert(RawChunk(cells))
        frame = converted.frame
        status = np.array(converted.status)  # (columns, rows)
        readable = np.flatnonzero(~(status == UNREADABLE).any(axis=0))
        for places in _fewer_and_fewer(frame, readable, (status == UNSEEN).any(axis=0)):
            rows = frame if len(places) == len(frame) else frame.iloc[places]
            scores = self.scores(rows, reader.columns) if len(places) else None
            if scores is not None:
                return ProbeRows(reader, RawChunk(cells.iloc[places]), rows, scores)
            if places is readable and len(places) >= 2:
                self._check_takes_two_rows(rows.iloc[:2], reader.columns)
        return None

    def _check_takes_two_rows(self, pair: pd.DataFrame, columns: Columns) -> None:
        """Raise `TooManyRows` if the model takes each of these two rows, but not both at once."""
        if any(self.scores(row, columns) is None for row in (pair.iloc[:1], pair.iloc[1:])):
            return
        # The rows may just disagree, as two dates do that are parsed in different formats.
        if self.scores(pair.iloc[[0, 0]], columns) is not None:
            return
        answer = self.answer(pair, columns)
        if isinstance(answer, ModelError):
            raise too_many_rows(answer, given=2, taken=1) from answer

    def good_row(self, columns: Columns, readers: Sequence[Reader]) -> pd.DataFrame | ModelError:
        """A row that the model takes when the tables are read as `columns`, or its last error."""
        for row in _likely_rows(columns, readers):
            answer = self.answer(row, columns)
            if not isinstance(answer, ModelError):
                return row
        assert isinstance(answer, ModelError)
        return answer


def _fewer_and_fewer(frame: pd.DataFrame, places: IndexArray, unseen: Mask) -> Iterator[IndexArray]:
    """Sets of rows to try: all, then those with no odd value, then smaller parts of those."""
    yield places
    used = frame.loc[:, frame.notna().any()]
    odd = (
        unseen
        | used.isna().any(axis=1).to_numpy()
        | used.isin([np.inf, -np.inf]).any(axis=1).to_numpy()
    )
    ordinary = places[~odd[places]]
    if 0 < len(ordinary) < len(places):
        places = ordinary
        yield places
    for pieces in (2, 4, 16):
        yield from np.array_split(places, pieces)[:4]


def _likely_rows(columns: Columns, readers: Sequence[Reader]) -> Iterator[pd.DataFrame]:
    """Yield single rows that a model may take: each table's first, then some of ordinary values."""
    for reader in readers:
        reader = replace(reader, columns=columns)
        cells = reader.source.first.cells
        yield reader.convert(RawChunk(cells.iloc[:1])).frame
        converted = reader.convert(RawChunk(cells.iloc[:_TRIAL_ROWS]))
        yield from (ordinary_row(columns, converted, depth) for depth in (0, 0.3, 0.6))


def ordinary_row(columns: Columns, converted: Converted, depth: float) -> pd.DataFrame:
    """A row with a finite and known value from each column, `depth` of the way down the table.

    A column with no such value gets a default, if it holds numbers or levels.
    """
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
