"""A prepared job: the engines, and the scanned table whose rows they explain."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from xplain_cli.algorithms.refusals import raw_is_exact
from xplain_cli.core.arrays import FloatArray, Mask
from xplain_cli.core.feedback import notice
from xplain_cli.core.options import Options
from xplain_cli.core.records import Records
from xplain_cli.core.setting import Setting
from xplain_cli.core.text import count, duration, number, option
from xplain_cli.engine import Engine, Request
from xplain_cli.models.model import Model
from xplain_cli.runtime.drawing import Sample
from xplain_cli.runtime.executors import Executor, cores_for
from xplain_cli.runtime.outcomes import predicting
from xplain_cli.runtime.passes import Answer, Choice, Work, map_rows
from xplain_cli.runtime.predicting import (
    ROWS_TO_CHECK_COPY,
    Predictor,
    prediction_work,
    predictors_of,
    trial_work,
)
from xplain_cli.runtime.scanning import Rows, Table
from xplain_cli.runtime.tasks import (
    ChunkResult,
    Finish,
    count_unconverged,
    explain_rows,
    explaining,
    report_unconverged,
)
from xplain_cli.runtime.workers import local_workers
from xplain_cli.schema.inference import Schema

_LONG_SECONDS = 20  # of CPU time by the cost model, which is ten seconds' wait on two cores
_ROWS_FOR_NOTICE = 5  # explained only to say how large the background's error is


@dataclass(frozen=True)
class Job:
    """All that a question needs to explain or predict a table's rows. `Inputs.prepare` makes it.

    `schemas`, `engines` and `compared` have an entry for each model.
    """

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

    @property
    def seconds_per_row(self) -> float:
        """The cost of explaining a row with every model."""
        return sum(engine.seconds_per_row for engine in self.engines)

    def setting(self, class_: str | None) -> Setting:
        """The scale and background that a result about this class states."""
        engine = self.engine
        return Setting(
            class_,
            engine.model.scale,
            self.options.reference,
            engine.background_rows,
            engine.background_of,
            engine.lacks_offset,
            engine.weighted_by,
            engine.options.words,
        )

    def for_every_class(self) -> "Job":
        """The same job, with every class in place of each row's predicted one."""
        return replace(self, engines=[engine.for_every_class() for engine in self.engines])

    def one_row_request(self) -> Request:
        """A request under which all the cores work on one row."""
        workers = self.cleanup.enter_context(local_workers(self.cores, is_compiled=False))
        return Request(threads=self.cores, distribute=workers.map)

    def explain_row(self, rows: Rows | None = None) -> list[Records]:
        """Each model's records for the one row in `rows`, or else for the row the options pick."""
        row = rows or self.table.picked(self.options)
        with self.table.locating_faults(lambda: row):
            explanations = explain_rows(self.engines, row, self.one_row_request())
        report_unconverged(count_unconverged(explanations))
        return explanations

    def map(
        self,
        work: Work[Answer],
        choice: Choice | Rows | None = None,
        start: int = 0,
        workers: Executor | None = None,
    ) -> Iterator[tuple[Rows, Answer]]:
        """Each task's rows with the work's answer for them, in order. See `map_rows`."""
        return map_rows(self.table, work, self.cores, self.cleanup, choice, start, workers)

    def run(
        self,
        finish: Finish,
        choice: Choice | None = None,
        after: ChunkResult | None = None,
        workers: Executor | None = None,
        background_error: bool = True,
    ) -> Iterator[ChunkResult]:
        """Explain every row, a `choice` of them, or those `after` a task. Workers run `finish` too.

        Without `background_error`, for output that has no place for it, a notice gives its size.
        """
        choice = choice or Choice.every_row(self.table)
        first = after or ChunkResult()
        rows_left = choice.size - first.rows
        for engine in self.engines:
            engine.plan.check_affordable(rows_left)
        is_slow = any(
            engine.plan.typical.evaluations or engine.game.masker.has_row_games
            for engine in self.engines
        )
        if is_slow:  # Fail now, not hours from now.
            self.check_rows(choice, first.next_row)
        if not choice.size:  # An empty answer still has its columns.
            explanations = explain_rows(self.engines, self.sample.smallest(1), Request())
            yield replace(first, result=finish([records[:0] for records in explanations]))
            return
        self._suggest_raw(rows_left)

        work = explaining(self.engines, Request(background_error, rows_left), finish)
        latest = first
        for rows, explained in self.map(work, choice, first.next_row, workers):
            # This waits for the first task, by when a large job has started the compiled kernels.
            if latest is first and not background_error:
                self._report_background_error()
            latest = latest.followed_by(rows, explained.result, explained.unconverged)
            if self.options.strict:  # Fail before these rows are written.
                report_unconverged(latest.unconverged)
            yield latest
        report_unconverged(latest.unconverged)

    def predictions(
        self, wanted: Callable[[Rows], Mask] | None = None
    ) -> Iterator[tuple[Rows, list[FloatArray]]]:
        """Each chunk, with each model's (rows, outputs) predictions, after the link even if `raw`.

        `wanted` gives a mask of the rows to predict. The predictions then leave out the other rows.
        """
        models = [predicting(engine.model) for engine in self.engines]
        return self.map(prediction_work(self._predictors(models), wanted))

    def check_rows(self, choice: Choice | None = None, start: int = 0) -> None:
        """Raise for the first row that a model refuses."""
        work = trial_work(self._predictors([schema.model for schema in self.schemas]))
        for rows, is_taken in self.map(work, choice, start):
            if not is_taken:
                self.table.check(rows)
            self.engine.game.masker.check_rows(rows.frames[0])

    def _predictors(self, models: Sequence[Model]) -> list[Predictor]:
        return predictors_of(models, self.sample.smallest(ROWS_TO_CHECK_COPY))

    def _report_background_error(self) -> None:
        """Give a notice of the error that comes from sampling the background, if there is any."""
        engine = self.engine
        head = self.table.head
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

    def _suggest_raw(self, rows: int) -> None:
        """Say so if the rows would take long, and the score before the link would not."""
        seconds = rows * self.seconds_per_row
        has_exact_way = any(raw_is_exact(engine.plan.problem) for engine in self.engines)
        if seconds > _LONG_SECONDS and has_exact_way:
            notice(
                f"Explaining {count(rows, 'row')} on this scale will take {duration(seconds)} of "
                f"CPU time. With {option('raw')}, which explains the score before the link "
                "function, the values are exact and come far faster."
            )
