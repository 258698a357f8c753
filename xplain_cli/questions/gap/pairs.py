"""A gap's shares for any model, from sampled pairs of rows (a, b).

For a pair, switch the features from a's values to b's in a random order, and again in the reverse
order (antithetic permutations). A feature's mean step is an unbiased estimate of its share.

Each pass shuffles both tables and lays them side by side on one line of length 1, with each row as
long as its share of the weight. Rows that overlap make a pair, weighted by the overlap. Every row
so has its exact weight in every pass: the steps add up to the gap, an additive model has no error,
and only interactions differ between passes.
"""

from collections.abc import Sequence
from functools import partial

import numpy as np

from xplain_cli.algorithms.sampling.permutation import walk_both_ways
from xplain_cli.core.arrays import Array
from xplain_cli.core.feedback import progress
from xplain_cli.games.blocks import Block
from xplain_cli.games.encoder import Encoder

_CELLS_PER_BLOCK = 4_000_000


def _ends(weights: Array) -> Array:
    return np.asarray((ends := weights.cumsum()) / ends[-1])


def pairs_in_pass(a: Array, b: Array) -> int:
    """For tables with these weights."""
    return len(np.union1d(_ends(a), _ends(b)))


def sample_pairs(
    encoder: Encoder,
    a: Block,
    b: Block,
    counts: Sequence[Array],
    players: int,
    outputs: list[int],
    passes: int,
    seed: int,
) -> tuple[Array, tuple[Array, Array]]:
    """Each pass's shares, and each table's means by row over the even and the odd passes."""
    pool, rng = a.then(b), np.random.default_rng(seed)
    keys, scores = pool.keys(players).T, encoder.predict_mixed(pool)[:, outputs]
    shares = np.concatenate([each / each.sum() for each in counts])
    step = max(1, _CELLS_PER_BLOCK // (2 * players**2))
    totals = np.zeros((passes, len(outputs), players))
    by_row = np.zeros((2, len(pool), len(outputs), players))

    def both_sides(start: Array, end: Array, pair: Array, coalition: Array) -> tuple[Array, Array]:
        low, high = start[pair].astype(np.int32), end[pair].astype(np.int32)
        switched = np.ascontiguousarray(coalition.T) * (high - low)
        both = encoder.predict_mixes(pool, np.hstack([low + switched, high - switched]))[:, outputs]
        return both[: len(pair)], both[len(pair) :]

    for index in range(passes):
        orders = [rng.permutation(len(each)) for each in counts]
        lines = [_ends(each[order]) for each, order in zip(counts, orders, strict=True)]
        weights = np.diff(edges := np.union1d(*lines), prepend=0)
        starts = orders[0][lines[0].searchsorted(edges)]
        ends = orders[1][lines[1].searchsorted(edges)] + len(a)
        for low in range(0, len(weights), step):
            start, end = starts[low : low + step], ends[low : low + step]
            ends_apart = (keys[start] != keys[end], scores[end] - scores[start])
            steps = walk_both_ways(*ends_apart, partial(both_sides, start, end), rng)
            steps *= weights[low : low + step, None, None]
            totals[index] += steps.sum(axis=0)
            for rows in (start, end):
                np.add.at(by_row[index % 2], rows, steps * (2 / passes / shares[rows, None, None]))
        progress("Passes over pairs of rows", index + 1, passes)
    return totals, (by_row[:, : len(a)], by_row[:, len(a) :])
