"""Compile kernels with numba, and keep them on disk where that is allowed."""

import os
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numba.core import caching, event

from xplain_cli.algorithms.kernels import source_digest
from xplain_cli.core.feedback import aside

Function = TypeVar("Function", bound=Callable[..., Any])
U: Any = np.uint32  # Unsigned indices spare numba its check for negative ones.
_OPTIONS = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
_folder: str | None = None
_can_cache = True


class _Cache(caching.FunctionCache):  # type: ignore[misc]
    """A damaged or full cache costs a compilation, and never the run."""

    def load_overload(self, signature: Any, context: Any) -> Any:
        try:
            return super().load_overload(signature, context)
        except Exception:  # Unpickling a damaged file can raise anything.
            with suppress(OSError):
                self.flush()
            return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        global _can_cache
        try:
            super().save_overload(signature, compiled)
        except Exception:
            _can_cache = False


def cache_folder() -> str | None:
    """Where the kernels used so far are kept, or None if some could not be saved."""
    return _folder if _can_cache else None


def kernel(function: Function) -> Function:
    """Compile a function that makes no arrays, without the reference counts that compile slowly."""
    return _cached(function, counts_references=False)


def allocating_kernel(function: Function) -> Function:
    """Compile a function that makes arrays of its own."""
    return _cached(function, counts_references=True)


def _cached(function: Function, counts_references: bool) -> Function:
    """Have numba compile a function at its first call, and keep the result on disk if it can."""
    global _can_cache, _folder
    # numba watches only a kernel's own file, and would miss a change to a helper that it inlines.
    # The cache goes by the kernel's name, so the name carries the sources.
    function.__qualname__ += f"_{source_digest()}"
    compiled = numba.njit(_nrt=counts_references, **_OPTIONS)(function)
    try:
        compiled._cache = _Cache(function)  # as numba's `cache=True` does with its own class
        _folder = os.environ.get("NUMBA_CACHE_DIR") or compiled._cache.cache_path
    except RuntimeError:  # No cache folder is writable.
        _can_cache = False
    return cast(Function, compiled)


def inlined(function: Function, **options: Any) -> Function:
    """Compile a helper into each kernel that calls it. Python cannot call the result."""
    options |= _OPTIONS | {"forceinline": True, "no_cpython_wrapper": True, "_nrt": False}
    return cast(Function, numba.njit(**options)(function))


def in_any_order(function: Function) -> Function:
    """As `inlined`, but sums may be reordered, so that they compile to vector instructions."""
    return inlined(function, fastmath={"reassoc"})


@cache
def _announce() -> None:
    """Tell the user, once, why there will be a wait."""
    if _can_cache:
        aside("Compiling the fast methods. This takes some seconds, and is then cached.")
    else:
        aside(
            "Compiling the fast methods. No cache folder is writable, so every run will do this; "
            "set NUMBA_CACHE_DIR to one that is."
        )


class _Announcer(event.Listener):  # type: ignore[misc]
    def on_start(self, happening: Any) -> None:
        if happening.data["dispatcher"].py_func.__module__.startswith(__package__):
            _announce()

    def on_end(self, happening: Any) -> None:
        pass


event.register("numba:compile", _Announcer())
