"""The change in a sum of trees at each step of a permutation, for a block of rows at once.

Along a permutation from a background row b to a row x, the masked sample's leaf in a piece is

    (x's sets for the players so far) AND (b's sets for the players still to come).

All rows share b and the permutation, so the second part is one byte for the whole block, and the
rows are the lanes of a vector. Until b allows some leaf that tests the player, a step changes
nothing, and takes only an AND. Sets are (slots, lanes) bytes, and leaf values are 16-bit integers;
see `leaf_sets`.

A *lane* is one explained row. Tests hold these kernels to their namesakes in `uncompiled`, digit
for digit.
"""

from typing import NamedTuple

import numpy as np

from xplain_cli.algorithms.compiling import U, inlined, kernel
from xplain_cli.algorithms.link.leaf_sets import PLACE_OF_SET, Pieces
from xplain_cli.algorithms.link.vector import walk_piece
from xplain_cli.algorithms.treeshap.nodes import goes_left
from xplain_cli.core.arrays import Array, FloatArray, IndexArray, aligned_zeros


class TreeScratch(NamedTuple):
    """One thread's working space for `add_steps`."""

    work: IndexArray  # (players, lanes) each player's step so far in a tile
    # (steps of a piece, 3) where the slot's sets start, where its player's line of `work` starts,
    # and the leaves that b allows for the players still to come.
    plan: IndexArray
    slots: IndexArray  # (slots,) each piece's, in the order of the permutation
    players: IndexArray  # (slots,) the player of each of those
    free: IndexArray  # (pieces,) the next place in `slots`


def new_scratch(pieces: Pieces, players: int, lanes: int) -> TreeScratch:
    work = aligned_zeros((players, lanes), np.int16)
    plan = np.empty((players, 3), np.int64)
    slots, of_slots = np.empty((2, len(pieces.piece)), U)
    return TreeScratch(work, plan, slots, of_slots, np.empty(len(pieces.values), U))


@kernel
def allowed_leaves(
    nodes: Array, codes: IndexArray, tests: Array, table: FloatArray, sets: IndexArray
) -> None:
    """Narrow `sets` (slots, rows), which starts with every bit set, to the leaves each row allows.

    `table` is (columns, rows), and `tests` are those of `Pieces`.
    """
    for test in tests:
        node = nodes[test.node]
        left = test.left
        right = test.right
        values = table[node.column]
        slot_sets = sets[test.slot]
        threshold = node.threshold
        if node.codes:
            for row in range(len(slot_sets)):
                slot_sets[row] &= left if goes_left(node, codes, values[row]) else right
        elif node.missing_left:  # These two loops compile to vector instructions.
            for row in range(len(slot_sets)):
                slot_sets[row] &= right if values[row] > threshold else left
        else:
            for row in range(len(slot_sets)):
                slot_sets[row] &= left if values[row] <= threshold else right


@inlined
def _sort_slots(
    pieces: Pieces,
    tile: int,
    order: IndexArray,
    free: IndexArray,
    slots: IndexArray,
    players: IndexArray,
) -> None:
    """Put each piece's slots in the order of the permutation, by a counting sort."""
    for piece in range(pieces.first_piece[tile], pieces.first_piece[tile + 1]):
        free[piece] = pieces.first_slot[piece]
    starts = pieces.player_starts[tile]
    for player in order:
        for index in range(starts[U(player)], starts[U(player + 1)]):
            slot = pieces.by_player[index]
            place = free[pieces.piece[slot]]
            slots[place] = slot
            players[place] = player
            free[pieces.piece[slot]] = place + 1


@kernel
def add_steps(
    pieces: Pieces,
    sets: IndexArray,
    background_sets: IndexArray,
    orders: IndexArray,
    avx2: bool,
    scratch: TreeScratch,
    out: FloatArray,
) -> None:
    """Add the trees' steps to `out`, which is (2, draws, sums, players + 1, lanes) float32.

    `sets` is (slots, lanes) for the explained rows. A draw is a line of `background_sets` (draws,
    slots) and of `orders` (draws, players). Its permutation is walked forward and in reverse, and
    step i of a walk goes to place i + 1. `avx2` says whether to use those instructions.
    """
    work, plan, slots, player_at, free = scratch
    players, lanes = work.shape
    outputs = pieces.values.shape[1]
    for tile in range(len(pieces.units)):
        starts = pieces.player_starts[tile]
        for draw in range(len(orders)):
            draw_sets = background_sets[draw]
            order = orders[draw]
            _sort_slots(pieces, tile, order, free, slots, player_at)
            for way in range(2 * outputs):
                reverse = way & 1
                output = way >> 1
                for piece in range(pieces.first_piece[tile], pieces.first_piece[tile + 1]):
                    first = np.int64(pieces.first_slot[piece])
                    size = int(np.int64(pieces.first_slot[piece + 1]) - first)
                    index, move = (first, 1) if reverse else (first + size - 1, -1)

                    # Plan from the last step back, so that `allowed` is b's part. At the end it is
                    # b's own leaf.
                    allowed = 255
                    idle_steps = size
                    for step in range(size - 1, -1, -1):
                        slot = slots[U(index)]
                        plan[U(step), 0] = slot * lanes
                        plan[U(step), 1] = player_at[U(index)] * lanes
                        plan[U(step), 2] = allowed * 0x01010101  # in each of four bytes
                        idle_steps = step if allowed & pieces.tested[slot] else idle_steps
                        allowed = allowed & draw_sets[slot]
                        index = index + move
                    start_value = pieces.values[piece, output, PLACE_OF_SET[U(allowed)]]
                    table_start = (piece * outputs + output) * 32
                    walk_piece(
                        plan,
                        idle_steps,
                        size,
                        sets,
                        pieces.tables,
                        table_start,
                        start_value,
                        work,
                        avx2,
                        lanes,
                    )
                target = out[reverse, draw, pieces.first_sum[tile] + output]
                for place in range(players):
                    player = U(order[place])
                    if starts[player] < starts[player + 1]:
                        line = target[players - place if reverse else place + 1]
                        _hand_over(work[player], pieces.units[tile, output], line)


@kernel
def accumulate(walks: FloatArray) -> None:
    """Replace (walks, places, lanes) by its cumulative sum along the places."""
    for walk in walks:
        for place in range(1, len(walk)):
            before = walk[place - 1]
            here = walk[place]
            for lane in range(len(here)):
                here[lane] += before[lane]


@inlined
def _hand_over(steps: IndexArray, unit: float, out: FloatArray) -> None:
    """Add (lanes,) integer steps to `out` as floats, and set them back to 0."""
    for lane in range(len(out)):
        out[lane] += np.float32(steps[lane]) * unit
        steps[lane] = 0


def add_steps_alone(
    pieces: Pieces,
    sets: IndexArray,
    background_sets: IndexArray,
    orders: IndexArray,
    out: FloatArray,
) -> None:
    """As `add_steps`, for a single row, with the draws as the lanes of the vectors.

    `sets` is (slots,), and `background_sets` is (slots, draws). Every lane of `out` gets the same.
    """
    draws, players = orders.shape
    places = np.ascontiguousarray(orders.argsort(axis=1).T, np.int16)
    scratch = (np.empty((2, draws), np.uint8), np.empty((2, players, draws), np.int16))
    _add_by_draws(pieces, sets, np.ascontiguousarray(background_sets), places, *scratch, out)


@kernel
def _add_by_draws(
    pieces: Pieces,
    sets: IndexArray,
    background_sets: IndexArray,
    places: IndexArray,
    allowed: IndexArray,
    work: IndexArray,
    out: FloatArray,
) -> None:
    """The kernel of `add_steps_alone`. `places` is (players, draws): where each player comes.

    `allowed` (2, draws) and `work` (2, players, draws) are working space, forward and in reverse.
    """
    players, draws = places.shape
    forward = allowed[0]
    reverse = allowed[1]
    for tile, output in np.ndindex(len(pieces.units), pieces.values.shape[1]):
        work.fill(0)
        for piece in range(pieces.first_piece[tile], pieces.first_piece[tile + 1]):
            first = pieces.first_slot[piece]
            end = pieces.first_slot[piece + 1]
            leaf_values = pieces.values[piece, output]
            for slot in range(first, end):
                # The leaves that the piece's other players allow when this one takes its step.
                allowed.fill(255)
                slot_place = places[pieces.player[slot]]
                for other_slot in range(first, end):
                    place = places[pieces.player[other_slot]]
                    row_set = sets[other_slot]
                    draw_sets = background_sets[other_slot]
                    for draw in range(draws * (other_slot != slot)):  # none for the slot itself
                        is_before = place[draw] < slot_place[draw]
                        draw_set = draw_sets[draw]
                        forward[draw] &= row_set if is_before else draw_set
                        reverse[draw] &= draw_set if is_before else row_set
                for way in range(2):
                    _add_change(
                        allowed[way],
                        sets[slot],
                        background_sets[slot],
                        leaf_values,
                        work[way, pieces.player[slot]],
                    )
        unit = pieces.units[tile, output]
        index = pieces.first_sum[tile] + output
        for way, player in np.ndindex(2, players):
            for draw in range(draws):
                place = players - places[player, draw] if way else places[player, draw] + 1
                for lane in range(out.shape[4]):
                    out[way, draw, index, place, lane] += np.float32(work[way, player, draw]) * unit


@inlined
def _add_change(
    allowed: IndexArray,
    row_set: int,
    background_sets: IndexArray,
    leaf_values: IndexArray,
    steps: IndexArray,
) -> None:
    """Add to each draw's step the leaf that the row's value leads to, less the background row's.

    `allowed` (draws,) has the leaves that the other players allow.
    """
    # The eight leaves' values, from their places in `leaf_sets.PLACES`.
    values = (
        leaf_values[3],
        leaf_values[5],
        leaf_values[6],
        leaf_values[7],
        leaf_values[1],
        leaf_values[2],
        leaf_values[4],
        leaf_values[8],
    )
    for draw in range(len(steps)):
        now = np.uint8(allowed[draw] & row_set)
        before = np.uint8(allowed[draw] & background_sets[draw])
        step = steps[draw]
        for leaf in range(8):
            step = np.int16(step + values[leaf]) if now == 1 << leaf else step
            step = np.int16(step - values[leaf]) if before == 1 << leaf else step
        steps[draw] = step
