"""From models, tables and options to explanations. Every command and the Python API use this."""

import copy
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from itertools import islice
from math import inf
from pathlib import Path
from typing import Any

import joblib
import numpy as np
from threadpoolctl import threadpool_limits

from xplain_cli.algorithms import cost
from xplain_cli.arrays import Array
from xplain_cli.engine import Engine, ModelView, Request
from xplain_cli.errors import UsageError, XplainError
from xplain_cli.explanation import Explanation
from xplain_cli.feedback import notice, progress
from xplain_cli.games.players import Players, find_players, with_related
from xplain_cli.games.related import ROWS_COMPARED
from xplain_cli.io.opening import open_source
from xplain_cli.io.source import Source
from xplain_cli.models.column import Kind
from xplain_cli.models.loaders.project import Project
from xplain_cli.options import Options
from xplain_cli.runtime.drawing import Sample
from xplain_cli.runtime.executors import Executor, Threads
from xplain_cli.runtime.pairing import comparable
from xplain_cli.runtime.processes import Processes
from xplain_cli.runtime.scanning import Rows, Table
from xplain_cli.runtime.selection import Selection
from xplain_cli.runtime.tasks import (
    ChunkResult,
    Finish,
    count_unconverged,
    explain_chunk,
    explain_rows,
    report_unconverged,
)
from xplain_cli.schema.chains.settling import settle
from xplain_cli.schema.chains.trial import Chain
from xplain_cli.schema.dummies import suggest_groups
from xplain_cli.schema.inference import Schema
from xplain_cli.schema.matching import locate
from xplain_cli.schema.reader import Reader
from xplain_cli.schema.validation import Validator
from xplain_cli.text import count, duration, number, option

_LONG_SECONDS = 10
_ROWS_SAMPLED = 192  # to learn about a model
_ROWS_FOR_NOTICE = 5


def _settle(
    project: Project, sources: Sequence[Source], chain: Chain | None, is_compared: bool
) -> tuple[Chain, Schema]:
    try:
        return settle(project, sources, chain)
    except XplainError as error:
        if not is_compared or not error.fixes:
            raise
        # A flag would hold for both models, so each one's own go into a file.
        name = f"{Path(project.given or 'model').resolve().stem}.toml"
        fixes = [{"model": project.given, **fix, "save": name} for fix in error.fixes]
        hint = f"flags hold for both models, so save this one's and compare {name} in its place"
        raise XplainError(
            error.sentence.removesuffix("."), hint, fixes if project.given else ()
        ) from error


class Job:
    """Reads the tables and prepares one engine per model. `cleanup` owns what it opens."""

    def __init__(
        self,
        projects: Sequence[Project],
        data: Any,
        background: Any,
        options: Options,
        cleanup: ExitStack,
        chain: Chain | None = None,
    ) -> None:
        """With no `data`, the job holds only a background, and `on` gives it tables to explain.

        `chain` is the one that an earlier job has found for the same project.
        """
        if background is not None and options.against_row is not None:
            both = f"{option('background')} and {option('against_row')}"
            raise UsageError(f"{both} both set the background", "give only one")
        if options.background_where and options.against_row is not None:
            both = f"{option('background_where')} and {option('against_row')}"
            raise UsageError(f"{both} both set the background", "give only one")
        if isinstance(data, str) and isinstance(background, str) and data == background == "-":
            background = None
        self._start(options, cleanup)
        self._has_data = data is not None
        expected = [name for project in projects for name in project.column_names]
        first = (data, "data") if self._has_data else (background, "background")
        self.sources: list[Source] = [open_source(*first, expected, options, cleanup)]
        if self._has_data and background is not None:
            detected = replace(options, sep=None, encoding=None, skip_rows=None)
            header = expected or self.sources[0].header
            self.sources.append(open_source(background, "background", header, detected, cleanup))
        settled = [_settle(each, self.sources, chain, len(projects) > 1) for each in projects]
        self.projects, self.chains = projects, [chain for chain, _ in settled]
        self.schemas = [schema for _, schema in settled]
        self.keeps_dropped = False
        self._players = self._find_players()
        if not options.group:
            suggest_groups(self.schemas[0].readers[-1])
        self.tables = self._new_tables()
        self.engines: list[Engine] = []
        self.background_reason = ""  # a clause that says why the background has its size

    def _start(self, options: Options, cleanup: ExitStack) -> None:
        self.options, self._cleanup = options, cleanup
        self.cores = options.jobs if options.jobs not in (None, -1) else joblib.cpu_count()
        # One thread in every model call, here as in the workers, so that `jobs` changes no digit.
        cleanup.enter_context(threadpool_limits(1))

    def _find_players(self) -> list[Players]:
        readers = [each.readers[0] for each in self.schemas]
        return find_players(readers, self.options.group, self.keeps_dropped)

    def keep_dropped(self) -> None:
        """Give the columns that the model drops as features, to match a file begun that way."""
        self.keeps_dropped = True
        self._players = self._find_players()

    def _new_tables(self) -> list[Table]:
        """The data, if there is any, and then the background if that is another table."""
        by_table = list(zip(*(schema.readers for schema in self.schemas), strict=True))
        return [
            self._table(readers, self._has_data and not n, n == len(by_table) - 1)
            for n, readers in enumerate(by_table)
        ]

    def _table(self, readers: Sequence[Reader], is_data: bool, is_background: bool) -> Table:
        source, name = readers[0].source, self.options.id_column
        position = None
        if is_data and name is not None:
            position = locate(name, source.header, option("id_column"), source.name)
        where, background_where = (
            Selection.of(self.schemas[0], readers[0], self.options, keyword)
            if applies
            else Selection(readers[0])
            for keyword, applies in (("where", is_data), ("background_where", is_background))
        )
        validators = [Validator(*pair) for pair in zip(self.schemas, readers, strict=True)]
        return Table(validators, position, where, background_where)

    def open_table(self, data: Any, role: str = "data") -> Table:
        """Another table to explain, not yet scanned."""
        expected = [column.name for schema in self.schemas for column in schema.model.columns]
        source = open_source(data, role, expected, self.options, self._cleanup)
        return self._table([s.reader_for(source, self.options) for s in self.schemas], True, False)

    def within(self, options: Options, cleanup: ExitStack) -> "Job":
        """A copy for one call, whose `cleanup` owns what the call opens."""
        job = copy.copy(self)
        job._start(options, cleanup)
        return job

    def again(self, options: Options) -> "Job":
        """The same models and tables with other groups or conditions, still to be prepared."""
        job = self.within(options, self._cleanup)
        job._players = job._find_players()
        job.tables, job.engines = job._new_tables(), []
        return job

    def on(
        self,
        data: Any,
        options: Options,
        cleanup: ExitStack,
        narrow: Callable[[Selection], None] | None = None,
    ) -> "Job":
        """A prepared job with the same engines, for another table. `narrow` adds conditions."""
        job = self.within(options, cleanup)
        job.tables = [job.open_table(data)]
        job.sources = [job.table.where.reader.source]
        if narrow is not None:
            narrow(job.table.where)
        one_row = options.row is not None or options.id is not None
        job.table.scan(
            options, None, [] if options.row is None else [options.row], options.id, not one_row
        )
        return job

    def for_every_class(self) -> "Job":
        """The same job, with every class in place of each row's predicted one."""
        job = copy.copy(self)
        job.engines = [engine.for_every_class() for engine in self.engines]
        return job

    @property
    def table(self) -> Table:
        return self.tables[0]

    @property
    def engine(self) -> Engine:
        return self.engines[0]

    @property
    def valid_rows(self) -> int:
        return self.table.size - len(self.table.skipped)

    def prepare(
        self, one_row: bool = False, also_find: Sequence[int] = (), order: int = 0
    ) -> "Job":
        """Read the tables once, and make the engines. `order` is for interactions."""
        sample, options = self._scan(one_row, also_find), self.options
        self.sample = sample  # It may hold more rows than the background.
        if one_row:
            self.picked()
        typical = sample.typical(_ROWS_SAMPLED)
        head = self.table.head or (self.picked() if one_row else typical)
        self.compared = sample.typical(ROWS_COMPARED).frames  # to find related columns in
        readers = [each.readers[0] for each in self.schemas]
        self._players = with_related(
            self._players, readers, self.compared, options.group, self.keeps_dropped
        )
        suspects = (sample.smallest(inf) for _ in range(1))
        with self.table.locating_faults([head]), self.tables[-1].locating_faults(suspects):
            trials = zip(self.schemas, self._players, head.then([typical]).frames, strict=True)
            views = [ModelView.of(s.model, players, rows, options) for s, players, rows in trials]
            size, self.background_reason = inf, "that size was asked for"
            if options.background_size == "auto" and options.reference == "data":
                pairs = zip(views, typical.frames, strict=True)
                size, self.background_reason = min(
                    v.background_limit(f, options, order, sample.population) for v, f in pairs
                )
            background = sample.smallest(size)
            for view, rows, first in zip(views, background.frames, head.frames, strict=True):
                own = replace(options, class_=None) if self.engines else options
                engine = Engine.prepare(view, rows, sample.population, first, own)
                if self.engines:
                    engine = comparable(self.engine, engine, typical.frames)
                self.engines.append(engine)
        self._describe_background(len(background), size, sample.population)
        return self

    def _describe_background(self, rows: int, limit: float, population: int) -> None:
        if rows == population:
            self.background_reason = "it is the whole table"
        elif self.options.background_size == "auto" and rows < limit:
            self.background_reason = "more would take too much memory"
        if self.options.against_row is not None:
            self.background_reason = "that row was asked for"
        if rows < population and self.options.reference == "uniform":
            notice(
                f"The uniform reference has only the values in {rows:,} of "
                f"{count(population, 'row')}, and no error bar covers those left out."
            )

    def _scan(self, one_row: bool, also_find: Sequence[int]) -> Sample:
        """Returns the rows that the background is to be taken from."""
        options, columns = self.options, self.schemas[0].model.columns
        if options.background_size == "auto":
            used = [index for index, column in enumerate(columns) if column.kind != Kind.UNUSED]
            sample = Sample(cost.rows_held(len(columns)), options.seed, used)
        else:
            size = inf if options.background_size == "all" else options.background_size
            sample = Sample(size, options.seed, None)
        is_background = len(self.tables) == 1 and options.against_row is None
        rows = [row for row in (options.row, options.against_row, *also_find) if row is not None]
        self.table.scan(options, sample if is_background else None, rows, options.id, not one_row)
        if options.against_row is not None:
            sample.add(self.table.found[options.against_row])
        elif not is_background:
            self.tables[1].scan(options, sample)
        elif sample.population == 1 and self._has_data and not options.background_where:
            raise XplainError(
                f"With only one row, {self.table.name} has nothing to compare that row with",
                f"add {option('background', 'FILE')}, such as the training data",
            )
        return sample

    def picked(self) -> Rows:
        """The one row that was asked for."""
        table, row = self.table, self.options.row
        if self.options.id is not None:
            row = table.rows_with_id[0]
        if row is not None and table.where.conditions and row in table.skipped:
            raise XplainError(
                f"Row {row} of {table.name} does not meet {table.where}", "pick a row that does"
            )
        if row is None and table.where.conditions:
            if table.head is not None and self.valid_rows == 1:
                return table.head
            raise UsageError(
                f"{count(self.valid_rows, 'row')} of {table.name} meet {table.where}",
                f"pick one with {option('row', 'N')}, counting from 0 in the whole file",
            )
        if row is None and table.size > 1:
            raise UsageError(
                f"{table.name} has {count(table.size, 'row')}",
                f"pick one with {option('row', 'N')}, counting from 0",
            )
        return table.row(row or 0)

    def one_row_request(self) -> Request:
        """All the cores work on the one row."""
        executor = self._keep(Processes(self.cores)) if self.cores > 1 else Executor()
        return Request(threads=self.cores, distribute=executor.map)

    def explain_row(self, rows: Rows | None = None) -> list[Explanation]:
        explanations = explain_rows(self.engines, rows or self.picked(), self.one_row_request())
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
        total = self.valid_rows if only is None else len(only)
        for engine in self.engines:
            engine.plan.check_affordable(total - first.rows)
        if any(engine.plan.evaluations for engine in self.engines):  # Fail now, not hours from now.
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
            with self.table.locating_faults(islice(self._tasks(latest.next_row, only), 1)):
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
        if not all(engine.plan.compiled for engine in self.engines):
            return (self._keep(Processes(self.cores)) if self.cores > 1 else Executor()), 1
        if self.cores == 1 or rows <= (self.cores - 1) * self._rows_per_task:
            return Executor(), self.cores
        return self._keep(Threads(self.cores)), 1

    def _keep(self, workers: Executor) -> Executor:
        self._cleanup.callback(workers.close)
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
        if seconds > _LONG_SECONDS and any(each.plan.raw_is_exact for each in self.engines):
            notice(
                f"Explaining {count(rows, 'row')} on this scale will take {duration(seconds)}. "
                f"With {option('raw')}, which explains the score before the link function, the "
                "values are exact and come far faster."
            )
