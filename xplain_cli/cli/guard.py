"""The one place where errors and signals become a message and an exit status."""

import atexit
import gc
import os
import signal
import traceback
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from xplain_cli import feedback
from xplain_cli.cli.launching import PARENT, launch_for, run_in_child
from xplain_cli.cli.streams import Messages
from xplain_cli.cli.suggestions import Typed
from xplain_cli.errors import OtherLibraries, UsageError, XplainError, describe, offered


class Terminated(BaseException):
    """What SIGTERM raises, so that it cleans up as Ctrl-C does."""


def run_guarded(command: Callable[..., None], given: dict[str, Any], typed: Typed) -> int:
    """Run a command with the flags that the user gave, and return its exit status."""
    messages, debug = Messages(given.pop("quiet", False)), given.pop("debug", False)
    try:
        with feedback.listening(messages), ExitStack() as cleanup:
            cleanup.callback(messages.clear)
            cleanup.callback(signal.signal, signal.SIGTERM, signal.signal(signal.SIGTERM, _stop))
            if PARENT in os.environ:
                from xplain_cli.runtime.processes import die_with

                die_with(int(os.environ.pop(PARENT)))
                return _run_here(command, given, typed, messages)
            if (launch := launch_for(command.__name__, given)) is None:
                try:
                    return _run_here(command, given, typed, messages)
                except OtherLibraries:  # The sign of them may lie deep in a large file.
                    if (launch := launch_for(command.__name__, given, whole=True)) is None:
                        raise
            return run_in_child(launch, typed.words)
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


def _run_here(
    command: Callable[..., None], given: dict[str, Any], typed: Typed, messages: Messages
) -> int:
    with ExitStack() as cleanup:
        cleanup.callback(gc.unfreeze)
        with loading():
            from xplain_cli.cli.run import Run

        own = dict(given)
        try:
            command(Run(own, typed, messages, cleanup), **own)
        except OtherLibraries as error:
            if chosen := given.keys() & {"python", "requirements"}:
                raise XplainError(error.message, error.hint, [dict.fromkeys(chosen)]) from error
            raise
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
