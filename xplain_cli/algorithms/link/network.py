"""A network along permutations. A step adds one player's change to the first layer's sums.

The same change, taken from the explained row's sums, gives the complement, and so the reverse
permutation. A step that changes nothing is skipped, and so is each unit whose activation is 0.
A draw's mixed rows go through the later layers together, so that a layer's weights stay at hand.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from xplain_cli.algorithms.compiling import U, inlined, kernel
from xplain_cli.algorithms.link.floats import (
    WIDTH,
    broadcast,
    exp,
    lanes_less,
    larger,
    load,
    multiply_add,
    splat,
    sum_of_lanes,
)
from xplain_cli.algorithms.treeshap.intrinsics import lowest_bit, store
from xplain_cli.core.arrays import Array, aligned, aligned_zeros
from xplain_cli.models.heads import ACTIVATIONS, Layer, Network

_IDENTITY, _RELU, _TANH, _LOGISTIC, _EXP = range(-len(ACTIVATIONS), 0)  # From 0 on, a power.
_RUN = 4 * WIDTH  # units whose sums are held in registers
_FEW_UNITS = 8  # Each of so few is a dot product.
_MOST_UNITS = 256  # A wider hidden layer goes in parts, which stay in the processor's cache.


class Space(NamedTuple):
    terms: Array  # (draws + 1, players + 1, units) the background rows', then the explained row's
    ends: Array  # (draws + 1, outputs) their scores
    players: Array  # (features,)
    differs: Array  # (players,) whether a draw's two rows do
    moved: Array  # the players on which they differ, in the draw's order
    changes: Array  # (players,) how many of those come before each step
    sums: Array  # (2, 2 · players, units) one layer's and the next's, for each mixed row
    scores: Array  # (2 · players + 2, outputs) after each change, forward and for the complement


class NetworkWalk:
    def __init__(self, head: Network, features: Array, starts: Array) -> None:
        self._starts, self._outputs = starts, len(head.intercept)
        first, *later = head.layers
        first = first._replace(weights=first.weights[features])
        if len(later) != 1:
            self._parts = [_packed(first, later)]
            return
        self._parts = []
        for start in range(0, len(first.bias), _MOST_UNITS):
            some, (last,) = slice(start, start + _MOST_UNITS), later
            own = first._replace(weights=first.weights[:, some], bias=first.bias[some])
            rest = last._replace(weights=last.weights[some], bias=last.bias * (not start))
            self._parts.append(_packed(own, [rest]))

    def __call__(self, own: Array, theirs: Array, orders: Array) -> Array:
        draws, players = orders.shape
        out = np.zeros((own.shape[1], 2, draws, players + 1, self._outputs), np.float32)
        rows = np.ascontiguousarray(np.hstack([theirs, own]).T, np.float32)
        floats = partial(aligned_zeros, dtype=np.float32)
        for first, table, numbers in self._parts:
            space = Space(
                floats((draws + 1, players + 1, first.shape[1])),
                floats((draws + 1, self._outputs)),
                np.arange(players, dtype=U).repeat(np.diff(self._starts)),
                np.zeros(players, U),
                np.zeros(players + 1, U),
                np.zeros(players, U),
                floats((2, 2 * players, -(-table[:, 0].max() // _RUN) * _RUN)),
                floats((2 * players + 2, self._outputs)),
            )
            _walk(first, table, numbers, self._starts, rows, orders, space, out)
        return out


def _padded(array: Array, *multiples: int) -> Array:
    return np.pad(
        array, [(0, -size % each) for size, each in zip(array.shape, multiples, strict=True)]
    )


def _packed(first: Layer, later: list[Layer]) -> tuple[Array, Array, Array]:
    """The first weights above the bias; each layer's units, activation and start; the rest."""
    codes = dict(zip(ACTIVATIONS, range(_IDENTITY, 0), strict=True))
    table, blocks = [], list[Array]()
    for weights, bias, activation, squares in (first, *later):
        table.append(
            (
                max(len(bias), (_FEW_UNITS + 1) * bool(squares)),
                codes.get(str(activation), activation),
                sum(map(len, blocks[1:])),
            )
        )
        if not blocks:
            blocks.append(_padded(np.vstack([weights, bias]), 1, WIDTH))
            continue
        # An input for the bias and one for the sum of squares follow the others.
        ends = _padded(np.vstack([bias, np.full(len(bias), squares)]), WIDTH, 1)
        whole = np.vstack([_padded(weights, WIDTH, 1), ends])
        if len(bias) > _FEW_UNITS or squares:
            whole = _padded(whole, 1, _RUN).reshape(len(whole), -1, _RUN)
        blocks.append(whole.swapaxes(0, 1).ravel())
    return aligned(blocks[0]), np.array(table, np.int64), aligned(np.concatenate([[], *blocks[1:]]))


@inlined
def _activate(sums: Array, units: int, kind: int) -> None:
    zero, one = splat(0.0), splat(1.0)
    for at in range(0, units, WIDTH):
        found = value = load(sums, at)
        if kind == _RELU:
            found = larger(value, zero)
        elif kind == _EXP:
            found = exp(value)
        elif kind == _LOGISTIC:
            found = one / (one + exp(zero - value))
        elif kind == _TANH:
            found = one - splat(2.0) / (one + exp(value + value))
        elif kind != _IDENTITY:
            found = one
            for _ in range(kind):
                found = found * value
        store(sums, at, found)


@inlined
def _dense(
    source: Array, target: Array, inputs: int, units: int, numbers: Array, start: int
) -> None:
    zero, size, squares = splat(0.0), inputs + WIDTH, splat(0.0)
    if units <= _FEW_UNITS:
        store(target, 0, zero)  # The lanes past the units are read too.
        for unit in range(units):
            total, first = zero, start + unit * size
            for at in range(0, inputs, WIDTH):
                value = load(source, at)
                total = multiply_add(value, load(numbers, first + at), total)
            target[U(unit)] = sum_of_lanes(total) + numbers[U(first + inputs)]
        return
    for at in range(0, inputs * (numbers[start + (inputs + 1) * _RUN] != 0), WIDTH):
        squares = multiply_add(load(source, at), load(source, at), squares)
    for unit in range(0, units, _RUN):
        first = start + unit * size
        extra = splat(sum_of_lanes(squares) * numbers[first + (inputs + 1) * _RUN])
        at = first + inputs * _RUN
        a, b = load(numbers, at) + extra, load(numbers, at + WIDTH) + extra
        c, d = load(numbers, at + 2 * WIDTH) + extra, load(numbers, at + 3 * WIDTH) + extra
        for low in range(0, inputs, 64):
            active = 0
            for at in range(low, min(low + 64, inputs), WIDTH):
                value = load(source, at)
                active |= (lanes_less(zero, value) | lanes_less(value, zero)) << (at - low)
            while active:
                index = low + lowest_bit(active)
                active &= active - 1
                value, at = broadcast(source, index), first + index * _RUN
                a = multiply_add(value, load(numbers, at), a)
                b = multiply_add(value, load(numbers, at + WIDTH), b)
                c = multiply_add(value, load(numbers, at + 2 * WIDTH), c)
                d = multiply_add(value, load(numbers, at + 3 * WIDTH), d)
        store(target, unit, a)
        store(target, unit + WIDTH, b)
        store(target, unit + 2 * WIDTH, c)
        store(target, unit + 3 * WIDTH, d)


@inlined
def _fill_terms(first: Array, starts: Array, row: Array, terms: Array) -> None:
    """Each player's, and then their total with the bias."""
    players, units = len(starts) - 1, first.shape[1]
    for at in range(0, units, WIDTH):
        total = load(first, len(row) * units + at)
        for player in range(players):
            term = splat(0.0)
            for feature in range(starts[player], starts[player + 1]):
                term = multiply_add(
                    load(first, feature * units + at), broadcast(row, feature), term
                )
            store(terms, player * units + at, term)
            total = total + term
        store(terms, players * units + at, total)


@inlined
def _list_changes(own: Array, theirs: Array, order: Array, space: Space) -> int:
    size, differs, players = 0, space.differs, space.players
    for player in range(len(order)):
        differs[player] = 0
    for feature in range(len(own)):
        differs[players[feature]] |= own[feature] != theirs[feature]
    for step in range(len(order)):
        space.changes[step], space.moved[U(size)] = size, order[step]
        size += differs[U(order[step])]
    return size


@inlined
def _walk_shallow(own: Array, theirs: Array, changes: int, last: Array, space: Space) -> None:
    """The commonest network, of one hidden layer with ReLU and one output, in a single pass."""
    (players, units), zero = own.shape, splat(0.0)
    sums, size = space.sums, space.sums.shape[2]
    for at in range(0, units, WIDTH):
        store(sums, at, load(theirs, (players - 1) * units + at))
        store(sums, size + at, load(own, (players - 1) * units + at))
    for step in range(1, changes):
        start, forward, reverse = space.moved[U(step - 1)] * units, zero, zero
        for at in range(0, units, WIDTH):
            change, weight = load(own, start + at) - load(theirs, start + at), load(last, at)
            one, other = load(sums, at) + change, load(sums, size + at) - change
            store(sums, at, one)
            store(sums, size + at, other)
            forward = multiply_add(larger(one, zero), weight, forward)
            reverse = multiply_add(larger(other, zero), weight, reverse)
        space.scores[U(2 * step), 0] = sum_of_lanes(forward) + last[U(units)]
        space.scores[U(2 * step + 1), 0] = sum_of_lanes(reverse) + last[U(units)]


@inlined
def _mix_sums(own: Array, theirs: Array, changes: int, space: Space) -> None:
    (players, units), sums, size = own.shape, space.sums, space.sums.shape[2]
    for at in range(0, units, WIDTH):
        one = load(theirs, (players - 1) * units + at)
        other = load(own, (players - 1) * units + at)
        for step in range(changes - 1):
            start = space.moved[step] * units + at
            change = load(own, start) - load(theirs, start)
            one, other = one + change, other - change
            store(sums, 2 * step * size + at, one)
            store(sums, (2 * step + 1) * size + at, other)


@inlined
def _later_layers(table: Array, numbers: Array, sums: Array, out: Array) -> None:
    """From the first layer's sums to the scores, for as many mixed rows as `out` has."""
    for layer in range(len(table)):
        source, target = sums[layer & 1], sums[~layer & 1]
        for index in range(len(out)):
            _activate(source[index], table[layer, 0], table[layer, 1])
        for index in range(len(out) * (layer + 1 < len(table))):
            inputs, later = -(-table[layer, 0] // WIDTH) * WIDTH, table[layer + 1]
            _dense(source[index], target[index], inputs, later[0], numbers, later[2])
    for index in range(len(out)):
        for output in range(out.shape[1]):
            out[index, output] = sums[~len(table) & 1, index, output]


@kernel
def _walk(
    first: Array,
    table: Array,
    numbers: Array,
    starts: Array,
    rows: Array,
    orders: Array,
    space: Space,
    out: Array,
) -> None:
    """Add to `out`. `rows` are the draws' background rows, and then the explained ones."""
    (draws, players), (terms, ends, _, _, _, changes, sums, scores) = orders.shape, space
    is_shallow = (
        len(table) == 2 and table[0, 1] == _RELU and table[1, 0] == 1 and table[1, 1] == _IDENTITY
    )
    for row in range(-draws, len(out)):
        own, place = rows[draws + row], draws + min(row, 0)
        _fill_terms(first, starts, own, terms[place])
        for at in range(0, first.shape[1], WIDTH):
            store(sums, at, load(terms[place, players], at))
        _later_layers(table, numbers, sums, ends[place : place + 1])
        for draw in range(draws * (row >= 0)):
            size = max(_list_changes(own, rows[draw], orders[draw], space), 1)
            if is_shallow:
                _walk_shallow(terms[draws], terms[draw], size, numbers, space)
            else:
                _mix_sums(terms[draws], terms[draw], size, space)
                _later_layers(table, numbers, sums, scores[2 : 2 * size])
            forward, reverse = out[row, 0, draw], out[row, 1, draw]
            for output in range(out.shape[4]):
                scores[0, output] = scores[2 * size + 1, output] = ends[draw, output]
                scores[1, output] = scores[2 * size, output] = ends[draws, output]
                for step in range(1, players):
                    forward[step, output] += scores[U(2 * changes[step]), output]
                    reverse[U(players - step), output] += scores[U(2 * changes[step] + 1), output]
