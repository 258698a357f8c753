"""Offer a script's functions and classes to a pickle, without running the script.

Many training scripts have no `__main__` guard. Run whole, they would train again and overwrite
the model that is being explained. So a script becomes a module that starts empty. When the pickle
asks it for a name, only the statements which that name depends on are run.
"""

import ast
import os
import sys
import types
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

import cloudpickle

from xplain_cli.core.errors import XplainError, describe
from xplain_cli.core.feedback import notice
from xplain_cli.core.text import option
from xplain_cli.models.loaders.slicing import DEFINITIONS, IMPORTS, Program

_MOVE_IT = "move the model's functions and classes to a file of their own, and import that"
_protected_folders: list[Path] = []


@contextmanager
def offering(paths: Sequence[str], model: Path) -> Iterator[None]:
    """Let a pickle find the scripts' names, in their own modules and in `__main__`."""
    if not paths:
        yield
        return
    modules_before, main = set(sys.modules), sys.modules["__main__"]
    files = [Path(path) for path in paths]

    def find(name: str) -> Any:
        for script in reversed(scripts):
            if script.program.binds(name):
                return getattr(script.module, name)
        raise AttributeError(f"module '__main__' has no attribute '{name}'")

    with keeping_files([Path.cwd(), model.parent, *(file.parent for file in files)]):
        scripts = [_Script(file) for file in files]
        vars(main)["__getattr__"] = find
        try:
            yield
        finally:
            del vars(main)["__getattr__"]
    # A script also serves by putting its folder, and so its neighbours, on the path.
    new = [
        getattr(sys.modules[name], "__file__", None) for name in set(sys.modules) - modules_before
    ]
    neighbours = {Path(file) for file in new if file} - {file.resolve() for file in files}
    for script in scripts:
        folder = script.path.resolve().parent
        if not script.asked and not any(file.is_relative_to(folder) for file in neighbours):
            notice(f"The model needs nothing from {option('imports', script.path.name)}.")


class _Script:
    """A script as a module whose names are made on demand."""

    def __init__(self, path: Path) -> None:
        if not path.is_file():
            raise XplainError(
                f"There is no file {path}", f"check the path given to {option('imports')}"
            )
        self.path = path
        self.asked: set[str] = set()
        self._done: set[int] = set()
        try:
            self.program = Program(ast.parse(path.read_bytes(), str(path)))
        except (SyntaxError, ValueError) as error:
            raise XplainError(f"{path} is not Python ({describe(error)})", "correct it") from error
        loaded = getattr(sys.modules.get(path.stem), "__file__", None)
        name_is_taken = path.stem in sys.modules and loaded != str(path.resolve())
        self.module = types.ModuleType(f"_imported_{path.stem}" if name_is_taken else path.stem)
        vars(self.module).update(__file__=str(path.resolve()), __getattr__=self._make)
        sys.modules[self.module.__name__] = self.module
        sys.path.append(str(path.resolve().parent))
        # Workers then get the code itself with the model, and need no copy of the file.
        cloudpickle.register_pickle_by_value(self.module)
        self._run()

    def _make(self, name: str) -> Any:
        if name == "__all__":  # another script has `from this import *`
            return self.program.plain_names()
        if name not in self.asked and self.program.binds(name):
            self.asked.add(name)
            self._run()
        if name not in vars(self.module):
            raise AttributeError(f"module '{self.module.__name__}' has no attribute '{name}'")
        return vars(self.module)[name]

    def _run(self) -> None:
        needed, statements = self.program.needed_for(self.asked), self.program.statements
        new = needed - self._done
        if any(not isinstance(statements[index], DEFINITIONS + IMPORTS) for index in new):
            # Assignments depend on their order, so they all run again.
            new |= {index for index in needed if not isinstance(statements[index], DEFINITIONS)}
        self._done |= new
        arguments, sys.argv = sys.argv, [str(self.path)]
        try:
            for index in sorted(new):
                self._execute(statements[index])
        finally:
            sys.argv = arguments

    def _execute(self, statement: ast.stmt) -> None:
        where = f"The model needs line {statement.lineno} of {self.path}"
        if self.program.saves(statement):
            raise XplainError(f"{where}, which would save a file", _MOVE_IT)
        module = ast.Module([statement], [])
        code = compile(module, str(self.path), "exec", self.program.flags, dont_inherit=True)
        try:
            exec(code, vars(self.module))
        except _Overwrite as error:
            raise XplainError(f"{where}, which would overwrite {error}", _MOVE_IT) from None
        except (Exception, SystemExit) as error:
            raise XplainError(f"{where}, which raised {describe(error)}", _MOVE_IT) from error


class _Overwrite(BaseException):
    """Not an Exception, so that the user's own handlers let it pass."""


@contextmanager
def keeping_files(folders: list[Path]) -> Iterator[None]:
    """Stop Python code from overwriting files in these folders, such as a module that trains."""
    _watch_files()
    _protected_folders[:] = [folder.resolve() for folder in folders]
    try:
        yield
    except _Overwrite as error:
        raise XplainError(f"Importing the model's code would overwrite {error}", _MOVE_IT) from None
    finally:
        _protected_folders.clear()


@cache  # An audit hook cannot be removed, so there is only ever one.
def _watch_files() -> None:
    def hook(event: str, arguments: tuple[Any, ...]) -> None:
        if not _protected_folders or event not in ("open", "os.rename"):
            return
        target = arguments[event == "os.rename"]
        if isinstance(target, int) or (event == "open" and not arguments[2] & os.O_TRUNC):
            return
        path = Path(os.fsdecode(target)).resolve()
        for folder in filter(path.is_relative_to, _protected_folders):
            is_cache = any(part.startswith((".", "__")) for part in path.relative_to(folder).parts)
            if not is_cache and path.is_file() and path.stat().st_size:
                raise _Overwrite(path.name)

    sys.addaudithook(hook)
