"""Code each value once, as its rank among the thresholds that the trees test.

A split is then one test of the form "a coded column is at most a limit". A split on categories is
the exclusive or of several: one at each end of each run of its codes.
"""

from collections.abc import Sequence
from itertools import pairwise
from math import nextafter

import numpy as np

from xplain_cli.algorithms.treeshap.tested import tested_numbers
from xplain_cli.arrays import Array
from xplain_cli.games.blocks import Block, Dense
from xplain_cli.models.trees import TreeEnsemble

_CUTS_PER_COLUMN = 255  # so that a code fits a byte
_TESTS_AT_ONCE = 128


class Codes:
    def __init__(self, ensemble: TreeEnsemble, splits: Array) -> None:
        """`splits` are nodes, numbered through all the trees."""
        self._ensemble = ensemble
        tests = np.array(
            [ensemble.joined(name) for name in ("threshold", "missing_left", "feature")]
        )
        categories = {
            root + node: codes
            for root, tree in zip(ensemble.roots.tolist(), ensemble.trees, strict=True)
            for node, codes in tree.categories.items()
        }
        on_categories = np.isin(splits, list(categories))
        plain = tests[:, splits[~on_categories]]
        ends = [
            _ends(categories[node], *tests[1:, node]) for node in splits[on_categories].tolist()
        ]
        numbers = self._number(np.hstack([plain, *ends]))
        self._ends, self._first_ends = (
            numbers[plain.shape[1] :],
            np.cumsum([0] + [each.shape[1] for each in ends])[:-1],
        )
        self.of_split = np.empty(len(splits), np.intp)  # each one's line in `passing`
        self.of_split[~on_categories] = numbers[: plain.shape[1]]
        self.of_split[on_categories] = len(self._limits) + np.arange(len(ends))
        self.columns = len(self._features)
        self.seconds_per_row = (
            2e-10 * len(self._limits) + 5e-11 * len(self._ends) + 1e-9 * self.columns
        )

    def _number(self, tests: Array) -> Array:
        """Lay out the distinct (threshold, missing goes left, feature), and say which each is."""
        order = np.lexsort(tests)
        changes = np.ones(tests.shape, bool)
        changes[:, 1:] = tests[:, order[1:]] != tests[:, order[:-1]]
        distinct = changes.any(axis=0)
        cuts, missing_left, features = tests[:, order[distinct]]
        places, new_column = np.arange(len(cuts)), changes[1:, distinct].any(axis=0)
        limits = (places - np.maximum.accumulate(places * new_column)) % _CUTS_PER_COLUMN
        starts = np.flatnonzero(limits == 0)
        self._limits, self._column_of_test = limits.astype(np.uint8), np.cumsum(limits == 0) - 1
        self._features, self._missing_left = features[starts].astype(int), missing_left[starts] > 0
        self._cuts = [cuts[start:end] for start, end in pairwise([*starts, len(cuts)])]
        return np.asarray((np.cumsum(distinct) - 1)[np.argsort(order)])

    def encode(self, block: Block) -> Block:
        """Values that pass the same tests get one code, and so stop counting as different."""
        features, sources = np.unique(self._features, return_inverse=True)
        numbers = tested_numbers(self._ensemble, block, features)
        if self._ensemble.single_precision:
            with np.errstate(over="ignore"):
                numbers = numbers.astype(np.float32)
        codes = np.empty((self.columns, len(block)), np.uint8)
        for column, (cuts, source) in enumerate(zip(self._cuts, sources, strict=True)):
            codes[column] = cuts.searchsorted(numbers[source])  # NaN sorts last, and so goes right.
        codes[np.isnan(numbers)[sources] & self._missing_left[:, None]] = 0
        return Dense(codes, block.owners[self._features])

    def passing(self, codes: Array) -> Array:
        """A line of bits for each distinct split: which of the coded rows go left."""
        plain, rows = len(self._limits), codes.shape[1]
        bits = np.empty((plain + len(self._first_ends), -(-rows // 64) * 8), np.uint8)
        for start in range(0, plain, _TESTS_AT_ONCE):
            some = slice(start, min(start + _TESTS_AT_ONCE, plain))
            left = codes.take(self._column_of_test[some], axis=0) <= self._limits[some, None]
            bits[some, : -(-rows // 8)] = np.packbits(left, axis=1)
        words = bits.view(np.uint64)
        words[plain:] = np.bitwise_xor.reduceat(words.take(self._ends, axis=0), self._first_ends)
        return bits


def _ends(codes: Sequence[int], missing_left: float, feature: float) -> Array:
    """The tests for a split on categories. Libraries cut off a code's fraction, so -0.5 is 0."""
    edges = set(codes) ^ {code + 1 for code in codes}
    tests = [(nextafter(edge, 0) if edge else -1.0, 0.0, feature) for edge in edges]
    # The last two cancel but for a missing value.
    return np.array([*tests, (-1.0, 0.0, feature), (-1.0, missing_left, feature)]).T
