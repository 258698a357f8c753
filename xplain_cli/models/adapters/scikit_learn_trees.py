"""Read scikit-learn's trees, forests and gradient boosting.

A decision tree's `tree_` has arrays by node, with a `value` of (nodes, targets, classes). Histogram
boosting has `_predictors`: for each round, a tree for each output, whose `nodes` is a record array.
Those and native categories are private. If a release moves them, `read` raises AttributeError, and
the model is explained through its own predict.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from xplain_cli.core.arrays import Array, FloatArray, IndexArray
from xplain_cli.models.structure import is_a
from xplain_cli.models.trees import Tree, TreeEnsemble, UnsupportedModel

_TREES_FOR_BLANKS = 20  # how many trees are searched for signs of blanks in training
# The values of `tree_.split_kind` for a split on a category.
_BITSET = 1  # A bitset has the codes that go left.
_HASHED = 2  # A hash of the code says which way it goes.


def read(model: Any) -> TreeEnsemble | None:
    """The trees that sum to the decision function or prediction, if the model has any."""
    if is_a(model, "BaseDecisionTree"):
        return _forest(model, [model])
    if is_a(model, "ForestClassifier", "ForestRegressor"):
        return _forest(model, model.estimators_)
    if is_a(model, "BaseGradientBoosting"):
        return _gradient_boosting(model)
    if is_a(model, "BaseHistGradientBoosting"):
        return _histogram_boosting(model)
    return None


def nodes_passed(model: Any) -> float:
    """About how many nodes one prediction visits: 0 for a model without trees."""
    if is_a(model, "BaseHistGradientBoosting"):
        trees = model.n_iter_ * model.n_trees_per_iteration_
        sizes = [2 * (model.max_leaf_nodes or 31)] * trees  # 31 is its default.
    elif is_a(model, "BaseForest", "BaseGradientBoosting", "IsolationForest"):
        sizes = [tree.tree_.node_count for tree in np.ravel(np.array(model.estimators_, object))]
    else:
        sizes = [model.tree_.node_count] if is_a(model, "BaseDecisionTree") else []
    balanced_depths = np.log2(np.add(sizes, 1))
    return float(balanced_depths.sum() * 1.5)  # Real trees are deeper than balanced ones.


def category_levels(model: Any) -> dict[int, Array]:
    """The levels of each column that the model itself treats as a category."""
    flags = getattr(model, "is_categorical_", None)
    # Before 1.4, categories are given as codes, and stay where they are.
    if flags is None or not flags.any() or not hasattr(model, "_preprocessor"):
        return {}
    _, encoder, _ = model._preprocessor.transformers_[0]
    return dict(zip(np.flatnonzero(flags).tolist(), encoder.categories_, strict=True))


def _recode(levels: dict[int, Array], rows: Any) -> FloatArray:
    """(rows, inputs) numbers, with codes for the columns in `levels`. An unknown level is NaN."""
    frame = pd.DataFrame(rows)
    numbers = np.empty(frame.shape, order="F")
    for index, (_, cells) in enumerate(frame.items()):
        if index in levels:
            known = pd.Index(levels[index], dtype=object).dropna()
            codes = known.get_indexer(pd.Index(cells, dtype=object))
            numbers[:, index] = np.where(codes < 0, np.nan, codes)
        else:
            numbers[:, index] = cells.to_numpy(float, na_value=np.nan)
    return numbers


def _set_bits(words: IndexArray) -> list[int]:
    """The places of the ones in a bitset of 32-bit words."""
    bits = np.unpackbits(words.astype("<u4").view(np.uint8), bitorder="little")
    return list(np.flatnonzero(bits).tolist())


def _hashed_codes(seed: int, levels: int) -> list[int]:
    """The codes that an extra tree sends left: those whose lowbias32 hash is odd."""
    bits = np.arange(levels, dtype=np.uint32) ^ np.uint32(seed)
    for shift, factor in ((16, 0x7FEB352D), (15, 0x846CA68B), (16, 1)):
        bits = (bits ^ (bits >> np.uint32(shift))) * np.uint32(factor)
    return list(np.flatnonzero(bits & np.uint32(1)).tolist())


def _tree(estimator: Any, weight: float, levels: dict[int, Array], output: int = 0) -> Tree:
    """A fitted decision tree, with its values times `weight`. A classifier's are class shares.

    `levels` has those of the model's category columns, and `output` is the first that it adds to.
    """
    tree = estimator.tree_
    categories: dict[int, Sequence[int]] = {}
    if levels:
        kinds = tree.split_kind
        words = tree._left_cat_bitset
        features = tree.feature
        for node in np.flatnonzero(kinds == _BITSET).tolist():
            categories[node] = _set_bits(words[node])
        for node in np.flatnonzero(kinds == _HASHED).tolist():
            categories[node] = _hashed_codes(words[node][0], len(levels[features[node]]))
    value = tree.value
    if hasattr(estimator, "classes_"):  # Before 1.4, these are counts.
        value = value / np.maximum(value.sum(axis=2, keepdims=True), 1e-300)
    # A classifier of several labels has two classes for each, and the second is the output.
    value = value[:, :, -1] if tree.n_outputs > 1 else value[:, 0]
    left_is_larger = (
        tree.n_node_samples[tree.children_left] > tree.n_node_samples[tree.children_right]
    )
    return Tree(
        tree.children_left,
        tree.children_right,
        tree.feature,
        tree.threshold,
        getattr(tree, "missing_go_to_left", left_is_larger),  # Before 1.3, it takes no blanks.
        value * weight,
        output,
        categories,
        tree.n_node_samples,
    )


def _forest(model: Any, estimators: list[Any]) -> TreeEnsemble:
    """The mean of these decision trees."""
    levels = category_levels(model)
    trees = [_tree(estimator, 1 / len(estimators), levels) for estimator in estimators]
    recode = partial(_recode, levels) if levels else None
    start = np.zeros(trees[0].value.shape[1])
    return TreeEnsemble(
        trees, start, single_precision=True, recode=recode, saw_blanks=_saw_blanks(trees)
    )


def weighted_votes(model: Any) -> TreeEnsemble:
    """The trees that sum to AdaBoost's score for each class.

    Source: Zhu and others, Multi-class AdaBoost (2009).
    """
    classes = model.n_classes_
    total = model.estimator_weights_.sum()
    against_others = 1 / (classes - 1) if _votes_are_centred(model) else 0.0
    trees = []
    for estimator, weight in zip(model.estimators_, model.estimator_weights_, strict=False):
        tree = _tree(estimator, 1.0, {})
        if getattr(model, "algorithm", "SAMME") == "SAMME.R":
            logs = np.log(np.maximum(tree.value, np.finfo(float).eps))
            votes = (classes - 1) * (logs - logs.mean(axis=1, keepdims=True))
        else:
            votes = np.eye(classes)[tree.value.argmax(axis=1)]
            votes = weight * (votes - (1 - votes) * against_others)
        trees.append(replace(tree, value=votes / total))
    return TreeEnsemble(trees, np.zeros(classes), single_precision=True)


def _votes_are_centred(model: Any) -> bool:
    """Whether an AdaBoost vote also counts against the other classes, as in later versions.

    The first tree's scores for any one row show it.
    """
    row = pd.DataFrame(
        np.zeros((1, model.n_features_in_)), columns=getattr(model, "feature_names_in_", None)
    )
    scores = next(model.staged_decision_function(row))
    if model.n_classes_ == 2:
        return bool(np.isclose(np.abs(scores).max(), 2))
    return bool(np.isclose(scores.sum(), 0))


def _saw_blanks(trees: list[Tree]) -> frozenset[int]:
    """The features with a split that sends blanks to the smaller child, in the first trees.

    Where training saw no blanks, they follow the larger share of the rows.
    """
    features: set[int] = set()
    for tree in trees[:_TREES_FOR_BLANKS]:
        count = np.asarray(tree.cover)
        to_smaller = np.where(
            tree.missing_left,
            count[tree.left] < count[tree.right],
            count[tree.left] > count[tree.right],
        )
        features.update(tree.feature[to_smaller & (tree.left >= 0)].tolist())
    return frozenset(features)


def _gradient_boosting(model: Any) -> TreeEnsemble:
    """The trees of plain gradient boosting, whose `estimators_` is (rounds, outputs)."""
    if not (isinstance(model.init_, str) or is_a(model.init_, "DummyClassifier", "DummyRegressor")):
        raise UnsupportedModel("it starts from another model's prediction")
    if category_levels(model):
        raise UnsupportedModel("it splits on categories in a way that xplain does not read")
    trees = [
        _tree(estimator, model.learning_rate, {}, output)
        for stage in model.estimators_
        for output, estimator in enumerate(stage)
    ]
    # It starts from its score for any row, less the leaves which that row reaches.
    row = np.zeros((1, model.n_features_in_), np.float32)
    leaves = [[tree.tree_.predict(row).item() for tree in stage] for stage in model.estimators_]
    named = pd.DataFrame(row, columns=getattr(model, "feature_names_in_", None))
    score = getattr(model, "decision_function", model.predict)(named)
    start = np.ravel(score) - model.learning_rate * np.sum(leaves, axis=0)
    return TreeEnsemble(trees, start, single_precision=True)


def _histogram_boosting(model: Any) -> TreeEnsemble:
    levels = category_levels(model)
    # The model moves its category columns to the front, and its trees count in that order.
    columns = np.array([*levels, *(i for i in range(model.n_features_in_) if i not in levels)])
    trees = [
        _histogram_tree(predictor, columns, output)
        for stage in model._predictors
        for output, predictor in enumerate(stage)
    ]
    recode = partial(_recode, levels) if levels else None
    start = np.ravel(model._baseline_prediction)
    return TreeEnsemble(
        trees, start, single_precision=False, recode=recode, saw_blanks=_saw_blanks(trees)
    )


def _histogram_tree(predictor: Any, columns: IndexArray, output: int) -> Tree:
    """One of histogram boosting's trees. `columns` has the input behind each of its features."""
    nodes = predictor.nodes
    is_leaf = nodes["is_leaf"] > 0
    categories: dict[int, Sequence[int]] = {
        int(node): _set_bits(predictor.raw_left_cat_bitsets[nodes["bitset_idx"][node]])
        for node in np.flatnonzero((nodes["is_categorical"] > 0) & ~is_leaf)
    }
    return Tree(
        left=np.where(is_leaf, -1, nodes["left"].astype(np.intp)),
        right=nodes["right"].astype(np.intp),
        feature=columns[nodes["feature_idx"]],
        threshold=nodes["num_threshold"],
        missing_left=nodes["missing_go_to_left"],
        value=nodes["value"][:, None],
        first_output=output,
        categories=categories,
        cover=nodes["count"],
    )
