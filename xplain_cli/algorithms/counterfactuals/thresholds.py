"""Find the values that a model of trees cannot tell apart, so that only one of them is tried."""

import numpy as np

from xplain_cli.core.arrays import Array, scramble
from xplain_cli.games.blocks import Block
from xplain_cli.models.trees import TreeEnsemble

# Trees may send these their own way. No interval between thresholds has such a number.
_CODE_OF_ZERO = -0.5
_CODE_OF_BLANK = -1.5


class SplitThresholds:
    """The thresholds of each encoded column that some tree tests."""

    def __init__(self, trees: TreeEnsemble, pool: Block) -> None:
        """`pool` is any block of encoded rows. It says which player is behind each column."""
        is_split = trees.joined("left") >= 0
        columns = trees.joined("feature")[is_split]
        thresholds = trees.joined("threshold")[is_split]
        categorical = {int(tree.feature[node]) for tree in trees.trees for node in tree.categories}

        self._owners = pool.input_owners(trees.sources)
        self._tested = np.unique(columns[columns < len(self._owners)])
        self._thresholds = [
            None if column in categorical else np.unique(thresholds[columns == column])
            for column in self._tested
        ]
        self._recode = trees.recode
        self._tiny = trees.tiny
        self._type = np.float32 if trees.single_precision else np.float64

    def keys(self, pool: Block, players: int) -> Array:
        """(players, rows) hashes, equal where two values go the same way at every split."""
        numbers = self._tested_numbers(pool)
        codes = numbers.copy()  # Each level of a categorical column may go its own way.
        for place, thresholds in enumerate(self._thresholds):
            if thresholds is not None:
                codes[place] = thresholds.searchsorted(numbers[place])
        if self._tiny:
            codes[np.abs(numbers) <= self._tiny] = _CODE_OF_ZERO
        codes[np.isnan(numbers)] = _CODE_OF_BLANK

        salts = scramble(self._tested.astype(np.uint64))
        by_column = scramble(codes.view(np.uint64) ^ salts[:, None])
        keys = np.zeros((players, len(pool)), np.uint64)
        np.add.at(keys, self._owners[self._tested], by_column)
        return keys

    def _tested_numbers(self, pool: Block) -> Array:
        """(tested columns, rows), rounded as the trees round them."""
        if self._recode:
            numbers = self._recode(pool.whole()).T[self._tested]
        else:
            numbers = pool.numbers(self._tested)
        with np.errstate(over="ignore"):
            return np.asarray(numbers.astype(self._type).astype(float))
