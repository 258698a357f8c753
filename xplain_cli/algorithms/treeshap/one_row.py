"""TreeSHAP for one row at a time, with the background's share of the work done beforehand.

Both ways give the same integers as `masks`, whose docstring has the formula.

In small trees, the background's rows fall into few classes at each leaf, by the players whose
conditions they fail. `LeafClasses` lists those once. In large trees there would be too many, so
`RowSets` holds the rows as bits, and counts those that fail each number of players.
"""

import numpy as np

from xplain_cli.algorithms.base import in_threads
from xplain_cli.algorithms.compiling import inlined, kernel
from xplain_cli.algorithms.forest import Forest
from xplain_cli.algorithms.treeshap.bitsets import BitBackground
from xplain_cli.algorithms.treeshap.fixed_point import FixedPoint
from xplain_cli.algorithms.treeshap.intrinsics import bit_count, lowest_bit
from xplain_cli.algorithms.treeshap.nodes import goes_left
from xplain_cli.core.arrays import Array

U = np.uint32  # Unsigned indices spare numba its check for negative ones.
_MOST_ON_PATH, _MOST_CLASSES, _MOST_BITS = 16, 1 << 22, 1 << 30
# What a walk keeps for each depth of the current path.
_NODE, _SIDE, _PLAYERS, _SLOT, _MASK = range(5)


def prepared(
    forest: Forest, output: int, table: Array, fixed: FixedPoint
) -> "LeafClasses | RowSets | None":
    """For the background in `table`, or None if neither way fits in memory."""
    roots = forest.roots_of(output)[0]
    on_path = np.minimum(forest.heights[roots], forest.players_on_path)
    classes = (forest.nodes["leaves"][roots] * np.minimum(2.0**on_path, table.shape[1])).sum()
    if on_path.max(initial=0) <= _MOST_ON_PATH and forest.size_of(roots) <= 300 * len(roots):
        found = LeafClasses(forest, output, table, fixed, int(min(classes, _MOST_CLASSES)))
        if found.is_whole:
            return found
    if forest.players_on_path < 64 and len(forest.distinct_tests[0]) * table.shape[1] < _MOST_BITS:
        return RowSets(forest, output, table, fixed)
    return None


def _path(forest: Forest) -> tuple[Array, Array]:
    return np.zeros((forest.deepest + 2, 5), np.int64), np.zeros(forest.deepest + 1, np.int64)


class LeafClasses:
    def __init__(
        self, forest: Forest, output: int, table: Array, fixed: FixedPoint, most: int
    ) -> None:
        self._forest, self._fixed, (self._roots, self._values) = (
            forest,
            fixed,
            forest.roots_of(output),
        )
        spans = np.zeros((len(forest.nodes), 2), U)
        masks, weights = np.zeros(most, np.uint16), np.zeros(most, U)
        space = (
            np.zeros((forest.deepest + 1, table.shape[1]), np.uint16),
            np.zeros(1 << _MOST_ON_PATH, np.int64),
        )
        trees = (forest.nodes, forest.codes, self._roots, table, *_path(forest))
        size = _list_classes(*trees, fixed.weights, *space, spans, masks, weights)
        self.is_whole, self._classes = (
            size >= 0,
            (spans, masks[:size].copy(), weights[:size].copy()),
        )

    def add(self, row: Array, out: Array, threads: int) -> None:
        forest, (_, shares, factor, _) = self._forest, self._fixed
        trees = (forest.nodes, forest.codes, self._roots, row, *_path(forest))
        _from_classes(
            *trees, self._values, factor, shares, *self._classes, np.zeros(64, np.int64), out
        )


class RowSets:
    def __init__(self, forest: Forest, output: int, table: Array, fixed: FixedPoint) -> None:
        self._forest, self._fixed, (self._roots, self._values) = (
            forest,
            fixed,
            forest.roots_of(output),
        )
        self._rows = BitBackground(forest, table, fixed.weights)

    def add(self, row: Array, out: Array, threads: int) -> None:
        forest, rows, (_, shares, factor, _) = self._forest, self._rows, self._fixed
        sets = (
            rows.going_left,
            forest.distinct_tests[1],
            rows.everyone,
            rows.word_weights.astype(U),
        )

        def walk(roots: Array) -> Array:
            shape = (forest.deepest + 2, len(rows.everyone))
            partners, failing = np.zeros((2, *shape), np.uint64)
            counts, total = np.zeros((shape[0], 6, shape[1]), np.uint64), np.zeros_like(out)
            space = (
                partners,
                failing,
                counts,
                np.zeros((2, shape[1]), np.uint64),
                np.zeros((2, shape[0] + 64), np.int64),
            )
            trees = (forest.nodes, forest.codes, roots, row, *_path(forest))
            _from_sets(*trees, self._values, factor, shares, *sets, *space, total)
            return total

        out += sum(
            in_threads(
                walk, [self._roots[start::threads].copy() for start in range(threads)], threads
            )
        )


@inlined
def _start(path: Array, root: int) -> int:
    path[0, _NODE], path[0, _SIDE] = root, 0
    return int(path[0, _SIDE])


@inlined
def _next_edge(nodes: Array, path: Array, on_path: Array, depth: int) -> int:
    """Go on to the next edge of a depth-first walk, and return the depth above it, or -1.

    `path` then has that split's slot and side, and the child below it.
    """
    while depth >= 0 and (path[depth, _SIDE] == 2 or nodes[path[depth, _NODE]].leaves == 1):
        depth -= 1
    if depth >= 0:
        node, slot = nodes[path[depth, _NODE]], 0
        while slot < path[depth, _PLAYERS] and on_path[slot] != node.player:
            slot += 1
        on_path[slot], path[depth, _SLOT] = node.player, slot
        path[depth + 1, _NODE] = node.right if path[depth, _SIDE] else node.left
        path[depth + 1, _SIDE], path[depth + 1, _PLAYERS] = 0, max(path[depth, _PLAYERS], slot + 1)
        path[depth, _SIDE] += 1
    return depth


@inlined
def _row_fails(nodes: Array, codes: Array, row: Array, path: Array, depth: int) -> None:
    node = nodes[path[depth, _NODE]]
    fails = goes_left(node, codes, row[node.column]) != (path[depth, _SIDE] == 1)
    path[depth + 1, _MASK] = path[depth, _MASK] | np.int64(fails) << path[depth, _SLOT]


@kernel
def _list_classes(
    nodes: Array,
    codes: Array,
    roots: Array,
    table: Array,
    path: Array,
    on_path: Array,
    weights: Array,
    row_masks: Array,
    totals: Array,
    spans: Array,
    masks: Array,
    class_weights: Array,
) -> int:
    """Returns the number of classes, or -1 if there is no room for them."""
    size = 0
    for root in roots:
        depth = _start(path, root)
        while True:
            depth = _next_edge(nodes, path, on_path, depth)
            if depth < 0:
                break
            node, child, is_left = (
                nodes[path[depth, _NODE]],
                path[depth + 1, _NODE],
                path[depth, _SIDE] == 1,
            )
            above, own, values = row_masks[depth], row_masks[depth + 1], table[node.column]
            bit, threshold = np.uint16(1 << path[depth, _SLOT]), node.threshold
            if node.codes:
                for row in range(len(own)):
                    own[row] = above[row] | (
                        bit if goes_left(node, codes, values[row]) != is_left else 0
                    )
            elif node.missing_left:  # These two loops compile to vector instructions.
                for row in range(len(own)):
                    own[row] = above[row] | (bit if (values[row] > threshold) == is_left else 0)
            else:
                for row in range(len(own)):
                    own[row] = above[row] | (bit if (values[row] <= threshold) != is_left else 0)
            depth += 1
            if nodes[child].leaves == 1:
                for row in range(len(own)):
                    totals[own[row]] += weights[row]
                spans[child, 0] = size
                for mask in range(1 << path[depth, _PLAYERS]):
                    if totals[mask]:
                        if size == len(masks):
                            return -1
                        masks[size], class_weights[size], totals[mask] = mask, totals[mask], 0
                        size += 1
                spans[child, 1] = size
    return size


@inlined
def _give(
    lines: Array, loss: int, mask: int, players: int, scale: float, on_path: Array, out: Array
) -> None:
    for slot in range(players):
        out[on_path[slot]] += np.int64((loss if mask >> slot & 1 else lines[slot]) * scale)
        lines[slot] = 0


@kernel
def _from_classes(
    nodes: Array,
    codes: Array,
    roots: Array,
    row: Array,
    path: Array,
    on_path: Array,
    values: Array,
    factor: float,
    shares: Array,
    spans: Array,
    masks: Array,
    weights: Array,
    lines: Array,
    out: Array,
) -> None:
    for root in roots:
        depth = _start(path, root)
        while True:
            depth = _next_edge(nodes, path, on_path, depth)
            if depth < 0:
                break
            _row_fails(nodes, codes, row, path, depth)
            depth += 1
            leaf, own = path[depth, _NODE], path[depth, _MASK]
            loss = 0
            for index in range(spans[leaf, 0], spans[leaf, 1]):
                theirs = np.int64(masks[U(index)])
                if theirs & own == 0:
                    fails, size, weight = (
                        U(bit_count(own)),
                        U(bit_count(theirs)),
                        np.int64(weights[U(index)]),
                    )
                    loss -= weight * shares[fails, size]
                    while theirs:
                        lines[U(lowest_bit(theirs))] += weight * shares[size, fails]
                        theirs &= theirs - 1
            if nodes[leaf].leaves == 1:
                _give(lines, loss, own, path[depth, _PLAYERS], values[leaf] * factor, on_path, out)


@kernel
def _from_sets(
    nodes: Array,
    codes: Array,
    roots: Array,
    row: Array,
    path: Array,
    on_path: Array,
    values: Array,
    factor: float,
    shares: Array,
    going_left: Array,
    test_of_node: Array,
    everyone: Array,
    word_weights: Array,
    partners: Array,
    failing: Array,
    counts: Array,
    spare: Array,
    numbers: Array,
    out: Array,
) -> None:
    """At each depth, `failing` has the rows that have failed that edge's player so far.

    `counts` has the binary digits of how many players each row has failed.
    """
    words, lines, latest, moving, exact = len(everyone), numbers[0], numbers[1], spare[0], spare[1]
    for word in range(words):
        partners[0, word] = everyone[word]
    for root in roots:
        depth = _start(path, root)
        while True:
            depth = _next_edge(nodes, path, on_path, depth)
            if depth < 0:
                break
            _row_fails(nodes, codes, row, path, depth)
            slot, own, players = (
                path[depth, _SLOT],
                path[depth + 1, _MASK],
                path[depth + 1, _PLAYERS],
            )
            earlier = depth
            while earlier and path[earlier - 1, _SLOT] != slot:
                earlier -= 1
            left, before, fails = (
                going_left[test_of_node[path[depth, _NODE]]],
                failing[earlier],
                failing[depth + 1],
            )
            above, below, none = partners[depth], partners[depth + 1], np.uint64(0)
            flip, barred = (
                ~none if path[depth, _SIDE] == 1 else none,
                ~none if own >> slot & 1 else none,
            )
            anyone = none
            for word in range(words):
                fails[word] = before[word] | (left[word] ^ flip)
                below[word] = above[word] & ~(fails[word] & barred)
                moving[word] = fails[word] & ~before[word]
                anyone |= below[word]
            if not anyone:
                continue
            digits = 1
            while players >> digits:
                digits += 1
            for digit in range(min(digits + 1, 6)):
                old, new = counts[depth, digit], counts[depth + 1, digit]
                for word in range(words):
                    new[word], moving[word] = old[word] ^ moving[word], old[word] & moving[word]
            depth += 1
            if nodes[path[depth, _NODE]].leaves > 1:
                continue
            for edge in range(depth):
                latest[path[edge, _SLOT]] = edge + 1
            loss = 0
            mine = bit_count(own)
            for size in range(players - mine + 1):
                for word in range(words):
                    exact[word] = below[word]
                for digit in range(digits):
                    bits, flip = counts[depth, digit], none if size >> digit & 1 else ~none
                    for word in range(words):
                        exact[word] &= bits[word] ^ flip
                weight = _weight(exact, exact, word_weights)
                if not weight:
                    continue
                loss -= weight * shares[mine, size]
                for slot in range(players * (size > 0)):
                    if not own >> slot & 1:
                        lines[slot] += (
                            _weight(exact, failing[latest[slot]], word_weights) * shares[size, mine]
                        )
            _give(lines, loss, own, players, values[path[depth, _NODE]] * factor, on_path, out)


@inlined
def _weight(one: Array, other: Array, word_weights: Array) -> int:
    total = 0
    for word in range(len(one)):
        total += bit_count(one[word] & other[word]) * np.int64(word_weights[word])
    return total
