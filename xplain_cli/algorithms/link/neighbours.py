"""Nearest neighbours along permutations. A step changes one term of each stored row's distance.

A block of stored rows is walked through every draw while it is in the processor's cache, with its
distances in float32 vectors. A first pass finds a distance within which the neighbours must lie. A
second picks the few stored rows within it, and works out their distances in full. Where a tie would
decide the vote, the model itself is asked, since its rounding settles that.

A *state* is a draw's mixed row after some steps that change it, or the complement of that row.
"""

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from xplain_cli.algorithms.compiling import U, in_any_order, inlined, kernel
from xplain_cli.algorithms.link.floats import (
    WIDE,
    WIDTH,
    broadcast_wide,
    lanes_less,
    larger,
    load,
    load_wide,
    multiply_add,
    quarters,
    smaller,
    splat,
    splat_wide,
)
from xplain_cli.algorithms.treeshap.intrinsics import bit_count, lowest_bit, prefetch, store
from xplain_cli.core.arrays import Array, aligned, aligned_zeros
from xplain_cli.models.heads import Neighbours

_FAR = 1e37  # for the stored rows that only fill a block
_DRAWS_AT_ONCE = 32


class Stored(NamedTuple):
    rows: Array  # (stored rows, features), centred
    single: Array  # (blocks, features, WIDE) float32
    values: Array
    kinds: Array  # the same for stored rows of equal values
    starts: Array  # of each player's features
    power: int
    neighbours: int
    by_distance: bool
    rounding: float  # of the model's own distances
    size: float  # the largest distance from the centre


class Space(NamedTuple):
    """For one explained row. The states of all its draws are numbered one after another."""

    ends: Array  # (blocks, draws + 1, WIDE) distances from the background rows, then from the row
    first_state: Array  # (draws + 1,)
    first_move: Array  # (states + 1,) A state's moves lead to the next state.
    moved: Array  # (moves,) where the feature starts in a block
    moves: Array  # (moves, 3) the new value, the old one, and twice the fall
    mixed: Array  # (states, 2, features)
    state_at: Array  # (draws, players)
    least: Array  # (groups of blocks, states, 2, WIDTH) each lane's least distance
    limits: Array  # (states, 2)
    # (states, 2, neighbours + 2): the nearest, the next, and the next of another kind than that
    found: Array
    numbers: Array
    votes: Array  # (states, 2, outputs)


class NeighboursWalk:
    def __init__(self, head: Neighbours, features: Array, starts: Array) -> None:
        self._head, self._features = head, features
        self._player = np.arange(len(starts) - 1).repeat(np.diff(starts))
        self._centre = np.median(head.stored, axis=0)[features]
        # Like rows would otherwise share the few lanes that bound the distance.
        order = np.random.default_rng(0).permutation(len(head.stored))
        rows = self._centred(head.stored[order][:, features])
        single = np.pad(rows, ((0, -len(rows) % WIDE), (0, 0)))
        norms = [(np.abs(each) ** head.power).sum(axis=1).max() for each in (head.stored, rows)]
        is_single = (head.stored == head.stored.astype(np.float32)).all()
        self._stored = Stored(
            rows,
            aligned(single.reshape(-1, WIDE, rows.shape[1]).transpose(0, 2, 1)),
            np.ascontiguousarray(head.values[order]),
            np.unique(head.values[order], axis=0, return_inverse=True)[1].ravel(),
            starts,
            head.power,
            int(head.count),
            head.by_distance,
            float(norms[0] * (1e-6 if is_single else 1e-13)),
            float(norms[1]),
        )

    def _centred(self, rows: Array) -> Array:
        """With zeros up to a whole number of vectors."""
        return np.pad(np.ascontiguousarray(rows - self._centre), ((0, 0), (0, -rows.shape[1] % 8)))

    def _space(self, draws: int, players: int) -> Space:
        (blocks, width, _), count = self._stored.single.shape, self._head.count
        states, floats = draws * players, partial(aligned_zeros, dtype=np.float32)
        return Space(
            floats((blocks, draws + 1, WIDE)),
            np.zeros(draws + 1, U),
            np.zeros(states + 1, U),
            np.empty(draws * width, U),
            floats((draws * width, 3)),
            np.empty((states + 1, 2, width)),
            np.empty((draws, players), U),
            floats((-(-2 * count // WIDTH), states, 2, WIDTH)),
            floats((states, 2)),
            np.empty((states, 2, count + 2)),
            np.zeros((states, 2, count + 2), U),
            np.empty((states, 2, self._head.values.shape[1])),
        )

    def __call__(self, own: Array, theirs: Array, orders: Array) -> Array:
        own, theirs, players, parts = own.T, theirs.T, orders.shape[1], []
        for start in range(0, len(orders), _DRAWS_AT_ONCE):
            some = orders[start : start + _DRAWS_AT_ONCE]
            rows = self._centred(np.vstack([theirs[start : start + len(some)], own]))
            out = np.zeros((len(own), 2, len(some), players + 1, self._head.values.shape[1]))
            space = self._space(*some.shape)
            _walk(self._stored, rows, some, space, out)
            parts.append(out)
        out = np.concatenate(parts, axis=2)
        if (is_tied := np.isnan(out[..., 0])).any():
            row, way, draw, step = np.nonzero(is_tied)
            places = orders.argsort(axis=1)[draw][:, self._player]
            is_own = np.where(way[:, None], players - 1 - places, places) < step[:, None]
            mixed = np.where(is_own, own[row], theirs[draw])[:, self._features.argsort()]
            _, first, which = np.unique(
                np.ascontiguousarray(mixed).view(f"V{8 * own.shape[1]}").ravel(), True, True
            )
            out[is_tied] = self._head.predict(mixed[first])[which]
        return out


@inlined
def _distances(block: Array, row: Array, power: int) -> Any:
    zero = total = splat_wide(0.0)
    for feature in range(len(row)):
        gap = load_wide(block, feature * WIDE) - splat_wide(row[feature])
        total = multiply_add(gap, gap, total) if power == 2 else total + larger(gap, zero - gap)
    return total


@inlined
def _list_states(stored: Stored, rows: Array, own: Array, orders: Array, space: Space) -> None:
    """A draw's last state is left out, since it is the complement of its first."""
    state = move = 0
    mixed = space.mixed
    for draw in range(len(orders)):
        first, theirs = state, rows[draw]
        for feature in range(len(own)):
            mixed[state, 0, feature], mixed[state, 1, feature] = theirs[feature], own[feature]
        for step in range(orders.shape[1]):
            space.state_at[draw, step], player, before = state, orders[draw, step], move
            for feature in range(stored.starts[player], stored.starts[player + 1]):
                new, old = own[feature], theirs[feature]
                if new != old:
                    space.moved[move], line = feature * WIDE, space.moves[move]
                    line[0], line[1], line[2], move = new, old, 2 * (old - new), move + 1
            if move > before:
                state += 1
                space.first_move[state] = move
                for way in range(2):
                    same, changed = mixed[state - 1, way], mixed[state, way]
                    for feature in range(len(own)):
                        changed[feature] = same[feature]
                    for feature in range(stored.starts[player], stored.starts[player + 1]):
                        changed[feature] = theirs[feature] if way else own[feature]
        state = max(state, first + 1)
        space.first_state[draw + 1], space.first_move[state] = state, move


@inlined
def _next_state(stored: Stored, space: Space, block: Array, state: int, distances: Any) -> Any:
    """Squared distances lack a term that is the same for all stored rows."""
    for move in range(space.first_move[state], space.first_move[state + 1]):
        values = load_wide(block, space.moved[U(move)])
        if stored.power == 2:
            distances = multiply_add(values, broadcast_wide(space.moves, 3 * move + 2), distances)
        else:
            new = broadcast_wide(space.moves, 3 * move)
            old = broadcast_wide(space.moves, 3 * move + 1)
            change = larger(new - values, values - new) - larger(old - values, values - old)
            distances = distances + change
    return distances


@inlined
def _note_least(least: Array, at: int, distances: Any) -> None:
    a, b, c, d = quarters(distances)
    store(least, at, smaller(load(least, at), smaller(smaller(a, b), smaller(c, d))))


@inlined
def _bound(least: Array, start: int, count: int) -> float:
    """The `count`-th smallest of a state's least distances, each of which is a stored row's."""
    bound, stride = np.float32(-np.inf), least.size // len(least)
    for group in range(start, least.size, stride):
        for lane in range(group, group + WIDTH):
            value, below = least.flat[lane], 0
            for other in range(start, least.size, stride):
                below += bit_count(lanes_less(load(least, other), splat(value)))
            bound = max(bound, value if below < count else bound)
    return float(bound)


@in_any_order
def _full_distance(one: Array, other: Array, power: int) -> float:
    total = 0.0
    for feature in range(len(one)):
        gap = abs(one[feature] - other[feature])
        total += gap * gap if power == 2 else gap
    return total


@inlined
def _rank(stored: Stored, space: Space, state: int, way: int, first: int, lanes: int) -> None:
    """Put some stored rows among a state's nearest, by their true distance."""
    found, numbers, count = space.found[state, way], space.numbers[state, way], stored.neighbours
    while lanes:
        number = first + lowest_bit(lanes)
        lanes &= lanes - 1
        if number >= len(stored.rows):
            return
        total = _full_distance(stored.rows[number], space.mixed[state, way], stored.power)
        for place in range(count + 1):
            other, its_number = found[place], np.int64(numbers[place])
            is_nearer = total < other
            found[place], numbers[place] = min(total, other), number if is_nearer else its_number
            total, number = max(total, other), its_number if is_nearer else number
        if stored.kinds[number] != stored.kinds[numbers[count]]:
            found[count + 1] = min(found[count + 1], total)


@inlined
def _vote(stored: Stored, found: Array, numbers: Array, out: Array) -> None:
    """NaN leaves it to the model."""
    count, total, last = stored.neighbours, 0.0, found[stored.neighbours - 1]
    is_open = not last < np.inf or (stored.by_distance and found[0] < 1e4 * stored.rounding)
    if found[count] - last <= stored.rounding:
        is_open |= found[count + 1] - last <= stored.rounding
        for place in range(count):
            is_other = stored.kinds[numbers[place]] != stored.kinds[numbers[count]]
            is_open |= is_other and last - found[place] <= stored.rounding
    for output in range(len(out)):
        out[output] = np.nan if is_open else 0.0
    for place in range(0 if is_open else count):
        weight = found[place] ** (-1 / stored.power) if stored.by_distance else 1.0
        total += weight
        for output in range(len(out)):
            out[output] += weight * stored.values[numbers[place], output]
    for output in range(len(out)):
        out[output] /= total


@inlined
def _fetch(block: Array, size: int, draw: int) -> None:
    """A draw's share of the next block, of `size` bytes. Memory is slow to answer."""
    for at in range(size + 64 * draw, 2 * size, 64 * _DRAWS_AT_ONCE):
        prefetch(block, at)


@inlined
def _search(stored: Stored, space: Space, is_first_pass: bool) -> None:
    draws = len(space.first_state) - 1
    for index in range(len(stored.single)):
        block, ends = stored.single[index], space.ends[index]
        least = space.least[index % len(space.least)]
        for draw in range(draws):
            _fetch(block, block.size * 4, draw)
            _fetch(ends, ends.size * 4, draw)
            if not is_first_pass:
                _fetch(stored.rows[index * WIDE :], block.size * 8, draw)
            forward = load_wide(ends, draw * WIDE)
            both = forward + load_wide(ends, draws * WIDE)
            for state in range(space.first_state[draw], space.first_state[draw + 1]):
                if is_first_pass:
                    _note_least(least, 2 * state * WIDTH, forward)
                    _note_least(least, (2 * state + 1) * WIDTH, both - forward)
                else:
                    near = lanes_less(forward, broadcast_wide(space.limits, 2 * state))
                    other = lanes_less(both - forward, broadcast_wide(space.limits, 2 * state + 1))
                    for way in range(2 * (near | other != 0)):
                        _rank(stored, space, state, way, index * WIDE, other if way else near)
                forward = _next_state(stored, space, block, U(state), forward)


@inlined
def _set_limits(stored: Stored, space: Space) -> None:
    for draw in range(len(space.first_state) - 1):
        ends, reach = space.mixed[space.first_state[draw]], stored.size
        for feature in range(ends.shape[1]):  # Rounding goes by the largest of the distances.
            b, x = ends[0, feature], ends[1, feature]
            reach += x * x + b * b if stored.power == 2 else abs(x) + abs(b)
        margin = 1e-6 * ends.shape[1] * reach + stored.rounding + 1e-30
        for state in range(space.first_state[draw], space.first_state[draw + 1]):
            for way in range(2):
                found = space.found[state, way]
                bound = _bound(space.least, (2 * state + way) * WIDTH, stored.neighbours)
                space.limits[state, way] = bound + margin
                for place in range(len(found)):
                    found[place] = np.inf


@kernel
def _walk(stored: Stored, rows: Array, orders: Array, space: Space, out: Array) -> None:
    """`rows` holds the draws' background rows, and then the explained ones."""
    draws, players = orders.shape
    for row in range(-draws, len(out)):
        for index in range(len(stored.single)):
            ends = space.ends[index, draws + min(row, 0)]
            store(ends, 0, _distances(stored.single[index], rows[draws + row], stored.power))
            for lane in range(len(stored.rows) - index * WIDE, WIDE):
                ends[lane] = _FAR
        if row < 0:
            continue
        _list_states(stored, rows, rows[draws + row], orders, space)
        for at in range(0, space.least.size, WIDTH):
            store(space.least, at, splat(np.inf))
        _search(stored, space, True)
        _set_limits(stored, space)
        _search(stored, space, False)
        for state, way in np.ndindex(int(space.first_state[draws]), 2):
            _vote(
                stored, space.found[state, way], space.numbers[state, way], space.votes[state, way]
            )
        for draw, step, way in np.ndindex(draws, players, 2):
            state, side = space.state_at[draw, step], way
            if state == space.first_state[draw + 1]:
                state, side = space.first_state[draw], 1 - way
            for output in range(out.shape[4]):
                place = players - step if way else step
                out[row, way, draw, place, output] = space.votes[state, side, output]
