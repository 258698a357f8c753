"""A prepared job: the engines, and the scanned table whose rows they explain."""

import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pandas as pd

from xplain_cli.algorithms.refusals import raw_is_exact
from xplain_cli.core.arrays import Array
from xplain_cli.core.feedback import notice, progress
from xplain_cli.core.options import Options
from xplain_cli.core.records import Records
from xplain_cli.core.setting import Setting
from xplain_cli.core.text import count, duration, number, option
from xplain_cli.engine import Engine, Request
from xplain_cli.runtime.by_words import WordEngine
from xplain_cli.runtime.drawing import Sample
from xplain_cli.runtime.executors import Executor, Threads, cores_for
from xplain_cli.runtime.processes import Processes
from xplain_cli.runtime.scanning import Rows, Table
from xplain_cli.runtime.tasks import (
    ChunkResult,
    Finish,
    count_unconverged,
    explain_chunk,
    explain_rows,
    report_unconverged,
)
from xplain_cli.schema.inference import Schema

_LONG_SECONDS = 10
_ROWS_FOR_NOTICE = 5


@dataclass(frozen=True)
class Job:
    """Made by `Inputs.prepare`. The lists have an entry for each model."""

    schemas: Sequence[Schema]
    engines: Sequence[Engine]
    table: Table
    options: Options
    cleanup: ExitStack  # owns the workers
    sample: Sample  # the rows that the background was taken from, which may be more
    compared: Sequence[pd.DataFrame]  # those of them in which to look for related columns
    background_reason: str  # a clause that says why the background has its size

    @property
    def engine(self) -> Engine:
        return self.engines[0]

    @property
    def cores(self) -> int:
        return cores_for(self.options.jobs)

    def setting(self, class_: str | None) -> Setting:
        engine = self.engine
        sizes = (engine.background_rows, engine.background_of)
        text = self.options.words if isinstance(engine, WordEngine) else None
        facts = (*sizes, engine.lacks_offset, engine.weighted_by, text)
        return Setting(class_, engine.model.scale, self.options.reference, *facts)

    def for_every_class(self) -> "Job":
        """The same job, with every class in place of each row's predicted one."""
        return replace(self, engines=[engine.for_every_class() for engine in self.engines])

    def one_row_request(self) -> Request:
        """All the cores work on the one row."""
        executor = self._keep(Processes(self.cores)) if self.cores > 1 else Executor()
        return Request(threads=self.cores, distribute=executor.map)

    def explain_row(self, rows: Rows | None = None) -> list[Records]:
        row = rows or self.table.picked(self.options)
        with self.table.locating_faults(lambda: row):
            explanations = explain_rows(self.engines, row, self.one_row_request())
        report_unconverged(count_unconverged(explanations))
        return explanations

    def run(
        self,
        finish: Finish,
        only: Array | None = None,
        after: ChunkResult | None = None,
        workers: Executor | None = None,
        background_error: bool = True,
    ) -> Iterator[ChunkResult]:
        """Explain every row, `only` some, or those `after` a chunk. Workers run `finish` too.

        Without `background_error`, for output that has no place for it, a notice gives its size.
        """
        latest = first = after or ChunkResult(None, 0, 0, 0)
        total = self.table.valid_rows if only is None else len(only)
        for engine in self.engines:
            engine.plan.check_affordable(total - first.rows)
        # Fail now, not hours from now.
        if any(e.plan.typical.evaluations or isinstance(e, WordEngine) for e in self.engines):
            self.check_rows(first.next_row, only)
        if not total:  # An empty answer still has its columns.
            rows = self.sample.smallest(1)
            nothing = [each[:0] for each in explain_rows(self.engines, rows, Request())]
            yield replace(first, result=finish(nothing))
            return
        request = Request(background_error, total - first.rows)
        if workers is None:
            workers, threads = self._local_workers(request.rows_in_job)
            request = request._replace(threads=threads)
        began = time.perf_counter()
        progress("Explaining", first.rows, total)
        context = (self.engines, request, finish)
        chunks = workers.map(context, explain_chunk, self._tasks(first.next_row, only))
        while True:
            with self.table.locating_faults(partial(next, self._tasks(latest.next_row, only))):
                if (chunk := next(chunks, None)) is None:
                    break
            if latest is first:
                seconds = (time.perf_counter() - began) / chunk.rows / workers.size
                self._suggest_raw(seconds * (request.rows_in_job - chunk.rows), request.rows_in_job)
                if not background_error:  # By now a large job has started the compiled kernels.
                    self._report_background_error()
            rows, unconverged = latest.rows + chunk.rows, latest.unconverged + chunk.unconverged
            latest = replace(chunk, rows=rows, unconverged=unconverged)
            if self.options.strict:  # Fail before these rows are written.
                report_unconverged(unconverged)
            yield latest
            progress("Explaining", latest.rows, total)
        report_unconverged(latest.unconverged)

    def check_rows(self, start: int = 0, only: Array | None = None) -> None:
        """Have the models try every row."""
        for rows in self.table.chunks(start, only):
            self.table.check(rows)
            if isinstance(self.engine, WordEngine):
                self.engine.check_lengths(rows.frames[0])

    @property
    def _rows_per_task(self) -> int:
        return min(engine.rows_per_task for engine in self.engines)

    def _tasks(self, start: int, only: Array | None) -> Iterator[Rows]:
        """The cuts depend on neither `start` nor the workers, so a resumed run repeats them."""
        size = self._rows_per_task
        for rows in self.table.chunks(start, only):
            tasks = -(-len(rows) // size)
            for index in range(tasks):
                low, high = index * len(rows) // tasks, (index + 1) * len(rows) // tasks
                # Another release may have stopped in the middle of a task.
                if (low := max(low, int(rows.numbers.searchsorted(start)))) < high:
                    yield rows.take(slice(low, high))

    def _local_workers(self, rows: int) -> tuple[Executor, int]:
        """An executor, and the threads for each of its tasks. Together they fill the cores once."""
        if not all(engine.plan.typical.compiled for engine in self.engines):
            return (self._keep(Processes(self.cores)) if self.cores > 1 else Executor()), 1
        if self.cores == 1 or rows <= (self.cores - 1) * self._rows_per_task:
            return Executor(), self.cores
        return self._keep(Threads(self.cores)), 1

    def _keep(self, workers: Executor) -> Executor:
        self.cleanup.callback(workers.close)
        return workers

    def _report_background_error(self) -> None:
        engine, head = self.engine, self.table.head
        if head is None or not engine.game.background.variance_factor:
            return
        rows = head.take(slice(_ROWS_FOR_NOTICE))
        errors = engine.explain(rows.frames[0], rows.ids, Request()).background_errors
        size = float(f"{self.options.z * np.median(errors.max(axis=1)):.2g}")
        notice(
            f"The background is {engine.background_rows:,} of {engine.background_of:,} rows. That "
            f"adds an error of about ±{number(size)} to a row's least certain contribution, which "
            f"this output leaves out. JSON has it, and {option('background_size', 'all')} "
            "removes it."
        )

    def _suggest_raw(self, seconds: float, rows: int) -> None:
        if seconds > _LONG_SECONDS and any(
            raw_is_exact(each.plan.problem) for each in self.engines
        ):
            notice(
                f"Explaining {count(rows, 'row')} on this scale will take {duration(seconds)}. "
                f"With {option('raw')}, which explains the score before the link function, the "
                "values are exact and come far faster."
            )
