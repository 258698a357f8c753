"""Walk an ONNX graph: forwards for column lineage, and backwards for what makes an output.

A graph lists its nodes in the order in which they run. A node has an `op_type`, attributes, and the
names of the tensors that are its `input` and `output`. Constant tensors are the graph's
initializers, and the outputs of Constant nodes.
"""

from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np
import onnx

from xplain_cli.core.arrays import Array, IndexArray
from xplain_cli.models.loaders.onnx import Input, OnnxModel

_CONSTANT = -1  # in place of an input column
# The operators in which a cell of the output depends only on the same cell of each input.
_ELEMENTWISE = {
    *("Identity", "Cast", "Scaler", "Imputer", "Binarizer", "LabelEncoder", "CategoryMapper"),
    *("Add", "Sub", "Mul", "Div", "Pow", "Neg", "Abs", "Log", "Exp", "Sqrt", "Clip", "Min", "Max"),
    *("Where", "IsNaN", "Equal", "Less", "Greater", "LessOrEqual", "GreaterOrEqual"),
    *("Not", "And", "Or"),
}


def attributes(node: Any) -> dict[str, Any]:
    """A node's attributes by name, as Python values with their texts decoded.

    A tensor such as "base_values_as_tensor" goes under the name of the list that it stands in for.
    """

    def plain(value: Any) -> Any:
        if isinstance(value, onnx.TensorProto):
            return onnx.numpy_helper.to_array(value)
        if isinstance(value, list) and value and isinstance(value[0], bytes):
            return [text.decode() for text in value]
        return value.decode() if isinstance(value, bytes) else value

    return {
        attribute.name.removesuffix("_as_tensor"): plain(onnx.helper.get_attribute_value(attribute))
        for attribute in node.attribute
    }


class Graph:
    """The parsed graph of an ONNX model."""

    def __init__(self, model: OnnxModel) -> None:
        self._model = model
        self._proto = onnx.load_from_string(model.content)
        self.nodes = list(self._proto.graph.node)
        self._producers = {name: node for node in self.nodes for name in node.output}

    def __reduce__(self) -> tuple[Any, ...]:
        return Graph, (self._model,)

    @cached_property
    def constants(self) -> dict[str, Array]:
        """The constant tensors, by name."""
        initializers = self._proto.graph.initializer
        constants = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in initializers}
        for node in self.nodes:
            if node.op_type == "Constant":
                constants[node.output[0]] = np.asarray(*attributes(node).values())
        return constants

    def variables(self, node: Any) -> list[str]:
        """The inputs of a node that are not constants."""
        return [name for name in node.input if name and name not in self.constants]

    def behind(self, name: str) -> Iterator[Any]:
        """The node that makes a tensor, then the one before it, and so on while there is one.

        It stops at an input of the graph, and at a node that joins several tensors.
        """
        while name in self._producers:
            node = self._producers[name]
            yield node
            variables = self.variables(node)
            if self._joins_two_classes(node, variables):
                variables = variables[1:]
            if len(variables) != 1:
                return
            name = variables[0]

    def _joins_two_classes(self, node: Any, variables: list[str]) -> bool:
        """Whether the node puts a binary classifier's 1 - p and p side by side."""
        if node.op_type != "Concat" or not variables:
            return False
        first = self._producers.get(variables[0])
        return bool(first and first.op_type == "Sub" and first.input[1:] == variables[1:])

    def up_to(self, name: str, without_link: Any = None) -> OnnxModel:
        """The part of the graph that makes the tensor `name`, as a model that can be run.

        The node `without_link` loses its `post_transform`, and so gives raw scores.
        """
        proto = onnx.ModelProto()
        proto.CopyFrom(self._proto)
        needed = {name}
        for index, node in reversed(list(enumerate(self.nodes))):
            if node is without_link:
                for attribute in proto.graph.node[index].attribute:
                    if attribute.name == "post_transform":
                        attribute.s = b"NONE"
            if needed.isdisjoint(node.output):
                del proto.graph.node[index]
            else:
                needed.update(node.input)
            # A subgraph, such as the branch of an If, may read any tensor.
            if any(attribute.HasField("g") for attribute in node.attribute):
                needed.update(self._producers)
        del proto.graph.output[:]
        proto.graph.output.add().name = name
        return OnnxModel(proto.SerializeToString(), name)

    @cached_property
    def sources(self) -> dict[str, IndexArray]:
        """The input column behind each cell of a tensor, in the shape that it has for one row.

        Only the tensors in which no cell mixes columns are listed, by name.
        """
        sources = {}
        start = 0
        inputs: list[Input] = self._model.inputs
        for graph_input in inputs:
            columns = np.arange(start, start + (graph_input.width or 1))
            start += len(columns)
            if graph_input.width or len(inputs) > 1:
                sources[graph_input.name] = columns if graph_input.flat else columns[None]
        for node in self.nodes:
            variables = self.variables(node)
            if variables and all(name in sources for name in variables):
                try:
                    sources[node.output[0]] = self._output_sources(node, sources)
                except (ValueError, LookupError):  # It is not known to keep columns apart.
                    continue
        return sources

    def _output_sources(self, node: Any, sources: dict[str, IndexArray]) -> IndexArray:
        """The input column behind each cell of a node's output. Raises if it may mix columns."""
        kind = node.op_type
        settings = attributes(node)
        if kind in _ELEMENTWISE:
            parts = [
                sources[name] if name in sources else np.full(self.constants[name].shape, _CONSTANT)
                for name in filter(None, node.input)
            ]
            stacked = np.stack(np.broadcast_arrays(*parts))
            merged = stacked.max(axis=0)
            if ((stacked != merged) & (stacked != _CONSTANT)).any():
                raise ValueError(kind)
            return np.asarray(merged)
        first = sources[node.input[0]]
        match kind:
            case "Concat":
                return np.concatenate([sources[name] for name in node.input], settings["axis"])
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
        by_column: dict[int, list[str]] = defaultdict(list)
        for node in self.nodes:
            if node.op_type in ("OneHotEncoder", "LabelEncoder", "CategoryMapper"):
                columns = np.unique(self.sources.get(node.input[0], ()))
                settings = attributes(node)
                if len(columns) == 1:
                    levels = settings.get("cats_strings") or settings.get("keys_strings", [])
                    by_column[int(columns[0])] += levels
        return {column: tuple(dict.fromkeys(levels)) for column, levels in by_column.items()}
