"""Trees under the uniform reference.

Let o be 1 if the row meets a player's conditions on a leaf's path, and P the chance that a random
value does. With f(t) = P + t (o - P) for each player, a leaf of value v gives player i

    v (o_i - P_i) ∫ Π_{j≠i} f_j(t) dt,   t from 0 to 1,

which Gauss-Legendre quadrature gets exactly. The products are built on the way down, and summed
over leaves on the way up, so each edge costs the same at any depth. The integral is Owen's
multilinear extension (Management Science 18, 1972).

There is no numpy version: tests hold these kernels to brute force on the model's own predict.
"""

import numpy as np

from xplain_cli.algorithms.compiling import allocating_kernel
from xplain_cli.algorithms.treeshap.nodes import goes_left
from xplain_cli.core.arrays import Array, FloatArray, IndexArray, Mask

_BLOCK = 128  # rows that go down a tree together
# What a walk keeps for each depth of the current path:
_NODE = 0
_SIDE = 1  # how many of the node's children have been taken
# `find_chances` adds the range of the player's values that reach the node, and where it divides:
_LOW = 2
_MIDDLE = 3
_HIGH = 4
# `against_space` adds these instead:
_LEAF = 2  # the number of the node's leftmost leaf
_EARLIER = 3  # the depth of the previous edge of the same player, or 0


@allocating_kernel
def find_chances(
    nodes: Array,
    codes: IndexArray,
    roots: IndexArray,
    deepest: int,
    pool: FloatArray,
    levels: IndexArray,
    chances: FloatArray,
) -> None:
    """Write into `chances` (nodes,) the chance that a random row at a node's parent goes on to it.

    The first `levels[j]` rows of `pool` (columns, rows) hold the equally likely values of player j.
    """
    order = np.empty((len(levels), pool.shape[1]), np.int32)
    for player in range(len(levels)):
        for level in range(pool.shape[1]):
            order[player, level] = level
    # A player's values that can reach the current node are order[j, low[j]:high[j]].
    low = np.zeros(len(levels), np.int64)
    high = levels.copy()
    path = np.empty((deepest + 1, 5), np.int64)
    for root in roots:
        path[0, _NODE] = root
        path[0, _SIDE] = 0
        depth = 0
        while depth >= 0:
            at = path[depth, _NODE]
            side = path[depth, _SIDE]
            node = nodes[at]
            if node.left == at:
                depth -= 1
                continue
            player = node.player
            if side == 0:
                middle = low[player]
                listed = order[player]
                for i in range(low[player], high[player]):
                    if goes_left(node, codes, pool[node.column, listed[i]]):
                        displaced = listed[middle]
                        listed[middle] = listed[i]
                        listed[i] = displaced
                        middle += 1
                path[depth, _LOW] = low[player]
                path[depth, _MIDDLE] = middle
                path[depth, _HIGH] = high[player]
            if side == 2:
                low[player] = path[depth, _LOW]
                high[player] = path[depth, _HIGH]
                depth -= 1
                continue
            low[player] = path[depth, _LOW + side]
            high[player] = path[depth, _MIDDLE + side]
            child = node.right if side else node.left
            at_parent = max(path[depth, _HIGH] - path[depth, _LOW], 1)
            chances[child] = (high[player] - low[player]) / at_parent
            path[depth, _SIDE] += 1
            depth += 1
            path[depth, _NODE] = child
            path[depth, _SIDE] = 0


@allocating_kernel
def coalition_values(
    nodes: Array,
    codes: IndexArray,
    values: FloatArray,
    roots: IndexArray,
    deepest: int,
    chances: FloatArray,
    row: FloatArray,
    coalitions: Mask,
) -> FloatArray:
    """The (coalitions,) mean of the trees, with `row`'s values for the members of each coalition.

    `coalitions` is (coalitions, players). At a split on any other player, both sides count, by
    their `chances`.
    """
    totals = np.zeros(len(coalitions))
    pending = np.empty(deepest + 2, np.int64)
    reach = np.empty(deepest + 2)
    for root in roots:
        for coalition in range(len(coalitions)):
            pending[0] = root
            reach[0] = 1.0
            size = 1
            while size:
                size -= 1
                node = nodes[pending[size]]
                chance = reach[size]
                if node.left == pending[size]:
                    totals[coalition] += chance * values[node.left]
                elif coalitions[coalition, node.player]:
                    left = goes_left(node, codes, row[node.column])
                    pending[size] = node.left if left else node.right
                    size += 1
                else:
                    for child in (node.left, node.right):
                        pending[size] = child
                        reach[size] = chance * chances[child]
                        size += chances[child] > 0
    return totals


@allocating_kernel
def against_space(
    nodes: Array,
    codes: IndexArray,
    values: FloatArray,
    unit: float,
    root: int,
    first_leaf: int,
    end_leaf: int,
    table: FloatArray,
    rows: IndexArray,
    deepest: int,
    chances: FloatArray,
    points: FloatArray,
    point_weights: FloatArray,
    out: IndexArray,
) -> None:
    """Add to `out` the Shapley values of one tree's leaves, from `first_leaf` to before `end_leaf`.

    Args:
        nodes, codes, values, deepest: the `Forest`'s, for one output.
        table, rows: the (columns, rows) to explain, and those of its rows that take part.
        chances: (nodes,) from `find_chances`.
        points, point_weights: the quadrature rule for t.
        out: (rows, players) in fixed point, where `unit` makes 1.
    """
    block = min(_BLOCK, len(rows))
    products = np.ones((deepest + 1, len(points), block))
    sums = np.zeros((deepest + 1, len(points), block))
    # After an edge, a row is in state 0 (meets the player's conditions), 1 (has just failed them)
    # or 2 (had failed them before). `latest` is the depth of each player's last edge, or 0.
    states = np.zeros((deepest + 1, block), np.uint8)
    latest = np.zeros(out.shape[1], np.int64)
    chance_met = np.ones(deepest + 1)
    path = np.zeros((deepest + 1, 4), np.int64)
    for start in range(0, len(rows), block):
        size = min(block, len(rows) - start)
        path[0, _NODE] = root
        path[0, _SIDE] = 0
        depth = 0
        while depth or path[0, _SIDE] < 2:
            at = path[depth, _NODE]
            side = path[depth, _SIDE]
            node = nodes[at]
            if node.left != at and side < 2:
                # Going down: swap the player's factor f before this edge for the one after.
                path[depth, _SIDE] += 1
                child = node.right if side else node.left
                leaf = path[depth, _LEAF] + side * nodes[node.left].leaves
                if leaf >= end_leaf or leaf + nodes[child].leaves <= first_leaf:
                    continue
                depth += 1
                earlier = latest[node.player]
                latest[node.player] = depth
                path[depth, _NODE] = child
                path[depth, _SIDE] = 0
                path[depth, _LEAF] = leaf
                path[depth, _EARLIER] = earlier
                before = chance_met[earlier]
                now = chance_met[depth] = before * chances[child]
                for i in range(size):
                    fails = goes_left(node, codes, table[node.column, rows[start + i]]) == side
                    states[depth, i] = 2 if states[earlier, i] else fails
                value = values[child] * unit if nodes[child].left == child else 0.0
                for q in range(len(points)):
                    was = before + points[q] * (1 - before)
                    if_met = (now + points[q] * (1 - now)) / was
                    if_just_failed = now * (1 - points[q]) / was
                    if_failed_before = chances[child]
                    for i in range(size):
                        state = states[depth, i]
                        if_failed = if_just_failed if state == 1 else if_failed_before
                        ratio = if_met if state == 0 else if_failed
                        products[depth, q, i] = products[depth - 1, q, i] * ratio
                        sums[depth, q, i] = products[depth, q, i] * value
                continue
            # Going up: swap the player's factor (o - P) / f before this edge for the one after.
            player = nodes[path[depth - 1, _NODE]].player
            earlier = path[depth, _EARLIER]
            before = chance_met[earlier]
            now = chance_met[depth]
            for q in range(len(points)):
                was = (1 - before) / (before + points[q] * (1 - before))
                meets = point_weights[q] * ((1 - now) / (now + points[q] * (1 - now)) - was)
                failed = point_weights[q] * (-1 / (1 - points[q]) - was)
                for i in range(size):
                    state = states[depth, i]
                    if_failed = failed if state == 1 else 0.0
                    factor = meets if state == 0 else if_failed
                    out[rows[start + i], player] += int(factor * sums[depth, q, i])
                    sums[depth - 1, q, i] += sums[depth, q, i]
            latest[player] = earlier
            depth -= 1
