"""Shapley values of one tree against a set of background rows, for many rows at once.

A row's *mask* at a node is the set of players whose conditions on the path it fails. A row with
mask X and a background row with mask B can reach a leaf together only if X and B are disjoint.
Then, with a = |B| and c = |X|, each player in B gains v / (a C(a+c, a)) and each player in X
loses v / (c C(a+c, a)).

The walk keeps rows in *classes* of equal masks, so that each test and each sum is done once per
class. A class with no partner left on the other side is dropped, with all of its rows.
"""

from typing import Any, NamedTuple

import numpy as np

from xplain_cli.arrays import Array
from xplain_cli.methods.trees.compiling import inlined, kernel
from xplain_cli.methods.trees.intrinsics import bit_count, lowest_bit
from xplain_cli.methods.trees.nodes import goes_left

MAX_PLAYERS_ON_PATH = 63
U = np.uint32  # Unsigned indices spare numba its check for negative ones.


class Side(NamedTuple):
    """Working space for the explained rows or for the background, by depth on the current path."""

    rows: Array  # (depth, rows) those still in play
    keys: Array  # (depth, rows) each one's class; doubled at a split, plus 1 if it goes right
    masks: Array  # (depth, classes)
    totals: Array  # (depth, 2 * classes) the weight under each key
    weights: Array  # (classes,) of the classes being formed
    moves: Array  # (2 * classes,) from a key to its class in the child
    renumbered: Array  # (classes,) from 1, with 0 for a class that is dropped
    buckets: Array  # a hash table of masks


def new_side(depth: int, rows: int, players_on_path: int) -> Side:
    classes = min(rows, 2 ** min(players_on_path, 32)) + 1
    return Side(
        np.empty((depth + 1, rows + 1), U),
        np.empty((depth + 1, rows + 1), U),
        np.empty((depth + 1, classes), np.int64),
        np.empty((depth + 1, 2 * classes)),
        np.empty(classes + 1),
        np.empty(2 * classes, U),
        np.empty(classes + 1, U),
        np.empty(8 * classes, U),
    )


@inlined
def _route(
    side: Side,
    depth: int,
    rows: int,
    classes: int,
    node: Any,
    codes: Array,
    table: Array,
    weights: Array,
) -> None:
    listed, keys, totals, column = (
        side.rows[depth],
        side.keys[depth],
        side.totals[depth],
        table[node.column],
    )
    for key in range(2 * classes):
        totals[key] = 0.0
    if len(weights):
        for i in range(rows):
            key = U(2 * keys[i] + 1 - goes_left(node, codes, column[listed[i]]))
            keys[i] = key
            totals[key] += weights[listed[i]]
    else:
        for i in range(rows):
            key = U(2 * keys[i] + 1 - goes_left(node, codes, column[listed[i]]))
            keys[i] = key
            totals[key] = 1.0


@inlined
def _split(side: Side, depth: int, classes: int, right: int, bit: int, is_new: bool) -> int:
    """Form the child's classes: rows that went the other way fail `bit`. Returns how many."""
    masks, formed, totals = side.masks[depth], side.masks[depth + 1], side.totals[depth]
    moves, weights, buckets = side.moves, side.weights, side.buckets
    count = 0
    if is_new:  # No two keys can give the same mask.
        for key in range(2 * classes):
            formed[U(count)] = masks[U(key >> 1)] | (bit * ((key & 1) ^ right))
            weights[U(count)] = totals[key]
            moves[key] = count
            count += totals[key] != 0
        return count
    shift = 62 - bit_count(_smear(classes))
    last = (1 << (64 - shift)) - 1
    for bucket in range(last + 1):
        buckets[bucket] = 0
    for key in range(2 * classes):
        if totals[key] != 0:
            mask = masks[U(key >> 1)] | (bit * ((key & 1) ^ right))
            bucket = (mask * 0x2545F4914F6CDD1D >> shift) & last
            while buckets[U(bucket)] != 0 and formed[U(buckets[U(bucket)] - 1)] != mask:
                bucket = (bucket + 1) & last
            if buckets[U(bucket)] == 0:
                formed[U(count)], weights[U(count)] = mask, 0.0
                count += 1
                buckets[U(bucket)] = count
            moves[key] = buckets[U(bucket)] - 1
            weights[moves[key]] += totals[key]
    return count


@inlined
def _smear(number: int) -> int:
    for shift in (1, 2, 4, 8, 16):
        number |= number >> shift
    return number


@inlined
def _keep_partnered(side: Side, depth: int, classes: int, others: Array, other_classes: int) -> int:
    masks, kept = side.masks[depth], 0
    for each in range(classes):
        mask, partnered = masks[each], False
        for other in range(other_classes):
            partnered |= (others[other] & mask) == 0
        masks[U(kept)], side.weights[U(kept)] = mask, side.weights[each]
        kept += partnered
        side.renumbered[each] = kept * partnered
    return kept


@inlined
def _descend(side: Side, depth: int, rows: int, classes: int) -> int:
    """List the rows of the classes that were kept, for the child. Returns how many."""
    moves = side.moves
    for key in range(2 * classes):
        moves[key] = side.renumbered[moves[key]] if side.totals[depth, key] != 0 else 0
    listed, keys = side.rows[depth], side.keys[depth]
    child_listed, child_keys = side.rows[depth + 1], side.keys[depth + 1]
    kept = 0
    for i in range(rows):
        move = moves[keys[i]]
        child_listed[U(kept)], child_keys[U(kept)] = listed[i], move - 1
        kept += move != 0
    return kept


@inlined
def _lines(
    x: Side,
    b: Side,
    depth: int,
    classes: int,
    partners: int,
    players: int,
    value: float,
    shares: Array,
    lines: Array,
) -> None:
    """For each class of rows, what the leaf gives to each player on the path."""
    masks, others, hits = x.masks[depth], b.masks[depth], b.moves
    for each in range(classes):
        mask, line, found = masks[each], lines[each], 0
        fails = bit_count(mask)
        for other in range(partners):
            hits[U(found)] = other
            found += (others[other] & mask) == 0
        for slot in range(players):
            line[slot] = 0.0
        loss = 0.0
        for hit in range(found):
            rest, weight = others[hits[hit]], b.weights[hits[hit]] * value
            size = bit_count(rest)
            gain = weight * shares[U(size), U(fails)]
            loss += weight * shares[U(fails), U(size)]
            while rest:
                line[U(lowest_bit(rest))] += gain
                rest &= rest - 1
        while mask:
            line[U(lowest_bit(mask))] = -loss
            mask &= mask - 1


@kernel
def against_background(
    nodes: Array,
    codes: Array,
    values: Array,
    root: int,
    first_leaf: int,
    end_leaf: int,
    table: Array,
    rows: Array,
    background: Array,
    points: Array,
    weights: Array,
    shares: Array,
    x: Side,
    b: Side,
    lines: Array,
    out: Array,
) -> None:
    """Add to `out` (rows, players) the values of one tree's leaves from first to before end.

    `table` and `background` are (columns, rows), and `rows` and `points` list those that play.
    `shares[a, c]` is 1 / (a C(a+c, a)).
    """
    path = np.zeros((len(x.rows), 9), np.int64)
    NODE, SIDE, LEAF, PLAYERS, SLOT, ROWS, CLASSES, POINTS, PARTNERS = 0, 1, 2, 3, 4, 5, 6, 7, 8
    on_path = np.empty(MAX_PLAYERS_ON_PATH + 1, U)
    for i in range(len(rows)):
        x.rows[0, i], x.keys[0, i] = rows[i], 0
    for i in range(len(points)):
        b.rows[0, i], b.keys[0, i] = points[i], 0
    x.masks[0, 0] = b.masks[0, 0] = 0
    path[0, NODE], path[0, ROWS], path[0, POINTS] = root, len(rows), len(points)
    path[0, CLASSES] = path[0, PARTNERS] = 1
    unweighted = weights[:0]
    depth = 0
    while depth >= 0:
        here = path[depth]
        node, right = nodes[here[NODE]], here[SIDE]
        if right == 2:
            depth -= 1
            continue
        here[SIDE] += 1
        if not right:
            _route(x, depth, here[ROWS], here[CLASSES], node, codes, table, unweighted)
            _route(b, depth, here[POINTS], here[PARTNERS], node, codes, background, weights)
            here[SLOT] = 0
            while here[SLOT] < here[PLAYERS] and on_path[here[SLOT]] != node.player:
                here[SLOT] += 1
            on_path[here[SLOT]] = node.player
        child = node.right if right else node.left
        leaf = here[LEAF] + right * nodes[node.left].leaves
        is_leaf = nodes[child].leaves == 1
        if leaf >= end_leaf or leaf + nodes[child].leaves <= first_leaf:
            continue
        if is_leaf and values[child] == 0:
            continue
        bit, is_new = 1 << here[SLOT], here[SLOT] == here[PLAYERS]
        players = here[PLAYERS] + is_new
        classes = _split(x, depth, here[CLASSES], right, bit, is_new)
        partners = _split(b, depth, here[PARTNERS], right, bit, is_new)
        partners = _keep_partnered(b, depth + 1, partners, x.masks[depth + 1], classes)
        if partners == 0:
            continue
        classes = _keep_partnered(x, depth + 1, classes, b.masks[depth + 1], partners)
        kept = _descend(x, depth, here[ROWS], here[CLASSES])
        if is_leaf:
            _lines(x, b, depth + 1, classes, partners, players, values[child], shares, lines)
            for i in range(kept):
                line, target = lines[x.keys[depth + 1, i]], out[x.rows[depth + 1, i]]
                for slot in range(players):
                    target[on_path[slot]] += line[slot]
        else:
            below = path[depth + 1]
            below[POINTS] = _descend(b, depth, here[POINTS], here[PARTNERS])
            below[NODE], below[SIDE], below[LEAF], below[PLAYERS] = child, 0, leaf, players
            below[ROWS], below[CLASSES], below[PARTNERS] = kept, classes, partners
            depth += 1
