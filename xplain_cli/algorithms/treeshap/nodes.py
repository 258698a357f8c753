"""How a row moves through the node table of a `Forest`, in compiled code.

Tests hold `goes_left` and `add_leaves` to the numpy versions, `Forest.goes_left` and
`prediction._by_rows`. A `table` is (columns, rows) float32.
"""

from typing import Any

import numpy as np

from xplain_cli.algorithms.compiling import U, allocating_kernel, inlined, kernel
from xplain_cli.core.arrays import Array, FloatArray, IndexArray

_ROWS_AT_ONCE = 4096  # Their numbers and sums then stay in the processor's cache.


@inlined
def goes_left(node: Any, codes: IndexArray, value: float) -> bool:
    """Whether a value goes left at a split. A missing value is NaN, which differs from itself."""
    if node.codes == 0:
        return bool((value <= node.threshold) | ((value != value) & (node.missing_left != 0)))
    if value != value:
        return bool(node.missing_left != 0)
    return bool(-1 < value < codes[node.codes] and codes[node.codes + 1 + int(value)] != 0)


@kernel
def most_players(
    nodes: Array, root: int, path: IndexArray, sides_done: IndexArray, uses: IndexArray
) -> int:
    """The most distinct players on any path from the root to a leaf.

    `path` and `sides_done` are working space, with an entry for each depth. `uses` has a 0 for each
    player, and is left so.
    """
    path[0] = root
    sides_done[0] = 0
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


@allocating_kernel
def add_leaves(
    nodes: Array,
    codes: IndexArray,
    values: FloatArray,
    roots: IndexArray,
    deepest: int,
    table: FloatArray,
    sums: FloatArray,
) -> None:
    """Add to `sums` the leaves that each row of `table` (columns, rows) reaches.

    Each split divides a range of rows between its children, so a node is read once for many rows.
    """
    rows = np.empty(min(len(sums), _ROWS_AT_ONCE), np.uint32)
    spare = np.empty(len(rows), np.uint32)
    waiting = np.empty((deepest + 2, 3), np.int64)  # a stack of nodes, each with a range of `rows`
    for start in range(0, len(sums), _ROWS_AT_ONCE):
        size = min(len(rows), len(sums) - start)
        for root in roots:
            for place in range(size):
                rows[place] = start + place
            height = _push(waiting, 0, root, 0, size)
            while height:
                height -= 1
                at = waiting[height, 0]
                low = waiting[height, 1]
                high = waiting[height, 2]
                node = nodes[at]
                if node.left == at:
                    value = values[at]
                    for place in range(low, high):
                        sums[rows[U(place)]] += value
                else:
                    middle = divide_rows(node, codes, table, rows, spare, low, high)
                    height = _push(waiting, height, node.right, middle, high)
                    height = _push(waiting, height, node.left, low, middle)


@inlined
def _push(waiting: IndexArray, height: int, node: int, low: int, high: int) -> int:
    """Put a node on the stack unless it has no rows, and return the stack's new height."""
    waiting[height, 0] = node
    waiting[height, 1] = low
    waiting[height, 2] = high
    return height + (low < high)


@inlined
def divide_rows(
    node: Any,
    codes: IndexArray,
    table: FloatArray,
    rows: IndexArray,
    spare: IndexArray,
    low: int,
    high: int,
) -> int:
    """Reorder `rows[low:high]` so that those that go left come first, and return where they end."""
    cells = table[U(node.column)]
    left_end = low
    going_right = 0
    for place in range(low, high):
        row = rows[U(place)]
        is_left = goes_left(node, codes, cells[row])
        # The row is written to both sides, since a branch would be mispredicted half the time.
        rows[U(left_end)] = row
        spare[U(going_right)] = row
        left_end += is_left
        going_right += 1 - is_left
    for place in range(going_right):
        rows[U(left_end + place)] = spare[U(place)]
    return left_end
