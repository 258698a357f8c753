"""The Möbius transform, from coalitions' values to interactions, on sets of up to a few players.

    I(S) = Σ (−1)^(|S|−|W|) v(W), over W ⊆ S

Taking differences along one player at a time gives it for all sets in one pass per player. These
are Harsanyi's dividends, and the I(S) of Štrumbelj and Kononenko (JMLR 2010).
"""

from functools import cached_property
from itertools import combinations
from math import comb

import numpy as np

from xplain_cli.core.arrays import FloatArray, IndexArray, Mask


def count_sets(players: int, order: int) -> int:
    """The number of sets of 1 to `order` players."""
    return sum(comb(players, size) for size in range(1, min(order, players) + 1))


class Subsets:
    """Every set of up to `order` players, numbered from the smallest, so 0 is the empty set."""

    def __init__(self, players: int, order: int) -> None:
        self.players = players
        self.order = min(order, players)
        sizes = range(self.order + 1)
        self._ways = np.array([[comb(n, s) for s in sizes] for n in range(players + 1)], np.int64)
        self._firsts = np.cumsum(self._ways[players]) - self._ways[players]
        # (sets, order): each set's players in rising order, then -1s.
        self.members = np.full((self._ways[players].sum(), self.order), -1, np.int32)
        for size in sizes[1:]:
            listed = np.array(list(combinations(range(players), size)), np.int32)
            self.members[self.number(listed), :size] = listed

    def __len__(self) -> int:
        return len(self.members)

    def number(self, members: IndexArray) -> IndexArray:
        """The number of each set, by the combinatorial number system.

        A set lies along the last axis of `members`, as its players in rising order and then -1s.
        """
        present = members >= 0
        places = self._ways[members, np.arange(1, members.shape[-1] + 1)] * present
        return np.asarray(self._firsts[present.sum(axis=-1)] + places.sum(axis=-1))

    def as_coalitions(self, members: IndexArray) -> Mask:
        """The (sets, players) mask of sets that are given as in `members`."""
        coalitions = np.zeros((len(members), self.players + 1), bool)
        np.put_along_axis(coalitions, members, True, axis=1)
        return coalitions[:, :-1]

    @cached_property
    def _removals(self) -> list[tuple[IndexArray, IndexArray]]:
        """For each player: the sets that hold it, and those same sets without it."""
        holder, place = np.nonzero(self.members >= 0)
        smaller = np.empty(len(holder), np.int64)
        for position in range(self.order):
            here = place == position
            smaller[here] = self.number(np.delete(self.members[holder[here]], position, axis=1))
        player = self.members[holder, place]
        order = np.argsort(player, kind="stable")
        groups = np.split(order, np.cumsum(np.bincount(player, minlength=self.players))[:-1])
        return [(holder[group], smaller[group]) for group in groups]

    def to_interactions(self, values: FloatArray) -> FloatArray:
        """Turn (sets, ...) coalitions' values into interactions, in place, and return them."""
        for holders, smaller in self._removals:
            values[holders] -= values[smaller]
        return values
