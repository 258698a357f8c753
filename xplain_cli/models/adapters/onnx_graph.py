"""Walk an ONNX graph: forwards for column lineage, and backwards for what makes an output."""

from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np
import onnx

from xplain_cli.core.arrays import Array
from xplain_cli.models.loaders.onnx import Input, OnnxModel

_CONSTANT = -1  # in place of an input column
_ELEMENTWISE = {
    *("Identity", "Cast", "Scaler", "Imputer", "Binarizer", "LabelEncoder", "CategoryMapper"),
    *("Add", "Sub", "Mul", "Div", "Pow", "Neg", "Abs", "Log", "Exp", "Sqrt", "Clip", "Min", "Max"),
    *("Where", "IsNaN", "Equal", "Less", "Greater", "LessOrEqual", "GreaterOrEqual"),
    *("Not", "And", "Or"),
}


def attributes(node: Any) -> dict[str, Any]:
    """With texts decoded, and a tensor under the name of the list that it stands in for."""

    def plain(value: Any) -> Any:
        if isinstance(value, onnx.TensorProto):
            return onnx.numpy_helper.to_array(value)
        if isinstance(value, list) and value and isinstance(value[0], bytes):
            return [each.decode() for each in value]
        return value.decode() if isinstance(value, bytes) else value

    return {
        each.name.removesuffix("_as_tensor"): plain(onnx.helper.get_attribute_value(each))
        for each in node.attribute
    }


class Graph:
    def __init__(self, model: OnnxModel) -> None:
        self._model = model
        self._proto = onnx.load_from_string(model.content)
        self.nodes = list(self._proto.graph.node)
        self._makers = {name: node for node in self.nodes for name in node.output}

    def __reduce__(self) -> tuple[Any, ...]:
        return Graph, (self._model,)

    @cached_property
    def constants(self) -> dict[str, Array]:
        found = {e.name: onnx.numpy_helper.to_array(e) for e in self._proto.graph.initializer}
        for node in self.nodes:
            if node.op_type == "Constant":
                found[node.output[0]] = np.asarray(*attributes(node).values())
        return found

    def variables(self, node: Any) -> list[str]:
        """The inputs of a node that are not constants."""
        return [name for name in node.input if name and name not in self.constants]

    def behind(self, name: str) -> Iterator[Any]:
        """The node that makes a tensor, then the one before it, and so on while there is one."""
        while (node := self._makers.get(name)) is not None:
            yield node
            variables = self.variables(node)
            first = self._makers.get(variables[0]) if variables else None
            if (
                node.op_type == "Concat"
                and first
                and first.op_type == "Sub"
                and first.input[1:] == variables[1:]
            ):
                variables = variables[1:]  # A binary classifier's 1 - p and p.
            if len(variables) != 1:
                return
            name = variables[0]

    def up_to(self, name: str, without_link: Any = None) -> OnnxModel:
        """The part that makes one tensor. The node `without_link` loses its `post_transform`."""
        proto = onnx.ModelProto()
        proto.CopyFrom(self._proto)
        needed = {name}
        for index, node in reversed(list(enumerate(self.nodes))):
            if node is without_link:
                for each in proto.graph.node[index].attribute:
                    if each.name == "post_transform":
                        each.s = b"NONE"
            if needed.isdisjoint(node.output):
                del proto.graph.node[index]
            needed.update(node.input if not needed.isdisjoint(node.output) else ())
            if any(each.HasField("g") for each in node.attribute):  # It may read any tensor.
                needed.update(self._makers)
        del proto.graph.output[:]
        proto.graph.output.add().name = name
        return OnnxModel(proto.SerializeToString(), name)

    @cached_property
    def sources(self) -> dict[str, Array]:
        """For each tensor whose cells each come from one input column: that column, for one row."""
        found, start = {}, 0
        inputs: list[Input] = self._model.inputs
        for each in inputs:
            columns = np.arange(start, start := start + (each.width or 1))
            if each.width or len(inputs) > 1:
                found[each.name] = columns if each.flat else columns[None]
        for node in self.nodes:
            if (variables := self.variables(node)) and all(name in found for name in variables):
                try:
                    found[node.output[0]] = self._through(node, found)
                except (ValueError, LookupError):  # It is not known to keep columns apart.
                    continue
        return found

    def _through(self, node: Any, found: dict[str, Array]) -> Array:
        kind, settings = node.op_type, attributes(node)
        if kind in _ELEMENTWISE:
            parts = [
                found[name] if name in found else np.full(self.constants[name].shape, _CONSTANT)
                for name in filter(None, node.input)
            ]
            stacked = np.stack(np.broadcast_arrays(*parts))
            merged = stacked.max(axis=0)
            if ((stacked != merged) & (stacked != _CONSTANT)).any():
                raise ValueError(kind)
            return np.asarray(merged)
        first = found[node.input[0]]
        match kind:
            case "Concat":
                return np.concatenate([found[name] for name in node.input], settings["axis"])
            case "Reshape":
                shape = self.constants[node.input[1]]
                return first.reshape([size or first.shape[i] for i, size in enumerate(shape)])
            case "Flatten":
                return first.reshape(1, -1)
            case "Gather":
                return np.take(first, self.constants[node.input[1]], settings.get("axis", 0))
            case "ArrayFeatureExtractor":
                return np.take(first, self.constants[node.input[1]].ravel(), -1)
            case "OneHotEncoder":
                levels = settings.get("cats_strings") or settings["cats_int64s"]
                return np.repeat(first[..., None], len(levels), -1)
        raise ValueError(kind)

    def text_levels(self) -> dict[int, tuple[str, ...]]:
        """By input column, the texts that its encoders know."""
        found: dict[int, list[str]] = defaultdict(list)
        for node in self.nodes:
            if node.op_type in ("OneHotEncoder", "LabelEncoder", "CategoryMapper"):
                columns, settings = np.unique(self.sources.get(node.input[0], ())), attributes(node)
                if len(columns) == 1:
                    levels = settings.get("cats_strings") or settings.get("keys_strings", [])
                    found[int(columns[0])] += levels
        return {column: tuple(dict.fromkeys(levels)) for column, levels in found.items()}
