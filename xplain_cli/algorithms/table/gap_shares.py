"""Each feature's share of a gap in the mean prediction, from sampled pairs of rows (a, b).

A share is a feature's mean step on the walks from every row of A to every row of B. Each pass
shuffles both tables and lays them side by side on one line of length 1, with each row as long as
its share of the weight. One table's rows are joined into blocks. Each row of the other table is a
draw for the blocks that it overlaps, weighted by the overlap. Every row so has its exact weight in
every pass: the steps add up to the gap, an additive model has no error, and only interactions
differ between passes.

On the compiled walks, a block has as many rows as they take at once. By the model's own predict,
sharing a draw saves nothing, so a block is one row.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from xplain_cli.algorithms import cost
from xplain_cli.algorithms.fallback import with_fallback
from xplain_cli.algorithms.table.breakdown import Breakdown, RowValues
from xplain_cli.algorithms.table.budget import Budget, Cost
from xplain_cli.algorithms.table.drawing import draw_orders
from xplain_cli.algorithms.table.estimator import Estimate, Statistic, Workers, estimate
from xplain_cli.algorithms.table.rows import RowSource, TableRows, batch_of, game_against
from xplain_cli.algorithms.table.walks import Walks, plan_walks, steps_of
from xplain_cli.core.arrays import Array
from xplain_cli.games.game import Batch
from xplain_cli.models.sums import LinkedSum

# However quick the model is, making and pairing a row for it takes about this long.
LEAST_SECONDS_PER_EVALUATION = 2.5e-6
_COMPILED_BLOCK = 32  # rows, which fill one vector of the trees' kernel
_SECONDS_PER_BLOCK = 3e-4  # of Python, around each compiled walk
_FEWEST_PASSES = 6  # Each has thousands of pairs, so few are needed for their spread.
_ENOUGH_PAIRS = 30_000  # Small tables get about this many in all, which takes little time,
_MOST_FIRST_PASSES = 64  # but in no more passes than this, unless the errors call for them.
_MORE_ROWS = 4  # times as many, which halves the error of using only some
# Under a stated error, more rows are taken if using only some makes up half of its variance.
_SHARE_FOR_ROWS = 0.5**0.5
_CELLS_KEPT = 16_000_000  # of the rows' own steps, which take 128 MB


class _Overlaps(NamedTuple):
    """Where the pieces of two lines overlap, from left to right. Each array is (overlaps,)."""

    first: Array  # the piece of the first line
    second: Array
    lengths: Array  # They add up to 1.


class _Pass(NamedTuple):
    shares: Array  # (outputs, players)
    # (rows, outputs, players): each row's mean step over its pairs. Late passes keep none.
    by_start: Array | None
    by_end: Array | None


def sample_gap_shares(
    trial: Batch,
    stated: LinkedSum | None,
    tables: tuple[RowSource, RowSource],
    held: int,
    outputs: list[int],
    budget: Budget,
    workers: Workers,
) -> Breakdown:
    """The (outputs, players) shares of the gap from the first table, A, to the second, B.

    `trial` has a few rows of B, against a few of A. Up to `held` rows of each table can be had.
    """

    def work(form: LinkedSum | None) -> Breakdown:
        return estimate(_designs(trial, form, tables, held, outputs, budget), budget, workers)

    return with_fallback(work, stated)


def _designs(
    trial: Batch,
    stated: LinkedSum | None,
    tables: tuple[RowSource, RowSource],
    held: int,
    outputs: list[int],
    budget: Budget,
) -> Iterator["GapPasses"]:
    """Passes over as many rows as the budget allows, and then over more for a stated error."""
    options = budget.options
    whole = [table(held) for table in tables]
    is_compiled, draw_cost = _plan_draws(trial, stated)
    most_draws = budget.most(draw_cost)
    draws = budget.planned(draw_cost) if options.error else most_draws
    while True:
        size = _rows_for(draws / _FEWEST_PASSES, *whole)
        a, b = (table(min(size, held)) for table in tables)
        is_last = draws >= most_draws or size >= max(len(rows.frame) for rows in whole)
        # Walks start at the larger table, so that a pass has as many draws as can be.
        is_reversed = len(b.frame) > len(a.frame)
        starts, ends = (b, a) if is_reversed else (a, b)
        game = game_against(trial.game.encoder, trial.game.players, starts.frame, starts.weights)
        walks = Walks(batch_of(game, ends.frame), stated, is_compiled)

        passes = GapPasses(walks, starts, ends, outputs, -1 if is_reversed else 1)
        passes.cost = draw_cost.times(passes.draws)
        enough = min(_ENOUGH_PAIRS / passes.draws, _MOST_FIRST_PASSES, budget.planned(passes.cost))
        passes.fewest_passes = max(_FEWEST_PASSES, int(enough))
        if options.error:
            passes.largest_row_error = (
                options.error / options.z * (1 if is_last else _SHARE_FOR_ROWS)
            )
        yield passes
        if is_last:
            return
        draws = min(_MORE_ROWS * draws, most_draws)


def _plan_draws(trial: Batch, stated: LinkedSum | None) -> tuple[bool, Cost]:
    """Whether blocks on the compiled walks are the quicker way, and what one draw then costs."""
    game = trial.game
    # Equal tables are in the same order, so each row is compared with every row of the other.
    differing = np.mean([trial.differing(row).sum(axis=1).mean() for row in range(len(trial))])
    evaluations = 2 * max(float(differing) - 1, 1)
    per_evaluation = cost.seconds_per_evaluation(game.encoder, game.background.pool)
    by_predict = evaluations * max(per_evaluation, LEAST_SECONDS_PER_EVALUATION)

    plan = plan_walks(game, stated, _ENOUGH_PAIRS * _COMPILED_BLOCK)
    compiled = _COMPILED_BLOCK * plan.cost.seconds + _SECONDS_PER_BLOCK / _COMPILED_BLOCK
    if plan.is_compiled and compiled < by_predict:
        return True, Cost(compiled, evaluations)
    return False, Cost(by_predict, evaluations)


def _rows_for(pairs: float, a: TableRows, b: TableRows) -> int:
    """The most rows of each table that make no more than so many pairs in a pass.

    Tables of one size, with no weights, make a pair for each row. Others make up to twice as many.
    """
    smaller, larger = sorted([len(a.frame), len(b.frame)])
    rows = int(min(pairs, smaller + larger))
    if len(_overlaps(a.counts, b.counts).lengths) <= rows:
        return larger
    is_weighted = np.ptp(a.counts) > 0 or np.ptp(b.counts) > 0
    if rows <= smaller and not is_weighted:
        return max(2, rows)
    if is_weighted:
        return max(2, rows // 2, rows - smaller)
    return max(2, smaller, rows - smaller)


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
    """Passes of walks from `starts`, which are the background of `walks`, to `ends`, its rows.

    The shares are of the mean prediction over `ends` less that over `starts`, times `sign`.
    """

    label = "Passes over pairs of rows"
    largest_row_error = np.inf  # If using only these rows adds more, the passes are too coarse.

    def __init__(
        self, walks: Walks, starts: TableRows, ends: TableRows, outputs: list[int], sign: int
    ) -> None:
        self.is_compiled = walks.is_compiled
        self._walks = walks
        self._outputs = outputs
        self._sign = sign
        self._block_size = _COMPILED_BLOCK if walks.is_compiled else 1
        self._start_sizes = starts.sizes
        self._end_sizes = ends.sizes
        self._end_weights = ends.counts

        # The background merges equal rows. Each copy is laid out by itself, to get its own draws.
        background = walks.batch.game.background
        copies = background.weights if background.counts is None else background.counts
        self._others = np.repeat(np.arange(len(background)), copies.astype(np.intp))
        self._start_weights = (background.weights / copies)[self._others]
        block_weights = self._block_weights(self._end_weights)
        self.draws = len(_overlaps(self._start_weights, block_weights).lengths)  # in a pass

    def run_pass(self, number: int, rng: np.random.Generator) -> _Pass:
        start_order = rng.permutation(len(self._start_weights))
        end_order = rng.permutation(len(self._end_weights))
        block_weights = self._block_weights(self._end_weights[end_order])
        overlaps = _overlaps(self._start_weights[start_order], block_weights)
        starts = start_order[overlaps.first]

        # Each row's steps, summed with the weights of its pairs.
        shape = (len(self._outputs), self._walks.players)
        by_start = np.zeros((len(start_order), *shape))
        by_end = np.zeros((len(end_order), *shape))
        add_steps = self._add_blocks if self.is_compiled else self._add_pairs
        add_steps(overlaps._replace(first=starts), end_order, by_start, by_end, rng)

        shares = by_end.sum(axis=0)
        if number >= 2 and number * (by_start.size + by_end.size) > _CELLS_KEPT:
            return _Pass(shares, None, None)
        by_start *= (self._start_weights.sum() / self._start_weights)[:, None, None]
        by_end *= (self._end_weights.sum() / self._end_weights)[:, None, None]
        return _Pass(shares, by_start, by_end)

    def combine(self, passes: Sequence[_Pass]) -> Breakdown:
        shares = np.array([done.shares for done in passes])
        if self.is_compiled:
            shares = self._without_rounding(shares)
        by_start = [done.by_start for done in passes if done.by_start is not None]
        by_end = [done.by_end for done in passes if done.by_end is not None]
        tables = [
            RowValues(*_even_and_odd_means(by_start), self._start_weights, self._start_sizes),
            RowValues(*_even_and_odd_means(by_end), self._end_weights, self._end_sizes),
        ]
        breakdown = Breakdown(shares, np.zeros(shares.shape[1:]), tables)
        return breakdown.mapped(lambda values: self._walks.for_all_players(self._sign * values))

    def estimate_of(self, result: Breakdown) -> Estimate:
        return result.estimate()

    def is_too_coarse(self, passes: Sequence[_Pass], result: Breakdown) -> bool:
        if self.largest_row_error == np.inf:
            return False
        row_errors = Breakdown.exact(result.values, result.tables).estimate().std_error
        return bool(row_errors.max() > self.largest_row_error)

    def _block_weights(self, weights: Array) -> Array:
        return np.add.reduceat(weights, np.arange(0, len(weights), self._block_size))

    def _add_pairs(
        self,
        overlaps: _Overlaps,
        end_order: Array,
        by_start: Array,
        by_end: Array,
        rng: np.random.Generator,
    ) -> None:
        """Add the weighted steps of blocks of one row."""
        walks = self._walks
        at_once = walks.draws_at_once(1)
        for low in range(0, len(overlaps.lengths), at_once):
            part = slice(low, low + at_once)
            starts = overlaps.first[part]
            ends = end_order[overlaps.second[part]]
            orders = draw_orders(len(starts), walks.players, rng)
            steps = walks.paired_steps(ends, self._others[starts], orders, self._outputs)
            steps = steps * overlaps.lengths[part, None, None]
            np.add.at(by_start, starts, steps)
            np.add.at(by_end, ends, steps)

    def _add_blocks(
        self,
        overlaps: _Overlaps,
        end_order: Array,
        by_start: Array,
        by_end: Array,
        rng: np.random.Generator,
    ) -> None:
        """Add the weighted steps from each draw to every row of its block."""
        walks = self._walks
        at_once = walks.draws_at_once(self._block_size)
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
                by_start[starts] += over_ends * lengths[:, None, None]
                by_end[ends] += over_starts * shares_of_block[:, None, None]

    def _without_rounding(self, shares: Array) -> Array:
        """Free (passes, outputs, players) shares of what single precision leaves in them.

        A player that is the same in every row gets exactly 0, and the rest add up to the gap in the
        model's own predictions.
        """
        walks = self._walks
        background = walks.batch.game.background
        keys = walks.batch.keys
        varies = (keys != keys[0]).any(axis=0) | walks.batch.differing(0).any(axis=0)
        shares = shares * varies[walks.used]
        end_mean = np.average(walks.batch.predictions, axis=0, weights=self._end_weights)
        misses = (end_mean - background.baseline)[self._outputs] - shares.sum(axis=-1)
        sizes = np.abs(shares)
        totals = sizes.sum(axis=-1, keepdims=True)
        return np.asarray(shares + misses[..., None] * sizes / np.where(totals > 0, totals, 1))


def _even_and_odd_means(arrays: list[Array]) -> tuple[Array, Array]:
    """Two independent estimates, from the passes' arrays."""
    even = arrays[::2]
    odd = arrays[1::2]
    return sum(even[1:], even[0]) / len(even), sum(odd[1:], odd[0]) / len(odd)
