"""A forest's sum of leaves for each row, by a kernel or in numpy.

Both add the trees in one order, and so give the same digits.
"""

import numpy as np

from xplain_cli.algorithms import cost, kernels
from xplain_cli.algorithms.forest import Forest
from xplain_cli.core.arrays import FloatArray

_CELLS_AT_ONCE = 1 << 14  # of (trees, rows), so that they stay in the processor's cache


def sum_of_leaves(forest: Forest, table: FloatArray) -> FloatArray:
    """(rows, outputs), without the intercept, for a `Forest.table`."""
    levels = int(forest.heights[forest.roots].sum())
    if kernels.in_use(cost.predict_by_rows_seconds(levels, table.shape[1])):
        return _compiled(forest, table).T
    return _by_rows(forest, table).T


def _compiled(forest: Forest, table: FloatArray) -> FloatArray:
    """(outputs, rows), from the kernel."""
    from xplain_cli.algorithms.treeshap.nodes import add_leaves  # This starts numba.

    sums = np.zeros((forest.outputs, table.shape[1]))
    for output, total in enumerate(sums):
        roots, values = forest.roots_of(output)
        add_leaves(forest.nodes, forest.codes, values, roots, forest.deepest, table, total)
    return sums


def _by_rows(forest: Forest, table: FloatArray) -> FloatArray:
    """(outputs, rows), from stepping each row down each tree in numpy."""
    sums = np.zeros((forest.outputs, table.shape[1]))
    for start in range(0, table.shape[1], _CELLS_AT_ONCE):
        rows = slice(start, start + _CELLS_AT_ONCE)
        cells = forest.with_blanks_lowest(table[:, rows])
        trees_at_once = _CELLS_AT_ONCE // cells.shape[1]
        for output, total in enumerate(sums[:, rows]):
            roots, values = forest.roots_of(output)
            for first in range(0, len(roots), trees_at_once):
                for leaves in forest.leaves_reached(roots[first : first + trees_at_once], cells):
                    total += values.take(leaves)
    return sums
