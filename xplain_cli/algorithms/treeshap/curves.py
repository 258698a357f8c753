"""Each row's sum of leaves at up to 64 values of one player, from one walk down each tree.

The values that are still possible are a set of bits, which a split on the player divides between
its sides. A leaf adds to a table of differences, at the two ends of each run of its values.
"""

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from xplain_cli.algorithms.compiling import U, allocating_kernel
from xplain_cli.algorithms.treeshap.nodes import goes_left
from xplain_cli.core.arrays import Array

_BLOCK = 64


@allocating_kernel
def add_steps(
    nodes: Array,
    codes: Array,
    values: Array,
    roots: Array,
    player: int,
    lefts: Array,
    deepest: int,
    table: Array,
    steps: Array,
) -> None:
    """`lefts` has the values that go left at each node. `steps` is (rows, 64)."""
    size = _BLOCK * (deepest + 2)
    at, rows, sets = np.empty(size, np.int32), np.empty(size, np.int32), np.empty(size, np.uint64)
    for start in range(0, len(steps), _BLOCK):
        for root in roots:
            top = min(_BLOCK, len(steps) - start)
            for place in range(top):
                at[place], rows[place], sets[place] = root, start + place, ~np.uint64(0)
            while top:
                # The walks on top of the stack step down together, so that their reads overlap.
                low, moving = max(0, top - _BLOCK), True
                while moving:
                    moving = False
                    for place in range(low, top):
                        here = at[U(place)]
                        node = nodes[U(here)]
                        left = goes_left(node, codes, table[U(node.column), U(rows[U(place)])])
                        there = node.right + (node.left - node.right) * left
                        at[U(place)] = here + (there - here) * (node.player != player)
                        moving |= at[U(place)] != here
                if top + _BLOCK > len(at):
                    at, rows = np.concatenate((at, at)), np.concatenate((rows, rows))
                    sets = np.concatenate((sets, sets))
                for place in range(top - 1, low - 1, -1):
                    here, row, own = at[place], rows[place], sets[place]
                    if nodes[here].left == here:
                        edges, value = own ^ (own << np.uint64(1)), values[here]
                        while edges:
                            steps[row, trailing_zeros(edges)] += value
                            edges, value = edges & (edges - np.uint64(1)), -value
                        top -= 1
                        at[place], rows[place], sets[place] = at[top], rows[top], sets[top]
                    elif not (ours := own & lefts[here]):
                        at[place] = nodes[here].right
                    else:
                        at[place], sets[place] = nodes[here].left, ours
                        if ours != own:
                            at[top], rows[top], sets[top] = nodes[here].right, row, own ^ ours
                            top += 1
