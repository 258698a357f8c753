"""Models that start with a wide sum over their features, and reduce it to a few scores.

The wide sum is a network's first layer, or the distance to each stored row. A step of a permutation
changes one of its terms, so no row need be built. `predict` takes (rows, features) numbers and
gives (rows, outputs). `work` is the rough time for one step, in nanoseconds.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from xplain_cli.core.arrays import Array
from xplain_cli.models import links

ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "identity": np.asarray,
    "relu": lambda values: np.maximum(values, 0),
    "tanh": np.tanh,
    "logistic": links.sigmoid,
    "exp": np.exp,
}
_CELLS_AT_ONCE = 1 << 17


@dataclass(frozen=True, kw_only=True)
class Head:
    """`recode` and `sources` are as for trees."""

    width: int
    intercept: Array  # (outputs,) added to what `predict` gives
    recode: Callable[[Any], Any] | None = None
    sources: Array | None = None

    @property
    def work(self) -> float:
        raise NotImplementedError

    def predict(self, rows: Array) -> Array:
        """In parts, since the wide sums of all the rows may not fit in memory."""
        parts = np.array_split(
            rows, min(len(rows), 1 + int(len(rows) * self.work) // _CELLS_AT_ONCE)
        )
        return np.vstack([self._predict(part) for part in parts])

    def _predict(self, rows: Array) -> Array:
        raise NotImplementedError


class Layer(NamedTuple):
    """activation(inputs @ weights + bias + squares · |inputs|²)."""

    weights: Array  # (inputs, units)
    bias: Array
    activation: str | int = "identity"  # A whole number is a power.
    squares: float = 0.0  # With it, a later layer can hold squared distances.


@dataclass(frozen=True, kw_only=True)
class Network(Head):
    layers: Sequence[Layer]

    @classmethod
    def of(cls, *layers: Layer) -> "Network":
        outputs = np.zeros(layers[-1].weights.shape[1])
        return cls(width=len(layers[0].weights), intercept=outputs, layers=layers)

    @property
    def work(self) -> float:
        units = sum(len(each.bias) * (1 + 3 * (each.activation != "relu")) for each in self.layers)
        return 0.05 * units + 0.015 * sum(each.weights.size for each in self.layers[1:])

    def _predict(self, rows: Array) -> Array:
        for weights, bias, activation, squares in self.layers:
            sums = rows @ weights + bias + squares * (rows**2).sum(axis=1, keepdims=True)
            rows = (
                ACTIVATIONS[activation](sums) if isinstance(activation, str) else sums**activation
            )
        return rows


@dataclass(frozen=True, kw_only=True)
class KernelSum(Head):
    """Σ weight · exp(−distance) over stored rows. A distance is Σ |scale · difference|^power."""

    stored: Array  # (stored rows, features)
    scales: Array  # (features,)
    power: int  # 1 or 2
    weights: Array  # (stored rows, outputs)

    @property
    def work(self) -> float:
        return 0.05 * np.count_nonzero(self.weights)

    def _predict(self, rows: Array) -> Array:
        centre = self.stored.mean(axis=0)
        rows, stored = ((each - centre) * self.scales for each in (rows, self.stored))
        if self.power == 1:
            from scipy.spatial.distance import cdist

            return np.asarray(np.exp(-cdist(rows, stored, "cityblock")) @ self.weights)
        products = 2 * rows @ stored.T - (rows**2).sum(axis=1)[:, None] - (stored**2).sum(axis=1)
        return np.asarray(np.exp(products) @ self.weights)


@dataclass(frozen=True, kw_only=True)
class Neighbours(Head):
    """The mean of the `values` of the nearest stored rows, by Σ |difference|^power."""

    stored: Array  # (stored rows, features)
    power: int  # 1 or 2
    values: Array  # (stored rows, outputs)
    count: int
    by_distance: bool  # Each counts by one over its distance.
    own_predict: Callable[[Array], Array]  # Only the model knows how it breaks a tie.

    @property
    def work(self) -> float:
        return 0.03 * len(self.stored) + 30.0 * self.count

    def _predict(self, rows: Array) -> Array:
        return self.own_predict(rows)


class Lookup(NamedTuple):
    """Some binned features, found by the hash Σ factor · feature, modulo 2⁶⁴."""

    features: Array
    factors: Array  # uint64
    keys: Array  # uint64, rising
    bins: Array  # (keys + 1, binned features); the last row is for any other hash

    def find(self, rows: Array) -> Array:
        hashes = (
            np.ascontiguousarray(rows[:, self.features], np.int64).view(np.uint64) @ self.factors
        )
        places = self.keys.searchsorted(hashes)
        return np.asarray(
            self.bins[np.where(self.keys.take(places, mode="clip") == hashes, places, -1)]
        )


@dataclass(frozen=True, kw_only=True)
class ObliviousTrees(Head):
    """Split i of a tree sets bit i of its leaf's number if a binned feature exceeds a threshold."""

    lookups: Sequence[Lookup]  # Their binned features are numbered one after another.
    tested: Array  # (trees, depth)
    thresholds: Array  # (trees, depth)
    leaves: Array  # (trees, 2^depth, outputs)

    @property
    def work(self) -> float:
        return 0.03 * self.tested.size

    def _predict(self, rows: Array) -> Array:
        bins = np.vstack([each.find(rows).T for each in self.lookups])
        total, bits = (
            np.zeros((len(rows), len(self.intercept))),
            1 << np.arange(self.tested.shape[1]),
        )
        for tested, thresholds, leaves in zip(
            self.tested, self.thresholds, self.leaves, strict=True
        ):
            total += leaves[bits @ (bins[tested] > thresholds[:, None])]
        return total
