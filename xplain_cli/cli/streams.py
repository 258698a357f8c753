"""Standard output for the answer, and standard error for everything else."""

import os
import re
import shutil
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout, suppress
from typing import BinaryIO

from xplain_cli.feedback import Listener
from xplain_cli.text import as_flags, duration, printable

_CONTROLS = re.compile("[\x00-\x09\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_SECONDS_BEFORE_PROGRESS = 1.0
_SECONDS_BETWEEN_LOG_LINES = 10.0


class Answers:
    def __init__(self, file: BinaryIO) -> None:
        self.file = file
        self.is_terminal = file.isatty()

    @property
    def width(self) -> int:
        columns = os.get_terminal_size(self.file.fileno()).columns if self.is_terminal else 0
        return min(columns, 120) or 80

    def write(self, content: bytes) -> None:
        view = memoryview(content)
        while view:
            view = view[self.file.write(view) :]

    def write_data(self, content: bytes) -> None:
        """CSV or JSON. A terminal gets control characters spelled out, as JSON spells them."""
        if self.is_terminal:
            content = _CONTROLS.sub(lambda hit: f"\\u{ord(hit[0]):04x}", content.decode()).encode()
        self.write(content)


@contextmanager
def answers_only() -> Iterator[Answers]:
    """Whatever a model prints, from Python, native code or a worker, goes to standard error."""
    sys.stdout.flush()
    with os.fdopen(os.dup(1), "wb", buffering=0) as file, redirect_stdout(sys.stderr):
        os.dup2(2, 1)
        try:
            yield Answers(file)
        finally:
            os.dup2(file.fileno(), 1)


class Messages(Listener):
    """Notices, and progress: one line kept up to date on a terminal, or a line now and then."""

    def __init__(self, quiet: bool) -> None:
        self.notices: list[str] = []
        self.warnings: list[str] = []
        self._quiet, self._is_terminal = quiet, sys.stderr.isatty()
        self._lock = threading.RLock()
        self._showing = False
        self._due = time.monotonic() + _SECONDS_BEFORE_PROGRESS
        self._start: tuple[str, int | None, int, float] = ("", None, 0, 0.0)

    def say(self, text: str) -> None:
        with self._lock:
            self.clear()
            _write(f"{printable(text)}\n")

    def clear(self) -> None:
        if self._showing:
            self._showing = False
            _write("\r\x1b[K")

    def warn(self, text: str) -> None:
        if (text := as_flags(text)) not in self.warnings:
            self.warnings.append(text)
            self.say(f"Warning: {text}")

    def notice(self, text: str) -> None:
        if (text := as_flags(text)) not in self.notices:
            self.notices.append(text)
            self.aside(text)

    def aside(self, text: str) -> None:
        if not self._quiet:
            self.say(f"Notice: {text}")

    def progress(self, label: str, done: int, total: int | None) -> None:
        now = time.monotonic()
        if (label, total) != self._start[:2] or done < self._start[2]:
            self._start = (label, total, done, now)
        *_, first, began = self._start
        if self._quiet or done == total or now < max(self._due, began + self._patience):
            return
        line = f"{label}: {done:,}"
        if total and done > first:
            left = duration((now - began) / (done - first) * (total - done))
            line += f" of {total:,} ({done / total:.0%}), {left} left"
        if self._is_terminal:
            with self._lock:
                _write(f"\r\x1b[K{printable(line)[: shutil.get_terminal_size().columns - 1]}")
                self._showing, self._due = True, now + 0.1
        else:
            self.say(line)
            self._due = now + _SECONDS_BETWEEN_LOG_LINES

    @property
    def _patience(self) -> float:
        return 0.5 if self._is_terminal else 3.0


def _write(text: str) -> None:
    with suppress(OSError):  # A closed standard error is no reason to lose the answer.
        sys.stderr.write(text)
        sys.stderr.flush()
