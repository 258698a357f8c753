"""Compile kernels with numba, and keep them on disk where that is allowed."""

import hashlib
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numba.core import event

from xplain_cli.feedback import aside

Function = TypeVar("Function", bound=Callable[..., Any])
_OPTIONS = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
_can_cache = True


@cache
def _source_digest() -> str:
    """A hash of every module that kernels are made from."""
    paths = sorted(Path(__file__).parent.rglob("*.py"))
    texts = (path.read_bytes() for path in paths)
    compiled = (text for text in texts if b"algorithms.compiling" in text or b"import ir" in text)
    return hashlib.sha256(b"".join(compiled)).hexdigest()[:12]


def kernel(function: Function) -> Function:
    global _can_cache
    # numba watches only a kernel's own file, and would miss a change to a helper that it inlines.
    # The cache goes by the kernel's name, so the name carries the sources.
    function.__qualname__ += f"_{_source_digest()}"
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
