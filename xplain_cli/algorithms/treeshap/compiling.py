"""Compile kernels with numba, and keep them on disk where that is allowed."""

from collections.abc import Callable
from functools import cache
from typing import Any, TypeVar, cast

import numba
from numba.core import event

from xplain_cli.feedback import aside

Function = TypeVar("Function", bound=Callable[..., Any])
_OPTIONS = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
_can_cache = True


def kernel(function: Function) -> Function:
    global _can_cache
    try:
        return cast(Function, numba.njit(cache=True, **_OPTIONS)(function))
    except RuntimeError:  # No cache folder is writable.
        _can_cache = False
        return cast(Function, numba.njit(**_OPTIONS)(function))


def inlined(function: Function) -> Function:
    """A helper for kernels' inner loops."""
    return cast(Function, numba.njit(forceinline=True, _nrt=False, **_OPTIONS)(function))


@cache
def _announce() -> None:
    if _can_cache:
        aside("Compiling the tree code. This takes about 20 seconds, the first time only.")
    else:
        aside(
            "Compiling the tree code. No cache folder is writable, so every run will do this; "
            "set NUMBA_CACHE_DIR to one that is."
        )


class _Announcer(event.Listener):  # type: ignore[misc]
    def on_start(self, happening: Any) -> None:
        if happening.data["dispatcher"].py_func.__module__.startswith(__package__):
            _announce()

    def on_end(self, happening: Any) -> None:
        pass


event.register("numba:compile", _Announcer())
