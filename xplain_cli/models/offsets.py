"""A model that was trained with an exposure or an offset, which is added to its raw score."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from xplain_cli.core.arrays import FloatArray
from xplain_cli.core.errors import ModelError


@dataclass(frozen=True, eq=False)
class WithOffset:
    """A model's `steps` and `final` estimator, with terms to add to its raw score.

    Its columns, in `names`, are the model's own `width`, and then any that only the offset reads.
    """

    steps: list[Any]
    final: Any
    description: str
    width: int
    takes_array: bool
    names: tuple[str, ...]
    terms: tuple[tuple[int, bool], ...]  # each one's column, and whether its log is taken

    def own_columns(self, rows: pd.DataFrame) -> Any:
        """A copy of the columns that the model itself takes: an array if it was fitted on one."""
        features = rows.iloc[:, : self.width]
        has_categories = any(isinstance(dtype, pd.CategoricalDtype) for dtype in features.dtypes)
        if self.takes_array and not has_categories:
            return features.to_numpy(copy=True)
        return features.copy()

    def offsets(self, rows: pd.DataFrame) -> FloatArray:
        """The (rows, terms) to add to the raw score: an exposure's log, or an offset as it is."""
        columns = [column for column, _ in self.terms]
        values = rows.iloc[:, columns].to_numpy(float, copy=True, na_value=np.nan)
        logged = [is_log for _, is_log in self.terms]
        if (values[:, logged] <= 0).any() or not np.isfinite(values).all():
            raise ModelError("The model needs an exposure above 0, and an offset that is a number")
        values[:, logged] = np.log(values[:, logged])
        return np.asarray(values)
