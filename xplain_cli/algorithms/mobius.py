"""The Möbius transform, from coalitions' values to interactions, on sets of up to a few players.

    I(S) = Σ (−1)^(|S|−|W|) v(W), over W ⊆ S

Taking differences along one player at a time gives it for all sets in one pass per player. These
are Harsanyi's dividends, and the I(S) of Štrumbelj and Kononenko (JMLR 2010).
"""

from functools import cached_property
from itertools import combinations
from math import comb

import numpy as np

from xplain_cli.core.arrays import Array


def count_sets(players: int, order: int) -> int:
    """Not counting the empty set."""
    return sum(comb(players, size) for size in range(1, min(order, players) + 1))


class Subsets:
    """Smaller sets come first, so number 0 is the empty set."""

    def __init__(self, players: int, order: int) -> None:
        self.players, self.order = players, min(order, players)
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

    def number(self, members: Array) -> Array:
        """The number of each set, by the combinatorial number system."""
        present = members >= 0
        places = self._ways[members, np.arange(1, members.shape[-1] + 1)] * present
        return np.asarray(self._firsts[present.sum(axis=-1)] + places.sum(axis=-1))

    def as_coalitions(self, members: Array) -> Array:
        """(sets, players) bool."""
        coalitions = np.zeros((len(members), self.players + 1), bool)
        np.put_along_axis(coalitions, members, True, axis=1)
        return coalitions[:, :-1]

    @cached_property
    def _removals(self) -> list[tuple[Array, Array]]:
        """For each player: the sets that hold it, and those same sets without it."""
        holder, place = np.nonzero(self.members >= 0)
        smaller = np.empty(len(holder), np.int64)
        for each in range(self.order):
            here = place == each
            smaller[here] = self.number(np.delete(self.members[holder[here]], each, axis=1))
        player = self.members[holder, place]
        order = np.argsort(player, kind="stable")
        groups = np.split(order, np.cumsum(np.bincount(player, minlength=self.players))[:-1])
        return [(holder[group], smaller[group]) for group in groups]

    def to_interactions(self, values: Array) -> Array:
        """The transform, in place along the first axis."""
        for holders, smaller in self._removals:
            values[holders] -= values[smaller]
        return values
