"""One pass over a table: check it, count it, draw the background and find the rows asked for."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from xplain_cli.arrays import Array
from xplain_cli.errors import ModelError, XplainError
from xplain_cli.explanation import plain
from xplain_cli.feedback import notice, progress, warn
from xplain_cli.io.source import RawChunk
from xplain_cli.options import Options
from xplain_cli.runtime.drawing import Sample
from xplain_cli.schema.reader import Converted
from xplain_cli.schema.validation import Fault, Validator
from xplain_cli.text import count, listing, option, quote

_HEAD_ROWS = 64


@dataclass(frozen=True)
class Rows:
    """The same rows, read once for each model."""

    frames: list[pd.DataFrame]  # the index holds the row numbers
    ids: Array

    def __len__(self) -> int:
        return len(self.ids)

    @property
    def numbers(self) -> Array:
        return np.asarray(self.frames[0].index, np.int64)

    def take(self, which: Array | slice) -> "Rows":
        return Rows([frame.iloc[which] for frame in self.frames], self.ids[which])

    def then(self, others: Sequence["Rows"]) -> "Rows":
        if not (others := [each for each in others if len(each)]):
            return self
        groups = zip(self.frames, *(each.frames for each in others), strict=True)
        ids = np.concatenate([self.ids, *(each.ids for each in others)])
        return Rows([pd.concat(group) for group in groups], ids)


@dataclass
class Table:
    """A table as one or more models read it. `scan` fills in the rest."""

    validators: list[Validator]
    id_position: int | None
    size: int = 0
    skipped: Array = field(default_factory=lambda: np.empty(0, np.int64))
    head: Rows | None = None  # the first few valid rows
    found: dict[int, Rows] = field(default_factory=dict)
    rows_with_id: list[int] = field(default_factory=list)
    _last: tuple[RawChunk, list[Converted]] | None = None

    @property
    def name(self) -> str:
        return self.validators[0].reader.source.name

    def _convert(self, raw: RawChunk) -> tuple[list[Converted], Rows]:
        if self._last is None or self._last[0] is not raw:  # A small file is converted once.
            self._last = raw, [validator.reader.convert(raw) for validator in self.validators]
        converted = self._last[1]
        ids = np.full(len(raw.cells), None, object)
        if self.id_position is not None:
            cells = map(plain, raw.cells[self.id_position].tolist())
            ids[:] = [None if cell is None else str(cell) for cell in cells]
        return converted, Rows([each.frame for each in converted], ids)

    def chunks(self, start: int, only: Array | None) -> Iterator[Rows]:
        """The valid rows, or `only` some, from the chunk that holds row number `start`."""
        for raw in self.validators[0].reader.source.chunks():
            if raw.cells.index[-1] >= start:
                rows = self._convert(raw)[1]
                numbers = rows.numbers
                low, high = np.searchsorted(self.skipped, [numbers[0], numbers[-1] + 1])
                keep = ~np.isin(numbers, self.skipped[low:high])
                if only is not None:
                    keep &= np.isin(numbers, only)
                yield rows if keep.all() else rows.take(keep)

    def scan(
        self,
        options: Options,
        sample: Sample | None = None,
        numbers: Sequence[int] = (),
        id: str | None = None,
        all_used: bool = True,
    ) -> None:
        """Validate every row, add them to the `sample`, and find those with `numbers` or `id`.

        An invalid row is an error only if it is asked for, or if `all_used`.
        """
        skipped: list[Array] = []
        first_fault = None
        for raw in self.validators[0].reader.source.chunks():
            converted, rows = self._convert(raw)
            self.size += len(rows)
            for place in np.flatnonzero(self._wanted(rows, numbers, id)):
                self.found[int(rows.numbers[place])] = self._checked(raw, int(place))
            valid = np.ones(len(rows), bool)
            for fault in self._faults(converted, valid, options.skip_invalid):
                if all_used and not options.skip_invalid:
                    raise fault.error(self.name)
                first_fault = first_fault or fault
                valid[fault.rows - raw.cells.index[0]] = False
            skipped.append(rows.numbers[~valid])
            for validator, each in zip(self.validators, converted, strict=True):
                validator.tally(each, valid)
            if self.head is None and valid.any():
                self.head = rows.take(np.flatnonzero(valid)[:_HEAD_ROWS])
            if sample is not None:
                sample.add(rows if valid.all() else rows.take(valid))
            progress(f"Checking {self.name}", self.size, None)
        progress(f"Checking {self.name}", self.size, self.size)
        self.skipped = np.concatenate(skipped)
        self._check_found(numbers, id)
        self._report(first_fault if all_used else None)

    def _wanted(self, rows: Rows, numbers: Sequence[int], id: str | None) -> Array:
        wanted = np.isin(rows.numbers, [row for row in numbers if row < 2**63])
        if id is not None:
            matching = np.flatnonzero(rows.ids == id)
            if not self.rows_with_id:
                wanted[matching[:1]] = True
            self.rows_with_id += rows.numbers[matching[:100]].tolist()
        return wanted

    def _faults(self, converted: list[Converted], valid: Array, ask_model: bool) -> Iterator[Fault]:
        """The caller clears `valid` as faults come, so the model sees only the rows left."""
        for validator, each in zip(self.validators, converted, strict=True):
            yield from sorted(validator.faults(each), key=lambda fault: fault.rows[0])
            if ask_model:
                yield from validator.refused(each.frame[valid])

    def _checked(self, raw: RawChunk, place: int) -> Rows:
        """A row that was asked for by name is never skipped."""
        number = raw.cells.index[place]
        broken = {number: raw.broken[number]} if number in raw.broken else {}
        alone = RawChunk(raw.cells.iloc[[place]], broken)
        for validator in self.validators:
            converted = validator.reader.convert(alone)
            for fault in validator.faults(converted) or validator.refused(converted.frame):
                raise XplainError(fault.error(self.name).message, fault.fix)
        return self._convert(raw)[1].take(np.array([place]))

    def row(self, number: int) -> Rows:
        """A row that the scan was asked to find, or one in the first chunk."""
        return self.found.get(number) or self._checked(
            self.validators[0].reader.source.first, number
        )

    def check(self, rows: Rows) -> None:
        """Raise for the first of these rows that a model refuses."""
        for validator, frame in zip(self.validators, rows.frames, strict=True):
            for fault in validator.refused(frame):
                raise fault.error(self.name)

    @contextmanager
    def locating_faults(self, suspects: Iterable[Rows]) -> Iterator[None]:
        """If a model fails in here, name the row and cell, should one of these be the cause."""
        try:
            yield
        except ModelError:
            for rows in suspects:
                self.check(rows)
            raise

    def _check_found(self, numbers: Sequence[int], id: str | None) -> None:
        for row in numbers:
            if row not in self.found:
                raise XplainError(
                    f"There is no row {row} in {self.name}, which has {count(self.size, 'row')}",
                    f"give a row from 0 to {self.size - 1}",
                )
        if id is not None and len(self.rows_with_id) != 1:
            if not self.rows_with_id:
                problem = f"No row of {self.name} has the id {quote(id)}"
                raise XplainError(problem, "give it exactly as the file spells it")
            problem = f"Rows {listing(self.rows_with_id)} all have the id {quote(id)}"
            raise XplainError(problem, f"pick one with {option('row')}")

    def _report(self, fault: Fault | None) -> None:
        if fault is not None:
            reason = f"row {fault.rows[0]} {fault.problem}"
            if len(self.skipped) == self.size:
                raise XplainError(f"No row of {self.name} is valid: {reason}", fault.fix)
            notice(
                f"Left out {count(len(self.skipped), 'invalid row')} of {self.name}: "
                f"{listing(self.skipped.tolist(), 100)}. For example, {reason}."
            )
        for text in dict.fromkeys(
            text for validator in self.validators for text in validator.notices()
        ):
            notice(text)
        for text in dict.fromkeys(text for each in self.validators for text in each.warnings()):
            warn(text)
