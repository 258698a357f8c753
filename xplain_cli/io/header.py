"""Find a CSV file's separator and header line."""

import csv
from collections import Counter
from collections.abc import Sequence

from xplain_cli.core.errors import XplainError
from xplain_cli.core.text import name_key
from xplain_cli.io.numbers import is_number

# A comma comes last: it also turns up in decimals and titles, so it loses ties.
_SEPARATORS = "\t;|,"
HEADER_LINES = 60  # how far down the header may be
_Record = tuple[int, list[str]]  # the number of its first line, and its fields


def is_empty(fields: Sequence[str]) -> bool:
    return not "".join(fields).strip()


def find_layout(
    name: str, lines: list[str], expected: Sequence[str], sep: str | None, header_first: bool
) -> tuple[str, int, list[str], set[int]]:
    """The separator, the header's line number, its names, and the numbers of fields on a line.

    The `expected` column names decide. Failing that, the shape of the first lines does.
    """
    keys = {name_key(column) for column in expected}
    best: tuple[tuple[int, float], str, list[_Record]] | None = None
    for candidate in sep or _SEPARATORS:
        records = _split(lines, candidate)
        if not records:
            continue
        matched = []
        for _, fields in records[: 1 if header_first else HEADER_LINES]:
            matched.append(len(keys.intersection(map(name_key, fields))) if keys else 0)
            if matched[-1] == len(keys):  # No later line can do better.
                break
        start = matched.index(max(matched))
        if not max(matched) and not header_first:
            start = _first_full_line(records)
        score = (max(matched), _regularity(records[start:], candidate))
        if best is None or score > best[0]:
            best = (score, candidate, records[start:])
    if best is None:
        raise XplainError(f"{name} is empty", "give a table with a header line and rows")
    (matches, _), sep, ((line, top), *body) = best
    if not matches and _holds_data(top):
        raise XplainError(
            f"{name} starts with numbers, not with column names", "add a header line above them"
        )
    # The data may reach further than the names do.
    width = max(map(_filled_width, [top, *(fields[: len(top)] for _, fields in body)]))
    header = [field if field.strip() else f"Unnamed: {i}" for i, field in enumerate(top)]
    usual = Counter(len(fields) for _, fields in body).most_common(1)
    widths = {len(top), *(size for size, _ in usual if size > width)}
    return sep, line, header[:width], widths


def _split(lines: list[str], sep: str) -> list[_Record]:
    reader = csv.reader(lines, delimiter=sep)
    records, line = [], 0
    try:
        for fields in reader:
            if not is_empty(fields) and not lines[line].lower().lstrip('"').startswith("sep="):
                records.append((line, fields))
            line = reader.line_num
    except csv.Error:
        pass  # The full read reports it, with the line.
    return records


def _filled_width(fields: list[str]) -> int:
    return next((width for width in range(len(fields), 0, -1) if fields[width - 1].strip()), 0)


def _first_full_line(records: list[_Record]) -> int:
    """Where the header is. Titles fill fewer cells, and a saved index has no name."""
    usual = Counter(_filled_width(fields) for _, fields in records[::-1]).most_common(1)[0][0]
    for index, (_, fields) in enumerate(records):
        if sum(bool(field.strip()) for field in fields[1:]) >= usual - 1:
            return index
    return 0


def _regularity(records: list[_Record], sep: str) -> float:
    """The share of lines that this separator cuts into as many fields as the header."""
    width = len(records[0][1])
    if width < 2:
        return 0.1 if sep == "," else 0.0
    even = [len(fields) >= width and is_empty(fields[width:]) for _, fields in records[1:]]
    return sum(even) / len(even) if even else 0.2


def _holds_data(fields: list[str]) -> bool:
    filled = [field.strip() for field in fields if field.strip()]
    counting = [str(index) for index in range(len(filled))]  # pandas' names for an array's columns
    return all(map(is_number, filled)) and filled != counting
