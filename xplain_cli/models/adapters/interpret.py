"""InterpretML's explainable boosting machines. Each term's table of scores is read as a tree."""

import copy
from functools import partial
from typing import Any

import numpy as np

from xplain_cli.core.arrays import Array
from xplain_cli.models import links
from xplain_cli.models.adapters.base import RAW
from xplain_cli.models.adapters.scikit_learn import ScikitLearn
from xplain_cli.models.components import Decomposition
from xplain_cli.models.trees import Tree, TreeEnsemble, UnsupportedModel

_LINKS: dict[str, links.Link | None] = {
    "identity": None,
    "log": np.exp,
    "logit": links.sigmoid,
    "mlogit": links.softmax,
}


class ExplainableBoosting(ScikitLearn):
    def columns(self) -> None:
        return None  # It takes text as well as numbers.

    def absent_value(self) -> None:
        return None

    def blank_history(self) -> None:
        return None  # Its trees test the numbers of bins, which are never blank.

    def _has_log_link(self) -> bool:
        return bool(self.estimator.link_ == "log")

    def seconds_per_row(self) -> float:
        return 1e-7 * len(self.estimator.term_features_)

    def decompose(self, scale: str) -> Decomposition:
        model = self.estimator
        if model.link_ not in _LINKS:
            raise UnsupportedModel(f"it has a {model.link_} link")
        # A column may have one set of bins for its own term, and coarser ones for pairs.
        binnings: dict[tuple[int, int], tuple[int, int]] = {}  # each one's number and size
        width = len(model.bins_)  # The bins' numbers follow the columns, which no tree tests.
        trees, intercept = [], np.ravel(model.intercept_).astype(float)
        for columns, scores in zip(model.term_features_, model.term_scores_, strict=True):
            own = [(c, min(len(columns), len(model.bins_[c])) - 1) for c in columns]
            sizes = scores.shape[: len(columns)]
            features = [
                binnings.setdefault(e, (width + len(binnings), n))[0]
                for e, n in zip(own, sizes, strict=True)
            ]
            trees.append(_as_tree(scores.reshape(*sizes, -1), np.array(features)))
        sources = np.array([*range(width), *(column for column, _ in binnings)])
        recode = partial(_bin_numbers, _counting_copies(model, binnings), len(sources))
        sums = Decomposition.of(
            TreeEnsemble(trees, intercept, True, recode=recode, sources=sources)
        )
        return sums.then(None if scale == RAW else _LINKS[model.link_])


def _counting_copies(
    model: Any, binnings: dict[tuple[int, int], tuple[int, int]]
) -> list[tuple[Any, list[int]]]:
    """For each level of bins: a copy whose terms give each bin's number, and their features."""
    found = []
    for level in {level for _, level in binnings}:
        own = {column: pair for (column, its), pair in binnings.items() if its == level}
        counting = copy.copy(model)
        counting.bins_ = [each[min(level, len(each) - 1) :] for each in model.bins_]
        counting.term_features_ = [(column,) for column in own]
        counting.term_scores_ = [np.arange(float(size)) for _, size in own.values()]
        counting.intercept_ = 0.0
        found.append((counting, [number for number, _ in own.values()]))
    return found


def _bin_numbers(copies: list[tuple[Any, list[int]]], width: int, rows: Any) -> Array:
    numbers = np.zeros((len(rows), width))
    for counting, features in copies:
        numbers[:, features] = counting.eval_terms(rows)
    return numbers


def _as_tree(table: Array, features: Array) -> Tree:
    """Halve each box of bins along its first long axis, a level at a time."""
    low, high = np.zeros((1, len(features)), int), np.array([table.shape[:-1]]) - 1
    levels, nodes = [], 0
    while len(low):
        is_split, axis, each = (
            (high > low).any(axis=1),
            (high > low).argmax(axis=1),
            np.arange(len(low)),
        )
        middle, nodes = (low + high)[each, axis] // 2, nodes + len(low)
        left = np.where(is_split, nodes + 2 * is_split.cumsum() - 2, -1)
        levels.append(
            (left, features[axis], middle + 0.5, table[tuple(low.T)] * ~is_split[:, None])
        )
        low, high = (np.repeat(ends[:, None], 2, axis=1) for ends in (low, high))
        high[each, 0, axis], low[each, 1, axis] = middle, middle + 1
        low, high = (ends[is_split].reshape(-1, len(features)) for ends in (low, high))
    left, feature, threshold, value = map(np.concatenate, zip(*levels, strict=True))
    return Tree(left, left + 1, feature, threshold, np.zeros(len(left), bool), value)
