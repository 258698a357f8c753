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
from xplain_cli.core.arrays import Array, FloatArray, IndexArray

LANES = 64  # rows in a vector
# Each leaf of a piece has a bit, and a place among 16 values, as suits `vector`. 0 is no leaf.
LEAF_BITS = 1 << np.arange(8)
PLACES = np.array([3, 5, 6, 7, 1, 2, 4, 8])
PLACE_OF_SET = np.bincount(LEAF_BITS, PLACES, 256).astype(np.uint8)  # for a set of one leaf
_LEAVES = len(LEAF_BITS)
_FIRST_BITS = np.append(0, LEAF_BITS.cumsum())  # Entry n is the set of the first n leaves.
_SLOTS_PER_TILE = 2048  # so that a tile's sets for a block of rows stay in the processor's cache
_LARGEST_STEP = 30_000  # units, with room for each tree's rounding
_UNITS_PER_TYPICAL_LEAF = 100  # at least, unless one tree alone needs a coarser unit
_MOST_TREES_PER_GROUP = 2000  # Each may round a step by one unit, and 16 bits hold 32,767.

# One split's effect on one slot: the leaves still allowed if a row goes left, and if it goes right.
TEST = np.dtype([("node", np.uint32), ("slot", np.uint32), ("left", "u1"), ("right", "u1")], True)


class Pieces(NamedTuple):
    """A forest cut into pieces and tiles, as the kernels take it. Slots go piece by piece."""

    tests: Array  # of TEST
    piece: IndexArray  # (slots,) each one's piece
    player: IndexArray  # (slots,) each one's player
    tested: IndexArray  # (slots,) the leaves with this player on their path
    by_player: IndexArray  # (slots,) each tile's slots, sorted by player
    values: IndexArray  # (pieces, outputs of a tree, 16) the leaves' values in units, by place
    tables: IndexArray  # (pieces, outputs of a tree, 2, 16) their low and high bytes
    first_slot: IndexArray  # (pieces + 1,) where each piece's slots start
    first_piece: IndexArray  # (tiles + 1,) where each tile's pieces start
    first_sum: IndexArray  # (tiles,) the sum that the first output adds to
    units: FloatArray  # (tiles, outputs of a tree) float32
    player_starts: IndexArray  # (tiles, players + 1) places in `by_player`


def cut_into_pieces(forest: Forest, place_of_player: IndexArray) -> Pieces:
    """Cut a forest into pieces, round its leaves to 16 bits, and gather the pieces into tiles.

    `place_of_player` gives each player's number among those that take part.
    """
    players = int(place_of_player.max()) + 1
    by_sum = forest.first_outputs.argsort(kind="stable")
    roots = forest.roots[by_sum]
    sizes = -(-forest.nodes["leaves"][roots] // _LEAVES)
    tree_of_piece = np.arange(len(roots)).repeat(sizes)
    first_pieces = sizes.cumsum() - sizes
    splits, leaves, first_leaf = _number_leaves(forest, roots, first_pieces * _LEAVES)
    tests, tested, piece, player = _slots(forest.nodes, splits, first_leaf, place_of_player)
    first_slot = piece.searchsorted(np.arange(len(tree_of_piece) + 1))

    # The leaves' values, in whole units of their group of trees.
    leaves = leaves[first_leaf[leaves].argsort()]
    leaf_piece, leaf = np.divmod(first_leaf[leaves], _LEAVES)
    values = forest.values[:, leaves].T
    sums = forest.first_outputs[by_sum]
    starts = leaf_piece.searchsorted(first_pieces)
    group, units = _units(values, starts, sums)
    whole = np.zeros((len(tree_of_piece), values.shape[1], 16), "<i2")
    # Only differences within a tree count, so whole numbers may wrap around.
    values = (values - values[starts][tree_of_piece[leaf_piece]]) / units[
        group[tree_of_piece[leaf_piece]]
    ]
    whole[leaf_piece, :, PLACES[leaf]] = values.round()

    # A new tile starts with each group, and after about every `_SLOTS_PER_TILE` slots.
    by_size = first_slot[:-1] // _SLOTS_PER_TILE
    _, first_piece, tile = np.unique(
        by_size + group[tree_of_piece], return_index=True, return_inverse=True
    )
    order = tile[piece] * players + player
    by_player = order.argsort(kind="stable")
    bounds = np.arange(len(first_piece))[:, None] * players + np.arange(players + 1)
    return Pieces(
        tests=tests,
        piece=piece.astype(np.uint32),
        player=player,
        tested=tested,
        by_player=by_player.astype(np.uint32),
        values=whole,
        tables=whole.view(np.uint8).reshape(*whole.shape, 2).swapaxes(2, 3).copy(),
        first_slot=first_slot.astype(np.uint32),
        first_piece=np.append(first_piece, len(tree_of_piece)).astype(np.uint32),
        first_sum=sums[tree_of_piece[first_piece]].astype(np.uint32),
        units=units[group[tree_of_piece[first_piece]]].astype(np.float32),
        player_starts=order[by_player].searchsorted(bounds).astype(np.uint32),
    )


def _number_leaves(
    forest: Forest, roots: IndexArray, starts: IndexArray
) -> tuple[IndexArray, IndexArray, IndexArray]:
    """Number each tree's leaves from left to right, beginning at its entry of `starts`.

    Returns the splits, the leaves, and the number of the leftmost leaf below each node.
    """
    nodes = forest.nodes
    first_leaf = np.full(len(forest.nodes), -1)
    first_leaf[roots] = starts
    for level in forest.splits_by_depth:
        left = nodes["left"][level]
        right = nodes["right"][level]
        first_leaf[left] = first_leaf[level]
        first_leaf[right] = first_leaf[level] + nodes["leaves"][left]
    reached = first_leaf >= 0
    is_leaf = nodes["leaves"] == 1
    return np.flatnonzero(reached & ~is_leaf), np.flatnonzero(reached & is_leaf), first_leaf


def _slots(
    nodes: Array, splits: IndexArray, first_leaf: IndexArray, place_of_player: IndexArray
) -> tuple[Array, ...]:
    """Find the slots, and the effect of each split on them.

    Returns the `TEST`s sorted by slot, and then three (slots,) arrays: the leaves with the slot's
    player on their path, its piece, and its player.
    """
    # A split is tested in every piece that holds one of the leaves below it.
    first = first_leaf[splits] // _LEAVES
    spans = (first_leaf[splits] + nodes["leaves"][splits] - 1) // _LEAVES - first + 1
    node = splits.repeat(spans)
    piece = np.arange(len(node)) - (spans.cumsum() - spans - first).repeat(spans)

    def below(child: Array) -> IndexArray:
        """The set of each piece's leaves that lie below `child`."""
        start = first_leaf[child] - piece * _LEAVES
        low, high = _FIRST_BITS.take([start, start + nodes["leaves"][child]], mode="clip")
        return np.asarray(high - low, np.uint8)

    left = below(nodes["left"][node])
    right = below(nodes["right"][node])
    width = len(place_of_player)
    player = place_of_player[nodes["player"][node]]
    keys, slot = np.unique(piece * width + player, return_inverse=True)
    tests = np.empty(len(node), TEST)
    tested = np.zeros(len(keys), np.uint8)
    np.bitwise_or.at(tested, slot, left | right)
    # A tree's last piece may have fewer than eight leaves.
    real = np.zeros(piece.max(initial=0) + 1, np.uint8)
    np.bitwise_or.at(real, piece, left | right)
    tests["node"] = node
    tests["slot"] = slot
    tests["left"] = real[piece] & ~right
    tests["right"] = real[piece] & ~left
    return tests[slot.argsort(kind="stable")], tested, *np.divmod(keys, width)


def _units(
    values: FloatArray, starts: IndexArray, sums: IndexArray
) -> tuple[IndexArray, FloatArray]:
    """Group the trees so that 16 bits hold each group's steps, in a unit fine enough for them.

    `values` is (leaves, outputs). For each tree, `starts` has its first leaf, and `sums` the sum
    that it adds to. Returns each tree's group, and the (groups, outputs) units.
    """
    counts = np.diff(starts, append=len(values))[:, None]
    ranges = np.maximum.reduceat(values, starts) - np.minimum.reduceat(values, starts)
    means = (np.add.reduceat(values, starts) / counts).repeat(counts[:, 0], axis=0)
    spreads = np.add.reduceat(np.abs(values - means), starts) / counts
    typical_leaf = {
        which_sum: np.sqrt(np.mean(spreads[sums == which_sum] ** 2, axis=0))
        for which_sum in set(sums)
    }
    totals: list[Array] = []
    group = np.empty(len(starts), np.intp)
    size = 0
    for tree, (tree_range, index) in enumerate(zip(ranges, sums, strict=True)):
        room = typical_leaf[index] / _UNITS_PER_TYPICAL_LEAF * _LARGEST_STEP
        starts_a_sum = tree == 0 or index != sums[tree - 1]
        if starts_a_sum or size == _MOST_TREES_PER_GROUP or (totals[-1] + tree_range > room).any():
            totals.append(np.zeros(len(tree_range)))
            size = 0
        totals[-1] += tree_range
        group[tree] = len(totals) - 1
        size = size + 1
    return group, np.where(totals, totals, 1.0) / _LARGEST_STEP
