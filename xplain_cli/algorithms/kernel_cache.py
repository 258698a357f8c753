"""What can be known of the compiled kernels without starting the compiler."""

import hashlib
import os
import sys
from functools import cache
from pathlib import Path

from xplain_cli.algorithms import cost

_FOLDER = Path(__file__).parent
_spent_uncompiled = 0.0


@cache
def source_digest() -> str:
    """A hash of every module that kernels are made from."""
    names = ("forest.py", "link/kernel.py", "link/leaf_sets.py", "link/vector.py")
    paths = [*(_FOLDER / name for name in names), *_FOLDER.glob("treeshap/*.py")]
    return hashlib.sha256(b"".join(path.read_bytes() for path in sorted(paths))).hexdigest()[:12]


@cache
def _is_filled() -> bool:
    """Looks where numba keeps its cache. A wrong answer costs time, and changes no result."""
    home = Path(os.environ.get("XDG_CACHE_HOME", "~/.cache"), "numba").expanduser()
    chosen = os.environ.get("NUMBA_CACHE_DIR")
    folders = [Path(chosen)] if chosen else [_FOLDER / "treeshap", home]
    return any(any(each.glob(f"*/*against_background_{source_digest()}*.nbi")) for each in folders)


def worth_compiling(seconds: float) -> bool:
    """Whether to use the kernels for work that numpy does in so long, with the same digits.

    They start once numpy would have cost as much as starting them, which is never more than twice
    the cost of the better choice (the ski-rental rule).
    """
    global _spent_uncompiled
    _spent_uncompiled += seconds
    if f"{__package__}.compiling" in sys.modules or _spent_uncompiled > cost.COMPILING_SECONDS:
        return True
    return _spent_uncompiled > cost.LOADING_KERNELS_SECONDS and _is_filled()
