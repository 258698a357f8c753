"""Doubts, notices and progress, for code that knows nothing of a terminal."""

import re
import sys
import traceback
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path

from xplain_cli.core.errors import Fix, XplainError, XplainWarning
from xplain_cli.core.text import as_keywords, option

# The short names that `accept` takes. docs/doubts.md says what each one means.
DOUBTS = (
    "accuracy",
    "background",
    "blank-code",
    "blanks",
    "calibrator",
    "classes",
    "column-order",
    "column-type",
    "condition",
    "constant",
    "derived",
    "early-stopping",
    "levels",
    "offset",
    "outlier",
    "scale",
    "sparse",
    "unused-step",
    "wording",
)


@dataclass(frozen=True)
class Doubt:
    """Evidence that the numbers would not be the ones that the user means."""

    name: str
    text: str  # the evidence and what settles it, in full sentences
    fixes: Sequence[Fix] = ()

    @property
    def error(self) -> XplainError:
        """The error that stops a run for this doubt, and says how to accept it."""
        accept = option("accept", self.name)
        return XplainError(f"{self.text} To carry on regardless, add {accept}", "", self.fixes)


@dataclass(frozen=True)
class Verdict:
    """What one check of a whole table has to say."""

    doubt: Doubt | None = None
    notices: Sequence[str] = ()


def _callers_level() -> int:
    """The `stacklevel` at which a warning names the user's own line."""
    for level, (frame, _) in enumerate(traceback.walk_stack(sys._getframe(1)), start=1):
        package = frame.f_globals.get("__name__", "").partition(".")[0]
        if package not in ("xplain_cli", "contextlib"):
            return level
    return 1


class Listener:
    """Hears what the library has to say. Python callers get it through `warnings`."""

    def warn(self, text: str) -> None:
        warnings.warn(as_keywords(text), XplainWarning, stacklevel=_callers_level())

    def notice(self, text: str) -> None:
        warnings.warn(as_keywords(text), UserWarning, stacklevel=_callers_level())

    def aside(self, text: str) -> None:
        self.notice(text)

    def progress(self, label: str, done: int, total: int | None) -> None:
        pass


@dataclass
class Collected:
    """Messages that were held back, to be shown elsewhere or passed on later."""

    warnings: list[str] = field(default_factory=list)
    notices: list[str] = field(default_factory=list)
    stops: list[XplainError] = field(default_factory=list)  # the errors that were not raised

    def replay(self) -> None:
        """Give the messages now, as if they had just come up in this thread."""
        for text in self.notices:
            notice(text)
        for text in self.warnings:
            _warn(text)
        for error in self.stops:
            _stop(error)

    def without_folders(self, files: Sequence[str]) -> "Collected":
        """The messages with these files' paths cut to their names, for a page sent to others."""
        names = {file: Path(file).name for file in files}
        for path in map(Path, files):
            names[str(path)] = path.name
            names[str(path.resolve())] = path.name
        longest_first = sorted(filter(names.get, names), key=len, reverse=True)
        if not longest_first:
            return self
        pattern = re.compile("|".join(map(re.escape, longest_first)))

        def shortened(texts: list[str]) -> list[str]:
            return [pattern.sub(lambda match: names[match[0]], text) for text in texts]

        return Collected(shortened(self.warnings), shortened(self.notices))


_listener = Listener()
_collected: ContextVar[Collected | None] = ContextVar("collected", default=None)
_watcher: ContextVar[Callable[[str, int, int | None], None] | None] = ContextVar(
    "watcher", default=None
)
_holds_stops = ContextVar("holds_stops", default=False)
_strict = ContextVar("strict", default=False)
_accepted: ContextVar[Sequence[str]] = ContextVar("accepted", default=())


@contextmanager
def listening(listener: Listener) -> Iterator[None]:
    """Send the whole process's feedback to `listener`."""
    global _listener
    previous = _listener
    _listener = listener
    try:
        yield
    finally:
        _listener = previous


@contextmanager
def collecting(stops: bool = True) -> Iterator[Collected]:
    """Hold back this thread's warnings and notices, and with `stops` carry on past its doubts."""
    collected = Collected()
    collected_token = _collected.set(collected)
    stops_token = _holds_stops.set(stops)
    try:
        yield collected
    finally:
        _collected.reset(collected_token)
        _holds_stops.reset(stops_token)


@contextmanager
def watching(watcher: Callable[[str, int, int | None], None]) -> Iterator[None]:
    """Send this thread's progress to `watcher`."""
    token = _watcher.set(watcher)
    try:
        yield
    finally:
        _watcher.reset(token)


@contextmanager
def judging(strict: bool, accepted: Sequence[str]) -> Iterator[None]:
    """Set how this thread judges problems, until the context ends.

    If `strict`, a shortfall is an error. A doubt whose name is `accepted` is only a warning.
    """
    strict_token = _strict.set(strict)
    accepted_token = _accepted.set(accepted)
    try:
        yield
    finally:
        _strict.reset(strict_token)
        _accepted.reset(accepted_token)


def doubt(name: str, text: str, *fixes: Fix) -> None:
    """Stop the run, unless the user has accepted doubts of this name."""
    report(Doubt(name, text, fixes))


def report(raised: Doubt) -> None:
    """Stop the run for a doubt, or only warn if the user has accepted it, by name or as "all"."""
    accepted = _accepted.get()
    if {raised.name, "all"}.isdisjoint(accepted):
        _stop(raised.error)
        return
    accept = option("accept", raised.name if raised.name in accepted else "all")
    _warn(f"{raised.text} The run carried on because you gave {accept}.")


def shortfall(text: str) -> None:
    """Say that the answer is less than was asked for. Under `strict`, that stops the run."""
    if _strict.get():
        _stop(XplainError(text.removesuffix("."), f"{option('strict')} stops at this"))
    else:
        notice(text)


def _stop(error: XplainError) -> None:
    """Raise the error, unless `collecting` is holding errors back."""
    collected = _collected.get()
    if not collected or not _holds_stops.get():
        raise error
    collected.stops.append(error)


def _warn(text: str) -> None:
    collected = _collected.get()
    if collected:
        collected.warnings.append(text)
    else:
        _listener.warn(text)


def notice(text: str) -> None:
    """Say something that bears on the result, but gives no reason to doubt it."""
    collected = _collected.get()
    if collected:
        collected.notices.append(text)
    else:
        _listener.notice(text)


def aside(text: str) -> None:
    """Explain a wait. Unlike a notice, this stays out of the report."""
    _listener.aside(text)


def progress(label: str, done: int, total: int | None) -> None:
    """`done` of `total` steps of the work called `label` are finished."""
    show = _watcher.get() or _listener.progress
    show(label, done, total)
