"""The game of a model's loss, and estimates of its Shapley values with their errors."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from xplain_cli.algorithms.walks import Walks
from xplain_cli.core.arrays import Array, effective_size
from xplain_cli.core.uncertainty import student_widening
from xplain_cli.games.metrics import Metric


@dataclass(frozen=True)
class LossGame:
    """Its rows are those of `walks`. They may be a sample of a table."""

    walks: Walks
    metric: Metric
    truth: Array  # (outputs, rows)
    shares: Array  # (rows,) their weights, which add up to 1
    total: float  # the fall in the loss over the whole table
    size: float  # the effective number of rows in the whole table
    left_out: float  # the share of its rows that are not among these

    @property
    def outputs(self) -> list[int]:
        return list(self.metric.outputs)

    @cached_property
    def ends(self) -> Array:
        """(outputs, 2, rows): the predictions for the empty coalition and the full one."""
        batch = self.walks.batch
        baselines = np.broadcast_to(batch.game.background.baseline, batch.predictions.shape)
        return np.stack([baselines.T, batch.predictions.T], axis=1)[self.outputs]

    def losses(self, predictions: Array, rows: Array | slice = slice(None)) -> Array:
        return self.metric.losses(predictions, self.truth[:, rows], self.shares[rows])


class Gains(NamedTuple):
    """Each array ends in the players, and is linear in them."""

    passes: Array  # (passes, players) independent estimates; a single one is exact
    bias: Array  # (players,) what may be left from taking a sample's mean inside the loss
    by_row: Array  # (2, rows, players) two independent estimates of some rows' own values
    shares: Array  # (rows,) the weights of those rows

    @classmethod
    def exact(cls, by_row: Array, shares: Array) -> "Gains":
        both = np.broadcast_to(by_row, (2, *by_row.shape))
        return cls((shares @ by_row)[None], np.zeros(by_row.shape[1]), both, shares)

    @property
    def values(self) -> Array:
        return np.asarray(self.passes.mean(axis=0))

    def _centred(self) -> tuple[Array, Array]:
        shares = self.shares / self.shares.sum()
        return self.by_row - (shares @ self.by_row)[:, None], shares

    def sampling_error(self) -> Array:
        if (passes := len(self.passes)) == 1:
            return np.zeros(len(self.bias))
        return np.asarray(student_widening(passes) * self.passes.std(axis=0, ddof=1) / passes**0.5)

    def errors(self, game: LossGame) -> Array:
        """The standard errors of the computing, and of drawing the table's rows again, stacked."""
        # The two estimates' own noise is independent, and drops out of their covariance.
        (one, two), shares = self._centred()
        spread = np.maximum(shares @ (one * two), 0)
        computing = self.sampling_error() ** 2 + self.bias**2
        computing += spread * game.left_out / effective_size(game.shares)
        return np.sqrt([computing, spread / max(game.size - 1, 1)])

    def added_up(self, total: float) -> "Gains":
        """The known total is a control variate: each player is regressed on the rows' totals."""
        by_row, shares = self._centred()
        by_row = by_row.mean(axis=0)
        slopes = shares * by_row.sum(axis=1) @ by_row
        if not slopes.sum() > 1e-9 * np.abs(slopes).sum():
            slopes = np.abs(self.values)
        misses = total - self.passes.sum(axis=1, keepdims=True)
        return self._replace(passes=self.passes + misses * slopes / (slopes.sum() or 1))

    def mapped(self, function: Callable[[Array], Array]) -> "Gains":
        """For other players, of which a linear `function` of (..., players) gives the values."""
        return Gains(function(self.passes), function(self.bias), function(self.by_row), self.shares)
