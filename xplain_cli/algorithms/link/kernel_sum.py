"""A sum of kernels along permutations.

After some steps from a background row b to a row x, the kernel of a stored row is

    (x's factors for the players so far) · (b's factors for the players still to come).

Sixteen rows x are the lanes of a vector and share the second part, which is worked out beforehand.
So no step calls exp, and none divides by a factor that may be tiny.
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
from xplain_cli.core.arrays import Array, aligned_zeros
from xplain_cli.models.heads import KernelSum

_NEGLIGIBLE = 1e-13  # A product is held above this, since subnormal numbers are slow.


class KernelWalk:
    def __init__(self, head: KernelSum, features: Array, starts: Array) -> None:
        self._centre = np.median(head.stored, axis=0)[features, None]
        self._scales, self._starts, self._power = head.scales[features, None], starts, head.power
        self._outputs = []
        for weights in head.weights.T:
            # libsvm keeps each sign together, and such partial sums are too large for float32.
            kept = np.random.default_rng(0).permutation(np.flatnonzero(weights))
            unit = np.abs(weights).max() or 1.0
            filler = (0, -len(kept) % WIDTH)
            stored = np.pad(self._scaled(head.stored[kept].T[features]), ((0, 0), filler))
            self._outputs.append((stored, np.pad(weights[kept] / unit, filler).astype("f4"), unit))

    def _scaled(self, rows: Array) -> Array:
        return np.ascontiguousarray((rows - self._centre) * self._scales, np.float32)

    def __call__(self, own: Array, theirs: Array, orders: Array) -> Array:
        (draws, players), rows = orders.shape, own.shape[1]
        own, theirs = self._scaled(np.pad(own, ((0, 0), (0, -rows % WIDTH)))), self._scaled(theirs)
        shape = (len(self._outputs), own.shape[1] // WIDTH, 2, draws, players + 1, WIDTH)
        out, later = (
            aligned_zeros(shape, np.float32),
            aligned_zeros((draws, 2, players, WIDTH), np.float32),
        )
        factors = aligned_zeros((WIDTH // 4, players, 4, WIDTH), np.float32)
        for levels, (stored, weights, unit) in zip(out, self._outputs, strict=True):
            _walk(
                stored,
                weights,
                own,
                theirs,
                self._starts,
                self._power,
                orders,
                factors,
                later,
                levels,
            )
            levels *= np.float32(unit)
        return out.transpose(1, 5, 2, 3, 4, 0).reshape(-1, 2, draws, players + 1, len(out))[:rows]


@inlined
def _distance(
    lanes: Array, at: int, one: Array, index: int, low: int, high: int, power: int
) -> Any:
    """Over some features, from 16 rows of `lanes` to one row of `one`: both (features, rows)."""
    total = splat(0.0)
    for feature in range(low, high):
        gap = load(lanes, feature * lanes.shape[1] + at) - broadcast(
            one, feature * one.shape[1] + index
        )
        total = (
            multiply_add(gap, gap, total) if power == 2 else total + larger(gap, splat(0.0) - gap)
        )
    return total


@inlined
def _add_kernels(factors: Array, later: Array, order: Array, way: int, out: Array) -> None:
    """Four stored rows at a time. `later` is (steps, stored rows), and holds the weights too."""
    players, least = len(order), splat(_NEGLIGIBLE)
    for first in range(0, WIDTH, 4):
        a = b = c = d = splat(1.0)
        for step in range(1, players):
            at = (
                first * players + 4 * order[np.uint32(players - step if way else step - 1)]
            ) * WIDTH
            a, b = a * load(factors, at), b * load(factors, at + WIDTH)
            c, d = c * load(factors, at + 2 * WIDTH), d * load(factors, at + 3 * WIDTH)
            a, b, c, d = larger(a, least), larger(b, least), larger(c, least), larger(d, least)
            at = step * WIDTH + first
            total = multiply_add(a, broadcast(later, at), load(out, step * WIDTH))
            total = multiply_add(b, broadcast(later, at + 1), total)
            total = multiply_add(c, broadcast(later, at + 2), total)
            store(out, step * WIDTH, multiply_add(d, broadcast(later, at + 3), total))


@kernel
def _walk(
    stored: Array,
    weights: Array,
    own: Array,
    theirs: Array,
    starts: Array,
    power: int,
    orders: Array,
    factors: Array,
    later: Array,
    out: Array,
) -> None:
    """Add to `out`, sixteen stored rows at a time, so that their factors stay in the cache."""
    (draws, players), zero = orders.shape, splat(0.0)
    for start in range(0, stored.shape[1], WIDTH):
        for draw in range(draws):
            for player in range(players):
                low, high = starts[player], starts[player + 1]
                store(
                    factors,
                    player * WIDTH,
                    exp(zero - _distance(stored, start, theirs, draw, low, high, power)),
                )
            for way in range(2):
                product = splat(1.0)
                for step in range(players - 1, 0, -1):
                    player = orders[draw, players - 1 - step if way else step]
                    product = larger(product * load(factors, player * WIDTH), splat(_NEGLIGIBLE))
                    store(later[draw, way], step * WIDTH, product * load(weights, start))
        for vector in range(len(out)):
            for index in range(WIDTH):
                for player in range(players):
                    low, high = starts[player], starts[player + 1]
                    term = _distance(own, vector * WIDTH, stored, start + index, low, high, power)
                    store(factors[index >> 2, player], (index & 3) * WIDTH, exp(zero - term))
            for draw in range(draws):
                for way in range(2):
                    _add_kernels(
                        factors, later[draw, way], orders[draw], way, out[vector, way, draw]
                    )
