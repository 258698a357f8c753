"""What XGBoost's trees show of the blanks in its training table.

A split that met no blank always sends blanks to the same side. But a blank may act like the most
extreme value, as "never" does among the months since a default, and XGBoost may then choose that
side every time. Its splits also record how much of the training table went each way, and that shows
the blanks.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from xplain_cli.core.arrays import FloatArray, IndexArray
from xplain_cli.models.adapters.xgboost_codes import Routes
from xplain_cli.models.blanks import (
    TREES_READ,
    BlankHistory,
    InferredHistory,
    children,
    splits_reached,
)
from xplain_cli.models.links import Link
from xplain_cli.models.trees import Tree, TreeEnsemble

_FEWEST_BLANKS_AT_SPLIT = 10  # Their share of a split's rows is then known to about a third.
_SHARE_TOLERANCE = 1.5  # as a ratio, for that error
_BLANKS_PER_VALUE = 2  # With so many on their side, a share without them is far out of tolerance.


class _Split(NamedTuple):
    tree: int  # its place in the ensemble
    node: int


@dataclass(frozen=True)
class _XGBoostHistory(InferredHistory):
    """A history with each node's cover: the sum of the hessians of the training rows in it."""

    link: Link | None = None

    def accounts_for_blanks(self, index: int, table: Any) -> bool:
        """Whether the cover shows that training had the blanks that `table` has in this input.

        The table's rows are compared with the cover at the last split on the blanks' side. At any
        other split, blanks that had been filled could have gone the same way.
        """
        split = self._outermost_split(index)
        if split is None:
            return False
        trees = self.ensemble.trees[: split.tree + 1]
        tree = trees[-1]
        numbers = self._numbers(table)
        reaching = dict(splits_reached(tree, numbers, index)).get(split.node, np.empty(0, np.intp))
        values = numbers[reaching, index]
        is_blank = np.isnan(values)
        if tree.cover is None or is_blank.sum() < _FEWEST_BLANKS_AT_SPLIT:
            return False

        leaves = np.array([_leaves(earlier, numbers[reaching]) for earlier in trees])
        hessians = Routes.of(trees, leaves, self.ensemble.intercept, self.link).hessians[-1]
        blanks_go_left = tree.missing_left[split.node]
        goes_with_blanks = ~is_blank & ((values <= tree.threshold[split.node]) == blanks_go_left)
        if not hessians @ is_blank > _BLANKS_PER_VALUE * (hessians @ goes_with_blanks):
            return False
        share = np.average(is_blank | goes_with_blanks, weights=hessians)
        child = (tree.left if blanks_go_left else tree.right)[split.node]
        trained_share = tree.cover[child] / tree.cover[split.node]
        return bool(share / _SHARE_TOLERANCE < trained_share < share * _SHARE_TOLERANCE)

    def _outermost_split(self, index: int) -> _Split | None:
        """The input's split that leaves the fewest values with the blanks. A category has none."""
        distances = {}
        for place, tree in enumerate(self.ensemble.trees[:TREES_READ]):
            for node in np.flatnonzero((tree.left >= 0) & (tree.feature == index)).tolist():
                if node in tree.categories:
                    return None
                sign = -1 if tree.missing_left[node] else 1
                distances[_Split(place, node)] = sign * tree.threshold[node]
        return max(distances, key=distances.__getitem__, default=None)


def read_blank_history(ensemble: TreeEnsemble, link: Link | None) -> BlankHistory | None:
    """Which inputs had blanks in training, or None if the trees have no splits.

    An input had some if a split sends them against the default side. That side depends on the tree
    method, which is not saved, but most splits take it.
    """
    by_tree = [tree.left >= 0 for tree in ensemble.trees]
    is_split = np.concatenate(by_tree)
    if not is_split.any():
        return None
    features = ensemble.joined("feature")[is_split]
    goes_left = ensemble.joined("missing_left")[is_split]
    default_is_left = goes_left.mean() > 0.5
    seen = frozenset(features[goes_left != default_is_left].tolist())
    unseen = frozenset(features.tolist()) - seen
    return _XGBoostHistory(seen, unseen, ensemble, by_tree[:TREES_READ], link=link)


def _leaves(tree: Tree, numbers: FloatArray) -> IndexArray:
    """(rows,) the leaf in which each row of (rows, features) numbers ends."""
    nodes = np.zeros(len(numbers), np.intp)
    while True:
        rows = np.flatnonzero(tree.left[nodes] >= 0)  # those that are still at a split
        if not len(rows):
            return nodes
        nodes[rows] = children(tree, nodes[rows], numbers[rows, tree.feature[nodes[rows]]])
