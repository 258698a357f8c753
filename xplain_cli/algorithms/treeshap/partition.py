"""A partition of rows into equivalence classes of equal masks, refined on the way down a tree.

A row's *mask* at a node is the set of players whose conditions on the path it fails. A bit stands
for each player on the path.

At a split, `route` notes each row's side. For each child, `split` then forms the classes, and
`descend` passes on those that are kept. `masks` has the walk that calls them.
"""

from typing import Any, NamedTuple

import numpy as np

from xplain_cli.algorithms.compiling import U, inlined
from xplain_cli.algorithms.treeshap.nodes import goes_left
from xplain_cli.core.arrays import FloatArray, IndexArray


class RowClasses(NamedTuple):
    """Working space for the explained rows or for the background, by depth on the current path."""

    rows: IndexArray  # (depth, rows) those still in play
    keys: IndexArray  # (depth, rows) each one's class; doubled at a split, plus 1 if it goes right
    masks: IndexArray  # (depth, classes)
    totals: IndexArray  # (depth, 2 * classes) the weight under each key
    # For the child being formed:
    weights: IndexArray  # by class
    present: IndexArray  # the keys that have rows
    moves: IndexArray  # from a key to its class
    partnered: IndexArray  # by class: not 0 if it is to be kept
    buckets: IndexArray  # a hash table of masks


def new_classes(depth: int, rows: int, players_on_path: int) -> RowClasses:
    """Working space for so many rows, in trees of at most this depth."""
    classes = min(rows, 2**players_on_path) + 2
    return RowClasses(
        rows=np.empty((depth + 1, rows + 1), U),
        keys=np.empty((depth + 1, rows + 1), U),
        masks=np.empty((depth + 1, classes), np.int64),
        totals=np.empty((depth + 1, 2 * classes), np.int64),
        weights=np.empty(classes, np.int64),
        present=np.empty(2 * classes, U),
        moves=np.empty(2 * classes, U),
        partnered=np.empty(classes, np.int64),
        buckets=np.empty(16 * classes, U),
    )


@inlined
def route(
    side: RowClasses,
    depth: int,
    rows: int,
    classes: int,
    node: Any,
    codes: IndexArray,
    table: FloatArray,
    weights: IndexArray,
) -> None:
    """Turn each row's class into a key that also says which way it goes at this split.

    `side.totals` then has the weight under each key. With no `weights`, a total is only 0 for a key
    that has no rows, and above 0 for one that has.
    """
    listed = side.rows[depth]
    keys = side.keys[depth]
    totals = side.totals[depth]
    column = table[node.column]
    threshold = node.threshold
    missing_right = not node.missing_left
    for empty_key in range(2 * classes):
        totals[empty_key] = 0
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
    """Form one child's classes from the keys. Rows that went the other way get `bit` in their mask.

    `right` is 1 for the right child. `is_new` says that the split's player is not yet on the path.
    Returns the number of keys that have rows, and the number of classes formed.
    """
    masks = side.masks[depth]
    formed = side.masks[depth + 1]
    totals = side.totals[depth]
    present = side.present
    moves = side.moves
    weights = side.weights
    buckets = side.buckets
    keys = 0
    for key in range(2 * classes):
        present[U(keys)] = key
        keys += totals[key] != 0
    if is_new:  # No two keys can give the same mask.
        for i in range(keys):
            key = present[i]
            formed[i] = masks[U(key >> 1)] | (bit * ((key & 1) ^ right))
            weights[i] = totals[key]
            moves[key] = i
        return keys, keys

    # Keys that give the same mask are merged, through a hash table with linear probing.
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
        formed[U(count)] = mask
        weights[U(count)] = 0
        bucket = ((mask ^ (mask >> 31)) * 0x2545F4914F6CDD1D >> 32) & (size - 1)
        while True:
            entry = np.int64(buckets[U(bucket)])
            match = entry - 1 + (count + 1) * (entry == 0)
            if formed[U(match)] == mask:
                break
            bucket = (bucket + 1) & (size - 1)
        buckets[U(bucket)] = match + 1
        moves[key] = match
        weights[U(match)] += totals[key]
        count += match == count
    return keys, count


@inlined
def descend(
    side: RowClasses, depth: int, rows: int, keys_present: int, classes: int
) -> tuple[int, int]:
    """Pass the classes that have a partner, and their rows, to the child.

    Returns the number of rows kept, and the number of classes.
    """
    masks = side.masks[depth + 1]
    numbers = side.partnered
    moves = side.moves

    # Each class that is kept gets its new number plus 1, and any other gets 0.
    kept_classes = 0
    for old_class in range(classes):
        keep = numbers[old_class] != 0
        masks[U(kept_classes)] = masks[old_class]
        kept_classes += keep
        numbers[old_class] = kept_classes * keep
    for i in range(keys_present):
        moves[side.present[i]] = numbers[moves[side.present[i]]]
    listed = side.rows[depth]
    keys = side.keys[depth]
    child_listed = side.rows[depth + 1]
    child_keys = side.keys[depth + 1]
    kept = 0
    for i in range(rows):
        move = moves[keys[i]]
        child_listed[U(kept)] = listed[i]
        child_keys[U(kept)] = move - 1
        kept += move != 0
    return kept, kept_classes
