"""What scikit-learn's trees show of the blanks in their training table.

A split that met no blank sends blanks to the larger child.
"""

import numpy as np

from xplain_cli.models.blanks import TREES_READ, BlankHistory, InferredHistory
from xplain_cli.models.trees import TreeEnsemble

_NEAR_INFINITY = 1e30  # A split that only sets the blanks apart has a threshold beyond this.


def read_blank_history(ensemble: TreeEnsemble) -> BlankHistory:
    """Which inputs had blanks in training, going by the first trees' splits.

    An input had some if a split sends them to the smaller child, or only sets them apart. For any
    other input, a split counts as evidence by how even it is, because a column of mostly blanks
    makes their side the larger one.
    """
    seen: set[int] = set()
    split_on: set[int] = set()
    weights = []
    for tree in ensemble.trees[:TREES_READ]:
        counts = np.asarray(tree.cover)
        left = counts[tree.left]
        right = counts[tree.right]
        is_split = tree.left >= 0
        to_smaller = np.where(tree.missing_left, left < right, left > right)
        sets_blanks_apart = np.abs(tree.threshold) > _NEAR_INFINITY
        seen.update(tree.feature[is_split & (to_smaller | sets_blanks_apart)].tolist())
        split_on.update(tree.feature[is_split].tolist())
        evenness = 2 * np.minimum(left, right) / (left + right)
        weights.append(np.where(is_split & (left != right), evenness, 0.0))
    unseen = frozenset(split_on - seen)
    return InferredHistory(frozenset(seen), unseen, ensemble, weights, follows_larger_side=True)
