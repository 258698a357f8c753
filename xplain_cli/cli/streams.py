"""Standard output for the answer, and standard error for everything else."""

import errno
import os
import re
import shutil
import sys
import threading
import time
from contextlib import suppress
from typing import Any

from typing_extensions import Self

from xplain_cli.core.feedback import Collected, Listener
from xplain_cli.core.text import as_flags, duration, printable
from xplain_cli.io.destination import writing

_CONTROLS = re.compile("[\x00-\x09\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_WIDEST = 120


class Answers:
    """Takes standard output for itself.

    Meanwhile whatever a model prints, from Python, native code or a worker, goes to standard error.
    """

    def __init__(self, messages: "Messages") -> None:
        self._messages = messages

    def __enter__(self) -> Self:
        sys.stdout.flush()
        # The terminal's width, or None in a pipe or a file. Windows tells it only of descriptor 1.
        self.width = min(shutil.get_terminal_size().columns, _WIDEST) if os.isatty(1) else None
        self._file = os.fdopen(os.dup(1), "wb", buffering=0)
        self._stdout, sys.stdout = sys.stdout, sys.stderr
        os.dup2(2, 1)
        return self

    def __exit__(self, *_: object) -> None:
        sys.stdout = self._stdout
        os.dup2(self._file.fileno(), 1)
        self._file.close()

    def write(self, content: bytes) -> None:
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
        """CSV or JSON. A terminal gets control characters spelled out, as JSON spells them."""
        if self.width is not None:
            content = _CONTROLS.sub(lambda hit: f"\\u{ord(hit[0]):04x}", content.decode()).encode()
        self.write(content)


class Messages(Listener):
    """Each warning and notice once. Progress is a bar on a terminal, and a rare line in a log."""

    def __init__(self, quiet: bool) -> None:
        self.said = Collected()
        self._quiet, self._is_terminal = quiet, sys.stderr.isatty()
        self._lock = threading.RLock()
        self._bar: Any = None
        # The present work's label and total, and the count and time that its rate is measured from.
        self._work: tuple[str, int | None, int, float] = ("", None, 0, 0.0)
        self._due = 0.0

    def say(self, text: str) -> None:
        with self._lock, suppress(OSError):  # A closed standard error need not cost the answer.
            self.clear()
            print(printable(as_flags(text)), file=sys.stderr, flush=True)

    def clear(self) -> None:
        """Take the progress bar off the screen."""
        with self._lock, suppress(OSError):
            bar, self._bar = self._bar, None
            if bar is not None:
                bar.stop()

    def warn(self, text: str) -> None:
        if (text := as_flags(text)) not in self.said.warnings:
            self.said.warnings.append(text)
            self.say(f"Warning: {text}")

    def notice(self, text: str) -> None:
        if (text := as_flags(text)) not in self.said.notices:
            self.said.notices.append(text)
            self.aside(text)

    def aside(self, text: str) -> None:
        if not self._quiet:
            self.say(f"Notice: {text}")

    def progress(self, label: str, done: int, total: int | None) -> None:
        now = time.monotonic()
        if (label, total) != self._work[:2] or done < self._work[2]:
            self.clear()
            self._work = (label, total, done, now)
            self._due = max(self._due, now + (0.7 if self._is_terminal else 3))
        elif done and not self._work[2]:  # The first step's time is mostly set-up and compiling.
            self._work = (label, total, done, now)
        if self._quiet or done == total or now < self._due:
            return
        *_, first, began = self._work
        line = f"{label}: {done:,}"
        if total:
            line += f" of {total:,} ({done / total:.0%})"
        if total and done > first:
            line += f", {duration((now - began) / (done - first) * (total - done))} left"
        if self._is_terminal:
            self._show_bar(printable(line), done, total)
        else:
            self.say(line)
        self._due = now + (0.1 if self._is_terminal else 10)

    def _show_bar(self, line: str, done: int, total: int | None) -> None:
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
