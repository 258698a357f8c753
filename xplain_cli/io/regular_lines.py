"""Read lines of CSV with pandas' compiled parser, where it must agree with the csv module.

pandas pads a short line with blanks and passes over a stray quotation mark, both in silence. So it
is given only lines that are first shown to be regular: each is one record of the header's width,
with quotation marks only around whole fields.
"""

import codecs
import io

import numpy as np
import pandas as pd

from xplain_cli.core.arrays import Array
from xplain_cli.io.header import is_empty

_QUOTE = ord('"')
_CR = ord("\r")
_LF = ord("\n")
_NARROW = 100  # Up to so many columns, pandas is used however few the lines are.


def read_regular(lines: list[str], sep: str, width: int) -> Array | None:
    """A (lines, width) array of texts, or None if any line is irregular or empty."""
    if width > max(len(lines), _NARROW):  # pandas' cost for each column would outweigh its speed.
        return None
    content = "".join(lines).encode(errors="surrogatepass")
    if not content.endswith(b"\n"):
        content += b"\n"
    if not sep.isascii() or not _is_regular(content, ord(sep), len(lines), width):
        return None
    table: Array = pd.read_csv(
        io.BytesIO(content),
        sep=sep,
        header=None,
        dtype=object,
        na_filter=False,
        skip_blank_lines=False,
        low_memory=False,
        encoding_errors="surrogatepass",
    ).to_numpy()
    first = table[:, 0]
    if not all(map(str.strip, first)) and any(is_empty(row) for row in table.tolist()):
        return None
    return table


def _is_regular(content: bytes, sep: int, lines: int, width: int) -> bool:
    """Whether the bytes hold so many `lines` of `width` fields, quoted only as whole fields."""
    if b"\0" in content or content.startswith((codecs.BOM_UTF8, b"\r", b"\n")):
        return False  # pandas ends a cell at a NUL, and drops a leading BOM or line end.
    text = np.frombuffer(content, np.uint8)
    ends = np.flatnonzero((text == sep) | (text == _LF))  # of fields
    if _QUOTE in content:
        quotes = np.flatnonzero(text == _QUOTE)
        # A doubled mark counts as closing and opening again. Place -1 holds the last line's end.
        opens_fields = np.isin(text[quotes[::2] - 1], (sep, _LF, _QUOTE)).all()
        closes_fields = np.isin(text[quotes[1::2] + 1], (sep, _CR, _LF, _QUOTE)).all()
        if len(quotes) % 2 or not (opens_fields and closes_fields):
            return False
        ends = ends[quotes.searchsorted(ends) % 2 == 0]
    return len(ends) == lines * width and bool((text[ends[width - 1 :: width]] == _LF).all())
