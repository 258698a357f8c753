"""Draw background rows and permutations, and give each player's step in the output g(f).

A draw's permutation is walked forward and in reverse, and a player's step is the mean of the two.
Draws come in blocks of `GROUPS`. Steps are float32 arrays of (c, draws, players, rows), for c
outputs of each row, in a unit that keeps them near 1.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from xplain_cli.algorithms.form import Features
from xplain_cli.algorithms.link.paths import Ends, Paths
from xplain_cli.algorithms.sampling.background_error import importance
from xplain_cli.core.arrays import Array, stratified_sample
from xplain_cli.core.uncertainty import GROUPS
from xplain_cli.models.links import Link
from xplain_cli.models.trees import UnsupportedModel

_CELLS_KEPT = 1 << 18  # of the first draws, which every call repeats


class KnownRows(NamedTuple):
    """What is known of the explained rows before sampling."""

    features: Features
    ends: Ends
    wanted: Array  # (c, rows) the link's outputs to explain
    slopes: Array  # (sums, c, strata, rows) the control variate's; with no sums, it is left out

    def take(self, index: Array) -> "KnownRows":
        wanted, slopes = (each.take(index, axis=-1) for each in self[2:])
        return KnownRows(self.features.take(index), self.ends.take(index), wanted, slopes)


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
        rows, paths, size = rows.take(index), self._paths, self._paths.run
        so_far, select = done * GROUPS + draws.others.size, _selector(rows.wanted)
        walk = paths.to(rows.features, rows.ends, len(np.unique(index)), so_far)
        guesses = np.ascontiguousarray(2 * rows.ends.guesses, np.float32)
        flat = [each.reshape(draws.others.size, *each.shape[2:]) for each in draws]
        for run in self._runs(draws.others.size, len(index)):
            others, weights, orders = (each[run] for each in flat)
            slopes = rows.slopes[:, :, self._stratum[others], None]
            levels, control = walk(others, orders)
            scores = select(self._link(levels.transpose(2, 0, 1, 3, 4)))
            # Read backwards, the reverse walk holds the forward one's complements.
            odd = scores[:, 0] - scores[:, 1, :, ::-1]
            if control is not None:
                for own, slope in enumerate(slopes):
                    odd -= (control[0, :, own] - control[1, :, own, ::-1]) * slope
            steps = (odd[:, :, 1:] - odd[:, :, :-1]).astype(np.float32, copy=False)
            by_player = orders.argsort(axis=1) + paths.players * np.arange(len(orders))[:, None]
            steps = steps.reshape(len(steps), -1, len(index)).take(by_player, axis=1)
            for own, slope in enumerate(slopes[: len(guesses)]):
                theirs = 2 * paths.guesses[own, others, :, None].astype(np.float32)
                steps -= (guesses[own] - theirs) * slope
            steps *= (weights / (2 * self.unit)).astype(np.float32)[:, None, None]
            # Runs of one length for any number of rows, so that their sums round alike.
            start = run.start
            while start < run.start + len(orders):
                block, group = divmod(start, GROUPS)
                length, at = min(size, GROUPS - group), start - run.start
                yield done + block, slice(group, group + length), steps[:, at : at + length]
                start += length

    def _runs(self, draws: int, lanes: int) -> list[slice]:
        """The draws to walk at once. Each call has a fixed cost, so fewer rows take more."""
        size = self._paths.run * max(1, self._paths.lanes // lanes)
        if size >= GROUPS:
            size = min(size // GROUPS, 16) * GROUPS
            return [slice(start, start + size) for start in range(0, draws, size)]
        return [
            slice(block + start, block + min(start + size, GROUPS))
            for block in range(0, draws, GROUPS)
            for start in range(0, GROUPS, size)
        ]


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
