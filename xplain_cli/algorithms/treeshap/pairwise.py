"""Interventional TreeSHAP for one pair of a row and a background row at a time.

Both rows go down the tree together. Where they part on a player that is still free, the walk takes
both sides, and each leaf then adds what the formula in `masks` gives. It is slower than `masks`,
but takes any number of players on a path. Source: Lundberg and others (2020), algorithm 3.
"""

import numpy as np

from xplain_cli.algorithms.compiling import allocating_kernel
from xplain_cli.algorithms.treeshap.nodes import goes_left
from xplain_cli.core.arrays import Array

_FREE, _ROW, _BACKGROUND = 0, 1, 2  # whose value a player takes on the current path


@allocating_kernel
def against_each_row(
    nodes: Array,
    codes: Array,
    values: Array,
    root: int,
    deepest: int,
    table: Array,
    background: Array,
    weights: Array,
    shares: Array,
    out: Array,
) -> None:
    """Add one tree's values to `out` (rows, players). `weights` add up to its unit."""
    takes = np.zeros(out.shape[1], np.int8)
    # One entry per fork: a split at which the two rows part, on a player that is still free.
    players, others = np.empty(deepest + 1, np.int64), np.empty(deepest + 1, np.int64)
    gains, losses = np.empty(deepest + 1), np.empty(deepest + 1)
    for row in range(table.shape[1]):
        for other_row in range(background.shape[1]):
            at, forks, from_row = root, 0, 0
            while at >= 0:
                while nodes[at].left != at:
                    node = nodes[at]
                    own = goes_left(node, codes, table[node.column, row])
                    other = goes_left(node, codes, background[node.column, other_row])
                    if own != other and takes[node.player] == _FREE:
                        takes[node.player] = _ROW
                        players[forks], others[forks] = (
                            node.player,
                            node.left if other else node.right,
                        )
                        gains[forks] = losses[forks] = 0.0
                        forks, from_row = forks + 1, from_row + 1
                    left = other if takes[node.player] == _BACKGROUND else own
                    at = node.left if left else node.right
                gain = values[at] * weights[other_row] * shares[from_row, forks - from_row]
                loss = values[at] * weights[other_row] * shares[forks - from_row, from_row]
                at = -1
                while forks and at < 0:
                    player = players[forks - 1]
                    if takes[player] == _ROW:
                        out[row, player] += int(gain)
                        gains[forks - 1], losses[forks - 1] = gain, loss
                        takes[player], at, from_row = _BACKGROUND, others[forks - 1], from_row - 1
                    else:
                        out[row, player] -= int(loss)
                        forks -= 1
                        gain, loss = gain + gains[forks], loss + losses[forks]
                        takes[player] = _FREE
