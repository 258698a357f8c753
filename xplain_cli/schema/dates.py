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
SPELLINGS = (ISO, *(day + time for time in _TIMES for day in _DAYS))


def parse_dates(texts: Sequence[str], spelling: str) -> pd.Series:
    """NaT where a text is not in that spelling."""
    cells = pd.Series([text.strip() for text in texts], dtype=object)
    try:
        return pd.to_datetime(cells, format=spelling, errors="coerce")
    except ValueError:  # several time zones
        return pd.to_datetime(cells, format=spelling, errors="coerce", utc=True)


def spellings_of(texts: Sequence[str], candidates: Sequence[str]) -> list[str]:
    """The candidates that read every one of these texts as a date."""
    if not texts:
        return list(candidates)
    if not 6 <= len(texts[0]) <= 40 or sum(map(str.isdigit, texts[0])) < 3:
        return []
    quick = [each for each in candidates if parse_dates(texts[:1], each).notna().all()]
    return [each for each in quick if parse_dates(texts, each).notna().all()]


def check_unambiguous(column: str, texts: Sequence[str], spellings: Sequence[str]) -> None:
    """A four-digit year first is never followed by the day, so ISO has no rival."""
    if ISO in spellings:
        return
    first = parse_dates(texts, spellings[0])
    for other in spellings[1:]:
        differs = (parse_dates(texts, other) != first).to_numpy()
        if differs.any():
            raise XplainError(
                f"In column {quote(column)}, {quote(texts[differs.argmax()])} could have the day "
                "or the month first",
                "write the dates as YYYY-MM-DD",
            )
