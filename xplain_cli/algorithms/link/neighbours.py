"""Nearest neighbours along permutations. A step changes one term of each stored row's distance.

The distances are kept in float32, with the stored rows as the lanes of a vector. They only pick a
few candidates, whose distances are then worked out in full. Where a tie would decide the vote, the
model itself is asked, since its rounding settles that.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from xplain_cli.algorithms.compiling import inlined, kernel
from xplain_cli.algorithms.link.floats import (
    WIDTH,
    lanes_less,
    larger,
    load,
    smaller,
    splat,
    store,
)
from xplain_cli.algorithms.link.kernel_sum import distance
from xplain_cli.algorithms.treeshap.intrinsics import lowest_bit
from xplain_cli.core.arrays import Array, aligned, aligned_zeros
from xplain_cli.models.heads import Neighbours

_BLOCK = 8 * WIDTH  # stored rows, of which each lane's least distance is noted
_FAR = 1e15  # for the stored rows that only fill a block


class Stored(NamedTuple):
    rows: Array  # (stored rows, features), centred
    single: Array  # (features, stored rows) float32
    values: Array
    starts: Array  # of each player's features
    power: int
    neighbours: int
    by_distance: bool
    rounding: float  # of the model's own distances
    size: float  # the largest distance from the centre


class Space(NamedTuple):
    ends: Array  # (draws + 1, stored rows) distances from the background rows, then from the row
    moved: Array  # the features that a step changes
    distances: Array  # (2, stored rows) for a coalition and its complement
    least: Array  # (2, blocks, WIDTH)
    spare: Array  # (1, WIDTH)
    mixed: Array  # (2, features)
    bounds: Array  # (neighbours,)
    found: Array  # (stored rows,) the candidates' distances, rising
    numbers: Array  # (stored rows,) the candidates


class NeighboursWalk:
    def __init__(self, head: Neighbours, features: Array, starts: Array) -> None:
        self._head, self._features = head, features
        self._player = np.arange(len(starts) - 1).repeat(np.diff(starts))
        self._centre = np.median(head.stored, axis=0)[features]
        rows = np.ascontiguousarray(head.stored[:, features] - self._centre)
        single = np.pad(rows.T, ((0, 0), (0, -len(rows) % _BLOCK)), constant_values=_FAR)
        norms = [(np.abs(each) ** head.power).sum(axis=1).max() for each in (head.stored, rows)]
        is_single = (head.stored == head.stored.astype(np.float32)).all()
        self._stored = Stored(
            rows,
            aligned(single),
            np.ascontiguousarray(head.values),
            starts,
            head.power,
            int(head.count),
            head.by_distance,
            float(norms[0] * (1e-6 if is_single else 1e-13)),
            float(norms[1]),
        )

    def __call__(self, own: Array, theirs: Array, orders: Array) -> Array:
        (draws, players), (width, size) = orders.shape, self._stored.single.shape
        own, theirs, floats = own.T, theirs.T, partial(aligned_zeros, dtype=np.float32)
        space = Space(
            floats((draws + 1, size)),
            np.zeros(width, np.intp),
            floats((2, size)),
            floats((2, size // _BLOCK, WIDTH)),
            floats((1, WIDTH)),
            np.empty((2, width)),
            floats((self._head.count,)),
            np.empty(size),
            np.empty(size, np.intp),
        )
        out = np.zeros((len(own), 2, draws, players + 1, self._head.values.shape[1]))
        rows = np.ascontiguousarray(np.vstack([theirs, own]) - self._centre)
        _walk(self._stored, rows, np.ascontiguousarray(rows.T, np.float32), orders, space, out)
        if (is_tied := np.isnan(out[..., 0])).any():
            row, way, draw, step = np.nonzero(is_tied)
            places = orders.argsort(axis=1)[draw][:, self._player]
            is_own = np.where(way[:, None], players - 1 - places, places) < step[:, None]
            mixed = np.where(is_own, own[row], theirs[draw])[:, self._features.argsort()]
            _, first, which = np.unique(
                np.ascontiguousarray(mixed).view(f"V{8 * width}").ravel(), True, True
            )
            out[is_tied] = self._head.predict(mixed[first])[which]
        return out


@inlined
def _step(stored: Stored, space: Space, moved: int) -> None:
    """The features have already changed sides in `space.mixed`."""
    single, distances, size = stored.single, space.distances, stored.single.shape[1]
    for index in range(0, max(moved, 1), 2):  # A one-hot column moves two.
        one, two = space.moved[index], space.moved[min(index + 1, max(moved - 1, 0))]
        a, b = splat(space.mixed[0, one]), splat(space.mixed[1 if moved else 0, one])
        c, d = splat(space.mixed[0, two]), splat(space.mixed[1 if index + 1 < moved else 0, two])
        for block in range(size // _BLOCK):
            low = other = splat(np.inf)
            for at in range(block * _BLOCK, (block + 1) * _BLOCK, WIDTH):
                s, t = load(single, one * size + at), load(single, two * size + at)
                if stored.power == 2:
                    change = (a - b) * (a + b - s - s) + (c - d) * (c + d - t - t)
                else:
                    change = larger(a - s, s - a) - larger(b - s, s - b)
                    change = change + (larger(c - t, t - c) - larger(d - t, t - d))
                forward, reverse = load(distances, at) + change, load(distances, size + at) - change
                store(distances, at, forward)
                store(distances, size + at, reverse)
                low, other = smaller(low, forward), smaller(other, reverse)
            store(space.least, block * WIDTH, low)
            store(space.least, size // _BLOCK * WIDTH + block * WIDTH, other)


@inlined
def _bound(least: Array, spare: Array, bounds: Array) -> float:
    """At least as many stored rows as there are `bounds` lie within this distance."""
    last, lowest = len(bounds) - 1, splat(np.inf)
    for place in range(len(bounds)):
        bounds[place] = np.inf
    blocks = len(least)
    if last < WIDTH // 2:  # Each lane's least will do.
        for block in range(blocks):
            lowest = smaller(lowest, load(least, block * WIDTH))
        store(spare, 0, lowest)
        least, blocks = spare, 1
    for block in range(blocks):
        lanes = lanes_less(load(least, block * WIDTH), splat(bounds[last]))
        while lanes:
            value = least[block, lowest_bit(lanes)]
            lanes &= lanes - 1
            for place in range(len(bounds)):
                bounds[place], value = min(bounds[place], value), max(bounds[place], value)
    return float(bounds[last])


@inlined
def _candidates(stored: Stored, space: Space, way: int, limit: float) -> int:
    """List the stored rows whose rough distance is below the limit, by their true distance."""
    size, least, mixed, found, numbers = (
        0,
        space.least[way],
        space.mixed[way],
        space.found,
        space.numbers,
    )
    for block in range(len(least)):
        if not lanes_less(load(least, block * WIDTH), splat(limit)):
            continue
        for half in range(block * _BLOCK, (block + 1) * _BLOCK, 64):
            near = 0
            for at in range(0, 64, WIDTH):
                near |= lanes_less(load(space.distances[way], half + at), splat(limit)) << at
            while near:
                number, total, place = half + lowest_bit(near), 0.0, size
                near &= near - 1
                if number >= len(stored.rows):
                    break
                row = stored.rows[number]
                for feature in range(len(row)):
                    gap = abs(row[feature] - mixed[feature])
                    total += gap * gap if stored.power == 2 else gap
                if (
                    size < stored.neighbours
                    or total <= found[stored.neighbours - 1] + stored.rounding
                ):
                    while place and found[place - 1] > total:
                        found[place], numbers[place] = found[place - 1], numbers[place - 1]
                        place -= 1
                    found[place], numbers[place], size = total, number, size + 1
    return size


@inlined
def _vote(stored: Stored, found: Array, numbers: Array, size: int, out: Array) -> None:
    """NaN leaves it to the model."""
    last, total = stored.neighbours - 1, 0.0
    is_open = size <= last or (stored.by_distance and found[0] < 1e4 * stored.rounding)
    if size > last + 1 and found[last + 1] - found[last] <= stored.rounding:
        for place in range(size):
            if abs(found[place] - found[last]) <= stored.rounding:
                for output in range(len(out)):
                    is_open |= (
                        stored.values[numbers[place], output]
                        != stored.values[numbers[last], output]
                    )
    for place in range(0 if is_open else last + 1):
        weight = found[place] ** (-1 / stored.power) if stored.by_distance else 1.0
        total += weight
        for output in range(len(out)):
            out[output] += weight * stored.values[numbers[place], output]
    for output in range(len(out)):
        out[output] = np.nan if is_open else out[output] / total


@kernel
def _walk(
    stored: Stored, rows: Array, single: Array, orders: Array, space: Space, out: Array
) -> None:
    """`rows` and `single` hold the draws' background rows, and then the explained ones."""
    (draws, players), (width, size), mixed = orders.shape, stored.single.shape, space.mixed
    for row in range(-draws, len(out)):
        for at in range(0, size, WIDTH):
            whole = distance(stored.single, at, single, draws + row, 0, width, stored.power)
            store(space.ends[draws + min(row, 0)], at, whole)
        for draw in range(draws * (row >= 0)):
            reach = stored.size  # The distances' rounding goes by the largest of them.
            for feature in range(width):
                b = mixed[0, feature] = rows[draw, feature]
                x = mixed[1, feature] = rows[draws + row, feature]
                reach += x * x + b * b if stored.power == 2 else abs(x) + abs(b)
            for at in range(0, size, WIDTH):
                store(space.distances, at, load(space.ends[draw], at))
                store(space.distances, size + at, load(space.ends[draws], at))
            margin = 1e-6 * width * reach + stored.rounding + 1e-30
            for step in range(1, players):
                player, moved = orders[draw, step - 1], 0
                for feature in range(stored.starts[player], stored.starts[player + 1]):
                    if mixed[0, feature] != mixed[1, feature]:
                        mixed[0, feature], mixed[1, feature] = mixed[1, feature], mixed[0, feature]
                        space.moved[moved], moved = feature, moved + 1
                if is_new := moved > 0 or step == 1:
                    _step(stored, space, moved)
                for way in range(2):
                    levels, place = out[row, way, draw], players - step if way else step
                    if is_new:
                        limit = _bound(space.least[way], space.spare, space.bounds) + margin
                        found = _candidates(stored, space, way, limit)
                        _vote(stored, space.found, space.numbers, found, levels[place])
                    for output in range(0 if is_new else levels.shape[1]):
                        levels[place, output] = levels[place + 2 * way - 1, output]
