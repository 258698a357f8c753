"""Trees under the uniform reference.

Let o be 1 if the row meets a player's conditions on a leaf's path, and P the chance that a random
value does. With f(t) = P + t (o - P) for each player, a leaf of value v gives player i

    v (o_i - P_i) ∫ Π_{j≠i} f_j(t) dt,   t from 0 to 1,

which Gauss-Legendre quadrature gets exactly. The products are built on the way down, and summed
over leaves on the way up, so each edge costs the same at any depth. The integral is Owen's
multilinear extension (Management Science 18, 1972).
"""

import numpy as np

from xplain_cli.algorithms.compiling import allocating_kernel
from xplain_cli.algorithms.treeshap.nodes import goes_left
from xplain_cli.core.arrays import Array

_BLOCK = 128


@allocating_kernel
def find_chances(
    nodes: Array,
    codes: Array,
    roots: Array,
    deepest: int,
    pool: Array,
    levels: Array,
    chances: Array,
) -> None:
    """For each node, the chance that a random row at its parent goes on to it.

    The first `levels[j]` rows of `pool` (columns, rows) hold the values of player j.
    """
    order = np.empty((len(levels), pool.shape[1]), np.int32)
    for owner in range(len(levels)):
        for level in range(pool.shape[1]):
            order[owner, level] = level
    # A player's values that can reach the current node are order[j, low[j]:high[j]].
    low, high = np.zeros(len(levels), np.int64), levels.copy()
    path = np.empty((deepest + 1, 5), np.int64)
    for root in roots:
        path[0, 0], path[0, 1], depth = root, 0, 0
        while depth >= 0:
            at, side = path[depth, 0], path[depth, 1]
            node = nodes[at]
            if node.left == at:
                depth -= 1
                continue
            owner = node.player
            if side == 0:
                middle, mine = low[owner], order[owner]
                for i in range(low[owner], high[owner]):
                    if goes_left(node, codes, pool[node.column, mine[i]]):
                        mine[i], mine[middle] = mine[middle], mine[i]
                        middle += 1
                path[depth, 2], path[depth, 3], path[depth, 4] = low[owner], middle, high[owner]
            if side == 2:
                low[owner], high[owner] = path[depth, 2], path[depth, 4]
                depth -= 1
                continue
            low[owner], high[owner] = path[depth, 2 + side], path[depth, 3 + side]
            child = node.right if side else node.left
            chances[child] = (high[owner] - low[owner]) / max(path[depth, 4] - path[depth, 2], 1)
            path[depth, 1] += 1
            depth += 1
            path[depth, 0], path[depth, 1] = child, 0


@allocating_kernel
def coalition_values(
    nodes: Array,
    codes: Array,
    values: Array,
    roots: Array,
    deepest: int,
    chances: Array,
    row: Array,
    coalitions: Array,
) -> Array:
    """The trees' mean with the row's values on each coalition of (coalitions, players)."""
    totals = np.zeros(len(coalitions))
    pending, reach = np.empty(deepest + 2, np.int64), np.empty(deepest + 2)
    for root in roots:
        for each in range(len(coalitions)):
            pending[0], reach[0], size = root, 1.0, 1
            while size:
                size -= 1
                node, chance = nodes[pending[size]], reach[size]
                if node.left == pending[size]:
                    totals[each] += chance * values[node.left]
                elif coalitions[each, node.player]:
                    left = goes_left(node, codes, row[node.column])
                    pending[size] = node.left if left else node.right
                    size += 1
                else:
                    for child in (node.left, node.right):
                        pending[size], reach[size] = child, chance * chances[child]
                        size += chances[child] > 0
    return totals


@allocating_kernel
def against_space(
    nodes: Array,
    codes: Array,
    values: Array,
    unit: float,
    root: int,
    first_leaf: int,
    end_leaf: int,
    table: Array,
    rows: Array,
    deepest: int,
    chances: Array,
    ts: Array,
    quadrature: Array,
    out: Array,
) -> None:
    """Add to `out` (rows, players) the values of one tree's leaves from first to before end."""
    block = min(_BLOCK, len(rows))
    products = np.ones((deepest + 1, len(ts), block))
    sums = np.zeros((deepest + 1, len(ts), block))
    # After an edge, a row is in state 0 (meets the player's conditions), 1 (has just failed them)
    # or 2 (had failed them before). `latest` is the depth of each player's last edge, or 0.
    states = np.zeros((deepest + 1, block), np.uint8)
    latest, met = np.zeros(out.shape[1], np.int64), np.ones(deepest + 1)
    path = np.zeros((deepest + 1, 4), np.int64)  # node, sides done, first leaf, earlier edge
    for start in range(0, len(rows), block):
        size = min(block, len(rows) - start)
        path[0, 0], path[0, 1], depth = root, 0, 0
        while depth or path[0, 1] < 2:
            at, side = path[depth, 0], path[depth, 1]
            node = nodes[at]
            if node.left != at and side < 2:
                path[depth, 1] += 1
                child = node.right if side else node.left
                leaf = path[depth, 2] + side * nodes[node.left].leaves
                if leaf >= end_leaf or leaf + nodes[child].leaves <= first_leaf:
                    continue
                depth += 1
                earlier, latest[node.player] = latest[node.player], depth
                path[depth, 0], path[depth, 1], path[depth, 2], path[depth, 3] = (
                    child,
                    0,
                    leaf,
                    earlier,
                )
                before = met[earlier]
                now = met[depth] = before * chances[child]
                for i in range(size):
                    fails = goes_left(node, codes, table[node.column, rows[start + i]]) == side
                    states[depth, i] = 2 if states[earlier, i] else fails
                value = values[child] * unit if nodes[child].left == child else 0.0
                for q in range(len(ts)):
                    was = before + ts[q] * (1 - before)
                    ratios = (
                        (now + ts[q] * (1 - now)) / was,
                        now * (1 - ts[q]) / was,
                        chances[child],
                    )
                    for i in range(size):
                        state = states[depth, i]
                        ratio = ratios[0] if state == 0 else ratios[1] if state == 1 else ratios[2]
                        products[depth, q, i] = products[depth - 1, q, i] * ratio
                        sums[depth, q, i] = products[depth, q, i] * value
                continue
            # Going up: swap the player's factor (o - P) / f before this edge for the one after.
            player, earlier = nodes[path[depth - 1, 0]].player, path[depth, 3]
            before, now = met[earlier], met[depth]
            for q in range(len(ts)):
                was = (1 - before) / (before + ts[q] * (1 - before))
                meets = quadrature[q] * ((1 - now) / (now + ts[q] * (1 - now)) - was)
                failed = quadrature[q] * (-1 / (1 - ts[q]) - was)
                for i in range(size):
                    state = states[depth, i]
                    factor = meets if state == 0 else failed if state == 1 else 0.0
                    out[rows[start + i], player] += int(factor * sums[depth, q, i])
                    sums[depth - 1, q, i] += sums[depth, q, i]
            latest[player] = earlier
            depth -= 1
