"""Says why a model made a prediction. These names are the whole public API."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from xplain_cli.core.checks import Check
from xplain_cli.core.errors import XplainError, XplainWarning
from xplain_cli.version import __version__ as __version__

if TYPE_CHECKING:
    from xplain_cli.api import Explainer, compare, explain
    from xplain_cli.explanation import Explanation

__all__ = [
    "Check",
    "Explainer",
    "Explanation",
    "XplainError",
    "XplainWarning",
    "compare",
    "explain",
]

# Imported on first use, so that `xplain --help` does not wait for pandas.
_LAZY = {
    "Explainer": "xplain_cli.api",
    "compare": "xplain_cli.api",
    "explain": "xplain_cli.api",
    "Explanation": "xplain_cli.explanation",
}


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_LAZY[name]), name)
