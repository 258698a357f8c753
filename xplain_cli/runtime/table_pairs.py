"""Measure pairs over a job's table: give the method that the planner chooses its rows and cores."""

import math
from functools import partial
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd

from xplain_cli.algorithms.fallback import with_fallback
from xplain_cli.algorithms.table.pairs.exact import ExactPairs
from xplain_cli.algorithms.table.pairs.measured import Measured
from xplain_cli.algorithms.table.pairs.planner import choose_method, every_pair, may_interact
from xplain_cli.algorithms.table.pairs.rows import HeldRows
from xplain_cli.algorithms.table.pairs.screening import Screened
from xplain_cli.algorithms.table.pairs.tally import Tally
from xplain_cli.core.arrays import FloatArray, IndexArray
from xplain_cli.models.sums import LinkedSum
from xplain_cli.runtime.estimating import workers_for
from xplain_cli.runtime.executors import Executor
from xplain_cli.runtime.job import Job
from xplain_cli.runtime.passes import Choice, Work
from xplain_cli.runtime.sampling_rows import choose_rows
from xplain_cli.runtime.scanning import Rows

_ROWS_HELD = 20_000  # more than any estimate can afford
_ROWS_UP_CLOSE = 1000  # for the 36 cells of a picture


class PairByRow(NamedTuple):
    """One pair's interaction in each of a sample of the rows, for one output."""

    players: IndexArray  # (2,)
    rows: HeldRows
    interactions: FloatArray  # (rows,)


class TablePairs(NamedTuple):
    """The interactions of every pair of players, measured over a table."""

    method: str
    pairs: IndexArray  # (pairs, 2) players
    measured: Measured
    leading_rows: int  # how many rows the leading pairs rest on
    population: int  # the table's rows that count
    by_row: list[PairByRow | None]  # for each output; None if no pair interacts


def measure_pairs(
    job: Job, outputs: list[int], asked: int | Literal["all"] | None, wanted: IndexArray | None
) -> TablePairs:
    """Every pair's figures, over as many rows as are `asked` for, or with None as are quick.

    The `wanted` (2,) players, or else each output's largest pair, are also given row by row.
    """
    return with_fallback(
        partial(_measure, job, outputs, asked, wanted), job.engine.plan.problem.form
    )


def _measure(
    job: Job,
    outputs: list[int],
    asked: int | Literal["all"] | None,
    wanted: IndexArray | None,
    form: LinkedSum | None,
) -> TablePairs:
    """Do the work of `measure_pairs`, with the model's `form` or, if that is None, without it."""
    game = job.engine.game
    pairs = every_pair(len(game.players))
    active = may_interact(pairs, form, game)
    method = choose_method(game, form, outputs, pairs[active], job.options)
    finished: ExactPairs | Screened
    if isinstance(method, ExactPairs):
        choice = choose_rows(job, asked, seconds=method.seconds_per_row)
        work = Work("Explaining", partial(_tally, method), method.rows_at_once, is_compiled=True)
        tally = sum((part for _, part in job.map(work, choice)), Tally())
        held = _hold(job, choice)
        of_active = method.measure(tally, choice.size, choice.of, held, job.cores)
        finished = method
    else:
        choice = choose_rows(job, asked or "all")
        held = _hold(job, choice)
        finished = method.run(held, choice.of, workers_for(job.options), job.cores)
        of_active = finished.measured

    # A feature that is never read interacts in none of the table's rows.
    measured = Measured.zeros(len(outputs), len(pairs), rows=choice.of)
    measured.fill(active, of_active)

    rows = held.sample(_ROWS_UP_CLOSE, job.options.seed)
    by_row: list[PairByRow | None] = []
    for place, sizes in enumerate(measured.sizes):
        if wanted is None and not sizes.any():
            by_row.append(None)
            continue
        pair = pairs[sizes.argmax()] if wanted is None else wanted
        interactions = finished.interactions(rows.frame, pair, job.cores)
        by_row.append(PairByRow(pair, rows, interactions[place]))
    return TablePairs(finished.name, pairs, measured, int(of_active.rows.max()), choice.of, by_row)


def _tally(method: ExactPairs, rows: Rows, threads: int) -> Tally:
    return method.tally(rows.frames[0], rows.weights_or_ones, threads)


def _hold(job: Job, choice: Choice) -> HeldRows:
    """The chosen rows, or a sample of them that fits in memory."""

    def sample(rows: Rows, _threads: int) -> HeldRows:
        size = math.ceil(len(rows) * _ROWS_HELD / choice.size)
        return HeldRows(rows.frames[0], rows.weights).sample(size, job.options.seed)

    work = Work("Reading", sample, job.table.rows_per_chunk)
    parts = [part for _, part in job.map(work, choice, workers=Executor())]
    frame = pd.concat([part.frame for part in parts])
    if parts[0].weights is None:
        return HeldRows(frame, None)
    return HeldRows(frame, np.concatenate([part.weights for part in parts]))
