"""A gap's shares for any model, from sampled pairs of rows (a, b).

For a pair, switch the features from a's values to b's in a random order, and again in the reverse
order (antithetic permutations). A feature's mean step is an unbiased estimate of its share.

Each pass shuffles both tables and lays them side by side on one line of length 1. Rows that overlap
make a pair, weighted by the overlap. Every row so has its exact weight in every pass: the steps add
up to the gap, an additive model has no error, and only interactions differ between passes.
"""

from functools import partial

import numpy as np

from xplain_cli.algorithms.sampling.permutation import walk_both_ways
from xplain_cli.core.arrays import Array
from xplain_cli.core.feedback import progress
from xplain_cli.games.blocks import Block
from xplain_cli.games.encoder import Encoder

_CELLS_PER_BLOCK = 4_000_000


def pairs_in_pass(a: int, b: int) -> int:
    """For tables of these sizes."""
    return a + b - int(np.gcd(a, b))


def sample_pairs(
    encoder: Encoder, a: Block, b: Block, players: int, outputs: list[int], passes: int, seed: int
) -> tuple[Array, tuple[Array, Array]]:
    """Each pass's shares, and each table's means by row over the even and the odd passes."""
    pool, sizes, rng = a.then(b), (len(a), len(b)), np.random.default_rng(seed)
    keys, scores = pool.keys(players).T, encoder.predict_mixed(pool)[:, outputs]
    edges = np.union1d(np.arange(len(a) + 1) * len(b), np.arange(len(b) + 1) * len(a))
    weights, step = np.diff(edges) / edges[-1], max(1, _CELLS_PER_BLOCK // (2 * players**2))
    totals = np.zeros((passes, len(outputs), players))
    by_row = np.zeros((2, len(pool), len(outputs), players))

    def both_sides(start: Array, end: Array, pair: Array, coalition: Array) -> tuple[Array, Array]:
        low, high = start[pair].astype(np.int32), end[pair].astype(np.int32)
        switched = np.ascontiguousarray(coalition.T) * (high - low)
        both = encoder.predict_mixes(pool, np.hstack([low + switched, high - switched]))[:, outputs]
        return both[: len(pair)], both[len(pair) :]

    for index in range(passes):
        starts = rng.permutation(len(a))[edges[:-1] // len(b)]
        ends = rng.permutation(len(b))[edges[:-1] // len(a)] + len(a)
        for low in range(0, len(weights), step):
            start, end = starts[low : low + step], ends[low : low + step]
            ends_apart = (keys[start] != keys[end], scores[end] - scores[start])
            steps = walk_both_ways(*ends_apart, partial(both_sides, start, end), rng)
            steps *= weights[low : low + step, None, None]
            totals[index] += steps.sum(axis=0)
            for rows, size in zip((start, end), sizes, strict=True):
                np.add.at(by_row[index % 2], rows, steps * (2 * size / passes))
        progress("Passes over pairs of rows", index + 1, passes)
    return totals, (by_row[:, : len(a)], by_row[:, len(a) :])
