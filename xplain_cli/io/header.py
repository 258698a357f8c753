"""Find a CSV file's separator and header line."""

import csv
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from xplain_cli.core.errors import XplainError
from xplain_cli.core.text import name_key
from xplain_cli.io.numbers import is_number

# A comma comes last: it also turns up in decimals and titles, so it loses ties.
_SEPARATORS = "\t;|,"
HEADER_LINES = 60  # how far down the header may be
# Scores that stand in for the share of regular lines, where there is none to measure.
_SCORE_OF_ONE_COLUMN = 0.1  # for a comma, so that a file with one column counts as plain CSV
_SCORE_OF_HEADER_ALONE = 0.2  # Several names with no rows below still beat that.


class Layout(NamedTuple):
    """How a CSV file is laid out."""

    sep: str
    header_line: int  # counting from 0
    header: list[str]
    # The numbers of fields that a line may have, if those past the header are empty.
    widths: set[int]


class _Record(NamedTuple):
    line: int  # the number of its first line
    fields: list[str]


class _Reading(NamedTuple):
    """The start of a file as one separator cuts it."""

    sep: str
    records: list[_Record]  # from the header on
    matches: int  # how many of the expected names the header has
    regularity: float


def is_empty(fields: Sequence[str]) -> bool:
    return not "".join(fields).strip()


def find_layout(
    name: str, lines: list[str], expected: Sequence[str], sep: str | None, header_first: bool
) -> Layout:
    """Find the separator and the header from a file's first `lines`.

    The `expected` column names decide. Failing that, the shape of the lines does. A `sep` that is
    given is the only one tried. With `header_first`, no line is passed over as a title.
    """
    keys = {name_key(column) for column in expected}
    readings = []
    for candidate in sep or _SEPARATORS:
        records = _split(lines, candidate)
        if records:
            readings.append(_from_header(records, candidate, keys, header_first))
    if not readings:
        raise XplainError(f"{name} is empty", "give a table with a header line and rows")
    best = max(readings, key=lambda reading: (reading.matches, reading.regularity))

    names = best.records[0].fields
    body = [record.fields for record in best.records[1:]]
    if not best.matches and _holds_data(names):
        raise XplainError(
            f"{name} starts with numbers, not with column names", "add a header line above them"
        )
    # The data may reach further than the names do.
    width = max(map(_filled_width, [names, *(fields[: len(names)] for fields in body)]))
    header = [field if field.strip() else f"Unnamed: {i}" for i, field in enumerate(names)]
    commonest = Counter(map(len, body)).most_common(1)
    widths = {len(names), *(size for size, _ in commonest if size > width)}
    return Layout(best.sep, best.records[0].line, header[:width], widths)


def _from_header(records: list[_Record], sep: str, keys: set[str], header_first: bool) -> _Reading:
    """Take as the header the first record with the most `keys`, or with none the first full one."""
    matches = []
    for record in records[: 1 if header_first else HEADER_LINES]:
        matches.append(len(keys.intersection(map(name_key, record.fields))) if keys else 0)
        if matches[-1] == len(keys):  # No later line can do better.
            break
    most = max(matches)
    start = matches.index(most) if most or header_first else _first_full_line(records)
    return _Reading(sep, records[start:], most, _regularity(records[start:], sep))


def _split(lines: list[str], sep: str) -> list[_Record]:
    """The records that a separator gives, without empty ones or Excel's line "sep=;"."""
    reader = csv.reader(lines, delimiter=sep)
    records = []
    line = 0
    try:
        for fields in reader:
            if not is_empty(fields) and not lines[line].lower().lstrip('"').startswith("sep="):
                records.append(_Record(line, fields))
            line = reader.line_num
    except csv.Error:
        pass  # The full read reports it, with the line.
    return records


def _filled_width(fields: list[str]) -> int:
    """The number of fields up to the last one that is not blank."""
    return next((width for width in range(len(fields), 0, -1) if fields[width - 1].strip()), 0)


def _first_full_line(records: list[_Record]) -> int:
    """The index of the first record that is as full as most, which is taken for the header.

    A title fills fewer cells. The first cell is not counted, since a saved index has no name.
    """
    usual = Counter(_filled_width(fields) for _, fields in records[::-1]).most_common(1)[0][0]
    for index, (_, fields) in enumerate(records):
        if sum(bool(field.strip()) for field in fields[1:]) >= usual - 1:
            return index
    return 0


def _regularity(records: list[_Record], sep: str) -> float:
    """The share of lines that this separator cuts into as many fields as the header."""
    width = len(records[0].fields)
    if width < 2:
        return _SCORE_OF_ONE_COLUMN if sep == "," else 0.0
    even = [len(fields) >= width and is_empty(fields[width:]) for _, fields in records[1:]]
    return sum(even) / len(even) if even else _SCORE_OF_HEADER_ALONE


def _holds_data(fields: list[str]) -> bool:
    """Whether a supposed header is all numbers, other than 0, 1, 2 and so on."""
    filled = [field.strip() for field in fields if field.strip()]
    counting = [str(index) for index in range(len(filled))]  # pandas' names for an array's columns
    return all(map(is_number, filled)) and filled != counting
