"""Convert one column of a table to the values that the model was trained on."""

from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import Any

import numpy as np
import pandas as pd

from xplain_cli.core.arrays import Array
from xplain_cli.core.records import plain
from xplain_cli.core.text import loose
from xplain_cli.io.numbers import MISSING, currency_of, parse_number, without_currency
from xplain_cli.models.column import Column, Kind
from xplain_cli.schema.dates import ISO, parse_dates

# The status of a converted cell. An unreadable one is left blank.
OK, UNREADABLE, UNSEEN, RESPELLED = range(4)
_EXACT = 2**53  # floats hold every whole number below this


def convert(
    cells: pd.Series, column: Column, decimal: str | None, typed: bool, date_format: str = ISO
) -> tuple[Any, Array]:
    """The values, as an array or a pandas array, and the status of each.

    `typed` cells come from a DataFrame or Parquet, where a text such as 'NA' is not a blank.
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
) -> tuple[Any, Array]:
    kind, all_ok = column.kind, np.zeros(len(cells), np.int8)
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
    may_be_plain = kind == Kind.NUMBER and not typed
    if may_be_plain and (numbers := plain_numbers(distinct, decimal)) is not None:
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
            distinct = [without_currency(c) if isinstance(c, str) else c for c in distinct]
        numbers = _objects([_number(cell, kind, decimal) for cell in distinct])
        status = np.array([UNREADABLE if number is None else OK for number in numbers], np.int8)
        return _with_dtype(np.where(status, np.nan, numbers), codes, column), status[codes]
    return values[codes], status[codes]


def factorize(cells: Any) -> tuple[Array, Any]:
    """`pandas.factorize`, but quicker for a column of objects in which equal cells are shared."""
    if cells.dtype != object:
        return pd.factorize(cells)  # type: ignore[no-any-return]
    codes, objects = by_identity(np.asarray(cells))
    merged, distinct = pd.factorize(objects)
    return merged[codes], distinct


def by_identity(cells: Array) -> tuple[Array, Array]:
    """A code for each cell, and the object that each code stands for.

    An array of objects holds their addresses, which are far quicker to compare than texts. Both CSV
    parsers make one string for a chunk's equal cells. Numbers of 8 bytes go by their bits.
    """
    codes, addresses = pd.factorize(np.frombuffer(cells.tobytes(), f"i{cells.itemsize}"))
    places = np.empty(len(addresses), np.intp)
    places[codes] = np.arange(len(cells))
    return codes, cells[places]


def _objects(values: Any) -> Array:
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


def _with_dtype(values: Array, codes: Array, column: Column) -> Any:
    """Integers and truth values become what pandas makes of them where a cell does not fit."""
    if column.kind == Kind.BOOLEAN:
        fits = not column.filled and not pd.isna(values)[codes].any()
        return values.astype(bool)[codes] if fits else values[codes]
    whole = np.array([isinstance(value, int) for value in values])
    if column.kind == Kind.INTEGER and column.filled and (whole | pd.isna(values)).all():
        return pd.array(values, "Int64")[codes]
    if column.kind == Kind.INTEGER and whole[codes].all():
        return np.where(whole, values, 0).astype(np.int64)[codes]
    return values.astype(float)[codes]


def plain_numbers(texts: Array, decimal: str | None) -> Array | None:
    """The fast path: None unless every text is a blank or a number as Python writes them."""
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
    """NaN for a blank, and None for an unreadable cell."""
    if cell is None:
        return np.nan
    if isinstance(cell, str):
        number = parse_number(cell, decimal)
    else:
        number = float(cell) if hasattr(cell, "__float__") else None
    if number is None or kind == Kind.NUMBER or number != number:
        return number
    if kind == Kind.BOOLEAN:
        return bool(number) if number in (0, 1) else None
    if not number.is_integer() or abs(number) >= 2**63:
        return number
    return int(cell) if str(cell).strip().lstrip("+-").isdecimal() else int(number)


def _texts(distinct: list[Any], column: Column, typed: bool) -> tuple[Array, Array]:
    texts = [_text(cell, column, typed) for cell in distinct]
    status = np.zeros(len(texts), np.int8)
    for place, text in enumerate(texts if column.respell else ()):
        if column.respell and isinstance(text, str) and text not in column.levels:
            texts[place] = column.respell(text)
            status[place] = RESPELLED if texts[place] != text else OK
    return _objects(texts), status


def _text(cell: Any, column: Column, typed: bool) -> Any:
    if column.blank is not None:
        return column.blank if cell is None else str(cell)
    if cell is None or (not typed and cell in MISSING and cell not in column.levels):
        return np.nan
    return cell if column.kind == Kind.UNUSED else str(plain(cell))


def _dates(distinct: list[Any], date_format: str) -> tuple[Any, Array]:
    texts = ["" if cell is None else str(cell) for cell in distinct]
    dates = parse_dates(texts, date_format)
    unreadable = dates.isna().to_numpy() & [text.strip() not in MISSING for text in texts]
    return dates.array, np.where(unreadable, UNREADABLE, OK)


def _levels(
    distinct: list[Any], column: Column, decimal: str | None, typed: bool
) -> tuple[Array, Array]:
    """The level that each cell stands for. A cell that fits none is passed on as it is."""
    blanks = [level for level in column.levels if pd.isna(level)]
    known = {level: level for level in column.levels if not pd.isna(level)}
    has_text = any(isinstance(level, str) for level in known)
    similar = _similar_levels(known)
    # Training on `astype(str)` turns blanks into the text 'nan'.
    blank: Any = column.blank
    if blank is None:
        blank = blanks[0] if blanks else known.get("nan", np.nan)

    def checked(value: Any) -> tuple[Any, int]:
        seen = column.filled or bool(blanks) if pd.isna(value) else value in known
        # The levels of a hashed column are only those that could be found by trial.
        return value, OK if seen or column.kind == Kind.LABEL else UNSEEN

    def read(cell: Any) -> tuple[Any, int]:
        if cell is None or cell in known:
            return checked(known.get(cell, blank))
        text = str(plain(cell))
        is_blank = not typed and text.strip() in MISSING
        if is_blank and (blanks or not text.strip()):
            return checked(blank)
        if len(fits := similar(text, decimal)) == 1:
            return fits[0], RESPELLED if isinstance(fits[0], str) and fits[0] != text else OK
        if is_blank and (column.kind != Kind.LABEL or column.blank):
            return checked(blank)
        if (has_text or not known) and not column.numeric:
            return checked(text)
        if (number := parse_number(text, decimal)) is None:
            return np.nan, UNREADABLE
        return checked(number if number != number else plain(number))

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

    return lambda text, decimal: next(filter(None, map(index().get, _keys(text, decimal))), [])


def _keys(text: str, decimal: str | None) -> list[Any]:
    """Spellings that stay the same when case, spacing or a number's format changes."""
    number = parse_number(text, decimal)
    if number is None or not abs(number) < _EXACT:
        return [loose(text)]
    # As float32 too, since levels stored in that type are not the decimals in the file.
    return [number, ("single", np.float32(number))] if not number.is_integer() else [number]
