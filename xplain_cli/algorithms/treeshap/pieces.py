"""Cut shallow trees into pieces, and let one row stand for all that a piece routes alike.

A piece is a run of leaves with few splits above them. However many rows there are, they take
those splits in at most a few thousand ways, so only one row of each kind needs the full walk.
"""

from xplain_cli.algorithms.compiling import U, kernel
from xplain_cli.algorithms.treeshap.intrinsics import LANES, add_lanes, all_lanes, store
from xplain_cli.algorithms.treeshap.nodes import goes_left
from xplain_cli.core.arrays import Array

MAX_SPLITS = 16
MAX_LEAVES = 300  # In a larger tree few rows reach each leaf, and walking them all is quicker.
WIDTH = 2 * LANES  # the most players in a run of pieces that are handed out together
MAX_RUN = 16
BLOCK = 2048


@kernel
def cut(nodes: Array, root: int, spans: Array, splits: Array) -> int:
    """Fill in each piece's (first leaf, end leaf, number of splits) and its row of `splits`.

    `spans` starts as zeros. Returns the number of pieces.
    """
    leaves, most, path = nodes[root].leaves, splits.shape[1], splits[-1]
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
    return piece + 1


@kernel
def group_rows(
    nodes: Array,
    codes: Array,
    splits: Array,
    table: Array,
    kinds: Array,
    leaders: Array,
    seen: Array,
    ways: Array,
    found: Array,
) -> int:
    """Number the ways in which rows take the splits, and list the first row of each kind.

    `seen` is all zeros, and is left so. `ways` and `found` are working space.
    """
    count = 0
    for start in range(0, len(kinds), len(ways)):
        size = min(len(ways), len(kinds) - start)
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
def collect(leaders: Array, players: Array, results: Array, lines: Array) -> None:
    """Move the leaders' `results` (rows, all players) to `lines` (kinds, WIDTH)."""
    for kind in range(len(leaders)):
        result = results[leaders[kind]]
        for slot in range(len(players)):
            lines[kind, slot], result[players[slot]] = result[players[slot]], 0


@kernel
def hand_out(kinds: Array, starts: Array, lines: Array, players: Array, out: Array) -> None:
    """Add to each row of `out` the line of its kind in each piece. `kinds` is (pieces, rows)."""
    total = lines[-1]  # a spare one
    for row in range(len(out)):
        low = high = all_lanes(0)
        for piece in range(len(starts)):
            offset = (starts[piece] + kinds[piece, row]) * WIDTH
            low = add_lanes(low, lines, offset, -1)
            high = add_lanes(high, lines, offset + LANES, -1)
        store(total, 0, low)
        store(total, LANES, high)
        for slot in range(len(players)):
            out[row, players[slot]] += total[slot]
