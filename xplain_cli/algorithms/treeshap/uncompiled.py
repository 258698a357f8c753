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
from xplain_cli.core.arrays import Array


def add_shapley(
    background: BitBackground,
    roots: Array,
    values: Array,
    row: Array,
    fixed: FixedPoint,
    out: Array,
) -> None:
    """Add to `out` (players,) the same integers as `masks.against_background`."""
    for leaves in background.leaves(roots, row):
        own, lines = leaves.row_fails.sum(axis=0), np.zeros(leaves.players.shape, np.int64)
        losses = np.zeros(len(own), np.int64)
        for size, sets in enumerate(leaves.by_failures):
            weights = background.weight(sets)
            losses -= weights * fixed.shares[own, size]
            if size and len(some := np.flatnonzero(weights)):
                failing = background.weight(leaves.failing[:, some] & sets[some])
                lines[:, some] += failing * fixed.shares[size, own[some]]
        scaled = np.where(leaves.row_fails, losses, lines) * (values[leaves.nodes] * fixed.factor)
        np.add.at(out, leaves.players.ravel(), scaled.astype(np.int64).ravel())


def interactions(
    background: BitBackground, roots: Array, values: Array, row: Array, subsets: Subsets
) -> Array:
    """(sets,) summed over the background's weights. The empty set's is left at 0."""
    total = np.zeros(len(subsets))
    for leaves in background.leaves(roots, row):
        on_path, each = len(leaves.players), np.arange(len(leaves.nodes))
        # A partner fails just the set's players outside X if it fails all of them, and no more.
        allowed = np.where(leaves.row_fails[..., None], ~np.uint64(0), leaves.failing)
        for size in range(1, min(subsets.order, on_path) + 1):
            chosen = np.array(list(combinations(range(on_path), size)))
            for slots in np.array_split(chosen, 1 + len(chosen) // 64):
                own = leaves.row_fails[slots].sum(axis=1)
                sets = leaves.by_failures[size - own, each]
                for slot in slots.T:
                    sets &= allowed[slot]
                gains = (-1.0) ** own * values[leaves.nodes] * background.weight(sets)
                members = np.sort(leaves.players[slots].swapaxes(1, 2)[gains != 0])
                np.add.at(total, subsets.number(members), gains[gains != 0])
    return total
