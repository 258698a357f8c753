"""The leaves that one row can reach with a background, whose rows are the bits of a few words.

This is the walk of `masks` in numpy alone, a level of many trees at a time. A *partner* of the row
at a node is a background row that meets the conditions of every player whose conditions the row
fails. Subtrees with no partner are never entered.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from xplain_cli.algorithms.forest import Forest
from xplain_cli.core.arrays import Array

_WORDS_HELD = 1 << 20
_BITS_IN_BYTE = np.unpackbits(np.arange(256, dtype=np.uint8)).reshape(-1, 8).sum(1, np.uint8)


class Leaves(NamedTuple):
    """Leaves that have the same number of players on their paths."""

    nodes: Array  # (leaves,)
    players: Array  # (players on the path, leaves)
    row_fails: Array  # (players on the path, leaves) whether the row fails a player's conditions
    failing: Array  # (players on the path, leaves, words) the partners that do
    by_failures: Array  # (players on the path + 1, leaves, words) the partners that fail so many


class BitBackground:
    def __init__(self, forest: Forest, table: Array, weights: Array) -> None:
        """A row is listed once for each bit of its integer weight, so a word has one weight."""
        bits = 1 << np.arange(int(weights.max()).bit_length())
        listed = [np.flatnonzero(weights & bit) for bit in bits]
        listed = [np.pad(rows, (0, -len(rows) % 64), constant_values=-1) for rows in listed]
        rows = np.concatenate(listed)
        self._forest, self.everyone = forest, _packed(rows >= 0)
        self.word_weights = bits.repeat([len(each) // 64 for each in listed]).astype(float)
        nodes = forest.distinct_tests[0]
        columns, starts = np.unique(forest.nodes["column"][nodes], return_index=True)
        self.going_left = np.empty((len(nodes), len(self.everyone)), np.uint64)
        step = 1 + _WORDS_HELD // len(rows)
        for column, first, end in zip(columns, starts, [*starts[1:], len(nodes)], strict=False):
            values = table[column, rows]
            for start in range(first, end, step):
                some = slice(start, min(start + step, end))
                self.going_left[some] = _packed(forest.goes_left(nodes[some, None], values))

    def weight(self, sets: Array) -> Array:
        """Of the rows in each of (..., words) sets."""
        if hasattr(np, "bitwise_count"):  # since numpy 2
            counts = np.bitwise_count(sets)
        else:
            counts = (
                _BITS_IN_BYTE[np.ascontiguousarray(sets).view(np.uint8)]
                .reshape(*sets.shape, 8)
                .sum(axis=-1)
            )
        return np.asarray(counts.astype(float) @ self.word_weights, np.int64)

    def leaves(self, roots: Array, row: Array) -> Iterator[Leaves]:
        """`row` is one column of a `Forest.table`."""
        sizes = 2 * self._forest.nodes["leaves"][roots].astype(np.int64)
        part = sizes.cumsum() * len(self.everyone) // _WORDS_HELD
        for each in np.unique(part):
            yield from self._leaves(roots[part == each], int(sizes[part == each].sum()), row)

    def _leaves(self, roots: Array, most_edges: int, row: Array) -> Iterator[Leaves]:
        forest, nodes, words = self._forest, self._forest.nodes, len(self.everyone)
        # For each edge taken: its player, and who has failed that player's conditions so far.
        # Edge 0 stands for none.
        player_of, row_fails = np.full(most_edges, -1), np.zeros(most_edges, bool)
        failing, taken = np.zeros((most_edges, words), np.uint64), 1
        # For each node at this level: its partners, and the latest edge of each player above it.
        at, partners = roots, np.tile(self.everyone, (len(roots), 1))
        edges = np.zeros((len(roots), forest.players_on_path), np.int32)
        found = []
        while True:
            is_leaf = nodes["leaves"][at] == 1
            found.append((at[is_leaf], partners[is_leaf], edges[is_leaf]))
            if not len(splits := np.flatnonzero(~is_leaf)):
                break
            at, above, both = at[splits], edges[splits], np.tile(np.arange(len(splits)), 2)
            player = nodes["player"][at]
            slot = ((player_of[above] == player[:, None]) | (above == 0)).argmax(axis=1)[both]
            earlier, left = above[both, slot], self.going_left[forest.distinct_tests[1][at]]
            own_left = forest.goes_left(at, row[nodes["column"][at]])
            fails = row_fails[earlier] | np.concatenate([~own_left, own_left])
            others = failing[earlier] | np.concatenate([~left, left])
            partners = partners[splits[both]]
            partners[fails] &= ~others[fails]
            kept = np.flatnonzero(partners.any(axis=1))
            new, taken = np.arange(taken, taken + len(kept)), taken + len(kept)
            player_of[new], row_fails[new] = player[both[kept]], fails[kept]
            failing[new], partners, edges = others[kept], partners[kept], above[both[kept]]
            edges[np.arange(len(kept)), slot[kept]] = new
            at = np.concatenate([nodes["left"][at], nodes["right"][at]])[kept]
        at, partners, edges = map(np.concatenate, zip(*found, strict=True))
        sizes = np.count_nonzero(edges, axis=1)
        for size in np.unique(sizes[sizes > 0]).tolist():
            alike = np.flatnonzero(sizes == size)
            # Small parts stay in the processor's cache.
            for some in np.array_split(alike, 1 + 16 * size * len(alike) * words // _WORDS_HELD):
                own = edges[some, :size].T
                sets = failing[own] & partners[some]
                counted = _by_failures(partners[some], sets)
                yield Leaves(at[some], player_of[own], row_fails[own], sets, counted)


def _by_failures(partners: Array, failing: Array) -> Array:
    found = np.zeros((len(failing) + 1, *partners.shape), np.uint64)
    found[0] = partners
    for done, sets in enumerate(failing, 1):
        moving = found[:done] & sets
        found[:done] ^= moving
        found[1 : done + 1] |= moving
    return found


def _packed(bits: Array) -> Array:
    return np.ascontiguousarray(np.packbits(bits, axis=-1)).view(np.uint64)
