"""Predict from small trees with one bit per row, in numpy alone, so that nothing is compiled.

The rows that reach a node are a set of bits, and a whole level of every tree splits its sets in one
operation.
"""

import numpy as np

from xplain_cli.algorithms.treeshap.codes import Codes
from xplain_cli.arrays import Array
from xplain_cli.games.blocks import Block
from xplain_cli.models.trees import TreeEnsemble, UnsupportedModel

_MOST_LEAVES = 256  # Every node costs time here, so a larger tree is quicker to walk.
_BITS_HELD = 1 << 23
_NO_ROWS, _ALL_ROWS = 0, 1  # the first two sets


class BitsetTrees:
    def __init__(self, ensemble: TreeEnsemble) -> None:
        trees = ensemble.trees
        if max(np.count_nonzero(tree.left >= 0) for tree in trees) >= _MOST_LEAVES:
            raise UnsupportedModel("its trees are too large")
        self._ensemble, self._roots = ensemble, ensemble.roots
        splits, leaves, leaf_sets = self._number_sets()
        self._place_leaves(leaves, leaf_sets)
        self.codes = Codes(ensemble, splits)
        adding = len(trees) * (3e-9 + 5e-10 * self._values.shape[2])
        self.seconds_per_row = float(self.codes.seconds_per_row + 7e-11 * self._sets + adding)

    def _number_sets(self) -> tuple[Array, Array, Array]:
        """Give each node a set, level by level. Returns the splits, the leaves and their sets."""
        left, right = self._ensemble.joined("left"), self._ensemble.joined("right")
        offsets = np.repeat(self._roots, np.diff(self._roots, append=len(left)))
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
        width, values = 1 << int(number.max()).bit_length(), self._ensemble.joined("value")
        self._leaf_sets = np.full((width, len(self._roots)), _NO_ROWS)
        self._leaf_sets[number, tree] = sets[order]
        self._values = np.zeros((len(self._roots), width, values.shape[1]))
        self._values[tree, number] = values[leaves[order]]

    def predict(self, coded: Block) -> Array:
        """(rows, outputs)."""
        step = max(256, _BITS_HELD // self._sets // 64 * 64)
        parts = [coded.data[:, start : start + step] for start in range(0, len(coded), step)]
        leaves = np.hstack([self._leaves(np.ascontiguousarray(part)) for part in parts])
        width = self._values.shape[2]
        sums = np.zeros((len(self._ensemble.intercept) // width, len(coded), width))
        for tree, values, leaf in zip(self._ensemble.trees, self._values, leaves, strict=True):
            sums[tree.first_output // width] += values.take(leaf, axis=0, mode="clip")
        return np.asarray(np.hstack(list(sums)) + self._ensemble.intercept)

    def _leaves(self, codes: Array) -> Array:
        """(trees, rows): the number of the leaf that each row reaches."""
        rows, passed = codes.shape[1], self.codes.passing(codes)
        sets = np.empty((self._sets, passed.shape[1]), np.uint8)
        sets[_NO_ROWS], sets[_ALL_ROWS] = 0, 255
        children, tests = sets[_ALL_ROWS + 1 :], self.codes.of_split
        for parents in self._levels:
            size, reached = len(parents), sets.take(parents, axis=0)
            left = np.bitwise_and(reached, passed.take(tests[:size], axis=0), out=children[:size])
            np.bitwise_xor(reached, left, out=children[size : 2 * size])
            children, tests = children[2 * size :], tests[size:]
        # The leaves in the upper half give a number's first bit. Fold the halves, and repeat.
        sets = sets.take(self._leaf_sets, axis=0)
        leaves = np.zeros((len(self._roots), rows), np.uint8)
        while half := len(sets) // 2:
            sets, upper = sets[:half], sets[half:]
            leaves += leaves
            leaves += np.unpackbits(np.bitwise_or.reduce(upper), axis=1, count=rows)
            sets |= upper
        return leaves
