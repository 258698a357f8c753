"""A local MLflow model folder, read from its MLmodel file.

The underlying flavour is loaded where it is known, since pyfunc gives a classifier's labels and
hides its trees. That needs no mlflow package. A custom model goes through pyfunc.
"""

import json
import os
import platform
import sys
import tempfile
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from xplain_cli.errors import XplainError, describe, require
from xplain_cli.models.column import UNKNOWN, Column, Kind
from xplain_cli.models.loaders.functions import send_by_value
from xplain_cli.models.loaders.recognition import damaged
from xplain_cli.text import option

_FLAVOURS = ("sklearn", "xgboost", "lightgbm", "catboost", "statsmodels", "onnx")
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
    """The model, and the columns of its signature by name.

    `load_file` also gets the skops types that MLmodel lists. A folder can run code in any case.
    """
    yaml = require("yaml", "An MLflow folder", "pyyaml")
    try:
        about = yaml.safe_load((folder / "MLmodel").read_bytes())
        flavours = {name: dict(flavour) for name, flavour in about["flavors"].items()}
        inputs = json.loads((about.get("signature") or {}).get("inputs") or "[]")
        declared = {e["name"]: _TYPES.get(e["type"], UNKNOWN) for e in inputs if _is_column(e)}
    except (yaml.YAMLError, ValueError, LookupError, TypeError, AttributeError) as error:
        raise damaged(folder / "MLmodel", "MLflow", error) from error
    _check_python(folder, flavours.get("python_function", {}).get("python_version"))
    flavour = next((flavours[name] for name in _FLAVOURS if name in flavours), {})
    if file := flavour.get("pickled_model") or flavour.get("data"):
        code, before = (folder / (flavour.get("code") or "code")).resolve(), set(sys.modules)
        if code.is_dir():
            sys.path.insert(0, str(code))
        model = load_file(folder / file, flavour.get("skops_trusted_types") or [])
        send_by_value(set(sys.modules) - before, code)
        return model, declared
    if "python_function" not in flavours:
        raise XplainError(
            f"{folder} holds no flavour that Python can load", "save it with a pyfunc flavour"
        )
    return PyFunc(folder, inputs), declared


def _is_column(entry: dict[str, Any]) -> bool:
    return isinstance(entry.get("name"), str) and entry["type"] != "tensor"


def _check_python(folder: Path, saved: object) -> None:
    """Code that cloudpickle saved under another Python can crash this one."""
    if saved is None or str(saved).split(".")[:2] == list(platform.python_version_tuple()[:2]):
        return
    if any(b"cloudpickle" in file.read_bytes() for file in folder.glob("*.pkl")):
        raise XplainError(
            f"{folder} holds code from Python {saved}",
            f"give that Python with {option('python', 'PATH')}",
        )


class PyFunc:
    """Gives rows the exact types that the signature's `inputs` enforce."""

    def __init__(self, folder: Path, inputs: list[dict[str, Any]]) -> None:
        self._folder, self._inputs = folder.resolve(), inputs
        os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")  # xplain contacts no one.
        pyfunc = require("mlflow.pyfunc", "A custom MLflow model", "mlflow-skinny")
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")  # They are for the model's author.
                self._model = pyfunc.load_model(str(self._folder), suppress_warnings=True)
        except Exception as error:  # It runs the model's own code.
            raise XplainError(
                f"MLflow cannot load {folder} ({describe(error)})",
                "check that it is whole, and that its packages are there",
                [{"requirements": str(folder / "requirements.txt")}],
            ) from error
        self._tensor = inputs[0].get("tensor-spec") if len(inputs) == 1 else None
        shape = list(self._tensor["shape"]) if self._tensor else []
        self.n_features_in_ = shape[1] if len(shape) == 2 and shape[1] > 0 else None

    def predict(self, rows: Any) -> Any:
        if self._tensor:
            return self._model.predict(np.asarray(rows, self._tensor["dtype"]))
        rows = pd.DataFrame(rows).copy()
        for index, entry in enumerate(self._inputs[: rows.shape[1]]):
            rows[rows.columns[index]] = _as_type(rows.iloc[:, index], entry["type"])
        answer = self._model.predict(rows)
        return pd.DataFrame(answer) if isinstance(answer, dict) else answer

    def __reduce__(self) -> tuple[Any, ...]:
        """The folder's files travel, since a worker may be on another machine."""
        paths = [path for path in self._folder.rglob("*") if path.is_file()]
        files = {path.relative_to(self._folder).as_posix(): path.read_bytes() for path in paths}
        return _unpacked, (files, self._inputs)


def _unpacked(files: dict[str, bytes], inputs: list[dict[str, Any]]) -> PyFunc:
    folder = tempfile.TemporaryDirectory(prefix="xplain-")
    for name, content in files.items():
        Path(folder.name, name).parent.mkdir(parents=True, exist_ok=True)
        Path(folder.name, name).write_bytes(content)
    model = PyFunc(Path(folder.name), inputs)
    vars(model)["_temporary"] = folder  # It is removed with the model.
    return model


def _as_type(cells: pd.Series, name: str) -> pd.Series:
    """A value that does not fit the type is left for MLflow to refuse."""
    if name in ("float", "double"):
        return cells.astype(np.float32 if name == "float" else float)
    exact = {"integer": np.int32, "long": np.int64, "boolean": bool}
    if name in exact and cells.notna().all():
        whole = cells.astype(exact[name])
        return whole if (whole == cells).all() else cells
    return cells
