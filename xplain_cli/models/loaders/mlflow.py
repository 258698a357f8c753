"""A local MLflow model folder, read from its MLmodel file.

The underlying flavour is loaded where it is known, since pyfunc gives a classifier's labels and
hides its trees. That needs no mlflow package. A custom model goes through pyfunc.
"""

import json
import platform
import sys
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from xplain_cli.core.errors import XplainError, require
from xplain_cli.core.text import option
from xplain_cli.models.adapters import adapter_for
from xplain_cli.models.column import UNKNOWN, Column, Kind
from xplain_cli.models.libraries import MLFLOW_FLAVOURS
from xplain_cli.models.loaders.functions import send_by_value
from xplain_cli.models.loaders.pyfunc import load_pyfunc
from xplain_cli.models.loaders.recognition import damaged

# What a column must hold, by its type in a signature.
_TYPES = {
    "boolean": Column(Kind.BOOLEAN),
    "integer": Column(Kind.INTEGER),
    "long": Column(Kind.INTEGER),
    "float": Column(Kind.NUMBER),
    "double": Column(Kind.NUMBER),
    "string": Column(Kind.TEXT, filled=True),
    "datetime": Column(Kind.DATE),
}


def load_mlflow(
    folder: Path, load_file: Callable[[Path, list[str]], Any]
) -> tuple[Any, dict[str, Column]]:
    """Load the folder's model, and return it with the columns of its signature by name.

    `load_file` loads one saved file, and is given the skops types that MLmodel lists. Those are
    trusted, since a folder can run code in any case.
    """
    yaml = require("yaml", "An MLflow folder", "pyyaml")
    try:
        about = yaml.safe_load((folder / "MLmodel").read_bytes())
        flavours = {name: dict(flavour) for name, flavour in about["flavors"].items()}
        inputs = json.loads((about.get("signature") or {}).get("inputs") or "[]")
        declared = {entry["name"]: _column(entry) for entry in inputs if _is_column(entry)}
    except (yaml.YAMLError, ValueError, LookupError, TypeError, AttributeError) as error:
        raise damaged(folder / "MLmodel", "MLflow", error) from error
    _check_python(folder, flavours.get("python_function", {}).get("python_version"))
    flavour = next((flavours[name] for name in MLFLOW_FLAVOURS if name in flavours), {})
    file = flavour.get("pickled_model") or flavour.get("data")
    if file:
        code = (folder / (flavour.get("code") or "code")).resolve()
        modules_before = set(sys.modules)
        if code.is_dir():
            sys.path.insert(0, str(code))
        model = load_file(folder / file, flavour.get("skops_trusted_types") or [])
        send_by_value(set(sys.modules) - modules_before, code)
        return adapter_for(model).as_logged_by_mlflow(flavour, folder / file), declared
    if "python_function" not in flavours:
        raise XplainError(
            f"{folder} holds no flavour that Python can load", "save it with a pyfunc flavour"
        )
    return load_pyfunc(folder, inputs), declared


def _column(entry: dict[str, Any]) -> Column:
    """What one input of a signature must hold."""
    return replace(_TYPES.get(entry["type"], UNKNOWN), optional=not entry.get("required", True))


def _is_column(entry: dict[str, Any]) -> bool:
    return isinstance(entry.get("name"), str) and entry["type"] != "tensor"


def _check_python(folder: Path, saved: object) -> None:
    """Refuse a folder that holds code which cloudpickle saved under another version of Python.

    Such code can crash this one.
    """
    if saved is None or str(saved).split(".")[:2] == list(platform.python_version_tuple()[:2]):
        return
    if any(b"cloudpickle" in file.read_bytes() for file in folder.glob("*.pkl")):
        raise XplainError(
            f"{folder} holds code from Python {saved}",
            f"give that Python with {option('python', 'PATH')}",
        )
