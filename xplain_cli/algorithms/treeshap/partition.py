"""A partition of rows into equivalence classes of equal masks, refined on the way down a tree.

A row's *mask* at a node is the set of players whose conditions on the path it fails. A bit stands
for each player on the path.
"""

from typing import Any, NamedTuple

import numpy as np

from xplain_cli.algorithms.compiling import U, inlined
from xplain_cli.algorithms.treeshap.nodes import goes_left
from xplain_cli.core.arrays import Array


class RowClasses(NamedTuple):
    """Working space for the explained rows or for the background, by depth on the current path."""

    rows: Array  # (depth, rows) those still in play
    keys: Array  # (depth, rows) each one's class; doubled at a split, plus 1 if it goes right
    masks: Array  # (depth, classes)
    totals: Array  # (depth, 2 * classes) the weight under each key
    # For the child being formed:
    weights: Array  # by class
    present: Array  # the keys that have rows
    moves: Array  # from a key to its class
    partnered: Array  # by class: not 0 if it is to be kept
    buckets: Array  # a hash table of masks


def new_classes(depth: int, rows: int, players_on_path: int) -> RowClasses:
    classes = min(rows, 2**players_on_path) + 2
    return RowClasses(
        np.empty((depth + 1, rows + 1), U),
        np.empty((depth + 1, rows + 1), U),
        np.empty((depth + 1, classes), np.int64),
        np.empty((depth + 1, 2 * classes), np.int64),
        np.empty(classes, np.int64),
        np.empty(2 * classes, U),
        np.empty(2 * classes, U),
        np.empty(classes, np.int64),
        np.empty(16 * classes, U),
    )


@inlined
def route(
    side: RowClasses,
    depth: int,
    rows: int,
    classes: int,
    node: Any,
    codes: Array,
    table: Array,
    weights: Array,
) -> None:
    """Note which way each row goes at a split. With no `weights`, a total just marks a key."""
    listed, keys, totals = side.rows[depth], side.keys[depth], side.totals[depth]
    column, threshold, missing_right = table[node.column], node.threshold, not node.missing_left
    for each in range(2 * classes):
        totals[each] = 0
    if len(weights) or node.codes:
        for i in range(rows):
            keys[i] = key = U(2 * keys[i] + 1 - goes_left(node, codes, column[listed[i]]))
            totals[key] += weights[listed[i]] if len(weights) else 1
    elif missing_right:  # Most of the time goes here, so the test is spelled out.
        for i in range(rows):
            keys[i] = key = U(2 * keys[i] + (not column[listed[i]] <= threshold))
            totals[key] = 1
    else:
        for i in range(rows):
            keys[i] = key = U(2 * keys[i] + (column[listed[i]] > threshold))
            totals[key] = 1


@inlined
def split(
    side: RowClasses, depth: int, classes: int, right: int, bit: int, is_new: bool
) -> tuple[int, int]:
    """Form the child's classes: rows that went the other way fail `bit`.

    Returns the number of keys that have rows, and of classes formed.
    """
    masks, formed, totals = side.masks[depth], side.masks[depth + 1], side.totals[depth]
    present, moves, weights, buckets = side.present, side.moves, side.weights, side.buckets
    keys = 0
    for key in range(2 * classes):
        present[U(keys)] = key
        keys += totals[key] != 0
    if is_new:  # No two keys can give the same mask.
        for i in range(keys):
            key = present[i]
            formed[i] = masks[U(key >> 1)] | (bit * ((key & 1) ^ right))
            weights[i], moves[key] = totals[key], i
        return keys, keys
    size = 8
    while size < 4 * keys:
        size *= 2
    for bucket in range(size):
        buckets[bucket] = 0
    count = 0
    for i in range(keys):
        key = present[i]
        mask = masks[U(key >> 1)] | (bit * ((key & 1) ^ right))
        # A free bucket points at the spare class, made ready, so only collisions cause a branch.
        formed[U(count)], weights[U(count)] = mask, 0
        bucket = ((mask ^ (mask >> 31)) * 0x2545F4914F6CDD1D >> 32) & (size - 1)
        while True:
            entry = np.int64(buckets[U(bucket)])
            found = entry - 1 + (count + 1) * (entry == 0)
            if formed[U(found)] == mask:
                break
            bucket = (bucket + 1) & (size - 1)
        buckets[U(bucket)], moves[key] = found + 1, found
        weights[U(found)] += totals[key]
        count += found == count
    return keys, count


@inlined
def descend(
    side: RowClasses, depth: int, rows: int, keys_present: int, classes: int
) -> tuple[int, int]:
    """Pass the partnered classes and their rows to the child. Returns how many of each."""
    masks, numbers, moves = side.masks[depth + 1], side.partnered, side.moves
    kept_classes = 0
    for each in range(classes):
        keep = numbers[each] != 0
        masks[U(kept_classes)] = masks[each]
        kept_classes += keep
        numbers[each] = kept_classes * keep
    for i in range(keys_present):
        moves[side.present[i]] = numbers[moves[side.present[i]]]
    listed, keys = side.rows[depth], side.keys[depth]
    child_listed, child_keys = side.rows[depth + 1], side.keys[depth + 1]
    kept = 0
    for i in range(rows):
        move = moves[keys[i]]
        child_listed[U(kept)], child_keys[U(kept)] = listed[i], move - 1
        kept += move != 0
    return kept, kept_classes
