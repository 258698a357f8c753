"""A `TreeEnsemble` laid out for the kernels."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from xplain_cli.algorithms.treeshap import pieces
from xplain_cli.algorithms.treeshap.nodes import NODE, add_leaves, measure
from xplain_cli.arrays import Array
from xplain_cli.games.blocks import Block
from xplain_cli.models.trees import TreeEnsemble, UnsupportedModel

_MOST_CODES = 1 << 28


class Part(NamedTuple):
    """A tree, or a piece of one."""

    root: int
    first_leaf: int
    end_leaf: int
    players_on_path: int
    splits: Array | None  # for a piece


class Run(NamedTuple):
    """The unit of work: one whole tree, or pieces that have few players between them."""

    parts: list[Part]
    players: Array | None  # for pieces


class Forest:
    def __init__(self, ensemble: TreeEnsemble, player_of_feature: Array, players: int) -> None:
        trees = ensemble.trees
        sizes = np.array([len(tree.left) for tree in trees])
        self.roots = ensemble.roots
        self.outputs = len(ensemble.intercept)
        self._ensemble = replace(ensemble, trees=[])  # for how it reads its input
        self.nodes = np.zeros(sizes.sum(), NODE)
        self.values = np.hstack([tree.value.T for tree in trees])  # (outputs of a tree, nodes)
        self._join(ensemble, sizes, player_of_feature)
        self.codes = self._category_table(ensemble)
        self._cuts = self._set_thresholds(ensemble)
        shapes = np.array(
            [
                measure(self.nodes, root, size, players)
                for root, size in zip(self.roots, sizes, strict=True)
            ]
        )
        self.deepest, self.players_on_path = shapes.max(axis=0).tolist()
        self._runs: dict[int, list[Run]] = {}
        self.first_outputs = np.array([tree.first_output for tree in trees])
        self._parts = [
            self._cut(root, *shape)
            for root, shape in zip(self.roots.tolist(), shapes.tolist(), strict=True)
        ]

    def _join(self, ensemble: TreeEnsemble, sizes: Array, player_of_feature: Array) -> None:
        """Join the trees' nodes into one table, and keep only the features that they test."""
        joined = ensemble.joined
        left, feature, offset = joined("left"), joined("feature"), np.repeat(self.roots, sizes)
        is_split, itself = left >= 0, np.arange(len(left))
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

    def _category_table(self, ensemble: TreeEnsemble) -> Array:
        """The codes that go left at each split on categories, in the form that `nodes` gives."""
        entries, end, starts = [np.zeros(1, np.int32)], 1, self.nodes["codes"]
        for root, tree in zip(self.roots, ensemble.trees, strict=True):
            for node, codes in tree.categories.items():
                size = max(codes, default=-1) + 1
                starts[root + node], end = end, end + size + 1
                if end > _MOST_CODES:
                    raise UnsupportedModel("its category codes are too large")
                entry = np.zeros(size + 1, np.int32)
                entry[0], entry[1:][list(codes)] = size, 1
                entries.append(entry)
        return np.concatenate(entries)

    def _set_thresholds(self, ensemble: TreeEnsemble) -> dict[int, Array]:
        """The kernels compare float32s. A float64 model's values become ranks among its cuts."""
        exact = ensemble.joined("threshold")
        if ensemble.single_precision:
            with np.errstate(over="ignore"):
                rounded = exact.astype(np.float32)
                below = np.nextafter(rounded, np.float32(-np.inf))
            self.nodes["threshold"] = np.where(rounded > exact, below, rounded)
            return {}
        nodes, cuts = self.nodes, {}
        numeric = np.flatnonzero((nodes["left"] != np.arange(len(nodes))) & (nodes["codes"] == 0))
        numeric = numeric[np.argsort(nodes["column"][numeric], kind="stable")]
        columns, starts = np.unique(nodes["column"][numeric], return_index=True)
        for column, mine in zip(columns.tolist(), np.split(numeric, starts[1:]), strict=False):
            cuts[column], nodes["threshold"][mine] = np.unique(exact[mine], return_inverse=True)
        return cuts

    def _cut(self, root: int, depth: int, players_on_path: int) -> list[Part]:
        if depth == 0:  # A tree with no split gives nothing to any player.
            return []
        if depth > pieces.MAX_SPLITS or self.nodes["leaves"][root] > pieces.MAX_LEAVES:
            return [Part(root, 0, len(self.nodes), players_on_path, None)]
        spans, splits = pieces.cut(self.nodes, root, min(max(depth + 6, 12), pieces.MAX_SPLITS))
        return [
            Part(root, first, end, players_on_path, row[:size])
            for (first, end, size), row in zip(spans.tolist(), splits, strict=True)
        ]

    def _trees_of(self, output: int) -> tuple[Array, Array]:
        column = output % len(self.values)
        return np.flatnonzero(self.first_outputs == output - column), self.values[column]

    def roots_of(self, output: int) -> tuple[Array, Array]:
        """The trees that add to an output, and their nodes' values."""
        trees, values = self._trees_of(output)
        return self.roots[trees], values

    def runs_of(self, output: int) -> tuple[list[Run], Array]:
        """The work for one output, and the nodes' values."""
        trees, values = self._trees_of(output)
        if output not in self._runs:
            self._runs[output] = self._gather(
                [part for tree in trees for part in self._parts[tree]]
            )
        return self._runs[output], values

    def _gather(self, parts: list[Part]) -> list[Run]:
        """Group neighbouring pieces for as long as their players fit one line of results."""
        player_of = self.nodes["player"]
        groups: list[tuple[list[Part], set[int]]] = []
        for part in parts:
            if part.splits is not None:
                mine = set(player_of[part.splits].tolist())
                full = not groups or len(groups[-1][0]) == pieces.MAX_RUN
                if full or len(groups[-1][1] | mine) > pieces.WIDTH:
                    groups.append(([], set()))
                groups[-1][0].append(part)
                groups[-1][1].update(mine)
        whole = [Run([part], None) for part in parts if part.splits is None]
        return whole + [Run(run, np.array(sorted(players), np.uint32)) for run, players in groups]

    def table(self, block: Block) -> Array:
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

    def predict(self, table: Array) -> Array:
        """(rows, outputs): the sum of the leaves reached, without the intercept."""
        sums = np.zeros((self.outputs, table.shape[1]))
        for output, mine in enumerate(sums):
            roots, values = self.roots_of(output)
            add_leaves(self.nodes, self.codes, values, roots, table, mine)
        return sums.T
