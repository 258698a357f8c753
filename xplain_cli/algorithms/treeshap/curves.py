"""Each row's sum of leaves at many values of one player, from one walk down each tree.

A split on the player divides the values, and sends every row both ways. Any other split divides the
rows. A leaf adds to a table of differences, at the two ends of each run of its values.

`algorithms.curves` calls the kernel, and takes the cumulative sum of the differences.
"""

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from xplain_cli.algorithms.compiling import U, allocating_kernel
from xplain_cli.algorithms.treeshap.nodes import divide_rows
from xplain_cli.core.arrays import Array, FloatArray, IndexArray


@allocating_kernel
def add_steps(
    nodes: Array,
    codes: IndexArray,
    values: FloatArray,
    roots: IndexArray,
    deepest: int,
    places: IndexArray,
    lefts: Array,
    table: FloatArray,
    steps: FloatArray,
) -> None:
    """Add to `steps` (values, rows) how each row's sum of leaves changes from one value to the
    next.

    The first line gets the sum at the first value. `table` is (columns, rows). For a split on the
    player, `lefts[places[node]]` has a bit for each value that goes left. Other nodes have a place
    of -1.
    """
    size = table.shape[1]
    words = lefts.shape[1]
    one_bit = np.uint64(1)
    rows = np.arange(size).astype(np.uint32)
    spare = np.empty(size, np.uint32)
    # Each node that waits has a range of `rows`, and a set of values.
    waiting = np.empty((deepest + 2, 3), np.int64)
    sets = np.empty((deepest + 2, words), np.uint64)
    for root in roots:
        waiting[0, 0] = root
        waiting[0, 1] = 0
        waiting[0, 2] = size
        top = 0
        sets[0] = ~np.uint64(0)
        while top >= 0:
            at = waiting[top, 0]
            low = waiting[top, 1]
            high = waiting[top, 2]
            node = nodes[at]
            if low == high:
                top -= 1
            elif node.left == at:
                carry = np.uint64(0)
                value = values[at]
                for word in range(words):
                    bits = sets[top, word]

                    # A bit of `edges` marks where a run of values starts, or has just ended.
                    edges = bits ^ ((bits << one_bit) | carry)
                    carry = bits >> np.uint64(63)
                    while edges != 0:
                        place = 64 * word + np.int64(trailing_zeros(edges))
                        if place < len(steps):
                            for entry in range(low, high):
                                steps[U(place), rows[U(entry)]] += value
                        edges = edges & (edges - one_bit)
                        value = -value
                top -= 1
            else:
                left_end = high
                right_start = low
                if places[at] >= 0:
                    any_left = any_right = np.uint64(0)
                    for word in range(words):
                        sets[top + 1, word] = sets[top, word] & lefts[places[at], word]
                        sets[top, word] ^= sets[top + 1, word]
                        any_left = any_left | sets[top + 1, word]
                        any_right = any_right | sets[top, word]
                    left_end = high if any_left else low
                    right_start = low if any_right else high
                else:
                    left_end = divide_rows(node, codes, table, rows, spare, low, high)
                    for word in range(words):
                        sets[top + 1, word] = sets[top, word]
                    right_start = left_end

                # The right child takes its parent's place on the stack, and the left one goes on
                # top.
                waiting[top, 0] = node.right
                waiting[top, 1] = right_start
                top += 1
                waiting[top, 0] = node.left
                waiting[top, 1] = low
                waiting[top, 2] = left_end
