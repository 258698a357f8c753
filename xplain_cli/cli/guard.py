"""The one place where errors and signals become a message and an exit status."""

import mmap
import os
import signal
import subprocess
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

from xplain_cli import feedback
from xplain_cli.cli.streams import Answers, Messages, answers_only
from xplain_cli.errors import UsageError, XplainError, describe
from xplain_cli.text import as_flags

_WATCHER = "XPLAIN_WATCHED_BY"


class Terminated(BaseException):
    pass


def guarded(command: "partial[None]", flags: dict[str, Any]) -> int:
    messages = Messages(flags["quiet"])
    try:
        with _terminating(), feedback.listening(messages), ExitStack() as cleanup:
            models = [path for name, path in command.keywords.items() if name.startswith("model")]
            if _WATCHER not in os.environ and any(map(_holds_bytecode, models)):
                return _run_watched()
            cleanup.enter_context(feedback.strictly(flags["strict"]))
            _start(command, flags, cleanup.enter_context(answers_only()), messages, cleanup)
    except BrokenPipeError:  # The reader has what it wanted.
        return 0
    except (Exception, KeyboardInterrupt, Terminated) as error:
        message, status = _explain(error)
        messages.clear()
        if flags["debug"]:
            traceback.print_exc()
        messages.say(" ".join([message, *getattr(error, "__notes__", ())]))
        return status
    messages.clear()
    return 0


def _start(
    command: Callable[..., None],
    flags: dict[str, Any],
    answers: Answers,
    messages: Messages,
    cleanup: ExitStack,
) -> None:
    from xplain_cli.cli.run import Run

    if _WATCHER in os.environ:
        from xplain_cli.runtime.processes import die_with

        die_with(int(os.environ.pop(_WATCHER)))
    command(Run(flags, answers, messages, cleanup))


def _explain(error: BaseException) -> tuple[str, int]:
    if isinstance(error, KeyboardInterrupt):
        return "Interrupted.", 130
    if isinstance(error, Terminated):
        return "Stopped by SIGTERM.", 128 + signal.SIGTERM
    if isinstance(error, XplainError):
        return f"Error: {as_flags(error.sentence)}", 2 if isinstance(error, UsageError) else 1
    if isinstance(error, MemoryError):
        return "Error: Out of memory; try a smaller --background-size or fewer --jobs.", 1
    if isinstance(error, OSError) and error.strerror:
        where = f": {error.filename}" if error.filename else ""
        return f"Error: {error.strerror}{where}; check the path, its permissions and the disk.", 1
    return f"Error: Unexpected {describe(error)}; please report it, with the output of --debug.", 1


@contextmanager
def _terminating() -> Iterator[None]:
    def stop(*_: object) -> None:
        raise Terminated

    previous = signal.signal(signal.SIGTERM, stop)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, previous)


def _holds_bytecode(model: str) -> bool:
    if not Path(model).is_file():
        return False
    with (
        suppress(OSError, ValueError),
        Path(model).open("rb") as file,
        mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content,
    ):
        return content.find(b"cloudpickle") >= 0
    return False


def _run_watched() -> int:
    """Bytecode from another Python can crash this one, so run it where a crash can be explained."""
    arguments = [sys.executable, "-P", "-m", "xplain_cli", *sys.argv[1:]]
    environment = {**os.environ, _WATCHER: str(os.getpid())}
    with subprocess.Popen(arguments, env=environment, close_fds=False) as child:
        try:
            status = child.wait()
        except (KeyboardInterrupt, Terminated) as stop:
            with suppress(subprocess.TimeoutExpired):  # A terminal sends Ctrl-C to both.
                return child.wait(1)
            child.send_signal(signal.SIGTERM if isinstance(stop, Terminated) else signal.SIGINT)
            status = child.wait()
    if 0 <= status < 256:
        return status
    raise XplainError(
        "The model crashed the interpreter, most likely because cloudpickle saved its code under "
        "another version of Python",
        "run xplain with the Python that saved it",
    )
