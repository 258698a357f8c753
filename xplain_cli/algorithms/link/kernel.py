"""The change in a sum of trees at each step of a permutation, for a block of rows at once.

Along a permutation from a background row b to a row x, the masked sample's leaf in a piece is

    (x's sets for the players so far) AND (b's sets for the players still to come).

All rows share b and the permutation, so the second part is one byte for the whole block, and the
rows are the lanes of a vector. A step is skipped where no leaf that b still allows tests its
player. Sets are (slots, lanes) bytes; see `leaf_sets`.
"""

import numpy as np

from xplain_cli.algorithms.compiling import inlined, kernel
from xplain_cli.algorithms.link.leaf_sets import Pieces
from xplain_cli.algorithms.link.vector import LANES, advance_lanes
from xplain_cli.algorithms.treeshap.nodes import goes_left
from xplain_cli.arrays import Array

U = np.uint32  # Unsigned indices spare numba its check for negative ones.
_PLACE_OF_BIT = np.array([bits.bit_length() & 7 for bits in range(256)], np.uint8)


@kernel
def allowed_leaves(nodes: Array, codes: Array, tests: Array, table: Array, sets: Array) -> None:
    """Narrow `sets`, which starts with every bit set, to what each row of `table` allows."""
    for test in tests:
        node, left, right = nodes[test.node], test.left, test.right
        values, own, threshold = table[node.column], sets[test.slot], node.threshold
        if node.codes:
            for row in range(len(own)):
                own[row] &= left if goes_left(node, codes, values[row]) else right
        elif node.missing_left:  # These two loops compile to vector instructions.
            for row in range(len(own)):
                own[row] &= right if values[row] > threshold else left
        else:
            for row in range(len(own)):
                own[row] &= left if values[row] <= threshold else right


@inlined
def _advance(state: Array, to_come: int, values: Array, last: Array, steps: Array) -> None:
    """The portable form of `advance_lanes`, which gives the same digits."""
    for lane in range(len(state)):
        value = values[_PLACE_OF_BIT[state[lane] & to_come]]
        steps[lane] += value - last[lane]
        last[lane] = value


@inlined
def _walk_piece(
    pieces: Pieces,
    piece: int,
    slots: Array,
    places: Array,
    sets: Array,
    other: Array,
    reverse: bool,
    vectors: bool,
    to_come: Array,
    state: Array,
    last: Array,
    steps: Array,
) -> None:
    """One permutation through one piece, whose `slots` are in the forward order."""
    size, allowed, lanes = len(slots), np.uint8(255), len(state)
    for step in range(size - 1, -1, -1):
        to_come[U(step)] = allowed
        allowed &= other[slots[U(size - 1 - step if reverse else step)]]
    for output in range(pieces.values.shape[1]):
        values, target = pieces.values[piece, output], steps[U(pieces.first_sum[piece] + output)]
        start = values[_PLACE_OF_BIT[allowed]]
        for lane in range(lanes):
            state[lane], last[lane] = 255, start
        for step in range(size):
            index = U(size - 1 - step if reverse else step)
            slot, place = slots[index], places[index]
            own, remaining = sets[slot], to_come[step]
            line = target[U(len(target) - 1 - place if reverse else place + 1)]
            if not remaining & pieces.tested[slot]:
                for lane in range(lanes):
                    state[lane] &= own[lane]
            elif vectors:
                for first in range(0, lanes, LANES):
                    advance_lanes(state, own, remaining, values, last, line, first)
            else:
                for lane in range(lanes):
                    state[lane] &= own[lane]
                _advance(state, remaining, values, last, line)


@kernel
def add_steps(
    pieces: Pieces, sets: Array, others: Array, orders: Array, vectors: bool, steps: Array
) -> None:
    """Add the trees' steps to `steps`, which is (2, draws, sums, players + 1, lanes) float32.

    A draw is a row of `others` (draws, slots) and of `orders` (draws, players). Its permutation is
    walked forward and in reverse, and step i of a walk goes to place i + 1.
    """
    slots, places = np.empty(len(pieces.piece), U), np.empty(len(pieces.piece), U)
    filled, to_come = np.empty(len(pieces.values), U), np.empty(orders.shape[1], np.uint8)
    state, last = np.empty(sets.shape[1], np.uint8), np.empty(sets.shape[1], np.float32)
    for tile in range(len(pieces.player_starts)):
        first, end = pieces.first_piece[tile], pieces.first_piece[tile + 1]
        starts = pieces.player_starts[tile]
        for draw in range(len(orders)):
            # A counting sort puts each piece's slots in the order of the permutation.
            for piece in range(first, end):
                filled[piece] = pieces.first_slot[piece]
            for place in range(orders.shape[1]):
                player = U(orders[draw, place])
                for index in range(starts[player], starts[player + 1]):
                    slot = pieces.by_player[index]
                    free = filled[pieces.piece[slot]]
                    slots[free], places[free], filled[pieces.piece[slot]] = slot, place, free + 1
            for way in range(2):
                for piece in range(first, end):
                    low, high = pieces.first_slot[piece], pieces.first_slot[piece + 1]
                    _walk_piece(
                        pieces,
                        piece,
                        slots[low:high],
                        places[low:high],
                        sets,
                        others[draw],
                        way == 1,
                        vectors,
                        to_come,
                        state,
                        last,
                        steps[way, draw],
                    )
