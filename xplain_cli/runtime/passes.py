"""A pass over a table's rows: cut them into tasks, run those on workers, and keep their order.

The cuts depend only on the table and the work. So no digit depends on the number of cores, and a
resumed run repeats the cuts of the run that it carries on.
"""

import math
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, replace
from typing import Generic, NamedTuple, TypeVar

from xplain_cli.core.arrays import Array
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


class Choice(NamedTuple):
    """Some of a table's rows. Those of weight 0 do not count at all."""

    numbers: Array | None  # in ascending order, or None for all
    weights: Array | None  # what each of them stands for, or None to keep the table's weights
    size: int
    of: int  # the number of rows that they were drawn from

    @classmethod
    def exactly(cls, numbers: Array) -> "Choice":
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


def map_rows(
    table: Table,
    work: Work[Answer],
    cores: int,
    cleanup: ExitStack,
    choice: Choice | None = None,
    start: int = 0,
    workers: Executor | None = None,
) -> Iterator[tuple[Rows, Answer]]:
    """Each task's rows with the work's answer for them, in the order of the scanned `table`.

    It covers the valid rows, or a `choice` of them, from row number `start` on. Only a few tasks
    are in memory at once. If the model fails on a row, the error names that row and its cell.

    Without `workers`, it starts its own. `cleanup` stops those if the pass is left unfinished.
    """
    choice = choice or Choice.every_row(table)
    done = _rows_before(start, table, choice)
    under_way: deque[Rows] = deque()

    def tasks() -> Iterator[Rows]:
        for rows in _cut(table, choice, work.rows_per_task, start):
            under_way.append(rows)
            yield rows

    with cleanup.enter_context(ExitStack()) as started:
        threads = 1
        if workers is None:
            rows_left = choice.size - done
            if work.is_compiled and rows_left <= (cores - 1) * work.rows_per_task:
                # There are too few tasks to go round, so all the cores work on each.
                workers = Executor()
                threads = cores
            else:
                tasks_left = math.ceil(rows_left / min(work.rows_per_task, table.rows_per_chunk))
                workers = started.enter_context(local_workers(cores, work.is_compiled, tasks_left))

        progress(work.label, done, choice.size)
        answers = workers.map((work.function, threads), _run_task, tasks())
        while True:
            # Answers come in order, so a failure belongs to the oldest task.
            with table.locating_faults(lambda: under_way[0]):
                try:
                    answer = next(answers)
                except StopIteration:
                    return
            rows = under_way.popleft()
            yield rows, answer
            done += len(rows)
            progress(work.label, done, choice.size)


def _run_task(context: tuple[Callable[[Rows, int], Answer], int], rows: Rows) -> Answer:
    function, threads = context
    return function(rows, threads)


def _rows_before(start: int, table: Table, choice: Choice) -> int:
    """How many of the chosen rows have a number below `start`."""
    if choice.numbers is None:
        return start - int(table.skipped.searchsorted(start))
    return int(choice.numbers.searchsorted(start))


def _cut(table: Table, choice: Choice, most_rows: int, start: int) -> Iterator[Rows]:
    """The chosen rows from number `start` on, with each chunk cut into tasks of equal size."""
    for chunk in map(choice.weighted_rows, table.chunks(start, choice.numbers)):
        tasks = math.ceil(len(chunk) / most_rows)
        # Another release may have stopped in the middle of a task.
        first_wanted = int(chunk.numbers.searchsorted(start))
        for task in range(tasks):
            low = max(task * len(chunk) // tasks, first_wanted)
            high = (task + 1) * len(chunk) // tasks
            if low < high:
                yield chunk.take(slice(low, high))
