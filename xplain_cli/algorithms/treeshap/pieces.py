"""Cut shallow trees into pieces, and let one row stand for all that a piece routes alike.

A piece is a run of leaves with few splits above them. However many rows there are, they take
those splits in at most a few thousand ways, so only one row of each kind needs the full walk.
"""

import numpy as np

from xplain_cli.algorithms.compiling import kernel
from xplain_cli.algorithms.treeshap.intrinsics import LANES, add_lanes, no_lanes, store_lanes
from xplain_cli.algorithms.treeshap.nodes import goes_left
from xplain_cli.arrays import Array

MAX_SPLITS = 16
MAX_LEAVES = 300  # In a larger tree few rows reach each leaf, and walking them all is quicker.
WIDTH = 2 * LANES  # the most players in a run of pieces that are handed out together
MAX_RUN = 16
_BLOCK = 2048
U = np.uint32


@kernel
def cut(nodes: Array, root: int, most: int) -> tuple[Array, Array]:
    """Returns each piece's (first leaf, end leaf, number of splits), and a row of its splits."""
    leaves = nodes[root].leaves
    spans, splits = np.zeros((leaves, 3), np.int64), np.zeros((leaves, most), np.int64)
    path = np.empty(most, np.int64)
    piece = 0
    for leaf in range(leaves):
        # The splits below this leaf's last right turn are above no earlier leaf.
        at, depth, shared, before = root, 0, 0, leaf
        while nodes[at].leaves > 1:
            path[depth] = at
            depth += 1
            at = nodes[at].left
            if before >= nodes[at].leaves:
                before -= nodes[at].leaves
                at, shared = nodes[path[depth - 1]].right, depth
        if spans[piece, 2] + depth - shared > most:
            piece, shared = piece + 1, 0
            spans[piece, 0] = leaf
        for step in range(shared, depth):
            splits[piece, spans[piece, 2]] = path[step]
            spans[piece, 2] += 1
        spans[piece, 1] = leaf + 1
    return spans[: piece + 1], splits[: piece + 1]


@kernel
def group_rows(
    nodes: Array,
    codes: Array,
    splits: Array,
    table: Array,
    kinds: Array,
    leaders: Array,
    seen: Array,
) -> int:
    """Number the ways in which rows take the splits, and list the first row of each kind.

    `seen` is all zeros, and is left so.
    """
    ways, found, count = np.empty(_BLOCK, U), np.empty(min(len(kinds), len(seen)), U), 0
    for start in range(0, len(kinds), _BLOCK):
        size = min(_BLOCK, len(kinds) - start)
        for row in range(size):
            ways[row] = 0
        for split in splits:
            node = nodes[split]
            column, threshold = table[node.column, start:], node.threshold
            if node.codes:
                for row in range(size):
                    ways[row] += ways[row] + U(goes_left(node, codes, column[row]))
            elif node.missing_left:  # These two loops compile to vector instructions.
                for row in range(size):
                    ways[row] += ways[row] + U(column[row] > threshold)
            else:
                for row in range(size):
                    ways[row] += ways[row] + U(column[row] <= threshold)
        for row in range(size):
            if seen[ways[row]] == 0:
                leaders[U(count)], found[U(count)] = start + row, ways[row]
                count += 1
                seen[ways[row]] = count
            kinds[U(start + row)] = seen[ways[row]] - 1
    for kind in range(count):
        seen[found[kind]] = 0
    return count


@kernel
def pool_weights(kinds: Array, leaders: Array, weights: Array, pooled: Array) -> None:
    """Give each leader the weight of all the rows of its kind."""
    totals = np.zeros(
        (4, len(leaders))
    )  # Four sums, so that neighbours need not wait on each other.
    for row in range(len(kinds)):
        totals[row & 3, kinds[row]] += weights[row]
    for kind in range(len(leaders)):
        pooled[leaders[kind]] = (
            totals[0, kind] + totals[1, kind] + totals[2, kind] + totals[3, kind]
        )


@kernel
def collect(leaders: Array, players: Array, results: Array, lines: Array) -> None:
    """Move the leaders' `results` (rows, all players) to `lines` (kinds, WIDTH)."""
    for kind in range(len(leaders)):
        result = results[leaders[kind]]
        for slot in range(WIDTH):
            lines[kind, slot] = 0.0
        for slot in range(len(players)):
            lines[kind, slot], result[players[slot]] = result[players[slot]], 0.0


@kernel
def hand_out(kinds: Array, starts: Array, lines: Array, players: Array, out: Array) -> None:
    """Add to each row of `out` the line of its kind in each piece. `kinds` is (pieces, rows)."""
    total = np.empty(WIDTH)
    for row in range(len(out)):
        low = high = no_lanes()
        for piece in range(len(starts)):
            offset = (starts[piece] + kinds[piece, row]) * WIDTH
            low = add_lanes(low, lines, offset, 1.0)
            high = add_lanes(high, lines, offset + LANES, 1.0)
        store_lanes(low, total, 0)
        store_lanes(high, total, LANES)
        for slot in range(len(players)):
            out[row, players[slot]] += total[slot]
