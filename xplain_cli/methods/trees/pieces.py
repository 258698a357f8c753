"""Cut shallow trees into pieces, and let one row stand for all that a piece routes alike.

A piece is a run of leaves with few splits above them. However many rows there are, they take
those splits in at most a few thousand ways, so only one row of each kind needs the full walk.
"""

import numpy as np

from xplain_cli.arrays import Array
from xplain_cli.methods.trees.compiling import kernel
from xplain_cli.methods.trees.nodes import goes_left

MAX_SPLITS = 14
MAX_DEPTH = 10
U = np.uint32


@kernel
def cut(nodes: Array, root: int) -> tuple[Array, Array]:
    """Returns each piece's (first leaf, end leaf, number of splits), and a row of its splits."""
    leaves = nodes[root].leaves
    spans, splits = np.zeros((leaves, 3), np.int64), np.zeros((leaves, MAX_SPLITS), np.int64)
    path = np.empty(MAX_DEPTH, np.int64)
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
        if spans[piece, 2] + depth - shared > MAX_SPLITS:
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
    for start in range(0, len(kinds), 4096):
        ways = kinds[start : start + 4096]
        ways[:] = 0
        for split in splits:
            node = nodes[split]
            column, threshold = table[node.column, start : start + 4096], node.threshold
            if node.codes:
                for row in range(len(ways)):
                    ways[row] += ways[row] + goes_left(node, codes, column[row])
            elif node.missing_left:  # These two loops compile to vector instructions.
                for row in range(len(ways)):
                    ways[row] += ways[row] + (not column[row] > threshold)
            else:
                for row in range(len(ways)):
                    ways[row] += ways[row] + (column[row] <= threshold)
    count = 0
    for row in range(len(kinds)):
        if seen[kinds[row]] == 0:
            leaders[count] = row
            count += 1
            seen[kinds[row]] = count
        kinds[row] = seen[kinds[row]] - 1
    seen[: 1 << len(splits)] = 0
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
def hand_out(
    nodes: Array, splits: Array, kinds: Array, leaders: Array, results: Array, out: Array
) -> None:
    """Move the leaders' `results` (rows, players) to every row of `out` (players, rows)."""
    line = np.empty(len(leaders))
    for split in splits:
        player, anything = nodes[split].player, False
        for kind in range(len(leaders)):
            line[kind] = results[leaders[kind], player]
            results[leaders[kind], player] = 0.0
            anything |= line[kind] != 0
        if anything:
            target = out[player]
            for row in range(len(kinds)):
                target[row] += line[kinds[row]]
