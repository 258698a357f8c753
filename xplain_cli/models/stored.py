"""What a model remembers of the numbers in its training table."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from xplain_cli.models.adapters.base import Adapter
from xplain_cli.models.lineage import trace
from xplain_cli.models.structure import is_a
from xplain_cli.models.trees import TreeEnsemble, UnsupportedModel

_DEVIATIONS = 3
_QUARTILE_RANGES = 2  # about as far, for a normal distribution


@dataclass(frozen=True)
class StoredRange:
    """Where a column's training values lay. Some may have lain well outside it."""

    low: float
    high: float
    origin: str  # what the range was read from, for messages
    knew_blanks: bool = False  # it is imputed, or the trees learned where its blanks go


def stored_ranges(estimator: Any, width: int) -> dict[int, StoredRange]:
    """By input column, for those that reach a scaler or some trees unchanged."""
    ranges: dict[int, StoredRange] = {}
    for part, columns in trace(estimator, width).readers:
        if not any(column.unchanged for column in columns):
            continue
        for index, found in _tree_ranges(part) if isinstance(part, Adapter) else _step_ranges(part):
            if columns[index].unchanged:
                known = ranges.get(columns[index].source, found)
                ranges[columns[index].source] = replace(
                    known,
                    low=min(known.low, found.low),
                    high=max(known.high, found.high),
                    knew_blanks=known.knew_blanks or found.knew_blanks or columns[index].filled,
                )
    return ranges


def _step_ranges(step: Any) -> Iterator[tuple[int, StoredRange]]:
    if is_a(step, "MinMaxScaler"):
        low, high = step.data_min_, step.data_max_
    elif is_a(step, "MaxAbsScaler"):
        low, high = -step.max_abs_, step.max_abs_
    elif is_a(step, "QuantileTransformer"):
        low, high = step.quantiles_[0], step.quantiles_[-1]
    elif is_a(step, "StandardScaler") and step.with_std:
        low, high = step.mean_ + np.outer([-_DEVIATIONS, _DEVIATIONS], np.sqrt(step.var_))
    elif is_a(step, "RobustScaler") and step.with_centering and step.with_scaling:
        low, high = step.center_ + np.outer([-_QUARTILE_RANGES, _QUARTILE_RANGES], step.scale_)
    else:
        return
    for index in np.flatnonzero(np.isfinite(low + high)).tolist():
        yield index, StoredRange(float(low[index]), float(high[index]), "a scaler's statistics")


def _tree_ranges(adapter: Adapter) -> Iterator[tuple[int, StoredRange]]:
    parts = None
    with suppress(UnsupportedModel, AttributeError, KeyError):  # The planner will report it.
        parts = adapter.decompose(adapter.scale(True))
    ensemble = parts.components[0].body if parts else None
    if not isinstance(ensemble, TreeEnsemble) or not ensemble.trees:
        return
    feature, threshold = ensemble.joined("feature"), ensemble.joined("threshold").astype(float)
    # A split that only sets blanks apart has a threshold near infinity.
    numeric = (ensemble.joined("left") >= 0) & (np.abs(threshold) < 1e30)
    for root, tree in zip(ensemble.roots, ensemble.trees, strict=True):
        numeric[[root + node for node in tree.categories]] = False
    width = adapter.width() or 0
    numeric &= feature < width  # Any further features are computed from categories.
    low, high = np.full(width, np.inf), np.full(width, -np.inf)
    np.minimum.at(low, feature[numeric], threshold[numeric])
    np.maximum.at(high, feature[numeric], threshold[numeric])
    for index in np.flatnonzero(low <= high).tolist():
        blanks = index in ensemble.saw_blanks
        yield index, StoredRange(float(low[index]), float(high[index]), "split thresholds", blanks)
