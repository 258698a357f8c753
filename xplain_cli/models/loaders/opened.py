"""Note the user's files that a model's own code reads, since they are inputs too."""

import ast
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import cache
from pathlib import Path
from typing import Any

from xplain_cli.models.loaders.load import holds_native_model

# The paths that have been opened within `noting_files`. It is None outside that.
_paths: ContextVar[set[Any] | None] = ContextVar("paths", default=None)
_SYSTEM = ("/proc", "/sys", "/dev", "/etc", "/usr/lib", "/usr/share", "/System", "/Library")


@contextmanager
def noting_files(files: set[Path]) -> Iterator[None]:
    """Add to `files` the user's files that the block reads, unless the block raises.

    They are the files that this thread opens for reading, the modules that any thread imports, and
    the native models whose paths are written in the scripts among those.
    """
    _listen()
    paths: set[Any] = set()
    modules_before = set(sys.modules)
    token = _paths.set(paths)
    try:
        yield
    finally:
        _paths.reset(token)
    # A module is opened only if its bytecode is not cached.
    imported = [sys.modules.get(name) for name in set(sys.modules) - modules_before]
    paths |= {getattr(module, "__dict__", {}).get("__file__") for module in imported} - {None}

    libraries = _library_folders()
    texts = [text for text in map(os.fsdecode, paths) if not _is_installed(text, libraries)]
    read = {path.resolve() for path in map(Path, texts) if path.is_file()}
    files |= read.union(*(_native_models_named_in(file) for file in read if file.suffix == ".py"))


def _library_folders() -> tuple[str, ...]:
    """The folders that hold Python, xplain, installed packages and the system's own files."""
    xplain = str(Path(__file__).parents[2])
    # Packages that were fetched into the cache lie on the path, beside their metadata.
    cached = [folder for folder in sys.path if folder and any(Path(folder).glob("*.dist-info"))]
    return (sys.prefix, sys.base_prefix, xplain, *_SYSTEM, *cached)


def _is_installed(path: str, libraries: tuple[str, ...]) -> bool:
    """Whether a file belongs to a library, or is a cache of Python's or numba's."""
    if path.endswith((".pyc", ".nbi", ".nbc")) or "-packages" in path:
        return True
    return path.startswith(tuple(folder + os.sep for folder in libraries))


def _native_models_named_in(script: Path) -> Iterator[Path]:
    """Yield the files of native models whose paths are written in a script.

    The boosters read their files in native code, which Python does not hear of.
    """
    with suppress(SyntaxError, ValueError, OSError):
        for node in ast.walk(ast.parse(script.read_bytes())):
            if isinstance(node, ast.Constant) and isinstance(node.value, str):
                for path in (Path(node.value), script.parent / node.value):
                    with suppress(OSError, ValueError):
                        if path.is_file() and holds_native_model(path):
                            yield path.resolve()


@cache  # An audit hook cannot be removed, so there is only ever one.
def _listen() -> None:
    """Have Python add each file that is opened for reading to `_paths`, while that is set."""

    def hook(event: str, arguments: tuple[Any, ...]) -> None:
        if event not in ("open", "sqlite3.connect"):
            return
        paths = _paths.get()
        if paths is None:
            return
        file = arguments[0]  # For "open", the mode and the flags follow.
        is_written = event == "open" and arguments[2] & (os.O_WRONLY | os.O_CREAT)
        if not is_written and not isinstance(file, int):
            paths.add(file)

    sys.addaudithook(hook)
