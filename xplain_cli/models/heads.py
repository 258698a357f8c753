"""Models that start with a wide sum over their features, and reduce it to a few scores.

The wide sum is a network's first layer, or the distance to each stored row. A step of a permutation
changes one of its terms, so no row need be built. Such a model is called a head.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from xplain_cli.core.arrays import Array, FloatArray, IndexArray
from xplain_cli.models import links

ACTIVATIONS: dict[str, Callable[[FloatArray], FloatArray]] = {
    "identity": np.asarray,
    "relu": lambda values: np.maximum(values, 0),
    "tanh": np.tanh,
    "logistic": links.sigmoid,
    "exp": np.exp,
}
_WORK_AT_ONCE = 1 << 17  # rows times `Head.work` in one part of `predict`, to bound its memory


@dataclass(frozen=True, kw_only=True)
class Head:
    """A function from `width` features to a few outputs.

    `recode` and `sources` are as in `TreeEnsemble`.
    """

    width: int
    intercept: FloatArray  # (outputs,) added to what `predict` gives
    recode: Callable[[Any], Any] | None = None
    sources: IndexArray | None = None

    @property
    def work(self) -> float:
        """The rough time for one step of a permutation, in nanoseconds."""
        raise NotImplementedError

    def predict(self, rows: FloatArray) -> FloatArray:
        """Map (rows, features) numbers to (rows, outputs), without the intercept.

        It works in parts, since the wide sums of all the rows may not fit in memory.
        """
        parts = min(len(rows), 1 + int(len(rows) * self.work) // _WORK_AT_ONCE)
        return np.vstack([self._predict(part) for part in np.array_split(rows, parts)])

    def _predict(self, rows: FloatArray) -> FloatArray:
        raise NotImplementedError


class Layer(NamedTuple):
    """One layer of a network: activation(inputs @ weights + bias + squares · |inputs|²)."""

    weights: FloatArray  # (inputs, units)
    bias: FloatArray
    activation: str | int = "identity"  # A whole number is a power.
    squares: float = 0.0  # With it, a later layer can hold squared distances.


@dataclass(frozen=True, kw_only=True)
class Network(Head):
    """Layers that are applied one after another."""

    layers: Sequence[Layer]

    @classmethod
    def of(cls, *layers: Layer) -> "Network":
        intercept = np.zeros(layers[-1].weights.shape[1])
        return cls(width=len(layers[0].weights), intercept=intercept, layers=layers)

    @property
    def work(self) -> float:
        # A unit with any other activation counts as four of ReLU.
        units = sum(
            len(layer.bias) * (1 if layer.activation == "relu" else 4) for layer in self.layers
        )
        # A step only updates the first layer's sums, but multiplies by every later weight.
        later_weights = sum(layer.weights.size for layer in self.layers[1:])
        return 0.05 * units + 0.015 * later_weights

    def _predict(self, rows: FloatArray) -> FloatArray:
        for weights, bias, activation, squares in self.layers:
            sums = rows @ weights + bias + squares * (rows**2).sum(axis=1, keepdims=True)
            if isinstance(activation, str):
                rows = ACTIVATIONS[activation](sums)
            else:
                rows = sums**activation
        return rows


@dataclass(frozen=True, kw_only=True)
class KernelSum(Head):
    """Σ weight · exp(−distance) over stored rows. A distance is Σ |scale · difference|^power."""

    stored: FloatArray  # (stored rows, features)
    scales: FloatArray  # (features,)
    power: int  # 1 or 2
    weights: FloatArray  # (stored rows, outputs)

    @property
    def work(self) -> float:
        return 0.05 * np.count_nonzero(self.weights)

    def _predict(self, rows: FloatArray) -> FloatArray:
        centre = self.stored.mean(axis=0)
        rows = (rows - centre) * self.scales
        stored = (self.stored - centre) * self.scales
        if self.power == 1:
            from scipy.spatial.distance import cdist

            return np.asarray(np.exp(-cdist(rows, stored, "cityblock")) @ self.weights)
        # −|row − stored|², expanded into a matrix product. Centring has kept its digits.
        exponents = 2 * rows @ stored.T - (rows**2).sum(axis=1)[:, None] - (stored**2).sum(axis=1)
        return np.asarray(np.exp(exponents) @ self.weights)


@dataclass(frozen=True, kw_only=True)
class Neighbours(Head):
    """The mean of the `values` of the nearest stored rows, by Σ |difference|^power."""

    stored: FloatArray  # (stored rows, features)
    power: int  # 1 or 2
    values: FloatArray  # (stored rows, outputs)
    count: int
    by_distance: bool  # Each counts by one over its distance.
    own_predict: Callable[[FloatArray], FloatArray]  # Only the model knows how it breaks a tie.

    @property
    def work(self) -> float:
        return 0.03 * len(self.stored) + 30.0 * self.count

    def _predict(self, rows: FloatArray) -> FloatArray:
        return self.own_predict(rows)


class Lookup(NamedTuple):
    """A table from some features' values to binned features.

    Its key is the hash Σ factor · feature, modulo 2⁶⁴.
    """

    features: IndexArray
    factors: Array  # uint64, one for each feature
    keys: Array  # uint64, rising
    bins: IndexArray  # (keys + 1, binned features); the last row is for any other hash

    def find(self, rows: FloatArray) -> IndexArray:
        """The (rows, binned features) for (rows, features) that hold whole numbers."""
        codes = np.ascontiguousarray(rows[:, self.features], np.int64).view(np.uint64)
        hashes = codes @ self.factors
        places = self.keys.searchsorted(hashes)
        is_known = self.keys.take(places, mode="clip") == hashes
        return np.asarray(self.bins[np.where(is_known, places, -1)])


@dataclass(frozen=True, kw_only=True)
class ObliviousTrees(Head):
    """A sum of trees that each make one split at a depth, as CatBoost's do.

    Split i of a tree sets bit i of its leaf's number if a binned feature exceeds a threshold.
    """

    lookups: Sequence[Lookup]  # Their binned features are numbered one after another.
    tested: IndexArray  # (trees, depth): the binned feature of each split
    thresholds: FloatArray  # (trees, depth)
    leaves: FloatArray  # (trees, 2^depth, outputs)

    @property
    def work(self) -> float:
        return 0.03 * self.tested.size

    def _predict(self, rows: FloatArray) -> FloatArray:
        # `bins` is (binned features, rows), and `bits` is what each depth adds to a leaf's number.
        bins = np.vstack([lookup.find(rows).T for lookup in self.lookups])
        bits = 1 << np.arange(self.tested.shape[1])
        total = np.zeros((len(rows), len(self.intercept)))
        for tested, thresholds, leaves in zip(
            self.tested, self.thresholds, self.leaves, strict=True
        ):
            total += leaves[bits @ (bins[tested] > thresholds[:, None])]
        return total
