"""A network along permutations. A step adds one player's change to the first layer's sums.

Sixteen explained rows are the lanes of a vector, and share a draw. A coalition and its complement
go through the later layers together, which gives the reverse permutation too.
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
    store,
)
from xplain_cli.core.arrays import Array, aligned_zeros
from xplain_cli.models.heads import ACTIVATIONS, Layer, Network

_IDENTITY, _RELU, _TANH, _LOGISTIC, _EXP = range(-len(ACTIVATIONS), 0)  # From 0 on, a power.
_PAIR = 2 * WIDTH
_MOST_UNITS = 256  # A wider hidden layer goes in parts, which stay in the processor's cache.


class NetworkWalk:
    def __init__(self, head: Network, features: Array, starts: Array) -> None:
        """`features` lists them by player, and `starts` says where each player's begin."""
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
        (draws, players), vectors = orders.shape, own.shape[1] // WIDTH
        out = aligned_zeros((self._outputs, vectors, 2, draws, players + 1, WIDTH), np.float32)
        rows = (np.ascontiguousarray(own, np.float32), np.ascontiguousarray(theirs.T, np.float32))
        for first, table, numbers in self._parts:
            units = first.shape[1]
            shapes = (
                (players + 1, units, WIDTH),
                (draws, players + 1, units),
                (3, table[:, 0].max(), _PAIR),
            )
            space = (aligned_zeros(shape, np.float32) for shape in shapes)
            _walk(first, table, numbers, self._starts, *rows, orders, *space, out)
        return out


def _packed(first: Layer, later: list[Layer]) -> tuple[Array, Array, Array]:
    """The first weights, above the bias; each layer's units and activation; the later numbers."""
    codes = dict(zip(ACTIVATIONS, range(_IDENTITY, 0), strict=True))
    table = [(len(e.bias), codes.get(str(e.activation), e.activation)) for e in (first, *later)]
    weights = np.pad(
        np.vstack([first.weights, first.bias]), ((0, 0), (0, -len(first.bias) % WIDTH))
    )
    units = [np.column_stack([e.weights.T, e.bias, np.full(len(e.bias), e.squares)]) for e in later]
    numbers = np.concatenate([[], *(each.ravel() for each in units)])
    return (
        np.ascontiguousarray(weights, np.float32),
        np.array(table, np.int64),
        numbers.astype(np.float32),
    )


@inlined
def _activate(source: Array, target: Array, units: int, kind: int) -> None:
    one = splat(1.0)
    if kind <= _RELU:
        floor = splat(0.0 if kind == _RELU else -np.inf)
        for at in range(0, units * _PAIR, WIDTH):
            store(target, at, larger(load(source, at), floor))
        return
    for at in range(0, units * _PAIR, WIDTH):
        value, found = load(source, at), one
        if kind == _EXP:
            found = exp(value)
        elif kind == _LOGISTIC:
            found = one / (one + exp(splat(0.0) - value))
        elif kind == _TANH:
            found = one - splat(2.0) / (one + exp(value + value))
        for _ in range(kind):
            found = found * value
        store(target, at, found)


@inlined
def _dense(
    source: Array, target: Array, inputs: int, units: int, numbers: Array, start: int
) -> None:
    """Each unit has its weights, its bias, and its weight for the sum of the inputs' squares."""
    size, squares, others = inputs + 2, splat(0.0), splat(0.0)
    for at in range(0, inputs * _PAIR * (numbers[start + inputs + 1] != 0), _PAIR):
        left, right = load(source, at), load(source, at + WIDTH)
        squares, others = multiply_add(left, left, squares), multiply_add(right, right, others)
    last = start + (units - 1) * size
    for unit in range(0, units, 4):  # Four at a time keep the processor busy; the last may repeat.
        w = start + unit * size
        x, y, z = min(w + size, last), min(w + 2 * size, last), min(w + 3 * size, last)
        a = b = c = d = e = f = g = h = splat(0.0)
        if units == 1:
            for i in range(inputs):
                weight = broadcast(numbers, w + i)
                a = multiply_add(load(source, i * _PAIR), weight, a)
                b = multiply_add(load(source, i * _PAIR + WIDTH), weight, b)
        for i in range(inputs * (units > 1)):
            left, right = load(source, i * _PAIR), load(source, i * _PAIR + WIDTH)
            a, b = _both(left, right, broadcast(numbers, w + i), a, b)
            c, d = _both(left, right, broadcast(numbers, x + i), c, d)
            e, f = _both(left, right, broadcast(numbers, y + i), e, f)
            g, h = _both(left, right, broadcast(numbers, z + i), g, h)
        for place, own, left, right in ((3, z, g, h), (2, y, e, f), (1, x, c, d), (0, w, a, b)):
            bias, at = broadcast(numbers, own + inputs), min(unit + place, units - 1) * _PAIR
            left, right = _both(squares, others, broadcast(numbers, own + inputs + 1), left, right)
            store(target, at, left + bias)
            store(target, at + WIDTH, right + bias)


@inlined
def _both(left: Any, right: Any, weight: Any, a: Any, b: Any) -> tuple[Any, Any]:
    return multiply_add(left, weight, a), multiply_add(right, weight, b)


@kernel
def _walk(
    first: Array,
    table: Array,
    numbers: Array,
    starts: Array,
    own: Array,
    theirs: Array,
    orders: Array,
    own_terms: Array,
    their_terms: Array,
    buffers: Array,
    out: Array,
) -> None:
    """Add to `out`. The terms of each player are followed by their total, with the bias."""
    (draws, players), padded, units = orders.shape, first.shape[1], table[0, 0]
    bias, state = (len(first) - 1) * padded, buffers[2]
    for draw in range(draws):
        for unit in range(0, padded, WIDTH):
            total = load(first, bias + unit)
            for player in range(players):
                term = splat(0.0)
                for feature in range(starts[player], starts[player + 1]):
                    term = multiply_add(
                        load(first, feature * padded + unit), splat(theirs[draw, feature]), term
                    )
                store(their_terms[draw], player * padded + unit, term)
                total = total + term
            store(their_terms[draw], players * padded + unit, total)
    for vector in range(out.shape[1]):
        for unit in range(units):
            total = broadcast(first, bias + unit)
            for player in range(players):
                term = splat(0.0)
                for feature in range(starts[player], starts[player + 1]):
                    value = load(own, feature * own.shape[1] + vector * WIDTH)
                    term = multiply_add(broadcast(first, feature * padded + unit), value, term)
                store(own_terms[player], unit * WIDTH, term)
                total = total + term
            store(own_terms[players], unit * WIDTH, total)
        for draw in range(draws):
            for unit in range(units):
                store(state, unit * _PAIR, broadcast(their_terms[draw, players], unit))
                store(state, unit * _PAIR + WIDTH, load(own_terms[players], unit * WIDTH))
            for step in range(1, players):
                new, old = (
                    own_terms[orders[draw, step - 1]],
                    their_terms[draw, orders[draw, step - 1]],
                )
                for unit in range(units):
                    change, at = load(new, unit * WIDTH) - broadcast(old, unit), unit * _PAIR
                    store(state, at, load(state, at) + change)
                    store(state, at + WIDTH, load(state, at + WIDTH) - change)
                sums, start = state, 0
                for layer in range(len(table)):
                    _activate(sums, buffers[0], table[layer, 0], table[layer, 1])
                    if layer + 1 < len(table):
                        sums, inputs, later = buffers[1], table[layer, 0], table[layer + 1, 0]
                        _dense(buffers[0], sums, inputs, later, numbers, start)
                        start += (inputs + 2) * later
                for output in range(len(out)):
                    for way in range(2):
                        target, at = (
                            out[output, vector, way, draw],
                            (players - step if way else step) * WIDTH,
                        )
                        store(
                            target,
                            at,
                            load(target, at) + load(buffers[0], output * _PAIR + way * WIDTH),
                        )
