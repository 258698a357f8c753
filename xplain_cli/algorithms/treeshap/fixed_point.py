"""Shapley values of trees as 64-bit integers, whose sums do not depend on their order.

So a row gets the same digits alone or in a batch, on any number of threads, and with or without
the compiler. A leaf of value v gives a player trunc(L · (v · factor)), where L is the whole number
Σ weight · share over the background's rows. The rounding is about 1e-14 of the largest output.
"""

from functools import cache
from typing import NamedTuple

import numpy as np

from xplain_cli.core.arrays import FloatArray, IndexArray

_MOST_WEIGHT = 2**30  # the total to which weights are scaled, unless they are counts within it


class FixedPoint(NamedTuple):
    """The integers and scales with which every TreeSHAP method adds up its leaves."""

    weights: IndexArray  # the background's, as integers
    shares: IndexArray  # [a, c] is 1 / (a C(a+c, a)) as an integer, or 0 where a is 0
    factor: float  # turns a leaf's value times Σ weight · share into a result
    unit: float  # how many of the results make 1


def whole(weights: FloatArray) -> IndexArray:
    """Round weights to integers in nearly the same proportions. Counts stay as they are."""
    are_counts = weights.sum() <= _MOST_WEIGHT and not (weights % 1).any()
    scale = 1 if are_counts else _MOST_WEIGHT / weights.sum()
    # The kernels take a total weight of 0 to mean that there is no row, so none may round to 0.
    return np.asarray(np.maximum(np.rint(weights * scale), weights > 0), np.int64)


def weight_rounding(weights: FloatArray) -> float:
    """A bound on how far `whole` moves a mean of numbers between -1 and 1."""
    return 0.0 if (whole(weights) == weights).all() else 2 * len(weights) / _MOST_WEIGHT


def fixed_point(weights: FloatArray, largest: float, players_on_path: int) -> FixedPoint:
    """Choose the finest scales at which no sum overflows 64 bits.

    `weights` are the background's, and `largest` bounds the absolute value of the sum of the trees.
    """
    weights = whole(weights)
    total = int(weights.sum())
    scale = 2.0 ** (62 - total.bit_length())
    exponent = max(np.frexp(largest)[1], -900)  # The floor keeps the unit finite.
    unit = 2.0 ** (58 - exponent)
    shares = np.rint(shares_of(players_on_path) * scale).astype(np.int64)
    return FixedPoint(weights, shares, unit / (scale * total), unit)


@cache
def shares_of(players: int) -> FloatArray:
    """The (players + 1, players + 1) table of 1 / (a C(a+c, a)), with 0 where a is 0.

    Entry [a, c] is the Shapley value of each of a players in a game that pays 1 when all of them
    are present and c others are all absent.
    """
    a = np.arange(1, players + 1)[:, None]
    c = np.arange(players + 1)
    return np.vstack([np.zeros(players + 1), np.cumprod(a / (a + c), axis=0) / a])
