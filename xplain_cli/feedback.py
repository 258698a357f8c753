"""Notices and progress, for code that knows nothing of a terminal."""

import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

from xplain_cli.text import as_keywords


class Listener:
    """Hears what the library has to say. Python callers get notices as warnings."""

    def notice(self, text: str) -> None:
        warnings.warn(as_keywords(text), UserWarning, stacklevel=2)

    def aside(self, text: str) -> None:
        """A word on the wait, with no bearing on the result."""
        self.notice(text)

    def progress(self, label: str, done: int, total: int | None) -> None:
        """`done` of `total` steps of the work called `label` are finished."""


_listener = Listener()
_collected = threading.local()


@contextmanager
def listening(listener: Listener) -> Iterator[None]:
    """Send the whole process's feedback to `listener`."""
    global _listener
    previous, _listener = _listener, listener
    try:
        yield
    finally:
        _listener = previous


@contextmanager
def collecting() -> Iterator[list[str]]:
    """Keep this thread's notices in a list, in place of passing them on."""
    texts: list[str] = []
    _collected.texts = texts
    try:
        yield texts
    finally:
        del _collected.texts


def notice(text: str) -> None:
    if hasattr(_collected, "texts"):
        _collected.texts.append(text)
    else:
        _listener.notice(text)


def aside(text: str) -> None:
    _listener.aside(text)


def progress(label: str, done: int, total: int | None) -> None:
    _listener.progress(label, done, total)
