"""Oblivious trees along permutations. A step redoes only the splits whose side it changes.

A moved player changes one term of some hashes. Each of those is looked up again, and a binned
feature that has changed flips a bit in the trees that split between its old bin and its new one.
The walk puts the row's values in, and takes them out in the same order, which gives the reverse
permutation and leads back to the start. Leaves are whole numbers, so no rounding builds up.

All the splits at one depth of an oblivious tree have the same test, so a leaf's number has a bit
for each depth. `Heads` holds the walk to the plain version, `ObliviousTrees.predict`, on every run.
"""

from typing import NamedTuple

import numpy as np

from xplain_cli.algorithms.compiling import U, inlined, kernel
from xplain_cli.core.arrays import Array, FloatArray, IndexArray, scramble
from xplain_cli.models.heads import ObliviousTrees

_MIXER = np.uint64(0x9E3779B97F4A7C15)  # It spreads small keys over the high bits.


class LookupTables(NamedTuple):
    """An `ObliviousTrees` head as the kernel takes it.

    A *lookup* hashes some inputs to a key, which gives the bins of some binned features. A *part*
    is one player's term of one lookup's hash. A *place* is a position in `splits`.
    """

    first_part: IndexArray  # (players + 1,) where each player's parts start
    lookup: IndexArray  # (parts,) the lookup that each belongs to
    keys: Array  # of all the lookups, salted and rising
    first_key: IndexArray  # by the high bits of a hash: where in `keys` to start looking for it
    shift: np.uint64  # by which a hash leaves those bits
    row_of_key: IndexArray  # where each key's entries in `places` start
    row_of_miss: IndexArray  # (lookups,) the same for a hash that is not among the keys
    first_feature: IndexArray  # (lookups + 1,) where each lookup's binned features start
    places: IndexArray  # for each key and binned feature: the splits before this place are passed
    splits: IndexArray  # (tree << 16) | bit, sorted by binned feature and threshold


class ObliviousWalk:
    """The walk for oblivious trees, as `heads` describes walks."""

    def __init__(self, head: ObliviousTrees, features: IndexArray, starts: IndexArray) -> None:
        lookups = head.lookups
        trees, depth = head.tested.shape

        # The terms of the hashes, sorted by player and then by lookup, so that parts are runs.
        feature = features.argsort()[np.concatenate([lookup.features for lookup in lookups])]
        lookup_of_term = np.arange(len(lookups)).repeat(
            [len(lookup.features) for lookup in lookups]
        )
        part = (starts.searchsorted(feature, "right") - 1) * len(lookups) + lookup_of_term
        order = part.argsort(kind="stable")
        parts, self._first_term = np.unique(part[order], return_index=True)
        self._feature = feature[order]
        self._factors = np.concatenate([lookup.factors for lookup in lookups])[order] * _MIXER
        self._salts = scramble(np.arange(1, len(lookups) + 1, dtype=np.uint64))

        # The splits, sorted by binned feature and threshold, and each bin's place among them.
        tests = (head.tested.astype(np.int64) << 16 | head.thresholds).ravel()
        splits = (np.arange(trees)[:, None] << 16 | 1 << np.arange(depth)).ravel()[tests.argsort()]
        tests = np.sort(tests)
        first_feature = np.cumsum([0] + [lookup.bins.shape[1] for lookup in lookups])
        binned = np.split(np.arange(first_feature[-1]) << 16, first_feature[1:-1])
        places = [
            tests.searchsorted(high_bits + lookup.bins)
            for high_bits, lookup in zip(binned, lookups, strict=True)
        ]
        ends = np.cumsum([table.size for table in places])
        rows = [
            np.arange(end - table.size, end, table.shape[1])
            for end, table in zip(ends, places, strict=True)
        ]

        # All the lookups' keys in one sorted list. A lookup's last row is for a miss.
        keys = np.concatenate(
            [lookup.keys * _MIXER + salt for lookup, salt in zip(lookups, self._salts, strict=True)]
        )
        by_key = keys.argsort()
        bits = len(keys).bit_length() + 2
        shift = np.uint64(64 - bits)
        first_key = (keys[by_key] >> shift).searchsorted(np.arange(2**bits, dtype=np.uint64))
        row_of_key = np.concatenate([lookup_rows[:-1] for lookup_rows in rows])[by_key]
        self._tables = LookupTables(
            first_part=parts.searchsorted(np.arange(len(starts)) * len(lookups)).astype(U),
            lookup=(parts % len(lookups)).astype(U),
            keys=np.append(keys[by_key], ~np.uint64(0)),  # The last one ends any search.
            first_key=first_key.astype(U),
            shift=shift,
            row_of_key=np.append(row_of_key, 0).astype(U),
            row_of_miss=np.array([lookup_rows[-1] for lookup_rows in rows], U),
            first_feature=first_feature.astype(U),
            places=np.concatenate([table.ravel() for table in places]).astype(U),
            splits=splits.astype(np.uint64),
        )
        self._first_places = tests.searchsorted(np.concatenate(binned)).astype(U)
        self._unit = float(np.abs(head.leaves).max() or 1.0) / 2**30
        self._leaves = np.ascontiguousarray(
            np.rint(head.leaves / self._unit).transpose(2, 0, 1), np.int32
        )

    def _parts(self, rows: Array) -> Array:
        """The (rows, parts) terms of the hashes, for (features, rows)."""
        terms = rows.astype(np.int64).view(np.uint64)[self._feature] * self._factors[:, None]
        return np.ascontiguousarray(np.add.reduceat(terms, self._first_term).T)

    def __call__(
        self, explained: FloatArray, background: FloatArray, orders: IndexArray
    ) -> FloatArray:
        """The (rows, 2, draws, players + 1, outputs) scores after each step, both ways."""
        draws, players = orders.shape
        row_parts = self._parts(explained)
        draw_parts = self._parts(background)
        out = np.zeros((len(self._leaves), len(row_parts), 2, draws, players + 1))
        for leaves, levels in zip(self._leaves, out, strict=True):
            reached = np.arange(0, leaves.size, leaves.shape[1], dtype=U)
            state = (
                self._salts.copy(),
                np.zeros_like(row_parts[0]),
                self._first_places.copy(),
                reached,
            )
            _walk(self._tables, leaves.ravel(), row_parts, draw_parts, orders, *state, levels)
        return np.moveaxis(out * self._unit, 0, -1)


@inlined
def _look_up(
    tables: LookupTables,
    leaves: IndexArray,
    lookup: int,
    key: int,
    places: IndexArray,
    reached: IndexArray,
) -> int:
    """Move one lookup's features to the bins of `key`, and return the change in the sum of leaves.

    `places` has each binned feature's current place, and `reached` each tree's leaf. Both are
    updated.
    """
    at = tables.first_key[key >> tables.shift]
    change = 0
    while tables.keys[at] < key:
        at = U(at + 1)
    row = tables.row_of_key[at] if tables.keys[at] == key else tables.row_of_miss[lookup]
    first = tables.first_feature[lookup]
    for feature in range(first, tables.first_feature[U(lookup + 1)]):
        old = places[U(feature)]
        new = tables.places[U(row + feature - first)]
        places[U(feature)] = new
        for place in range(min(old, new), max(old, new)):
            split = tables.splits[U(place)]
            tree = U(split >> U(16))
            before = reached[tree]
            after = reached[tree] = U(before ^ U(split & U(65535)))
            change += np.int64(leaves[after]) - leaves[before]
    return change


@kernel
def _walk(
    tables: LookupTables,
    leaves: IndexArray,
    row_parts: Array,
    draw_parts: Array,
    orders: IndexArray,
    hashes: Array,
    parts: Array,
    places: IndexArray,
    reached: IndexArray,
    out: FloatArray,
) -> None:
    """Write one output's sum of leaves after each step into `out` (rows, 2, draws, players + 1).

    `row_parts` is (rows, parts) and `draw_parts` is (draws, parts). The mixed row's state is its
    `hashes` by lookup, its `parts`, its `places` by binned feature, and the leaf `reached` in each
    tree.
    """
    draws, players = orders.shape
    total = 0
    for leaf in reached:
        total += leaves[leaf]
    for lookup in range(len(hashes)):
        total += _look_up(tables, leaves, U(lookup), hashes[lookup], places, reached)
    for draw in range(draws):
        for turn in range(
            -1, 2 * len(row_parts)
        ):  # to the background row, then to each row and back
            row = turn >> 1
            is_back = turn & 1
            target = draw_parts[draw] if is_back else row_parts[row]
            for step in range(1, players + 1):
                player = orders[draw, step - 1]
                for part in range(tables.first_part[player], tables.first_part[player + 1]):
                    if target[U(part)] != parts[U(part)]:
                        lookup = tables.lookup[U(part)]
                        hashes[lookup] += target[U(part)] - parts[U(part)]
                        parts[U(part)] = target[U(part)]
                        total += _look_up(
                            tables, leaves, U(lookup), hashes[lookup], places, reached
                        )
                if turn >= 0:
                    out[row, is_back, draw, players - step if is_back else step] = total
