"""One pass over a table: check it, count it, draw the background and find the rows asked for."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain, starmap
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from xplain_cli.core.arrays import Array, FloatArray, IndexArray, Mask
from xplain_cli.core.errors import ModelError, UsageError, XplainError
from xplain_cli.core.feedback import Doubt, notice, progress, report, shortfall
from xplain_cli.core.options import Options
from xplain_cli.core.records import plain
from xplain_cli.core.text import count, listing, option, quote
from xplain_cli.io.source import RawChunk, Source
from xplain_cli.runtime.drawing import Sample
from xplain_cli.runtime.outcomes import Outcomes, Weights
from xplain_cli.runtime.selection import Selection, scores_for
from xplain_cli.runtime.spool import Spool
from xplain_cli.schema.inference import Schema
from xplain_cli.schema.matching import locate, match
from xplain_cli.schema.reader import Converted, Reader
from xplain_cli.schema.validation import Fault, Validator

_HEAD_ROWS = 64  # kept in `Table.head`, for the planner to judge a typical row from
_MOST_ID_MATCHES = 100  # noted in each chunk, for the error that says an id is not unique
# Under this share of the background may be left out unasked. More could bias the base value.
_SHARE_LEFT_OUT = 0.05


@dataclass(frozen=True)
class Rows:
    """Some of a table's rows, with a frame for each model, which holds them as it reads them.

    Every array is (rows,).
    """

    frames: list[pd.DataFrame]  # the index holds the row numbers
    ids: Array  # each row's text in the id column, or None
    weights: FloatArray | None = None
    outcomes: FloatArray | None = None  # see `Outcomes`
    groups: Array | None = None  # each row's text in the column that sorts them into groups

    def __len__(self) -> int:
        return len(self.ids)

    @property
    def numbers(self) -> IndexArray:
        """Each row's number in the whole table, counting from 0."""
        return np.asarray(self.frames[0].index, np.int64)

    @property
    def weights_or_ones(self) -> FloatArray:
        """The weights, or 1 for each row."""
        return np.ones(len(self)) if self.weights is None else self.weights

    @property
    def arrays(self) -> list[Array | None]:
        """The fields that follow `frames`, in their order."""
        return [self.ids, self.weights, self.outcomes, self.groups]

    def take(self, which: IndexArray | Mask | slice) -> "Rows":
        """The rows at these positions, which are not row numbers, or those that a mask keeps."""
        arrays: list[Any] = [None if array is None else array[which] for array in self.arrays]
        return Rows([frame.iloc[which] for frame in self.frames], *arrays)

    def where(self, mask: Mask) -> "Rows":
        """As `take`, but with no copy if the mask keeps every row."""
        return self if mask.all() else self.take(mask)

    def then(self, others: Sequence["Rows"]) -> "Rows":
        """These rows followed by the `others`. An array that any part lacks becomes None."""
        others = [part for part in others if len(part)]
        if not others:
            return self
        frames_by_model = zip(self.frames, *(part.frames for part in others), strict=True)
        arrays: list[Any] = []
        for pieces in zip(self.arrays, *(part.arrays for part in others), strict=True):
            is_lacking = any(piece is None for piece in pieces)
            arrays.append(None if is_lacking else np.concatenate(pieces))
        return Rows([pd.concat(frames) for frames in frames_by_model], *arrays)


class _ScanRequest(NamedTuple):
    """What a scan is to do, beyond validating and counting."""

    draws: bool  # It yields the rows that a sample may be drawn from.
    numbers: Sequence[int]  # of the rows to find
    id: str | None  # of a row to find
    all_used: bool  # The run uses every row that `where` keeps, so they must all be valid.


class _Roles(NamedTuple):
    """What the run would do with each of a chunk's rows, judged by their cells alone."""

    wanted: Mask  # It was asked for, by its number or id.
    kept: Mask  # It meets `where`.
    drawn: Mask  # It meets the conditions of the sample.
    used: Mask  # It is kept and all such rows are used, or it is drawn and there is a sample.
    explained: Mask  # It may be explained.


@dataclass
class _Findings:
    """What a scan has met so far. The lists have an array of row numbers for each chunk."""

    skipped: list[IndexArray] = field(default_factory=list)
    invalid: list[IndexArray] = field(default_factory=list)  # rows that the run would have used
    first_fault: Fault | None = None
    offered: int = 0  # the number of rows that would be drawn from, were all valid
    drawn: int = 0  # the number that are


@dataclass
class Table:
    """A table as one or more models read it. `scan` fills in the rest."""

    validators: list[Validator]  # one for each model
    id_position: int | None  # of the column for `Rows.ids`
    where: Selection  # the rows to explain
    background_where: Selection  # the rows for the background; it may be `where` itself
    is_data: bool = True  # False for a table that is only a background
    is_background: bool = False
    weights: Weights | None = None
    outcomes: Outcomes | None = None
    group_position: int | None = None  # of the column for `Rows.groups`
    size: int = 0  # the number of rows, valid or not
    # The numbers of the rows that are invalid, or that `where` leaves out.
    skipped: IndexArray = field(default_factory=lambda: np.empty(0, np.int64))
    head: Rows | None = None  # the first few rows that are not skipped
    rows_asked_for: dict[int, Rows] = field(default_factory=dict)  # by their numbers
    rows_with_id: list[int] = field(default_factory=list)  # numbers of rows with the id asked for
    _first: list[Converted] | None = None  # of the first chunk, which the source keeps
    _spool: Spool | None = None  # the later chunks, once they are scanned

    @property
    def name(self) -> str:
        return self._source.name

    @property
    def valid_rows(self) -> int:
        return self.size - len(self.skipped)

    @property
    def rows_per_chunk(self) -> int:
        return self._source.rows_per_chunk

    @property
    def _source(self) -> Source:
        return self.validators[0].reader.source

    def _convert(self, raw: RawChunk) -> tuple[list[Converted], Rows]:
        """Read a raw chunk for every model. Returns what each reader made of it, and its rows."""
        is_first = raw is self._source.first
        converted = self._first if is_first else None
        converted = converted or [validator.reader.convert(raw) for validator in self.validators]
        if is_first:
            self._first = converted
        ids = np.full(len(raw.cells), None, object)
        if self.id_position is not None:
            ids = self._texts(raw, self.id_position)
        rows = Rows(
            [chunk.frame for chunk in converted],
            ids,
            weights=None if self.weights is None else self.weights(raw),
            outcomes=None if self.outcomes is None else self.outcomes(raw),
            groups=None if self.group_position is None else self._texts(raw, self.group_position),
        )
        return converted, rows

    def _texts(self, raw: RawChunk, position: int) -> Array:
        """A column's cells as text. A typed table's blanks are None."""
        cells = raw.cells[position].tolist()
        if self._source.typed:
            cells = [None if cell is None else str(cell) for cell in map(plain, cells)]
        texts = np.empty(len(cells), object)
        texts[:] = cells
        return texts

    def read_outcomes(self, schema: Schema, options: Options) -> None:
        """Have the `target` column read into `Rows.outcomes`. Call this before the scan."""
        reader = self.validators[0].reader
        position = locate(str(options.target), reader.source.header, option("target"), self.name)
        self.outcomes = Outcomes(schema, reader, position, options)

    def notice_unweighted(self, options: Options) -> None:
        """Give a notice if a weight column was named and this table lacks it.

        Call this for a table over whose rows a mean is taken.
        """
        if options.weight is not None and self.weights is None:
            notice(f"{self.name} has no column {quote(options.weight)}, so its rows count equally.")

    def chunks(self, start: int, only: IndexArray | None) -> Iterator[Rows]:
        """The valid rows, from the chunk that holds row number `start`.

        `only` has the numbers of those wanted, in ascending order.
        """
        for rows in self._all_rows(start):
            keep = ~_are_among(rows.numbers, self.skipped)
            if only is not None:
                keep &= _are_among(rows.numbers, only)
            yield rows.where(keep)

    def _all_rows(self, start: int) -> Iterator[Rows]:
        """Every chunk from the one that holds row `start`, from the spool if that is whole."""
        spool = self._spool if self._spool is not None and self._spool.is_whole else None
        for raw in [self._source.first] if spool else self._source.chunks():
            if raw.cells.index[-1] >= start:
                _, rows = self._convert(raw)
                yield rows
        yield from starmap(Rows, spool.chunks(start) if spool else ())

    def scan(
        self,
        options: Options,
        sample: Sample | None = None,
        numbers: Sequence[int] = (),
        id: str | None = None,
        all_used: bool = True,
    ) -> None:
        """Validate every row, add them to the `sample`, and find those with `numbers` or `id`.

        An invalid row is an error only if it is asked for, if the `sample` would take it, or if
        `all_used` and `where` keeps it. A few rows that the model refuses may leave the background.
        """
        for rows in self._scan(options, _ScanRequest(sample is not None, numbers, id, all_used)):
            if sample is not None:
                sample.add(rows)

    def scan_rows(self, options: Options) -> Iterator[Rows]:
        """Scan the table, and give the rows that a sample would take, a chunk at a time."""
        return self._scan(options, _ScanRequest(draws=True, numbers=(), id=None, all_used=False))

    def _scan(self, options: Options, request: _ScanRequest) -> Iterator[Rows]:
        """Check the table a chunk at a time, and then report on the whole of it.

        If the request `draws`, this yields each chunk's valid rows that `background_where` keeps,
        except those of weight 0.
        """
        findings = _Findings()
        spool = Spool() if request.all_used and not self._source.typed else None
        for raw in self._source.chunks():
            converted, rows = self._convert(raw)
            if spool and self.size:  # The source itself keeps the first chunk.
                spool.add(rows.frames, *rows.arrays)
            self.size += len(rows)

            wanted = self._find_wanted(raw, rows, request)
            roles = self._roles(raw, wanted, options, request)
            findings.offered += int(roles.drawn.sum())
            valid = self._validate(raw, converted, roles, options, findings)
            findings.invalid.append(rows.numbers[roles.used & ~valid])
            self._gather_statistics(converted, roles, valid)

            drawn_apart = roles.drawn if self._draws_apart(request) else None
            kept, drawn = self._by_prediction(rows, valid, roles.kept, drawn_apart)
            if self.outcomes is not None and rows.outcomes is not None:
                self.outcomes.check(raw, rows.outcomes, kept)
            if self.weights is not None and rows.weights is not None:
                self.weights.check(raw, rows.weights, roles.used & (kept | drawn))
                drawn = drawn & (rows.weights > 0)

            findings.skipped.append(rows.numbers[~kept])
            findings.drawn += int(drawn.sum())
            if self.head is None and kept.any():
                self.head = rows.take(np.flatnonzero(kept)[:_HEAD_ROWS])
            if request.draws and drawn.any():
                yield rows.where(drawn)
            progress(f"Checking {self.name}", self.size, None)

        progress(f"Checking {self.name}", self.size, self.size)
        self.skipped = np.concatenate(findings.skipped)
        self._spool = spool
        self._conclude(findings, options, request)

    def _draws_apart(self, request: _ScanRequest) -> bool:
        """Whether there is a sample, whose selection is not that of the rows to explain."""
        return request.draws and self.background_where is not self.where

    def _find_wanted(self, raw: RawChunk, rows: Rows, request: _ScanRequest) -> Mask:
        """Check and keep the chunk's rows that were asked for, and return their mask.

        Of several rows with the id, only the first is wanted.
        """
        # A larger number fits no int64, and is no row's.
        wanted = np.isin(rows.numbers, [row for row in request.numbers if row < 2**63])
        if request.id is not None:
            matching = np.flatnonzero(rows.ids == request.id)
            if not self.rows_with_id:
                wanted[matching[:1]] = True
            self.rows_with_id += rows.numbers[matching[:_MOST_ID_MATCHES]].tolist()
        for place in np.flatnonzero(wanted):
            self.rows_asked_for[int(rows.numbers[place])] = self._checked(raw, rows, int(place))
        return wanted

    def _roles(
        self, raw: RawChunk, wanted: Mask, options: Options, request: _ScanRequest
    ) -> _Roles:
        """Test the chunk's cells against the conditions, to see what each row is for."""
        kept = self.where.by_cells(raw, options.skip_invalid)
        drawn = kept
        if self._draws_apart(request):
            drawn = self.background_where.by_cells(raw, options.skip_invalid)
        used = (kept & request.all_used) | (drawn & request.draws)
        # A row that is not named is the only one of the table, or the only one that `where` keeps.
        explains_kept = self.is_data and (request.all_used or not options.picks_row)
        explained = wanted | (kept & explains_kept)
        return _Roles(wanted, kept, drawn, used, explained)

    def _validate(
        self,
        raw: RawChunk,
        converted: list[Converted],
        roles: _Roles,
        options: Options,
        findings: _Findings,
    ) -> Mask:
        """Return a mask of the chunk's rows that are kept or drawn, and have no fault.

        A fault in a row that the run cannot do without is raised, unless `skip_invalid` is set.
        The first other fault in a used row is noted in the `findings`.
        """
        valid: Mask = roles.kept | roles.drawn
        for fault in self._faults(converted, valid, options.skip_invalid):
            places = fault.rows - raw.cells.index[0]
            valid[places] = False
            if not roles.used[places].any():
                continue
            may_leave_background = self.is_background and fault.is_well_formed
            needed = roles.explained if may_leave_background else roles.used
            if needed[places].any() and not options.skip_invalid:
                raise self._among_used(raw, fault, places, needed).error(self.name)
            if findings.first_fault is None:
                findings.first_fault = self._among_used(raw, fault, places, roles.used)
        return valid

    def _gather_statistics(self, converted: list[Converted], roles: _Roles, valid: Mask) -> None:
        """Show the chunk to the validators, which give their notices and doubts at the end."""
        for validator, chunk in zip(self.validators, converted, strict=True):
            validator.tally(chunk, valid)
            in_use = ((roles.used | roles.explained) & valid) | roles.wanted
            validator.watch(chunk, in_use, roles.explained)

    def _conclude(self, findings: _Findings, options: Options, request: _ScanRequest) -> None:
        """Give the errors, doubts and notices that need the whole table to have been read."""
        self._check_found(request.numbers, request.id)
        if findings.first_fault is not None:
            invalid = np.concatenate(findings.invalid)
            self._report_left_out(findings.first_fault, invalid, findings.offered, options)
        self._report(options)
        self.where.report(self.size, "to explain")
        if self._draws_apart(request):
            self.background_where.report(self.size, "for the background")
        if request.draws and not findings.drawn and self.weights is not None:
            raise self.weights.all_zero

    def _by_prediction(
        self, rows: Rows, valid: Mask, kept: Mask, drawn: Mask | None
    ) -> tuple[Mask, Mask]:
        """Narrow both masks to the valid rows that meet their conditions on `@prediction`.

        With no mask of the rows that are `drawn` from, they are the ones that are `kept`.
        """
        masks = [(self.where, kept & valid)]
        if drawn is not None:
            masks.append((self.background_where, drawn & valid))
        with self.locating_faults(partial(rows.take, valid)):
            scores = scores_for(rows.frames[0], masks)
        narrowed = [selection.by_prediction(scores, mask) for selection, mask in masks]
        return narrowed[0], narrowed[-1]

    def _among_used(self, raw: RawChunk, fault: Fault, places: IndexArray, used: Mask) -> Fault:
        """The fault as it shows in the first of its rows that is `used`.

        `places` are the positions of the fault's rows in the chunk.
        """
        if used[places[0]]:
            return fault
        alone = _one_row(raw, int(places[used[places]][0]))
        for validator in self.validators:
            for fault_of_row in validator.faults(validator.reader.convert(alone)):
                return fault_of_row
        return fault

    def _faults(self, converted: list[Converted], valid: Mask, ask_model: bool) -> Iterator[Fault]:
        """Yield each model's faults in a chunk, and with `ask_model` the rows that it refuses.

        The caller clears `valid` as faults come, so the model sees only the rows left.
        """
        for validator, chunk in zip(self.validators, converted, strict=True):
            yield from sorted(validator.faults(chunk), key=lambda fault: fault.rows[0])
            if ask_model:
                yield from validator.refused(chunk.frame[valid])

    def _checked(self, raw: RawChunk, rows: Rows, place: int) -> Rows:
        """The chunk's row at `place`, which was asked for by name, so any fault in it is raised."""
        alone = _one_row(raw, place)
        for validator in self.validators:
            converted = validator.reader.convert(alone)
            for fault in validator.faults(converted) or validator.refused(converted.frame):
                raise XplainError(fault.error(self.name).message, fault.fix)
        return rows.take(np.array([place]))

    def row(self, number: int) -> Rows:
        """A row that the scan was asked to find, or one in the first chunk."""
        if number in self.rows_asked_for:
            return self.rows_asked_for[number]
        _, first_rows = self._convert(self._source.first)
        return self._checked(self._source.first, first_rows, number)

    def picked(self, options: Options) -> Rows:
        """The one row that was asked for."""
        row = options.row
        if options.id is not None:
            row = self.rows_with_id[0]
        if row is not None and self.where.conditions and row in self.skipped:
            raise XplainError(
                f"Row {row} of {self.name} does not meet {self.where}", "pick a row that does"
            )
        if row is None and self.where.conditions:
            if self.head is not None and self.valid_rows == 1:
                return self.head
            raise UsageError(
                f"{count(self.valid_rows, 'row')} of {self.name} meet {self.where}",
                f"pick one with {option('row', 'N')}, counting from 0 in the whole file",
            )
        if row is None and self.size > 1:
            raise UsageError(
                f"{self.name} has {count(self.size, 'row')}",
                f"pick one with {option('row', 'N')}, counting from 0",
            )
        return self.row(row or 0)

    def check(self, rows: Rows) -> None:
        """Raise for the first of these rows that a model refuses."""
        for validator, frame in zip(self.validators, rows.frames, strict=True):
            for fault in validator.refused(frame):
                raise fault.error(self.name)

    @contextmanager
    def locating_faults(self, suspects: Callable[[], Rows]) -> Iterator[None]:
        """If a model fails in here, name the row and cell, should one of these be the cause."""
        try:
            yield
        except ModelError:
            self.check(suspects())
            raise

    def _check_found(self, numbers: Sequence[int], id: str | None) -> None:
        """Raise if a row that was asked for is not in the table, or if its id is not unique."""
        for row in numbers:
            if row not in self.rows_asked_for:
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

    def _report_left_out(
        self, fault: Fault, invalid: IndexArray, offered: int, options: Options
    ) -> None:
        """Say which rows were left out. Unless that was asked for, they must be few."""
        if not options.skip_invalid and len(invalid) >= _SHARE_LEFT_OUT * offered:
            raise fault.error(self.name)
        reason = f"row {fault.rows[0]} {fault.problem}"
        if len(invalid) == self.size:
            raise XplainError(f"No row of {self.name} is valid: {reason}", fault.fix)
        rows = f"{count(len(invalid), 'invalid row')} of {self.name}"
        if options.skip_invalid:
            left_out = f"Left out {rows}: {listing(invalid.tolist(), 100)}"
        else:
            left_out = f"The background leaves out {rows}: {listing(invalid.tolist(), 5)}"
        shortfall(f"{left_out}. For example, {reason}.")

    def _report(self, options: Options) -> None:
        """Pass on the validators' notices, doubts and unseen levels. No notice is given twice."""
        for text in _distinct(validator.notices() for validator in self.validators):
            notice(text)
        verdicts = [list(validator.verdicts(options.derive)) for validator in self.validators]
        for text in _distinct(verdict.notices for verdict in chain(*verdicts)):
            notice(text)
        doubts = [[verdict.doubt for verdict in group if verdict.doubt] for group in verdicts]
        for doubt in chain(*doubts):
            is_shared = all(doubt in of_model for of_model in doubts)
            report(doubt if is_shared or doubt.name != "blanks" else _for_one_model(doubt))
        for text in _distinct(validator.unseen_levels() for validator in self.validators):
            shortfall(text)


def new_table(
    schemas: Sequence[Schema],
    readers: Sequence[Reader],
    options: Options,
    is_data: bool,
    is_background: bool,
) -> Table:
    """An unscanned table, with the options' conditions, id column and weight column.

    `schemas` and `readers` have an entry for each model.
    """
    source = readers[0].source
    id_position = None
    if is_data and options.id_column is not None:
        id_position = locate(options.id_column, source.header, option("id_column"), source.name)
    where = Selection(readers[0])
    if is_data:
        where = Selection.of(schemas[0], readers[0], options, "where")
    background_where = Selection(readers[0])
    if is_background:
        background_where = Selection.of(schemas[0], readers[0], options, "background_where")
    validators = [Validator(*pair) for pair in zip(schemas, readers, strict=True)]
    table = Table(validators, id_position, where, background_where, is_data, is_background)
    # Only one of two tables need have weights.
    if options.weight is not None and match([options.weight], source.header)[0]:
        position = locate(options.weight, source.header, option("weight"), source.name)
        table.weights = Weights(readers[0], position)
    return table


def _distinct(groups: Iterable[Iterable[str]]) -> list[str]:
    """The texts of all the groups, in order and without repeats."""
    return list(dict.fromkeys(chain.from_iterable(groups)))


def _for_one_model(doubt: Doubt) -> Doubt:
    """The doubt without its fixes, which would fill the blanks for the other model too."""
    advice = "This holds for only one of the two models, so put the formulas in its .toml file."
    return replace(doubt, text=f"{doubt.text} {advice}", fixes=())


def _are_among(numbers: IndexArray, others: IndexArray) -> Mask:
    """A mask of a chunk's row numbers that are among some others. Both are in ascending order."""
    low, high = others.searchsorted([numbers[0], numbers[-1] + 1])
    return np.isin(numbers, others[low:high])


def _one_row(raw: RawChunk, place: int) -> RawChunk:
    """The row at this position, as a chunk by itself."""
    number = raw.cells.index[place]
    broken = {number: raw.broken[number]} if number in raw.broken else {}
    return RawChunk(raw.cells.iloc[[place]], broken)
