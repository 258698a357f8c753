"""How far each feature's contributions have moved from table A to table B.

A feature's shift is the 1-Wasserstein distance between its contributions over A and over B, both
against A. That distance is the area between the two distribution functions.

Where the contributions are sampled, every row of both tables gets the same draws. Their noise is
then mostly one offset, which does not change the distance. A gap's shares need the opposite, many
draws for a few rows each, and so have passes of their own.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from xplain_cli.algorithms.fallback import with_fallback
from xplain_cli.algorithms.table.budget import Budget, Cost
from xplain_cli.algorithms.table.drawing import draw_orders
from xplain_cli.algorithms.table.estimator import Estimate, Statistic, Workers, estimate
from xplain_cli.algorithms.table.rows import RowSource, TableRows, batch_of, game_against
from xplain_cli.algorithms.table.walks import LANES_AT_ONCE, Walks, plan_walks, steps_of
from xplain_cli.core.arrays import Array, FloatArray
from xplain_cli.core.uncertainty import student_widening
from xplain_cli.games.encoder import Encoder
from xplain_cli.games.players import Players
from xplain_cli.models.sums import LinkedSum

_FEWEST_ROWS = 200  # of each table; with fewer, sampling the rows would hide most shifts
_MOST_ROWS = 10_000  # Two samples of one table then differ by about 0.02 standard deviations.
_MOST_VALUES = 16_000_000  # contributions over all the first passes, which take 128 MB
_BACKGROUND_ROWS = 2_000  # of A, which is several times the draws that are made from them
_FEWEST_DRAWS = 2  # in a pass: one from each half of A's scores
_MOST_DRAWS = 64  # in a pass; the error is then a small part of a small table's population error
_ROUNDING = 1e-12  # in a share of the weight


class _Steps(NamedTuple):
    """Two samples' distribution functions, between each of their values and the next."""

    widths: Array  # (..., values - 1)
    below_a: Array
    below_b: Array

    def area(self, heights: Array) -> Array:
        return np.asarray(np.sum(np.where(heights > _ROUNDING, heights, 0) * self.widths, axis=-1))

    def distance(self) -> Array:
        return self.area(np.abs(self.below_a - self.below_b))

    def error(self, factor_a: float, factor_b: float) -> Array:
        """A bound on the distance's error, if each sample's means have this variance factor.

        It integrates the standard error of the difference between the two functions.
        """
        variance = self.below_a * (1 - self.below_a) * factor_a
        variance += self.below_b * (1 - self.below_b) * factor_b
        return self.area(np.sqrt(np.abs(variance)))


def rows_for_shifts(outputs: int, players: int) -> int:
    """The most rows of each table that a shift rests on."""
    rows = _MOST_VALUES // (2 * Statistic.fewest_passes * outputs * players)
    return int(np.clip(rows, _FEWEST_ROWS, _MOST_ROWS))


def shifts_between(contributions: Array, a: TableRows, b: TableRows) -> Estimate:
    """The (...) shifts, from exact (..., rows of A and then of B) contributions."""
    steps = _distribution_functions(contributions, a, b)
    distance = steps.distance()
    return Estimate(
        values=distance,
        sampling_error=np.zeros(distance.shape),
        std_error=steps.error(a.sizes.variance_factor, b.sizes.variance_factor),
        population_error=steps.error(1 / a.table_size, 1 / b.table_size),
    )


def _distribution_functions(values: FloatArray, a: TableRows, b: TableRows) -> _Steps:
    """Both tables' distribution functions between sorted `values`: (..., rows of A, then of B)."""
    order = values.argsort(axis=-1)
    shares_a = np.append(a.shares, np.zeros(len(b.frame)))
    shares_b = np.append(np.zeros(len(a.frame)), b.shares)
    return _Steps(
        widths=np.diff(np.take_along_axis(values, order, axis=-1)),
        below_a=shares_a[order].cumsum(axis=-1)[..., :-1],
        below_b=shares_b[order].cumsum(axis=-1)[..., :-1],
    )


def sample_shifts(
    encoder: Encoder,
    players: Players,
    stated: LinkedSum | None,
    tables: tuple[RowSource, RowSource],
    outputs: list[int],
    budget: Budget,
    workers: Workers,
) -> Estimate:
    """The (outputs, players) shifts from the first table, A, to the second, B."""
    most_rows = rows_for_shifts(len(outputs), len(players))
    passes = Statistic.fewest_passes
    background = tables[0].take(_BACKGROUND_ROWS)
    game = game_against(encoder, players, background.frame, background.weights)
    available = sum(min(len(table.kept.frame), most_rows) for table in tables)

    def work(form: LinkedSum | None) -> Estimate:
        plan = plan_walks(game, form, available * passes * _MOST_DRAWS / budget.effort)
        walk_cost = Cost(plan.cost.seconds, 0)  # Only time limits the shifts.
        walks_in_pass = budget.planned(walk_cost) / passes
        size = int(np.clip(walks_in_pass / (2 * _FEWEST_DRAWS), _FEWEST_ROWS, most_rows))
        a, b = (table.take(size) for table in tables)
        batch = batch_of(game, pd.concat([a.frame, b.frame]))
        draws = int(np.clip(walks_in_pass / len(batch), _FEWEST_DRAWS, _MOST_DRAWS))
        walks = Walks(batch, form, plan.is_compiled)
        return estimate([ShiftPasses(walks, a, b, outputs, draws, walk_cost)], budget, workers)

    return with_fallback(work, stated)


class ShiftPasses(Statistic[Array, Estimate]):
    """A pass gives the (outputs, players, rows) contributions of A's rows and then B's."""

    label = "Measuring shifts"
    most_passes = Statistic.fewest_passes  # They are sized to spend the budget.
    stream = 1

    def __init__(
        self,
        walks: Walks,
        a: TableRows,
        b: TableRows,
        outputs: list[int],
        draws: int,
        walk_cost: Cost,
    ) -> None:
        self.cost = walk_cost.times(draws * len(walks.batch))
        self.is_compiled = walks.is_compiled
        self._walks = walks
        self._a = a
        self._b = b
        self._outputs = outputs
        self._draws = draws

    def run_pass(self, number: int, rng: np.random.Generator) -> Array:
        """Each row's mean steps over one set of draws, as (outputs, players, rows)."""
        walks = self._walks
        rows = np.arange(len(walks.batch))
        others = walks.background_draws.draw((self._draws,), rng)
        orders = draw_orders(self._draws, walks.players, rng)
        totals = np.zeros((len(self._outputs), walks.players, len(rows)))
        rows_at_once = LANES_AT_ONCE * max(1, walks.at_once // (LANES_AT_ONCE * self._draws))
        draws_at_once = max(1, walks.at_once // rows_at_once)
        for first_row in range(0, len(rows), rows_at_once):
            block = slice(first_row, first_row + rows_at_once)
            for first_draw in range(0, self._draws, draws_at_once):
                part = slice(first_draw, first_draw + draws_at_once)
                levels = walks.levels(rows[block], others[part], orders[part], self._outputs)
                totals[:, :, block] += steps_of(levels, orders[part]).sum(axis=1)
        return totals / self._draws

    def combine(self, passes: Sequence[Array]) -> Estimate:
        """A distance is not linear in the passes, so its error comes from the jackknife."""
        count = len(passes)
        total = sum(passes[1:], passes[0])
        shifts = shifts_between(total / count, self._a, self._b)
        without_each = [
            _distribution_functions((total - left_out) / (count - 1), self._a, self._b).distance()
            for left_out in passes
        ]
        error = student_widening(count) * np.sqrt((count - 1) * np.var(without_each, axis=0))
        shifts = shifts._replace(sampling_error=error, std_error=np.hypot(shifts.std_error, error))
        return Estimate._make(self._walks.for_all_players(figure) for figure in shifts)

    def estimate_of(self, result: Estimate) -> Estimate:
        return result
