"""The array type, and small helpers for arrays."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]  # of any or mixed kinds, such as objects or hashes
# These tell the reader what an array holds. They are not checked, since widths vary: float32 and
# float64 take the same paths.
FloatArray = Array
IndexArray = Array  # places, codes and other whole numbers
Mask = Array  # booleans

_CACHE_LINE = 64  # bytes


def scramble(numbers: Array) -> Array:
    """Map uint64 to uint64 one to one, with no visible pattern (the SplitMix64 finaliser)."""
    bits: Array = numbers + np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    bits ^= bits >> np.uint64(31)
    return np.asarray(bits)


def dense(table: Any) -> FloatArray:
    """A sparse matrix, a DataFrame or an array as an array of floats."""
    return np.asarray(table.toarray() if hasattr(type(table), "toarray") else table, float)


def aligned(numbers: FloatArray) -> FloatArray:
    """A float32 copy that starts on a cache line."""
    copy = aligned_zeros(numbers.shape, np.float32)
    copy[:] = numbers
    return copy


def aligned_zeros(shape: tuple[int, ...], dtype: type) -> Array:
    """Zeros that start on a cache line, so that no vector load straddles two."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    spare = np.zeros(size + _CACHE_LINE, np.uint8)
    start = -spare.ctypes.data % _CACHE_LINE
    return spare[start : start + size].view(dtype).reshape(shape)


def stratified_sample(
    chances: FloatArray, shape: tuple[int, ...], rng: np.random.Generator
) -> IndexArray:
    """An array of this `shape` with indices into `chances`, drawn with those probabilities.

    Along the last axis, one comes from each equal slice of the cumulative probability.
    """
    places = chances.cumsum().searchsorted((rng.random(shape) + np.arange(shape[-1])) / shape[-1])
    return np.asarray(np.minimum(places, len(chances) - 1))


def effective_size(weights: FloatArray) -> float:
    """Kish's effective number of rows, (Σw)² / Σw²."""
    shares = weights / weights.sum()
    return float(1 / (shares @ shares))


def quantiles(values: Array, weights: FloatArray, shares: list[float]) -> Array:
    """Weighted quantiles: the least values at or below which lie these shares of the weight."""
    if weights.min() == weights.max():  # Sorting is several times quicker than ranking.
        values = np.sort(values)
        order = np.arange(len(values))
    else:
        order = values.argsort()
    share_below = weights[order].cumsum() / weights.sum()
    # The margin keeps a sum that was rounded down from moving a quantile to the next value.
    places = share_below.searchsorted(np.subtract(shares, 1e-12))
    return np.asarray(values[order].take(places, mode="clip"))


def by_priority(
    weights: FloatArray, size: int, rng: np.random.Generator
) -> tuple[IndexArray, FloatArray]:
    """The places of a sample in proportion to weight, and the weights that they then stand for.

    This is priority sampling (Duffield, Lund and Thorup, 2007).
    """
    if size >= len(weights):
        return np.arange(len(weights)), weights
    keys = rng.random(len(weights)) / weights
    order = keys.argpartition(size)
    places = np.sort(order[:size])
    return places, np.maximum(weights[places], 1 / keys[order[size]])
