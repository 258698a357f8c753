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
_protected_folders: list[Path] = []  # those of `keeping_files`, while it is active


@contextmanager
def offering(paths: Sequence[str], model: Path) -> Iterator[None]:
    """Within this, a pickle finds the scripts' names, in their own modules and in `__main__`.

    Meanwhile `keeping_files` guards the current folder, and those of the `model` and the scripts.
    """
    if not paths:
        yield
        return
    modules_before = set(sys.modules)
    main = sys.modules["__main__"]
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
    _notice_unused(scripts, set(sys.modules) - modules_before)


def _notice_unused(scripts: Sequence["_Script"], imported: set[str]) -> None:
    """Name each script that was asked for nothing, given the modules that were imported since."""
    # A script also serves by putting its folder, and so its neighbours, on the path.
    files = [getattr(sys.modules[name], "__file__", None) for name in imported]
    neighbours = {Path(file) for file in files if file}
    neighbours -= {script.path.resolve() for script in scripts}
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
        self.asked: set[str] = set()  # the names that have been looked up
        self._done: set[int] = set()  # the places of the statements that have been run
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
        """Look up a name that the module lacks, by running the statements that it depends on."""
        if name == "__all__":  # another script has `from this import *`
            return self.program.plain_names()
        if name not in self.asked and self.program.binds(name):
            self.asked.add(name)
            self._run()
        if name not in vars(self.module):
            raise AttributeError(f"module '{self.module.__name__}' has no attribute '{name}'")
        return vars(self.module)[name]

    def _run(self) -> None:
        """Run the statements that the names asked for so far need, and that have not yet run."""
        statements = self.program.statements
        needed = self.program.needed_for(self.asked)
        new = needed - self._done
        if any(not isinstance(statements[index], DEFINITIONS + IMPORTS) for index in new):
            # Assignments depend on their order, so they all run again.
            new |= {index for index in needed if not isinstance(statements[index], DEFINITIONS)}
        self._done |= new
        arguments = sys.argv
        sys.argv = [str(self.path)]  # The script may parse its own arguments.
        try:
            for index in sorted(new):
                self._execute(statements[index])
        finally:
            sys.argv = arguments

    def _execute(self, statement: ast.stmt) -> None:
        """Run one statement in the module, unless it would save or overwrite a file."""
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
    """Stops code that is about to overwrite a file.

    It is not an Exception, so that the user's own handlers let it pass.
    """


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
    """Have Python raise `_Overwrite` before a file in `_protected_folders` loses its content.

    Hidden files, and caches such as `__pycache__`, may still be overwritten.
    """

    def hook(event: str, arguments: tuple[Any, ...]) -> None:
        if not _protected_folders or event not in ("open", "os.rename"):
            return
        # The arguments are (source, destination, ...) or, for "open", (file, mode, flags).
        target = arguments[1] if event == "os.rename" else arguments[0]
        if isinstance(target, int) or (event == "open" and not arguments[2] & os.O_TRUNC):
            return
        path = Path(os.fsdecode(target)).resolve()
        for folder in filter(path.is_relative_to, _protected_folders):
            is_cache = any(part.startswith((".", "__")) for part in path.relative_to(folder).parts)
            if not is_cache and path.is_file() and path.stat().st_size:
                raise _Overwrite(path.name)

    sys.addaudithook(hook)
