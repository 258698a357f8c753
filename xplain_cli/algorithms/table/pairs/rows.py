"""Rows of the table that are held in memory, from which smaller samples are drawn."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from xplain_cli.core.arrays import Array, by_priority


class HeldRows(NamedTuple):
    frame: pd.DataFrame
    weights: Array | None  # (rows,) None if the table has none

    @property
    def size(self) -> int:
        return len(self.frame)

    @property
    def weights_or_ones(self) -> Array:
        """The weights, or 1 for each row."""
        return np.ones(self.size) if self.weights is None else self.weights

    def sample(self, size: int, seed: int) -> "HeldRows":
        """At most so many rows, in their own order, drawn in proportion to any weights."""
        rng = np.random.default_rng([seed, self.size])
        if self.weights is None:
            return HeldRows(self.frame.iloc[np.sort(rng.permutation(self.size)[:size])], None)
        places, weights = by_priority(self.weights, size, rng)
        return HeldRows(self.frame.iloc[places], weights)
