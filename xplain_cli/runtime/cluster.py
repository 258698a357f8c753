"""Run tasks on an existing Dask cluster."""

import logging
import pickle
import sys
import time
import uuid
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError
from contextlib import suppress
from typing import Any

import cloudpickle
from threadpoolctl import threadpool_limits

from xplain_cli.core.errors import UsageError, XplainError, describe, require
from xplain_cli.core.text import option, quote
from xplain_cli.models.libraries import loaded_versions
from xplain_cli.runtime.executors import Executor, TaskFunction, in_order, portable

_CONNECT_SECONDS = 5  # to wait for the scheduler to answer
_SECONDS_WITHOUT_WORKERS = 60  # to wait, during a run, for lost workers to be replaced
# These must have the same version on every worker, and so must the model's libraries.
_OWN_MODULES = ("xplain_cli", "numpy", "pandas", "scipy", "cloudpickle", "distributed")
_loaded: dict[str, Any] = {}  # in a worker: the latest run's context


class Cluster(Executor):
    """An executor on the workers of the Dask scheduler at an address. It connects when made."""

    def __init__(self, address: str) -> None:
        self._dask = require("distributed", option("scheduler"))
        self._address = address
        for name in ("distributed", "distributed.client", "tornado.application"):
            logging.getLogger(name).setLevel(logging.CRITICAL)  # Its failures reach us as errors.
        try:
            self._dask.comm.addressing.get_address_host_port(address)
        except (ValueError, NotImplementedError):
            raise UsageError(
                f"{quote(address)} is not a scheduler's address", "give it as tcp://HOST:PORT"
            ) from None
        try:
            self._client = self._dask.Client(
                address, timeout=_CONNECT_SECONDS, set_as_default=False
            )
        except Exception as error:  # Dask raises many kinds, and none of our code runs here.
            raise XplainError(
                f"No Dask scheduler answers at {address} ({describe(error)})",
                "check the address, or start one with: dask scheduler",
            ) from error
        try:
            self._client.wait_for_workers(1, timeout=2 * _CONNECT_SECONDS)
        except TimeoutError:
            self.close()
            raise self._no_workers() from None

    def _no_workers(self) -> XplainError:
        return XplainError(
            f"The scheduler at {self._address} has no workers",
            f"start some with: dask worker {self._address}",
        )

    def map(self, context: Any, work: TaskFunction, tasks: Iterable[Any]) -> Iterator[Any]:
        """Yield the tasks' results in order, after checking that the workers have our versions."""
        client = self._client
        token = uuid.uuid4().hex
        try:
            self.size = max(1, sum(client.nthreads().values()))
            wanted = [name for name in _OWN_MODULES if name in sys.modules]
            wanted += loaded_versions()
            here = _version_reporter()(wanted)
            self._check_workers(here)
            # A task, not scattered data: the scheduler can make it again if its holders are lost.
            payload = client.submit(bytes, cloudpickle.dumps(context), key=f"xplain-model-{token}")

            def submit(task: Any) -> Any:
                packed = cloudpickle.dumps((portable(work), task))
                return client.submit(_run, token, here, payload, packed, pure=False)

            yield from in_order(submit, self._wait, tasks, 3 * self.size)
        except self._dask.KilledWorker as error:
            raise XplainError(
                "The same chunk has killed several Dask workers", "give them more memory"
            ) from error
        except (OSError, CancelledError, self._dask.client.ClosedClientError) as error:
            raise XplainError(
                f"The connection to the scheduler at {self._address} was lost", "start it again"
            ) from error

    def _check_workers(self, here: dict[str, str]) -> None:
        """Raise if a worker's versions are not those `here`, whose first entry is Python's."""
        # Python first, by Dask's own report: code sent to another Python could crash it.
        for worker, report in self._client.get_versions()["workers"].items():
            python = ".".join(report["packages"]["python"].split(".")[:2])
            _check_versions(worker, {"Python": here["Python"]}, {"Python": python})
        reports = self._client.run(_version_reporter(), list(here)[1:], on_error="ignore")
        for worker, there in reports.items():
            _check_versions(worker, here, there)

    def _wait(self, future: Any) -> Any:
        """Return a task's result or raise its error. Give up after a while with no workers."""
        last_seen = time.monotonic()
        while True:
            try:
                result = pickle.loads(future.result(timeout=2))
                if isinstance(result, XplainError):
                    raise result
                return result
            except (TimeoutError, self._dask.TimeoutError):
                if self._workers_now():
                    last_seen = time.monotonic()
                elif time.monotonic() - last_seen > _SECONDS_WITHOUT_WORKERS:
                    raise self._no_workers() from None

    def _workers_now(self) -> int:
        """How many workers the scheduler has."""
        if self._client.scheduler is None:
            raise ConnectionError
        return len(self._client.sync(self._client.scheduler.ncores, callback_timeout=30))

    def close(self) -> None:
        with suppress(OSError):
            self._client.close(timeout=_CONNECT_SECONDS)


def _version_reporter() -> Callable[[list[str]], dict[str, str]]:
    """Return a function that gives the versions of Python and of some modules, by name.

    A nested function is sent whole, not by name, so it runs even where xplain is missing.
    """

    def versions(modules: list[str]) -> dict[str, str]:
        import importlib
        import sys

        by_name = {"Python": "{}.{}".format(*sys.version_info)}
        for name in modules:
            try:
                by_name[name] = importlib.import_module(name).__version__
            except ImportError:
                by_name[name] = "(none)"
        return by_name

    return versions


def _check_versions(worker: str, here: dict[str, str], there: dict[str, str]) -> None:
    """Raise if any version `there`, on a worker, differs from the one `here`."""
    differences = [
        f"{name} {there[name]}, not {here[name]}" for name in here if there[name] != here[name]
    ]
    if differences:
        raise XplainError(
            f"The Dask worker {worker} has {'; '.join(differences)}",
            "install the same versions on every worker",
        )


def _run(token: str, versions: dict[str, str], payload: bytes, packed: bytes) -> bytes:
    """Run one task on a worker, and return its pickled result or error.

    `payload` is the pickled context, which is unpickled once for each run's `token`. `packed` is
    the pickled function and task.
    """
    context = _loaded.get(token)
    if context is None:
        # A worker may have joined since the first check.
        _check_versions("that joined", versions, _version_reporter()(list(versions)[1:]))
        context = pickle.loads(payload)
        _loaded.clear()
        _loaded[token] = context
    work, task = pickle.loads(packed)
    with threadpool_limits(1):
        try:
            return pickle.dumps(work(context, task))
        except XplainError as error:  # Some versions of Dask mangle an exception on its way home.
            return pickle.dumps(error)
