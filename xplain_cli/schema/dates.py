"""Recognise and parse dates in the formats that people and spreadsheets write."""

import re
from collections.abc import Sequence
from contextlib import suppress
from itertools import product
from typing import NamedTuple

import numpy as np
import pandas as pd

from xplain_cli.core.errors import XplainError
from xplain_cli.core.text import quote


class _Serial(NamedTuple):
    """A way to write a date as a number."""

    origin: str
    seconds: float  # in one unit
    # The range of numbers that are plausible as dates.
    least: float
    greatest: float


ISO = "ISO8601"
_DAY_AND_MONTH = (("%d", "%m"), ("%m", "%d"))
_DAYS = [
    *(
        f"{first}{mark}{second}{mark}{year}"
        for (first, second), mark, year in product(_DAY_AND_MONTH, "/.-", ("%Y", "%y"))
    ),
    *("%Y/%m/%d", "%Y.%m.%d", "%d %b %Y", "%d %B %Y", "%d-%b-%Y", "%d-%b-%y"),
    *("%b %d, %Y", "%B %d, %Y", "%b %d %Y", "%B %d %Y"),
]
_TIMES = ("", " %H:%M", " %H:%M:%S", " %I:%M %p", " %I:%M:%S %p")
SERIALS = {
    "Excel's day numbers": _Serial("1899-12-30", 86400, 1000, 80_000),
    "Unix seconds": _Serial("1970-01-01", 1, 1e8, 4e9),
    "Unix milliseconds": _Serial("1970-01-01", 1e-3, 1e11, 4e12),
}
FORMATS = (ISO, *(day + time for time in _TIMES for day in _DAYS), *SERIALS)


def parse_dates(texts: Sequence[str], date_format: str) -> pd.Series:
    """The texts as dates in one of the `FORMATS`, with NaT where a text does not fit it."""
    cells = pd.Series([text.strip() for text in texts], dtype=object)
    if date_format in SERIALS:
        origin, unit, least, greatest = SERIALS[date_format]
        numbers = pd.to_numeric(cells.str.replace(",", "."), errors="coerce").astype(float)
        seconds = np.round(numbers.where(numbers.between(least, greatest)) * unit)
        return pd.Timestamp(origin) + pd.to_timedelta(seconds, "s")
    if date_format == ISO and pd.__version__ < "2":  # There, one ISO format stands for all.
        date_format = "%Y-%m-%dT%H:%M:%S"
    with suppress(ValueError):  # Several time zones raise this, or give objects.
        dates = pd.to_datetime(cells, format=date_format, errors="coerce")
        if dates.dtype != object:
            return dates
    return pd.to_datetime(cells, format=date_format, errors="coerce", utc=True)


def formats_of(texts: Sequence[str], candidates: Sequence[str]) -> list[str]:
    """The candidate formats that read every one of these texts as a date."""
    if not texts:
        return list(candidates)
    # Parsing is slow, so the first text rules out what it can.
    first = texts[0]
    if re.fullmatch(r"\s*[+-]?[\d,]*\.?\d*(e[+-]?\d+)?\s*", first):
        number = pd.to_numeric(first.replace(",", "."), errors="coerce")
        possible = [
            name for name, serial in SERIALS.items() if serial.least <= number <= serial.greatest
        ]
        if re.fullmatch(r"\s*(19|20)\d{6}\s*", first):  # ISO's 20240325
            possible.append(ISO)
        candidates = [name for name in candidates if name in possible]
    elif not 6 <= len(first) <= 40 or sum(map(str.isdigit, first)) < 3:
        return []  # It is too short, too long or has too few digits to be a date.
    fit_first = [name for name in candidates if parse_dates(texts[:1], name).notna().all()]
    return [name for name in fit_first if parse_dates(texts, name).notna().all()]


def check_unambiguous(column: str, texts: Sequence[str], formats: Sequence[str]) -> None:
    """Refuse texts that the formats read as different dates. ISO dates are never ambiguous."""
    if ISO in formats:
        return
    first = parse_dates(texts, formats[0])
    for other in formats[1:]:
        differs = (parse_dates(texts, other) != first).to_numpy()
        if differs.any():
            raise XplainError(
                f"In column {quote(column)}, {quote(texts[differs.argmax()])} could have the day "
                "or the month first",
                "write the dates as YYYY-MM-DD",
            )
