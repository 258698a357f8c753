"""Trees as sets of leaves, one bit each, so that a masked sample's leaf is an AND of bytes.

A player's value rules out some of a tree's leaves, and a row reaches the one leaf that all of its
values allow. Trees of any size are cut into *pieces* of eight neighbouring leaves, so that a set
fits a byte. A *slot* is one player of one piece. Source for leaves as bits: Lucchese and others,
QuickScorer (SIGIR 2015).

A *tile* is a run of pieces whose steps are added up in 16-bit integers of one unit. The rounding is
about a thousandth of a typical sum. The control variate takes its first-order effect out of the
estimate, and what is left is far below the sampling error even at the most draws.
"""

from typing import NamedTuple

import numpy as np

from xplain_cli.algorithms.forest import Forest
from xplain_cli.core.arrays import Array

LANES = 64  # rows in a vector
# Each leaf of a piece has a bit, and a place among 16 values, as suits `vector`. 0 is no leaf.
LEAF_BITS, PLACES = 1 << np.arange(8), np.array([3, 5, 6, 7, 1, 2, 4, 8])
PLACE_OF_SET = np.bincount(LEAF_BITS, PLACES, 256).astype(np.uint8)
_LEAVES = len(LEAF_BITS)
_FIRST_BITS = np.append(0, LEAF_BITS.cumsum())
_SLOTS_PER_TILE = 2048  # so that a tile's sets for a block of rows stay in the processor's cache
_LARGEST_STEP = 30_000  # units, with room for each tree's rounding
_UNITS_PER_TYPICAL_LEAF = 100

# One split's effect on one slot: the leaves still allowed if a row goes left, and if it goes right.
TEST = np.dtype([("node", np.uint32), ("slot", np.uint32), ("left", "u1"), ("right", "u1")], True)


class Pieces(NamedTuple):
    """Slots are numbered piece by piece."""

    tests: Array  # of TEST
    piece: Array  # (slots,)
    player: Array  # (slots,)
    tested: Array  # (slots,) the leaves with this player on their path
    by_player: Array  # (slots,) each tile's slots, sorted by player
    values: Array  # (pieces, outputs of a tree, 16) the leaves' values in units, by place
    tables: Array  # (pieces, outputs of a tree, 2, 16) their low and high bytes
    first_slot: Array  # (pieces + 1,)
    first_piece: Array  # (tiles + 1,)
    first_sum: Array  # (tiles,) the sum that the first output adds to
    units: Array  # (tiles, outputs of a tree) float32
    player_starts: Array  # (tiles, players + 1) places in `by_player`


def cut_into_pieces(forest: Forest, place_of_player: Array) -> Pieces:
    """`place_of_player` numbers the players that take part."""
    players, by_sum = int(place_of_player.max()) + 1, forest.first_outputs.argsort(kind="stable")
    roots = forest.roots[by_sum]
    sizes = -(-forest.nodes["leaves"][roots] // _LEAVES)
    tree, first_pieces = np.arange(len(roots)).repeat(sizes), sizes.cumsum() - sizes
    splits, leaves, first_leaf = _number_leaves(forest, roots, first_pieces * _LEAVES)
    tests, tested, piece, player = _slots(forest.nodes, splits, first_leaf, place_of_player)
    first_slot = piece.searchsorted(np.arange(len(tree) + 1))

    leaves = leaves[first_leaf[leaves].argsort()]
    leaf_piece, leaf = np.divmod(first_leaf[leaves], _LEAVES)
    values, sums = forest.values[:, leaves].T, forest.first_outputs[by_sum]
    starts = leaf_piece.searchsorted(first_pieces)
    group, units = _units(values, starts, sums)
    whole = np.zeros((len(tree), values.shape[1], 16), "<i2")
    # Only differences within a tree count, so whole numbers may wrap around.
    values = (values - values[starts][tree[leaf_piece]]) / units[group[tree[leaf_piece]]]
    whole[leaf_piece, :, PLACES[leaf]] = values.round()

    by_size = first_slot[:-1] // _SLOTS_PER_TILE
    _, first_piece, tile = np.unique(by_size + group[tree], return_index=True, return_inverse=True)
    order = tile[piece] * players + player
    by_player = order.argsort(kind="stable")
    bounds = np.arange(len(first_piece))[:, None] * players + np.arange(players + 1)
    return Pieces(
        tests,
        piece.astype(np.uint32),
        player,
        tested,
        by_player.astype(np.uint32),
        whole,
        whole.view(np.uint8).reshape(*whole.shape, 2).swapaxes(2, 3).copy(),
        first_slot.astype(np.uint32),
        np.append(first_piece, len(tree)).astype(np.uint32),
        sums[tree[first_piece]].astype(np.uint32),
        units[group[tree[first_piece]]].astype(np.float32),
        order[by_player].searchsorted(bounds).astype(np.uint32),
    )


def _number_leaves(forest: Forest, roots: Array, starts: Array) -> tuple[Array, Array, Array]:
    """Returns the splits, the leaves, and the number of the leftmost leaf below each node."""
    nodes, first_leaf = forest.nodes, np.full(len(forest.nodes), -1)
    first_leaf[roots] = starts
    for level in forest.splits_by_depth:
        left, right = nodes["left"][level], nodes["right"][level]
        first_leaf[left] = first_leaf[level]
        first_leaf[right] = first_leaf[level] + nodes["leaves"][left]
    reached, is_leaf = first_leaf >= 0, nodes["leaves"] == 1
    return np.flatnonzero(reached & ~is_leaf), np.flatnonzero(reached & is_leaf), first_leaf


def _slots(
    nodes: Array, splits: Array, first_leaf: Array, place_of_player: Array
) -> tuple[Array, ...]:
    """Returns the tests, and each slot's tested leaves, piece and player."""
    # A split is tested in every piece that holds one of the leaves below it.
    first = first_leaf[splits] // _LEAVES
    spans = (first_leaf[splits] + nodes["leaves"][splits] - 1) // _LEAVES - first + 1
    node = splits.repeat(spans)
    piece = np.arange(len(node)) - (spans.cumsum() - spans - first).repeat(spans)

    def below(child: Array) -> Array:
        start = first_leaf[child] - piece * _LEAVES
        low, high = _FIRST_BITS.take([start, start + nodes["leaves"][child]], mode="clip")
        return np.asarray(high - low, np.uint8)

    left, right = below(nodes["left"][node]), below(nodes["right"][node])
    width, player = len(place_of_player), place_of_player[nodes["player"][node]]
    keys, slot = np.unique(piece * width + player, return_inverse=True)
    tests, tested = np.empty(len(node), TEST), np.zeros(len(keys), np.uint8)
    np.bitwise_or.at(tested, slot, left | right)
    real = np.zeros(
        piece.max(initial=0) + 1, np.uint8
    )  # A tree's last piece may have fewer leaves.
    np.bitwise_or.at(real, piece, left | right)
    tests["node"], tests["slot"] = node, slot
    tests["left"], tests["right"] = real[piece] & ~right, real[piece] & ~left
    return tests[slot.argsort(kind="stable")], tested, *np.divmod(keys, width)


def _units(values: Array, starts: Array, sums: Array) -> tuple[Array, Array]:
    """Group the trees so that 16 bits hold each group's steps, in a unit fine enough for them.

    `values` is (leaves, outputs), with each tree's leaves from `starts` on, and each tree adds to
    its one of `sums`. Returns each tree's group, and the (groups, outputs) units.
    """
    counts = np.diff(starts, append=len(values))[:, None]
    ranges = np.maximum.reduceat(values, starts) - np.minimum.reduceat(values, starts)
    means = (np.add.reduceat(values, starts) / counts).repeat(counts[:, 0], axis=0)
    spreads = np.add.reduceat(np.abs(values - means), starts) / counts
    finest = {each: np.sqrt(np.mean(spreads[sums == each] ** 2, axis=0)) for each in set(sums)}
    totals: list[Array] = []
    group, size = np.empty(len(starts), np.intp), 0
    for tree, (own, index) in enumerate(zip(ranges, sums, strict=True)):
        room = finest[index] / _UNITS_PER_TYPICAL_LEAF * _LARGEST_STEP
        if not tree or index != sums[tree - 1] or size == 2000 or (totals[-1] + own > room).any():
            totals.append(np.zeros(len(own)))
            size = 0
        totals[-1] += own
        group[tree], size = len(totals) - 1, size + 1
    return group, np.where(totals, totals, 1.0) / _LARGEST_STEP
