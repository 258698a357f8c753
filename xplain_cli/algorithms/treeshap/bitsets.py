"""The leaves that one row can reach with a background, whose rows are the bits of a few words.

This is the walk of `masks` in numpy alone, a level of many trees at a time. A *partner* of the row
at a node is a background row that meets the conditions of every player whose conditions the row
fails. Subtrees with no partner are never entered.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from xplain_cli.algorithms.forest import Forest
from xplain_cli.core.arrays import Array, FloatArray, IndexArray, Mask

_WORDS_HELD = 1 << 20  # 64-bit words in a working array: 8 MB
_BITS_IN_BYTE = np.unpackbits(np.arange(256, dtype=np.uint8)).reshape(-1, 8).sum(1, np.uint8)


class Leaves(NamedTuple):
    """Leaves that have the same number of players on their paths."""

    nodes: IndexArray  # (leaves,)
    players: IndexArray  # (players on the path, leaves)
    row_fails: Mask  # (players on the path, leaves) whether the row fails a player's conditions
    failing: Array  # (players on the path, leaves, words) the partners that fail them
    by_failures: Array  # (players on the path + 1, leaves, words) the partners that fail so many


class BitBackground:
    """A background whose sets of rows are arrays of 64-bit words, with a bit for each row.

    A row is listed once for each set bit of its integer weight, so all rows of a word weigh the
    same.

    Attributes:
        everyone: (words,) the set of all rows.
        word_weights: (words,) the weight of each row in a word.
        going_left: (distinct tests, words) the rows that go left at each of the forest's tests.
    """

    def __init__(self, forest: Forest, table: FloatArray, weights: IndexArray) -> None:
        bits = 1 << np.arange(int(weights.max()).bit_length())
        listed = [np.flatnonzero(weights & bit) for bit in bits]
        listed = [np.pad(rows, (0, -len(rows) % 64), constant_values=-1) for rows in listed]
        rows = np.concatenate(listed)
        self._forest = forest
        self.everyone = _packed(rows >= 0)
        self.word_weights = bits.repeat([len(word_rows) // 64 for word_rows in listed]).astype(
            float
        )
        nodes = forest.distinct_tests[0]
        columns, starts = np.unique(forest.nodes["column"][nodes], return_index=True)
        self.going_left = np.empty((len(nodes), len(self.everyone)), np.uint64)
        step = 1 + _WORDS_HELD // len(rows)
        for column, first, end in zip(columns, starts, [*starts[1:], len(nodes)], strict=False):
            values = table[column, rows]
            for start in range(first, end, step):
                tests = slice(start, min(start + step, end))
                self.going_left[tests] = _packed(forest.goes_left(nodes[tests, None], values))

    def weight(self, sets: Array) -> IndexArray:
        """The total weight of the rows in each of (..., words) sets."""
        if hasattr(np, "bitwise_count"):  # since numpy 2
            counts = np.bitwise_count(sets)
        else:
            by_byte = _BITS_IN_BYTE[np.ascontiguousarray(sets).view(np.uint8)]
            counts = by_byte.reshape(*sets.shape, 8).sum(axis=-1)
        return np.asarray(counts.astype(float) @ self.word_weights, np.int64)

    def leaves(self, roots: IndexArray, row: FloatArray) -> Iterator[Leaves]:
        """Yield the leaves of these trees at which `row`, a column of a `Forest.table`, has a
        partner.

        The trees are taken in batches, to bound the memory.
        """
        edges = 2 * self._forest.nodes["leaves"][roots].astype(np.int64)
        batch_of_tree = edges.cumsum() * len(self.everyone) // _WORDS_HELD
        for batch in np.unique(batch_of_tree):
            yield from self._leaves(
                roots[batch_of_tree == batch], int(edges[batch_of_tree == batch].sum()), row
            )

    def _leaves(self, roots: IndexArray, most_edges: int, row: FloatArray) -> Iterator[Leaves]:
        """Walk a batch of trees a level at a time, then yield the leaves by their number of
        players.
        """
        forest = self._forest
        nodes = self._forest.nodes
        words = len(self.everyone)
        # For each edge taken: its player, and who has failed that player's conditions so far.
        # Edge 0 stands for none.
        player_of = np.full(most_edges, -1)
        row_fails = np.zeros(most_edges, bool)
        failing = np.zeros((most_edges, words), np.uint64)
        taken = 1
        # For each node at this level: its partners, and the latest edge of each player above it.
        at = roots
        partners = np.tile(self.everyone, (len(roots), 1))
        edges = np.zeros((len(roots), forest.players_on_path), np.int32)
        reached = []
        while True:
            is_leaf = nodes["leaves"][at] == 1
            reached.append((at[is_leaf], partners[is_leaf], edges[is_leaf]))
            splits = np.flatnonzero(~is_leaf)
            if not len(splits):
                break
            at = at[splits]
            above = edges[splits]
            player = nodes["player"][at]

            # The children are all the left ones, and then all the right ones. A child's edge takes
            # the slot that its player already has on the path, or else the first free one.
            parent = np.tile(np.arange(len(splits)), 2)
            slot = ((player_of[above] == player[:, None]) | (above == 0)).argmax(axis=1)[parent]
            earlier = above[parent, slot]

            background_left = self.going_left[forest.distinct_tests[1][at]]
            row_left = forest.goes_left(at, row[nodes["column"][at]])
            fails = row_fails[earlier] | np.concatenate([~row_left, row_left])
            background_fails = failing[earlier] | np.concatenate(
                [~background_left, background_left]
            )
            partners = partners[splits[parent]]
            partners[fails] &= ~background_fails[fails]

            # Go on only to the children that still have a partner.
            kept = np.flatnonzero(partners.any(axis=1))
            new_edges = np.arange(taken, taken + len(kept))
            taken += len(kept)
            player_of[new_edges] = player[parent[kept]]
            row_fails[new_edges] = fails[kept]
            failing[new_edges] = background_fails[kept]
            partners = partners[kept]
            edges = above[parent[kept]]
            edges[np.arange(len(kept)), slot[kept]] = new_edges
            at = np.concatenate([nodes["left"][at], nodes["right"][at]])[kept]

        at, partners, edges = map(np.concatenate, zip(*reached, strict=True))
        sizes = np.count_nonzero(edges, axis=1)
        for size in np.unique(sizes[sizes > 0]).tolist():
            alike = np.flatnonzero(sizes == size)
            # Small parts stay in the processor's cache.
            for part in np.array_split(alike, 1 + 16 * size * len(alike) * words // _WORDS_HELD):
                path = edges[part, :size].T
                sets = failing[path] & partners[part]
                counted = _by_failures(partners[part], sets)
                yield Leaves(at[part], player_of[path], row_fails[path], sets, counted)


def _by_failures(partners: Array, failing: Array) -> Array:
    """Sort (leaves, words) partners by how many of the (players, leaves, words) sets hold them.

    Returns (players + 1, leaves, words), whose entry k has the partners that fail exactly k
    players.
    """
    by_count = np.zeros((len(failing) + 1, *partners.shape), np.uint64)
    by_count[0] = partners
    for done, sets in enumerate(failing, 1):
        moving = by_count[:done] & sets
        by_count[:done] ^= moving
        by_count[1 : done + 1] |= moving
    return by_count


def _packed(bits: Mask) -> Array:
    """Booleans as 64-bit words, along a last axis whose length is a multiple of 64."""
    return np.ascontiguousarray(np.packbits(bits, axis=-1)).view(np.uint64)
