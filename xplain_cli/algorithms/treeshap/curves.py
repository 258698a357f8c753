"""Each row's sum of leaves at many values of one player, from one walk down each tree.

A split on the player divides the values, and sends every row both ways. Any other split divides the
rows. A leaf adds to a table of differences, at the two ends of each run of its values.
"""

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from xplain_cli.algorithms.compiling import U, allocating_kernel
from xplain_cli.algorithms.treeshap.nodes import divide_rows
from xplain_cli.core.arrays import Array


@allocating_kernel
def add_steps(
    nodes: Array,
    codes: Array,
    values: Array,
    roots: Array,
    deepest: int,
    places: Array,
    lefts: Array,
    table: Array,
    steps: Array,
) -> None:
    """`lefts[places[node]]` has a bit for each value that goes left. `steps` is (values, rows).

    Nodes that do not split on the player have a place of -1.
    """
    size, words, one = table.shape[1], lefts.shape[1], np.uint64(1)
    rows, spare = np.arange(size).astype(np.uint32), np.empty(size, np.uint32)
    # Each node that waits has a range of `rows`, and a set of values.
    waiting, sets = np.empty((deepest + 2, 3), np.int64), np.empty((deepest + 2, words), np.uint64)
    for root in roots:
        waiting[0, 0], waiting[0, 1], waiting[0, 2], top = root, 0, size, 0
        sets[0] = ~np.uint64(0)
        while top >= 0:
            at, low, high = waiting[top, 0], waiting[top, 1], waiting[top, 2]
            node = nodes[at]
            if low == high:
                top -= 1
            elif node.left == at:
                carry, value = np.uint64(0), values[at]
                for word in range(words):
                    own = sets[top, word]
                    edges, carry = own ^ ((own << one) | carry), own >> np.uint64(63)
                    while edges != 0:
                        place = 64 * word + np.int64(trailing_zeros(edges))
                        if place < len(steps):
                            for each in range(low, high):
                                steps[U(place), rows[U(each)]] += value
                        edges, value = edges & (edges - one), -value
                top -= 1
            else:
                left_end, right_start = high, low
                if places[at] >= 0:
                    any_left = any_right = np.uint64(0)
                    for word in range(words):
                        sets[top + 1, word] = sets[top, word] & lefts[places[at], word]
                        sets[top, word] ^= sets[top + 1, word]
                        any_left, any_right = (
                            any_left | sets[top + 1, word],
                            any_right | sets[top, word],
                        )
                    left_end, right_start = high if any_left else low, low if any_right else high
                else:
                    left_end = divide_rows(node, codes, table, rows, spare, low, high)
                    for word in range(words):
                        sets[top + 1, word] = sets[top, word]
                    right_start = left_end
                waiting[top, 0], waiting[top, 1] = node.right, right_start
                top += 1
                waiting[top, 0], waiting[top, 1], waiting[top, 2] = node.left, low, left_end
