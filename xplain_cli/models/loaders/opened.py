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

_paths: ContextVar[set[Any] | None] = ContextVar("paths", default=None)
_SYSTEM = ("/proc", "/sys", "/dev", "/etc", "/usr/lib", "/usr/share", "/System", "/Library")


@contextmanager
def noting_files(found: set[Path]) -> Iterator[None]:
    """Add to `found` the files that this thread opens for reading, and the modules it imports."""
    _listen()
    paths: set[Any] = set()
    before, token = set(sys.modules), _paths.set(paths)
    try:
        yield
    finally:
        _paths.reset(token)
    # A module is opened only if its bytecode is not cached.
    new = [sys.modules.get(name) for name in set(sys.modules) - before]
    paths |= {getattr(module, "__dict__", {}).get("__file__") for module in new} - {None}
    libraries: tuple[str, ...] = (
        sys.prefix,
        sys.base_prefix,
        str(Path(__file__).parents[2]),
        *_SYSTEM,
    )
    # Packages that were fetched into the cache lie on the path, beside their metadata.
    libraries += tuple(each for each in sys.path if each and any(Path(each).glob("*.dist-info")))
    texts = [text for text in map(os.fsdecode, paths) if not _is_installed(text, libraries)]
    files = {path.resolve() for path in map(Path, texts) if path.is_file()}
    found |= files.union(*(_named_in(file) for file in files if file.suffix == ".py"))


def _is_installed(path: str, libraries: tuple[str, ...]) -> bool:
    if path.endswith((".pyc", ".nbi", ".nbc")) or "-packages" in path:
        return True
    return path.startswith(tuple(folder + os.sep for folder in libraries))


def _named_in(script: Path) -> Iterator[Path]:
    """The boosters read their files in native code, which Python does not hear of."""
    with suppress(SyntaxError, ValueError, OSError):
        for node in ast.walk(ast.parse(script.read_bytes())):
            if isinstance(node, ast.Constant) and isinstance(node.value, str):
                for path in (Path(node.value), script.parent / node.value):
                    with suppress(OSError, ValueError):
                        if path.is_file() and holds_native_model(path):
                            yield path.resolve()


@cache  # An audit hook cannot be removed, so there is only ever one.
def _listen() -> None:
    def hook(event: str, arguments: tuple[Any, ...]) -> None:
        if event in ("open", "sqlite3.connect") and (paths := _paths.get()) is not None:
            is_read = event != "open" or not arguments[2] & (os.O_WRONLY | os.O_CREAT)
            if is_read and not isinstance(arguments[0], int):
                paths.add(arguments[0])

    sys.addaudithook(hook)
