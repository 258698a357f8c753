"""The array type, and a hash that stands in for a random draw."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


def scramble(numbers: Array) -> Array:
    """Map uint64 to uint64 one to one, with no visible pattern (the SplitMix64 finaliser)."""
    bits: Array = numbers + np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    bits ^= bits >> np.uint64(31)
    return np.asarray(bits)
