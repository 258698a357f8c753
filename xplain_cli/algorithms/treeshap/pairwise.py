"""Interventional TreeSHAP for one pair of a row and a background row at a time.

Both rows go down the tree together. Where they part on a player that is still free, the walk takes
both sides, and each leaf then adds what the formula in `masks` gives. It is slower than `masks`,
but takes any number of players on a path. Source: Lundberg and others (2020), algorithm 3.

`test_paths_of_over_100_players` holds it to enumeration.
"""

import numpy as np

from xplain_cli.algorithms.compiling import allocating_kernel
from xplain_cli.algorithms.treeshap.nodes import goes_left
from xplain_cli.core.arrays import Array, FloatArray, IndexArray

# Whose value a player takes on the current path.
_FREE = 0
_ROW = 1
_BACKGROUND = 2


@allocating_kernel
def against_each_row(
    nodes: Array,
    codes: IndexArray,
    values: FloatArray,
    root: int,
    deepest: int,
    table: FloatArray,
    background: FloatArray,
    weights: FloatArray,
    shares: FloatArray,
    out: IndexArray,
) -> None:
    """Add one tree's Shapley values to `out`, which is (rows, players) in fixed point.

    `table` and `background` are (columns, rows). The background's `weights` add up to the fixed
    point's unit, and `shares` is as `fixed_point.shares_of` gives it.
    """
    takes = np.zeros(out.shape[1], np.int8)
    # One entry per fork: a split at which the two rows part, on a player that is still free.
    fork_players = np.empty(deepest + 1, np.int64)
    fork_siblings = np.empty(deepest + 1, np.int64)
    gains = np.empty(deepest + 1)
    losses = np.empty(deepest + 1)
    for row in range(table.shape[1]):
        for background_row in range(background.shape[1]):
            at = root
            forks = 0
            forks_from_row = 0
            while at >= 0:
                # Go down to a leaf, on the row's side of each new fork.
                while nodes[at].left != at:
                    node = nodes[at]
                    row_left = goes_left(node, codes, table[node.column, row])
                    background_left = goes_left(
                        node, codes, background[node.column, background_row]
                    )
                    if row_left != background_left and takes[node.player] == _FREE:
                        takes[node.player] = _ROW
                        fork_players[forks] = node.player
                        fork_siblings[forks] = node.left if background_left else node.right
                        gains[forks] = losses[forks] = 0.0
                        forks = forks + 1
                        forks_from_row = forks_from_row + 1
                    left = background_left if takes[node.player] == _BACKGROUND else row_left
                    at = node.left if left else node.right
                gain = (
                    values[at]
                    * weights[background_row]
                    * shares[forks_from_row, forks - forks_from_row]
                )
                loss = (
                    values[at]
                    * weights[background_row]
                    * shares[forks - forks_from_row, forks_from_row]
                )

                # Go back up to the last fork whose background side is still to be walked.
                at = -1
                while forks and at < 0:
                    player = fork_players[forks - 1]
                    if takes[player] == _ROW:
                        out[row, player] += int(gain)
                        gains[forks - 1] = gain
                        losses[forks - 1] = loss
                        takes[player] = _BACKGROUND
                        at = fork_siblings[forks - 1]
                        forks_from_row = forks_from_row - 1
                    else:
                        out[row, player] -= int(loss)
                        forks -= 1
                        gain = gain + gains[forks]
                        loss = loss + losses[forks]
                        takes[player] = _FREE
