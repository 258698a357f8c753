"""When the compiled kernels are used. Importing this does not start the compiler."""

import hashlib
import os
import sys
from functools import cache
from importlib import import_module
from pathlib import Path
from traceback import walk_tb

from xplain_cli.algorithms import cost
from xplain_cli.core.errors import describe
from xplain_cli.core.feedback import notice

_FOLDER = Path(__file__).parent
_is_broken = False


@cache
def source_digest() -> str:
    """A hash of every module that kernels are made from."""
    paths = [_FOLDER / "forest.py", *_FOLDER.glob("link/*.py"), *_FOLDER.glob("treeshap/*.py")]
    return hashlib.sha256(b"".join(path.read_bytes() for path in sorted(paths))).hexdigest()[:12]


@cache
def _are_kernels_cached() -> bool:
    """Whether numba's cache seems to hold these kernels. A wrong answer costs only time."""
    home = Path(os.environ.get("XDG_CACHE_HOME", "~/.cache"), "numba").expanduser()
    chosen = os.environ.get("NUMBA_CACHE_DIR")
    folders = [Path(chosen)] if chosen else [_FOLDER / "treeshap", home]
    return any(
        any(folder.glob(f"*/*against_background_{source_digest()}*.nbi")) for folder in folders
    )


def in_use(seconds: float) -> bool:
    """Whether to use the kernels for work that numpy does in so long, with the same digits.

    They start where that costs less than the work, and once started they do all such work.
    """
    is_worth = seconds > cost.COMPILING_SECONDS or (
        seconds > cost.LOADING_KERNELS_SECONDS and _are_kernels_cached()
    )
    if _is_broken or not (is_worth or f"{__package__}.compiling" in sys.modules):
        return False
    try:
        for name in ("treeshap.compiled", "link.kernel", "link.floats"):
            import_module(f"{__package__}.{name}")
    except Exception as error:  # A numba that is missing or has changed can raise anything.
        switch_off(error)
    return not _is_broken


def is_compiler_error(error: Exception) -> bool:
    """Whether the error was raised inside numba or its LLVM binding."""
    modules = (frame.f_globals.get("__name__", "") for frame, _ in walk_tb(error.__traceback__))
    return any(name.startswith(("numba.", "llvmlite.")) for name in modules)


def switch_off(error: Exception) -> None:
    """Say why the kernels cannot be used, and leave their work to numpy from now on."""
    global _is_broken
    _is_broken = True
    notice(f"The compiled code cannot be used ({describe(error)}), so this will be slower.")
