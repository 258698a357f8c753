"""What either method reports of each pair."""

from typing import NamedTuple

import numpy as np

from xplain_cli.core.arrays import Array


class Measured(NamedTuple):
    """The arrays are (outputs, pairs), except for `rows`."""

    sizes: Array
    h_squared: Array
    std_errors: Array
    background_errors: Array
    rows: Array  # (pairs,) how many rows each pair's figures rest on

    @classmethod
    def zeros(cls, outputs: int, pairs: int, rows: int) -> "Measured":
        shape = (outputs, pairs)
        return cls(
            np.zeros(shape), np.zeros(shape), np.zeros(shape), np.zeros(shape), np.full(pairs, rows)
        )

    def fill(self, places: Array, part: "Measured") -> None:
        """Overwrite the pairs at these places with those of `part`."""
        for whole, values in zip(self, part, strict=True):
            whole[..., places] = values
