"""Standard output for the answer, and standard error for everything else."""

import errno
import os
import re
import shutil
import sys
import threading
import time
from contextlib import suppress
from typing import Any, NamedTuple

from typing_extensions import Self

from xplain_cli.core.feedback import Collected, Listener
from xplain_cli.core.text import as_flags, duration, printable
from xplain_cli.io.destination import writing

# Characters that could steer a terminal: controls other than a newline, and changes of direction.
_CONTROLS = re.compile("[\x00-\x09\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_WIDEST = 120  # columns that a table may take, however wide the terminal is
# Seconds before progress first shows, and between updates. Each update adds a line to a log.
_TERMINAL_DELAY = 0.7
_TERMINAL_INTERVAL = 0.1
_LOG_DELAY = 3
_LOG_INTERVAL = 10


class Answers:
    """A context that reserves standard output for the answer.

    Meanwhile whatever a model prints, from Python, native code or a worker, goes to standard error.
    """

    def __init__(self, messages: "Messages") -> None:
        self._messages = messages

    def __enter__(self) -> Self:
        sys.stdout.flush()
        # The terminal's width, or None in a pipe or a file. Windows tells it only of descriptor 1.
        self.width = min(shutil.get_terminal_size().columns, _WIDEST) if os.isatty(1) else None
        self._file = os.fdopen(os.dup(1), "wb", buffering=0)
        self._stdout = sys.stdout
        sys.stdout = sys.stderr
        os.dup2(2, 1)
        return self

    def __exit__(self, *_: object) -> None:
        sys.stdout = self._stdout
        os.dup2(self._file.fileno(), 1)
        self._file.close()

    def write(self, content: bytes) -> None:
        """Write all of these bytes to the real standard output."""
        self._messages.clear()
        view = memoryview(content)
        with writing("standard output"):
            try:
                while view:
                    view = view[self._file.write(view) :]
            except OSError as error:
                if error.errno == errno.EINVAL:  # how Windows reports a closed pipe
                    raise BrokenPipeError from error
                raise

    def write_data(self, content: bytes) -> None:
        """Write CSV or JSON. On a terminal, control characters are escaped as JSON escapes them."""
        if self.width is not None:
            content = _CONTROLS.sub(lambda hit: f"\\u{ord(hit[0]):04x}", content.decode()).encode()
        self.write(content)


class _Stage(NamedTuple):
    """The work whose progress is being shown, and the point from which its rate is measured."""

    label: str
    total: int | None
    done_at_start: int
    start_time: float


class Messages(Listener):
    """Writes to standard error, with each warning and notice only once.

    Progress is a bar on a terminal, and an occasional line in a log.
    """

    def __init__(self, quiet: bool) -> None:
        self.said = Collected()
        self._quiet = quiet
        self._is_terminal = sys.stderr.isatty()
        self._lock = threading.RLock()
        self._bar: Any = None
        self._stage = _Stage("", None, 0, 0.0)
        self._next_update = 0.0

    def say(self, text: str) -> None:
        with self._lock, suppress(OSError):  # A closed standard error need not cost the answer.
            self.clear()
            print(printable(as_flags(text)), file=sys.stderr, flush=True)

    def clear(self) -> None:
        """Take the progress bar off the screen."""
        with self._lock, suppress(OSError):
            bar = self._bar
            self._bar = None
            if bar is not None:
                bar.stop()

    def warn(self, text: str) -> None:
        text = as_flags(text)
        if text not in self.said.warnings:
            self.said.warnings.append(text)
            self.say(f"Warning: {text}")

    def notice(self, text: str) -> None:
        text = as_flags(text)
        if text not in self.said.notices:
            self.said.notices.append(text)
            self.aside(text)

    def aside(self, text: str) -> None:
        """Print a notice without keeping it in `said`, so that it stays out of a report."""
        if not self._quiet:
            self.say(f"Notice: {text}")

    def progress(self, label: str, done: int, total: int | None) -> None:
        """Show how far the work has come, unless it has only just begun or was shown just now."""
        now = time.monotonic()
        stage = self._stage
        if label != stage.label or total != stage.total or done < stage.done_at_start:
            self.clear()
            self._stage = _Stage(label, total, done, now)
            delay = _TERMINAL_DELAY if self._is_terminal else _LOG_DELAY
            self._next_update = max(self._next_update, now + delay)
        elif done and not stage.done_at_start:
            # The first step's time is mostly set-up and compiling, so the rate leaves it out.
            self._stage = _Stage(label, total, done, now)
        if self._quiet or done == total or now < self._next_update:
            return

        stage = self._stage
        line = f"{label}: {done:,}"
        if total:
            line += f" of {total:,} ({done / total:.0%})"
        if total and done > stage.done_at_start:
            seconds_per_step = (now - stage.start_time) / (done - stage.done_at_start)
            line += f", {duration(seconds_per_step * (total - done))} left"
        if self._is_terminal:
            self._show_bar(printable(line), done, total)
        else:
            self.say(line)
        self._next_update = now + (_TERMINAL_INTERVAL if self._is_terminal else _LOG_INTERVAL)

    def _show_bar(self, line: str, done: int, total: int | None) -> None:
        """Update the progress bar, and start it if it is not on the screen."""
        from rich.console import Console
        from rich.progress import BarColumn, Progress, TextColumn

        with self._lock, suppress(OSError):
            if self._bar is None:
                self._bar = Progress(
                    BarColumn(20),
                    TextColumn("{task.description}", markup=False),
                    console=Console(stderr=True),
                    auto_refresh=False,
                    transient=True,
                    redirect_stdout=False,
                    redirect_stderr=False,
                )
                self._bar.add_task(line, total=total, completed=done)
                self._bar.start()
                self._bar.console.show_cursor()  # A killed run could not bring it back.
            self._bar.update(0, description=line, completed=done, refresh=True)
