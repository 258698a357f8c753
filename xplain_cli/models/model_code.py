"""The one way in which a model's own code is run."""

import re
import threading
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import joblib
import numpy as np

from xplain_cli.core.errors import ModelError, XplainError, describe
from xplain_cli.models.chunks import check_call_size

_SECONDS_BEFORE_RETRY = 1.0  # for a service that seems to be down
_ONE_CALL_AT_A_TIME = threading.RLock()  # A model need not be safe to call from two threads.


@contextmanager
def model_code() -> Iterator[None]:
    """Run the model's own code within this: one call at a time, and its errors as `ModelError`.

    Its warnings would repeat for every block, so they are muted.
    """
    try:
        with (
            _ONE_CALL_AT_A_TIME,
            joblib.parallel_backend("sequential"),  # xplain shares out the cores itself
            warnings.catch_warnings(),
            np.errstate(all="ignore"),
        ):
            warnings.simplefilter("ignore")
            yield
    except (XplainError, MemoryError):
        raise
    except SystemExit as error:
        raise ModelError(f"The model called sys.exit({error.code!r})") from error
    except Exception as error:
        raise ModelError(f"The model raised {describe(error)}") from error


def call_model(work: Callable[[Any], Any], rows: Any, may_fail_by_chance: bool) -> Any:
    """Return `work(rows)`, where `work` runs the model's code.

    Custom code may call a service. So before a row is blamed for a failure, the call is tried once
    more, and then with fewer rows.
    """

    def attempt(rows: Any) -> Any:
        with model_code():
            # It may write to its input before it fails.
            return work(rows.copy() if may_fail_by_chance and hasattr(rows, "copy") else rows)

    if may_fail_by_chance:
        try:
            return attempt(rows)
        except ModelError as error:
            if _is_outage(error):
                time.sleep(_SECONDS_BEFORE_RETRY)
    try:
        return attempt(rows)
    except ModelError as error:
        if may_fail_by_chance:
            check_call_size(attempt, rows, error)
        if _is_outage(error):  # No row is at fault, so none is searched for or skipped.
            raise XplainError(f"{error.message}, twice", "check what it calls") from error
        raise


def _is_outage(error: ModelError) -> bool:
    """Whether the error shows that a service which the model calls is down or busy.

    A status from 400 to 499 is a service's way to refuse a row. The exceptions are 408 and 429,
    which ask the caller to try again.
    """
    kinds = " ".join(kind.__name__ for kind in type(error.__cause__).__mro__)
    if re.search("HTTP|URLError", kinds):
        return not re.search(r"\b4(?!08|29)\d\d\b", str(error.__cause__)[:20])
    return bool(re.search("Timeout|Connect", kinds))
