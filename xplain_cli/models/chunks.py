"""Call a model on a few rows at a time, and notice when it needs that.

A function may pass its rows on to a server that takes only so many in one request. Its error then
says nothing against any row, so no row may be blamed or skipped for it.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from importlib import import_module
from itertools import count
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from xplain_cli.core.errors import XplainError
from xplain_cli.core.text import option


class TooManyRows(XplainError):
    """The model refuses a call because of the number of its rows, whatever they hold."""


def in_chunks(call: Callable[[Any], Any], rows: Any, chunk_rows: int | None) -> Any:
    """Apply `call` to at most `chunk_rows` of the rows at a time, and join its results in order."""
    size = np.shape(rows)[0]
    if chunk_rows is None or size <= chunk_rows:
        return call(rows)
    chunks = np.split(np.arange(size), range(chunk_rows, size, chunk_rows))
    return _joined([call(_take(rows, positions)) for positions in chunks])


def check_call_size(call: Callable[[Any], Any], rows: Any, error: XplainError) -> None:
    """Raise `TooManyRows` if `call` failed with `error` only because there were so many `rows`.

    That is so if it takes two copies of the first row, and fails in the same way for as many
    copies as there were rows.
    """
    size = np.shape(rows)[0]

    def error_for(copies: int) -> XplainError | None:
        try:
            call(_take(rows, np.zeros(copies, int)))
        except XplainError as refusal:
            return refusal
        return None

    # A function that indexes its rows by a key refuses even two copies, which shows no limit.
    if size <= 2 or error_for(2) is not None:
        return
    error_for_copies = error_for(size)
    if error_for_copies is None or _wording(error_for_copies) != _wording(error):
        return
    largest_taken = 2
    for copies in _round_numbers():
        if copies >= size or error_for(copies) is not None:
            break
        largest_taken = copies
    raise too_many_rows(error, size, largest_taken) from error


def too_many_rows(error: XplainError, given: int, taken: int) -> TooManyRows:
    """The error for a model that raised `error` for `given` rows, and took `taken`."""
    return TooManyRows(
        f"{error.message}. That was for {given:,} rows at once, and a call with {taken:,} works",
        f"cap the rows in each call with {option('chunk_rows', 'N')}",
        [{"chunk_rows": taken}],
    )


def _round_numbers() -> Iterator[int]:
    """Yield 5, 10, 20, 50 and so on. Counting upwards costs a server only one refusal."""
    for power in count():
        for digit in (5, 10, 20):
            yield digit * 10**power


def _wording(error: XplainError) -> str:
    """The message less its numbers, such as a request's id, which differ from call to call."""
    return re.sub(r"[\w-]*\d[\w-]*", "", error.message)


def _take(rows: Any, positions: Any) -> Any:
    """A copy of the rows at these positions, numbered from 0 as a whole table's would be."""
    if isinstance(rows, pd.DataFrame | pd.Series):
        return rows.iloc[positions].reset_index(drop=True)
    if sparse.issparse(rows):
        return rows.tocsr()[positions]
    if isinstance(rows, list):
        return [rows[position] for position in positions]
    return rows[positions]


def _joined(chunks: Sequence[Any]) -> Any:
    """Join chunks of rows end to end, into a table of their own type."""
    first = chunks[0]
    if isinstance(first, pd.DataFrame | pd.Series):
        return pd.concat(chunks, ignore_index=True)
    if sparse.issparse(first):
        return sparse.vstack(chunks, format="csr")
    if type(first).__module__.startswith("polars"):
        return import_module("polars").concat(chunks)
    return np.concatenate(chunks)
