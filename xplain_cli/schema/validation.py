"""Find the rows that the model cannot take, and name the cell at fault."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from xplain_cli.arrays import Array
from xplain_cli.errors import ModelError, XplainError
from xplain_cli.explanation import plain
from xplain_cli.models.column import Kind
from xplain_cli.schema.conversion import RESPELLED, UNREADABLE, UNSEEN, factorize
from xplain_cli.schema.inference import Schema
from xplain_cli.schema.plausibility import implausible
from xplain_cli.schema.probing import Probe
from xplain_cli.schema.reader import Converted, Reader
from xplain_cli.text import count, listing, option, quote

_MOST_VALUES_COUNTED = 1000
_ROWS_PER_TRIAL = 10_000
_ROWS_COMPARED = 4000  # of the first chunk; each later one adds fewer


@dataclass(frozen=True)
class Fault:
    rows: Array  # every row of the chunk with this fault
    problem: str  # what is wrong with the first of them
    fix: str = "correct it"

    def error(self, table: str) -> XplainError:
        return XplainError(
            f"Row {self.rows[0]} of {table} {self.problem}",
            f"{self.fix}, or leave such rows out with {option('skip_invalid')}",
        )


class Validator:
    """Checks one table's chunks for one model, and keeps count of what deserves a notice."""

    def __init__(self, schema: Schema, reader: Reader) -> None:
        self.reader = reader
        self._probe, self._good_row = Probe(schema.model), schema.good_row
        self._ranges = schema.ranges
        self._numbers: list[Array] = []  # a sample, (rows, columns with a range), by chunk
        self._accepts: dict[tuple[int, str], bool] = {}
        self._unseen: dict[int, Counter[object]] = defaultdict(Counter)
        self._respelled: dict[int, dict[str, str]] = defaultdict(dict)

    def faults(self, chunk: Converted) -> list[Fault]:
        """Faults that show in the cells. The model is asked once about each kind of odd value."""
        found = []
        for problem in dict.fromkeys(chunk.raw.broken.values()):
            rows = [row for row, its in chunk.raw.broken.items() if its == problem]
            fix = "check its separators and quotation marks" if "field" in problem else "remove it"
            found.append(Fault(np.array(rows), problem, fix))
        for index, column in enumerate(self.reader.columns):
            if column.kind != Kind.UNUSED:
                found += self._column_faults(chunk, index)
        return found

    def _column_faults(self, chunk: Converted, index: int) -> Iterator[Fault]:
        values, status = chunk.frame.iloc[:, index], chunk.status[index]
        blank = factorize(values)[0] < 0 if values.dtype == object else values.isna().to_numpy()
        unreadable = status == UNREADABLE
        if unreadable.any():
            wanted = "date" if self.reader.columns[index].kind == Kind.DATE else "number"
            yield self._fault(chunk, index, unreadable, f"is not a {wanted}")
        oddities = {
            "blank": (blank & ~unreadable, "the model does not take"),
            "unseen": ((status == UNSEEN) & ~blank, "the model never saw and refuses"),
        }
        if values.dtype in (np.float64, np.float32):
            oddities["infinite"] = (np.isinf(values.to_numpy()), "the model does not take")
        for oddity, (mask, verdict) in oddities.items():
            if mask.any():
                if (index, oddity) not in self._accepts:
                    trial = _with_cell(self._good_row, chunk.frame.iloc[[mask.argmax()], index])
                    self._accepts[index, oddity] = self._refusal(trial) is None
                if not self._accepts[index, oddity]:
                    yield self._fault(chunk, index, mask, verdict)

    def _fault(self, chunk: Converted, index: int, mask: Array, verdict: str) -> Fault:
        rows = chunk.frame.index.to_numpy()[mask]
        cell = plain(chunk.raw.cells[self.reader.positions[index]].iloc[mask.argmax()])
        shown = "a blank" if cell is None or not str(cell).strip() else quote(cell)
        problem = f"has {shown} in column {quote(self.reader.label(index))}, which {verdict}"
        if "number" in verdict and re.search(r"\d[.,]|[.,]\d", str(cell)):
            return Fault(rows, problem, f"correct it, set {option('decimal')}")
        if verdict.startswith("is not") and not re.match(r"\W?\d", str(cell)):
            as_blank = option("missing", quote(cell))
            return Fault(rows, problem, f"correct it, read it as a blank with {as_blank}")
        return Fault(rows, problem, "fill it in" if shown == "a blank" else "correct it")

    def refused(self, frame: pd.DataFrame) -> Iterator[Fault]:
        """Faults that only the model's own predict finds, by bisection."""
        for start in range(0, len(frame), _ROWS_PER_TRIAL):
            yield from self._bisect(frame.iloc[start : start + _ROWS_PER_TRIAL])

    def _bisect(self, frame: pd.DataFrame) -> Iterator[Fault]:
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
            if self._refusal(_with_cell(self._good_row, cell)) is not None:
                column, value = quote(self.reader.label(index)), quote(plain(cell.iloc[0]))
                problem = f"has {value} in column {column}, for which {reason}"
                break
        yield Fault(frame.index.to_numpy(), problem)

    def _refusal(self, frame: pd.DataFrame) -> ModelError | None:
        answer = self._probe.answer(frame)
        return answer if isinstance(answer, ModelError) else None

    def tally(self, chunk: Converted, valid: Array) -> None:
        """Count the respelled and the unseen levels, and keep a sample of the numbers."""
        places, size = np.flatnonzero(valid), _ROWS_COMPARED // (1 + len(self._numbers))
        if self._ranges and size:
            if len(places) > size:
                places = np.random.default_rng(0).choice(places, size, replace=False)
            self._numbers.append(chunk.frame.iloc[places, list(self._ranges)].to_numpy(float))
        for index, status in enumerate(chunk.status):
            if not status.any():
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

    def warnings(self) -> list[str]:
        if not self._numbers:
            return []
        columns = dict(zip(self._ranges, np.vstack(self._numbers).T, strict=True))
        return list(implausible(self.reader, self._ranges, columns))

    def notices(self) -> list[str]:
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


def _with_cell(row: pd.DataFrame, cell: pd.Series) -> pd.DataFrame:
    row = row.copy()
    row[cell.name] = cell.set_axis(row.index)
    return row
