"""Trees as sets of leaves, one bit each, so that a masked sample's leaf is an AND of bytes.

A player's value rules out some of a tree's leaves, and a row reaches the one leaf that all of its
values allow. Trees of any size are cut into *pieces* of seven neighbouring leaves: a set then fits
a byte, and the leaf values, with a zero for "no leaf here", fit a vector register. A *slot* is one
player of one piece. Source for leaves as bits: Lucchese and others, QuickScorer (SIGIR 2015).
"""

from typing import NamedTuple

import numpy as np

from xplain_cli.algorithms.treeshap.forest import Forest
from xplain_cli.arrays import Array

LEAVES_PER_PIECE = 7
_SLOTS_PER_TILE = 1024  # so that a tile's sets for a block of rows stay in the processor's cache

# One split's effect on one slot: the leaves still allowed if a row goes left, and if it goes right.
TEST = np.dtype([("node", np.uint32), ("slot", np.uint32), ("left", "u1"), ("right", "u1")], True)


class Pieces(NamedTuple):
    """Slots are numbered piece by piece, and a *tile* is a run of pieces."""

    tests: Array  # of TEST
    values: Array  # (pieces, outputs of a tree, 8) float32: 0, then each leaf's value
    first_sum: Array  # (pieces,) the sum that its first output adds to
    first_slot: Array  # (pieces + 1,)
    piece: Array  # (slots,)
    tested: Array  # (slots,) the leaves with this player on their path
    first_piece: Array  # (tiles + 1,)
    by_player: Array  # (slots,) each tile's slots, sorted by player
    player_starts: Array  # (tiles, players + 1) places in `by_player`


def cut_into_pieces(forest: Forest, place_of_player: Array) -> Pieces:
    """`place_of_player` numbers the players that take part."""
    nodes, players = forest.nodes, int(place_of_player.max()) + 1
    sizes = -(-nodes["leaves"][forest.roots] // LEAVES_PER_PIECE)
    splits, leaves, first_leaf = _number_leaves(forest, (sizes.cumsum() - sizes) * LEAVES_PER_PIECE)
    values = np.zeros((sizes.sum(), len(forest.values), LEAVES_PER_PIECE + 1), np.float32)
    piece, place = np.divmod(first_leaf[leaves], LEAVES_PER_PIECE)
    values[piece, :, place + 1] = forest.values[:, leaves].T

    # A split is tested in every piece that holds one of the leaves below it.
    first = first_leaf[splits] // LEAVES_PER_PIECE
    spans = (first_leaf[splits] + nodes["leaves"][splits] - 1) // LEAVES_PER_PIECE - first + 1
    node = splits.repeat(spans)
    piece = np.arange(len(node)) - (spans.cumsum() - spans - first).repeat(spans)

    def below(child: Array) -> Array:
        start = first_leaf[child] - piece * LEAVES_PER_PIECE
        low, high = np.clip([start, start + nodes["leaves"][child]], 0, LEAVES_PER_PIECE)
        return np.asarray((1 << high) - (1 << low), np.uint8)

    left, right = below(nodes["left"][node]), below(nodes["right"][node])
    keys, slot = np.unique(
        piece * players + place_of_player[nodes["player"][node]], return_inverse=True
    )
    tests, tested = np.empty(len(node), TEST), np.zeros(len(keys), np.uint8)
    np.bitwise_or.at(tested, slot, left | right)
    real = np.zeros(len(values), np.uint8)  # A tree's last piece may have fewer leaves.
    np.bitwise_or.at(real, piece, left | right)
    tests["node"], tests["slot"] = node, slot
    tests["left"], tests["right"] = real[piece] & ~right, real[piece] & ~left

    piece, player = np.divmod(keys, players)
    first_slot = piece.searchsorted(np.arange(len(values) + 1))
    _, first_piece, tile = np.unique(first_slot[:-1] // _SLOTS_PER_TILE, True, True)
    order = tile[piece] * players + player
    by_player = order.argsort(kind="stable")
    bounds = np.arange(len(first_piece))[:, None] * players + np.arange(players + 1)
    return Pieces(
        tests[slot.argsort(kind="stable")],
        values,
        forest.first_outputs.repeat(sizes).astype(np.uint32),
        first_slot.astype(np.uint32),
        piece.astype(np.uint32),
        tested,
        np.append(first_piece, len(values)).astype(np.uint32),
        by_player.astype(np.uint32),
        order[by_player].searchsorted(bounds).astype(np.uint32),
    )


def _number_leaves(forest: Forest, starts: Array) -> tuple[Array, Array, Array]:
    """Returns the splits, the leaves, and the number of the leftmost leaf below each node."""
    nodes, level = forest.nodes, forest.roots
    first_leaf, splits, leaves = np.zeros(len(nodes), np.int64), [], []
    first_leaf[level] = starts
    while len(level):
        is_split = nodes["left"][level] != level
        leaves.append(level[~is_split])
        splits.append(level := level[is_split])
        left, right = nodes["left"][level], nodes["right"][level]
        first_leaf[left] = first_leaf[level]
        first_leaf[right] = first_leaf[level] + nodes["leaves"][left]
        level = np.concatenate([left, right])
    return np.concatenate(splits), np.concatenate(leaves), first_leaf
