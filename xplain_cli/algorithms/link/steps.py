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
from xplain_cli.core.arrays import FloatArray, IndexArray, stratified_sample
from xplain_cli.core.uncertainty import GROUPS
from xplain_cli.models.links import Link
from xplain_cli.models.trees import UnsupportedModel

# Every call repeats the first draws, so about so many of their cells are kept.
_CELLS_KEPT = 1 << 18


class KnownRows(NamedTuple):
    """What is known of the explained rows before sampling."""

    features: Features
    ends: Ends
    wanted: IndexArray  # (c, rows) the link's outputs to explain
    # (sums, c, strata, rows) the link's slopes, for the control variate. An empty first axis
    # switches the control variate off.
    slopes: FloatArray

    def take(self, index: IndexArray) -> "KnownRows":
        wanted = self.wanted.take(index, axis=-1)
        slopes = self.slopes.take(index, axis=-1)
        return KnownRows(self.features.take(index), self.ends.take(index), wanted, slopes)


class Draws(NamedTuple):
    """Blocks of draws. A draw is a background row and a permutation of the players."""

    background_rows: IndexArray  # (blocks, groups)
    weights: FloatArray  # (blocks, groups) their importance weights
    orders: IndexArray  # (blocks, groups, players)


class Steps:
    """Makes the draws, and turns their walks into steps.

    `shares` and `stratum` give each background row's weight, and its stratum in the control
    variate.
    """

    def __init__(
        self, paths: Paths, link: Link, shares: FloatArray, stratum: IndexArray, seed: int
    ) -> None:
        self._paths = paths
        self._link = link
        self._shares = shares
        self._stratum = stratum
        self._seed = seed
        scores = link(paths.starts.T).T
        self.unit = float(np.abs(scores).max()) or 1.0
        if not 1e-25 < self.unit < 1e25:
            raise UnsupportedModel("its outputs are too large or too small for single precision")
        self._drawn: dict[tuple[int, int], Draws] = {}
        self._chances = importance(scores, shares)
        self._by_score = np.lexsort((paths.starts[:, 0], stratum))

    def draw(self, stream: int, blocks: int) -> Draws:
        """Return so many blocks of draws, the same for every row and different for each `stream`.

        A block has one background row from each of `GROUPS` equally likely strata.
        """
        draws = self._drawn.get((stream, blocks))
        if draws is None:
            rng = np.random.default_rng([self._seed, stream])
            places = stratified_sample(self._chances[self._by_score], (blocks, GROUPS), rng)
            background_rows = self._by_score[places]
            orders = np.tile(np.arange(self._paths.players, dtype=np.int32), (blocks, GROUPS, 1))
            draws = Draws(
                background_rows,
                self._shares[background_rows] / self._chances[background_rows],
                rng.permuted(orders, axis=2),
            )
            if stream * self._paths.players < _CELLS_KEPT / GROUPS:
                self._drawn[stream, blocks] = draws
        return draws

    def of(
        self, rows: KnownRows, index: IndexArray, draws: Draws, done: int
    ) -> Iterator[tuple[int, slice, FloatArray]]:
        """Yield the steps of these draws for the rows `index`, which have had `done` blocks.

        Each item is a block's number, counted on from `done`, a slice of its draws, and their
        (c, draws, players, rows) steps. Steps have their importance weights, and the control
        variate's are taken out. `index` may repeat a row, as padding.
        """
        rows = rows.take(index)
        paths = self._paths
        count = draws.background_rows.size
        select = _selector(rows.wanted)
        walk = paths.to(rows.features, rows.ends, len(np.unique(index)), done * GROUPS + count)
        # The additive guess at the model's heads, doubled because each step sums two walks.
        guesses = np.ascontiguousarray(2 * rows.ends.guesses, np.float32)
        flat = [array.reshape(count, *array.shape[2:]) for array in draws]
        for run in self._runs(count, len(index)):
            background_rows, weights, orders = (array[run] for array in flat)
            slopes = rows.slopes[:, :, self._stratum[background_rows], None]
            # The model's sums after each step, and the same for its trees and terms alone.
            sums, control = walk(background_rows, orders)
            scores = select(self._link(sums.transpose(2, 0, 1, 3, 4)))

            # Read backwards, the reverse walk holds the forward one's complements. So a step in
            # their difference is the sum of a player's two steps.
            odd = scores[:, 0] - scores[:, 1, :, ::-1]
            if control is not None:
                for which_sum, slope in enumerate(slopes):
                    odd -= (control[0, :, which_sum] - control[1, :, which_sum, ::-1]) * slope
            steps = (odd[:, :, 1:] - odd[:, :, :-1]).astype(np.float32, copy=False)
            by_player = orders.argsort(axis=1) + paths.players * np.arange(len(orders))[:, None]
            steps = steps.reshape(len(steps), -1, len(index)).take(by_player, axis=1)
            for which_sum, slope in enumerate(slopes[: len(guesses)]):
                before = 2 * paths.guesses[which_sum, background_rows, :, None].astype(np.float32)
                steps -= (guesses[which_sum] - before) * slope
            steps *= (weights / (2 * self.unit)).astype(np.float32)[:, None, None]

            # Runs of one length for any number of rows, so that their sums round alike.
            start = run.start
            while start < run.start + len(orders):
                block, group = divmod(start, GROUPS)
                length = min(paths.run, GROUPS - group)
                at = start - run.start
                yield done + block, slice(group, group + length), steps[:, at : at + length]
                start += length

    def _runs(self, draws: int, lanes: int) -> list[slice]:
        """Cut so many draws into slices, each to be walked in one call for `lanes` explained rows.

        A call has a fixed cost, so fewer rows get longer slices. A slice is whole blocks, or lies
        within one.
        """
        size = self._paths.run * max(1, self._paths.lanes // lanes)
        if size >= GROUPS:
            size = min(size // GROUPS, 16) * GROUPS
            return [slice(start, start + size) for start in range(0, draws, size)]
        return [
            slice(block + start, block + min(start + size, GROUPS))
            for block in range(0, draws, GROUPS)
            for start in range(0, GROUPS, size)
        ]


def _selector(wanted: IndexArray) -> Callable[[FloatArray], FloatArray]:
    """A function from (outputs, ..., rows) scores to the (c, ..., rows) that are `wanted`."""
    # Start from the first row's outputs, and then mend the rows that want another.
    first = wanted[:, 0]
    exceptions = []
    for place, by_row in enumerate(wanted):
        for output in np.setdiff1d(by_row, by_row[0]):
            exceptions.append((place, output, by_row == output))

    def select(scores: FloatArray) -> FloatArray:
        if not exceptions and np.array_equal(first, range(len(scores))):
            return scores
        chosen = scores[first]
        for place, output, mask in exceptions:
            np.copyto(chosen[place], scores[output], where=mask)
        return chosen

    return select
