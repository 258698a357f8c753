"""Read the trees in XGBoost's JSON form, and what they show of the training data.

A booster's model has a list of "trees", and in "tree_info" the output that each adds to. A tree is
a set of parallel lists by node. A leaf has a left child of -1, and keeps its value where a split
keeps its threshold, in "split_conditions".
"""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import orjson

from xplain_cli.core.arrays import FloatArray
from xplain_cli.models.trees import Tree, TreeEnsemble


def dump(booster: Any) -> Any:
    """The "learner" part of a Booster's JSON."""
    # The text form spells an infinite threshold in a way that JSON does not allow.
    text = bytes(booster.save_raw("json")).replace(b"Infinity", b"1e300")
    return orjson.loads(text.replace(b"NaN", b"null"))["learner"]


def read_trees(learner: Any, rounds: int | None = None) -> list[Tree]:
    """The trees of the first `rounds` rounds, or of all. A linear booster has none."""
    model = tree_model(learner)
    trees = model.get("trees", [])
    if rounds and "iteration_indptr" in model:
        trees = trees[: model["iteration_indptr"][rounds]]
    elif rounds:  # before 2.0
        side_by_side = int(model["gbtree_model_param"]["num_parallel_tree"])
        trees = trees[: rounds * side_by_side * (max(model["tree_info"]) + 1)]
    # Only a DART booster weighs its trees.
    weights = model.get("weight_drop") or learner["gradient_booster"].get("weight_drop")
    return [
        _tree(tree, weights[index] if weights else 1.0, model["tree_info"][index])
        for index, tree in enumerate(trees)
    ]


def ensemble_of(trees: list[Tree], intercept: FloatArray) -> TreeEnsemble:
    """The sum of XGBoost's trees, with the features that show signs of blanks in training."""
    tolerance = 2e-7 * (4 + np.sqrt(len(trees)))  # It adds its leaves in float32.
    ensemble = TreeEnsemble(trees, intercept, single_precision=True, tolerance=tolerance)
    # Where training saw no blanks, they go the same way at every split.
    is_split = ensemble.joined("left") >= 0
    feature = ensemble.joined("feature")[is_split]
    missing_left = ensemble.joined("missing_left")[is_split]
    both_ways = np.intersect1d(feature[missing_left], feature[~missing_left])
    return replace(ensemble, saw_blanks=frozenset(both_ways.tolist()))


def codes_tested(trees: list[Tree]) -> dict[int, Counter[int]]:
    """By feature, how many splits name each category code."""
    tested: dict[int, Counter[int]] = defaultdict(Counter)
    for tree in trees:
        for node, codes in tree.categories.items():
            tested[int(tree.feature[node])].update(codes)
    return tested


def tree_model(learner: Any) -> Any:
    """The part of the JSON with the trees, or a linear booster's weights. DART may nest it."""
    booster = learner["gradient_booster"]
    return booster.get("gbtree", booster)["model"]


def _tree(tree: dict[str, Any], weight: float, output: int) -> Tree:
    """One tree of the JSON, with its leaves times `weight`."""
    left = np.array(tree["left_children"])
    right = np.array(tree["right_children"])
    with np.errstate(over="ignore"):
        conditions = np.array(tree["split_conditions"], float).astype(np.float32)
    outputs = int(tree["tree_param"]["size_leaf_vector"])
    if outputs <= 1:
        value = conditions[:, None]
    elif "leaf_weights" in tree:  # A leaf's right child is its place among these.
        leaf_values = np.array(tree["leaf_weights"], np.float32).reshape(-1, outputs)
        value = leaf_values[np.where(left < 0, right, 0)]
    else:
        value = np.array(tree["base_weights"], np.float32).reshape(-1, outputs)

    missing_left = np.array(tree["default_left"], bool)
    # Each category split has a segment of the one list "categories".
    categories: dict[int, Sequence[int]] = {}
    spans = zip(tree["categories_segments"], tree["categories_sizes"], strict=True)
    for node, (start, length) in zip(tree["categories_nodes"], spans, strict=True):
        if left[node] >= 0:  # The listed codes go right, so the two sides swap.
            categories[node] = tree["categories"][start : start + length]
            left[node], right[node] = right[node], left[node]
            missing_left[node] = not missing_left[node]

    cover = np.array(tree["sum_hessian"], float)
    return Tree(
        left=left,
        right=right,
        feature=np.array(tree["split_indices"]),
        # Its test is x < t, which in float32 is x <= the number before t.
        threshold=np.nextafter(conditions, np.float32(-np.inf)),
        missing_left=missing_left,
        value=np.where(left[:, None] < 0, value.astype(float) * weight, 0.0),
        first_output=output,
        categories=categories,
        cover=cover if len(cover) == len(left) else None,
    )
