"""The errors that users see: a cause and a fix, with no traceback."""

from importlib import import_module
from typing import Any


class XplainError(Exception):
    """Something that the user can mend. `message` names the cause and `hint` the fix."""

    def __init__(self, message: str, hint: str = "") -> None:
        super().__init__(message, hint)
        self.message = message
        self.hint = hint

    def __str__(self) -> str:
        return f"{self.message}; {self.hint}." if self.hint else f"{self.message}."


class UsageError(XplainError):
    """Options that are wrong whatever the files hold. The command exits with status 2."""


class ModelError(XplainError):
    """The model raised, or returned no usable number, for rows that it was given."""


def describe(error: BaseException) -> str:
    """Another library's exception as one short clause."""
    lines = str(error).strip().splitlines()
    detail = lines[0][:240].rstrip(".: ") if lines else ""
    return f"{type(error).__name__}: {detail}" if detail else type(error).__name__


def require(module: str, purpose: str) -> Any:
    """Import an optional dependency, or give the line that installs it."""
    try:
        return import_module(module)
    except ImportError as error:
        package = module.partition(".")[0]
        raise XplainError(
            f"{purpose} needs the {package} package", f"run: pip install {package}"
        ) from error
