"""A custom MLflow model, called through MLflow itself."""

import os
import tempfile
import warnings
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from xplain_cli.core.errors import XplainError, describe, require
from xplain_cli.models.lineage import model_inputs, trace
from xplain_cli.models.loaders.recognition import AS_FUNCTION
from xplain_cli.models.model_code import model_code


def load_pyfunc(folder: Path, inputs: list[dict[str, Any]]) -> Any:
    """Load a custom MLflow model, whose signature has these `inputs`.

    If it seems only to pass on the labels of a classifier inside it, the result gives that
    classifier's probabilities.
    """
    model = PyFunc(folder, inputs)
    for inner in model.classifiers():
        with suppress(XplainError), model_code():
            row = _made_up_row(inner, inputs)
            if np.ravel(model.predict(row)).tolist() == np.ravel(inner.predict(row)).tolist():
                return WithProbabilities(model, inner)
    return model


def _made_up_row(classifier: Any, inputs: list[dict[str, Any]]) -> pd.DataFrame:
    """One row to try the classifier on: each column's first known level, or else 0."""
    names, width = model_inputs(classifier)
    names = names or [entry["name"] for entry in inputs if "name" in entry] or None
    columns = trace(classifier, width or len(inputs)).columns()
    cells = [column.levels[0] if column.levels else 0.0 for column in columns]
    return pd.DataFrame([cells], columns=names)


class WithProbabilities:
    """Gives the `inner` classifier's probabilities, or raises if its labels are not `whole`'s."""

    def __init__(self, whole: "PyFunc", inner: Any) -> None:
        self._whole = whole
        self._inner = inner
        self.classes_ = inner.classes_
        self.feature_names_in_, _ = model_inputs(inner)

    def predict_proba(self, rows: Any) -> Any:
        if (np.ravel(self._whole.predict(rows)) != np.ravel(self._inner.predict(rows))).any():
            raise XplainError(
                "The MLflow model's labels are not always those of the classifier inside it",
                f"for its probabilities, {AS_FUNCTION}",
            )
        return self._inner.predict_proba(rows)


class PyFunc:
    """A loaded MLflow model, which gives rows the exact types of the signature's `inputs`."""

    def __init__(self, folder: Path, inputs: list[dict[str, Any]]) -> None:
        self._folder = folder.resolve()
        self._inputs = inputs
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

    def classifiers(self) -> list[Any]:
        """The fitted classifiers with probabilities that this model is, or holds as attributes."""
        inside = []
        with suppress(Exception):  # MLflow raises its own for any other flavour.
            python_model = self._model.unwrap_python_model()
            inside.append(python_model)
            inside += vars(python_model).values()
        with suppress(Exception):
            inside.append(self._model.get_raw_model())
        return [
            thing
            for thing in inside
            if hasattr(thing, "predict_proba") and hasattr(thing, "classes_")
        ]

    def predict(self, rows: Any) -> Any:
        """Call the model. An input of the signature that has no name is matched by its position."""
        if self._tensor:
            return self._model.predict(np.asarray(rows, self._tensor["dtype"]))
        rows = pd.DataFrame(rows).copy()
        for place, entry in enumerate(self._inputs):
            for name in [entry["name"]] if "name" in entry else rows.columns[place : place + 1]:
                if name in rows:  # It need not be, unless it is required.
                    rows[name] = _as_type(rows[name], entry["type"])
        answer = self._model.predict(rows)
        return pd.DataFrame(answer) if isinstance(answer, dict) else answer

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle it as the folder's files, since a worker may be on another machine."""
        paths = [path for path in self._folder.rglob("*") if path.is_file()]
        files = {path.relative_to(self._folder).as_posix(): path.read_bytes() for path in paths}
        return _unpacked, (files, self._inputs)


def _unpacked(files: dict[str, bytes], inputs: list[dict[str, Any]]) -> PyFunc:
    """Write a pickled model's files to a temporary folder, and load it from there."""
    folder = tempfile.TemporaryDirectory(prefix="xplain-")
    for name, content in files.items():
        Path(folder.name, name).parent.mkdir(parents=True, exist_ok=True)
        Path(folder.name, name).write_bytes(content)
    model = PyFunc(Path(folder.name), inputs)
    vars(model)["_temporary"] = folder  # It is removed with the model.
    return model


def _as_type(cells: pd.Series, name: str) -> pd.Series:
    """The cells in the MLflow type of this name. If they do not fit, MLflow will refuse them."""
    if name in ("float", "double"):
        return cells.astype(np.float32 if name == "float" else float)
    exact = {"integer": np.int32, "long": np.int64, "boolean": bool}
    if name in exact and cells.notna().all():
        whole = cells.astype(exact[name])
        return whole if (whole == cells).all() else cells
    return cells
