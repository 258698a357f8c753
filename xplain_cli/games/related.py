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

import numpy as np
import pandas as pd

from xplain_cli.core.arrays import Array, effective_size
from xplain_cli.core.text import shorten

ROWS_COMPARED = 2_000
MOST_COLUMNS = 2_000
FEWEST_ROWS = 20
_CLOSE = 0.8
_MOST_LEVELS = 30
_FEWEST_ALIKE = 5  # With fewer rows at a level, or away from the commonest value, chance rules.


def _basis(cells: pd.Series, weights: Array) -> tuple[Array, int]:
    """A matrix Z with Z Z' = U U', and d."""
    cells, roots = cells.infer_objects(), np.sqrt(weights)[:, None]
    if cells.dtype.kind in "fiuM":
        if cells.count() - max(cells.value_counts(), default=0) < _FEWEST_ALIKE:
            return np.zeros((len(cells), 0)), 0
        places = pd.factorize(cells, sort=True)[0]
        sizes = np.bincount(places + 1, weights)[1:]
        # Centred mid-ranks. A blank says nothing either way.
        ranks = roots * np.append(sizes.cumsum() - (sizes + sizes.sum()) / 2, 0)[places, None]
        return ranks / np.linalg.norm(ranks), 1
    codes = pd.factorize(cells.astype(str).fillna(""))[0]
    counts = np.bincount(codes)
    common = np.argsort(-counts, kind="stable")[:_MOST_LEVELS]
    levels = codes[:, None] == common[counts[common] >= _FEWEST_ALIKE]
    if (rare := ~levels.any(axis=1)).sum() >= _FEWEST_ALIKE:
        levels = np.column_stack([levels, rare])
    else:  # They join the commonest level.
        levels[rare, :1] = True
    sizes = weights @ levels
    return roots * (levels - sizes / weights.sum()) / np.sqrt(sizes), levels.shape[1] - 1


def _between(some: pd.DataFrame, table: pd.DataFrame, weights: Array) -> Array:
    (ours, own_sizes), (bases, sizes) = (
        zip(*(_basis(cells, weights) for _, cells in each.items()), strict=True)
        for each in (some, table)
    )
    owner = np.repeat(np.arange(len(bases)), [basis.shape[1] for basis in bases])
    every = np.hstack(bases)
    shared = [np.bincount(owner, ((b.T @ every) ** 2).sum(axis=0), len(bases)) for b in ours]
    by_chance = np.outer(own_sizes, sizes) / max(effective_size(weights) - 1, 1)
    most = np.maximum(np.minimum.outer(own_sizes, sizes), 1)
    return np.asarray(np.sqrt(np.clip((np.array(shared) - by_chance) / most, 0, 1)))


def associations(table: pd.DataFrame) -> Array:
    """(columns, columns), from 0 for unrelated to 1."""
    return _between(table, table, np.ones(len(table)))


def associations_with(cells: pd.Series, table: pd.DataFrame, weights: Array) -> Array:
    """(columns,), with one more column."""
    return np.asarray(_between(cells.to_frame(), table, weights)[0])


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
        if len(columns := list(table.columns[clusters == cluster])) > 1:
            name = " + ".join(columns)
            if len(name) > 44:
                name = f"{shorten(columns[0], 30)} + {len(columns) - 1} related"
            name = name.replace("=", ":").strip()  # On the command line, = ends the name.
            while name in groups or name in taken or name in table.columns:
                name += "+"
            groups[name] = columns
    return groups
