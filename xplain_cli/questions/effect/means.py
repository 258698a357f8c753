"""From each row's curve to the points of an effect: its mean, its spread and its local effects."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from xplain_cli.algorithms.curves import Curves
from xplain_cli.core.arrays import Array, quantiles, scramble
from xplain_cli.core.moments import Moments, RunningMean
from xplain_cli.games.blocks import Block
from xplain_cli.questions.effect.answer import Point
from xplain_cli.questions.effect.values import Values, shown_values
from xplain_cli.runtime.passes import Choice
from xplain_cli.runtime.scanning import Rows

_CELLS_KEPT = 5_000_000  # 40 MB of the rows' own curves, for their percentiles
_EXAMPLES = 60  # about as many curves as a plot can show
_PERCENTILES = [0.05, 0.95]


@dataclass(frozen=True)
class LocalSteps:
    """Totals for accumulated local effects. A row takes only the step in which its value lies."""

    steps: Array  # (values, outputs) the weighted total of the changes from the value before
    weight_between: Array  # (values,) of the rows that take each step
    weight_at: Array  # (values,) of the rows for which this is the first value not below theirs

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
        path = (self.steps[:, output] / weights).cumsum()
        return list((path - np.average(path, weights=self.weight_at)).tolist())


@dataclass(frozen=True)
class CurveTotals:
    """What is kept of some rows' curves. Adding two joins their rows, and the default has none."""

    curves: RunningMean = field(default_factory=RunningMean)  # (values, outputs)
    predictions: Moments = field(default_factory=Moments)  # (outputs,) at the rows' own values
    local: LocalSteps = LocalSteps(np.zeros(()), np.zeros(()), np.zeros(()))
    kept_curves: tuple[Array, ...] = ()  # each (rows, values, outputs)
    kept_weights: tuple[Array, ...] = ()

    def __add__(self, other: "CurveTotals") -> "CurveTotals":
        return CurveTotals(
            self.curves + other.curves,
            self.predictions + other.predictions,
            self.local + other.local,
            self.kept_curves + other.kept_curves,
            self.kept_weights + other.kept_weights,
        )

    def kept(self, output: int) -> Array:
        """The (rows, values) curves that were kept."""
        return np.concatenate([curves[:, :, output] for curves in self.kept_curves])

    def examples(self, output: int) -> Array:
        """A few (rows, values) curves, to draw."""
        curves = self.kept(output)
        return np.asarray(curves[np.random.default_rng(0).permutation(len(curves))[:_EXAMPLES]])


class MeanCurve:
    """Sums up the curves of a `choice` of rows at the `values`, for some of the model's outputs.

    Below, an `output` is a place among those.
    """

    def __init__(self, curves: Curves, values: Values, outputs: list[int], choice: Choice) -> None:
        self.curves = curves
        self._outputs = outputs
        self._column = curves.game.players.members[curves.player][0]
        ordered = values.rows.iloc[: values.ordered, self._column]
        self.axis: pd.Series = ordered.infer_objects().reset_index(drop=True)
        self._shown: list[Any] = shown_values(curves.game, curves.player, values.rows)
        self._share_left_out = 1 - choice.size / choice.of
        self._share_kept = _CELLS_KEPT / len(values.rows) / len(outputs) / choice.size

    def measure(self, rows: Rows, encoded: Block, predictions: Array, threads: int) -> CurveTotals:
        """The totals for some rows, given also encoded and with their (rows, all outputs)."""
        curves = self.curves.of(encoded, threads).predictions[:, :, self._outputs]
        is_kept = scramble(rows.numbers.astype(np.uint64)) / 2.0**64 <= self._share_kept
        return CurveTotals(
            RunningMean.of(curves, rows.weights_or_ones),
            Moments.of(predictions[:, self._outputs], rows.weights_or_ones),
            self._local_steps(rows, curves),
            (curves[is_kept],),
            (rows.weights_or_ones[is_kept],),
        )

    def _local_steps(self, rows: Rows, curves: Array) -> LocalSteps:
        size = len(self.axis)
        cells = rows.frames[0].iloc[:, self._column].infer_objects()
        filled = np.flatnonzero(cells.notna())
        if size < 2 or not len(filled):
            return CurveTotals().local
        weights = rows.weights_or_ones[filled]
        places = self.axis.searchsorted(cells.iloc[filled]).clip(0, size - 1)
        ends = places.clip(1)
        steps = (curves[filled, ends] - curves[filled, ends - 1]).T * weights
        return LocalSteps(
            np.column_stack([np.bincount(ends, of_output, size) for of_output in steps]),
            np.bincount(ends, weights, size),
            np.bincount(places, weights, size),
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
            effect = effects[place] if place < len(effects) else None
            mean = float(means[place])
            points.append(Point(self._shown[place], mean, float(errors[place]), effect, low, high))
        return points
