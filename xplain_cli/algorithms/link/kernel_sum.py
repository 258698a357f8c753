"""A sum of kernels along permutations.

After some steps from a background row b to a row x, the kernel of a stored row is

    (x's factors for the players so far) · (b's factors for the players still to come).

Sixteen rows x are the lanes of a vector and share the second part, which is worked out beforehand.
So no step calls exp, and none divides by a factor that may be tiny.

`Heads` holds the walk to the plain version, `KernelSum.predict`, on every run.
"""

from typing import Any

import numpy as np

from xplain_cli.algorithms.compiling import inlined, kernel
from xplain_cli.algorithms.link.floats import (
    WIDTH,
    broadcast,
    exp,
    larger,
    load,
    multiply_add,
    splat,
)
from xplain_cli.algorithms.treeshap.intrinsics import store
from xplain_cli.core.arrays import FloatArray, IndexArray, aligned_zeros
from xplain_cli.models.heads import KernelSum

_NEGLIGIBLE = 1e-13  # A product is held above this, since subnormal numbers are slow.


class KernelWalk:
    """The walk for a sum of kernels, as `heads` describes walks."""

    def __init__(self, head: KernelSum, features: IndexArray, starts: IndexArray) -> None:
        self._centre = np.median(head.stored, axis=0)[features, None]
        self._scales = head.scales[features, None]
        self._starts = starts
        self._power = head.power
        self._outputs = []
        for weights in head.weights.T:
            # libsvm keeps each sign together, and such partial sums are too large for float32.
            kept = np.random.default_rng(0).permutation(np.flatnonzero(weights))
            unit = np.abs(weights).max() or 1.0
            filler = (0, -len(kept) % WIDTH)
            stored = np.pad(self._scaled(head.stored[kept].T[features]), ((0, 0), filler))
            self._outputs.append((stored, np.pad(weights[kept] / unit, filler).astype("f4"), unit))

    def _scaled(self, rows: FloatArray) -> FloatArray:
        """(features, rows) centred and scaled, so that a kernel is exp(−distance), in float32."""
        return np.ascontiguousarray((rows - self._centre) * self._scales, np.float32)

    def __call__(
        self, explained: FloatArray, background: FloatArray, orders: IndexArray
    ) -> FloatArray:
        """The (rows, 2, draws, players + 1, outputs) scores after each step, both ways."""
        draws, players = orders.shape
        rows = explained.shape[1]
        explained = self._scaled(np.pad(explained, ((0, 0), (0, -rows % WIDTH))))
        background = self._scaled(background)
        shape = (len(self._outputs), explained.shape[1] // WIDTH, 2, draws, players + 1, WIDTH)
        out = aligned_zeros(shape, np.float32)
        later = aligned_zeros((draws, 2, players, WIDTH), np.float32)
        factors = aligned_zeros((WIDTH // 4, players, 4, WIDTH), np.float32)
        given = (explained, background, self._starts, self._power, orders, factors, later)
        for levels, (stored, weights, unit) in zip(out, self._outputs, strict=True):
            _walk(stored, weights, *given, levels)
            levels *= np.float32(unit)
        return out.transpose(1, 5, 2, 3, 4, 0).reshape(-1, 2, draws, players + 1, len(out))[:rows]


@inlined
def _distance(
    lanes: FloatArray, at: int, single_rows: FloatArray, index: int, low: int, high: int, power: int
) -> Any:
    """The distances from the 16 rows of `lanes` that start `at`, to row `index` of `single_rows`.

    Both arrays are (features, rows), and only features from `low` to before `high` count. A
    distance is the sum of squared gaps if `power` is 2, and else of absolute ones.
    """
    total = splat(0.0)
    for feature in range(low, high):
        values = load(lanes, feature * lanes.shape[1] + at)
        gap = values - broadcast(single_rows, feature * single_rows.shape[1] + index)
        total = (
            multiply_add(gap, gap, total) if power == 2 else total + larger(gap, splat(0.0) - gap)
        )
    return total


@inlined
def _add_kernels(
    factors: FloatArray, later: FloatArray, order: IndexArray, way: int, out: FloatArray
) -> None:
    """Add 16 stored rows' weighted kernels to `out` (players + 1, lanes), along one permutation.

    `way` is 1 for its reverse. `later` is (steps, stored rows): b's part, times the weights. The
    stored rows go four at a time, and `a` to `d` are x's part for those four.
    """
    players = len(order)
    least = splat(_NEGLIGIBLE)
    for first in range(0, WIDTH, 4):
        a = b = c = d = splat(1.0)
        for step in range(1, players):
            player = order[np.uint32(players - step if way else step - 1)]
            at = (first * players + 4 * player) * WIDTH
            a = a * load(factors, at)
            b = b * load(factors, at + WIDTH)
            c = c * load(factors, at + 2 * WIDTH)
            d = d * load(factors, at + 3 * WIDTH)
            a = larger(a, least)
            b = larger(b, least)
            c = larger(c, least)
            d = larger(d, least)
            at = step * WIDTH + first
            total = multiply_add(a, broadcast(later, at), load(out, step * WIDTH))
            total = multiply_add(b, broadcast(later, at + 1), total)
            total = multiply_add(c, broadcast(later, at + 2), total)
            store(out, step * WIDTH, multiply_add(d, broadcast(later, at + 3), total))


@kernel
def _walk(
    stored: FloatArray,
    weights: FloatArray,
    explained: FloatArray,
    background: FloatArray,
    starts: IndexArray,
    power: int,
    orders: IndexArray,
    factors: FloatArray,
    later: FloatArray,
    out: FloatArray,
) -> None:
    """Add one output's scores after each step to `out` (vectors, 2, draws, players + 1, WIDTH).

    The stored rows go sixteen at a time, so that their factors stay in the processor's cache.

    Args:
        stored, explained, background: (features, rows), scaled.
        weights: (stored rows,).
        starts: (players + 1,) where each player's features start.
        factors, later: working space.
    """
    draws, players = orders.shape
    zero = splat(0.0)
    for start in range(0, stored.shape[1], WIDTH):
        # b's part at each step, with the stored rows as the lanes.
        for draw in range(draws):
            for player in range(players):
                low = starts[player]
                high = starts[player + 1]
                term = _distance(stored, start, background, draw, low, high, power)
                store(factors, player * WIDTH, exp(zero - term))
            for way in range(2):
                product = splat(1.0)
                for step in range(players - 1, 0, -1):
                    player = orders[draw, players - 1 - step if way else step]
                    product = larger(product * load(factors, player * WIDTH), splat(_NEGLIGIBLE))
                    store(later[draw, way], step * WIDTH, product * load(weights, start))

        # x's factors, with the explained rows as the lanes.
        for vector in range(len(out)):
            for index in range(WIDTH):
                for player in range(players):
                    low = starts[player]
                    high = starts[player + 1]
                    term = _distance(
                        explained, vector * WIDTH, stored, start + index, low, high, power
                    )
                    store(factors[index >> 2, player], (index & 3) * WIDTH, exp(zero - term))
            for draw in range(draws):
                for way in range(2):
                    _add_kernels(
                        factors, later[draw, way], orders[draw], way, out[vector, way, draw]
                    )
