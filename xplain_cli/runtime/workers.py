"""Which workers on this machine suit some work."""

from xplain_cli.runtime.executors import Executor, Threads
from xplain_cli.runtime.processes import Processes


def local_workers(cores: int, is_compiled: bool, tasks: int | None = None) -> Executor:
    """An executor that keeps `cores` busy. The caller closes it, as a `with` block does.

    Compiled work releases the GIL, so threads serve. Other work needs processes, which start only
    if they would save time. The number of `tasks`, if it is known, helps to judge that.
    """
    if cores == 1:
        return Executor()
    if is_compiled:
        return Threads(cores)
    return Processes(cores, tasks)
