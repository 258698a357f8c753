"""Where tasks run: in the calling thread, or in a pool of threads. Other pools build on this."""

import sys
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import lru_cache, partial
from typing import Any

import joblib
from threadpoolctl import ThreadpoolController, threadpool_limits
from typing_extensions import Self

from xplain_cli.core import feedback
from xplain_cli.core.errors import XplainError

# A function of (context, task). The context, which holds the model, goes to each worker once.
TaskFunction = Callable[[Any, Any], Any]


@lru_cache(maxsize=1)
def _thread_pools(_modules_loaded: int) -> tuple[Any, Any]:
    """The loaded BLAS libraries and the loaded OpenMP ones, as two threadpoolctl controllers.

    Looking for them takes milliseconds. The argument is the cache's key, so that it is done again
    only after an import.
    """
    pools = ThreadpoolController()
    return pools.select(user_api="blas"), pools.select(user_api="openmp")


class _OneThread:
    """Calling it gives a context in which BLAS and OpenMP use one thread.

    BLAS has one limit for the whole process, so the last caller to leave puts it back.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._callers = 0
        self._limits = ExitStack()

    @contextmanager
    def __call__(self) -> Iterator[None]:
        blas, openmp = _thread_pools(len(sys.modules))
        with self._lock:
            self._callers += 1
            if any(library.num_threads != 1 for library in blas.lib_controllers):
                self._limits.enter_context(blas.limit(limits=1))
        try:
            with openmp.limit(limits=1):
                yield
        finally:
            with self._lock:
                self._callers -= 1
                if not self._callers:
                    self._limits.close()


one_thread = _OneThread()


def cores_for(jobs: int | None) -> int:
    """The number of cores that the option `jobs` asks for. None and -1 mean all of them."""
    return int(joblib.cpu_count()) if jobs is None or jobs == -1 else jobs


class Executor:
    """Runs each task in the calling thread. `size` is the most tasks that run at once."""

    size = 1

    def map(self, context: Any, work: TaskFunction, tasks: Iterable[Any]) -> Iterator[Any]:
        """Results in the order of the tasks, of which only a few are ever under way."""
        return (work(context, task) for task in tasks)

    def close(self) -> None:
        """Stop at once, finished or not."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class Threads(Executor):
    """Runs tasks in a pool of threads. It is for compiled kernels, which release the GIL.

    A task must start no threads of its own.
    """

    def __init__(self, size: int) -> None:
        self.size = size
        # OpenMP keeps its limit per thread.
        self._pool = ThreadPoolExecutor(size, initializer=threadpool_limits, initargs=(1, "openmp"))

    def map(self, context: Any, work: TaskFunction, tasks: Iterable[Any]) -> Iterator[Any]:
        # The caller runs only while a place is free, so no more than `size` threads are ever busy.
        submit = partial(self._pool.submit, partial(portable(work), context))
        return in_order(submit, lambda future: future.result(), tasks, self.size)

    def close(self) -> None:
        self._pool.shutdown(wait=False, cancel_futures=True)


def portable(work: TaskFunction) -> TaskFunction:
    """Wrap `work` to run in another thread or process. Its results must go through `in_order`.

    It runs under this thread's scikit-learn settings, and returns its messages with its result.
    """
    sklearn = sys.modules.get("sklearn")
    return partial(_work_elsewhere, work, sklearn.get_config() if sklearn else None)


def _work_elsewhere(
    work: TaskFunction, settings: dict[str, Any] | None, context: Any, task: Any
) -> tuple[Any, feedback.Collected]:
    """Run one task under these scikit-learn `settings`, and return its result and its messages."""
    with feedback.collecting() as messages:
        if settings is None:
            return work(context, task), messages
        import sklearn

        with sklearn.config_context(**settings):
            return work(context, task), messages


def in_order(
    submit: Callable[[Any], Any], wait: Callable[[Any], Any], tasks: Iterable[Any], most: int
) -> Iterator[Any]:
    """The results of `portable` work, with at most `most` tasks submitted and not yet read.

    Nothing is submitted while the caller is busy, so a slow reader cannot fill the memory.
    An error in making a task waits for the tasks before it, as it would with no workers.
    """
    pending: deque[Any] = deque()

    def oldest() -> Any:
        result, messages = wait(pending.popleft())
        messages.replay()
        return result

    remaining = iter(tasks)
    error_in_making_task: XplainError | None = None
    while True:
        try:
            task = next(remaining)
        except StopIteration:
            break
        except XplainError as error:
            error_in_making_task = error
            break
        pending.append(submit(task))
        if len(pending) >= most:
            yield oldest()
    while pending:
        yield oldest()
    if error_in_making_task is not None:
        raise error_in_making_task
