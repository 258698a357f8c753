"""A network along permutations. A step adds one player's change to the first layer's sums.

The same change, taken from the explained row's sums, gives the complement, and so the reverse
permutation. A step that changes nothing is skipped, and so is each unit whose activation is 0.
"""

import numpy as np

from xplain_cli.algorithms.compiling import inlined, kernel
from xplain_cli.algorithms.link.floats import (
    WIDTH,
    broadcast,
    exp,
    lanes_less,
    larger,
    load,
    multiply_add,
    splat,
    store,
    sum_of_lanes,
)
from xplain_cli.algorithms.treeshap.intrinsics import lowest_bit
from xplain_cli.core.arrays import Array, aligned, aligned_zeros
from xplain_cli.models.heads import ACTIVATIONS, Layer, Network

_IDENTITY, _RELU, _TANH, _LOGISTIC, _EXP = range(-len(ACTIVATIONS), 0)  # From 0 on, a power.
_RUN = 4 * WIDTH  # units whose sums are held in registers
_FEW_UNITS = 8  # Each of so few is a dot product.
_MOST_UNITS = 256  # A wider hidden layer goes in parts, which stay in the processor's cache.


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
        for first, table, numbers in self._parts:
            terms = aligned_zeros((draws + 1, players + 1, first.shape[1]), np.float32)
            buffers = aligned_zeros(
                (4, (table[:, 0].max() + self._outputs) // _RUN * _RUN + 2 * _RUN), np.float32
            )
            _walk(first, table, numbers, self._starts, rows, orders, terms, buffers, out)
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
def _activate(source: Array, target: Array, units: int, kind: int) -> None:
    zero, one = splat(0.0), splat(1.0)
    for at in range(0, units, WIDTH):
        found = value = load(source, at)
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
        store(target, at, found)


@inlined
def _dense(
    source: Array, target: Array, inputs: int, units: int, numbers: Array, start: int
) -> None:
    zero, size, squares = splat(0.0), inputs + WIDTH, splat(0.0)
    if units <= _FEW_UNITS:
        for unit in range(units):
            total, first = zero, start + unit * size
            for at in range(0, inputs, WIDTH):
                value = load(source, at)
                total = multiply_add(value, load(numbers, first + at), total)
            target[np.uint32(unit)] = sum_of_lanes(total) + numbers[np.uint32(first + inputs)]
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
def _walk_shallow(
    own: Array, theirs: Array, order: Array, last: Array, sums: Array, out: Array
) -> None:
    """The commonest network, of one hidden layer with ReLU and one output, in a single pass."""
    players, units, size, zero = len(order), own.shape[1], sums.shape[1], splat(0.0)
    for step in range(1, players):
        start, forward, reverse = order[np.uint32(step - 1)] * units, zero, zero
        for at in range(0, units, WIDTH):
            change, weight = load(own, start + at) - load(theirs, start + at), load(last, at)
            one, other = load(sums, at) + change, load(sums, size + at) - change
            store(sums, at, one)
            store(sums, size + at, other)
            forward = multiply_add(larger(one, zero), weight, forward)
            reverse = multiply_add(larger(other, zero), weight, reverse)
        out[0, np.uint32(step), 0] += sum_of_lanes(forward) + last[np.uint32(units)]
        out[1, np.uint32(players - step), 0] += sum_of_lanes(reverse) + last[np.uint32(units)]


@kernel
def _walk(
    first: Array,
    table: Array,
    numbers: Array,
    starts: Array,
    rows: Array,
    orders: Array,
    terms: Array,
    buffers: Array,
    out: Array,
) -> None:
    """Add to `out`. `rows` are the draws' background rows, and then the explained ones."""
    (draws, players), units, zero = orders.shape, first.shape[1], splat(0.0)
    own, active, sums, size, outputs = (
        terms[draws],
        buffers[2],
        buffers[3],
        buffers.shape[1],
        out.shape[4],
    )
    is_shallow = (
        len(table) == 2 and table[0, 1] == _RELU and table[1, 0] == 1 and table[1, 1] == _IDENTITY
    )
    for row in range(-draws, len(out)):
        _fill_terms(first, starts, rows[draws + row], terms[draws + min(row, 0)])
        for draw in range(draws * (row >= 0)):
            theirs = terms[draw]
            for at in range(0, units, WIDTH):
                store(buffers, at, load(theirs, players * units + at))
                store(buffers, size + at, load(own, players * units + at))
            if is_shallow:
                _walk_shallow(own, theirs, orders[draw], numbers, buffers, out[row, :, draw])
                continue
            for step in range(1, players):
                player, moved = orders[draw, np.uint32(step - 1)], step == 1
                for at in range(0, units, WIDTH):
                    change = load(own, player * units + at) - load(theirs, player * units + at)
                    moved |= lanes_less(zero, change * change) != 0
                    store(buffers, at, load(buffers, at) + change)
                    store(buffers, size + at, load(buffers, size + at) - change)
                for way in range(2):
                    # The scores are kept after the sums, where the next step may want them again.
                    kept, source = buffers[way, size - outputs :], buffers[way]
                    for layer in range(len(table) * moved):
                        _activate(source, active, table[layer, 0], table[layer, 1])
                        if layer + 1 < len(table):
                            inputs, source = -(-table[layer, 0] // WIDTH) * WIDTH, sums
                            _dense(
                                active,
                                sums,
                                inputs,
                                table[layer + 1, 0],
                                numbers,
                                table[layer + 1, 2],
                            )
                    levels = out[row, way, draw, players - step if way else step]
                    for output in range(outputs):
                        if moved:
                            kept[output] = active[output]
                        levels[output] += kept[output]
