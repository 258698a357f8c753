"""Run a command in a process of its own: on other library versions, or where it may crash."""

import os
import signal
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from xplain_cli.cli.call import Call
from xplain_cli.cli.flags import name_of
from xplain_cli.core.errors import XplainError
from xplain_cli.core.options import Options
from xplain_cli.environments.choosing import EXTRAS, Launch, choose
from xplain_cli.environments.installed import Environment
from xplain_cli.models.loaders.paths import model_files

PARENT = "XPLAIN_WATCHED_BY"  # In a child, this variable holds its parent's process id.
# The current folder is taken off the path, since a file there could hide a library.
_CHILD_CODE = (
    "import sys; sys.path[:] = filter(None, sys.path); from xplain_cli.cli.main import main; main()"
)
# The optional dependency that reads a table, by the file's first four bytes.
_EXTRA_BY_SIGNATURE = {b"PAR1": "parquet", b"ARRO": "parquet", b"PK\x03\x04": "xlsx"}


def launch_for(call: Call, whole: bool = False) -> Launch | None:
    """How to start a child process for this command, or None if it can run in this one.

    With `whole`, large model files are read to the end for the libraries that they need.
    """
    models, keywords = call.read_models()
    options = Options.from_keywords(**keywords)
    files = [
        path
        for stated in models
        for role, path in model_files(stated.model, stated.options(options)).items()
        if not role.startswith("import")  # Only a part of such a script is run.
    ]
    return choose(files, sorted(set(_extras(call))), options, whole)


def _extras(call: Call) -> Iterator[str]:
    """The optional dependencies that the command needs, by their extras' names, with repeats."""
    given = call.given
    if name_of(call.question) == "report" or given.get("plot"):
        yield "plot"
    if given.get("scheduler"):
        yield "dask"
    if Path(given.get("output", "")).suffix.lower() in (".parquet", ".pq"):
        yield "parquet"
    for table in call.tables:
        yield from _extras_to_read(Path(table))


def _extras_to_read(path: Path) -> Iterator[str]:
    if path.is_dir():
        yield "parquet"
    elif path.is_file():
        with suppress(OSError), path.open("rb") as file:
            extra = _EXTRA_BY_SIGNATURE.get(file.read(4))
            if extra and path.suffix.lower() != ".zip":  # An Excel file starts as any zip does.
                yield extra
    elif str(path) == "-" or path.exists():
        # A pipe cannot be looked at, so ask for every reader that is installed here.
        for extra in _EXTRA_BY_SIGNATURE.values():
            if EXTRAS[extra] in Environment.here().versions:
                yield extra


def run_in_child(launch: Launch, arguments: Sequence[str]) -> int:
    """Run xplain in a child process, and return its exit status.

    The child shares this process's streams, and ends with it. A crash raises XplainError.
    """
    variables = {**os.environ, **launch.variables, PARENT: str(os.getpid())}
    for name in launch.variables:
        if not variables[name]:  # An empty value says to unset the variable.
            del variables[name]
    command = [launch.executable, "-c", _CHILD_CODE, *arguments]
    with subprocess.Popen(command, env=variables, close_fds=False) as child:
        try:
            status = child.wait()
        except BaseException as stop:
            if isinstance(stop, KeyboardInterrupt):
                with suppress(subprocess.TimeoutExpired):  # A terminal sends Ctrl-C to both.
                    return child.wait(1)
            if isinstance(stop, KeyboardInterrupt) and os.name != "nt":
                child.send_signal(signal.SIGINT)
            else:
                child.terminate()
            status = child.wait()
            if status < 0:  # The signal came before the child had set its handlers.
                raise
    if 0 <= status < 256:
        return status
    if -status == getattr(signal, "SIGKILL", None):
        raise XplainError("The run was killed, most likely for lack of memory")
    raise XplainError(
        "The model crashed the interpreter, most likely because its code was saved under another "
        "version of Python",
        "give the Python that saved it with --python PATH",
    )
