"""A forest's sum of leaves for each row, by whichever of three ways is quickest.

All three add the trees in one order, and so give the same digits.
"""

import numpy as np

from xplain_cli.algorithms import cost, kernels
from xplain_cli.algorithms.forest import Forest
from xplain_cli.algorithms.treeshap.bitsets import BitBackground
from xplain_cli.core.arrays import Array

_CELLS_AT_ONCE = 1 << 14  # of (trees, rows), so that they stay in the processor's cache


def sum_of_leaves(forest: Forest, table: Array) -> Array:
    """(rows, outputs), without the intercept, for a `Forest.table`."""
    rows, levels = table.shape[1], int(forest.heights[forest.roots].sum())
    by_rows = cost.predict_by_rows_seconds(levels, rows)
    by_bits = cost.predict_by_bits_seconds(levels, forest.size_of(forest.roots), rows)
    if kernels.in_use(min(by_rows, by_bits)):
        return _compiled(forest, table).T
    return (_by_bits if by_bits < by_rows else _by_rows)(forest, table).T


def _compiled(forest: Forest, table: Array) -> Array:
    from xplain_cli.algorithms.treeshap.nodes import add_leaves  # This starts numba.

    sums = np.zeros((forest.outputs, table.shape[1]))
    for output, own in enumerate(sums):
        roots, values = forest.roots_of(output)
        add_leaves(forest.nodes, forest.codes, values, roots, table, np.empty(64, "u4"), own)
    return sums


def _by_rows(forest: Forest, table: Array) -> Array:
    """Each row steps down each tree."""
    sums = np.zeros((forest.outputs, table.shape[1]))
    for output, own in enumerate(sums):
        roots, values = forest.roots_of(output)
        parts = min(len(roots), len(roots) * len(own) // _CELLS_AT_ONCE) or 1
        for some in np.array_split(roots, parts):
            for leaves in forest.leaves_reached(some, table):
                own += values[leaves]
    return sums


def _by_bits(forest: Forest, table: Array) -> Array:
    """Each split divides a set of rows, 64 to a word. It suits many rows and small trees."""
    sums = np.zeros((forest.outputs, table.shape[1]))
    rows = BitBackground(forest, table, np.ones(table.shape[1], np.int64))
    for output, own in enumerate(sums):
        roots, values = forest.roots_of(output)
        for root in roots.tolist():
            own += rows.values_reached(root, values)[: len(own)]
    return sums
