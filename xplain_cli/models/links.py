"""Link functions: the cheap last step that turns a model's sums into its outputs.

A link takes an array of shape (sums, ...) and returns (outputs, ...) of the same float type. It
leaves its argument unchanged, and can be pickled. Two classes may share one output, the second's.
The sampler calls it on millions of float32 values, so each pass over the array counts.
"""

from collections.abc import Callable

import numpy as np

from xplain_cli.arrays import Array

Link = Callable[[Array], Array]


def sigmoid(sums: Array) -> Array:
    # Several times quicker than scipy's expit, which has no vector code.
    with np.errstate(over="ignore"):
        values: Array = np.exp(-sums)
    values += 1
    return np.divide(1, values, out=values)


def softmax(sums: Array) -> Array:
    values: Array = sums - sums.max(axis=0)
    np.exp(values, out=values)
    values /= values.sum(axis=0)
    return values
