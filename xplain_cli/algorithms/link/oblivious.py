"""Oblivious trees along permutations. A step redoes only the splits whose side it changes.

A moved player changes one term of some hashes. Each of those is looked up again, and a binned
feature that has changed flips a bit in the trees that split between its old bin and its new one.
The walk puts the row's values in, and takes them out in the same order, which gives the reverse
permutation and leads back to the start. Leaves are whole numbers, so no rounding builds up.
"""

from typing import NamedTuple

import numpy as np

from xplain_cli.algorithms.compiling import U, inlined, kernel
from xplain_cli.core.arrays import Array, scramble
from xplain_cli.models.heads import ObliviousTrees

_MIXER = np.uint64(0x9E3779B97F4A7C15)  # It spreads small keys over the high bits.


class Tables(NamedTuple):
    """A *part* is one player's term of one lookup's hash. A *place* is in the list of splits."""

    first_part: Array  # (players + 1,)
    lookup: Array  # (parts,)
    keys: Array  # of all the lookups, salted and rising
    first_key: Array  # by the high bits of a hash
    shift: np.uint64
    row_of_key: Array  # where its places start
    row_of_miss: Array  # (lookups,)
    first_feature: Array  # (lookups + 1,)
    places: Array  # for each key and binned feature: the splits before this place are passed
    splits: Array  # (tree << 16) | bit, sorted by binned feature and threshold


class ObliviousWalk:
    def __init__(self, head: ObliviousTrees, features: Array, starts: Array) -> None:
        lookups, (trees, depth) = head.lookups, head.tested.shape
        feature = features.argsort()[np.concatenate([each.features for each in lookups])]
        lookup = np.arange(len(lookups)).repeat([len(each.features) for each in lookups])
        part = (starts.searchsorted(feature, "right") - 1) * len(lookups) + lookup
        order = part.argsort(kind="stable")
        parts, self._first_term = np.unique(part[order], return_index=True)
        self._feature = feature[order]
        self._factors = np.concatenate([each.factors for each in lookups])[order] * _MIXER
        self._salts = scramble(np.arange(1, len(lookups) + 1, dtype=np.uint64))

        tests = (head.tested.astype(np.int64) << 16 | head.thresholds).ravel()
        splits = (np.arange(trees)[:, None] << 16 | 1 << np.arange(depth)).ravel()[tests.argsort()]
        first_feature, tests = np.cumsum([0] + [e.bins.shape[1] for e in lookups]), np.sort(tests)
        binned = np.split(np.arange(first_feature[-1]) << 16, first_feature[1:-1])
        places = [
            tests.searchsorted(own + each.bins) for own, each in zip(binned, lookups, strict=True)
        ]
        ends = np.cumsum([each.size for each in places])
        rows = [
            np.arange(end - e.size, end, e.shape[1]) for end, e in zip(ends, places, strict=True)
        ]
        keys = np.concatenate(
            [e.keys * _MIXER + s for e, s in zip(lookups, self._salts, strict=True)]
        )
        bits, by_key = len(keys).bit_length() + 2, keys.argsort()
        shift = np.uint64(64 - bits)
        self._tables = Tables(
            parts.searchsorted(np.arange(len(starts)) * len(lookups)).astype(U),
            (parts % len(lookups)).astype(U),
            np.append(keys[by_key], ~np.uint64(0)),
            (keys[by_key] >> shift).searchsorted(np.arange(2**bits, dtype=np.uint64)).astype(U),
            shift,
            np.append(np.concatenate([each[:-1] for each in rows])[by_key], 0).astype(U),
            np.array([each[-1] for each in rows], U),
            first_feature.astype(U),
            np.concatenate([each.ravel() for each in places]).astype(U),
            splits.astype(np.uint64),
        )
        self._first_places = tests.searchsorted(np.concatenate(binned)).astype(U)
        self._unit = float(np.abs(head.leaves).max() or 1.0) / 2**30
        self._leaves = np.ascontiguousarray(
            np.rint(head.leaves / self._unit).transpose(2, 0, 1), np.int32
        )

    def _parts(self, rows: Array) -> Array:
        terms = rows.astype(np.int64).view(np.uint64)[self._feature] * self._factors[:, None]
        return np.ascontiguousarray(np.add.reduceat(terms, self._first_term).T)

    def __call__(self, own: Array, theirs: Array, orders: Array) -> Array:
        (draws, players), own, theirs = orders.shape, self._parts(own), self._parts(theirs)
        out = np.zeros((len(self._leaves), len(own), 2, draws, players + 1))
        for leaves, levels in zip(self._leaves, out, strict=True):
            reached = np.arange(0, leaves.size, leaves.shape[1], dtype=U)
            state = (self._salts.copy(), np.zeros_like(own[0]), self._first_places.copy(), reached)
            _walk(self._tables, leaves.ravel(), own, theirs, orders, *state, levels)
        return np.moveaxis(out * self._unit, 0, -1)


@inlined
def _look_up(
    tables: Tables, leaves: Array, lookup: int, key: int, places: Array, reached: Array
) -> int:
    """Returns the change in the sum of the leaves."""
    at, change = tables.first_key[key >> tables.shift], 0
    while tables.keys[at] < key:
        at = U(at + 1)
    row = tables.row_of_key[at] if tables.keys[at] == key else tables.row_of_miss[lookup]
    first = tables.first_feature[lookup]
    for feature in range(first, tables.first_feature[U(lookup + 1)]):
        old, new = places[U(feature)], tables.places[U(row + feature - first)]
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
    tables: Tables,
    leaves: Array,
    own: Array,
    theirs: Array,
    orders: Array,
    hashes: Array,
    parts: Array,
    places: Array,
    reached: Array,
    out: Array,
) -> None:
    """`out` is (rows, 2, draws, players + 1)."""
    (draws, players), total = orders.shape, 0
    for leaf in reached:
        total += leaves[leaf]
    for lookup in range(len(hashes)):
        total += _look_up(tables, leaves, U(lookup), hashes[lookup], places, reached)
    for draw in range(draws):
        for turn in range(-1, 2 * len(own)):  # to the background row, then to each row and back
            row, is_back = turn >> 1, turn & 1
            target = theirs[draw] if is_back else own[row]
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
