"""The one place where errors and signals become a message and an exit status."""

import atexit
import gc
import mmap
import os
import signal
import subprocess
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from xplain_cli import feedback
from xplain_cli.cli.streams import Messages
from xplain_cli.cli.suggestions import Typed
from xplain_cli.errors import UsageError, XplainError, describe, offered

_PARENT = "XPLAIN_WATCHED_BY"


class Terminated(BaseException):
    """What SIGTERM raises, so that it cleans up as Ctrl-C does."""


def run_guarded(command: Callable[..., None], given: dict[str, Any], typed: Typed) -> int:
    """Run a command with the flags that the user gave, and return its exit status."""
    messages, debug = Messages(given.pop("quiet", False)), given.pop("debug", False)
    try:
        with feedback.listening(messages), ExitStack() as cleanup:
            cleanup.callback(messages.clear)
            cleanup.callback(signal.signal, signal.SIGTERM, signal.signal(signal.SIGTERM, _stop))
            if _PARENT in os.environ:
                from xplain_cli.runtime.processes import die_with

                die_with(int(os.environ.pop(_PARENT)))
            elif any(map(_holds_bytecode, given["models"])):
                return _run_in_child()
            cleanup.callback(gc.unfreeze)
            with loading():
                from xplain_cli.cli.run import Run

            command(Run(given, typed, messages, cleanup), **given)
    except BrokenPipeError:  # The reader has what it wanted.
        pass
    except (Exception, KeyboardInterrupt, Terminated) as error:
        message, status = _message_and_status(error)
        if debug:
            traceback.print_exc()
        messages.say(" ".join([message, *getattr(error, "__notes__", ())]))
        for line in offered([typed.with_fix(fix) for fix in getattr(error, "fixes", ())]):
            messages.say(line)
        return status
    return 0


@contextmanager
def loading() -> Iterator[None]:
    """Keep the garbage collector off what is imported or loaded in here, now and at exit.

    Searching those objects for cycles frees nothing, and takes a fifth of a short run.
    """
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
        atexit.unregister(gc.freeze)
        atexit.register(gc.freeze)


def _stop(*_: object) -> None:
    raise Terminated


def _message_and_status(error: BaseException) -> tuple[str, int]:
    if isinstance(error, KeyboardInterrupt):
        return "Interrupted.", 130
    if isinstance(error, Terminated):
        return "Stopped by SIGTERM.", 128 + signal.SIGTERM
    if isinstance(error, XplainError):
        return f"Error: {error.sentence}", 2 if isinstance(error, UsageError) else 1
    if isinstance(error, MemoryError):
        return "Error: Out of memory; try a smaller --background-size or fewer --jobs.", 1
    if isinstance(error, OSError) and error.strerror:
        where = f": {error.filename}" if error.filename else ""
        return f"Error: {error.strerror}{where}; check the path, its permissions and the disk.", 1
    return f"Error: Unexpected {describe(error)}; please report it, with the output of --debug.", 1


def _holds_bytecode(model: str) -> bool:
    if Path(model).is_dir() and not Path(model, "MLmodel").exists():
        return any(
            _holds_bytecode(str(file)) for file in Path(model).glob("*.pkl") if file.is_file()
        )
    if not Path(model).is_file():
        return False
    with (
        suppress(OSError, ValueError),
        Path(model).open("rb") as file,
        mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content,
    ):
        return content.find(b"cloudpickle") >= 0
    return False


def _run_in_child() -> int:
    """Bytecode from another Python can crash this one, so run it where a crash can be explained."""
    arguments = [sys.executable, "-P", "-m", "xplain_cli", *sys.argv[1:]]
    environment = {**os.environ, _PARENT: str(os.getpid())}
    with subprocess.Popen(arguments, env=environment, close_fds=False) as child:
        try:
            status = child.wait()
        except (KeyboardInterrupt, Terminated) as stop:
            with suppress(subprocess.TimeoutExpired):  # A terminal sends Ctrl-C to both.
                return child.wait(1)
            child.terminate()  # Windows cannot send it Ctrl-C.
            child.wait()
            return _message_and_status(stop)[1]
    if 0 <= status < 256:
        return status
    raise XplainError(
        "The model crashed the interpreter, most likely because cloudpickle saved its code under "
        "another version of Python",
        "run xplain with the Python that saved it",
    )
