"""The errors that users see: a cause and a fix, with no traceback."""

from importlib import import_module
from typing import Any

from xplain_cli.text import as_keywords


class XplainError(Exception):
    """Something that the user can mend. `message` names the cause and `hint` the fix."""

    def __init__(self, message: str, hint: str = "") -> None:
        super().__init__(message, hint)
        self.message = message
        self.hint = hint

    @property
    def sentence(self) -> str:
        """With any options still to be spelled by a front end."""
        return f"{self.message}; {self.hint}." if self.hint else f"{self.message}."

    def __str__(self) -> str:
        return as_keywords(self.sentence)


class UsageError(XplainError):
    """Options that are wrong whatever the files hold. The command exits with status 2."""


class ModelError(XplainError):
    """The model raised, or returned no usable number, for rows that it was given."""


class XplainWarning(UserWarning):
    """The numbers are probably not the ones that the caller means."""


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
        raise XplainError(
            f"{purpose} needs the {package} package", f"run: pip install {package}"
        ) from error
