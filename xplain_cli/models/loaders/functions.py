"""A plain function as a model: a callable in Python, or `score.py:predict`."""

import pickle
import sys
import types
from collections.abc import Callable
from pathlib import Path
from typing import Any

import cloudpickle

from xplain_cli.core.errors import XplainError, describe
from xplain_cli.core.text import names, quote
from xplain_cli.models.loaders.user_code import keeping_files
from xplain_cli.models.model import can_predict


class Function:
    """A function with the `predict` of a model.

    `origin` is the script's path, its text and the function's name, if it came from one.
    """

    def __init__(
        self, function: Callable[[Any], Any], origin: tuple[Path, bytes, str] | None = None
    ) -> None:
        self.function = function
        self._origin = origin
        # A function may name its columns. A method, such as `model.predict`, takes its model's.
        owner = getattr(function, "__self__", function)
        self.feature_names_in_ = getattr(owner, "feature_names_in_", None)

    def predict(self, rows: Any) -> Any:
        return self.function(rows)

    def __reduce__(self) -> tuple[Any, ...]:
        """Workers get the function with all that it uses. Failing that, they run its script."""
        if self._origin is None:
            return Function, (self.function,)
        try:
            return _unpickled, (cloudpickle.dumps(self.function), self._origin)
        except (pickle.PicklingError, TypeError, RuntimeError, ValueError):
            return _from_script, self._origin


def as_model(thing: Any, origin: tuple[Path, bytes, str] | None = None) -> Any:
    """A function as a model. Any other object is returned as it is."""
    if not callable(thing) or isinstance(thing, type) or can_predict(thing):
        return thing
    if any(base.__module__.startswith("torch.") for base in type(thing).__mro__):
        raise XplainError(
            "The model is a PyTorch module, which takes tensors",
            "give a function that calls it on a DataFrame, as in score.py:predict",
        )
    return Function(thing, origin)


def _unpickled(content: bytes, origin: tuple[Path, bytes, str]) -> Function:
    return Function(pickle.loads(content), origin)


def load_function(path: Path, name: str) -> Any:
    """A function of the script as a model. Any other object of that name is returned as it is."""
    if not path.is_file():
        raise XplainError(f"There is no file {path}", "give the path of the script")
    return _from_script(path.resolve(), path.read_bytes(), name)


def _from_script(path: Path, source: bytes, name: str) -> Any:
    """Run a script's text, and return its object of this dotted name, a function as a model."""
    module = _imported(path, source)
    thing: Any = module
    try:
        for attribute in name.split("."):
            thing = getattr(thing, attribute)
    except AttributeError:
        defined = [
            key
            for key, value in vars(module).items()
            if callable(value) and getattr(value, "__module__", None) == module.__name__
        ]
        hint = "define it outside any __main__ guard"
        if defined:
            hint = f"choose from {names(defined)}"
        raise XplainError(f"{path.name} defines no {quote(name)}", hint) from None
    return as_model(thing, (path, source, name))


def _imported(path: Path, source: bytes) -> types.ModuleType:
    """Run the whole script, as `import` would, and return its module."""
    name = path.stem
    while name in sys.modules:  # Two scripts may have one name.
        name += "_"
    module = sys.modules[name] = types.ModuleType(name)
    module.__file__ = str(path)
    modules_before = set(sys.modules)
    arguments = sys.argv
    sys.path.insert(0, str(path.parent))
    sys.argv = [str(path)]
    try:
        with keeping_files([Path.cwd(), path.parent]):
            exec(compile(source, str(path), "exec", dont_inherit=True), vars(module))
    except (XplainError, MemoryError):
        raise
    except (Exception, SystemExit) as error:
        hint = "check that it can be imported from this folder"
        raise XplainError(f"{path.name} raised {describe(error)}", hint) from error
    finally:
        sys.argv = arguments
        sys.path.remove(str(path.parent))
        sys.path.append(str(path.parent))  # for imports inside its functions
    cloudpickle.register_pickle_by_value(module)
    send_by_value(set(sys.modules) - modules_before, path.parent)
    return module


def send_by_value(modules: set[str], folder: Path) -> None:
    """Have the code of those modules that were imported from `folder` travel with the model."""
    for name in modules:
        file = getattr(sys.modules[name], "__file__", None)
        if file and Path(file) in (folder / f"{name}.py", folder / name / "__init__.py"):
            cloudpickle.register_pickle_by_value(sys.modules[name])
