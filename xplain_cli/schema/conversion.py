"""Turn one column of a table into the values that the model was trained on."""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from xplain_cli.arrays import Array
from xplain_cli.explanation import plain
from xplain_cli.io.numbers import MISSING, parse_number
from xplain_cli.models.column import Column, Kind
from xplain_cli.schema.dates import ISO, parse_dates
from xplain_cli.text import loose

_UNREADABLE = object()
_EXACT = 2**53  # floats hold every whole number below this


@dataclass(frozen=True)
class Style:
    """How one table spells its cells."""

    typed: bool
    decimal: str | None = None
    dates: dict[str, str] = field(default_factory=dict)  # by column name


@dataclass(frozen=True)
class Converted:
    values: Any  # an array or a pandas array, blank where unreadable
    unreadable: Array | None = None  # masks by row
    unseen: Array | None = None
    respelled: dict[str, str] = field(default_factory=dict)


def convert(cells: pd.Series, column: Column, style: Style) -> Converted:
    kind = column.kind
    if kind == Kind.AS_GIVEN or (kind == Kind.DATE and cells.dtype.kind == "M"):
        return Converted(cells.array)
    if kind == Kind.NUMBER and (numbers := _all_plain_numbers(cells, style)) is not None:
        return Converted(numbers)
    # Each distinct cell is read once. Code -1, a typed blank, picks the last entry.
    codes, distinct = pd.factorize(cells if cells.dtype != object else cells.to_numpy())
    distinct = [*distinct.astype(object), None]
    if kind == Kind.DATE:
        return _dates(codes, distinct, style.dates.get(column.name, ISO))
    if kind in (Kind.LEVELS, Kind.CATEGORY, Kind.LABEL):
        return _LevelMatcher(column, style).convert(codes, distinct)
    if kind in (Kind.TEXT, Kind.UNUSED):
        return Converted(_objects([_text(cell, column, style) for cell in distinct])[codes])
    values, unreadable = _split([_number(cell, kind, style.decimal) for cell in distinct])
    return Converted(_typed(values, column)[codes], unreadable[codes])


def _objects(values: list[Any]) -> Array:
    return np.fromiter(values, object, len(values))


def _split(values: list[Any]) -> tuple[Array, Array]:
    unreadable = np.array([value is _UNREADABLE for value in values])
    return np.where(unreadable, np.nan, _objects(values)), unreadable


def _typed(values: Array, column: Column) -> Any:
    """One dtype for the whole file, whatever this chunk holds."""
    if column.kind == Kind.NUMBER:
        return values.astype(float)
    if column.filled:  # It has blanks somewhere.
        return pd.array(values, "Int64") if column.kind == Kind.INTEGER else values
    whole = np.where(pd.isna(values), 0, values)
    return whole.astype(np.int64 if column.kind == Kind.INTEGER else bool)


def _all_plain_numbers(cells: pd.Series, style: Style) -> Array | None:
    if cells.dtype.kind in "fiub":
        # A float32 column keeps its type: scaling it as float64 would round differently.
        single = cells.dtype == np.float32
        return np.asarray(cells.to_numpy(np.float32 if single else float, na_value=np.nan))
    if style.typed or style.decimal == ",":
        return None
    texts = cells.to_numpy()
    try:
        numbers: Array = texts.astype(float)
    except ValueError:
        return None
    return None if "_" in "".join(texts) else numbers  # Python reads 1_2 as twelve.


def _number(cell: Any, kind: Kind, decimal: str | None) -> Any:
    if cell is None:
        return np.nan
    if isinstance(cell, str):
        number = parse_number(cell, decimal)
    else:
        number = float(cell) if hasattr(cell, "__float__") else None
    if number is None:
        return _UNREADABLE
    if kind == Kind.NUMBER or number != number:
        return number
    if not number.is_integer() or (kind == Kind.BOOLEAN and number not in (0, 1)):
        return _UNREADABLE
    if kind == Kind.BOOLEAN:
        return bool(number)
    return int(cell) if str(cell).strip().lstrip("+-").isdecimal() else int(number)


def _text(cell: Any, column: Column, style: Style) -> Any:
    if column.blank is not None:
        return column.blank if cell is None else str(cell)
    if cell is None or (not style.typed and cell in MISSING and cell not in column.levels):
        return np.nan
    return cell if column.kind == Kind.UNUSED else str(plain(cell))


def _dates(codes: Array, distinct: list[Any], spelling: str) -> Converted:
    texts = ["" if cell is None else str(cell) for cell in distinct]
    dates = parse_dates(texts, spelling)
    unreadable = dates.isna().to_numpy() & [text.strip() not in MISSING for text in texts]
    return Converted(dates.array[codes], unreadable[codes])


class _LevelMatcher:
    """Finds the level that a cell stands for."""

    def __init__(self, column: Column, style: Style) -> None:
        self._column, self._style = column, style
        blanks = [level for level in column.levels if pd.isna(level)]
        levels = [level for level in column.levels if not pd.isna(level)]
        self._knows_blank = bool(blanks)
        self._exact = {level: level for level in levels}
        self._has_text = not levels or any(isinstance(level, str) for level in levels)
        self._as_float = column.numeric and all(
            isinstance(level, str) or abs(level) < _EXACT for level in levels
        )
        self._similar: dict[Any, list[Any]] | None = None
        # Training on `astype(str)` turns blanks into the text 'nan'.
        self._blank = column.blank
        if column.blank is None:
            self._blank = blanks[0] if blanks else self._exact.get("nan", np.nan)
        self._respelled: dict[str, str] = {}

    def convert(self, codes: Array, distinct: list[Any]) -> Converted:
        values, unreadable = _split([self._level(cell) for cell in distinct])
        expects_blank = self._column.filled or self._knows_blank
        unseen = np.array(
            [not expects_blank if pd.isna(value) else value not in self._exact for value in values]
        )
        # CatBoost's levels are only those that could be found by trial.
        unseen &= ~unreadable & (self._column.kind != Kind.LABEL)
        if self._as_float and not any(isinstance(level, str) for level in self._exact):
            values = values.astype(float)
        return Converted(values[codes], unreadable[codes], unseen[codes], self._respelled)

    def _level(self, cell: Any) -> Any:
        if cell is None:
            return self._blank
        if cell in self._exact:
            return self._exact[cell]
        text = str(plain(cell))
        is_blank = not self._style.typed and text.strip() in MISSING
        if is_blank and (self._knows_blank or not text.strip()):
            return self._blank
        fits = self._fitting(text)
        if len(fits) == 1:
            if isinstance(fits[0], str) and fits[0] != text:
                self._respelled[text] = fits[0]
            return fits[0]
        if is_blank and (self._column.kind != Kind.LABEL or self._column.blank):
            return self._blank
        if self._has_text and not self._column.numeric:
            return text
        number = parse_number(text, self._style.decimal)
        return _UNREADABLE if number is None else number if number != number else plain(number)

    def _fitting(self, text: str) -> list[Any]:
        if self._similar is None:
            self._similar = defaultdict(list)
            for level in self._exact:
                for key in _keys(str(plain(level)), "."):
                    self._similar[key].append(level)
        keys = _keys(text, self._style.decimal)
        return next((self._similar[key] for key in keys if key in self._similar), [])


def _keys(text: str, decimal: str | None) -> list[Any]:
    """Spellings that stay the same when case, spacing or a number's format changes."""
    number = parse_number(text, decimal)
    if number is None or not abs(number) < _EXACT:
        return [loose(text)]
    # As float32 too, since levels stored in that type are not the decimals in the file.
    return [number, ("single", np.float32(number))] if not number.is_integer() else [number]
