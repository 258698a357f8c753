"""Each feature's share of a gap in the mean prediction, from sampled pairs of rows (a, b).

A share is a feature's mean step on the walks from every row of A to every row of B. Each pass
shuffles both tables and lays them side by side on one line of length 1, with each row as long as
its share of the weight. The larger table's rows are joined into blocks. Each row of the other is a
draw for the blocks that it overlaps, weighted by the overlap. Every row so has its exact weight in
every pass: the steps add up to the gap, an additive model has no error, and only interactions
differ between passes. Walks start at the draws, and end at the rows of the blocks.

On the compiled walks, a block has as many rows as they take at once. By the model's own predict,
sharing a draw saves nothing, so a block is one row.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from xplain_cli.algorithms import cost
from xplain_cli.algorithms.fallback import with_fallback
from xplain_cli.algorithms.link.leaf_sets import LANES
from xplain_cli.algorithms.table.breakdown import Breakdown, RowValues
from xplain_cli.algorithms.table.budget import Budget, Cost
from xplain_cli.algorithms.table.drawing import draw_orders
from xplain_cli.algorithms.table.estimator import Estimate, Statistic, Workers, estimate
from xplain_cli.algorithms.table.rows import RowSource, TableRows, batch_of, game_against
from xplain_cli.algorithms.table.walks import WalkPlan, Walks, plan_walks, steps_of
from xplain_cli.core.arrays import Array, FloatArray
from xplain_cli.games.game import Batch
from xplain_cli.models.sums import LinkedSum

# The budget charges at least this for a model row, so that it buys at most two million of them.
LEAST_SECONDS_PER_EVALUATION = 2.5e-6
_NARROW_WALK = 1.5  # A row of one vector takes this much longer than the cost model's, as measured.
_FEWEST_PASSES = 6  # Each has thousands of pairs, so few are needed for their spread.
# Of each table, whatever the budget. Fewer may miss a rare value, and so understate the errors.
_FEWEST_ROWS = 200
_ENOUGH_PAIRS = 30_000  # over all passes; the error is then far below the population error
_MOST_PASSES = 64  # of small tables, unless an error is stated
_PAIRS_PER_DRAW = 4  # A block's draw is as good as so many pairs, or more, on Adult and Telco.
_WALKS_PER_ROW = 512  # as many as the shifts take, which share the cost of starting the kernels
_MORE_ROWS = 4  # times as many, which halves the error of using only some
# Under a stated error, more rows are taken if using only some makes up half of its variance.
_SHARE_FOR_ROWS = 0.5**0.5
_CELLS_KEPT = 16_000_000  # of the rows' own steps, which take 128 MB


class _Overlaps(NamedTuple):
    """Where the pieces of two lines overlap, from left to right. Each array is (overlaps,)."""

    first: Array  # the piece of the first line
    second: Array
    lengths: Array  # They add up to 1.


class _ByRow(NamedTuple):
    """(rows, outputs, players) figures for the rows that walks start from, and that they end at."""

    starts: Array
    ends: Array


class _Pass(NamedTuple):
    shares: FloatArray  # (outputs, players)
    by_row: _ByRow | None  # each row's mean step over its pairs; late passes keep none


def sample_gap_shares(
    trial: Batch,
    stated: LinkedSum | None,
    tables: tuple[RowSource, RowSource],
    outputs: list[int],
    budget: Budget,
    workers: Workers,
) -> Breakdown:
    """Estimate the (outputs, players) shares of the gap from the first table, A, to the second, B.

    `trial` has a few rows of B, against a few of A. `stated` is the model's form, if it has one,
    and is not yet checked. If it fails a check, the walks use the model's own predict.
    """
    # A pass has a draw for each row that walks start from, so they start from the smaller table.
    a, b = tables
    is_reversed = len(b.kept.frame) < len(a.kept.frame)
    in_order = (b, a) if is_reversed else (a, b)

    def work(form: LinkedSum | None) -> Breakdown:
        return estimate(_designs(trial, form, in_order, outputs, budget), budget, workers)

    shares = with_fallback(work, stated)
    return shares.mapped(np.negative) if is_reversed else shares


def _designs(
    trial: Batch,
    stated: LinkedSum | None,
    tables: tuple[RowSource, RowSource],
    outputs: list[int],
    budget: Budget,
) -> Iterator["GapPasses"]:
    """Passes over as many rows as the budget allows, and then over more for a stated error."""
    all_starts, all_ends = (table.kept for table in tables)
    all_rows = len(all_starts.frame) + len(all_ends.frame)
    plan = _plan_draws(trial, stated, len(all_starts.frame), len(all_ends.frame))
    block_size = _block_size(plan.is_compiled)
    ends_in_memory = _CELLS_KEPT // (_FEWEST_PASSES * len(outputs) * len(trial.game.players))
    most_draws = budget.most(plan.cost)
    draws = budget.planned(plan.cost) if budget.options.error else most_draws
    while True:
        affordable = _rows_for(draws / _FEWEST_PASSES, all_starts, all_ends, block_size)
        size = max(affordable, _FEWEST_ROWS)
        starts = tables[0].take(size)
        ends = tables[1].take(min(size * block_size, max(size, ends_in_memory)))
        game = game_against(trial.game.encoder, trial.game.players, starts.frame, starts.weights)
        walks = Walks(batch_of(game, ends.frame), stated, plan.is_compiled)

        is_last = draws >= most_draws or len(starts.frame) + len(ends.frame) == all_rows
        yield GapPasses(walks, (starts, ends), outputs, plan.cost, budget, is_last)
        if is_last:
            return
        draws = min(_MORE_ROWS * draws, most_draws)


def _plan_draws(trial: Batch, stated: LinkedSum | None, starts: int, ends: int) -> WalkPlan:
    """Whether the compiled walks are quicker for tables of so many rows, and what a draw costs."""
    game = trial.game
    differing = np.mean([trial.differing(row).sum(axis=1).mean() for row in range(len(trial))])
    evaluations = 2 * max(float(differing) - 1, 1)
    pair_seconds = evaluations * cost.seconds_per_evaluation(game.encoder, game.background.pool)

    walks = plan_walks(game, stated, (starts + ends) * _WALKS_PER_ROW)
    block_seconds = _NARROW_WALK * LANES * walks.cost.seconds
    # Blocks need fewer draws than pairs do, unless both tables are so large as to set their number.
    pairs_needed = max(_FEWEST_PASSES * ends, _ENOUGH_PAIRS)
    draws_needed = max(_FEWEST_PASSES * starts, pairs_needed / _PAIRS_PER_DRAW)
    is_compiled = walks.is_compiled and draws_needed * block_seconds < pairs_needed * pair_seconds

    seconds = block_seconds if is_compiled else pair_seconds
    charged = max(seconds, evaluations * LEAST_SECONDS_PER_EVALUATION)
    return WalkPlan(is_compiled, Cost(charged, evaluations))


def _block_size(is_compiled: bool) -> int:
    return LANES if is_compiled else 1


def _block_weights(weights: FloatArray, block_size: int) -> Array:
    return np.add.reduceat(weights, np.arange(0, len(weights), block_size))


def _rows_for(draws: float, starts: TableRows, ends: TableRows, block_size: int) -> int:
    """The most rows of `starts`, and blocks of `ends`, that make no more than so many draws.

    Two lines of equal pieces make a draw for each piece. Others make one for each of both lines'.
    """
    lines = [starts.weights_or_ones, _block_weights(ends.weights_or_ones, block_size)]
    fewer, more = sorted(len(line) for line in lines)
    if len(_overlaps(*lines).lengths) <= draws:
        return more
    are_equal = draws <= fewer and not any(np.ptp(line) for line in lines)
    if are_equal:
        return int(draws)
    return max(int(draws / 2), int(draws) - fewer)


def _overlaps(first_weights: Array, second_weights: Array) -> _Overlaps:
    """Lay two lines of length 1 side by side, each cut into pieces in proportion to its weights."""
    first_ends = first_weights.cumsum()
    first_ends /= first_ends[-1]
    second_ends = second_weights.cumsum()
    second_ends /= second_ends[-1]
    ends = np.union1d(first_ends, second_ends)
    lengths = np.diff(ends, prepend=0)
    return _Overlaps(first_ends.searchsorted(ends), second_ends.searchsorted(ends), lengths)


class GapPasses(Statistic[_Pass, Breakdown]):
    """Passes of walks from the first of `tables`, their background, to the second, their rows.

    `is_last` says that no design with more rows can follow.
    """

    label = "Passes over pairs of rows"

    def __init__(
        self,
        walks: Walks,
        tables: tuple[TableRows, TableRows],
        outputs: list[int],
        draw_cost: Cost,
        budget: Budget,
        is_last: bool,
    ) -> None:
        starts, ends = tables
        self.is_compiled = walks.is_compiled
        self._walks = walks
        self._outputs = outputs
        self._block_size = _block_size(walks.is_compiled)
        self._start_sizes = starts.sizes  # the effective numbers of rows in the sample and table
        self._end_sizes = ends.sizes
        self._end_weights = ends.weights_or_ones

        # The background merges equal rows. Each copy is laid out by itself, to get its own draws.
        background = walks.batch.game.background
        copies = background.weights if background.counts is None else background.counts
        self._others = np.repeat(np.arange(len(background)), copies.astype(np.intp))
        self._start_weights = (background.weights / copies)[self._others]

        draws = len(
            _overlaps(
                starts.weights_or_ones, _block_weights(ends.weights_or_ones, self._block_size)
            ).lengths
        )
        self.cost = draw_cost.times(draws)
        pairs = draws * _PAIRS_PER_DRAW if walks.is_compiled else draws
        enough = min(_ENOUGH_PAIRS / pairs, _MOST_PASSES, budget.planned(self.cost))
        self.fewest_passes = max(_FEWEST_PASSES, int(enough))

        options = budget.options
        if options.error is None:
            self.most_passes = min(_ENOUGH_PAIRS / draws, _MOST_PASSES)
        self._largest_row_error = None
        if options.error:
            share = 1 if is_last else _SHARE_FOR_ROWS
            self._largest_row_error = share * options.error / options.z

    def run_pass(self, number: int, rng: np.random.Generator) -> _Pass:
        """Pair the two tables' rows at random, and add up each player's steps between them.

        The sums by row are kept too, for the first two passes and then while memory allows.
        """
        start_order = rng.permutation(len(self._start_weights))
        end_order = rng.permutation(len(self._end_weights))
        block_weights = _block_weights(self._end_weights[end_order], self._block_size)
        overlaps = _overlaps(self._start_weights[start_order], block_weights)
        starts = start_order[overlaps.first]

        # Each row's steps, summed with the weights of its pairs.
        shape = (len(self._outputs), self._walks.players)
        by_start = np.zeros((len(start_order), *shape))
        by_end = np.zeros((len(end_order), *shape))
        add_steps = self._add_blocks if self.is_compiled else self._add_pairs
        add_steps(overlaps._replace(first=starts), end_order, _ByRow(by_start, by_end), rng)

        shares = by_end.sum(axis=0)
        if number >= 2 and number * (by_start.size + by_end.size) > _CELLS_KEPT:
            return _Pass(shares, None)
        by_start *= (self._start_weights.sum() / self._start_weights)[:, None, None]
        by_end *= (self._end_weights.sum() / self._end_weights)[:, None, None]
        return _Pass(shares, _ByRow(by_start, by_end))

    def combine(self, passes: Sequence[_Pass]) -> Breakdown:
        """The passes' shares for all players, with each table's values by row for the errors."""
        shares = np.array([done.shares for done in passes])
        kept = [done.by_row for done in passes if done.by_row is not None]
        by_start = [by_row.starts for by_row in kept]
        by_end = [by_row.ends for by_row in kept]
        tables = [
            RowValues(*_even_and_odd_means(by_start), self._start_weights, self._start_sizes),
            RowValues(*_even_and_odd_means(by_end), self._end_weights, self._end_sizes),
        ]
        breakdown = Breakdown(shares, np.zeros(shares.shape[1:]), tables)
        if self.is_compiled:
            breakdown = self._without_rounding(breakdown)
        return breakdown.mapped(self._walks.for_all_players)

    def estimate_of(self, result: Breakdown) -> Estimate:
        return result.estimate()

    def is_too_coarse(self, passes: Sequence[_Pass], result: Breakdown) -> bool:
        """Whether using only these rows puts a stated error out of reach."""
        if self._largest_row_error is None:
            return False
        row_errors = Breakdown.exact(result.values, result.tables).estimate().std_error
        return bool(row_errors.max() > self._largest_row_error)

    def _add_pairs(
        self, overlaps: _Overlaps, end_order: Array, by_row: _ByRow, rng: np.random.Generator
    ) -> None:
        """Add the weighted steps of blocks of one row."""
        walks = self._walks
        for low in range(0, len(overlaps.lengths), walks.at_once):
            part = slice(low, low + walks.at_once)
            starts = overlaps.first[part]
            ends = end_order[overlaps.second[part]]
            orders = draw_orders(len(starts), walks.players, rng)
            steps = walks.paired_steps(ends, self._others[starts], orders, self._outputs)
            steps = steps * overlaps.lengths[part, None, None]
            np.add.at(by_row.starts, starts, steps)
            np.add.at(by_row.ends, ends, steps)

    def _add_blocks(
        self, overlaps: _Overlaps, end_order: Array, by_row: _ByRow, rng: np.random.Generator
    ) -> None:
        """Add the weighted steps from each draw to every row of its block."""
        walks = self._walks
        at_once = max(1, walks.at_once // self._block_size)
        blocks, first_draws = np.unique(overlaps.second, return_index=True)
        last_draws = [*first_draws[1:], len(overlaps.second)]
        for block, first, last in zip(blocks, first_draws, last_draws, strict=True):
            ends = end_order[block * self._block_size :][: self._block_size]
            shares_of_block = self._end_weights[ends] / self._end_weights[ends].sum()
            for low in range(first, last, at_once):
                part = slice(low, min(low + at_once, last))
                starts = overlaps.first[part]
                lengths = overlaps.lengths[part]
                orders = draw_orders(len(starts), walks.players, rng)
                levels = walks.levels(ends, self._others[starts], orders, self._outputs)
                steps = steps_of(levels, orders)
                over_ends = np.einsum("cdpr,r->dcp", steps, shares_of_block.astype(steps.dtype))
                over_starts = np.einsum("cdpr,d->rcp", steps, lengths.astype(steps.dtype))
                by_row.starts[starts] += over_ends * lengths[:, None, None]
                by_row.ends[ends] += over_starts * shares_of_block[:, None, None]

    def _without_rounding(self, breakdown: Breakdown) -> Breakdown:
        """Free the shares of what single precision leaves in them.

        A player that is the same in every row gets exactly 0, and the rest add up to the gap in the
        model's own predictions.
        """
        walks = self._walks
        background = walks.batch.game.background
        keys = walks.batch.keys
        varies = (keys != keys[0]).any(axis=0) | walks.batch.differing(0).any(axis=0)
        if not varies[walks.used].all():
            breakdown = breakdown.mapped(lambda values: values * varies[walks.used])

        shares = breakdown.passes
        end_mean = np.average(walks.batch.predictions, axis=0, weights=self._end_weights)
        misses = (end_mean - background.baseline)[self._outputs] - shares.sum(axis=-1)
        sizes = np.abs(shares)
        totals = sizes.sum(axis=-1, keepdims=True)
        corrections = misses[..., None] * sizes / np.where(totals > 0, totals, 1)
        return breakdown._replace(passes=shares + corrections)


def _even_and_odd_means(arrays: list[Array]) -> tuple[Array, Array]:
    """Two independent estimates, from the passes' arrays."""
    even = arrays[::2]
    odd = arrays[1::2]
    return sum(even[1:], even[0]) / len(even), sum(odd[1:], odd[0]) / len(odd)
