"""From models, tables and options to explanations. Every command and `explain()` use this."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from itertools import islice
from math import inf
from pathlib import Path
from typing import Any

import joblib
from threadpoolctl import threadpool_limits

from xplain_cli.arrays import Array
from xplain_cli.engine import Engine
from xplain_cli.errors import UsageError, XplainError
from xplain_cli.explanation import Explanation
from xplain_cli.feedback import notice, progress
from xplain_cli.games.game import Spread
from xplain_cli.games.players import find_players
from xplain_cli.io.opening import open_source
from xplain_cli.io.source import Source
from xplain_cli.models.loaders.load import load, pick
from xplain_cli.models.model import Model
from xplain_cli.options import Options
from xplain_cli.runtime.executors import Executor, Threads
from xplain_cli.runtime.processes import Processes
from xplain_cli.runtime.scanning import Rows, Table
from xplain_cli.schema.inference import infer_schema
from xplain_cli.schema.matching import locate
from xplain_cli.schema.validation import Validator
from xplain_cli.text import count, duration, names, option

Finish = Callable[[list[Explanation]], Any]
_LONG_SECONDS = 10


def open_model(model: Any, options: Options) -> Model:
    """`model` is a path, or an object already loaded."""
    if isinstance(model, str | Path):
        return Model.wrap(load(Path(model), options.imports, options.key), options.raw)
    return Model.wrap(pick(model, options.key), options.raw)


@dataclass(frozen=True)
class ChunkResult:
    """One finished chunk. From `Job.run`, the counts include all the chunks before it."""

    result: Any
    next_row: int
    rows: int
    unconverged: int


class Job:
    """Reads the tables and prepares one explainer per model. `cleanup` owns what it opens."""

    def __init__(
        self,
        models: Sequence[Model],
        data: Any,
        background: Any,
        options: Options,
        cleanup: ExitStack,
    ) -> None:
        if background is not None and options.against_row is not None:
            raise UsageError(
                "--background and --against-row both set the background", "give only one"
            )
        if isinstance(data, str) and isinstance(background, str) and data == background == "-":
            background = None
        self.options, self._cleanup = options, cleanup
        self.cores = options.jobs if options.jobs not in (None, -1) else joblib.cpu_count()
        # One thread in every model call, here as in the workers, so that --jobs changes no digit.
        cleanup.enter_context(threadpool_limits(1))
        expected = [column.name for model in models if model.named for column in model.columns]
        self.sources: list[Source] = [open_source(data, "data", expected, options, cleanup)]
        if background is not None:
            detected = replace(options, sep=None, encoding=None, skip_rows=None)
            header = expected or self.sources[0].header
            self.sources.append(open_source(background, "background", header, detected, cleanup))
        self.schemas = [infer_schema(model, self.sources, options) for model in models]
        self._players = find_players([each.readers[0] for each in self.schemas], options.group)
        self.tables = [
            Table([Validator(each, each.readers[index]) for each in self.schemas], None)
            for index in range(len(self.sources))
        ]
        self.table = self.tables[0]
        if options.id_column is not None:
            header, name = self.sources[0].header, self.table.name
            self.table.id_position = locate(options.id_column, header, option("id_column"), name)
        self.engines: list[Engine] = []

    @property
    def engine(self) -> Engine:
        return self.engines[0]

    @property
    def valid_rows(self) -> int:
        return self.table.size - len(self.table.skipped)

    def prepare(self, one_row: bool = False, also_find: Sequence[int] = ()) -> "Job":
        background = self._scan(one_row, also_find)
        if one_row:
            self.picked()
        head = self.table.head or self.picked()
        with self.table.locating_faults([head]), self.tables[-1].locating_faults([background]):
            for index, schema in enumerate(self.schemas):
                frames = (background.frames[index], head.frames[index])
                engine = Engine(schema.model, self._players[index], *frames, self.options)
                if engine.choice.formula is not None:
                    engine.choice.formula.threads = self.cores
                self.engines.append(engine)
        _check_comparable(self.engines)
        return self

    def _scan(self, one_row: bool, also_find: Sequence[int]) -> Rows:
        """Returns the background."""
        options = self.options
        size = inf if options.background_size == "all" else options.background_size
        is_background = len(self.tables) == 1 and options.against_row is None
        rows = [row for row in (options.row, options.against_row, *also_find) if row is not None]
        all_used = is_background or not one_row
        self.table.scan(options, size if is_background else 0, rows, options.id, all_used)
        if options.against_row is not None:
            return self.table.found[options.against_row]
        if not is_background:
            self.tables[1].scan(options, size)
        elif self.valid_rows == 1:
            raise XplainError(
                f"With only one row, {self.table.name} has nothing to compare that row with",
                "add --background FILE, such as the training data",
            )
        sample = self.tables[-1].sample
        assert sample is not None
        return sample

    def picked(self) -> Rows:
        """The one row that was asked for."""
        table, row = self.table, self.options.row
        if self.options.id is not None:
            row = table.rows_with_id[0]
        if row is None and table.size > 1:
            raise UsageError(
                f"{table.name} has {count(table.size, 'row')}",
                "pick one with --row N, counting from 0",
            )
        return table.row(row or 0)

    def spread(self) -> Spread:
        """Shares one row's model calls among the cores."""
        return (self._keep(Processes(self.cores)) if self.cores > 1 else Executor()).map

    def explain_row(self, rows: Rows | None = None) -> list[Explanation]:
        explanations = _explain(self.engines, rows or self.picked(), self.spread())
        _report_unconverged(_count_unconverged(explanations))
        return explanations

    def run(
        self,
        finish: Finish,
        only: Array | None = None,
        after: ChunkResult | None = None,
        workers: Executor | None = None,
    ) -> Iterator[ChunkResult]:
        """Explain every row, `only` some, or those `after` a chunk. Workers run `finish` too."""
        latest = first = after or ChunkResult(None, 0, 0, 0)
        total = self.valid_rows if only is None else len(only)
        for engine in self.engines:
            engine.choice.check_affordable(total - first.rows)
        if not self._all_formulas:  # Better to fail now than hours from now.
            self.check_rows(first.next_row, only)
        workers = workers or self._local_workers()
        began = time.perf_counter()
        progress("Explaining", first.rows, total)
        chunks = workers.map((self.engines, finish), _task, self._tasks(first.next_row, only))
        while True:
            with self.table.locating_faults(islice(self._tasks(latest.next_row, only), 1)):
                if (chunk := next(chunks, None)) is None:
                    break
            if latest is first:
                left = total - first.rows
                seconds = (time.perf_counter() - began) / chunk.rows * (left - chunk.rows)
                self._warn_if_long(seconds / workers.size, left)
            rows, unconverged = latest.rows + chunk.rows, latest.unconverged + chunk.unconverged
            latest = replace(chunk, rows=rows, unconverged=unconverged)
            yield latest
            progress("Explaining", latest.rows, total)
        _report_unconverged(latest.unconverged)

    def check_rows(self, start: int = 0, only: Array | None = None) -> None:
        """Have the models try every row."""
        for rows in self.table.chunks(start, only):
            self.table.check(rows)

    @property
    def _all_formulas(self) -> bool:
        return all(engine.choice.formula is not None for engine in self.engines)

    def _tasks(self, start: int, only: Array | None) -> Iterator[Rows]:
        """The cuts depend on neither `start` nor the workers, so a resumed run repeats them."""
        size = min(engine.rows_per_task for engine in self.engines)
        for rows in self.table.chunks(start, only):
            tasks = -(-len(rows) // size)
            for index in range(tasks):
                task = rows.take(
                    slice(index * len(rows) // tasks, (index + 1) * len(rows) // tasks)
                )
                if task.numbers[-1] >= start:
                    yield task

    def _local_workers(self) -> Executor:
        if self.cores == 1:
            return Executor()
        return self._keep(Threads(self.cores) if self._all_formulas else Processes(self.cores))

    def _keep(self, workers: Executor) -> Executor:
        self._cleanup.callback(workers.close)
        return workers

    def _warn_if_long(self, seconds: float, rows: int) -> None:
        if seconds > _LONG_SECONDS and any(each.choice.raw_is_exact for each in self.engines):
            notice(
                f"Explaining {count(rows, 'row')} on this scale will take {duration(seconds)}. "
                "With --raw, which explains the score before the link function, the values are "
                "exact and come far faster."
            )


def _task(context: tuple[list[Engine], Finish], rows: Rows) -> ChunkResult:
    engines, finish = context
    explanations = _explain(engines, rows, None)
    next_row = int(rows.numbers[-1]) + 1
    return ChunkResult(finish(explanations), next_row, len(rows), _count_unconverged(explanations))


def _explain(engines: list[Engine], rows: Rows, spread: Spread | None) -> list[Explanation]:
    """Further models explain the classes that the first one does."""
    explanations: list[Explanation] = []
    for engine, frame in zip(engines, rows.frames, strict=True):
        classes = explanations[0].class_ if explanations else None
        explanations.append(engine.explain(frame, rows.ids, spread, classes))
    return explanations


def _count_unconverged(explanations: list[Explanation]) -> int:
    return len({row for each in explanations for row in each.row[~each.converged].tolist()})


def _report_unconverged(rows: int) -> None:
    if rows:
        notice(
            f"For {count(rows, 'row')}, sampling reached --max-evals before --error, so the result "
            "has not converged; the standard errors say how close it is."
        )


def _check_comparable(engines: list[Engine]) -> None:
    first, *others = engines
    for other in others:
        if set(first.labels) != set(other.labels):
            one, two = ("none" if e.labels == [None] else names(e.labels) for e in (first, other))
            raise XplainError(
                f"The models have different classes: {one}, against {two}",
                "compare models that were trained on the same labels",
            )
        if first.model.scale != other.model.scale:
            raise XplainError(
                f"The models' scales differ: {first.model.scale} and {other.model.scale}",
                "leave out --raw" if first.options.raw else "try --raw",
            )
