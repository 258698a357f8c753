"""Read ONNX's tree, linear and dense operators, and the links that follow them."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from xplain_cli.core.arrays import Array
from xplain_cli.models import links
from xplain_cli.models.adapters.onnx_graph import attributes
from xplain_cli.models.components import Decomposition
from xplain_cli.models.heads import Layer, Network
from xplain_cli.models.sums import LinearTerms
from xplain_cli.models.trees import Tree, TreeEnsemble, UnsupportedModel

TREES = ("TreeEnsembleRegressor", "TreeEnsembleClassifier")
DENSE = ("MatMul", "Gemm")
LINEAR = ("LinearRegressor", "LinearClassifier", *DENSE)
_ACTIVATIONS = {"Relu": "relu", "Tanh": "tanh", "Sigmoid": "logistic"}
IN_NETWORKS = (*DENSE, *_ACTIVATIONS, "Add", "Identity")
# By the name of an operator, or of a `post_transform`.
LINKS: dict[str, links.Link] = {
    **dict.fromkeys(("LOGISTIC", "Sigmoid"), links.sigmoid),
    **dict.fromkeys(("SOFTMAX", "Softmax"), links.softmax),
    "Exp": np.exp,
}
KEEPING_VALUES = ("Identity", "Cast", "Reshape", "Flatten", "Squeeze")


def read_terms(node: Any, constants: Mapping[str, Array]) -> LinearTerms:
    settings = attributes(node)
    if node.op_type in DENSE:
        weights = constants[node.input[1]] * settings.get("alpha", 1)
        weights = weights.T if settings.get("transB") else weights.reshape(len(weights), -1)
        start = constants[node.input[2]] * settings.get("beta", 1) if node.input[2:] else 0
        return LinearTerms(weights, np.zeros(weights.shape[1]) + np.ravel(start))
    start = np.array(settings.get("intercepts") or [0.0] * settings.get("targets", 1))
    weights = np.array(settings["coefficients"], np.float32).reshape(len(start), -1).T
    mirrored = len(start) == 2 and not weights.sum(axis=1).any() and not start.sum()
    if (
        mirrored
        and node.op_type == "LinearClassifier"
        and settings.get("post_transform") != "SOFTMAX"
    ):
        return LinearTerms(weights[:, 1:], start[1:])  # Two classes share the second's score.
    return LinearTerms(weights, start)


def read_network(nodes: Sequence[Any], constants: Mapping[str, Array]) -> Network:
    layers: list[Layer] = []
    for node in nodes:
        if node.op_type in DENSE:
            terms = read_terms(node, constants)
            layers.append(Layer(terms.weights, terms.intercept))
        elif node.op_type != "Identity" and layers[-1].activation != "identity":
            raise UnsupportedModel(f"its ONNX network has {node.op_type} after an activation")
        elif node.op_type == "Add":
            bias = next(constants[name] for name in node.input if name in constants)
            layers[-1] = layers[-1]._replace(bias=layers[-1].bias + bias.ravel())
        else:
            layers[-1] = layers[-1]._replace(
                activation=_ACTIVATIONS.get(node.op_type, layers[-1].activation)
            )
    return Network.of(*layers)


def tree_outputs(settings: Mapping[str, Any]) -> int:
    """A binary classifier's leaves may hold one score, which is the second class's."""
    if "class_ids" not in settings:
        return int(settings.get("n_targets", 1))
    labels = settings.get("classlabels_strings") or settings["classlabels_int64s"]
    return 1 if len(labels) == 2 and len(set(settings["class_ids"])) == 1 else len(labels)


def read_trees(node: Any, single_precision: bool) -> TreeEnsemble:
    settings = attributes(node)
    modes, aggregate = np.array(settings["nodes_modes"]), settings.get("aggregate_function", "SUM")
    if np.isin(modes, ("BRANCH_EQ", "BRANCH_NEQ")).any():
        raise UnsupportedModel("its ONNX trees test for equality")
    if aggregate not in ("SUM", "AVERAGE"):
        raise UnsupportedModel("its ONNX trees are not added up")
    tree_ids, node_ids = (np.array(settings[f"nodes_{name}ids"]) for name in ("tree", "node"))
    stride = node_ids.max() + 1
    keys = tree_ids * stride + node_ids
    order = np.argsort(keys)

    def places(trees: Any, nodes: Any) -> Array:
        wanted = np.array(trees) * stride + nodes
        return np.asarray(order[np.searchsorted(keys, wanted, sorter=order)])

    # In xplain's form a row goes left if it is at most the threshold.
    is_leaf, swapped = modes == "LEAF", np.isin(modes, ("BRANCH_GT", "BRANCH_GTE"))
    yes, no = (
        places(tree_ids, np.where(is_leaf, node_ids, settings[f"nodes_{side}nodeids"]))
        for side in ("true", "false")
    )
    left, right = np.where(swapped, no, yes), np.where(swapped, yes, no)
    threshold = np.array(settings["nodes_values"], np.float32 if single_precision else float)
    strict = np.isin(modes, ("BRANCH_LT", "BRANCH_GTE"))
    threshold[strict] = np.nextafter(threshold[strict], -np.inf)
    tracks = settings.get("nodes_missing_value_tracks_true") or np.zeros(len(keys))
    missing_left, feature = np.array(tracks, bool) ^ swapped, np.array(settings["nodes_featureids"])

    prefix, outputs = "class" if "class_ids" in settings else "target", tree_outputs(settings)
    value = np.zeros((len(keys), outputs))
    leaves = places(settings[f"{prefix}_treeids"], settings[f"{prefix}_nodeids"])
    columns = np.minimum(settings[f"{prefix}_ids"], outputs - 1)
    np.add.at(value, (leaves, columns), settings[f"{prefix}_weights"])
    roots = np.unique(tree_ids, return_index=True)[1]
    value /= len(roots) if aggregate == "AVERAGE" else 1

    trees, local = [], np.zeros(len(keys), np.intp)
    for root in roots:
        levels = [np.array([root])]  # Parents come before their children.
        while len(splits := levels[-1][~is_leaf[levels[-1]]]):
            levels.append(np.stack([left[splits], right[splits]], axis=1).ravel())
        own = np.concatenate(levels)
        local[own] = np.arange(len(own))
        low, high = (np.where(is_leaf[own], -1, local[side[own]]) for side in (left, right))
        tests = feature[own] * ~is_leaf[own], threshold[own].astype(float), missing_left[own]
        trees.append(Tree(low, high, *tests, value[own]))
    base = np.asarray(settings.get("base_values", ()), float)[-outputs:]
    start = np.zeros(outputs) + (base if len(base) else 0)
    tolerance = 2e-7 * (4 + np.sqrt(len(trees)))  # It adds its leaves in float32.
    return TreeEnsemble(trees, start, single_precision, tolerance)


def followed_by(sums: Decomposition, node: Any, constants: Mapping[str, Array]) -> Decomposition:
    kind = node.op_type
    if kind in KEEPING_VALUES:
        return sums
    if kind in LINKS:
        return sums.then(LINKS[kind])
    if (
        kind in ("ArrayFeatureExtractor", "Concat") and sums.outputs == 1
    ):  # the second class's score
        return sums
    if kind == "Normalizer" and attributes(node)["norm"] == "L1":
        adds_to_one = sums.outputs == 1 or sums.link is links.softmax
        return sums.then(None if adds_to_one else links.normalise)
    if kind in ("Add", "Mul") or (kind in ("Sub", "Div") and node.input[1] in constants):
        given = next(constants[name] for name in node.input if name in constants).astype(float)
        if given.size in (1, sums.outputs):
            number = np.broadcast_to(given.ravel(), sums.outputs)
            if kind in ("Add", "Sub"):
                return sums.affine(1.0, number if kind == "Add" else -number)
            return sums.affine(np.diag(number if kind == "Mul" else 1 / number))
    raise UnsupportedModel(f"its ONNX graph ends in a {kind} operator that xplain does not read")
