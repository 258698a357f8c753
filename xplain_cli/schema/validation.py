"""Find the rows that the model cannot take, and name the cell at fault."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from xplain_cli.core.arrays import IndexArray, Mask
from xplain_cli.core.errors import ModelError, XplainError
from xplain_cli.core.feedback import Doubt, Verdict
from xplain_cli.core.records import plain
from xplain_cli.core.text import count, listing, names, option, quote
from xplain_cli.models.column import Kind
from xplain_cli.schema.conversion import RESPELLED, UNREADABLE, UNSEEN, factorize
from xplain_cli.schema.doubts.background import NumberColumns
from xplain_cli.schema.doubts.blanks import BlankCheck
from xplain_cli.schema.doubts.comparison import doubts_about
from xplain_cli.schema.doubts.outliers import OutlierCheck
from xplain_cli.schema.inference import Schema
from xplain_cli.schema.probing import Probe
from xplain_cli.schema.reader import Converted, Reader, as_frame

_MOST_VALUES_COUNTED = 1000  # for each column; this bounds the memory for unseen and respelled ones
# The kinds of odd value that a model may take or refuse, and how a message words a refusal.
_REFUSALS = {
    "blank": "the model does not take",
    "unseen": "the model never saw and refuses",
    "infinite": "the model does not take",
}
_ROWS_PER_TRIAL = 10_000  # in one call, when looking for the rows that the model refuses
_ROWS_COMPARED = 2000  # of the first chunk; each later one adds fewer
# A column in which every value is unseen raises a doubt, unless chance could do that: the model
# knows more than so many levels, or the table has fewer than so many rows.
_FEW_LEVELS = 30
_ROWS_FOR_LEVELS = 10

CODE_THE_WORDS = (
    f"give the encoder or mapping that codes it with {option('prepare', 'STEP')}, or a formula "
    f"with {option('derive', 'COL=FORMULA')}"
)


@dataclass(frozen=True)
class Fault:
    """One thing that is wrong with some rows of a chunk."""

    rows: IndexArray  # every row of the chunk with this fault
    problem: str  # what is wrong with the first of them
    fix: str = "correct it"
    can_skip: bool = True  # Leaving these rows out would leave some.
    is_well_formed: bool = False  # The cell was read, and it is the model that refuses it.

    def error(self, table: str) -> XplainError:
        skip = f", or leave such rows out with {option('skip_invalid')}" if self.can_skip else ""
        return XplainError(f"Row {self.rows[0]} of {table} {self.problem}", self.fix + skip)


class Validator:
    """Checks one table's chunks for one model, and keeps count of what deserves a notice."""

    def __init__(self, schema: Schema, reader: Reader) -> None:
        self.reader = reader
        self._probe = Probe(schema.model)
        self._good_row = schema.good_row
        self._schema = schema
        self._sample: list[pd.DataFrame] = []  # of the valid rows, by chunk
        self._valid_rows = 0
        self._accepts: dict[tuple[int, str], bool] = {}  # by column and kind of odd value
        self._unseen: dict[int, Counter[object]] = defaultdict(Counter)
        self._respelled: dict[int, dict[str, str]] = defaultdict(dict)
        self._blanks = BlankCheck(schema.trained_blanks, reader)
        self._outliers = OutlierCheck(schema.ordinary_values, reader, schema.good_row)

    def faults(self, chunk: Converted) -> list[Fault]:
        """The faults that show in a chunk's cells: broken lines, and unreadable or refused values.

        The model is asked only once about each kind of odd value in each column.
        """
        faults = []
        for problem in dict.fromkeys(chunk.raw.broken.values()):
            rows = [row for row, row_problem in chunk.raw.broken.items() if row_problem == problem]
            fix = "check its separators and quotation marks" if "field" in problem else "remove it"
            faults.append(Fault(np.array(rows), problem, fix))
        odd = {(index, kind): mask for index, kind, mask in self._oddities(chunk)}
        for kind in _REFUSALS:
            first_places = {
                index: mask.argmax()
                for (index, odd_kind), mask in odd.items()
                if odd_kind == kind and (index, kind) not in self._accepts
            }
            self._ask(chunk, kind, first_places)
        for (index, kind), mask in odd.items():
            if kind == "unreadable":
                wanted = "date" if self.reader.columns[index].kind == Kind.DATE else "number"
                faults.append(self._fault(chunk, index, mask, f"is not a {wanted}"))
            elif not self._accepts[index, kind]:
                faults.append(self._fault(chunk, index, mask, _REFUSALS[kind]))
        return faults

    def _oddities(self, chunk: Converted) -> Iterator[tuple[int, str, Mask]]:
        """Yield a column's index, a kind of odd value that it holds, and a mask of those rows."""
        for index, (values, status) in enumerate(zip(chunk.values, chunk.status, strict=True)):
            is_float = isinstance(values, np.ndarray) and values.dtype.kind == "f"
            if self.reader.columns[index].kind == Kind.UNUSED or (
                is_float and not status.any() and np.isfinite(values).all()
            ):
                continue
            blank = factorize(values)[0] < 0 if values.dtype == object else pd.isna(values)
            masks = {"unreadable": status == UNREADABLE}
            masks["blank"] = blank & ~masks["unreadable"]
            masks["unseen"] = (status == UNSEEN) & ~blank
            if values.dtype in (np.float64, np.float32):
                masks["infinite"] = np.isinf(np.asarray(values))
            yield from ((index, kind, mask) for kind, mask in masks.items() if mask.any())

    def _ask(self, chunk: Converted, kind: str, places: dict[int, Any]) -> None:
        """Note whether the model takes this kind of odd value, in each column of `places`.

        `places` has a row that holds one. A single call settles it if the model takes them all.
        """
        cells = {index: chunk.values[index][place : place + 1] for index, place in places.items()}
        takes_all = len(cells) > 1 and self._takes(cells)
        for index, cell in cells.items():
            self._accepts[index, kind] = takes_all or self._takes({index: cell})

    def _takes(self, cells: dict[int, Any]) -> bool:
        """Whether the model takes the good row with these cells, each an array of one value."""
        row = self._good_row
        columns = [cells.get(index, good_cell) for index, good_cell in enumerate(self._good_cells)]
        return self._refusal(as_frame(columns, row.columns, row.index)) is None

    @cached_property
    def _good_cells(self) -> list[Any]:
        return [_array(cell) for _, cell in self._good_row.items()]

    def _fault(self, chunk: Converted, index: int, mask: Mask, complaint: str) -> Fault:
        """The fault of the masked cells of a column. It quotes the first, and advises a fix."""
        rows = chunk.frame.index.to_numpy()[mask]
        cell = plain(chunk.raw.cells[self.reader.positions[index]].iloc[mask.argmax()])
        shown = "a blank" if cell is None or not str(cell).strip() else quote(cell)
        problem = f"has {shown} in column {quote(self.reader.label(index))}, which {complaint}"
        if "number" in complaint and re.search(r"\d[.,]|[.,]\d", str(cell)):
            return Fault(rows, problem, f"correct it, set {option('decimal')}")
        if "number" in complaint and holds_words(chunk, index):
            return Fault(rows, problem, CODE_THE_WORDS, can_skip=False)
        if complaint.startswith("is not") and not re.match(r"\W?\d", str(cell)):
            as_blank = option("missing", quote(cell))
            return Fault(rows, problem, f"correct it, read it as a blank with {as_blank}")
        fix = "fill it in" if shown == "a blank" else "correct it"
        return Fault(rows, problem, fix, is_well_formed=complaint in _REFUSALS.values())

    def refused(self, frame: pd.DataFrame) -> Iterator[Fault]:
        """Yield a fault for each row that the model's own predict refuses."""
        for start in range(0, len(frame), _ROWS_PER_TRIAL):
            yield from self._bisect(frame.iloc[start : start + _ROWS_PER_TRIAL])

    def _bisect(self, frame: pd.DataFrame) -> Iterator[Fault]:
        """Halve the rows until each refused one is alone, and name its cell if one is to blame."""
        refusal = self._refusal(frame)
        if refusal is None:
            return
        if len(frame) > 1:
            yield from self._bisect(frame.iloc[: len(frame) // 2])
            yield from self._bisect(frame.iloc[len(frame) // 2 :])
            return
        reason = refusal.message[0].lower() + refusal.message[1:]
        problem = f"fails: {reason}"
        for index, (_, cell) in enumerate(frame.items()):
            if not self._takes({index: _array(cell)}):
                column = quote(self.reader.label(index))
                value = quote(plain(cell.iloc[0]))
                problem = f"has {value} in column {column}, for which {reason}"
                break
        yield Fault(frame.index.to_numpy(), problem)

    def _refusal(self, frame: pd.DataFrame) -> ModelError | None:
        answer = self._probe.answer(frame)
        return answer if isinstance(answer, ModelError) else None

    def tally(self, chunk: Converted, valid: Mask) -> None:
        """Count the respelled and the unseen levels, and keep a sample of the rows."""
        places = np.flatnonzero(valid)
        size = _ROWS_COMPARED // (1 + len(self._sample)) ** 2
        self._valid_rows += len(places)
        if len(places) and size:
            if len(places) > size:
                places = np.random.default_rng(0).choice(places, size, replace=False)
            self._sample.append(chunk.frame.iloc[places])
        for index, status in enumerate(chunk.status):
            if not status.any() or not self.reader.columns[index].is_feature:
                continue
            values = chunk.frame.iloc[:, index].to_numpy()
            mask = status == RESPELLED
            if mask.any() and len(self._respelled[index]) < _MOST_VALUES_COUNTED:
                cells = chunk.raw.cells[self.reader.positions[index]][mask]
                self._respelled[index].update(zip(cells, values[mask], strict=True))
            unseen = values[(status == UNSEEN) & valid].tolist()
            for value, times in Counter(map(plain, unseen)).items():
                counts = self._unseen[index]
                room = value in counts or len(counts) < _MOST_VALUES_COUNTED
                counts[value if room else "(others)"] += times

    def watch(self, chunk: Converted, used: Mask, explained: Mask) -> None:
        """Note the blanks and the extreme values of the rows that bear on the answer."""
        if used.any():
            numbers = NumberColumns.of(chunk)
            self._blanks.add(chunk, numbers, used, explained)
            self._outliers.add(chunk, numbers, used)

    def verdicts(self, derive: Sequence[str]) -> Iterator[Verdict]:
        """Yield the doubts and notices about the whole table. `derive` has the user's formulas."""
        doubts = list(self._doubts_about_columns())
        yield from map(Verdict, doubts)
        # A column on another scale, in another place or with a code is all outliers.
        if all(doubt.name == "levels" for doubt in doubts):
            yield self._outliers.verdict()
        yield self._blanks.verdict(derive)

    def _doubts_about_columns(self) -> Iterator[Doubt]:
        """Yield the doubts that the kept sample raises, then any for a column of unseen values."""
        if self._sample:
            rows = pd.concat(self._sample) if len(self._sample) > 1 else self._sample[0]
            yield from doubts_about(self._schema.model, self._schema.places, self.reader, rows)
        for index, counts in self._unseen.items():
            levels = self.reader.columns[index].levels
            none_known = counts.total() == self._valid_rows >= _ROWS_FOR_LEVELS
            if none_known and len(counts) > 1 and len(levels) <= _FEW_LEVELS:
                yield Doubt(
                    "levels",
                    f"The model knows no value of column {quote(self.reader.label(index))} of "
                    f"{self.reader.source.name}, such as {names(counts, 3)}. It knows "
                    f"{names(levels, 5)}. Recode the column as for training, or give the step "
                    f"that does with {option('prepare', 'STEP')}.",
                )

    def notices(self) -> list[str]:
        """Sentences about markers of blanks that no cell held, and about respelled levels."""
        where = self.reader.source.name
        texts = [
            f"No cell of {where} holds {quote(text)}, which {option('missing')} names."
            for text, met in self.reader.source.missing.items()
            if not met
        ]
        for index, changes in self._respelled.items():
            pairs = [f"{quote(cell)} as {quote(level)}" for cell, level in changes.items()]
            column = quote(self.reader.label(index))
            texts.append(f"In column {column} of {where}, xplain reads {listing(pairs, 5)}.")
        return texts

    def unseen_levels(self) -> list[str]:
        """A sentence for each column with values that the model never saw, with their counts."""
        where = self.reader.source.name
        texts = []
        for index, counts in self._unseen.items():
            values = [
                f"{'a blank' if value is None else quote(value)} ({count(times, 'row')})"
                for value, times in counts.most_common()
            ]
            texts.append(
                f"Column {quote(self.reader.label(index))} of {where} has values that the model "
                f"never saw: {listing(values, 5)}."
            )
        return texts


def holds_words(chunk: Converted, index: int) -> bool:
    """Whether a column that the model takes as numbers has nothing but words and blanks."""
    unreadable = chunk.status[index] == UNREADABLE
    return bool(unreadable.any() and pd.isna(chunk.values[index]).all())


def _array(cells: pd.Series) -> Any:
    return cells.to_numpy() if isinstance(cells.dtype, np.dtype) else cells.array
