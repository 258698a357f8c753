"""The adapter for CatBoost, as a classifier, a regressor or the bare CatBoost class.

The trees are read from `save_model(format="json")`. There "features_info" describes the inputs, and
the trees are either "oblivious_trees", which are symmetric, or nested "trees". The raw score is the
sum of their leaves, scaled and shifted by "scale_and_bias".
"""

import copy
import tempfile
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import catboost
import numpy as np
import orjson
import pandas as pd

from xplain_cli.core.arrays import FloatArray
from xplain_cli.models import links
from xplain_cli.models.adapters.base import (
    PROBABILITY,
    RAW,
    RISK,
    SECONDS_PER_NODE,
    TIME,
    VALUE,
    Adapter,
)
from xplain_cli.models.adapters.catboost_combinations import read_combined
from xplain_cli.models.adapters.catboost_counters import CategoryFeatures
from xplain_cli.models.adapters.catboost_labels import discover_labels
from xplain_cli.models.blanks import BlankHistory
from xplain_cli.models.column import NUMBER, Column, Kind
from xplain_cli.models.components import Decomposition
from xplain_cli.models.table_view import TableView
from xplain_cli.models.trees import Tree, TreeEnsemble, UnsupportedModel

# Names of losses.
_LOG_LINKED = ("Poisson", "Tweedie")
_UNCERTAIN = "RMSEWithUncertainty"  # It predicts a mean and a variance.
_LINKED = (*_LOG_LINKED, _UNCERTAIN)  # the regression losses that have a link
_SIGMOID_EACH = ("MultiClassOneVsAll", "MultiLogloss", "MultiCrossEntropy")  # and no softmax
# From a split in the JSON to its feature, its threshold, and whether a blank goes left.
_ReadSplit = Callable[[dict[str, Any]], tuple[int, float, bool]]


class CatBoost(Adapter):
    cuts_midway = True

    def check_usable(self) -> None:
        if not self.estimator.is_fitted():
            raise self.unfitted()

    @cached_property
    def _parameters(self) -> dict[str, Any]:
        if "params" not in self.estimator.get_metadata():  # as after `sum_models`
            return {}
        return dict(self.estimator.get_all_params())

    @cached_property
    def _loss(self) -> str:
        """The name of the loss without its settings, or "" if the model stored none."""
        return str(self._parameters.get("loss_function", "")).partition(":")[0]

    @cached_property
    def classes(self) -> list[Any] | None:
        """The stored labels, or positions for a classifier that has none. None for a regressor."""
        # Without a loss, only the classifier's class has a link. The others predict the raw score.
        is_classifier = isinstance(self.estimator, catboost.CatBoostClassifier)
        classes = []
        if self._loss or is_classifier:
            classes = np.asarray(self.estimator.classes_).tolist()
        if not classes and (is_classifier or self._loss == "CrossEntropy"):
            _, bias = self.estimator.get_scale_and_bias()  # There is a bias for each output.
            return list(range(max(2, np.size(bias))))
        return classes or None

    def notices(self) -> list[str]:
        variance = "Output 0 is the prediction, and output 1 its variance."
        return {"Cox": [RISK], "SurvivalAft": [TIME], _UNCERTAIN: [variance]}.get(self._loss, [])

    @property
    def multilabel(self) -> bool:
        return self._loss in ("MultiLogloss", "MultiCrossEntropy")

    def decision_threshold(self) -> float | None:
        threshold = self.estimator.get_metadata().get("binclass_probability_threshold")
        return None if threshold is None else float(threshold)

    def has_link(self) -> bool:
        # The bare class predicts the raw score, whatever the loss.
        regressor = isinstance(self.estimator, catboost.CatBoostRegressor)
        return self.classes is not None or (regressor and self._loss in _LINKED)

    def scale(self, raw: bool) -> str:
        if (raw and self.has_link()) or (self._loss in _LINKED and not self.has_link()):
            return RAW
        return PROBABILITY if self.classes else VALUE

    def scores(self, rows: Any, scale: str) -> Any:
        if scale == VALUE:
            return self.estimator.predict(rows, thread_count=1)
        kind = "RawFormulaVal" if scale == RAW else "Probability"
        return self.estimator.predict(rows, prediction_type=kind, thread_count=1)

    def link_after_offset(self) -> links.Link | None:
        if not self.has_link():
            return None
        return links.sigmoid if self.classes else np.exp

    def may_need_offset(self) -> bool:
        return self._loss in _LOG_LINKED

    def has_spare_rounds(self) -> bool:
        best = self.estimator.get_best_iteration() if self.estimator.is_fitted() else None
        return best is not None and bool(best + 1 < self.estimator.tree_count_)

    def copy_using(self, rounds: str) -> Any:
        chosen = copy.deepcopy(self.estimator)
        if rounds == "best":
            chosen.shrink(self.estimator.get_best_iteration() + 1)
        return chosen

    def as_logged_by_mlflow(self, flavour: Mapping[str, Any], file: Path) -> Any:
        logged = flavour.get("model_type")
        is_known = logged in ("CatBoost", "CatBoostClassifier", "CatBoostRegressor")
        if not is_known or logged == type(self.estimator).__name__:
            return self.estimator
        model = getattr(catboost, str(logged))()
        return model.load_model(str(file), flavour.get("save_format", "cbm"))

    def blank_history(self) -> BlankHistory:
        """Which inputs had blanks in training. CatBoost treats NaN "AsIs" in the others."""
        # Its only public form of this record is an export of the whole model.
        treatments = self.estimator._object._get_nan_treatments()
        seen = frozenset(index for index, treatment in treatments.items() if treatment != "AsIs")
        borders = self.estimator.get_borders()
        split_on = frozenset(index for index in borders if len(borders[index]))
        return BlankHistory(seen, split_on - seen)

    def names(self) -> list[str] | None:
        names = list(self.estimator.feature_names_)
        return None if names == [str(i) for i in range(len(names))] else names

    def width(self) -> int:
        return len(self.estimator.feature_names_)

    def columns(self) -> list[Column]:
        columns = [NUMBER] * self.width()
        for index in self.estimator.get_cat_feature_indices():
            columns[index] = Column(Kind.LABEL)
        for index in self.estimator.get_text_feature_indices():
            columns[index] = Column(Kind.TEXT)
        return columns

    def ignored_columns(self) -> list[int]:
        return list(self._parameters.get("ignored_features", ()))

    def complete_columns(
        self, columns: list[Column], sources: list[int | None], table: TableView
    ) -> list[Column]:
        """The columns with each category's labels, which CatBoost stores only as hashes."""
        labelled = [i for i in sources if i is not None and columns[i].kind == Kind.LABEL]
        ignored = {sources[place] for place in self.ignored_columns()}.intersection(labelled)
        # CatBoost refuses a blank label even in a column that it ignores. Any other label will do.
        columns = [
            replace(column, blank="") if index in ignored else column
            for index, column in enumerate(columns)
        ]
        labelled = [index for index in labelled if index not in ignored]
        # Another member of an ensemble may have found them already.
        labelled = [index for index in labelled if not columns[index].levels]
        return discover_labels(columns, labelled, table) if labelled else columns

    def _all_numbers(self) -> bool:
        return all(column == NUMBER for column in self.columns())

    def as_numbers(self, rows: Any) -> Any:
        if isinstance(rows, pd.DataFrame) and self._all_numbers():
            return rows.to_numpy(float, na_value=np.nan)
        return rows

    def absent_value(self) -> float | None:
        return 0.0 if self._all_numbers() else None

    def seconds_per_row(self) -> float:
        labels = len(self.estimator.get_cat_feature_indices())
        return float(5e-7 + self.estimator.tree_count_ * SECONDS_PER_NODE + labels * 5e-7)

    def decompose(self, scale: str) -> Decomposition:
        sums = self._sums
        if scale == PROBABILITY:
            exclusive = sums.outputs > 1 and self._loss not in _SIGMOID_EACH
            return sums.then(links.softmax if exclusive else links.sigmoid)
        link: links.Link = _mean_and_variance if self._loss == _UNCERTAIN else np.exp
        return sums.then(link if scale == VALUE and self.has_link() else None)

    @cached_property
    def _sums(self) -> Decomposition:
        """The form of the raw scores, read from the model's JSON."""
        model = self.estimator
        if model.get_text_feature_indices() or model.get_embedding_feature_indices():
            raise UnsupportedModel("it computes features from text or embeddings")
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "model.json")
            try:
                model.save_model(str(path), format="json")
            except catboost.CatBoostError as error:  # such as for a leaf that is NaN
                raise UnsupportedModel("CatBoost cannot write out its trees") from error
            dump = orjson.loads(path.read_bytes())
            counters = dump["features_info"].get("ctrs", ())
            if any(len(counter["elements"]) > 1 for counter in counters):
                return Decomposition.of(read_combined(dump))
            recode = None if self._all_numbers() else CategoryFeatures(dump, self.width(), path)
        return Decomposition.of(_read_trees(dump, recode))


def _read_trees(dump: dict[str, Any], recode: CategoryFeatures | None) -> TreeEnsemble:
    """The trees in a model's JSON. `recode` makes features of its categories, if it has any."""
    float_features = dump["features_info"].get("float_features", ())
    floats = {entry["feature_index"]: entry for entry in float_features}

    def read_split(split: dict[str, Any]) -> tuple[int, float, bool]:
        if recode and split["split_type"] != "FloatFeature":
            return recode.tests[split["split_index"]]
        entry = floats[split["float_feature_index"]]
        missing_left = entry["nan_value_treatment"] != "AsTrue"
        return entry["flat_feature_index"], float(np.float32(split["border"])), missing_left

    weight, bias = dump["scale_and_bias"]
    trees = [_symmetric_tree(tree, read_split, weight) for tree in dump.get("oblivious_trees", [])]
    trees += [_nested_tree(tree, read_split, weight) for tree in dump.get("trees", [])]
    with_blanks = [entry["flat_feature_index"] for entry in floats.values() if entry["has_nans"]]
    return TreeEnsemble(
        trees,
        np.zeros(trees[0].value.shape[1]) + (bias or 0.0),
        single_precision=True,
        recode=recode,
        sources=recode.sources if recode else None,
        saw_blanks=frozenset(with_blanks),
    )


def _mean_and_variance(sums: FloatArray) -> FloatArray:
    """The link of RMSEWithUncertainty. Its second sum is the log of the standard deviation."""
    return np.stack([sums[0], np.exp(2 * sums[1])])


def _symmetric_tree(tree: dict[str, Any], read_split: _ReadSplit, weight: float) -> Tree:
    """One of the JSON's "oblivious_trees" as a full binary tree, with its leaves times `weight`.

    It has one of "splits" for each level. Its "leaf_values" are (leaves, outputs), flattened.
    """
    # Split i sets bit i of the leaf's number, so the last split is the root.
    by_level = np.array([read_split(split) for split in reversed(tree["splits"] or [])])
    depth = len(by_level)
    leaves = 2**depth
    by_node = np.repeat(by_level.reshape(-1, 3), 2 ** np.arange(depth), axis=0)
    feature, threshold, missing_left = np.vstack([by_node, np.zeros((leaves, 3))]).T

    # Nodes are numbered level by level, so the leaves come last.
    node = np.arange(2 * leaves - 1)
    left = np.where(node < leaves - 1, 2 * node + 1, -1)
    leaf_values = np.reshape(tree["leaf_values"], (leaves, -1)) * weight
    value = np.vstack([np.zeros_like(leaf_values[1:]), leaf_values])

    leaf_weights = np.array(tree.get("leaf_weights", ()), float)
    cover = None
    if len(leaf_weights) == leaves:
        cover = np.concatenate(
            [leaf_weights.reshape(2**level, -1).sum(axis=1) for level in range(depth + 1)]
        )
    return Tree(
        left, left + 1, feature.astype(int), threshold, missing_left > 0, value, cover=cover
    )


def _nested_tree(root: dict[str, Any], read_split: _ReadSplit, weight: float) -> Tree:
    """One of the JSON's "trees", with its leaves times `weight`.

    An entry has a "split" with "left" and "right" entries, or is a leaf with a "value".
    """
    entries = [root]
    nodes = []  # for each: its left child, feature, threshold and whether a blank goes left
    leaves = {}
    for node, entry in enumerate(entries):  # The list grows as it is read.
        if "split" in entry:
            nodes.append((len(entries), *read_split(entry["split"])))
            entries += [entry["left"], entry["right"]]
        else:
            nodes.append((-1, 0, 0.0, False))
            leaves[node] = np.atleast_1d(entry["value"]) * weight
    outputs = len(leaves[len(nodes) - 1])  # The last node is always a leaf.
    value = np.zeros((len(nodes), outputs))
    value[list(leaves)] = list(leaves.values())
    left, feature, threshold, missing_left = map(np.array, zip(*nodes, strict=True))
    return Tree(left, left + 1, feature, threshold, missing_left, value)
