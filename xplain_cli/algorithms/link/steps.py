"""Draw background rows and permutations, and give each player's step in the output g(f).

A draw's permutation is walked forward and in reverse, and a player's step is the mean of the two.
Draws come in blocks of `GROUPS`. Steps are float32 arrays of (c, draws, players, rows), for c
outputs of each row, in a unit that keeps them near 1.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from xplain_cli.algorithms.link.paths import Paths
from xplain_cli.algorithms.sampling.background_error import importance
from xplain_cli.algorithms.sums import Features
from xplain_cli.core.arrays import Array, stratified_sample
from xplain_cli.core.uncertainty import GROUPS
from xplain_cli.models.links import Link
from xplain_cli.models.trees import UnsupportedModel

_CELLS_KEPT = 1 << 18  # of the first draws, which every call repeats


class KnownRows(NamedTuple):
    """What is known of the explained rows before sampling."""

    features: Features
    ends: Array  # (sums, rows)
    wanted: Array  # (c, rows) the link's outputs to explain
    slopes: Array  # (sums, c, strata, rows) the control variate's; with no sums, it is left out

    def take(self, index: Array) -> "KnownRows":
        return KnownRows(
            self.features.take(index), *(each.take(index, axis=-1) for each in self[1:])
        )


class Draws(NamedTuple):
    others: Array  # (blocks, groups) background rows
    weights: Array  # (blocks, groups) their importance weights
    orders: Array  # (blocks, groups, players)


class Steps:
    def __init__(self, paths: Paths, link: Link, shares: Array, stratum: Array, seed: int) -> None:
        self._paths, self._link, self._shares, self._stratum = paths, link, shares, stratum
        self._seed, scores = seed, link(paths.starts.T).T
        self.unit = float(np.abs(scores).max()) or 1.0
        if not 1e-25 < self.unit < 1e25:
            raise UnsupportedModel("its outputs are too large or too small for single precision")
        self._drawn: dict[tuple[int, int], Draws] = {}
        self._chances = importance(scores, shares)
        self._by_score = np.lexsort((paths.starts[:, 0], stratum))

    def draw(self, stream: int, blocks: int) -> Draws:
        """The same for every row, and different for each `stream`."""
        if (found := self._drawn.get((stream, blocks))) is None:
            rng = np.random.default_rng([self._seed, stream])
            places = stratified_sample(self._chances[self._by_score], (blocks, GROUPS), rng)
            others = self._by_score[places]
            orders = np.tile(np.arange(self._paths.players, dtype=np.int32), (blocks, GROUPS, 1))
            found = Draws(
                others, self._shares[others] / self._chances[others], rng.permuted(orders, axis=2)
            )
            if stream * self._paths.players < _CELLS_KEPT / GROUPS:
                self._drawn[stream, blocks] = found
        return found

    def of(
        self, rows: KnownRows, index: Array, draws: Draws, done: int
    ) -> Iterator[tuple[int, slice, Array]]:
        """Weighted steps, less the control variate's, for some rows that have had `done` blocks.

        Yields a block's number, a run of its draws, and their steps.
        """
        rows, (players, size) = rows.take(index), (self._paths.players, self._paths.run)
        # One row's draws go many blocks at a time, since each call has a fixed cost.
        together = GROUPS * (max(1, min(16, size * 8)) if len(index) <= 2 else 1)
        so_far, select = done * GROUPS + draws.others.size, _selector(rows.wanted)
        walk = self._paths.to(rows.features, rows.ends, len(np.unique(index)), so_far, together)
        flat = [each.reshape(draws.others.size, *each.shape[2:]) for each in draws]
        for first in range(0, draws.others.size, together):
            others, weights, orders = (each[first : first + together] for each in flat)
            factors = (weights / (2 * self.unit)).astype(np.float32)[:, None, None]
            slopes, places = rows.slopes[:, :, self._stratum[others], None], orders.argsort(axis=1)
            for run, levels, control in walk(others, orders):
                scores = select(self._link(levels))
                # Read backwards, the reverse walk holds the forward one's complements.
                odd = scores[:, 0] - scores[:, 1, :, ::-1]
                for (forward, reverse), slope in zip(control, slopes, strict=False):
                    odd -= (forward - reverse[:, ::-1]) * slope[:, run]
                steps = (odd[:, :, 1:] - odd[:, :, :-1]).astype(np.float32, copy=False)
                steps *= factors[run]
                by_player = places[run] + players * np.arange(steps.shape[1])[:, None]
                steps = steps.reshape(len(steps), -1, len(index)).take(by_player, axis=1)
                # Runs of one length for any number of rows, so that their sums round alike.
                start = 0
                while start < steps.shape[1]:
                    block, group = divmod(first + run.start + start, GROUPS)
                    length = min(size, GROUPS - group)
                    yield (
                        done + block,
                        slice(group, group + length),
                        steps[:, start : start + length],
                    )
                    start += length


def _selector(wanted: Array) -> Callable[[Array], Array]:
    """A function from (outputs, ..., rows) scores to the (c, ..., rows) that are `wanted`."""
    first = wanted[:, 0]
    others = [
        (c, out, own == out) for c, own in enumerate(wanted) for out in np.setdiff1d(own, own[0])
    ]

    def select(scores: Array) -> Array:
        chosen = (
            scores if np.array_equal(first, range(len(scores))) and not others else scores[first]
        )
        for place, output, mask in others:
            np.copyto(chosen[place], scores[output], where=mask)
        return chosen

    return select
