"""Predict from small trees with one bit per row, in numpy alone, so that nothing is compiled.

Each value is coded once, as its rank among the thresholds that the trees test. The rows that reach
a node are then a set of bits, and a whole level of every tree splits its sets in one operation.
"""

from itertools import pairwise

import numpy as np

from xplain_cli.arrays import Array
from xplain_cli.game.blocks import Block, Dense
from xplain_cli.methods.trees.tested import tested_numbers
from xplain_cli.models.ensemble import TreeEnsemble, Unreadable

_MOST_LEAVES = 256  # Every node costs time here, so a larger tree is quicker to walk.
_CUTS_PER_COLUMN = 255  # so that a code fits a byte
_BITS_HELD = 1 << 23
_TESTS_AT_ONCE = 128
_NO_ROWS, _ALL_ROWS = 0, 1  # the first two sets


class BitsetTrees:
    def __init__(self, ensemble: TreeEnsemble) -> None:
        trees = ensemble.trees
        if max(np.count_nonzero(tree.left >= 0) for tree in trees) >= _MOST_LEAVES:
            raise Unreadable("its trees are too large")
        self._ensemble = ensemble
        sizes = [len(tree.left) for tree in trees]
        self._roots = np.cumsum(sizes) - sizes
        splits, leaves, leaf_sets = self._number_sets(np.repeat(self._roots, sizes))
        self._place_leaves(leaves, leaf_sets)
        self._tests = self._list_tests(splits)
        self.columns = len(self._features)
        work = 6e-11 * self._sets + 1.2e-10 * len(self._limits) + 5e-10 * self.columns
        self.seconds_per_row: float = work + len(trees) * (2e-9 + 5e-10 * self._values.shape[2])

    def _joined(self, name: str) -> Array:
        return np.concatenate([getattr(tree, name) for tree in self._ensemble.trees])

    def _number_sets(self, offsets: Array) -> tuple[Array, Array, Array]:
        """Give each node a set, level by level. Returns the splits, the leaves and their sets."""
        left, right = self._joined("left"), self._joined("right")
        nodes, sets = self._roots, np.full(len(self._roots), _ALL_ROWS)
        self._levels, self._sets = [], _ALL_ROWS + 1
        splits, leaves, leaf_sets = [], [], []
        while len(nodes):
            inner = left[nodes] >= 0
            leaves.append(nodes[~inner])
            leaf_sets.append(sets[~inner])
            splits.append(nodes := nodes[inner])
            self._levels.append(sets[inner])
            nodes = np.concatenate([left[nodes], right[nodes]]) + np.tile(offsets[nodes], 2)
            sets = self._sets + np.arange(len(nodes))
            self._sets += len(nodes)
        return np.concatenate(splits), np.concatenate(leaves), np.concatenate(leaf_sets)

    def _place_leaves(self, leaves: Array, sets: Array) -> None:
        """Number each tree's leaves from 0, and pad them to a power of two."""
        order = np.argsort(leaves)
        tree = np.searchsorted(self._roots, leaves[order], side="right") - 1
        number = np.arange(len(tree)) - np.searchsorted(tree, tree)
        width, values = 1 << int(number.max()).bit_length(), self._joined("value")
        self._leaf_sets = np.full((width, len(self._roots)), _NO_ROWS)
        self._leaf_sets[number, tree] = sets[order]
        self._values = np.zeros((len(self._roots), width, values.shape[1]))
        self._values[tree, number] = values[leaves[order]]

    def _list_tests(self, splits: Array) -> Array:
        """Restate each split as "a coded column is at most a limit". Returns each one's test."""
        listed: dict[tuple[int, ...], int] = {}
        kinds = np.zeros(self._roots[-1] + len(self._ensemble.trees[-1].left))
        for root, tree in zip(self._roots, self._ensemble.trees, strict=True):
            for node, codes in tree.categories.items():
                kinds[root + node] = listed.setdefault(tuple(codes), len(listed) + 1)
        thresholds = np.where(kinds > 0, 0.0, self._joined("threshold"))
        keys = np.array([thresholds, kinds, self._joined("missing_left"), self._joined("feature")])
        order = np.lexsort(keys := keys[:, splits])
        changes = keys[:, order] != np.roll(keys[:, order], 1, axis=1)
        changes[:, :1] = True
        distinct = changes.any(axis=0)
        cuts, kinds, missing_left, features = keys[:, order[distinct]]
        places, alike = np.arange(len(cuts)), changes[1:, distinct].any(axis=0)
        limits = (places - np.maximum.accumulate(places * alike)) % _CUTS_PER_COLUMN
        starts = np.flatnonzero(limits == 0)
        self._limits, self._column_of_test = limits.astype(np.uint8), np.cumsum(limits == 0) - 1
        self._features, self._missing_left = features[starts].astype(int), missing_left[starts] > 0
        self._cuts = [cuts[start:end] for start, end in pairwise([*starts, len(cuts)])]
        categories = [None, *listed]
        self._categories = [categories[int(kind)] for kind in kinds[starts]]
        return np.asarray((np.cumsum(distinct) - 1)[np.argsort(order)])

    def encode(self, block: Block) -> Block:
        """Values that take every split alike get one code, and so stop counting as different."""
        features, source = np.unique(self._features, return_inverse=True)
        numbers = tested_numbers(self._ensemble, block, features)
        if self._ensemble.single_precision:
            with np.errstate(over="ignore"):
                numbers = numbers.astype(np.float32)
        codes = np.empty((self.columns, len(block)), np.uint8)
        for column, (cuts, categories) in enumerate(zip(self._cuts, self._categories, strict=True)):
            cells = numbers[source[column]]
            if categories is None:
                codes[column] = np.searchsorted(cuts, cells)  # NaN sorts last, and so goes right.
            else:
                codes[column] = np.isin(np.trunc(cells), categories, invert=True)
        codes[np.isnan(numbers)[source] & self._missing_left[:, None]] = 0
        return Dense(codes, block.owners[self._features])

    def predict(self, coded: Block) -> Array:
        """(rows, outputs)."""
        step = max(256, _BITS_HELD // self._sets // 64 * 64)
        parts = [coded.data[:, start : start + step] for start in range(0, len(coded), step)]
        leaves = np.hstack([self._leaves(np.ascontiguousarray(part)) for part in parts])
        width = self._values.shape[2]
        sums = np.zeros((len(self._ensemble.intercept) // width, len(coded), width))
        for tree, values, leaf in zip(self._ensemble.trees, self._values, leaves, strict=True):
            sums[tree.first_output // width] += values.take(leaf, axis=0, mode="wrap")
        return np.asarray(np.hstack(list(sums)) + self._ensemble.intercept)

    def _leaves(self, codes: Array) -> Array:
        """(trees, rows): the number of the leaf that each row reaches."""
        rows = codes.shape[1]
        passed = np.empty((len(self._limits), -(-rows // 8)), np.uint8)
        for start in range(0, len(passed), _TESTS_AT_ONCE):
            some = slice(start, start + _TESTS_AT_ONCE)
            cells = codes.take(self._column_of_test[some], axis=0)
            passed[some] = np.packbits(cells <= self._limits[some, None], axis=1)
        sets = np.empty((self._sets, passed.shape[1]), np.uint8)
        sets[_NO_ROWS], sets[_ALL_ROWS] = 0, 255
        done = 0
        for parents in self._levels:
            left, right = sets[_ALL_ROWS + 1 + 2 * done :][: 2 * len(parents)].reshape(
                2, -1, passed.shape[1]
            )
            passed.take(self._tests[done : done + len(parents)], axis=0, out=left, mode="wrap")
            reached = sets.take(parents, axis=0)
            left &= reached
            np.bitwise_xor(reached, left, out=right)
            done += len(parents)
        # The leaves in the upper half give a number's first bit. Fold the halves, and repeat.
        sets, leaves = (
            sets.take(self._leaf_sets, axis=0),
            np.zeros((len(self._roots), rows), np.uint8),
        )
        while half := len(sets) // 2:
            sets, upper = sets[:half], sets[half:]
            leaves += leaves
            leaves += np.unpackbits(np.bitwise_or.reduce(upper), axis=1, count=rows)
            sets |= upper
        return leaves
