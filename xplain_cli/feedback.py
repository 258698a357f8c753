"""Notices and progress, for code that knows nothing of a terminal."""

import warnings


class Listener:
    """Hears what the library has to say. Python callers get notices as warnings."""

    def notice(self, text: str) -> None:
        warnings.warn(text, UserWarning, stacklevel=2)

    def progress(self, label: str, done: int, total: int | None) -> None:
        """`done` of `total` steps of the work called `label` are finished."""


_listener = Listener()


def listen(listener: Listener) -> Listener:
    """Send feedback to `listener` from now on, and return the one that it replaces."""
    global _listener
    previous, _listener = _listener, listener
    return previous


def notice(text: str) -> None:
    _listener.notice(text)


def progress(label: str, done: int, total: int | None) -> None:
    _listener.progress(label, done, total)
