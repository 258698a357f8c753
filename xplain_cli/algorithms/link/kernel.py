"""The change in a sum of trees at each step of a permutation, for a block of rows at once.

Along a permutation from a background row b to a row x, the masked sample's leaf in a piece is

    (x's sets for the players so far) AND (b's sets for the players still to come).

All rows share b and the permutation, so the second part is one byte for the whole block, and the
rows are the lanes of a vector. Until b allows some leaf that tests the player, a step changes
nothing, and takes only an AND. Sets are (slots, lanes) bytes, and leaf values are 16-bit integers;
see `leaf_sets`.
"""

from typing import NamedTuple

import numpy as np

from xplain_cli.algorithms.compiling import U, inlined, kernel
from xplain_cli.algorithms.link.leaf_sets import PLACE_OF_SET, Pieces
from xplain_cli.algorithms.link.vector import walk_piece
from xplain_cli.algorithms.treeshap.nodes import goes_left
from xplain_cli.core.arrays import Array, aligned_zeros


class Space(NamedTuple):
    """Working space for one thread."""

    work: Array  # (players, lanes) the steps so far in a tile
    plan: Array  # for each step of a piece: where its sets start, where its result goes, b's part
    slots: Array  # each piece's, in the order of the permutation
    players: Array  # of those slots
    free: Array  # (pieces,) the next place in `slots`


def new_space(pieces: Pieces, players: int, lanes: int) -> Space:
    work, plan = aligned_zeros((players, lanes), np.int16), np.empty((players, 3), np.int64)
    slots, of_slots = np.empty((2, len(pieces.piece)), U)
    return Space(work, plan, slots, of_slots, np.empty(len(pieces.values), U))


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
def _sort_slots(
    pieces: Pieces, tile: int, order: Array, free: Array, slots: Array, players: Array
) -> None:
    """Put each piece's slots in the order of the permutation, by a counting sort."""
    for piece in range(pieces.first_piece[tile], pieces.first_piece[tile + 1]):
        free[piece] = pieces.first_slot[piece]
    starts = pieces.player_starts[tile]
    for player in order:
        for index in range(starts[U(player)], starts[U(player + 1)]):
            slot = pieces.by_player[index]
            place = free[pieces.piece[slot]]
            slots[place], players[place], free[pieces.piece[slot]] = slot, player, place + 1


@kernel
def add_steps(
    pieces: Pieces, sets: Array, others: Array, orders: Array, avx2: bool, space: Space, out: Array
) -> None:
    """Add the trees' steps to `out`, which is (2, draws, sums, players + 1, lanes) float32.

    A draw is a row of `others` (draws, slots) and of `orders` (draws, players). Its permutation is
    walked forward and in reverse, and step i of a walk goes to place i + 1.
    """
    work, plan, slots, player_at, free = space
    (players, lanes), outputs = work.shape, pieces.values.shape[1]
    for tile in range(len(pieces.units)):
        starts = pieces.player_starts[tile]
        for draw in range(len(orders)):
            other, order = others[draw], orders[draw]
            _sort_slots(pieces, tile, order, free, slots, player_at)
            for way in range(2 * outputs):
                reverse, output = way & 1, way >> 1
                for piece in range(pieces.first_piece[tile], pieces.first_piece[tile + 1]):
                    first = np.int64(pieces.first_slot[piece])
                    size = int(np.int64(pieces.first_slot[piece + 1]) - first)
                    index, move = (first, 1) if reverse else (first + size - 1, -1)
                    allowed, idle = 255, size
                    for step in range(size - 1, -1, -1):
                        slot = slots[U(index)]
                        plan[U(step), 0], plan[U(step), 1] = (
                            slot * lanes,
                            player_at[U(index)] * lanes,
                        )
                        plan[U(step), 2] = allowed * 0x01010101
                        idle = step if allowed & pieces.tested[slot] else idle
                        allowed, index = allowed & other[slot], index + move
                    start = pieces.values[piece, output, PLACE_OF_SET[U(allowed)]]
                    table = (piece * outputs + output) * 32
                    walk_piece(
                        plan, idle, size, sets, pieces.tables, table, start, work, avx2, lanes
                    )
                target = out[reverse, draw, pieces.first_sum[tile] + output]
                for place in range(players):
                    player = U(order[place])
                    if starts[player] < starts[player + 1]:
                        line = target[players - place if reverse else place + 1]
                        _hand_over(work[player], pieces.units[tile, output], line)


@kernel
def accumulate(walks: Array) -> None:
    """The cumulative sum of (walks, places, lanes) along its places."""
    for walk in walks:
        for place in range(1, len(walk)):
            before, here = walk[place - 1], walk[place]
            for lane in range(len(here)):
                here[lane] += before[lane]


@inlined
def _hand_over(steps: Array, unit: float, out: Array) -> None:
    for lane in range(len(out)):
        out[lane] += np.float32(steps[lane]) * unit
        steps[lane] = 0


def add_steps_alone(pieces: Pieces, sets: Array, others: Array, orders: Array, out: Array) -> None:
    """The same for one row's (slots,) `sets`, with the draws as the lanes: `others` is turned."""
    draws, players = orders.shape
    places = np.ascontiguousarray(orders.argsort(axis=1).T, np.int16)
    space = (np.empty((2, draws), np.uint8), np.empty((2, players, draws), np.int16))
    _add_by_draws(pieces, sets, np.ascontiguousarray(others), places, *space, out)


@kernel
def _add_by_draws(
    pieces: Pieces,
    sets: Array,
    others: Array,
    places: Array,
    allowed: Array,
    work: Array,
    out: Array,
) -> None:
    (players, draws), forward, reverse = places.shape, allowed[0], allowed[1]
    for tile, output in np.ndindex(len(pieces.units), pieces.values.shape[1]):
        work.fill(0)
        for piece in range(pieces.first_piece[tile], pieces.first_piece[tile + 1]):
            first, end, table = (
                pieces.first_slot[piece],
                pieces.first_slot[piece + 1],
                pieces.values[piece, output],
            )
            for slot in range(first, end):
                allowed.fill(255)
                own_place = places[pieces.player[slot]]
                for other in range(first, end):
                    place, own, theirs = places[pieces.player[other]], sets[other], others[other]
                    for draw in range(draws * (other != slot)):
                        is_before, old = place[draw] < own_place[draw], theirs[draw]
                        forward[draw] &= own if is_before else old
                        reverse[draw] &= old if is_before else own
                for way in range(2):
                    _add_change(
                        allowed[way],
                        sets[slot],
                        others[slot],
                        table,
                        work[way, pieces.player[slot]],
                    )
        unit, index = pieces.units[tile, output], pieces.first_sum[tile] + output
        for way, player in np.ndindex(2, players):
            for draw in range(draws):
                place = players - places[player, draw] if way else places[player, draw] + 1
                for lane in range(out.shape[4]):
                    out[way, draw, index, place, lane] += np.float32(work[way, player, draw]) * unit


@inlined
def _add_change(allowed: Array, own: int, theirs: Array, table: Array, steps: Array) -> None:
    values = (
        table[3],
        table[5],
        table[6],
        table[7],
        table[1],
        table[2],
        table[4],
        table[8],
    )  # `PLACES`
    for draw in range(len(steps)):
        now, before, step = (
            np.uint8(allowed[draw] & own),
            np.uint8(allowed[draw] & theirs[draw]),
            steps[draw],
        )
        for leaf in range(8):
            step = np.int16(step + values[leaf]) if now == 1 << leaf else step
            step = np.int16(step - values[leaf]) if before == 1 << leaf else step
        steps[draw] = step
