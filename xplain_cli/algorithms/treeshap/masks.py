"""Shapley values of one tree against a set of background rows, for many rows at once.

A row's *mask* has a bit for each player on the path whose conditions it fails. A bit's place is
that player's *slot*. A row with mask X and a background row with mask B can reach a leaf together
only if X and B are disjoint: they are *partners*. Then, for a leaf of value v, a = |B| and c = |X|,

    each player in B gains v / (a C(a+c, a)), and each player in X loses v / (c C(a+c, a)).

Each test and each sum is done once per class of equal masks. A class with no partner left is
dropped with all of its rows, and a subtree that no class reaches is never entered. So the cost
grows with rows plus background rows, not with their product. The formula is that of interventional
TreeSHAP (Lundberg and others, 2020); `partition` keeps the classes.

Tests hold the kernel to `uncompiled.add_shapley`, digit for digit.
"""

from typing import NamedTuple

import numpy as np

from xplain_cli.algorithms.compiling import U, inlined, kernel
from xplain_cli.algorithms.treeshap.intrinsics import (
    LANES,
    add_lanes,
    all_lanes,
    bit_count,
    lowest_bit,
    scale_lanes,
    store,
)
from xplain_cli.algorithms.treeshap.partition import RowClasses, descend, route, split
from xplain_cli.core.arrays import Array, FloatArray, IndexArray

MAX_PLAYERS_ON_PATH = 63  # A mask is a signed 64-bit integer.
# What the walk keeps for each depth of the current path:
_NODE = 0
_SIDE = 1  # how many of the node's children have been taken
_LEAF = 2  # the number of its leftmost leaf
_PLAYERS = 3  # how many players the path above it has
_SLOT = 4  # that of its own player
_ROWS = 5  # how many explained rows are still in play
_CLASSES = 6  # how many classes they form
_BACKGROUND_ROWS = 7
_PARTNERS = 8  # how many classes the background rows form
_BITS_OF_BYTE = -(np.arange(256, dtype=np.int64)[:, None] >> np.arange(LANES) & 1)


class MaskScratch(NamedTuple):
    """One thread's working space for `against_background`."""

    lines: IndexArray  # (classes, players on the path, padded) what a leaf gives each class
    # (16, 16) for each 4 bits of a mask and each value of them: the set of background classes
    # that share one of those bits
    clashes: IndexArray
    gains: IndexArray  # (64,) for each partner of one class: what each player in its mask gains
    hits: IndexArray  # (64,) those partners' masks
    bits_of_byte: IndexArray  # (256, 8) each bit as a word of all zeros or all ones
    path: IndexArray  # (depth, 9)
    on_path: IndexArray  # the player that each bit of a mask stands for


def new_scratch(depth: int, classes: int, players_on_path: int) -> MaskScratch:
    width = -(-players_on_path // LANES) * LANES
    return MaskScratch(
        lines=np.empty((classes, width), np.int64),
        clashes=np.empty((16, 16), np.int64),
        gains=np.empty(64, np.int64),
        hits=np.empty(64, np.int64),
        bits_of_byte=_BITS_OF_BYTE,
        path=np.zeros((depth + 1, 9), np.int64),
        on_path=np.empty(MAX_PLAYERS_ON_PATH + 1, U),
    )


@inlined
def _tabulate_clashes(
    clashes: IndexArray, masks: IndexArray, start: int, end: int, players: int
) -> int:
    """Fill in `clashes` for the up to 64 background classes from `start` to before `end`.

    Returns the set of them all, as a bit for each. `_partners` reads the table.
    """
    for nibble in range((players + 3) >> 2):
        table = clashes[nibble]
        table[0] = 0
        for place in range(4):
            having = 0
            shift = 4 * nibble + place
            for member in range(end - start):
                having |= (masks[U(start + member)] >> shift & 1) << member
            for lower in range(1 << place):
                table[U(lower + (1 << place))] = table[lower] | having
    return (1 << (end - start - 1) << 1) - 1


@inlined
def _partners(clashes: IndexArray, everyone: int, mask: int, players: int) -> int:
    """The set of tabulated background classes whose masks share no bit with `mask`."""
    for nibble in range((players + 3) >> 2):
        everyone &= ~clashes[nibble, U(mask >> 4 * nibble & 15)]
    return everyone


@inlined
def _mark_partnered(
    row_side: RowClasses,
    background_side: RowClasses,
    depth: int,
    classes: int,
    background_classes: int,
    players: int,
    work: MaskScratch,
) -> bool:
    """Mark the classes on both sides that have a partner. Returns whether any does."""
    masks = row_side.masks[depth]
    any_partner = 0
    for row_class in range(classes):
        row_side.partnered[row_class] = 0
    for start in range(0, background_classes, 64):
        end = min(start + 64, background_classes)
        wanted = 0
        everyone = _tabulate_clashes(
            work.clashes, background_side.masks[depth], start, end, players
        )
        for row_class in range(classes):
            partners = _partners(work.clashes, everyone, masks[row_class], players)
            row_side.partnered[row_class] |= partners
            wanted |= partners
        for other in range(end - start):
            background_side.partnered[U(start + other)] = wanted >> other & 1
        any_partner |= wanted
    return any_partner != 0


@inlined
def _fill_lines(
    row_side: RowClasses,
    background_side: RowClasses,
    depth: int,
    classes: int,
    background_classes: int,
    players: int,
    value: float,
    shares: IndexArray,
    work: MaskScratch,
) -> None:
    """Write into `work.lines` what a leaf gives each slot, for each class of explained rows.

    Only the classes that have a partner get a line, and those are marked in `partnered`. `value` is
    the leaf's, times the fixed point's factor.
    """
    masks = row_side.masks[depth]
    background_masks = background_side.masks[depth]
    lines = work.lines
    width = work.lines.shape[1]
    for row_class in range(classes):
        row_side.partnered[row_class] = 0
    for start in range(0, background_classes, 64):
        everyone = _tabulate_clashes(
            work.clashes, background_masks, start, min(start + 64, background_classes), players
        )
        for row_class in range(classes):
            mask = masks[row_class]
            partners = _partners(work.clashes, everyone, mask, players)
            if partners == 0:
                continue
            # All players in the row's mask lose the same amount. It is read back from the first of
            # them, since the background's classes come 64 at a time.
            row_failures = U(bit_count(mask))
            first_failed = U(lowest_bit(mask) if mask else 0)
            is_first = row_side.partnered[row_class] == 0
            row_side.partnered[row_class] = 1
            loss = 0 if is_first or not mask else lines[row_class, first_failed]
            hits = 0
            while partners:
                partner = U(start + lowest_bit(partners))
                partners &= partners - 1
                weight = background_side.weights[partner]
                partner_failures = U(bit_count(background_masks[partner]))
                work.hits[U(hits)] = background_masks[partner]
                work.gains[U(hits)] = weight * shares[partner_failures, row_failures]
                loss -= weight * shares[row_failures, partner_failures]
                hits += 1

            # Add each partner's gain to the slots in its mask, eight slots at a time.
            for first in range(0, players, LANES):
                sums = all_lanes(0)
                if not is_first:
                    sums = add_lanes(sums, lines, row_class * width + first, -1)
                for hit in range(hits):
                    byte = work.hits[hit] >> first & 255
                    sums = add_lanes(sums, work.bits_of_byte, byte * LANES, work.gains[hit])
                store(lines, row_class * width + first, sums)
            while mask:
                lines[row_class, U(lowest_bit(mask))] = loss
                mask &= mask - 1
    for row_class in range(classes):
        for first in range(0, players * row_side.partnered[row_class], LANES):
            scale_lanes(lines, row_class * width + first, value)


@inlined
def _add_lines(
    row_side: RowClasses,
    depth: int,
    rows: int,
    keys: int,
    players: int,
    on_path: IndexArray,
    lines: IndexArray,
    out: IndexArray,
) -> None:
    """Add to each row of `out` (rows, players) its class's line, if that class has a partner."""
    moves = row_side.moves
    listed = row_side.rows[depth]
    row_keys = row_side.keys[depth]

    # Point each key at its class plus 1, or at 0 if the class has no partner.
    for i in range(keys):
        key = row_side.present[i]
        moves[key] = (moves[key] + 1) * row_side.partnered[moves[key]]
    chosen = row_side.rows[depth + 1]
    kept = 0
    for i in range(rows):
        chosen[U(kept)] = i
        kept += moves[row_keys[i]] != 0
    for i in range(kept):
        line = lines[U(moves[row_keys[chosen[i]]] - 1)]
        target = out[listed[chosen[i]]]
        for slot in range(players):
            target[on_path[slot]] += line[slot]


@kernel
def against_background(
    nodes: Array,
    codes: IndexArray,
    values: FloatArray,
    factor: float,
    root: int,
    first_leaf: int,
    end_leaf: int,
    table: FloatArray,
    rows: IndexArray,
    background: FloatArray,
    background_rows: IndexArray,
    weights: IndexArray,
    shares: IndexArray,
    row_side: RowClasses,
    background_side: RowClasses,
    work: MaskScratch,
    out: IndexArray,
) -> None:
    """Add to `out` the Shapley values of one tree's leaves, from `first_leaf` to before `end_leaf`.

    Args:
        nodes, codes, values: the `Forest`'s, for one output.
        factor, weights, shares: as in `FixedPoint`.
        table, background: (columns, rows) for the explained rows and for the background.
        rows, background_rows: the rows of each that take part.
        row_side, background_side, work: working space.
        out: (rows, players) in fixed point.
    """
    path = work.path
    on_path = work.on_path
    for i in range(len(rows)):
        row_side.rows[0, i] = rows[i]
        row_side.keys[0, i] = 0
    for i in range(len(background_rows)):
        background_side.rows[0, i] = background_rows[i]
        background_side.keys[0, i] = 0
    row_side.masks[0, 0] = background_side.masks[0, 0] = 0
    path[0, _NODE] = root
    path[0, _SIDE] = 0
    path[0, _ROWS] = len(rows)
    path[0, _BACKGROUND_ROWS] = len(background_rows)
    path[0, _CLASSES] = path[0, _PARTNERS] = 1
    unweighted = weights[:0]
    depth = len(unweighted)  # With a literal 0, numba would compile each helper twice.
    while depth >= 0:
        here = path[depth]
        node = nodes[here[_NODE]]
        right = here[_SIDE]
        if right == 2:
            depth -= 1
            continue
        here[_SIDE] += 1

        # On the first visit, send both sides' rows through the split and find its player's slot.
        if not right:
            route(row_side, depth, here[_ROWS], here[_CLASSES], node, codes, table, unweighted)
            route(
                background_side,
                depth,
                here[_BACKGROUND_ROWS],
                here[_PARTNERS],
                node,
                codes,
                background,
                weights,
            )
            here[_SLOT] = 0
            while here[_SLOT] < here[_PLAYERS] and on_path[here[_SLOT]] != node.player:
                here[_SLOT] += 1
            on_path[here[_SLOT]] = node.player
        child = node.right if right else node.left
        leaf = here[_LEAF] + right * nodes[node.left].leaves
        is_leaf = nodes[child].leaves == 1

        # Skip a child with none of the wanted leaves, and a leaf that adds nothing.
        if leaf >= end_leaf or leaf + nodes[child].leaves <= first_leaf:
            continue
        if is_leaf and values[child] == 0:
            continue
        bit = 1 << here[_SLOT]
        is_new = here[_SLOT] == here[_PLAYERS]
        players = here[_PLAYERS] + is_new
        keys, classes = split(row_side, depth, here[_CLASSES], right, bit, is_new)
        background_keys, background_classes = split(
            background_side, depth, here[_PARTNERS], right, bit, is_new
        )
        if is_leaf:
            _fill_lines(
                row_side,
                background_side,
                depth + 1,
                classes,
                background_classes,
                players,
                values[child] * factor,
                shares,
                work,
            )
            _add_lines(row_side, depth, here[_ROWS], keys, players, on_path, work.lines, out)
        elif _mark_partnered(
            row_side, background_side, depth + 1, classes, background_classes, players, work
        ):
            below = path[depth + 1]
            below[_ROWS], below[_CLASSES] = descend(row_side, depth, here[_ROWS], keys, classes)
            below[_BACKGROUND_ROWS], below[_PARTNERS] = descend(
                background_side, depth, here[_BACKGROUND_ROWS], background_keys, background_classes
            )
            below[_NODE] = child
            below[_SIDE] = 0
            below[_LEAF] = leaf
            below[_PLAYERS] = players
            depth += 1
