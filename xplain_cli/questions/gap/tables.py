"""What one pass over a table keeps for a gap: its totals, and an order-blind sample of rows."""

import math
from collections import Counter
from collections.abc import Iterator
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from xplain_cli.algorithms import cost
from xplain_cli.core.arrays import Array
from xplain_cli.core.moments import RunningMean
from xplain_cli.core.records import plain
from xplain_cli.games.players import find_players
from xplain_cli.models.column import Kind
from xplain_cli.questions.gap.predictions import Predictions, predictions_work
from xplain_cli.questions.scoring import Scorecard, choose_metric, is_scored
from xplain_cli.runtime.drawing import Sample
from xplain_cli.runtime.executors import cores_for
from xplain_cli.runtime.inputs import Inputs
from xplain_cli.runtime.passes import Work, map_scan
from xplain_cli.runtime.scanning import Rows, Table
from xplain_cli.runtime.selection import Scorer, Threshold

_MOST_ROWS_HELD = 50_000
_MOST_VALUES_COUNTED = 1000
_NOTABLE_BLANKS = 0.02  # A column's share of blanks is shown if it moves by more.
_ROUNDING = 1e-14  # Predictions that differ by less, for their size, differ by rounding alone.
_QUANTITIES = (Kind.NUMBER, Kind.INTEGER, Kind.AS_GIVEN)


class Scoring:
    """The model, and what is to be measured of its predictions in each table."""

    def __init__(self, inputs: Inputs, table: Table, threshold: Threshold | None) -> None:
        schema = inputs.schemas[0]
        self.options = inputs.options
        self.threshold = threshold
        self.model = schema.model
        self.players = find_players([schema.readers[0]], {})[0]
        self.labels = self.model.labels(self.model.predict(schema.good_row))
        self.used = [i for i, column in enumerate(self.model.columns) if column.is_feature]
        self.metric = (
            choose_metric(self.model, table.outcomes, self.options) if table.outcomes else None
        )
        self.scorer = Scorer.of(schema, self.options, "A threshold") if threshold else None
        if threshold and self.scorer:
            threshold.check_range(self.scorer)
        self._cleanup = inputs.cleanup
        self._work: Work[Predictions] | None = None  # Every table gets the first one's.

    def scan(self, table: Table) -> Iterator[tuple[Rows, Predictions]]:
        """Scan a table, and give each chunk of the rows that count with the model's answers."""
        chunks = table.scan_rows(self.options)
        first = next(chunks, None)
        if first is None:
            return
        if self._work is None:
            needs_link = self.metric is not None or self.threshold is not None
            with table.locating_faults(lambda: first):
                self._work = predictions_work(
                    self.model, self.players, first, self.options, needs_link
                )
        cores = cores_for(self.options.jobs)
        yield from map_scan(table, self._work, cores, self._cleanup, chain([first], chunks))


class Change(NamedTuple):
    """How a column differs between two tables: in its mean, or in the share of one level."""

    column: str
    is_mean: bool
    level: Any  # None is a blank
    a: float
    b: float
    is_date: bool = False  # The means are then seconds since 1970.


class Side:
    """One of the two tables, or one level of a column."""

    _TOTALS = ("rows", "scores", "terms", "predictions", "past", "_numbers")

    def __init__(self, name: str, scoring: Scoring) -> None:
        self.name, self._scoring = name, scoring
        columns, seed = scoring.model.columns, scoring.options.seed
        self.held = min(cost.rows_held(len(columns)), _MOST_ROWS_HELD)
        self.sample = Sample(self.held, seed, scoring.used)
        self.card = Scorecard(scoring.model, scoring.metric, seed) if scoring.metric else None
        self.rows = 0
        self.scores = np.zeros(())  # (outputs,) weighted sums, which ignore the rows' order
        self.terms = np.zeros(())  # (players, sums) weighted sums; a lone 0 unless it is linear
        self.predictions = RunningMean()
        self.past = RunningMean()  # of 1 for a row past the threshold, and 0 for any other
        self._numbers = np.zeros((len(columns), 2))  # each column's sum, and its filled cells
        self._levels: list[Counter[Any]] = [Counter() for _ in columns]
        self._dates: set[int] = set()

    @property
    def mass(self) -> float:
        """The total weight."""
        return self.predictions.weighted.mass

    @property
    def can_score(self) -> bool:
        """Whether there are enough outcomes for the metric, if one is asked for."""
        return self.card is not None and self.card.can_score

    @property
    def means(self) -> Array:
        return np.asarray(self.scores / self.mass)

    @property
    def spreads(self) -> Array:
        """The standard deviations of the predictions."""
        spreads = np.sqrt(self.predictions.weighted.variance)
        return np.where(spreads > _ROUNDING * np.abs(self.means), spreads, 0)

    @property
    def size(self) -> float:
        """The effective number of rows."""
        return self.predictions.size

    @classmethod
    def of_table(cls, table: Table, scoring: Scoring) -> "Side":
        """Scan a table, all of whose rows are one side."""
        side = cls(table.name, scoring)
        for rows, predictions in scoring.scan(table):
            side.add(rows, predictions)
        return side

    def add(self, rows: Rows, predictions: Predictions) -> None:
        scoring = self._scoring
        weights = rows.weights_or_ones
        self.rows += len(rows)
        self.predictions += RunningMean.of(predictions.scores, weights)
        by_output = (predictions.scores.T * weights).tolist()
        self.scores = self.scores + [math.fsum(scores) for scores in by_output]
        if predictions.terms is not None:
            self.terms = self.terms + weights @ predictions.terms
        self.sample.add(rows)
        if self.card:
            self.card.add(rows, predictions.linked[is_scored(rows)])
        if scoring.threshold and scoring.scorer:
            is_past = scoring.threshold.holds(predictions.linked[:, scoring.scorer.output])
            self.past += RunningMean.of(is_past[:, None], weights)
        for index in scoring.used:
            self._count(index, rows.frames[0].iloc[:, index], weights)

    def _count(self, index: int, cells: pd.Series, weights: Array) -> None:
        kind = self._scoring.model.columns[index].kind
        is_flag = index in self._scoring.players.true_or_false
        if is_date := cells.dtype.kind == "M":
            self._dates.add(index)
            cells = (cells.dt.tz_localize(None) - pd.Timestamp(0, unit="s")).dt.total_seconds()
        if is_date or (kind in _QUANTITIES and cells.dtype.kind in "fiu" and not is_flag):
            numbers = cells.to_numpy(float, na_value=np.nan)
            filled = np.isfinite(numbers)
            self._numbers[index] += numbers[filled] @ weights[filled], weights[filled].sum()
        elif len(self._levels[index]) < _MOST_VALUES_COUNTED:
            codes, found = pd.factorize(cells)
            levels = [bool(each) if is_flag else plain(each) for each in found]
            for level, mass in zip([None, *levels], np.bincount(codes + 1, weights), strict=True):
                if mass:
                    self._levels[index].update({level: mass})

    @classmethod
    def union(cls, name: str, sides: "list[Side]", held: float = np.inf) -> "Side":
        """Its sample has `held` rows, or the usual number."""
        whole = cls(name, sides[0]._scoring)
        whole.sample.add_samples([side.sample for side in sides], held)
        if whole.card and held == np.inf:
            whole.card.add_cards([side.card for side in sides if side.card])
        for total in cls._TOTALS:
            parts = [getattr(side, total) for side in sides]
            setattr(whole, total, sum(parts[1:], parts[0]))
        for side in sides:
            whole._dates |= side._dates
            for counts, more in zip(whole._levels, side._levels, strict=True):
                counts.update(more)
        return whole

    def changes(self, other: "Side", index: int) -> list[Change]:
        """From this table to the other, in one of the model's columns."""
        name, sides = self._scoring.players.labels[index], (self, other)
        (total_a, filled_a), (total_b, filled_b) = (side._numbers[index] for side in sides)
        if filled_a or filled_b:
            blanks = 1 - filled_a / self.mass, 1 - filled_b / other.mass
            of_blanks = [Change(name, False, None, *blanks)]
            if not (filled_a and filled_b):
                return of_blanks
            means = Change(
                name, True, None, total_a / filled_a, total_b / filled_b, index in self._dates
            )
            return [means, *(of_blanks if abs(blanks[1] - blanks[0]) > _NOTABLE_BLANKS else [])]
        a, b = (side._levels[index] for side in sides)
        if not 0 < max(len(a), len(b)) < _MOST_VALUES_COUNTED:
            return []
        moves = {level: b[level] / other.mass - a[level] / self.mass for level in a | b}
        level = max(moves, key=lambda each: (round(abs(moves[each]), 12), moves[each], str(each)))
        return [Change(name, False, level, a[level] / self.mass, b[level] / other.mass)]
