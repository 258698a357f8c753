"""What a tree model shows of the blanks in its training table.

Some libraries record whether each column had any. In the others, a split that met no blank sends
blanks a default way. One split that departs from the default proves that there were blanks. Many
splits that blank rows would have reached, all at the default, show that there were none.

Each library's adapter reads its own history.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from xplain_cli.core.arrays import FloatArray, IndexArray, dense
from xplain_cli.models.components import Decomposition
from xplain_cli.models.trees import Tree, TreeEnsemble

# The number of splits at the default that rules out blanks. Of 800 small models that were trained
# with blanks in a column of a public table, none reached 9.
CONCLUSIVE = 10.0
TREES_READ = 100  # The usual size of a forest. More add time, and seldom change the verdict.
_NEAR_HALF = 0.2  # A share of blanks this near a half makes splits look more even than they are.


@dataclass(frozen=True)
class BlankHistory:
    """Which of a model's inputs had blanks in training, as its library recorded it."""

    seen: frozenset[int]  # the inputs that certainly had some
    unseen: frozenset[int]  # those that the trees split on, with no sign of any

    def evidence(self, index: int, rows: Any, share: float) -> float:
        """How strongly the model shows that an `unseen` input had no blanks, up to `CONCLUSIVE`.

        The `rows` are inputs of the model with a blank there. `share` is the part of the training
        rows that would have had one.
        """
        return CONCLUSIVE

    def accounts_for_blanks(self, index: int, table: Any) -> bool:
        """Whether training had rows where the blanks of an `unseen` input go, and as many.

        The `table` holds inputs of the model, with and without blanks.
        """
        return False


@dataclass(frozen=True)
class InferredHistory(BlankHistory):
    """Which inputs had blanks in training, as far as the trees' splits show it."""

    ensemble: TreeEnsemble
    weights: Sequence[FloatArray]  # by tree and node, how freely blanks could have left the default
    follows_larger_side: bool = False  # By default, blanks go the way that most rows went.

    def evidence(self, index: int, rows: Any, share: float) -> float:
        """The weighted number of different splits on this input that the rows reach.

        Boosting repeats a split in many trees, with the blanks on the same side each time. So
        splits count once if they have the same threshold and are reached by the same rows.
        """
        numbers = self._numbers(rows)
        discount = min(1.0, abs(share - 0.5) / _NEAR_HALF) if self.follows_larger_side else 1.0
        splits: dict[tuple[tuple[float, ...], bytes], float] = {}
        for tree, weights in zip(self.ensemble.trees, self.weights, strict=False):
            for node, reaching in splits_reached(tree, numbers, index):
                test = tuple(tree.categories.get(node, [tree.threshold[node]]))
                splits[test, reaching.tobytes()] = discount * weights[node]
            if sum(splits.values()) >= CONCLUSIVE:
                return CONCLUSIVE
        return float(sum(splits.values()))

    def _numbers(self, rows: Any) -> FloatArray:
        """The (rows, features) numbers that the trees test, for these inputs of the model."""
        recode = self.ensemble.recode
        return np.asarray(dense(recode(rows) if recode else rows), float)


def first_trees(form: Decomposition | None) -> TreeEnsemble | None:
    """The trees that a model's form starts with, or None if it has none there."""
    body = form.components[0].body if form else None
    return body if isinstance(body, TreeEnsemble) and body.trees else None


def splits_reached(
    tree: Tree, numbers: FloatArray, feature: int
) -> Iterator[tuple[int, IndexArray]]:
    """Yield each split on one feature that (rows, features) numbers reach, with those rows."""
    rows = np.arange(len(numbers))
    nodes = np.zeros(len(numbers), np.intp)
    at_split = tree.left[nodes] >= 0
    while at_split.any():
        rows = rows[at_split]
        nodes = nodes[at_split]
        for node in np.unique(nodes[tree.feature[nodes] == feature]).tolist():
            yield node, rows[nodes == node]
        nodes = children(tree, nodes, numbers[rows, tree.feature[nodes]])
        at_split = tree.left[nodes] >= 0


def children(tree: Tree, nodes: IndexArray, values: FloatArray) -> IndexArray:
    """The node that each row goes to next, from its split and its value of the feature there."""
    goes_left = values <= tree.threshold[nodes]
    for node in tree.categories.keys() & set(nodes.tolist()):
        goes_left[nodes == node] = np.isin(values[nodes == node], tree.categories[node])
    goes_left = np.where(np.isnan(values), tree.missing_left[nodes], goes_left)
    return np.where(goes_left, tree.left[nodes], tree.right[nodes])
