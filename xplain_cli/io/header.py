"""Find a CSV file's separator and header line."""

import csv
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from xplain_cli.errors import XplainError
from xplain_cli.io.numbers import is_number
from xplain_cli.text import name_key

# A comma comes last: it also turns up in decimals and titles, so it loses ties.
_SEPARATORS = "\t;|,"


@dataclass(frozen=True)
class Layout:
    sep: str
    lines_above: int
    header: list[str]
    widths: frozenset[int]  # fields on a line, counting trailing separators


@dataclass(frozen=True)
class _Record:
    line: int
    fields: list[str]


def is_empty(fields: Sequence[str]) -> bool:
    return not "".join(fields).strip()


def find_layout(
    name: str, lines: list[str], expected: Sequence[str], sep: str | None, header_first: bool
) -> Layout:
    """The model's column names settle it. Failing that, the shape of the first lines does."""
    keys = {name_key(column) for column in expected}
    best: tuple[tuple[int, float], str, list[_Record]] | None = None
    for candidate in sep or _SEPARATORS:
        records = _split(lines, candidate)
        if not records:
            continue
        matched = [
            len(keys.intersection(map(name_key, record.fields))) if keys else 0
            for record in records[: 1 if header_first else 60]
        ]
        start = matched.index(max(matched))
        if not max(matched) and not header_first:
            start = _first_full_line(records)
        score = (max(matched), _regularity(records[start:], candidate))
        if best is None or score > best[0]:
            best = (score, candidate, records[start:])
    if best is None:
        raise XplainError(f"{name} is empty", "give a table with a header line and rows")
    (matches, _), sep, (top, *body) = best
    if not matches and _holds_data(top.fields):
        raise XplainError(
            f"{name} starts with numbers, not with column names", "add a header line above them"
        )
    width = max(_filled_width(top.fields), *(0, *_named_nowhere(top, body)))
    header = [field if field.strip() else f"Unnamed: {i}" for i, field in enumerate(top.fields)]
    usual = Counter(len(record.fields) for record in body).most_common(1)
    widths = {len(top.fields), *(size for size, _ in usual if size > width)}
    return Layout(sep, top.line, header[:width], frozenset(widths))


def _split(lines: list[str], sep: str) -> list[_Record]:
    reader = csv.reader(lines, delimiter=sep)
    records, line = [], 0
    try:
        for fields in reader:
            if not is_empty(fields) and not lines[line].lower().lstrip('"').startswith("sep="):
                records.append(_Record(line, fields))
            line = reader.line_num
    except csv.Error:
        pass  # The full read reports it, with the line.
    return records


def _filled_width(fields: list[str]) -> int:
    return max((index + 1 for index, field in enumerate(fields) if field.strip()), default=0)


def _named_nowhere(top: _Record, body: list[_Record]) -> list[int]:
    """How far the data reach under a header that ends in empty names."""
    return [_filled_width(record.fields[: len(top.fields)]) for record in body]


def _first_full_line(records: list[_Record]) -> int:
    """Titles fill fewer cells than the header. A saved index leaves its first name empty."""
    usual = Counter(_filled_width(record.fields) for record in records[::-1]).most_common(1)[0][0]
    for index, record in enumerate(records):
        if sum(bool(field.strip()) for field in record.fields[1:]) >= usual - 1:
            return index
    return 0


def _regularity(records: list[_Record], sep: str) -> float:
    """The share of lines that this separator cuts into as many fields as the header."""
    width = len(records[0].fields)
    if width < 2:
        return 0.1 if sep == "," else 0.0
    even = [len(r.fields) >= width and is_empty(r.fields[width:]) for r in records[1:]]
    return sum(even) / len(even) if even else 0.2


def _holds_data(fields: list[str]) -> bool:
    filled = [field.strip() for field in fields if field.strip()]
    counting = [str(index) for index in range(len(filled))]  # pandas' names for an array's columns
    return all(map(is_number, filled)) and filled != counting
