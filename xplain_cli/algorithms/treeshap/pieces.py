"""Cut shallow trees into pieces, and let one row stand for all that a piece routes alike.

A piece is a run of leaves with few splits above them. However many rows there are, they take those
splits in at most a few thousand ways. Rows that take them the same way are of one *kind*, and only
the first of them, the *leader*, needs the full walk. `driver` calls these kernels, and tests hold
the result to `uncompiled.add_shapley`.
"""

from xplain_cli.algorithms.compiling import U, kernel
from xplain_cli.algorithms.treeshap.intrinsics import LANES, add_lanes, all_lanes, store
from xplain_cli.algorithms.treeshap.nodes import goes_left
from xplain_cli.core.arrays import Array, FloatArray, IndexArray

MAX_SPLITS = 16  # in a piece, so that a row's kind fits 16 bits
MAX_LEAVES = 300  # In a larger tree few rows reach each leaf, and walking them all is quicker.
WIDTH = 2 * LANES  # the most players in a run of pieces that are handed out together
MAX_RUN = 16  # the most pieces in a run
BLOCK = 2048  # rows that `group_rows` takes through the splits at once


@kernel
def cut(nodes: Array, root: int, spans: IndexArray, splits: IndexArray) -> int:
    """Cut one tree into pieces, from left to right, and return their number.

    `spans` is (room, 3) zeros, and gets each piece's first leaf, end leaf and number of splits.
    `splits` is (room, most splits in a piece), and gets their nodes. Its last line is working
    space.
    """
    leaves = nodes[root].leaves
    most_splits = splits.shape[1]
    path = splits[-1]
    piece = 0
    for leaf in range(leaves):
        # The splits below this leaf's last right turn are above no earlier leaf.
        at = root
        depth = 0
        shared = 0
        before = leaf
        while nodes[at].leaves > 1:
            path[depth] = at
            depth += 1
            at = nodes[at].left
            if before >= nodes[at].leaves:
                before -= nodes[at].leaves
                at = nodes[path[depth - 1]].right
                shared = depth
        if spans[piece, 2] + depth - shared > most_splits:
            piece = piece + 1
            shared = 0
            spans[piece, 0] = leaf
        for step in range(shared, depth):
            splits[piece, spans[piece, 2]] = path[step]
            spans[piece, 2] += 1
        spans[piece, 1] = leaf + 1
    return piece + 1


@kernel
def group_rows(
    nodes: Array,
    codes: IndexArray,
    splits: IndexArray,
    table: FloatArray,
    kinds: IndexArray,
    leaders: IndexArray,
    seen: IndexArray,
    ways: IndexArray,
    ways_seen: IndexArray,
) -> int:
    """Sort the rows of `table` into kinds by how they take `splits`. Returns the number of kinds.

    `kinds` (rows,) gets each row's kind, and `leaders` the first row of each kind. The rest is
    working space: a row's *way* has a bit for each split, and `seen` has a 0 for each possible way,
    and is left so.
    """
    count = 0
    for start in range(0, len(kinds), len(ways)):
        size = min(len(ways), len(kinds) - start)
        for row in range(size):
            ways[row] = 0
        for split in splits:
            node = nodes[split]
            column = table[node.column, start:]
            threshold = node.threshold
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
                leaders[U(count)] = start + row
                ways_seen[U(count)] = ways[row]
                count += 1
                seen[ways[row]] = count
            kinds[U(start + row)] = seen[ways[row]] - 1
    for kind in range(count):
        seen[ways_seen[kind]] = 0
    return count


@kernel
def collect(
    leaders: IndexArray, players: IndexArray, results: IndexArray, lines: IndexArray
) -> None:
    """Move the leaders' `results` (rows, all players) to `lines` (kinds, WIDTH), leaving zeros.

    `players` are those of the run, in the order that a line has them.
    """
    for kind in range(len(leaders)):
        result = results[leaders[kind]]
        for slot in range(len(players)):
            lines[kind, slot] = result[players[slot]]
            result[players[slot]] = 0


@kernel
def hand_out(
    kinds: IndexArray, starts: IndexArray, lines: IndexArray, players: IndexArray, out: IndexArray
) -> None:
    """Add to each row of `out` (rows, all players) the line of its kind in each piece of a run.

    `kinds` is (pieces, rows), and `starts` says where each piece's kinds begin in `lines`.
    """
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
