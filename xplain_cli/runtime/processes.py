"""Worker processes on this machine, through joblib's loky executor."""

import math
import os
import pickle
import signal
import threading
import time
from collections.abc import Iterable, Iterator
from concurrent import futures
from concurrent.futures import BrokenExecutor
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, partial
from itertools import chain
from typing import Any

import cloudpickle
import psutil
from joblib.externals.loky import ProcessPoolExecutor
from threadpoolctl import threadpool_limits

from xplain_cli.core.errors import XplainError, describe
from xplain_cli.core.feedback import aside
from xplain_cli.core.text import option
from xplain_cli.runtime.executors import Executor, TaskFunction, in_order, portable

_SECONDS_BEFORE_STARTING = 1.0  # about what a worker takes to start and import the libraries
_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")
# Otherwise a new process hands its arrays' memory back after every row, and faults it in again.
_KEEP_MEMORY = {"MALLOC_TRIM_THRESHOLD_": str(1 << 26), "MALLOC_MMAP_THRESHOLD_": str(1 << 25)}
_payload = b""  # in a worker: the pickled context


@dataclass
class _WorkDone:
    """The tasks that have run in this process."""

    tasks: int = 0
    seconds: float = 0.0
    seconds_to_copy: float | None = None  # one task and its result; measured when first needed


def _seconds_to_copy(value: Any) -> float:
    """The time to pickle and unpickle a value. It is infinite for one that cannot be pickled."""
    start = time.perf_counter()
    try:
        pickle.loads(cloudpickle.dumps(value))
    except Exception:  # Pickling runs the value's own code, which may raise anything.
        return math.inf
    return time.perf_counter() - start


class Processes(Executor):
    """Runs tasks in this process at first, and in worker processes once those would save time.

    The workers take over when they are ready. That goes by the clock, since where a task runs has
    no bearing on its result.
    """

    def __init__(self, size: int, tasks: int | None = None) -> None:
        """`tasks` is about how many there will be in all, if that is known."""
        self.size = size
        self._tasks = tasks
        self._here = _WorkDone()
        self._context: Any = None
        self._executor: Any = None
        self._starter: threading.Thread | None = None
        self._ready = threading.Event()

    def map(self, context: Any, work: TaskFunction, tasks: Iterable[Any]) -> Iterator[Any]:
        """Yield the tasks' results in order. A new `context` needs new workers."""
        if context is not self._context:
            self.close()
            self._context = context
            self._here = _WorkDone()
        remaining = iter(tasks)
        result = None
        for task in remaining:
            if self._ready.is_set():
                yield from self._map_there(work, chain([task], remaining))
                return
            if self._starter is None and self._would_save_time(task, result):
                self._start(context)
            start = time.perf_counter()
            result = work(context, task)
            self._here.seconds += time.perf_counter() - start
            self._here.tasks += 1
            yield result

    def _would_save_time(self, task: Any, last_result: Any) -> bool:
        """Whether sharing out the tasks left would repay copying them, and starting the workers."""
        here = self._here
        if here.seconds <= _SECONDS_BEFORE_STARTING:
            return False
        if here.seconds_to_copy is None:
            here.seconds_to_copy = _seconds_to_copy((task, last_result))
        per_task = here.seconds / max(here.tasks, 1)
        saved_per_task = per_task - per_task / self.size - here.seconds_to_copy
        # Work of unknown length is taken to be half done.
        tasks_left = here.tasks
        if self._tasks is not None and self._tasks > here.tasks:
            tasks_left = self._tasks - here.tasks
        return saved_per_task * tasks_left > _SECONDS_BEFORE_STARTING

    def _map_there(self, work: TaskFunction, tasks: Iterable[Any]) -> Iterator[Any]:
        """Yield the results of the tasks, run in the worker processes."""
        try:
            submit = partial(self._executor.submit, _run, portable(work))
            yield from in_order(submit, self._wait, tasks, 3 * self.size)
        except BrokenExecutor as error:
            raise XplainError(
                "A worker process died: it ran out of memory, was killed, or crashed in the model",
                f"try fewer {option('jobs')} or a smaller {option('background_size')}",
            ) from error

    def _wait(self, future: Any) -> Any:
        """Return a task's result, or raise `BrokenExecutor` if a worker has died.

        loky itself waits for ever on a result that a worker died while sending.
        """
        while True:
            try:
                return future.result(timeout=1)
            except futures.TimeoutError:
                if future.done():
                    return future.result()
                workers, _ = _loky_internals(self._executor)
                if any(worker.exitcode for worker in workers):
                    raise BrokenExecutor from None

    def _start(self, context: Any) -> None:
        """Begin to start the workers, in another thread, unless the context cannot be pickled."""
        try:
            payload = cloudpickle.dumps(context)
        except Exception as error:  # Pickling runs the model's own code, which may raise anything.
            aside(f"Only one core is used: the model cannot be copied ({describe(error)}).")
            self._starter = threading.Thread()  # It never runs, but `map` will not try again.
            return
        self._executor = ProcessPoolExecutor(
            self.size,
            initializer=_set_up,
            initargs=(payload, os.getpid()),
            env=_ONE_THREAD | _KEEP_MEMORY,
        )
        self._starter = threading.Thread(target=self._spawn, daemon=True)
        self._starter.start()

    def _spawn(self) -> None:
        """Start the workers, and set `_ready` when one has loaded the context."""
        if hasattr(signal, "pthread_sigmask"):
            # Workers inherit the mask, so Ctrl-C cannot catch one as it starts. Starting the
            # tracker lifts the mask, so that comes first.
            from multiprocessing import resource_tracker

            resource_tracker.ensure_running()
            signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
        ready = self._ready
        try:
            self._executor.submit(int).add_done_callback(lambda _: ready.set())
        except (OSError, RuntimeError):  # The work goes on in this process.
            return

    def close(self) -> None:
        """Kill any workers. A later `map` may start new ones."""
        if self._starter is not None and self._starter.is_alive():
            self._starter.join()
        if self._executor is not None:
            # Not by `kill_workers`, which fails in its own thread while tasks are still queued.
            workers, result_pipe = _loky_internals(self._executor)
            for worker in workers:
                with suppress(psutil.NoSuchProcess):
                    psutil.Process(worker.pid).kill()
            result_pipe.close()  # ends the wait for a half-sent result
            self._executor.shutdown()
        self._executor = None
        self._starter = None
        self._ready = threading.Event()


def _loky_internals(executor: Any) -> tuple[list[Any], Any]:
    """The workers, and our own copy of the pipe that they write results to.

    loky has no public way to either, and without them it cannot be freed from a half-sent result.
    """
    return list((executor._processes or {}).values()), executor._result_queue._writer


def die_with(parent: int) -> None:
    """End this process when `parent` ends, even by SIGKILL.

    It need not be the direct parent: on Windows, a virtual environment puts a launcher between.
    """

    def watch() -> None:
        with suppress(psutil.NoSuchProcess):
            process = psutil.Process(parent)
            while process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                time.sleep(0.2)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


def _set_up(payload: bytes, parent: int) -> None:
    """In a new worker: tie its life to the parent's, and load the pickled context."""
    global _payload
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent decides what Ctrl-C means.
    die_with(parent)
    _payload = payload
    with suppress(XplainError):  # The first task raises it again, and can send it home.
        _context()


@cache
def _context() -> Any:
    """In a worker: the context, which is unpickled once."""
    context = pickle.loads(_payload)
    threadpool_limits(1)  # after the model's libraries are loaded
    return context


def _run(work: TaskFunction, task: Any) -> Any:
    return work(_context(), task)
