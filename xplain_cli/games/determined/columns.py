"""A table's columns as numbers, with what the tests need to know of each."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from xplain_cli.core.arrays import FloatArray, IndexArray, Mask

_MOST_DECIMALS = 9  # A column with more is taken not to have been rounded.
# A last digit hides little only if the column's values span many such steps.
_FEWEST_STEPS = 20
_LARGEST = 1e100  # A larger value counts as a blank, since its square could overflow.
# The relative error of a value that was computed in float32, or saved with six digits.
RELATIVE_ERROR = 1e-5


@dataclass(frozen=True, eq=False)
class Variable:
    """One column, in a sample of the rows."""

    name: str
    values: FloatArray  # with NaN for a blank; a category's levels are numbered
    is_category: bool
    is_number: bool  # It can stand in arithmetic. A date is neither this nor a category.
    has_infinities: bool = False  # `values` has NaN for those too.

    @classmethod
    def of(cls, name: str, cells: pd.Series) -> "Variable":
        """The variable for these cells. A date becomes the seconds since the earliest."""
        cells = cells.infer_objects()
        if cells.dtype.kind in "fiub":
            values = cells.to_numpy(float, na_value=np.nan)
            finite = np.where(np.abs(values) < _LARGEST, values, np.nan)
            has_infinities = bool(np.isinf(values).any())
            return cls(
                name, finite, is_category=False, is_number=True, has_infinities=has_infinities
            )
        if cells.dtype.kind == "M":
            seconds = (cells - cells.min()).dt.total_seconds().to_numpy(float, na_value=np.nan)
            return cls(name, seconds, is_category=False, is_number=False)
        codes = pd.factorize(cells.astype(str))[0]
        return cls(name, codes.astype(float), is_category=True, is_number=False)

    @cached_property
    def codes(self) -> IndexArray:
        """Each row's place among the sorted values. Blanks share the first place."""
        return np.unique(np.nan_to_num(self.values, nan=-np.inf), return_inverse=True)[1]

    @cached_property
    def levels(self) -> int:
        """The number of distinct values, with blanks as one."""
        return int(self.codes.max()) + 1

    @cached_property
    def is_unusual(self) -> Mask:
        """The rows that do not hold the commonest value, which anything would predict."""
        return np.asarray(self.codes != np.bincount(self.codes).argmax())

    @cached_property
    def decimals(self) -> int:
        """The number of decimals that the values were rounded to, up to `_MOST_DECIMALS`."""
        known = self.values[~np.isnan(self.values)]
        for decimals in range(_MOST_DECIMALS):
            rounded = known.round(decimals)
            is_single = np.array_equal(rounded.astype(np.float32), known)
            if is_single or np.allclose(rounded, known, rtol=1e-12, atol=0):
                return decimals
        return _MOST_DECIMALS

    @cached_property
    def rounding_step(self) -> float:
        """The unit of the last digit, or 0 for a column so coarse that it must be met exactly."""
        step = 10.0**-self.decimals
        span = np.nanmax(self.values) - np.nanmin(self.values)
        return step if span >= _FEWEST_STEPS * step and self.levels > _FEWEST_STEPS / 2 else 0.0
