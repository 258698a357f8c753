"""What every kind of worker pool shares, and the pool of threads."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from threadpoolctl import threadpool_limits

from xplain_cli import feedback

# A function of (context, task). The context, which holds the model, goes to each worker once.
Work = Callable[[Any, Any], Any]


class Executor:
    size = 1

    def map(self, context: Any, work: Work, tasks: Iterable[Any]) -> Iterator[Any]:
        """Results in the order of the tasks, of which only a few are ever under way."""
        return (work(context, task) for task in tasks)

    def close(self) -> None:
        """Stop at once, finished or not."""


def in_order(
    submit: Callable[[Any], Any], wait: Callable[[Any], Any], tasks: Iterable[Any], most: int
) -> Iterator[Any]:
    """Nothing is submitted while the caller is busy, so a slow reader cannot fill the memory."""
    pending: deque[Any] = deque()
    for task in tasks:
        pending.append(submit(task))
        if len(pending) >= most:
            yield wait(pending.popleft())
    while pending:
        yield wait(pending.popleft())


class Threads(Executor):
    """For the tree and additive methods, whose kernels release the GIL and share their memory."""

    def __init__(self, size: int) -> None:
        self.size = size
        # OpenMP keeps its limit per thread.
        self._executor = ThreadPoolExecutor(
            min(size, 4), initializer=threadpool_limits, initargs=(1, "openmp")
        )

    def map(self, context: Any, work: Work, tasks: Iterable[Any]) -> Iterator[Any]:
        return in_order(
            lambda task: self._executor.submit(noting, work, context, task),
            lambda future: relay(future.result()),
            tasks,
            min(self.size, 4) + 1,
        )

    def close(self) -> None:
        self._executor.shutdown(wait=False, cancel_futures=True)


def noting(work: Work, context: Any, task: Any) -> tuple[Any, feedback.Collected]:
    """Run in a worker, and bring its warnings and notices home."""
    with feedback.collecting() as collected:
        return work(context, task), collected


def relay(outcome: tuple[Any, feedback.Collected]) -> Any:
    result, collected = outcome
    collected.replay()
    return result
