"""The one place where errors and signals become a message and an exit status."""

import atexit
import gc
import os
import signal
import traceback
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from xplain_cli.cli.call import Call
from xplain_cli.cli.launching import PARENT, launch_for, run_in_child
from xplain_cli.cli.streams import Messages
from xplain_cli.cli.suggestions import Typed
from xplain_cli.core import feedback
from xplain_cli.core.errors import OtherLibraries, UsageError, XplainError, describe, offered


class Terminated(BaseException):
    """What SIGTERM raises, so that it cleans up as Ctrl-C does."""


def run_guarded(call: Call, typed: Typed) -> int:
    """Run a command, and return its exit status. An error becomes a message, with its fixes."""
    messages = Messages(call.flags.quiet)
    try:
        with feedback.listening(messages), ExitStack() as cleanup:
            cleanup.callback(messages.clear)
            earlier_handler = signal.signal(signal.SIGTERM, _stop)
            cleanup.callback(signal.signal, signal.SIGTERM, earlier_handler)
            return _run_here_or_in_child(call, typed, messages)
    except BrokenPipeError:  # The reader of the output, such as `head`, has what it wanted.
        return 0
    except (Exception, KeyboardInterrupt, Terminated) as error:
        message, status = _message_and_status(error)
        if call.flags.debug:
            traceback.print_exc()
        messages.say(" ".join([message, *getattr(error, "__notes__", ())]))
        for line in offered([typed.with_fix(fix) for fix in getattr(error, "fixes", ())]):
            messages.say(line)
        return status


def _run_here_or_in_child(call: Call, typed: Typed, messages: Messages) -> int:
    """Use a child process if the model needs other libraries, or may crash the interpreter."""
    if PARENT in os.environ:  # This process is that child.
        from xplain_cli.runtime.processes import die_with

        die_with(int(os.environ.pop(PARENT)))
        return _run_here(call, typed, messages)

    launch = launch_for(call)
    if launch is None:
        try:
            return _run_here(call, typed, messages)
        except OtherLibraries:  # The sign of them may lie deep in a large file.
            launch = launch_for(call, whole=True)
            if launch is None:
                raise
    return run_in_child(launch, typed.words)


def _run_here(call: Call, typed: Typed, messages: Messages) -> int:
    """Answer in this process. Returns 3 if a check such as --expect failed, and otherwise 0."""
    with ExitStack() as cleanup:
        cleanup.callback(gc.unfreeze)
        with _loading():
            from xplain_cli.cli.run import answer

        try:
            checks = answer(call, typed, messages, cleanup, _loading)
        except OtherLibraries as error:
            chosen = call.given.keys() & {"python", "requirements"}
            if chosen:  # The user's environment does not fit, so offer the command without it.
                raise XplainError(error.message, error.hint, [dict.fromkeys(chosen)]) from error
            raise
    failed = [check for check in checks if check.status == "failed"]
    for check in failed:
        messages.say(f"Failed: {check.message}")
    return 3 if failed else 0


@contextmanager
def _loading() -> Iterator[None]:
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
    """The line to print for an error, and the exit status. A signal's is 128 plus its number."""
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
