"""Sort a feature's values into a few buckets: its levels, or quantiles of its numbers."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from xplain_cli.core.arrays import FloatArray, IndexArray
from xplain_cli.core.records import as_text, plain
from xplain_cli.core.text import number

BLANK = "(blank)"  # the bucket of missing values
OTHER = "(other)"  # the bucket of all the rarer levels
_MOST_LEVELS = 20  # that get a bucket of their own, by default
_FEW_NUMBERS = 8  # With no more distinct numbers or dates than this, each is a bucket.


class Buckets(NamedTuple):
    names: list[str]
    codes: IndexArray  # (cells,) each cell's place among the names


def as_numbers(cells: pd.Series) -> FloatArray | None:
    """The values as floats, or None if they are levels, dates or truth values."""
    cells = cells.infer_objects()
    if cells.dtype.kind not in "fiu":
        return None
    return np.asarray(cells.to_numpy(float, na_value=np.nan))


def as_float32_prints(numbers: FloatArray) -> FloatArray:
    """The shortest decimals that give the same 32-bit floats: 0.3 for 0.30000001192."""
    return numbers.astype(np.float32).astype(str).astype(float)


def members(cells: pd.Series) -> list[pd.Series]:
    """The columns of a feature that is a group, whose cells are dicts. Any other has none."""
    if not (len(cells) and isinstance(cells.iloc[0], dict)):
        return []
    return [pd.Series([cell[name] for cell in cells], name=name) for name in cells.iloc[0]]


def stand_in(cells: pd.Series) -> pd.Series:
    """The values to show for a feature, which are usually its own cells.

    A group is shown by its first column instead if its commonest combinations cover under half of
    the rows, as for latitude and longitude.
    """
    columns = members(cells)
    if not columns:
        return cells
    codes = pd.DataFrame(
        {place: pd.factorize(column.astype(str))[0] for place, column in enumerate(columns)}
    )
    rows_covered = codes.value_counts().iloc[:_MOST_LEVELS].sum()
    return columns[0] if rows_covered < len(cells) / 2 else cells


def bucket(
    cells: pd.Series,
    quantiles: int = 5,
    weights: FloatArray | None = None,
    most_levels: int = _MOST_LEVELS,
) -> Buckets:
    """Sort a feature's cells into buckets.

    Many numbers or dates go into at most so many `quantiles`, in rising order. Otherwise each of
    the commonest values is a bucket, and the rest are `OTHER`. Any blanks come last, as `BLANK`.
    """
    column = stand_in(cells)
    if column is not cells:
        names, codes = bucket(column, quantiles, weights, most_levels)
        return Buckets([f"{column.name}={name}" for name in names], codes)

    is_ordered = as_numbers(cells) is not None or cells.dtype.kind == "M"
    if is_ordered and cells.nunique() > _FEW_NUMBERS:
        names, codes = _by_quantile(cells.infer_objects(), quantiles, weights)
    else:
        names, codes = _by_value(cells, is_ordered, weights, most_levels)
    is_blank = codes < 0
    if is_blank.any():
        return Buckets([*names, BLANK], np.where(is_blank, len(names), codes))
    return Buckets(names, codes)


def _by_value(
    cells: pd.Series, is_ordered: bool, weights: FloatArray | None, most_levels: int
) -> Buckets:
    """A bucket for each value, in rising order or else commonest first. A blank's code is -1."""
    if cells.dtype == np.float32:
        cells = pd.Series(as_float32_prints(cells.to_numpy()))
    texts = pd.Series([as_text(plain(cell)) for cell in cells.tolist()], dtype=object)
    if is_ordered:
        names = [str(plain(value)) for value in sorted(cells.dropna().unique())]
    else:
        names = list(_commonest_first(texts, weights)[:most_levels])
    codes = pd.Index(names, dtype=object).get_indexer(texts)
    is_rare = (codes < 0) & texts.notna().to_numpy()
    if is_rare.any():
        codes[is_rare] = len(names)
        names.append(OTHER)
    return Buckets(names, codes)


def _commonest_first(texts: pd.Series, weights: FloatArray | None) -> pd.Index:
    if weights is None:
        return texts.value_counts().index
    weight_by_text = pd.Series(weights).groupby(texts.to_numpy(), sort=False).sum()
    return weight_by_text.sort_values(ascending=False, kind="stable").index


def _by_quantile(cells: pd.Series, quantiles: int, weights: FloatArray | None) -> Buckets:
    """Buckets of about equal weight, named by their ranges. A blank's code is -1."""
    ranks = pd.factorize(cells, sort=True)[0]  # among the distinct values, and -1 for a blank
    value_weights = np.bincount(ranks + 1, weights)[1:]
    # By mid-rank, so that equal values stay together and a very common one stands alone.
    mid_ranks = (value_weights.cumsum() - value_weights / 2) / value_weights.sum()
    quantile_of_cell = np.append(np.ceil(mid_ranks * quantiles), np.nan)[ranks]
    codes = pd.factorize(quantile_of_cell, sort=True)[0]  # Empty quantiles drop out.
    names = []
    for code in range(codes.max() + 1):
        low, high = (_short_text(end) for end in cells[codes == code].agg(["min", "max"]))
        names.append(low if low == high else f"{low} to {high}")
    return Buckets(names, codes)


def _short_text(value: object) -> str:
    shown = plain(value)
    return number(shown) if isinstance(shown, int | float) else str(shown)
