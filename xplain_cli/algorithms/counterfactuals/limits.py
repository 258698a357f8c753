"""Which changes to a row are allowed."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from xplain_cli.core.arrays import Array


@dataclass(frozen=True)
class Limits:
    """Each field is keyed by the place of a column among the model's."""

    settings: dict[int, pd.Series] = field(default_factory=dict)  # the one value that it is given
    fixed: set[int] = field(default_factory=set)
    # Masks of the background's rows whose values may be taken.
    permitted: dict[int, Array] = field(default_factory=dict)
    directions: dict[int, int] = field(default_factory=dict)  # 1 for only up, -1 for only down
    orders: dict[int, list[Any]] = field(default_factory=dict)  # levels, from the lowest

    def in_order(self, column: int, cells: pd.Series) -> Array | None:
        """The cells as numbers that rise, with NaN for one that has no place. None for text."""
        if column in self.orders:
            places = pd.Index(self.orders[column], dtype=object).get_indexer(cells.astype(object))
            return np.where(places < 0, np.nan, places)
        cells = cells.infer_objects()
        if cells.dtype.kind == "M":
            cells = cells.dt.tz_localize(None) - pd.Timestamp(0, unit="s")
        if cells.dtype.kind == "m":
            cells = cells.dt.total_seconds()
        return cells.to_numpy(float, na_value=np.nan) if cells.dtype.kind in "fiub" else None
