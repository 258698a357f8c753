"""The conditions that a column offers for a segment: its levels, its blanks and its quantiles."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from xplain_cli.core.arrays import FloatArray, IndexArray, Mask
from xplain_cli.core.records import plain
from xplain_cli.core.text import number
from xplain_cli.runtime.conditions import write_condition

# A smaller group has no score worth reporting. This also keeps out any value that names a person.
FEWEST_ROWS = 30
# The commonest levels of a column are tried. This bounds the table of counts for two columns.
_MOST_LEVELS = 100
# Deciles, and the tails, where a model has had few rows to learn from.
_QUANTILES = (0.02, 0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.98)


@dataclass(frozen=True)
class Splits:
    """The conditions on one column, and which rows meet each.

    Rows that meet the same conditions share a bin, so that sums over them are quick.
    """

    conditions: list[str]  # as `where` reads them
    bins: IndexArray  # (rows,) each row's bin
    meets: FloatArray  # (conditions, bins): 1 where a bin's rows meet a condition, and otherwise 0

    def rows(self, condition: int) -> Mask:
        """A mask of the rows that meet the condition at this place."""
        return np.asarray(self.meets[condition, self.bins] > 0)


def splits_of(name: str, cells: pd.Series, decimal: str | None) -> Splits:
    """The conditions on this column that enough rows meet, but not all.

    `decimal` is the file's decimal mark, with which their numbers are written.
    """
    cells = cells.infer_objects()
    is_ordered = cells.dtype.kind in "fiuM" and cells.nunique() > 2
    codes, values = pd.factorize(cells, sort=is_ordered)  # A blank has the code -1.
    every_code = np.arange(-1, len(values))
    counts = np.bincount(codes + 1, minlength=len(every_code))

    def written(operator: str, value: Any) -> str:
        return write_condition(name, operator, _spelled(value, decimal))

    # For each condition, a mask of the codes that meet it.
    meets = {write_condition(name, "=", ""): every_code == -1}
    if not is_ordered or _may_be_codes(values):
        for code in np.argsort(-counts[1:], kind="stable")[:_MOST_LEVELS]:
            meets[written("=", values[code])] = every_code == code
    if is_ordered:
        for cut in _cuts(values, counts[1:]):
            is_above = np.append(False, values > cut)
            meets[written("<=", cut)] = (every_code >= 0) & ~is_above
            meets[written(">", cut)] = is_above

    conditions = [text for text, mask in meets.items() if FEWEST_ROWS <= counts @ mask < len(cells)]
    by_code = np.array([meets[text] for text in conditions]).reshape(-1, len(every_code))
    # Random multipliers give each pattern of conditions a number of its own.
    patterns = np.random.default_rng(0).integers(2**48, size=len(conditions)) @ by_code
    _, first_codes, bin_of_code = np.unique(patterns, return_index=True, return_inverse=True)
    return Splits(conditions, bin_of_code[codes + 1], by_code[:, first_codes].astype(float))


def _may_be_codes(values: pd.Index) -> bool:
    """Whether these are a few whole numbers, which may stand for levels that have no order."""
    is_few_numbers = values.dtype.kind != "M" and len(values) <= _MOST_LEVELS
    return is_few_numbers and bool((np.asarray(values, float) % 1 == 0).all())


def _cuts(values: pd.Index, counts: IndexArray) -> list[Any]:
    """Values near the quantiles, from the sorted distinct `values` and their counts."""
    places = counts.cumsum().searchsorted(np.multiply(_QUANTILES, counts.sum()))
    cuts = list(values[np.unique(places)])
    if values.dtype.kind == "M" or len(values) <= _MOST_LEVELS or len(cuts) < 2:
        return cuts
    # A cut is rounded as far as leaves it near its quantile, so that it is easy to read and quote.
    gaps = np.diff(np.array(cuts, float))
    nearest = np.minimum(np.append(gaps, np.inf), np.append(np.inf, gaps))
    decimals = -np.floor(np.log10(nearest.clip(1e-300, 1e300) / 2)).astype(int)
    return [round(float(cut), int(digits)) for cut, digits in zip(cuts, decimals, strict=True)]


def _spelled(cell: object, decimal: str | None) -> str:
    """A value as a condition writes it: briefly, but with enough digits to match the same rows."""
    if isinstance(cell, pd.Timestamp) and cell != cell.normalize():
        return str(cell)
    value = plain(cell)
    if not isinstance(value, float):
        return str(value)
    is_short = abs(float(number(value)) - value) <= 1e-7 * abs(value)  # within float32's rounding
    return (number(value) if is_short else repr(value)).replace(".", decimal or ".")
