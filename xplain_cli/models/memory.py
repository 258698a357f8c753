"""What a model remembers of each number column of its training table.

A scaler keeps statistics. Nearest neighbours and kernel methods keep rows. A tree keeps, at each
split, the share of the rows that went left, which near the root is a point of the column's
distribution function. Each such memory can say how badly a table's column fits it.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from xplain_cli.core.arrays import Array, dense
from xplain_cli.models.adapters.base import Adapter
from xplain_cli.models.blanks import first_trees
from xplain_cli.models.structure import is_a
from xplain_cli.models.trees import TreeEnsemble, UnsupportedModel

_TREES, _DEPTH = 30, 6  # Later trees and deeper splits say little of the whole table.
_QUANTILES = np.linspace(0.02, 0.98, 25)
_MOST_ROWS, _MOST_COLUMNS = 5000, 5000
_ROWS_FOR_SPREAD = 20
_SPLITS = "split thresholds"


@dataclass(frozen=True, eq=False, kw_only=True)
class Memory:
    """The least and the greatest value of a column."""

    origin: str  # what it was read from, for messages
    low: float
    high: float
    knew_blanks: bool = False  # it is imputed, or the trees learned where its blanks go

    @property
    def from_splits(self) -> bool:
        return self.origin == _SPLITS

    @property
    def reach(self) -> float:
        return max(abs(self.low), abs(self.high))

    @property
    def centre(self) -> float:
        return self.low + (self.high - self.low) / 10  # Long tails are nearly always on the right.

    @property
    def is_detailed(self) -> bool:
        """Whether it says more than that the column is a flag or a few codes."""
        return self.low < self.high and (self.low, self.high) != (0, 1)

    @property
    def has_fractions(self) -> bool:
        return _has_fractions(np.array([self.low, self.high]))

    @property
    def looks_scaled(self) -> bool:
        """Whether training had this column standardised, or between 0 and 1."""
        is_standard = self.low < 0 and abs(self.centre) < 2 and self.reach < 60
        is_share = self.low >= -1e-6 and self.high <= 1 + 1e-6
        return (is_standard or is_share) and self.has_fractions

    @property
    def is_reliable(self) -> bool:
        """Whether the training table itself would have a small `misfit`."""
        return True

    def misfit(self, values: Array, blanks: int = 0) -> float:
        """For sorted values: near 0 for the training table's own, and about 0.5 for far ones."""
        low, high, width = values[0], values[-1], (self.high - self.low) or 1.0
        margin = width / 20
        outside = float(np.mean((values < self.low - margin) | (values > self.high + margin)))
        # A sample seldom reaches a long tail's end, so only a far narrower span counts.
        narrow = np.log(width / max(high - low, 1e-300)) / np.log(100) - 0.3
        return 0.5 * max(outside, min(1, narrow) * (len(values) >= _ROWS_FOR_SPREAD), 0)


@dataclass(frozen=True, eq=False, kw_only=True)
class Moments(Memory):
    """A mean and a deviation or, if `robust`, a median and an interquartile range."""

    mean: float
    deviation: float
    robust: bool = False

    @property
    def centre(self) -> float:
        return self.mean

    @property
    def is_detailed(self) -> bool:
        return abs(self.mean * (1 - self.mean) - self.deviation**2) > 1e-3 * self.deviation**2

    @property
    def has_fractions(self) -> bool:
        return self.is_detailed

    @property
    def looks_scaled(self) -> bool:
        return abs(self.mean) < 0.3 and 0.6 < self.deviation < 1.5 and self.is_detailed

    def misfit(self, values: Array, blanks: int = 0) -> float:
        """Half the Hellinger distance between two normal distributions."""
        mean, spread = float(values.mean()), float(values.std())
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
    """The share of the training rows at or below each cut. The column reached past them all."""

    cuts: Array
    shares: Array
    weights: Array  # how well each share stands for the whole table
    blanks_left: Array  # where blanks count as below the cut
    distinct: Array  # every distinct cut, with a share or without
    cuts_midway: bool = False  # Each cut is known to lie between two values, and not on one.

    @property
    def centre(self) -> float:
        middle = self.weights * (0.5 - np.abs(self.shares - 0.5)) ** 2
        if not middle.sum() > 0.01:
            return float(np.median(self.distinct))
        order = self.cuts.argsort()
        return float(self.cuts[order[middle[order].cumsum().searchsorted(middle.sum() / 2)]])

    @property
    def is_reliable(self) -> bool:
        """A share deep in a tree is that of a few rows, which other columns have picked."""
        return bool(self.weights.max(initial=0) > 0.1)

    @property
    def is_detailed(self) -> bool:
        return len(self.distinct) >= 3 and (self.has_fractions or self.high - self.low > 5)

    @property
    def has_fractions(self) -> bool:
        return _has_fractions(self.distinct)

    def misfit(self, values: Array, blanks: int = 0) -> float:
        if not len(self.cuts):
            margin = self.high - self.low
            beyond = (values < self.low - margin) | (values > self.high + margin)
            return 0.5 * float(beyond.mean()) * self.is_detailed
        below = values.searchsorted(self.cuts + 1e-9 * np.abs(self.cuts), "right")
        found = (below + blanks * self.blanks_left) / (len(values) + blanks)
        return float(np.abs(found - self.shares) @ self.weights / self.weights.sum())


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


def _has_fractions(values: Array) -> bool:
    """Cuts between whole numbers lie on them or half way."""
    return bool((np.abs(2 * values - np.round(2 * values)) > 1e-3).any())


def merged(memories: Sequence[Memory]) -> Memory:
    """One column's, from all that read it, such as the members of an ensemble."""
    blanks = any(each.knew_blanks for each in memories)
    trees = [each for each in memories if isinstance(each, Shares)]
    if len(trees) < len(memories) or len(trees) == 1:
        return replace(min(memories, key=lambda each: each in trees), knew_blanks=blanks)
    fields = ("cuts", "shares", "weights", "blanks_left", "distinct")
    joined: Any = {name: np.concatenate([getattr(e, name) for e in trees]) for name in fields}
    joined["distinct"] = distinct = np.unique(joined["distinct"])
    return replace(trees[0], low=distinct[0], high=distinct[-1], knew_blanks=blanks, **joined)


def memories(reader: Any) -> dict[int, Memory]:
    """By input, for a transformer or a predictor's adapter."""
    part = reader.estimator if isinstance(reader, Adapter) else reader
    found = dict(_of_statistics(part)) or dict(_of_rows(part))
    if not found and isinstance(reader, Adapter):
        found = dict(_of_trees(reader))
    return {index: each for index, each in found.items() if np.isfinite(each.low + each.high)}


def _of_statistics(part: Any) -> Iterator[tuple[int, Memory]]:
    origin, robust = "a scaler's statistics", is_a(part, "RobustScaler")
    if is_a(part, "MinMaxScaler", "MaxAbsScaler"):
        high = part.max_abs_ if is_a(part, "MaxAbsScaler") else part.data_max_
        for index, ends in enumerate(zip(getattr(part, "data_min_", -high), high, strict=True)):
            yield index, Memory(origin=origin, low=float(ends[0]), high=float(ends[1]))
        return
    if is_a(part, "StandardScaler") and part.with_std:
        means, deviations = part.mean_, np.sqrt(part.var_)
    elif robust and part.with_centering and part.with_scaling:
        # Where the quartiles are equal, it stores a range of 1.
        means, deviations = part.center_, np.where(part.scale_ == 1, 0, part.scale_)
    elif is_a(part, "GaussianNB"):
        origin, means = "its class means", part.class_prior_ @ part.theta_
        variances = part.var_ - part.epsilon_ + (part.theta_ - means) ** 2
        deviations = np.sqrt(np.maximum(0, part.class_prior_ @ variances))
    elif is_a(part, "PCA") and part.n_features_in_ <= 500:
        origin, means = "a PCA's statistics", part.mean_
        deviations = np.sqrt(np.diag(part.get_covariance()))
    else:
        return
    for index, (mean, size) in enumerate(zip(means.tolist(), deviations.tolist(), strict=True)):
        if size > 1e-12 * abs(mean):
            span: Any = {"low": mean - 3 * size, "high": mean + 3 * size}
            yield index, Moments(origin=origin, mean=mean, deviation=size, robust=robust, **span)


def _of_rows(part: Any) -> Iterator[tuple[int, Memory]]:
    kept = ("_fit_X", "support_vectors_", "X_fit_", "X_train_", "quantiles_")
    held = getattr(part, "__dict__", {})
    rows: Any = next((held[name] for name in kept if name in held), ())
    if np.ndim(rows) != 2 or rows.shape[0] < 10 or not 0 < rows.shape[1] <= _MOST_COLUMNS:
        return
    rows = rows[:: 1 + rows.shape[0] // _MOST_ROWS]
    ordered = np.sort(dense(rows), 0)
    for index, values in enumerate(ordered.T):
        if len(distinct := np.unique(values)) < 2:
            continue
        # Each cut lies in the gap after a quantile, so that ties fall on one side of it.
        after = distinct.searchsorted(values[(_QUANTILES * len(values)).astype(int)])
        after = after.clip(max=len(distinct) - 2)
        cuts = (distinct[after] + distinct[after + 1]) / 2
        yield (
            index,
            Shares(
                origin="the rows that it keeps",
                low=float(values[0]),
                high=float(values[-1]),
                cuts=cuts,
                shares=values.searchsorted(cuts) / len(values),
                weights=np.ones(len(cuts)),
                blanks_left=np.zeros(len(cuts), bool),
                distinct=distinct,
            ),
        )


def _of_trees(adapter: Adapter) -> Iterator[tuple[int, Memory]]:
    parts = None
    with suppress(UnsupportedModel, AttributeError, KeyError):  # The planner will report it.
        parts = adapter.decompose(adapter.scale(True))
    ensemble = first_trees(parts)
    if ensemble is None:
        return
    feature, threshold = ensemble.joined("feature"), ensemble.joined("threshold").astype(float)
    # Features past the model's own are computed from categories.
    numeric = (ensemble.joined("left") >= 0) & (feature < (adapter.width() or 0))
    for root, tree in zip(ensemble.roots, ensemble.trees, strict=True):
        numeric[[root + node for node in tree.categories]] = False
    first = replace(ensemble, trees=ensemble.trees[:_TREES])
    nodes, shares, weights = _first_splits(first)
    blanks_left = first.joined("missing_left").astype(bool)
    # A split that only sets blanks apart has a threshold near infinity.
    splits = np.flatnonzero(numeric & (np.abs(threshold) < 1e30))
    splits = splits[:: 1 + len(splits) // 200_000]
    splits = splits[np.argsort(feature[splits], kind="stable")]
    indexes, starts = np.unique(feature[splits], return_index=True)
    for index, own in zip(indexes.tolist(), np.split(splits, starts[1:]), strict=False):
        distinct, its = np.unique(threshold[own]), (feature[nodes] == index) & numeric[nodes]
        yield (
            index,
            Shares(
                origin=_SPLITS,
                low=float(distinct[0]),
                high=float(distinct[-1]),
                knew_blanks=index in ensemble.saw_blanks,
                cuts=threshold[nodes[its]],
                shares=shares[its],
                weights=weights[its],
                blanks_left=blanks_left[nodes[its]],
                distinct=distinct,
                cuts_midway=adapter.cuts_midway,
            ),
        )


def _first_splits(ensemble: TreeEnsemble) -> tuple[Array, Array, Array]:
    """The splits that are the first on their feature, the share that went left, and a weight."""
    if any(tree.cover is None for tree in ensemble.trees):
        return np.zeros(0, np.intp), np.zeros(0), np.zeros(0)
    offsets = np.repeat(ensemble.roots, [len(tree.left) for tree in ensemble.trees])
    left, right, feature, cover = map(ensemble.joined, ("left", "right", "feature", "cover"))
    level, found = ensemble.roots, []
    above = np.zeros((len(level), 0), np.intp)
    for _ in range(_DEPTH):
        splits = (left[level] >= 0) & (cover[level] > 0)
        level, above = level[splits], above[splits]
        found.append(level[(above != feature[level, None]).all(axis=1)])
        above = np.tile(np.column_stack([above, feature[level]]), (2, 1))
        level = np.concatenate([left[level], right[level]]) + np.tile(offsets[level], 2)
    nodes = np.concatenate(found)
    shares = cover[left[nodes] + offsets[nodes]] / cover[nodes]
    return nodes, shares, (cover[nodes] / cover[offsets[nodes]]) ** 2
