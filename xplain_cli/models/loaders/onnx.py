"""An ONNX file, run by onnxruntime. It holds a graph of operators, and no code."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from xplain_cli.core.arrays import Array
from xplain_cli.core.errors import ModelError, XplainError, describe, require
from xplain_cli.core.text import quote
from xplain_cli.models.loaders.recognition import AS_FUNCTION, damaged

_TYPES = {"float": "float32", "double": "float64", "string": "object"}  # where NumPy's name differs


@dataclass(frozen=True)
class Input:
    """One of the tensors that a graph takes."""

    name: str
    dtype: np.dtype[Any]
    width: int | None  # None if the graph leaves it open
    flat: bool  # one column, with no second axis
    rows: int | None  # the only number of rows that it takes, if that is fixed


class OnnxModel:
    """A serialised graph. `predict` gives its output called `output`.

    A graph that was just loaded has no `output` chosen, and cannot predict. The adapter cuts from
    it one that can, with `up_to`.
    """

    def __init__(self, content: bytes, output: str = "") -> None:
        self.content = content
        self.output = output

    def __reduce__(self) -> tuple[Any, ...]:
        return OnnxModel, (self.content, self.output)

    @cached_property
    def session(self) -> Any:
        """The onnxruntime session that runs the graph, on one core."""
        os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # xplain contacts no one.
        runtime = require("onnxruntime", "An ONNX file")
        runtime.disable_telemetry_events()
        settings = runtime.SessionOptions()
        settings.intra_op_num_threads = 1  # xplain shares out the cores itself.
        settings.log_severity_level = 4  # Its errors reach us as exceptions.
        return runtime.InferenceSession(self.content, settings, ["CPUExecutionProvider"])

    @cached_property
    def inputs(self) -> list[Input]:
        return [_as_input(declared) for declared in self.session.get_inputs()]

    def predict(self, rows: Any) -> Array:
        """Run the graph on a table, whose columns fill its inputs in order."""
        feed = dict(self._feed(rows))
        batch_size = self.inputs[0].rows
        if batch_size is None:
            return np.asarray(self.session.run([self.output], feed)[0])
        size = len(rows)
        answers = []
        for start in range(0, size, batch_size):  # The last row fills up the last batch.
            places = np.minimum(np.arange(start, start + batch_size), size - 1)
            batch = {name: values[places] for name, values in feed.items()}
            answers.append(self.session.run([self.output], batch)[0])
        return np.concatenate(answers)[:size]

    def _feed(self, rows: Any) -> Iterator[tuple[str, Array]]:
        """Yield each input's name, and its run of the table's columns in the type that it takes."""
        table = rows.iloc if isinstance(rows, pd.DataFrame) else rows
        start = 0
        for tensor in self.inputs:
            # One of open width takes the whole table if it is alone, and otherwise one column.
            end = start + (tensor.width or (rows.shape[1] if len(self.inputs) == 1 else 1))
            values = np.ascontiguousarray(_as_type(np.asarray(table[:, start:end]), tensor))
            yield tensor.name, values.ravel() if tensor.flat else values
            start = end


def _as_input(declared: Any) -> Input:
    """Read onnxruntime's description of an input, and refuse one that a table cannot fill."""
    if not declared.type.startswith("tensor") or len(declared.shape) > 2:
        raise XplainError(
            f"The ONNX input {quote(declared.name)} is no table, but a {declared.type} of shape "
            f"{declared.shape}",
            AS_FUNCTION,
        )
    element = declared.type[len("tensor(") : -1]
    dtype = np.dtype(_TYPES.get(element, element))
    sizes = [size if isinstance(size, int) and size > 0 else None for size in declared.shape]
    rows, width, *_ = [*sizes, None, None]
    flat = len(sizes) == 1
    return Input(declared.name, dtype, width=1 if flat else width, flat=flat, rows=rows)


def _as_type(cells: Array, wanted: Input) -> Array:
    """The cells in an input's type. Only a type of floats may round them."""
    if wanted.dtype.kind == "O":  # A text tensor has no blank but the empty text.
        return np.where(pd.isna(cells), "", cells.astype(object))
    if cells.dtype.kind == "O":
        cells = np.where(pd.isna(cells), np.nan, cells)
    values = cells.astype(wanted.dtype)
    if wanted.dtype.kind != "f" and (values != cells).any():
        raise ModelError(f"The model takes only {wanted.dtype} values for {quote(wanted.name)}")
    return values


def load_onnx(path: Path) -> OnnxModel:
    """Load an ONNX file, and check that onnxruntime can run it."""
    onnx = require("onnx", "An ONNX file")
    try:
        graph = onnx.load(path, format="protobuf")  # with any weights that lie beside it
        model = OnnxModel(graph.SerializeToString())
    except Exception as error:  # protobuf's, onnx's or the system's
        raise damaged(path, "ONNX", error) from error
    try:
        model.session  # noqa: B018 - it checks the graph
    except XplainError:
        raise
    except Exception as error:  # onnxruntime's errors have no common class.
        raise XplainError(
            f"{path} is damaged, or onnxruntime cannot run it ({describe(error)})",
            "export it again, or run: pip install --upgrade onnxruntime",
        ) from error
    return model
