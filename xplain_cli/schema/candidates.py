"""Candidate types for a column on which the model is silent, judged by the column's cells."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from xplain_cli.io.numbers import MISSING, parse_number
from xplain_cli.models.column import Column, Kind
from xplain_cli.schema.dates import FORMATS, formats_of
from xplain_cli.schema.reader import Reader, distinct_cells

_INTEGER = re.compile(r"\s*[+-]?\d{1,18}\s*")
_EXAMPLES = 500


@dataclass
class Profile:
    """What one column's cells look like, over every chunk of every text table."""

    numbers: int = 0
    words: int = 0
    blanks: bool = False
    integers: bool = True
    booleans: bool = True
    examples: list[str] = field(default_factory=list)
    date_formats: dict[str, list[str]] = field(default_factory=dict)  # that fit, by table

    def add(self, table: str, cells: Sequence[Any], decimal: str | None) -> None:
        texts = [cell for cell in cells if cell.strip() not in MISSING]
        self.blanks |= len(texts) < len(cells)
        self.examples += texts[: _EXAMPLES - len(self.examples)]
        numbers = sum(parse_number(text, decimal) is not None for text in texts)
        self.numbers += numbers
        self.words += len(texts) - numbers
        self.integers &= all(map(_INTEGER.fullmatch, texts))
        self.booleans &= all(text.strip().lower() in ("true", "false") for text in texts)
        formats = self.date_formats.get(table, FORMATS) if not self.numbers else ()
        self.date_formats[table] = formats_of(texts, formats)

    @property
    def dates(self) -> bool:
        return self.words > 0 and all(self.date_formats.values())


def profile_columns(readers: Sequence[Reader], kind: Kind) -> dict[int, Profile]:
    """Profile the columns of one kind in full, since a word or a blank may come late."""
    wanted = [index for index, column in enumerate(readers[0].columns) if column.kind == kind]
    profiles: dict[int, Profile] = {}
    for reader in readers:
        for raw in reader.source.chunks() if wanted and not reader.source.typed else ():
            for index in wanted:
                cells = distinct_cells(raw, reader.positions[index])
                profiles.setdefault(index, Profile()).add(reader.source.name, cells, reader.decimal)
    return profiles


def candidates(column: Column, profile: Profile | None, known: Sequence[Any]) -> list[Column]:
    """Ways to read the column, the likeliest first.

    `known` holds the levels that an encoder deeper in the model has under this column's name.
    """
    if column.kind == Kind.TEXT:  # A vectorizer takes no blanks, and 'NA' is a word to it.
        return [column if column.filled else replace(column, blank="")]
    if column.kind != Kind.UNKNOWN:
        return [column]
    if profile is None:
        return [replace(column, kind=Kind.AS_GIVEN)]
    words = tuple(level for level in (*column.levels, *known) if isinstance(level, str))
    text = Column(Kind.TEXT, words, name=column.name)
    number = replace(text, kind=Kind.NUMBER)
    if profile.words:
        # Most values reach the encoder as they are, so the rest can be matched to its levels.
        if 2 * len(set(known).intersection(profile.examples)) > len(set(profile.examples)):
            return [replace(text, kind=Kind.LEVELS, filled=True), text]
        formats = next(iter(profile.date_formats.values()))
        others = [replace(text, kind=Kind.DATE, date_format=formats[0])] if profile.dates else []
        return [text, *others, *([number] if profile.numbers > profile.words else [])]
    typed = number
    if profile.numbers and profile.booleans:
        typed = replace(text, kind=Kind.BOOLEAN, filled=profile.blanks)
    elif profile.numbers and profile.integers and not profile.blanks:
        typed = replace(text, kind=Kind.INTEGER)

    def recognised(spell: Any) -> int:
        return len(set(words).intersection(spell(cell) for cell in profile.examples))

    # A step such as `astype(str)` shows through in how the encoder spells its levels.
    by_text = recognised(str)
    if profile.numbers and profile.integers:
        by_integer = recognised(lambda cell: str(int(cell)))
        if by_text > by_integer:
            return [text, typed]
        if profile.blanks and by_integer > recognised(lambda cell: str(float(cell))):
            return [replace(text, kind=Kind.INTEGER, filled=True), typed]
    elif profile.booleans and by_text > recognised(lambda cell: cell.strip().title()):
        return [text, typed]
    return [typed, text]
