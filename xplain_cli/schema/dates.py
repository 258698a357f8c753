"""Dates as people write them."""

import re
from collections.abc import Sequence
from contextlib import suppress

import numpy as np
import pandas as pd

from xplain_cli.core.errors import XplainError
from xplain_cli.core.text import quote

ISO = "ISO8601"
_DAYS = [
    *(
        f"{a}{mark}{b}{mark}{year}"
        for a, b in (("%d", "%m"), ("%m", "%d"))
        for mark in "/.-"
        for year in ("%Y", "%y")
    ),
    *("%Y/%m/%d", "%Y.%m.%d", "%d %b %Y", "%d %B %Y", "%d-%b-%Y", "%d-%b-%y"),
    *("%b %d, %Y", "%B %d, %Y", "%b %d %Y", "%B %d %Y"),
]
_TIMES = ("", " %H:%M", " %H:%M:%S", " %I:%M %p", " %I:%M:%S %p")
# Dates as numbers: the origin, the seconds in a unit, and the least and greatest plausible value.
SERIALS = {
    "Excel's day numbers": ("1899-12-30", 86400, 1000, 80_000),
    "Unix seconds": ("1970-01-01", 1, 1e8, 4e9),
    "Unix milliseconds": ("1970-01-01", 1e-3, 1e11, 4e12),
}
FORMATS = (ISO, *(day + time for time in _TIMES for day in _DAYS), *SERIALS)


def parse_dates(texts: Sequence[str], date_format: str) -> pd.Series:
    """NaT where a text is not in that format."""
    cells = pd.Series([text.strip() for text in texts], dtype=object)
    if date_format in SERIALS:
        origin, unit, least, greatest = SERIALS[date_format]
        numbers = pd.to_numeric(cells.str.replace(",", "."), errors="coerce").astype(float)
        seconds = np.round(numbers.where(numbers.between(least, greatest)) * unit)
        return pd.Timestamp(origin) + pd.to_timedelta(seconds, "s")
    if date_format == ISO and pd.__version__ < "2":  # There, one ISO format stands for all.
        date_format = "%Y-%m-%dT%H:%M:%S"
    with suppress(ValueError):  # Several time zones raise this, or give objects.
        if (dates := pd.to_datetime(cells, format=date_format, errors="coerce")).dtype != object:
            return dates
    return pd.to_datetime(cells, format=date_format, errors="coerce", utc=True)


def formats_of(texts: Sequence[str], candidates: Sequence[str]) -> list[str]:
    """The candidates that read every one of these texts as a date."""
    if not texts:
        return list(candidates)
    if re.fullmatch(r"\s*[+-]?[\d,]*\.?\d*(e[+-]?\d+)?\s*", texts[0]):
        first = pd.to_numeric(texts[0].replace(",", "."), errors="coerce")
        fitting = [name for name, (*_, least, most) in SERIALS.items() if least <= first <= most]
        is_compact = re.fullmatch(r"\s*(19|20)\d{6}\s*", texts[0])  # ISO's 20240325
        candidates = [
            each for each in candidates if each in fitting or (each == ISO and is_compact)
        ]
    elif not 6 <= len(texts[0]) <= 40 or sum(map(str.isdigit, texts[0])) < 3:
        return []
    quick = [each for each in candidates if parse_dates(texts[:1], each).notna().all()]
    return [each for each in quick if parse_dates(texts, each).notna().all()]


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
