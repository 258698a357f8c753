"""TreeSHAP for one row at a time, with the background's share of the work done beforehand.

In small trees, the background's rows fall into few classes at each leaf, by the players whose
conditions they fail. `LeafClasses` lists those once. In large trees there would be too many, so
`RowSets` holds the rows as bits, and counts those that fail each number of players.

Tests hold both ways to the integers of `masks`, whose docstring has the formula and says what
masks, slots and partners are. In the kernels, `path` is (depth, 5) with the fields below, `on_path`
is the player in each slot, and `out` is (players,) in fixed point.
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
from xplain_cli.core.arrays import Array, FloatArray, IndexArray, aligned_zeros

_MOST_ON_PATH = 16  # `LeafClasses` keeps its masks in 16 bits.
_MOST_CLASSES = 1 << 22  # over all the leaves, at 6 bytes each
_MOST_LEAVES_PER_TREE = 300  # on average, for `LeafClasses`
_COUNTABLE = 32  # `RowSets` counts a row's failures in five binary digits.
# What a walk keeps for each depth of the current path:
_NODE = 0
_SIDE = 1  # how many of the node's children have been taken
_PLAYERS = 2  # how many players the path above it has
_SLOT = 3  # that of its own player
_MASK = 4  # the explained row's
# `RowSets` keeps two sets of rows for each depth: the partners, and after each vector of those,
# the rows that have failed the last edge's player so far.
_FAILING = LANES
_KEPT = 2
_TESTS_SORTED_BY = 24  # in `_like_rows_together`


def prepared(
    forest: Forest, roots: IndexArray, table: FloatArray, fixed: FixedPoint, most_pairs: float
) -> "LeafClasses | RowSets | None":
    """Prepare these trees against the background in `table`, in whichever way suits them.

    Returns None if both ways take too much time or memory. `most_pairs` limits the background's
    rows times the leaves, or times the distinct tests.
    """
    on_path = np.minimum(forest.heights[roots], forest.players_on_path)
    leaves = forest.size_of(roots)
    rows = table.shape[1]
    classes = (forest.nodes["leaves"][roots] * np.minimum(2.0**on_path, rows)).sum()
    most_leaves = min(_MOST_LEAVES_PER_TREE * len(roots), most_pairs / rows)
    if on_path.max(initial=0) <= _MOST_ON_PATH and leaves <= most_leaves:
        listed = LeafClasses(forest, roots, table, fixed, int(min(classes, _MOST_CLASSES)))
        if listed.is_whole:
            return listed
    if forest.players_on_path < _COUNTABLE and len(forest.distinct_tests[0]) * rows < most_pairs:
        return RowSets(forest, roots, table, fixed)
    return None


def _new_path(forest: Forest) -> tuple[IndexArray, IndexArray]:
    """A new `path` and `on_path` for a walk."""
    return np.zeros((forest.deepest + 2, 5), np.int64), np.zeros(forest.deepest + 1, np.int64)


class LeafClasses:
    """For each leaf, the background's distinct masks and the weight of the rows that have each.

    There is room for `most` classes in all. `is_whole` says whether that was enough.
    """

    def __init__(
        self, forest: Forest, roots: IndexArray, table: FloatArray, fixed: FixedPoint, most: int
    ) -> None:
        self._forest = forest
        self._fixed = fixed
        self._roots = roots
        spans = np.zeros((len(forest.nodes), 2), U)
        masks = np.zeros(most, np.uint16)
        weights = np.zeros(most, U)
        space = (
            np.zeros((forest.deepest + 1, table.shape[1]), np.uint16),
            np.zeros(1 << _MOST_ON_PATH, np.int64),
        )
        trees = (forest.nodes, forest.codes, self._roots, table, *_new_path(forest))
        size = _list_classes(*trees, fixed.weights, *space, spans, masks, weights)
        self.is_whole = size >= 0
        self._classes = (spans, masks[:size].copy(), weights[:size].copy())

    def add(self, row: FloatArray, values: FloatArray, out: IndexArray, threads: int) -> None:
        """Add one row's Shapley values to `out`, on one thread. `values` are the nodes'."""
        forest = self._forest
        trees = (forest.nodes, forest.codes, self._roots, row, *_new_path(forest))
        lines = np.zeros(64, np.int64)
        _from_classes(
            *trees, values, self._fixed.factor, self._fixed.shares, *self._classes, lines, out
        )


def _like_rows_together(forest: Forest, table: FloatArray) -> IndexArray:
    """Order the background's rows so that those that reach the same nodes lie together.

    A node's partners then fill few vectors. Rows are sorted by the tests with the most leaves
    below.
    """
    nodes, places = forest.distinct_tests
    splits = np.flatnonzero(forest.nodes["leaves"] > 1)
    leaves = np.bincount(places[splits], forest.nodes["leaves"][splits], len(nodes))
    tests = nodes[leaves.argsort()[-_TESTS_SORTED_BY:]]
    left = forest.goes_left(tests[:, None], table[forest.nodes["column"][tests]])
    return np.asarray(np.lexsort([np.arange(table.shape[1]), *left]))


class RowSets:
    """For each distinct test, the background rows that go left, as bits; see `BitBackground`."""

    def __init__(
        self, forest: Forest, roots: IndexArray, table: FloatArray, fixed: FixedPoint
    ) -> None:
        self._forest = forest
        self._fixed = fixed
        self._roots = roots
        order = _like_rows_together(forest, table)
        rows = BitBackground(forest, table[:, order], fixed.weights[order])
        sets = np.vstack([rows.going_left, rows.everyone, rows.word_weights.astype(np.uint64)])
        self._sets = aligned_zeros((len(sets), -(-sets.shape[1] // LANES) * LANES), np.int64)
        self._sets[:, : sets.shape[1]] = sets.view(np.int64)

    def add(self, row: FloatArray, values: FloatArray, out: IndexArray, threads: int) -> None:
        """Add one row's Shapley values to `out`. `values` are the nodes'."""
        forest = self._forest
        fixed = self._fixed
        depths = forest.deepest + 1
        vectors = self._sets.shape[1] // LANES

        def walk(roots: IndexArray) -> IndexArray:
            """The (players,) values of some of the trees, in working space of this thread's own."""
            levels = aligned_zeros((depths, vectors, _KEPT, LANES), np.int64)
            live = np.zeros((depths, vectors + 1), np.int64)
            sums = aligned_zeros((_COUNTABLE, LANES), np.int64)
            numbers = np.zeros((2, 64), np.int64)
            total = np.zeros_like(out)
            trees = (forest.nodes, forest.codes, roots, row, *_new_path(forest))
            scales = (values, fixed.factor, fixed.shares)
            background = (self._sets, forest.distinct_tests[1])
            _from_sets(*trees, *scales, *background, levels, live, sums, numbers, total)
            return total

        roots_by_thread = [self._roots[start::threads].copy() for start in range(threads)]
        out += sum(in_threads(walk, roots_by_thread, threads))


@inlined
def _start(path: IndexArray, root: int) -> int:
    """Begin a walk at `root`, and return its depth, 0.

    The 0 is read from the array, since numba compiles a helper once more for a literal.
    """
    path[0, _NODE] = root
    path[0, _SIDE] = 0
    return int(path[0, _SIDE])


@inlined
def _next_edge(nodes: Array, path: IndexArray, on_path: IndexArray, depth: int) -> int:
    """Go on to the next edge of a depth-first walk, and return the depth above it, or -1.

    `path` then has that split's slot and side, and the child below it.
    """
    while depth >= 0 and (path[depth, _SIDE] == 2 or nodes[path[depth, _NODE]].leaves == 1):
        depth -= 1
    if depth >= 0:
        node = nodes[path[depth, _NODE]]
        slot = 0
        while slot < path[depth, _PLAYERS] and on_path[slot] != node.player:
            slot += 1
        on_path[slot] = node.player
        path[depth, _SLOT] = slot
        path[depth + 1, _NODE] = node.right if path[depth, _SIDE] else node.left
        path[depth + 1, _SIDE] = 0
        path[depth + 1, _PLAYERS] = max(path[depth, _PLAYERS], slot + 1)
        path[depth, _SIDE] += 1
    return depth


@inlined
def _extend_row_mask(
    nodes: Array, codes: IndexArray, row: FloatArray, path: IndexArray, depth: int
) -> None:
    """Set the explained row's mask below the edge that `_next_edge` has just taken."""
    node = nodes[path[depth, _NODE]]
    fails = goes_left(node, codes, row[node.column]) != (path[depth, _SIDE] == 1)
    path[depth + 1, _MASK] = path[depth, _MASK] | np.int64(fails) << path[depth, _SLOT]


@kernel
def _list_classes(
    nodes: Array,
    codes: IndexArray,
    roots: IndexArray,
    table: FloatArray,
    path: IndexArray,
    on_path: IndexArray,
    weights: IndexArray,
    row_masks: IndexArray,
    totals: IndexArray,
    spans: IndexArray,
    masks: IndexArray,
    class_weights: IndexArray,
) -> int:
    """List the background's classes at each leaf. Returns their number, or -1 if there is no room.

    Args:
        table, weights: the background's (columns, rows), and its integer weights.
        row_masks, totals: zeros to work in, (depth, rows) and one for each possible mask.
        spans: (nodes, 2) gets where each leaf's classes start and end in the next two.
        masks, class_weights: (room,) get each class's mask and total weight.
    """
    size = 0
    for root in roots:
        depth = _start(path, root)
        while True:
            depth = _next_edge(nodes, path, on_path, depth)
            if depth < 0:
                break
            node = nodes[path[depth, _NODE]]
            child = path[depth + 1, _NODE]
            is_left = path[depth, _SIDE] == 1
            above = row_masks[depth]
            below = row_masks[depth + 1]
            values = table[node.column]
            bit = np.uint16(1 << path[depth, _SLOT])
            threshold = node.threshold
            if node.codes:
                for row in range(len(below)):
                    below[row] = above[row] | (
                        bit if goes_left(node, codes, values[row]) != is_left else 0
                    )
            elif node.missing_left:  # These two loops compile to vector instructions.
                for row in range(len(below)):
                    below[row] = above[row] | (bit if (values[row] > threshold) == is_left else 0)
            else:
                for row in range(len(below)):
                    below[row] = above[row] | (bit if (values[row] <= threshold) != is_left else 0)
            depth += 1
            if nodes[child].leaves == 1:
                for row in range(len(below)):
                    totals[below[row]] += weights[row]
                spans[child, 0] = size
                for mask in range(1 << path[depth, _PLAYERS]):
                    if totals[mask]:
                        if size == len(masks):
                            return -1
                        masks[size] = mask
                        class_weights[size] = totals[mask]
                        totals[mask] = 0
                        size += 1
                spans[child, 1] = size
    return size


@inlined
def _add_leaf(
    lines: IndexArray,
    loss: int,
    mask: int,
    players: int,
    scale: float,
    on_path: IndexArray,
    out: IndexArray,
) -> None:
    """Add to `out` the `loss` for each slot in the row's `mask`, and the gain in `lines` for
    others.

    `scale` is the leaf's value times the fixed point's factor. `lines` is left as zeros.
    """
    for slot in range(players):
        out[on_path[slot]] += np.int64((loss if mask >> slot & 1 else lines[slot]) * scale)
        lines[slot] = 0


@kernel
def _from_classes(
    nodes: Array,
    codes: IndexArray,
    roots: IndexArray,
    row: FloatArray,
    path: IndexArray,
    on_path: IndexArray,
    values: FloatArray,
    factor: float,
    shares: IndexArray,
    spans: IndexArray,
    masks: IndexArray,
    weights: IndexArray,
    lines: IndexArray,
    out: IndexArray,
) -> None:
    """Add one row's Shapley values to `out`, from the classes that `_list_classes` listed.

    `lines` is working space, with a 0 for each slot. A split's span of classes is empty.
    """
    for root in roots:
        depth = _start(path, root)
        while True:
            depth = _next_edge(nodes, path, on_path, depth)
            if depth < 0:
                break
            _extend_row_mask(nodes, codes, row, path, depth)
            depth += 1
            leaf = path[depth, _NODE]
            row_mask = path[depth, _MASK]
            loss = 0
            for index in range(spans[leaf, 0], spans[leaf, 1]):
                class_mask = np.int64(masks[U(index)])
                if class_mask & row_mask == 0:
                    row_failures = U(bit_count(row_mask))
                    class_failures = U(bit_count(class_mask))
                    weight = np.int64(weights[U(index)])
                    loss -= weight * shares[row_failures, class_failures]
                    while class_mask:
                        lines[U(lowest_bit(class_mask))] += (
                            weight * shares[class_failures, row_failures]
                        )
                        class_mask &= class_mask - 1
            if nodes[leaf].leaves == 1:
                _add_leaf(
                    lines,
                    loss,
                    row_mask,
                    path[depth, _PLAYERS],
                    values[leaf] * factor,
                    on_path,
                    out,
                )


@kernel
def _from_sets(
    nodes: Array,
    codes: IndexArray,
    roots: IndexArray,
    row: FloatArray,
    path: IndexArray,
    on_path: IndexArray,
    values: FloatArray,
    factor: float,
    shares: IndexArray,
    sets: Array,
    test_of_node: IndexArray,
    levels: Array,
    live: IndexArray,
    sums: IndexArray,
    numbers: IndexArray,
    out: IndexArray,
) -> None:
    """Add one row's Shapley values to `out`, carrying its partners down each tree as bits.

    Args:
        sets: (distinct tests + 2, words) the rows that go left at each test, then all the rows,
            then each word's weight.
        test_of_node: (nodes,) each split's line in `sets`.
        levels: (depth, vectors, 2, LANES) the partners at each depth, and the rows that have failed
            the last edge's player.
        live: (depth, vectors + 1) how many vectors hold partners, and then where those start.
        sums, numbers: working space for `_count_partners`.
    """
    words = sets.shape[1]
    level_size = levels.shape[1] * _KEPT * LANES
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
            _extend_row_mask(nodes, codes, row, path, depth)
            slot = path[depth, _SLOT]
            row_mask = path[depth + 1, _MASK]
            earlier = depth

            # Find the depth below this player's last edge. At depth 0, no row has failed.
            while earlier and path[earlier - 1, _SLOT] != slot:
                earlier -= 1

            # `flip` turns the rows that go left into those that fail this edge. If the explained
            # row fails the player too, those are `barred` from being its partners.
            flip = all_lanes(path[depth, _SIDE] - 2)
            barred = all_lanes(-(row_mask >> slot & 1))
            size = 0
            test = test_of_node[path[depth, _NODE]] * words
            above = live[depth]
            below = live[depth + 1]
            for index in range(above[0]):
                word = above[U(index + 1)]
                at = depth * level_size + word * _KEPT
                before = load_lanes(levels, earlier * level_size + word * _KEPT + _FAILING)
                fails = before | (load_lanes(sets, test + word) ^ flip)
                partners = load_lanes(levels, at) & ((fails & barred) ^ all_lanes(-1))
                store(levels, at + level_size, partners)
                store(levels, at + level_size + _FAILING, fails)
                below[U(size + 1)] = word
                size += any_bit(partners)
            below[0] = size
            if size:
                depth += 1
                if nodes[path[depth, _NODE]].leaves == 1:
                    loss = _count_partners(path, depth, shares, sets, levels, below, sums, numbers)
                    scale = values[path[depth, _NODE]] * factor
                    _add_leaf(
                        numbers[0], loss, row_mask, path[depth, _PLAYERS], scale, on_path, out
                    )


@inlined
def _with_digit(digits: Any, number: int) -> Any:
    """The rows whose bit in `digits` equals the lowest bit of `number`."""
    return digits ^ all_lanes((number & 1) - 1)


@inlined
def _count_partners(
    path: IndexArray,
    depth: int,
    shares: IndexArray,
    sets: Array,
    levels: Array,
    live: IndexArray,
    sums: IndexArray,
    numbers: IndexArray,
) -> int:
    """At a leaf, put each slot's gain in `numbers[0]`, and return the loss of each slot in the
    mask.

    A partner's share depends on how many players it fails. Those counts are added up bitwise, for a
    whole vector of rows at once. The arrays are those of `_from_sets`, with `live` for this depth
    only.
    """
    words = sets.shape[1]
    level_size = levels.shape[1] * _KEPT * LANES
    row_mask = path[depth, _MASK]
    players = path[depth, _PLAYERS]
    latest = numbers[1]
    row_failures = bit_count(row_mask)
    slots_met = ~row_mask & ((1 << players) - 1)
    loss = all_lanes(0)

    # Where each slot's latest set of failing rows starts in `levels`.
    for edge in range(depth):
        latest[path[edge, _SLOT]] = (edge + 1) * level_size + _FAILING
    for index in range(live[0]):
        word = live[U(index + 1)]
        slots = slots_met
        # The binary digits of how many players each row fails.
        ones = twos = fours = eights = sixteens = all_lanes(0)
        while slots:
            carry = load_lanes(levels, latest[U(lowest_bit(slots))] + word * _KEPT)
            to_twos = ones & carry
            ones = ones ^ carry
            to_fours = twos & to_twos
            twos = twos ^ to_twos
            to_eights = fours & to_fours
            fours = fours ^ to_fours
            sixteens = sixteens | (eights & to_eights)
            eights = eights ^ to_eights
            slots = slots & (slots - 1)
        partners = load_lanes(levels, depth * level_size + word * _KEPT)
        weights = load_lanes(sets, (len(sets) - 1) * words + word)

        # Take the partners that fail exactly so many players.
        for failures in range(bit_count(slots_met) + 1):
            exact = partners & _with_digit(ones, failures) & _with_digit(twos, failures >> 1)
            exact = exact & _with_digit(fours, failures >> 2) & _with_digit(eights, failures >> 3)
            exact = exact & _with_digit(sixteens, failures >> 4)
            share = weights * all_lanes(shares[U(failures), U(row_failures)])
            slots = slots_met * (failures > 0)
            loss = loss + bit_counts(exact) * weights * all_lanes(
                -shares[U(row_failures), U(failures)]
            )
            while slots:
                slot = lowest_bit(slots)
                slots = slots & (slots - 1)
                failing = exact & load_lanes(levels, latest[U(slot)] + word * _KEPT)
                gain = bit_counts(failing) * share
                store(sums, slot * LANES, load_lanes(sums, slot * LANES) + gain)

    # Add up the lanes. The loss goes in the line after the last slot's.
    store(sums, players * LANES, loss)
    for slot in range(players + 1):
        numbers[0, slot] = 0
        for lane in range(LANES):
            numbers[0, slot] += sums[slot, lane]
        store(sums, slot * LANES, all_lanes(0))
    return int(numbers[0, players])
