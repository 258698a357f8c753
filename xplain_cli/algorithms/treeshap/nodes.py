"""How a row moves through the node table of a `Forest`, in compiled code."""

from typing import Any

import numpy as np

from xplain_cli.algorithms.compiling import inlined, kernel
from xplain_cli.arrays import Array


@inlined
def goes_left(node: Any, codes: Array, value: float) -> bool:
    if node.codes == 0:
        return bool((value <= node.threshold) | ((value != value) & (node.missing_left != 0)))
    if value != value:
        return bool(node.missing_left != 0)
    return bool(-1 < value < codes[node.codes] and codes[node.codes + 1 + int(value)] != 0)


@kernel
def measure(nodes: Array, root: int, size: int, players: int) -> tuple[int, int]:
    """A tree's depth, which is at most `size`, and the most players on one path."""
    path, sides_done = np.empty(size + 1, np.int64), np.zeros(size + 1, np.int64)
    uses = np.zeros(players, np.int64)
    path[0] = root
    depth = deepest = on_path = most = 0
    while depth >= 0:
        node = nodes[path[depth]]
        if node.left == path[depth]:
            deepest, most = max(deepest, depth), max(most, on_path)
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
    return deepest, most


@kernel
def add_leaves(
    nodes: Array, codes: Array, values: Array, roots: Array, table: Array, sums: Array
) -> None:
    """Add to `sums` the leaves that each row of `table` (columns, rows) reaches."""
    block = 64  # Rows step down together, so that their memory reads overlap.
    at = np.empty(block, np.uint32)
    children = nodes.view(np.int32).reshape(len(nodes), -1)
    for root in roots:
        for start in range(0, len(sums), block):
            size = min(block, len(sums) - start)
            at[:] = root
            moving = True
            while moving:
                moving = False
                for row in range(size):
                    here = at[row]
                    node = nodes[here]
                    value = table[np.uint32(node.column), np.uint32(start + row)]
                    # Looked up, since a branch would be mispredicted half the time.
                    at[row] = children[here, np.uint32(not goes_left(node, codes, value))]
                    moving |= at[row] != here
            for row in range(size):
                sums[start + row] += values[at[row]]
