"""Which rows of a table are kept: those that meet conditions on their cells and predictions."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from numbers import Real

import numpy as np
import pandas as pd

from xplain_cli.core.arrays import FloatArray, Mask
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
    """Computes `@prediction`: a class's probability or a regressor's value, even under `raw`."""

    model: Model
    labels: list[str | None]
    output: int | None  # None stands for each row's highest score.

    @classmethod
    def of(cls, schema: Schema, options: Options, needed_by: str | None = None) -> "Scorer":
        """The scorer for the class that the options name, or the last of one or two outputs.

        With more classes, each row's highest score is taken. `needed_by` names what needs the same
        class for every row, if anything does: one of several must then be named.
        """
        model = predicting(schema.model)
        labels = model.labels(model.predict(schema.good_row))
        if options.class_ is not None:
            return cls(model, labels, output_named(options.class_, labels))
        several = options.all_classes or model.adapter.multilabel or isinstance(labels[0], Target)
        if len(labels) > 1 and (several or (needed_by and len(labels) > 2)):
            hint = f"choose it with {option('class_')}"
            if options.all_classes:
                hint += f", in place of {option('all_classes')}"
            raise XplainError(
                f"{needed_by or PREDICTION} needs one class, and the model has {names(labels)}",
                hint,
            )
        return cls(model, labels, len(labels) - 1 if len(labels) <= 2 else None)

    @property
    def class_(self) -> str | None:
        return None if self.output is None else self.labels[self.output]

    def __call__(self, frame: pd.DataFrame) -> FloatArray:
        scores = self.model.predict(frame)
        return np.asarray(scores.max(axis=1) if self.output is None else scores[:, self.output])


@dataclass(frozen=True)
class Threshold:
    """One side of a cut-off for `@prediction`. The cut-off itself is on the other side."""

    side: str  # "above" or "below"
    value: float

    @classmethod
    def of(cls, above: float | None, below: float | None) -> "Threshold | None":
        """The threshold that the option `above` or `below` gives, or None if neither is set."""
        if above is not None and below is not None:
            raise UsageError(f"{option('above')} and {option('below')} conflict", "give only one")
        side = "above" if below is None else "below"
        value = above if below is None else below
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

    def holds(self, predictions: FloatArray) -> Mask:
        """A mask of the predictions that lie strictly on this side."""
        return np.asarray(self.sign * predictions > self.sign * self.value)

    def condition(self, holds: bool = True) -> Condition:
        """The condition that a prediction is on this side or, if not `holds`, that it is not."""
        operators = {"above": ">", "below": "<"} if holds else {"above": "<=", "below": ">="}
        op = operators[self.side]
        return Condition(PREDICTION, op, repr(self.value), option(self.side))

    def check_range(self, scorer: Scorer) -> None:
        """Raise if the scorer gives probabilities, and this is no usable cut-off for one."""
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
    kept: int = 0  # the number of rows so far that met every condition
    may_be_empty: bool = False  # That no row meets the `limits` is an answer too.
    # The range of the predictions that were tested. It is empty until there is one.
    _lowest: float = math.inf
    _highest: float = -math.inf

    @classmethod
    def of(cls, schema: Schema, reader: Reader, options: Options, keyword: str) -> "Selection":
        """Parse the conditions of the option with this `keyword`, such as "where"."""
        selection = cls(reader)
        source = reader.source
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
        if value is None:
            value = typed_number(condition.value, self.reader.decimal)
        if value is None or math.isnan(value):
            raise condition.refusal(f"{quote(condition.value)} is not a number", "give one")
        self.limits.append((condition, value))
        self.scorer = scorer

    @property
    def conditions(self) -> Sequence[Condition]:
        return [test.condition for test in self.tests] + [limit for limit, _ in self.limits]

    def __str__(self) -> str:
        groups: dict[object, list[str]] = {}
        for test in self.tests:
            key = test.position if test.condition.op == "=" else test
            groups.setdefault(key, []).append(quote(test.condition))
        parts = [" or ".join(alternatives) for alternatives in groups.values()]
        return " and ".join(parts + [quote(limit) for limit, _ in self.limits])

    def by_cells(self, raw: RawChunk, lenient: bool) -> Mask:
        """A mask of the chunk's rows that meet the conditions on cells.

        A malformed row's cells say nothing, so it is kept for the validator to report.
        """
        kept = np.ones(len(raw.cells), bool)
        well_formed = ~raw.cells.index.isin(raw.broken)
        if self.tests:
            masks = (test(raw.cells[test.position][well_formed], lenient) for test in self.tests)
            kept[well_formed] = meet_all(self.tests, masks)
        return kept

    def by_prediction(self, scores: FloatArray, among: Mask) -> Mask:
        """Narrow a mask of valid rows to those that meet the `limits`, and add them to the count.

        `scores` is what `scores_for` gave for their chunk.
        """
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
        unmatched = [test for test in self.tests if not test.has_met_value]
        has_predictions = self._lowest <= self._highest
        if not self.kept and not (self.may_be_empty and has_predictions):
            fix = "loosen or remove a condition"
            if unmatched:
                cells = distinct_cells(self.reader.source.first, unmatched[0].position)
                column = quote(unmatched[0].condition.column)
                fix = f"choose from the values in {column}, such as {names(map(plain, cells), 8)}"
            elif has_predictions:
                span = f"{number(self._lowest)} to {number(self._highest)}"
                fix = f"choose a threshold among the predictions, which run from {span}"
            raise XplainError(f"No row of {name} meets {self}, so there is none {purpose}", fix)
        for test in unmatched:
            test.doubt_spelling(f"cell of column {quote(test.condition.column)} in {name}")
        if self.tests or self.limits[0][0].named_by in map(option, ("where", "background_where")):
            notice(f"Of the {count(rows, 'row')} of {name}, {self} keeps {self.kept:,} {purpose}.")


def scores_for(frame: pd.DataFrame, masks: Sequence[tuple[Selection, Mask]]) -> FloatArray:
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
