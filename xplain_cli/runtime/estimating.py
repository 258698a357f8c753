"""What questions call for figures about whole tables: gains, and a gap's shares and shifts.

The methods are in `algorithms.table`. This gives them what they cannot reach from there: the rows
that a scan has kept, the engine's exact contributions, and workers.
"""

import sys
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from xplain_cli.algorithms import cost
from xplain_cli.algorithms.table import gains
from xplain_cli.algorithms.table.breakdown import Breakdown, RowValues
from xplain_cli.algorithms.table.budget import Budget, Cost
from xplain_cli.algorithms.table.estimator import Estimate, Workers, report_if_short
from xplain_cli.algorithms.table.gap_shares import LEAST_SECONDS_PER_EVALUATION, sample_gap_shares
from xplain_cli.algorithms.table.loss_game import Outcomes
from xplain_cli.algorithms.table.rows import TableRows, batch_of, game_against
from xplain_cli.algorithms.table.shifts import rows_for_shifts, sample_shifts, shifts_between
from xplain_cli.core.arrays import Array
from xplain_cli.core.feedback import progress
from xplain_cli.core.options import Options
from xplain_cli.engine import Engine, ModelView, Request
from xplain_cli.games.game import Batch
from xplain_cli.runtime.drawing import Sample
from xplain_cli.runtime.executors import cores_for
from xplain_cli.runtime.workers import local_workers

TRIAL_ROWS = 96  # of each table, to learn about the model and to plan the work
_GROUPS_IN_FULL = 3  # More groups than this share the time that so many would get.
# A comparison's time is split between its shares and its shifts. Two tables' gains take half each.
_EFFORT_FOR_SHARES = 5 / 6
_EFFORT_FOR_SHIFTS = 1 / 6
_MOST_ROWS_ENUMERATED = 2000  # of both tables; each row costs a call of the model


def workers_for(options: Options) -> Workers:
    return partial(local_workers, cores_for(options.jobs))


@dataclass(frozen=True, eq=False)
class ScannedTable:
    """What a scan has kept of a table, or of a group of its rows."""

    sample: Sample
    held: int  # the most rows to take from the sample
    rows: int  # in the whole table
    size: float  # their effective number

    def take(self, count: int) -> TableRows:
        """At most so many rows. This is a `RowSource`."""
        rows = self.sample.typical(min(count, self.held))
        return TableRows(rows.frames[0], rows.weights, self.rows, self.size)


def find_gains(
    view: ModelView, batch: Batch, outcomes: Outcomes, options: Options, groups: int = 1
) -> gains.Gains:
    """Each player's gain on a batch's rows, which are one of so many `groups` to be compared."""
    effort = 1.0 if groups == 1 else _effort_among(groups) / 2
    budget = Budget(options, effort)
    return gains.find_gains(batch, view.sums, outcomes, budget, workers_for(options))


def _effort_among(groups: int) -> float:
    return min(1.0, _GROUPS_IN_FULL / groups)


class Comparison:
    """Shares and shifts between two tables, out of so many `groups` that are compared.

    Exact contributions are kept. It is quicker to ask for the shares first, which need more rows.
    """

    def __init__(self, view: ModelView, outputs: list[int], options: Options, groups: int) -> None:
        self._view = view
        self._outputs = outputs
        self._options = options
        self._effort = _effort_among(groups)
        self._exact = _ExactContributions(view, outputs, options)

    def shares(self, a: ScannedTable, b: ScannedTable, error: float | None) -> Breakdown:
        """(outputs, players): the mean contribution over B against A, within any stated `error`."""
        options = replace(self._options, error=error)
        budget = Budget(options, self._effort * _EFFORT_FOR_SHARES)
        seconds = max(self._seconds_per_evaluation(a), LEAST_SECONDS_PER_EVALUATION)
        of_b = _Wanted(b, b.take(b.held), against=a)
        of_a = _Wanted(a, a.take(a.held), against=b)
        exact = self._exact.find([of_b, of_a], budget, Cost(seconds, 1))
        if exact is None:
            tables = (a.take, b.take)
            workers = workers_for(options)
            trial = self._trial(a, b)
            form = self._view.sums
            return sample_gap_shares(trial, form, tables, self._outputs, budget, workers)

        # Swapping the rows of a pair changes only the signs of its contributions.
        by_row = [
            RowValues.exact(exact[0], of_b.rows.shares, of_b.rows.sizes),
            RowValues.exact(-exact[1], of_a.rows.shares, of_a.rows.sizes),
        ]
        breakdown = Breakdown.exact(np.tensordot(of_b.rows.shares, exact[0], 1), by_row)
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
        of_a = _Wanted(a, a.take(most), against=a)
        of_b = _Wanted(b, b.take(most), against=a)
        exact = self._exact.find([of_a, of_b], budget, Cost(self._seconds_per_evaluation(a), 0))
        if exact is None:
            tables = (a.take, b.take)
            workers = workers_for(options)
            encoder, players, form = self._view
            return sample_shifts(encoder, players, form, tables, self._outputs, budget, workers)
        return shifts_between(np.vstack(exact).transpose(1, 2, 0), of_a.rows, of_b.rows)

    def _trial(self, a: ScannedTable, b: ScannedTable) -> Batch:
        """A few rows of B, against a few of A."""
        background = a.take(TRIAL_ROWS).frame
        game = game_against(self._view.encoder, self._view.players, background, None)
        return batch_of(game, b.take(TRIAL_ROWS).frame)

    def _seconds_per_evaluation(self, table: ScannedTable) -> float:
        encoder = self._view.encoder
        return cost.seconds_per_evaluation(encoder, encoder.encode(table.take(TRIAL_ROWS).frame))


@dataclass(frozen=True)
class _Wanted:
    """Some of a table's rows, to be explained with a table as the background."""

    table: ScannedTable
    rows: TableRows
    against: ScannedTable

    @property
    def count(self) -> int:
        return len(self.rows.frame)


class _ExactContributions:
    """The engine's exact contributions, where they are asked for or quick. None is found twice."""

    def __init__(self, view: ModelView, outputs: list[int], options: Options) -> None:
        self._outputs = outputs
        self._is_plain_sum = view.sums is not None and view.sums.is_plain
        options = replace(options, reference="data", class_=None, all_classes=True)
        if not options.wants_exact and self._is_plain_sum:
            options = replace(options, method="auto")
        elif not options.wants_exact:
            # The budget judges what is quick, so the engine's own limit for a row is lifted.
            view = view._replace(sums=None)
            options = replace(options, method="enumerate", max_evals=sys.maxsize)
        self._view = view
        self._options = options
        self._engines: dict[ScannedTable, Engine] = {}  # by their backgrounds
        self._found: dict[tuple[ScannedTable, ScannedTable], Array] = {}

    def find(self, wanted: list[_Wanted], budget: Budget, evaluation: Cost) -> list[Array] | None:
        """(rows, outputs, players) for each of `wanted`, or None if they are to be sampled.

        `evaluation` is what one model row takes out of the budget.
        """
        missing = [part for part in wanted if not self._has(part)]
        if not self._is_chosen(missing, budget, evaluation):
            return None
        rows_in_job = sum(part.count for part in missing)
        for part in missing:
            contributions = self._explain(part, rows_in_job)
            if contributions is None:
                return None
            self._found[part.table, part.against] = contributions
        return [self._found[part.table, part.against][: part.count] for part in wanted]

    def _has(self, part: _Wanted) -> bool:
        return len(self._found.get((part.table, part.against), ())) >= part.count

    def _is_chosen(self, missing: list[_Wanted], budget: Budget, evaluation: Cost) -> bool:
        if budget.options.method != "auto":
            return budget.options.wants_exact
        rows = sum(part.count for part in missing)
        if self._is_plain_sum:
            # Sampling such a model saves little, so each comparison may take the whole time.
            budget = Budget(budget.options, _EFFORT_FOR_SHARES)
            return all(
                budget.chooses_exact(Cost(self._engine(part).seconds_per_row * rows, 0))
                for part in missing
            )
        if rows > _MOST_ROWS_ENUMERATED:
            return False
        evaluations = sum(self._evaluations(part) for part in missing)
        return budget.chooses_exact(evaluation.times(evaluations))

    def _evaluations(self, part: _Wanted) -> float:
        """About how many model rows enumeration takes."""
        background = part.against.take(part.against.held)
        players = len(self._view.players)
        keys = self._view.encoder.encode(part.rows.frame).keys(players).T
        background_keys = self._view.encoder.encode(background.frame).keys(players).T
        return part.count * cost.typical_evaluations(keys, background_keys)

    def _engine(self, part: _Wanted) -> Engine:
        if part.against not in self._engines:
            rows = part.against.take(part.against.held)
            head = part.rows.frame[:TRIAL_ROWS]
            engine = Engine.prepare(
                self._view, rows.frame, len(rows.frame), head, self._options, rows.weights
            )
            self._engines[part.against] = replace(engine, fixed_outputs=self._outputs)
        return self._engines[part.against]

    def _explain(self, part: _Wanted, rows_in_job: int) -> Array | None:
        """(rows, outputs, players), or None if the model's form fails a check."""
        engine = self._engine(part)
        engine.plan.check_affordable(rows_in_job)
        request = Request(False, rows_in_job, cores_for(self._options.jobs))
        chunks = []
        for start in range(0, part.count, engine.rows_per_task):
            frame = part.rows.frame[start : start + engine.rows_per_task].reset_index(drop=True)
            records = engine.explain(frame, np.full(len(frame), None), request)
            if "sample" in records.method:
                return None
            chunks.append(records.contributions)
            progress("Explaining", start + len(frame), part.count)
        return np.vstack(chunks).reshape(part.count, len(self._outputs), -1)
