"""Every pair's interaction I({i, j}) for many rows, exactly, from the leaves of trees.

A leaf is reached if one condition for each player on its path holds. Let p(B) be the share of the
background that fails just the conditions of B. For i and j on the path, a leaf of value v adds

    v · p({i, j}) if the row meets both conditions,   −v · p({i}) if it meets only i's,
    v · p(∅)      if it meets neither,                −v · p({j}) if it meets only j's.

Background rows that fail over two conditions add to none of these, and are dropped on the way down.
"""

import numpy as np

from xplain_cli.algorithms.compiling import U, allocating_kernel, inlined
from xplain_cli.algorithms.treeshap.nodes import goes_left
from xplain_cli.core.arrays import Array


@inlined
def _add_pair(
    out: Array, i: Array, j: Array, both: float, one: float, two: float, none: float
) -> None:
    for row in range(len(out)):
        out[row] += (both if j[row] else one) if i[row] else (two if j[row] else none)


@allocating_kernel
def add_pairs(
    nodes: Array,
    codes: Array,
    values: Array,
    roots: Array,
    deepest: int,
    table: Array,
    background: Array,
    shares: Array,
    places: Array,
    singles: Array,
    pairs: Array,
) -> None:
    """Add Δ({i}) to `singles` (players, rows), and I({i, j}) to line `places[i, j]` of `pairs`."""
    levels, rows = deepest + 2, table.shape[1]
    path, sides_done = np.empty(levels, np.int32), np.empty(levels, np.int32)
    meets = np.ones((levels, rows), np.uint8)  # the condition of the player split on at this depth
    # Each player on the path has a slot, counted from 1, and the depth of its latest split.
    slot, latest = np.zeros(len(singles), np.int32), np.zeros(len(singles), np.int32)
    earlier, player_in = np.zeros(levels, np.int32), np.zeros(levels, np.int32)
    # The background rows that are left at each depth, and the slots that they fail.
    left, sizes = np.zeros((levels, len(shares), 3), np.int32), np.zeros(levels, np.int32)
    left[0, :, 0], sizes[0] = np.arange(len(shares)), len(shares)
    failing = np.zeros((levels, levels))
    for root in roots:
        path[0] = root
        depth = slots = sides_done[0] = 0
        while depth >= 0:
            node = nodes[path[depth]]
            if node.left == path[depth] or not sizes[depth]:
                failing[: slots + 1, : slots + 1] = 0
                for each in range(sizes[depth]):
                    other, first, second = (
                        left[depth, each, 0],
                        left[depth, each, 1],
                        left[depth, each, 2],
                    )
                    failing[U(first), U(second)] += shares[U(other)] * values[path[depth]]
                none = failing[0, 0]
                for a in range(1, slots + 1 if sizes[depth] else 0):
                    i, one = player_in[a], failing[a, 0]
                    own = meets[latest[i]]
                    _add_pair(singles[i], own, own, one, 0.0, 0.0, -none)
                    for b in range(a + 1, slots + 1):
                        j, two, both = player_in[b], failing[b, 0], failing[a, b] + failing[b, a]
                        if places[i, j] >= 0 and (none or one or two or both):
                            _add_pair(
                                pairs[places[i, j]], own, meets[latest[j]], both, -one, -two, none
                            )
                depth -= 1
                continue
            player = node.player
            if sides_done[depth] == 2:
                latest[player] = earlier[depth]
                if not earlier[depth]:
                    slots, slot[player] = slots - 1, 0
                depth -= 1
                continue
            if sides_done[depth] == 0:
                earlier[depth], latest[player] = latest[player], depth + 1
                if not earlier[depth]:
                    slots += 1
                    slot[player], player_in[slots] = slots, player
            is_left, own_slot, kept = sides_done[depth] == 0, slot[player], 0
            before, after, cells = meets[earlier[depth]], meets[depth + 1], table[node.column]
            for row in range(rows):
                after[row] = before[row] & (goes_left(node, codes, cells[row]) == is_left)
            cells = background[node.column]
            for each in range(sizes[depth]):
                other, first, second = (
                    left[depth, each, 0],
                    left[depth, each, 1],
                    left[depth, each, 2],
                )
                fails = (
                    (goes_left(node, codes, cells[U(other)]) != is_left)
                    & (first != own_slot)
                    & (second != own_slot)
                )
                left[depth + 1, kept, 0] = other
                left[depth + 1, kept, 1] = own_slot if fails else first
                left[depth + 1, kept, 2] = first if fails else second
                kept += not (fails & (second != 0))
            sides_done[depth] += 1
            depth += 1
            path[depth], sides_done[depth], sizes[depth] = (
                node.left if is_left else node.right,
                0,
                kept,
            )
