"""What a model remembers of each number column of its training table.

A scaler keeps statistics. Nearest neighbours and kernel methods keep rows. A tree keeps, at each
split, the share of the rows that went left, which near the root is a point of the column's
distribution function. A `Memory` holds these training statistics for one column, and can say how
badly a table's column fits them.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from xplain_cli.core.arrays import FloatArray, IndexArray, Mask, dense
from xplain_cli.models.adapters.base import Adapter
from xplain_cli.models.blanks import first_trees
from xplain_cli.models.structure import is_a
from xplain_cli.models.trees import TreeEnsemble, UnsupportedModel

# Shares are read from the first trees and their top levels. The rest say little of the whole table.
_TREES = 30
_DEPTH = 6
_MOST_SPLITS = 200_000  # A larger ensemble's thresholds are thinned to this, to bound the time.
_INFINITE_THRESHOLD = 1e30  # A split that only sets blanks apart has a threshold beyond this.

# For a model that keeps its training rows.
_ATTRIBUTES_WITH_ROWS = ("_fit_X", "support_vectors_", "X_fit_", "X_train_", "quantiles_")
_QUANTILES = np.linspace(0.02, 0.98, 25)  # where each column is cut
_FEWEST_ROWS = 10  # Fewer do not show a distribution.
_MOST_ROWS = 5000  # More are thinned to this, since every column is sorted.
_MOST_COLUMNS = 5000  # Wider rows are not read, since they would be made dense.

_WIDEST_PCA = 500  # Its deviations come from a matrix of columns by columns.
_ROWS_FOR_SPREAD = 20  # Fewer values than this may lie close together by chance.
_SPLITS = "split thresholds"  # the origin of a memory that was read from trees


@dataclass(frozen=True, eq=False, kw_only=True)
class Memory:
    """What training showed of one column. This base class knows only its range."""

    origin: str  # what it was read from, for messages
    low: float
    high: float
    knew_blanks: bool = False  # it is imputed, or the trees learned where its blanks go

    @property
    def from_splits(self) -> bool:
        return self.origin == _SPLITS

    @property
    def reach(self) -> float:
        """The largest absolute value in the range."""
        return max(abs(self.low), abs(self.high))

    @property
    def centre(self) -> float:
        """An estimate of a typical value."""
        return self.low + (self.high - self.low) / 10  # Long tails are nearly always on the right.

    @property
    def is_detailed(self) -> bool:
        """Whether it says more than that the column is a flag or a few codes."""
        return self.low < self.high and (self.low, self.high) != (0, 1)

    @property
    def has_fractions(self) -> bool:
        """Whether training seems to have had other values than whole numbers."""
        return _has_fractions(np.array([self.low, self.high]))

    @property
    def looks_scaled(self) -> bool:
        """Whether training seems to have had this column standardised, or between 0 and 1."""
        is_standard = self.low < 0 and abs(self.centre) < 2 and self.reach < 60
        is_share = self.low >= -1e-6 and self.high <= 1 + 1e-6
        return (is_standard or is_share) and self.has_fractions

    @property
    def is_reliable(self) -> bool:
        """Whether the training table itself would have a small `misfit`."""
        return True

    def misfit(self, values: FloatArray, blanks: int = 0) -> float:
        """How badly a column fits: near 0 for the training table's, and about 0.5 for a far one.

        `values` are its numbers, sorted, and `blanks` counts its other cells. Here it fits badly
        if it lies outside the range, or spans only a small part of it.
        """
        width = (self.high - self.low) or 1.0
        margin = width / 20
        outside = float(np.mean((values < self.low - margin) | (values > self.high + margin)))
        # A sample seldom reaches a long tail's end, so only a far narrower span counts. This is 0
        # at about a quarter of the width, and 1 at about a 400th.
        span = max(values[-1] - values[0], 1e-300)
        narrowness = min(1, np.log(width / span) / np.log(100) - 0.3)
        shows_spread = len(values) >= _ROWS_FOR_SPREAD
        return 0.5 * max(outside, narrowness * shows_spread, 0)


@dataclass(frozen=True, eq=False, kw_only=True)
class MeanAndDeviation(Memory):
    """A column's mean and deviation or, if `robust`, its median and interquartile range."""

    mean: float
    deviation: float
    robust: bool = False

    @property
    def centre(self) -> float:
        return self.mean

    @property
    def is_detailed(self) -> bool:
        """False for a flag of 0s and 1s, whose variance is mean · (1 − mean)."""
        return abs(self.mean * (1 - self.mean) - self.deviation**2) > 1e-3 * self.deviation**2

    @property
    def has_fractions(self) -> bool:
        return self.is_detailed

    @property
    def looks_scaled(self) -> bool:
        return abs(self.mean) < 0.3 and 0.6 < self.deviation < 1.5 and self.is_detailed

    def misfit(self, values: FloatArray, blanks: int = 0) -> float:
        """Half the Hellinger distance between normal fits to the values and to training."""
        mean = float(values.mean())
        spread = float(values.std())
        if self.robust:
            first, mean, third = np.quantile(values, [0.25, 0.5, 0.75]).tolist()
            spread = third - first
        if len(values) < _ROWS_FOR_SPREAD or not spread:
            spread = max(spread, self.deviation / 2)
        total = spread**2 + self.deviation**2
        overlap = np.sqrt(2 * spread * self.deviation / total)
        overlap *= np.exp(-((mean - self.mean) ** 2) / (4 * total))
        return 0.5 * float(np.sqrt(max(0, 1 - overlap)))


@dataclass(frozen=True, eq=False, kw_only=True)
class Shares(Memory):
    """Points of a column's distribution function: the share of rows at or below each cut.

    `cuts`, `shares`, `weights` and `blanks_left` have an entry for each cut. If they come from
    trees, `low` and `high` are the outermost thresholds, and the column reached past them.
    """

    cuts: FloatArray
    shares: FloatArray
    weights: FloatArray  # how well each share stands for the whole table
    blanks_left: Mask  # where blanks count as below the cut
    distinct: FloatArray  # every distinct cut, with a share or without
    cuts_midway: bool = False  # Each cut is known to lie between two values, and not on one.

    @property
    def centre(self) -> float:
        """The weighted median of the cuts, in which those that halve the rows count most."""
        centrality = self.weights * (0.5 - np.abs(self.shares - 0.5)) ** 2
        if not centrality.sum() > 0.01:  # No cut is known to lie near the middle.
            return float(np.median(self.distinct))
        order = self.cuts.argsort()
        middle = centrality[order].cumsum().searchsorted(centrality.sum() / 2)
        return float(self.cuts[order[middle]])

    @property
    def is_reliable(self) -> bool:
        """Whether some cut was made on a large part of the training rows.

        A share deep in a tree is that of a few rows, which other columns have picked.
        """
        return bool(self.weights.max(initial=0) > 0.1)

    @property
    def is_detailed(self) -> bool:
        return len(self.distinct) >= 3 and (self.has_fractions or self.high - self.low > 5)

    @property
    def has_fractions(self) -> bool:
        return _has_fractions(self.distinct)

    def misfit(self, values: FloatArray, blanks: int = 0) -> float:
        """The weighted mean gap between the column's shares below the cuts and training's.

        With no shares to compare, it is half the share of the values that lie far from every cut.
        """
        if not len(self.cuts):
            margin = self.high - self.low
            beyond = (values < self.low - margin) | (values > self.high + margin)
            return 0.5 * float(beyond.mean()) if self.is_detailed else 0.0
        below = values.searchsorted(self.cuts + 1e-9 * np.abs(self.cuts), "right")
        shares = (below + blanks * self.blanks_left) / (len(values) + blanks)
        return float(np.abs(shares - self.shares) @ self.weights / self.weights.sum())


def failed_in_training(estimator: Any) -> bool:
    """Whether a classifier's last training loss is worse than that of guessing.

    A network that is trained on raw columns often ends so. Its outputs are then absurd on the right
    table too, and show nothing about the table.
    """
    loss = getattr(estimator, "loss_", None)
    if not is_a(estimator, "MLPClassifier") or not isinstance(loss, float | np.floating):
        return False
    return bool(loss > np.log(len(estimator.classes_)))


def noise(rows: int) -> float:
    """The misfit that so many rows, drawn from the training table, stay below."""
    return float(0.1 + 0.5 / np.sqrt(rows))


def _has_fractions(values: FloatArray) -> bool:
    """Whether any is no multiple of a half. Cuts between whole numbers always are."""
    return bool((np.abs(2 * values - np.round(2 * values)) > 1e-3).any())


def merged(memories: Sequence[Memory]) -> Memory:
    """Join the memories that several readers, such as an ensemble's members, have of one column.

    The first that has statistics wins. If all are `Shares`, their cuts are pooled.
    """
    knew_blanks = any(memory.knew_blanks for memory in memories)
    statistics = [memory for memory in memories if not isinstance(memory, Shares)]
    if statistics or len(memories) == 1:
        return replace((statistics or memories)[0], knew_blanks=knew_blanks)
    pooled: dict[str, Any] = {
        field: np.concatenate([getattr(memory, field) for memory in memories])
        for field in ("cuts", "shares", "weights", "blanks_left", "distinct")
    }
    distinct = np.unique(pooled["distinct"])
    pooled["distinct"] = distinct
    return replace(
        memories[0], low=distinct[0], high=distinct[-1], knew_blanks=knew_blanks, **pooled
    )


def memories(reader: Any) -> dict[int, Memory]:
    """What a transformer, or a predictor's adapter, remembers of each input, by its position."""
    estimator = reader.estimator if isinstance(reader, Adapter) else reader
    by_input = dict(_of_statistics(estimator)) or dict(_of_rows(estimator))
    if not by_input and isinstance(reader, Adapter):
        by_input = dict(_of_trees(reader))
    return {
        index: memory for index, memory in by_input.items() if np.isfinite(memory.low + memory.high)
    }


def _of_statistics(estimator: Any) -> Iterator[tuple[int, Memory]]:
    """Yield each input's position and memory, if the estimator stores ranges or moments."""
    origin = "a scaler's statistics"
    if is_a(estimator, "MinMaxScaler", "MaxAbsScaler"):
        highs = estimator.max_abs_ if is_a(estimator, "MaxAbsScaler") else estimator.data_max_
        lows = getattr(estimator, "data_min_", -highs)
        for index, (low, high) in enumerate(zip(lows, highs, strict=True)):
            yield index, Memory(origin=origin, low=float(low), high=float(high))
        return

    robust = is_a(estimator, "RobustScaler")
    if is_a(estimator, "StandardScaler") and estimator.with_std:
        means = estimator.mean_
        deviations = np.sqrt(estimator.var_)
    elif robust and estimator.with_centering and estimator.with_scaling:
        means = estimator.center_
        # Where the quartiles are equal, it stores a range of 1.
        deviations = np.where(estimator.scale_ == 1, 0, estimator.scale_)
    elif is_a(estimator, "GaussianNB"):
        origin = "its class means"
        means = estimator.class_prior_ @ estimator.theta_
        # The variance within each class, less its smoothing, plus that between the classes.
        variances = estimator.var_ - estimator.epsilon_ + (estimator.theta_ - means) ** 2
        deviations = np.sqrt(np.maximum(0, estimator.class_prior_ @ variances))
    elif is_a(estimator, "PCA") and estimator.n_features_in_ <= _WIDEST_PCA:
        origin = "a PCA's statistics"
        means = estimator.mean_
        deviations = np.sqrt(np.diag(estimator.get_covariance()))
    else:
        return

    pairs = zip(means.tolist(), deviations.tolist(), strict=True)
    for index, (mean, deviation) in enumerate(pairs):
        if deviation > 1e-12 * abs(mean):  # Otherwise it was constant, up to rounding.
            memory = MeanAndDeviation(
                origin=origin,
                low=mean - 3 * deviation,
                high=mean + 3 * deviation,
                mean=mean,
                deviation=deviation,
                robust=robust,
            )
            yield index, memory


def _of_rows(estimator: Any) -> Iterator[tuple[int, Memory]]:
    """Yield each varying input's position and memory, if the estimator keeps training rows."""
    attributes = getattr(estimator, "__dict__", {})
    rows: Any = next((attributes[name] for name in _ATTRIBUTES_WITH_ROWS if name in attributes), ())
    if np.ndim(rows) != 2 or rows.shape[0] < _FEWEST_ROWS or not 0 < rows.shape[1] <= _MOST_COLUMNS:
        return
    rows = rows[:: 1 + rows.shape[0] // _MOST_ROWS]
    ordered = np.sort(dense(rows), 0)
    for index, values in enumerate(ordered.T):
        distinct = np.unique(values)
        if len(distinct) < 2:
            continue
        # Each cut lies in the gap after a quantile, so that ties fall on one side of it.
        quantiles = values[(_QUANTILES * len(values)).astype(int)]
        after = distinct.searchsorted(quantiles).clip(max=len(distinct) - 2)
        cuts = (distinct[after] + distinct[after + 1]) / 2
        memory = Shares(
            origin="the rows that it keeps",
            low=float(values[0]),
            high=float(values[-1]),
            cuts=cuts,
            shares=values.searchsorted(cuts) / len(values),
            weights=np.ones(len(cuts)),
            blanks_left=np.zeros(len(cuts), bool),
            distinct=distinct,
        )
        yield index, memory


def _of_trees(adapter: Adapter) -> Iterator[tuple[int, Memory]]:
    """Yield the position and memory of each number input that the model's trees split on."""
    form = None
    with suppress(UnsupportedModel, AttributeError, KeyError):  # The planner will report it.
        form = adapter.decompose(adapter.scale(True))
    ensemble = first_trees(form)
    if ensemble is None:
        return
    feature = ensemble.joined("feature")
    threshold = ensemble.joined("threshold").astype(float)
    # Features past the model's own are computed from categories.
    splits_number = (ensemble.joined("left") >= 0) & (feature < (adapter.width() or 0))
    for root, tree in zip(ensemble.roots, ensemble.trees, strict=True):
        splits_number[[root + node for node in tree.categories]] = False

    early_trees = replace(ensemble, trees=ensemble.trees[:_TREES])
    first = _first_splits(early_trees)
    blanks_left = early_trees.joined("missing_left").astype(bool)

    splits = np.flatnonzero(splits_number & (np.abs(threshold) < _INFINITE_THRESHOLD))
    splits = splits[:: 1 + len(splits) // _MOST_SPLITS]
    splits = splits[np.argsort(feature[splits], kind="stable")]
    inputs, starts = np.unique(feature[splits], return_index=True)
    for index, input_splits in zip(inputs.tolist(), np.split(splits, starts[1:]), strict=False):
        distinct = np.unique(threshold[input_splits])
        on_input = (feature[first.nodes] == index) & splits_number[first.nodes]
        nodes = first.nodes[on_input]
        memory = Shares(
            origin=_SPLITS,
            low=float(distinct[0]),
            high=float(distinct[-1]),
            knew_blanks=index in ensemble.saw_blanks,
            cuts=threshold[nodes],
            shares=first.shares[on_input],
            weights=first.weights[on_input],
            blanks_left=blanks_left[nodes],
            distinct=distinct,
            cuts_midway=adapter.cuts_midway,
        )
        yield index, memory


@dataclass(frozen=True, eq=False)
class _FirstSplits:
    """Splits that have no other split on their feature above them. Each array is (splits,)."""

    nodes: IndexArray  # numbered through all the trees
    shares: FloatArray  # of the node's training rows, the share that went left
    weights: FloatArray  # the square of the share of the tree's rows that reached the node


def _first_splits(ensemble: TreeEnsemble) -> _FirstSplits:
    """Find the first splits in the top `_DEPTH` levels. Trees with no row counts give none."""
    if any(tree.cover is None for tree in ensemble.trees):
        return _FirstSplits(np.zeros(0, np.intp), np.zeros(0), np.zeros(0))
    root_of = np.repeat(ensemble.roots, [len(tree.left) for tree in ensemble.trees])
    left, right, feature, cover = map(ensemble.joined, ("left", "right", "feature", "cover"))

    level = ensemble.roots  # the nodes at one depth, in all the trees
    features_above = np.zeros((len(level), 0), np.intp)  # (nodes of the level, depth)
    first_by_level = []
    for _ in range(_DEPTH):
        is_split = (left[level] >= 0) & (cover[level] > 0)
        level = level[is_split]
        features_above = features_above[is_split]
        is_first = (features_above != feature[level, None]).all(axis=1)
        first_by_level.append(level[is_first])
        # The next level has all the left children, and then all the right ones.
        features_above = np.tile(np.column_stack([features_above, feature[level]]), (2, 1))
        level = np.concatenate([left[level], right[level]]) + np.tile(root_of[level], 2)

    nodes = np.concatenate(first_by_level)
    shares = cover[left[nodes] + root_of[nodes]] / cover[nodes]
    weights = (cover[nodes] / cover[root_of[nodes]]) ** 2
    return _FirstSplits(nodes, shares, weights)
