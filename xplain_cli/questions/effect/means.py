"""Sum up the rows' curves: their mean, their percentiles and the accumulated local effects.

A row's curve is its prediction at each value of the feature, with its other features as they are.
"""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from xplain_cli.algorithms.curves import Curves
from xplain_cli.core.arrays import FloatArray, quantiles, scramble
from xplain_cli.core.moments import Moments, RunningMean
from xplain_cli.games.blocks import Block
from xplain_cli.questions.effect.answer import Point
from xplain_cli.questions.effect.values import CurveValues, shown_values
from xplain_cli.runtime.passes import Choice
from xplain_cli.runtime.scanning import Rows

_CELLS_KEPT = 5_000_000  # 40 MB of the rows' own curves, for their percentiles
_EXAMPLES = 60  # about as many curves as a plot can show
_PERCENTILES = [0.05, 0.95]  # a point's `low` and `high`


@dataclass(frozen=True)
class LocalSteps:
    """Totals for accumulated local effects. A row takes only the step in which its value lies."""

    steps: FloatArray  # (values, outputs) the weighted total of the changes from the value before
    weight_between: FloatArray  # (values,) of the rows that take each step
    weight_at: (
        FloatArray  # (values,) of the rows for which this is the first value not below theirs
    )

    def __add__(self, other: "LocalSteps") -> "LocalSteps":
        return LocalSteps(
            self.steps + other.steps,
            self.weight_between + other.weight_between,
            self.weight_at + other.weight_at,
        )

    def effects(self, output: int) -> list[float]:
        """The mean steps, accumulated and centred. The list is empty if no row took a step."""
        if not self.weight_between.any():
            return []
        weights = np.where(self.weight_between > 0, self.weight_between, 1)
        accumulated = (self.steps[:, output] / weights).cumsum()
        centred = accumulated - np.average(accumulated, weights=self.weight_at)
        return list(centred.tolist())


@dataclass(frozen=True)
class CurveTotals:
    """What is kept of some rows' curves. Adding two joins their rows, and the default has none."""

    curves: RunningMean = field(default_factory=RunningMean)  # (values, outputs)
    predictions: Moments = field(default_factory=Moments)  # (outputs,) at the rows' own values
    local: LocalSteps = LocalSteps(np.zeros(()), np.zeros(()), np.zeros(()))
    kept_curves: tuple[FloatArray, ...] = ()  # each (rows, values, outputs)
    kept_weights: tuple[FloatArray, ...] = ()

    def __add__(self, other: "CurveTotals") -> "CurveTotals":
        return CurveTotals(
            self.curves + other.curves,
            self.predictions + other.predictions,
            self.local + other.local,
            self.kept_curves + other.kept_curves,
            self.kept_weights + other.kept_weights,
        )

    def kept(self, output: int) -> FloatArray:
        """The (rows, values) curves that were kept."""
        return np.concatenate([curves[:, :, output] for curves in self.kept_curves])

    def examples(self, output: int) -> FloatArray:
        """A few (rows, values) curves, to draw."""
        curves = self.kept(output)
        return np.asarray(curves[np.random.default_rng(0).permutation(len(curves))[:_EXAMPLES]])


class MeanCurve:
    """Sums up the curves of a `choice` of rows at the `values`, for some of the model's outputs.

    Below, an `output` is a place among those.
    """

    def __init__(
        self, curves: Curves, values: CurveValues, outputs: list[int], choice: Choice
    ) -> None:
        self.curves = curves
        self._outputs = outputs
        self._column = curves.game.players.members[curves.player][0]
        ordered = values.rows.iloc[: values.ordered, self._column]
        self.axis: pd.Series = ordered.infer_objects().reset_index(drop=True)
        self._shown: list[Any] = shown_values(curves.game, curves.player, values.rows)
        self._share_left_out = 1 - choice.size / choice.of
        self._share_kept = _CELLS_KEPT / len(values.rows) / len(outputs) / choice.size

    def measure(
        self, rows: Rows, encoded: Block, predictions: FloatArray, threads: int
    ) -> CurveTotals:
        """The totals of some rows' curves.

        `encoded` holds the same rows, encoded. `predictions` is (rows, all the model's outputs), at
        the rows' real values.
        """
        curves = self.curves.of(encoded, threads).predictions[:, :, self._outputs]
        # By a hash of the row's number, so that the choice does not depend on the chunks.
        is_kept = scramble(rows.numbers.astype(np.uint64)) / 2.0**64 <= self._share_kept
        return CurveTotals(
            curves=RunningMean.of(curves, rows.weights_or_ones),
            predictions=Moments.of(predictions[:, self._outputs], rows.weights_or_ones),
            local=self._local_steps(rows, curves),
            kept_curves=(curves[is_kept],),
            kept_weights=(rows.weights_or_ones[is_kept],),
        )

    def _local_steps(self, rows: Rows, curves: FloatArray) -> LocalSteps:
        """Total the step of each row's (rows, values, outputs) curve around its real value."""
        size = len(self.axis)
        cells = rows.frames[0].iloc[:, self._column].infer_objects()
        filled = np.flatnonzero(cells.notna())
        if size < 2 or not len(filled):
            return CurveTotals().local
        weights = rows.weights_or_ones[filled]
        places = self.axis.searchsorted(cells.iloc[filled]).clip(0, size - 1)
        ends = places.clip(1)  # A row at the lowest value takes the first step.
        steps = (curves[filled, ends] - curves[filled, ends - 1]).T * weights
        return LocalSteps(
            steps=np.column_stack([np.bincount(ends, of_output, size) for of_output in steps]),
            weight_between=np.bincount(ends, weights, size),
            weight_at=np.bincount(places, weights, size),
        )

    def points(self, totals: CurveTotals, output: int) -> list[Point]:
        """A point for each value, from the totals of all the chosen rows."""
        means = totals.curves.mean[:, output]
        variances = totals.curves.weighted.variance[:, output]
        errors = np.sqrt(variances * self._share_left_out / totals.curves.size)
        effects = totals.local.effects(output)
        weights = np.concatenate(totals.kept_weights)
        points = []
        for place, predictions in enumerate(totals.kept(output).T.copy()):
            low, high = map(float, quantiles(predictions, weights, _PERCENTILES))
            point = Point(
                value=self._shown[place],
                partial_dependence=float(means[place]),
                std_error=float(errors[place]),
                accumulated_effect=effects[place] if place < len(effects) else None,
                low=low,
                high=high,
            )
            points.append(point)
        return points
