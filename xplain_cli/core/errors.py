"""The errors that users see: a cause and a fix, with no traceback."""

import shlex
import sys
from collections.abc import Mapping, Sequence
from importlib import import_module
from importlib.util import find_spec
from typing import Any

from xplain_cli.core.text import as_keywords

# Options that make the same command work, by keyword. "model" stands for another MODEL, and
# "command" for a different command altogether.
Fix = Mapping[str, Any]


class XplainError(Exception):
    """Something that the user can mend. `message` names the cause, and `hint` what to do.

    The command line prints each of the `fixes` as a whole command, ready to paste.
    """

    def __init__(self, message: str, hint: str = "", fixes: Sequence[Fix] = ()) -> None:
        super().__init__(message, hint, fixes)
        self.message = message
        self.hint = hint
        self.fixes = fixes

    @property
    def sentence(self) -> str:
        """The message and hint as one sentence, with its options not yet spelled by a front end."""
        return f"{self.message}; {self.hint}." if self.hint else f"{self.message}."

    def __str__(self) -> str:
        return in_python(self.sentence, self.fixes)


def in_python(message: str, fixes: Sequence[Fix] = ()) -> str:
    """A message with its options as keywords, and then any fixes."""
    calls = [fix.get("command") or _as_keyword_arguments(fix) for fix in fixes]
    return "\n".join([as_keywords(message), *offered(calls)])


def _as_keyword_arguments(fix: Fix) -> str:
    return ", ".join(f"{name}={value!r}" for name, value in fix.items() if name != "save")


def offered(fixes: Sequence[str]) -> list[str]:
    """The lines that follow an error's sentence: a heading and the fixes, if there are any."""
    if not fixes:
        return []
    heading = "Try:" if len(fixes) == 1 else "Try the one that matches training:"
    return [heading, *(f"  {fix}" for fix in fixes)]


class UsageError(XplainError):
    """Options that are wrong whatever the files hold. The command exits with status 2."""


class ModelError(XplainError):
    """The model raised, or returned no usable number, for rows that it was given."""


class RowsDropped(ModelError):
    """The model, or one of its steps, answered for fewer rows than it was given."""


class OtherLibraries(XplainError):
    """The model was saved with libraries or versions that this process does not have."""


class XplainWarning(UserWarning):
    """A doubt that was accepted: the numbers may not be the ones that the caller means."""


def changed_in_worker() -> XplainError:
    """The error for a model whose copy in another process does not predict as it does."""
    return XplainError(
        "The model gives other predictions in a worker than it did at the start",
        "check that its code has not changed, and is the same on every machine",
    )


def describe(error: BaseException) -> str:
    """Another library's exception as one short clause."""
    lines = str(error).strip().splitlines()
    detail = lines[0][:240].rstrip(".: ") if lines else ""
    return f"{type(error).__name__}: {detail}" if detail else type(error).__name__


def require(module: str, purpose: str, package: str | None = None) -> Any:
    """Import an optional dependency, or give the line that installs it."""
    try:
        return import_module(module)
    except ImportError as error:
        package = package or module.partition(".")[0]
        problem = f"{purpose} needs the {package} package"
        fix = {"command": _installing(package)}
        raise XplainError(problem, "install it", [fix]) from error


def _installing(package: str) -> str:
    """The command that installs a package here, by pip or else by uv. It keeps NumPy as it is."""
    from importlib.metadata import version

    start = [sys.executable, "-m", "pip", "install"]
    if find_spec("pip") is None:
        start = [sys.executable, "-m", "uv"] if find_spec("uv") else ["uv"]
        start += ["pip", "install", "--python", sys.executable]
    return shlex.join([*start, package, f"numpy=={version('numpy')}"])
