"""An ONNX graph. One that ends in a tree or linear operator is read as a link over sums."""

from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from xplain_cli.core.arrays import Array
from xplain_cli.core.errors import ModelError, XplainError
from xplain_cli.core.text import names, quote
from xplain_cli.models import pairwise
from xplain_cli.models.adapters import onnx_operators as operators
from xplain_cli.models.adapters.base import PROBABILITY, RAW, SECONDS_PER_NODE, VALUE, Adapter
from xplain_cli.models.adapters.onnx_graph import Graph, attributes
from xplain_cli.models.column import NUMBER, Column, Kind
from xplain_cli.models.components import Decomposition
from xplain_cli.models.heads import Network
from xplain_cli.models.loaders.onnx import OnnxModel
from xplain_cli.models.model_code import model_code
from xplain_cli.models.sums import LinearTerms
from xplain_cli.models.trees import TreeEnsemble, UnsupportedModel

_KINDS = {"f": NUMBER, "b": Column(Kind.BOOLEAN), "O": Column(Kind.TEXT, filled=True)}


class Onnx(Adapter):
    def __reduce__(self) -> tuple[Any, ...]:
        return Onnx, (self.estimator,)  # What it has cached holds parts of the parsed graph.

    @cached_property
    def _graph(self) -> Graph:
        return Graph(self.estimator)

    @property
    def description(self) -> str:
        return f"ONNX {self._ending[0].op_type}" if self._ending else "ONNX graph"

    @cached_property
    def _outputs(self) -> tuple[list[str], list[str]]:
        """The outputs that hold scores, the likeliest first, and those that hold labels."""
        outputs = self.estimator.session.get_outputs()
        scores = [each.name for each in outputs if "float" in each.type or "double" in each.type]
        labels = [each.name for each in outputs if each.name not in scores]
        return sorted(scores, key=lambda name: "prob" not in name.lower()), labels

    def check_usable(self) -> None:
        if not self._outputs[0]:
            raise XplainError(
                f"The ONNX graph gives only labels, in {names(self._outputs[1])}",
                "export it with its probabilities or scores",
            )

    def notices(self) -> list[str]:
        first, *others = self._outputs[0]
        return [f"The ONNX output {quote(first)} is explained, not {names(others)}."] * bool(others)

    @cached_property
    def _scores(self) -> OnnxModel:
        """It stops short of any ZipMap, which would make a dict of each row."""
        name = self._outputs[0][0]
        maps = [node for node in self._graph.behind(name) if node.op_type == "ZipMap"]
        return self._graph.up_to(maps[0].input[0] if maps else name)

    @cached_property
    def _trial(self) -> Array | None:
        """The scores of one made-up row, since a graph does not say what its outputs mean."""
        cells = [
            column.levels[0] if column.levels else "" if column.kind == Kind.TEXT else 0
            for column in self.columns() or ()
        ]
        with suppress(ModelError), model_code():
            return np.ravel(self._scores.predict(pd.DataFrame([cells])))
        return None

    @cached_property
    def _gives_probabilities(self) -> bool:
        if (scores := self._trial) is None or not np.isfinite(scores).all():
            return "prob" in self._outputs[0][0].lower()
        return bool(len(scores) > 1 and scores.min() > -1e-5 and abs(scores.sum() - 1) < 1e-4)

    @cached_property
    def classes(self) -> list[Any] | None:
        scores, labels = self._outputs
        for node in (node for name in (scores[0], *labels) for node in self._graph.behind(name)):
            for name, value in attributes(node).items():
                if name.startswith("classlabels_") and len(value):
                    return list(value)
            table = self._graph.constants.get(node.input[0]) if node.input else None
            if (
                node.op_type == "ArrayFeatureExtractor"
                and table is not None
                and table.dtype.kind != "f"
            ):
                return list(table.ravel().tolist())
        trial = self._trial if self._gives_probabilities else None
        return None if trial is None else list(range(len(trial)))

    @cached_property
    def _ending(self) -> list[Any]:
        """The graph's last tree or linear operator and the nodes after it, or nothing."""
        kinds = operators.TREES + operators.LINEAR
        nodes = list(self._graph.behind(self._scores.output))
        places = [place for place, node in enumerate(nodes) if node.op_type in kinds]
        if not places or self._graph.variables(nodes[places[0]]) != nodes[places[0]].input[:1]:
            return []
        if nodes[places[0]].op_type in operators.DENSE and not self._layers(nodes[places[0]]):
            return []  # the end of a kernel method, or of a network with other layers
        return nodes[places[0] :: -1]

    def _layers(self, last: Any) -> list[Any]:
        """The nodes from the first dense layer to this one, if they are a plain network."""
        nodes: list[Any] = []
        for node in self._graph.behind(last.output[0]):
            if node.op_type not in operators.IN_NETWORKS or len(self._graph.variables(node)) != 1:
                break
            nodes.insert(0, node)
            if node.op_type in operators.DENSE and node.input[0] in self._graph.sources:
                return nodes
        return []

    @cached_property
    def _before_link(self) -> int | None:
        """How many nodes of `_ending` make the raw score. None if there is no link."""
        if self._ending and attributes(self._ending[0]).get("post_transform") in operators.LINKS:
            return 1
        return next((i for i, n in enumerate(self._ending) if n.op_type in operators.LINKS), None)

    @cached_property
    def _raw_scores(self) -> tuple[OnnxModel, slice]:
        """A graph, and which of its columns count. Binary trees make up their first class's."""
        assert self._before_link is not None
        core, last = self._ending[0], self._ending[self._before_link - 1]
        single = core.op_type in operators.TREES and operators.tree_outputs(attributes(core)) == 1
        return self._graph.up_to(last.output[-1], core), slice(-1 if single else 0, None)

    def has_link(self) -> bool:
        return self._before_link is not None

    def scale(self, raw: bool) -> str:
        if (raw and self.has_link()) or (self.classes and not self._gives_probabilities):
            return RAW
        return PROBABILITY if self.classes else VALUE

    @cached_property
    def _gives_pairwise_scores(self) -> bool:
        """A support vector classifier with no probabilities scores each pair of classes."""
        nodes = self._graph.behind(self._scores.output)
        last = next((n for n in nodes if n.op_type not in operators.KEEPING_VALUES), None)
        is_svm = last is not None and last.op_type == "SVMClassifier"
        return is_svm and not len(attributes(last).get("prob_a", ()))

    @property
    def gives_labels(self) -> bool:  # type: ignore[override]
        return bool(self.classes and self._outputs[1])

    def own_labels(self, rows: Any) -> Any:
        return self._graph.up_to(self._outputs[1][0]).predict(rows)

    def scores(self, rows: Any, scale: str) -> Any:
        if self._gives_pairwise_scores:
            scores, classes = self._scores.predict(rows), len(self.classes or ())
            # Of two classes, the first column is the second's score, and the other its negative.
            return (
                scores[:, 0] if classes == 2 else pairwise.votes(classes, scores.T.astype(float)).T
            )
        if scale != RAW or not self.has_link():
            return self._scores.predict(rows)
        model, columns = self._raw_scores
        return model.predict(rows).reshape(len(rows), -1)[:, columns]

    def names(self) -> list[str] | None:
        inputs = self.estimator.inputs
        by_column = len(inputs) > 1 and all(each.width in (1, None) for each in inputs)
        return [each.name for each in inputs] if by_column else None

    def width(self) -> int | None:
        widths = [each.width for each in self.estimator.inputs]
        return None if widths == [None] else sum(width or 1 for width in widths)

    def columns(self) -> list[Column] | None:
        if self.width() is None:
            return None
        columns = [
            _KINDS.get(each.dtype.kind, Column(Kind.INTEGER))
            for each in self.estimator.inputs
            for _ in range(each.width or 1)
        ]
        for index, levels in self._graph.text_levels().items():
            if columns[index].kind == Kind.TEXT and len(levels) > 1:  # An imputer knows just one.
                columns[index] = Column(Kind.LEVELS, levels, filled="" in levels)
        return columns

    def seconds_per_row(self) -> float:
        texts = sum(each.dtype.kind == "O" for each in self.estimator.inputs)
        if self._ending and self._ending[0].op_type in operators.TREES:
            trees = len(set(attributes(self._ending[0])["nodes_treeids"]))
            return float(3e-7 * (1 + texts) + trees * 8 * SECONDS_PER_NODE)
        return float(3e-7 * (1 + texts) + 5e-11 * len(self.estimator.content))

    def decompose(self, scale: str) -> Decomposition | None:
        if not self._ending:
            return None
        (core, *after), graph = self._ending, self._graph
        first, *later = self._layers(core) if core.op_type in operators.DENSE else [core]
        if (sources := graph.sources.get(first.input[0])) is None:
            raise UnsupportedModel(f"its ONNX graph may mix columns before its {core.op_type}")
        body: TreeEnsemble | LinearTerms | Network
        if later:
            body = operators.read_network([first, *later], graph.constants)
        elif core.op_type in operators.TREES:
            doubles = any(each.dtype == np.float64 for each in self.estimator.inputs)
            body = operators.read_trees(core, single_precision=not doubles)
        else:
            body = operators.read_terms(core, graph.constants)
        features = graph.up_to(first.input[0]).predict
        sums = Decomposition.of(replace(body, recode=features, sources=sources.ravel()))
        if scale == RAW and self._before_link is not None:
            after = after[: self._before_link - 1]
        elif (transform := attributes(core).get("post_transform", "NONE")) != "NONE":
            if transform not in operators.LINKS:
                raise UnsupportedModel(f"its ONNX graph has a {transform} link")
            sums = sums.then(operators.LINKS[transform])
        for node in after:
            sums = operators.followed_by(sums, node, graph.constants)
        return sums
