"""Find the rows that the model cannot take, and say which cell is to blame."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from xplain_cli.arrays import Array
from xplain_cli.errors import ModelError, XplainError
from xplain_cli.explanation import plain
from xplain_cli.models.column import Kind
from xplain_cli.schema.inference import Schema
from xplain_cli.schema.reader import Fitted, Reader
from xplain_cli.text import count, listing, quote

_MOST_VALUES_COUNTED = 1000
_ROWS_PER_TRIAL = 10_000


@dataclass(frozen=True)
class Fault:
    rows: Array  # every row of the chunk with this fault
    problem: str  # what is wrong with the first of them
    fix: str = "correct it"

    def error(self, table: str) -> XplainError:
        return XplainError(
            f"Row {self.rows[0]} of {table} {self.problem}",
            f"{self.fix}, or leave such rows out with --skip-invalid",
        )


class Validator:
    """Checks one table's chunks for one model, and keeps count of what deserves a notice."""

    def __init__(self, schema: Schema, reader: Reader) -> None:
        self.reader = reader
        self._model, self._good_row = schema.model, schema.good_row
        self._verdicts: dict[tuple[int, str], bool] = {}
        self._unseen: dict[int, Counter[object]] = defaultdict(Counter)
        self._respelled: dict[int, dict[str, str]] = defaultdict(dict)

    def faults(self, fitted: Fitted) -> list[Fault]:
        """Faults that show in the cells. The model is asked once about each kind of odd value."""
        found = []
        if broken := fitted.raw.broken:
            fix = "check its separators and quotation marks"
            found.append(Fault(np.array(list(broken)), next(iter(broken.values())), fix))
        for index, column in enumerate(self._model.columns):
            if column.kind != Kind.UNUSED:
                found += self._column_faults(fitted, index)
        return found

    def _column_faults(self, fitted: Fitted, index: int) -> Iterator[Fault]:
        converted = fitted.columns[index]
        blank = np.asarray(pd.isna(converted.values))
        if converted.unreadable is not None and converted.unreadable.any():
            blank = blank & ~converted.unreadable
            wanted = "date" if self._model.columns[index].kind == Kind.DATE else "number"
            yield self._fault(fitted, index, converted.unreadable, f"is not a {wanted}")
        oddities = {"blank": (blank, "the model does not take")}
        if converted.values.dtype in (np.float64, np.float32):
            oddities["infinite"] = (
                np.isinf(np.asarray(converted.values)),
                "the model does not take",
            )
        if converted.unseen is not None:
            oddities["unseen"] = (converted.unseen & ~blank, "the model never saw and refuses")
        for oddity, (mask, verdict) in oddities.items():
            if mask.any():
                if (index, oddity) not in self._verdicts:
                    trial = self._swap(self._good_row, fitted.frame.iloc[[mask.argmax()], index])
                    self._verdicts[index, oddity] = self._refusal(trial) is None
                if not self._verdicts[index, oddity]:
                    yield self._fault(fitted, index, mask, verdict)

    def _fault(self, fitted: Fitted, index: int, mask: Array, verdict: str) -> Fault:
        rows = fitted.frame.index.to_numpy()[mask]
        cell = plain(fitted.raw.cells[self.reader.positions[index]].iloc[mask.argmax()])
        shown = "a blank" if cell is None or not str(cell).strip() else quote(cell)
        problem = f"has {shown} in column {quote(self.reader.label(index))}, which {verdict}"
        if "number" in verdict and any(mark in str(cell) for mark in ",."):
            return Fault(rows, problem, "correct it, set --decimal")
        return Fault(rows, problem, "fill it in" if shown == "a blank" else "correct it")

    def refused(self, frame: pd.DataFrame) -> Iterator[Fault]:
        """Faults that only the model's own predict finds, by halving."""
        for start in range(0, len(frame), _ROWS_PER_TRIAL):
            yield from self._halve(frame.iloc[start : start + _ROWS_PER_TRIAL])

    def _halve(self, frame: pd.DataFrame) -> Iterator[Fault]:
        refusal = self._refusal(frame)
        if refusal is None:
            return
        if len(frame) > 1:
            yield from self._halve(frame.iloc[: len(frame) // 2])
            yield from self._halve(frame.iloc[len(frame) // 2 :])
            return
        reason = refusal.message[0].lower() + refusal.message[1:]
        problem = f"fails: {reason}"
        for index, (_, cell) in enumerate(frame.items()):
            if self._refusal(self._swap(self._good_row, cell)) is not None:
                column, value = quote(self.reader.label(index)), quote(plain(cell.iloc[0]))
                problem = f"has {value} in column {column}, for which {reason}"
                break
        yield Fault(frame.index.to_numpy(), problem)

    @staticmethod
    def _swap(row: pd.DataFrame, cell: pd.Series) -> pd.DataFrame:
        row = row.copy()
        row[cell.name] = cell.set_axis(row.index)
        return row

    def _refusal(self, frame: pd.DataFrame) -> ModelError | None:
        try:
            self._model.predict(frame)
        except ModelError as error:
            return error
        return None

    def tally(self, fitted: Fitted, valid: Array) -> None:
        for index, converted in enumerate(fitted.columns):
            if converted.respelled and len(self._respelled[index]) < _MOST_VALUES_COUNTED:
                self._respelled[index].update(converted.respelled)
            if converted.unseen is not None and (mask := converted.unseen & valid).any():
                counts = self._unseen[index]
                for value, times in Counter(map(plain, converted.values[mask].tolist())).items():
                    room = value in counts or len(counts) < _MOST_VALUES_COUNTED
                    counts[value if room else "(others)"] += times

    def notices(self) -> list[str]:
        where = self.reader.source.name
        texts = []
        for index, changes in self._respelled.items():
            pairs = [f"{quote(cell)} as {quote(level)}" for cell, level in changes.items()]
            column = quote(self.reader.label(index))
            texts.append(f"In column {column} of {where}, xplain reads {listing(pairs, 5)}.")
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
