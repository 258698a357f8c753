"""Gains by antithetic permutation sampling, in independent passes over the rows.

A pass takes the rows, or a sample of them, and deals them into blocks, twice. The rows of a block
share one permutation and m background rows, so one walk serves them all, and AUC has its pairs.

The loss of a mean over m rows is biased, by about c/m. So the draws are four independent samples,
and twice the loss of the whole less the mean loss of its halves removes that term (Quenouille,
Biometrika, 1956). Under squared error no other is left. Otherwise the same estimate from the halves
and quarters shows what is: m grows while that matters, and the error bars include it.
"""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from xplain_cli.algorithms.table.breakdown import Breakdown, RowValues, error_of_mean
from xplain_cli.algorithms.table.budget import Budget, Cost
from xplain_cli.algorithms.table.estimator import Estimate, Statistic
from xplain_cli.algorithms.table.loss_game import LossGame
from xplain_cli.algorithms.table.walks import steps_of
from xplain_cli.core.arrays import Array, FloatArray, IndexArray

_DEALS = 2  # in a pass; two independent estimates for each row give the population error
_FIRST_DRAWS = 32  # enough for most models' bias to be lost in the sampling error
_MORE_DRAWS = 4  # times as many, which leave a sixteenth of the bias
_PLANNED_PASSES = 16  # twice the fewest, so that sampling can stop at half its budget
WALKS_PER_ROW = _DEALS * Statistic.fewest_passes * _FIRST_DRAWS  # at least, if passes take all rows
_FEWEST_ROWS = 32  # in a pass, and in a block
_MOST_ROWS = 20_000  # in a pass, so that a large table can stop early too
_ROWS_FOR_AUC = 128  # in a block, which needs pairs of rows from different classes
_FEWEST_OF_CLASS = 2  # rows in a pass for AUC, so that rounding cannot leave a class with none
_CELLS_KEPT = 2_000_000  # of the rows' own gains; more would not improve their variance
_COALITIONS_AT_ONCE = 4096  # Their masks take 64 MB for a model of 2,000 features.
_BIAS_IN_ERRORS = 3  # A bias is real if it is this many of its own standard errors.
_ROUNDING = 1e-9  # of all the gains together

# (7, 4): from the quarters' means to those of the whole, the two halves and the four quarters.
_POOLED = np.vstack([np.full(4, 1 / 4), np.eye(2).repeat(2, axis=1) / 2, np.eye(4)])
_WHOLE_AND_HALVES = 3
# From the losses of those means to the corrected loss,
_TO_LOSS = np.array([2, -1 / 2, -1 / 2, 0, 0, 0, 0])
# and to half its difference from the corrected loss for m / 2, which stands for the bias left.
_TO_BIAS = np.array([1, -3 / 4, -3 / 4, 1 / 8, 1 / 8, 1 / 8, 1 / 8])


class _Pass(NamedTuple):
    gains: Array  # (players,)
    bias: Array  # (players,)
    by_row: Array  # (deals, rows, players); late passes keep no rows
    shares: FloatArray  # (rows,)


class _Draws(NamedTuple):
    """A block's background rows, and how the losses of means over them are combined."""

    others: Array  # (m,)
    shares: FloatArray  # (means, m) the rows' weights in each mean
    combination: Array  # (2, means) from the means' losses to the corrected loss, and to its bias


def gain_designs(game: LossGame, walk_cost: Cost, budget: Budget) -> Iterator["GainPasses"]:
    """Passes with ever more background rows in a mean, for as long as the budget allows."""
    draws = _FIRST_DRAWS
    has_limit = budget.options.max_evals is not None
    most_walks = budget.most(walk_cost) if has_limit else math.inf
    while True:
        draws = min(draws, len(game.walks.batch.game.background))
        affordable = budget.planned(walk_cost) / (_PLANNED_PASSES * _DEALS * draws)
        rows = min(int(np.clip(affordable, _FEWEST_ROWS, _MOST_ROWS)), len(game.walks.batch))
        yield GainPasses(game, rows, draws, walk_cost, most_walks)

        # More draws leave fewer rows, so past this the sampling error would outweigh the bias.
        draws *= _MORE_DRAWS
        fewest_walks = GainPasses.fewest_passes * _DEALS * _FEWEST_ROWS * draws
        if fewest_walks > budget.most(walk_cost):
            return
        # The designs share `max_evals`. One that gives way has spent at most half of its walks.
        most_walks /= 2
        if GainPasses.fewest_passes * _DEALS * rows * draws > most_walks:
            return


class GainPasses(Statistic[_Pass, Breakdown]):
    """Passes over so many `rows`, with so many background `draws` in each mean.

    `most_walks` is what is left of `max_evals` for all these passes, or infinity.
    """

    label = "Passes over the rows"

    def __init__(
        self, game: LossGame, rows: int, draws: int, walk_cost: Cost, most_walks: float
    ) -> None:
        self.is_compiled = game.walks.is_compiled
        self.stream = draws
        self._game = game
        self._draws = draws
        # For AUC, the classes are dealt out evenly, so that each block has some of each.
        truth = game.outcomes.truth
        self._classes = np.zeros(truth.shape[1], np.intp)
        if game.outcomes.metric.is_auc:
            self._classes = np.unique(np.arange(1, len(truth) + 1) @ truth, return_inverse=True)[1]
        fewest_rows = _FEWEST_OF_CLASS * (int(self._classes.max()) + 1)
        self._rows = min(max(rows, fewest_rows), len(self._classes))
        walks_in_pass = _DEALS * self._rows * draws
        self.cost = walk_cost.times(walks_in_pass)
        self.most_passes = most_walks / walks_in_pass

    def run_pass(self, number: int, rng: np.random.Generator) -> _Pass:
        """Find the gains of a sample of rows, dealt into blocks that each hold every class."""
        walks = self._game.walks
        rows, shares = self._sample_rows(rng)
        classes = self._classes[rows]
        least = _ROWS_FOR_AUC if self._game.outcomes.metric.is_auc else _FEWEST_ROWS
        block_size = max(2 * walks.vector, least)
        blocks = min(math.ceil(len(rows) / block_size), int(np.bincount(classes).min()))

        gains = np.zeros((_DEALS, len(rows), walks.players))
        biases = np.zeros(gains.shape)
        for deal in range(_DEALS):
            dealt = np.lexsort((rng.random(len(rows)), classes))
            for start in range(blocks):
                block = dealt[start::blocks]
                gains[deal, block], biases[deal, block] = self._steps(
                    rows[block], shares[block], rng
                )
        kept = len(rows) if number * gains[0].size < _CELLS_KEPT else 0
        return _Pass(
            gains=(shares @ gains).mean(axis=0),
            bias=(shares @ biases).mean(axis=0),
            by_row=gains[:, :kept].copy(),
            shares=shares[:kept],
        )

    def combine(self, passes: Sequence[_Pass]) -> Breakdown:
        """The passes' gains and mean bias, adjusted to add up to the known total gain."""
        outcomes = self._game.outcomes
        first, second = np.concatenate([done.by_row for done in passes], axis=1)
        shares = np.concatenate([done.shares for done in passes])
        breakdown = Breakdown(
            passes=np.array([done.gains for done in passes]),
            bias=np.mean([done.bias for done in passes], axis=0),
            tables=[RowValues(first, second, shares, outcomes.sizes)],
        )
        return breakdown.added_up(outcomes.total_gain)

    def estimate_of(self, result: Breakdown) -> Estimate:
        return result.estimate()

    def is_too_coarse(self, passes: Sequence[_Pass], result: Breakdown) -> bool:
        """Whether some bias is real, and is over half of the sampling error."""
        if len(passes) > self.most_passes / 2:
            return False  # Too little of `max_evals` is left to start again.
        bias_error = error_of_mean(np.array([done.bias for done in passes]))
        limit = np.maximum(_BIAS_IN_ERRORS * bias_error, error_of_mean(result.passes) / 2)
        rounding = _ROUNDING * np.abs(result.values).sum()
        return bool((np.abs(result.bias) > limit + rounding).any())

    def _sample_rows(self, rng: np.random.Generator) -> tuple[Array, Array]:
        """A systematic sample's places and weights. It favours rows that weigh or gain much."""
        game = self._game
        classes = self._classes
        all_shares = game.outcomes.shares
        if self._rows >= len(classes):
            return np.arange(len(classes)), all_shares

        baseline_losses, losses = game.losses(game.ends)
        gains = np.abs(losses - baseline_losses)
        chances = all_shares * (1 + gains / (all_shares @ gains or 1))
        rows_per_class = self._rows / (classes.max() + 1)
        chances *= rows_per_class / np.bincount(classes, chances)[classes]
        order = np.lexsort((rng.random(len(classes)), classes))
        hits = np.diff(np.floor(rng.random() + np.append(0, chances[order].cumsum())))
        rows = order[hits > 0]
        shares = all_shares[rows] * hits[hits > 0] / chances[rows]
        # Dividing by the sample's own total would bias it. Only AUC needs each class's known share.
        if game.outcomes.metric.is_auc:
            scales = np.bincount(classes, all_shares) / np.bincount(classes[rows], shares)
            shares *= scales[classes[rows]]
        return rows, shares

    def _steps(
        self, rows: Array, shares: FloatArray, rng: np.random.Generator
    ) -> tuple[Array, Array]:
        """The fall in a block's losses at each step, and its bias. Both are (rows, players)."""
        outcomes = self._game.outcomes
        order = rng.permutation(self._game.walks.players).astype(np.int32)
        draws = self._draw(rng)
        means = self._mean_levels(rows, draws, order)
        losses = outcomes.metric.losses(means, outcomes.truth[:, rows], shares)
        loss_and_bias = np.einsum("em,wmlr->ewlr", draws.combination, losses)
        gains, biases = -steps_of(loss_and_bias[:, :, None], order[None])[:, 0]
        return gains.T, biases.T

    def _draw(self, rng: np.random.Generator) -> _Draws:
        """Draw background rows in four quarters, with the weightings of them that the loss needs.

        A background of no more rows than the draws is taken whole.
        """
        walks = self._game.walks
        background = walks.batch.game.background
        if self._draws >= len(background):  # The mean is then exact, and has no bias.
            return _Draws(np.arange(len(background)), background.shares[None], np.eye(2, 1))

        per_quarter = self._draws // 4
        others = walks.background_draws.draw((4, per_quarter), rng).ravel()
        shares = _POOLED.repeat(per_quarter, axis=1) / per_quarter
        if self._game.outcomes.metric.is_squared:
            combination = np.array([_TO_LOSS[:_WHOLE_AND_HALVES], np.zeros(_WHOLE_AND_HALVES)])
            return _Draws(others, shares[:_WHOLE_AND_HALVES], combination)
        return _Draws(others, shares, np.array([_TO_LOSS, _TO_BIAS]))

    def _mean_levels(self, rows: Array, draws: _Draws, order: IndexArray) -> Array:
        """(outputs, 2, means, players + 1, rows): the mean predictions along both ways."""
        game = self._game
        walks = game.walks
        means = np.zeros((len(game.outputs), 2, len(draws.shares), (walks.players + 1) * len(rows)))
        at_once = max(1, walks.at_once // len(rows))
        for start in range(0, len(draws.others), at_once):
            others = draws.others[start : start + at_once]
            levels = walks.levels(rows, others, np.tile(order, (len(others), 1)), game.outputs)
            shares = draws.shares[:, start : start + at_once].astype(levels.dtype)
            # Not a matrix product, whose rounding would part rows that are tied.
            means += np.einsum("md,cwdn->cwmn", shares, levels.reshape(*levels.shape[:3], -1))
        means = means.reshape(*means.shape[:3], walks.players + 1, len(rows))
        means[:, :, :, [0, -1]] = game.ends[:, None, None, :, rows]
        if walks.is_compiled:
            self._predict_steep_levels(means, rows, draws, order)
        return means

    def _predict_steep_levels(
        self, means: Array, rows: Array, draws: _Draws, order: IndexArray
    ) -> None:
        """Replace, by the model's own predict, the means whose loss would magnify rounding."""
        game = self._game
        walks = game.walks
        inner_levels = means[:, :, :, 1:-1]
        truth = game.outcomes.truth[:, rows]
        is_steep = game.outcomes.metric.is_steep(inner_levels, truth, walks.least_trusted)
        steep = np.array(np.nonzero(is_steep.any(axis=1)))
        joins_at = order.argsort()[:, None]
        for start in range(0, steep.shape[1], _COALITIONS_AT_ONCE):
            way, position, row = steep[:, start : start + _COALITIONS_AT_ONCE]
            coalitions = np.where(way, walks.players - 1 - joins_at, joins_at) <= position
            again = walks.mean_over(rows[row], coalitions, draws.others, draws.shares)
            inner_levels[:, way, :, position, row] = again[game.outputs].transpose(2, 0, 1)
