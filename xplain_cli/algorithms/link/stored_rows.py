"""Kernel sums and nearest neighbours along permutations.

After some steps from a background row b to a row x, the distance to a stored row is

    (x's terms for the players so far) + (b's terms for the players still to come).

Sixteen rows x are the lanes of a vector and share the second part, which is worked out beforehand.
For a kernel sum, each term is held as exp(−term) and the parts are multiplied, so no step calls exp.
Nothing is ever subtracted, so a far b costs a near x no digits.
"""

from typing import Any

import numpy as np

from xplain_cli.algorithms.compiling import inlined, kernel
from xplain_cli.algorithms.link.floats import (
    WIDTH,
    any_less,
    broadcast,
    exp,
    if_less,
    larger,
    load,
    multiply_add,
    smaller,
    splat,
    store,
)
from xplain_cli.core.arrays import Array, aligned_zeros
from xplain_cli.models.heads import KernelSum, Neighbours

_NEGLIGIBLE = 1e-13  # A product is held above this, since subnormal numbers are slow.
_FAR = 1e15  # for the stored rows that only fill a tile
# Stored rows go a tile at a time, so that what the kernels read stays in the processor's cache.
_KERNEL_TILE, _NEIGHBOURS_TILE = 16, 256


class _Stored:
    """Rows as the kernels take them: centred, scaled, and with their features listed by player."""

    def __init__(
        self, stored: Array, scales: Array | float, power: int, starts: Array, tile: int
    ) -> None:
        self._centre, self._scales = np.median(stored, axis=0)[:, None], np.reshape(scales, (-1, 1))
        self._power, self._starts, self._tile = power, starts, tile
        filler = ((0, 0), (0, -len(stored) % tile))
        self.rows = np.pad(self.scaled(stored.T), filler, constant_values=_FAR)

    def scaled(self, rows: Array) -> Array:
        return np.ascontiguousarray((rows - self._centre) * self._scales, np.float32)

    def walk(
        self, weights: Array, own: Array, theirs: Array, orders: Array, nearest: Array, out: Array
    ) -> None:
        (draws, players), tile = orders.shape, self._tile
        shapes = ((tile // 4, players, 4, WIDTH), (draws, 2, players, tile), (players, WIDTH))
        space = (aligned_zeros(shape, np.float32) for shape in shapes)
        rows = (self.rows, self.scaled(own), self.scaled(theirs))
        _walk(*rows, self._starts, self._power, weights, orders, *space, nearest, out)


def _levels(own: Array, orders: Array, *more: int) -> Array:
    shape = (own.shape[1] // WIDTH, 2, len(orders), orders.shape[1] + 1, *more, WIDTH)
    return aligned_zeros(shape, np.float32)


class KernelWalk:
    def __init__(self, head: KernelSum, features: Array, starts: Array) -> None:
        self._outputs = []
        for weights in head.weights.T:
            kept = np.flatnonzero(weights) if weights.any() else np.zeros(1, int)
            stored = _Stored(
                head.stored[kept][:, features],
                head.scales[features],
                head.power,
                starts,
                _KERNEL_TILE,
            )
            unit = np.abs(weights).max() or 1.0
            self._outputs.append(
                (
                    stored,
                    np.pad(weights[kept] / unit, (0, -len(kept) % _KERNEL_TILE)).astype("f4"),
                    unit,
                )
            )

    def __call__(self, own: Array, theirs: Array, orders: Array) -> Array:
        found = []
        for stored, weights, unit in self._outputs:
            stored.walk(
                weights,
                own,
                theirs,
                orders,
                _levels(own, orders, 0, 2),
                out := _levels(own, orders),
            )
            found.append(out * np.float32(unit))
        return np.array(found)


class NeighboursWalk:
    def __init__(self, head: Neighbours, features: Array, starts: Array) -> None:
        self._head, self._features = head, features
        self._player = np.arange(len(starts) - 1).repeat(np.diff(starts))
        self._stored = _Stored(head.stored[:, features], 1.0, head.power, starts, _NEIGHBOURS_TILE)
        sizes = np.abs(self._stored.rows[:, : len(head.stored)]).max(axis=1)
        self._rounding = 2e-7 * float(np.linalg.norm(sizes, head.power))

    def __call__(self, own: Array, theirs: Array, orders: Array) -> Array:
        head, limits = self._head, _levels(own, orders)
        nearest = _levels(own, orders, head.count + 1, 2)  # distances, and numbers of stored rows
        nearest[..., 0, :] = limits[:] = np.inf
        self._stored.walk(np.zeros(0, np.float32), own, theirs, orders, nearest, limits)
        distances, numbers = np.moveaxis(nearest[:, :, :, 1:-1], (5, 4), (0, 1))
        distances = distances ** np.float32(1 / head.power)
        weights = np.ones_like(distances[:-1])
        # What float32 cannot settle goes to the model.
        in_doubt = ~(distances[-1] - distances[-2] > self._rounding + 2e-6 * distances[-1])
        if head.by_distance:
            weights /= np.maximum(distances[:-1], 1e-20)
            in_doubt |= distances[0] < 1e3 * self._rounding
        values = np.einsum("k...,k...o->...o", weights, head.values[numbers[:-1].astype(np.intp)])
        values /= weights.sum(axis=0)[..., None]
        if in_doubt.any():
            vector, way, draw, step, lane = np.nonzero(in_doubt)
            places = orders.argsort(axis=1)[draw][:, self._player]
            places = np.where(way[:, None], orders.shape[1] - 1 - places, places)
            mixed = np.empty(places.shape)
            mixed[:, self._features] = np.where(
                places <= step[:, None], own.T[vector * WIDTH + lane], theirs.T[draw]
            )
            values[in_doubt] = head.predict(mixed)
        return np.pad(np.moveaxis(values, -1, 0), [(0, 0)] * 4 + [(1, 1), (0, 0)])


@inlined
def _term(
    lanes: Array, at: int, one: Array, index: int, low: int, high: int, power: int, is_kernel: bool
) -> Any:
    """Over some features, from 16 rows of `lanes` to one row of `one`. Both are (features, rows)."""
    total = splat(0.0)
    for feature in range(low, high):
        gap = load(lanes, feature * lanes.shape[1] + at) - broadcast(
            one, feature * one.shape[1] + index
        )
        total = (
            multiply_add(gap, gap, total) if power == 2 else total + larger(gap, splat(0.0) - gap)
        )
    return exp(splat(0.0) - total) if is_kernel else total


@inlined
def _add_kernels(own: Array, later: Array, order: Array, way: int, out: Array) -> None:
    """Four stored rows at a time. `later` is (steps, tile), and holds the weights too."""
    players, tile, least = len(order), later.shape[1], splat(_NEGLIGIBLE)
    for first in range(0, tile, 4):
        a = b = c = d = splat(1.0)
        for step in range(1, players):
            at = (first * players + 4 * order[players - step if way else step - 1]) * WIDTH
            a, b = larger(a * load(own, at), least), larger(b * load(own, at + WIDTH), least)
            c, d = (
                larger(c * load(own, at + 2 * WIDTH), least),
                larger(d * load(own, at + 3 * WIDTH), least),
            )
            at = step * tile + first
            total = multiply_add(a, broadcast(later, at), load(out, step * WIDTH))
            total = multiply_add(b, broadcast(later, at + 1), total)
            total = multiply_add(c, broadcast(later, at + 2), total)
            store(out, step * WIDTH, multiply_add(d, broadcast(later, at + 3), total))


@inlined
def _keep_nearest(
    own: Array, later: Array, order: Array, way: int, start: int, nearest: Array, limits: Array
) -> None:
    """`limits` repeats the largest distance that each step has kept."""
    players, tile = len(order), later.shape[1]
    for first in range(0, tile, 4):
        a = b = c = d = splat(0.0)
        for step in range(1, players):
            at = (first * players + 4 * order[players - step if way else step - 1]) * WIDTH
            a, b = a + load(own, at), b + load(own, at + WIDTH)
            c, d = c + load(own, at + 2 * WIDTH), d + load(own, at + 3 * WIDTH)
            at, limit = step * tile + first, load(limits, step * WIDTH)
            w, x = a + broadcast(later, at), b + broadcast(later, at + 1)
            y, z = c + broadcast(later, at + 2), d + broadcast(later, at + 3)
            if any_less(smaller(smaller(w, x), smaller(y, z)), limit):
                for place, distance in enumerate((w, x, y, z)):
                    if any_less(distance, limit):
                        limit = _insert(nearest[step], distance, splat(start + first + place))
                store(limits, step * WIDTH, limit)


@inlined
def _insert(nearest: Array, distance: Any, number: Any) -> Any:
    """Into each lane's sorted list. Returns the last distances."""
    last = distance
    for at in range(0, nearest.size, 2 * WIDTH):
        held, its = load(nearest, at), load(nearest, at + WIDTH)
        last = smaller(distance, held)
        store(nearest, at, last)
        store(nearest, at + WIDTH, if_less(distance, held, number, its))
        distance, number = larger(distance, held), if_less(distance, held, its, number)
    return last


@kernel
def _walk(
    stored: Array,
    own: Array,
    theirs: Array,
    starts: Array,
    power: int,
    weights: Array,
    orders: Array,
    own_terms: Array,
    later: Array,
    terms: Array,
    nearest: Array,
    out: Array,
) -> None:
    """With `weights`, add a kernel sum to `out`. Without, fill in `nearest`."""
    (draws, players), tile, is_kernel = orders.shape, later.shape[3], len(weights) > 0
    for start in range(0, stored.shape[1], tile):
        for draw in range(draws):
            for first in range(0, tile, WIDTH):
                for player in range(players):
                    low, high = starts[player], starts[player + 1]
                    store(
                        terms,
                        player * WIDTH,
                        _term(stored, start + first, theirs, draw, low, high, power, is_kernel),
                    )
                for way in range(2):
                    total = splat(1.0 if is_kernel else 0.0)
                    for step in range(players - 1, 0, -1):
                        term = load(
                            terms, orders[draw, players - 1 - step if way else step] * WIDTH
                        )
                        total = (
                            larger(total * term, splat(_NEGLIGIBLE)) if is_kernel else total + term
                        )
                        weighted = total * load(weights, start + first) if is_kernel else total
                        store(later[draw, way], step * tile + first, weighted)
        for vector in range(len(out)):
            for index in range(tile):
                for player in range(players):
                    low, high = starts[player], starts[player + 1]
                    term = _term(
                        own, vector * WIDTH, stored, start + index, low, high, power, is_kernel
                    )
                    store(own_terms[index >> 2, player], (index & 3) * WIDTH, term)
            for draw in range(draws):
                for way in range(2):
                    order, rest, target = orders[draw], later[draw, way], out[vector, way, draw]
                    if is_kernel:
                        _add_kernels(own_terms, rest, order, way, target)
                    else:
                        _keep_nearest(
                            own_terms, rest, order, way, start, nearest[vector, way, draw], target
                        )
