"""The adapter for InterpretML's explainable boosting machines, whose terms are read as trees.

Term i reads the columns `term_features_[i]`. Its table `term_scores_[i]` has an axis of bins for
each of them, and a last one if there are several outputs. `bins_[column]` lists a column's levels
of bins: one for its own term, and perhaps coarser ones for pairs and beyond.
"""

import copy
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from xplain_cli.core.arrays import FloatArray, IndexArray
from xplain_cli.models import links
from xplain_cli.models.adapters.base import RAW
from xplain_cli.models.adapters.scikit_learn import ScikitLearn
from xplain_cli.models.components import Decomposition
from xplain_cli.models.trees import Tree, TreeEnsemble, UnsupportedModel

# By the model's `link_`.
_LINKS: dict[str, links.Link | None] = {
    "identity": None,
    "log": np.exp,
    "logit": links.sigmoid,
    "mlogit": links.softmax,
}


class _Binning(NamedTuple):
    """One column, cut into one of its levels of bins."""

    column: int
    level: int


class _BinFeature(NamedTuple):
    """The feature that holds a binning's bin numbers, for the trees to test."""

    number: int
    bin_count: int


class _BinCounter(NamedTuple):
    """A copy of the model whose terms give bin numbers, and the feature that each term fills."""

    model: Any
    features: list[int]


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
        """The link over a tree for each term. The trees test bin numbers, not the columns."""
        model = self.estimator
        if model.link_ not in _LINKS:
            raise UnsupportedModel(f"it has a {model.link_} link")
        width = len(model.bins_)  # The bins' features follow the columns, which no tree tests.
        binnings: dict[_Binning, _BinFeature] = {}
        trees = []
        for columns, scores in zip(model.term_features_, model.term_scores_, strict=True):
            sizes = scores.shape[: len(columns)]
            features = []
            for column, size in zip(columns, sizes, strict=True):
                binning = _Binning(column, min(len(columns), len(model.bins_[column])) - 1)
                if binning not in binnings:
                    binnings[binning] = _BinFeature(width + len(binnings), size)
                features.append(binnings[binning].number)
            trees.append(_as_tree(scores.reshape(*sizes, -1), np.array(features)))

        sources = np.array([*range(width), *(binning.column for binning in binnings)])
        recode = partial(_bin_numbers, _bin_counters(model, binnings), len(sources))
        intercept = np.ravel(model.intercept_).astype(float)
        ensemble = TreeEnsemble(
            trees, intercept, single_precision=True, recode=recode, sources=sources
        )
        return Decomposition.of(ensemble).then(None if scale == RAW else _LINKS[model.link_])


def _bin_counters(model: Any, binnings: dict[_Binning, _BinFeature]) -> list[_BinCounter]:
    """A counter for each level of bins, so that the library itself puts the rows in bins."""
    counters = []
    for level in {binning.level for binning in binnings}:
        by_column = {
            binning.column: feature
            for binning, feature in binnings.items()
            if binning.level == level
        }
        counting = copy.copy(model)
        counting.bins_ = [levels[min(level, len(levels) - 1) :] for levels in model.bins_]
        counting.term_features_ = [(column,) for column in by_column]
        counting.term_scores_ = [
            np.arange(float(feature.bin_count)) for feature in by_column.values()
        ]
        counting.intercept_ = 0.0
        counters.append(_BinCounter(counting, [feature.number for feature in by_column.values()]))
    return counters


def _bin_numbers(counters: list[_BinCounter], width: int, rows: Any) -> FloatArray:
    """(rows, width) each row's bin numbers. The features that no counter fills are zero."""
    numbers = np.zeros((len(rows), width))
    for counter in counters:
        numbers[:, counter.features] = counter.model.eval_terms(rows)
    return numbers


def _as_tree(table: FloatArray, features: IndexArray) -> Tree:
    """A tree that looks up a (bins, ..., bins, outputs) table, with a feature for each bins' axis.

    Each node is a box of bins. A level at a time, each box is halved along its first axis that has
    more than one bin, until it is one cell.
    """
    # (boxes, axes) the first and last bin of each box on this level
    low = np.zeros((1, len(features)), int)
    high = np.array([table.shape[:-1]]) - 1
    levels = []
    node_count = 0
    while len(low):
        boxes = np.arange(len(low))
        is_split = (high > low).any(axis=1)
        axis = (high > low).argmax(axis=1)
        middle = (low + high)[boxes, axis] // 2
        node_count += len(low)
        left = np.where(is_split, node_count + 2 * is_split.cumsum() - 2, -1)
        value = table[tuple(low.T)] * ~is_split[:, None]
        levels.append((left, features[axis], middle + 0.5, value))

        # (boxes, 2, axes) for the two halves of each box
        low = np.repeat(low[:, None], 2, axis=1)
        high = np.repeat(high[:, None], 2, axis=1)
        high[boxes, 0, axis] = middle
        low[boxes, 1, axis] = middle + 1
        low = low[is_split].reshape(-1, len(features))
        high = high[is_split].reshape(-1, len(features))
    left, feature, threshold, value = map(np.concatenate, zip(*levels, strict=True))
    return Tree(left, left + 1, feature, threshold, np.zeros(len(left), bool), value)
