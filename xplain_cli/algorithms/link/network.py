"""A network along permutations. A step adds one player's change to the first layer's sums.

The same change, taken from the explained row's sums, gives the complement, and so the reverse
permutation. A step that changes nothing is skipped, and so is each unit whose activation is 0. A
draw's mixed rows go through the later layers together, so that a layer's weights stay at hand.

A player's *term* is its features times their weights, for each unit of the first layer. `Heads`
holds the walk to the plain version, `Network.predict`, on every run.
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
from xplain_cli.core.arrays import Array, FloatArray, IndexArray, aligned, aligned_zeros
from xplain_cli.models.heads import ACTIVATIONS, Layer, Network

# The kernel's codes for `ACTIVATIONS`, in that order. A code from 0 on means that power.
_IDENTITY, _RELU, _TANH, _LOGISTIC, _EXP = range(-len(ACTIVATIONS), 0)
# The fields of a line in the table of layers.
_UNITS = 0
_ACTIVATION = 1
_START = 2  # of its weights, among the later layers' numbers
_RUN = 4 * WIDTH  # units whose sums are held in registers
_FEW_UNITS = 8  # In a layer of so few, each unit is worked out as a dot product.
_MOST_UNITS = 256  # A wider hidden layer goes in parts, which stay in the processor's cache.


class NetworkScratch(NamedTuple):
    """Working space for `_walk`."""

    # (draws + 1, players + 1, units) the background rows', then the explained row's
    terms: FloatArray
    ends: FloatArray  # (draws + 1, outputs) their scores
    players: IndexArray  # (features,) each one's player
    differs: IndexArray  # (players,) 1 where a draw's two rows differ
    moved: IndexArray  # the players on which they differ, in the draw's order
    changes: IndexArray  # (players,) how many of those come before each step
    sums: FloatArray  # (2, 2 · players, units) one layer's and the next's, for each mixed row
    # (2 · players + 2, outputs) after each change, forward and for the complement
    scores: FloatArray


class NetworkWalk:
    """The walk for a network, as `heads` describes walks."""

    def __init__(self, head: Network, features: IndexArray, starts: IndexArray) -> None:
        self._starts = starts
        self._outputs = len(head.intercept)
        first, *later = head.layers
        first = first._replace(weights=first.weights[features])
        if len(later) != 1:
            self._parts = [_packed(first, later)]
            return
        self._parts = []
        for start in range(0, len(first.bias), _MOST_UNITS):
            units = slice(start, start + _MOST_UNITS)
            (last,) = later
            hidden = first._replace(weights=first.weights[:, units], bias=first.bias[units])
            # The parts' scores are added up, so only the first has the bias.
            bias = last.bias if start == 0 else np.zeros_like(last.bias)
            output = last._replace(weights=last.weights[units], bias=bias)
            self._parts.append(_packed(hidden, [output]))

    def __call__(
        self, explained: FloatArray, background: FloatArray, orders: IndexArray
    ) -> FloatArray:
        """The (rows, 2, draws, players + 1, outputs) scores after each step, both ways."""
        draws, players = orders.shape
        out = np.zeros((explained.shape[1], 2, draws, players + 1, self._outputs), np.float32)
        rows = np.ascontiguousarray(np.hstack([background, explained]).T, np.float32)
        floats = partial(aligned_zeros, dtype=np.float32)
        for first, layers, numbers in self._parts:
            widest = -(-layers[:, _UNITS].max() // _RUN) * _RUN
            scratch = NetworkScratch(
                terms=floats((draws + 1, players + 1, first.shape[1])),
                ends=floats((draws + 1, self._outputs)),
                players=np.arange(players, dtype=U).repeat(np.diff(self._starts)),
                differs=np.zeros(players, U),
                moved=np.zeros(players + 1, U),
                changes=np.zeros(players, U),
                sums=floats((2, 2 * players, widest)),
                scores=floats((2 * players + 2, self._outputs)),
            )
            _walk(first, layers, numbers, self._starts, rows, orders, scratch, out)
        return out


def _padded(array: FloatArray, *multiples: int) -> FloatArray:
    """Pad each axis with zeros, up to a multiple of the number given for it."""
    return np.pad(
        array,
        [(0, -size % multiple) for size, multiple in zip(array.shape, multiples, strict=True)],
    )


def _packed(first: Layer, later: list[Layer]) -> tuple[FloatArray, IndexArray, FloatArray]:
    """Lay out a network for the kernel, in three arrays.

    The first is (features + 1, units): the first layer's weights, and then its bias. The second is
    (layers, 3): each layer's units, activation and start. The third holds the later layers'
    numbers, flat, in the order in which `_dense` reads them.
    """
    codes = dict(zip(ACTIVATIONS, range(_IDENTITY, 0), strict=True))
    layers = []
    blocks = list[Array]()
    for weights, bias, activation, squares in (first, *later):
        # Only the wide form of `_dense` adds the sum of squares.
        units = max(len(bias), _FEW_UNITS + 1) if squares else len(bias)
        code = codes.get(str(activation), activation)
        start = sum(map(len, blocks[1:]))
        layers.append((units, code, start))
        if not blocks:
            blocks.append(_padded(np.vstack([weights, bias]), 1, WIDTH))
            continue
        # An input for the bias and one for the sum of squares follow the others.
        ends = _padded(np.vstack([bias, np.full(len(bias), squares)]), WIDTH, 1)
        whole = np.vstack([_padded(weights, WIDTH, 1), ends])
        if len(bias) > _FEW_UNITS or squares:
            whole = _padded(whole, 1, _RUN).reshape(len(whole), -1, _RUN)
        blocks.append(whole.swapaxes(0, 1).ravel())
    return (
        aligned(blocks[0]),
        np.array(layers, np.int64),
        aligned(np.concatenate([[], *blocks[1:]])),
    )


@inlined
def _activate(sums: FloatArray, units: int, kind: int) -> None:
    """Apply the activation with code `kind` to a layer's sums, in place."""
    zero = splat(0.0)
    ones = splat(1.0)
    for at in range(0, units, WIDTH):
        activated = value = load(sums, at)
        if kind == _RELU:
            activated = larger(value, zero)
        elif kind == _EXP:
            activated = exp(value)
        elif kind == _LOGISTIC:
            activated = ones / (ones + exp(zero - value))
        elif kind == _TANH:
            activated = ones - splat(2.0) / (ones + exp(value + value))
        elif kind != _IDENTITY:
            activated = ones
            for _ in range(kind):
                activated = activated * value
        store(sums, at, activated)


@inlined
def _dense(
    source: FloatArray, target: FloatArray, inputs: int, units: int, numbers: FloatArray, start: int
) -> None:
    """Write one layer's sums into `target`, from the activations in `source`, for one mixed row.

    The layer's numbers begin at `start`. `inputs` is a multiple of `WIDTH`.
    """
    zero = splat(0.0)
    size = inputs + WIDTH
    squares = splat(0.0)
    if units <= _FEW_UNITS:
        store(target, 0, zero)  # The lanes past the units are read too.
        for unit in range(units):
            total = zero
            first = start + unit * size
            for at in range(0, inputs, WIDTH):
                value = load(source, at)
                total = multiply_add(value, load(numbers, first + at), total)
            target[U(unit)] = sum_of_lanes(total) + numbers[U(first + inputs)]
        return

    # The sum of the inputs' squares, unless its weight is 0.
    for at in range(0, inputs * (numbers[start + (inputs + 1) * _RUN] != 0), WIDTH):
        squares = multiply_add(load(source, at), load(source, at), squares)

    # `a` to `d` hold the sums of a run of units. Only inputs that are not 0 are added.
    for unit in range(0, units, _RUN):
        first = start + unit * size
        extra = splat(sum_of_lanes(squares) * numbers[first + (inputs + 1) * _RUN])
        at = first + inputs * _RUN
        a = load(numbers, at) + extra
        b = load(numbers, at + WIDTH) + extra
        c = load(numbers, at + 2 * WIDTH) + extra
        d = load(numbers, at + 3 * WIDTH) + extra
        for low in range(0, inputs, 64):
            active = 0
            for at in range(low, min(low + 64, inputs), WIDTH):
                value = load(source, at)
                active |= (lanes_less(zero, value) | lanes_less(value, zero)) << (at - low)
            while active:
                index = low + lowest_bit(active)
                active &= active - 1
                value = broadcast(source, index)
                at = first + index * _RUN
                a = multiply_add(value, load(numbers, at), a)
                b = multiply_add(value, load(numbers, at + WIDTH), b)
                c = multiply_add(value, load(numbers, at + 2 * WIDTH), c)
                d = multiply_add(value, load(numbers, at + 3 * WIDTH), d)
        store(target, unit, a)
        store(target, unit + WIDTH, b)
        store(target, unit + 2 * WIDTH, c)
        store(target, unit + 3 * WIDTH, d)


@inlined
def _fill_terms(first: FloatArray, starts: IndexArray, row: FloatArray, terms: FloatArray) -> None:
    """Fill `terms` (players + 1, units) with each player's term, and then their sum plus bias."""
    players = len(starts) - 1
    units = first.shape[1]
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
def _list_changes(
    row: FloatArray, background_row: FloatArray, order: IndexArray, scratch: NetworkScratch
) -> int:
    """Fill in one draw's `moved` and `changes`, and return how many players differ."""
    size = 0
    differs = scratch.differs
    players = scratch.players
    for player in range(len(order)):
        differs[player] = 0
    for feature in range(len(row)):
        differs[players[feature]] |= row[feature] != background_row[feature]
    for step in range(len(order)):
        scratch.changes[step] = size
        scratch.moved[U(size)] = order[step]
        size += differs[U(order[step])]
    return size


@inlined
def _walk_shallow(
    row_terms: FloatArray,
    draw_terms: FloatArray,
    changes: int,
    last: FloatArray,
    scratch: NetworkScratch,
) -> None:
    """Fill in `scratch.scores` in a single pass, for one hidden layer with ReLU and one output.

    That is the commonest network. `last` has the output's weights, and then its bias.
    """
    players, units = row_terms.shape
    zero = splat(0.0)
    sums = scratch.sums
    size = scratch.sums.shape[2]
    for at in range(0, units, WIDTH):
        store(sums, at, load(draw_terms, (players - 1) * units + at))
        store(sums, size + at, load(row_terms, (players - 1) * units + at))
    for step in range(1, changes):
        start = scratch.moved[U(step - 1)] * units
        forward = zero
        reverse = zero
        for at in range(0, units, WIDTH):
            change = load(row_terms, start + at) - load(draw_terms, start + at)
            weight = load(last, at)
            mixed = load(sums, at) + change
            complement = load(sums, size + at) - change
            store(sums, at, mixed)
            store(sums, size + at, complement)
            forward = multiply_add(larger(mixed, zero), weight, forward)
            reverse = multiply_add(larger(complement, zero), weight, reverse)
        scratch.scores[U(2 * step), 0] = sum_of_lanes(forward) + last[U(units)]
        scratch.scores[U(2 * step + 1), 0] = sum_of_lanes(reverse) + last[U(units)]


@inlined
def _mix_sums(
    row_terms: FloatArray, draw_terms: FloatArray, changes: int, scratch: NetworkScratch
) -> None:
    """Write the first layer's sums into `scratch.sums[0]`, after each change but the last.

    Each mixed row is followed by its complement.
    """
    players, units = row_terms.shape
    sums = scratch.sums
    size = scratch.sums.shape[2]
    for at in range(0, units, WIDTH):
        mixed = load(draw_terms, (players - 1) * units + at)
        complement = load(row_terms, (players - 1) * units + at)
        for step in range(changes - 1):
            start = scratch.moved[step] * units + at
            change = load(row_terms, start) - load(draw_terms, start)
            mixed = mixed + change
            complement = complement - change
            store(sums, 2 * step * size + at, mixed)
            store(sums, (2 * step + 1) * size + at, complement)


@inlined
def _later_layers(
    layers: IndexArray, numbers: FloatArray, sums: FloatArray, out: FloatArray
) -> None:
    """Take the first layer's sums, in `sums[0]`, to the (mixed rows, outputs) scores `out`."""
    for layer in range(len(layers)):
        source = sums[layer & 1]
        target = sums[~layer & 1]
        for index in range(len(out)):
            _activate(source[index], layers[layer, _UNITS], layers[layer, _ACTIVATION])
        for index in range(len(out) * (layer + 1 < len(layers))):  # none after the last layer
            inputs = -(-layers[layer, _UNITS] // WIDTH) * WIDTH
            later = layers[layer + 1]
            _dense(source[index], target[index], inputs, later[_UNITS], numbers, later[_START])
    for index in range(len(out)):
        for output in range(out.shape[1]):
            out[index, output] = sums[~len(layers) & 1, index, output]


@kernel
def _walk(
    first: FloatArray,
    layers: IndexArray,
    numbers: FloatArray,
    starts: IndexArray,
    rows: FloatArray,
    orders: IndexArray,
    scratch: NetworkScratch,
    out: FloatArray,
) -> None:
    """Add the scores after each step to `out` (rows, 2, draws, players + 1, outputs), bar the ends.

    `first`, `layers` and `numbers` are from `_packed`. `starts` says where each player's features
    start. `rows` is (draws + rows, features): the draws' background rows, and then the explained
    ones.
    """
    draws, players = orders.shape
    terms = scratch.terms
    ends = scratch.ends
    changes = scratch.changes
    sums = scratch.sums
    scores = scratch.scores
    is_shallow = (
        len(layers) == 2
        and layers[0, _ACTIVATION] == _RELU
        and layers[1, _UNITS] == 1
        and layers[1, _ACTIVATION] == _IDENTITY
    )

    # Below 0 come the background rows, which need only their own terms and scores.
    for row in range(-draws, len(out)):
        features = rows[draws + row]
        place = draws + min(row, 0)
        _fill_terms(first, starts, features, terms[place])
        for at in range(0, first.shape[1], WIDTH):
            store(sums, at, load(terms[place, players], at))
        _later_layers(layers, numbers, sums, ends[place : place + 1])
        for draw in range(draws * (row >= 0)):
            size = max(_list_changes(features, rows[draw], orders[draw], scratch), 1)
            if is_shallow:
                _walk_shallow(terms[draws], terms[draw], size, numbers, scratch)
            else:
                _mix_sums(terms[draws], terms[draw], size, scratch)
                _later_layers(layers, numbers, sums, scores[2 : 2 * size])
            forward = out[row, 0, draw]
            reverse = out[row, 1, draw]
            for output in range(out.shape[4]):
                scores[0, output] = scores[2 * size + 1, output] = ends[draw, output]
                scores[1, output] = scores[2 * size, output] = ends[draws, output]
                for step in range(1, players):
                    forward[step, output] += scores[U(2 * changes[step]), output]
                    reverse[U(players - step), output] += scores[U(2 * changes[step] + 1), output]
