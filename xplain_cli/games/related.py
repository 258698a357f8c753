"""Columns that say nearly the same thing, and so share out one effect between them.

Each column becomes an orthonormal basis U (rows, d) of its centred functions: its ranks for numbers
and dates (d = 1), or its levels' indicators (d = levels - 1). The association of two columns is

    sqrt(|U_a' U_b|^2 / min(d_a, d_b)),

which is Spearman's correlation for two numbers, the correlation ratio of the ranks for a number and
a category, and Cramér's V for two categories. What chance alone would give, d_a d_b / (rows - 1),
is first taken from the numerator. Groups come from complete linkage, so every two columns in one
are closely related.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from xplain_cli.core.arrays import FloatArray, effective_size
from xplain_cli.core.text import shorten

ROWS_COMPARED = 2_000  # the most rows that callers compare columns on
MOST_COLUMNS = 2_000  # Every two are compared, so the work grows with the square of their number.
FEWEST_ROWS = 20  # With fewer, no groups are looked for.
_CLOSE = 0.8  # the association from which two columns are closely related
_MOST_LEVELS = 30  # of a category. Rarer ones count as one level.
_LONGEST_NAME = 44  # A group with a longer one is named by its first column and a count.
_FEWEST_ALIKE = 5  # With fewer rows at a level, or away from the commonest value, chance rules.


class _Basis(NamedTuple):
    """The centred functions of one column."""

    matrix: FloatArray  # (rows, functions) a matrix Z with Z Z' = U U'
    dimension: int  # d


def _basis(cells: pd.Series, weights: FloatArray) -> _Basis:
    cells = cells.infer_objects()
    if cells.dtype.kind in "fiuM":
        return _basis_of_ranks(cells, weights)
    return _basis_of_levels(cells, weights)


def _basis_of_ranks(cells: pd.Series, weights: FloatArray) -> _Basis:
    """The centred mid-ranks of numbers or dates. A nearly constant column has no functions."""
    if cells.count() - max(cells.value_counts(), default=0) < _FEWEST_ALIKE:
        return _Basis(np.zeros((len(cells), 0)), 0)
    places = pd.factorize(cells, sort=True)[0]
    sizes = np.bincount(places + 1, weights)[1:]
    mid_ranks = sizes.cumsum() - (sizes + sizes.sum()) / 2
    # A blank's place is -1, so it gets the last rank, 0, which says nothing either way.
    ranks = np.sqrt(weights)[:, None] * np.append(mid_ranks, 0)[places, None]
    return _Basis(ranks / np.linalg.norm(ranks), 1)


def _basis_of_levels(cells: pd.Series, weights: FloatArray) -> _Basis:
    """The centred indicators of a category's common levels, and of its rare ones together."""
    codes = pd.factorize(cells.astype(str).fillna(""))[0]
    counts = np.bincount(codes)
    common = np.argsort(-counts, kind="stable")[:_MOST_LEVELS]
    indicators = codes[:, None] == common[counts[common] >= _FEWEST_ALIKE]
    is_rare = ~indicators.any(axis=1)
    if is_rare.sum() >= _FEWEST_ALIKE:
        indicators = np.column_stack([indicators, is_rare])
    else:  # They join the commonest level.
        indicators[is_rare, :1] = True
    sizes = weights @ indicators
    centred = indicators - sizes / weights.sum()
    return _Basis(np.sqrt(weights)[:, None] * centred / np.sqrt(sizes), indicators.shape[1] - 1)


def _associations_between(
    left: pd.DataFrame, right: pd.DataFrame, weights: FloatArray
) -> FloatArray:
    """(left columns, right columns) associations, for two tables of the same weighted rows."""
    left_bases = [_basis(cells, weights) for _, cells in left.items()]
    right_bases = [_basis(cells, weights) for _, cells in right.items()]
    right_functions = np.hstack([basis.matrix for basis in right_bases])
    widths = [basis.matrix.shape[1] for basis in right_bases]
    column_of_function = np.repeat(np.arange(len(right_bases)), widths)
    shared = []  # |U_a' U_b|^2
    for basis in left_bases:
        by_function = ((basis.matrix.T @ right_functions) ** 2).sum(axis=0)
        shared.append(np.bincount(column_of_function, by_function, len(right_bases)))

    left_dimensions = [basis.dimension for basis in left_bases]
    right_dimensions = [basis.dimension for basis in right_bases]
    by_chance = np.outer(left_dimensions, right_dimensions) / max(effective_size(weights) - 1, 1)
    most = np.maximum(np.minimum.outer(left_dimensions, right_dimensions), 1)
    return np.asarray(np.sqrt(np.clip((np.array(shared) - by_chance) / most, 0, 1)))


def associations(table: pd.DataFrame) -> FloatArray:
    """(columns, columns) the association of every two columns, from 0 for unrelated to 1."""
    return _associations_between(table, table, np.ones(len(table)))


def associations_with(cells: pd.Series, table: pd.DataFrame, weights: FloatArray) -> FloatArray:
    """(columns,) the association of each of the table's columns with the column `cells`."""
    return np.asarray(_associations_between(cells.to_frame(), table, weights)[0])


def related_groups(table: pd.DataFrame, taken: Sequence[str] = ()) -> dict[str, list[str]]:
    """Groups of closely related columns, under names that are not `taken`."""
    if table.shape[1] < 2 or len(table) < FEWEST_ROWS:
        return {}
    distances = 1 - associations(table)[np.triu_indices(table.shape[1], 1)]
    if distances.min() > 1 - _CLOSE:
        return {}
    from scipy.cluster.hierarchy import fcluster, linkage

    clusters = fcluster(linkage(distances, "complete"), 1 - _CLOSE, "distance")
    groups: dict[str, list[str]] = {}
    for cluster in pd.unique(clusters):
        columns = list(table.columns[clusters == cluster])
        if len(columns) > 1:
            name = " + ".join(columns)
            if len(name) > _LONGEST_NAME:
                name = f"{shorten(columns[0], 30)} + {len(columns) - 1} related"
            name = name.replace("=", ":").strip()  # On the command line, = ends the name.
            while name in groups or name in taken or name in table.columns:
                name += "+"
            groups[name] = columns
    return groups
