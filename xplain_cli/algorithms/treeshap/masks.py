"""Shapley values of one tree against a set of background rows, for many rows at once.

A row with mask X and a background row with mask B can reach a leaf together only if X and B are
disjoint: they are *partners*. Then, with a = |B| and c = |X|, each player in B gains
v / (a C(a+c, a)) and each player in X loses v / (c C(a+c, a)).

Each test and each sum is done once per class of equal masks. A class with no partner left is
dropped with all of its rows, and a subtree that no class reaches is never entered. So the cost
grows with rows plus background rows, not with their product. The formula is that of interventional
TreeSHAP (Lundberg and others, 2020); `partition` keeps the classes.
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
from xplain_cli.core.arrays import Array

MAX_PLAYERS_ON_PATH = 63
# What the walk keeps for each depth of the current path.
_NODE, _SIDE, _LEAF, _PLAYERS, _SLOT, _ROWS, _CLASSES, _BACKGROUND_ROWS, _PARTNERS = range(9)
_BITS_OF_BYTE = -(np.arange(256, dtype=np.int64)[:, None] >> np.arange(LANES) & 1)


class Scratch(NamedTuple):
    lines: Array  # (classes, players on the path, padded) what a leaf gives each class
    clashes: Array  # (16, 16) for each 4 bits of a mask, the set of 64 classes that share a bit
    gains: Array  # (64,)
    hits: Array  # (64,)
    bits_of_byte: Array  # (256, 8) each bit as a word of all zeros or all ones
    path: Array  # (depth, 9)
    on_path: Array  # the player that each bit of a mask stands for


def new_scratch(depth: int, classes: int, players_on_path: int) -> Scratch:
    width = -(-players_on_path // LANES) * LANES
    shapes = ((classes, width), (16, 16), 64, 64, (depth + 1, 9))
    lines, clashes, gains, hits, path = (np.empty(shape, np.int64) for shape in shapes)
    path[:] = 0
    on_path = np.empty(MAX_PLAYERS_ON_PATH + 1, U)
    return Scratch(lines, clashes, gains, hits, _BITS_OF_BYTE, path, on_path)


@inlined
def _index(clashes: Array, masks: Array, start: int, end: int, players: int) -> int:
    """Tabulate up to 64 background classes, for `_partners`. Returns the set of them all."""
    for nibble in range((players + 3) >> 2):
        table = clashes[nibble]
        table[0] = 0
        for place in range(4):
            having, shift = 0, 4 * nibble + place
            for other in range(end - start):
                having |= (masks[U(start + other)] >> shift & 1) << other
            for lower in range(1 << place):
                table[U(lower + (1 << place))] = table[lower] | having
    return (1 << (end - start - 1) << 1) - 1


@inlined
def _partners(clashes: Array, everyone: int, mask: int, players: int) -> int:
    for nibble in range((players + 3) >> 2):
        everyone &= ~clashes[nibble, U(mask >> 4 * nibble & 15)]
    return everyone


@inlined
def _match(
    x: RowClasses, b: RowClasses, depth: int, classes: int, others: int, players: int, work: Scratch
) -> bool:
    """Mark the classes on both sides that have a partner. Returns whether any does."""
    masks, anything = x.masks[depth], 0
    for each in range(classes):
        x.partnered[each] = 0
    for start in range(0, others, 64):
        end, wanted = min(start + 64, others), 0
        everyone = _index(work.clashes, b.masks[depth], start, end, players)
        for each in range(classes):
            partners = _partners(work.clashes, everyone, masks[each], players)
            x.partnered[each] |= partners
            wanted |= partners
        for other in range(end - start):
            b.partnered[U(start + other)] = wanted >> other & 1
        anything |= wanted
    return anything != 0


@inlined
def _lines(
    x: RowClasses,
    b: RowClasses,
    depth: int,
    classes: int,
    others: int,
    players: int,
    value: float,
    shares: Array,
    work: Scratch,
) -> None:
    """What a leaf gives each player on its path, for each class that has a partner."""
    masks, theirs, lines, width = x.masks[depth], b.masks[depth], work.lines, work.lines.shape[1]
    for each in range(classes):
        x.partnered[each] = 0
    for start in range(0, others, 64):
        everyone = _index(work.clashes, theirs, start, min(start + 64, others), players)
        for each in range(classes):
            mask = masks[each]
            partners = _partners(work.clashes, everyone, mask, players)
            if partners == 0:
                continue
            # All players in the row's mask lose the same amount. It is read back from the first of
            # them, since the background's classes come 64 at a time.
            fails, spare = U(bit_count(mask)), U(lowest_bit(mask) if mask else 0)
            is_first, x.partnered[each] = x.partnered[each] == 0, 1
            loss, found = 0 if is_first or not mask else lines[each, spare], 0
            while partners:
                other = U(start + lowest_bit(partners))
                partners &= partners - 1
                weight, size = b.weights[other], U(bit_count(theirs[other]))
                work.hits[U(found)] = theirs[other]
                work.gains[U(found)] = weight * shares[size, fails]
                loss -= weight * shares[fails, size]
                found += 1
            for first in range(0, players, LANES):
                sums = all_lanes(0)
                if not is_first:
                    sums = add_lanes(sums, lines, each * width + first, -1)
                for hit in range(found):
                    byte = work.hits[hit] >> first & 255
                    sums = add_lanes(sums, work.bits_of_byte, byte * LANES, work.gains[hit])
                store(lines, each * width + first, sums)
            while mask:
                lines[each, U(lowest_bit(mask))] = loss
                mask &= mask - 1
    for each in range(classes):
        for first in range(0, players * x.partnered[each], LANES):
            scale_lanes(lines, each * width + first, value)


@inlined
def _give(
    x: RowClasses,
    depth: int,
    rows: int,
    keys: int,
    players: int,
    on_path: Array,
    lines: Array,
    out: Array,
) -> None:
    """Add each row's line to `out`."""
    moves, listed, row_keys = x.moves, x.rows[depth], x.keys[depth]
    for i in range(keys):
        key = x.present[i]
        moves[key] = (moves[key] + 1) * x.partnered[moves[key]]
    chosen, kept = x.rows[depth + 1], 0
    for i in range(rows):
        chosen[U(kept)] = i
        kept += moves[row_keys[i]] != 0
    for i in range(kept):
        line, target = lines[U(moves[row_keys[chosen[i]]] - 1)], out[listed[chosen[i]]]
        for slot in range(players):
            target[on_path[slot]] += line[slot]


@kernel
def against_background(
    nodes: Array,
    codes: Array,
    values: Array,
    factor: float,
    root: int,
    first_leaf: int,
    end_leaf: int,
    table: Array,
    rows: Array,
    background: Array,
    background_rows: Array,
    weights: Array,
    shares: Array,
    x: RowClasses,
    b: RowClasses,
    work: Scratch,
    out: Array,
) -> None:
    """Add to `out` (rows, players) the values of one tree's leaves from first to before end.

    `table` and `background` are (columns, rows), and `rows` and `background_rows` list those that
    play. `shares`, `factor` and `out` are as `fixed_point` has them.
    """
    path, on_path = work.path, work.on_path
    for i in range(len(rows)):
        x.rows[0, i], x.keys[0, i] = rows[i], 0
    for i in range(len(background_rows)):
        b.rows[0, i], b.keys[0, i] = background_rows[i], 0
    x.masks[0, 0] = b.masks[0, 0] = 0
    path[0, _NODE], path[0, _SIDE] = root, 0
    path[0, _ROWS], path[0, _BACKGROUND_ROWS] = len(rows), len(background_rows)
    path[0, _CLASSES] = path[0, _PARTNERS] = 1
    unweighted = weights[:0]
    depth = len(unweighted)  # With a literal 0, numba would compile each helper twice.
    while depth >= 0:
        here = path[depth]
        node, right = nodes[here[_NODE]], here[_SIDE]
        if right == 2:
            depth -= 1
            continue
        here[_SIDE] += 1
        if not right:
            route(x, depth, here[_ROWS], here[_CLASSES], node, codes, table, unweighted)
            route(
                b, depth, here[_BACKGROUND_ROWS], here[_PARTNERS], node, codes, background, weights
            )
            here[_SLOT] = 0
            while here[_SLOT] < here[_PLAYERS] and on_path[here[_SLOT]] != node.player:
                here[_SLOT] += 1
            on_path[here[_SLOT]] = node.player
        child = node.right if right else node.left
        leaf = here[_LEAF] + right * nodes[node.left].leaves
        is_leaf = nodes[child].leaves == 1
        if leaf >= end_leaf or leaf + nodes[child].leaves <= first_leaf:
            continue
        if is_leaf and values[child] == 0:
            continue
        bit, is_new = 1 << here[_SLOT], here[_SLOT] == here[_PLAYERS]
        players = here[_PLAYERS] + is_new
        keys, classes = split(x, depth, here[_CLASSES], right, bit, is_new)
        their_keys, others = split(b, depth, here[_PARTNERS], right, bit, is_new)
        if is_leaf:
            _lines(x, b, depth + 1, classes, others, players, values[child] * factor, shares, work)
            _give(x, depth, here[_ROWS], keys, players, on_path, work.lines, out)
        elif _match(x, b, depth + 1, classes, others, players, work):
            below = path[depth + 1]
            below[_ROWS], below[_CLASSES] = descend(x, depth, here[_ROWS], keys, classes)
            below[_BACKGROUND_ROWS], below[_PARTNERS] = descend(
                b, depth, here[_BACKGROUND_ROWS], their_keys, others
            )
            below[_NODE], below[_SIDE], below[_LEAF], below[_PLAYERS] = child, 0, leaf, players
            depth += 1
