"""A gap's shares for any model, from sampled pairs of rows (a, b).

For a pair, switch the features from a's values to b's in a random order, and again in the reverse
order (antithetic permutations). A feature's mean step is an unbiased estimate of its share.

Each pass shuffles both tables and lays them side by side on one line of length 1. Rows that overlap
make a pair, weighted by the overlap. Every row so has its exact weight in every pass: the steps add
up to the gap, an additive model has no error, and only interactions differ between passes.
"""

import numpy as np

from xplain_cli.arrays import Array
from xplain_cli.feedback import progress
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
    for index in range(passes):
        starts = rng.permutation(len(a))[edges[:-1] // len(b)]
        ends = rng.permutation(len(b))[edges[:-1] // len(a)] + len(a)
        for low in range(0, len(weights), step):
            start, end = starts[low : low + step], ends[low : low + step]
            steps = _steps(
                encoder, pool, scores, outputs, start, end, keys[start] != keys[end], rng
            )
            steps *= weights[low : low + step, None, None]
            totals[index] += steps.sum(axis=0)
            for rows, size in zip((start, end), sizes, strict=True):
                np.add.at(by_row[index % 2], rows, steps * (2 * size / passes))
        progress("Passes over pairs of rows", index + 1, passes)
    return totals, (by_row[:, : len(a)], by_row[:, len(a) :])


def _steps(
    encoder: Encoder,
    pool: Block,
    scores: Array,
    outputs: list[int],
    start: Array,
    end: Array,
    differing: Array,
    rng: np.random.Generator,
) -> Array:
    """(pairs, outputs, players): the mean of one permutation's steps and its reverse's."""
    # Each player's place in its permutation. Those that do not differ come last, and take no step.
    place = np.argsort(np.argsort(rng.random(differing.shape) + ~differing, axis=1), axis=1)
    taken = np.arange(differing.shape[1] + 1)
    pair, size = np.nonzero((taken > 0) & (taken < differing.sum(axis=1)[:, None]))
    levels = np.where(taken == 0, -0.5, 0.5)[:, None] * (scores[end] - scores[start])[:, None]
    if len(pair):
        low, high = start[pair].astype(np.int32), end[pair].astype(np.int32)
        switched = (place.astype(np.int16).T.take(pair, axis=1) < size) * (high - low)
        # The complements, read backwards, are the reverse permutation.
        both = encoder.predict_mixes(pool, np.hstack([low + switched, high - switched]))[:, outputs]
        levels[pair, size] = (both[: len(pair)] - both[len(pair) :]) / 2
    steps = np.take_along_axis(np.diff(levels, axis=1), place[:, :, None], axis=1)
    return np.asarray((steps * differing[:, :, None]).transpose(0, 2, 1))
