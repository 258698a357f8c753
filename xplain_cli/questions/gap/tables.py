"""What one pass over a table keeps for a gap: its totals, and a sample of its rows.

The sample does not depend on the order of the rows in the file.
"""

import math
from collections import Counter
from collections.abc import Iterator
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from xplain_cli.algorithms import cost
from xplain_cli.core.arrays import FloatArray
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

_MOST_ROWS_HELD = 50_000  # in the sample of one side, to bound the memory
# A column with this many values, such as an id or free text, gets no `ColumnChange`.
_MOST_VALUES_COUNTED = 1000
_NOTABLE_BLANKS = 0.02  # A column's share of blanks is shown if it moves by more.
_ROUNDING = 1e-14  # Predictions that differ by less, for their size, differ by rounding alone.
_QUANTITIES = (Kind.NUMBER, Kind.INTEGER, Kind.AS_GIVEN)  # the kinds of column that have a mean


class Scoring:
    """The model, and what is to be measured of its predictions in each table."""

    def __init__(self, inputs: Inputs, table: Table, threshold: Threshold | None) -> None:
        schema = inputs.schemas[0]
        self.options = inputs.options
        self.threshold = threshold
        self.model = schema.model
        self.players = find_players([schema.readers[0]], {})[0]  # without the user's groups
        self.labels = self.model.labels(self.model.predict(schema.good_row))
        self.feature_columns = [
            index for index, column in enumerate(self.model.columns) if column.is_feature
        ]
        self.metric = (
            choose_metric(self.model, table.outcomes, self.options) if table.outcomes else None
        )
        self.scorer = Scorer.of(schema, self.options, "A threshold") if threshold else None
        if threshold and self.scorer:
            threshold.check_range(self.scorer)
        self._cleanup = inputs.cleanup
        self._work: Work[Predictions] | None = None  # Every table gets the first one's.

    def scan(self, table: Table) -> Iterator[tuple[Rows, Predictions]]:
        """Yield each chunk of the table's selected rows, with the model's predictions for it."""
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


class ColumnChange(NamedTuple):
    """How a column differs between two tables: in its mean, or in the share of one level."""

    column: str
    is_mean: bool
    level: Any  # None for the share of blanks, and for a mean
    a: float  # the mean or the share in table A
    b: float
    is_date: bool = False  # The means are then seconds since 1970.


class Side:
    """Running totals and a sample for one side of a gap: a table, or one level of a column."""

    # The attributes that `union` adds up.
    _TOTALS = (
        "rows",
        "prediction_sums",
        "term_sums",
        "predictions",
        "past_threshold",
        "_column_sums",
        "_filled_weights",
    )

    def __init__(self, name: str, scoring: Scoring) -> None:
        columns = scoring.model.columns
        seed = scoring.options.seed
        self.name = name
        self._scoring = scoring
        self.most_rows_held = min(cost.rows_held(len(columns)), _MOST_ROWS_HELD)
        self.sample = Sample(self.most_rows_held, seed, scoring.feature_columns)
        self.card = Scorecard(scoring.model, scoring.metric, seed) if scoring.metric else None

        # All the sums are weighted. Those that start as a lone 0 get their shape from `add`.
        self.rows = 0
        self.prediction_sums: FloatArray = np.zeros(())  # (outputs,) They ignore the rows' order.
        self.term_sums: FloatArray = np.zeros(())  # (players, sums), only for a linear model
        self.predictions = RunningMean()
        self.past_threshold = RunningMean()  # of 1 for a row that is past it, and 0 for any other

        # For each of the model's columns. One of numbers or dates has sums, and any other levels.
        self._column_sums = np.zeros(len(columns))
        self._filled_weights = np.zeros(len(columns))  # of the rows that count in those sums
        self._level_weights: list[Counter[Any]] = [Counter() for _ in columns]
        self._date_columns: set[int] = set()

    @property
    def total_weight(self) -> float:
        return self.predictions.weighted.mass

    @property
    def can_score(self) -> bool:
        """Whether a metric is asked for, and there are enough outcomes to compute it."""
        return self.card is not None and self.card.can_score

    @property
    def means(self) -> FloatArray:
        """The (outputs,) mean predictions."""
        return np.asarray(self.prediction_sums / self.total_weight)

    @property
    def spreads(self) -> FloatArray:
        """The (outputs,) standard deviations of the predictions. Mere rounding counts as 0."""
        spreads = np.sqrt(self.predictions.weighted.variance)
        return np.where(spreads > _ROUNDING * np.abs(self.means), spreads, 0)

    @property
    def effective_rows(self) -> float:
        return self.predictions.size

    @classmethod
    def of_table(cls, table: Table, scoring: Scoring) -> "Side":
        """Scan a table, all of whose rows are one side."""
        side = cls(table.name, scoring)
        for rows, predictions in scoring.scan(table):
            side.add(rows, predictions)
        return side

    def add(self, rows: Rows, predictions: Predictions) -> None:
        """Add a chunk of rows to the totals, the sample and any scorecard."""
        scoring = self._scoring
        weights = rows.weights_or_ones
        self.rows += len(rows)
        self.predictions += RunningMean.of(predictions.scores, weights)
        by_output = (predictions.scores.T * weights).tolist()
        self.prediction_sums = self.prediction_sums + [math.fsum(scores) for scores in by_output]
        if predictions.terms is not None:
            self.term_sums = self.term_sums + weights @ predictions.terms
        self.sample.add(rows)
        if self.card:
            self.card.add(rows, predictions.linked[is_scored(rows)])
        if scoring.threshold and scoring.scorer:
            is_past = scoring.threshold.holds(predictions.linked[:, scoring.scorer.output])
            self.past_threshold += RunningMean.of(is_past[:, None], weights)
        for column in scoring.feature_columns:
            self._add_column(column, rows.frames[0].iloc[:, column], weights)

    def _add_column(self, column: int, cells: pd.Series, weights: FloatArray) -> None:
        """Add a column's cells to its sum if they are numbers or dates, and else to its levels."""
        kind = self._scoring.model.columns[column].kind
        is_flag = column in self._scoring.players.true_or_false
        is_date = cells.dtype.kind == "M"
        if is_date:
            self._date_columns.add(column)
            cells = (cells.dt.tz_localize(None) - pd.Timestamp(0, unit="s")).dt.total_seconds()
        if is_date or (kind in _QUANTITIES and cells.dtype.kind in "fiu" and not is_flag):
            numbers = cells.to_numpy(float, na_value=np.nan)
            is_filled = np.isfinite(numbers)
            self._column_sums[column] += numbers[is_filled] @ weights[is_filled]
            self._filled_weights[column] += weights[is_filled].sum()
        elif len(self._level_weights[column]) < _MOST_VALUES_COUNTED:
            codes, values = pd.factorize(cells)  # A blank has the code -1.
            levels = [bool(value) if is_flag else plain(value) for value in values]
            for level, weight in zip([None, *levels], np.bincount(codes + 1, weights), strict=True):
                if weight:
                    self._level_weights[column].update({level: weight})

    @classmethod
    def union(cls, name: str, sides: "list[Side]", sample_rows: float = np.inf) -> "Side":
        """One side with the rows of all these.

        With `sample_rows`, its sample is cut to about that size, and its scorecard is left empty.
        """
        union = cls(name, sides[0]._scoring)
        union.sample.add_samples([side.sample for side in sides], sample_rows)
        if union.card and sample_rows == np.inf:
            union.card.add_cards([side.card for side in sides if side.card])
        for attribute in cls._TOTALS:
            totals = [getattr(side, attribute) for side in sides]
            setattr(union, attribute, sum(totals[1:], totals[0]))
        for side in sides:
            union._date_columns |= side._date_columns
            for column, level_weights in enumerate(side._level_weights):
                union._level_weights[column].update(level_weights)
        return union

    def changes(self, other: "Side", column: int) -> list[ColumnChange]:
        """How one of the model's columns differs from this side, as A, to the other, as B."""
        if self._filled_weights[column] or other._filled_weights[column]:
            return self._changes_of_numbers(other, column)
        return self._changes_of_levels(other, column)

    def _changes_of_numbers(self, other: "Side", column: int) -> list[ColumnChange]:
        """The change in the mean, if both have one, and any notable change in the blanks."""
        name = self._scoring.players.labels[column]
        filled_a = self._filled_weights[column]
        filled_b = other._filled_weights[column]
        blanks = ColumnChange(
            name,
            is_mean=False,
            level=None,
            a=1 - filled_a / self.total_weight,
            b=1 - filled_b / other.total_weight,
        )
        if not (filled_a and filled_b):
            return [blanks]
        means = ColumnChange(
            name,
            is_mean=True,
            level=None,
            a=self._column_sums[column] / filled_a,
            b=other._column_sums[column] / filled_b,
            is_date=column in self._date_columns,
        )
        if abs(blanks.b - blanks.a) > _NOTABLE_BLANKS:
            return [means, blanks]
        return [means]

    def _changes_of_levels(self, other: "Side", column: int) -> list[ColumnChange]:
        """The change in the level whose share moves most, or none if there are too many levels."""
        weights_a = self._level_weights[column]
        weights_b = other._level_weights[column]
        if not 0 < max(len(weights_a), len(weights_b)) < _MOST_VALUES_COUNTED:
            return []
        name = self._scoring.players.labels[column]
        changes = [
            ColumnChange(
                name,
                is_mean=False,
                level=level,
                a=weights_a[level] / self.total_weight,
                b=weights_b[level] / other.total_weight,
            )
            for level in weights_a | weights_b
        ]

        def rank(change: ColumnChange) -> tuple[float, float, str]:
            # Two levels move equally far but for rounding. The one that grows is then named.
            move = change.b - change.a
            return round(abs(move), 12), move, str(change.level)

        return [max(changes, key=rank)]
