"""A `TreeEnsemble` as one table of nodes, which every tree algorithm works from."""

from dataclasses import replace
from functools import cached_property

import numpy as np

from xplain_cli.core.arrays import Array, FloatArray, IndexArray, Mask
from xplain_cli.games.blocks import Block
from xplain_cli.models.trees import TreeEnsemble, UnsupportedModel

_MOST_CODES = 1 << 28  # entries in the table of category codes, which then takes 1 GiB

# A leaf is its own left and right child. `codes` is where a category split's entry starts in the
# table of codes: the number of codes, then a 1 for each that goes left. It is 0 for other splits.
NODE = np.dtype(
    [
        ("left", np.int32),
        ("right", np.int32),
        ("column", np.int32),
        ("player", np.int32),
        ("threshold", np.float32),
        ("codes", np.int32),
        ("missing_left", np.int32),
        ("leaves", np.int32),  # below this node
    ]
)


class Forest:
    """All the nodes of an ensemble's trees in one array, numbered across the trees.

    Attributes:
        nodes: (nodes,) records of type `NODE`.
        roots: (trees,) each tree's first node.
        values: (outputs of a tree, nodes) what each leaf adds.
        first_outputs: (trees,) the first of the model's outputs that each tree adds to.
        features: the model's features that some split tests. A node's `column` is a place in this.
        codes: the categories that go left at each split on categories; see `NODE`.
        heights: (nodes,) the most splits from a node down to a leaf.
        largest_sum: a bound on the absolute value of any row's sum of leaves.
    """

    def __init__(self, ensemble: TreeEnsemble, player_of_feature: IndexArray) -> None:
        trees = ensemble.trees
        sizes = np.array([len(tree.left) for tree in trees])
        self.roots = ensemble.roots
        self.outputs = len(ensemble.intercept)
        self._ensemble = replace(ensemble, trees=[])  # for how it reads its input
        self.nodes = np.zeros(sizes.sum(), NODE)
        # (outputs of a tree, nodes)
        self.values = np.ascontiguousarray(np.vstack([tree.value for tree in trees]).T, float)
        self._join(ensemble, sizes, player_of_feature)
        self.codes = self._category_table(ensemble)
        self._cuts = self._set_thresholds(ensemble)
        self.first_outputs = np.array([tree.first_output for tree in trees])
        self.heights = np.zeros(len(self.nodes), np.int32)
        self.splits_by_depth = self._count_leaves()
        self.deepest = len(self.splits_by_depth)
        players = player_of_feature[self.features]
        self.players_tested = len(np.unique(players))
        self.last_player = int(players.max())
        self.players_on_path = min(self.deepest, self.players_tested)  # at most
        leaves = np.where(self.heights == 0, np.abs(self.values).max(axis=0), 0)
        self.largest_sum = float(np.fmax.reduceat(leaves, self.roots).sum())

    def _count_leaves(self) -> list[IndexArray]:
        """Fill in each node's leaves and height. Returns the splits at each depth."""
        left, right, leaves = (self.nodes[name] for name in ("left", "right", "leaves"))
        levels = []
        level = self.roots[left[self.roots] != self.roots]
        while len(level):
            levels.append(level)
            children = np.concatenate([left[level], right[level]])
            level = children[left[children] != children]
        leaves[:] = 1
        for level in reversed(levels):
            leaves[level] = leaves[left[level]] + leaves[right[level]]
            below = self.heights[left[level]], self.heights[right[level]]
            self.heights[level] = 1 + np.maximum(*below)
        return levels

    def _join(
        self, ensemble: TreeEnsemble, sizes: IndexArray, player_of_feature: IndexArray
    ) -> None:
        """Join the trees' nodes into one table, and keep only the features that they test."""
        joined = ensemble.joined
        left = joined("left")
        feature = joined("feature")
        offset = np.repeat(self.roots, sizes)
        is_split = left >= 0
        itself = np.arange(len(left))
        self.nodes["left"] = np.where(is_split, left + offset, itself)
        self.nodes["right"] = np.where(is_split, joined("right") + offset, itself)
        self.nodes["missing_left"] = joined("missing_left")
        # Pruned nodes may stay in the arrays, with any number as their feature.
        feature = np.where(is_split & (feature < len(player_of_feature)), feature, feature[0])
        feature = np.clip(feature, 0, len(player_of_feature) - 1)
        used = np.bincount(feature) > 0
        self.features = np.flatnonzero(used)
        self.nodes["column"] = (np.cumsum(used) - 1)[feature]
        self.nodes["player"] = player_of_feature[feature]

    def _category_table(self, ensemble: TreeEnsemble) -> IndexArray:
        """Return the table of codes that go left, and point each category split at its entry."""
        entries = [np.zeros(1, np.int32)]
        end = 1
        starts = self.nodes["codes"]
        for root, tree in zip(self.roots, ensemble.trees, strict=True):
            for node, codes in tree.categories.items():
                size = max(codes, default=-1) + 1
                starts[root + node] = end
                end = end + size + 1
                if end > _MOST_CODES:
                    raise UnsupportedModel("its category codes are too large")
                entry = np.zeros(size + 1, np.int32)
                entry[0] = size
                entry[1:][list(codes)] = 1
                entries.append(entry)
        return np.concatenate(entries)

    def _set_thresholds(self, ensemble: TreeEnsemble) -> dict[int, FloatArray]:
        """Store each split's threshold as a float32 that sends every row the way the model does.

        A float32 model's thresholds are rounded down. A float64 model's become ranks among their
        column's distinct thresholds, and `table` ranks the rows' values likewise. Returns those
        sorted thresholds by column, or nothing for a float32 model.
        """
        exact = ensemble.joined("threshold")
        if ensemble.single_precision:
            with np.errstate(over="ignore"):
                rounded = exact.astype(np.float32)
                below = np.nextafter(rounded, np.float32(-np.inf))
            self.nodes["threshold"] = np.where(rounded > exact, below, rounded)
            return {}
        nodes = self.nodes
        cuts = {}
        numeric = np.flatnonzero((nodes["left"] != np.arange(len(nodes))) & (nodes["codes"] == 0))
        numeric = numeric[np.argsort(nodes["column"][numeric], kind="stable")]
        columns, starts = np.unique(nodes["column"][numeric], return_index=True)
        for column, splits in zip(columns.tolist(), np.split(numeric, starts[1:]), strict=False):
            cuts[column], nodes["threshold"][splits] = np.unique(exact[splits], return_inverse=True)
        return cuts

    def roots_of(self, output: int) -> tuple[IndexArray, FloatArray]:
        """The roots of the trees that add to an output, and every node's value for that output."""
        column = output % len(self.values)
        return self.roots[self.first_outputs == output - column], self.values[column]

    def size_of(self, roots: IndexArray) -> int:
        """The number of leaves in these trees."""
        return int(self.nodes["leaves"][roots].sum())

    @cached_property
    def distinct_tests(self) -> tuple[IndexArray, IndexArray]:
        """One split for each distinct test, sorted by column, and each split's place among them.

        Splits have the same test if they send every value of the same column the same way.
        """
        splits = np.flatnonzero(self.heights)
        places = np.zeros(len(self.nodes), np.int32)
        nodes = self.nodes[splits]
        kind = (
            4 * nodes["column"].astype(np.int64) + 2 * (nodes["codes"] > 0) + nodes["missing_left"]
        )
        test = np.where(nodes["codes"] > 0, nodes["codes"], nodes["threshold"].view(np.uint32))
        keys = kind << 32 | test
        _, first, places[splits] = np.unique(keys, return_index=True, return_inverse=True)
        return splits[first], places

    def table(self, block: Block) -> FloatArray:
        """The columns that the trees test, as they see them: float32, (columns, rows)."""
        ensemble = self._ensemble
        if ensemble.recode is None:
            numbers = block.numbers(self.features)
        else:
            numbers = ensemble.recode(block.whole()).T[self.features]
        if ensemble.tiny:
            numbers = np.where(np.abs(numbers) <= ensemble.tiny, 0.0, numbers.astype(float))
            zero_is_missing = np.isin(self.features, list(ensemble.zero_is_missing))
            numbers[(numbers == 0) & zero_is_missing[:, None]] = np.nan
        with np.errstate(over="ignore"):
            table = np.array(numbers, np.float32, order="C")
        for column, cuts in self._cuts.items():
            cells = numbers[column]
            table[column] = np.where(np.isnan(cells), np.nan, np.searchsorted(cuts, cells))
        return table

    @cached_property
    def _field(self) -> dict[str, Array]:
        """Copies of the nodes' fields, which numpy gathers from several times faster."""
        return {name: self.nodes[name].copy() for name in ("threshold", "codes", "missing_left")}

    def goes_left(self, index: IndexArray, values: FloatArray) -> Mask:
        """Whether each value goes left at its node. The nodes' `index` broadcasts with `values`.

        `treeshap.nodes` has the compiled form.
        """
        left = values <= self._field["threshold"].take(index)
        if len(self.codes) > 1:
            starts = self._field["codes"].take(index)
            known = (starts > 0) & (values > -1) & (values < self.codes[starts])
            codes = np.where(known, values, 0).astype(np.intp)
            left = np.where(
                starts > 0, known & (self.codes.take(starts + 1 + codes, mode="clip") > 0), left
            )
        missing = np.isnan(values)
        if missing.any():
            left |= missing & (self._field["missing_left"].take(index) > 0)
        return np.asarray(left)

    @cached_property
    def _children(self) -> IndexArray:
        """Entry 2n is node n's right child, and entry 2n + 1 its left one."""
        return np.column_stack([self.nodes["right"], self.nodes["left"]]).astype(np.intp).ravel()

    @cached_property
    def _column_read(self) -> IndexArray:
        """Each node's column in a table that has been through `with_blanks_lowest`."""
        sends_blanks_left = (self.nodes["missing_left"] > 0) & (self.nodes["codes"] == 0)
        columns = self.nodes["column"].astype(np.intp)
        return np.asarray(columns + len(self.features) * sends_blanks_left)

    @staticmethod
    def with_blanks_lowest(table: FloatArray) -> FloatArray:
        """(2 * columns, rows): a `table`, followed by a copy whose blanks are -inf.

        A blank fails every comparison and -inf passes every one. So a split that reads the copy
        that suits it needs no test for blanks.
        """
        return np.vstack([table, np.fmax(table, np.float32(-np.inf))])

    def leaves_reached(self, roots: IndexArray, both_copies: FloatArray) -> IndexArray:
        """(trees, rows): each row's leaf in these trees, for a table `with_blanks_lowest`."""
        rows = np.arange(both_copies.shape[1])
        at = roots.astype(np.intp)[:, None].repeat(len(rows), axis=1)
        # Every index is in range, and numpy takes more quickly in a mode that does not check.
        for _ in range(self.heights[roots].max(initial=0)):
            places = self._column_read.take(at, mode="wrap")
            places *= len(rows)
            places += rows
            values = both_copies.take(places, mode="wrap")
            left = values <= self._field["threshold"].take(at, mode="wrap")
            if len(self.codes) > 1:
                by_code = np.flatnonzero(self._field["codes"].take(at, mode="wrap"))
                left.put(by_code, self.goes_left(at.take(by_code), values.take(by_code)))

            # Entry 2 · node + left of `_children` is the next node. A leaf leads to itself.
            at += at
            at += left
            at = self._children.take(at, mode="wrap")
        return at
