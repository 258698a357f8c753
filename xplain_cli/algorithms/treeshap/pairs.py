"""Every pair's interaction I({i, j}) for many rows, exactly, from the leaves of trees.

A leaf is reached if one condition for each player on its path holds. Let p(B) be the share of the
background that fails just the conditions of B. For i and j on the path, a leaf of value v adds

    v · p({i, j}) if the row meets both conditions,   −v · p({i}) if it meets only i's,
    v · p(∅)      if it meets neither,                −v · p({j}) if it meets only j's.

Background rows that fail over two conditions add to none of these, and are dropped on the way down.
`table.pairs.terms` calls the kernel.
"""

import numpy as np

from xplain_cli.algorithms.compiling import U, allocating_kernel, inlined
from xplain_cli.algorithms.treeshap.nodes import goes_left
from xplain_cli.core.arrays import Array, FloatArray, IndexArray, Mask


@inlined
def _add_pair(
    out: FloatArray,
    meets_i: Mask,
    meets_j: Mask,
    both: float,
    only_i: float,
    only_j: float,
    neither: float,
) -> None:
    """Add to each row of `out` one of four amounts, by which players' conditions the row meets."""
    for row in range(len(out)):
        if_meets_i = both if meets_j[row] else only_i
        if_fails_i = only_j if meets_j[row] else neither
        out[row] += if_meets_i if meets_i[row] else if_fails_i


@allocating_kernel
def add_pairs(
    nodes: Array,
    codes: IndexArray,
    values: FloatArray,
    roots: IndexArray,
    deepest: int,
    table: FloatArray,
    background: FloatArray,
    shares: FloatArray,
    places: IndexArray,
    singles: FloatArray,
    pairs: FloatArray,
) -> None:
    """Add the trees' effects of single players to `singles`, and their interactions to `pairs`.

    Args:
        nodes, codes, values, roots, deepest: the `Forest`'s, for one output.
        table, background: (columns, rows) for the explained rows and for the background.
        shares: (background rows,) weights that add up to 1.
        places: (players, players) each pair's line in `pairs`, or -1 to leave it out.
        singles: (players, rows) gets v({i}) − v(∅).
        pairs: (pairs, rows) gets I({i, j}).
    """
    levels = deepest + 2
    rows = table.shape[1]
    path = np.empty(levels, np.int32)
    sides_done = np.empty(levels, np.int32)
    meets = np.ones((levels, rows), np.uint8)  # the condition of the player split on at this depth
    # Each player on the path has a slot, counted from 1, and the depth of its latest split.
    slot = np.zeros(len(singles), np.int32)
    latest = np.zeros(len(singles), np.int32)
    earlier = np.zeros(levels, np.int32)
    player_in = np.zeros(levels, np.int32)
    # The background rows that remain at each depth, each with the two slots that it fails, or 0s.
    remaining = np.zeros((levels, len(shares), 3), np.int32)
    sizes = np.zeros(levels, np.int32)
    remaining[0, :, 0] = np.arange(len(shares))
    sizes[0] = len(shares)
    failing = np.zeros((levels, levels))  # v · p(B) at a leaf, by the two slots of B
    for root in roots:
        path[0] = root
        depth = slots = sides_done[0] = 0
        while depth >= 0:
            node = nodes[path[depth]]
            if node.left == path[depth] or not sizes[depth]:
                failing[: slots + 1, : slots + 1] = 0
                for entry in range(sizes[depth]):
                    background_row = remaining[depth, entry, 0]
                    first = remaining[depth, entry, 1]
                    second = remaining[depth, entry, 2]
                    failing[U(first), U(second)] += shares[U(background_row)] * values[path[depth]]
                fails_none = failing[0, 0]
                for slot_i in range(1, slots + 1 if sizes[depth] else 0):
                    i = player_in[slot_i]
                    fails_i = failing[slot_i, 0]
                    meets_i = meets[latest[i]]
                    _add_pair(singles[i], meets_i, meets_i, fails_i, 0.0, 0.0, -fails_none)
                    for slot_j in range(slot_i + 1, slots + 1):
                        j = player_in[slot_j]
                        fails_j = failing[slot_j, 0]
                        fails_both = failing[slot_i, slot_j] + failing[slot_j, slot_i]
                        if places[i, j] >= 0 and (fails_none or fails_i or fails_j or fails_both):
                            _add_pair(
                                pairs[places[i, j]],
                                meets_i,
                                meets[latest[j]],
                                fails_both,
                                -fails_i,
                                -fails_j,
                                fails_none,
                            )
                depth -= 1
                continue
            player = node.player

            # Leaving a split, give its player back the state that it had above.
            if sides_done[depth] == 2:
                latest[player] = earlier[depth]
                if not earlier[depth]:
                    slots = slots - 1
                    slot[player] = 0
                depth -= 1
                continue
            if sides_done[depth] == 0:
                earlier[depth] = latest[player]
                latest[player] = depth + 1
                if not earlier[depth]:
                    slots += 1
                    slot[player] = slots
                    player_in[slots] = player

            # Go down to the next child, with the rows' conditions and the background rows that
            # remain.
            is_left = sides_done[depth] == 0
            split_slot = slot[player]
            kept = 0
            before = meets[earlier[depth]]
            after = meets[depth + 1]
            cells = table[node.column]
            for row in range(rows):
                after[row] = before[row] & (goes_left(node, codes, cells[row]) == is_left)
            cells = background[node.column]
            for entry in range(sizes[depth]):
                background_row = remaining[depth, entry, 0]
                first = remaining[depth, entry, 1]
                second = remaining[depth, entry, 2]
                fails = (
                    (goes_left(node, codes, cells[U(background_row)]) != is_left)
                    & (first != split_slot)
                    & (second != split_slot)
                )
                remaining[depth + 1, kept, 0] = background_row
                remaining[depth + 1, kept, 1] = split_slot if fails else first
                remaining[depth + 1, kept, 2] = first if fails else second
                kept += not (fails & (second != 0))
            sides_done[depth] += 1
            depth += 1
            path[depth] = node.left if is_left else node.right
            sides_done[depth] = 0
            sizes[depth] = kept
