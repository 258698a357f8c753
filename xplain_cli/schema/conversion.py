"""Convert one column of a table to the values that the model was trained on."""

import math
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import Any

import numpy as np
import pandas as pd

from xplain_cli.core.arrays import Array, FloatArray, IndexArray
from xplain_cli.core.records import plain
from xplain_cli.core.text import loose
from xplain_cli.io.numbers import MISSING, currency_of, parse_number, without_currency
from xplain_cli.models.column import Column, Kind
from xplain_cli.schema.dates import ISO, parse_dates

# The status of a converted cell.
OK = 0
UNREADABLE = 1  # It is not the number or date that the column needs, and is left blank.
UNSEEN = 2  # It is none of the levels that the model knows.
RESPELLED = 3  # It is read in another spelling, which the model knows.
_EXACT = 2**53  # floats hold every whole number below this


def convert(
    cells: pd.Series, column: Column, decimal: str | None, typed: bool, date_format: str = ISO
) -> tuple[Any, IndexArray]:
    """Convert a column's cells. Returns the values, and each one's status, both (rows,).

    The values are a NumPy or pandas array. `typed` cells come from a DataFrame or Parquet, where a
    text such as 'NA' is not a blank.
    """
    values, status = _convert(cells, column, decimal, typed, date_format)
    if column.kind == Kind.DATE and column.levels:
        unseen = ~pd.Series(values).isin(column.levels).to_numpy() & (status == OK)
        status = np.where(unseen, UNSEEN, status)
    if isinstance(column.dtype, pd.CategoricalDtype):
        codes = column.dtype.categories.astype(object).get_indexer(pd.Index(values, object))
        return pd.Categorical.from_codes(codes, dtype=column.dtype), status
    if column.dtype is None or column.dtype == values.dtype:
        return values, status
    return pd.Series(values, dtype=values.dtype).astype(column.dtype).array, status


def _convert(
    cells: pd.Series, column: Column, decimal: str | None, typed: bool, date_format: str
) -> tuple[Any, IndexArray]:
    """The values and their status for the column's kind, before they get its `dtype`."""
    kind = column.kind
    all_ok = np.zeros(len(cells), np.int8)
    if typed and cells.dtype == object and pd.api.types.infer_dtype(cells).startswith("mixed"):
        cells = pd.Series(_objects([_hashable(cell) for cell in cells]), dtype=object)
    if kind == Kind.AS_GIVEN or (kind == Kind.DATE and cells.dtype.kind == "M"):
        return cells.array, all_ok
    if kind == Kind.NUMBER and cells.dtype.kind in "fiub":
        # A float32 column keeps its type: scaling it as float64 would round differently.
        single = cells.dtype == np.float32
        return np.asarray(cells.to_numpy(np.float32 if single else float, na_value=np.nan)), all_ok
    # Each distinct cell is read once. Code -1, a typed blank, picks the last entry.
    codes, distinct = factorize(cells) if typed else by_identity(cells.to_numpy())
    if kind == Kind.NUMBER and not typed:
        numbers = plain_numbers(distinct, decimal)
        if numbers is not None:
            return numbers[codes], all_ok
    distinct = [*distinct.astype(object), None]
    if kind in (Kind.TEXT, Kind.UNUSED):
        values, status = _texts(distinct, column, typed)
    elif kind == Kind.DATE:
        values, status = _dates(distinct, date_format)
    elif kind in (Kind.LEVELS, Kind.CATEGORY, Kind.LABEL):
        values, status = _levels(distinct, column, decimal, typed)
    else:
        if currency_of(cell for cell in distinct if isinstance(cell, str)):
            distinct = [
                without_currency(value) if isinstance(value, str) else value for value in distinct
            ]
        numbers = _objects([_number(cell, kind, decimal) for cell in distinct])
        status = np.array([UNREADABLE if number is None else OK for number in numbers], np.int8)
        return _with_dtype(np.where(status, np.nan, numbers), codes, column), status[codes]
    return values[codes], status[codes]


def factorize(cells: Any) -> tuple[IndexArray, Any]:
    """`pandas.factorize`, but quicker for a column of objects in which equal cells are shared."""
    if cells.dtype != object:
        return pd.factorize(cells)  # type: ignore[no-any-return]
    codes, objects = by_identity(np.asarray(cells))
    merged, distinct = pd.factorize(objects)
    return merged[codes], distinct


def by_identity(cells: Array) -> tuple[IndexArray, Array]:
    """A code for each cell, and the object that each code stands for.

    An array of objects holds their addresses, which are far quicker to compare than texts. Both CSV
    parsers make one string for a chunk's equal cells. Numbers of 8 bytes go by their bits.
    """
    codes, addresses = pd.factorize(np.frombuffer(cells.tobytes(), f"i{cells.itemsize}"))
    places = np.empty(len(addresses), np.intp)
    places[codes] = np.arange(len(cells))
    return codes, cells[places]


def _objects(values: Any) -> Array:
    """An array with one object for each value, even if the values are lists."""
    return np.array(pd.Series(list(values), dtype=object))


class _List(list[Any]):
    def __hash__(self) -> int:  # type: ignore[override]
        return hash(repr(self))


class _Dict(dict[Any, Any]):
    def __hash__(self) -> int:  # type: ignore[override]
        return hash(repr(self))


def _hashable(cell: Any) -> Any:
    """A list or a dict that can be hashed, as it must be for equal cells to be found."""
    if isinstance(cell, list | np.ndarray):
        return _List(cell.tolist() if isinstance(cell, np.ndarray) else cell)
    return _Dict(cell) if isinstance(cell, dict) else cell


def _with_dtype(values: Array, codes: IndexArray, column: Column) -> Any:
    """`values[codes]`, from an array of objects, in the type that pandas would give the column.

    So whole numbers become floats, and truth values stay objects, where a cell does not fit.
    """
    if column.kind == Kind.BOOLEAN:
        fits = not column.filled and not pd.isna(values)[codes].any()
        return values.astype(bool)[codes] if fits else values[codes]
    whole = np.array([isinstance(value, int) for value in values])
    if column.kind == Kind.INTEGER and column.filled and (whole | pd.isna(values)).all():
        return pd.array(values, "Int64")[codes]
    if column.kind == Kind.INTEGER and whole[codes].all():
        return np.where(whole, values, 0).astype(np.int64)[codes]
    return values.astype(float)[codes]


def plain_numbers(texts: Array, decimal: str | None) -> FloatArray | None:
    """The texts as floats, with NaN for a blank, by a fast path.

    It is None unless every text is a blank or a number as Python writes them.
    """
    joined = "\n".join(texts.tolist())
    if "_" in joined or (decimal == "," and "." in joined):  # Python reads 1_2 as twelve.
        return None
    if decimal == ",":
        texts = _objects([text.replace(",", ".") for text in texts.tolist()])
    with suppress(ValueError):
        return texts.astype(float)
    with suppress(ValueError):
        return _objects(["nan" if text in MISSING else text for text in texts]).astype(float)
    return None


def _number(cell: Any, kind: Kind, decimal: str | None) -> Any:
    """A cell as a float, an int or a bool, by `kind`: NaN if blank, and None if unreadable."""
    if cell is None:
        return np.nan
    if isinstance(cell, str):
        number = parse_number(cell, decimal)
    else:
        number = float(cell) if hasattr(cell, "__float__") else None
    if number is None or kind == Kind.NUMBER or math.isnan(number):
        return number
    if kind == Kind.BOOLEAN:
        return bool(number) if number in (0, 1) else None
    if not number.is_integer() or abs(number) >= 2**63:
        return number
    return int(cell) if str(cell).strip().lstrip("+-").isdecimal() else int(number)


def _texts(distinct: list[Any], column: Column, typed: bool) -> tuple[Array, IndexArray]:
    """The text and status of each distinct cell, respelled if the column says how."""
    texts = [_text(cell, column, typed) for cell in distinct]
    status = np.zeros(len(texts), np.int8)
    if column.respell:
        for place, text in enumerate(texts):
            if isinstance(text, str) and text not in column.levels:
                texts[place] = column.respell(text)
                status[place] = RESPELLED if texts[place] != text else OK
    return _objects(texts), status


def _text(cell: Any, column: Column, typed: bool) -> Any:
    """One cell as text. A blank becomes the column's label for blanks, or else NaN."""
    if column.blank is not None:
        return column.blank if cell is None else str(cell)
    if cell is None or (not typed and cell in MISSING and cell not in column.levels):
        return np.nan
    return cell if column.kind == Kind.UNUSED else str(plain(cell))


def _dates(distinct: list[Any], date_format: str) -> tuple[Any, IndexArray]:
    texts = ["" if cell is None else str(cell) for cell in distinct]
    dates = parse_dates(texts, date_format)
    unreadable = dates.isna().to_numpy() & [text.strip() not in MISSING for text in texts]
    return dates.array, np.where(unreadable, UNREADABLE, OK)


def _levels(
    distinct: list[Any], column: Column, decimal: str | None, typed: bool
) -> tuple[Array, IndexArray]:
    """The level that each distinct cell stands for, and its status.

    A cell that fits none is passed on as it is, unless it is a word where numbers are needed.
    """
    blanks = [level for level in column.levels if pd.isna(level)]
    known = {level: level for level in column.levels if not pd.isna(level)}
    has_text = any(isinstance(level, str) for level in known)
    similar = _similar_levels(known)
    # Training on `astype(str)` turns blanks into the text 'nan'.
    blank: Any = column.blank
    if blank is None:
        blank = blanks[0] if blanks else known.get("nan", np.nan)

    def checked(value: Any) -> tuple[Any, int]:
        """The value, with whether the model has seen it as its status."""
        seen = (column.filled or bool(blanks)) if pd.isna(value) else value in known
        # The levels of a hashed column are only those that could be found by trial.
        return value, OK if seen or column.kind == Kind.LABEL else UNSEEN

    def read(cell: Any) -> tuple[Any, int]:
        """Take a cell as a level, a blank, a level in another spelling, or else a new value."""
        if cell is None or cell in known:
            return checked(known.get(cell, blank))
        text = str(plain(cell))
        is_blank = not typed and text.strip() in MISSING
        if is_blank and (blanks or not text.strip()):
            return checked(blank)
        fits = similar(text, decimal)
        if len(fits) == 1:
            return fits[0], RESPELLED if isinstance(fits[0], str) and fits[0] != text else OK
        if is_blank and (column.kind != Kind.LABEL or column.blank):
            return checked(blank)
        if (has_text or not known) and not column.numeric:
            return checked(text)
        number = parse_number(text, decimal)
        if number is None:
            return np.nan, UNREADABLE
        return checked(number if math.isnan(number) else plain(number))

    values, status = zip(*map(read, distinct), strict=True)
    as_float = column.numeric and not has_text and all(abs(level) < _EXACT for level in known)
    return _objects(values).astype(float if as_float else object), np.array(status, np.int8)


def _similar_levels(levels: Any) -> Callable[[str, str | None], list[Any]]:
    """A function that finds the levels which differ from a text only in spelling."""

    @cache  # Most files spell every level exactly, and never need it.
    def index() -> dict[Any, list[Any]]:
        by_key = defaultdict(list)
        for level in levels:
            for key in _keys(str(plain(level)), "."):
                by_key[key].append(level)
        return by_key

    def similar(text: str, decimal: str | None) -> list[Any]:
        by_key = index()
        for key in _keys(text, decimal):
            if key in by_key:
                return by_key[key]
        return []

    return similar


def _keys(text: str, decimal: str | None) -> list[Any]:
    """Keys for a text that stay the same when its case, spacing or number format changes."""
    number = parse_number(text, decimal)
    if number is None or not abs(number) < _EXACT:
        return [loose(text)]
    # As float32 too, since levels stored in that type are not the decimals in the file.
    return [number, ("single", np.float32(number))] if not number.is_integer() else [number]
