"""How a row moves through the node table of a `Forest`, in compiled code."""

from typing import Any

import numpy as np

from xplain_cli.algorithms.compiling import inlined, kernel
from xplain_cli.core.arrays import Array


@inlined
def goes_left(node: Any, codes: Array, value: float) -> bool:
    if node.codes == 0:
        return bool((value <= node.threshold) | ((value != value) & (node.missing_left != 0)))
    if value != value:
        return bool(node.missing_left != 0)
    return bool(-1 < value < codes[node.codes] and codes[node.codes + 1 + int(value)] != 0)


@kernel
def most_players(nodes: Array, root: int, path: Array, sides_done: Array, uses: Array) -> int:
    """The most players on one path of a tree. `uses` is a 0 for each player, and is left so."""
    path[0], sides_done[0] = root, 0
    depth = on_path = most = 0
    while depth >= 0:
        node = nodes[path[depth]]
        if node.left == path[depth]:
            most = max(most, on_path)
            depth -= 1
        elif sides_done[depth] == 2:
            uses[node.player] -= 1
            on_path -= uses[node.player] == 0
            depth -= 1
        else:
            if sides_done[depth] == 0:
                on_path += uses[node.player] == 0
                uses[node.player] += 1
            path[depth + 1] = node.right if sides_done[depth] else node.left
            sides_done[depth] += 1
            depth += 1
            sides_done[depth] = 0
    return most


@kernel
def add_leaves(
    nodes: Array, codes: Array, values: Array, roots: Array, table: Array, at: Array, sums: Array
) -> None:
    """Add to `sums` the leaves that each row of `table` (columns, rows) reaches.

    As many rows as `at` holds step down together, so that their memory reads overlap.
    """
    block = len(at)
    for root in roots:
        for start in range(0, len(sums), block):
            size = min(block, len(sums) - start)
            for row in range(size):
                at[row] = root
            moving = True
            while moving:
                moving = False
                for row in range(size):
                    here = at[row]
                    node = nodes[here]
                    value = table[np.uint32(node.column), np.uint32(start + row)]
                    # A branch would be mispredicted half the time.
                    at[row] = node.right + (node.left - node.right) * goes_left(node, codes, value)
                    moving |= at[row] != here
            for row in range(size):
                sums[start + row] += values[at[row]]
