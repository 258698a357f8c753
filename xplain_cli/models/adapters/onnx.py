"""The adapter for an ONNX graph.

Its scores come from running the graph. To find its form, the nodes are followed back from the
output to the last tree or linear operator, called the core here. The nodes before the core encode
the columns, and those after it are the link.
"""

from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from xplain_cli.core.arrays import FloatArray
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

# What an input must hold, by the kind of its dtype. Any other kind holds integers.
_KINDS = {"f": NUMBER, "b": Column(Kind.BOOLEAN), "O": Column(Kind.TEXT, filled=True)}


class _Outputs(NamedTuple):
    """The names of a graph's outputs."""

    scores: list[str]  # Any that is named as a probability comes first. The first is explained.
    labels: list[str]


class _RawScores(NamedTuple):
    """A graph that stops before the link, and which of its output's columns count."""

    model: OnnxModel
    columns: slice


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
    def _outputs(self) -> _Outputs:
        outputs = self.estimator.session.get_outputs()
        scores = [
            output.name for output in outputs if "float" in output.type or "double" in output.type
        ]
        labels = [output.name for output in outputs if output.name not in scores]
        return _Outputs(sorted(scores, key=lambda name: "prob" not in name.lower()), labels)

    def check_usable(self) -> None:
        if not self._outputs.scores:
            raise XplainError(
                f"The ONNX graph gives only labels, in {names(self._outputs.labels)}",
                "export it with its probabilities or scores",
            )

    def notices(self) -> list[str]:
        first, *others = self._outputs.scores
        if not others:
            return []
        return [f"The ONNX output {quote(first)} is explained, not {names(others)}."]

    @cached_property
    def _score_model(self) -> OnnxModel:
        """The graph up to its scores, short of any ZipMap, which would make a dict of each row."""
        name = self._outputs.scores[0]
        maps = [node for node in self._graph.behind(name) if node.op_type == "ZipMap"]
        return self._graph.up_to(maps[0].input[0] if maps else name)

    @cached_property
    def _trial_scores(self) -> FloatArray | None:
        """The scores of one made-up row, since a graph does not say what its outputs mean."""
        cells = [_made_up_cell(column) for column in self.columns() or ()]
        with suppress(ModelError), model_code():
            return np.ravel(self._score_model.predict(pd.DataFrame([cells])))
        return None

    @cached_property
    def _gives_probabilities(self) -> bool:
        """Whether the trial row's scores are shares of 1. Without them, the output's name says."""
        scores = self._trial_scores
        if scores is None or not np.isfinite(scores).all():
            return "prob" in self._outputs.scores[0].lower()
        return bool(len(scores) > 1 and scores.min() > -1e-5 and abs(scores.sum() - 1) < 1e-4)

    @cached_property
    def classes(self) -> list[Any] | None:
        """The labels that the graph stores, or else positions if it gives probabilities."""
        for output in (self._outputs.scores[0], *self._outputs.labels):
            for node in self._graph.behind(output):
                labels = self._labels_in(node)
                if labels is not None:
                    return labels
        trial = self._trial_scores if self._gives_probabilities else None
        return None if trial is None else list(range(len(trial)))

    def _labels_in(self, node: Any) -> list[Any] | None:
        """The class labels in a node's attributes, or in the table from which it picks one."""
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
        return None

    @cached_property
    def _ending(self) -> list[Any]:
        """The core and then the nodes after it. Empty if there is no core that can be read."""
        kinds = operators.TREES + operators.LINEAR
        backwards = list(self._graph.behind(self._score_model.output))
        places = [place for place, node in enumerate(backwards) if node.op_type in kinds]
        if not places:
            return []
        core = backwards[places[0]]
        if self._graph.variables(core) != core.input[:1]:
            return []
        if core.op_type in operators.DENSE and not self._layers(core):
            return []  # the end of a kernel method, or of a network with other layers
        return backwards[places[0] :: -1]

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
        for place, node in enumerate(self._ending):
            if node.op_type in operators.LINKS:
                return place
        return None

    @cached_property
    def _raw_scores(self) -> _RawScores:
        assert self._before_link is not None
        core = self._ending[0]
        last = self._ending[self._before_link - 1]
        # Binary trees sum one score, the second class's, and make up a column for the first.
        is_single = (
            core.op_type in operators.TREES and operators.tree_outputs(attributes(core)) == 1
        )
        columns = slice(-1, None) if is_single else slice(0, None)
        return _RawScores(self._graph.up_to(last.output[-1], core), columns)

    def has_link(self) -> bool:
        return self._before_link is not None

    def scale(self, raw: bool) -> str:
        if (raw and self.has_link()) or (self.classes and not self._gives_probabilities):
            return RAW
        return PROBABILITY if self.classes else VALUE

    @cached_property
    def _gives_pairwise_scores(self) -> bool:
        """Whether it scores each pair of classes, as an SVM without probabilities does."""
        nodes = self._graph.behind(self._score_model.output)
        last = next((node for node in nodes if node.op_type not in operators.KEEPING_VALUES), None)
        is_svm = last is not None and last.op_type == "SVMClassifier"
        return is_svm and not len(attributes(last).get("prob_a", ()))

    @property
    def gives_labels(self) -> bool:  # type: ignore[override]
        return bool(self.classes and self._outputs.labels)

    def own_labels(self, rows: Any) -> Any:
        return self._graph.up_to(self._outputs.labels[0]).predict(rows)

    def scores(self, rows: Any, scale: str) -> Any:
        if self._gives_pairwise_scores:
            scores = self._score_model.predict(rows)
            classes = len(self.classes or ())
            if classes == 2:
                # The first column is the second class's score, and the other its negative.
                return scores[:, 0]
            return pairwise.votes(classes, scores.T.astype(float)).T
        if scale != RAW or not self.has_link():
            return self._score_model.predict(rows)
        model, columns = self._raw_scores
        return model.predict(rows).reshape(len(rows), -1)[:, columns]

    def names(self) -> list[str] | None:
        """The names of the graph's inputs, if it has one for each column."""
        inputs = self.estimator.inputs
        by_column = len(inputs) > 1 and all(
            graph_input.width in (1, None) for graph_input in inputs
        )
        return [graph_input.name for graph_input in inputs] if by_column else None

    def width(self) -> int | None:
        widths = [graph_input.width for graph_input in self.estimator.inputs]
        return None if widths == [None] else sum(width or 1 for width in widths)

    def columns(self) -> list[Column] | None:
        """What each column must hold, from its input's type and the texts that encoders know."""
        if self.width() is None:
            return None
        columns = [
            _KINDS.get(graph_input.dtype.kind, Column(Kind.INTEGER))
            for graph_input in self.estimator.inputs
            for _ in range(graph_input.width or 1)
        ]
        for index, levels in self._graph.text_levels().items():
            if columns[index].kind == Kind.TEXT and len(levels) > 1:  # An imputer knows just one.
                columns[index] = Column(Kind.LEVELS, levels, filled="" in levels)
        return columns

    def seconds_per_row(self) -> float:
        texts = sum(graph_input.dtype.kind == "O" for graph_input in self.estimator.inputs)
        if self._ending and self._ending[0].op_type in operators.TREES:
            trees = len(set(attributes(self._ending[0])["nodes_treeids"]))
            return float(3e-7 * (1 + texts) + trees * 8 * SECONDS_PER_NODE)
        # For any other graph, the size of its file stands for the work.
        return float(3e-7 * (1 + texts) + 5e-11 * len(self.estimator.content))

    def decompose(self, scale: str) -> Decomposition | None:
        """The core's sums, followed by the nodes after it. The RAW scale leaves the link off."""
        if not self._ending:
            return None
        core, *after = self._ending
        sums = self._read_core(core)
        transform = attributes(core).get("post_transform", "NONE")
        if scale == RAW and self._before_link is not None:
            after = after[: self._before_link - 1]
        elif transform != "NONE":
            if transform not in operators.LINKS:
                raise UnsupportedModel(f"its ONNX graph has a {transform} link")
            sums = sums.then(operators.LINKS[transform])
        for node in after:
            sums = operators.followed_by(sums, node, self._graph.constants)
        return sums

    def _read_core(self, core: Any) -> Decomposition:
        """The trees, terms or network that end in `core`. The nodes before them encode rows."""
        graph = self._graph
        first, *later = self._layers(core) if core.op_type in operators.DENSE else [core]
        sources = graph.sources.get(first.input[0])
        if sources is None:
            raise UnsupportedModel(f"its ONNX graph may mix columns before its {core.op_type}")
        body: TreeEnsemble | LinearTerms | Network
        if later:
            body = operators.read_network([first, *later], graph.constants)
        elif core.op_type in operators.TREES:
            takes_doubles = any(
                graph_input.dtype == np.float64 for graph_input in self.estimator.inputs
            )
            body = operators.read_trees(core, single_precision=not takes_doubles)
        else:
            body = operators.read_terms(core, graph.constants)
        encode = graph.up_to(first.input[0]).predict
        return Decomposition.of(replace(body, recode=encode, sources=sources.ravel()))


def _made_up_cell(column: Column) -> Any:
    """A value that the column should accept."""
    if column.levels:
        return column.levels[0]
    return "" if column.kind == Kind.TEXT else 0
