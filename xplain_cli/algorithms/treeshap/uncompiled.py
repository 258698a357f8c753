"""What each leaf gives the players, for one row at a time and in numpy alone.

With X the players whose conditions the row fails and B those that a partner fails, a leaf is the
game v · [B ⊆ S and X ∩ S = ∅]. `masks` gives its Shapley values. Multiplying out the second
condition gives its interactions: I(B ∪ T) = (−1)^|T| v for each T ⊆ X.
"""

from itertools import combinations

import numpy as np

from xplain_cli.algorithms.mobius import Subsets
from xplain_cli.algorithms.treeshap.bitsets import BitBackground
from xplain_cli.algorithms.treeshap.fixed_point import FixedPoint
from xplain_cli.core.arrays import FloatArray, IndexArray


def add_shapley(
    background: BitBackground,
    roots: IndexArray,
    values: FloatArray,
    row: FloatArray,
    fixed: FixedPoint,
    out: IndexArray,
) -> None:
    """Add one row's Shapley values to `out`, which is (players,) in fixed point.

    `values` are the nodes'. The integers are the same as those of `masks.against_background`.
    """
    for leaves in background.leaves(roots, row):
        row_failures = leaves.row_fails.sum(axis=0)
        gains = np.zeros(leaves.players.shape, np.int64)
        losses = np.zeros(len(row_failures), np.int64)
        for partner_failures, partners in enumerate(leaves.by_failures):
            weights = background.weight(partners)
            losses -= weights * fixed.shares[row_failures, partner_failures]
            if partner_failures == 0:  # A partner that fails no player gives none a gain.
                continue
            reached = np.flatnonzero(weights)
            if len(reached):
                failing = background.weight(leaves.failing[:, reached] & partners[reached])
                gains[:, reached] += failing * fixed.shares[partner_failures, row_failures[reached]]
        scaled = np.where(leaves.row_fails, losses, gains) * (values[leaves.nodes] * fixed.factor)
        np.add.at(out, leaves.players.ravel(), scaled.astype(np.int64).ravel())


def interactions(
    background: BitBackground,
    roots: IndexArray,
    values: FloatArray,
    row: FloatArray,
    subsets: Subsets,
) -> FloatArray:
    """One row's (sets,) interactions in these trees, times the background's total weight.

    The empty set's is left at 0.
    """
    total = np.zeros(len(subsets))
    for leaves in background.leaves(roots, row):
        on_path = len(leaves.players)
        every_leaf = np.arange(len(leaves.nodes))
        # A partner fails just the set's players outside X if it fails all of them, and no more.
        allowed = np.where(leaves.row_fails[..., None], ~np.uint64(0), leaves.failing)
        for size in range(1, min(subsets.order, on_path) + 1):
            chosen = np.array(list(combinations(range(on_path), size)))
            for slots in np.array_split(chosen, 1 + len(chosen) // 64):
                row_failures = leaves.row_fails[slots].sum(axis=1)
                partners = leaves.by_failures[size - row_failures, every_leaf]
                for slot in slots.T:
                    partners &= allowed[slot]
                gains = (-1.0) ** row_failures * values[leaves.nodes] * background.weight(partners)
                members = np.sort(leaves.players[slots].swapaxes(1, 2)[gains != 0])
                np.add.at(total, subsets.number(members), gains[gains != 0])
    return total
