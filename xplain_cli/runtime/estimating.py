"""What questions call for figures about whole tables: gains, and a gap's shares and shifts.

The methods are in `algorithms.table`. This gives them what they cannot reach from there: the rows
that a scan has kept, the engine's exact contributions, and workers.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from xplain_cli.algorithms import cost
from xplain_cli.algorithms.table import gains
from xplain_cli.algorithms.table.breakdown import Breakdown, RowValues
from xplain_cli.algorithms.table.budget import Budget, Cost
from xplain_cli.algorithms.table.estimator import Estimate, Workers, report_if_short
from xplain_cli.algorithms.table.gap_shares import LEAST_SECONDS_PER_EVALUATION, sample_gap_shares
from xplain_cli.algorithms.table.loss_game import LossTargets
from xplain_cli.algorithms.table.rows import TableRows, batch_of, game_against
from xplain_cli.algorithms.table.shifts import rows_for_shifts, sample_shifts, shifts_between
from xplain_cli.core.options import Options
from xplain_cli.engine import ModelView
from xplain_cli.games.game import Batch
from xplain_cli.runtime.drawing import Sample
from xplain_cli.runtime.exact_contributions import ExactContributions, RowsToExplain
from xplain_cli.runtime.executors import cores_for
from xplain_cli.runtime.workers import local_workers

TRIAL_ROWS = 96  # of each table, to learn about the model and to plan the work
_GROUPS_IN_FULL = 3  # More groups than this share the time that so many would get.
# A comparison's time is split between its shares and its shifts. Two tables' gains take half each.
_EFFORT_FOR_SHARES = 5 / 6
_EFFORT_FOR_SHIFTS = 1 / 6


def workers_for(options: Options) -> Workers:
    """A function that starts workers on as many of this machine's cores as `jobs` allows."""
    return partial(local_workers, cores_for(options.jobs))


@dataclass(frozen=True, eq=False)
class ScannedTable:
    """What a scan has kept of a table, or of a group of its rows. It is a `RowSource`."""

    sample: Sample
    held: int  # the most rows to take from the sample
    rows: int  # in the whole table
    size: float  # their effective number

    @cached_property
    def kept(self) -> TableRows:
        """The `held` rows, or all of them if the sample has fewer."""
        return self._typical(self.held)

    def take(self, count: int) -> TableRows:
        """A random `count` of the kept rows, or all of them if there are no more."""
        return self.kept if count >= min(self.held, self.rows) else self._typical(count)

    def _typical(self, count: int) -> TableRows:
        rows = self.sample.typical(count)
        return TableRows(rows.frames[0], rows.weights, self.rows, self.size)


def find_gains(
    view: ModelView, batch: Batch, outcomes: LossTargets, options: Options, groups: int = 1
) -> gains.Gains:
    """Each player's gain on a batch's rows, which are one of so many `groups` to be compared."""
    budget = Budget(options)
    if groups > 1:
        # A stated error is for the difference of two tables' gains, whose variances add.
        error = options.error / math.sqrt(2) if options.error else options.error
        budget = Budget(replace(options, error=error), _effort_among(groups) / 2)
    return gains.find_gains(batch, view.form, outcomes, budget, workers_for(options))


def _effort_among(groups: int) -> float:
    """The share of a full budget that each of so many groups gets."""
    return min(1.0, _GROUPS_IN_FULL / groups)


class TableComparison:
    """Compares two tables: each player's share of the gap between them, and its shift.

    The budget is split among so many `groups` that are compared. Exact contributions are kept, so
    it is quicker to ask for the shares first, which need more rows.
    """

    def __init__(self, view: ModelView, outputs: list[int], options: Options, groups: int) -> None:
        self._view = view
        self._outputs = outputs
        self._options = options
        self._effort = _effort_among(groups)
        self._exact = ExactContributions(view, outputs, options)

    def shares(self, a: ScannedTable, b: ScannedTable, error: float | None) -> Breakdown:
        """(outputs, players): the mean contribution over B against A, within any stated `error`."""
        options = replace(self._options, error=error)
        budget = Budget(options, self._effort * _EFFORT_FOR_SHARES)
        seconds = max(self._seconds_per_evaluation(a), LEAST_SECONDS_PER_EVALUATION)
        of_b = RowsToExplain(b, b.kept, against=a)
        of_a = RowsToExplain(a, a.kept, against=b)
        exact = self._exact.find([of_b, of_a], budget, Cost(seconds, 1))
        if exact is None:
            workers = workers_for(options)
            trial = self._trial(a, b)
            form = self._view.form
            return sample_gap_shares(trial, form, (a, b), self._outputs, budget, workers)

        # Swapping the rows of a pair changes only the signs of its contributions.
        b_against_a, a_against_b = exact
        by_row = [
            RowValues.exact(b_against_a, of_b.rows.shares, of_b.rows.sizes),
            RowValues.exact(-a_against_b, of_a.rows.shares, of_a.rows.sizes),
        ]
        breakdown = Breakdown.exact(np.tensordot(of_b.rows.shares, b_against_a, 1), by_row)
        if error:
            report_if_short(breakdown.estimate(), options)
        return breakdown

    def shifts(self, a: ScannedTable, b: ScannedTable) -> Estimate:
        """(outputs, players): the distances between contributions over A and over B, against A."""
        # The flags that steer sampling are for the shares.
        method = self._options.method if self._options.wants_exact else "auto"
        options = replace(self._options, method=method, error=None, max_evals=None)
        budget = Budget(options, self._effort * _EFFORT_FOR_SHIFTS)
        most = rows_for_shifts(len(self._outputs), len(self._view.players))
        of_a = RowsToExplain(a, a.take(most), against=a)
        of_b = RowsToExplain(b, b.take(most), against=a)
        exact = self._exact.find([of_a, of_b], budget, Cost(self._seconds_per_evaluation(a), 0))
        if exact is None:
            workers = workers_for(options)
            encoder, players, form = self._view
            return sample_shifts(encoder, players, form, (a, b), self._outputs, budget, workers)
        return shifts_between(np.vstack(exact).transpose(1, 2, 0), of_a.rows, of_b.rows)

    def _trial(self, a: ScannedTable, b: ScannedTable) -> Batch:
        """A few rows of B, against a few of A."""
        background = a.take(TRIAL_ROWS).frame
        game = game_against(self._view.encoder, self._view.players, background, None)
        return batch_of(game, b.take(TRIAL_ROWS).frame)

    def _seconds_per_evaluation(self, table: ScannedTable) -> float:
        encoder = self._view.encoder
        return cost.seconds_per_evaluation(encoder, encoder.encode(table.take(TRIAL_ROWS).frame))
