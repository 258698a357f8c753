"""Read ONNX's tree, linear and dense operators, and the links that follow them."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from xplain_cli.core.arrays import Array, FloatArray, IndexArray, Mask
from xplain_cli.models import links
from xplain_cli.models.adapters.onnx_graph import attributes
from xplain_cli.models.components import Decomposition
from xplain_cli.models.heads import Layer, Network
from xplain_cli.models.sums import LinearTerms
from xplain_cli.models.trees import Tree, TreeEnsemble, UnsupportedModel

# Names of ONNX operators.
TREES = ("TreeEnsembleRegressor", "TreeEnsembleClassifier")
DENSE = ("MatMul", "Gemm")
LINEAR = ("LinearRegressor", "LinearClassifier", *DENSE)
_ACTIVATIONS = {"Relu": "relu", "Tanh": "tanh", "Sigmoid": "logistic"}  # to a `Layer`'s names
IN_NETWORKS = (*DENSE, *_ACTIVATIONS, "Add", "Identity")
# By the name of an operator, or of a `post_transform`.
LINKS: dict[str, links.Link] = {
    **dict.fromkeys(("LOGISTIC", "Sigmoid"), links.sigmoid),
    **dict.fromkeys(("SOFTMAX", "Softmax"), links.softmax),
    "Exp": np.exp,
}
# The operators that change at most a tensor's shape or type.
KEEPING_VALUES = ("Identity", "Cast", "Reshape", "Flatten", "Squeeze")


def read_terms(node: Any, constants: Mapping[str, Array]) -> LinearTerms:
    """The weights and intercepts of one of the `LINEAR` operators.

    LinearRegressor and LinearClassifier have "coefficients" of (outputs, inputs), flattened.
    """
    settings = attributes(node)
    if node.op_type in DENSE:
        return _dense_terms(node, settings, constants)
    intercept = np.array(settings.get("intercepts") or [0.0] * settings.get("targets", 1))
    weights = np.array(settings["coefficients"], np.float32).reshape(len(intercept), -1).T
    is_mirrored = len(intercept) == 2 and not weights.sum(axis=1).any() and not intercept.sum()
    is_softmax = settings.get("post_transform") == "SOFTMAX"
    if is_mirrored and node.op_type == "LinearClassifier" and not is_softmax:
        return LinearTerms(weights[:, 1:], intercept[1:])  # Two classes share the second's score.
    return LinearTerms(weights, intercept)


def _dense_terms(
    node: Any, settings: Mapping[str, Any], constants: Mapping[str, Array]
) -> LinearTerms:
    """The terms of MatMul, X B, or of Gemm, alpha X B + beta C. Its inputs are X, B and any C."""
    weights = constants[node.input[1]] * settings.get("alpha", 1)
    weights = weights.T if settings.get("transB") else weights.reshape(len(weights), -1)
    bias = constants[node.input[2]] * settings.get("beta", 1) if node.input[2:] else 0
    return LinearTerms(weights, np.zeros(weights.shape[1]) + np.ravel(bias))


def read_network(nodes: Sequence[Any], constants: Mapping[str, Array]) -> Network:
    """The network that these nodes make, in order. Each dense operator starts a layer."""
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
    """The number of scores that a tree operator with these attributes sums.

    A binary classifier's leaves may hold one score, which is the second class's.
    """
    if "class_ids" not in settings:
        return int(settings.get("n_targets", 1))
    labels = settings.get("classlabels_strings") or settings["classlabels_int64s"]
    return 1 if len(labels) == 2 and len(set(settings["class_ids"])) == 1 else len(labels)


def read_trees(node: Any, single_precision: bool) -> TreeEnsemble:
    """The trees of one of the `TREES` operators, before its `post_transform`.

    Its "nodes_*" attributes are parallel lists, with an entry for each node of every tree. Its
    "class_*" or "target_*" attributes are too, with an entry for each weight in a leaf.
    """
    settings = attributes(node)
    modes = np.array(settings["nodes_modes"])
    aggregate = settings.get("aggregate_function", "SUM")
    if np.isin(modes, ("BRANCH_EQ", "BRANCH_NEQ")).any():
        raise UnsupportedModel("its ONNX trees test for equality")
    if aggregate not in ("SUM", "AVERAGE"):
        raise UnsupportedModel("its ONNX trees are not added up")

    ids = _NodeIds(settings)
    roots = np.unique(ids.trees, return_index=True)[1]
    nodes = _read_nodes(settings, modes, ids, single_precision)
    value = _leaf_values(settings, ids)
    if aggregate == "AVERAGE":
        value /= len(roots)
    trees = _separate_trees(nodes, value, roots)

    outputs = value.shape[1]
    base = np.asarray(settings.get("base_values", ()), float)[-outputs:]
    intercept = np.zeros(outputs) + (base if len(base) else 0)
    tolerance = 2e-7 * (4 + np.sqrt(len(trees)))  # It adds its leaves in float32.
    return TreeEnsemble(trees, intercept, single_precision, tolerance)


class _NodeIds:
    """The id of each listed node, and of its tree. ONNX refers to a node by that pair."""

    def __init__(self, settings: Mapping[str, Any]) -> None:
        self.trees = np.array(settings["nodes_treeids"])
        self.nodes = np.array(settings["nodes_nodeids"])
        self._stride = self.nodes.max() + 1
        self._keys = self.trees * self._stride + self.nodes
        self._order = np.argsort(self._keys)

    def places(self, tree_ids: Any, node_ids: Any) -> IndexArray:
        """Where the nodes with these ids are in the "nodes_*" lists."""
        wanted = np.array(tree_ids) * self._stride + node_ids
        return np.asarray(self._order[np.searchsorted(self._keys, wanted, sorter=self._order)])


class _Nodes(NamedTuple):
    """`Tree`'s arrays for the nodes of all the trees, by their places in the "nodes_*" lists."""

    is_leaf: Mask
    left: IndexArray
    right: IndexArray
    feature: IndexArray
    threshold: FloatArray
    missing_left: Mask


def _read_nodes(
    settings: Mapping[str, Any], modes: Array, ids: _NodeIds, single_precision: bool
) -> _Nodes:
    """The nodes, with every test rewritten so that a row goes left if at most the threshold."""
    is_leaf = modes == "LEAF"
    if_true = ids.places(ids.trees, np.where(is_leaf, ids.nodes, settings["nodes_truenodeids"]))
    if_false = ids.places(ids.trees, np.where(is_leaf, ids.nodes, settings["nodes_falsenodeids"]))
    is_swapped = np.isin(modes, ("BRANCH_GT", "BRANCH_GTE"))
    threshold = np.array(settings["nodes_values"], np.float32 if single_precision else float)
    is_strict = np.isin(modes, ("BRANCH_LT", "BRANCH_GTE"))
    threshold[is_strict] = np.nextafter(threshold[is_strict], -np.inf)
    blank_is_true = settings.get("nodes_missing_value_tracks_true") or np.zeros(len(modes))
    return _Nodes(
        is_leaf,
        left=np.where(is_swapped, if_false, if_true),
        right=np.where(is_swapped, if_true, if_false),
        feature=np.array(settings["nodes_featureids"]),
        threshold=threshold,
        missing_left=np.array(blank_is_true, bool) ^ is_swapped,
    )


def _leaf_values(settings: Mapping[str, Any], ids: _NodeIds) -> FloatArray:
    """(nodes, outputs) the sum of the weights in each leaf, and zero at each split."""
    prefix = "class" if "class_ids" in settings else "target"
    outputs = tree_outputs(settings)
    value = np.zeros((len(ids.nodes), outputs))
    leaves = ids.places(settings[f"{prefix}_treeids"], settings[f"{prefix}_nodeids"])
    columns = np.minimum(settings[f"{prefix}_ids"], outputs - 1)
    np.add.at(value, (leaves, columns), settings[f"{prefix}_weights"])
    return value


def _separate_trees(nodes: _Nodes, value: FloatArray, roots: IndexArray) -> list[Tree]:
    """A tree for each root, with its nodes numbered from 0."""
    trees = []
    number_in_tree = np.zeros(len(value), np.intp)
    for root in roots:
        places = _breadth_first(nodes, root)
        number_in_tree[places] = np.arange(len(places))
        is_leaf = nodes.is_leaf[places]
        tree = Tree(
            left=np.where(is_leaf, -1, number_in_tree[nodes.left[places]]),
            right=np.where(is_leaf, -1, number_in_tree[nodes.right[places]]),
            feature=np.where(is_leaf, 0, nodes.feature[places]),
            threshold=nodes.threshold[places].astype(float),
            missing_left=nodes.missing_left[places],
            value=value[places],
        )
        trees.append(tree)
    return trees


def _breadth_first(nodes: _Nodes, root: int) -> IndexArray:
    """The places of one tree's nodes, with parents before their children."""
    levels = [np.array([root])]
    while True:
        splits = levels[-1][~nodes.is_leaf[levels[-1]]]
        if not len(splits):
            return np.concatenate(levels)
        levels.append(np.stack([nodes.left[splits], nodes.right[splits]], axis=1).ravel())


def followed_by(sums: Decomposition, node: Any, constants: Mapping[str, Array]) -> Decomposition:
    """The form of `node`'s output, if `sums` is that of its input.

    Raises `UnsupportedModel` for an operator that is not known as a link or an affine map.
    """
    kind = node.op_type
    if kind in KEEPING_VALUES:
        return sums
    if kind in LINKS:
        return sums.then(LINKS[kind])
    if kind in ("ArrayFeatureExtractor", "Concat") and sums.outputs == 1:
        return sums  # Two classes still share the second's score.
    if kind == "Normalizer" and attributes(node)["norm"] == "L1":
        adds_to_one = sums.outputs == 1 or sums.link is links.softmax
        return sums.then(None if adds_to_one else links.normalise)
    if kind in ("Add", "Mul") or (kind in ("Sub", "Div") and node.input[1] in constants):
        constant = next(constants[name] for name in node.input if name in constants).astype(float)
        if constant.size in (1, sums.outputs):
            by_output = np.broadcast_to(constant.ravel(), sums.outputs)
            if kind in ("Add", "Sub"):
                return sums.affine(1.0, by_output if kind == "Add" else -by_output)
            return sums.affine(np.diag(by_output if kind == "Mul" else 1 / by_output))
    raise UnsupportedModel(f"its ONNX graph ends in a {kind} operator that xplain does not read")
