"""A pass over a table's rows: cut them into tasks, run those on workers, and keep their order.

The cuts depend only on the table and the work. So no digit depends on the number of cores, and a
resumed run repeats the cuts of the run that it carries on.
"""

import math
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, replace
from typing import Generic, NamedTuple, TypeVar

from xplain_cli.core.arrays import FloatArray, IndexArray
from xplain_cli.core.errors import ModelError
from xplain_cli.core.feedback import progress
from xplain_cli.runtime.executors import Executor
from xplain_cli.runtime.scanning import Rows, Table
from xplain_cli.runtime.workers import local_workers

Answer = TypeVar("Answer")


@dataclass(frozen=True)
class Work(Generic[Answer]):
    """What to do with each task's rows, and what the executor must know about that.

    `function` takes the rows and the number of threads that it may use. It may be pickled and run
    in another process, so it returns all that it finds, and holds no job or table.
    """

    label: str  # for the progress line
    function: Callable[[Rows, int], Answer]
    rows_per_task: int  # at most
    is_compiled: bool = False  # It releases the GIL, and can share one task among threads.
    # Makes one answer of those for a chunk's tasks. The pass then gives whole chunks, and no tasks.
    join: Callable[[list[Answer]], Answer] | None = None


class Choice(NamedTuple):
    """Some of a table's rows. Those of weight 0 do not count at all."""

    numbers: IndexArray | None  # in ascending order, or None for all
    weights: FloatArray | None  # what each of them stands for, or None to keep the table's weights
    size: int
    of: int  # the number of rows that they were drawn from

    @classmethod
    def exactly(cls, numbers: IndexArray) -> "Choice":
        """The valid rows with these numbers, in ascending order, which stand for no others."""
        return cls(numbers, None, len(numbers), len(numbers))

    @classmethod
    def every_row(cls, table: Table) -> "Choice":
        return cls(None, None, table.valid_rows, table.valid_rows)

    def weighted_rows(self, rows: Rows) -> Rows:
        """Some of the chosen rows, with the weights that they stand for."""
        if self.numbers is None or self.weights is None:
            return rows
        return replace(rows, weights=self.weights[self.numbers.searchsorted(rows.numbers)])


class _Task(NamedTuple):
    rows: Rows
    chunk: Rows  # that it was cut from
    ends_chunk: bool


def map_rows(
    table: Table,
    work: Work[Answer],
    cores: int,
    cleanup: ExitStack,
    choice: Choice | Rows | None = None,
    start: int = 0,
    workers: Executor | None = None,
) -> Iterator[tuple[Rows, Answer]]:
    """Each task's rows with the work's answer for them, in the order of the scanned `table`.

    It covers the valid rows, or a `choice` of them, from row number `start` on. Given the chosen
    `Rows` themselves, it does not read the table. Only a few tasks are in memory at once. If the
    model fails on a row, the error names that row and its cell.

    Without `workers`, it starts its own. `cleanup` stops those if the pass is left unfinished.
    """
    chunks: Iterable[Rows]
    if isinstance(choice, Rows):
        chunks = [choice]
        choice = Choice.exactly(choice.numbers)
    else:
        choice = choice or Choice.every_row(table)
        chunks = map(choice.weighted_rows, table.chunks(start, choice.numbers))
    done = _rows_before(start, table, choice)
    rows_left = choice.size - done
    tasks = _cut(chunks, work.rows_per_task, start)

    with cleanup.enter_context(ExitStack()) as started:
        threads = 1
        if workers is None and work.is_compiled and rows_left <= (cores - 1) * work.rows_per_task:
            # There are too few tasks to go round, so all the cores work on each.
            workers = Executor()
            threads = cores
        elif workers is None:
            tasks_left = math.ceil(rows_left / min(work.rows_per_task, table.rows_per_chunk))
            workers = started.enter_context(local_workers(cores, work.is_compiled, tasks_left))
        answers = _answers(table, work, tasks, workers, threads)
        yield from _joined(work, _with_progress(answers, work.label, done, choice.size))


def map_scan(
    table: Table, work: Work[Answer], cores: int, cleanup: ExitStack, chunks: Iterable[Rows]
) -> Iterator[tuple[Rows, Answer]]:
    """As `map_rows`, for the `chunks` that `Table.scan_rows` gives as it goes.

    The table is then read only once, and the workers work while it is read. The scan shows the
    progress.
    """
    with cleanup.enter_context(local_workers(cores, work.is_compiled)) as workers:
        tasks = _cut(chunks, work.rows_per_task, start=0)
        yield from _joined(work, _answers(table, work, tasks, workers, threads=1))


def _rows_before(start: int, table: Table, choice: Choice) -> int:
    """How many of the chosen rows have a number below `start`."""
    if choice.numbers is None:
        return start - int(table.skipped.searchsorted(start))
    return int(choice.numbers.searchsorted(start))


def _cut(chunks: Iterable[Rows], most_rows: int, start: int) -> Iterator[_Task]:
    """Cut each chunk into tasks of equal size, and leave out the rows numbered below `start`."""
    for whole_chunk in chunks:
        size = len(whole_chunk)
        tasks = math.ceil(size / most_rows)
        # Another release may have stopped in the middle of a task.
        first_wanted = int(whole_chunk.numbers.searchsorted(start))
        chunk = whole_chunk.take(slice(first_wanted, None)) if first_wanted else whole_chunk
        for task in range(tasks):
            low = max(task * size // tasks, first_wanted)
            high = (task + 1) * size // tasks
            if low < high:
                yield _Task(whole_chunk.take(slice(low, high)), chunk, ends_chunk=high == size)


def _answers(
    table: Table, work: Work[Answer], tasks: Iterable[_Task], workers: Executor, threads: int
) -> Iterator[tuple[_Task, Answer]]:
    """Run the tasks, and name the faulty row should the model fail in one."""
    under_way: deque[_Task] = deque()

    def handed_out() -> Iterator[Rows]:
        for task in tasks:
            under_way.append(task)
            yield task.rows

    answers = workers.map((work.function, threads), _run_task, handed_out())
    while True:
        try:
            answer = next(answers)
        except StopIteration:
            return
        except ModelError:
            # Answers come in order, so the failure is the oldest task's, or else the reading's.
            if under_way:
                table.check(under_way[0].rows)
            raise
        yield under_way.popleft(), answer


def _run_task(context: tuple[Callable[[Rows, int], Answer], int], rows: Rows) -> Answer:
    function, threads = context
    return function(rows, threads)


def _with_progress(
    answers: Iterable[tuple[_Task, Answer]], label: str, done: int, total: int
) -> Iterator[tuple[_Task, Answer]]:
    progress(label, done, total)
    for task, answer in answers:
        yield task, answer
        done += len(task.rows)
        progress(label, done, total)


def _joined(
    work: Work[Answer], answers: Iterable[tuple[_Task, Answer]]
) -> Iterator[tuple[Rows, Answer]]:
    """Each task's rows and answer or, if the work joins its answers, each chunk's."""
    of_chunk: list[Answer] = []
    for task, answer in answers:
        if work.join is None:
            yield task.rows, answer
            continue
        of_chunk.append(answer)
        if task.ends_chunk:
            yield task.chunk, work.join(of_chunk)
            of_chunk = []
