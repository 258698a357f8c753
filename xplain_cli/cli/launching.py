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

PARENT = "XPLAIN_WATCHED_BY"
# The current folder is taken off the path, since a file there could hide a library.
_START = (
    "import sys; sys.path[:] = filter(None, sys.path); from xplain_cli.cli.main import main; main()"
)
_STARTS = {b"PAR1": "parquet", b"ARRO": "parquet", b"PK\x03\x04": "xlsx"}


def launch_for(call: Call, whole: bool = False) -> Launch | None:
    """None if the command can run here. With `whole`, it reads large files to the end."""
    stated, keywords = call.read_models()
    options = Options.from_keywords(**keywords)
    files = [
        path
        for each in stated
        for role, path in model_files(each.model, each.options(options)).items()
        if not role.startswith("import")  # Only a part of such a script is run.
    ]
    return choose(files, sorted(set(_extras(call))), options, whole)


def _extras(call: Call) -> Iterator[str]:
    given = call.given
    asked = {
        "plot": name_of(call.question) == "report" or given.get("plot"),
        "dask": given.get("scheduler"),
        "parquet": Path(given.get("output", "")).suffix.lower() in (".parquet", ".pq"),
    }
    yield from (extra for extra, is_asked in asked.items() if is_asked)
    for path in map(Path, call.tables):
        if path.is_dir():
            yield "parquet"
        elif path.is_file():
            with suppress(OSError), path.open("rb") as file:
                if (extra := _STARTS.get(file.read(4))) and path.suffix.lower() != ".zip":
                    yield extra
        elif str(path) == "-" or path.exists():  # A pipe cannot be looked at.
            yield from (e for e in _STARTS.values() if EXTRAS[e] in Environment.here().versions)


def run_in_child(launch: Launch, arguments: Sequence[str]) -> int:
    """The child shares this process's streams, and ends with it. Returns its exit status."""
    variables = {**os.environ, **launch.variables, PARENT: str(os.getpid())}
    variables = {name: v for name, v in variables.items() if v or name not in launch.variables}
    command = [launch.executable, "-c", _START, *arguments]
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
            if (status := child.wait()) < 0:  # It had not yet started to listen.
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
