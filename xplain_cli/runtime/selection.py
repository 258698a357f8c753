"""Which rows of a table are kept: those that meet conditions on their cells and predictions."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from numbers import Real

import numpy as np
import pandas as pd

from xplain_cli.core.arrays import Array
from xplain_cli.core.errors import UsageError, XplainError
from xplain_cli.core.feedback import notice
from xplain_cli.core.labels import Target
from xplain_cli.core.options import Options
from xplain_cli.core.records import plain
from xplain_cli.core.text import count, names, number, option, quote
from xplain_cli.engine import output_named
from xplain_cli.io.source import RawChunk
from xplain_cli.models.adapters.base import PROBABILITY
from xplain_cli.models.model import Model
from xplain_cli.runtime.conditions import (
    COMPARISONS,
    PREDICTION,
    CellTest,
    Condition,
    meet_all,
    typed_number,
)
from xplain_cli.runtime.outcomes import predicting
from xplain_cli.schema.inference import Schema
from xplain_cli.schema.matching import locate
from xplain_cli.schema.reader import Reader, distinct_cells


@dataclass(frozen=True)
class Scorer:
    """`@prediction`: the explained class's probability or a regressor's value, also under `raw`."""

    model: Model
    labels: list[str | None]
    output: int | None  # None stands for each row's highest score.

    @classmethod
    def of(cls, schema: Schema, options: Options, needed_by: str | None = None) -> "Scorer":
        """`needed_by` names what needs the same class for every row, if anything does."""
        model = predicting(schema.model)
        labels = model.labels(model.predict(schema.good_row))
        if options.class_ is not None:
            return cls(model, labels, output_named(options.class_, labels))
        several = options.all_classes or model.adapter.multilabel or isinstance(labels[0], Target)
        if len(labels) > 1 and (several or (needed_by and len(labels) > 2)):
            raise XplainError(
                f"{needed_by or PREDICTION} needs one class, and the model has {names(labels)}",
                f"choose it with {option('class_')}"
                + f", in place of {option('all_classes')}" * options.all_classes,
            )
        return cls(model, labels, len(labels) - 1 if len(labels) <= 2 else None)

    @property
    def class_(self) -> str | None:
        return None if self.output is None else self.labels[self.output]

    def __call__(self, frame: pd.DataFrame) -> Array:
        scores = self.model.predict(frame)
        return np.asarray(scores.max(axis=1) if self.output is None else scores[:, self.output])


@dataclass(frozen=True)
class Threshold:
    """One side of a cut-off for `@prediction`. The cut-off itself is on the other side."""

    side: str  # "above" or "below"
    value: float

    @classmethod
    def of(cls, above: float | None, below: float | None) -> "Threshold | None":
        if above is not None and below is not None:
            raise UsageError(f"{option('above')} and {option('below')} conflict", "give only one")
        side, value = ("above", above) if below is None else ("below", below)
        if value is None:
            return None
        given: object = value
        if not isinstance(given, Real) or not math.isfinite(value):
            raise UsageError(f"{option(side)} cannot be {value!r}", "give a number")
        return cls(side, float(value))

    def __str__(self) -> str:
        return f"{self.side} {self.value:.12g}"

    @property
    def sign(self) -> int:
        return 1 if self.side == "above" else -1

    def holds(self, predictions: Array) -> Array:
        return np.asarray(self.sign * predictions > self.sign * self.value)

    def condition(self, holds: bool = True) -> Condition:
        op = {"above": ("<=", ">"), "below": (">=", "<")}[self.side][holds]
        return Condition(PREDICTION, op, repr(self.value), option(self.side))

    def check_range(self, scorer: Scorer) -> None:
        inside = 0 <= self.value <= 1 and self.holds(np.array([0, 1])).any()
        if scorer.model.scale == PROBABILITY and not inside:
            raise XplainError(
                f"{option(self.side)} cannot be {self.value:.12g}, since it is compared with a "
                f"probability, also under {option('raw')}",
                "give a number between 0 and 1",
            )


@dataclass
class Selection:
    """The conditions that a table's rows must all meet. It keeps count as the table is scanned."""

    reader: Reader
    tests: list[CellTest] = field(default_factory=list)
    limits: list[tuple[Condition, float]] = field(default_factory=list)  # on `@prediction`
    scorer: Scorer | None = None
    kept: int = 0
    may_be_empty: bool = False  # That no row meets the `limits` is an answer too.
    _lowest: float = math.inf
    _highest: float = -math.inf

    @classmethod
    def of(cls, schema: Schema, reader: Reader, options: Options, keyword: str) -> "Selection":
        """From the option with this `keyword`."""
        selection, source = cls(reader), reader.source
        for text in getattr(options, keyword):
            condition = Condition.parse(text, keyword, source.header)
            if condition.column.lower() == PREDICTION:
                selection.limit(condition, Scorer.of(schema, options))
            else:
                position = locate(condition.column, source.header, option(keyword), source.name)
                selection.tests.append(CellTest(condition, reader, position))
        return selection

    def limit(self, condition: Condition, scorer: Scorer) -> None:
        """Add a condition on `@prediction`."""
        value = typed_number(condition.value, None)
        value = typed_number(condition.value, self.reader.decimal) if value is None else value
        if value is None or value != value:
            raise condition.refusal(f"{quote(condition.value)} is not a number", "give one")
        self.limits.append((condition, value))
        self.scorer = scorer

    @property
    def conditions(self) -> Sequence[Condition]:
        return [test.condition for test in self.tests] + [each for each, _ in self.limits]

    def __str__(self) -> str:
        groups: dict[object, list[str]] = {}
        for test in self.tests:
            key = test.position if test.condition.op == "=" else test
            groups.setdefault(key, []).append(quote(test.condition))
        parts = [" or ".join(each) for each in groups.values()]
        return " and ".join(parts + [quote(each) for each, _ in self.limits])

    def by_cells(self, raw: RawChunk, lenient: bool) -> Array:
        """A malformed row's cells say nothing, so it is kept for the validator to report."""
        kept, whole = np.ones(len(raw.cells), bool), ~raw.cells.index.isin(raw.broken)
        if tests := self.tests:
            kept[whole] = meet_all(tests, (t(raw.cells[t.position][whole], lenient) for t in tests))
        return kept

    def by_prediction(self, scores: Array, among: Array) -> Array:
        """Narrow a mask of valid rows. `scores` is what `scores_for` gave for their chunk."""
        kept = among.copy()
        if self.limits and among.any():
            scores = scores[among]
            self._lowest = min(self._lowest, scores.min())
            self._highest = max(self._highest, scores.max())
            tests = [COMPARISONS[condition.op](scores, value) for condition, value in self.limits]
            kept[among] = np.all(tests, axis=0)
        self.kept += int(kept.sum())
        return kept

    def report(self, rows: int, purpose: str) -> None:
        """After the scan: refuse an empty selection, and say how large any other is."""
        if not self.conditions:
            return
        name = self.reader.source.name
        strangers = [test for test in self.tests if not test.has_met_value]
        if not self.kept and not (self.may_be_empty and self._lowest <= self._highest):
            fix = "loosen or remove a condition"
            if strangers:
                cells = distinct_cells(self.reader.source.first, strangers[0].position)
                column = quote(strangers[0].condition.column)
                fix = f"choose from the values in {column}, such as {names(map(plain, cells), 8)}"
            elif self._lowest <= self._highest:
                span = f"{number(self._lowest)} to {number(self._highest)}"
                fix = f"choose a threshold among the predictions, which run from {span}"
            raise XplainError(f"No row of {name} meets {self}, so there is none {purpose}", fix)
        for test in strangers:
            test.doubt_spelling(f"cell of column {quote(test.condition.column)} in {name}")
        if self.tests or self.limits[0][0].named_by in map(option, ("where", "background_where")):
            notice(f"Of the {count(rows, 'row')} of {name}, {self} keeps {self.kept:,} {purpose}.")


def scores_for(frame: pd.DataFrame, masks: Sequence[tuple[Selection, Array]]) -> Array:
    """Each row's `@prediction` if a selection needs it for a row in its mask, and otherwise NaN.

    `@prediction` means the same in all of a table's selections, so no row is predicted twice.
    """
    scorer = None
    is_needed = np.zeros(len(frame), bool)
    for selection, mask in masks:
        if selection.scorer is not None:
            scorer = selection.scorer
            is_needed |= mask
    scores = np.full(len(frame), np.nan)
    if scorer is not None and is_needed.any():
        scores[is_needed] = scorer(frame if is_needed.all() else frame[is_needed])
    return scores
