"""TreeSHAP for one row at a time, with the background's share of the work done beforehand.

Both ways give the same integers as `masks`, whose docstring has the formula.

In small trees, the background's rows fall into few classes at each leaf, by the players whose
conditions they fail. `LeafClasses` lists those once. In large trees there would be too many, so
`RowSets` holds the rows as bits, and counts those that fail each number of players.
"""

from typing import Any

import numpy as np

from xplain_cli.algorithms.base import in_threads
from xplain_cli.algorithms.compiling import U, inlined, kernel
from xplain_cli.algorithms.forest import Forest
from xplain_cli.algorithms.treeshap.bitsets import BitBackground
from xplain_cli.algorithms.treeshap.fixed_point import FixedPoint
from xplain_cli.algorithms.treeshap.intrinsics import (
    LANES,
    all_lanes,
    any_bit,
    bit_count,
    bit_counts,
    load_lanes,
    lowest_bit,
    store,
)
from xplain_cli.algorithms.treeshap.nodes import goes_left
from xplain_cli.core.arrays import Array, aligned_zeros

_MOST_ON_PATH, _MOST_CLASSES = 16, 1 << 22
# What a walk keeps for each depth of the current path.
_NODE, _SIDE, _PLAYERS, _SLOT, _MASK = range(5)
# `RowSets` keeps two sets of rows for each depth: the partners, and after each vector of those,
# the rows that have failed the last edge's player so far.
_FAILING, _KEPT = LANES, 2
_TESTS_SORTED_BY = 24


def prepared(
    forest: Forest, roots: Array, table: Array, fixed: FixedPoint, most_pairs: float
) -> "LeafClasses | RowSets | None":
    """For the background in `table`, or None if both ways take too much time or memory.

    `most_pairs` limits the background's rows times the leaves, or times the distinct tests.
    """
    on_path, leaves, rows = (
        np.minimum(forest.heights[roots], forest.players_on_path),
        forest.size_of(roots),
        table.shape[1],
    )
    classes = (forest.nodes["leaves"][roots] * np.minimum(2.0**on_path, rows)).sum()
    if on_path.max(initial=0) <= _MOST_ON_PATH and leaves <= min(
        300 * len(roots), most_pairs / rows
    ):
        found = LeafClasses(forest, roots, table, fixed, int(min(classes, _MOST_CLASSES)))
        if found.is_whole:
            return found
    if forest.players_on_path < 32 and len(forest.distinct_tests[0]) * rows < most_pairs:
        return RowSets(forest, roots, table, fixed)
    return None


def _path(forest: Forest) -> tuple[Array, Array]:
    return np.zeros((forest.deepest + 2, 5), np.int64), np.zeros(forest.deepest + 1, np.int64)


class LeafClasses:
    def __init__(
        self, forest: Forest, roots: Array, table: Array, fixed: FixedPoint, most: int
    ) -> None:
        self._forest, self._fixed, self._roots = forest, fixed, roots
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

    def add(self, row: Array, values: Array, out: Array, threads: int) -> None:
        forest, (_, shares, factor, _) = self._forest, self._fixed
        trees = (forest.nodes, forest.codes, self._roots, row, *_path(forest))
        _from_classes(*trees, values, factor, shares, *self._classes, np.zeros(64, np.int64), out)


def _like_rows_together(forest: Forest, table: Array) -> Array:
    """An order in which a node's partners fill few vectors: by the tests above the most leaves."""
    nodes, places = forest.distinct_tests
    splits = np.flatnonzero(forest.nodes["leaves"] > 1)
    leaves = np.bincount(places[splits], forest.nodes["leaves"][splits], len(nodes))
    tests = nodes[leaves.argsort()[-_TESTS_SORTED_BY:]]
    left = forest.goes_left(tests[:, None], table[forest.nodes["column"][tests]])
    return np.asarray(np.lexsort([np.arange(table.shape[1]), *left]))


class RowSets:
    def __init__(self, forest: Forest, roots: Array, table: Array, fixed: FixedPoint) -> None:
        self._forest, self._fixed, self._roots = forest, fixed, roots
        order = _like_rows_together(forest, table)
        rows = BitBackground(forest, table[:, order], fixed.weights[order])
        sets = np.vstack([rows.going_left, rows.everyone, rows.word_weights.astype(np.uint64)])
        self._sets = aligned_zeros((len(sets), -(-sets.shape[1] // LANES) * LANES), np.int64)
        self._sets[:, : sets.shape[1]] = sets.view(np.int64)

    def add(self, row: Array, values: Array, out: Array, threads: int) -> None:
        forest, (_, shares, factor, _) = self._forest, self._fixed

        def walk(roots: Array) -> Array:
            levels = aligned_zeros(
                (forest.deepest + 1, self._sets.shape[1] // LANES, _KEPT, LANES), np.int64
            )
            sums, total = aligned_zeros((32, LANES), np.int64), np.zeros_like(out)
            trees = (
                forest.nodes,
                forest.codes,
                roots,
                row,
                *_path(forest),
                values,
                factor,
                shares,
            )
            _from_sets(
                *trees,
                self._sets,
                forest.distinct_tests[1],
                levels,
                np.zeros((len(levels), levels.shape[1] + 1), np.int64),
                sums,
                np.zeros((2, 64), np.int64),
                total,
            )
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
    sets: Array,
    test_of_node: Array,
    levels: Array,
    live: Array,
    sums: Array,
    numbers: Array,
    out: Array,
) -> None:
    """`sets` has the rows that go left at each test, then all the rows, then each word's weight.

    For each depth, `live` has the number of vectors that hold partners, and then their starts.
    """
    words, level = sets.shape[1], levels.shape[1] * _KEPT * LANES
    for word in range(0, words, LANES):
        store(levels, word * _KEPT, load_lanes(sets, (len(sets) - 2) * words + word))
        live[0, 0] += 1
        live[0, live[0, 0]] = word
    for root in roots:
        depth = _start(path, root)
        while True:
            depth = _next_edge(nodes, path, on_path, depth)
            if depth < 0:
                break
            _row_fails(nodes, codes, row, path, depth)
            slot, own, earlier = path[depth, _SLOT], path[depth + 1, _MASK], depth
            while earlier and path[earlier - 1, _SLOT] != slot:
                earlier -= 1
            flip, barred = all_lanes(path[depth, _SIDE] - 2), all_lanes(-(own >> slot & 1))
            size, test = 0, test_of_node[path[depth, _NODE]] * words
            above, below = live[depth], live[depth + 1]
            for index in range(above[0]):
                word = above[U(index + 1)]
                at = depth * level + word * _KEPT
                before = load_lanes(levels, earlier * level + word * _KEPT + _FAILING)
                fails = before | (load_lanes(sets, test + word) ^ flip)
                partners = load_lanes(levels, at) & ((fails & barred) ^ all_lanes(-1))
                store(levels, at + level, partners)
                store(levels, at + level + _FAILING, fails)
                below[U(size + 1)] = word
                size += any_bit(partners)
            below[0] = size
            if size:
                depth += 1
                if nodes[path[depth, _NODE]].leaves == 1:
                    loss = _count(path, depth, shares, sets, levels, below, sums, numbers)
                    scale = values[path[depth, _NODE]] * factor
                    _give(numbers[0], loss, own, path[depth, _PLAYERS], scale, on_path, out)


@inlined
def _with_digit(digits: Any, number: int) -> Any:
    """The rows whose digit is the last of this number."""
    return digits ^ all_lanes((number & 1) - 1)


@inlined
def _count(
    path: Array,
    depth: int,
    shares: Array,
    sets: Array,
    levels: Array,
    live: Array,
    sums: Array,
    numbers: Array,
) -> int:
    """At a leaf: put each player's gain in `numbers[0]`, and return the loss."""
    words, level = sets.shape[1], levels.shape[1] * _KEPT * LANES
    own, players, latest = path[depth, _MASK], path[depth, _PLAYERS], numbers[1]
    mine, others, loss = bit_count(own), ~own & ((1 << players) - 1), all_lanes(0)
    for edge in range(depth):
        latest[path[edge, _SLOT]] = (edge + 1) * level + _FAILING
    for index in range(live[0]):
        word, slots = live[U(index + 1)], others
        a = b = c = d = e = all_lanes(0)  # binary digits of how many players each row fails
        while slots:
            carry = load_lanes(levels, latest[U(lowest_bit(slots))] + word * _KEPT)
            a, carry = a ^ carry, a & carry
            b, carry = b ^ carry, b & carry
            c, carry = c ^ carry, c & carry
            d, e, slots = d ^ carry, e | d & carry, slots & (slots - 1)
        left = load_lanes(levels, depth * level + word * _KEPT)
        weights = load_lanes(sets, (len(sets) - 1) * words + word)
        for size in range(bit_count(others) + 1):
            exact = left & _with_digit(a, size) & _with_digit(b, size >> 1)
            exact = exact & _with_digit(c, size >> 2) & _with_digit(d, size >> 3)
            exact = exact & _with_digit(e, size >> 4)
            share, slots = weights * all_lanes(shares[U(size), U(mine)]), others * (size > 0)
            loss = loss + bit_counts(exact) * weights * all_lanes(-shares[U(mine), U(size)])
            while slots:
                slot, slots = lowest_bit(slots), slots & (slots - 1)
                failing = exact & load_lanes(levels, latest[U(slot)] + word * _KEPT)
                gain = bit_counts(failing) * share
                store(sums, slot * LANES, load_lanes(sums, slot * LANES) + gain)
    store(sums, players * LANES, loss)
    for slot in range(players + 1):
        numbers[0, slot] = 0
        for lane in range(LANES):
            numbers[0, slot] += sums[slot, lane]
        store(sums, slot * LANES, all_lanes(0))
    return int(numbers[0, players])
