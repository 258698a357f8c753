"""Dates as people write them."""

from collections.abc import Sequence

import pandas as pd

from xplain_cli.errors import XplainError
from xplain_cli.text import quote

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
FORMATS = (ISO, *(day + time for time in _TIMES for day in _DAYS))


def parse_dates(texts: Sequence[str], date_format: str) -> pd.Series:
    """NaT where a text is not in that format."""
    cells = pd.Series([text.strip() for text in texts], dtype=object)
    try:
        return pd.to_datetime(cells, format=date_format, errors="coerce")
    except ValueError:  # several time zones
        return pd.to_datetime(cells, format=date_format, errors="coerce", utc=True)


def formats_of(texts: Sequence[str], candidates: Sequence[str]) -> list[str]:
    """The candidates that read every one of these texts as a date."""
    if not texts:
        return list(candidates)
    if not 6 <= len(texts[0]) <= 40 or sum(map(str.isdigit, texts[0])) < 3:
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
