"""List the ways to read a column whose type the model did not store, going by its cells.

A reading is a `Column`: how to convert the cells, such as to numbers, dates or lower-case text.
"""

import re
import unicodedata
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from operator import methodcaller
from typing import Any

import numpy as np
import pandas as pd

from xplain_cli.core.records import plain
from xplain_cli.io.numbers import MISSING, currency_of, parse_number
from xplain_cli.models.column import Column, Kind
from xplain_cli.schema.dates import FORMATS, formats_of
from xplain_cli.schema.reader import Reader, distinct_cells

# Readings by name, the likeliest first. Those of one name can be tried on many columns at once.
Candidates = dict[str, Column]

LEADING_ZERO = re.compile(r"\s*0\d+\s*")
_INTEGER = re.compile(r"\s*[+-]?\d{1,18}\s*")
_EXAMPLES = 500  # the most distinct cells that a profile keeps; with fewer, it has them all
_STRINGS = pd.Series(["a"]).dtype  # object before pandas 3
_CASES = {"stripped": str, "lower": str.lower, "upper": str.upper, "title": str.title}


@dataclass
class Profile:
    """What one column's cells look like, over every chunk of every text table."""

    numbers: int = 0  # how many cells are numbers, counting equal ones once in each chunk
    words: int = 0  # likewise for the other cells that are not blank
    integers: bool = True  # Every cell that is not blank is a whole number.
    booleans: bool = True  # Every cell that is not blank is 'true' or 'false'.
    blanks: set[str] = field(default_factory=set)  # such as '' and 'NA'
    examples: dict[str, float | None] = field(default_factory=dict)  # cells, and their numbers
    date_formats: dict[str, list[str]] = field(default_factory=dict)  # that fit, by table

    def add(self, table: str, cells: Sequence[Any], decimal: str | None) -> None:
        """Take in the distinct cells of one chunk of the named table."""
        texts = [cell for cell in cells if cell.strip() not in MISSING]
        self.blanks |= set(cells).difference(texts)
        values = [parse_number(text, decimal) for text in texts]
        room = _EXAMPLES - len(self.examples)
        self.examples.update(zip(texts[:room], values, strict=False))
        self.words += values.count(None)
        self.numbers += len(texts) - values.count(None)
        self.integers &= all(map(_INTEGER.fullmatch, texts))
        self.booleans &= all(text.strip().lower() in ("true", "false") for text in texts)
        self.date_formats[table] = formats_of(texts, self.date_formats.get(table, FORMATS))

    @property
    def dates(self) -> bool:
        """Whether, in each table, some date format fits every cell."""
        return bool(self.examples) and all(self.date_formats.values())


def profile_columns(readers: Sequence[Reader]) -> dict[int, Profile]:
    """By index, a profile of each column whose reading is open, from the tables that are text.

    Every chunk is read, since a word may come late in a column of numbers.
    """
    wanted = [index for index, column in enumerate(readers[0].columns) if _needs_profile(column)]
    profiles: dict[int, Profile] = {}
    for reader in readers:
        if not wanted or reader.source.typed:
            continue
        for raw in reader.source.chunks():
            for index in wanted:
                cells = distinct_cells(raw, reader.positions[index])
                profiles.setdefault(index, Profile()).add(reader.source.name, cells, reader.decimal)
    return profiles


def _needs_profile(column: Column) -> bool:
    may_be_category = column.kind == Kind.TEXT and column.filled
    return column.kind in (Kind.UNKNOWN, Kind.DATE) or _has_date_levels(column) or may_be_category


def _has_date_levels(column: Column) -> bool:
    first = column.levels[0] if column.levels and column.kind == Kind.LEVELS else None
    return isinstance(first, np.datetime64 | pd.Timestamp)


def typed_like(column: Column, dtype: Any) -> Column:
    """How to read a column of text so that it gets the `dtype` of a typed table."""
    if isinstance(dtype, pd.CategoricalDtype):
        return replace(
            column, kind=Kind.LEVELS, levels=tuple(dtype.categories), filled=True, dtype=dtype
        )
    kinds = {
        "f": Kind.NUMBER,
        "i": Kind.INTEGER,
        "u": Kind.INTEGER,
        "b": Kind.BOOLEAN,
        "M": Kind.DATE,
    }
    kind = kinds.get(dtype.kind, Kind.TEXT)
    keep = isinstance(dtype, pd.StringDtype) or dtype == np.float32
    nullable = kind == Kind.INTEGER and not isinstance(dtype, np.dtype)
    return replace(column, kind=kind, filled=nullable, dtype=dtype if keep else None)


def candidates(column: Column, profile: Profile | None, known: Sequence[Any]) -> Candidates:
    """The ways to read a column. The likeliest is what pandas would have read for training.

    `known` holds the levels that an encoder deeper in the model has under this column's name.
    """
    if column.kind == Kind.TEXT and not column.filled:
        return {"stored": replace(column, blank="")}  # To a vectorizer, even 'NA' is a word.
    if column.kind == Kind.TEXT:  # A signature declares a pandas category as text too.
        others = candidates(replace(column, kind=Kind.UNKNOWN), profile, known)
        return {"stored": column} | {name: others[name] for name in others if "category" in name}
    if _has_date_levels(column):
        return {"stored": replace(column, kind=Kind.DATE)}
    if column.kind != Kind.UNKNOWN:
        return {"stored": column}
    if profile is None:
        return {"stored": replace(column, kind=Kind.AS_GIVEN)}
    words = tuple(level for level in (*column.levels, *known) if isinstance(level, str))
    bare = Column(Kind.TEXT, words, name=column.name)
    readings = _of_words(bare, profile) if profile.words else _of_numbers(bare, profile)
    if profile.dates:
        readings["date" if profile.words else "serial date"] = replace(
            bare, kind=Kind.DATE, levels=()
        )
    if len(profile.examples) < _EXAMPLES and (profile.words or profile.integers):
        values = profile.examples if profile.words else map(plain, profile.examples.values())
        dtype = pd.CategoricalDtype(sorted(set(values)))
        readings["category" if profile.words else "coded category"] = typed_like(bare, dtype)
    return readings


def _of_words(bare: Column, profile: Profile) -> Candidates:
    """The readings of a column that has words. `bare` reads it as text, with no `dtype`."""
    text = replace(bare, dtype=_STRINGS)
    examples = list(profile.examples)
    # Most values reach the encoder as they are, so the rest can be matched to its levels.
    if 2 * len(set(bare.levels).intersection(examples)) > len(examples):
        return {
            "levels": replace(text, kind=Kind.LEVELS, filled=True),
            "text": text,
            "object": bare,
        }
    readings = {"text": text}
    if profile.numbers > profile.words or currency_of(examples):
        readings["number"] = replace(bare, kind=Kind.NUMBER)
    readings |= _respellings(text, profile, _CASES)
    if text != bare:
        readings["object"] = bare
    return readings


def _respellings(text: Column, profile: Profile, changes: Mapping[str, Any]) -> Candidates:
    """A reading for each of the `changes` that alters some cell."""
    spellers = {name: partial(_respell, change) for name, change in changes.items()}
    return {
        name: replace(text, respell=respell)
        for name, respell in spellers.items()
        if any(respell(cell) != cell for cell in profile.examples)
    }


def _respell(change: Callable[[str], str], cell: str) -> str:
    return change(unicodedata.normalize("NFC", cell.strip()))


def _of_numbers(bare: Column, profile: Profile) -> Candidates:
    """The readings of a column with only numbers, truth values and blanks, the likeliest first."""
    text = replace(bare, dtype=_STRINGS)
    number = replace(bare, kind=Kind.NUMBER)
    has_blanks = bool(profile.blanks)
    integer = replace(bare, kind=Kind.INTEGER, filled=has_blanks)

    def recognised(spell: Callable[[str], object]) -> int:
        """How many of the encoder's levels the cells match, if they are spelled this way.

        A step such as `astype(str)` shows through in how the encoder spells its levels.
        """
        return len(set(bare.levels).intersection(map(str, map(spell, profile.examples))))

    if not profile.numbers:
        return {"number": number, "text": text}
    if profile.booleans:
        readings = {"boolean": replace(integer, kind=Kind.BOOLEAN), "text": text}
        readings |= _respellings(text, profile, _CASES)
        is_text = recognised(str) > recognised(lambda cell: cell.strip().title())
        return {"text": text} | readings if is_text else readings
    if not profile.integers:
        whole = all(value is not None and value.is_integer() for value in profile.examples.values())
        return {"number": number, "text": text} | ({"integer": integer} if whole else {})

    # Whole numbers. The likeliest reading goes in first, and keeps that place.
    if recognised(str) > recognised(int):
        readings = {"text": text}
    elif recognised(int) > recognised(float) or not has_blanks:
        readings = {"integer": integer}
    else:
        readings = {"number": number}  # With blanks, pandas reads them as floats.
    readings |= {"integer": integer, "number": number, "text": text}
    padded = {f"{width} digits": methodcaller("zfill", width) for width in (2, 3, 4, 5)}
    return readings | _respellings(text, profile, {"stripped": str} | padded)
